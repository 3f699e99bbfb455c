"""Running stages on a Dask cluster, which repeats whatever a lost worker held."""

import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

lazy import dask
lazy from distributed import Client, KilledWorker, LocalCluster, as_completed, futures_of
lazy from distributed.client import FutureCancelledError

from claimsift.backfill.locations import Location
from claimsift.backfill.runners import ReportProgress, Runner
from claimsift.backfill.shuffle import Shuffle
from claimsift.errors import ClaimsiftError
from claimsift.runtime.parallel import get_thread_count
lazy from claimsift.backfill.local_tls import ErrorQueueClearingSecurity

LOCAL_ADDRESS = "local"
CONNECT_TIMEOUT_SECONDS = 30

_LOOPBACK_HOST = "127.0.0.1"
# Expose no HTTP routes to the machine's other users, and use one thread per worker process.
_LOCAL_CLUSTER_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.environ": {"CLAIMSIFT_THREADS": "1"},
}


class ClusterError(ClaimsiftError):
    """The cluster cannot be reached or cannot run the tasks."""


@contextmanager
def open_dask_runner(address: str, shared_directories: Sequence[Location]) -> Iterator[Runner]:
    """Yield a runner for the scheduler at `address`, or for a new cluster if that is "local".

    Every worker must have access to `shared_directories` at the same paths.
    """
    if not (find_spec("distributed") and find_spec("cryptography")):
        raise ClusterError(
            "--cluster needs Dask, from the extra claimsift[cluster]. Install it with: "
            "pip install distributed cryptography"
        )
    with ExitStack() as stack:
        client = (
            _start_local_cluster(stack)
            if address == LOCAL_ADDRESS
            else _connect_to_scheduler(stack, address)
        )
        _check_workers(client, [path.resolve() for path in shared_directories])
        yield ClusterRunner(client, is_local=address == LOCAL_ADDRESS)


def _start_local_cluster(stack: ExitStack) -> Any:
    # Any client of a scheduler can run code on it, so this one requires a temporary TLS key.
    # Create it first: that loads Dask's defaults, which restoring the config would remove.
    security = ErrorQueueClearingSecurity.temporary()
    stack.enter_context(dask.config.set(_LOCAL_CLUSTER_CONFIG))
    with _block_interrupts():
        cluster = stack.enter_context(
            LocalCluster(
                n_workers=get_thread_count(),
                threads_per_worker=1,
                host=_LOOPBACK_HOST,
                dashboard_address=f"{_LOOPBACK_HOST}:0",
                worker_dashboard_address=f"{_LOOPBACK_HOST}:0",
                scheduler_kwargs={"dashboard": False},
                security=security,
                # Dask cannot free a task's memory; a limit would only pause or kill the worker.
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        )
    return stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """Block SIGINT in this thread, and permanently in the threads and processes that it starts.

    Ctrl-C signals the whole process group, and each worker would print a traceback.
    """
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def _connect_to_scheduler(stack: ExitStack, address: str) -> Any:
    try:
        client = stack.enter_context(
            Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        )
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {address} ({error}). --cluster takes `local` or an "
            "address such as tcp://scheduler:8786."
        ) from None
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
    except TimeoutError:
        raise ClusterError(f"The scheduler at {address} has no workers.") from None
    return client


def _check_workers(client: Any, shared_directories: Sequence[Location]) -> None:
    expected_version = version("claimsift")
    for worker, worker_version in client.run(version, "claimsift", on_error="return").items():
        if worker_version != expected_version:
            raise ClusterError(
                f"The worker {worker} needs claimsift {expected_version}, as installed here."
            )
    for path in shared_directories:
        for worker, is_visible in client.run(type(path).is_dir, path, on_error="return").items():
            if is_visible is not True:
                raise ClusterError(
                    f"The worker {worker} cannot see {path}. Every worker needs the input and "
                    "the output: as S3 URLs that its AWS_* variables give access to, or at the "
                    "same paths as the same user."
                )


class ClusterRunner:
    def __init__(self, client: Any, is_local: bool) -> None:
        self.client, self._is_local = client, is_local

    def run_tasks(self, tasks: Sequence[Callable[[], None]], report: ReportProgress) -> None:
        self._wait_for_futures(self.client.map(_call_capturing_error, tasks, pure=False), report)

    def run_shuffle(self, shuffle: Shuffle, report: ReportProgress) -> None:
        self._wait_for_futures(futures_of(self.client.persist(shuffle.build_graph("p2p"))), report)

    def list_worker_directories(self) -> set[str]:
        if self._is_local:
            return set()
        workers = self.client.scheduler_info(n_workers=-1).get("workers", {}).values()
        return {f"{worker['host']}:{worker['local_directory']}" for worker in workers}

    def _wait_for_futures(self, futures: list[Any], report: ReportProgress) -> None:
        try:
            results = as_completed(futures, loop=self.client.loop)
            for completed_count, future in enumerate(results, start=1):
                if isinstance(result := future.result(), Exception):
                    raise result
                report(completed_count / len(futures))
        except KilledWorker:
            raise ClusterError(
                "One task has killed several workers in a row, most likely for lack of memory. "
                "Give each worker more, and run the same command again to resume."
            ) from None
        except FutureCancelledError:
            raise ClusterError(
                "The scheduler is gone. Run the same command again to resume."
            ) from None
        finally:
            # Cancel the tasks that are still pending after an error.
            for future in futures:
                future.release()


def _call_capturing_error(task: Callable[[], None]) -> Exception | None:
    """Return errors whose messages may quote records, because Dask logs what a task raises."""
    try:
        task()
    except (ClaimsiftError, OSError) as error:
        return error
    return None
