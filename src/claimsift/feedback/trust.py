"""How far the verdicts so far justify trusting the prior, and exploring beyond every model."""

import math

import numpy as np

from claimsift.scoring.signal_vector import SignalVector
from claimsift.signals.registry import load_families

# Above this logit, 1 record in 50, the prior alone would have flagged a record.
_PRIOR_FLAG_LOGIT = 3.9
_PRECISION_RATIO_EXPONENT = 3
# Beyond this many confirmed cases, a kind of abuse that none of them shows is ever less likely.
_FULL_TRUST_CASES = 7
_MIN_TRUST = 0.002
# A record belongs to a family if its score is that of about 1 record in 20.
MIN_FAMILY_SCORE = 3.0
# The family scores for which trust is tabulated.
LEVELS_PER_UNIT, _LEVEL_COUNT = 8, 128
# A family starts as if this many of its records had been confirmed.
_FAMILY_PSEUDO_COUNT = 5
_MAX_OUTLIER_PENALTY = 1.5


def compute_prior_trust(
    labels: np.ndarray, prior_logits: np.ndarray, is_model_flag: np.ndarray
) -> float:
    """Return the weight, from 0 to 1, of the prior's odds in a mixture with the stacked models'.

    It compares their precision on the reviewed records that only one of the two would flag.
    `is_model_flag` comes from predictions that were made without the record's own verdict.
    """
    is_prior_flag = prior_logits > _PRIOR_FLAG_LOGIT
    prior_precision, model_precision = (
        (labels[rows].sum() + 1) / (rows.sum() + 2)
        for rows in (is_prior_flag & ~is_model_flag, is_model_flag & ~is_prior_flag)
    )
    odds = (prior_precision / model_precision) ** _PRECISION_RATIO_EXPONENT
    odds *= _FULL_TRUST_CASES / max(labels.sum(), _FULL_TRUST_CASES)
    return float(max(odds / (1 + odds), _MIN_TRUST))


def compute_family_trust(labels: np.ndarray, signals: SignalVector) -> np.ndarray:
    """Return the minimum trust in the prior for each family (rows) and level of its score.

    It is 0 unless the family is conclusive, and falls only when its records of that level or above
    are cleared: a cleared near-duplicate says nothing about exact duplicates.
    """
    families = load_families()
    is_conclusive = [n in families and families[n].is_conclusive for n in signals.family_names]
    trust = np.zeros((len(is_conclusive), _LEVEL_COUNT))
    min_scores = np.maximum(np.arange(_LEVEL_COUNT) / LEVELS_PER_UNIT, MIN_FAMILY_SCORE)
    for index in np.flatnonzero(is_conclusive):
        rows = signals.family_scores[:, index] >= MIN_FAMILY_SCORE
        is_counted = signals.family_scores[rows, index, None] >= min_scores
        is_counted[labels[rows] == 1] = True
        trust[index] = _estimate_precisions(labels[rows], is_counted) ** 2
    return trust


def compute_retained_fractions(labels: np.ndarray, signals: SignalVector) -> np.ndarray:
    """Return the fraction of the prior's flags to keep, by the family with the highest score.

    It falls only when the prior's flags in that family are cleared: a confirmed case of one
    scheme is no evidence against the others.
    """
    scores = signals.family_scores
    is_highest = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
    is_prior_flag = signals.prior_logits[:, None] > _PRIOR_FLAG_LOGIT
    return _estimate_precisions(labels, is_highest & is_prior_flag) ** _PRECISION_RATIO_EXPONENT


def compute_exploration_weight(labels: np.ndarray) -> float:
    """Return the posterior probability that under a fifth of the queue is anomalous."""
    return _compute_beta_cdf(0.2, labels[-40:], 1)


def compute_outlier_penalty(labels: np.ndarray) -> float:
    """Return the weight against the prior, once outliers prove no better than random records.

    Distance from the cleared cases favors outliers, so it alone would never reach a dense group.
    """
    return _MAX_OUTLIER_PENALTY * _compute_beta_cdf(0.04, labels[-100:], 3)


def _estimate_precisions(labels: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Return the confirmed fraction of each column of `is_counted`; 1 if it has no verdicts."""
    confirmed_counts = is_counted[labels == 1].sum(axis=0) + _FAMILY_PSEUDO_COUNT
    return confirmed_counts / (is_counted.sum(axis=0) + _FAMILY_PSEUDO_COUNT)


def _compute_beta_cdf(precision: float, labels: np.ndarray, confirmed_pseudo_count: int) -> float:
    """Return P(rate < `precision`) given `labels`, from the prior Beta(pseudo-count, 1)."""
    # With whole parameters it is a binomial tail, which saves importing SciPy.
    count = len(labels) + confirmed_pseudo_count
    return sum(
        math.comb(count, index) * precision**index * (1 - precision) ** (count - index)
        for index in range(int(labels.sum()) + confirmed_pseudo_count, count + 1)
    )
