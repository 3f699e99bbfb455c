"""Recomputations of the reasons about coverage, from the eligibility table's rows."""

from claimsift import join_frames
from tests.coverage_tables import make_coverage_tables
from tests.reasons.registry import register_recomputation, register_scenario
from tests.reasons.scenarios import explain_stream

CLAIMS, SPANS = make_coverage_tables(1500)


def find_spans(member):
    return [(start, end) for name, _, start, end in SPANS.rows() if name == member]


@register_scenario
def join_coverage_spans():
    for reason, context in explain_stream(join_frames(CLAIMS, SPANS), 1000, 0.03):
        if reason.family == "coverage":
            yield reason, context


@register_recomputation("outside_coverage")
def recompute_outside_coverage(reason, context):
    day = context.row["ServiceDate"]
    gap, start, end = min(
        (max(start - day, day - end).days, start, end)
        for start, end in find_spans(context.row["MemberID"])
    )
    assert gap > 0
    cells = {"ServiceDate": str(day), "coverage_span": f"from {start} to {end}"}
    return {"cells": cells, "days": gap}


@register_recomputation("no_coverage")
def recompute_no_coverage(reason, context):
    assert not find_spans(context.row["MemberID"])
    return {"cells": context.get_cells("ServiceDate")}
