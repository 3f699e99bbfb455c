import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from claimsift.scoring.case_probability import (
    CaseCalibration,
    build_reliability_table,
    compute_calibration_error,
    predict_from_earlier_reviews,
    sort_by_expected_loss,
)


def simulate_reviews(row_count, slope=3.0):
    """Large amounts raise the score without being confirmed more often."""
    rng = np.random.default_rng(0)
    evidence, log_amounts = rng.normal(0, 0.7, row_count), rng.normal(6, 1.5, row_count)
    origins = rng.choice(["score", "rule"], row_count)
    truth = expit(-0.5 + slope * evidence + 2 * (origins == "rule"))
    return pl.DataFrame(
        {
            "event": np.arange(row_count) // 10,
            "priority": expit(evidence + 0.2 * (log_amounts - 6)),
            "amount": np.exp(log_amounts),
            "origin": origins,
            "truth": truth,
            "is_find": rng.random(row_count) < truth,
        }
    )


def make_cases(priorities, amounts=100.0, origin="score"):
    cases = pl.DataFrame({"priority": priorities, "amount": amounts, "origin": origin})
    return cases.cast({"amount": pl.Float64})


def test_prior_curve_has_the_documented_values():
    calibration = CaseCalibration.fit(simulate_reviews(0))
    probabilities = calibration.predict_probabilities(make_cases([0.5, 0.7, 0.9], [1.0, 1e6, None]))
    assert probabilities == pytest.approx([0.18, 0.44, 0.86], abs=0.005)
    finding = make_cases([1 - 1e-4], origin="profile")
    assert calibration.predict_probabilities(finding) == pytest.approx([0.63], abs=0.005)
    assert not calibration.is_calibrated


def test_probabilities_converge_where_amounts_inflate_the_score():
    reviews = simulate_reviews(3000)
    calibration = CaseCalibration.fit(reviews[:2000])
    errors = calibration.predict_probabilities(reviews[2000:]) - reviews["truth"][2000:].to_numpy()
    assert np.abs(errors).mean() < 0.025
    assert calibration.is_calibrated


def test_probability_rises_with_the_score_even_if_verdicts_contradict_it():
    calibration = CaseCalibration.fit(simulate_reviews(500, slope=-3.0))
    probabilities = calibration.predict_probabilities(make_cases(np.linspace(0.05, 0.95, 19)))
    assert (np.diff(logit(probabilities)) > 0).all()


@pytest.mark.parametrize("is_find", [False, True])
def test_unanimous_verdicts_give_finite_uncalibrated_probabilities(is_find):
    reviews = make_cases([0.0, 1.0] * 200, [0.0, 1e300] * 200).with_columns(is_find=is_find)
    calibration = CaseCalibration.fit(reviews)
    assert calibration.predict_probabilities(reviews) == pytest.approx(float(is_find), abs=0.1)
    assert not calibration.is_calibrated


def test_order_weighs_probability_by_absolute_amount_and_puts_missing_amounts_last():
    cases = make_cases([0.99, 0.9, 0.5, 0.5, 0.01], [None, 100, 1000, -2000, 5000])
    estimates = CaseCalibration.fit(simulate_reviews(0)).add_estimates(cases)
    assert sort_by_expected_loss(estimates)["amount"].to_list() == [-2000, 1000, 100, 5000, None]


def test_reliability_uses_no_verdict_of_the_same_or_a_later_event():
    reviews = simulate_reviews(200)
    flipped = reviews.with_columns(pl.col("is_find") ^ (pl.col("event") >= 10))
    expected, actual = map(predict_from_earlier_reviews, (reviews, flipped))
    assert np.array_equal(actual[:110], expected[:110])
    assert (actual[130:] != expected[130:]).all()


def test_calibration_error_weighs_bins_by_their_counts():
    table = build_reliability_table(np.array([0.1, 0.1, 0.1, 0.9]), np.array([0, 0, 0, 0], bool))
    assert table["review_count"].to_list() == [3, 1]
    assert compute_calibration_error(table) == pytest.approx(0.3)


def test_rescore_case_starts_at_even_odds_whatever_its_low_priority():
    calibration = CaseCalibration.fit(simulate_reviews(0))
    probabilities = calibration.predict_probabilities(make_cases([0.1, 0.5], origin="rescore"))
    assert probabilities == pytest.approx([0.5, 0.5])
