"""The Excel workbook reader. Every cell is read as text."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
lazy import fastexcel

from claimsift.io.chunk import Chunk
from claimsift.io.decompression import (
    ZIP_SIGNATURE,
    check_expansion_ratio,
    translate_archive_errors,
)
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.io.formats.excel_formulas import check_formula_results
from claimsift.io.header_detection import HEAD_ROWS, check_header, find_header
from claimsift.io.input_file import InputFile
from claimsift.io.row_filters import drop_non_data_rows, drop_subheader
from claimsift.schema.column_names import (
    format_names,
    get_placeholder_name,
    normalize_name,
    quote_text,
)

# A sheet is loaded into memory whole, empty cells included.
MAX_SHEET_CELLS = 100_000_000

# The container of .xls files and of encrypted workbooks.
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_SHEET_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


class ExcelReader(FormatReader):
    name = "excel"
    suffixes = (".xlsx",)
    is_binary = True
    is_streaming = False

    @classmethod
    def matches_header(cls, stream: FileStream) -> bool:
        if not stream.signature.startswith(ZIP_SIGNATURE):
            return stream.signature.startswith(_OLE_SIGNATURE)
        input_file = stream.input_file
        with translate_archive_errors(input_file), zipfile.ZipFile(input_file.path) as archive:
            return any(name.startswith("xl/workbook.") for name in archive.namelist())

    def read_chunks(self) -> Iterator[Chunk]:
        yield from drop_non_data_rows(self.input_file, [_read_body(self.input_file)])

    def clean_first_batch(self, batch: Chunk) -> Chunk:
        check_header(self.input_file, batch)
        return drop_subheader(self.input_file, batch)


def read_sheet_grid(input_file: InputFile) -> pl.DataFrame:
    """Return every cell of the selected sheet as text, starting at row 1."""
    try:
        _check_sheet_sizes(input_file)
        return _read_sheet(input_file, fastexcel.read_excel(input_file.path.read_bytes()))
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise input_file.build_error("the workbook is truncated, damaged or encrypted.") from error


def _read_body(input_file: InputFile) -> Chunk:
    """Return all rows below the header."""
    grid = read_sheet_grid(input_file)
    header_index, names = find_header(input_file, grid.head(HEAD_ROWS).rows())
    body = grid.slice(header_index + 1)
    body.columns = names + [get_placeholder_name(index) for index in range(len(names), grid.width)]
    unnamed_columns = [*body.columns[len(names) :], *(name for name in names if not name)]
    body = body.drop(name for name in unnamed_columns if body[name].null_count() == body.height)
    # A numeric cell has no trailing zeros, so 26.000 is a text cell with an unknown decimal mark.
    if any(column.head(1_000).str.contains(r"^[1-9]\d{0,2}\.\d\d0$").any() for column in body):
        input_file.default_decimal = None
    input_file.progress = 1.0
    return Chunk(body, np.arange(header_index + 2, grid.height + 1))


def _check_sheet_sizes(input_file: InputFile) -> None:
    if not zipfile.is_zipfile(input_file.path):
        return
    with zipfile.ZipFile(input_file.path) as archive:
        members = archive.infolist()
        decompressed_size = sum(member.file_size for member in members)
        check_expansion_ratio(input_file, input_file.path.stat().st_size, decompressed_size)
        for member in members:
            with archive.open(member) as file:
                dimension = _SHEET_DIMENSION.search(file.read(4096))
            if not dimension:
                continue
            letters, digits = dimension.groups()
            column_count = sum((letter - 64) * 26**i for i, letter in enumerate(letters[::-1]))
            if column_count * int(digits) > MAX_SHEET_CELLS:
                raise input_file.build_error(
                    f"a sheet reaches to cell {(letters + digits).decode()}, past the limit "
                    f"of {MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
                )


def _read_sheet(input_file: InputFile, workbook: Any) -> pl.DataFrame:
    def load_sheet(name: str, dtype: str) -> Any:
        return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

    names, requested_name = workbook.sheet_names, input_file.options.sheet
    candidates = [
        name
        for name in names
        if requested_name is None or normalize_name(name) == normalize_name(requested_name)
    ]
    if not candidates:
        raise input_file.build_error(
            f"it has no sheet {quote_text(requested_name or '')}, only {format_names(names)}."
        )
    # Select the largest visible one, because the first is often a cover sheet or notes.
    sheet = max(
        (load_sheet(name, "string") for name in candidates),
        key=lambda sheet: (sheet.visible == "visible", sheet.height * sheet.width),
    )
    if len(candidates) > 1:
        input_file.add_note(
            f"read sheet {quote_text(sheet.name)} of {format_names(names)}; --sheet takes another."
        )
    if not sheet.height * sheet.width:
        raise input_file.build_error(
            f"it is empty.{' To read a hidden sheet, use --sheet.' * (len(candidates) > 1)}"
        )
    check_formula_results(input_file, sheet.name)
    record_batch, cell_errors = sheet.to_arrow_with_errors()
    grid = pl.DataFrame(record_batch)
    # fastexcel returns null for error values such as #DIV/0!. As text, they get reported.
    error_rows_by_column = defaultdict(list)
    for error in cell_errors.errors if cell_errors else ():
        if "Error(NA)" not in error.detail:
            row, column = error.offset_position
            error_rows_by_column[column].append(row)
    for column, rows in error_rows_by_column.items():
        grid.replace_column(column, grid.to_series(column).scatter(rows, "#ERROR!"))
    column_pairs = zip(grid, load_sheet(sheet.name, "float").to_polars(), strict=True)
    return pl.DataFrame([_restore_precision(texts, numbers) for texts, numbers in column_pairs])


def _restore_precision(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """Undo fastexcel's text conversion, which rounds numbers and appends a time to dates."""
    is_rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    texts = numbers.cast(pl.String).zip_with(is_rounded & numbers.is_not_nan(), texts)
    return texts.str.strip_suffix(" 00:00:00")
