"""Conversion of arrays to the memory layout that the kernels are compiled for."""

import numpy as np
from numpy.typing import DTypeLike


def as_kernel_array(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return `array` C-contiguous and writable: any other layout would compile a kernel again."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()
