"""Chart axes: mapping values to percentages of the width or height, and choosing ticks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from claimsift.explanations.formatting import format_compact

# The NumPy datetime unit, the number of units in a step, and the step's length in days.
_CALENDAR_STEPS = (
    *(("h", count, count / 24) for count in (1, 6)),
    *(("D", count, count) for count in (1, 2, 7, 14)),
    *(("M", count, 30.4 * count) for count in (1, 2, 3, 6)),
    *(("Y", count, 365.25 * count) for count in (1, 2, 5, 10, 25, 100, 1000, 100_000)),
)
_MAX_MAGNITUDE = 1e38


class Tick(NamedTuple):
    position: float
    label: str


@dataclass(frozen=True)
class Scale:
    """A linear axis or, with `linear_width`, an asinh axis.

    An asinh axis is logarithmic for magnitudes above `linear_width`, yet can show 0 and negatives.
    """

    low: float
    high: float
    linear_width: float | None = None

    @classmethod
    def fit_linear(cls, values: np.ndarray) -> Self:
        limits = [float(values.min()), float(values.max())]
        low, high = np.clip(limits, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        margin = (abs(low) / 1000 or 1) * (low == high)
        return cls(low - margin, high + margin)

    @classmethod
    def fit_magnitudes(cls, values: np.ndarray, highlighted_value: float = 0) -> Self:
        """Fit an asinh axis if a linear one would put the median or `highlighted_value` near 0."""
        linear = cls.fit_linear(values)
        sample = np.abs(values[:: len(values) // 2000 + 1])
        if not sample.any():
            return linear
        low_quantile, median = np.quantile(sample[sample > 0], [0.02, 0.5])
        max_magnitude = max(linear.high, -linear.low)
        if max_magnitude <= 6 * median and not 0 < 20 * highlighted_value < max_magnitude:
            return linear
        linear_width = min(low_quantile, abs(highlighted_value) or low_quantile)
        return cls(linear.low, linear.high, float(max(linear_width, 1 / _MAX_MAGNITUDE)))

    def to_positions(self, values: np.ndarray | float) -> np.ndarray:
        """Return percentages of the axis length, clipped to [0, 100]."""
        low, high = self._transform_values(self.low), self._transform_values(self.high)
        return (100 * (self._transform_values(values) - low) / (high - low)).clip(0, 100)

    def compute_bin_edges(self, bin_count: int) -> np.ndarray:
        """Return the edges of bins that have equal widths on the axis."""
        low, high = self._transform_values(self.low), self._transform_values(self.high)
        edges = np.linspace(low, high, bin_count + 1)
        return self.linear_width * np.sinh(edges) if self.linear_width else edges

    def compute_ticks(
        self, max_count: int, format_label: Callable[[float], str] = format_compact
    ) -> list[Tick]:
        """Return ticks at round values, at most about `max_count`."""
        if self.linear_width:
            powers = 10.0 ** np.arange(np.floor(np.log10(self.linear_width)), 39)
            multiples = (1, 3) if self.high > 300 * max(self.low, self.linear_width) else (1, 2, 5)
            magnitudes = (multiple * power for multiple in multiples for power in powers)
            candidates = [0, *(sign * magnitude for magnitude in magnitudes for sign in (1, -1))]
        else:
            step = round_up_step((self.high - self.low) / max_count)
            # Adding 0.0 turns -0.0 into 0.0.
            candidates = (np.ceil(self.low / step) + np.arange(max_count + 1)) * step + 0.0
        ticks: list[Tick] = []
        for value in candidates:
            if self.low <= value <= self.high and not 0 < abs(value) < (self.linear_width or 0):
                position = float(self.to_positions(value))
                if all(abs(position - tick.position) >= 80 / max_count for tick in ticks):
                    ticks.append(Tick(position, format_label(value)))
        return ticks

    def compute_period_starts(self, max_count: int) -> np.ndarray:
        """Return the bounds of at most about `max_count` calendar periods that cover the axis.

        The axis must be in days since 1970.
        """
        steps = (step for step in _CALENDAR_STEPS if (self.high - self.low) / step[2] <= max_count)
        unit, unit_count, _ = next(steps, _CALENDAR_STEPS[-1])
        hours = np.array([self.low * 24, self.high * 24]).astype("datetime64[h]")
        first, last = hours.astype(f"datetime64[{unit}]").astype(int) // unit_count
        return (np.arange(first, last + 2) * unit_count).astype(f"datetime64[{unit}]")

    def compute_date_ticks(self, max_count: int) -> list[Tick]:
        starts = self.compute_period_starts(max_count)
        return [
            Tick(float(self.to_positions(days)), format_period_start(start))
            for start, days in zip(starts, to_epoch_days(starts), strict=True)
            if self.low <= days <= self.high
        ]

    def _transform_values(self, values: np.ndarray | float) -> np.ndarray:
        array = np.asarray(values, float)
        return np.arcsinh(array / self.linear_width) if self.linear_width else array


def round_up_step(min_step: float) -> float:
    """Return the smallest step of 1, 2 or 5 times a power of ten that is at least `min_step`."""
    power = 10.0 ** np.floor(np.log10(min_step))
    steps = (multiple * power for multiple in (1, 2, 5, 10, 20))
    return float(next(step for step in steps if step >= min_step))


def to_epoch_days(timestamps: np.ndarray) -> np.ndarray:
    return timestamps.astype("datetime64[h]").astype(float) / 24


def format_period_start(start: np.datetime64) -> str:
    text = str(start)
    return f"{text[5:].replace('T', ' ')}:00" if "T" in text else text
