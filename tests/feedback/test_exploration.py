"""Exploration while the queue fails, and the evidence that no verdict elsewhere may displace."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from claimsift import Detector, simulate_claims
from claimsift.evaluation.rankers import DetectorRanker
from claimsift.evaluation.review_loop import run_review_loop
from claimsift.feedback.kernel_ridge import fit_kernel_ridge
from claimsift.feedback.trust import compute_exploration_weight, compute_prior_trust


def build_central_anomalies(seed):
    """Return a table whose anomalies lie between two groups, where no outlier score looks."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(6000) < 0.04).astype(float)
    values = rng.normal(size=(len(labels), 4))
    values[labels == 1] = 0.25 * values[labels == 1] + [0.9, -0.9, 0.9, -0.9]
    return pl.DataFrame(values, list("abcd"), orient="row"), labels


def test_review_loop_finds_anomalies_that_are_not_outliers():
    yields, prior_precisions = [], []
    for seed in range(3):
        table, labels = build_central_anomalies(seed)
        ranker = DetectorRanker(Detector(), table.__getitem__)
        yields.append(run_review_loop(ranker, labels, 0.04, seed=seed).review_yield)
        prior_precisions.append(labels[Detector().fit_score(table)["flagged"].to_numpy()].mean())
    assert max(prior_precisions) < 0.02
    assert np.mean(yields) > 0.25


@pytest.mark.parametrize("confirmed_count", [0, 3, 20])
def test_exploration_weight_is_posterior_probability_of_low_precision(confirmed_count):
    labels = np.r_[np.ones(confirmed_count), np.zeros(30 - confirmed_count)]
    expected = stats.beta.cdf(0.2, 1 + confirmed_count, 31 - confirmed_count)
    assert compute_exploration_weight(labels) == pytest.approx(expected)


def test_prior_loses_trust_only_when_its_own_flags_are_cleared():
    high_priors, no_model_flags = np.full(20, 6.0), np.zeros(20, bool)
    assert compute_prior_trust(np.zeros(20), high_priors, no_model_flags) < 0.01
    assert compute_prior_trust(np.ones(20), high_priors, no_model_flags) > 0.5
    assert compute_prior_trust(np.zeros(20), -high_priors, no_model_flags) == 0.5


def test_equal_seeds_explore_alike_and_other_seeds_differ():
    table, _ = build_central_anomalies(0)
    scores = []
    for seed in (1, 1, 2):
        detector = Detector(random_state=seed)
        cases = detector.fit_score(table[:2000]).filter("flagged")
        detector.teach(cases, np.zeros(len(cases)))
        scores.append(detector.score(table[2000:2500])["score"].to_list())
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize("verdict", [0, 1])
def test_duplicates_and_claims_after_death_keep_their_scores_after_other_verdicts(verdict):
    claims, members, truth = simulate_claims(16_000, seed=3)
    table = claims.join(members, "MemberID", "left", maintain_order="left")
    schemes = truth["scheme"].fill_null("")
    is_conclusive = schemes[8000:].is_in(["exact_duplicate", "after_death"])
    detector = Detector()
    first = detector.fit_score(table[:8000]).filter(schemes[:8000] == "")
    signals = detector.get_signals(first)
    cases = first.filter(signals["duplicate"] == 0, signals["dates"] == 0).top_k(100, by="score")
    untaught = Detector().fit(table[:8000]).process(table[8000:])
    detector.teach(cases, np.full(len(cases), verdict))
    result = detector.process(table[8000:])
    rows = is_conclusive & untaught["flagged"]
    assert rows.sum() >= 10
    assert result.filter(rows)["flagged"].all()
    assert (result["score"] - untaught["score"]).filter(rows).min() > -0.02
    if verdict == 0:
        signals = detector.get_signals(result)
        is_other = (signals["duplicate"] == 0) & (signals["dates"] == 0)
        assert (result["score"].filter(is_other) > result["score"].filter(rows).median()).sum() < 10


def test_kernel_ridge_held_out_output_equals_refit_without_that_row():
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(90, 3)).astype(np.float32), np.zeros(90)
    labels[10:20] = 1
    weights = np.r_[np.ones(20), np.full(70, 0.1)]
    model, held_out_outputs = fit_kernel_ridge(points, labels, weights, 10)
    refitted, _ = fit_kernel_ridge(*(np.delete(a, 15, 0) for a in (points, labels, weights)), 10)
    # The scorer leaves out the intercept, which is the sum of the coefficients.
    refitted.predict(points[15:16], outputs := np.empty((2, 1)))
    output = outputs[0, 0] + refitted.coefficients.sum()
    assert output == pytest.approx(held_out_outputs[15], abs=1e-3)
    distances = np.linalg.norm(points[20:, None] - points[:10], axis=2).min(axis=1)
    model.predict(points[20:], outputs := np.empty((2, len(points) - 20)))
    np.testing.assert_allclose(np.exp(outputs[1]), distances, atol=2e-3)
