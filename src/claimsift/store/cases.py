"""Cases and the history of their verdicts.

A case has a surrogate key, a subject (a record, or a value of an entity column) and an origin.
A function covers the cases of records only, unless it says otherwise or takes subject numbers.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import ColumnElement, Connection, Row, Select, Text, bindparam, cast, func, select

from claimsift.explanations.reason import VERDICTS_FAMILY, Reason
from claimsift.store import schema, stored_settings
from claimsift.store.database import iter_chunks
from claimsift.store.results import decode_reasons
from claimsift.store.subjects import (
    IS_QUEUED_FINDING,
    IS_SUPPRESSED,
    SUBJECT_NUMBER,
    is_finding,
    match_subjects,
)

ANOMALOUS, NORMAL, UNSURE = VERDICTS = ("anomalous", "normal", "unsure")
# The training label of each verdict that has one.
VERDICT_LABELS = {ANOMALOUS: 1.0, NORMAL: 0.0}

_CASES, _VERDICTS, _EVENTS = schema.cases, schema.verdicts, schema.events

OPEN = _CASES.c.verdict.is_(None)
# Unlike `~OPEN`, this can use the queue index.
REVIEWED = _CASES.c.verdict.in_(VERDICTS)
BY_PRIORITY = (_CASES.c.priority.desc(), _CASES.c.record_number)

_IS_RECORD_CASE = _CASES.c.record_number.is_not(None)
# Findings and the cases of records, except the open ones that are folded or suppressed.
_IS_QUEUED = IS_QUEUED_FINDING | (
    _IS_RECORD_CASE & (~OPEN | (_CASES.c.finding_number.is_(None) & ~IS_SUPPRESSED))
)
_VERDICT_SUBJECT = func.coalesce(_VERDICTS.c.record_number, SUBJECT_NUMBER)
_INSERT_CASES = _CASES.insert()
# A deleted case's key is not reused while a verdict refers to it.
_SELECT_MAX_KEYS = select(
    *(select(func.max(table.c.case_key)).scalar_subquery() for table in (_CASES, _VERDICTS))
)
_COLUMN_TYPES = {
    "case_key": pl.Int64,
    "record_number": pl.Int64,
    "entity_column": pl.String,
    "id": pl.String,
    "origin": pl.String,
    "score": pl.Float64,
    "priority": pl.Float64,
    "flagged": pl.Boolean,
    "amount": pl.Float64,
    "verdict": pl.String,
    "reasons": pl.String,
    "learned_reasons": pl.String,
    "finding_number": pl.Int64,
    "rescored_at": pl.Datetime,
    "basis": pl.String,
    "subject_number": pl.Int64,
}


class CaseOrigin(StrEnum):
    """What opened a case."""

    SCORE = "score"
    PROFILE = "profile"
    RULE = "rule"
    RESCORE = "rescore"
    REVIEWER = "reviewer"


# A line that only a rule hits is queued in its hit group, and has a case while it has a verdict.
_VERDICT_ORIGINS = (CaseOrigin.REVIEWER, CaseOrigin.RULE)


class NewCase(NamedTuple):
    """A case to store. Exactly one of `record_number` and `entity_column` is set."""

    id: str  # the record's id, or the entity's value
    origin: CaseOrigin
    score: float
    flagged: bool
    amount: float | None
    encoded_reasons: str | None
    record_number: int | None = None
    entity_column: str | None = None
    verdict: str | None = None
    case_key: int | None = None  # set to continue the case of a corrected record
    finding_number: int | None = None
    rescored_at: datetime | None = None
    basis: str | None = None


def add_cases(connection: Connection, new_cases: Sequence[NewCase]) -> list[int]:
    """Insert `new_cases`, which must not be empty, and return their keys."""
    used_keys = [*connection.execute(_SELECT_MAX_KEYS).one()]
    used_keys += [case.case_key for case in new_cases]
    next_key = max(filter(None, used_keys), default=0) + 1
    keys = [case.case_key or next_key + index for index, case in enumerate(new_cases)]
    rows = [
        {
            "case_key": key,
            "record_number": case.record_number,
            "entity_column": case.entity_column,
            "id": case.id,
            "origin": str(case.origin),
            "score": case.score,
            "priority": case.score,
            "flagged": case.flagged,
            "amount": case.amount,
            "verdict": case.verdict,
            "reasons": case.encoded_reasons,
            "finding_number": case.finding_number,
            "rescored_at": case.rescored_at,
            "basis": case.basis,
        }
        for key, case in zip(keys, new_cases, strict=True)
    ]
    connection.execute(_INSERT_CASES, rows)
    return keys


def delete_cases(connection: Connection, record_numbers: Sequence[int]) -> None:
    for chunk in iter_chunks(record_numbers):
        connection.execute(_CASES.delete().where(_CASES.c.record_number.in_(chunk)))


def advance_case_revision(connection: Connection) -> None:
    """Make readers compare their cached cases with the stored ones, which changed with no event."""
    revision = stored_settings.read_setting(connection, "case_revision") or 0
    stored_settings.write_settings(connection, case_revision=revision + 1)


def find_cases(
    connection: Connection,
    *conditions: ColumnElement[bool],
    order: Sequence[ColumnElement] = BY_PRIORITY,
    limit: int | None = None,
    offset: int = 0,
) -> pl.DataFrame:
    """Return cases of records, by default by descending priority. See `decode_case_reasons`."""
    query = select(_CASES).where(_IS_RECORD_CASE, *conditions).order_by(*order)
    return _read_frame(connection, query.limit(limit).offset(offset))


def list_queued_subjects(
    connection: Connection,
    *conditions: ColumnElement[bool],
    limit: int | None = None,
    offset: int = 0,
) -> list[int]:
    """Return the subject numbers of the queue, findings included, by descending priority."""
    order = _CASES.c.priority.desc(), _CASES.c.record_number.nulls_first(), _CASES.c.finding_number
    query = select(SUBJECT_NUMBER).where(_IS_QUEUED, *conditions).order_by(*order)
    return list(connection.scalars(query.limit(limit).offset(offset)))


def find_subject_cases(connection: Connection, subject_numbers: Sequence[int]) -> pl.DataFrame:
    """Return the cases of those of `subject_numbers` that have one, in that order."""
    query = select(_CASES, SUBJECT_NUMBER).where(match_subjects(subject_numbers))
    requested = pl.DataFrame([pl.Series("subject_number", subject_numbers, pl.Int64)])
    return requested.join(_read_frame(connection, query), "subject_number", maintain_order="left")


def get_folded_cases(connection: Connection) -> dict[int, int]:
    """Return the number of the finding that each case is folded into, by record number."""
    query = select(*_CASES.c["record_number", "finding_number"])
    rows = connection.execute(query.where(_IS_RECORD_CASE, _CASES.c.finding_number.is_not(None)))
    return {row.record_number: row.finding_number for row in rows}


def set_folded_cases(connection: Connection, folded: dict[int, int]) -> None:
    """Make `folded` the result of `get_folded_cases`."""
    previous = get_folded_cases(connection)
    rows = [
        {"number": number, "finding_number": folded.get(number)}
        for number in previous | folded
        if previous.get(number) != folded.get(number)
    ]
    if rows:
        update = _CASES.update().where(_CASES.c.record_number == bindparam("number"))
        connection.execute(update, rows)


def find_entity_cases(connection: Connection, entity_column: str) -> pl.DataFrame:
    """Return the cases of the values of `entity_column`, by descending priority."""
    query = select(_CASES).where(_CASES.c.entity_column == entity_column)
    return _read_frame(connection, query.order_by(_CASES.c.priority.desc(), _CASES.c.case_key))


def find_cases_by_record(connection: Connection, record_numbers: Sequence[int]) -> pl.DataFrame:
    """Return the cases of the records in `record_numbers` that have one."""
    chunks = iter_chunks(record_numbers) if record_numbers else [[]]
    frames = [find_cases(connection, _CASES.c.record_number.in_(chunk)) for chunk in chunks]
    return pl.concat(frames)


def get_learned_reasons(connection: Connection) -> pl.DataFrame:
    """Return the `record_number` and `learned_reasons` of each case that has any."""
    query = select(*_CASES.c["record_number", "learned_reasons"])
    return _read_frame(
        connection, query.where(_IS_RECORD_CASE, _CASES.c.learned_reasons.is_not(None))
    )


def decode_case_reasons(cases: pl.DataFrame) -> list[list[Reason]]:
    """Return each case's reasons: those of its signals, then the latest learned from verdicts."""
    merged = []
    for original, latest in cases.select("reasons", "learned_reasons").iter_rows():
        reasons = decode_reasons(original)
        learned = decode_reasons(latest) or [
            reason for reason in reasons if reason.family == VERDICTS_FAMILY
        ]
        signal_reasons = [reason for reason in reasons if reason.family != VERDICTS_FAMILY]
        merged.append(
            signal_reasons + [reason for reason in learned if reason not in signal_reasons]
        )
    return merged


def get_case_summaries(connection: Connection, *conditions: ColumnElement[bool]) -> pl.DataFrame:
    """Return cases of records without ids or reasons, which is much faster for large results."""
    columns = _CASES.c["record_number", "priority", "amount", "verdict"]
    return _read_frame(connection, select(*columns).where(_IS_RECORD_CASE, *conditions))


def list_case_numbers(connection: Connection, *conditions: ColumnElement[bool]) -> np.ndarray:
    """Return the record numbers of cases, in any order."""
    # One aggregated text is several times faster to fetch than a row for each case.
    joined_numbers = func.aggregate_strings(cast(_CASES.c.record_number, Text), ",")
    text = connection.scalar(select(joined_numbers).where(_IS_RECORD_CASE, *conditions))
    return np.fromstring(text or "", np.int64, sep=",")


def get_open_record_numbers(connection: Connection, start: int, limit: int) -> np.ndarray:
    """Return the record numbers of the first `limit` open cases from record `start` on."""
    # Written so that the planner ignores the queue index, with which it would sort every open case.
    is_open = func.coalesce(_CASES.c.verdict, "") == ""
    query = select(_CASES.c.record_number).where(is_open, _CASES.c.record_number >= start)
    numbers = connection.scalars(query.order_by(_CASES.c.record_number).limit(limit))
    return np.array(numbers.all(), np.int64)


def count_by_verdict(connection: Connection) -> dict[str, int]:
    """Count the cases in the queue, findings included."""
    query = select(_CASES.c.verdict, func.count()).where(_IS_QUEUED).group_by(_CASES.c.verdict)
    counts = dict.fromkeys(("open", *VERDICTS), 0)
    return counts | {verdict or "open": count for verdict, count in connection.execute(query)}


def get_case_states(connection: Connection, subject_numbers: Sequence[int]) -> dict[int, Row]:
    """Return the `case_key`, `origin` and `verdict` of each of these subjects that is a case."""
    query = select(SUBJECT_NUMBER, *_CASES.c["record_number", "case_key", "origin", "verdict"])
    return {
        row.subject_number: row
        for chunk in iter_chunks(subject_numbers)
        for row in connection.execute(query.where(match_subjects(chunk)))
    }


def add_verdicts(connection: Connection, event: int, entries: list[dict[str, Any]]) -> None:
    """Append verdicts under event number `event`, and update their cases.

    Each entry has `case_key`, `record_number`, `id`, `verdict`, `previous` and `note`, and may
    have `overpayment` and `scheme`.
    """
    rows = [entry | {"event": event, "position": index} for index, entry in enumerate(entries)]
    connection.execute(_VERDICTS.insert(), rows)
    changes = [{"key": entry["case_key"], "verdict": entry["verdict"]} for entry in entries]
    connection.execute(_CASES.update().where(_CASES.c.case_key == bindparam("key")), changes)
    # A record's case that a reviewer's verdict opened is deleted when that verdict is withdrawn.
    # An entity's case stays, as erasure finds its history through it.
    for keys in iter_chunks([entry["case_key"] for entry in entries if entry["verdict"] is None]):
        is_withdrawn = _CASES.c.case_key.in_(keys), OPEN, _CASES.c.origin.in_(_VERDICT_ORIGINS)
        connection.execute(_CASES.delete().where(_IS_RECORD_CASE, *is_withdrawn))


def get_verdict_history(
    connection: Connection, *conditions: ColumnElement[bool]
) -> list[dict[str, Any]]:
    """Return verdicts on records, oldest first, each with its `actor` and timestamp (`at`)."""
    return read_verdicts(connection, _VERDICTS.c.record_number.is_not(None), *conditions)


def get_subject_verdicts(
    connection: Connection, subject_numbers: Sequence[int]
) -> list[dict[str, Any]]:
    """Return the verdicts on these subjects; those of each subject are oldest first."""
    return [
        entry
        for chunk in iter_chunks(subject_numbers)
        for entry in read_verdicts(
            connection,
            _VERDICTS.c.record_number.in_(chunk)
            | _VERDICTS.c.case_key.in_(_select_case_keys(list(filter(is_finding, chunk)))),
        )
    ]


def get_case_verdicts(connection: Connection, case_key: int) -> list[dict[str, Any]]:
    return read_verdicts(connection, _VERDICTS.c.case_key == case_key)


def get_notes(
    connection: Connection, subject_numbers: Sequence[int] | None = None
) -> dict[int, str]:
    """Return the latest note of each subject that has one, by subject number. The default is all.

    A verdict without a note leaves the earlier note in effect. A correction inherits the note.
    """
    number = func.coalesce(SUBJECT_NUMBER, _VERDICTS.c.record_number)
    query = (
        select(number, _VERDICTS.c.note)
        .outerjoin_from(_VERDICTS, _CASES, _CASES.c.case_key == _VERDICTS.c.case_key)
        .where(_VERDICTS.c.note != "", number.is_not(None))
        .order_by(*_VERDICTS.primary_key)
    )
    queries = [query] if subject_numbers is None else []
    for chunk in iter_chunks(subject_numbers or []):
        keys = _select_case_keys(chunk)
        queries.append(
            query.where(_VERDICTS.c.record_number.in_(chunk) | _VERDICTS.c.case_key.in_(keys))
        )
    return {row[0]: row.note for query in queries for row in connection.execute(query)}


def read_verdicts(connection: Connection, *conditions: ColumnElement[bool]) -> list[dict[str, Any]]:
    """Return verdicts of any kind. `subject_number` is None unless on a record or a finding."""
    query = (
        select(_VERDICTS, _EVENTS.c.at, _EVENTS.c.actor, _VERDICT_SUBJECT.label("subject_number"))
        .join_from(_VERDICTS, _EVENTS, _EVENTS.c.event == _VERDICTS.c.event)
        .outerjoin(_CASES, _CASES.c.case_key == _VERDICTS.c.case_key)
    )
    rows = connection.execute(query.where(*conditions).order_by(*_VERDICTS.primary_key))
    return [dict(row) for row in rows.mappings()]


def _select_case_keys(subject_numbers: Sequence[int]) -> Select:
    return select(_CASES.c.case_key).where(match_subjects(subject_numbers)).correlate(None)


def _read_frame(connection: Connection, query: Select) -> pl.DataFrame:
    types = {column.name: _COLUMN_TYPES[column.name] for column in query.selected_columns}
    columns = list(zip(*connection.execute(query).all(), strict=True))
    return pl.DataFrame(columns or None, schema=types, orient="col")
