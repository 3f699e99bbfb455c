"""Converting columns to values that are valid and safe in CSV and worksheet cells."""

import json

import polars as pl

from claimsift.parsing.string_conversion import to_text
from claimsift.records.column_types import iter_dtypes

_LIST_SEPARATOR = "; "
_FORMULA_PATTERN = r"^\s*[=+\-@]|^[\t\r]"
# Signed amounts in any number format, and a lone dash for a missing value.
_SIGNED_NUMBER_PATTERN = r"^\s*[-+]([$€£¥]? ?[\d.,' \xa0\u202f]*([eE][-+]?\d+)? ?[$€£¥%]?|inf)\s*$"


def flatten_column(column: pl.Series) -> pl.Series:
    """Convert nested, binary, duration, categorical and time columns to text or numbers."""
    if column.dtype == pl.List(pl.String):
        return column.list.join(_LIST_SEPARATOR).replace("", None)
    if column.dtype.is_nested():
        texts = [
            json.dumps(_stringify_keys(value), ensure_ascii=False, default=to_text)
            if value
            else None
            for value in column.to_list()
        ]
        return pl.Series(column.name, texts, pl.String)
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum, pl.Time) else column


def is_json_compatible(dtype: pl.DataType) -> bool:
    """Return whether Polars can write `dtype` as JSON, which has no bytes and only text keys."""
    return not any(
        inner == pl.Binary or (isinstance(inner, pl.Map) and inner.key != pl.String)
        for inner in iter_dtypes(dtype)
    )


def format_datetimes(column: pl.Series) -> pl.Series:
    """Format a Datetime column as text, omitting a zero fraction and a naive midnight."""
    if not isinstance(column.dtype, pl.Datetime):
        return column
    offset = "%:z" if column.dtype.time_zone else ""
    return column.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{offset}").str.strip_suffix(" 00:00:00")


def escape_formulas(column: pl.Series) -> pl.Series:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if column.dtype != pl.String or not (is_formula := column.str.contains(_FORMULA_PATTERN)).any():
        return column
    is_formula = (is_formula & ~column.str.contains(_SIGNED_NUMBER_PATTERN)).fill_null(False)
    return ("'" + column).zip_with(is_formula, column)


def unescape_formulas(column: pl.Series) -> pl.Series:
    """Remove the apostrophes that `escape_formulas` added to a text column."""
    unprefixed = column.str.strip_prefix("'")
    return unprefixed.zip_with(escape_formulas(unprefixed).eq_missing(column), column)


def _stringify_keys(value: object) -> object:
    if isinstance(value, dict):
        return {to_text(key): _stringify_keys(item) for key, item in value.items()}
    return list(map(_stringify_keys, value)) if isinstance(value, list) else value
