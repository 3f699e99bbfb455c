"""Queries on the audit trail: events joined with their verdicts."""

import json
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, Connection, func, select

from claimsift.store import cases, schema
from claimsift.store.database import iter_chunks
from claimsift.store.subjects import IS_FINDING

# Its detail has the keys of the decided cases that corrections `reopened` and `closed`.
REOPENING_EVENT = "reopening"

_EVENTS, _VERDICTS = schema.events, schema.verdicts


def list_audit_entries(
    connection: Connection, *conditions: ColumnElement[bool], limit: int, offset: int
) -> list[dict[str, Any]]:
    """Return an entry for each verdict and each event without verdicts, newest event first."""
    query = (
        select(*_EVENTS.c, *_VERDICTS.c["record_number", "id", "verdict", "previous", "note"])
        .add_columns(*_VERDICTS.c["overpayment", "scheme"])
        .outerjoin_from(_EVENTS, _VERDICTS, _EVENTS.c.event == _VERDICTS.c.event)
        .add_columns(schema.cases.c.finding_number)
        .outerjoin(schema.cases, IS_FINDING & (schema.cases.c.case_key == _VERDICTS.c.case_key))
        .where(*conditions)
        .order_by(_EVENTS.c.event.desc(), _VERDICTS.c.position)
    )
    entries = []
    for row in connection.execute(query.limit(limit).offset(offset)).mappings().all():
        entry = {**row, "detail": json.loads(row["detail"])}
        is_reopening = entry["kind"] == REOPENING_EVENT
        entries.append(
            entry
            | {"removed_verdicts": list_removed_verdicts(connection, entry) if is_reopening else []}
        )
    return entries


def list_removed_verdicts(connection: Connection, event: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a history entry, with an `outcome`, for each unerased case of a reopening event."""
    outcomes = {key: outcome for outcome, keys in event["detail"].items() for key in keys}
    latest_entries = {
        entry["case_key"]: entry
        for keys in iter_chunks(list(outcomes))
        for entry in cases.get_verdict_history(
            connection, _VERDICTS.c.case_key.in_(keys), _VERDICTS.c.event < event["event"]
        )
    }
    change = {name: event[name] for name in ("event", "at", "actor")}
    change |= dict.fromkeys(("verdict", "note", "overpayment", "scheme"))
    return [
        entry | change | {"previous": entry["verdict"], "outcome": outcomes[key]}
        for key, entry in latest_entries.items()
    ]


def get_verdict_events_after(connection: Connection, event: int) -> pl.DataFrame:
    """Return each `record_number` with a verdict after `event`, and its last `verdict_event`."""
    query = (
        select(_VERDICTS.c.record_number, func.max(_VERDICTS.c.event))
        .where(_VERDICTS.c.event > event, _VERDICTS.c.record_number.is_not(None))
        .group_by(_VERDICTS.c.record_number)
    )
    rows = list(map(tuple, connection.execute(query)))
    return pl.DataFrame(rows, {"record_number": pl.Int64, "verdict_event": pl.Int64}, orient="row")


def get_event_timestamps(connection: Connection, event_numbers: list[int]) -> dict[int, Any]:
    query = select(_EVENTS.c.event, _EVENTS.c.at).where(_EVENTS.c.event.in_(event_numbers))
    return {row.event: row.at for row in connection.execute(query)}


def get_last_entity_verdict_event(connection: Connection) -> int:
    """Return the event number of the latest verdict that is not on a record, or 0."""
    query = select(func.max(_VERDICTS.c.event)).where(_VERDICTS.c.record_number.is_(None))
    return connection.scalar(query) or 0
