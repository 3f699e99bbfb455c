"""What confirmed cases must not do: displace other flags, widen a cluster, or give weak reasons."""

import copy

import numpy as np
import polars as pl
import pytest

from claimsift import Detector, simulate_claim_lines
from claimsift.feedback.attribution import is_significant
from claimsift.feedback.supervised_ensemble import TokenVerdicts
from tests.claim_factory import make_claims

FIT_LINES = 14_000


@pytest.fixture(scope="module")
def scenario():
    """A fitted detector, its results with their schemes, the later lines, and their results."""
    simulation = simulate_claim_lines(20_000, seed=10)
    schemes, later_lines = simulation.line_truth["scheme"], simulation.lines[FIT_LINES:]
    detector = Detector()
    results = detector.fit_score(simulation.lines[:FIT_LINES])
    baseline = copy.deepcopy(detector).process(later_lines)["flagged"]
    return detector, results, schemes, later_lines, baseline


def test_confirming_one_scheme_keeps_the_other_flags(scenario):
    detector, results, schemes, later_lines, baseline = scenario
    detector, is_scheme = copy.deepcopy(detector), (schemes == "modifier 25").fill_null(False)
    detector.teach(results.filter(is_scheme[:FIT_LINES]).tail(10), np.ones(10))
    flagged = detector.process(later_lines)["flagged"]
    assert flagged.filter(is_scheme[FIT_LINES:]).mean() > 0.9
    assert flagged.filter(baseline).mean() > 0.9
    assert flagged.sum() < baseline.sum() + 0.02 * len(later_lines)


def test_clearing_the_priors_flags_releases_their_budget(scenario):
    detector, results, _, later_lines, baseline = scenario
    detector, cleared = copy.deepcopy(detector), results.filter("flagged")
    detector.teach(cleared, np.zeros(len(cleared)))
    assert detector.process(later_lines)["flagged"].filter(baseline).mean() < 0.5


def test_only_cleared_duplicates_as_close_lower_a_duplicates_score():
    claims = make_claims(5000)
    copies = claims[4000::10].with_columns(pl.col("ClaimID") + "B")
    is_near = np.arange(len(copies)) % 4 > 0
    copies = copies.with_columns(pl.col("Paid") * np.where(is_near, 1.3, 1))
    detector = Detector().fit(claims)
    results = detector.process(copies)

    def get_exact_scores():
        scores = detector.recall(copies, results["signals"], range(5000, 5100))["score"]
        return scores.filter(~is_near)[-10:]

    first_scores = get_exact_scores()
    detector.teach(results.filter(is_near), np.zeros(is_near.sum()))
    assert (get_exact_scores() - first_scores).min() > -0.02
    detector.teach(results.filter(~is_near)[:15], np.zeros(15))
    assert (get_exact_scores() - first_scores).median() < -0.05


def test_cluster_needs_more_than_its_provider():
    detector = Detector().fit(make_claims(2000))
    claims = make_claims(8, 1, 2000, 360, 3).with_columns(
        Provider=pl.lit("P99"), Procedure=pl.lit("99205"), Paid=9000.0 + 20 * pl.int_range(8)
    )
    detector.teach(detector.process(claims[:6]), np.ones(6))
    without_codes = claims[6:].with_columns(
        *(pl.lit(None, pl.String).alias(name) for name in ("Procedure", "Dx1", "Dx2", "Dx3")),
        Paid=pl.Series([9050.0, 50.0]),
    )
    reasons = detector.process(without_codes)["reasons"].list.join(" ")
    assert reasons.str.contains("Like 6 confirmed").to_list() == [True, False]


@pytest.mark.parametrize(
    ("verdicts", "confirmed_count", "cleared_count", "expected"),
    [
        (TokenVerdicts(1, 1, 0.001), 10, 90, False),
        (TokenVerdicts(3, 14, 0.01), 5, 95, False),
        (TokenVerdicts(7, 7, 0.5), 10, 0, False),
        (TokenVerdicts(10, 10, 0.98), 10, 0, False),
        (TokenVerdicts(20, 40, 0.01), 50, 50, False),
        (TokenVerdicts(10, 10, 0.07), 10, 0, True),
        (TokenVerdicts(9, 12, 0.02), 30, 70, True),
        (TokenVerdicts(20, 50, 0.05), 30, 270, True),
    ],
)
def test_learned_reason_needs_evidence(verdicts, confirmed_count, cleared_count, expected):
    labels = np.repeat([1.0, 0.0], [confirmed_count, cleared_count])
    assert is_significant(verdicts, int(labels.sum()), len(labels)) is expected
