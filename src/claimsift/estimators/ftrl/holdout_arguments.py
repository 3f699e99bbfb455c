"""The `groups` and `times` of `FTRLFMClassifier.fit_until_mature`, as arrays for the split."""

from typing import Any

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.estimators.ftrl.holdout import ENTITY_STRIDE


def encode_groups(groups: Any, row_count: int) -> np.ndarray:
    """Return a uint64 code for each row's group, or 0 if it is missing or `groups` is None."""
    if groups is None:
        return np.zeros(row_count, np.uint64)
    ranks = _to_series("groups", groups, row_count).rank("dense")
    if (group_count := ranks.drop_nulls().n_unique()) < ENTITY_STRIDE:
        raise InputError(f"`groups` needs {ENTITY_STRIDE} distinct values, got {group_count}.")
    # The split gives each row without a group its index as a code.
    return (ranks.cast(pl.UInt64) + row_count).fill_null(0).to_numpy()


def encode_times(times: Any, row_count: int) -> np.ndarray:
    """Return the float64 rank of each row's time, or NaN if it is missing."""
    if times is None:
        return np.zeros(row_count)
    series = _to_series("times", times, row_count)
    if not (series.dtype.is_numeric() or series.dtype.is_temporal()):
        raise InputError(f"`times` must hold numbers or dates, got {series.dtype}.")
    return series.rank("dense").cast(pl.Float64).to_numpy()


def _to_series(name: str, values: Any, row_count: int) -> pl.Series:
    if (shape := np.shape(values)) != (row_count,):
        raise InputError(f"`{name}` must have shape ({row_count},), got {shape}.")
    array = np.asarray(values, object if isinstance(values, list) else None)
    series = pl.Series(array.tolist() if array.dtype == object else array, strict=False)
    return series.fill_nan(None) if series.dtype.is_float() else series
