"""Each rule's hits and finds, and the data of the pages of a hit group and of a hit line."""

from typing import Any, NamedTuple

import polars as pl

from claimsift.queries.case_rows import CaseRow, get_case_rows
from claimsift.queries.profile_detail import sort_finding_lines
from claimsift.queries.read_model import OPEN, ReadModel
from claimsift.store import cases, rule_hits
from claimsift.store.profiles import StoredFinding
from claimsift.store.rule_hits import Hit
from claimsift.workspace.active_rules import find_column_errors, read_active_rules
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.reason_text import render_encoded_reasons
from claimsift.workspace.reference_tables import describe_kinds


class HitRow(NamedTuple):
    """A line of a hit group. `state` is that of the hit, and None if the line is no longer hit."""

    line: CaseRow
    reasons: list[str]
    amount: float | None
    state: str | None


class HitGroupDetail(NamedTuple):
    """`rows` are one page of the group's `line_count` lines, of which `hit_count` are still hit."""

    rows: list[HitRow]
    line_count: int
    hit_count: int
    verdict_history: list[dict[str, Any]]
    note: str | None


def count_hits_by_rule(reader: WorkspaceReader) -> list[dict[str, Any]]:
    """Return each active rule's `action`, its hit lines and their amount, reviews and finds.

    A hit line has its own verdict, or else that of its group. `problem` says why a rule or edit
    does not run, or runs without a field.
    """
    with reader.database.begin_read() as connection:
        actions, problems = rule_hits.read_rule_actions(connection), describe_kinds(connection)
        rule_set = read_active_rules(connection)
        errors = find_column_errors(connection, rule_set) if rule_set.rules else {}
        problems |= {name: f"Not running: {error}" for name, error in errors.items()}
        # An inactive rule has no action.
        if not (actions := dict.fromkeys(errors, "") | actions):
            return []
        hits = rule_hits.read_hit_verdicts(connection)
    verdict = pl.col("verdict")
    counts = hits.group_by("rule").agg(
        hit_count=pl.len(),
        amount=(pl.col("amount") * 100).round().sum() / 100,
        review_count=verdict.is_in(list(cases.VERDICT_LABELS)).sum(),
        find_count=(verdict == cases.ANOMALOUS).sum(),
    )
    rules = pl.DataFrame({"rule": list(actions), "action": list(actions.values())})
    rules = rules.with_columns(problem=pl.Series(list(map(problems.get, actions)), dtype=pl.String))
    counts = rules.join(counts, "rule", "left").fill_null(0)
    return counts.sort("hit_count", "rule", descending=[True, False]).to_dicts()


def get_record_hits(reader: WorkspaceReader, record_number: int) -> list[tuple[Hit, list[str]]]:
    """Return each hit of a record with its sentences."""
    with reader.database.begin_read() as connection:
        hits = rule_hits.read_hits(connection, [record_number])
        descriptions = load_code_descriptions(connection)
    return [(hit, render_encoded_reasons(hit.reasons, descriptions)) for hit in hits]


def get_hit_group_detail(
    reader: WorkspaceReader, read_model: ReadModel, stored: StoredFinding, row_slice: slice
) -> HitGroupDetail:
    numbers = sort_finding_lines(read_model, stored)
    with reader.database.begin_read() as connection:
        history = cases.get_case_verdicts(connection, stored.case_key)
        verdicts = rule_hits.read_hit_verdicts(connection, [stored.number])
        page_hits = rule_hits.read_hits(connection, numbers[row_slice])
        descriptions = load_code_descriptions(connection)
    hits = {hit.record_number: hit for hit in page_hits if hit.finding_number == stored.number}
    states = dict(verdicts.select("record_number", pl.col("verdict").fill_null(OPEN)).iter_rows())
    rows = [
        HitRow(
            line,
            render_encoded_reasons(hit.reasons, descriptions),
            hit.amount,
            states[hit.record_number],
        )
        if (hit := hits.get(line.record_number))
        else HitRow(line, [], None, None)
        for line in get_case_rows(reader, read_model, numbers[row_slice])
    ]
    note = next((entry["note"] for entry in reversed(history) if entry["note"]), None)
    return HitGroupDetail(rows, len(numbers), len(verdicts), history, note)
