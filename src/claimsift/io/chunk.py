"""Consecutive rows of a file, with their line numbers."""

from typing import NamedTuple

import numpy as np
import polars as pl


class Chunk(NamedTuple):
    """`line_numbers` has, for each row of `frame`, the 1-based number that messages cite.

    For CSV and workbooks, that is the row number that a spreadsheet application would display.
    """

    frame: pl.DataFrame
    line_numbers: np.ndarray

    @property
    def row_count(self) -> int:
        return len(self.line_numbers)


def concat_chunks(chunks: list[Chunk]) -> Chunk:
    """Concatenate chunks whose columns and dtypes may differ. Absent cells become null."""
    if len(chunks) == 1:
        return chunks[0]
    frame = pl.concat([chunk.frame for chunk in chunks], how="diagonal_relaxed")
    return Chunk(frame, np.concatenate([chunk.line_numbers for chunk in chunks]))
