"""Lays out a line chart in SVG coordinates; the report's template draws it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_WIDTH, _HEIGHT = 880, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 715, 14, 290
_LABEL_HEIGHT = 17


class LineSeries(NamedTuple):
    css_class: str
    label: str
    values: np.ndarray


class Polyline(NamedTuple):
    css_class: str
    label: str
    points: list[tuple[float, float]]
    label_y: float


@dataclass(frozen=True)
class LineChart:
    lines: list[Polyline]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    size = (_WIDTH, _HEIGHT)
    plot_bounds = (_LEFT, _RIGHT, _TOP, _BOTTOM)


def build_line_chart(
    x_values: np.ndarray, series: list[LineSeries], as_percent: bool = False
) -> LineChart:
    """Lay out `series` against the counts in `x_values`, with both axes starting at 0.

    The series' values are counts, or fractions if `as_percent` is true.
    """
    x_max = max(float(x_values.max()), 1)
    y_max = max(line.values.max() for line in series)
    y_step = _choose_tick_step(y_max, 0.01 if as_percent else 1)
    y_step_count = max(math.ceil(y_max / y_step), 1)

    def scale_x(value: float) -> float:
        return round(float(_LEFT + (_RIGHT - _LEFT) * value / x_max), 1)

    def scale_y(value: float) -> float:
        return round(float(_BOTTOM - (_BOTTOM - _TOP) * value / (y_step * y_step_count)), 1)

    label_ys = _separate_labels([scale_y(line.values[-1]) for line in series])
    lines = []
    for line, label_y in zip(series, label_ys, strict=True):
        points = [(scale_x(x), scale_y(y)) for x, y in zip(x_values, line.values, strict=True)]
        lines.append(Polyline(line.css_class, line.label, points, label_y))
    x_ticks = np.arange(0, x_max + 0.5, _choose_tick_step(x_max, 1))
    y_ticks = y_step * np.arange(y_step_count + 1)
    return LineChart(
        lines,
        [(scale_x(tick), f"{tick:,.0f}") for tick in x_ticks],
        [(scale_y(tick), f"{tick:.0%}" if as_percent else f"{tick:,.0f}") for tick in y_ticks],
    )


def _choose_tick_step(max_value: float, min_step: float) -> float:
    """Return 1, 2 or 5 times a power of ten, such that at most six ticks lie above 0."""
    lower_bound = max(max_value / 6, min_step)
    power = 10.0 ** math.floor(math.log10(lower_bound))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= lower_bound)


def _separate_labels(target_ys: list[float]) -> list[float]:
    """Return y coordinates near `target_ys` at which labels neither overlap nor leave the plot."""
    order = np.argsort(target_ys, stable=True)
    offsets = _LABEL_HEIGHT * np.arange(len(target_ys))
    base_ys = np.maximum.accumulate(np.array(target_ys)[order] - offsets)
    sorted_ys = np.minimum(base_ys, _BOTTOM - offsets[-1]) + offsets
    return sorted_ys[np.argsort(order)].round(1).tolist()
