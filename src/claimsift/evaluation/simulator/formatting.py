"""Conversion of the simulators' integer arrays to text and date columns."""

from datetime import date

import numpy as np
import polars as pl


def decode_categories(categories: list[str], indices: np.ndarray) -> pl.Series:
    """Return the category at each index, or null for index -1."""
    return pl.Series([None, *categories], dtype=pl.String).gather(indices.astype(np.int64) + 1)


def format_ids(prefix: str, numbers: np.ndarray, width: int) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String).str.zfill(width)


def convert_to_dates(days: np.ndarray, start_date: date) -> pl.Series:
    """Convert days since `start_date` to dates. An infinite value becomes null."""
    epoch_days = pl.Series(days + (start_date - date(1970, 1, 1)).days)
    return epoch_days.cast(pl.Int32, strict=False).cast(pl.Date)
