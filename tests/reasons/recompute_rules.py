"""The reason of an analyst's rule."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from tests.reasons.registry import Context, register_recomputation, register_scenario
from tests.rules.rule_lines import SCHEMA, compile_rule

RELATED = "related.total = {scope = 'member', days = 30, where = 'hcpcs = 97110', sum = 'qty'}"


def make_lines(row_count=300):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "claim_id": [f"C{number}" for number in rng.integers(40, size=row_count)],
            "member_id": rng.choice(["M1", "M2", "M3"], row_count),
            "npi": rng.choice(["P1", "P2"], row_count),
            "dos": [
                datetime(2024, 1, 1) + timedelta(hours=int(h))
                for h in rng.integers(2000, size=row_count)
            ],
            "hcpcs": rng.choice(["97110", "97140", "99213"], row_count),
            "qty": rng.integers(1, 5, row_count).astype(float),
        }
    )


@register_scenario
def apply_analyst_rule():
    check, lines = compile_rule("hcpcs = 97110 AND total > 30", RELATED), make_lines()
    rows = lines.to_dicts()
    for hit in check.find_hits(lines, SCHEMA).to_dicts():
        yield check.build_reason(hit, rows[hit["row"]], None), Context(rows, hit["row"], 0, SCHEMA)


@register_recomputation("analyst_rule")
def recompute_analyst_rule(reason, context):
    total = sum(
        row["qty"]
        for row in context.rows
        if (row["member_id"], row["hcpcs"]) == (context.row["member_id"], "97110")
        and 0 <= (context.row["dos"].date() - row["dos"].date()).days < 30
    )
    cells = context.get_cells("hcpcs")
    return {"rule": "r", "message": "", "cells": cells, "totals": {"total": total}}
