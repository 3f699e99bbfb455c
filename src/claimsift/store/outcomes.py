"""Outcomes: verdicts on a provider or member as a whole. Each is a case of origin `reviewer`."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from claimsift.store import cases, schema

_CASES, _VERDICTS, _EVENTS = schema.cases, schema.verdicts, schema.events
_IS_OUTCOME = _CASES.c.record_number.is_(None) & (_CASES.c.origin == cases.CaseOrigin.REVIEWER)


class StoredOutcome(NamedTuple):
    """`verdict` is None once withdrawn. `record_count` records were received before it."""

    case_key: int
    value: str
    verdict: str | None
    record_count: int


def read_outcomes(connection: Connection, column: str) -> list[StoredOutcome]:
    """Return the outcomes of the values of `column`, oldest first."""
    case_columns = _CASES.c["case_key", "id", "verdict"]
    query = (
        select(*case_columns, func.max(_EVENTS.c.record_count))
        .join_from(_CASES, _VERDICTS, _VERDICTS.c.case_key == _CASES.c.case_key)
        .join(_EVENTS, _EVENTS.c.event == _VERDICTS.c.event)
        .where(_IS_OUTCOME, _CASES.c.entity_column == column)
        .where(_VERDICTS.c.verdict.is_distinct_from(_VERDICTS.c.previous))
        .group_by(*case_columns)
        .order_by(_CASES.c.case_key)
    )
    return list(map(StoredOutcome._make, connection.execute(query)))


def list_outcome_columns(connection: Connection) -> list[str]:
    return list(connection.scalars(select(_CASES.c.entity_column).where(_IS_OUTCOME).distinct()))


def read_notes(connection: Connection, column: str) -> dict[int, str]:
    """Return the latest note of each outcome of `column` that has one, by case key."""
    query = (
        select(_CASES.c.case_key, _VERDICTS.c.note)
        .join_from(_CASES, _VERDICTS, _VERDICTS.c.case_key == _CASES.c.case_key)
        .where(_IS_OUTCOME, _CASES.c.entity_column == column, _VERDICTS.c.note != "")
        .order_by(*_VERDICTS.primary_key)
    )
    return {row.case_key: row.note for row in connection.execute(query)}


def add_outcomes(
    connection: Connection, event: int, column: str, entries: list[dict[str, Any]]
) -> None:
    """Store `entries` as in `cases.add_verdicts`, opening a case where `case_key` is None."""
    if new_entries := [entry for entry in entries if entry["case_key"] is None]:
        new_case = cases.NewCase("", cases.CaseOrigin.REVIEWER, 0, False, None, None, None, column)
        keys = cases.add_cases(connection, [new_case._replace(id=e["id"]) for e in new_entries])
        for entry, key in zip(new_entries, keys, strict=True):
            entry["case_key"] = key
    cases.add_verdicts(connection, event, entries)
