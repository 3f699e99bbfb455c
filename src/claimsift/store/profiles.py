"""The stored profiles, and the findings. Each finding has a case whose subject is its entity."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from claimsift.profiles.results import ColumnProfiles, Finding, Timeline
from claimsift.store import cases, removal, schema
from claimsift.store.arrow_codec import decode_frame, encode_frame
from claimsift.store.database import iter_chunks
from claimsift.store.results import decode_reasons, encode_reasons
from claimsift.store.subjects import FINDING_OFFSET, IS_FINDING, format_finding_id
from claimsift.store.submissions import decode_record_numbers, encode_record_numbers

_PROFILES, _FINDINGS, _CASES = schema.profiles, schema.findings, schema.cases

IS_FROM_PROFILE = _FINDINGS.c.rule.is_(None)


class StoredFinding(NamedTuple):
    """A finding and its case. `is_current` is False if the latest profiles lack it."""

    number: int
    case_key: int
    verdict: str | None
    is_current: bool
    finding: Finding
    # The rule of a hit group, and the hash of its entity's value. A profile's finding has neither.
    rule: str | None = None
    value_hash: int | None = None

    @property
    def id(self) -> str:
        return format_finding_id(self.number)

    @property
    def subject_number(self) -> int:
        return FINDING_OFFSET + self.number


def write_profiles(connection: Connection, profiles: Mapping[str, ColumnProfiles]) -> None:
    """Replace the stored frames of all columns. Findings are stored separately."""
    connection.execute(_PROFILES.delete())
    for column, (entities, code_mix, links, _) in profiles.items():
        frames = {"entities": entities, "code_mix": code_mix, "links": links}
        row = {name: encode_frame(frame) for name, frame in frames.items()}
        connection.execute(_PROFILES.insert(), row | {"entity_column": column})


def read_profiles(connection: Connection, column: str) -> ColumnProfiles | None:
    """Return the stored profiles of `column` with their current findings, or None."""
    query = select(*_PROFILES.c["entities", "code_mix", "links"])
    if not (row := connection.execute(query.where(_PROFILES.c.entity_column == column)).first()):
        return None
    stored = read_findings(
        connection, _CASES.c.entity_column == column, _FINDINGS.c.is_current, IS_FROM_PROFILE
    )
    entities, code_mix, links = map(decode_frame, row)
    return ColumnProfiles(entities, code_mix, links, [entry.finding for entry in stored])


def read_findings(connection: Connection, *conditions: ColumnElement[bool]) -> list[StoredFinding]:
    """Return the findings that meet `conditions` on them or their cases, the strongest first."""
    query = select(_FINDINGS, *_CASES.c["entity_column", "id", "amount", "verdict", "reasons"])
    query = query.join(_CASES, _CASES.c.case_key == _FINDINGS.c.case_key).where(*conditions)
    rows = connection.execute(query.order_by(_FINDINGS.c.evidence.desc(), _FINDINGS.c.number))
    return list(map(_decode_finding, rows))


def get_decision_points(connection: Connection) -> dict[int, int]:
    """Return the number of records received before each decided finding's latest verdict."""
    verdicts, events = schema.verdicts, schema.events
    query = (
        select(_CASES.c.finding_number, func.max(events.c.record_count))
        .join_from(_CASES, verdicts, verdicts.c.case_key == _CASES.c.case_key)
        .join(events, events.c.event == verdicts.c.event)
        .where(IS_FINDING, ~cases.OPEN, verdicts.c.verdict.is_distinct_from(verdicts.c.previous))
        .group_by(_CASES.c.finding_number)
    )
    return {row[0]: row[1] for row in connection.execute(query)}


def add_finding(connection: Connection, number: int, finding: Finding) -> None:
    """Store `finding` under `number`, and open its case."""
    new_case = cases.NewCase(
        finding.value,
        cases.CaseOrigin.PROFILE,
        finding.score,
        flagged=True,
        amount=finding.excess_amount,
        encoded_reasons=encode_reasons(finding.reasons),
        entity_column=finding.column,
        finding_number=number,
    )
    (case_key,) = cases.add_cases(connection, [new_case])
    row = {"number": number, "case_key": case_key, "is_current": True, **_encode_finding(finding)}
    connection.execute(_FINDINGS.insert(), row)


def update_findings(connection: Connection, findings: Sequence[StoredFinding]) -> None:
    """Store each one's `finding` and `is_current`. Its number, case and verdict stay."""
    if not findings:
        return
    case_rows = [
        {
            "key": stored.case_key,
            "id": stored.finding.value,
            "score": stored.finding.score,
            "amount": stored.finding.excess_amount,
            "reasons": encode_reasons(stored.finding.reasons),
        }
        for stored in findings
    ]
    connection.execute(_CASES.update().where(_CASES.c.case_key == bindparam("key")), case_rows)
    # A decided case keeps the priority from before its verdict, to which probabilities are fitted.
    reset = _CASES.update().where(_CASES.c.case_key == bindparam("key"), cases.OPEN)
    keys = [{"key": stored.case_key} for stored in findings]
    connection.execute(reset.values(priority=_CASES.c.score), keys)
    rows = [
        {"key": stored.number, "is_current": stored.is_current, **_encode_finding(stored.finding)}
        for stored in findings
    ]
    connection.execute(_FINDINGS.update().where(_FINDINGS.c.number == bindparam("key")), rows)


def retire_findings(connection: Connection, findings: Sequence[StoredFinding]) -> None:
    """Mark `findings` as absent from the latest profiles."""
    for numbers in iter_chunks([stored.number for stored in findings]):
        update = _FINDINGS.update().where(_FINDINGS.c.number.in_(numbers))
        connection.execute(update, {"is_current": False})


def delete_findings(connection: Connection, findings: Sequence[StoredFinding]) -> None:
    """Delete `findings` with their cases, and any other finding whose case no longer exists."""
    removal.remove_cases(connection, [stored.case_key for stored in findings])
    entity_case_keys = select(_CASES.c.case_key).where(_CASES.c.record_number.is_(None))
    connection.execute(_FINDINGS.delete().where(_FINDINGS.c.case_key.not_in(entity_case_keys)))


def _encode_finding(finding: Finding) -> dict[str, object]:
    labels, values, peer_values, is_marked = finding.timeline
    timeline = {"labels": labels, "values": values, "peers": peer_values, "marks": is_marked}
    return {
        "evidence": finding.evidence,
        "record_numbers": encode_record_numbers(finding.record_numbers),
        "timeline": json.dumps(timeline),
        "partner_values": json.dumps(finding.partner_values),
    }


def _decode_finding(row: Row) -> StoredFinding:
    timeline = json.loads(row.timeline)
    finding = Finding(
        row.entity_column,
        row.id,
        row.evidence,
        decode_reasons(row.reasons),
        decode_record_numbers(row.record_numbers),
        row.amount,
        Timeline(timeline["labels"], timeline["values"], timeline["peers"], timeline["marks"]),
        json.loads(row.partner_values),
    )
    return StoredFinding(
        row.number, row.case_key, row.verdict, row.is_current, finding, row.rule, row.value_hash
    )
