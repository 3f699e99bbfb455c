"""Replacing the column types that Polars can hold but cannot convert or write."""

from collections.abc import Callable, Iterator
from typing import cast

import polars as pl
from polars.datatypes import DataTypeClass
lazy import pyarrow as pa

from claimsift.parsing.string_conversion import to_text_column
from claimsift.parsing.time_zones import is_supported_zone

MAX_DECIMAL_PRECISION = 38

# Python's dates span the years 1 to 9999. These are days since 1970.
_MIN_DAY, _MAX_DAY = -719_162, 2_932_896
_UNITS_PER_DAY = {"ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}


def iter_dtypes(dtype: pl.DataType | DataTypeClass) -> Iterator[pl.DataType | DataTypeClass]:
    """Yield `dtype` and every type that is nested in it."""
    yield dtype
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from iter_dtypes(field.dtype)
    elif isinstance(dtype, pl.Map):
        yield from (*iter_dtypes(dtype.key), *iter_dtypes(dtype.value))
    elif isinstance(dtype, pl.List | pl.Array):
        yield from iter_dtypes(dtype.inner)


def has_unsupported_types(schema: pa.Schema) -> bool:
    """Whether `schema` has a list view or a time zone that Polars cannot import, at any depth."""
    return any(_replace_list_views(_replace_zones(dtype)) != dtype for dtype in schema.types)


def normalize_arrow_types(table: pa.Table) -> pa.Table:
    """Convert the Arrow types that Polars cannot import: wide decimals, list views, some zones."""
    for index, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if pa.types.is_decimal(field.type) and field.type.precision > MAX_DECIMAL_PRECISION:
            column = column.cast(pa.string())
        # `convert_arrow_table` keeps the wall-clock times of a column that is not nested.
        if column.type.num_fields and (dtype := _replace_zones(column.type)) != column.type:
            column = pa.chunked_array([chunk.view(dtype) for chunk in column.chunks], dtype)
        if (dtype := _replace_list_views(column.type)) != column.type:
            column = pa.array(column.to_pylist(), dtype)
        if column.type != field.type:
            table = table.set_column(index, field.name, column)
    return table


def _replace_zones(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(dtype) and not is_supported_zone(dtype.tz):
        return pa.timestamp(dtype.unit, "UTC")
    return _map_child_types(dtype, _replace_zones)


def _replace_list_views(dtype: pa.DataType) -> pa.DataType:
    if isinstance(dtype, pa.ListViewType | pa.LargeListViewType):
        dtype = pa.large_list(dtype.value_field)
    return _map_child_types(dtype, _replace_list_views)


def _map_child_types(
    dtype: pa.DataType, convert: Callable[[pa.DataType], pa.DataType]
) -> pa.DataType:
    fields = [
        field.with_type(convert(field.type)) for field in map(dtype.field, range(dtype.num_fields))
    ]
    match dtype:
        case pa.StructType():
            return pa.struct(fields)
        case pa.MapType():
            return pa.map_(*fields[0].type, keys_sorted=dtype.keys_sorted)
        case pa.FixedSizeListType():
            return pa.list_(fields[0], dtype.list_size)
        case pa.ListType():
            return pa.list_(fields[0])
        case pa.LargeListType():
            return pa.large_list(fields[0])
        case pa.ListViewType():
            return pa.list_view(fields[0])
        case pa.LargeListViewType():
            return pa.large_list_view(fields[0])
    return dtype


def normalize_column_types(frame: pl.DataFrame) -> pl.DataFrame:
    """Unwrap extension types such as JSON, and convert columns with out-of-range dates to text."""
    replacements = [
        normalized
        for index, dtype in enumerate(frame.dtypes)
        if (dtype.is_temporal() or dtype.is_nested() or isinstance(dtype, pl.BaseExtension))
        and (normalized := _normalize_column(column := frame.to_series(index))) is not column
    ]
    return frame.with_columns(replacements) if replacements else frame


def _normalize_column(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.BaseExtension):
        column = column.ext.storage()
    if any(isinstance(dtype, pl.BaseExtension) for dtype in iter_dtypes(column.dtype)):
        return to_text_column(column)
    if not _has_out_of_range_dates(column):
        return column
    offsets = column.to_physical()
    if column.dtype.is_nested():
        return to_text_column(offsets)
    # Databases export an infinite date as the largest integer.
    markers, is_out_of_range = (
        "out of range: " + offsets.cast(pl.String),
        _mask_out_of_range(column),
    )
    texts = to_text_column(offsets.set(is_out_of_range, None).cast(column.dtype))
    return markers.zip_with(is_out_of_range, texts).alias(column.name)


def _has_out_of_range_dates(column: pl.Series) -> bool:
    if not any(dtype in (pl.Date, pl.Datetime, pl.Duration) for dtype in iter_dtypes(column.dtype)):
        return False
    if isinstance(column.dtype, pl.Struct):
        return any(map(_has_out_of_range_dates, column.struct.unnest()))
    if isinstance(column.dtype, pl.Map):
        return _has_out_of_range_dates(column.map.entries())
    if column.dtype.is_nested():
        return _has_out_of_range_dates(column.explode())
    offsets, scale = column.to_physical(), _get_units_per_day(column)
    extremes = cast(tuple[int, int], (offsets.min() or 0, offsets.max() or 0))
    return not all(_MIN_DAY <= offset // scale <= _MAX_DAY for offset in extremes)


def _mask_out_of_range(column: pl.Series) -> pl.Series:
    days = column.to_physical() // _get_units_per_day(column)
    return ~days.is_between(_MIN_DAY, _MAX_DAY).fill_null(True)


def _get_units_per_day(column: pl.Series) -> int:
    return _UNITS_PER_DAY.get(getattr(column.dtype, "time_unit", ""), 1)
