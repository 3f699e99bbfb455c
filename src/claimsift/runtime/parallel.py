"""One thread pool for the kernels, which release the GIL.

Numba's own `parallel=True` is not safe after a fork or from several threads; this pool is.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice, pairwise
from typing import Any

# The executors of `prefetch_iterator` that currently occupy a core each.
_core_reservations: set[ThreadPoolExecutor] = set()


def get_thread_count(n_jobs: int | None = None) -> int:
    """Return `n_jobs` if positive, else CLAIMSIFT_THREADS, else the count of usable cores."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    setting = os.environ.get("CLAIMSIFT_THREADS", "")
    return int(setting) if setting.isdecimal() and int(setting) > 0 else _get_core_count()


def run_parallel[T](tasks: Sequence[Callable[[], T]], n_jobs: int | None = None) -> list[T]:
    """Run independent tasks concurrently and return their results in task order."""
    thread_count = _get_available_thread_count(n_jobs) if len(tasks) > 1 else 1
    if thread_count == 1:
        return [task() for task in tasks]
    results: list[Any] = [None] * len(tasks)
    queue = deque(enumerate(tasks))

    def run_tasks() -> None:
        for index, task in _drain_queue(queue):
            results[index] = task()

    _run_workers(run_tasks, run_tasks, thread_count, queue)
    return results


def run_ranges(
    process_range: Callable[[int, int], object],
    total: int,
    min_chunk_size: int,
    n_jobs: int | None = None,
) -> None:
    """Call `process_range(start, stop)` on a partition of `range(total)`, one range per thread.

    If there are several ranges, each has at least `min_chunk_size` elements.
    """
    if total < 2 * min_chunk_size:
        process_range(0, total)
        return
    range_count = min(_get_available_thread_count(n_jobs), total // min_chunk_size)
    boundaries = [total * index // range_count for index in range(range_count + 1)]
    run_parallel(
        [partial(process_range, start, stop) for start, stop in pairwise(boundaries)], n_jobs
    )


def run_pipeline[T, U](
    prepare: Callable[[T], U],
    finish: Callable[[U], object],
    items: Sequence[T],
    n_jobs: int | None = None,
) -> None:
    """Call `finish(prepare(item))` for each item.

    `prepare` runs on any thread. `finish` runs on the calling thread, in item order.
    """
    queue = deque(enumerate(items))
    prepared: dict[int, U] = {}
    finished_count = 0

    def finish_prepared_items() -> None:
        nonlocal finished_count
        while finished_count in prepared:
            finish(prepared.pop(finished_count))
            finished_count += 1

    def run_on_caller() -> None:
        for index, item in _drain_queue(queue):
            prepared[index] = prepare(item)
            finish_prepared_items()

    def run_on_pool() -> None:
        for index, item in _drain_queue(queue):
            prepared[index] = prepare(item)

    thread_count = _get_available_thread_count(n_jobs) if len(items) > 1 else 1
    _run_workers(run_on_caller, run_on_pool, thread_count, queue)
    finish_prepared_items()


@contextmanager
def prefetch_iterator[T](
    items: Iterator[T], buffer_size: int, reserves_core: bool = False
) -> Iterator[Iterator[T]]:
    """Provide an iterator over `items` that a background thread advances up to `buffer_size` ahead.

    The thread has stopped when the context exits. Set `reserves_core` if producing the items is
    CPU-bound: calls without `n_jobs` then use one thread fewer inside the context, because
    scheduling tasks on an occupied core only adds overhead.
    """
    if not buffer_size or get_thread_count() == 1:
        yield items
        return
    executor = ThreadPoolExecutor(1, thread_name_prefix="claimsift-prefetch")

    def iterate_results() -> Iterator[T]:
        pending = deque(executor.submit(list, islice(items, 1)) for _ in range(buffer_size))
        while next_items := pending.popleft().result():
            pending.append(executor.submit(list, islice(items, 1)))
            yield next_items.pop()

    if reserves_core:
        _core_reservations.add(executor)
    try:
        yield iterate_results()
    finally:
        _core_reservations.discard(executor)
        executor.shutdown(cancel_futures=True)


def _get_available_thread_count(n_jobs: int | None) -> int:
    return (
        get_thread_count(n_jobs) if n_jobs else max(get_thread_count() - len(_core_reservations), 1)
    )


def _drain_queue[T](queue: deque[T]) -> Iterator[T]:
    while True:
        try:
            item = queue.popleft()
        except IndexError:
            return
        yield item


def _run_workers(
    run_on_caller: Callable[[], None],
    run_on_pool: Callable[[], None],
    thread_count: int,
    queue: deque[Any],
) -> None:
    """Process `queue` on the calling thread and on the pool. No worker outlives the call.

    A pool task that has not started is canceled, never awaited, so nested calls cannot deadlock.
    """
    futures = [
        _get_pool(thread_count - 1).submit(run_on_pool)
        for _ in range(min(thread_count, len(queue)) - 1)
    ]
    try:
        run_on_caller()
    finally:
        queue.clear()
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in errors:
        if error is not None:
            raise error


@cache
def _get_core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, thread_name_prefix="claimsift-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
    os.register_at_fork(after_in_child=_core_reservations.clear)
