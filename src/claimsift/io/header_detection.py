"""Locating the header row of a CSV file or worksheet, below any title rows."""

import re
from collections.abc import Sequence

import numpy as np

from claimsift.errors import InputError
from claimsift.io.chunk import Chunk
from claimsift.io.input_file import InputFile
from claimsift.parsing.dates import parse_date
from claimsift.parsing.numbers import is_blank, parse_number
from claimsift.records.dataframe_adapters import check_unique_names
from claimsift.schema.column_names import escape_names, get_placeholder_name, quote_text

# The number of leading rows that are searched for the header.
HEAD_ROWS = 60


def find_header(
    input_file: InputFile, head_rows: Sequence[Sequence[str | None]]
) -> tuple[int, list[str]]:
    """Return the index of the header in `head_rows`, and the column names."""
    rows = [[(cell or "").strip() for cell in row] for row in head_rows]
    value_counts = [sum(map(bool, row)) for row in rows]
    if not any(value_counts):
        raise input_file.build_error("it is empty.")
    # The second largest count, so that one row with an extra cell does not set the width.
    width = sorted(value_counts)[-2 if sum(count > 1 for count in value_counts) > 3 else -1]

    def is_header(index: int) -> bool:
        row, count = rows[index], value_counts[index]
        if count < width and any(row[1:]) and not row[0] and all(row[1:width]):
            return True  # Only the index column is unnamed.
        if any(cell.endswith((":", "：")) for cell in row) and count <= 2:
            return False  # Metadata, such as "Exported by: ...".
        next_row = rows[index + 1] if index + 1 < len(rows) else []
        is_short = width > count > width / 2
        if is_short and not any(map(is_number, row)) and any(map(is_number, next_row)):
            return True  # Text directly above numbers, although some names are missing.
        return count >= min(2, width) and ((count > 2 and count > 0.6 * width) or count >= width)

    header_index = next(filter(is_header, range(len(rows))), value_counts.index(max(value_counts)))
    if header_index + 2 < len(rows) and _is_group_header(*rows[header_index : header_index + 3]):
        header_index += 1
    if any(value_counts[:header_index]):
        input_file.add_note(f"skipped {header_index} row(s) above the header.")
    header = rows[header_index]
    last_used_index = max(
        index
        for row in rows[header_index:]
        for index, cell in enumerate(row[: len(header)])
        if cell
    )
    header = header[: last_used_index + 1]
    input_file.check_column_count(len(header))
    # A blank first name conventionally marks an index column, and stays blank in the output.
    names = [
        name or (get_placeholder_name(index) if index else "") for index, name in enumerate(header)
    ]
    try:
        check_unique_names(names)
    except InputError as error:
        raise input_file.build_error(str(error), header_index + 1) from None
    return header_index, escape_names(names)


def check_header(input_file: InputFile, first_batch: Chunk) -> None:
    """Reject a file without a header, whose first record would be consumed as column names."""
    for name, cell in zip(first_batch.frame.columns, first_batch.frame.row(0), strict=True):
        if re.fullmatch(r"-?\d+[.,]\d+|\d{5,}", name) or (_is_date(name) and _is_date(cell or "")):
            raise input_file.build_error(
                f"its first row holds values such as {quote_text(name)}. Add a row of column names."
            )


def is_number(cell: str) -> bool:
    """Return whether `cell` parses as a number with either decimal mark."""
    return not np.isnan(parse_number(cell)).all()


def _is_date(cell: str) -> bool:
    return not is_number(cell) and not np.isnan(parse_date(cell)).all()


def _is_group_header(row: list[str], second_row: list[str], third_row: list[str]) -> bool:
    """Detect blank or repeated labels above a row of distinct names that is above numbers."""
    names = [cell for cell in second_row if cell]
    return (
        len(set(row[1:]) - {""}) < min(len(row), len(names)) - 1
        and any(re.match(r"\W*\d", cell) for cell in third_row)
        and len(set(names)) == len(names)
        and not any(re.match(r"\W*\d", name) or is_blank(name) for name in names)
    )
