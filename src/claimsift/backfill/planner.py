"""Building a run's plan from a workspace's detector, history and stored results."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.backfill import scratch_files
from claimsift.backfill.counted_totals import mark_counted_totals
from claimsift.backfill.history_tasks import STORED_HISTORY_FILE, save_stored_history
from claimsift.backfill.id_suffixes import number_claim_lines
from claimsift.backfill.locations import Location
from claimsift.backfill.partition_scorer import PartitionScorer
from claimsift.backfill.partitions import PartitionedFile
from claimsift.backfill.plan import (
    BASE_DETECTOR_FILE,
    CORRECTED_FILE,
    OUTPUT_SCHEMA_FILE,
    PLAN_FILE,
    BackfillPlan,
    load_plan,
)
from claimsift.errors import InputError
from claimsift.schema.column_names import match_columns
from claimsift.signals.history.source import HistoryLog
from claimsift.store import batches, events, submissions
from claimsift.store.results import RESULT_COLUMNS, RESULT_SCHEMA
from claimsift.workspace.deduplication import deduplicate_rows
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.writer_state import WriterState


@contextmanager
def open_workspace_snapshot(workspace_path: Path) -> Iterator[tuple[Connection, WriterState]]:
    """Open a consistent read-only view, even while another process writes to the workspace."""
    with WorkspaceReader.open(workspace_path) as reader, reader.database.begin_read() as connection:
        yield connection, WriterState(reader.directory, connection)


def prepare_plan(
    scratch_directory: Location,
    workspace_path: Path,
    is_workspace_temporary: bool,
    files: Sequence[PartitionedFile],
    rows_per_bucket: int,
    budget: float | None,
    learn: bool,
    accept_corrections: bool,
) -> BackfillPlan:
    """Create a plan, or reuse an interrupted run's if the input and the workspace are unchanged.

    `budget`, if not None, overrides the detector's for this run only.
    """
    partitions = [partition for file in files for partition in file.partitions]
    with open_workspace_snapshot(workspace_path) as (connection, writer_state):
        workspace_revision: object = events.list_events(connection, 0, 1), writer_state.offset
        if is_workspace_temporary:
            # It is named after the fit's input, and a resumed run may have repeated the fit.
            workspace_revision = workspace_path.name
        fingerprint = scratch_files.compute_fingerprint(
            [partition.directory for partition in partitions],
            workspace_revision,
            budget,
            learn,
            accept_corrections,
        )
        directory = scratch_directory / f"run-{fingerprint}"
        # `save_stored_history` writes this file, the last of a plan.
        if (directory / STORED_HISTORY_FILE).exists():
            return load_plan(directory)

        directory.mkdir(exist_ok=True)
        scorer = PartitionScorer(writer_state.load_detector(connection))
        history = scorer.history
        if budget is not None:
            scorer.detector.budget = budget
        if history:
            scorer.set_history_log(HistoryLog(history.log.entries[:0], history.log.ids[:0]))
        scratch_files.save_model(directory / BASE_DETECTOR_FILE, scorer.detector.to_state())
        scratch_files.save_frame(directory / OUTPUT_SCHEMA_FILE, _unify_schemas(files))

        files = number_claim_lines(connection, writer_state, files, accept_corrections, directory)
        files = mark_counted_totals(connection, writer_state, files, directory)
        partitions = [partition for file in files for partition in file.partitions]
        original_indices = _find_original_partitions(files)
        stored_counts = _save_stored_results(directory, connection, writer_state, files)
        new_counts = {
            index: partition.row_count - stored_counts[index]
            for index, partition in enumerate(partitions)
            if original_indices[index] == index and stored_counts[index] < partition.row_count
        }
        new_row_count = sum(new_counts.values())
        shuffled_row_count = new_row_count + (len(history.log.ids) if history else 0)
        state = {
            "partitions": [partition.to_state() for partition in partitions],
            "original_partition_indices": original_indices,
            "new_partition_indices": list(new_counts),
            "new_row_count": new_row_count,
            "stored_row_count": sum(stored_counts),
            "initial_record_count": writer_state.record_count,
            "rows_per_bucket": rows_per_bucket,
            "bucket_count": max(math.ceil(shuffled_row_count / rows_per_bucket), 1),
            "budget": scorer.detector.budget,
            "learn": learn,
            "is_workspace_temporary": is_workspace_temporary,
            "has_missing_ids": any(file.has_missing_ids for file in files),
        }
        scratch_files.save_json(directory / PLAN_FILE, state)
        save_stored_history(BackfillPlan(directory), history)
    return load_plan(directory)


def _find_original_partitions(files: Sequence[PartitionedFile]) -> list[int]:
    """Map each partition to its counterpart in the first file that has the same records."""
    first_index_by_hash: dict[str, int] = {}
    original_indices: list[int] = []
    for file in files:
        first_index = first_index_by_hash.setdefault(file.content_hash, len(original_indices))
        original_indices += range(first_index, first_index + len(file.partitions))
    return original_indices


def _save_stored_results(
    directory: Location,
    connection: Connection,
    writer_state: WriterState,
    files: Sequence[PartitionedFile],
) -> list[int]:
    """Save each partition's stored results. Return each one's stored row count."""
    key_index, content_index = writer_state.load_indexes(connection)
    # The stored records that an earlier partition corrects. The last element is for -1.
    is_corrected = np.zeros(writer_state.record_count + 1, bool)
    stored_counts: list[int] = []
    for file in files:
        content_hash = file.content_hash
        submission = submissions.find_submissions(connection, [content_hash]).get(content_hash)
        for partition in file.partitions:
            metadata = partition.load_row_metadata()
            record_numbers = np.full(partition.row_count, -1)
            if submission:
                record_numbers = file.select_partition_rows(partition, submission.record_numbers)
            rows = np.flatnonzero(~batches.get_stored_mask(connection, record_numbers))
            keys, content_hashes = metadata["key"][rows], metadata["content_hash"][rows]
            current_numbers = key_index.find_latest(keys)
            numbers = deduplicate_rows(keys, content_hashes, key_index, content_index).numbers
            is_current = (numbers == current_numbers) & ~is_corrected[current_numbers]
            record_numbers[rows] = np.where(is_current, numbers, -1)
            is_corrected[current_numbers[~is_current]] = True
            row_indices = np.flatnonzero(batches.get_stored_mask(connection, record_numbers))
            record_numbers, results = record_numbers[row_indices], RESULT_SCHEMA.to_frame()
            if len(row_indices):
                results = batches.fetch_records(connection, record_numbers, ("results",))["results"]
            results = results.select(RESULT_COLUMNS).with_columns(
                row_index=row_indices, record_number=record_numbers
            )
            scratch_files.save_frame(directory / f"stored-{len(stored_counts)}", results)
            stored_counts.append(len(row_indices))
    scratch_files.save_rows(directory / CORRECTED_FILE, np.flatnonzero(is_corrected[:-1]))
    return stored_counts


def _unify_schemas(files: Sequence[PartitionedFile]) -> pl.DataFrame:
    """Return an empty frame with the columns of all partitions, each in its common supertype."""
    schema_frame = pl.DataFrame()
    for file in files:
        for partition in file.partitions:
            cells = scratch_files.load_frame(partition.get_path("cells")).clear()
            cells = cells.rename(match_columns(schema_frame.columns, cells.columns))
            try:
                schema_frame = pl.concat([schema_frame, cells], how="diagonal_relaxed")
            except pl.exceptions.PolarsError as error:
                raise InputError(
                    f"{file.path} cannot go in one table with the files before it: {error}"
                ) from None
    return schema_frame
