"""The findings that are hit groups: those with a `rule`."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from sqlalchemy import Connection, Double, bindparam, select, union_all

from claimsift.store import cases, schema
from claimsift.store.database import iter_chunks
from claimsift.store.profiles import StoredFinding, read_findings
from claimsift.store.submissions import encode_record_numbers

_CASES, _FINDINGS, _HITS = schema.cases, schema.findings, schema.rule_hits
# The rule and the verdict of each reviewed hit line and hit group.
_IS_REVIEWED = _CASES.c.verdict.in_(list(cases.VERDICT_LABELS))
_SELECT_REVIEWS = union_all(
    *(
        select(table.c.rule, _CASES.c.verdict).where(table.c[key] == _CASES.c[key], _IS_REVIEWED)
        for table, key in ((_HITS, "record_number"), (_FINDINGS, "case_key"))
    )
)
_ODDS = bindparam("odds", type_=Double)
_UPDATE_PRIORITY = (
    _CASES.update()
    .where(_CASES.c.case_key == bindparam("key"), cases.OPEN)
    .values(priority=_ODDS * _CASES.c.score / ((_ODDS - 1) * _CASES.c.score + 1))
)


def add_groups(
    connection: Connection, column: str, groups: Sequence[tuple[int, str, int, str]]
) -> list[StoredFinding]:
    """Store and return empty groups, given each one's number, rule, and `column` hash and value."""
    new_cases = [
        cases.NewCase(value, cases.CaseOrigin.RULE, 0, True, None, None, None, column)._replace(
            finding_number=number
        )
        for number, _, _, value in groups
    ]
    rows = [
        {
            "number": number,
            "case_key": case_key,
            "is_current": False,
            "evidence": 0,
            "record_numbers": encode_record_numbers(np.zeros(0, np.int64)),
            "timeline": json.dumps({"labels": [], "values": [], "peers": [], "marks": []}),
            "partner_values": "[]",
            "rule": rule,
            "value_hash": value_hash,
        }
        for case_key, (number, rule, value_hash, _) in zip(
            cases.add_cases(connection, new_cases), groups, strict=True
        )
    ]
    connection.execute(_FINDINGS.insert(), rows)
    numbers = [number for number, *_ in groups]
    return read_findings(connection, _FINDINGS.c.number.between(min(numbers), max(numbers)))


def list_groups_with_reviewed_lines(connection: Connection) -> set[int]:
    """Return the numbers of the groups in which a line has a verdict of its own."""
    reviewed_records = select(_CASES.c.record_number).where(~cases.OPEN)
    query = select(_HITS.c.finding_number).where(_HITS.c.record_number.in_(reviewed_records))
    return set(connection.scalars(query))


def find_group_rules(connection: Connection, finding_numbers: Sequence[int]) -> dict[int, str]:
    """Return the rule of each of `finding_numbers` that is a hit group."""
    query = select(*_FINDINGS.c["number", "rule"]).where(_FINDINGS.c.rule.is_not(None))
    return {
        row.number: row.rule
        for chunk in iter_chunks(finding_numbers)
        for row in connection.execute(query.where(_FINDINGS.c.number.in_(chunk)))
    }


def list_case_rules(connection: Connection, rules: Collection[str]) -> dict[int, str]:
    """Return the rule of each group of `rules`, by the key of the group's case."""
    query = select(*_FINDINGS.c["case_key", "rule"]).where(_FINDINGS.c.rule.in_(rules))
    return {row.case_key: row.rule for row in connection.execute(query)}


def update_priorities(connection: Connection, rules_by_case: Mapping[int, str]) -> None:
    """Multiply the odds of open groups' scores by the odds that a review confirms their rule."""
    counts = Counter(map(tuple, connection.execute(_SELECT_REVIEWS)))
    rows = [
        {"key": key, "odds": (counts[rule, cases.ANOMALOUS] + 1) / (counts[rule, cases.NORMAL] + 1)}
        for key, rule in rules_by_case.items()
    ]
    if rows:
        connection.execute(_UPDATE_PRIORITY, rows)
