"""Decided cases, each with the history entry that gave it its current verdict."""

import polars as pl
from sqlalchemy import ColumnElement, Connection, Select, select

from claimsift.store import schema
from claimsift.store.cases import ANOMALOUS, NORMAL, CaseOrigin
from claimsift.store.subjects import SUBJECT_NUMBER

_CASES, _VERDICTS, _EVENTS = schema.cases, schema.verdicts, schema.events
_REVIEW_TYPES = {
    "subject_number": pl.Int64,
    "event": pl.Int64,
    "priority": pl.Float64,
    "amount": pl.Float64,
    "origin": pl.String,
    "is_find": pl.Boolean,
}
_AUTHOR_TYPES = {
    "subject_number": pl.Int64,
    "verdict_author": pl.String,
    "verdict_date": pl.Datetime("us"),
}


def read_latest_reviews(connection: Connection, limit: int) -> pl.DataFrame:
    """Return up to `limit` of the latest confirmed or cleared cases, oldest first.

    Only open cases are re-ranked, so each `priority` is the last one before the verdict. Cases that
    a reviewer's own verdict opened are left out, as they were never in the queue.
    """
    query = _select_decisions(
        _VERDICTS.c.event, *_CASES.c["priority", "amount", "origin"], _CASES.c.verdict == ANOMALOUS
    ).where(_CASES.c.verdict.in_((ANOMALOUS, NORMAL)), _CASES.c.origin != CaseOrigin.REVIEWER)
    return _read_latest_entries(connection, query.limit(limit), _REVIEW_TYPES).reverse()


def read_verdict_authors(connection: Connection) -> pl.DataFrame:
    """Return the `subject_number`, `verdict_author` and `verdict_date` (UTC) of decided cases."""
    query = _select_decisions(_EVENTS.c.actor, _EVENTS.c.at)
    query = query.join(_EVENTS, _EVENTS.c.event == _VERDICTS.c.event)
    authors = _read_latest_entries(connection, query, _AUTHOR_TYPES)
    return authors.with_columns(pl.col("verdict_date").dt.truncate("1s"))


def _select_decisions(*columns: ColumnElement) -> Select:
    """Select the entries that set a case's current verdict, newest first. A note alone does not."""
    return (
        select(SUBJECT_NUMBER, *columns)
        .join_from(_VERDICTS, _CASES, _CASES.c.case_key == _VERDICTS.c.case_key)
        .where(
            _VERDICTS.c.verdict == _CASES.c.verdict,
            _VERDICTS.c.verdict.is_distinct_from(_VERDICTS.c.previous),
            SUBJECT_NUMBER.is_not(None),
        )
        .order_by(_VERDICTS.c.event.desc(), _VERDICTS.c.position.desc())
    )


def _read_latest_entries(connection: Connection, query: Select, types: dict) -> pl.DataFrame:
    columns = list(zip(*connection.execute(query).all(), strict=True))
    entries = pl.DataFrame(columns or None, types, orient="col")
    return entries.unique("subject_number", keep="first", maintain_order=True)
