"""Dropping the rows of a CSV file or worksheet that are not records: totals, units, footers."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.header_detection import is_number
from claimsift.io.input_file import InputFile
from claimsift.parsing.numbers import is_blank, parse_numbers

_MAX_FOOTER_ROWS = 8

_TOTAL_LABEL = re.compile(
    r"\W*((grand |sub-?)?totals?|totaal|totale|sum|summe|gesamt|合 *计|总 *计|小 *计|汇总)"
    r"(\W*$|\W+(\d|all|claims|records|rows|amount|paid))",
    re.IGNORECASE,
)
_COUNT_WITH_UNIT = re.compile(r"\d[\d,.]* ?[^\W\d]+$")
_SUBTOTAL_LABELS = ["Subtotal", "subtotal", "SUBTOTAL", "Sub-total", "小计"]
# A row of dashes is a horizontal rule, or a units row without units.
_BLANK_CHARACTERS = " \t\xa0-"
_FOOTER_TEXT = re.compile(r"\S\s+\S|^\W+$|[:：]")


def drop_non_data_rows(input_file: InputFile, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Drop empty rows, repeated headers, totals and footers, with a note for each kind."""
    # The last chunk is buffered, because it may contain the footer.
    buffered, is_whole_file, empty_row_count = None, True, 0
    for chunk in chunks:
        retained = _drop_rows(chunk, _find_empty_rows(chunk.frame))
        empty_row_count += chunk.row_count - retained.row_count
        retained = _drop_repeated_headers_and_subtotals(input_file, retained)
        if buffered is not None and retained.row_count > _MAX_FOOTER_ROWS:
            yield buffered
            is_whole_file = False
        elif buffered is not None:
            line_numbers = np.concatenate([buffered.line_numbers, retained.line_numbers])
            retained = Chunk(buffered.frame.vstack(retained.frame), line_numbers)
        buffered = retained
    if empty_row_count:
        input_file.add_note(f"skipped {empty_row_count:,} empty row(s).")
    if buffered is not None:
        yield _drop_footer(input_file, buffered, is_whole_file)


def drop_subheader(input_file: InputFile, first_batch: Chunk) -> Chunk:
    """Drop a first row of totals, or of units such as `EUR` and `days` above numeric columns."""
    if first_batch.row_count < 4:
        return first_batch
    frame, line_numbers = first_batch
    first_row, *next_rows = frame.head(20).rows()
    label = first_row[0]
    is_total = _TOTAL_LABEL.match(label or "") and (frame.to_series() == label).sum() == 1
    if not (is_total and is_summary_row(first_row)) and not _is_units_row(first_row, next_rows):
        return first_batch
    input_file.add_note("skipped a row of units or totals below the header.", line_numbers[0])
    return Chunk(frame.slice(1), line_numbers[1:])


def is_summary_row(cells: Sequence[str | None]) -> bool:
    """Return whether a row is a labeled total or a line of footer text."""
    values = (cell.strip() for cell in cells if cell and not is_blank(cell))
    first_value = next(values, "")
    if _TOTAL_LABEL.match(first_value):
        return all(
            is_number(value) or _TOTAL_LABEL.match(value) or _COUNT_WITH_UNIT.match(value)
            for value in values
        )
    has_only_first_cell = bool(cells[0]) and not any(values)
    return has_only_first_cell and (
        first_value == "```" or (len(cells) > 2 and bool(_FOOTER_TEXT.search(first_value)))
    )


def _is_units_row(cells: Sequence[str], next_rows: Sequence[Sequence[str]]) -> bool:
    if any(re.search(r"\d", cell) for cell in cells if cell):
        return False
    text_indices = [index for index, cell in enumerate(cells) if cell and not is_blank(cell)]
    unit_indices = [
        index
        for index in text_indices
        if not is_number(cells[index])
        and any(row[index] for row in next_rows)
        and all(is_number(row[index]) or is_blank(row[index]) for row in next_rows if row[index])
    ]
    return bool(text_indices) and len(unit_indices) >= min(2, len(text_indices))


def _drop_rows(chunk: Chunk, row_indices: Sequence[int] | np.ndarray) -> Chunk:
    if not len(row_indices):
        return chunk
    mask = np.ones(chunk.row_count, bool)
    mask[row_indices] = False
    return Chunk(chunk.frame.filter(pl.Series(mask)), chunk.line_numbers[mask])


def _find_empty_rows(frame: pl.DataFrame) -> np.ndarray:
    row_indices = np.arange(frame.height)
    for column in frame.iter_columns():
        cells = column if len(row_indices) == frame.height else column.gather(row_indices)
        is_empty = (cells.str.strip_chars(_BLANK_CHARACTERS) == "").fill_null(True)
        row_indices = row_indices[is_empty.to_numpy()]
        if not len(row_indices):
            break
    return row_indices


def _drop_repeated_headers_and_subtotals(input_file: InputFile, chunk: Chunk) -> Chunk:
    """Concatenated files repeat their header, and reports have subtotals."""
    names, first_column = chunk.frame.columns, chunk.frame.to_series()
    candidates = first_column.is_in([names[0], "\ufeff" + names[0], *_SUBTOTAL_LABELS]).arg_true()
    row_indices = [
        index
        for index, cells in zip(candidates, chunk.frame[candidates].iter_rows(), strict=True)
        if len(names) > 1
        and ([(cell or "").strip() for cell in cells[1:]] == names[1:] or is_summary_row(cells))
    ]
    if row_indices:
        input_file.add_note(
            f"skipped {len(row_indices)} repeated header(s) or subtotal(s).",
            chunk.line_numbers[row_indices[0]],
        )
    return _drop_rows(chunk, row_indices)


def _drop_footer(input_file: InputFile, chunk: Chunk, is_whole_file: bool) -> Chunk:
    frame, line_numbers = chunk
    for _ in range(min(_MAX_FOOTER_ROWS, frame.height - 1)):
        cells = frame.row(-1)
        if is_summary_row(cells):
            column_index, label = next((i, cell) for i, cell in enumerate(cells) if cell)
            if (frame.to_series(column_index).head(-1) == label).any():
                break  # The label is a category, such as a "Total" loss.
        elif not (is_whole_file and _ends_with_column_sums(frame)):
            break
        input_file.add_note("skipped a totals row or a footer.", line_numbers[-1])
        frame, line_numbers = frame.head(-1), line_numbers[:-1]
    return Chunk(frame, line_numbers)


def _ends_with_column_sums(frame: pl.DataFrame) -> bool:
    """Return whether the last row has empty cells, and each other cell is its column's sum."""
    values = [(index, cell) for index, cell in enumerate(frame.row(-1)) if cell and cell.strip()]
    if len(values) == frame.width or frame.height < 5:
        return False
    for column_index, cell in values:
        if not is_number(cell):
            return False
        interpretations = parse_numbers(frame.to_series(column_index))
        if not any(
            np.count_nonzero(np.nan_to_num(numbers[:-1])) > 2
            and np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-9, atol=0.01)
            for numbers in (interpretations.first, interpretations.second)
        ):
            return False
    return True
