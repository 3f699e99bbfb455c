"""Conversion of the supported table types to a Polars DataFrame."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl
lazy import pyarrow as pa

from claimsift.errors import InputError
from claimsift.parsing.string_conversion import to_text
from claimsift.parsing.time_zones import convert_arrow_table, convert_pandas_column
from claimsift.records.column_types import normalize_arrow_types, normalize_column_types
from claimsift.schema.column_names import escape_names, format_names, get_placeholder_name

_POLARS_DTYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}


def convert_to_frame(table: Any) -> pl.DataFrame:
    """Convert a Polars, pandas or Arrow table, a list of dicts or a 2-D array, preserving types."""
    if isinstance(table, pl.DataFrame):
        frame = table
    elif isinstance(table, pl.LazyFrame):
        frame = table.collect()
    elif isinstance(table, list | tuple):
        frame = convert_dicts(table)
    elif isinstance(table, np.ndarray) and table.ndim == 2:
        frame = pl.DataFrame(
            [_convert_array(f"column_{i}", cells) for i, cells in enumerate(table.T)]
        )
    elif hasattr(table, "iloc") and hasattr(table, "columns"):
        frame = _convert_pandas_frame(table)
    elif hasattr(table, "column_names") and hasattr(table, "__arrow_c_stream__"):
        check_unique_names(table.column_names)
        table = pa.table(table).rename_columns(escape_names(table.column_names))
        frame = convert_arrow_table(normalize_arrow_types(table))
    else:
        raise InputError(
            "A table is a Polars, pandas or Arrow table, a list of dicts or a 2-D array, "
            f"not a {type(table).__name__}."
        )
    frame = normalize_frame(frame)
    if "" in frame.columns:
        placeholders = map(get_placeholder_name, count(frame.get_column_index("")))
        return frame.rename({"": next(name for name in placeholders if name not in frame)})
    return frame


def normalize_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Replace the column names and types that Polars cannot process."""
    if (names := escape_names(frame.columns)) != frame.columns:
        frame = frame.rename(dict(zip(frame.columns, names, strict=True)))
    return normalize_column_types(frame)


def convert_dicts(rows: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    names: dict[Any, Any] = {}
    for index, row in enumerate(rows):
        if type(row) is not dict:
            check_record(row, index)
        names.update(row)
    column_names = convert_keys(names)
    check_unique_names(column_names)
    # Transposing is faster than looking up each cell in Python, and most rows have every key.
    get_cells = itemgetter(*names) if len(names) > 1 else None
    cells = [
        get_cells(row) if get_cells and len(row) == len(names) else tuple(map(row.get, names))
        for row in rows
    ]
    columns = zip(*cells, strict=True)
    return pl.DataFrame(list(map(_convert_values, column_names, columns, strict=True)))


def convert_keys(keys: Iterable[object]) -> list[str]:
    """Return the column name for each dict key. An empty key gets Polars' name, made unique."""
    names = escape_names([str(key) for key in keys])
    if "" in names:
        replacement = f"column_{names.index('')}"
        while replacement in names:
            replacement += "_"
        names[names.index("")] = replacement
    return names


def check_record(row: object, index: int) -> None:
    if not isinstance(row, Mapping):
        raise InputError(f"Record {index} is a {type(row).__name__}, not a dict of its columns.")


def check_unique_names(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        series = pl.Series(names)
        duplicates = series.filter(series.is_duplicated()).unique(maintain_order=True)
        raise InputError(f"More than one column is named {format_names(duplicates)}. Rename them.")


def format_cell(value: object) -> str:
    """Like `to_text`, but encode lists and dicts as JSON."""
    if isinstance(value, (list, dict)):
        value = json.dumps(value, ensure_ascii=False, default=str)
    text = to_text(value)
    # JSON can contain a lone surrogate, which UTF-8 cannot encode.
    return text if text.isascii() else text.encode(errors="replace").decode()


def _convert_values(name: str, values: Sequence[Any]) -> pl.Series:
    """Build a column. Mixed types become text, because Polars would coerce or reject them."""
    value_types = set(map(type, values)) - {type(None)}
    try:
        if len(value_types) == 1 and (value_type := next(iter(value_types))) in _POLARS_DTYPES:
            return pl.Series(name, values, _POLARS_DTYPES[value_type])
        if value_types == {int, float} and not any(abs(value) > 2**53 for value in values if value):
            return pl.Series(name, values, pl.Float64)
    except OverflowError, TypeError, UnicodeError:
        pass  # An integer wider than 64 bits, or a lone surrogate.
    return pl.Series(name, [format_cell(value) or None for value in values], pl.String)


def _convert_array(name: str, cells: np.ndarray) -> pl.Series:
    if cells.dtype.kind in "biuf":
        return pl.Series(name, cells, nan_to_null=True)
    if cells.dtype.kind == "M":
        return pl.Series(name, cells.astype("datetime64[us]"))
    return _convert_values(name, cells.tolist())


def _convert_pandas_frame(table: Any) -> pl.DataFrame:
    if new_levels := [name for name in table.index.names if name not in (None, *table.columns)]:
        table = table.reset_index(new_levels)
    names = convert_keys(table.columns)
    check_unique_names(names)
    return pl.DataFrame(
        [
            _convert_values(name, column.where(column.notna(), None).tolist())
            if column.dtype == object
            else _convert_typed_pandas_column(column).alias(name)
            for name, (_, column) in zip(names, table.items(), strict=True)
        ]
    )


def _convert_typed_pandas_column(column: Any) -> pl.Series:
    # Arrow has no native type for periods, intervals or categoricals of them.
    if column.dtype.name.startswith(("period", "interval", "category")):
        return _convert_values("", column.astype(object).where(column.notna(), None).tolist())
    return convert_pandas_column(column)
