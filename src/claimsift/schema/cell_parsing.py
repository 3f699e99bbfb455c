"""Parsing the cells of a number or date column by its role, its name and its format."""

import re
from datetime import date
from functools import lru_cache, partial
from math import nan

import numpy as np
import polars as pl

from claimsift.parsing import placeholders
from claimsift.parsing.dates import MAX_TIMESTAMP, SECONDS_PER_DAY, parse_date, parse_dates
from claimsift.parsing.day_numbers import (
    EXCEL_DAYS,
    MIN_EXCEL_DAY,
    SAS_DAYS,
    UNIX_DAYS,
    convert_day_numbers,
)
from claimsift.parsing.numbers import (
    ParseCandidates,
    is_blank,
    parse_number,
    parse_numbers,
    parse_remaining_cells,
)
from claimsift.parsing.overpunch import OVERPUNCH_FORMAT, parse_overpunch
from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name, get_name_stem
from claimsift.schema.roles import SECONDS_FORMAT, Role, Roles

_BOOLEAN_WORDS = ("true", "false")
_MIN_EXCEL_TIMESTAMP = parse_date(MIN_EXCEL_DAY)[0]
# A birth may shortly follow the start of a stay.
_MAX_BIRTH_DELAY = 31 * SECONDS_PER_DAY
# For a record without a time. A constant, so that a file reads the same in later years.
_DEFAULT_RECORD_TIME = parse_date("2030-01-01")[0]
# From 20YY back to 19YY. The day count differs only before March 2000.
_CENTURY_SECONDS = 36_525 * SECONDS_PER_DAY


def parse_cell_candidates(
    value: object, role: Role, column_format: str | None
) -> tuple[float, float]:
    """Return the two candidates of one cell, as `parse_date` and `parse_number` do."""
    if role in (Role.AMOUNT, Role.NUMBER):
        return _parse_number_cell(value, role, column_format == OVERPUNCH_FORMAT)
    if column_format == SECONDS_FORMAT and not hasattr(value, "year"):
        seconds = parse_number(value)[0]
        return (round(seconds * 1e6) / 1e6 if 0 <= seconds <= MAX_TIMESTAMP else nan,) * 2
    if column_format in (SAS_DAYS, UNIX_DAYS):
        seconds = convert_day_numbers(np.array(parse_number(value)[0]), column_format).item()
        if seconds == seconds:
            return seconds, seconds
    first, second = parse_date(value)
    is_early = first < _MIN_EXCEL_TIMESTAMP and role is Role.TIME and column_format != EXCEL_DAYS
    # A small day number has an unknown origin.
    return (nan, nan) if is_early and parse_number(value)[0] < MIN_EXCEL_DAY else (first, second)


@lru_cache(maxsize=8192)
def parse_plain_date(cell: str | date, role: Role, column_format: str | None) -> float:
    """Return the timestamp of `cell`, or NaN if it is invalid, ambiguous or a placeholder."""
    first, second = parse_cell_candidates(cell, role, column_format)
    return first if first == second and not placeholders.is_placeholder_timestamp(first) else nan


def parse_column_candidates(
    cells: pl.Series, role: Role, column_format: str | None
) -> ParseCandidates:
    """Apply `parse_cell_candidates` to a column. Only exceptional cells are parsed one by one."""
    if role in (Role.AMOUNT, Role.NUMBER):
        candidates = parse_numbers(cells)
        if cells.dtype not in (pl.String, pl.Boolean):
            return candidates
        mask = np.full(len(cells), column_format == OVERPUNCH_FORMAT)
        if role is Role.AMOUNT:
            mask |= np.isnan(candidates.first) & np.isnan(candidates.second)
            rows = np.flatnonzero((candidates.first == 0) | (candidates.first == 1))
            texts = cells.gather(rows).cast(pl.String)
            mask[rows] |= texts.str.contains_any(["e", "E"]).to_numpy()  # true or false
    elif cells.dtype.is_temporal():
        return parse_dates(cells)
    elif column_format == SECONDS_FORMAT:
        seconds = parse_numbers(cells).first
        is_valid = (seconds >= 0) & (seconds <= MAX_TIMESTAMP)
        seconds = np.where(is_valid, np.round(seconds * 1e6) / 1e6, nan)
        return ParseCandidates(seconds, seconds)
    else:
        candidates = parse_dates(cells)
        if column_format in (SAS_DAYS, UNIX_DAYS):
            mask = np.ones(len(cells), bool)
        else:
            mask = (candidates.first < _MIN_EXCEL_TIMESTAMP) & (role is Role.TIME)
    if not mask.any():
        return candidates
    parse_value = partial(parse_cell_candidates, role=role, column_format=column_format)
    return parse_remaining_cells(candidates, cells, pl.Series(mask), parse_value)


def mask_placeholders(values: np.ndarray, column: str, roles: Roles) -> np.ndarray:
    """Return the parsed `values` of `column` with NaN for placeholders such as 9999-12-31."""
    if column in roles.date_columns:
        return placeholders.mask_placeholder_dates(values)
    return placeholders.mask_negative_nines(values, _get_min_nines(column, roles))


def is_placeholder_value(value: float, column: str, roles: Roles) -> bool:
    """Return whether `mask_placeholders` masks `value`."""
    if column in roles.date_columns:
        return placeholders.is_placeholder_timestamp(value)
    return value < 0 and placeholders.is_negative_nines(value, _get_min_nines(column, roles))


def is_missing_cell(text: str, column: str, roles: Roles) -> bool:
    """Return whether `text` stands for a missing value in a number or date column."""
    if column in roles.date_columns:
        return placeholders.is_missing_date(text)
    values = parse_cell_candidates(text, roles.by_column[column], roles.formats.get(column))
    return is_blank(text) or any(is_placeholder_value(value, column, roles) for value in values)


@lru_cache(maxsize=4096)
def is_birth_name(column: str) -> bool:
    return bool(re.search(r"birth|brth|born|dob$|^dob|出生|生日", get_name_stem(column)))


def correct_birth_century(seconds: float, cell: object, record_time: float) -> float:
    """Move a birth date with a two-digit year back a century if it follows `record_time`."""
    limit = record_time + _MAX_BIRTH_DELAY if record_time == record_time else _DEFAULT_RECORD_TIME
    if (
        seconds > limit
        and isinstance(cell, str)
        and not re.search(r"(?<![\d.])\d{4}|\.\d{4}\b", cell)
    ):
        return seconds - _CENTURY_SECONDS
    return seconds


def correct_birth_centuries(seconds: np.ndarray, cells: pl.Series, times: np.ndarray) -> np.ndarray:
    """Apply `correct_birth_century` to a column."""
    rows = np.flatnonzero(seconds > np.nan_to_num(times, nan=_DEFAULT_RECORD_TIME))
    if cells.dtype != pl.String or not len(rows):
        return seconds
    corrected = seconds.copy()
    corrected[rows] = list(
        map(correct_birth_century, seconds[rows], cells[rows], times[rows], strict=True)
    )
    return corrected


def _parse_number_cell(value: object, role: Role, is_overpunched: bool) -> tuple[float, float]:
    if role is Role.AMOUNT and isinstance(value, bool | np.bool_):
        return nan, nan
    if isinstance(value, str) and (role is Role.AMOUNT or is_overpunched):
        number = parse_overpunch(value, 2 * (role is Role.AMOUNT), is_overpunched)
        if number == number or value.strip().lower() in _BOOLEAN_WORDS:
            return number, number
    return parse_number(value)


def _get_min_nines(column: str, roles: Roles) -> int:
    """An age of -99 is a placeholder, but an amount of -99 or -999 may be a reversal."""
    if roles.by_column[column] is Role.AMOUNT:
        return 4
    return 2 if categorize_name(column) is ColumnNameCategory.NUMBER else 3
