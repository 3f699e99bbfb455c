"""The event log: every change to the detector other than a record."""

import json
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, func, select

from claimsift.store import schema

_EVENTS = schema.events


class LogOffset(NamedTuple):
    """A position in the log, as the counts of the records and events that precede it."""

    record_count: int
    event_count: int

    def to_state(self) -> dict[str, int]:
        return {"record_count": self.record_count, "event_count": self.event_count}

    @classmethod
    def from_state(cls, state: dict[str, int]) -> Self:
        return cls(state["record_count"], state["event_count"])


class Event(NamedTuple):
    """`event` is the event's number, `records` the count of preceding records, `detail` JSON."""

    number: int
    record_count: int
    kind: str
    detail: Any


def add_event(connection: Connection, event: Event, actor: str) -> None:
    row = {
        "event": event.number,
        "record_count": event.record_count,
        "kind": event.kind,
        "detail": json.dumps(event.detail),
        "at": schema.get_utc_now(),
        "actor": actor,
    }
    connection.execute(_EVENTS.insert(), row)


def get_last_event_number(connection: Connection) -> int:
    """Return the last event number. Numbering starts at 1, so this is also the event count."""
    return connection.scalar(select(func.max(_EVENTS.c.event))) or 0


def get_events_after(connection: Connection, event: int) -> list[Event]:
    query = select(_EVENTS).where(_EVENTS.c.event > event).order_by(_EVENTS.c.event)
    return [
        Event(row.event, row.record_count, row.kind, json.loads(row.detail))
        for row in connection.execute(query)
    ]


def list_events(connection: Connection, after: int, limit: int) -> list[dict[str, Any]]:
    """Return the first `limit` events after event `after`, each with its actor and time."""
    query = select(_EVENTS).where(_EVENTS.c.event > after).order_by(_EVENTS.c.event).limit(limit)
    return [
        {
            "event": row.event,
            "records": row.record_count,
            "kind": row.kind,
            "detail": json.loads(row.detail),
            "at": row.at,
            "actor": row.actor,
        }
        for row in connection.execute(query)
    ]
