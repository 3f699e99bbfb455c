"""Dates written as a count of days, whose origin is Excel's, SAS's or Unix's."""

import numpy as np
import polars as pl

from claimsift.parsing.dates import SECONDS_PER_DAY

EXCEL_DAYS, SAS_DAYS, UNIX_DAYS = DAY_ORIGINS = ("excel-days", "sas-days", "unix-days")

# Excel's 1979 is SAS's 2039, so smaller numbers are not Excel's dates of service.
MIN_EXCEL_DAY = 29_000
# SAS's 2020 is Unix's 2030, so larger numbers are not Unix's.
MIN_EVIDENT_SAS_DAY = 21_915
# SAS counts a date with a time in seconds.
_SAS_SECONDS_RANGE = (MIN_EVIDENT_SAS_DAY * SECONDS_PER_DAY, MIN_EXCEL_DAY * SECONDS_PER_DAY)
_SAS_DAYS_TO_EPOCH = 3_653
_MIN_SERVICE_DAY = 3_000
_SAMPLE_ROWS = 1_000


def get_latest_number(cells: pl.Series) -> float | None:
    """Return the 90th percentile of a sample of `cells`, or None unless they are day counts."""
    if not (cells.dtype.is_numeric() or cells.dtype == pl.String):
        return None
    sample = cells.gather_every(len(cells) // _SAMPLE_ROWS + 1)
    numbers = sample.cast(pl.Float64, strict=False).to_numpy()
    numbers = numbers[numbers > _MIN_SERVICE_DAY]
    if len(numbers) <= sample.count() / 4:
        return None
    latest = float(np.quantile(numbers, 0.9, method="nearest"))
    if _SAS_SECONDS_RANGE[0] <= latest < _SAS_SECONDS_RANGE[1]:
        return latest / SECONDS_PER_DAY
    return latest if latest < 100_000 else None


def convert_day_numbers(numbers: np.ndarray, origin: str) -> np.ndarray:
    """Return seconds since 1970 for SAS's or Unix's `numbers`, and NaN for any other number."""
    seconds = np.where(
        (numbers > -MIN_EXCEL_DAY) & (numbers < MIN_EXCEL_DAY), numbers * SECONDS_PER_DAY, np.nan
    )
    if origin == UNIX_DAYS:
        return seconds.round()
    seconds = np.where((numbers >= 1e8) & (numbers < 1e10), numbers, seconds)
    return seconds.round() - _SAS_DAYS_TO_EPOCH * SECONDS_PER_DAY
