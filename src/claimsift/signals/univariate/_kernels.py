"""Kernels that compare each feature with its typical range, and count missing values."""

import numpy as np

from claimsift.runtime.jit import jit_kernel

# Signal indices.
OUT_OF_RANGE, CONSTANT_CHANGED, OUT_OF_ORDER, MISSING_VALUES = range(4)
# Rows of `ranges`, which has a column for each feature.
LOW, HIGH, SCALE, WEIGHT, IS_ORDERED = range(5)
# In widths of the range. A smaller excess is left to the multivariate signal.
_MIN_EXCESS = 0.5


@jit_kernel
def count_missing(numeric_values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Count the missing values of each numeric column, then of each hashed column."""
    numeric_count = numeric_values.shape[1]
    counts = np.zeros(numeric_count + codes.shape[1])
    for row in range(len(codes)):
        for column in range(numeric_count):
            counts[column] += np.isnan(numeric_values[row, column])
        for column in range(codes.shape[1]):
            counts[numeric_count + column] += codes[row, column] == 0
    return counts


@jit_kernel
def compute_univariate_signals(
    features: np.ndarray,
    ranges: np.ndarray,
    numeric_values: np.ndarray,
    codes: np.ndarray,
    missing_surprise: np.ndarray,
    statistics: np.ndarray,
    feature_indices: np.ndarray,
) -> None:
    """Fill `statistics` and, for the first three signals, the index of the most extreme feature."""
    numeric_count = numeric_values.shape[1]
    max_excess = np.empty(MISSING_VALUES)
    for row in range(len(features)):
        for signal in range(MISSING_VALUES):
            max_excess[signal] = _MIN_EXCESS
        for column in range(features.shape[1]):
            value, low, high = features[row, column], ranges[LOW, column], ranges[HIGH, column]
            if value < 0 and ranges[IS_ORDERED, column]:
                signal, excess = OUT_OF_ORDER, 1 - value
            elif value < low or value > high:
                signal = OUT_OF_RANGE if high > low else CONSTANT_CHANGED
                excess = max(low - value, value - high) / ranges[SCALE, column]
                excess = min(excess, 1e300) * ranges[WEIGHT, column]
            else:
                continue
            if excess > max_excess[signal]:
                max_excess[signal], feature_indices[row, signal] = excess, column
        for signal in range(MISSING_VALUES):
            excess = max_excess[signal]
            statistics[row, signal] = np.log1p(excess) if excess > _MIN_EXCESS else np.nan
        surprise = 0.0
        for column in range(numeric_count):
            surprise += missing_surprise[column] if np.isnan(numeric_values[row, column]) else 0.0
        for column in range(codes.shape[1]):
            surprise += missing_surprise[numeric_count + column] if codes[row, column] == 0 else 0.0
        statistics[row, MISSING_VALUES] = surprise if surprise > 0 else np.nan
