"""Kernel ridge regression on verdicts, with the kernel `exp(-distance / bandwidth)`.

Unlike a Gaussian, this kernel still ranks the records that are far from every verdict. A record's
output is independent of the batch that contains it, which BLAS does not guarantee.
"""

from typing import NamedTuple

import numpy as np

from claimsift.estimators.kbls.base_learner import convert_to_squared_distances
from claimsift.estimators.kbls.model import limit_blas_threads
from claimsift.estimators.kbls.stream_scorer import approximate_exp_decay
from claimsift.runtime.jit import jit_kernel

_L2_PENALTY = 0.3
# As a fraction of the median distance between the weak examples.
_BANDWIDTH = 0.7
_CLIP_LIMIT = 8.0
_MIN_DISTANCE = 1e-3
_LANE_COUNT = 16


class KernelRidge(NamedTuple):
    """The training rows as landmarks, the `cleared_count` cleared cases first.

    Attributes
    ----------
    landmarks : float32 array of shape (n_features, n_landmarks)
        `n_landmarks` is padded to a multiple of `_LANE_COUNT`, with coefficients of 0.
    coefficients : float32 array of shape (n_landmarks,)
    """

    landmarks: np.ndarray
    coefficients: np.ndarray
    inverse_bandwidth: float
    cleared_count: int

    def predict(self, points: np.ndarray, outputs: np.ndarray) -> None:
        """Fill two rows: the outputs, and the log distances to the nearest cleared case."""
        _fill_outputs(points, *self, outputs)


def fit_kernel_ridge(
    points: np.ndarray, labels: np.ndarray, weights: np.ndarray, cleared_count: int
) -> tuple[KernelRidge, np.ndarray]:
    """Return the model, and each row's leave-one-out output.

    The first `cleared_count` rows are cleared cases, and the weak examples have the lowest weight.
    """
    points = np.clip(points, -_CLIP_LIMIT, _CLIP_LIMIT).astype(np.float64)
    if not labels.any():
        # Every output is 0, so only the distances to the cleared cases need landmarks.
        model = _build_model(points[:cleared_count], np.zeros(cleared_count), 0.0, cleared_count)
        return model, np.zeros(len(labels))
    with limit_blas_threads():
        products = points @ points.T
        # With norms from the diagonal, the distance between equal rows is exactly 0.
        norms = products.diagonal()
        distances = np.sqrt(convert_to_squared_distances(products, norms, norms))
        weak_rows = np.flatnonzero(weights == weights.min())
        median = np.median(distances[np.ix_(weak_rows[:64], weak_rows)])
        inverse_bandwidth = 1 / max(_BANDWIDTH * (median or distances.mean()), _MIN_DISTANCE)
        # The constant term of the kernel is the intercept.
        kernel = np.exp(distances * -inverse_bandwidth) + 1
        inverse = np.linalg.inv(kernel + np.diag(_L2_PENALTY / weights))
        coefficients = inverse @ labels
    model = _build_model(points, coefficients, float(inverse_bandwidth), cleared_count)
    return model, labels - coefficients / inverse.diagonal()


def _build_model(
    points: np.ndarray, coefficients: np.ndarray, inverse_bandwidth: float, cleared_count: int
) -> KernelRidge:
    padding = 0, -len(points) % _LANE_COUNT
    return KernelRidge(
        np.ascontiguousarray(np.pad(points.T, ((0, 0), padding)), np.float32),
        np.pad(coefficients, padding).astype(np.float32),
        inverse_bandwidth,
        cleared_count,
    )


@jit_kernel
def _fill_outputs(
    points: np.ndarray,
    landmarks: np.ndarray,
    coefficients: np.ndarray,
    inverse_bandwidth: float,
    cleared_count: int,
    outputs: np.ndarray,
) -> None:
    # The inner loops run across landmarks, so they vectorize without reordering any sum.
    limit, scale = np.float32(_CLIP_LIMIT), np.float32(inverse_bandwidth)
    terms, lane_sums = np.empty(len(coefficients), np.float32), np.empty(_LANE_COUNT, np.float32)
    for row in range(len(points)):
        for index in range(len(terms)):
            terms[index] = 0.0
        for column in range(len(landmarks)):
            value = min(max(points[row, column], -limit), limit)
            for index in range(len(terms)):
                difference = value - landmarks[column, index]
                terms[index] += difference * difference
        nearest = terms[0]
        for index in range(cleared_count):
            nearest = min(nearest, terms[index])
        outputs[1, row] = np.log(np.sqrt(nearest) + _MIN_DISTANCE) if cleared_count else 0.0
        for index in range(len(terms)):
            kernel = approximate_exp_decay(np.sqrt(terms[index]) * scale)
            terms[index] = coefficients[index] * kernel
        for lane in range(_LANE_COUNT):
            lane_sums[lane] = 0.0
        for start in range(0, len(terms), _LANE_COUNT):
            for lane in range(_LANE_COUNT):
                lane_sums[lane] += terms[start + lane]
        outputs[0, row] = lane_sums.sum()
