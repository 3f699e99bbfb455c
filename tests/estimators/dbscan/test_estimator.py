"""DensityScreen, with its model, metric and cluster descriptions."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from claimsift import DensityScreen, InputError
from claimsift.estimators.dbscan.cluster_description import describe_cluster
from claimsift.estimators.dbscan.metric import MixedTypeMetric
from claimsift.estimators.dbscan.model import (
    BULK,
    NOISE,
    DBSCANModel,
    find_core_points,
    label_core_points,
    sample_distinct_points,
)


def generate_claims(n_rows=3000, ring_size=30, seed=0):
    """Return claims whose first `ring_size` rows form a cluster, followed by one outlier."""
    rng = np.random.default_rng(seed)
    paid, units = rng.normal(500, 100, n_rows).round(2), rng.integers(1, 5, n_rows)
    plan = rng.choice(["Basic", "Full"], n_rows)
    provider = np.array([f"P{number}" for number in rng.integers(0, 500, n_rows)])
    paid[:ring_size] = 9000 + np.arange(ring_size)
    units[:ring_size], provider[:ring_size], plan[:ring_size] = 2, "P7", "Full"
    units[ring_size] = 400
    ids = [f"C{row}" for row in range(n_rows)]
    return pl.DataFrame({"id": ids, "paid": paid, "units": units, "plan": plan, "by": provider})


def create_empty_codes(values):
    return np.empty((len(values), 0), np.uint64)


@pytest.mark.parametrize("seed", range(5))
def test_core_labels_match_sklearn_dbscan(seed):
    rng = np.random.default_rng(seed)
    points, weights = rng.normal(size=(300, 2)), rng.integers(1, 4, 300).astype(float)
    adjacency = np.linalg.norm(points[:, None] - points, axis=2) <= 0.2
    expected = DBSCAN(eps=0.2, min_samples=6).fit(points, sample_weight=weights)
    labels, core_indices = (
        label_core_points(adjacency, find_core_points(adjacency, weights, 6)),
        expected.core_sample_indices_,
    )
    np.testing.assert_array_equal(np.flatnonzero(labels != NOISE), core_indices)
    assert adjusted_rand_score(labels[core_indices], expected.labels_[core_indices]) == 1


def test_suspects_match_sklearn_noise_and_small_clusters():
    rng = np.random.default_rng(0)
    values = np.vstack([rng.normal(size=(900, 3)), rng.normal(9, 0.2, (20, 3))])
    values = np.vstack([values, values[:200]])
    model = DBSCANModel.fit(values, create_empty_codes(values), eps=0.5)
    labels = DBSCAN(eps=0.5).fit_predict(model.metric.transform(values, create_empty_codes(values)))
    in_bulk = labels == np.bincount(labels[labels >= 0]).argmax()
    np.testing.assert_array_equal(
        model.assign_clusters(values, create_empty_codes(values)).is_suspect, ~in_bulk
    )


def test_distances_match_numpy_reference():
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=(150, 2))
    codes = rng.choice([0, 5, 9, 2**63], (150, 3), p=[0.3, 0.3, 0.3, 0.1]).astype(np.uint64)
    metric = MixedTypeMetric.fit(values, codes)
    points = metric.transform(values, codes)
    scaled, costs = np.arcsinh((values - metric.scales[:, 0]) / metric.scales[:, 1]), points[:, 2:]
    expected = ((scaled[:, None] - scaled) ** 2).sum(2)
    expected += ((codes[:, None] != codes) * (costs[:, None] + costs)).sum(2)
    np.testing.assert_allclose(metric.compute_squared_distances(points), expected, atol=1e-4)
    nearest, distances = metric.find_nearest(points[:20], points[20:])
    np.testing.assert_array_equal(nearest, expected[:20, 20:].argmin(1))
    np.testing.assert_allclose(distances**2, expected[:20, 20:].min(1), atol=1e-4)


def test_sample_is_bounded_and_preserves_duplicate_weight():
    points = np.append(np.zeros(5000), np.arange(1, 5001)).astype(np.float32)[:, None]
    sample, weights = sample_distinct_points(points, 500, np.random.default_rng(0))
    assert len(np.unique(sample)) == len(sample) == 500
    assert weights[sample[:, 0] == 0] / weights.sum() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_fit_finds_cluster_and_outlier_in_mixed_columns(seed):
    screen = DensityScreen().fit(generate_claims(seed=seed))
    (ring,) = (group for group in screen.groups_ if group.label == screen.labels_[0])
    assert ring.size == 30
    assert "paid is 9001 to 9028 (usually" in ring.description
    assert "by is P7 (under 1% of others)" in ring.description
    assert screen.labels_[30] == NOISE
    assert np.mean(screen.labels_[31:] != BULK) < 0.02


def test_cluster_too_small_for_sample_is_found_among_suspects():
    screen = DensityScreen().fit(generate_claims(100_000, ring_size=20))
    assert screen.labels_[0] >= 0
    assert (screen.labels_ == screen.labels_[0]).sum() == 20


def test_duplicate_rows_do_not_make_other_rows_suspect():
    table = generate_claims(20_000)
    screen = DensityScreen().fit(pl.concat([table, table[np.full(20_000, 100)]]))
    assert (screen.labels_[:31] != BULK).all()
    assert np.mean(screen.labels_[31:20_000] != BULK) < 0.05


@pytest.mark.parametrize("frequencies", [np.ones(20), np.ones(50), 1 / np.arange(10, 2000)])
def test_high_cardinality_category_is_not_suspect(frequencies):
    rng = np.random.default_rng(0)
    provider = rng.choice(len(frequencies), 5000, p=frequencies / frequencies.sum()).astype(str)
    table = pl.DataFrame({"provider": provider, "paid": rng.normal(size=5000)})
    assert np.mean(DensityScreen().fit_predict(table) == -1) < 0.01


def test_labels_are_invariant_to_column_scale_and_offset():
    X = np.random.default_rng(0).standard_t(3, (1000, 3))
    rescaled = X * [1e-8, 30, 1e9] + [0, 1.7e9, 0]
    np.testing.assert_array_equal(
        DensityScreen().fit(X).labels_, DensityScreen().fit(rescaled).labels_
    )


@pytest.mark.parametrize("override", [{"plan": "Gold"}, {"paid": np.inf}, {"paid": -1e300}])
def test_new_outlier_is_suspect_with_finite_score(override):
    table = generate_claims()
    screen, inlier = DensityScreen().fit(table), table.row(100, named=True)
    np.testing.assert_array_equal(screen.predict([inlier, inlier | override]), [1, -1])
    assert np.isfinite(screen.score_samples([inlier | override])).all()


def test_early_stopping_agrees_with_exact_distances():
    table = generate_claims(20_000)
    screen = DensityScreen().fit(table)
    np.testing.assert_array_equal(screen.predict_group(table), screen.labels_)
    np.testing.assert_array_equal(screen.decision_function(table) < 0, screen.labels_ != BULK)


@pytest.mark.parametrize("X", [[[1.0]], [[1.0], [2.0]], np.ones((500, 3)), np.full((9, 2), np.nan)])
def test_degenerate_table_has_no_suspects(X):
    assert (DensityScreen().fit_predict(X) == 1).all()


def test_groups_survive_save_and_load(tmp_path):
    screen = DensityScreen().fit(generate_claims().to_pandas())
    screen.save(tmp_path / "model")
    assert DensityScreen.load(tmp_path / "model").groups_ == screen.groups_ != []


def test_description_formats_dates_and_missing_values():
    days = [date(2031, 5, 5)] * 20 + [date(2024, 1, 1 + row % 28) for row in range(980)]
    table = pl.DataFrame({"day": days, "paid": [None] * 20 + [5.0] * 980})
    description = DensityScreen().fit(table).groups_[0].description
    assert "day is 2031-05-05 (usually 2024-01-02 to 2024-01-27)" in description
    assert "paid is empty (under 1% of others)" in description


def test_indistinguishable_cluster_gets_fallback_description():
    values = np.random.default_rng(0).normal(size=(1000, 3))
    rows = np.arange(1000)
    description = describe_cluster(
        values, create_empty_codes(values), rows[:50], rows[50:], "abc", lambda *_: ""
    )
    assert description == "An unusual combination of ordinary values"


@pytest.mark.parametrize(
    "params", [{"eps": -1}, {"eps": 1e-9}, {"min_samples": 0}, {"max_samples": 10**6}]
)
def test_invalid_parameter_error_names_parameter(params):
    with pytest.raises(InputError, match=next(iter(params))):
        DensityScreen(**params).fit(np.random.default_rng(0).normal(size=(100, 2)))


def test_non_numeric_value_error_names_column_and_row():
    table = generate_claims(30_000)
    invalid_table = table.with_columns(table["paid"].cast(pl.String).scatter(29_000, "unpaid"))
    with pytest.raises(InputError, match=r"'paid'.*row 29000"):
        DensityScreen().fit(table).predict(invalid_table)
