"""Operations on groups of array elements, where each group has a dense integer index."""

import numpy as np
from scipy import sparse


def argsort_keys(keys: np.ndarray) -> np.ndarray:
    """Return the indices of a stable sort of the non-negative integer `keys`."""
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        return np.argsort(keys, kind="stable")
    # Sorting keys that have their index in the low bits is several times faster than an argsort.
    packed = keys.astype(np.int64) << index_bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << index_bits) - 1
    return packed


def factorize_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct non-negative `keys`, and each element's index among them."""
    key_limit = int(keys.max(initial=0)) + 1
    if key_limit > 4 * len(keys):
        is_start = mark_run_starts(keys[order := argsort_keys(keys)])
        indices = np.empty(len(keys), np.int64)
        indices[order] = np.cumsum(is_start, dtype=np.int32) - 1
        return keys[order[is_start]], indices
    is_present = np.zeros(key_limit, bool)
    is_present[keys] = True
    distinct_keys = np.flatnonzero(is_present)
    indices = np.empty(key_limit, np.int32)
    indices[distinct_keys] = np.arange(len(distinct_keys))
    return distinct_keys, indices[keys].astype(np.int64)


def mark_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that differ from the previous row in any of `columns`."""
    is_start = np.zeros(len(columns[0]), bool)
    is_start[:1] = True
    for column in columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for every element of every range, the index of its range and the element itself."""
    range_indices = np.repeat(np.arange(len(starts)), lengths)
    offsets = starts - np.cumsum(lengths) + lengths
    return range_indices, np.arange(len(range_indices)) + offsets[range_indices]


def compute_group_quantiles(
    groups: np.ndarray,
    values: np.ndarray,
    group_count: int,
    quantile: float = 0.5,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return each group's `quantile` of `values`, or NaN. `weights` are integer repeat counts."""
    weights = np.ones(len(values)) if weights is None else weights
    if not len(values):
        return np.full(group_count, np.nan)
    order = np.argsort(values)
    order = order[argsort_keys(groups[order])]
    totals = np.bincount(groups, weights, group_count)
    targets = np.cumsum(totals) - (1 - quantile) * totals
    cumulative, sorted_values = np.cumsum(weights[order]), values[order]
    lower = sorted_values.take(np.searchsorted(cumulative, targets, "left"), mode="clip")
    upper = sorted_values.take(np.searchsorted(cumulative, targets, "right"), mode="clip")
    return np.where(totals > 0, (lower + upper) / 2, np.nan)


def find_group_maxima(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of the first greatest value of each group that occurs, in group order."""
    maxima = np.full(int(groups.max(initial=0)) + 1, -np.inf)
    np.maximum.at(maxima, groups, values.astype(float))
    indices = np.flatnonzero(values == maxima[groups])
    return indices[np.unique(groups[indices], return_index=True)[1]]


def build_indicator_matrix(groups: np.ndarray, group_count: int | None = None) -> sparse.csr_array:
    """Return the matrix whose product with an array sums that array's rows by `groups`."""
    shape = group_count or int(groups.max()) + 1, len(groups)
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape)


def sum_by_cell(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], values: np.ndarray | None = None
) -> np.ndarray:
    """Return a matrix of `shape` with the sum of the `values` (default: 1) in each cell."""
    sums = np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1])
    return sums.reshape(shape).astype(float, copy=False)
