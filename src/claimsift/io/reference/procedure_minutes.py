"""Reading a table of the minutes that each procedure takes. It has no published layout."""

import re

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.input_file import InputFile
from claimsift.io.read import LoadedTable, read_frame
from claimsift.parsing.numbers import is_blank
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.column_names import format_names, normalize_name, quote_text
from claimsift.schema.format_resolution import AmbiguousCellError, ParseOptions, parse_columns
from claimsift.schema.roles import Role, Roles

_MINUTES_PER_DAY = 24 * 60
# Patterns of normalized column names, in order of preference.
_CODE_PATTERNS = (
    r"(procedure|proc|hcpcs|cpt|cpthcpcs|hcpcscpt|service)(code|cd)?|code",
    r".*(procedure|hcpcs|cpt|code).*",
)
_MINUTES_PATTERNS = (r"minutes|mins?", r".*(minute|mins?$).*", r".*(time|duration).*")


def read_procedure_minutes(input_file: InputFile) -> pl.DataFrame:
    """Return each upper-case `procedure` once, with the `minutes` that one unit of it takes."""
    table = read_frame(input_file.path, input_file.options)
    input_file.notes += table.notes
    names = table.frame.columns
    minutes_column = _find_column(input_file, names, "minutes", _MINUTES_PATTERNS)
    names.remove(minutes_column)
    code_column = _find_column(input_file, names, "procedure", _CODE_PATTERNS)
    rows = pl.DataFrame(
        {
            "procedure": to_text_column(table.frame[code_column]).fill_null(""),
            "text": to_text_column(table.frame[minutes_column]).fill_null(""),
            "minutes": _parse_numbers(table, input_file, minutes_column),
            "line_number": table.line_numbers,
        }
    ).with_columns(pl.col("procedure").str.strip_chars().str.to_uppercase())
    rows = rows.filter(~pl.Series(map(is_blank, rows["text"]), dtype=pl.Boolean))
    if rows.is_empty():
        raise input_file.build_error(f"column {quote_text(minutes_column)} has no values.")
    if blank_count := len(table.frame) - len(rows):
        input_file.add_note(f"skipped {blank_count:,} row(s) without minutes.")
    minutes = pl.col("minutes")
    checks = {
        f"is not a number from 0 to {_MINUTES_PER_DAY:,}": ~minutes.is_between(0, _MINUTES_PER_DAY),
        f"has no code in column {quote_text(code_column)}": pl.col("procedure") == "",
        "differs from an earlier row of its code": minutes != minutes.first().over("procedure"),
    }
    for problem, is_invalid in checks.items():
        for text, line_number in rows.filter(is_invalid)["text", "line_number"].iter_rows():
            message = f"{quote_text(text)} in column {quote_text(minutes_column)} {problem}."
            raise input_file.build_error(message, line_number)
    return rows["procedure", "minutes"].unique().sort("procedure")


def _find_column(
    input_file: InputFile, names: list[str], expected_name: str, patterns: tuple[str, ...]
) -> str:
    """Return the only one of `names` that matches the first of `patterns` with any match."""
    for pattern in patterns:
        matches = [name for name in names if re.fullmatch(pattern, normalize_name(name))]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise input_file.build_error(
                f"the {expected_name} column could be any of {format_names(matches)}. "
                f"Keep one, or name only one {expected_name!r}."
            )
    raise input_file.build_error(
        f"expected a column named {expected_name!r}, got {format_names(names) or 'no other'}."
    )


def _parse_numbers(table: LoadedTable, input_file: InputFile, column: str) -> np.ndarray:
    """Return `column` as float64, with NaN for each cell that is not a number."""
    options = ParseOptions(decimal=input_file.options.decimal)
    try:
        cells = {column: table.frame[column]}
        (numbers,), _ = parse_columns(cells, Roles({column: Role.NUMBER}), options)
    except AmbiguousCellError as error:
        raise input_file.build_error(str(error), table.line_numbers[error.row]) from None
    except InputError as error:
        raise input_file.build_error(str(error)) from None
    return numbers
