"""Draws each base learner's feature nodes: a random sample and weighting of the columns."""

import math
from functools import cached_property

import numpy as np

from claimsift.estimators.kbls.base_learner import BaseLearner, FeatureNodes
from claimsift.estimators.kbls.params import KBLSParams

_WEIGHT_LOG_STD = 0.3
_SENSITIVITY_ROWS = 64
# A column's relevance is 0.5 when its chi-squared exceeds the null expectation by this much.
_HALF_RELEVANCE_EXCESS = 20.0
_MAX_RELEVANCE_WEIGHT = 0.9
# The search for relevant column products subsamples the rows to stay within this cost.
_MAX_MULTIPLICATIONS = 10**9


class FeatureSampler:
    """Samples columns without replacement, so that each is used before any is used again.

    Later base learners give more weight to important columns. That fits noise and biases
    leave-one-out unless there are many rows per column, so it weakens as columns outnumber rows.
    """

    def __init__(
        self, X: np.ndarray, Y: np.ndarray, params: KBLSParams, rng: np.random.Generator
    ) -> None:
        self._X, self._Y, self._params, self._rng = X, Y, params, rng
        self._node_count = params.n_groups * params.group_size
        self.draws_to_cover_columns = math.ceil(X.shape[1] / self._node_count)
        self.is_wide = X.shape[1] > len(X)
        self._column_queue = np.empty(0, np.intp)
        self._sensitivity_sums = np.zeros(X.shape[1])
        self._use_counts = np.zeros(X.shape[1])

    def draw_nodes(self, learner_index: int) -> FeatureNodes:
        column_count, rng = self._X.shape[1], self._rng
        if self._params.feature_nodes == "dense":
            matrix = rng.standard_normal((column_count, self._node_count)) / np.sqrt(column_count)
            bias = rng.uniform(-1, 1, self._node_count)
            return FeatureNodes(np.arange(column_count), matrix, bias)

        node_count = min(self._node_count, column_count)
        if len(self._column_queue) < node_count:
            self._column_queue = np.r_[self._column_queue, rng.permutation(column_count)]
        columns = np.sort(self._column_queue[:node_count])
        self._column_queue = self._column_queue[node_count:]
        weights = np.ones(node_count)
        if learner_index and not self.is_wide:
            fractions = self._compute_variance_fractions(use_relevance=learner_index % 2 == 1)
            jitter = rng.lognormal(0, _WEIGHT_LOG_STD, node_count)
            weights = np.sqrt(column_count * fractions[columns]) * jitter
        return FeatureNodes(columns, weights, np.empty(0))

    def record_sensitivities(self, learner: BaseLearner) -> None:
        """Accumulate a fitted base learner's sensitivity to each of its columns."""
        rows = learner.landmark_indices
        if not len(rows):
            rows = np.arange(len(self._X))
        # On a wide table the base learner is nearly linear, so its gradient hardly varies by row.
        row_count = _SENSITIVITY_ROWS // 16 if self.is_wide else _SENSITIVITY_ROWS
        sample = self._X[self._rng.permutation(rows)[:row_count]]
        sensitivities = learner.compute_sensitivities(sample, self._X)
        normalized = sensitivities / (sensitivities.mean() + 1e-18)
        np.add.at(self._sensitivity_sums, learner.nodes.columns, normalized)
        np.add.at(self._use_counts, learner.nodes.columns, 1)

    def compute_importances(self) -> np.ndarray:
        """Return each column's mean recorded sensitivity, normalized to sum to 1."""
        sensitivities = self._sensitivity_sums / np.maximum(self._use_counts, 1) + 1e-9
        return sensitivities / sensitivities.sum()

    @cached_property
    def _relevance(self) -> np.ndarray:
        return _compute_relevance(self._X, self._Y)

    def _compute_variance_fractions(self, use_relevance: bool) -> np.ndarray:
        """Return the fraction of the feature nodes' total variance that each column receives."""
        row_count, column_count = self._X.shape
        minority_row_count = row_count - self._Y.sum(axis=0).max()
        importance_weight = minority_row_count / (minority_row_count + 2 * column_count)
        importances = self.compute_importances()
        fractions = (1 - importance_weight) / column_count + importance_weight * importances
        if not use_relevance:
            return fractions
        # Sensitivities miss a column that the earlier base learners were too smooth to use.
        relevance = self._relevance
        max_weight = _MAX_RELEVANCE_WEIGHT * row_count / (row_count + 2 * column_count)
        relevance_weight = max_weight / (relevance.sum() + 0.5)
        return (1 - relevance_weight * relevance.sum()) * fractions + relevance_weight * relevance


def _compute_relevance(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Score from 0 to 1 how well each column, its square or a product separates the classes."""
    centered_labels = Y - Y.mean(axis=0)
    unit_labels = centered_labels / np.linalg.norm(centered_labels)
    values = X - X.mean(axis=0)
    values /= np.sqrt(_average_products(values, values)) + 1e-9
    squares = values**2 - 1
    squares -= values * _average_products(values, squares)
    linear_scores = np.sum((unit_labels.T @ values) ** 2, axis=0)
    square_variances = _average_products(squares, squares) + 1e-6
    quadratic_scores = np.sum((unit_labels.T @ squares) ** 2, axis=0) / square_variances
    product_scores = _score_best_products(values, centered_labels)
    # Each of the two scores has mean 1 under the null hypothesis; twice their sum is subtracted.
    excess = np.maximum(np.maximum(linear_scores + quadratic_scores - 4, product_scores), 0) ** 2
    return excess / (excess + _HALF_RELEVANCE_EXCESS**2)


def _score_best_products(values: np.ndarray, centered_labels: np.ndarray) -> np.ndarray:
    """Return the chi-squared of each column's best product, minus a null-hypothesis maximum."""
    row_count, column_count = values.shape
    class_count = centered_labels.shape[1]
    stride = 1 + row_count * column_count**2 * class_count // _MAX_MULTIPLICATIONS
    values, centered_labels = values[::stride], centered_labels[::stride]
    squares, best_scores = values**2, np.zeros(column_count)
    # With two classes, the second indicator is the negative of the first.
    for indicator in centered_labels.T[: 1 if class_count == 2 else None]:
        variances = (squares.T * indicator**2) @ squares + 1e-9
        scores = ((values.T * indicator) @ values) ** 2 / variances
        np.fill_diagonal(scores, 0)
        best_scores = np.maximum(best_scores, scores.max(axis=1))
    return best_scores - 2 * np.log(column_count * class_count) - 4


def _average_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the column means of `left * right`."""
    return np.einsum("rc,rc->c", left, right) / len(left)
