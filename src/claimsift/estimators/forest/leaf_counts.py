"""Kernels that compute scores from leaf counts and add records to the counts.

Decay is lazy. Instead of shrinking every count, each record adds a slightly larger unit weight than
the previous one, which is equivalent once counts are divided by their total.

The kernels share these arguments: `leaves[tree, row]` is a leaf's index within its tree, `offsets`
is the index of each tree's first leaf, and `depths` and `counts` have one element for each leaf.
"""

import math

import numpy as np

from claimsift.runtime.hashing import hash_to_uniform
from claimsift.runtime.jit import jit_no_alloc

# Indices into `counters`. No tree's counts sum to more than TOTAL_WEIGHT.
UNIT_WEIGHT, TOTAL_WEIGHT, RESERVOIR_SIZE, DRAW_COUNT = range(4)
# Indices into `params`. RESCALED_TOTAL is 0 if counts are not rescaled.
RESCALED_TOTAL, GROWTH_FACTOR, THRESHOLD, FLAGGED_WEIGHT, ADD_FIRST = range(5)

MIN_TOTAL_WEIGHT = 1e-30
_MAX_UNIT_WEIGHT = 1e30

_TABLE_SIZE = 512
_INTEGERS = np.arange(_TABLE_SIZE)
_PATH_LENGTHS = np.append(0.0, 2 * np.cumsum(1 / (_INTEGERS + 1)) - 2)  # c(n) = 2 H(n) - 2, n >= 1
_SLOPES = np.diff(_PATH_LENGTHS)
# Row n holds the intercept and slope of the line from c(n) to c(n + 1).
_SEGMENTS = np.column_stack([_PATH_LENGTHS[:-1] - _SLOPES * _INTEGERS, _SLOPES])


@jit_no_alloc
def compute_average_path_length(count: float) -> float:
    """Return c(count), which is exact on integers and monotonic between them."""
    if count < _TABLE_SIZE:
        return _interpolate_path_length(count)
    # From _TABLE_SIZE on, the asymptotic series of the harmonic number has float64 precision.
    inverse = 1.0 / count
    leading_term = 2.0 * (math.log(count) + np.euler_gamma - 1.0)
    return leading_term + inverse - inverse**2 / 6.0 + inverse**4 / 60.0


@jit_no_alloc
def _interpolate_path_length(count: float) -> float:
    index = np.uint64(np.int64(count) & (_TABLE_SIZE - 1))
    return _SEGMENTS[index, 0] + _SEGMENTS[index, 1] * count


@jit_no_alloc
def compute_isolation_score(path_length: float, average_length: float) -> float:
    """Return 2^(-path_length / average_length), or the neutral 0.5 for trees of one sample."""
    return 2.0 ** (-path_length / average_length) if average_length > 0.0 else 0.5


@jit_no_alloc
def _get_effective_size(counters: np.ndarray, params: np.ndarray) -> float:
    """Return the sum of a tree's counts after rescaling."""
    return params[RESCALED_TOTAL] if params[RESCALED_TOTAL] else counters[TOTAL_WEIGHT]


@jit_no_alloc
def fill_path_lengths(
    depths: np.ndarray,
    counts: np.ndarray,
    counters: np.ndarray,
    params: np.ndarray,
    path_lengths: np.ndarray,
) -> float:
    """Fill each leaf's path length, `depth + c(count)`, and return a tree's average path length."""
    size = _get_effective_size(counters, params)
    scale = size / counters[TOTAL_WEIGHT]
    for leaf in range(len(path_lengths)):
        path_lengths[leaf] = depths[leaf] + compute_average_path_length(counts[leaf] * scale)
    return compute_average_path_length(size)


@jit_no_alloc
def score_from_path_lengths(
    leaves: np.ndarray,
    offsets: np.ndarray,
    path_lengths: np.ndarray,
    average_length: float,
    scores: np.ndarray,
) -> None:
    """Score rows against fixed counts. Sums in the order of `score_row`, for identical results."""
    for row in range(len(scores)):
        scores[row] = 0.0
    for tree in range(len(leaves)):
        offset = offsets[tree]
        for row in range(len(scores)):
            scores[row] += path_lengths[offset + leaves[tree, row]]
    for row in range(len(scores)):
        scores[row] = compute_isolation_score(scores[row], len(leaves) * average_length)


@jit_no_alloc
def score_row(
    leaves: np.ndarray,
    row: int,
    offsets: np.ndarray,
    depths: np.ndarray,
    counts: np.ndarray,
    counters: np.ndarray,
    params: np.ndarray,
) -> float:
    size = _get_effective_size(counters, params)
    scale = size / counters[TOTAL_WEIGHT]
    total_length = 0.0
    if size < _TABLE_SIZE - 1:  # without the branch to the series, the loop is twice as fast
        for tree in range(len(leaves)):
            leaf = offsets[tree] + leaves[tree, np.uint64(row)]
            total_length += depths[leaf] + _interpolate_path_length(counts[leaf] * scale)
    else:
        for tree in range(len(leaves)):
            leaf = offsets[tree] + leaves[tree, np.uint64(row)]
            total_length += depths[leaf] + compute_average_path_length(counts[leaf] * scale)
    return compute_isolation_score(total_length, len(leaves) * compute_average_path_length(size))


@jit_no_alloc
def score_rows(
    leaves: np.ndarray,
    offsets: np.ndarray,
    depths: np.ndarray,
    counts: np.ndarray,
    counters: np.ndarray,
    params: np.ndarray,
    scores: np.ndarray,
) -> None:
    for row in range(len(scores)):
        scores[row] = score_row(leaves, row, offsets, depths, counts, counters, params)


@jit_no_alloc
def learn_rows(
    X: np.ndarray,
    leaves: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
    depths: np.ndarray,
    counts: np.ndarray,
    counters: np.ndarray,
    params: np.ndarray,
    reservoir: np.ndarray,
    seed: int,
) -> None:
    """Score each row in order, add it to the counts and offer it to the reservoir.

    A NaN weight is derived from the row's score, and a row with a negative weight is not added.
    If `scores` is empty, rows are only added, with no decay between them.
    """
    for row in range(len(X)):
        weight = weights[row]
        if len(scores):
            scores[row] = score_row(leaves, row, offsets, depths, counts, counters, params)
            if weight != weight:
                weight = params[FLAGGED_WEIGHT] if scores[row] > params[THRESHOLD] else 1.0
            decay_counts(counts, counters, params[GROWTH_FACTOR])
        increment = weight * counters[UNIT_WEIGHT]
        if increment > 0.0:
            for tree in range(len(leaves)):
                counts[offsets[tree] + leaves[tree, row]] += increment
            counters[TOTAL_WEIGHT] += increment
            slot = _draw_reservoir_slot(len(reservoir), weight, counters, seed)
            if slot < len(reservoir):
                for column in range(X.shape[1]):
                    reservoir[slot, column] = X[row, column]
        if len(scores) and params[ADD_FIRST]:
            scores[row] = score_row(leaves, row, offsets, depths, counts, counters, params)


@jit_no_alloc
def decay_counts(counts: np.ndarray, counters: np.ndarray, growth_factor: float) -> None:
    """Multiply the unit weight by `growth_factor`, and renormalize before it can overflow."""
    counters[UNIT_WEIGHT] *= growth_factor
    if counters[UNIT_WEIGHT] > _MAX_UNIT_WEIGHT:
        scale = 1.0 / counters[UNIT_WEIGHT]
        if scale * counters[TOTAL_WEIGHT] < MIN_TOTAL_WEIGHT:
            scale = MIN_TOTAL_WEIGHT / counters[TOTAL_WEIGHT]
        for leaf in range(len(counts)):
            counts[leaf] *= scale
        counters[TOTAL_WEIGHT] *= scale
        counters[UNIT_WEIGHT] = 1.0


@jit_no_alloc
def _draw_reservoir_slot(capacity: int, weight: float, counters: np.ndarray, seed: int) -> int:
    """Return the slot for a new record, or `capacity` to discard it.

    A slot holds a record with a probability equal to the record's fraction of the decayed counts.
    """
    counters[DRAW_COUNT] += 1.0
    uniform = hash_to_uniform(np.uint64(seed), np.uint64(counters[DRAW_COUNT]))
    if counters[RESERVOIR_SIZE] < capacity:
        if uniform >= weight:
            return capacity
        counters[RESERVOIR_SIZE] += 1.0
        return int(counters[RESERVOIR_SIZE]) - 1
    probability = capacity * weight * counters[UNIT_WEIGHT] / counters[TOTAL_WEIGHT]
    if uniform >= probability:
        return capacity
    return int(capacity * uniform / (probability if probability < 1.0 else 1.0))
