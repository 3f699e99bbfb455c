"""The display text of cells and record ids, for single values and for whole columns."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from claimsift.parsing.string_conversion import MISSING_WORDS
from claimsift.records.dataframe_adapters import format_cell
from claimsift.runtime.jit import jit_no_alloc

# Hashing trims these too, so a cell that has only these is missing.
_CONTROLS_AND_SPACE = bytes(range(33)).decode()
_INTEGRAL_FLOAT_PATTERN = r"^(\d+)\.0$"


def format_trimmed_cell(value: object) -> str:
    """Return `value` as trimmed text, which is empty for a missing-value marker such as `NA`."""
    if value is None:
        return ""
    text = (value if type(value) is str and value.isascii() else format_cell(value)).strip()
    return "" if text.strip(_CONTROLS_AND_SPACE).lower() in MISSING_WORDS else text


def strip_zero_fraction(text: str) -> str:
    """Convert `17.0` to `17`, so that an id matches whether or not it was read as a float."""
    return re.sub(_INTEGRAL_FLOAT_PATTERN, r"\1", text) if text.endswith(".0") else text


def join_id_columns(columns: Sequence[pl.Series], separator: str) -> pl.Series:
    """Join text `columns` without zero fractions. The result is null where the first is null."""
    ids, *suffixes = (
        column.str.replace(_INTEGRAL_FLOAT_PATTERN, "$1")
        if column.str.ends_with(".0").any()
        else column
        for column in columns
    )
    for suffix in suffixes:
        ids = ids + separator + suffix.fill_null("")
    return ids


def create_null_column(row_count: int) -> pl.Series:
    # `pl.repeat` and `Series.clear` evaluate an expression, which takes 20 times as long.
    return pl.Series("", [None], pl.String).new_from_index(0, row_count)


def copy_to_fixed_width(column: pl.Series, output: np.ndarray) -> None:
    """Write the UTF-8 of `column` to the `S` array `output`, truncated or padded with zeros."""
    texts = column.fill_null("")
    data = np.frombuffer(texts.str.join("").item().encode(), np.uint8)
    lengths = texts.str.len_bytes().to_numpy().astype(np.int64)
    _copy_padded_rows(data, lengths, output.view(np.uint8).reshape(len(output), -1))


@jit_no_alloc
def _copy_padded_rows(data: np.ndarray, lengths: np.ndarray, output: np.ndarray) -> None:
    start = 0
    for row in range(len(output)):
        for offset in range(output.shape[1]):
            output[row, offset] = data[start + offset] if offset < lengths[row] else 0
        start += lengths[row]
