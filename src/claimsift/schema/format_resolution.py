"""Resolution of ambiguous date orders and decimal marks, as in 03/04/2024 and 1.234.

In order of precedence, the format comes from an explicit option, the column's other cells, the
table's other columns, and the formats of earlier tables. If none resolves it, `AmbiguousCellError`
is raised, because a wrong guess would corrupt values silently.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.parsing.day_numbers import (
    DAY_ORIGINS,
    MIN_EVIDENT_SAS_DAY,
    MIN_EXCEL_DAY,
    SAS_DAYS,
    get_latest_number,
)
from claimsift.parsing.numbers import ParseCandidates
from claimsift.parsing.overpunch import OVERPUNCH_FORMAT, is_overpunched
from claimsift.parsing.string_conversion import to_text_column
from claimsift.runtime.parallel import run_parallel
from claimsift.schema.cell_parsing import (
    correct_birth_centuries,
    is_birth_name,
    parse_cell_candidates,
    parse_column_candidates,
)
from claimsift.schema.column_names import quote_text
from claimsift.schema.name_heuristics import get_time_rank
from claimsift.schema.roles import DATE_ORDERS, DECIMAL_MARKS, SECONDS_FORMAT, Role, Roles

# Within both limits, cells in the other format are treated as typos, not as a second format.
_MAX_MINORITY_FRACTION, _MAX_MINORITY_COUNT = 0.1, 2
_MIN_PARALLEL_ROWS = 20_000
_SAMPLE_ROWS = 500

_ORDER_ADVICE = (
    "could be day first or month first. Settle it with --dates day-first or "
    "--dates month-first (in Python, pass dates as dates)"
)
_MIXED_ORDER_ADVICE = (
    "could be day first or month first, and the column has dates in both orders. Write them in "
    "one order, or read every such cell with --dates day-first or --dates month-first"
)
_DECIMAL_ADVICE = (
    "could have a decimal point or a decimal comma. Settle it with --decimal . or "
    "--decimal , (in Python, pass numbers as numbers)"
)
_ORIGIN_ADVICE = (
    "could count days from 1960, 1970 or 1900. Settle it with --dates sas-days, "
    "--dates unix-days or --dates excel-days (in Python, pass dates as dates)"
)


@dataclass(frozen=True)
class ParseOptions:
    """The user's date format and decimal mark, and the mark to assume if none is detected.

    `date_orders` has the order of single columns, which overrides `dates`.
    """

    dates: str | None = None
    decimal: str | None = None
    default_decimal: str | None = "."
    date_orders: Mapping[str, str] = field(default_factory=dict)


class AmbiguousCellError(InputError):
    """A cell has several valid values. `advice` says which, and how to select one."""

    def __init__(self, column: str, row: int, text: str, advice: str) -> None:
        super().__init__(f"Column {quote_text(column)}: {quote_text(text)} {advice}.")
        self.column, self.row, self.advice = column, row, advice


def parse_cell(value: object, row: int, column: str, roles: Roles) -> float:
    """Parse one cell of a numeric column with `roles.formats`. `row` is for error reporting."""
    first, second = parse_cell_candidates(value, roles.by_column[column], roles.formats.get(column))
    if first == second or second != second:
        return first
    if first != first:
        return second
    possible_formats = _get_possible_formats(column, roles)
    column_format = _find_format(column, possible_formats, roles.formats)
    if column_format is None and column in roles.date_columns:
        raise AmbiguousCellError(column, row, str(value), _ORDER_ADVICE)
    return second if column_format == possible_formats[1] else first


def parse_columns(
    cells: Mapping[str, pl.Series], roles: Roles, options: ParseOptions
) -> tuple[list[np.ndarray], dict[str, str]]:
    """Return each column as a float64 array, and `roles.formats` updated from these columns."""
    formats, error = _detect_encodings(cells, roles, options)
    if error:
        raise error
    candidates_by_column = _parse_all_candidates(cells, roles, formats)
    detected_formats, mixed_columns = _vote_on_formats(candidates_by_column, roles)
    formats, columns = formats | detected_formats, []
    date_order = options.dates if options.dates in DATE_ORDERS else None
    for name, candidates in candidates_by_column.items():
        if candidates.first is candidates.second:
            columns.append(candidates.first)
            continue
        is_date, possible_formats = name in roles.date_columns, _get_possible_formats(name, roles)
        column_format = options.date_orders.get(name, date_order) if is_date else options.decimal
        if column_format is None and name not in mixed_columns:
            detected = _find_format(name, possible_formats, detected_formats)
            column_format = detected or _find_format(name, possible_formats, roles.formats)
        ambiguous_rows = np.flatnonzero(
            (candidates.first < candidates.second) | (candidates.first > candidates.second)
        )
        if len(ambiguous_rows):
            if (
                column_format is None
                and not is_date
                and not _may_be_grouped(to_text_column(cells[name]), ambiguous_rows)
            ):
                column_format = options.default_decimal
            if column_format is None:
                row = int(ambiguous_rows[0])
                date_advice = _MIXED_ORDER_ADVICE if name in mixed_columns else _ORDER_ADVICE
                advice = date_advice if is_date else _DECIMAL_ADVICE
                raise AmbiguousCellError(name, row, str(cells[name][row]), advice)
            formats[name] = column_format
        selected, fallback = (
            (candidates.second, candidates.first)
            if column_format == possible_formats[1]
            else (candidates.first, candidates.second)
        )
        columns.append(np.where(np.isnan(selected), fallback, selected))
    by_name = dict(zip(cells, columns, strict=True))
    for name in filter(is_birth_name, by_name.keys() & roles.date_columns):
        times = [by_name[time_name] for time_name in roles.get_columns(Role.TIME)]
        record_times = times[0] if times else np.full(len(by_name[name]), np.nan)
        by_name[name] = correct_birth_centuries(by_name[name], cells[name], record_times)
    return list(by_name.values()), formats


def detect_formats(cells: Mapping[str, pl.Series], roles: Roles) -> dict[str, str]:
    """Return the format of each column that its unambiguous cells determine."""
    formats, _ = _detect_encodings(cells, roles, ParseOptions())
    return formats | _vote_on_formats(_parse_all_candidates(cells, roles, formats), roles)[0]


def _parse_all_candidates(
    cells: Mapping[str, pl.Series], roles: Roles, formats: Mapping[str, str]
) -> dict[str, ParseCandidates]:
    tasks = [
        partial(parse_column_candidates, column, roles.by_column[name], formats.get(name))
        for name, column in cells.items()
    ]
    is_small = all(len(column) < _MIN_PARALLEL_ROWS for column in cells.values())
    return dict(zip(cells, run_parallel(tasks, 1 if is_small else None), strict=True))


def _vote_on_formats(
    candidates_by_column: Mapping[str, ParseCandidates], roles: Roles
) -> tuple[dict[str, str], set[str]]:
    """Return the majority format of each column, and the columns that mix both formats.

    A cell that is valid in only one format is a vote for that format.
    """
    detected_formats, mixed_columns = {}, set()
    for name, candidates in candidates_by_column.items():
        if candidates.first is not candidates.second:
            is_invalid = np.isnan(candidates.first), np.isnan(candidates.second)
            votes = (
                int((is_invalid[1] & ~is_invalid[0]).sum()),
                int((is_invalid[0] & ~is_invalid[1]).sum()),
            )
            if min(votes) > min(_MAX_MINORITY_FRACTION * sum(votes), _MAX_MINORITY_COUNT):
                mixed_columns.add(name)
            elif any(votes):
                detected_formats[name] = _get_possible_formats(name, roles)[votes[1] > votes[0]]
    return detected_formats, mixed_columns


def _may_be_grouped(cells: pl.Series, ambiguous_rows: np.ndarray) -> bool:
    """Return whether the points may be thousands separators.

    A writer that formats 26 as 26.000 would not format 500 as 500.
    """
    has_trailing_zero = cells.gather(ambiguous_rows).str.contains(r"\.\d\d0").any()
    return bool(has_trailing_zero and cells.str.contains(r"^\D*[1-9]\d{0,2}\D*$").any())


def _detect_encodings(
    cells: Mapping[str, pl.Series], roles: Roles, options: ParseOptions
) -> tuple[dict[str, str], AmbiguousCellError | None]:
    """Return `roles.formats` with this table's overpunch and day origin, and any error in that."""
    formats = dict(roles.formats)
    for name, column in cells.items():
        if name not in roles.date_columns and column.dtype == pl.String:
            sample = column.gather_every(len(column) // _SAMPLE_ROWS + 1).drop_nulls()
            if is_overpunched(sample):
                formats[name] = OVERPUNCH_FORMAT
    names = [
        name
        for name, column in cells.items()
        if name in roles.date_columns
        and formats.get(name) != SECONDS_FORMAT
        and not column.dtype.is_temporal()
    ]
    # Unlike a birth date, the date of an event is recent, which shows the origin.
    latest_numbers = {
        name: number
        for name in names
        if (roles.by_column[name] is Role.TIME or get_time_rank(name) is not None)
        and (number := get_latest_number(cells[name]))
    }
    origin = options.dates if options.dates in DAY_ORIGINS else None
    if origin is None and latest_numbers:
        name = max(latest_numbers, key=latest_numbers.__getitem__)
        if latest_numbers[name] >= MIN_EXCEL_DAY:
            return {key: text for key, text in formats.items() if text not in DAY_ORIGINS}, None
        if formats.get(name) in DAY_ORIGINS:
            origin = formats[name]
        elif latest_numbers[name] >= MIN_EVIDENT_SAS_DAY:
            origin = SAS_DAYS
        else:
            row = cells[name].cast(pl.Float64, strict=False).arg_max() or 0
            return formats, AmbiguousCellError(name, row, str(cells[name][row]), _ORIGIN_ADVICE)
    return formats | (dict.fromkeys(names, origin) if origin else {}), None


def _get_possible_formats(column: str, roles: Roles) -> tuple[str, str]:
    return DATE_ORDERS if column in roles.date_columns else DECIMAL_MARKS


def _find_format(
    column: str, possible_formats: tuple[str, str], formats: Mapping[str, str]
) -> str | None:
    """Return the format of `column`, else the format common to all other columns of its type."""
    if formats.get(column) in possible_formats:
        return formats[column]
    table_formats = set(formats.values()).intersection(possible_formats)
    return table_formats.pop() if len(table_formats) == 1 else None
