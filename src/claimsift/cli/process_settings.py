"""Process-wide settings, which an application may change but a library must not."""

import atexit
import ctypes
import gc
import os
import signal
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def exit_on_termination() -> None:
    """Make SIGTERM and SIGHUP raise SystemExit, so that temporary files of records are deleted."""
    for name in ("SIGTERM", "SIGHUP"):
        # A signal that is ignored, as under nohup, stays ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))


def tune_process() -> None:
    """Tune the garbage collector, GIL and allocators. Call before importing NumPy or Polars."""
    # With the default thresholds, cycle collection during imports and at exit takes a third of a
    # small scan.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # A thread that returns from a kernel waits up to this many seconds for the GIL.
    sys.setswitchinterval(0.0002)
    # OpenBLAS otherwise keeps a core spinning for a tenth of a second as it loads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Huge pages, one allocator arena for all threads, and retaining freed memory between batches
    # avoid most of a large scan's page faults.
    os.environ.setdefault("POLARS_THP", "1")
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,dirty_decay_ms:3000")
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
