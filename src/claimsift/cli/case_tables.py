"""Terminal tables of column roles, absorbed groups and cases, shared by several commands."""

from collections.abc import Mapping
from typing import Any

lazy import numpy as np
lazy from sqlalchemy import ColumnElement, and_

from claimsift.cli import terminal_output
from claimsift.explanations.formatting import format_count, format_fraction, format_money
lazy from claimsift.schema.claim_schema import ClaimSchema
lazy from claimsift.schema.roles import Role
lazy from claimsift.store import cases, schema, subjects
lazy from claimsift.workspace.finding_cases import read_case_results
lazy from claimsift.workspace.reader import WorkspaceReader

_MAX_DISPLAYED_COLUMNS = 8
_MAX_DISPLAYED_REASONS = 3
_CASE_KEYS = (
    *("id", "score", "priority", "amount", "reasons"),
    *("probability", "expected_loss", "is_calibrated"),
)


def show_roles(roles_by_column: Mapping[str, str]) -> None:
    columns_by_role = {}
    for role in Role:
        names = [name for name, column_role in roles_by_column.items() if column_role == role]
        if names:
            columns_by_role[role.value] = _format_columns(names, _MAX_DISPLAYED_COLUMNS)
    terminal_output.print_fields(columns_by_role)


def show_fields(fields: Mapping[str, str | list[str]]) -> None:
    """Print the result of `ClaimSchema.describe_fields`."""
    if fields:
        terminal_output.print_heading("Claim fields (set one with --field NAME=COLUMN)")
        terminal_output.print_fields(
            {
                name: value if isinstance(value, str) else _format_columns(value, 2)
                for name, value in fields.items()
            }
        )


def _format_columns(names: list[str], limit: int) -> str:
    if len(names) > limit + 1:
        names = [*names[:limit], f"and {len(names) - limit:,} more"]
    return ", ".join(names)


def describe_min_amount(status: Mapping[str, Any]) -> dict[str, str]:
    """Return the summary field for the workspace's minimum amount, if it has one."""
    if status["min_amount"] is None:
        return {}
    amount, column = format_money(status["min_amount"]), status["amount_column"]
    if column is None:
        return {"minimum": f"{amount}, which has no effect: no column is the paid amount"}
    return {"minimum": f"no record is flagged with {column} below {amount}"}


def describe_rule_hits(counts: Mapping[str, Any]) -> dict[str, str]:
    """Return the summary fields for the keys `rule_hits` and `suppressed`, where present."""
    fields = {}
    if hit_counts := counts.get("rule_hits"):
        fields["rule hits"] = ", ".join(f"{name} {count:,}" for name, count in hit_counts.items())
    if counts.get("suppressed"):
        fields["suppressed"] = format_count(counts["suppressed"], "record")
    return fields


def show_absorbed_groups(groups: list[dict[str, Any]]) -> None:
    if groups:
        terminal_output.print_heading(
            "New groups, now taken as ordinary (confirm a case if one is not)"
        )
    for group in groups:
        frequency = f"{format_fraction(group['share'])} of recent records"
        terminal_output.print_paragraph(f"{group['description']} ({frequency})", "  - ")


def get_top_cases(
    reader: WorkspaceReader, limit: int, first_number: int = 0, *conditions: ColumnElement[bool]
) -> list[dict[str, Any]]:
    """Return the highest-priority open cases from record `first_number` on, with their records."""
    condition = and_(schema.cases.c.record_number >= first_number, *conditions)
    top_cases = _list_open_cases(reader, condition, limit)
    records = reader.get_records(np.array([case["record_number"] for case in top_cases], int))
    return [
        {key: case[key] for key in _CASE_KEYS} | {"record": record}
        for case, record in zip(top_cases, records.to_dicts(), strict=True)
    ]


def get_top_findings(reader: WorkspaceReader, limit: int) -> list[dict[str, Any]]:
    """Return the highest-priority open findings."""
    return [
        {key: case[key] for key in _CASE_KEYS} | case["finding"]
        for case in _list_open_cases(reader, subjects.IS_FINDING, limit)
    ]


def _list_open_cases(
    reader: WorkspaceReader, condition: ColumnElement[bool], limit: int
) -> list[dict[str, Any]]:
    with reader.database.begin_read() as connection:
        numbers = cases.list_queued_subjects(connection, cases.OPEN, condition, limit=limit)
        return read_case_results(connection, numbers)


def show_findings(findings: list[dict[str, Any]]) -> None:
    """Print the result of `get_top_findings`, under a heading, unless it is empty."""
    if not findings:
        return
    terminal_output.print_heading("Top open findings")
    right_columns = {"lines": [f"{finding['line_count']:,}" for finding in findings]}
    if any(finding["amount"] is not None for finding in findings):
        right_columns["excess"] = [format_money(finding["amount"]) for finding in findings]
    terminal_output.print_table(
        {
            "case": [finding["id"] for finding in findings],
            "about": [f"{finding['column']} {finding['value']}".strip() for finding in findings],
        },
        right_columns,
        [finding["reasons"][:_MAX_DISPLAYED_REASONS] for finding in findings],
    )


def show_cases(top_cases: list[dict[str, Any]], claim_schema: ClaimSchema, metric: str) -> None:
    """Print the result of `get_top_cases`. `metric` is "score" or "priority"."""
    left_columns = {"case": [case["id"] for case in top_cases]}
    for column in claim_schema.parties:
        left_columns[column] = [case["record"].get(column) for case in top_cases]
    if date_column := claim_schema.start_date:
        left_columns["date"] = [
            str(case["record"].get(date_column) or "")[:10] for case in top_cases
        ]
    right_columns = {}
    if claim_schema.paid_amount:
        right_columns["amount"] = [format_money(case["amount"]) for case in top_cases]
        if any(case["is_calibrated"] for case in top_cases):
            right_columns["exp. loss"] = [format_money(case["expected_loss"]) for case in top_cases]
    right_columns[metric] = [f"{case[metric]:.3f}" for case in top_cases]
    terminal_output.print_table(
        left_columns,
        right_columns,
        [case["reasons"][:_MAX_DISPLAYED_REASONS] for case in top_cases],
        optional_columns=list(left_columns)[1:],
    )
