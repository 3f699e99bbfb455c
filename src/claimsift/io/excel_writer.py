"""Writing tables as the sheets of an Excel workbook."""

from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
lazy import xlsxwriter

MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_SHEET_CELL_CHARACTERS = 32_767

_MAX_SIGNIFICANT_DIGITS = 15
_MIN_YEAR = 1900


def write_workbook(table: pl.LazyFrame, path: Path) -> None:
    """Write `table` as a workbook with one sheet."""
    with open_workbook(path) as workbook:
        add_table_sheet(workbook, table.collect())


def open_workbook(path: Path) -> Any:
    """Return an XlsxWriter workbook whose sheets must each be written from top to bottom."""
    options = {
        "constant_memory": True,
        "tmpdir": path.parent,
        "remove_timezone": True,
        "use_zip64": True,
    }
    return xlsxwriter.Workbook(path, options)


def add_table_sheet(workbook: Any, table: pl.DataFrame, sheet_name: str | None = None) -> None:
    """Add `table`, which has no nested columns. Text is never written as a formula."""
    frame = pl.DataFrame(
        {
            column.name: column.fill_nan(None) if column.dtype.is_float() else column
            for column in table
        }
    )
    sheet = workbook.add_worksheet(sheet_name)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, frame.height, max(frame.width - 1, 0))
    header_format = workbook.add_format({"bold": True})
    column_formats = [
        workbook.add_format({"num_format": _get_number_format(column)}) for column in frame
    ]
    for column_index, name in enumerate(frame.columns):
        _write_text(sheet, 0, column_index, name, header_format)
        sheet.set_column(column_index, column_index, min(max(len(name) + 4, 13), 80))
    for row_index, row in enumerate(frame.iter_rows(), 1):
        for column_index, value in enumerate(row):
            if _requires_text(value):
                _write_text(sheet, row_index, column_index, str(value))
            elif value is not None:
                sheet.write(row_index, column_index, value, column_formats[column_index])


def _requires_text(value: object) -> bool:
    """Return whether `value` is text, or a number or date that Excel cannot represent."""
    if isinstance(value, int | float):
        return abs(value) >= 10**_MAX_SIGNIFICANT_DIGITS
    if isinstance(value, Decimal):
        digits = format(value, "f").lstrip("-0")
        digits = digits.rstrip("0").replace(".", "") if "." in digits else digits
        return len(digits) > _MAX_SIGNIFICANT_DIGITS
    return isinstance(value, str) or (isinstance(value, date) and value.year < _MIN_YEAR)


def _write_text(sheet: Any, row_index: int, column_index: int, text: str, *formats: Any) -> None:
    # XlsxWriter would write such a string as unescaped XML, unless it comes in fragments.
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:], *formats)
    else:
        sheet.write_string(row_index, column_index, text, *formats)


def _get_number_format(column: pl.Series) -> str:
    if column.dtype == pl.Datetime and (column.dt.truncate("1d") != column).any():
        return "yyyy-mm-dd hh:mm:ss"
    return "yyyy-mm-dd" if column.dtype.is_temporal() else "General"
