"""A kernel ensemble that predicts an entity's outcome from its profile.

It has no stored state: it is a function of the profiles and the outcomes, cached by their content.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import expit, log_expit

lazy from claimsift.estimators.kbls.preprocessing import RobustPreprocessor
lazy from claimsift.estimators.kbls.stream_scorer import fit_scorer

MIN_ANOMALOUS_COUNT = 5
_MAX_TRAINING_ROWS = 4000
# Where normal outcomes are few, entities without an outcome are added up to this many negative
# examples for each positive one.
_NEGATIVES_PER_POSITIVE = 3
# A smaller gain in held-out log-likelihood may be sampling noise.
_MIN_LOG_LIKELIHOOD_GAIN = 5.0


class OutcomeFit(NamedTuple):
    """What outcomes add to the entities' scores.

    Attributes
    ----------
    outcome_count : int
        The number of entities that are known to be anomalous or normal.
    weight : float
        From 0 to 1: how far the ensemble's held-out predictions improve on the evidence alone.
    adjustments : ndarray
        For each entity, `weight` times its decimal log-odds above the lowest entity's.
    """

    outcome_count: int
    weight: float
    adjustments: np.ndarray


def fit_outcomes(features: np.ndarray, evidence: np.ndarray, labels: np.ndarray) -> OutcomeFit:
    """Learn from `labels` (1, 0 or NaN) what `features` add to `evidence`. Rows are entities."""
    if (labels == 1).sum() < MIN_ANOMALOUS_COUNT or (labels != 1).sum() < MIN_ANOMALOUS_COUNT:
        return OutcomeFit(int(np.isfinite(labels).sum()), 0.0, np.zeros(len(labels)))
    table = np.column_stack([labels, evidence, features]).astype(np.float64)
    return _fit_table(table.tobytes(), len(table))


@lru_cache(maxsize=4)
def _fit_table(table_bytes: bytes, row_count: int) -> OutcomeFit:
    table = np.frombuffer(table_bytes).reshape(row_count, -1)
    labels, evidence, features = table[:, 0], table[:, 1], np.arcsinh(table[:, 2:])
    X = RobustPreprocessor.fit(features).transform(features)
    rows = _select_training_rows(labels)
    targets = np.nan_to_num(labels[rows])
    fit = fit_scorer(X[rows], targets, np.ones(len(rows)), seed=0)
    logits = fit.scorer.predict_logits(X)
    logits[rows] = fit.held_out_logits
    weight = _compute_weight(np.log1p(evidence[rows]), logits[rows], targets)
    adjustments = weight * (logits - logits.min()) / np.log(10)
    return OutcomeFit(int(np.isfinite(labels).sum()), weight, adjustments)


def _select_training_rows(labels: np.ndarray) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(labels))
    positives, negatives, unlabeled = (
        order[mask[order]] for mask in (labels == 1, labels == 0, np.isnan(labels))
    )
    if len(negatives) < len(positives):
        missing_count = _NEGATIVES_PER_POSITIVE * len(positives) - len(negatives)
        negatives = np.concatenate([negatives, unlabeled[:missing_count]])
    limit = _MAX_TRAINING_ROWS // 2
    return np.sort(np.concatenate([positives[:limit], negatives[:limit]]))


def _compute_weight(evidence: np.ndarray, logits: np.ndarray, targets: np.ndarray) -> float:
    """Return the coefficient of `logits` beside `evidence`, shrunk by its likelihood gain."""
    X = np.column_stack([np.ones(len(targets)), evidence, logits])
    _, baseline_loss = _fit_logistic_regression(X[:, :2], targets)
    coefficients, loss = _fit_logistic_regression(X, targets)
    if (gain := baseline_loss - loss) <= _MIN_LOG_LIKELIHOOD_GAIN:
        return 0.0
    return float(min(coefficients[-1], 1) * (1 - _MIN_LOG_LIKELIHOOD_GAIN / gain))


def _fit_logistic_regression(X: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the coefficients and the total log loss. Only the first may be negative."""

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = X @ coefficients
        return -log_expit((2 * targets - 1) * logits).sum(), (expit(logits) - targets) @ X

    bounds = [(None, None)] + [(0, None)] * (X.shape[1] - 1)
    result = minimize(compute_loss, np.zeros(X.shape[1]), jac=True, bounds=bounds)
    return result.x, result.fun
