"""Kernels that encode records as points and compute distances between points.

A point holds its scaled numeric values, followed by one *cost* for each code. Two numeric values
add their squared difference to the squared distance. Two codes add both costs if they differ.
Costs are unique within a column, so a cost also identifies its code.
"""

import math

import numpy as np

from claimsift.runtime.jit import jit_kernel

# The number of reference points in one vectorized comparison.
BLOCK_SIZE = 64


@jit_kernel
def encode_points(
    numeric_values: np.ndarray,
    codes: np.ndarray,
    scales: np.ndarray,
    levels: np.ndarray,
    costs: np.ndarray,
    points: np.ndarray,
) -> None:
    """Fill `points`. `MixedTypeMetric` documents `scales`, `levels` and `costs`."""
    n_numeric, n_levels = numeric_values.shape[1], levels.shape[1]
    for row in range(len(points)):
        for column in range(n_numeric):
            z = (numeric_values[row, column] - scales[column, 0]) / scales[column, 1]
            points[row, column] = math.asinh(max(-1e12, min(1e12, z))) if z == z else 0.0
        for column in range(codes.shape[1]):
            code = codes[row, column]
            # Branchless binary search, which needs `n_levels` to be a power of two.
            index, step = 0, n_levels >> 1
            while step:
                index += step * (levels[column, np.uint64(index + step - 1)] < code)
                step >>= 1
            level = index if levels[column, index] == code else n_levels
            points[row, n_numeric + column] = costs[column, level]


@jit_kernel
def compare_points(
    points: np.ndarray,
    blocks: np.ndarray,
    n_numeric: int,
    stop_distance: float,
    nearest_indices: np.ndarray,
    min_distances: np.ndarray,
    all_distances: np.ndarray,
) -> None:
    """Find each point's nearest reference point. All distances are squared.

    `blocks` holds the reference points as float32[n_blocks, n_columns, BLOCK_SIZE]. A search stops
    after the first block with a point within `stop_distance`. If `all_distances` is not empty, it
    receives every distance, and there is no search.
    """
    distances = np.empty(BLOCK_SIZE, np.float32)
    for row in range(len(points)):
        min_distance, nearest_index = np.float32(np.inf), -1
        for block in range(len(blocks)):
            for i in range(BLOCK_SIZE):
                distances[i] = 0
            for column in range(n_numeric):
                value = points[row, column]
                for i in range(blocks.shape[2]):
                    difference = blocks[block, column, i] - value
                    distances[i] += difference * difference
            for column in range(n_numeric, points.shape[1]):
                cost = points[row, column]
                for i in range(blocks.shape[2]):
                    other_cost = blocks[block, np.uint64(column), i]
                    distances[i] += other_cost + cost if other_cost != cost else np.float32(0)
            if len(all_distances):
                for i in range(BLOCK_SIZE):
                    all_distances[row, np.uint64(block * BLOCK_SIZE + i)] = distances[i]
                continue
            for i in range(BLOCK_SIZE):
                if distances[i] < min_distance:
                    min_distance, nearest_index = distances[i], block * BLOCK_SIZE + i
            if min_distance <= stop_distance:
                break
        nearest_indices[row], min_distances[row] = nearest_index, min_distance
