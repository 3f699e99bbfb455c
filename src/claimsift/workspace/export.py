"""Exporting the cases, or all records, as tables."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.io.write import STANDARD_OUTPUT, TableWriter, append_results
from claimsift.store import batches, cases, hash_index, lookup_tables, stored_settings, submissions
from claimsift.store.decisions import read_verdict_authors
from claimsift.store.overpayments import VerdictDetails, read_verdict_details
from claimsift.store.results import RESULT_COLUMNS
from claimsift.store.subjects import FINDING_OFFSET
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.deduplication import build_id_column
from claimsift.workspace.expected_loss import load_calibration
from claimsift.workspace.finding_cases import fetch_subject_records, read_subject_findings
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.reason_text import render_case_reasons, render_result_reasons
from claimsift.workspace.rule_hits.results import RecordHits, insert_hit_lines
from claimsift.workspace.transfer_log import log_export
lazy from claimsift.workspace.life_cycle import load_life_cycle
lazy from claimsift.workspace.verdict_import.verdict_files import check_no_unimported_verdicts

# Called with the name of a stage and the fraction of it that is complete.
ProgressCallback = Callable[[str, float], object]

_VERDICT_COLUMNS = (
    "verdict",
    "note",
    "overpayment",
    "scheme_label",
    "verdict_author",
    "verdict_date",
)

_logger = logging.getLogger(__name__)


def export_table(
    reader: WorkspaceReader,
    target: str,
    all_records: bool,
    actor: str,
    progress: ProgressCallback = lambda stage, fraction: None,
    subject_numbers: Sequence[int] | None = None,
) -> int:
    """Write the cases, or all records, to `target` (`-` is stdout). Return the row count.

    `subject_numbers` selects the cases, in this order, or with `all_records` the records.
    The audit trail records the export under `actor`, even if it stops after some rows.
    """
    record_count = reader.get_status()["records"]
    if target != STANDARD_OUTPUT:
        check_output_path(reader, Path(target), [])
    if subject_numbers is None and not all_records:
        with reader.database.begin_read() as connection:
            subject_numbers = cases.list_queued_subjects(connection)
    written_count = 0
    with TableWriter(target, reader.directory.registry_path) as writer:
        progress("Writing", 0)
        tables = (
            iter_record_tables(reader, subject_numbers)
            if all_records
            else [build_case_table(reader, subject_numbers)]
        )
        try:
            for table in tables:
                written_count += len(table)
                writer.write(table)
                progress("Writing", written_count / max(record_count, 1))
        finally:
            name = "records" if all_records else name_case_export(written_count, subject_numbers)
            audit_export(reader, name, written_count, actor)
    return written_count


def name_case_export(row_count: int, subject_numbers: Sequence[int] | None) -> str:
    """Return what `row_count` rows of the table of these cases are, for the audit trail."""
    return "cases and lines of rule hits" if row_count > len(subject_numbers or ()) else "cases"


def audit_export(reader: WorkspaceReader, name: str, row_count: int, actor: str) -> None:
    """Add an export of `row_count` rows, which `name` describes, to the audit trail."""
    try:
        log_export(reader.directory, name, row_count, actor)
    except OSError as error:
        # A read-only copy of a workspace must stay exportable.
        _logger.warning("This export could not be added to the audit trail: %s", error)


def check_output_path(reader: WorkspaceReader, target: Path, inputs: Sequence[Path]) -> None:
    """Raise if writing `target` would overwrite an input file, or verdicts not yet imported."""
    if not target.is_file():
        return
    with reader.database.begin_read() as connection:
        stored_inputs = [
            Path(file["name"]) for file in submissions.list_submitted_files(connection)
        ]
        stored_inputs += map(Path, lookup_tables.get_lookup_table_names(connection))
    if any(path.exists() and path.samefile(target) for path in (*inputs, *stored_inputs)):
        raise InputError(f"{target} is one of this workspace's inputs. Write to another file.")
    check_no_unimported_verdicts(reader, target)


def build_case_table(
    reader: WorkspaceReader, subject_numbers: Sequence[int] | None = None
) -> pl.DataFrame:
    """Return the cases of `subject_numbers`, by default the whole queue by priority, with records.

    A table with findings also has their `excess_amount` and `line_count`. A hit group is
    followed by its lines.
    """
    with reader.database.begin_read() as connection:
        if subject_numbers is None:
            subject_numbers = cases.list_queued_subjects(connection)
        case_rows = cases.find_subject_cases(connection, subject_numbers)
        case_rows = render_case_reasons(case_rows, load_code_descriptions(connection))
        case_rows = load_calibration(connection).add_estimates(case_rows)
        findings = read_subject_findings(connection, subject_numbers)
        case_rows = insert_hit_lines(connection, case_rows, findings).join(
            _read_verdict_details(connection), "subject_number", "left", maintain_order="left"
        )
        hits = RecordHits.read(connection, None)
        keys = batches.read_hashes(
            connection, hash_index.KEY, 0, batches.get_next_record_number(connection)
        )
        has_missing_ids = _has_missing_ids(connection, keys)
        life_cycle = _read_life_cycle(reader, connection)
    numbers = case_rows["subject_number"].to_numpy()
    results = case_rows.select(
        *RESULT_COLUMNS, "priority", *_VERDICT_COLUMNS, "probability", "expected_loss"
    )
    results = _prepend_life_cycle(hits.apply_to_frame(results, numbers), numbers, life_cycle)
    if case_rows["rescored_at"].count():
        results = results.hstack(case_rows.select("origin", "rescored_at"))
    if findings:
        line_counts = {n: len(stored.finding.record_numbers) for n, stored in findings.items()}
        results = results.hstack(
            case_rows.select(
                excess_amount=pl.when(pl.col("record_number").is_null()).then("amount"),
                line_count=pl.col("subject_number").replace_strict(line_counts, default=None),
            )
        )
    if has_missing_ids:
        ids = build_id_column(numbers, keys.take(numbers, mode="clip"))
        if findings:
            finding_rows = np.flatnonzero(numbers > FINDING_OFFSET)
            ids.scatter(finding_rows, [findings[number].id for number in numbers[finding_rows]])
        results.insert_column(0, ids)
    return append_results(fetch_subject_records(reader, numbers, findings), results)


def iter_record_tables(
    reader: WorkspaceReader, record_numbers: Sequence[int] | None = None
) -> Iterator[pl.DataFrame]:
    """Yield the current records of `record_numbers` (default: all), in chunks, in scoring order."""
    with reader.database.begin_read() as connection:
        keys = batches.read_hashes(
            connection, hash_index.KEY, 0, batches.get_next_record_number(connection)
        )
        has_missing_ids = _has_missing_ids(connection, keys)
        life_cycle = _read_life_cycle(reader, connection)
        hits = RecordHits.read(connection, None)
        is_selected = np.isin(np.arange(len(keys)), record_numbers or ()) | (record_numbers is None)
        is_selected[reader.get_replaced_numbers(connection)] = False
        details = _read_verdict_details(connection).rename({"subject_number": "record_number"})
        verdicts = (
            cases.get_case_summaries(connection, ~cases.OPEN)
            .select("record_number", "verdict")
            .join(details, on="record_number", how="full", coalesce=True)
        )
        for numbers, frames in batches.iter_merged_batches(
            connection, 0, len(keys), ("records", "results")
        ):
            results = (
                render_result_reasons(frames["results"], load_code_descriptions(connection))
                .select(*RESULT_COLUMNS, record_number=numbers)
                .join(verdicts, on="record_number", how="left", maintain_order="left")
                .drop("record_number")
            )
            results = _prepend_life_cycle(
                hits.apply_to_frame(results, numbers), numbers, life_cycle
            )
            if has_missing_ids:
                results.insert_column(0, build_id_column(numbers, keys[numbers]))
            yield append_results(frames["records"], results).filter(is_selected[numbers])


def _read_life_cycle(reader: WorkspaceReader, connection: Connection) -> pl.DataFrame | None:
    """Return each record's state and net amount, or None if no stored line is an adjustment."""
    if not stored_settings.read_setting(connection, "has_adjustments"):
        return None
    life_cycle = load_life_cycle(connection, reader.get_claim_schema())
    return life_cycle.select(
        "record_number", line_state=pl.col("state").cast(pl.String), net_paid="net_paid"
    )


def _prepend_life_cycle(
    results: pl.DataFrame, numbers: np.ndarray, life_cycle: pl.DataFrame | None
) -> pl.DataFrame:
    if life_cycle is None:
        return results
    rows = pl.DataFrame({"record_number": numbers})
    rows = rows.join(life_cycle, "record_number", "left", maintain_order="left")
    return rows.drop("record_number").hstack(results)


def _has_missing_ids(connection: Connection, keys: np.ndarray) -> bool:
    """Whether any stored record has no id. Removed records also have key 0, so compare counts."""
    return bool(np.count_nonzero(keys) < batches.count_records(connection)[0])


def _read_verdict_details(connection: Connection) -> pl.DataFrame:
    """Return the latest note and the verdict's details, author and date, by `subject_number`."""
    notes, details = cases.get_notes(connection), read_verdict_details(connection)
    return pl.DataFrame(
        [(n, notes.get(n), *details.get(n, VerdictDetails())) for n in notes.keys() | details],
        {
            "subject_number": pl.Int64,
            "note": pl.String,
            "overpayment": pl.Float64,
            "scheme_label": pl.String,
        },
        orient="row",
    ).join(read_verdict_authors(connection), "subject_number", "full", coalesce=True)
