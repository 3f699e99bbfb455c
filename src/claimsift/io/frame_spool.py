"""Holding frames in bounded memory until a whole input has been read."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from io import SEEK_END, BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO

import polars as pl

MAX_MEMORY_ROWS = 200_000


class FrameSpool:
    """Frames grouped by key: the first in memory, the rest compressed in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        # Each frame, or its offset and size in the file.
        self._entries: dict[tuple[str, int], list[pl.DataFrame | tuple[int, int]]]
        self._entries, self._row_count = defaultdict(list), 0

    def add_frame(self, key: tuple[str, int], frame: pl.DataFrame) -> None:
        frame = pl.DataFrame(column for column in frame if column.count())
        self._row_count += len(frame)
        if self._row_count <= MAX_MEMORY_ROWS:
            self._entries[key].append(frame)
            return
        data = frame.write_ipc_stream(None, compression="lz4").getvalue()
        self._entries[key].append((self._file.seek(0, SEEK_END), self._file.write(data)))

    def read_frames(self, key: tuple[str, int]) -> Iterator[pl.DataFrame]:
        for entry in self._entries[key]:
            if isinstance(entry, pl.DataFrame):
                yield entry
                continue
            offset, size = entry
            self._file.seek(offset)
            yield pl.read_ipc_stream(BytesIO(self._file.read(size)))


@contextmanager
def open_frame_spool() -> Iterator[FrameSpool]:
    # The file is created at the first write, and has no name.
    with SpooledTemporaryFile(max_size=1) as file:
        yield FrameSpool(file)
