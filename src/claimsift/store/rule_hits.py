"""The stored hits of rules and edits. Each hit of a `flag` rule belongs to a hit group.

A hit group is the finding of one rule and one provider (see `workspace.rule_hits.groups`).
"""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import ColumnElement, Connection, bindparam, case, exists, func, select

from claimsift.rules.check import CheckAction
from claimsift.store import schema, stored_settings
from claimsift.store.cases import ANOMALOUS
from claimsift.store.database import iter_chunks

_HITS, _CASES, _FINDINGS = schema.rule_hits, schema.cases, schema.findings
_VERDICTS = schema.verdicts
_INSERT_HITS = _HITS.insert()
_DELETE_HIT = _HITS.delete().where(
    _HITS.c.record_number == bindparam("number"), _HITS.c.rule == bindparam("name")
)
_SELECT_HITS = select(_HITS).order_by(*_HITS.primary_key)
_SELECT_LISTED_HITS = _SELECT_HITS.where(
    _HITS.c.record_number.in_(bindparam("numbers", expanding=True))
)
_MAX_LISTED_NUMBERS = 5000

_GROUP_CASES = _CASES.alias()
_WAS_HIT_SEEN = exists().where(
    _VERDICTS.c.record_number == _HITS.c.record_number,
    _VERDICTS.c.verdict == _CASES.c.verdict,
    # Removing the rule's line changes `rule_hits` only if it has that line.
    func.replace(_VERDICTS.c.rule_hits, "\n" + _HITS.c.rule + "\n", "") != _VERDICTS.c.rule_hits,
)
_IS_DECIDED = _CASES.c.verdict.is_not(None) & ((_CASES.c.verdict == ANOMALOUS) | _WAS_HIT_SEEN)
_SELECT_VERDICTS = (
    select(*_HITS.c["record_number", "rule", "finding_number", "amount"])
    .add_columns(case((_IS_DECIDED, _CASES.c.verdict), else_=_GROUP_CASES.c.verdict))
    .outerjoin(_CASES, _CASES.c.record_number == _HITS.c.record_number)
    .outerjoin(_FINDINGS, _FINDINGS.c.number == _HITS.c.finding_number)
    .outerjoin(_GROUP_CASES, _GROUP_CASES.c.case_key == _FINDINGS.c.case_key)
)
_SELECT_GROUP_VERDICTS = _SELECT_VERDICTS.where(
    _HITS.c.finding_number.in_(bindparam("numbers", expanding=True))
)
_VERDICT_TYPES = {
    "record_number": pl.Int64,
    "rule": pl.String,
    "finding_number": pl.Int64,
    "amount": pl.Float64,
    "verdict": pl.String,
}


class Hit(NamedTuple):
    """`reasons` is the result of `encode_reasons`. A suppression has no `finding_number`."""

    record_number: int
    rule: str
    is_suppression: bool
    amount: float | None
    related_number: int | None
    reasons: str | None
    finding_number: int | None = None


def read_rule_actions(connection: Connection) -> dict[str, str]:
    """Return the `CheckAction` of each rule and edit that the stored hits reflect, by name."""
    return stored_settings.read_setting(connection, "active_rules") or {}


def read_hits(
    connection: Connection, record_numbers: Sequence[int] | np.ndarray | None = None
) -> list[Hit]:
    """Return the hits of `record_numbers` (default: all records), by record number and rule."""
    if record_numbers is None:
        rows = connection.execute(_SELECT_HITS).all()
    elif len(record_numbers) <= _MAX_LISTED_NUMBERS:
        numbers = list(map(int, record_numbers))
        rows = connection.execute(_SELECT_LISTED_HITS, {"numbers": numbers}).all()
    else:
        requested = np.asarray(record_numbers)
        in_range = _HITS.c.record_number.between(int(requested.min()), int(requested.max()))
        rows = connection.execute(_SELECT_HITS.where(in_range)).all()
        rows = list(compress(rows, np.isin([row[0] for row in rows], requested)))
    return list(map(Hit._make, rows))


def read_verdict_hits(connection: Connection, record_numbers: Sequence[int]) -> dict[int, str]:
    """Return `verdicts.rule_hits` for each of these records that a `flag` rule hits."""
    texts: dict[int, str] = {}
    for hit in read_hits(connection, record_numbers):
        if not hit.is_suppression:
            texts[hit.record_number] = texts.get(hit.record_number, "\n") + f"{hit.rule}\n"
    return texts


def list_hit_numbers(connection: Connection, rule: str) -> np.ndarray:
    """Return the ascending numbers of the records that `rule` hits."""
    return _read_numbers(connection, _HITS.c.rule == rule)


def list_suppressed_numbers(connection: Connection) -> np.ndarray:
    return _read_numbers(connection, _HITS.c.is_suppression)


def summarize_hits(connection: Connection, actions: Mapping[str, str]) -> dict[str, Any]:
    """Return `build_hit_summary` of all stored hits."""
    if not actions:
        return {}
    rows = connection.execute(select(_HITS.c.rule, func.count()).group_by(_HITS.c.rule))
    query = select(func.count(_HITS.c.record_number.distinct())).where(_HITS.c.is_suppression)
    return build_hit_summary(actions, {r[0]: r[1] for r in rows}, connection.scalar(query) or 0)


def build_hit_summary(
    actions: Mapping[str, str], hit_counts: Mapping[str, int], suppressed_count: int
) -> dict[str, Any]:
    """Return the counts of each `flag` rule's hits and of suppressed records, if any is active."""
    names = [name for name, action in actions.items() if action == CheckAction.FLAG]
    counts = {name: hit_counts.get(name, 0) for name in names}
    return {"rule_hits": counts, "suppressed": suppressed_count} if actions else {}


def count_suppressed_flags(connection: Connection) -> int:
    """Return the count of the suppressed records that their scores had flagged."""
    query = select(func.count(_HITS.c.record_number.distinct())).where(
        _HITS.c.is_suppression, _CASES.c.record_number == _HITS.c.record_number, _CASES.c.flagged
    )
    return connection.scalar(query) or 0


def read_hit_verdicts(
    connection: Connection, finding_numbers: Sequence[int] | None = None
) -> pl.DataFrame:
    """Return each hit's `record_number`, `rule`, `finding_number`, `amount` and `verdict`.

    The verdict is that of the line, or else that of its hit group. A line's verdict other than
    anomalous counts only if the reviewer saw the hit. `finding_numbers` selects hit groups.
    """
    if finding_numbers is None:
        result = connection.execute(_SELECT_VERDICTS)
    else:
        result = connection.execute(_SELECT_GROUP_VERDICTS, {"numbers": finding_numbers})
    values = list(zip(*result.all(), strict=True))
    return pl.DataFrame(values or None, _VERDICT_TYPES, orient="col")


def replace_hits(connection: Connection, old_hits: Sequence[Hit], new_hits: Sequence[Hit]) -> None:
    if old_hits:
        keys = [{"number": hit.record_number, "name": hit.rule} for hit in old_hits]
        connection.execute(_DELETE_HIT, keys)
    for chunk in iter_chunks(new_hits):
        connection.execute(_INSERT_HITS, [hit._asdict() for hit in chunk])


def delete_all_hits(connection: Connection) -> None:
    connection.execute(_HITS.delete())
    stored_settings.delete_settings(connection, "active_rules")


def _read_numbers(connection: Connection, condition: ColumnElement[bool]) -> np.ndarray:
    numbers = connection.scalars(select(_HITS.c.record_number).where(condition)).all()
    return np.unique(np.array(numbers, np.int64))
