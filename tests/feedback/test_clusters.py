"""Adaptation to drift: new segments and new prices become normal, and confirmed clusters do not."""

import copy
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from claimsift.evaluation.simulator.stream import simulate_claims
from claimsift.records.lookup_join import join_frames
from tests.claim_factory import make_claims

FIT_ROWS = 5000


class StreamSample(NamedTuple):
    table: pl.DataFrame
    # The rows of a legitimate new segment, and those of a fraudulent cluster.
    is_new: np.ndarray
    in_cluster: np.ndarray


class DriftOutcome(NamedTuple):
    sample: StreamSample
    results: pl.DataFrame
    flagged: np.ndarray
    status: dict[str, Any]


def make_customer_table(row_count, rng, position, price_factor, is_new, in_cluster):
    values = np.c_[rng.normal(45, 8, row_count), rng.lognormal(4.5, 0.12, row_count) * price_factor]
    values = np.c_[values, rng.normal(size=(row_count, 4))]
    values[is_new, 0] = rng.normal(16, 1, is_new.sum())
    values[is_new, 2] -= 4
    values[in_cluster, 3:5] = rng.normal(3.5, 0.3, (in_cluster.sum(), 2))
    return pl.DataFrame(values, ["age", "price", "a", "b", "c", "d"], orient="row")


def make_claim_table(row_count, rng, position, price_factor, is_new, in_cluster):
    seed = int(rng.integers(2**32))
    table = make_claims(row_count, seed, position, position // 20, row_count // 20)
    table = table.with_columns(pl.col("Paid") * price_factor)
    new_price = pl.Series(rng.lognormal(2.5, 0.1, row_count))
    cluster_paid = pl.Series(rng.normal(900, 30, row_count))
    for mask, overrides in [
        (is_new, {"Procedure": pl.lit("T100"), "Paid": pl.col("Units") * new_price}),
        (in_cluster, {"Provider": pl.lit("P99"), "Paid": cluster_paid}),
    ]:
        for name, value in overrides.items():
            column = pl.when(pl.Series(mask)).then(value).otherwise(name)
            table = table.with_columns(column.alias(name))
    return table


def sample_stream(
    make_table, row_count, position, price_factor=1.0, new_fraction=0.0, cluster_fraction=0.0
):
    rng = np.random.default_rng(position)
    draws = rng.random(row_count)
    is_new, in_cluster = draws < new_fraction, draws > 1 - cluster_fraction
    table = make_table(row_count, rng, position, price_factor, is_new, in_cluster)
    return StreamSample(table, is_new, in_cluster)


@pytest.fixture(scope="module", params=[make_customer_table, make_claim_table])
def make_table(request):
    return request.param


@pytest.fixture(scope="module")
def taught_detector(make_table):
    """A detector whose only verdicts confirm five cases of the cluster. Tests must copy it."""
    detector = Detector().fit(sample_stream(make_table, FIT_ROWS, 0).table)
    table, _, in_cluster = sample_stream(make_table, 100, FIT_ROWS, cluster_fraction=0.25)
    detector.teach(detector.process(table).filter(in_cluster)[:5], [1] * 5)
    return detector


@pytest.fixture(scope="module")
def drift(make_table, taught_detector):
    """The outcome of a stream with a price increase, a new segment and the cluster."""
    detector = copy.deepcopy(taught_detector)
    sample = sample_stream(
        make_table, 8000, FIT_ROWS + 100, price_factor=1.3, new_fraction=0.15, cluster_fraction=0.25
    )
    results = detector.process(sample.table)
    return DriftOutcome(sample, results, results["flagged"].to_numpy(), detector.status())


def test_confirmed_cluster_stays_flagged_after_hundreds_of_records(drift):
    in_cluster = drift.sample.in_cluster
    assert drift.flagged[in_cluster][380:420].all()
    assert drift.flagged[in_cluster].mean() > 0.98
    reasons = drift.results.filter(in_cluster)["reasons"]
    assert reasons[400][0].startswith("Like 5 confirmed cases in")
    assert drift.status["flagged_rate"] > 0.15


def test_new_segment_is_flagged_at_first_and_then_absorbed(drift):
    flagged = drift.flagged[drift.sample.is_new]
    assert flagged[:20].mean() > 0.5
    assert flagged[-500:].mean() < 0.08


def test_inlier_flag_rate_returns_to_the_budget_after_a_price_increase(drift):
    assert drift.flagged[~drift.sample.in_cluster][-3000:].mean() == pytest.approx(0.02, abs=0.01)


def test_absorbed_groups_list_the_new_segment_and_not_the_cluster(drift):
    descriptions = " ".join(group["description"] for group in drift.status["absorbed_groups"])
    assert "Procedure is T100" in descriptions or "age is 1" in descriptions
    assert "P99" not in descriptions
    assert "b is" not in descriptions


def test_absorbed_groups_are_independent_of_chunks_and_reloads():
    unchunked = Detector().fit(sample_stream(make_claim_table, 2000, 0).table)
    chunked = copy.deepcopy(unchunked)
    table = sample_stream(make_claim_table, 2000, 2000, new_fraction=0.2).table
    unchunked.process(table)
    for chunk in table.iter_slices(130):
        chunked = copy.deepcopy(chunked)
        chunked.process(chunk)
    assert len(unchunked.status()["absorbed_groups"]) == 1
    assert chunked.status() == unchunked.status()


def test_stationary_stream_has_no_absorbed_groups(make_table):
    detector = Detector().fit(sample_stream(make_table, 1000, 0).table)
    detector.process(sample_stream(make_table, 10_000, 1000).table)
    assert detector.status()["absorbed_groups"] == []


def test_normal_verdicts_within_a_cluster_remove_it(make_table, taught_detector):
    detector = copy.deepcopy(taught_detector)
    table, _, in_cluster = sample_stream(make_table, 6000, FIT_ROWS + 100, cluster_fraction=0.25)
    detector.teach(detector.process(table[:100]).filter(in_cluster[:100])[:12], [0] * 12)
    assert detector.process(table[100:])["flagged"][-2000:].mean() < 0.04


def test_burst_of_only_cluster_records_is_flagged(make_table, taught_detector):
    detector = copy.deepcopy(taught_detector)
    burst = sample_stream(make_table, 2000, FIT_ROWS + 100, cluster_fraction=1).table
    assert detector.process(burst)["flagged"].mean() > 0.98
    later = detector.process(sample_stream(make_table, 2000, FIT_ROWS + 2100).table)
    assert later["flagged"][-1000:].mean() < 0.04


def test_confirmed_outliers_of_a_common_category_do_not_flag_the_category():
    table, _, truth = simulate_claims(30_000, seed=1)
    detector = Detector()
    results = detector.fit_score(table[:20_000])
    is_case = results["flagged"] & (table["Setting"][:20_000] == "Inpatient")
    is_case &= truth["scheme"][:20_000].is_not_null()
    assert is_case.sum() > 10
    detector.teach(results.filter(is_case), [1] * is_case.sum())
    assert detector.process(table[20_000:])["flagged"].mean() < 0.035


def test_flag_rate_stays_bounded_with_confirmed_cases_of_many_schemes():
    table, members, truth = simulate_claims(40_000, seed=0)
    table, labels = join_frames(table, members), truth["scheme"].is_not_null().to_numpy()
    detector, flag_rates = Detector().fit(table[:4000]), []
    for start in range(4000, 40_000, 3000):
        results = detector.process(table[start : start + 3000])
        top_rows = np.argsort(-results["score"].to_numpy())[:30]
        detector.teach(results[top_rows], labels[start + top_rows])
        flag_rates.append(results["flagged"].mean())
    assert max(flag_rates) < 0.06
    assert np.mean(flag_rates) < 0.03


def test_outlier_cluster_is_described_and_has_a_flagged_record():
    table = sample_stream(make_customer_table, FIT_ROWS, 0).table
    rows = np.arange(0, FIT_ROWS, 50)
    values = table.to_numpy().copy()
    values[rows] = np.random.default_rng(0).normal([45, 90, 4, 4, 0, 0], 0.01, (100, 6))
    detector = Detector()
    results = detector.fit_score(pl.DataFrame(values, table.columns, orient="row"))
    group = detector.status()["suspect_groups"][0]
    assert set(group["numbers"]) == set(rows)
    assert "a is 3.9" in group["description"]
    assert results["flagged"][rows].any()


@pytest.mark.parametrize(("column_count", "center", "seed"), [(6, 4, 7), (4, 5, 7), (10, 3, 14)])
def test_cluster_with_the_variance_of_the_inliers_is_flagged(column_count, center, seed):
    rng = np.random.default_rng(seed)
    detector = Detector().fit(rng.normal(size=(2000, column_count)))
    detector.teach(detector.process(rng.normal(center, 1, (5, column_count))), [1] * 5)
    table, in_cluster = rng.normal(size=(1600, column_count)), np.arange(1600) % 4 == 3
    table[in_cluster] = rng.normal(center, 1, (400, column_count))
    flagged = detector.process(table)["flagged"].to_numpy()
    assert flagged[in_cluster][-100:].mean() > 0.9
    assert flagged[~in_cluster].mean() < 0.04
