"""Running a stage's tasks or shuffle. `dask_runner` has the same interface for a cluster."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Protocol

lazy import dask

from claimsift.backfill.shuffle import Shuffle
from claimsift.runtime.parallel import get_thread_count

# Each task has a partition or a bucket in memory, and the kernels use threads of their own.
_MAX_CONCURRENT_TASKS = 4

# Takes the completed fraction of a stage.
type ReportProgress = Callable[[float], object]


class Runner(Protocol):
    def run_tasks(self, tasks: Sequence[Callable[[], None]], report: ReportProgress) -> None: ...

    def run_shuffle(self, shuffle: Shuffle, report: ReportProgress) -> None: ...

    def list_worker_directories(self) -> set[str]:
        """Return the directories on other hosts that live workers spill to, as "host:path"."""


class ThreadRunner:
    """Runs on threads of this process. Shuffles spill to Dask's `temporary_directory`."""

    def run_tasks(self, tasks: Sequence[Callable[[], None]], report: ReportProgress) -> None:
        with ExitStack() as stack:
            for count, _ in enumerate(_start_pool(stack).map(lambda task: task(), tasks), 1):
                report(count / len(tasks))

    def run_shuffle(self, shuffle: Shuffle, report: ReportProgress) -> None:
        def report_task(key: Any, result: Any, graph: Any, state: dict, worker: Any) -> None:
            pending_count = sum(len(state[name]) for name in ("ready", "waiting", "running"))
            report(len(state["finished"]) / (len(state["finished"]) + pending_count))

        with ExitStack() as stack:
            # Dask itself deletes a shuffle's files only when the process exits.
            parent = dask.config.get("temporary_directory", None)
            directory = stack.enter_context(tempfile.TemporaryDirectory(dir=parent))
            stack.enter_context(dask.config.set(temporary_directory=directory))
            shuffle.build_graph("disk").compute(
                scheduler="threads",
                pool=_start_pool(stack),
                callbacks=[(None, None, None, report_task, None)],
            )

    def list_worker_directories(self) -> set[str]:
        return set()


def _start_pool(stack: ExitStack) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(min(get_thread_count(), _MAX_CONCURRENT_TASKS))
    stack.callback(pool.shutdown, cancel_futures=True)
    return pool
