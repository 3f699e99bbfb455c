"""Decorators that compile Numba kernels. Every kernel releases the GIL and is cached on disk."""

import hashlib
import warnings
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import caching
from numba.core.runtime import rtsys


class _KernelCache(caching.FunctionCache):
    """Numba's disk cache, invalidated by a change to any source file of the package."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Numba stamps only the kernel's own file, and would keep a stale copy of its callees.
        self._cache_file = caching.IndexDataCacheFile(
            self.cache_path, self._impl.filename_base, _compute_source_stamp()
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's version imports the compiler and SciPy first: a fifth of a small scan's time.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        # Unpickling a corrupt file can raise any exception. None makes Numba compile the kernel.
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        # The kernel runs without its cache entry, for example on a full disk.
        with suppress(Exception):
            super().save_overload(signature, compile_result)


@cache
def _warn_no_cache_directory() -> None:
    warnings.warn(
        "No cache directory is writable, so every process compiles claimsift's kernels again. "
        "Set NUMBA_CACHE_DIR to a writable directory to keep them.",
        stacklevel=1,
    )


@cache
def _compute_source_stamp() -> bytes:
    paths = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _compile_kernel(function: Any, **options: Any) -> Any:
    dispatcher: Any = njit(**options)(function)
    try:
        dispatcher._cache = _KernelCache(function)
    # Numba raises this if NUMBA_CACHE_DIR, the package and the user's cache are all read-only.
    except RuntimeError:
        _warn_no_cache_directory()
    return dispatcher


# NumPy's error model makes division by zero return inf or NaN, which lets loops vectorize.
jit_kernel = partial(_compile_kernel, nogil=True, no_cfunc_wrapper=True, error_model="numpy")
# For kernels that allocate no array: without reference counting they run up to a third faster.
jit_no_alloc = partial(jit_kernel, _nrt=False)
# For a step of an inner loop, where passing the arrays would cost more than the computation.
jit_inline = partial(jit_no_alloc, forceinline=True)
