"""Finding the row of a lookup table that is in force on a date, among spans or snapshots."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from claimsift.parsing.dates import SECONDS_PER_DAY, parse_dates, to_datetime_column
from claimsift.parsing.placeholders import is_missing_date, mask_placeholder_dates
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.format_resolution import ParseOptions, parse_columns
from claimsift.schema.period_columns import find_span_columns, is_snapshot_name, is_start_name
from claimsift.schema.roles import Role, Roles

# The day number of an open end, beyond the year 9999. Its negative is that of an open start.
_OPEN_DAY = 1 << 22
# A table describes the days on which this fraction of its peak count of spans is in force.
_MIN_ACTIVE_FRACTION = 0.25
_SAMPLE_VALUES = 200
_YEAR, _MONTH = r"^(19|20)\d\d$", r"^(19|20)\d\d[-/]?(0[1-9]|1[0-2])$"


class PeriodIndex:
    """The rows of a table, sorted by key and period.

    `key_indices` numbers each row's key. `starts` and `ends` are inclusive day numbers, NaN if
    open. A snapshot is a span with an open end, which the next one supersedes.
    """

    def __init__(self, key_indices: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
        self._last_known_day = np.fmax.reduce(np.append(starts, ends), initial=-_OPEN_DAY)
        starts, ends = np.nan_to_num(starts, nan=-_OPEN_DAY), np.nan_to_num(ends, nan=_OPEN_DAY)
        # Of rows with equal periods, the first in the table sorts last, and so is selected.
        self._rows = np.lexsort((-np.arange(len(starts)), ends, starts, key_indices))
        self._keys, self._starts, self._ends = (a[self._rows] for a in (key_indices, starts, ends))
        self._sort_keys = _combine_keys(self._keys, self._starts)
        # For each position, the one with the latest end among its key's positions up to it.
        end_keys = _combine_keys(self._keys, self._ends)
        is_latest = end_keys == np.maximum.accumulate(end_keys)
        self._latest_ending = np.maximum.accumulate(np.arange(len(ends)) * is_latest)
        self._sorted_starts, self._sorted_ends = np.sort(starts), np.sort(ends)
        self._peak_count = self._count_active_spans(self._sorted_starts).max(initial=0)

    def find_rows(self, key_indices: np.ndarray, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each key's row in force, or else its nearest, and the distance to it in days.

        Where a day is NaN, the row is the key's latest.
        """
        days = np.nan_to_num(days, nan=_OPEN_DAY)
        stops = np.searchsorted(self._sort_keys, _combine_keys(key_indices, days), side="right")
        previous, following = (stops - 1).clip(min=0), stops.clip(max=len(self._rows) - 1)
        positions = np.stack([previous, self._latest_ending[previous], following])
        gaps = np.maximum(self._starts[positions] - days, days - self._ends[positions]).clip(min=0)
        gaps[self._keys[positions] != key_indices] = np.inf
        best = gaps.argmin(axis=0), np.arange(len(days))
        return self._rows[positions[best]], gaps[best]

    def is_described(self, days: np.ndarray, is_listed: np.ndarray) -> np.ndarray:
        """Return whether the table shows who is covered on each of `days`.

        A member who is not listed may have enrolled after the table's last date.
        """
        is_active = self._count_active_spans(days) >= _MIN_ACTIVE_FRACTION * self._peak_count
        return is_active & ~np.isnan(days) & (is_listed | (days <= self._last_known_day))

    def _count_active_spans(self, days: np.ndarray) -> np.ndarray:
        started_counts = np.searchsorted(self._sorted_starts, days, side="right")
        return started_counts - np.searchsorted(self._sorted_ends, days)


def find_period_columns(table: pl.DataFrame, key: str) -> list[str]:
    """Return a span's start and end column, or a snapshot's date column, or neither."""
    span = find_span_columns(table.columns)
    if span and all(_has_dates(table[name]) for name in span) and table[span[0]].count():
        return span
    names = [name for name in table.columns if is_snapshot_name(name) or is_start_name(name)]
    counts = {
        name: table.select(key, name).n_unique()
        for name in names
        if name != key and table[name].count() and _has_dates(table[name])
    }
    best = max(counts, key=counts.__getitem__, default=None)
    return [best] if best and counts[best] > table[key].n_unique() else []


def parse_days(
    cells: Sequence[pl.Series], formats: Mapping[str, str], options: ParseOptions
) -> tuple[list[np.ndarray], dict[str, str]]:
    """Return a table's date columns as day numbers, NaN if missing, and the formats detected."""
    columns = {column.name: _expand_years(column) for column in cells}
    roles = Roles(dict.fromkeys(columns, Role.DATE), formats)
    seconds, detected_formats = parse_columns(columns, roles, options)
    return list(map(convert_to_days, seconds)), detected_formats


def convert_to_days(seconds: np.ndarray) -> np.ndarray:
    return np.floor(mask_placeholder_dates(seconds) / SECONDS_PER_DAY)


def extend_to_period_ends(days: np.ndarray, cells: pl.Series) -> np.ndarray:
    """Move each of `days` whose cell is a month or a year to the last day of that period."""
    texts, days = to_text_column(cells), days.copy()
    for pattern, dtype in ((_MONTH, "M8[M]"), (_YEAR, "M8[Y]")):
        mask = texts.str.contains(pattern).fill_null(False).to_numpy() & ~np.isnan(days)
        periods = days[mask].astype(np.int64).view("M8[D]").astype(dtype).view(np.int64)
        days[mask] = (periods + 1).view(dtype).astype("M8[D]").view(np.int64) - 1
    return days


def format_spans(starts: np.ndarray, ends: np.ndarray) -> pl.Series:
    """Format each span as `from 2024-01-01 to 2024-06-30`, without an open start or end."""
    parts = [
        f"{word} " + to_datetime_column(word, days * SECONDS_PER_DAY).dt.to_string("%Y-%m-%d")
        for word, days in (("from", starts), ("to", ends))
    ]
    return pl.select(pl.concat_str(parts, separator=" ", ignore_nulls=True)).to_series()


def _combine_keys(key_indices: np.ndarray, days: np.ndarray) -> np.ndarray:
    return key_indices.astype(np.int64) * (4 * _OPEN_DAY) + days.astype(np.int64)


def _expand_years(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_temporal():
        return cells
    return to_text_column(cells).str.replace(_YEAR, "${0}-01-01")


def _has_dates(cells: pl.Series) -> bool:
    """Return whether most distinct values are dates. An empty column may have dates later."""
    sample = _expand_years(cells.drop_nulls().unique(maintain_order=True).head(_SAMPLE_VALUES))
    dates = parse_dates(sample)
    invalid = to_text_column(sample).filter(np.isnan(dates.first) & np.isnan(dates.second))
    return 2 * sum(not is_missing_date(text) for text in invalid.drop_nulls()) <= len(sample)
