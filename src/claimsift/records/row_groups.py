"""Window functions over arrays. A Polars window costs as much for ten rows as for thousands."""

import numpy as np

from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.jit import jit_no_alloc


def hash_rows(*columns: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each row of the integer or boolean `columns`."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        _combine_column(hashes, column.astype(np.uint64))
    return hashes


def is_hash_in(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the non-zero `hashes` that are among `others`. `np.isin` would sort both."""
    return (_find_first_rows(hashes.copy(), others.copy()) >= 0) & (hashes != 0)


def label_components(node_count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Number the nodes' connected components. For a few edges, SciPy's checks take far longer."""
    roots = np.arange(node_count)
    _merge_components(starts, ends, roots)
    return (np.cumsum(roots == np.arange(node_count)) - 1)[roots]


class RowGroups:
    """The groups of rows with equal values in `keys`. Each method returns a value for each row.

    Attributes
    ----------
    first_rows : int64 array
        The index of the first row of each row's group.
    """

    def __init__(self, *keys: np.ndarray) -> None:
        hashes = hash_rows(*keys)
        self.first_rows = _find_first_rows(hashes, hashes)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.first_rows, values)[self.first_rows]

    def any(self, mask: np.ndarray) -> np.ndarray:
        return self.sum(mask) > 0

    def max(self, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the maximum of the integer `values` in `mask`, or the minimum int64 for none."""
        maxima = np.full(len(values), np.iinfo(np.int64).min)
        np.maximum.at(maxima, self.first_rows[mask], values[mask])
        return maxima[self.first_rows]

    def min(self, values: np.ndarray) -> np.ndarray:
        return -self.max(-values, np.ones(len(values), bool))

    def count_cumulative(self, mask: np.ndarray) -> np.ndarray:
        """Return the count of the group's rows in `mask`, up to and including each row."""
        counts = mask.astype(np.int64)
        _accumulate_counts(self.first_rows, np.zeros(len(counts), np.int64), counts)
        return counts

    def find_last(self, mask: np.ndarray) -> np.ndarray:
        """Return the index of the group's last row in `mask`, or -1."""
        return np.maximum(self.max(np.arange(len(mask)), mask), -1)


@jit_no_alloc
def _combine_column(hashes: np.ndarray, column: np.ndarray) -> None:
    for row in range(len(hashes)):
        hashes[row] = combine_hashes(hashes[row], column[row])


def _find_first_rows(queries: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the index of the first of `hashes` that equals each of `queries`, or -1."""
    rows = np.empty(len(queries), np.int64)
    slots = np.zeros(2 << len(hashes).bit_length(), np.int64)
    _search_table(queries, hashes, slots, rows)
    return rows


@jit_no_alloc
def _search_table(
    queries: np.ndarray, hashes: np.ndarray, slots: np.ndarray, rows: np.ndarray
) -> None:
    """`slots` is a zeroed hash table, of a power-of-two size, for indices of `hashes` plus 1."""
    for row in range(len(hashes) - 1, -1, -1):
        slots[_find_slot(hashes[row], hashes, slots)] = row + 1
    for row in range(len(queries)):
        rows[row] = slots[_find_slot(queries[row], hashes, slots)] - 1


@jit_no_alloc
def _find_slot(value: np.uint64, hashes: np.ndarray, slots: np.ndarray) -> int:
    slot = np.int64(value) & (len(slots) - 1)
    while slots[slot] and hashes[slots[slot] - 1] != value:
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


@jit_no_alloc
def _merge_components(starts: np.ndarray, ends: np.ndarray, parents: np.ndarray) -> None:
    """Run union-find on the edges, and leave in `parents` each component's lowest node."""
    for edge in range(len(starts)):
        first, second = _find_root(starts[edge], parents), _find_root(ends[edge], parents)
        parents[max(first, second)] = min(first, second)
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]


@jit_no_alloc
def _find_root(node: int, parents: np.ndarray) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@jit_no_alloc
def _accumulate_counts(first_rows: np.ndarray, totals: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(counts)):
        totals[first_rows[row]] += counts[row]
        counts[row] = totals[first_rows[row]]
