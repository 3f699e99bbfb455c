"""The geometry of a finding's timeline, and of the network of shared members."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from claimsift.explanations.formatting import (
    format_compact,
    format_fraction,
    format_list,
    format_number,
)
from claimsift.profiles.results import Finding
from claimsift.queries.profile_detail import Network
from claimsift.reports.chart_scales import Scale, to_epoch_days
from claimsift.reports.charts import (
    X_TICK_COUNT,
    Y_TICK_COUNT,
    Bar,
    Chart,
    ReferenceLine,
    Segment,
    fit_zero_based_scale,
)
lazy from claimsift.profiles.shared_members import WINDOW_DAYS

# By the code of a finding's main reason, what its timeline shows for each month or day.
_MEASURE_TITLES = {
    "code_share": "Visits with code {codes}",
    "code_pair_share": "Visits with codes {codes}",
    "modifier_share": "Visits with modifier {codes}",
    "conditional_modifier_share": "Modifier {codes} on the visits that can occasion it",
    "code_level": "Mean level of {codes}",
    "highest_level_share": "Lines at the costliest level",
    "units_per_line": "Units a line of {codes}",
    "paid_per_unit": "Paid a unit of {codes}",
    "relative_units": "Units over their code's mean",
    "relative_price": "Paid a unit over its code's mean",
    "visits_per_member": "Visits a member",
    "monthly_visits_per_member": "Visits a member",
    "units_per_member": "Units a member",
    "paid_per_member": "Paid a member",
    "paid_per_visit": "Paid a visit",
    "busy_day_visits": "Visits",
    "busy_day_hours": "Hours of procedures",
    "visit_growth": "Visits",
    "new_provider": "Volume",
    "shared_members": "The group's visits by shared members",
    "providers_per_code": "Lines with code {codes}",
}
# The neighbors lie on an ellipse with these radii, in percent, which leaves room for their labels.
_X_RADIUS, _Y_RADIUS = 36, 33
_MAX_EDGE_WIDTH = 7


class FindingChart(NamedTuple):
    chart: Chart
    title: str
    peer_label: str


class Node(NamedTuple):
    """`member_count` and `expected_count` are those of its link to the central node."""

    x: float
    y: float
    value: str
    css_class: str
    member_count: int | None = None
    expected_count: float | None = None


class Edge(NamedTuple):
    start: Node
    end: Node
    width: float
    member_count: int
    css_class: str


class NetworkLayout(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    window_days: int


def build_finding_chart(finding: Finding) -> FindingChart:
    """Return a bar for each period, the peers' values as steps, and a line at a change."""
    (labels, values, peer_values, is_marked), reason = finding.timeline, finding.reasons[0]
    periods = np.array(labels, "datetime64")
    is_daily = periods.dtype == "datetime64[D]"
    period_length = np.timedelta64(1, "D" if is_daily else "M")
    format_value: Callable[[float], str] = (
        format_fraction if reason.code.endswith("_share") else _format_value
    )
    starts, stops = to_epoch_days(periods), to_epoch_days(periods + period_length)
    x_scale = Scale(starts[0], stops[-1])
    y_scale = fit_zero_based_scale(max(filter(None, [*values, *peer_values]), default=1))
    lefts, rights = x_scale.to_positions(starts), x_scale.to_positions(stops)
    bars, segments = [], []
    for index, (value, peer_value) in enumerate(zip(values, peer_values, strict=True)):
        peer_text = "" if peer_value is None else f", peers {format_value(peer_value)}"
        if value is not None:
            title = f"{labels[index]}: {format_value(value)}{peer_text}"
            css_class = "accent marked" if is_marked[index] or not any(is_marked) else "plain"
            width, height = rights[index] - lefts[index], float(y_scale.to_positions(value))
            bars.append(Bar(lefts[index], width, height, title, css_class))
        if peer_value is not None:
            y = float(y_scale.to_positions(peer_value))
            segments.append(Segment(lefts[index], rights[index], y))
    if is_daily and segments:
        segments = [Segment(0, 100, segments[0].y)]
    changes = [
        ReferenceLine(
            is_vertical=True,
            position=lefts[index],
            label=f"from {labels[index]}" if is_marked[index] else f"until {labels[index - 1]}",
            has_left_label=lefts[index] > 70,
        )
        for index in ([] if is_daily else np.flatnonzero(np.diff(is_marked)) + 1)
    ]
    format_tick = format_fraction if format_value is format_fraction else format_compact
    chart = Chart(
        [tick for tick in x_scale.compute_date_ticks(X_TICK_COUNT) if tick.position < 100],
        y_scale.compute_ticks(Y_TICK_COUNT, format_tick),
        sorted(bars, key=lambda bar: bar.css_class != "plain"),
        reference_lines=changes,
        segments=segments,
    )
    measure = reason.values.get("amount_column") or _MEASURE_TITLES.get(reason.code, "The measure")
    if codes := reason.values.get("codes"):
        measure = measure.format(codes=format_list(codes))
    if is_daily:
        return FindingChart(chart, f"{measure}, by day", "peers' median busiest day")
    return FindingChart(chart, f"{measure}, by month", "peers")


def layout_network(network: Network) -> NetworkLayout:
    """Put the provider at the center and its neighbors around it. `y` runs from the top."""
    center, *neighbors = network.values
    links = {row["other_value"]: row for row in network.links.filter(value=center).to_dicts()}
    nodes = {center: Node(50, 50, center, "this")}
    for index, value in enumerate(neighbors):
        # The half step keeps two neighbors off one line through the center.
        angle = 2 * math.pi * index / (len(neighbors) + 0.5 * (len(neighbors) < 8))
        nodes[value] = Node(
            50 + _X_RADIUS * math.sin(angle),
            50 - _Y_RADIUS * math.cos(angle),
            value,
            "anomalous" if value in network.partner_values else "plain",
            links[value]["member_count"],
            links[value]["expected_count"],
        )
    max_count, group = network.links["member_count"].to_numpy().max(), network.partner_values
    edges = []
    for start, end, count in network.links.select("value", "other_value", "member_count").rows():
        css_class = "anomalous" if {start, end} - {center} <= group else "plain"
        css_class += "" if start == center else " outer"
        width = max(_MAX_EDGE_WIDTH * count / max_count, 1)
        edges.append(Edge(nodes[start], nodes[end], width, count, css_class))
    edges.sort(key=lambda edge: edge.css_class, reverse=True)
    return NetworkLayout(list(nodes.values()), edges, WINDOW_DAYS)


def _format_value(value: float) -> str:
    return format_number(round(value, 2))
