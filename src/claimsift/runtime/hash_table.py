"""A hash table from 64-bit keys to numeric rows, which kernels read and update in place."""

import numpy as np

from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.intrinsics import prefetch_element
from claimsift.runtime.jit import jit_inline, jit_kernel, jit_no_alloc
from claimsift.serialization.state import State

ABSENT = -1
_COMPACTION_CHUNK_ROWS = 4096
# A table of this size fits in the CPU cache.
_MAX_KEYS_WITHOUT_PREFETCH = 20_000

# The table as a kernel argument: the buckets, the keys, and a one-element array with the key count.
# A bucket stores a row index plus one, or 0 if it is empty.
HashIndex = tuple[np.ndarray, np.ndarray, np.ndarray]


class HashTable:
    """An open-addressing hash table. `keys[i]` is the key of `rows[i]`.

    Rows are assigned in insertion order, so the contents do not depend on when the table grew.
    """

    def __init__(self, keys: np.ndarray, rows: np.ndarray) -> None:
        self.keys = keys
        self.rows = rows
        self._size = np.array([len(keys)])
        self._grow_capacity(len(keys))

    @classmethod
    def create_empty(cls, width: int, dtype: type = np.float64) -> HashTable:
        return cls(np.empty(0, np.uint64), np.empty((0, width), dtype))

    @property
    def size(self) -> int:
        return self._size.item()

    def reserve_capacity(self, count: int) -> HashIndex:
        """Reserve capacity for `count` more keys, and return the index to pass to a kernel.

        This may reallocate `rows`, so read that attribute after the call.
        """
        if (required_count := self._size.item() + count) > self._capacity:
            self._grow_capacity(required_count)
        return self._index

    def find_rows(self, keys: np.ndarray, add: bool) -> np.ndarray:
        """Return the row index of each key, or `ABSENT`. With `add`, insert the absent keys."""
        row_indices = np.empty((keys.size, 1), np.int32)
        find_rows(self.reserve_capacity(keys.size * add), keys.reshape(-1, 1), 0, add, row_indices)
        return row_indices.reshape(keys.shape)

    def get_used_rows(self) -> np.ndarray:
        return self.rows[: self.size]

    def retain_rows(self, mask: np.ndarray) -> None:
        """Delete the keys whose rows are not in `mask`, preserving the order of the others."""
        compact_rows(self.keys, mask)
        self._size[0] = compact_rows(self.rows, mask)
        self.rows[self.size : len(mask)] = 0
        self._index[0].fill(0)
        _insert_all_keys(self._index)

    def evict_rare_keys(self, max_keys: int) -> None:
        """If over `max_keys`, retain only the keys whose count (column 0) is above the median."""
        if self.size > max_keys:
            counts = self.get_used_rows()[:, 0]
            self.retain_rows(counts > np.median(counts))

    def to_state(self) -> State:
        return {"keys": self.keys[: self.size], "rows": self.get_used_rows()}

    @classmethod
    def from_state(cls, state: State) -> HashTable:
        return cls(state["keys"], state["rows"])

    def _grow_capacity(self, required_count: int) -> None:
        self._capacity = capacity = 1 << max(required_count, 64).bit_length()
        if capacity > len(self.keys):
            self.keys = grow_array(self.keys, self.size, 4 * capacity)
            self.rows = grow_array(self.rows, self.size, 4 * capacity)
        self._index = np.zeros(2 * capacity, np.int32), self.keys, self._size
        _insert_all_keys(self._index)


def grow_array(array: np.ndarray, used_count: int, capacity: int) -> np.ndarray:
    """Copy the used rows to a zeroed array, whose other pages take no memory until written."""
    grown = np.zeros((capacity, *array.shape[1:]), array.dtype)
    grown[:used_count] = array[:used_count]
    return grown


def compact_rows(array: np.ndarray, mask: np.ndarray) -> int:
    """Move the rows in `mask` to the front and return their count.

    This works in place, which is faster than allocating a new array.
    """
    retained_count = 0
    for start in range(0, len(mask), _COMPACTION_CHUNK_ROWS):
        chunk_mask = mask[start : start + _COMPACTION_CHUNK_ROWS]
        rows = array[start:].take(chunk_mask.nonzero()[0], axis=0)
        array[retained_count : retained_count + len(rows)] = rows
        retained_count += len(rows)
    return retained_count


@jit_no_alloc
def find_rows(
    hash_index: HashIndex,
    queries: np.ndarray,
    first_column: int,
    add: bool,
    row_indices: np.ndarray,
) -> None:
    """Write the row index of each key in `queries[:, first_column:]`, or `ABSENT`.

    The shape of the output `row_indices` sets how many rows and columns are looked up. With `add`,
    a new key is inserted with a row of zeros. Key 0 means missing and is always absent.
    """
    buckets, keys, size = hash_index
    prefetch_distance = 2 + 12 // row_indices.shape[1]
    prefetch_stop = (
        len(row_indices) - 2 * prefetch_distance if size[0] > _MAX_KEYS_WITHOUT_PREFETCH else 0
    )
    for row in range(len(row_indices)):
        for column in range(row_indices.shape[1]):
            query_column = first_column + column
            if row < prefetch_stop:
                far_key = queries[row + 2 * prefetch_distance, query_column]
                prefetch_element(buckets, _get_initial_bucket(buckets, far_key))
                near_key = queries[row + prefetch_distance, query_column]
                prefetch_element(keys, buckets[_get_initial_bucket(buckets, near_key)])
            row_indices[row, column] = find_row(hash_index, queries[row, query_column], add)


@jit_inline
def find_row(hash_index: HashIndex, key: np.uint64, add: bool) -> int:
    """Return the row index of `key`, or `ABSENT`, by linear probing. With `add`, insert it."""
    buckets, keys, size = hash_index
    if key == 0:
        return ABSENT
    bucket = _get_initial_bucket(buckets, key)
    while buckets[bucket] != 0 and keys[np.uint64(buckets[bucket] - 1)] != key:
        bucket = (bucket + np.uint64(1)) & np.uint64(len(buckets) - 1)
    if buckets[bucket] == 0 and add:
        keys[size[0]] = key
        size[0] += 1
        buckets[bucket] = size[0]
    return buckets[bucket] - 1


@jit_inline
def _get_initial_bucket(buckets: np.ndarray, key: np.uint64) -> np.uint64:
    # Keys are already hashes, so they need no further mixing.
    return (key >> np.uint64(8)) & np.uint64(len(buckets) - 1)


@jit_no_alloc
def _insert_all_keys(hash_index: HashIndex) -> None:
    buckets, keys, size = hash_index
    for row in range(size[0]):
        if row + 16 < size[0]:
            prefetch_element(buckets, _get_initial_bucket(buckets, keys[row + 16]))
        bucket = _get_initial_bucket(buckets, keys[row])
        while buckets[bucket] != 0:
            bucket = (bucket + np.uint64(1)) & np.uint64(len(buckets) - 1)
        buckets[bucket] = row + 1


@jit_kernel
def compute_joint_keys(codes: np.ndarray, specs: np.ndarray) -> np.ndarray:
    """Return the combined hash of up to two code columns, of shape (n_rows, n_specs).

    Each row of `specs` is (salt, column, column), with -1 for an unused column. A key is 0 if one
    of its codes is missing or its salt is negative.
    """
    keys = np.empty((len(codes), len(specs)), np.uint64)
    for row in range(len(codes)):
        for spec in range(len(specs)):
            first = codes[row, specs[spec, 1]] if specs[spec, 1] >= 0 else np.uint64(1)
            second = codes[row, specs[spec, 2]] if specs[spec, 2] >= 0 else np.uint64(1)
            is_present = (first != 0) & (second != 0) & (specs[spec, 0] >= 0)
            keys[row, spec] = combine_hashes(first + np.uint64(specs[spec, 0]), second) * is_present
    return keys


@jit_kernel
def lookup_rows(hash_index: HashIndex, keys: np.ndarray, add: bool) -> np.ndarray:
    """Like `find_rows`, but allocate and return the row indices of the 2-D `keys`."""
    row_indices = np.empty(keys.shape, np.int32)
    find_rows(hash_index, keys, np.int64(0), add, row_indices)
    return row_indices
