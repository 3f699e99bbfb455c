"""The job queue of the single thread that writes to the workspace.

Consecutive small ingest requests are scored in one call and stored in one commit. Only the event
loop accesses the queue, so it needs no lock.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from claimsift.server import limits
from claimsift.server.errors import HttpError, is_outage, log_failure
from claimsift.server.ingest_batcher import IngestBatcher, IngestRequest
from claimsift.server.metrics import Metrics
from claimsift.workspace.maintenance import MaintenanceScheduler
from claimsift.workspace.rescoring.case_updates import RescoreReport
from claimsift.workspace.rescoring.plans import RescorePlan
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter

# A request with a larger body is committed alone.
_MAX_BATCHABLE_BYTES = 8192
_MAX_BATCH_JOBS = 128
# The longest pause between the clients of the previous batch, which usually send again immediately.
_BATCH_TIMEOUT_SECONDS = 0.002


class _Job(NamedTuple):
    payload: IngestRequest | Callable[[WorkspaceWriter], Any]
    future: asyncio.Future
    enqueued_at: float
    adds_verdicts: bool

    @property
    def is_batchable(self) -> bool:
        payload = self.payload
        return isinstance(payload, IngestRequest) and len(payload.body) <= _MAX_BATCHABLE_BYTES


class WriteQueue:
    """Runs writes in arrival order on one thread, with maintenance tasks between them.

    Attributes
    ----------
    buffered_bytes : int
        The total size of the ingest bodies being received or queued. Their route updates it.
    """

    def __init__(self, workspace: WorkspaceWriter) -> None:
        self._workspace = workspace
        self.reader = workspace.reader
        self.metrics = Metrics(self.reader, lambda: len(self._queue))
        self.buffered_bytes = 0
        self._maintenance = MaintenanceScheduler(workspace)
        self._batcher = IngestBatcher(workspace, self._maintenance, self.metrics)
        self._queue: deque[_Job] = deque()
        self._wakeup = asyncio.Event()
        self._wakeup_job_count = 1
        self._executor: ThreadPoolExecutor | None = None

    @asynccontextmanager
    async def run_worker(self) -> AsyncIterator[None]:
        """Process jobs while the context is open. Leaving it waits for the running job."""
        with ThreadPoolExecutor(max_workers=1, thread_name_prefix="writer") as self._executor:
            task = asyncio.create_task(self._dispatch_jobs())
            try:
                yield
            finally:
                task.cancel()

    async def run_job[T](self, function: Callable[[WorkspaceWriter], T]) -> T:
        """Queue a call of `function` on the writer thread, and return its result."""
        return await self._enqueue_job(function)

    async def ingest_request(self, request: IngestRequest) -> bytes:
        """Score and store the request's records, and return the response body once committed."""
        return await self._enqueue_job(request)

    async def add_verdicts(self, verdicts: Sequence[Verdict], actor: str) -> list[dict[str, Any]]:
        """Store and learn `verdicts`, and return the history entries that were added.

        It returns after the commit. The models are refitted, and the cases re-ranked, within a
        second, or sooner for a job of another kind or for `wait_for_ranking`.
        """

        def store_verdicts(workspace: WorkspaceWriter) -> list[dict[str, Any]]:
            if entries := workspace.add_verdicts(verdicts, actor):
                self._maintenance.handle_verdicts()
            self.metrics.verdicts.inc(len(entries))
            return entries

        return await self._enqueue_job(store_verdicts, adds_verdicts=True)

    async def wait_for_ranking(self) -> None:
        """Apply the committed verdicts to a short case queue, or start on a long one."""
        if self._maintenance.is_ranking_stale:
            await self._run_maintenance_task(self._maintenance.update_ranking)

    async def wait_for_status(self) -> None:
        """Apply the committed verdicts to the detector's stored status."""
        if self._maintenance.is_status_stale:
            await self._run_maintenance_task(self._maintenance.update_status)

    async def apply_rescore(self, plan: RescorePlan) -> RescoreReport:
        """Apply `plan` in steps, between which other jobs run."""
        jobs = [partial(WorkspaceWriter.apply_rescore, plan=step) for step in plan.split_steps()]
        return RescoreReport.concat([await self.run_job(job) for job in jobs])

    def _enqueue_job(
        self, payload: IngestRequest | Callable[[WorkspaceWriter], Any], adds_verdicts: bool = False
    ) -> asyncio.Future:
        queue, now = self._queue, monotonic()
        if len(queue) >= limits.MAX_QUEUED_REQUESTS:
            raise HttpError(429, "Too many requests are waiting. Send this again shortly.")
        if queue and now - queue[0].enqueued_at > limits.MAX_QUEUE_DELAY_SECONDS:
            raise HttpError(503, "The server is busy with a long job. Send this again shortly.")
        job = _Job(payload, asyncio.get_running_loop().create_future(), now, adds_verdicts)
        queue.append(job)
        if len(queue) >= self._wakeup_job_count or not job.is_batchable:
            self._wakeup.set()
        return job.future

    async def _dispatch_jobs(self) -> None:
        loop = asyncio.get_running_loop()
        expected_job_count = 1
        while True:
            if not self._queue:
                await self._wait_for_jobs(1, self._maintenance.get_seconds_until_due())
            if self._queue:
                await self._wait_for_batch(expected_job_count)
                jobs = self._pop_batch()
                if not jobs[0].adds_verdicts:
                    # Priorities must not depend on timing, nor a reader wait for a long job.
                    await self.wait_for_ranking()
                    if not jobs[0].is_batchable:
                        await self.wait_for_status()
                outcomes = await loop.run_in_executor(self._executor, self._run_batch, jobs)
                for job, outcome in zip(jobs, outcomes, strict=True):
                    _resolve_future(job.future, outcome)
                expected_job_count = min(len(jobs) + len(self._queue), _MAX_BATCH_JOBS)
            if not self._maintenance.get_seconds_until_due():
                await self._run_maintenance_task(self._maintenance.run_next_task)

    async def _wait_for_batch(self, expected_job_count: int) -> None:
        """Wait while batchable jobs keep arriving, because a commit costs more than its records."""
        queue, job_count = self._queue, 0
        while job_count < len(queue) < expected_job_count and queue[-1].is_batchable:
            job_count = len(queue)
            await self._wait_for_jobs(expected_job_count, _BATCH_TIMEOUT_SECONDS)

    async def _wait_for_jobs(self, job_count: int, timeout_seconds: float) -> None:
        """Wait until `job_count` jobs are queued, an unbatchable one arrives, or the timeout."""
        self._wakeup_job_count = job_count
        self._wakeup.clear()
        timer = asyncio.get_running_loop().call_later(timeout_seconds, self._wakeup.set)
        await self._wakeup.wait()
        timer.cancel()

    def _pop_batch(self) -> list[_Job]:
        queue = self._queue
        jobs = [queue.popleft()]
        if jobs[0].is_batchable:
            while queue and queue[0].is_batchable and len(jobs) < _MAX_BATCH_JOBS:
                jobs.append(queue.popleft())
        return jobs

    def _run_batch(self, jobs: list[_Job]) -> Sequence[Any]:
        """Return each job's result or exception. Raising would end `_dispatch_jobs`."""
        payload = jobs[0].payload
        try:
            if not isinstance(payload, IngestRequest):
                return [payload(self._workspace)]
            return self._batcher.process_requests(
                [job.payload for job in jobs if isinstance(job.payload, IngestRequest)]
            )
        # Polars' `PanicException` derives from `BaseException`, not from `Exception`.
        except BaseException as error:
            self._workspace.database.has_outage |= is_outage(error)
            return [error if isinstance(error, Exception) else RuntimeError(error)] * len(jobs)
        finally:
            self._maintenance.record_change()

    async def _run_maintenance_task(self, task: Callable[[], object]) -> None:
        """Run `task` on the writer thread, ahead of the queued jobs. A failure is only logged."""

        def run_task() -> None:
            try:
                task()
            except BaseException as error:
                self._workspace.database.has_outage |= is_outage(error)
                log_failure(error)

        await asyncio.get_running_loop().run_in_executor(self._executor, run_task)


def _resolve_future(future: asyncio.Future, outcome: Any) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
