"""Conversion of Arrow and pandas data to Polars.

Polars rejects a time zone offset that is not a whole hour, such as +05:30, and an unknown zone
name, so columns with one lose their zone and keep their wall-clock times.
"""

import re
from typing import Any

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

UNSUPPORTED_ZONE = re.compile(r"[+-]\d\d:(?!00)\d\d")


def convert_arrow_table(table: Any) -> pl.DataFrame:
    table = pa.table(table)
    for index, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type) and not is_supported_zone(field.type.tz):
            table = table.set_column(index, field.name, _remove_zone(table.column(index)))
    return pl.DataFrame(table)


def convert_pandas_column(column: Any) -> pl.Series:
    if column.dtype.kind == "M" and UNSUPPORTED_ZONE.search(str(column.dtype)):
        column = column.dt.tz_localize(None)
    return pl.Series(column)


def _remove_zone(column: Any) -> Any:
    try:
        return pc.local_timestamp(column)
    except pa.ArrowInvalid:  # an unknown zone name
        return column.cast(pa.timestamp(column.type.unit))


def is_supported_zone(zone: str | None) -> bool:
    try:
        pl.Series(dtype=pl.Datetime).dt.replace_time_zone(zone)
    except pl.exceptions.ComputeError:
        return False
    return True
