"""Parsing a frame or a list of dicts into `Records`, by its roles."""

import warnings
from collections.abc import Iterable
from typing import Any

import polars as pl

from claimsift.errors import InputError
from claimsift.parsing.string_conversion import to_text_column
from claimsift.records import array_building, dataframe_adapters
from claimsift.records.cell_text import create_null_column
from claimsift.records.dataframe_adapters import convert_dicts
from claimsift.records.records import Records
from claimsift.records.repeated_totals import RepeatMarker, zero_repeated_totals
from claimsift.schema.column_names import format_names, match_columns, quote_text
from claimsift.schema.format_resolution import ParseOptions, parse_columns
from claimsift.schema.roles import Roles
from claimsift.schema.slot_names import LINE_COLUMN, reject_wide_record

# Up to this many dicts, a Python loop takes less time than the fixed overhead of Polars.
MAX_DICT_ROWS = 128


def to_records(table: Any, roles: Roles) -> Records:
    """Parse `table` by `roles`. A cell that fails to parse becomes missing, with a warning."""
    if isinstance(table, Records):
        return table
    if not isinstance(table, (list, tuple)):
        records = parse_frame(dataframe_adapters.convert_to_frame(table), roles, ParseOptions())
    elif len(table) <= MAX_DICT_ROWS:
        rows = _normalize_dicts(table, roles)
        if roles.claim_totals:
            rows = RepeatMarker().mark_table(rows, roles)
        numeric_values, has_bad_cells = roles.dict_parser.parse_numbers(rows)
        codes = roles.dict_parser.hash_codes(rows)
        rows = zero_repeated_totals(roles, numeric_values, codes, rows)
        records = Records(roles, numeric_values, codes, rows)
        if not has_bad_cells:
            records.unparsed_cells = {}
    else:
        frame = build_frame_from_dicts(table, roles, roles.column_indices)
        records = parse_frame(frame, roles, ParseOptions())
    for name, cells in records.unparsed_cells.items():
        warnings.warn(
            f"Column {quote_text(name)} has {len(cells):,} cell(s) that cannot be read as its role "
            f"({roles.by_column[name]}), first in record {cells['row'][0]}. They count as missing.",
            stacklevel=3,
        )
    return records


def parse_frame(frame: pl.DataFrame, roles: Roles, options: ParseOptions) -> Records:
    """Parse `frame`. The result's roles include the date and decimal formats detected in it."""
    frame = frame.rename(match_columns(roles.by_column, frame.columns))
    if absent_names := [name for name in roles.optional_columns if name not in frame]:
        frame = frame.hstack(
            [create_null_column(frame.height).alias(name) for name in absent_names]
        )
    if missing := [
        name for name in roles.by_column if name in roles.column_indices and name not in frame
    ]:
        reject_wide_record(frame.columns, roles)
        advice = " Give the --join file again." if set(missing) & set(roles.joined_columns) else ""
        raise InputError(
            f"The table lacks the column{'s' * (len(missing) > 1)} {format_names(missing)}.{advice}"
        )
    frame = RepeatMarker().mark_table(frame, roles)
    columns, formats = parse_columns(
        {name: frame[name] for name in roles.numeric_columns}, roles, options
    )
    numeric_values, codes, code_columns, lossy_cells = array_building.build_arrays_from_columns(
        columns,
        [to_text_column(frame[name]) for name in roles.hashed_columns],
        roles,
        frame.height,
    )
    frame = frame.with_columns(code_columns)
    if formats != roles.formats:
        roles = roles.replace(formats=formats)
    frame = zero_repeated_totals(roles, numeric_values, codes, frame)
    return Records(roles, numeric_values, codes, frame, None, lossy_cells)


def build_frame_from_dicts(
    rows: Iterable[Any], roles: Roles, columns: Iterable[str]
) -> pl.DataFrame:
    """Build a frame from the dicts `rows`, with all of `columns`, even those in no row."""
    return convert_dicts([dict.fromkeys(columns), *_normalize_dicts(rows, roles)]).slice(1)


def _normalize_dicts(table: Iterable[Any], roles: Roles) -> list[dict[str, Any]]:
    rows = array_building.normalize_dict_keys(table, roles)
    if LINE_COLUMN in roles.by_column:
        for names in {tuple(row) for row in rows if LINE_COLUMN not in row}:
            reject_wide_record(names, roles)
    return rows
