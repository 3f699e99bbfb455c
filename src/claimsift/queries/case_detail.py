"""The data of the case page: a record with its result, history and related records."""

from typing import Any, NamedTuple

import numpy as np

from claimsift.explanations.templates import render_reason
from claimsift.queries import related_records
from claimsift.queries.case_rows import CaseRow, get_case_rows
from claimsift.queries.entity_detail import Timeline, build_timeline
from claimsift.queries.read_model import ReadModel
from claimsift.store import batches, cases
from claimsift.store.results import decode_reasons
from claimsift.workspace.reader import WorkspaceReader


class MatchedRecord(NamedTuple):
    """The earlier record that a case duplicates, overlaps or continues."""

    row: CaseRow
    record: dict[str, Any]


class CaseDetail(NamedTuple):
    row: CaseRow
    record: dict[str, Any]
    # The original score and flag, with the time received, the actor and the model version.
    result: dict[str, Any]
    reasons: list[str]
    # The columns that the reasons refer to.
    cited_columns: set[str]
    # The record numbers of all versions of the record, oldest first.
    version_numbers: list[int]
    verdict_history: list[dict[str, Any]]
    peer_group: related_records.PeerGroup | None
    matched_record: MatchedRecord | None
    timelines: list[Timeline]
    similar_cases: list[CaseRow]


def get_case_detail(
    reader: WorkspaceReader, read_model: ReadModel, record_number: int
) -> CaseDetail | None:
    """Return the detail of any stored record, case or not, or None if it is not stored."""
    if record_number >= len(read_model.is_current):
        return None
    record_numbers = np.array([record_number])
    with reader.database.begin_read() as connection:
        if not batches.get_stored_mask(connection, record_numbers)[0]:
            return None
        frames = batches.fetch_records(connection, record_numbers, ("records", "results"))
        case_reasons = cases.decode_case_reasons(
            cases.find_cases_by_record(connection, [record_number])
        )
    record, result = frames["records"].row(0, named=True), frames["results"].row(0, named=True)
    similar_numbers = related_records.find_similar_cases(read_model, record_number)
    row, *similar_cases = get_case_rows(reader, read_model, [record_number, *similar_numbers])
    original_reasons = decode_reasons(result.pop("reasons"))
    reasons = next(iter(case_reasons), []) or original_reasons
    matched_record = None
    matched_number = related_records.find_matched_record(
        reader, read_model, record_number, record, reasons
    )
    if matched_number is not None:
        matched_record = MatchedRecord(
            get_case_rows(reader, read_model, [matched_number])[0],
            reader.get_records(np.array([matched_number])).row(0, named=True),
        )
    timelines = (
        build_timeline(reader, read_model, column, record[column], record_number)
        for column in read_model.schema.parties
    )
    descriptions = reader.get_code_descriptions()
    return CaseDetail(
        row,
        record,
        result,
        [render_reason(reason, descriptions) for reason in reasons],
        {column for reason in reasons for column in reason.columns},
        reader.get_versions(record_number),
        reader.get_verdict_history(record_number),
        related_records.find_peer_group(reader, read_model, record_number, record, reasons),
        matched_record,
        [timeline for timeline in timelines if timeline],
        similar_cases,
    )
