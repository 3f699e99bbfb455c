"""Scanning files into a workspace, in one transaction."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from claimsift.detector.pipeline import BUDGET_RULE
from claimsift.errors import IdConflictError, InputError
from claimsift.io.batching import BatchReader
from claimsift.io.claim_files import group_related_files
from claimsift.io.history_check import HistoryCheck
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import ParsedBatch, read_batches
from claimsift.io.write import OutputChunk, TableWriter
from claimsift.parsing.code_hashing import hash_values
from claimsift.records.lookup_table import LookupTable
from claimsift.records.records import Records
from claimsift.schema.fields import FieldOverrides
from claimsift.schema.roles import Role, Roles
from claimsift.workspace.code_descriptions import load_writer_descriptions
from claimsift.workspace.deduplication import build_id_column
from claimsift.workspace.export import ProgressCallback, check_output_path
from claimsift.workspace.external_sort import InMemoryRecords, RecordSource, SpilledRecords
from claimsift.workspace.history_sample import read_history_sample
from claimsift.workspace.ingestion import Submission
from claimsift.workspace.line_prefetch import LinePrefetch
from claimsift.workspace.profiling import can_retain_lines, store_update
from claimsift.workspace.reason_text import render_result_reasons
from claimsift.workspace.record_ids import build_suffix_column, qualify_batch
from claimsift.workspace.reference_tables import list_missing_field_notes
from claimsift.workspace.role_file import check_fields, resolve_roles, write_roles
from claimsift.workspace.rule_hits.results import NO_HITS, RecordHits
from claimsift.workspace.scan_lookups import (
    LookupReplacement,
    list_lookup_replacements,
    store_lookup_tables,
    update_lookup_tables,
)
from claimsift.workspace.writer import WorkspaceWriter
lazy from claimsift.workspace.verdict_import.verdict_files import is_verdict_file


@dataclass(frozen=True)
class ScanOptions:
    """The inputs and settings of a scan."""

    files: Sequence[Path]
    actor: str
    output_path: Path | None = None
    lookup_paths: Sequence[Path] = ()
    role_overrides: Mapping[str, Role] = field(default_factory=dict)
    roles_file: Path | None = None
    budget: float | None = None
    rule: str = BUDGET_RULE  # for this scan only
    read_options: ReadOptions = field(default_factory=ReadOptions)
    batch_rows: int | None = None  # a file with more rows than this is sorted on disk
    prefetched_reader: BatchReader | None = None  # the first file, if it is being read already
    source_name: str | None = None  # qualifies the ids, which then need be unique only within it
    accept_corrections: bool = False  # whether a row may replace an unrelated record with its id
    lookup_sheet: str | None = None  # the worksheet to read from each of `lookup_paths`
    fields: FieldOverrides = field(default_factory=dict)
    join_keys: Sequence[str] = ()  # `COLUMN[=COLUMN]`, for the tables of `lookup_paths`
    min_amount: float | None = None  # None keeps the workspace's minimum, and 0 removes it


class FileReport(NamedTuple):
    """The row counts of one scanned file, and messages on how it was parsed."""

    file: Path
    row_count: int
    new_count: int
    correction_count: int
    repeat_count: int
    flag_count: int
    notes: list[str]
    numbers: np.ndarray  # each row's record number
    hits: RecordHits = NO_HITS
    lookup_replacements: Sequence[LookupReplacement] = ()  # in a scan's first report only

    def to_json_object(self) -> dict[str, object]:
        return {
            "file": str(self.file),
            "rows": self.row_count,
            "new": self.new_count,
            "corrections": self.correction_count,
            "repeats": self.repeat_count,
            "flagged": self.flag_count,
            "notes": self.notes,
        } | self.hits.summarize_counts()


def scan_files(
    workspace: WorkspaceWriter,
    options: ScanOptions,
    progress: ProgressCallback = lambda stage, fraction: None,
) -> list[FileReport]:
    """Scan `options.files` in order, each as if scanned alone. All are stored, or none."""
    directory = workspace.directory
    roles = resolve_roles(
        directory, workspace.roles, options.roles_file, options.role_overrides, options.fields
    )
    if options.fields and workspace.roles:
        check_fields(workspace.reader.get_claim_schema(), options.fields)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, directory.scratch_path, ignore_errors=True)
        output = stack.enter_context(ExitStack())
        writer = None
        if options.output_path is not None:
            check_output_path(
                workspace.reader, options.output_path, [*options.files, *options.lookup_paths]
            )
            writer = output.enter_context(TableWriter(options.output_path, directory.registry_path))
        executor = stack.enter_context(ThreadPoolExecutor(1))
        # Numba's first kernel loads slowly, so load it while the first file is being read.
        executor.submit(hash_values, ["warm-up"])
        with workspace.begin_transaction() as connection:
            reports, roles, prefetch = _ingest_files(
                workspace, options, roles, writer, progress, executor
            )
            progress("Saving", 0)
            # The output is encoded while the model file is saved and the store commits.
            output_future = executor.submit(output.close)
            if workspace.is_checkpoint_due:
                workspace.save_checkpoint()
            elif any(report.repeat_count < report.row_count for report in reports):
                workspace.publish_status()
            if prefetch:
                store_update(connection, prefetch.profile_update.result())
        write_roles(directory, roles)
        output_future.result()
    if not can_retain_lines(workspace.next_number):
        workspace.release_state()
    workspace.update_profiles()
    return reports


def _ingest_files(
    workspace: WorkspaceWriter,
    options: ScanOptions,
    roles: Roles | Mapping[str, Role],
    writer: TableWriter | None,
    progress: ProgressCallback,
    executor: Executor,
) -> tuple[list[FileReport], Roles, LinePrefetch | None]:
    workspace.add_explicit_columns(
        roles.by_column
        if options.roles_file and isinstance(roles, Roles)
        else options.role_overrides
    )
    if options.budget is not None:
        workspace.set_budget(options.budget, options.actor)
    if options.min_amount is not None:
        workspace.set_min_amount(options.min_amount, options.actor)
    if options.rule != BUDGET_RULE:
        workspace.set_rule(options.rule, options.actor)
    replacements = []
    joins = update_lookup_tables(workspace.lookup_tables, options, workspace.roles is not None)
    reports = []
    path_groups = list(group_related_files(options.files, options.read_options))
    for index, paths in enumerate(path_groups):
        batch_reader = (index == 0 and options.prefetched_reader) or BatchReader(
            paths[0], options.read_options, options.batch_rows
        )
        batch_reader.stream.paths = paths
        with workspace.begin_transaction() as connection:
            batch_reader.stream.stored_claims = workspace.get_stored_claims(
                connection, options.source_name
            )
        file_scan = _FileScan(
            workspace, batch_reader, options, roles, joins, writer, progress, executor
        )
        if index == 0 and options.lookup_paths:
            # Reading the first records has determined the new tables' settings.
            replacements = list_lookup_replacements(workspace.lookup_tables, joins)
            store_lookup_tables(workspace, joins, options)
        reports.append(report := file_scan.ingest_rows(is_last=index == len(path_groups) - 1))
        roles = file_scan.source.roles
        if report.repeat_count < report.row_count:
            # A young workspace may have refitted itself with other roles.
            roles = workspace.roles or roles
        if writer is not None:
            file_scan.write_output(writer)
    if options.rule != BUDGET_RULE:
        workspace.set_rule(BUDGET_RULE, options.actor)
    assert isinstance(roles, Roles)
    reports[0] = reports[0]._replace(lookup_replacements=replacements)
    return reports, roles, file_scan.line_prefetch


class _FileScan:
    """The scan of one file, which is read completely so that errors precede any scoring."""

    def __init__(
        self,
        workspace: WorkspaceWriter,
        batch_reader: BatchReader,
        options: ScanOptions,
        roles: Roles | Mapping[str, Role],
        joins: Sequence[LookupTable],
        writer: TableWriter | None,
        progress: ProgressCallback,
        executor: Executor,
    ) -> None:
        self._workspace, self._options = workspace, options
        self._path, self._is_file = batch_reader.input_file.path, batch_reader.stream.is_file
        self._writer, self._progress = writer, progress
        self._notes: list[str] = []
        self._executor = executor
        self._output_chunks: list[Future[OutputChunk]] = []
        progress(f"Reading {self._path.name}", 0)
        with workspace.begin_transaction() as connection:
            history_check = HistoryCheck(read_history_sample(connection))
        batches = map(
            partial(qualify_batch, source_name=options.source_name),
            read_batches(
                batch_reader,
                roles=roles,
                joins=joins,
                history_check=history_check,
                fields=options.fields,
            ),
        )
        head = list(islice(batches, 2))
        if self._is_file:
            self._check_verdicts(head[0])
        self.source: RecordSource
        if len(head) == 1:
            self._register_batch(head[0], on_disk=False)
            self.source = InMemoryRecords(head[0].records)
        else:
            workspace.directory.scratch_path.mkdir(mode=0o700, exist_ok=True)
            first_two = (head.pop(0) for _ in range(2))
            self.source = SpilledRecords(
                self._iter_runs(chain(first_two, batches)), workspace.directory.scratch_path
            )

    def ingest_rows(self, is_last: bool) -> FileReport:
        row_count, scored_count = len(self.source.keys), 0

        def report_progress(count: int) -> None:
            nonlocal scored_count
            scored_count += count
            self._progress(f"Scoring {self._path.name}", scored_count / row_count)

        report_progress(0)
        name = str(self._path.resolve() if self._is_file else self._path)
        submission = Submission(
            row_count, None, name, self._options.accept_corrections, prefetch_profiles=is_last
        )
        try:
            self._ingested = self._workspace.ingest_records(
                self.source, self._options.actor, [submission], on_progress=report_progress
            )
        except IdConflictError as error:
            problem = f"{self._path}: {error.problem}"
            raise IdConflictError(
                problem, error.has_stored_conflicts, self._options.source_name
            ) from None
        numbers, results, new_count, correction_count, id_suffixes, self.line_prefetch = (
            self._ingested
        )
        if id_suffixes is not None:
            self._notes.append(
                f"{self._path}: {np.count_nonzero(id_suffixes):,} row(s) are further lines or "
                f"reversals of a claim. They are kept, with ids that end in #2, #3 and so on."
            )
        repeat_count = row_count - new_count - correction_count
        self._hits = hits = self._workspace.get_record_hits(numbers)
        flag_count = hits.count_flagged(results.flagged, numbers)
        counts = row_count, new_count, correction_count, repeat_count, flag_count
        self._notes += list_missing_field_notes(self._workspace)
        return FileReport(self._path, *counts, self._notes, numbers, hits)

    def write_output(self, writer: TableWriter) -> None:
        descriptions = load_writer_descriptions(self._workspace)
        results = render_result_reasons(self._ingested.results.to_frame(), descriptions)
        results = self._hits.apply_to_frame(results, self._ingested.record_numbers)
        if not self.source.keys.all():
            generated_ids = build_id_column(self._ingested.record_numbers, self.source.keys)
            results.insert_column(0, generated_ids)
        if self._ingested.id_suffixes is not None:
            results.insert_column(0, build_suffix_column(self._ingested.id_suffixes))
        written_count = 0
        for future in self._output_chunks:
            chunk = future.result()
            writer.write_with_results(chunk, results.slice(written_count, chunk.row_count))
            written_count += chunk.row_count
            self._progress("Writing", written_count / len(results))

    def _check_verdicts(self, batch: ParsedBatch) -> None:
        """Reject a filled-in export, or add a note if it is the workspace's first file."""
        if "reasons" not in batch.raw_frame or not is_verdict_file(
            self._path, self._options.read_options, self._workspace.roles or Roles({})
        ):
            return
        message = (
            f"{self._path} is an export with verdicts, which a scan does not save. "
            "Save them with `claimsift verdicts`."
        )
        if self._workspace.roles is not None:
            raise InputError(f"{message} To scan its records, remove its verdict column.")
        self._notes.append(message)

    def _iter_runs(self, batches: Iterator[ParsedBatch]) -> Iterator[Records]:
        for batch in batches:
            self._register_batch(batch, on_disk=True)
            self._progress(f"Reading {self._path.name}", batch.progress)
            yield batch.records
            del batch

    def _register_batch(self, batch: ParsedBatch, on_disk: bool) -> None:
        """Collect the batch's notes, and prepare its output in the background, one at a time."""
        self._notes += batch.notes
        if self._writer is not None:
            for previous in self._output_chunks[-1:]:
                previous.result()
            self._output_chunks.append(
                self._executor.submit(_prepare_output_chunk, batch, self._writer, on_disk)
            )


def _prepare_output_chunk(batch: ParsedBatch, writer: TableWriter, on_disk: bool) -> OutputChunk:
    return writer.prepare_chunk(
        batch.get_typed_cells() if writer.keeps_types else batch.raw_frame, on_disk
    )
