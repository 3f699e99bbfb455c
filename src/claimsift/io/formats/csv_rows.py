"""Irregular lines of delimited text: literal quotation marks, and rows that lack a cell."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.input_file import InputFile
from claimsift.io.row_filters import is_summary_row
from claimsift.schema.column_names import quote_text

# A writer that omits trailing empty cells does so in more than this fraction of the rows.
_MAX_RARE_FRACTION = 0.02
_MIN_FULL_ROWS = 10
_MAX_SHAPE_ROWS = 1_000
_MIN_DOMINANT_FRACTION = 0.95
_MIN_FIXED_WIDTH = 40


def is_fixed_width(lines: Sequence[str], separator: str) -> bool:
    """Detect lines that `separator` does not split, with equal lengths or aligned fields."""
    lines = [line.rstrip("\n") for line in lines if line.strip()]
    body = lines[1:-1] if len(lines) > 4 else lines  # A header or trailer may be shorter.
    if len(body) < 2:
        return False
    is_padded = all(re.search(r"\S  +\S", line) for line in body)
    has_equal_lengths = len(set(map(len, body))) == 1
    if separator in lines[0] and sum(separator in line for line in lines) > len(lines) / 2:
        # In a fixed-width file, the comma of `SMITH, JOHN` is not at a fixed offset.
        return (
            has_equal_lengths
            and is_padded
            and max(line.count(separator) for line in body) == 1
            and len({line.find(separator) for line in body}) > 1
        )
    field_starts = [{match.end() for match in re.finditer(r"\S +(?=\S)", line)} for line in body]
    field_ends = [{match.start() for match in re.finditer(r"(?<=\S) +\S", line)} for line in body]
    is_aligned = bool(set.intersection(*field_starts) or set.intersection(*field_ends))
    if has_equal_lengths and len(lines[0]) >= len(body[0]) / 2:
        return is_aligned or is_padded or len(body[0]) >= _MIN_FIXED_WIDTH
    return is_aligned and is_padded


def escape_literal_quotes(line: str, next_line: str, separator: str, width: int) -> str:
    """Quote the cells of `line` that only start with a quotation mark, as in `"STAT" LAB`.

    `line` starts a row. It is returned unchanged unless it then has `width` cells. An unclosed
    mark is literal only if `next_line` is a whole row, because a cell may contain a line break.
    """
    escaped = re.escape(separator)
    pattern = rf'{escaped}(?:( *"(?:[^"]|"")*+")(?={escaped}|$)|([^{escaped}]*))'
    cells = re.findall(pattern, separator + line.removesuffix("\n"))
    literal_cells = [text for _, text in cells if text.lstrip().startswith('"')]
    if len(cells) != width or not literal_cells:
        return line
    if any(text.count('"') % 2 for text in literal_cells) and (
        next_line.count(separator) < width - 1 or re.match(rf'[^"]*[^"{escaped}]"', next_line)
    ):
        return line
    texts = (quoted or '"' + text.lstrip().replace('"', '""') + '"' for quoted, text in cells)
    return separator.join(texts) + "\n"


def count_cells(block: bytes, separator: str, line_count: int) -> np.ndarray:
    """Return the cell count of each line, given that no cell contains a line break."""
    data = np.frombuffer(block, np.uint8)
    offsets = np.flatnonzero(data == ord(separator))
    line_ends = np.append(np.flatnonzero(data == ord("\n")), len(data))[:line_count]
    counts = np.diff(np.searchsorted(offsets, line_ends), prepend=0) + 1
    quotes = np.flatnonzero(data == ord('"'))
    quote_lines = np.searchsorted(line_ends, quotes)
    # A line with an odd count has a literal mark, as in `5" long`.
    is_paired = np.bincount(quote_lines)[quote_lines] % 2 == 0
    starts, stops = np.searchsorted(offsets, quotes[is_paired]).reshape(-1, 2).T
    np.subtract.at(counts, quote_lines[is_paired][::2], stops - starts)
    return counts


class ShortRowCheck:
    """Rejects a row that lacks a cell, unless it only omits its last cells."""

    def __init__(self, input_file: InputFile, separator: str) -> None:
        self._input_file, self._separator = input_file, separator
        self._short_count = 0

    def check_chunk(self, chunk: Chunk, cell_counts: np.ndarray) -> None:
        """Raise InputError for a shifted row. `cell_counts` has each row's count as written."""
        frame, width = chunk.frame, chunk.frame.width
        rows = np.flatnonzero((cell_counts < width) & (cell_counts > max(width / 2, 1)))
        if not len(rows):
            return
        self._short_count += int(np.count_nonzero(cell_counts < width))
        short_rows = frame[rows]
        full_rows = frame[np.flatnonzero(cell_counts >= width)[:_MAX_SHAPE_ROWS]]
        is_shifted, is_aligned = np.zeros((2, len(rows)), bool)
        shapes = list(map(_find_dominant_shape, full_rows))
        for index, cells in enumerate(short_rows[:, :-1]):
            shape, next_shape = shapes[index : index + 2]
            if shape and next_shape and shape != next_shape:
                cell_shapes = _compute_shapes(cells)
                is_shifted |= (cell_shapes == next_shape).fill_null(False).to_numpy()
                is_last = cell_counts[rows] == index + 1
                is_aligned |= is_last & (cell_shapes == shape).fill_null(False).to_numpy()
        row_count = chunk.line_numbers[-1]
        if row_count > _MIN_FULL_ROWS and self._short_count <= 1 + _MAX_RARE_FRACTION * row_count:
            is_shifted |= ~is_aligned
        is_merged = self._find_merged_separators(short_rows)
        for index in np.flatnonzero(is_shifted | is_merged).tolist():
            row = rows[index]
            if not is_summary_row(short_rows.row(index)):
                advice = (
                    "If the file is not GBK, name its encoding, as in --encoding cp1252."
                    if is_merged[index]
                    else f"Add the missing {quote_text(self._separator)} where the cell belongs."
                )
                raise self._input_file.build_error(
                    f"it has {cell_counts[row]} cells, and the header has {width}, so its values "
                    f"may be in the wrong columns. {advice}",
                    chunk.line_numbers[row],
                )

    def _find_merged_separators(self, short_rows: pl.DataFrame) -> np.ndarray:
        """Mark the rows with a character whose second byte in GBK is the separator, as in `é|`."""
        if self._separator != "|" or self._input_file.options.encoding:
            return np.zeros(short_rows.height, bool)
        characters = [bytes([lead, ord("|")]).decode("gb18030") for lead in range(0x81, 0xFF)]
        has_character = pl.any_horizontal(pl.all().str.contains_any(characters))
        return short_rows.select(has_character.fill_null(False)).to_series().to_numpy()


def _compute_shapes(cells: pl.Series) -> pl.Series:
    """Replace each number by `9` and each run of words by `a`: `P029` has the shape `a9`."""
    shapes = cells.str.strip_chars().str.replace_all(r"^-?[\d.,]+$|\d[\d.]*", "9")
    return shapes.str.replace_all(r"\p{L}[\p{L} ]*", "a")


def _find_dominant_shape(cells: pl.Series) -> str | None:
    shapes = _compute_shapes(cells.drop_nulls())
    if len(shapes) < 2:
        return None
    shape = shapes.mode()[0]
    return shape if (shapes == shape).sum() >= _MIN_DOMINANT_FRACTION * len(shapes) else None
