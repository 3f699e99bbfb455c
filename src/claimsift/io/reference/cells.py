"""Finding a layout's columns in a text file or a workbook, below any titles, and parsing them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.io.decompression import read_decompressed_blocks
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.excel import ExcelReader, read_sheet_grid
from claimsift.io.input_file import InputFile
from claimsift.io.reference.layouts import ANY_TEXT, LAYOUTS, Column, Layout
from claimsift.io.text_decoding import decode_blocks
from claimsift.schema.column_names import format_names, quote_text
from claimsift.schema.reference_kinds import ReferenceKind

_HEAD_ROWS = 100
_HEAD_BYTES = 1 << 17


class Cells(NamedTuple):
    """The text of a layout's columns below the header.

    Attributes
    ----------
    frame : polars.DataFrame
    first_line : int
        The 1-based number of the first row of `frame` in the file.
    header : dict
        Each column's name in the file. It is empty if the file has no header.
    titles : list of str
        The cells above the header.
    """

    frame: pl.DataFrame
    first_line: int
    header: dict[str, str]
    titles: list[str]


def read_cells(kind: ReferenceKind, input_file: InputFile) -> Cells:
    """Return the cells of a table of `kind`. The error names any other kind that the file is."""
    if ExcelReader.matches_header(FileStream(input_file)):
        content: pl.DataFrame | bytes = read_sheet_grid(input_file)
    else:
        content = b"".join(decode_blocks(input_file, read_decompressed_blocks(input_file)))
    if cells := _find_cells(input_file, content, LAYOUTS[kind]):
        return cells
    for other_kind, layout in LAYOUTS.items():
        if _find_cells(input_file, content, layout):
            raise input_file.build_error(f"it is a table of kind {other_kind}, not {kind}.")
    titles = format_names(column.title for column in LAYOUTS[kind].columns if column.is_required)
    raise input_file.build_error(f"expected a table of kind {kind}, with the columns {titles}.")


def parse_cells(input_file: InputFile, cells: Cells, layout: Layout) -> pl.DataFrame:
    """Return the typed data rows, with their `line_number`. An absent column is null."""
    row_count = len(cells.frame)
    parsed = {
        c.name: _parse_column(cells.frame[c.name], c)
        for c in layout.columns
        if c.name in cells.frame
    }
    is_data = _mark_data_rows(input_file, cells, list(parsed.values()))
    for column in layout.columns:
        if column.name not in parsed:
            continue
        for row in np.flatnonzero(is_data & parsed[column.name].is_invalid)[:1].tolist():
            text = quote_text(cells.frame[column.name][row] or "")
            title = quote_text(" ".join(cells.header.get(column.name, column.title).split()))
            message = f"{text} in column {title} is not {column.cell_type.expected}."
            raise input_file.build_error(message, cells.first_line + row)
    columns = {
        c.name: parsed[c.name].values
        if c.name in parsed
        else _build_series([None], c).new_from_index(0, row_count)
        for c in layout.columns
    }
    frame = pl.DataFrame(columns | {"line_number": cells.first_line + np.arange(row_count)})
    return frame.filter(is_data)


class _ParsedColumn(NamedTuple):
    values: pl.Series
    is_invalid: np.ndarray
    is_blank: np.ndarray
    # Whether the cell is a valid code, date or number, which no title is.
    has_value: np.ndarray


def _parse_column(cells: pl.Series, column: Column) -> _ParsedColumn:
    """Parse each distinct cell once."""
    encoded = cells.rechunk().to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    texts = [*(text.strip().strip('"') for text in encoded.dictionary.to_pylist()), ""]
    values: list[object] = [None] * len(texts)
    is_invalid = np.ones(len(texts), bool)
    for index, text in enumerate(texts):
        with suppress(ValueError):
            values[index], is_invalid[index] = column.cell_type.parse(text), False
    indices = encoded.indices.fill_null(len(texts) - 1).to_numpy()
    is_blank = np.array([not text for text in texts])
    has_value = ~(is_invalid | is_blank) & (column.cell_type.expected != ANY_TEXT)
    masks = (mask[indices] for mask in (is_invalid, is_blank, has_value))
    return _ParsedColumn(_build_series(values, column)[indices], *masks)


def _build_series(values: list, column: Column) -> pl.Series:
    if (dtype := column.cell_type.dtype) is pl.Enum:
        return pl.Series(values, dtype=pl.Enum(sorted(set(values) - {None})))
    return pl.Series(values, dtype=dtype)


def _mark_data_rows(
    input_file: InputFile, cells: Cells, columns: list[_ParsedColumn]
) -> np.ndarray:
    """Omit blank rows, legends, footers, and the titles and header of each concatenated part."""
    first_cells = cells.frame.to_series()
    has_value = np.any([column.has_value for column in columns], axis=0)
    is_repeated_title = first_cells.is_in([*cells.titles, *cells.header.values()])
    is_data = ~is_repeated_title.fill_null(False).to_numpy() & (has_value | ~columns[0].is_blank)
    if not len(rows := np.flatnonzero(is_data & has_value)):
        raise input_file.build_error("it has no data rows.")
    if footer_count := int(is_data[rows[-1] + 1 :].sum()):
        line_number = cells.first_line + int(rows[-1]) + 1
        input_file.add_note(
            f"skipped {footer_count:,} row(s) of text below the table.", line_number
        )
    is_data[: rows[0]] = is_data[rows[-1] + 1 :] = False
    return is_data


def _find_cells(
    input_file: InputFile, content: pl.DataFrame | bytes, layout: Layout
) -> Cells | None:
    for separator, rows in _split_head(content):
        for index, (line_count, row) in enumerate(rows):
            if (indices := layout.match_header(row)) is None:
                continue
            if isinstance(content, bytes):
                body = _read_body(input_file, content, separator, line_count, len(row))
            else:
                body = content.slice(line_count)
            frame = pl.DataFrame({name: body.to_series(i) for name, i in indices.items()})
            titles = [cell for _, cells in rows[:index] for cell in cells if cell.strip()]
            return Cells(
                frame, line_count + 1, {name: row[i] for name, i in indices.items()}, titles
            )
    return _match_lines(content, layout) if isinstance(content, bytes) else None


def _split_head(content: pl.DataFrame | bytes) -> Iterator[tuple[str, list[tuple[int, list[str]]]]]:
    """Yield each separator with the first rows, each with the number of its last line."""
    if isinstance(content, pl.DataFrame):
        yield "", list(enumerate(map(list, content.head(_HEAD_ROWS).fill_null("").rows()), 1))
        return
    for separator in "\t,;|":
        reader = csv.reader(io.StringIO(_decode_head(content)), delimiter=separator)
        yield separator, [(reader.line_num, row) for row in islice(reader, _HEAD_ROWS)]


def _decode_head(content: bytes) -> str:
    return content[:_HEAD_BYTES].decode(errors="replace")


def _read_body(
    input_file: InputFile, content: bytes, separator: str, skip_count: int, width: int
) -> pl.DataFrame:
    names = separator.join(map(str, range(width))).encode()
    body = b"\n".join([names, *content.split(b"\n", skip_count)[skip_count:]])
    try:
        # Between tabs, a quotation mark is usually literal. `_parse_column` strips the others.
        quote = None if separator == "\t" else '"'
        return pl.read_csv(
            body,
            separator=separator,
            quote_char=quote,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        lines = enumerate(content.split(b"\n")[skip_count:], skip_count + 1)
        line_number = next((number for number, line in lines if line.count(b'"') % 2), None)
        raise input_file.build_error("a quotation mark is unbalanced.", line_number) from None


def _match_lines(content: bytes, layout: Layout) -> Cells | None:
    """Read a file without a header. A line that does not match is the first column's cell."""
    head_lines = _decode_head(content).split("\n")[:_HEAD_ROWS]
    for pattern in layout.line_patterns:
        matches = [index for index, line in enumerate(head_lines) if re.fullmatch(pattern, line)]
        if 2 * len(matches) > sum(map(bool, head_lines[matches[0] :] if matches else ())):
            lines = pl.Series(content.decode().split("\n")[matches[0] :])
            frame = lines.str.extract_groups(f"^(?:{pattern})$").struct.unnest()
            codes = pl.coalesce("code", lines).alias("code")
            frame = frame.select(codes, pl.exclude("code"))
            return Cells(frame, matches[0] + 1, {}, head_lines[: matches[0]])
    return None
