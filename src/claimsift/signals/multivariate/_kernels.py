"""Kernels for a record's distance from recent records, and its tail probability by feature."""

from statistics import NormalDist
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.intrinsics import (
    broadcast_scalar,
    count_where,
    get_vector_pointer,
    typed_intrinsic,
)
from claimsift.runtime.jit import jit_kernel, jit_no_alloc
from claimsift.signals.tail_calibration import compute_rarity

# Columns of `components`: the outlier scores that the signal averages.
ISOLATION, DISTANCE, MARGINAL_SURPRISE, MARGINAL_EXCESS, COMPONENT_COUNT = range(5)
# Landmarks are standardized recent records, of shape (n_features, LANDMARK_COUNT). They are
# interleaved over the SIMD lanes, and a record is compared with the nearest one in each lane.
LANE_COUNT = 16
LANDMARKS_PER_LANE = 16
LANDMARK_COUNT = LANE_COUNT * LANDMARKS_PER_LANE
# It is also compared with the nearest of this many in each lane, which seldom include a member of
# a small cluster, so that such a cluster still scores high.
COARSE_LANDMARKS_PER_LANE = 4
# Beyond this, squares could overflow float32.
_MAX_Z_SCORE = 1e6
# Rows of `scaling`, which has a column for each feature.
MEAN, INVERSE_STD, IS_AMOUNT, IS_RIGHT_SKEWED = range(4)

# The odd elements are the quantiles of each feature's knots, denser in the tails. The even ones are
# the tail probabilities of the intervals around them.
_PROBABILITY_GRID = 1 / (1 + np.exp(-np.sinh(np.linspace(-2.8, 2.8, 65))))
KNOT_QUANTILES = _PROBABILITY_GRID[1::2]
_KNOT_COUNT = len(KNOT_QUANTILES)
_TAIL_SURPRISE = -np.log(_PROBABILITY_GRID[::2]).astype(np.float32)
# The knots nearest to the 10th and 90th percentiles give a standard deviation that ignores tails.
_LOW_KNOT = int(np.argmin(abs(KNOT_QUANTILES - 0.1)))
_KNOT_SPAN = 2 * NormalDist().inv_cdf(1 - KNOT_QUANTILES[_LOW_KNOT])
# A value within this many such deviations of the median has no excess.
_MIN_EXCESS_Z_SCORE = 1.5


@jit_kernel
def hash_rows(bits: np.ndarray) -> np.ndarray:
    """Return a nonzero hash of each row of the uint64 matrix `bits`."""
    keys = np.empty(len(bits), np.uint64)
    for row in range(len(bits)):
        key = np.uint64(0)
        for column in range(bits.shape[1]):
            key = combine_hashes(key, bits[row, column])
        keys[row] = max(key, np.uint64(1))
    return keys


@jit_kernel
def compute_components(
    features: np.ndarray,
    forest_scores: np.ndarray,
    scaling: np.ndarray,
    landmarks: np.ndarray,
    knots: np.ndarray,
) -> np.ndarray:
    """Return the uncalibrated outlier scores, of shape (n_records, COMPONENT_COUNT)."""
    points = standardize_features(features, scaling)
    components = np.empty((len(features), COMPONENT_COUNT), np.float32)
    for row in range(len(features)):
        components[row, ISOLATION] = forest_scores[row]
    compute_distances(points, landmarks, components)
    compute_marginal_surprise(points, knots, scaling, components)
    compute_marginal_excess(points, knots, components)
    return components


@jit_kernel
def compute_multivariate_signal(
    features: np.ndarray,
    forest_scores: np.ndarray,
    scaling: np.ndarray,
    landmarks: np.ndarray,
    knots: np.ndarray,
    weights: np.ndarray,
    curves: np.ndarray,
    shapes: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Fill `statistics` with the mean log rarity of each record's components, by `weights`."""
    components = compute_components(features, forest_scores, scaling, landmarks, knots)
    for row in range(len(components)):
        product, total_weight = 1.0, 0
        for index in range(len(weights)):
            rarity = compute_rarity(components[row, index], curves, shapes, index)
            product *= rarity ** weights[index]
            total_weight += weights[index]
        statistics[row, 0] = np.log(product) / total_weight


@jit_kernel
def standardize_features(features: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    """Return float32 z-scores, of amounts on a logarithmic scale; 0 where missing."""
    points = np.empty(features.shape, np.float32)
    for row in range(len(features)):
        for column in range(features.shape[1]):
            value = features[row, column]
            value = np.arcsinh(value) if scaling[IS_AMOUNT, column] else value
            z_score = (value - scaling[MEAN, column]) * scaling[INVERSE_STD, column]
            points[row, column] = (
                0.0 if np.isnan(z_score) else min(max(z_score, -_MAX_Z_SCORE), _MAX_Z_SCORE)
            )
    return points


@typed_intrinsic
def _find_lane_minima(typing_context: Any, points: Any, row: Any, landmarks: Any, out: Any) -> Any:
    """Compute the following in vector registers, which Numba's vectorizer fails to do.

    distances = norm(points[row, :, None] - landmarks, axis=0).reshape(-1, LANE_COUNT)
    coarse = distances[:: LANDMARKS_PER_LANE // COARSE_LANDMARKS_PER_LANE]
    out[:] = concatenate([coarse.min(axis=0), distances.min(axis=0)])
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        point_array, landmark_array, out_array = (
            context.make_array(signature.args[index])(context, builder, arguments[index])
            for index in (0, 2, 3)
        )
        int64, vector = ir.IntType(64), ir.VectorType(ir.FloatType(), LANE_COUNT)
        feature_count = builder.extract_value(point_array.shape, 1)
        point = builder.gep(point_array.data, [builder.mul(arguments[1], feature_count)])
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(LANDMARKS_PER_LANE)]
        with cgutils.for_range(builder, feature_count) as loop:
            scalar = builder.load(builder.gep(point, [loop.index]))
            value = broadcast_scalar(builder, scalar, vector)
            offset = builder.mul(loop.index, int64(LANDMARK_COUNT))
            coordinates = builder.gep(landmark_array.data, [offset])
            for block, total in enumerate(sums):
                source = get_vector_pointer(builder, coordinates, int64(block * LANE_COUNT), vector)
                difference = builder.fsub(value, builder.load(source, align=4))
                square = builder.fmul(difference, difference)
                builder.store(builder.fadd(builder.load(total), square), total)
        sqrt = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), f"llvm.sqrt.v{LANE_COUNT}f32"
        )
        coarse_sums = sums[:: LANDMARKS_PER_LANE // COARSE_LANDMARKS_PER_LANE]
        for block, candidates in enumerate((coarse_sums, sums)):
            minimum, *others = map(builder.load, candidates)
            for other in others:
                minimum = builder.select(builder.fcmp_ordered("<", minimum, other), minimum, other)
            target = get_vector_pointer(builder, out_array.data, int64(block * LANE_COUNT), vector)
            builder.store(builder.call(sqrt, [minimum]), target, 4)
        return context.get_dummy_value()

    return types.none(points, types.int64, landmarks, out), generate_code


@jit_kernel
def compute_distances(points: np.ndarray, landmarks: np.ndarray, components: np.ndarray) -> None:
    """Fill the DISTANCE component: the log of the mean distance to the nearest landmarks."""
    minima = np.empty(2 * LANE_COUNT, np.float32)
    for row in range(len(points)):
        _find_lane_minima(points, row, landmarks, minima)
        total = np.float32(0)
        for index in range(2 * LANE_COUNT):
            total += minima[index]
        components[row, DISTANCE] = np.log(total / np.float32(2 * LANE_COUNT) + np.float32(1e-3))


@jit_kernel
def compare_with_nearest(
    features: np.ndarray, scaling: np.ndarray, landmarks: np.ndarray, comparison: np.ndarray
) -> None:
    """Compare the one record in `features` with the nearest landmark in each lane.

    Row 0 of `comparison` gets each feature's mean squared difference, in z-scores, and row 1 the
    mean of those landmarks, in the feature's original unit.
    """
    point = standardize_features(features, scaling)
    squared_errors, means = comparison[0], comparison[1]
    squared_distances = np.zeros(LANDMARK_COUNT, np.float32)
    for column in range(len(means)):
        for landmark in range(len(squared_distances)):
            difference = point[0, column] - landmarks[column, landmark]
            squared_distances[landmark] += difference * difference
        squared_errors[column] = means[column] = 0.0
    for lane in range(LANE_COUNT):
        nearest = lane
        for landmark in range(lane, LANDMARK_COUNT, LANE_COUNT):
            if squared_distances[landmark] < squared_distances[nearest]:
                nearest = landmark
        for column in range(len(means)):
            coordinate = landmarks[column, nearest]
            squared_errors[column] += (point[0, column] - coordinate) ** 2 / LANE_COUNT
            means[column] += coordinate / LANE_COUNT
    for column in range(len(means)):
        std = 1 / scaling[INVERSE_STD, column] if scaling[INVERSE_STD, column] else 0.0
        value = scaling[MEAN, column] + means[column] * std
        value = np.sinh(value) if scaling[IS_AMOUNT, column] else value
        # A float32 rounding error must not be displayed as a tiny nonzero value.
        means[column] = 0.0 if abs(value) * scaling[INVERSE_STD, column] < 1e-4 else value


@jit_no_alloc
def compute_marginal_surprise(
    points: np.ndarray, knots: np.ndarray, scaling: np.ndarray, components: np.ndarray
) -> None:
    """Fill the MARGINAL_SURPRISE component: the sum over features of -log(tail probability).

    A feature's longer tail counts in full, and its shorter tail by half.
    """
    for row in range(len(points)):
        total = np.float32(0)
        for column in range(len(knots)):
            value, offset = points[row, column], column * _KNOT_COUNT
            left = _TAIL_SURPRISE[count_where(knots, offset, _KNOT_COUNT, "<=", value)]
            right = _TAIL_SURPRISE[count_where(knots, offset, _KNOT_COUNT, ">=", value)]
            longer_tail = right if scaling[IS_RIGHT_SKEWED, column] else left
            total += max(longer_tail, (left + right) / np.float32(2))
        components[row, MARGINAL_SURPRISE] = total


@jit_kernel
def compute_marginal_excess(points: np.ndarray, knots: np.ndarray, components: np.ndarray) -> None:
    """Fill the MARGINAL_EXCESS component: the sum over features of log(1 + excess z-score).

    Unlike tail probabilities, it tells a far value from the edge of the bulk in a skewed feature.
    """
    spans = knots[:, -1 - _LOW_KNOT] - knots[:, _LOW_KNOT]
    inverse_stds = _KNOT_SPAN / np.where(spans > 0, spans, np.float32(_KNOT_SPAN))
    medians = (knots[:, _KNOT_COUNT // 2 - 1] + knots[:, _KNOT_COUNT // 2]) / 2
    for row in range(len(points)):
        total = 0.0
        for column in range(len(knots)):
            z_score = abs(points[row, column] - medians[column]) * inverse_stds[column]
            if z_score > _MIN_EXCESS_Z_SCORE:
                total += np.log1p(z_score - _MIN_EXCESS_Z_SCORE)
        components[row, MARGINAL_EXCESS] = total
