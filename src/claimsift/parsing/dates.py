"""Parsing of dates and times to seconds since 1970.

A time keeps its wall-clock value, whatever its zone: in UTC, an evening's service could move to
the next day.

A cell such as 03/04/2024 is ambiguous, so each parser returns two candidates: day first and month
first. `schema.format_resolution` selects one.
"""

import re
from datetime import date, datetime, timedelta
from functools import lru_cache
from math import nan

import numpy as np
import polars as pl

from claimsift.parsing.numbers import (
    ParseCandidates,
    normalize_text,
    parse_number,
    parse_remaining_cells,
)
from claimsift.parsing.string_conversion import to_text_column

SECONDS_PER_DAY = 86_400
EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = EPOCH.toordinal()
_EXCEL_DAYS_TO_EPOCH = 25_569
_MICROSECOND = timedelta(microseconds=1)
# A constant: a pivot relative to today would parse the same file differently in later years.
_MAX_TWO_DIGIT_YEAR = 2039
_MIN_TIMESTAMP = (datetime(1000, 1, 1) - EPOCH).total_seconds()
MAX_TIMESTAMP = (datetime(9999, 12, 31, 23, 59, 59) - EPOCH).total_seconds()

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}
_TIME_OF_DAY = re.compile(
    r"(?:[t:_]|, ++|(?<! ) ++|(?<=日))(?P<zh_meridiem>上午|下午)? *+"
    r"(?P<hour>\d\d?)[:时](?P<minute>\d\d?)"
    r"(?:[:分](?:(?P<second>\d\d?)(?:[.,](?P<fraction>\d+))?秒?)?)? *+(?P<meridiem>[ap]m)?"
    r" *+(?:z|utc|gmt)?(?:[-+]\d\d:?(?:\d\d)?)?$"
)
# Oracle's `31-JAN-24 12.00.00.000 AM` and Db2's `2024-01-31-12.00.00.000`.
_DOTTED_TIME = re.compile(r"^(\S{6,11})[ -](\d\d?)\.(\d\d)\.(\d\d)(?!\d)")
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?) ?[日号]?")
_YEAR_AND_MONTH = re.compile(r"(\d{4})[-/年](\d\d|\d(?=月))月?")
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d|9999)(\d\d)(\d\d)?(?:(\d\d)(\d\d)(\d\d))?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_COMPACT_YEAR_LAST = re.compile(r"(\d\d?)(\d\d)((?:19|20)\d\d|9999)")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY_THEN_MONTH_NAME = re.compile(
    _WEEKDAY + r"(\d\d?)(?:st|nd|rd|th)?[-/. ]*([a-z]{3,9})[-/., ]*(\d{4}|\d\d)"
)
_MONTH_NAME_THEN_DAY = re.compile(
    _WEEKDAY + r"([a-z]{3,9})[-/. ]*(\d\d?)(?:st|nd|rd|th)?[-/, ]+(\d{4}|\d\d)"
)


def parse_date(value: object) -> tuple[float, float]:
    """Return the day-first and month-first timestamps of a cell, each NaN if invalid."""
    if isinstance(value, str):
        return _parse_date_text(value) if len(value) < 100 else (nan, nan)
    if type(value) is date:
        seconds = (
            float((value.toordinal() - _EPOCH_ORDINAL) * SECONDS_PER_DAY)
            if value.year >= 1000
            else nan
        )
        return seconds, seconds
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, date) and value == value:  # pandas' NaT is a date too
        seconds = _to_timestamp(value)
        return seconds, seconds
    return _convert_number_to_timestamps(parse_number(value)[0])


def parse_dates(cells: pl.Series) -> ParseCandidates:
    """Apply `parse_date` to a column. Typed dates and ISO 8601 text are vectorized."""
    if cells.dtype in (pl.Date, pl.Datetime):
        if getattr(cells.dtype, "time_zone", None):
            cells = cells.dt.replace_time_zone(None)
        seconds = _to_timestamp_array(cells)
        return ParseCandidates(seconds, seconds)
    if cells.dtype.is_numeric():
        seconds = np.full(len(cells), nan)
    else:
        cells = to_text_column(cells)
        seconds = _to_timestamp_array(_parse_iso_column(cells))
    return parse_remaining_cells(
        ParseCandidates(seconds, seconds), cells, pl.Series(np.isnan(seconds)), parse_date
    )


def format_day(epoch_days: float) -> str:
    """Return the ISO date of the day that is `epoch_days` after 1970-01-01, rounded down."""
    return str(np.datetime64(int(np.floor(epoch_days)), "D"))


def format_timestamp(seconds: float) -> str:
    """Format a timestamp as "YYYY-MM-DD hh:mm:ss", omitting the time at midnight."""
    return str(EPOCH + timedelta(seconds=seconds)).removesuffix(" 00:00:00")


def to_datetime_column(name: str, seconds: np.ndarray) -> pl.Series:
    """Convert seconds since 1970 to a datetime column, with null for NaN."""
    microseconds = pl.Series(name, np.round(seconds * 1e6), nan_to_null=True)
    return microseconds.cast(pl.Int64, strict=False).cast(pl.Datetime("us"))


def _parse_iso_column(texts: pl.Series) -> pl.Series:
    example = max(texts.head(100).drop_nulls(), key=len, default="")
    if len(example) <= 10:
        return texts.str.to_date("%Y-%m-%d", strict=False, cache=False)
    separator = "T" if example[10] == "T" else " "
    zone = "Z" if example.endswith("Z") else ""
    date_format = f"%Y-%m-%d{separator}%H:%M:%S{'%.f' if '.' in example else ''}{zone}"
    return texts.str.to_datetime(date_format, time_unit="us", strict=False, cache=False)


def _to_timestamp_array(datetimes: pl.Series) -> np.ndarray:
    seconds = datetimes.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6
    # Polars parses 03-04-24 as a date in the year 3.
    seconds[(seconds < _MIN_TIMESTAMP) | (seconds > MAX_TIMESTAMP)] = nan
    return seconds


def _to_timestamp(value: date) -> float:
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    if value.year < 1000:
        return nan
    elapsed = value.replace(tzinfo=None) - EPOCH
    return min(elapsed // _MICROSECOND / 1e6, MAX_TIMESTAMP)


@lru_cache(maxsize=8192)
def _parse_date_text(text: str) -> tuple[float, float]:
    text = _DOTTED_TIME.sub(r"\1 \2:\3:\4", normalize_text(text))
    time_match = _TIME_OF_DAY.search(text)
    day = text[: time_match.start()].strip() if time_match else text
    if match := _YEAR_LAST.fullmatch(day):
        first_field, _, second_field, year = match.groups()
        day_first = _build_timestamp(year, second_field, first_field, time_match)
        month_first = _build_timestamp(year, first_field, second_field, time_match)
        return day_first, month_first
    if match := _YEAR_FIRST.fullmatch(day):
        seconds = _build_timestamp(match[1], match[2], match[3], time_match)
    elif match := _YEAR_AND_MONTH.fullmatch(day):
        seconds = _build_timestamp(match[1], match[2], "1", time_match)
    elif match := _DAY_THEN_MONTH_NAME.fullmatch(day):
        seconds = _build_timestamp(
            match[3], _MONTH_NUMBERS.get(match[2], "0"), match[1], time_match
        )
    elif match := _MONTH_NAME_THEN_DAY.fullmatch(day):
        seconds = _build_timestamp(
            match[3], _MONTH_NUMBERS.get(match[1], "0"), match[2], time_match
        )
    elif time_match and (match := _COMPACT_DATE.fullmatch(day)):
        seconds = _build_timestamp(match[1], match[2], match[3] or "0", time_match)
    elif re.fullmatch(r"0\d{5}", text):
        seconds = nan  # 013124 is no serial number, and its field order is unknown.
    else:
        with_point, with_comma = parse_number(text)
        return _convert_number_to_timestamps(with_point if with_point == with_point else with_comma)
    return seconds, seconds


def _build_timestamp(year: str, month: str, day: str, time_match: re.Match[str] | None) -> float:
    full_year = int(year)
    if len(year) == 2:
        full_year += 2000 if 2000 + full_year <= _MAX_TWO_DIGIT_YEAR else 1900
    try:
        value = datetime(full_year, int(month), int(day))
        return _to_timestamp(_apply_time_of_day(value, time_match) if time_match else value)
    except ValueError, OverflowError:
        return nan


def _apply_time_of_day(day: datetime, time_match: re.Match[str]) -> datetime:
    fields = time_match.groupdict("0")
    hour = int(fields["hour"])
    if meridiem := time_match["zh_meridiem"] or time_match["meridiem"]:
        hour = hour % 12 + 12 * (meridiem in ("pm", "下午"))
    microsecond = int(fields["fraction"].ljust(6, "0")[:6])
    return day.replace(
        hour=hour,
        minute=int(fields["minute"]),
        second=int(fields["second"]),
        microsecond=microsecond,
    )


def _convert_number_to_timestamps(number: float) -> tuple[float, float]:
    """Return both candidates of DDMMYYYY or MMDDYYYY, which may have lost a leading zero."""
    seconds = _convert_number_to_timestamp(number)
    is_unparsed_integer = seconds != seconds and number.is_integer()
    if is_unparsed_integer and (match := _COMPACT_YEAR_LAST.fullmatch(f"{number:.0f}")):
        first_field, second_field, year = match.groups()
        day_first = _build_timestamp(year, second_field, first_field, None)
        return day_first, _build_timestamp(year, first_field, second_field, None)
    return seconds, seconds


def _convert_number_to_timestamp(number: float) -> float:
    """Convert an Excel serial, YYYYMM[DD[hhmmss]], or seconds or milliseconds since 1970."""
    if 1900 <= number <= 2100 and number.is_integer():
        return nan  # A year, not a day of 1905.
    if 366 < number < 100_000:
        return float(round((number - _EXCEL_DAYS_TO_EPOCH) * SECONDS_PER_DAY))
    digits = f"{number:.0f}"
    if (
        len(digits) in (6, 8, 14)
        and number.is_integer()
        and (match := _COMPACT_DATE.fullmatch(digits))
    ):
        year, month, day, hour, minute, second = match.groups("")
        time_seconds = int(hour or 0) * 3600 + int(minute or 0) * 60 + int(second or 0)
        return min(_build_timestamp(year, month, day or "1", None) + time_seconds, MAX_TIMESTAMP)
    if 1e8 <= number < 1e10:
        return round(number * 1e6) / 1e6
    return round(number * 1e3) / 1e6 if 1e11 <= number < 1e13 else nan
