"""The reader for delimited text. Every cell is read as text: code 0450 must not become 450."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.io.formats.csv_rows import (
    ShortRowCheck,
    count_cells,
    escape_literal_quotes,
    is_fixed_width,
)
from claimsift.io.header_detection import HEAD_ROWS, check_header, find_header
from claimsift.io.input_file import MAX_CELL_CHARACTERS, MAX_FILE_COLUMNS, InputFile
from claimsift.io.row_filters import drop_non_data_rows, drop_subheader, is_summary_row

# In order of preference. The comma is last because it can also be a decimal mark.
_SEPARATORS = "\t;|,"
_HEAD_BYTES = 1 << 20
_CHUNK_CELLS = 1 << 20


class CsvReader(FormatReader):
    name = "csv"
    suffixes = (".csv", ".tsv")

    @classmethod
    def matches_header(cls, stream: FileStream) -> bool:
        """Match any file: delimited text has no signature, so this reader is the fallback."""
        return True

    def read_chunks(self) -> Iterator[Chunk]:
        chunks = _read_body(self.input_file, self.stream.read_text_blocks())
        return drop_non_data_rows(self.input_file, chunks)

    def clean_first_batch(self, batch: Chunk) -> Chunk:
        check_header(self.input_file, batch)
        return drop_subheader(self.input_file, batch)


def _read_body(input_file: InputFile, blocks: Iterator[bytes]) -> Iterator[Chunk]:
    """Detect the separator and the header, and yield the rows below the header."""
    first_block = next(blocks)
    if not first_block.endswith(b"\n") or len(first_block) < _HEAD_BYTES:
        first_block += next(blocks, b"")
    lines = [line.decode() for line in _iter_head_lines(first_block)]
    separator = _detect_separator(lines)
    if separator == '"':
        raise input_file.build_error("it declares the quotation mark as its separator.", 1)
    if is_fixed_width(lines, separator):
        raise input_file.build_error(
            "it is a fixed width file: no separator divides its lines into cells. Export it as "
            "CSV, with a row of column names."
        )
    input_file.default_decimal = None if separator == ";" else "."
    input_file.check_column_count(max(_remove_quoted_text(line).count(separator) for line in lines))
    head_rows, end_line_numbers = _parse_head_rows(input_file, lines, separator)
    # With a comma separator, an extra cell is more likely the fraction of an unquoted 5,50.
    if separator != "," and _has_unnamed_index_column(head_rows):
        head_rows[0].insert(0, "")
    header_index, names = find_header(input_file, head_rows)
    parser = _BlockParser(input_file, separator, names, head_rows[header_index:], header_index + 2)
    body_offset = len("".join(lines[: end_line_numbers[header_index]]).encode())
    blocks = chain([first_block[body_offset:]], blocks)
    can_use_polars = separator.isascii() and not any(f'{separator} "' in line for line in lines)
    for block in blocks:
        chunk = parser.parse_with_polars(block) if can_use_polars else None
        if chunk is None:
            yield from parser.parse_with_csv_module(chain([block], blocks))
        else:
            yield chunk


def _iter_head_lines(block: bytes) -> Iterator[bytes]:
    buffer = io.BytesIO(block)
    for index, line in enumerate(islice(buffer, 4 * HEAD_ROWS)):
        yield line
        if index >= 8 and buffer.tell() > _HEAD_BYTES:
            return


def _remove_quoted_text(text: str) -> str:
    return re.sub(r'"[^"]*"', "", text)


def _detect_separator(lines: list[str]) -> str:
    """Return the declared separator, or the one that splits the most lines consistently."""
    if declaration := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):
        return declaration[1]
    unquoted_lines = _remove_quoted_text("".join(lines)).split("\n")

    def score_separator(separator: str) -> tuple[int, int]:
        frequencies = Counter(count for line in unquoted_lines if (count := line.count(separator)))
        mode, mode_frequency = max(frequencies.items(), key=lambda item: item[::-1], default=(0, 0))
        # Every line with the separator counts too, because rows may omit trailing empty cells.
        return mode_frequency + frequencies.total(), mode if separator != "," else min(mode, 1)

    best_separator = max(_SEPARATORS, key=score_separator)
    return best_separator if score_separator(best_separator)[0] else ","


def _parse_head_rows(
    input_file: InputFile, lines: list[str], separator: str
) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and the number of the physical line on which each one ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    end_line_numbers = []
    try:
        for row in islice(reader, HEAD_ROWS):
            rows.append(row[: 2 * MAX_FILE_COLUMNS])
            end_line_numbers.append(reader.line_num)
    except csv.Error as error:
        raise input_file.build_error(_describe_csv_error(error), len(rows) + 1) from error
    return rows, end_line_numbers


def _has_unnamed_index_column(head_rows: list[list[str]]) -> bool:
    """Detect R's layout, which has no header cell for row names, but not a trailing separator."""
    header, rows = head_rows[0], [row for row in head_rows[1:] if row]
    return (
        len(rows) > 1
        and len(header) > 1
        and all(len(row) == len(header) + 1 for row in rows)
        and all(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def _describe_csv_error(error: csv.Error) -> str:
    if "field limit" in str(error):
        return (
            f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters, or a "
            "quotation mark is never closed."
        )
    if "end of data" in str(error):
        return "a quotation mark is never closed. The file may be truncated."
    return "a quotation mark is never closed, or text follows the closing one."


class _BlockParser:
    """Parses consecutive blocks below the header. `head_rows` starts with the header row."""

    def __init__(
        self,
        input_file: InputFile,
        separator: str,
        names: list[str],
        head_rows: list[list[str]],
        first_line_number: int,
    ) -> None:
        self._input_file, self._separator, self._names = input_file, separator, names
        self._next_line_number = first_line_number
        self._short_row_check = ShortRowCheck(input_file, separator)
        # Includes any empty cells after the last column.
        self._padded_width = max(len(row) for row in head_rows if not any(row[len(names) :]))
        self._has_full_rows = all(len(row) >= len(names) for row in head_rows[:-1] if len(row) > 1)

    def parse_with_polars(self, block: bytes) -> Chunk | None:
        """Return None unless each line is one well-formed row: Polars cannot locate an error."""
        column_count = len(self._names)
        if not block.endswith(b"\n"):
            last_line = block[block.rfind(b"\n") + 1 :]
            last_row_width = _remove_quoted_text(last_line.decode()).count(self._separator) + 1
            if len(last_line) == len(block) or last_row_width < column_count:
                return None
        newline_count = _count_byte(block, "\n")
        # Short rows below a wide header would be padded to many times the block's size.
        if newline_count * self._padded_width > 2 * len(block) + _CHUNK_CELLS:
            return None
        # Polars takes the column count from the first line.
        header = self._separator.join(map(str, range(self._padded_width))).encode() + b"\n"
        try:
            frame = pl.read_csv(header + block, separator=self._separator, infer_schema=False)
        except pl.exceptions.PolarsError:
            return None
        padding = frame[:, column_count:]
        if frame.height != newline_count + (not block.endswith(b"\n")) or any(
            column.null_count() < frame.height for column in padding
        ):
            return None
        chunk = self._build_chunk(frame[:, :column_count] if padding.width else frame)
        # Polars pads a short row with nulls.
        if frame.to_series(column_count - 1).has_nulls() and (
            b'"' in block
            or _count_byte(block, self._separator) != frame.height * (self._padded_width - 1)
        ):
            cell_counts = count_cells(block, self._separator, frame.height)
            self._short_row_check.check_chunk(chunk, cell_counts)
        return chunk

    def parse_with_csv_module(self, blocks: Iterable[bytes]) -> Iterator[Chunk]:
        """The slow path, which handles line breaks in cells and unbalanced quotation marks."""
        has_newline = is_row_start = True
        column_count = len(self._names)

        def iter_lines() -> Iterator[str]:
            nonlocal has_newline, is_row_start
            lines = (line.decode() for block in blocks for line in io.BytesIO(block))
            for line, next_line in pairwise(chain(lines, [""])):
                has_newline = line.endswith("\n")
                if is_row_start and '"' in line:
                    line = escape_literal_quotes(
                        line, next_line, self._separator, self._padded_width
                    )
                is_row_start = False
                yield line

        def flush_rows() -> Chunk:
            chunk = self._build_chunk(_build_frame(rows))
            self._short_row_check.check_chunk(chunk, np.array(cell_counts))
            rows.clear()
            cell_counts.clear()
            return chunk

        rows: list[list[str]] = []
        cell_counts: list[int] = []
        reader = csv.reader(
            iter_lines(), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        try:
            for row in reader:
                is_row_start = True
                cell_counts.append(len(row))
                if len(row) != column_count:
                    row = self._resize_row(row, self._next_line_number + len(rows), has_newline)
                rows.append(row)
                if len(rows) * column_count >= _CHUNK_CELLS:
                    yield flush_rows()
        except csv.Error as error:
            line_number = self._next_line_number + len(rows)
            raise self._input_file.build_error(_describe_csv_error(error), line_number) from error
        if rows:
            yield flush_rows()

    def _resize_row(self, row: list[str], line_number: int, has_newline: bool) -> list[str]:
        """Pad or trim `row` to the header's width, unless it has extra values or is truncated."""
        width = len(self._names)
        if any(cell.strip() for cell in row[width:]):
            raise self._input_file.build_error(
                f"it has {len(row)} cells, and the header has {width}. A cell that holds "
                f"{self._separator!r} must be in quotation marks.",
                line_number,
            )
        resized_row = (row + [""] * width)[:width]
        is_truncated = (
            not has_newline and self._has_full_rows and len(row) < width and "".join(row).strip()
        )
        if is_truncated and not is_summary_row(resized_row):
            raise self._input_file.build_error(
                f"the file ends after {len(row)} of this row's {width} cells: it is truncated.",
                line_number,
            )
        return resized_row

    def _build_chunk(self, frame: pl.DataFrame) -> Chunk:
        frame.columns = self._names
        start = self._next_line_number
        self._next_line_number += frame.height
        return Chunk(frame, np.arange(start, self._next_line_number))


def _count_byte(block: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


def _build_frame(rows: list[list[str]]) -> pl.DataFrame:
    columns = enumerate(zip(*rows, strict=True))
    return pl.DataFrame(
        [pl.Series(str(i), [cell or None for cell in cells], pl.String) for i, cells in columns]
    )
