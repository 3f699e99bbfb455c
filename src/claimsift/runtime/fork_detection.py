"""Detection of a forked process in which Polars would wait forever for its parent's threads."""

import os
import re
from contextlib import suppress
from pathlib import Path

from claimsift.errors import ClaimsiftError

# Polars starts these on its first parallel operation, and does not restart them after a fork.
_POLARS_THREAD_NAME = re.compile(rb"polars-\d|async-executor")

_is_polars_pool_started = False
_is_polars_pool_lost = False


def check_polars_pool() -> None:
    """Raise if this process was forked from one in which Polars had started its thread pool."""
    if _is_polars_pool_lost:
        raise ClaimsiftError(
            "This process was forked after Polars started its thread pool, which does not survive "
            "a fork, so the call would hang. Use the multiprocessing start method 'spawn' or "
            "'forkserver', or fork after Detector.load and before any other use of Polars."
        )


def register_fork_handlers() -> None:
    """Track forks from now on. Only Linux lists thread names, so elsewhere nothing is detected."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_detect_polars_pool, after_in_child=_mark_polars_pool_lost)


def _detect_polars_pool() -> None:
    global _is_polars_pool_started
    for path in Path("/proc/self/task").glob("*/comm"):
        # A thread can exit between the listing and the read.
        with suppress(OSError):
            _is_polars_pool_started |= bool(_POLARS_THREAD_NAME.match(path.read_bytes()))


def _mark_polars_pool_lost() -> None:
    global _is_polars_pool_lost
    _is_polars_pool_lost = _is_polars_pool_started
