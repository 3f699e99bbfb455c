import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from claimsift.feedback.outcome_model import fit_outcomes
from claimsift.queries.entity_scores import compute_rate_evidence, compute_scores


@pytest.fixture
def entities():
    """The features of 600 entities, labels that the first feature explains, and no evidence."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 6))
    return features, 1.0 * (features[:, 0] + rng.normal(0, 0.5, 600) > 1), np.zeros(600)


def test_rate_evidence_allows_for_variation_between_entities():
    rng, record_counts = np.random.default_rng(0), np.full(300, 1000)
    evidence = {}
    for name, rates in {"equal": 20, "varied": rng.gamma(1, 20, 300)}.items():
        counts = np.r_[80, 0, rng.poisson(rates, 300)[2:]]
        evidence[name] = compute_rate_evidence(counts, counts, record_counts)
    assert evidence["equal"][0] > 8
    expected = -np.log10(stats.nbinom.sf(79, 1, 1 / (1 + counts.mean())))
    assert evidence["varied"][:2] == pytest.approx([expected, 0])


def test_flagged_lines_of_one_visit_count_as_one_case():
    rows = pl.DataFrame(
        {
            "cases": [4, 1, 4] + [0] * 200,
            "records": [4, 1, 4] + [4] * 200,
            "profile_lines_per_visit": [4.0] + [1.0] * 202,
        }
    ).with_columns(
        all_cases="cases",
        value_hash=pl.int_range(pl.len(), dtype=pl.UInt64),
        profile_evidence=0.0,
        cleared_count=0,
        outcome=pl.lit(None, pl.String),
    )
    scores = compute_scores(rows, {}, is_member=False)[0]["score"]
    assert scores[0] == scores[1] < scores[2]


@pytest.mark.parametrize("has_normal_outcomes", [True, False])
def test_outcomes_predict_the_other_entities(entities, has_normal_outcomes):
    features, labels, evidence = entities
    is_known = (np.arange(600) < 300) & (has_normal_outcomes | (labels == 1))
    fit = fit_outcomes(features, evidence, np.where(is_known, labels, np.nan))
    assert fit.weight > 0.5
    assert roc_auc_score(labels[300:], fit.adjustments[300:]) > 0.9


def test_random_few_or_redundant_outcomes_change_no_score(entities):
    features, labels, evidence = entities
    for arguments in [
        (evidence, np.random.default_rng(1).permutation(labels)),
        (evidence, np.r_[labels[:8], np.full(592, np.nan)]),
        (evidence, np.ones(600)),
        (np.exp(features[:, 0]), labels),
    ]:
        assert not fit_outcomes(features, *arguments).adjustments.any()
