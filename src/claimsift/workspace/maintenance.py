"""Background tasks of a long-lived writer, in steps short enough not to delay requests."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf
from time import monotonic

import numpy as np

from claimsift.store import batch_writer, cases, stored_settings
from claimsift.store.batches import BATCH_ROWS
from claimsift.workspace import checkpoints, profiling
from claimsift.workspace.profiling import ProfileUpdate
from claimsift.workspace.removal import retention
from claimsift.workspace.rescoring.background import START_DELAY_SECONDS, BackgroundRescorer
from claimsift.workspace.writer import WorkspaceWriter

_STATUS_SECONDS = 1.0
_RETRY_SECONDS = 2.0
# Retention rewrites the store. That takes at most 1/1000 of the wall time, but runs at least daily.
_RETENTION_SECONDS, _MAX_RETENTION_SECONDS, _RETENTION_DELAY_FACTOR = 3600.0, 86_400.0, 1000
# Checkpoints take at most 1/50 of the wall time. Their interval bounds the replay after a crash.
_CHECKPOINT_SECONDS, _CHECKPOINT_DELAY_FACTOR = 10.0, 50
# Profiling takes at most 1/5 of the wall time, and 1/100 while records keep arriving.
_PROFILE_POLL_SECONDS, _PROFILE_DELAY_FACTOR, _BUSY_PROFILE_DELAY_FACTOR = 0.2, 4, 99
# Re-ranking takes at most 1/10 of the wall time while records are arriving.
_RERANK_DELAY_FACTOR = 9
# The maximum (cases, batches) to re-rank in one step after verdicts, and in each later step.
_IMMEDIATE_RERANK_LIMITS, _RERANK_STEP_LIMITS = (3000, 32), (200, 2)


class MaintenanceScheduler:
    """Schedules retention, batch merging, status updates, checkpoints, ranking and profiles."""

    def __init__(self, workspace: WorkspaceWriter) -> None:
        self._workspace = workspace
        self._next_checkpoint_time = 0.0
        # The number of records added since small batches were last merged.
        self._unmerged_count = 0
        # Re-ranking cycles from `_cursor` until it has covered `_unranked_count` record numbers.
        self._cursor = 0
        self._unranked_count = 0
        self._last_ingest_time = -inf
        # Whether the order of the cases, and the stored status, predate the latest verdicts.
        self.is_ranking_stale = self.is_status_stale = False
        self._profile_future: Future[tuple[ProfileUpdate, float]] | None = None
        self._profile_builder = profiling.ProfileBuilder()
        self._next_profile_time = self._next_busy_profile_time = 0.0
        self._rescorer = BackgroundRescorer(workspace)
        # The monotonic time at which each task is due. A task returns the delay until its next run.
        self._due_times: dict[Callable[[], float], float] = {
            self._resume_reranking: 0.0,
            self._delete_expired: 0.0,
            self.update_ranking: inf,
            self._flush_changes: inf,
            self._run_rerank_step: inf,
            self._update_profiles: 0.0,
            self._run_rescore_step: monotonic() + START_DELAY_SECONDS,
        }

    def get_seconds_until_due(self) -> float:
        return max(min(self._due_times.values()) - monotonic(), 0.0)

    def record_change(self, record_count: int = 0) -> None:
        """Schedule a flush after a write that added `record_count` records."""
        self._unmerged_count += record_count
        if record_count:
            self._last_ingest_time = monotonic()
        if self._due_times[self._flush_changes] == inf:
            self._due_times[self._flush_changes] = monotonic() + _STATUS_SECONDS
        if self._unmerged_count >= BATCH_ROWS:
            self._due_times[self._flush_changes] = 0.0
        if self._due_times[self._update_profiles] == inf:
            due_time = max(monotonic() + _STATUS_SECONDS, self._next_profile_time)
            self._due_times[self._update_profiles] = due_time

    def handle_verdicts(self) -> None:
        """Schedule `update_ranking`. It waits, so that consecutive verdicts share one refit."""
        if not self.is_ranking_stale:
            self._due_times[self.update_ranking] = monotonic() + _STATUS_SECONDS
        self.is_ranking_stale = self.is_status_stale = True
        self._request_rescore()
        self.record_change()

    def update_ranking(self) -> float:
        """Re-rank stale open cases: immediately if they are few, otherwise in scheduled steps."""
        if self.is_ranking_stale:
            max_cases, max_batches = _IMMEDIATE_RERANK_LIMITS
            numbers = self._get_open_numbers(0, max_cases + 1)
            if len(numbers) <= max_cases and (_count_spanned_batches(numbers) <= max_batches).all():
                self._workspace.rerank_cases(numbers)
            else:
                self._unranked_count = self._workspace.next_number
                self._due_times[self._run_rerank_step] = 0.0
            self.is_ranking_stale = False
        return inf

    def update_status(self) -> None:
        """Publish a stale status now, instead of with the next flush."""
        if self.is_status_stale:
            self._workspace.publish_status()
            self.is_status_stale = False

    def run_next_task(self) -> None:
        """Run the task that is due first. If it raises, it is retried after `_RETRY_SECONDS`."""
        task = min(self._due_times, key=self._due_times.__getitem__)
        delay = _RETRY_SECONDS
        try:
            delay = task()
        finally:
            self._due_times[task] = monotonic() + delay

    def _resume_reranking(self) -> float:
        """Restart any re-ranking that the previous writer may have left incomplete."""
        with self._workspace.begin_transaction() as connection:
            if len(cases.find_cases(connection, ~cases.OPEN, order=(), limit=1)):
                self.handle_verdicts()
        return self.update_ranking()

    def _delete_expired(self) -> float:
        start = monotonic()
        retention.delete_expired(self._workspace, "retention")
        delay = _RETENTION_DELAY_FACTOR * (monotonic() - start)
        return min(max(delay, _RETENTION_SECONDS), _MAX_RETENTION_SECONDS)

    def _flush_changes(self) -> float:
        """Merge small batches, publish the status, and save a checkpoint if one is due."""
        workspace, start = self._workspace, monotonic()
        with workspace.begin_transaction() as connection:
            if workspace.roles is None:
                # There is no status to publish, and only a write can end an outage.
                offset = checkpoints.read_offset(connection)
                stored_settings.write_settings(connection, checkpoint=offset.to_state())
                return inf
            # Reload the detector here if a failed write discarded it.
            workspace.detector  # noqa: B018
            if self._unmerged_count >= BATCH_ROWS:
                batch_writer.merge_small_batches(
                    connection, workspace.next_number - self._unmerged_count
                )
                self._unmerged_count = 0
            should_save = workspace.is_checkpoint_due and start >= self._next_checkpoint_time
            if should_save:
                self._next_checkpoint_time = start + _CHECKPOINT_SECONDS
                workspace.save_checkpoint()
            else:
                workspace.publish_status()
        self.is_status_stale = False
        if should_save:
            delay = max(_CHECKPOINT_DELAY_FACTOR * (monotonic() - start), _CHECKPOINT_SECONDS)
            self._next_checkpoint_time = monotonic() + delay
        return inf

    def _update_profiles(self) -> float:
        """Compute stale profiles on another thread, and store them when it has finished."""
        if self._profile_future is not None:
            if not self._profile_future.done():
                return _PROFILE_POLL_SECONDS
            future, self._profile_future = self._profile_future, None
            update, seconds = future.result()
            with self._workspace.begin_transaction() as connection:
                profiling.store_update(connection, update)
            self._request_rescore()
            self._next_profile_time = monotonic() + _PROFILE_DELAY_FACTOR * seconds
            self._next_busy_profile_time = monotonic() + _BUSY_PROFILE_DELAY_FACTOR * seconds
            return max(_PROFILE_DELAY_FACTOR * seconds, _STATUS_SECONDS)
        if monotonic() < min(
            self._next_busy_profile_time, self._last_ingest_time + _STATUS_SECONDS
        ):
            return _STATUS_SECONDS
        with self._workspace.begin_transaction() as connection:
            if profiling.are_profiles_current(connection):
                self._request_rescore()
                return inf
        executor = ThreadPoolExecutor(1, "profiles")
        self._profile_future = executor.submit(self._compute_profiles)
        executor.shutdown(wait=False)
        return _PROFILE_POLL_SECONDS

    def _compute_profiles(self) -> tuple[ProfileUpdate, float]:
        """Return the update, and the seconds that it took."""
        start = monotonic()
        with self._workspace.database.begin_read() as connection:
            return self._profile_builder.compute_update(connection), monotonic() - start

    def _request_rescore(self) -> None:
        if self._due_times[self._run_rescore_step] == inf:
            self._due_times[self._run_rescore_step] = monotonic() + START_DELAY_SECONDS

    def _run_rescore_step(self) -> float:
        return self._rescorer.run_step(is_ingesting=monotonic() - self._last_ingest_time < 1)

    def _run_rerank_step(self) -> float:
        start = monotonic()
        max_cases, max_batches = _RERANK_STEP_LIMITS
        numbers = self._get_open_numbers(self._cursor, max_cases)
        numbers = numbers[_count_spanned_batches(numbers) <= max_batches]
        self._workspace.rerank_cases(numbers)
        stop = int(numbers[-1]) + 1 if len(numbers) else self._workspace.next_number
        self._unranked_count -= stop - self._cursor
        self._cursor = stop if len(numbers) else 0
        if self._unranked_count <= 0:
            return inf
        is_ingesting = start - self._last_ingest_time < 1
        return (monotonic() - start) * (_RERANK_DELAY_FACTOR if is_ingesting else 1)

    def _get_open_numbers(self, start: int, limit: int) -> np.ndarray:
        with self._workspace.begin_transaction() as connection:
            return cases.get_open_record_numbers(connection, start, limit)


def warm_up(workspace: WorkspaceWriter) -> None:
    """Load the models, their kernels, the checks and the indexes, so that no request waits."""
    if workspace.roles is not None:
        workspace.detector.score(workspace.to_records([{}]))
        workspace.find_numbers([""])
        workspace.prepare_checks()


def _count_spanned_batches(numbers: np.ndarray) -> np.ndarray:
    """Return the approximate number of batches that each prefix of ascending `numbers` spans."""
    return np.cumsum(np.diff(numbers // BATCH_ROWS, prepend=-1) > 0)
