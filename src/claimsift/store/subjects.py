"""Subject numbers: one integer key for everything that a reviewer can decide.

A record's subject number is its record number. A finding's is its number plus `FINDING_OFFSET`.
Subject numbers are not stored in the database.
"""

import re
from collections.abc import Sequence

import numpy as np
from sqlalchemy import (
    BigInteger,
    BindParameter,
    ColumnElement,
    Connection,
    bindparam,
    exists,
    func,
    select,
)

from claimsift.store import schema

FINDING_OFFSET = 10**14
_FINDING_ID_PREFIX = "finding-"
# A program that joins an export's id columns adds a separator and the empty second column.
_FINDING_ID_PATTERN = re.compile(rf"{_FINDING_ID_PREFIX}([0-9]{{1,12}})(#.*)?", re.IGNORECASE)

_CASES, _FINDINGS = schema.cases, schema.findings

IS_FINDING = _CASES.c.record_number.is_(None) & _CASES.c.finding_number.is_not(None)
# A finding that the latest profiles lack is in the queue only if it has been reviewed.
IS_QUEUED_FINDING = IS_FINDING & (
    _CASES.c.case_key.in_(
        select(_FINDINGS.c.case_key).where(_FINDINGS.c.is_current).correlate(None)
    )
    | exists().where(schema.verdicts.c.case_key == _CASES.c.case_key)
)
IS_SUPPRESSED = exists().where(
    schema.rule_hits.c.record_number == _CASES.c.record_number, schema.rule_hits.c.is_suppression
)
SUBJECT_NUMBER = func.coalesce(
    _CASES.c.record_number, _CASES.c.finding_number + FINDING_OFFSET
).label("subject_number")


def is_finding(subject_number: int) -> bool:
    return subject_number > FINDING_OFFSET


def format_finding_id(finding_number: int) -> str:
    return f"{_FINDING_ID_PREFIX}{finding_number}"


def parse_finding_id(text: str) -> int | None:
    """Return the finding number in `text`, or None if it does not have the form of such an id."""
    match = _FINDING_ID_PATTERN.fullmatch(text.strip())
    return int(match[1]) if match else None


def select_record_numbers(subject_numbers: Sequence[int]) -> list[int]:
    return [number for number in subject_numbers if not is_finding(number)]


def match_subjects(subject_numbers: Sequence[int]) -> ColumnElement[bool]:
    """Return the condition that a case's subject is one of `subject_numbers`."""
    records = _bind_literals(select_record_numbers(subject_numbers))
    condition = _CASES.c.record_number.in_(records)
    if numbers := [number - FINDING_OFFSET for number in subject_numbers if is_finding(number)]:
        findings = _bind_literals(numbers)
        return condition | (IS_FINDING & _CASES.c.finding_number.in_(findings))
    return condition


def resolve_finding_ids(
    connection: Connection, ids: Sequence[str], record_numbers: np.ndarray
) -> np.ndarray:
    """Return the subject number of each of `ids`, or -1, given its record number or -1."""
    numbers = record_numbers.copy()
    if len(rows := np.flatnonzero(numbers < 0)):
        stored_numbers = set(connection.scalars(select(_CASES.c.finding_number).where(IS_FINDING)))
        for row in rows.tolist():
            if (number := parse_finding_id(ids[row])) and number in stored_numbers:
                numbers[row] = FINDING_OFFSET + number
    return numbers


def _bind_literals(numbers: list[int]) -> BindParameter:
    """Render `numbers` as literals, as their count can exceed the database's parameter limit."""
    return bindparam(None, numbers, BigInteger, expanding=True, literal_execute=True)
