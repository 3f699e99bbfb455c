"""Telling the user about the cells that are not read as they are written."""

from collections import defaultdict

import numpy as np
import polars as pl

from claimsift.io.input_file import InputFile
from claimsift.parsing.day_numbers import SAS_DAYS, UNIX_DAYS
from claimsift.parsing.numbers import is_blank
from claimsift.parsing.overpunch import OVERPUNCH_FORMAT
from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.records import Records
from claimsift.schema.cell_parsing import is_missing_cell
from claimsift.schema.column_names import format_names, match_columns, quote_text
from claimsift.schema.roles import ClaimTotals, Roles

_INSPECTED_ROWS = 5_000
_MAX_REPORTED_CELLS = 3
_FORMAT_DESCRIPTIONS = {
    SAS_DAYS: ("SAS day numbers", r"^-?\d{1,5}(\.\d*)?$|^\d{9,10}$"),
    UNIX_DAYS: ("days since 1970", r"^-?\d{1,5}(\.\d*)?$"),
    OVERPUNCH_FORMAT: ("overpunched numbers", r"\d[{}A-R]$"),
}


def report_conversions(input_file: InputFile, frame: pl.DataFrame, records: Records) -> None:
    """Add a note with an example for each such column among the first rows of `frame`.

    The columns that have the same placeholder for a missing value share one note.
    """
    columns_by_placeholder: dict[str, list[str]] = defaultdict(list)
    roles, rules = records.roles, records.roles.code_rules
    for file_name, name in match_columns(roles.column_indices, frame.columns).items():
        cells, label = frame[file_name].head(_INSPECTED_ROWS), f"column {quote_text(name)}"
        missing_texts = []
        if name in rules:
            changes = rules[name].find_changes(to_text_column(cells).str.strip_chars())
            missing_texts = [text for text, new in changes.items() if new is None]
            for text, new in [change for change in changes.items() if change[1]][:1]:
                input_file.add_note(describe_respelling(name, text, str(new)))
        elif name in roles.numeric_columns:
            values = records.numeric_values[: len(cells), roles.column_indices[name]]
            if np.count_nonzero(np.isnan(values)) > cells.null_count():
                texts = to_text_column(cells.filter(np.isnan(values))).drop_nulls().unique().sort()
                missing_texts = [
                    text
                    for text in texts
                    if not is_blank(text) and is_missing_cell(text, name, roles)
                ]
            if description := _FORMAT_DESCRIPTIONS.get(roles.formats.get(name, "")):
                texts = to_text_column(cells)
                for row in texts.str.contains(description[1]).arg_true().head(1):
                    input_file.add_note(
                        f"{label} has {description[0]}: {quote_text(texts[row])} is read as "
                        f"{records.get_text(row, name)}."
                    )
        for text in missing_texts[:1]:
            columns_by_placeholder[text].append(name)
    for text, names in columns_by_placeholder.items():
        label = f"columns {format_names(names)}" if names[1:] else f"column {quote_text(names[0])}"
        input_file.add_note(f"{quote_text(text)} in {label} counts as missing.")


def describe_respelling(column: str, text: str, new_text: str) -> str:
    return (
        f"column {quote_text(column)} spells codes in another way than other records: "
        f"{quote_text(text)} is read as {quote_text(new_text)}."
    )


def report_claim_totals(input_file: InputFile, roles: Roles) -> None:
    if roles.claim_totals:
        input_file.add_note(describe_claim_totals(roles.claim_totals))


def describe_claim_totals(totals: ClaimTotals) -> str:
    scope = f"where {totals.type_column} is {format_names(totals.claim_types)}, "
    return (
        f"{scope * bool(totals.type_column)}each line repeats its claim's total in "
        f"{format_names(totals.columns)}. It counts on the first line, and as 0 on the others."
    )


def report_invalid_cells(input_file: InputFile, records: Records, line_numbers: np.ndarray) -> None:
    for name, invalid_cells in records.unparsed_cells.items():
        expected_type = "a date" if name in records.roles.date_columns else "a number"
        column = f"{'joined ' * (name in records.roles.joined_columns)}column {quote_text(name)}"
        for row, text in invalid_cells.head(_MAX_REPORTED_CELLS).iter_rows():
            input_file.add_note(
                f"{quote_text(text)} in {column} is not {expected_type}; it counts as missing.",
                line_numbers[row],
            )
        if (unreported_count := invalid_cells.height - _MAX_REPORTED_CELLS) > 0:
            input_file.add_note(f"{column} has {unreported_count:,} more such cell(s).")
