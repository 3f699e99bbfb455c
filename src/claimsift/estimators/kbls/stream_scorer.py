"""A small two-class KBLS ensemble with a compiled scorer, for outcomes and for checking verdicts.

A row's score is independent of the batch that contains it, which BLAS does not guarantee.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from claimsift.errors import InputError
from claimsift.estimators.array_layout import as_kernel_array
from claimsift.estimators.kbls.model import KBLSEnsemble
from claimsift.estimators.kbls.params import KBLSParams
from claimsift.estimators.kbls.training import train_ensemble
from claimsift.runtime.jit import jit_kernel
from claimsift.runtime.parallel import run_ranges

# Scoring time is proportional to base learners x landmarks x columns.
SCORER_PARAMS = KBLSParams(n_landmarks=96, min_averaged_learners=3, max_members=4)
_CLIP_LIMIT = 8.0
_UNROLL_FACTOR = 4


@dataclass(frozen=True)
class KernelScorer:
    """All base learners in float32, each `-gamma |z - landmark|²` expanded as a polynomial.

    The column axis of the exponents' terms is zero-padded to a multiple of `_UNROLL_FACTOR`.
    """

    exponent_linear: np.ndarray  # (n_columns, n_learners * n_landmarks)
    exponent_constants: np.ndarray  # (n_learners * n_landmarks,)
    exponent_quadratic: np.ndarray  # (n_learners, n_columns), to be subtracted
    dual_coef: np.ndarray  # (n_learners, n_landmarks)
    linear_coef: np.ndarray  # (n_columns,)
    intercept: float

    @classmethod
    def from_ensemble(cls, ensemble: KBLSEnsemble) -> Self:
        """Convert the last stage of a two-class ensemble with "sampled" feature nodes."""
        learners, column_count = ensemble.base_learners, ensemble.landmark_rows.shape[1]
        padded_count = column_count + -column_count % _UNROLL_FACTOR
        shape = len(learners), len(learners[0].landmark_indices)
        exponent_linear, exponent_constants = np.zeros((padded_count, *shape)), np.zeros(shape)
        exponent_quadratic = np.zeros((len(learners), padded_count))
        dual_coef, linear_coef = np.zeros(shape), np.zeros(column_count)
        intercept = np.diff(ensemble.stage_offsets[-1]).item()
        for index, learner in enumerate(learners):
            weight, nodes = ensemble.stage_weights[-1, index], learner.nodes
            np.add.at(exponent_quadratic[index], nodes.columns, learner.gamma * nodes.weights**2)
            node_coef = weight * nodes.weights * np.diff(learner.linear_coef)[:, 0]
            np.add.at(linear_coef, nodes.columns, node_coef)
            landmarks = ensemble.landmark_rows[learner.landmark_indices]
            scaled_landmarks = landmarks * exponent_quadratic[index, :column_count]
            exponent_linear[:column_count, index] = 2 * scaled_landmarks.T
            exponent_constants[index] = -np.sum(scaled_landmarks * landmarks, axis=1)
            dual_coef[index] = weight * np.diff(learner.dual_coef)[:, 0]
            intercept += weight * np.diff(learner.intercept).item()
        return cls(
            exponent_linear.reshape(padded_count, -1).astype(np.float32),
            exponent_constants.ravel().astype(np.float32),
            exponent_quadratic.astype(np.float32),
            dual_coef.astype(np.float32),
            linear_coef.astype(np.float32),
            float(intercept),
        )

    def predict_logits(self, X: np.ndarray) -> np.ndarray:
        """Return each row's log-odds of class 1. `X` is as in `fit_scorer`."""
        X = as_kernel_array(X, np.float32)
        if X.shape[1] != len(self.linear_coef):
            raise InputError(
                f"`X` must have {len(self.linear_coef)} columns, got {X.shape[1]} columns."
            )
        logits = np.empty(len(X))
        terms = self.exponent_linear, self.exponent_constants, self.exponent_quadratic

        def score_range(start: int, stop: int) -> None:
            _score_rows(X[start:stop], *terms, self.dual_coef, self.linear_coef, logits[start:stop])

        run_ranges(score_range, len(X), min_chunk_size=512)
        return logits + self.intercept


@dataclass(frozen=True)
class ScorerFit:
    scorer: KernelScorer
    held_out_logits: np.ndarray  # each training row's log-odds from fits without that row
    label_error_probabilities: np.ndarray


def fit_scorer(X: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int) -> ScorerFit:
    """Train an ensemble with `SCORER_PARAMS`, and convert it to a `KernelScorer`.

    Parameters
    ----------
    X : array of shape (n_rows, n_columns)
        Standardized features. NaN is read as 0, and values are clipped at ±8.
    labels : array of shape (n_rows,)
        0 or 1; both must occur.
    weights : array of shape (n_rows,)
        Positive sample weights.
    """
    labels = np.asarray(labels, np.intp)
    if labels.min() == labels.max():
        raise InputError(f"`labels` must contain both 0 and 1, got only {labels[0]}.")
    X = np.clip(np.nan_to_num(np.asarray(X, np.float32)), -_CLIP_LIMIT, _CLIP_LIMIT)
    weights = np.asarray(weights, np.float64)
    result = train_ensemble(X.astype(np.float64), labels, weights, SCORER_PARAMS, seed)
    return ScorerFit(
        scorer=KernelScorer.from_ensemble(result.ensemble),
        held_out_logits=np.diff(result.held_out_logits)[:, 0],
        label_error_probabilities=result.label_error_probabilities,
    )


@jit_kernel
def _score_rows(
    X: np.ndarray,
    exponent_linear: np.ndarray,
    exponent_constants: np.ndarray,
    exponent_quadratic: np.ndarray,
    dual_coef: np.ndarray,
    linear_coef: np.ndarray,
    logits: np.ndarray,
) -> None:
    # The inner loops run across landmarks, so they vectorize without reordering any sum.
    learner_count, landmark_count = dual_coef.shape
    zero, limit = np.float32(0), np.float32(_CLIP_LIMIT)
    x = np.zeros(len(exponent_linear), np.float32)
    exponents = np.zeros(len(exponent_constants), np.float32)
    partial_sums = np.zeros(landmark_count, np.float32)
    for row in range(len(X)):
        logit = 0.0
        for column in range(X.shape[1]):
            value = X[row, column]
            x[column] = min(max(value, -limit), limit) if value == value else zero
            logit += x[column] * linear_coef[column]
        for i in range(len(exponent_constants)):
            exponents[i] = exponent_constants[i]
        for column in range(0, len(x), _UNROLL_FACTOR):
            a, b, c, d = x[column], x[column + 1], x[column + 2], x[column + 3]
            for i in range(len(exponent_constants)):
                exponents[i] += (
                    a * exponent_linear[column, i] + b * exponent_linear[column + 1, i]
                ) + (c * exponent_linear[column + 2, i] + d * exponent_linear[column + 3, i])
        for i in range(landmark_count):
            partial_sums[i] = zero
        for learner in range(learner_count):
            squared_norm = zero
            for column in range(len(x)):
                squared_norm += exponent_quadratic[learner, column] * x[column] * x[column]
            learner_exponents = exponents[learner * landmark_count :]
            for i in range(landmark_count):
                kernel = approximate_exp_decay(squared_norm - learner_exponents[i])
                partial_sums[i] += dual_coef[learner, i] * kernel
        for i in range(landmark_count):
            logit += partial_sums[i]
        logits[row] = logit


@jit_kernel
def approximate_exp_decay(distance: np.float32) -> np.float32:
    """`exp(-distance)` as a Taylor series to the 16th power. Unlike libm's, it vectorizes."""
    x = (distance if distance < np.float32(20) else np.float32(20)) * np.float32(-1 / 16)
    high_order = np.float32(1 / 24) + x * np.float32(1 / 120)
    # Squaring `1 + expm1` in terms of `expm1` preserves precision near distance 0.
    expm1 = x + x * x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * high_order))
    for _ in range(4):
        expm1 *= expm1 + np.float32(2)
    return expm1 + np.float32(1)
