"""Returning unused memory to the operating system between two stages of a large job."""

import ctypes
import gc
import sys


def release_unused_memory() -> None:
    """Collect reference cycles, and trim the heap where the C library is glibc."""
    gc.collect()
    # Large arrays are mapped separately, so they cannot reuse the heap's free pages.
    if sys.platform == "linux" and (trim_heap := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim_heap(0)
