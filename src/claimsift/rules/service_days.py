"""The days of service of each line, in a table that can have both line and claim dates."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.column_names import normalize_name

NO_DAY = np.iinfo(np.int64).min

_LINE_START = r"(claim|clm)?line(start|from|service|1stexpns)(date|dt)"
_LINE_END = r"(claim|clm)?line(end|thru|to|lastexpns)(date|dt)"
_CLAIM_START = r"(claim|clm)(start|from)(date|dt)"
_CLAIM_END = r"(claim|clm)(end|thru|to)(date|dt)|.*(discharge|dschrg).*"


class DayColumns(NamedTuple):
    """The first of `starts` with a value is a line's first day. `end` has its own last day."""

    starts: tuple[str, ...]
    end: str | None


def find_day_columns(schema: ClaimSchema) -> DayColumns:
    """A line's own date precedes its claim's, whichever of the two is the service date field."""
    return _match_day_columns(schema.start_date, schema.end_date, tuple(schema.roles.date_columns))


def read_days(
    lines: pl.DataFrame | Mapping[str, pl.Series], schema: ClaimSchema, row_count: int
) -> np.ndarray:
    """Return each line's first day of service, counted from 1970, or `NO_DAY`."""
    days = np.full(row_count, NO_DAY)
    for name in find_day_columns(schema).starts:
        if name in lines:
            np.copyto(days, _convert_to_days(lines[name]), where=days == NO_DAY)
    return days


def count_span_days(lines: pl.DataFrame, schema: ClaimSchema, days: np.ndarray) -> np.ndarray:
    """Return the count of each line's days of service, given its first ones."""
    name = find_day_columns(schema).end
    if name is None or name not in lines:
        return np.ones(len(days), np.int64)
    last_days = _convert_to_days(lines[name])
    return np.where((days != NO_DAY) & (last_days > days), last_days - days + 1, 1)


@cache
def _match_day_columns(start: str | None, end: str | None, names: tuple[str, ...]) -> DayColumns:
    def match_names(pattern: str) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, normalize_name(name))]

    starts = (*match_names(_LINE_START), *match_names(_CLAIM_START))
    if start in starts:
        return DayColumns(starts, next(iter(match_names(_LINE_END)), None))
    # The period of a claim or a stay says nothing about the days of one of its lines.
    return DayColumns((start,) if start else (), None if end in match_names(_CLAIM_END) else end)


def _convert_to_days(dates: pl.Series) -> np.ndarray:
    # An empty column can have any type.
    if not dates.dtype.is_temporal():
        return np.full(len(dates), NO_DAY)
    return dates.to_numpy().astype("M8[D]").view(np.int64)
