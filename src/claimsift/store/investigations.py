"""The stored investigations, and the history of each."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from enum import StrEnum
from typing import Any, NamedTuple

import polars as pl
from sqlalchemy import ColumnElement, Connection, Row, func, select

from claimsift.store import schema
from claimsift.store.arrow_codec import compact_frame, decode_frame, encode_frame

_INVESTIGATIONS, _ENTRIES = schema.investigations, schema.investigation_entries
_NUMBER = _INVESTIGATIONS.c.number


class EntryKind(StrEnum):
    CREATION = "creation"
    NOTE = "note"
    SAMPLE = "sample"
    REVIEW = "review"
    RECOVERY = "recovery"
    # The `text` of these is the new value of the column with that name.
    NAME = "name"
    OWNER = "owner"
    STATUS = "status"
    ALLEGATION = "allegation"
    SCHEME = "scheme"


class Entry(NamedTuple):
    """One change to an investigation. The last three fields are those of its event.

    `item` is the unit of a review, or the number of a recovery. The latest entry of an item is in
    effect. A review without a `verdict`, or a recovery without an `amount`, withdraws it.
    """

    kind: EntryKind
    text: str | None = None
    item: int | None = None
    verdict: str | None = None
    amount: float | None = None
    recovered_on: date | None = None
    event: int = 0
    at: datetime = datetime.min
    actor: str = ""


def add_investigation(connection: Connection, frame: pl.DataFrame, **values: Any) -> int:
    """Store an investigation with these column `values`, and return its number."""
    number = (connection.scalar(select(func.max(_NUMBER))) or 0) + 1
    row = {"number": number, "frame": _encode_frame(frame), **values}
    connection.execute(_INVESTIGATIONS.insert(), row)
    return number


def update_investigation(connection: Connection, number: int, values: Mapping[str, Any]) -> None:
    connection.execute(
        _INVESTIGATIONS.update().where(_INVESTIGATIONS.c.number == number).values(values)
    )


def write_frame(connection: Connection, number: int, frame: pl.DataFrame) -> None:
    update_investigation(connection, number, {"frame": _encode_frame(frame)})


def read_frame(connection: Connection, number: int) -> pl.DataFrame:
    query = select(_INVESTIGATIONS.c.frame).where(_INVESTIGATIONS.c.number == number)
    return decode_frame(connection.execute(query).scalar_one())


def read_rows(connection: Connection, *conditions: ColumnElement[bool]) -> Sequence[Row]:
    """Return the investigations that meet `conditions`, oldest first, without their frames."""
    columns = [column for column in _INVESTIGATIONS.c if column.name != "frame"]
    return connection.execute(select(*columns).where(*conditions).order_by(_NUMBER)).all()


def add_entries(connection: Connection, event: int, number: int, entries: Sequence[Entry]) -> None:
    rows = [
        {
            "event": event,
            "position": position,
            "investigation": number,
            "kind": entry.kind.value,
            "text": entry.text,
            "item": entry.item,
            "verdict": entry.verdict,
            "amount": entry.amount,
            "recovered_on": entry.recovered_on,
        }
        for position, entry in enumerate(entries)
    ]
    connection.execute(_ENTRIES.insert(), rows)


def read_entries(connection: Connection, number: int) -> list[Entry]:
    """Return the history of an investigation, oldest first."""
    query = (
        select(*_ENTRIES.c["kind", "text", "item", "verdict", "amount", "recovered_on", "event"])
        .add_columns(*schema.events.c["at", "actor"])
        .join_from(_ENTRIES, schema.events, schema.events.c.event == _ENTRIES.c.event)
        .where(_ENTRIES.c.investigation == number)
        .order_by(_ENTRIES.c.event, _ENTRIES.c.position)
    )
    return [Entry(EntryKind(kind), *fields) for kind, *fields in connection.execute(query)]


def replace_entry_text(
    connection: Connection, number: int, text: str | None, *conditions: ColumnElement[bool]
) -> None:
    """Replace the non-null text of an investigation's entries that meet `conditions`."""
    is_selected = (_ENTRIES.c.investigation == number) & _ENTRIES.c.text.is_not(None)
    connection.execute(_ENTRIES.update().where(is_selected, *conditions).values(text=text))


def _encode_frame(frame: pl.DataFrame) -> bytes:
    # A filtered frame's buffers retain the text of other members' rows.
    return encode_frame(compact_frame(frame))
