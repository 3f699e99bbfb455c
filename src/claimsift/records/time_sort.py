"""Stable sorting of timestamps, with missing (NaN) timestamps last."""

import numpy as np

from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.runtime.jit import jit_no_alloc


def argsort_times(times: np.ndarray) -> np.ndarray:
    days = np.empty(len(times), np.uint16)
    # Day offsets fit in 16 bits, for which NumPy uses a radix sort that is several times faster.
    is_exact = _convert_to_day_offsets(times, np.nanmin(times, initial=np.inf), days)
    return np.argsort(days if is_exact else times, kind="stable")


@jit_no_alloc
def _convert_to_day_offsets(times: np.ndarray, min_time: float, days: np.ndarray) -> bool:
    """Fill `days`; return False unless every offset from `min_time` is whole days within uint16."""
    for row in range(len(times)):
        day = (times[row] - min_time) / SECONDS_PER_DAY
        if not (day <= 65_535 and day == np.floor(day)):
            return False
        days[row] = day
    return True
