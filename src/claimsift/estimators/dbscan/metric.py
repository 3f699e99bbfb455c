"""The screen's distance metric, which puts numeric and categorical columns on one scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from claimsift.estimators.array_layout import as_kernel_array
from claimsift.estimators.dbscan import _kernels as kernels
from claimsift.estimators.dbscan._kernels import BLOCK_SIZE
from claimsift.runtime.parallel import run_ranges
from claimsift.serialization.state import State

# Less frequent codes are pooled into one level, so that ids add nothing to a distance.
_MIN_LEVEL_FREQUENCY = 1 / 200
# The limit is higher if the codes below it cover more than _LONG_TAIL_FRACTION of the records, so
# that the busiest of many providers is not an outlier.
_LONG_TAIL_MIN_LEVEL_FREQUENCY = 1 / 20
_LONG_TAIL_FRACTION = 1 / 5
_MAX_LEVELS = 256
_BASE_COST = 0.25
_NO_DISTANCES = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class MixedTypeMetric:
    """Maps records to points, and computes the distances that `_kernels` defines."""

    scales: np.ndarray  # [numeric column]: center and scale
    nullable_columns: np.ndarray  # the numeric columns whose missing indicator is an extra code
    levels: np.ndarray  # [code column, level]: the frequent codes, sorted and padded
    costs: np.ndarray  # [code column, level], followed by the cost of any other code

    @classmethod
    def fit(cls, numeric_values: np.ndarray, codes: np.ndarray) -> Self:
        scales = np.array([_estimate_scale(column) for column in numeric_values.T]).reshape(-1, 2)
        nullable_columns = np.flatnonzero(np.isnan(numeric_values).any(axis=0))
        codes = _append_missing_indicators(codes, numeric_values, nullable_columns)
        levels = np.full((codes.shape[1], _MAX_LEVELS), np.iinfo(np.uint64).max, np.uint64)
        costs = np.zeros((codes.shape[1], _MAX_LEVELS + 1), np.float32)
        for index, column in enumerate(codes.T):
            values, counts = np.unique(column, return_counts=True)
            frequencies = counts / len(column)
            tail_fraction = frequencies[frequencies < _LONG_TAIL_MIN_LEVEL_FREQUENCY].sum()
            has_long_tail = tail_fraction > _LONG_TAIL_FRACTION
            cutoff = _LONG_TAIL_MIN_LEVEL_FREQUENCY if has_long_tail else _MIN_LEVEL_FREQUENCY
            is_frequent = (counts > 1) & (frequencies >= cutoff)
            n_frequent = int(is_frequent.sum())
            levels[index, :n_frequent] = values[is_frequent]
            level_costs = _compute_costs(np.append(counts[is_frequent], counts[~is_frequent].sum()))
            costs[index] = level_costs[-1]
            costs[index, :n_frequent] = level_costs[:-1]
        return cls(scales, nullable_columns, levels, costs)

    def transform(self, numeric_values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return one float32 point for each record."""
        values = as_kernel_array(numeric_values, np.float64)
        codes = _append_missing_indicators(codes, values, self.nullable_columns)
        codes = as_kernel_array(codes, np.uint64)
        points = np.empty((len(values), values.shape[1] + codes.shape[1]), np.float32)
        scales = as_kernel_array(self.scales, np.float64)
        levels = as_kernel_array(self.levels, np.uint64)
        costs = as_kernel_array(self.costs, np.float32)

        def encode_range(start: int, stop: int) -> None:
            rows = slice(start, stop)
            kernels.encode_points(values[rows], codes[rows], scales, levels, costs, points[rows])

        run_ranges(encode_range, len(points), min_chunk_size=4096)
        return points

    def compute_squared_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the pairwise matrix, of shape (len(points), len(points))."""
        distances = np.empty((len(points), -(-len(points) // BLOCK_SIZE) * BLOCK_SIZE), np.float32)
        self._compare_points(points, points, -1.0, distances)
        return distances[:, : len(points)]

    def find_nearest(
        self, points: np.ndarray, references: np.ndarray, stop_distance: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each point's nearest reference, and the distance to it.

        The search may stop early at any reference within `stop_distance`.
        """
        indices, squared = self._compare_points(points, references, stop_distance**2, _NO_DISTANCES)
        return indices, np.sqrt(squared)

    def to_state(self) -> State:
        return {
            "scales": self.scales,
            "nullable_columns": self.nullable_columns,
            "levels": self.levels,
            "costs": self.costs,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["scales"], state["nullable_columns"], state["levels"], state["costs"])

    def _compare_points(
        self,
        points: np.ndarray,
        references: np.ndarray,
        stop_distance: float,
        all_distances: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run `compare_points` in parallel. All distances are squared."""
        n_blocks = -(-len(references) // BLOCK_SIZE)
        padded = np.full((n_blocks * BLOCK_SIZE, points.shape[1]), np.inf, np.float32)
        padded[: len(references)] = references
        blocks = padded.reshape(n_blocks, BLOCK_SIZE, points.shape[1]).transpose(0, 2, 1).copy()
        nearest_indices, min_distances = np.empty(len(points), np.int64), np.empty(len(points))

        def compare_range(start: int, stop: int) -> None:
            rows = slice(start, stop)
            outputs = nearest_indices[rows], min_distances[rows], all_distances[rows]
            kernels.compare_points(points[rows], blocks, len(self.scales), stop_distance, *outputs)

        run_ranges(compare_range, len(points), min_chunk_size=512)
        return nearest_indices, min_distances


def _append_missing_indicators(
    codes: np.ndarray, numeric_values: np.ndarray, nullable_columns: np.ndarray
) -> np.ndarray:
    if not len(nullable_columns):
        return codes
    return np.hstack([codes, np.isnan(numeric_values[:, nullable_columns])], dtype=np.uint64)


def _estimate_scale(column: np.ndarray) -> tuple[float, float]:
    """Return the median, and a scale that ties cannot shrink to 0 and outliers cannot inflate."""
    values = np.sort(column[np.abs(column) < 1e300])
    if not len(values):
        return 0.0, 1.0
    median = values[len(values) // 2]
    deviations = np.sort(np.abs(values[values != median] - median))
    if not len(deviations):
        return median, abs(median) / 10 or 0.1
    # The more records equal the median, the smaller the scale, and the farther any other value.
    return median, 1.5 * deviations[len(deviations) // 2] * (len(deviations) / len(values)) ** 0.5


def _compute_costs(counts: np.ndarray) -> np.ndarray:
    """Return each level's cost, which rises with its surprisal above the column's entropy."""
    frequencies = np.maximum(counts, 0.5) / counts.sum()
    surprisals = -np.log(frequencies)
    costs = _BASE_COST + 0.5 * np.maximum(surprisals - (frequencies * surprisals).sum(), 0)
    # The low-order bits distinguish equally frequent levels.
    return np.round(costs * 64) / 64 + np.arange(len(costs)) / (64 * _MAX_LEVELS)
