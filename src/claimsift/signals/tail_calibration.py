"""Calibration of statistics to rarities. A rarity of n means that 1 in n records is as high."""

from typing import NamedTuple

import numpy as np

from claimsift.runtime.intrinsics import count_where
from claimsift.runtime.jit import jit_inline, jit_kernel, jit_no_alloc
from claimsift.serialization.state import State
from claimsift.signals.base import SignalSpec

# The fraction of the records at or above each knot.
_TAIL_FRACTIONS = np.array([1.0, 0.75, *(0.5 ** np.arange(1, 15))])
_KNOT_COUNT = len(_TAIL_FRACTIONS)
# The boost starts at the first of these tail fractions. A signal's scale is that of the exponential
# tail that passes through both.
_BOOST_FRACTION, _BULK_FRACTION = 0.04, 0.25
# Rows of a signal's curve. The rarities at a knot and just above it differ where values are tied.
_KNOT, _RARITY_AT, _RARITY_ABOVE = range(3)
# Columns of `shapes`.
_ORIGIN, _SCALE, _BOOST = range(3)
_TILE_ROWS = 128


class TailCalibrator(NamedTuple):
    """Each signal's empirical rarity, interpolated between knots and extrapolated beyond them.

    Attributes
    ----------
    curves : array of shape (n_signals, 3, n_knots)
        The knots in ascending order, the rarity at each, and the rarity just above each.
    shapes : array of shape (n_signals, 3)
        The statistic at which the boost starts, the scale of the tail, and `SignalSpec.boost`.
    """

    curves: np.ndarray
    shapes: np.ndarray

    @classmethod
    def fit(cls, statistics: np.ndarray, signals: list[SignalSpec]) -> TailCalibrator:
        """Fit on `statistics` of shape (n_records, n_signals). NaN ranks below every number."""
        negated = np.empty(statistics.shape[::-1], np.float32)
        present_counts = _transpose_and_negate(np.ascontiguousarray(statistics), negated)
        # Most signals apply to few records, and only those values need sorting.
        for signal, present_count in enumerate(present_counts.tolist()):
            negated[signal, :present_count].sort()
        curves = np.empty((len(signals), 3, _KNOT_COUNT))
        _fill_curves(negated, _TAIL_FRACTIONS, curves)
        origins, units, boosts = np.array([(s.origin, s.unit, s.boost) for s in signals]).T
        is_all_missing = np.isnan(curves[:, _KNOT, 0])
        curves[is_all_missing, _KNOT] = np.nan_to_num(origins[is_all_missing, None], nan=np.inf)

        boost_quantiles = -negated[:, int(_BOOST_FRACTION * len(statistics))]
        bulk_quantiles = -negated[:, int(_BULK_FRACTION * len(statistics))]
        log_ratio = np.log(_BULK_FRACTION / _BOOST_FRACTION)
        scales = np.fmax(units, (boost_quantiles - bulk_quantiles) / log_ratio)
        origins = np.fmax(boost_quantiles, origins)
        origins = np.where(np.isnan(origins), curves[:, _KNOT, 0], origins)
        return cls(curves, np.column_stack([origins, scales, boosts]))

    def to_state(self) -> State:
        return {"curves": self.curves, "shapes": self.shapes}

    @classmethod
    def from_state(cls, state: State) -> TailCalibrator:
        return cls(state["curves"], state["shapes"])

    def compute_rarities(self, statistics: np.ndarray) -> np.ndarray:
        """Return the rarity of each element of `statistics`; 1 for NaN."""
        rarities = np.empty(statistics.shape)
        _fill_rarities(statistics, self.curves, self.shapes, rarities)
        return rarities

    def get_medians(self) -> list[float]:
        """Return each signal's median, or NaN if it applies to fewer than half of the records."""
        has_median = self.curves[:, _RARITY_AT, 0] <= 2
        return np.where(has_median, self.curves[:, _KNOT, 2], np.nan).tolist()


@jit_kernel
def _transpose_and_negate(statistics: np.ndarray, negated: np.ndarray) -> np.ndarray:
    """Fill a row of `negated` for each signal, NaNs last, and return the counts of the others."""
    present_counts = np.zeros(len(negated), np.int64)
    for start in range(0, len(statistics), _TILE_ROWS):
        for signal in range(len(negated)):
            count = present_counts[signal]
            for row in range(start, min(start + _TILE_ROWS, len(statistics))):
                negated[signal, np.uint64(count)] = -statistics[np.uint64(row), signal]
                count += not np.isnan(statistics[np.uint64(row), signal])
            present_counts[signal] = count
    for signal in range(len(negated)):
        for row in range(present_counts[signal], len(statistics)):
            negated[signal, np.uint64(row)] = np.nan
    return present_counts


@jit_no_alloc
def _fill_curves(negated: np.ndarray, tail_fractions: np.ndarray, curves: np.ndarray) -> None:
    """Each row of `negated` is sorted, with the NaNs last."""
    row_count = negated.shape[1]
    for signal in range(len(negated)):
        values = negated[signal]
        present_count = _count_below(values, np.inf)
        for knot in range(len(tail_fractions)):
            rank = min(int(tail_fractions[knot] * row_count), present_count)
            value = np.float64(values[max(rank - 1, 0)])
            curves[signal, _KNOT, knot] = -value
            inclusive_count = _count_below(values, np.nextafter(value, np.inf))
            exclusive_count = _count_below(values, value)
            curves[signal, _RARITY_AT, knot] = (row_count + 1) / (inclusive_count + 1)
            curves[signal, _RARITY_ABOVE, knot] = (row_count + 1) / (exclusive_count + 1)


@jit_no_alloc
def _count_below(sorted_values: np.ndarray, limit: float) -> int:
    low, high = 0, len(sorted_values)
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


@jit_no_alloc
def _fill_rarities(
    statistics: np.ndarray, curves: np.ndarray, shapes: np.ndarray, rarities: np.ndarray
) -> None:
    for row in range(len(statistics)):
        for signal in range(statistics.shape[1]):
            value = statistics[row, signal]
            rarities[row, signal] = (
                1.0 if np.isnan(value) else compute_rarity(value, curves, shapes, signal)
            )


@jit_inline
def compute_rarity(value: float, curves: np.ndarray, shapes: np.ndarray, signal: int) -> float:
    """Return the rarity of `value`, which is not NaN, from the arrays of a `TailCalibrator`."""
    upper = count_where(curves, (3 * signal + _KNOT) * _KNOT_COUNT, _KNOT_COUNT, "<=", value)
    lower = max(upper - 1, 0)
    offset = value - curves[signal, _KNOT, lower]
    if offset == 0:
        rarity = curves[signal, _RARITY_AT, lower]
    elif upper == 0:
        decay = _compute_tail_factor(-offset / shapes[signal, _SCALE])
        rarity = 1 + (curves[signal, _RARITY_AT, 0] - 1) / decay
    elif upper == _KNOT_COUNT:
        growth = _compute_tail_factor(offset / shapes[signal, _SCALE])
        rarity = curves[signal, _RARITY_ABOVE, lower] * growth
    else:
        rarity = curves[signal, _RARITY_ABOVE, lower]
        fraction = offset / (curves[signal, _KNOT, upper] - curves[signal, _KNOT, lower])
        rarity += fraction * (curves[signal, _RARITY_AT, upper] - rarity)
    excess = value - shapes[signal, _ORIGIN]
    if excess > 0 and shapes[signal, _BOOST] > 0:
        boost = _compute_tail_factor(shapes[signal, _BOOST] * excess / shapes[signal, _SCALE])
        rarity *= np.sqrt(1 + boost / _BOOST_FRACTION / rarity)
    return rarity


@jit_inline
def _compute_tail_factor(distance: float) -> float:
    """Approximate exp(distance) near 0, but grow polynomially, as far tails are heavier."""
    return (1 + distance / 8) ** 8
