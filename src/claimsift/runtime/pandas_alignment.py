"""Matching the rows of pandas arguments by index label. pandas is optional."""

from typing import Any

import numpy as np

from claimsift.errors import InputError


def is_pandas(value: object) -> bool:
    """Return whether `value` is a pandas DataFrame or Series."""
    return hasattr(value, "iloc")


def align_rows(series: Any, frame: Any) -> Any:
    """Return the values of `series` in the order of the rows of `frame`, if both are pandas.

    They are matched by index label. If that fails and either has the default index, which
    identifies no row, they are matched by position.
    """
    if not (is_pandas(series) and is_pandas(frame)) or series.index.equals(frame.index):
        return series
    is_comparable = series.index.is_unique and series.index.nlevels == frame.index.nlevels
    if is_comparable and frame.index.isin(series.index).all():
        return series.reindex(frame.index)
    if has_default_index(series) or has_default_index(frame):
        return series
    raise InputError(
        "The Series must have each index label of the frame exactly once. To match their rows by "
        "position, pass `series.to_numpy()`."
    )


def has_default_index(value: Any) -> bool:
    return np.array_equal(value.index, np.arange(len(value)))
