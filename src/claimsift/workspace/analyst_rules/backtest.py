"""What an update of the rules would hit among the stored lines. Nothing is written."""

from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.explanations.code_descriptions import CodeDescriptions
from claimsift.explanations.templates import render_reason
from claimsift.parsing.code_hashing import hash_column
from claimsift.rules.analyst_rules import build_rule_checks
from claimsift.rules.check import Check, CheckAction
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import cases, rule_hits, stored_settings
from claimsift.store import schema as tables
from claimsift.workspace.active_rules import read_active_rules
from claimsift.workspace.analyst_rules.versions import RuleSetUpdate, compare_rule_sets
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.stored_ids import fetch_record_ids
from claimsift.workspace.stored_lines import StoredLines, load_lines_in_force

EXAMPLE_COUNT = 5


def backtest_rules(reader: WorkspaceReader, update: RuleSetUpdate) -> dict[str, Any]:
    """Return the count of `lines` in force, the update's `changes`, and the results of its `rules`.

    Before the first scan only the syntax is checked, and `rules` is empty.
    """
    with reader.database.begin_read() as connection:
        rule_set, settings = (
            update.build_rule_set(connection),
            stored_settings.read_settings(connection),
        )
        changes = compare_rule_sets(read_active_rules(connection), rule_set)
        if "claim_schema" not in settings:
            return {"lines": 0, "changes": changes, "rules": []}
        schema = ClaimSchema.from_state(settings["claim_schema"])
        unscored_columns = settings.get("unscored_columns", [])
        checks = build_rule_checks(rule_set.rules, schema, rule_set.lists, unscored_columns)
        columns = [name for check in checks for name in check.list_columns(schema)]
        columns.append(schema.provider or next(iter(schema.roles.by_column)))
        lines = load_lines_in_force(connection, schema, columns)
        # An open case that is folded into a finding is not in the queue.
        is_unfolded = tables.cases.c.finding_number.is_(None)
        case_states = cases.get_case_summaries(connection, ~cases.OPEN | is_unfolded)
        results = [_backtest_check(connection, c, lines, schema, case_states) for c in checks]
    return {"lines": len(lines.numbers), "changes": changes, "rules": results}


def _backtest_check(
    connection: Connection,
    check: Check,
    lines: StoredLines,
    schema: ClaimSchema,
    case_states: pl.DataFrame,
) -> dict[str, Any]:
    lines = lines.select_for_check(check, schema)
    hits = check.find_hits(lines.frame, schema)
    rows = hits["row"].to_numpy()
    states = case_states["record_number", "verdict"]
    if check.action is CheckAction.FLAG:
        # An active rule's hits are mostly decided as groups.
        stored = rule_hits.read_hit_verdicts(connection).filter(rule=check.name)
        states = pl.concat([stored["record_number", "verdict"].drop_nulls(), states])
        states = states.unique("record_number", keep="first")
    verdicts = states["verdict"].filter(np.isin(states["record_number"], lines.numbers[rows]))
    confirmed_count, cleared_count = (
        int((verdicts == verdict).sum()) for verdict in (cases.ANOMALOUS, cases.NORMAL)
    )
    review_count, provider_count = confirmed_count + cleared_count, None
    if schema.provider:
        case_rule = schema.roles.get_lookup_rule(schema.provider)
        hashes = hash_column(lines.frame[schema.provider][rows], case_rule)
        provider_count = int(np.count_nonzero(np.unique(hashes)))
    amounts = hits["amount"].filter(hits["amount"].is_finite())
    largest = hits.sort("amount", descending=True, nulls_last=True, maintain_order=True)
    descriptions = load_code_descriptions(connection)
    has_precision = review_count and check.action is CheckAction.FLAG
    return {
        "name": check.name,
        "action": check.action,
        "hits": len(hits),
        "providers": provider_count,
        "net_paid": (amounts * 100).round().sum() / 100 if schema.paid_amount else None,
        "open_cases": verdicts.null_count(),
        "confirmed": confirmed_count,
        "cleared": cleared_count,
        "precision": confirmed_count / review_count if has_precision else None,
        "examples": [
            _describe_hit(connection, check, hit, lines, schema, descriptions)
            for hit in largest.head(EXAMPLE_COUNT).to_dicts()
        ],
    }


def _describe_hit(
    connection: Connection,
    check: Check,
    hit: dict[str, Any],
    lines: StoredLines,
    schema: ClaimSchema,
    descriptions: CodeDescriptions,
) -> dict[str, Any]:
    numbers = lines.numbers[[row for row in (hit["row"], hit["related_row"]) if row is not None]]
    record_id, *related_ids = fetch_record_ids(connection, schema.roles, numbers)
    line = lines.frame.row(hit["row"], named=True)
    reason = check.build_reason(hit, line, next(iter(related_ids), None))
    return {
        "id": record_id,
        "number": int(numbers[0]),
        "provider": line.get(schema.provider or ""),
        "net_paid": hit["amount"] if np.isfinite(hit["amount"] or 0) else None,
        "reason": render_reason(reason, descriptions),
    }
