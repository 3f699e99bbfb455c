"""Applying `--read-as` and `--missing` to a batch, before it is parsed."""

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.input_file import SCALE_EXPONENTS, InputFile
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.cell_parsing import mask_placeholders
from claimsift.schema.column_names import quote_text
from claimsift.schema.format_resolution import ParseOptions, parse_columns
from claimsift.schema.roles import Role, Roles, find_column


def apply_column_options(frame: pl.DataFrame, input_file: InputFile) -> pl.DataFrame:
    """Return `frame` with the converted cells, which are stored in place of the file's.

    A refit parses stored cells again, and the options hold for one file only.
    """
    for name, text in input_file.options.missing_texts:
        cells = frame[find_column(name, frame.columns)]
        is_missing = to_text_column(cells).str.strip_chars().eq_missing(text)
        frame = frame.with_columns(cells.clear(len(cells)).zip_with(is_missing, cells))
    for name, column_format in input_file.options.column_formats:
        cells = frame[find_column(name, frame.columns)]
        if column_format in SCALE_EXPONENTS:
            frame = frame.with_columns(_scale_column(cells, column_format, input_file))
    return frame


def _scale_column(cells: pl.Series, column_format: str, input_file: InputFile) -> pl.Series:
    roles, decimal = Roles({cells.name: Role.AMOUNT}), input_file.options.decimal
    options = ParseOptions(None, decimal, input_file.default_decimal)
    (numbers,), _ = parse_columns({cells.name: cells}, roles, options)
    is_unparsed = pl.Series(np.isnan(numbers))
    if cells.count() and is_unparsed.all():
        raise InputError(
            f"Column {quote_text(cells.name)} has no numbers to read as {column_format}."
        )
    numbers = mask_placeholders(numbers, cells.name, roles) * 10.0 ** SCALE_EXPONENTS[column_format]
    scaled = pl.Series(cells.name, numbers.round(10), nan_to_null=True)
    if is_unparsed.sum() == cells.null_count():
        return scaled
    # The invalid cells keep their text, so that they are reported. An exponent is unambiguous.
    texts = pl.Series(
        [None if value is None else f"{value:.14e}" for value in scaled], dtype=pl.String
    )
    return to_text_column(cells).zip_with(is_unparsed, texts)
