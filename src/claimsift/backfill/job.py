"""Orchestration of a backfill's stages. The result does not depend on the task runner."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
lazy import dask

from claimsift.backfill import (
    commit,
    drift_check,
    history_tasks,
    partitions,
    rule_hits,
    scoring_tasks,
)
from claimsift.backfill.claim_staging import stage_claim_files
from claimsift.backfill.input_files import check_input_directory, find_input_files
from claimsift.backfill.locations import Downloads, Location, parse_location
from claimsift.backfill.output_directory import (
    OutputDirectory,
    count_flagged_rows,
    remove_stale_directories,
)
from claimsift.backfill.partitions import PartitionedFile, PartitionReaderConfig
from claimsift.backfill.plan import BackfillPlan, load_plan
from claimsift.backfill.planner import open_workspace_snapshot, prepare_plan
from claimsift.backfill.runners import Runner, ThreadRunner
from claimsift.backfill.scratch_files import compute_fingerprint
from claimsift.backfill.shuffle import Shuffle
from claimsift.io.cell_notes import describe_claim_totals
from claimsift.io.history_check import HistoryCheck
from claimsift.io.read import infer_roles_from_files, resolve_join_settings
from claimsift.records.lookup_table import LookupTable
from claimsift.runtime.temporary_directories import (
    open_temporary_directory,
    remove_abandoned_directories,
)
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Roles
from claimsift.store.stored_settings import read_setting
from claimsift.workspace.backfill_scratch import ScratchRegistry
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.export import ProgressCallback
from claimsift.workspace.history_sample import read_history_sample
from claimsift.workspace.role_file import check_fields, resolve_roles, write_roles
from claimsift.workspace.scan import ScanOptions
from claimsift.workspace.scan_lookups import store_lookup_tables, update_lookup_tables
from claimsift.workspace.writer import WorkspaceWriter

# The resulting row limit is also the mean size of a bucket.
_MAX_PARTITION_ROWS, _MAX_PARTITION_CELLS = 250_000, 12_000_000


@dataclass(frozen=True)
class BackfillOptions:
    # `files` has one element, the input directory, and `output_path` is a directory. Either
    # may be an S3 URL.
    scan: ScanOptions
    workspace_path: Path
    database_url: str | None = None
    learn: bool = False


class BackfillReport(NamedTuple):
    file_count: int
    row_count: int
    flagged_count: int
    budget: float
    unadapted_rate: float | None  # the flag rate before adaptation; None if none was needed
    fitted_count: int  # records that a new detector was fitted on
    previously_stored_count: int  # rows whose results came from the workspace
    stored_count: int  # records that this run added to the workspace
    resumed_task_count: int  # tasks that an interrupted run had completed
    roles: dict[str, str]
    notes: list[str]


def run_backfill(
    options: BackfillOptions,
    runner: AbstractContextManager[Runner] | None = None,
    progress: ProgressCallback = lambda stage, fraction: None,
) -> BackfillReport:
    """Score every file in the input directory, resuming an interrupted run if there is one.

    Parameters
    ----------
    options : BackfillOptions
        The input, the output and the workspace.
    runner : context manager, optional
        Yields the `Runner`, and is entered only after the paths and roles are validated. By
        default, tasks run on threads of this process.
    progress : callable, optional
        Called with a stage's name and its completed fraction.
    """
    scan, workspace_path = options.scan, options.workspace_path
    assert scan.output_path is not None
    input_directory, output_path = parse_location(scan.files[0]), parse_location(scan.output_path)
    check_input_directory(input_directory)
    output = OutputDirectory(output_path, [input_directory, workspace_path])
    with ExitStack() as stack:
        registry = ScratchRegistry(WorkspaceDirectory(workspace_path))
        scratch_directory = stack.enter_context(output.open_scratch_directory(registry))
        writer = None
        if options.learn:
            writer = stack.enter_context(WorkspaceWriter(workspace_path, options.database_url))
        registry.add_location(str(scratch_directory.parent))
        local_directory, spill_directory = _open_local_directories(
            stack, scratch_directory, workspace_path
        )
        paths, unsupported_paths = find_input_files(
            input_directory, [output_path, workspace_path, *scan.lookup_paths]
        )
        file_count = len(paths)
        first_number = writer.next_number if writer else 0
        paths, claim_notes = stage_claim_files(paths, scan, workspace_path, scratch_directory)
        roles, lookup_tables, is_fitted, history = _resolve_read_settings(options, paths)
        active_runner = stack.enter_context(runner or nullcontext(ThreadRunner()))
        stages = _StageRunner(active_runner, progress, registry)
        stack.callback(stages.unregister_live_workers)

        max_rows = scan.batch_rows or min(
            _MAX_PARTITION_ROWS, _MAX_PARTITION_CELLS // len(roles.by_column)
        )
        config = PartitionReaderConfig.from_settings(
            scratch_directory,
            roles,
            scan.read_options,
            lookup_tables,
            max_rows,
            scan.source_name,
            history,
        )
        summary_paths = {path: config.get_summary_path(path) for path in paths}
        files = stages.read_files(config, summary_paths)
        times = (part.load_row_metadata()["time"] for file in files for part in file.partitions)
        HistoryCheck(history).check_times(times, roles, scan.read_options)

        progress("Preparing" if is_fitted else "Fitting", 0)
        if writer:
            _prepare_workspace(writer, scan, files, roles, lookup_tables)
        elif not is_fitted:
            fingerprint = compute_fingerprint(*summary_paths.values(), scan.budget)
            workspace_path = local_directory / f"fit-{fingerprint}"
            with WorkspaceWriter(workspace_path) as temporary_workspace:
                _prepare_workspace(temporary_workspace, scan, files, roles, [])
        budget_override = scan.budget if is_fitted and not writer else None
        plan = prepare_plan(
            scratch_directory,
            workspace_path,
            not (writer or is_fitted),
            files,
            max_rows,
            budget_override,
            options.learn,
            scan.accept_corrections,
        )
        stack.callback(load_plan.cache_clear)
        remove_stale_directories(
            scratch_directory, [config.directory, workspace_path, plan.directory, spill_directory]
        )

        unadapted_rate = stages.score_new_rows(plan) if plan.new_partition_indices else None
        if writer and plan.new_partition_indices:
            commit.commit_results(writer, plan, files, scan, partial(progress, "Storing"))
        elif writer:
            commit.save_submissions(writer, plan, files, writer.next_number, scan.actor)
        if (checks := rule_hits.prepare_output_settings(plan, options.workspace_path)) and writer:
            rule_hits.save_stored_hits(plan, workspace_path)
        elif checks:
            shuffle = rule_hits.build_check_shuffle(plan, workspace_path, checks)
            stages.run_shuffle("Checking rules", shuffle)
        output_paths = output.publish_files(stages.write_output(plan))
        notes = [
            f"{path}: left out, as it is not named like a table." for path in unsupported_paths
        ]
        if roles.claim_totals and not is_fitted:
            notes.append(f"{files[0].path}: {describe_claim_totals(roles.claim_totals)}")
        return BackfillReport(
            file_count=file_count,
            row_count=sum(partition.row_count for partition in plan.partitions),
            flagged_count=sum(map(count_flagged_rows, output_paths)),
            budget=plan.budget,
            unadapted_rate=unadapted_rate,
            fitted_count=0 if is_fitted else plan.initial_record_count,
            previously_stored_count=plan.stored_row_count if is_fitted else 0,
            stored_count=writer.next_number - first_number if writer else 0,
            resumed_task_count=stages.resumed_task_count,
            roles=roles.to_state()["columns"],
            notes=notes + claim_notes + [note for file in files for note in file.notes],
        )


@dataclass
class _StageRunner:
    runner: Runner
    progress: ProgressCallback
    registry: ScratchRegistry
    resumed_task_count: int = 0

    def read_files(
        self, config: PartitionReaderConfig, summary_paths: dict[Location, Location]
    ) -> list[PartitionedFile]:
        remove_stale_directories(config.directory, (path.parent for path in summary_paths.values()))
        calls = {summary: (config, path, summary) for path, summary in summary_paths.items()}
        self._run_stage("Reading", partitions.partition_file, calls)
        return partitions.load_partitioned_files(config, summary_paths)

    def score_new_rows(self, plan: BackfillPlan) -> float | None:
        """Return the flag rate before adaptation, or None if the detector was not adapted."""
        partition_indices = plan.new_partition_indices
        self.run_shuffle("Finding corrections", history_tasks.build_claim_shuffle(plan))
        for timeline_index in plan.timeline_indices:
            shuffle = history_tasks.build_timeline_shuffle(plan, timeline_index)
            self.run_shuffle("Following history", shuffle)
        if not plan.learn:
            for index in range(plan.bucket_count):
                plan.get_path("claims", index).unlink(missing_ok=True)
        unadapted_rate = None
        if drift_check.has_enough_rows(plan):
            calls = _build_calls(plan, "draws", partition_indices)
            self._run_stage("Sampling", drift_check.sample_partition, calls)
            unadapted_rate = drift_check.adapt_if_drifted(plan)
        calls = _build_calls(plan, "scored", partition_indices)
        self._run_stage("Scoring", scoring_tasks.score_partition, calls)
        return unadapted_rate

    def write_output(self, plan: BackfillPlan) -> list[Location]:
        """Return the paths of the output files, which are still in the scratch directory."""
        calls = _build_calls(plan, "output", range(len(plan.partitions)))
        self._run_stage("Writing", scoring_tasks.write_partition, calls)
        return list(calls)

    def run_shuffle(self, name: str, shuffle: Shuffle) -> None:
        if all(path.exists() for path in shuffle.output_paths):
            self.resumed_task_count += len(shuffle.output_paths)
        else:
            self._start_stage(name)
            self.runner.run_shuffle(shuffle, partial(self.progress, name))

    def unregister_live_workers(self) -> None:
        """A live worker deletes its temporary files. A lost one's directory stays registered."""
        for directory in self.runner.list_worker_directories():
            self.registry.remove_location(directory)

    def _run_stage(
        self, name: str, task: Callable[..., None], calls: Mapping[Location, tuple]
    ) -> None:
        """Run the incomplete tasks. `calls` maps each task's last file to its arguments."""
        tasks = [
            partial(task, *arguments) for path, arguments in calls.items() if not path.exists()
        ]
        self.resumed_task_count += len(calls) - len(tasks)
        self._start_stage(name)
        self.runner.run_tasks(tasks, partial(self.progress, name))

    def _start_stage(self, name: str) -> None:
        self.progress(name, 0)
        for directory in self.runner.list_worker_directories():
            self.registry.add_location(directory)


def _build_calls(plan: BackfillPlan, kind: str, indices: Iterable[int]) -> dict[Location, tuple]:
    return {plan.get_path(kind, index): (plan.directory, index) for index in indices}


def _open_local_directories(
    stack: ExitStack, scratch_directory: Location, workspace_path: Path
) -> tuple[Path, Path]:
    """Return a directory on this host for a temporary workspace, and one for Dask to spill to."""
    if isinstance(scratch_directory, Path):
        directory = scratch_directory
    else:
        workspace = WorkspaceDirectory(workspace_path)
        # A killed run leaves its directory, which no registry lists if there is no workspace.
        remove_abandoned_directories(Path(tempfile.gettempdir()), workspace.registry_path)
        registry_path = workspace.registry_path if workspace.has_store else None
        directory = stack.enter_context(
            open_temporary_directory(".claimsift-", None, registry_path)
        )
    spill_directory = stack.enter_context(tempfile.TemporaryDirectory(dir=directory))
    stack.enter_context(dask.config.set(temporary_directory=spill_directory))
    return directory, Path(spill_directory)


def _resolve_read_settings(
    options: BackfillOptions, paths: Sequence[Location]
) -> tuple[Roles, list[LookupTable], bool, pl.DataFrame]:
    """Return the roles, the lookup tables, whether the workspace is fitted, and its history."""
    scan, directory = options.scan, WorkspaceDirectory(options.workspace_path)
    directory.check_contents()
    fitted_roles, lookup_tables, history = None, list[LookupTable](), pl.DataFrame()
    if directory.has_store:
        with open_workspace_snapshot(options.workspace_path) as (connection, writer_state):
            if fitted_roles := writer_state.roles:
                schema = ClaimSchema.from_state(read_setting(connection, "claim_schema"))
                check_fields(schema, scan.fields)
            lookup_tables = writer_state.load_lookup_tables(connection)
            history = read_history_sample(connection)
    is_fitted = fitted_roles is not None
    lookup_tables = update_lookup_tables(lookup_tables, scan, is_fitted)
    roles = resolve_roles(
        directory, fitted_roles, scan.roles_file, scan.role_overrides, scan.fields
    )
    with Downloads() as downloads:
        # Both functions read only the first files, so only those are downloaded.
        if not isinstance(roles, Roles):
            roles = infer_roles_from_files(
                map(downloads.fetch_file, paths),
                roles,
                scan.read_options,
                lookup_tables,
                scan.fields,
            )
        if not all(table.settings for table in lookup_tables):
            local_paths = map(downloads.fetch_file, paths)
            resolve_join_settings(local_paths, roles, scan.read_options, lookup_tables)
    return roles, lookup_tables, is_fitted, history


def _prepare_workspace(
    workspace: WorkspaceWriter,
    scan: ScanOptions,
    files: Sequence[PartitionedFile],
    roles: Roles,
    lookup_tables: list[LookupTable],
) -> None:
    """Commit the budget, the lookup tables and, if the workspace has none, the initial fit."""
    with workspace.begin_transaction():
        if scan.budget is not None:
            workspace.set_budget(scan.budget, scan.actor)
        if scan.lookup_paths:
            store_lookup_tables(workspace, lookup_tables, scan)
        if workspace.roles is None:
            commit.fit_workspace(workspace, files, roles, scan)
    write_roles(workspace.directory, roles)
