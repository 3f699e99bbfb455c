"""Parsing the numeric columns of a table without roles, such as a wide gene expression matrix."""

import numpy as np
import polars as pl

from claimsift.io.input_file import InputFile
from claimsift.parsing.numbers import is_blank
from claimsift.schema.column_names import quote_text
from claimsift.schema.format_resolution import AmbiguousCellError, ParseOptions, parse_columns
from claimsift.schema.roles import Role, Roles

_MAX_REPORTED_CELLS = 10
# The limit on invalid cells for each valid cell of a numeric column.
_MAX_INVALID_RATIO = 0.1


def parse_numeric_columns(
    input_file: InputFile, frame: pl.DataFrame, line_numbers: np.ndarray
) -> pl.DataFrame:
    """Convert the text columns that contain numbers to Float64, with notes on invalid cells.

    The columns are concatenated and parsed in one call, because the overhead of a call for each
    column would exceed the parsing time.
    """
    columns = frame.get_columns()
    text_indices = [index for index, column in enumerate(columns) if column.dtype == pl.String]
    if not text_indices:
        return frame
    names, shape = frame.columns, (len(text_indices), frame.height)
    text_names = [names[index] for index in text_indices]
    cells = pl.concat([columns[index] for index in text_indices], rechunk=True)
    parse_options = ParseOptions(
        decimal=input_file.options.decimal, default_decimal=input_file.default_decimal
    )
    try:
        (numbers,), _ = parse_columns({"": cells}, Roles({"": Role.NUMBER}), parse_options)
    except AmbiguousCellError as error:
        index, row = divmod(error.row, frame.height)
        column_error = AmbiguousCellError(text_names[index], row, cells[error.row], error.advice)
        raise input_file.build_error(str(column_error), line_numbers[row]) from None

    numbers = numbers.reshape(shape)
    unparsed_texts = cells.filter(np.isnan(numbers).ravel()).drop_nulls().unique()
    invalid_texts = [text for text in unparsed_texts if not is_blank(text)]
    is_invalid = cells.is_in(invalid_texts).fill_null(False).to_numpy().reshape(shape)
    is_zero_padded = cells.str.contains(r"^0\d+$").fill_null(False).to_numpy().reshape(shape)
    valid_counts = (~np.isnan(numbers)).sum(axis=1)
    max_invalid_counts = np.minimum(valid_counts, np.maximum(1, _MAX_INVALID_RATIO * valid_counts))
    is_numeric = (is_invalid.sum(axis=1) <= max_invalid_counts) & ~is_zero_padded.any(axis=1)
    for index in np.flatnonzero(is_numeric).tolist():
        column = pl.Series(text_names[index], numbers[index], nan_to_null=True)
        columns[text_indices[index]] = column

    invalid_cells = np.argwhere(is_invalid & is_numeric[:, None]).tolist()
    for index, row in invalid_cells[:_MAX_REPORTED_CELLS]:
        text, name = cells[index * frame.height + row], text_names[index]
        input_file.add_note(
            f"{quote_text(text)} in column {quote_text(name)} is not a number; it "
            f"counts as missing.",
            line_numbers[row],
        )
    if (unreported_count := len(invalid_cells) - _MAX_REPORTED_CELLS) > 0:
        input_file.add_note(f"there are {unreported_count:,} more such cells.")
    return pl.DataFrame(dict(zip(names, columns, strict=True)))
