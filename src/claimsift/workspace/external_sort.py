"""Record sources for ingestion: read completely before scoring, then accessed in any order."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from claimsift.records.counted_totals import mark_repeated_totals
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.records.time_sort import argsort_times
from claimsift.runtime.parallel import run_parallel
from claimsift.schema.roles import Role, Roles
from claimsift.store.arrow_codec import concat_frames, decode_frame, encode_frame
from claimsift.workspace.record_ids import set_id_suffixes

_CHUNK_ROWS = 65_536
_PAGE_ROWS = 8192

# The typed values and the lossy cells of some records.
_Page = tuple[pl.DataFrame, ...]


class InMemoryRecords:
    """Records that fit in memory."""

    def __init__(self, records: Records) -> None:
        self._records, self.chunk_rows = records, _CHUNK_ROWS
        self.roles, self.keys, self.digests = records.roles, records.keys, records.digests

    def get_time_order(self) -> np.ndarray:
        return self._records.get_time_order()

    def take(self, rows: np.ndarray) -> Records:
        if np.count_nonzero(rows[1:] - rows[:-1] - 1):
            return self._records.take(rows).materialize_cells()
        return self._records.take(slice(int(rows[0]), int(rows[-1]) + 1))

    def select_columns(self, names: list[str]) -> pl.DataFrame:
        return self._records.select_columns(names)


class SpilledRecords:
    """Records on disk, in runs that are each sorted by time. Memory holds 32 bytes per record.

    A run is stored in pages, so that neither sorting nor reading it allocates much memory.
    """

    def __init__(self, runs: Iterable[Records], directory: Path) -> None:
        self._directory = directory
        self._cached_pages: dict[int, _Page] = {}
        keys, digests, times, slots, page_count = [], [], [], [], 0
        for records in runs:
            self.roles = records.roles
            order = records.get_time_order()
            frames = records.to_frame().rechunk(), records.get_lossy_cells().rechunk()
            page_rows = np.split(order, range(_PAGE_ROWS, len(order), _PAGE_ROWS))
            pages = enumerate(page_rows, page_count)
            run_parallel([partial(self._write_page, page, frames, rows) for page, rows in pages])
            slots.append(np.empty_like(order))
            slots[-1][order] = page_count * _PAGE_ROWS + np.arange(len(order))
            page_count += len(page_rows)
            keys.append(records.keys)
            digests.append(records.digests)
            times.append(get_timestamps(records))
            # Release them before the next run is read.
            del records, frames
        self.chunk_rows = min(_CHUNK_ROWS, len(keys[0]))
        self.keys, self.digests = np.concatenate(keys), np.concatenate(digests)
        self._times, self._slots = np.concatenate(times), np.concatenate(slots)

    def get_time_order(self) -> np.ndarray:
        return argsort_times(self._times)

    def take(self, rows: np.ndarray) -> Records:
        """Time-ordered `rows` need few pages of each run, which the next call reuses."""
        pages, offsets = np.divmod(self._slots[rows], _PAGE_ROWS)
        required_pages, cached = np.flatnonzero(np.bincount(pages)).tolist(), self._cached_pages
        self._cached_pages = {
            page: cached.get(page) or self._read_page(page) for page in required_pages
        }
        starts = np.zeros(required_pages[-1] + 1, np.int64)
        starts[required_pages[1:]] = np.cumsum(
            [len(page[0]) for page in self._cached_pages.values()]
        )[:-1]
        indices = pl.Series(starts[pages] + offsets)
        typed, lossy = (
            concat_frames(list(frames)).rechunk()[indices]
            for frames in zip(*self._cached_pages.values(), strict=True)
        )
        records = to_records(typed, self.roles).attach_lossy_cells(lossy)
        records.keys, records.digests = self.keys[rows], self.digests[rows]
        return records

    def _get_paths(self, page: int) -> list[Path]:
        return [self._directory / f"page-{page}-{kind}.arrows" for kind in ("typed", "lossy")]

    def _write_page(self, page: int, frames: _Page, rows: np.ndarray) -> None:
        for path, frame in zip(self._get_paths(page), frames, strict=True):
            path.write_bytes(encode_frame(frame[rows]))

    def _read_page(self, page: int) -> _Page:
        return tuple(decode_frame(path.read_bytes()) for path in self._get_paths(page))


class SuffixedRecords:
    """Another source, with `suffixes` (0 for none) appended to its ids, whose hashes are `keys`."""

    def __init__(self, source: RecordSource, suffixes: np.ndarray, keys: np.ndarray) -> None:
        self._source, self.suffixes, self.keys = source, suffixes, keys
        self.roles: Roles = source.roles
        self.digests: np.ndarray = source.digests
        self.chunk_rows: int = source.chunk_rows

    def get_time_order(self) -> np.ndarray:
        return self._source.get_time_order()

    def take(self, rows: np.ndarray) -> Records:
        return set_id_suffixes(self._source.take(rows), self.suffixes[rows])


class RepeatedTotalRecords:
    """Another source, whose rows in `mask` repeat a total that a stored line counts."""

    def __init__(self, source: RecordSource, mask: np.ndarray) -> None:
        self._source, self._mask = source, mask
        self.roles: Roles = source.roles
        self.keys: np.ndarray = source.keys
        self.digests: np.ndarray = source.digests.copy()
        self.chunk_rows: int = source.chunk_rows
        rows = np.flatnonzero(mask)
        for chunk in np.split(rows, range(self.chunk_rows, len(rows), self.chunk_rows)):
            self.digests[chunk] = self.take(chunk).digests

    def get_time_order(self) -> np.ndarray:
        return self._source.get_time_order()

    def take(self, rows: np.ndarray) -> Records:
        return mark_repeated_totals(self._source.take(rows), self._mask[rows])


RecordSource = InMemoryRecords | SpilledRecords | SuffixedRecords | RepeatedTotalRecords


def get_timestamps(records: Records) -> np.ndarray:
    """Return the values of the time column, or zeros if there is none."""
    for column in records.roles.get_columns(Role.TIME):
        return records.numeric_values[:, records.roles.numeric_columns.index(column)].copy()
    return np.zeros(len(records))
