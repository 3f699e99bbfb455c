import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from tests.claim_factory import DAY_COUNT, get_date, make_claim, make_claims


@pytest.fixture(scope="module")
def measurements():
    """A table of numeric columns, and a detector fitted on it."""
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(50, 5, 3000) for name in ("alpha", "beta", "gamma", "delta")}
    table = pl.DataFrame(columns).with_columns(constant=pl.lit(7.5))
    return table, Detector().fit(table)


def make_typical_record(**overrides):
    return {"alpha": 50.0, "beta": 50.0, "gamma": 50.0, "delta": 50.0, "constant": 7.5, **overrides}


def test_score_increases_beyond_the_sample_maximum(measurements):
    table, detector = measurements
    rows = [make_typical_record(beta=table["beta"].max() * factor) for factor in (1, 5, 500, 1e9)]
    scores = detector.score(rows)["score"].to_numpy()
    assert np.all(np.diff(scores) > 0)
    assert scores[-1] < 1


@pytest.mark.parametrize("column", ["alpha", "beta", "gamma", "delta", "constant"])
def test_perturbed_column_is_the_first_reason(measurements, column):
    table, detector = measurements
    result = detector.score(table[:50].with_columns(pl.col(column) * 3))
    assert result["reasons"].list.first().str.contains(column).all()


def test_empty_record_scores_higher_than_a_normal_one(measurements, fitted_detector):
    table, detector = measurements
    assert detector.score([{}])["score"][0] > detector.score(table)["score"].quantile(0.9)
    normal_score = fitted_detector.score([make_claim("A")])["score"][0]
    assert fitted_detector.score([{}])["score"][0] > normal_score


def test_missing_infinite_and_negative_amounts_get_finite_scores(detector):
    amounts = [None, np.nan, np.inf, -np.inf, -50.0, 1e300, 1e-300]
    rows = [
        make_claim(f"A{n}", Paid=amounts[n % 7], Units=amounts[n // 7 % 7]) for n in range(2000)
    ]
    scores = detector.process(
        [*rows, make_claim("B", Start=None), make_claim("C", day_offset=DAY_COUNT + 900)]
    )["score"]
    assert scores.is_between(0, 1, closed="left").all()


def test_start_date_after_death_is_the_first_reason():
    death_date = pl.when(pl.col("Member").str.ends_with("77")).then(pl.lit(get_date(DAY_COUNT)))
    detector = Detector().fit(make_claims().with_columns(DeathDate=death_date))
    reasons = detector.score([make_claim("A", DeathDate=get_date(DAY_COUNT - 40))])["reasons"][0]
    assert reasons[0] == "Start 2024-12-26 is 40 days after DeathDate 2024-11-16"


def test_very_long_stay_is_flagged(explain_last):
    assert "Start to End of 90 days" in explain_last(make_claim("A", End=get_date(DAY_COUNT + 90)))
