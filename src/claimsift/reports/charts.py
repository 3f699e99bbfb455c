"""Chart geometry, in percentages from the bottom left so that a chart fits any width."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.explanations.formatting import (
    format_count,
    format_fraction,
    format_money,
    format_number,
    format_rounded,
    format_timestamp,
)
from claimsift.parsing.dates import format_day
from claimsift.queries.entity_detail import Timeline
from claimsift.queries.read_model import ReadModel
from claimsift.queries.related_records import PeerGroup
from claimsift.queries.review_metrics import FlagRateBucket, ReviewBucket
from claimsift.reports.chart_scales import (
    Scale,
    Tick,
    format_period_start,
    round_up_step,
    to_epoch_days,
)

_BIN_COUNT = 36
# A sample of this size has the same histogram as millions of peers.
_MAX_HISTOGRAM_VALUES = 50_000
_MAX_PERIODS = 56
X_TICK_COUNT, Y_TICK_COUNT = 5, 4
_MIN_BAR_SLOTS = 8
_DEFAULT_CLASS, _HIGHLIGHT_CLASS = "plain", "this"


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    title: str
    css_class: str = _DEFAULT_CLASS


class Dot(NamedTuple):
    x: float
    y: float
    title: str
    css_class: str
    record_number: int


class ReferenceLine(NamedTuple):
    is_vertical: bool
    position: float
    label: str
    css_class: str = _DEFAULT_CLASS
    has_left_label: bool = False


class Segment(NamedTuple):
    """A horizontal line from `left` to `right`."""

    left: float
    right: float
    y: float


class Chart(NamedTuple):
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    bars: Sequence[Bar] = ()
    dots: Sequence[Dot] = ()
    reference_lines: Sequence[ReferenceLine] = ()
    segments: Sequence[Segment] = ()


class PeerHistogram(NamedTuple):
    chart: Chart
    # The fractions of the peers that are below and above the record's value.
    fraction_below: float
    fraction_above: float


class _RatePoint(NamedTuple):
    rate: float
    label: str
    title: str


def build_peer_histogram(group: PeerGroup) -> PeerHistogram:
    peer_values, value = group.peer_values, group.rounded_value
    sample = peer_values[:: len(peer_values) // _MAX_HISTOGRAM_VALUES + 1]
    scale = Scale.fit_magnitudes(np.append(sample, value), highlighted_value=value)
    bins = np.minimum(scale.to_positions(sample) * _BIN_COUNT // 100, _BIN_COUNT - 1).astype(int)
    counts, edges = np.bincount(bins, minlength=_BIN_COUNT), scale.compute_bin_edges(_BIN_COUNT)
    bars = [
        Bar(
            x=100 * index / _BIN_COUNT,
            width=100 / _BIN_COUNT,
            height=max(100 * count / counts.max(), 1.5),
            title=f"{format_rounded(edges[index])} to {format_rounded(edges[index + 1])}: "
            f"{format_fraction(count / len(sample))}",
        )
        for index, count in enumerate(counts)
        if count
    ]
    median = float(np.median(sample))
    median_x, record_x = float(scale.to_positions(median)), float(scale.to_positions(value))
    # The median's label is on the side away from the record's line, unless it would overflow.
    median_line = ReferenceLine(
        is_vertical=True,
        position=median_x,
        label=f"median {format_rounded(median)}",
        has_left_label=median_x > (12 if record_x > median_x else 88),
    )
    record_line = ReferenceLine(
        is_vertical=True,
        position=record_x,
        label=f"this one {format_number(group.exact_value)}",
        css_class=_HIGHLIGHT_CLASS,
        has_left_label=record_x > 75,
    )
    return PeerHistogram(
        Chart(scale.compute_ticks(7), [], bars, reference_lines=[median_line, record_line]),
        np.count_nonzero(peer_values < value) / len(peer_values),
        np.count_nonzero(peer_values > value) / len(peer_values),
    )


def build_timeline_chart(
    read_model: ReadModel, timeline: Timeline, highlighted_number: int | None = None
) -> Chart | None:
    """Return a scatter plot of amount against time, or None if under two records have a time."""
    date_column, amount_column = read_model.schema.start_date, read_model.schema.paid_amount
    numbers = timeline.record_numbers[timeline.plotted_slice]
    times = timeline.times[timeline.plotted_slice]
    amounts = (
        read_model.columns[amount_column][numbers] if amount_column else np.zeros(len(numbers))
    )
    finite_indices = np.flatnonzero(np.isfinite(times))
    if len(finite_indices) < 2:
        return None
    # Reversals are clipped to 0, as negative amounts would take up half of the height.
    heights = np.fmax(amounts, 0)
    x_scale = _fit_time_scale(times[finite_indices])
    y_scale = Scale.fit_magnitudes(np.append(heights, [0, 1]))
    xs, ys = x_scale.to_positions(times), y_scale.to_positions(heights)
    dots = []
    for index in finite_indices:
        title = format_day(times[index]) if date_column else f"Record {times[index]:,.0f}"
        if amount_column and np.isfinite(amounts[index]):
            title += f": {format_number(amounts[index])}"
        css_class = timeline.plotted_states[index] or _DEFAULT_CLASS
        if numbers[index] == highlighted_number:
            css_class = _HIGHLIGHT_CLASS
        dots.append(Dot(xs[index], ys[index], title, css_class, int(numbers[index])))
    # Later dots are painted on top: cases over other records, and the highlighted one over all.
    dots.sort(key=lambda dot: (dot.css_class == _HIGHLIGHT_CLASS, dot.css_class != _DEFAULT_CLASS))
    y_ticks = y_scale.compute_ticks(Y_TICK_COUNT + 1) if amount_column else []
    return Chart(_compute_time_ticks(read_model, x_scale), y_ticks, dots=dots)


def build_volume_chart(read_model: ReadModel, timeline: Timeline) -> Chart | None:
    """Return record and case counts by period, or None if under two records have a time."""
    has_time = np.isfinite(timeline.times)
    if np.count_nonzero(has_time) < 2:
        return None
    times = timeline.times[has_time]
    time_scale = _fit_time_scale(times)
    if read_model.schema.start_date:
        starts = time_scale.compute_period_starts(_MAX_PERIODS)
        edges, labels = to_epoch_days(starts), list(map(format_period_start, starts))
    else:
        edges = time_scale.compute_bin_edges(_MAX_PERIODS // 2)
        labels = [f"record {edge:,.0f}" for edge in edges]
    record_counts = np.histogram(times, edges)[0]
    case_counts = np.histogram(times[timeline.is_case[has_time]], edges)[0]
    x_scale = Scale(edges[0], edges[-1])
    y_scale = fit_zero_based_scale(max(int(record_counts.max()), Y_TICK_COUNT))
    xs = x_scale.to_positions(edges)
    bars = [
        Bar(
            x=xs[period],
            width=xs[period + 1] - xs[period],
            height=float(y_scale.to_positions(counts[period])),
            title=f"From {labels[period]}: {format_count(record_counts[period], 'record')}, "
            f"{format_count(case_counts[period], 'case')}",
            css_class=css_class,
        )
        for counts, css_class in ((record_counts, _DEFAULT_CLASS), (case_counts, "open"))
        for period in np.flatnonzero(counts)
    ]
    x_ticks = _compute_time_ticks(read_model, x_scale)
    return Chart(x_ticks, y_scale.compute_ticks(Y_TICK_COUNT), bars)


def build_monthly_chart(dates: pl.Series, amounts: pl.Series) -> Chart | None:
    """Return the total of the positive `amounts` in each month, or None for under two months."""
    totals = pl.DataFrame({"month": dates.dt.truncate("1mo"), "amount": amounts}).drop_nulls()
    totals = totals.group_by("month").sum().sort("month")
    if len(totals) < 2:
        return None
    months, values = totals["month"].to_numpy().astype("datetime64[M]"), totals["amount"].to_numpy()
    starts, stops = to_epoch_days(months), to_epoch_days(months + np.timedelta64(1, "M"))
    x_scale, y_scale = Scale(starts[0], stops[-1]), fit_zero_based_scale(values.max())
    lefts, rights = x_scale.to_positions(starts), x_scale.to_positions(stops)
    bars = [
        Bar(left, right - left, height, f"{month}: {format_money(value)}", "accent")
        for left, right, height, month, value in zip(
            lefts, rights, y_scale.to_positions(values), months, values, strict=True
        )
    ]
    x_ticks = [tick for tick in x_scale.compute_date_ticks(X_TICK_COUNT) if tick.position < 100]
    return Chart(x_ticks, y_scale.compute_ticks(Y_TICK_COUNT), bars)


def build_find_rate_chart(buckets: list[ReviewBucket]) -> Chart:
    sizes = [bucket.last_position - bucket.first_position + 1 for bucket in buckets]
    points = [
        _RatePoint(
            bucket.find_count / size,
            f"{bucket.first_position:,}–{bucket.last_position:,}",
            f"{bucket.find_count} of {size} anomalous, up to {format_timestamp(bucket.ended_at)}",
        )
        for bucket, size in zip(buckets, sizes, strict=True)
    ]
    overall_rate = sum(bucket.find_count for bucket in buckets) / sum(sizes)
    return _build_rate_chart(points, Scale(0, 1), overall_rate, "overall")


def build_flag_rate_chart(buckets: list[FlagRateBucket], budget: float) -> Chart:
    points, cumulative_count = [], 0
    for record_count, flagged_count, median_day in buckets:
        cumulative_count += record_count
        label = format_day(median_day) if np.isfinite(median_day) else f"{cumulative_count:,}"
        title = f"{flagged_count:,} of {record_count:,} flagged"
        points.append(_RatePoint(flagged_count / record_count, label, title))
    max_rate = max([1.5 * budget, *(point.rate for point in points)])
    return _build_rate_chart(points, fit_zero_based_scale(max_rate), budget, "budget")


def _build_rate_chart(
    points: list[_RatePoint], y_scale: Scale, reference_rate: float, reference_name: str
) -> Chart:
    """Return one bar for each point, and a horizontal line at `reference_rate`."""
    slot_count = max(len(points), _MIN_BAR_SLOTS)
    width, tick_step = 100 / slot_count, math.ceil(slot_count / X_TICK_COUNT)
    bars = [
        Bar(
            x=index * width,
            width=width,
            height=max(float(y_scale.to_positions(point.rate)), 0.7),
            title=f"{point.label}: {point.title}",
            css_class="accent",
        )
        for index, point in enumerate(points)
    ]
    x_ticks = [Tick((index + 0.5) * width, point.label) for index, point in enumerate(points)]
    y_ticks = y_scale.compute_ticks(Y_TICK_COUNT + 1, format_fraction)
    reference_line = ReferenceLine(
        is_vertical=False,
        position=float(y_scale.to_positions(reference_rate)),
        label=f"{reference_name} {format_fraction(reference_rate)}",
    )
    return Chart(x_ticks[::tick_step], y_ticks, bars, reference_lines=[reference_line])


def fit_zero_based_scale(max_value: float) -> Scale:
    step = round_up_step(max_value / Y_TICK_COUNT)
    return Scale(0, step * np.ceil(max_value / step))


def _compute_time_ticks(read_model: ReadModel, x_scale: Scale) -> list[Tick]:
    if read_model.schema.start_date:
        return x_scale.compute_date_ticks(X_TICK_COUNT)
    return x_scale.compute_ticks(X_TICK_COUNT, lambda number: f"record {number:,.0f}")


def _fit_time_scale(times: np.ndarray) -> Scale:
    low, high = float(times.min()), float(times.max())
    margin = (high - low) / 50 if high - low >= 2 or low % 1 != high % 1 else 2
    return Scale(low - margin, high + margin)
