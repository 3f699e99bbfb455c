"""Creating and updating an investigation, and recording its recoveries."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from typing import Any

import polars as pl
from sqlalchemy import Connection

from claimsift.errors import InputError, PermissionDeniedError
from claimsift.parsing.amounts import parse_amounts
from claimsift.schema.column_names import quote_text
from claimsift.store import investigations as stored_investigations
from claimsift.store.events import get_last_event_number
from claimsift.store.investigations import Entry, EntryKind
from claimsift.store.schema import get_utc_now
from claimsift.workspace.investigations.investigation import (
    Investigation,
    Status,
    read_investigation,
)
from claimsift.workspace.investigations.selection import ClaimSelection, select_claims
from claimsift.workspace.verdicts import MAX_OVERPAYMENT
from claimsift.workspace.writer import WorkspaceWriter

INVESTIGATION_EVENT = "investigation"
MAX_LABEL_CHARACTERS, MAX_TEXT_CHARACTERS = 200, 10_000


def create_investigation(
    workspace: WorkspaceWriter,
    selection: ClaimSelection,
    actor: str,
    *,
    name: str | None = None,
    owner: str | None = None,
    allegation: str | None = None,
    scheme: str | None = None,
) -> Investigation:
    """Freeze the paid claims of `selection` in a new investigation. `owner` defaults to `actor`."""
    fields = _parse_fields(name=name, owner=owner, allegation=allegation, scheme=scheme)
    claims = select_claims(workspace.reader, selection)
    with workspace.begin_transaction() as connection:
        defaults: dict[Any, str] = {
            EntryKind.NAME: claims.description[:MAX_LABEL_CHARACTERS],
            EntryKind.OWNER: actor,
            EntryKind.STATUS: Status.OPEN.value,
        }
        values = defaults | {kind: text for kind, text in fields.items() if text}
        number = stored_investigations.add_investigation(
            connection,
            claims.frame,
            source_kind=claims.source.kind.value,
            source_id=claims.source.id,
            selection=claims.description,
            amount_column=claims.amount_column,
            has_payments=claims.has_payments,
            **values,
        )
        entries = [Entry(EntryKind.CREATION), *(Entry(*field) for field in values.items())]
        return log_change(workspace, number, entries, actor, claims=len(claims.frame))


def update_investigation(
    workspace: WorkspaceWriter,
    number: int,
    actor: str,
    *,
    name: str | None = None,
    owner: str | None = None,
    status: str | None = None,
    allegation: str | None = None,
    scheme: str | None = None,
    note: str | None = None,
    is_admin: bool = True,
) -> Investigation:
    """Set each field that is not None, and add `note`. "" clears the allegation or scheme.

    Closing lets retention delete the claims, so unless `is_admin`, only the owner may close an
    investigation or change its owner.
    """
    fields = _parse_fields(
        name=name, owner=owner, status=status, allegation=allegation, scheme=scheme
    )
    for kind in EntryKind.NAME, EntryKind.OWNER:
        if kind in fields and not fields[kind]:
            raise InputError(f"The {kind} of an investigation cannot be empty.")
    if status is not None and fields[EntryKind.STATUS] not in Status:
        raise InputError(f"The status is open, referred or closed, not {quote_text(status)}.")
    note = parse_text(note, "note")
    with begin_change(workspace, number) as (connection, investigation):
        if changes := {k: text for k, text in fields.items() if text != getattr(investigation, k)}:
            is_restricted = changes.get(EntryKind.STATUS) == Status.CLOSED or "owner" in changes
            if is_restricted and not (is_admin or actor == investigation.owner):
                raise PermissionDeniedError(
                    f"Only an admin or its owner, {investigation.owner}, can close investigation "
                    f"{number} or change its owner."
                )
            stored_investigations.update_investigation(connection, number, changes)
            entries = [Entry(*change) for change in changes.items()]
            investigation = log_change(workspace, number, entries, actor, fields=list(changes))
        if note:
            investigation = log_change(workspace, number, [Entry(EntryKind.NOTE, note)], actor)
        return investigation


def record_recovery(
    workspace: WorkspaceWriter,
    number: int,
    amount: float,
    actor: str,
    *,
    recovered_on: date | None = None,
    note: str | None = None,
    corrected_number: int | None = None,
) -> Investigation:
    """Record money received on `recovered_on` (default: today).

    With `corrected_number`, replace that recovery, whose date and note are then the defaults. An
    `amount` of 0 withdraws it.
    """
    amount, today = round_amount(amount, "amount"), get_utc_now().date()
    if amount < 0 or not (amount or corrected_number):
        raise InputError(f"A recovered amount must be above 0, not {amount:,.2f}.")
    # The user's time zone may be a day ahead of UTC.
    if recovered_on and not date(1990, 1, 1) <= recovered_on <= today + timedelta(1):
        raise InputError(f"The date of a recovery must be from 1990 to today, not {recovered_on}.")
    with begin_change(workspace, number) as (_, investigation):
        numbers = {entry.item for entry in investigation.get_entries(EntryKind.RECOVERY)}
        base = Entry(EntryKind.RECOVERY, item=len(numbers) + 1, recovered_on=today)
        if corrected_number is not None:
            recoveries = {entry.item: entry for entry in investigation.recoveries}
            if corrected_number not in recoveries:
                raise InputError(f"Investigation {number} has no recovery {corrected_number}.")
            base = recoveries[corrected_number]
        entry = base._replace(
            amount=amount or None,
            recovered_on=recovered_on or base.recovered_on,
            text=base.text if note is None else parse_text(note, "note"),
        )
        if entry == base:
            return investigation
        detail = {"recovery": entry.item, "amount": amount}
        return log_change(workspace, number, [entry], actor, **detail)


@contextmanager
def begin_change(
    workspace: WorkspaceWriter, number: int
) -> Iterator[tuple[Connection, Investigation]]:
    with workspace.begin_transaction() as connection:
        yield connection, read_investigation(connection, number)


def log_change(
    workspace: WorkspaceWriter, number: int, entries: Sequence[Entry], actor: str, **detail: Any
) -> Investigation:
    """Store `entries` under a new event, and return the changed investigation.

    Erasure does not visit events, so `detail` must not hold user text.
    """
    change = "update" if "fields" in detail else entries[0].kind.value
    detail = {"investigation": number, "change": change, **detail}
    with workspace.begin_transaction() as connection:
        workspace.log_event(INVESTIGATION_EVENT, detail, actor)
        event = get_last_event_number(connection)
        stored_investigations.add_entries(connection, event, number, entries)
        return read_investigation(connection, number)


def parse_text(
    text: str | None, name: str, max_characters: int = MAX_TEXT_CHARACTERS
) -> str | None:
    """Return `text` without surrounding whitespace, or None if it is blank."""
    text = (text or "").strip().replace("\r\n", "\n")
    if len(text) > max_characters:
        raise InputError(f"The {name} has {len(text):,} characters, above {max_characters:,}.")
    return text.encode(errors="replace").decode() or None


def parse_amount(text: str, name: str) -> float:
    """Parse a sum of money that a user typed, such as "$1,200.50"."""
    [amount], _ = parse_amounts(pl.Series([text]))
    if amount is None:
        raise InputError(f"The {name} must be a sum of money, not {quote_text(text)}.")
    return amount


def round_amount(amount: float, name: str) -> float:
    if not abs(amount) < MAX_OVERPAYMENT:
        raise InputError(f"The {name} must be a sum of money, not {amount}.")
    return round(amount, 2) + 0.0


def _parse_fields(**texts: str | None) -> dict[Any, str | None]:
    return {
        EntryKind(name): parse_text(
            text, name, MAX_TEXT_CHARACTERS if name == "allegation" else MAX_LABEL_CHARACTERS
        )
        for name, text in texts.items()
        if text is not None
    }
