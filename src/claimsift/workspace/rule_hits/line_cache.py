"""Some columns of the latest stored records, in memory."""

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.store import batches
from claimsift.store.arrow_codec import concat_frames
from claimsift.workspace.stored_lines import select_columns

MAX_CACHED_CELLS = 24_000_000
# Each chunk slows every gather. New rows are merged with each other often, and with all rarely.
# A few rows are merged and gathered by column, because a frame waits for Polars' thread pool.
_MAX_CHUNK_COUNT, _MAX_TAIL_ROWS = 8, 2048


class LineCache:
    """Holds at most `MAX_CACHED_CELLS` cells, and reads those of older records from the store."""

    def __init__(self, columns: list[str]) -> None:
        self._columns = columns
        # The record number of each row of `_frame`, in a buffer that may be longer.
        self._frame, self._numbers = pl.DataFrame(), np.zeros(0, np.int64)
        self._merged_count = 0
        # The numbers and lines of the last small addition, which are usually requested next.
        self._last_added: tuple[list[int], pl.DataFrame] | None = None

    def append_rows(self, frame: pl.DataFrame, numbers: np.ndarray) -> None:
        """Add the records with the ascending `numbers`, which follow all earlier ones."""
        is_small = len(numbers) <= _MAX_TAIL_ROWS
        self._last_added = (numbers.tolist(), frame) if is_small else None
        start, stop = len(self._frame), len(self._frame) + len(numbers)
        if stop > len(self._numbers):
            self._numbers = np.resize(self._numbers, stop + stop // 8)
        self._numbers[start:stop] = numbers
        try:
            self._frame = self._frame.vstack(frame)
        except pl.exceptions.SchemaError:
            self._frame = concat_frames([self._frame, frame])
        if stop > (max_row_count := MAX_CACHED_CELLS // len(self._columns)):
            start = stop - max_row_count * 3 // 4
            self._frame, self._numbers = self._frame[start:], self._numbers[start:].copy()
            self.merge_chunks()
        elif self._frame.n_chunks() >= _MAX_CHUNK_COUNT:
            if stop - self._merged_count > max(_MAX_TAIL_ROWS, self._merged_count // 64):
                self.merge_chunks()
            else:
                head, tail = self._frame[: self._merged_count], self._frame[self._merged_count :]
                self._frame = head.vstack(pl.DataFrame([column.rechunk() for column in tail]))

    def merge_chunks(self) -> None:
        self._frame, self._merged_count = self._frame.rechunk(), len(self._frame)

    def get_columns(
        self, connection: Connection, numbers: np.ndarray, names: list[str]
    ) -> list[pl.Series]:
        """Return some columns of `get_rows`. For a few, this is several times faster."""
        cached_numbers = self._numbers[: len(self._frame)]
        if numbers[0] < cached_numbers[0]:
            return list(map(self.get_rows(connection, numbers).get_column, names))
        rows = pl.Series(cached_numbers.searchsorted(numbers).astype(np.uint32))
        return [self._frame.get_column(name)[rows] for name in names]

    def get_rows(self, connection: Connection, numbers: np.ndarray) -> pl.DataFrame:
        """Return the records `numbers`, of which those that are not cached must come first."""
        if self._last_added and len(numbers) <= _MAX_TAIL_ROWS:
            added_numbers, added_lines = self._last_added
            if numbers.tolist() == added_numbers:
                return added_lines
        cached_numbers = self._numbers[: len(self._frame)]
        evicted_count = np.count_nonzero(numbers < cached_numbers[0])
        rows = cached_numbers.searchsorted(numbers[evicted_count:])
        frame = _gather_rows(self._frame, rows)
        if not evicted_count:
            return frame
        evicted = numbers[:evicted_count]
        stored = batches.fetch_records(connection, evicted, ("records",), self._columns)
        return concat_frames([select_columns(stored["records"], self._columns), frame])


def _gather_rows(frame: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    indices = pl.Series(rows.astype(np.uint32))
    if len(rows) > _MAX_TAIL_ROWS:
        return frame[indices]
    return pl.DataFrame([column[indices] for column in frame.get_columns()])
