"""Record lookup by a 64-bit hash of the id, the content or an entity value."""

import numpy as np
from sqlalchemy import Connection

from claimsift.store import batches

# Values of `batch_hashes.field`.
KEY = "key"
CONTENT = "content"
# For a correction, the record number of the version that it replaced, plus 1.
REPLACES = "replaces"

_LOW_BITS = np.uint64(0xFFFF_FFFF)
_MAX_UNSORTED_COUNT = 32_768
# A command with a few small searches is done sooner if it scans the hashes than if it sorts them.
_MAX_SCAN_COUNT, _MAX_SCANNED_QUERIES = 2, 1000


def get_entity_field(column: str) -> str:
    return f"entity:{column}"


def decode_replaced_numbers(links: np.ndarray) -> np.ndarray:
    """Return the record numbers that the `REPLACES` values `links` refer to."""
    return links[links != 0].astype(np.int64) - 1


def read_replaced_numbers(connection: Connection, start: int, stop: int) -> np.ndarray:
    """Return the numbers of the versions that the records in [`start`, `stop`) have replaced."""
    return decode_replaced_numbers(batches.read_hashes(connection, REPLACES, start, stop))


class RecordHashIndex:
    """One field's hash for every record, in memory: 8 bytes a record, 16 after the first search."""

    def __init__(self, field: str) -> None:
        self._field = field
        self._buffer = np.zeros(0, np.uint64)
        self._record_count = 0
        # An entry packs a hash's high 32 bits above its record number: sorting values is ten times
        # faster than an argsort, and leaves equal hashes ordered by record number.
        self._sorted_entries = np.zeros(0, np.uint64)
        # The latest record number by hash, for the records indexed since the last sort.
        self._unsorted_numbers: dict[int, int] = {}
        self._indexed_count = self._scan_count = 0

    @property
    def hashes(self) -> np.ndarray:
        """The hashes, indexed by record number."""
        return self._buffer[: self._record_count]

    def load_new_hashes(self, connection: Connection, stop: int) -> None:
        """Read the hashes not yet loaded, up to record number `stop` (exclusive)."""
        start = self._record_count
        if stop > start:
            self._reserve_capacity(stop)
            batches.fill_hashes(connection, self._field, start, self._buffer[start:stop])
            self._record_count = stop

    def append_hashes(self, hashes: np.ndarray) -> None:
        start, stop = self._record_count, self._record_count + len(hashes)
        self._reserve_capacity(stop)
        self._buffer[start:stop] = hashes
        self._record_count = stop

    def find_latest(self, hashes: np.ndarray) -> np.ndarray:
        """Return the highest record number with each of `hashes`, or -1. Hash 0 never matches."""
        is_small = len(hashes) <= _MAX_SCANNED_QUERIES
        if is_small and not self._indexed_count and self._scan_count < _MAX_SCAN_COUNT:
            return self._scan_hashes(hashes)
        self.index_new_hashes()
        record_numbers = self._search_sorted_entries(hashes)
        unsorted = self._unsorted_numbers
        if unsorted and not unsorted.keys().isdisjoint(hashes.tolist()):
            matches = np.array([unsorted.get(value, -1) for value in hashes.tolist()], np.int64)
            record_numbers = np.maximum(record_numbers, matches)
        record_numbers[hashes == 0] = -1
        return record_numbers

    def _reserve_capacity(self, record_count: int) -> None:
        if record_count > len(self._buffer):
            new_buffer = np.zeros(record_count + record_count // 4, np.uint64)
            new_buffer[: self._record_count] = self.hashes
            self._buffer = new_buffer

    def _scan_hashes(self, hashes: np.ndarray) -> np.ndarray:
        self._scan_count += 1
        # Filter by the low 16 bits of each hash.
        is_requested = np.zeros(1 << 16, bool)
        is_requested[hashes.astype(np.uint16)] = True
        numbers = np.flatnonzero(is_requested.take(self.hashes.astype(np.uint16)))
        numbers = numbers[self._buffer[numbers] != 0]
        latest = dict(zip(self._buffer[numbers].tolist(), numbers.tolist(), strict=True))
        return np.array([latest.get(value, -1) for value in hashes.tolist()], np.int64)

    def index_new_hashes(self) -> None:
        """Prepare for searches, as a search does if it has to."""
        sorted_count = len(self._sorted_entries)
        if self._record_count - sorted_count > _MAX_UNSORTED_COUNT:
            entries = self.hashes[sorted_count:] & ~_LOW_BITS
            entries |= np.arange(sorted_count, self._record_count, dtype=np.uint64)
            entries.sort()
            if sorted_count:
                indices = np.searchsorted(self._sorted_entries, entries)
                entries = np.insert(self._sorted_entries, indices, entries)
            self._sorted_entries, self._unsorted_numbers = entries, {}
        else:
            new_hashes = self.hashes[self._indexed_count :].tolist()
            record_numbers = range(self._indexed_count, self._record_count)
            self._unsorted_numbers.update(zip(new_hashes, record_numbers, strict=True))
        self._indexed_count = self._record_count

    def _search_sorted_entries(self, hashes: np.ndarray) -> np.ndarray:
        record_numbers = np.full(len(hashes), -1, np.int64)
        if not len(self._sorted_entries):
            return record_numbers
        # Searching in ascending order improves CPU cache locality.
        rows = hashes.argsort()
        indices = self._sorted_entries.searchsorted(hashes[rows] | _LOW_BITS, side="right") - 1
        # Step backward through the entries with the same high bits until the full hash matches.
        while len(rows):
            entries = self._sorted_entries[indices]
            has_same_prefix = (indices >= 0) & ((entries ^ hashes[rows]) <= _LOW_BITS)
            if not np.count_nonzero(has_same_prefix):
                break
            candidates = (entries & _LOW_BITS).astype(np.int64)
            is_match = has_same_prefix & (self._buffer[candidates] == hashes[rows])
            record_numbers[rows[is_match]] = candidates[is_match]
            is_collision = has_same_prefix & ~is_match
            rows, indices = rows[is_collision], indices[is_collision] - 1
        return record_numbers
