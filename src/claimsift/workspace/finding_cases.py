"""Findings in the forms that line cases have in the API, the terminal and exports."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.explanations.code_descriptions import NO_DESCRIPTIONS, CodeDescriptions
from claimsift.schema.roles import Roles
from claimsift.store import cases, events, profiles, stored_settings
from claimsift.store.arrow_codec import concat_frames
from claimsift.store.overpayments import VerdictDetails, read_verdict_details
from claimsift.store.profiles import StoredFinding
from claimsift.store.subjects import FINDING_OFFSET, is_finding, match_subjects, parse_finding_id
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.deduplication import ID_COLUMN
from claimsift.workspace.expected_loss import load_calibration
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.reason_text import render_case_reasons
from claimsift.workspace.rule_hits.results import RecordHits
lazy from claimsift.explanations.templates import render_reason


def read_case_results(
    connection: Connection, subject_numbers: Sequence[int]
) -> list[dict[str, Any]]:
    """Return the cases of `subject_numbers` in that order, with sentences as `reasons`.

    Each gains its `note`, `overpayment`, `scheme` and `finding`, which is None for a record,
    and its `probability` and `expected_loss`, with whether those are calibrated.
    """
    stored_cases = cases.find_subject_cases(connection, subject_numbers)
    stored_cases = render_case_reasons(stored_cases, load_code_descriptions(connection))
    calibration = load_calibration(connection)
    stored_cases = calibration.add_estimates(stored_cases)
    notes = cases.get_notes(connection, subject_numbers)
    details = read_verdict_details(connection, subject_numbers)
    findings = read_subject_findings(connection, subject_numbers)
    hits = RecordHits.read(connection, subject_numbers)
    results = []
    for case in stored_cases.iter_rows(named=True):
        number = case["subject_number"]
        case |= {"note": notes.get(number), "finding": None}
        case["is_calibrated"] = calibration.is_calibrated
        case |= details.get(number, VerdictDetails())._asdict()
        if stored := findings.get(number):
            case |= {"id": stored.id, "finding": summarize_finding(stored)}
        results.append(hits.apply_to_result(case, number))
    return results


def read_subject_findings(
    connection: Connection, subject_numbers: Sequence[int]
) -> dict[int, StoredFinding]:
    """Return the findings among `subject_numbers`, by subject number."""
    numbers = list(filter(is_finding, subject_numbers))
    findings = profiles.read_findings(connection, match_subjects(numbers)) if numbers else []
    return {stored.subject_number: stored for stored in findings}


def find_finding(reader: WorkspaceReader, finding_id: str) -> StoredFinding | None:
    number = FINDING_OFFSET + (parse_finding_id(finding_id) or 0)
    with reader.database.begin_read() as connection:
        return read_subject_findings(connection, [number]).get(number)


def describe_finding_as_record(reader: WorkspaceReader, finding_id: str) -> dict[str, Any] | None:
    """Return a finding's `id`, its `verdicts`, and as `versions` its latest figures, or None."""
    if (stored := find_finding(reader, finding_id)) is None:
        return None
    with reader.database.begin_read() as connection:
        state = stored_settings.read_setting(connection, "profiles")
        verdicts = cases.get_case_verdicts(connection, stored.case_key)
        last_event = events.get_last_event_number(connection)
    version = {
        "number": state["record_count"],
        "score": stored.finding.score,
        "flagged": True,
        "reasons": get_finding_sentences(stored, reader.get_code_descriptions()),
        "received": state["at"],
        "actor": "profiles",
        "model": last_event,
        "record": build_finding_record(stored, reader.get_roles()),
    }
    return {"id": stored.id, "versions": [version], "verdicts": verdicts}


def get_finding_sentences(
    stored: StoredFinding, descriptions: CodeDescriptions = NO_DESCRIPTIONS
) -> list[str]:
    return [render_reason(reason, descriptions) for reason in stored.finding.reasons]


def summarize_finding(stored: StoredFinding) -> dict[str, Any]:
    return {
        "column": stored.finding.column,
        "value": stored.finding.value,
        "partners": stored.finding.partner_values,
        "excess_amount": stored.finding.excess_amount,
        "line_count": len(stored.finding.record_numbers),
        "is_current": stored.is_current,
        "rule": stored.rule,
    }


def build_finding_record(stored: StoredFinding, roles: Roles) -> dict[str, str]:
    """Return the cells that stand for the record of a finding: its id and its entity."""
    entity = {stored.finding.column: stored.finding.value} if stored.finding.column else {}
    return {(*roles.id_columns, ID_COLUMN)[0]: stored.id, **entity}


def fetch_subject_records(
    reader: WorkspaceReader, subject_numbers: np.ndarray, findings: Mapping[int, StoredFinding]
) -> pl.DataFrame:
    """Return the record of each subject, in order. See `build_finding_record` for a finding's."""
    is_record = subject_numbers < FINDING_OFFSET
    records = reader.get_records(subject_numbers[is_record])
    if is_record.all():
        return records
    finding_numbers, roles = subject_numbers[~is_record].tolist(), reader.get_roles()
    cells = [build_finding_record(findings[number], roles) for number in finding_numbers]
    finding_records = pl.DataFrame(cells, infer_schema_length=None)
    finding_records = records.clear(len(cells)).with_columns(
        column for column in finding_records if column.name in records
    )
    rows = np.argsort(np.argsort(~is_record, kind="stable"))
    return concat_frames([records, finding_records])[rows]
