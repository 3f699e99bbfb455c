import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from claimsift.runtime.parallel import (
    get_thread_count,
    prefetch_iterator,
    run_parallel,
    run_pipeline,
    run_ranges,
)

TIMEOUT_SECONDS = 30  # Reached only by a failing test.


def run_barrier_tasks(n_threads):
    """Raise BrokenBarrierError unless `n_threads` tasks run concurrently."""
    barrier = threading.Barrier(n_threads, timeout=TIMEOUT_SECONDS)
    return sorted(run_parallel([barrier.wait] * n_threads, n_threads))


def test_n_jobs_takes_precedence_over_environment_variable(monkeypatch):
    monkeypatch.setenv("CLAIMSIFT_THREADS", "7")
    assert (get_thread_count(3), get_thread_count(None), get_thread_count(-1)) == (3, 7, 7)


@pytest.mark.parametrize("setting", ["", "0", "-2", "many"])
def test_invalid_thread_setting_falls_back_to_core_count(monkeypatch, setting):
    monkeypatch.delenv("CLAIMSIFT_THREADS", raising=False)
    core_count = get_thread_count()
    monkeypatch.setenv("CLAIMSIFT_THREADS", setting)
    assert get_thread_count() == core_count


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
@pytest.mark.parametrize("n_tasks", [0, 1, 50])
def test_results_are_in_task_order(n_jobs, n_tasks):
    assert run_parallel([partial(int, n) for n in range(n_tasks)], n_jobs) == list(range(n_tasks))


def test_tasks_run_concurrently():
    assert run_barrier_tasks(3) == [0, 1, 2]


@pytest.mark.parametrize("caller_fails", [True, False])
def test_exception_is_raised_after_running_tasks_complete(caller_fails):
    caller, barrier, completed = (
        threading.get_ident(),
        threading.Barrier(2, timeout=TIMEOUT_SECONDS),
        [],
    )

    def run_task():
        barrier.wait()
        if (threading.get_ident() == caller) == caller_fails:
            raise KeyError("broken")
        threading.Event().wait(0.05)
        completed.append(True)

    with pytest.raises(KeyError, match="broken"):
        run_parallel([run_task, run_task], 2)
    assert completed


def test_nested_calls_from_many_threads_do_not_deadlock():
    def count_leaf_tasks(depth):
        return sum(run_parallel([partial(count_leaf_tasks, depth - 1)] * 3, 2)) if depth else 1

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(count_leaf_tasks, [4] * 8, timeout=TIMEOUT_SECONDS)) == [81] * 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_forked_child_creates_a_new_thread_pool():
    run_barrier_tasks(2)
    child = multiprocessing.get_context("fork").Process(
        target=run_barrier_tasks, args=(2,), daemon=True
    )
    child.start()
    child.join(2 * TIMEOUT_SECONDS)
    assert child.exitcode == 0


@pytest.mark.parametrize("total", [0, 1, 19, 20, 1001])
def test_ranges_partition_the_total_and_respect_min_chunk_size(total):
    ranges = []
    run_ranges(lambda start, stop: ranges.append(range(start, stop)), total, 10, n_jobs=3)
    assert sorted(n for span in ranges for n in span) == list(range(total))
    assert len(ranges) == 1 or min(map(len, ranges)) >= 10


@pytest.mark.parametrize("n_jobs", [1, 4])
def test_pipeline_finishes_items_in_order_on_the_calling_thread(n_jobs):
    def prepare_item(item):
        threading.Event().wait(0.001 * (item % 3))
        return -item

    finished = []
    run_pipeline(
        prepare_item, lambda n: finished.append((n, threading.get_ident())), range(40), n_jobs
    )
    assert finished == [(-n, threading.get_ident()) for n in range(40)]


def test_pipeline_finishes_no_items_after_a_failure():
    finished = []
    with pytest.raises(ZeroDivisionError):
        run_pipeline(lambda n: n + 0 // (n - 5), finished.append, range(40), 3)
    assert finished == list(range(5))[: len(finished)]


@pytest.mark.parametrize("buffer_size", [1, 4, 60])
def test_prefetch_preserves_order_and_stops_on_context_exit(buffer_size):
    prepared = []

    def prepare_item(item):
        prepared.append(item)
        return item * item

    with prefetch_iterator(map(prepare_item, range(50)), buffer_size) as results:
        assert list(results) == [item * item for item in range(50)]
    assert prepared == list(range(50))
    prepared.clear()
    with prefetch_iterator(map(prepare_item, range(50)), buffer_size) as results:
        next(results)
    assert prepared == list(range(len(prepared)))
    assert 1 <= len(prepared) <= 1 + buffer_size
    assert not any("prefetch" in thread.name for thread in threading.enumerate())


def test_reserved_core_reduces_the_thread_count(monkeypatch):
    monkeypatch.setenv("CLAIMSIFT_THREADS", "3")

    def count_ranges():
        starts = []
        run_ranges(lambda start, stop: starts.append(start), 600, 1)
        return len(starts)

    with prefetch_iterator(iter(range(5)), 1, reserves_core=True):
        assert count_ranges() == 2
    assert count_ranges() == 3
