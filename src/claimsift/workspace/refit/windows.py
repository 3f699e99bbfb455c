"""Reading the store in windows of whole batches, so that memory does not grow with it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.store import batches
from claimsift.store.arrow_codec import concat_frames


class Window(NamedTuple):
    """Consecutive stored batches. `batch_numbers` has the record numbers of each."""

    batch_numbers: list[np.ndarray]

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The start and stop record number of each batch."""
        return [(int(numbers[0]), int(numbers[-1]) + 1) for numbers in self.batch_numbers]

    @property
    def numbers(self) -> np.ndarray:
        return np.concatenate(self.batch_numbers)

    def read_parts(
        self, connection: Connection, parts: Sequence[batches.Part]
    ) -> batches.BatchFrames:
        start, stop = self.spans[0][0], self.spans[-1][1]
        runs = list(batches.iter_numbered_batches(connection, start, stop, parts))
        return {part: concat_frames([run[part] for _, run in runs]).rechunk() for part in parts}

    def iter_batch_rows(self) -> Iterator[tuple[int, slice]]:
        """Yield each batch's first record number, and its rows within the window."""
        row_stop = 0
        for numbers in self.batch_numbers:
            yield int(numbers[0]), slice(row_stop, row_stop := row_stop + len(numbers))


def split_windows(connection: Connection, row_count: int, first_stop: int = 0) -> list[Window]:
    """Return windows of about `row_count` records. The first has all those below `first_stop`."""
    windows: list[Window] = []
    size = 0
    for numbers in batches.list_batch_numbers(connection):
        if not windows or (size >= row_count and numbers[0] >= first_stop):
            windows.append(Window([]))
            size = 0
        windows[-1].batch_numbers.append(numbers)
        size += len(numbers)
    return windows
