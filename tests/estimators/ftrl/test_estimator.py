from datetime import date, datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from claimsift import FTRLFMClassifier, InputError


def make_claims(row_count=1000, seed=0):
    rng = np.random.default_rng(seed)
    provider, paid = rng.integers(0, 20, row_count), rng.lognormal(5, 1, row_count)
    table = pl.DataFrame(
        {
            "provider": [f"P{index}" for index in provider],
            "paid": pl.Series(
                np.where(rng.random(row_count) < 0.05, np.nan, paid), nan_to_null=True
            ),
            "units": rng.integers(1, 6, row_count),
            "day": [date(2024, 1, 1) + timedelta(days=row // 10) for row in range(row_count)],
            "code": rng.choice(["0450", "450", None], row_count).tolist(),
        }
    )
    return table, (provider < 3) | (paid > 500)


def compute_second_half_auc(X, y, **params):
    probabilities = FTRLFMClassifier(**params).progressive_proba(X, y)
    return roc_auc_score(y[len(y) // 2 :], probabilities[len(y) // 2 :])


def test_fit_learns_from_an_unprocessed_dataframe():
    table, y = make_claims(3000)
    model = FTRLFMClassifier().fit(table[:2000], y[:2000])
    assert np.mean(model.predict(table[2000:]) == y[2000:]) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_predictions_are_independent_of_chunking(seed):
    table, y = make_claims(3000, seed)
    boundaries = [0, *np.sort(np.random.default_rng(seed).integers(1, len(y), 12)), len(y)]
    model = FTRLFMClassifier()
    chunk_probabilities = [
        model.progressive_proba(table[start:stop], y[start:stop])
        for start, stop in pairwise(boundaries)
    ]
    expected = FTRLFMClassifier().progressive_proba(table, y)
    np.testing.assert_array_equal(np.concatenate(chunk_probabilities), expected)


def test_progressive_probability_is_independent_of_its_label_and_later_records():
    table, y = make_claims()
    modified_table = table.with_columns(
        paid=pl.when(pl.int_range(pl.len()) > 300).then(1e9).otherwise("paid")
    )
    flipped_labels = np.append(y[:300], ~y[300:])
    np.testing.assert_array_equal(
        FTRLFMClassifier().progressive_proba(table, y)[:301],
        FTRLFMClassifier().progressive_proba(modified_table, flipped_labels)[:301],
    )


def test_learn_one_matches_progressive_proba():
    table, y = make_claims(300)
    model, probabilities = FTRLFMClassifier(), []
    for record, label in zip(table.to_dicts(), y, strict=True):
        probabilities.append(model.predict_proba_one(record)[True])
        model.learn_one(record, label)
    np.testing.assert_allclose(
        probabilities, FTRLFMClassifier().progressive_proba(table, y), atol=1e-9
    )


@pytest.mark.parametrize(
    "params",
    [{}, {"interactions": "all_pairs"}, {"interactions": "adjacent", "update": "plain"}],
)
def test_save_and_load_mid_stream_matches_uninterrupted_training(params, tmp_path):
    table, y = make_claims()
    FTRLFMClassifier(**params).partial_fit(table[:500], y[:500]).save(tmp_path / "model")
    resumed = FTRLFMClassifier.load(tmp_path / "model").partial_fit(table[500:], y[500:])
    uninterrupted = FTRLFMClassifier(**params).partial_fit(table, y)
    np.testing.assert_array_equal(resumed.predict_proba(table), uninterrupted.predict_proba(table))
    assert resumed.maturity_ == uninterrupted.maturity_ > 0
    assert (tmp_path / "model").stat().st_size < 200_000


@pytest.mark.parametrize(
    "convert_table",
    [
        pl.DataFrame.to_pandas,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_dicts,
        lambda table: table.to_pandas().astype(object),
        lambda table: table.to_pandas().convert_dtypes().astype({"provider": "category"}),
        lambda table: table.with_columns(pl.col("provider").cast(pl.Categorical)),
    ],
)
def test_predictions_are_independent_of_table_type(convert_table):
    table, y = make_claims(300)
    expected = FTRLFMClassifier().progressive_proba(table, y)
    np.testing.assert_array_equal(
        FTRLFMClassifier().progressive_proba(convert_table(table), y), expected
    )


def test_mixed_type_rows_keep_numeric_columns_numeric():
    table, y = make_claims(300)
    rows = table.select("provider", "units").rows()
    expected = FTRLFMClassifier().progressive_proba(np.array(rows, object), y)
    np.testing.assert_array_equal(FTRLFMClassifier().progressive_proba(rows, y), expected)


def test_fit_is_independent_of_row_order():
    table, y = make_claims()
    label_order = np.argsort(y)
    np.testing.assert_array_equal(
        FTRLFMClassifier().fit(table[label_order], y[label_order]).predict_proba(table),
        FTRLFMClassifier().fit(table, y).predict_proba(table),
    )


def test_fit_counts_every_duplicate_row():
    table = pl.DataFrame({"plan": ["A"] * 2000 + ["B"] * 2000})
    y = np.repeat([1, 0, 1, 0], [200, 1800, 1400, 600])
    probabilities = FTRLFMClassifier().fit(table, y).predict_proba(table[[0, -1]])[:, 1]
    np.testing.assert_allclose(probabilities, [0.1, 0.7], atol=0.05)


@pytest.mark.parametrize(("column", "is_learnable"), [(1, True), (2, False)])
def test_published_form_learns_only_pairs_of_adjacent_columns(column, is_learnable):
    X = np.random.default_rng(0).integers(2, size=(4000, 3))
    y = X[:, 0] ^ X[:, column]
    accuracy = FTRLFMClassifier.as_described(pair_alpha=0.2).fit(X, y).score(X, y)
    assert accuracy > 0.95 if is_learnable else accuracy < 0.7


def test_sample_weights_scale_the_predicted_odds():
    table, y = pl.DataFrame({"plan": ["A"] * 4000}), np.arange(4000) % 2
    model = FTRLFMClassifier(follow_drift=False).partial_fit(table, y, sample_weight=1 + 2 * y)
    assert model.predict_proba(table[:1])[0, 1] == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("interactions", ["crosses", "all_pairs", "adjacent"])
def test_large_amounts_and_timestamps_need_no_scaling(interactions):
    rng = np.random.default_rng(0)
    amount = rng.lognormal(0, 1, 2000)
    y = amount > 2
    amount = np.where(rng.random(2000) < 0.01, np.inf, amount * 1e9)
    timestamps = [datetime(2024, 1, 1) + timedelta(seconds=30 * row) for row in range(2000)]
    table = pl.DataFrame(
        {"amount": amount, "at": timestamps, "epoch": 1.7e18 + np.arange(2000) * 1e9}
    )
    assert compute_second_half_auc(table, y, interactions=interactions) > 0.97


def test_integer_codes_match_the_auc_of_text_codes():
    rng = np.random.default_rng(0)
    codes = rng.choice(10**6, 300, replace=False)
    code_indices = rng.integers(0, 300, 8000)
    table, y = (
        pl.DataFrame({"manager": codes[code_indices], "units": code_indices % 2}),
        code_indices % 7 < 2,
    )
    assert (
        compute_second_half_auc(table, y)
        > compute_second_half_auc(table.cast(pl.String), y) - 0.01
        > 0.95
    )


def test_integer_quantities_generalize_to_unseen_values():
    paid = np.random.default_rng(0).integers(0, 100_000, (1000, 1))
    assert compute_second_half_auc(paid, paid[:, 0] > 70_000) > 0.99
    assert compute_second_half_auc(paid, paid[:, 0] > 70_000, categorical=[0]) < 0.6


def test_drift_correction_learns_autocorrelated_errors():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 3)), np.repeat(rng.random(300) < 0.5, 20)
    assert (
        compute_second_half_auc(X, y)
        > 0.9
        > 0.7
        > compute_second_half_auc(X, y, follow_drift=False)
    )


def test_autocorrelated_labels_do_not_make_the_model_mature():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 3)), np.repeat(rng.random(300) < 0.5, 20)
    assert not FTRLFMClassifier().partial_fit(X, y).mature_


def test_random_labels_do_not_reach_maturity_in_many_passes():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"id": [f"C{row}" for row in range(600)]})
    model = FTRLFMClassifier().fit_until_mature(table, rng.random(600) < 0.5, max_passes=20)
    assert model.maturity_ < 0.6
    assert model.maturity_reason_.startswith("Not mature")


def test_maturity_counts_a_weighted_record_once():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"id": [f"C{row}" for row in range(200)]})
    model = FTRLFMClassifier().fit(table, rng.random(200) < 0.5, sample_weight=np.full(200, 100))
    assert model.maturity_ < 0.6


def test_fit_until_mature_saves_the_mature_model(tmp_path):
    table, y = make_claims(4000)
    model = FTRLFMClassifier().fit_until_mature(table, y, tmp_path / "model")
    assert FTRLFMClassifier.load(tmp_path / "model").maturity_ == model.maturity_ >= 0.8


def test_fit_until_mature_resumes_from_its_checkpoint(tmp_path):
    table, y = make_claims()
    FTRLFMClassifier(maturity_level=1).fit_until_mature(table, y, tmp_path / "model", max_passes=1)
    resumed = FTRLFMClassifier.load(tmp_path / "model")
    after_one_pass = resumed.predict_proba(table)
    resumed.fit_until_mature(table, y, tmp_path / "resumed", max_passes=1)
    assert not (tmp_path / "resumed").exists()
    resumed.fit_until_mature(table, y, max_passes=2)
    uninterrupted = FTRLFMClassifier(maturity_level=1).fit_until_mature(table, y, max_passes=2)
    np.testing.assert_array_equal(resumed.predict_proba(table), uninterrupted.predict_proba(table))
    assert not np.array_equal(resumed.predict_proba(table), after_one_pass)


@pytest.mark.parametrize("params", [{}, {"interactions": "all_pairs"}, {"n_bins": 0}])
@pytest.mark.parametrize(("low", "high"), [("A", "B"), (1.5, 900.0)])
def test_learn_one_adds_a_column_for_a_new_key(low, high, params, tmp_path):
    model = FTRLFMClassifier(follow_drift=False, **params)
    for row in range(100):
        model.learn_one({"plan": "XY"[row % 2], "units": row % 3}, row % 2)
    expected = model.predict_proba_one({"plan": "Y", "units": 1})
    model.learn_one({"late": None}, 0, w=0)
    assert model.predict_proba_one({"plan": "Y", "units": 1}) == pytest.approx(expected, abs=0.01)
    for row in range(300):
        model.learn_one({"late": high if row % 2 else low}, row % 2)
    model.save(tmp_path / "model")
    loaded = FTRLFMClassifier.load(tmp_path / "model")
    assert loaded.predict_proba_one({"late": high})[1] > 0.8
    assert loaded.predict_proba_one({"late": low})[1] < 0.2


def test_code_is_equal_as_text_integer_or_float():
    model = FTRLFMClassifier().fit(pl.DataFrame({"code": ["99213", "V58"] * 50}), [1, 0] * 50)
    probabilities = [
        model.predict_proba_one({"code": code})[1] for code in ("99213", 99213, 99213.0)
    ]
    assert probabilities[0] == probabilities[1] == probabilities[2] > 0.8


def test_text_labels_round_trip_through_a_model_file(tmp_path):
    table, y = make_claims()
    labels = pd.Series(np.where(y, "fraud", "normal"))
    FTRLFMClassifier().fit(table, labels).save(tmp_path / "model")
    assert FTRLFMClassifier.load(tmp_path / "model").score(table, labels) > 0.9


@pytest.mark.parametrize(
    ("corrupt_batch", "message"),
    [
        (lambda table, y: (table.drop("paid"), y), "lacks the column 'paid'"),
        (lambda table, y: (table.with_columns(units=pl.lit("two")), y), "'units'.*row 0"),
        (lambda table, y: (table, y[1:]), "99 labels"),
        (lambda table, y: (table, y * 2), "not one of"),
        (lambda table, y: (table, [None, *y[1:]]), "labels are missing"),
    ],
)
def test_invalid_batch_raises_and_leaves_the_model_unchanged(corrupt_batch, message):
    table, y = make_claims(100)
    model = FTRLFMClassifier().partial_fit(table, y)
    expected = model.predict_proba(table)
    with pytest.raises(InputError, match=message):
        model.partial_fit(*corrupt_batch(table, y))
    np.testing.assert_array_equal(model.predict_proba(table), expected)


@pytest.mark.parametrize(
    "params",
    [{"interactions": "x"}, {"bits": 40}, {"alpha": 0}, {"n_bins": -1}, {"categorical": ["x"]}],
)
def test_invalid_parameter_is_named_in_the_error(params):
    with pytest.raises(InputError, match=next(iter(params))):
        FTRLFMClassifier(**params).fit(*make_claims(50))


def test_pandas_interval_column_is_categorical():
    paid = pd.Series(np.random.default_rng(0).uniform(0, 100, 500))
    assert (
        compute_second_half_auc(pd.DataFrame({"band": pd.cut(paid, [0, 30, 60, 90])}), paid > 60)
        > 0.99
    )
