"""The raw text of cells, which is stored only where it cannot be derived from the typed value.

A *lossy-cell frame* has one row for each record and a String column for each column in which
typing lost something, such as `0450` read as a number or `NA` read as missing. A null, or an
absent column, stands for the default text of the typed value. The frame has at least one column,
because Polars loses the height of a frame without columns when it slices or concatenates it.
"""

from collections.abc import Iterable

import polars as pl

from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.cell_text import create_null_column


def mask_lossless_cells(raw: pl.Series, typed: pl.Series) -> pl.Series:
    """Return `raw` as text, with null wherever the text can be derived from `typed`."""
    nulls = create_null_column(len(raw)).alias(raw.name)
    if typed.dtype == pl.String and (raw.dtype.is_numeric() or raw.dtype.is_temporal()):
        return nulls
    if (raw.dtype.is_numeric() and typed.dtype == pl.Float64) or (
        raw.dtype in (pl.Date, pl.Datetime) and typed.dtype == pl.Datetime
    ):
        is_lossless = typed.cast(raw.dtype, strict=False) == raw
        return nulls if _is_all(is_lossless, raw) else to_text_column(raw)
    texts = to_text_column(raw)
    if texts.null_count() == len(texts):
        return texts
    if typed.dtype != pl.String:
        # Dates and amounts repeat, and formatting one costs several times more than hashing it.
        distinct = texts.arg_unique()
        if typed.dtype == pl.Float64 and len(zero_rows := (typed == 0).arg_true()):
            # A claim's total has one text on all lines, but is 0 on the further ones.
            distinct = pl.concat([distinct, zero_rows[texts[zero_rows].arg_unique()]])
        is_lossless = texts[distinct] == _format_typed_column(typed[distinct])
        if _is_all(is_lossless, texts[distinct]):
            return nulls
        if not is_lossless.any():
            return texts
    return texts.set((texts == _format_typed_column(typed)).fill_null(False), None)


def build_lossy_frame(columns: Iterable[pl.Series], typed: pl.DataFrame) -> pl.DataFrame:
    """Return the lossy-cell frame of `typed` from masked columns, without the all-null ones."""
    lossy = [column for column in columns if column.null_count() < len(column)]
    return pl.DataFrame(lossy or [create_null_column(len(typed)).alias(typed.columns[0])])


def restore_raw_cells(typed: pl.DataFrame, lossy: pl.DataFrame) -> pl.DataFrame:
    """Return every column of `typed` as the text that was received."""
    texts = map(_format_typed_column, typed)
    return pl.DataFrame(
        [lossy[text.name].fill_null(text) if text.name in lossy else text for text in texts]
    )


def _format_typed_column(typed: pl.Series) -> pl.Series:
    """Return the default text of each value. Stored records depend on these exact formats."""
    if typed.dtype == pl.Float64:
        return typed.cast(pl.String).str.strip_suffix(".0")
    if typed.dtype == pl.Datetime:
        return pl.select(
            pl.lit(typed).cast(pl.String).str.strip_suffix(".000000").str.strip_suffix(" 00:00:00")
        ).to_series()
    return typed


def _is_all(mask: pl.Series, values: pl.Series) -> bool:
    """Whether `mask` is true for each non-null one of `values`."""
    return mask.sum() == values.count()
