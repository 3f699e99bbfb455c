"""Conversion of values of any type to their text in a CSV file."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import polars as pl

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?")


def to_text(value: object) -> str:
    """Return the CSV text of `value`, or an empty string if it is None or NaN."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if type(value) is int:
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating | Decimal):
        number = float(value)
        if number != number:
            return ""
        return str(int(value)) if number.is_integer() else str(value)
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bytes):
        return value.hex()
    return str(value)


def to_text_column(series: pl.Series) -> pl.Series:
    """Apply `to_text` to a column; nulls stay null."""
    if series.dtype == pl.String:
        return series
    if series.dtype.is_integer() or series.dtype in (pl.Categorical, pl.Enum, pl.Boolean, pl.Null):
        return series.cast(pl.String)
    if series.dtype.is_nested() or series.dtype == pl.Object:
        return pl.Series(series.name, [to_text(v) or None for v in series.to_list()], pl.String)
    if series.dtype == pl.Float32:
        series = series.cast(pl.String).cast(pl.Float64)
    distinct = series.drop_nulls().unique()
    texts = pl.Series([to_text(value) or None for value in distinct.to_list()], dtype=pl.String)
    return series.replace_strict(distinct, texts, default=None, return_dtype=pl.String)
