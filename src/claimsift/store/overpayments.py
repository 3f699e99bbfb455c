"""The overpayments and scheme labels that verdicts carry."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from claimsift.store import schema
from claimsift.store.subjects import SUBJECT_NUMBER, match_subjects

_CASES, _VERDICTS = schema.cases, schema.verdicts


class VerdictDetails(NamedTuple):
    overpayment: float | None = None  # negative for an underpayment
    scheme: str | None = None


def read_verdict_details(
    connection: Connection, subject_numbers: Sequence[int] | None = None
) -> dict[int, VerdictDetails]:
    """Return the details of each subject's standing verdict that has any. The default is all."""
    history = _VERDICTS.alias()
    last_event = select(func.max(history.c.event)).where(history.c.case_key == _CASES.c.case_key)
    query = (
        select(SUBJECT_NUMBER, *_VERDICTS.c["overpayment", "scheme"])
        .join_from(_CASES, _VERDICTS, _VERDICTS.c.case_key == _CASES.c.case_key)
        .where(
            _VERDICTS.c.overpayment.is_not(None) | _VERDICTS.c.scheme.is_not(None),
            _VERDICTS.c.verdict == _CASES.c.verdict,
            _VERDICTS.c.event == last_event.scalar_subquery(),
        )
    )
    if subject_numbers is not None:
        query = query.where(match_subjects(subject_numbers))
    return {number: VerdictDetails(*details) for number, *details in connection.execute(query)}


def list_schemes(connection: Connection) -> list[str]:
    """Return every scheme label that a verdict has had, sorted."""
    query = select(_VERDICTS.c.scheme).distinct().where(_VERDICTS.c.scheme.is_not(None))
    return sorted(connection.scalars(query))
