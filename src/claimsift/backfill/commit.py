"""A backfill's writes to a workspace: the initial fit, and the scored records."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from claimsift.backfill import scratch_files
from claimsift.backfill.drift_check import load_sample
from claimsift.backfill.history_tasks import load_latest_history
from claimsift.backfill.locations import Location
from claimsift.backfill.partition_scorer import PartitionScorer
from claimsift.backfill.partitions import Partition, PartitionedFile, list_unique_files
from claimsift.backfill.plan import BackfillPlan
from claimsift.backfill.scoring_tasks import load_scored_partition
from claimsift.detector.initial_fit import get_fit_row_limit
from claimsift.errors import IdConflictError
from claimsift.records.records import Records
from claimsift.schema.roles import Roles
from claimsift.store import submissions, submitted_files
from claimsift.workspace.external_sort import InMemoryRecords
from claimsift.workspace.identity import IdentityOptions, IdentityResolver
from claimsift.workspace.ingestion import Submission
from claimsift.workspace.scan import ScanOptions
from claimsift.workspace.writer import WorkspaceWriter
from claimsift.workspace.writer_state import WriterState


def fit_workspace(
    workspace: WorkspaceWriter, files: Sequence[PartitionedFile], roles: Roles, scan: ScanOptions
) -> None:
    """Fit on the earliest records of all files, as a scan of their concatenation would."""
    unique_files = list_unique_files(files)
    partitions = [partition for file in unique_files for partition in file.partitions]
    with _qualify_conflict_count(next(file.path for file in unique_files if file.partitions), scan):
        _check_id_columns(workspace, partitions[0], roles, scan)
    serials = _find_earliest_serials(partitions, get_fit_row_limit(roles))
    slices = {
        p: slice(*np.searchsorted(serials, [p.first_serial, p.first_serial + p.row_count]))
        for p in partitions
    }
    row_indices = {p: serials[slices[p]] - p.first_serial for p in partitions}
    records = Records.concat(
        [p.load_records_to_store(roles, rows) for p, rows in row_indices.items() if len(rows)]
    )
    workspace.add_explicit_columns(roles.by_column if scan.roles_file else scan.role_overrides)
    first_number = workspace.next_number
    fitted_numbers = workspace.ingest_records(records, scan.actor).record_numbers

    def get_record_numbers(partition: Partition) -> np.ndarray:
        record_numbers = np.full(partition.row_count, -1)
        record_numbers[row_indices[partition]] = fitted_numbers[slices[partition]]
        return record_numbers

    for file in unique_files:
        if any(len(row_indices[partition]) for partition in file.partitions):
            _save_submission(workspace, file, get_record_numbers, first_number, scan.actor)


def commit_results(
    workspace: WorkspaceWriter,
    plan: BackfillPlan,
    files: Sequence[PartitionedFile],
    scan: ScanOptions,
    report_progress: Callable[[float], object],
) -> None:
    """Store the records and cases, and merge the forest's counts and history, in one commit."""
    first_number, flagged_count = workspace.next_number, 0
    roles, actor = plan.base_scorer.detector.roles_, scan.actor
    paths = [file.path for file in files for _ in file.partitions]
    with workspace.modify_detector("backfill", actor) as detector:
        for completed_count, index in enumerate(plan.new_partition_indices):
            report_progress(completed_count / len(plan.new_partition_indices))
            record_numbers = plan.load_record_numbers(index)
            partition, row_indices = plan.partitions[index], plan.find_new_rows(index)
            records = partition.load_records_to_store(roles, row_indices)
            if precomputed := load_scored_partition(plan, index):
                flagged_count += int(precomputed[0].flagged.sum())
                # A repeat is not scored, and `ingest_records` ignores the result that it gets here.
                indices = np.searchsorted(plan.find_rows_to_score(index)[:-1], row_indices)
                precomputed = precomputed[0].take(indices), precomputed[1].take(indices)
            submission = Submission(
                len(records), accept_corrections=scan.accept_corrections, is_partition=True
            )
            with _qualify_conflict_count(paths[index], scan):
                ingested = workspace.ingest_records(records, actor, [submission], precomputed)
            record_numbers[row_indices] = ingested.record_numbers
            scratch_files.save_rows(plan.get_path("record_numbers", index), record_numbers)
        save_submissions(workspace, plan, files, first_number, actor)
        workspace.update_rule_hits()

        scorer = PartitionScorer(detector)
        if plan.is_adapted:
            scorer.adapt_to_sample(load_sample(plan))
        for path in _list_summary_paths(plan):
            scorer.merge_partition(scratch_files.load_model(path), plan.scorer)
        if scorer.history:
            scorer.set_history_log(load_latest_history(plan, scorer.history))
        stored_count = workspace.next_number - first_number
        detector.pipeline.count_external_records(stored_count, flagged_count)


def save_submissions(
    workspace: WorkspaceWriter,
    plan: BackfillPlan,
    files: Sequence[PartitionedFile],
    first_number: int,
    actor: str,
) -> None:
    """Record every file, even one of only repeats, so that a rerun undoes no later correction."""
    serials = [partition.first_serial for partition in plan.partitions]
    original_indices = dict(zip(serials, plan.original_partition_indices, strict=True))

    def get_record_numbers(partition: Partition) -> np.ndarray:
        return plan.load_record_numbers(original_indices[partition.first_serial])

    with workspace.begin_transaction():
        for file in files:
            if file.partitions:
                _save_submission(workspace, file, get_record_numbers, first_number, actor)


def _check_id_columns(
    workspace: WorkspaceWriter, partition: Partition, roles: Roles, scan: ScanOptions
) -> None:
    """Raise if unrelated rows share an id, before the fit makes that choice of id permanent."""
    keys = pl.Series(partition.load_row_metadata()["key"])
    if not scan.accept_corrections and keys.filter(keys != 0).is_duplicated().any():
        records = partition.load_records(roles, np.arange(partition.row_count))
        with workspace.begin_transaction() as connection:
            state = WriterState(workspace.directory, connection)
            resolver = IdentityResolver(
                connection, state, InMemoryRecords(records), IdentityOptions()
            )
            resolver.assign_numbers(np.arange(len(records)), np.full(len(records), -1))


@contextmanager
def _qualify_conflict_count(path: Location, scan: ScanOptions) -> Iterator[None]:
    """Reword an `IdConflictError`, which counts the rows of only one partition of `path`."""
    try:
        yield
    except IdConflictError as error:
        problem = f"{path}: at least {error.problem}"
        raise IdConflictError(problem, error.has_stored_conflicts, scan.source_name) from None


def _find_earliest_serials(partitions: Sequence[Partition], max_count: int) -> np.ndarray:
    """Exclude later versions of a record, which are ingested afterwards as corrections."""
    earliest = pl.DataFrame()
    for partition in partitions:
        metadata = partition.load_row_metadata()[:max_count]
        serials = partition.first_serial + np.arange(len(metadata))
        rows = pl.DataFrame({"time": metadata["time"], "key": metadata["key"], "serial": serials})
        earliest = pl.concat([earliest, rows])
        if len(earliest) > 2 * max_count:
            earliest = earliest.bottom_k(max_count, by=["time", "serial"])
    earliest = earliest.bottom_k(max_count, by=["time", "serial"]).sort("serial")
    is_first_version = (pl.col("key") == 0) | pl.col("key").is_first_distinct()
    return earliest.filter(is_first_version)["serial"].to_numpy()


def _list_summary_paths(plan: BackfillPlan) -> list[Location]:
    """Sort by median time: counts decay, so the latest partition must be merged last."""
    indices = [i for i in plan.new_partition_indices if plan.get_path("summaries", i).exists()]
    indices.sort(key=lambda index: np.median(plan.partitions[index].load_row_metadata()["time"]))
    return [plan.get_path("summaries", index) for index in indices]


def _save_submission(
    workspace: WorkspaceWriter,
    file: PartitionedFile,
    get_record_numbers: Callable[[Partition], np.ndarray],
    first_number: int,
    actor: str,
) -> None:
    """Store the file's hash, so that a resubmission is recognized even without ids."""
    record_numbers = np.concatenate(
        [
            get_record_numbers(partition)[np.argsort(partition.load_row_metadata()["file_row"])]
            for partition in file.partitions
        ]
    )
    submission = submissions.StoredSubmission(file.content_hash, record_numbers, str(file.path))
    with workspace.begin_transaction() as connection:
        # The fit and the commit both save a file that has rows in each, as one transfer.
        submitted_files.save_file(connection, submission, first_number, actor, audit_retry=False)
