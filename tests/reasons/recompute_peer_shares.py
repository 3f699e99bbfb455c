"""Recomputation of the counts behind a provider's share of a procedure or modifier."""

import polars as pl

from claimsift import Detector
from tests.profiles.line_factory import build_claim_table
from tests.reasons.registry import Context, register_recomputation, register_scenario
from tests.signals.peer_share_harness import build_share_reasons


@register_scenario
def overuse_modifier():
    table = build_claim_table().sort("service_date", maintain_order=True)
    # One group must have more lines than its window holds.
    long_table = pl.concat([table] * (12_000 // len(table) + 1)).with_columns(
        specialty=pl.when(pl.int_range(pl.len()) % 20 > 0).then(pl.lit("A")).otherwise(pl.lit("B")),
        claim_id=pl.format("C{}", pl.int_range(pl.len())),
    )
    for lines in (long_table, table):
        schema, rows = Detector().fit(lines[:1500]).schema_, lines.to_dicts()
        for index, reason in build_share_reasons(lines, schema):
            yield reason, Context(rows, index, 0, schema)


def get_window(rows, block_length):
    """Return the incomplete last block of `rows`, and the whole block before it."""
    return rows[max(len(rows) // block_length - 1, 0) * block_length :]


@register_recomputation("share_above_peers")
def recompute_share_above_peers(reason, context):
    (provider, group, code), row = reason.columns, context.row
    group_rows = [other for other in context.rows[: context.index] if other[group] == row[group]]
    provider_rows = get_window(
        [other for other in group_rows if other[provider] == row[provider]], 100
    )
    peer_rows = [o for o in get_window(group_rows, 5000) if o[provider] != row[provider]]
    columns = context.get_group_columns(code)

    def count_uses(rows):
        return sum(any(other[name] == row[code] for name in columns) for other in rows)

    return {
        "cells": context.get_cells(provider, group, code),
        "count": count_uses(provider_rows),
        "line_count": len(provider_rows),
        "peer_count": count_uses(peer_rows),
        "peer_line_count": len(peer_rows),
    }
