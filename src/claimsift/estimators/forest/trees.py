"""The array representation of isolation trees, and the kernels that grow them."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from claimsift.runtime.hashing import combine_hashes, hash_to_uniform
from claimsift.runtime.jit import jit_kernel, jit_no_alloc
from claimsift.runtime.parallel import get_thread_count, run_parallel
from claimsift.serialization.state import State

NO_SPLIT = -1

_MAX_FLOAT = float(np.finfo(np.float64).max)
_MIN_SAMPLES_PER_THREAD = 8192


class TreeArrays(NamedTuple):
    """The leaves of all trees, concatenated. Each leaf is stored with the split that created it.

    A row starts in leaf 0 of a tree. Each later leaf, in order, takes from `source_leaf` the rows
    whose value in `column` exceeds `split_value`, and those with NaN if `missing_goes_right`.
    """

    column: np.ndarray  # NO_SPLIT for leaf 0, which therefore marks the start of a tree
    split_value: np.ndarray
    missing_goes_right: np.ndarray
    source_leaf: np.ndarray  # index within the tree
    depth: np.ndarray  # edges between the root and the leaf
    sample_count: np.ndarray  # training samples in the leaf

    def compute_offsets(self) -> np.ndarray:
        """Return the index of each tree's first leaf, followed by the total leaf count."""
        return np.flatnonzero(np.append(self.column, NO_SPLIT) == NO_SPLIT).view(np.uint64)

    def slice_leaves(self, leaves: slice) -> TreeArrays:
        return TreeArrays(*(field[leaves] for field in self))

    def to_state(self) -> State:
        return {
            "column": self.column,
            "split_value": self.split_value,
            "missing_goes_right": self.missing_goes_right,
            "source_leaf": self.source_leaf,
            "depth": self.depth,
            "sample_count": self.sample_count,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Copy the arrays: read-only ones would compile the kernels again."""
        return cls(
            column=state["column"].copy(),
            split_value=state["split_value"].copy(),
            missing_goes_right=state["missing_goes_right"].copy(),
            source_leaf=state["source_leaf"].copy(),
            depth=state["depth"].copy(),
            sample_count=state["sample_count"].copy(),
        )


def concatenate_trees(*groups: TreeArrays) -> TreeArrays:
    return TreeArrays(*(np.concatenate(fields) for fields in zip(*groups, strict=True)))


def grow_trees(
    X: np.ndarray, tree_ids: range, sample_size: int, max_depth: int, seed: int, n_jobs: int | None
) -> TreeArrays:
    """Grow one tree for each id, on `sample_size` rows of `X`.

    A tree's random draws depend only on its id and `seed`, so `n_jobs` cannot change the result.
    """

    def grow_range(first_id: int, stop_id: int) -> TreeArrays:
        dtypes = (np.int32, np.float64, np.uint8, np.uint16, np.uint16, np.int32)
        capacity = (stop_id - first_id) * sample_size
        trees = TreeArrays(*(np.empty(capacity, dtype) for dtype in dtypes))
        leaf_count = _fill_trees(X, trees, first_id, stop_id, sample_size, max_depth, seed)
        return trees.slice_leaves(slice(leaf_count))

    max_tasks = len(tree_ids) * sample_size // _MIN_SAMPLES_PER_THREAD
    task_count = max(1, min(get_thread_count(n_jobs), max_tasks))
    bounds = (tree_ids.start + len(tree_ids) * task // task_count for task in range(task_count + 1))
    tasks = [partial(grow_range, first_id, stop_id) for first_id, stop_id in pairwise(bounds)]
    return concatenate_trees(*run_parallel(tasks, n_jobs))


@jit_kernel
def _fill_trees(
    X: np.ndarray,
    trees: TreeArrays,
    first_id: int,
    stop_id: int,
    sample_size: int,
    max_depth: int,
    seed: int,
) -> int:
    """Grow the trees depth-first into `trees`, and return the number of leaves written."""
    rows, scratch = np.empty(sample_size, np.int64), np.empty(sample_size, np.int64)
    values = np.empty(sample_size, np.float64)
    is_sampled = np.zeros(len(X), np.int8)
    columns = np.empty(X.shape[1], np.int64)
    stack = np.empty(4 * sample_size, np.int64)  # right children: leaf, end, depth, n_constant
    leaf_count = 0
    for tree_id in range(first_id, stop_id):
        tree_seed = combine_hashes(np.uint64(seed), np.uint64(tree_id))
        _sample_rows(rows, is_sampled, tree_seed)
        counter = sample_size
        for column in range(len(columns)):
            columns[column] = column
        root = leaf = leaf_count
        trees.column[root], trees.split_value[root] = NO_SPLIT, 0.0
        trees.missing_goes_right[root] = trees.source_leaf[root] = 0
        leaf_count += 1
        top, begin, end, depth, n_constant = 0, 0, sample_size, 0, 0
        while True:
            while end - begin > 1 and depth < max_depth and n_constant < len(columns):
                counter += 3
                n_candidates = len(columns) - n_constant
                index = n_constant + int(_draw_uniform(tree_seed, counter) * n_candidates)
                column = columns[index]
                low, high, n_missing = _read_column(X, column, rows, values, begin, end)
                if not (low < high or 0 < n_missing < end - begin):
                    # Constant columns move to the front, where the node's children skip them.
                    columns[index], columns[n_constant] = columns[n_constant], column
                    n_constant += 1
                    continue
                fraction = _draw_uniform(tree_seed, counter + 1)
                split_value = low * (1.0 - fraction) + high * fraction
                if not low <= split_value < high:
                    split_value = low
                if n_missing and (low >= high or _draw_uniform(tree_seed, counter + 2) < 0.5):
                    split_value = np.inf  # separates missing from present values
                middle, missing_goes_right = _partition_rows(
                    rows, scratch, values, begin, end, split_value, n_missing
                )
                trees.column[leaf_count], trees.split_value[leaf_count] = column, split_value
                trees.missing_goes_right[leaf_count] = missing_goes_right
                trees.source_leaf[leaf_count] = leaf - root
                depth += 1
                stack[top], stack[top + 1] = leaf_count, end
                stack[top + 2], stack[top + 3] = depth, n_constant
                top, leaf_count, end = top + 4, leaf_count + 1, middle
            trees.depth[leaf], trees.sample_count[leaf] = depth, end - begin
            if top == 0:
                break
            top -= 4
            leaf, begin, end = stack[top], end, stack[top + 1]
            depth, n_constant = stack[top + 2], stack[top + 3]
    return leaf_count


@jit_kernel
def _draw_uniform(seed: np.uint64, counter: int) -> float:
    return hash_to_uniform(seed, np.uint64(counter))


@jit_no_alloc
def _sample_rows(rows: np.ndarray, is_sampled: np.ndarray, seed: np.uint64) -> None:
    """Fill `rows` by Floyd's sampling without replacement. Rows repeat only if X has too few."""
    n_distinct = len(rows) if len(rows) < len(is_sampled) else len(is_sampled)
    for index in range(n_distinct):
        max_row = len(is_sampled) - n_distinct + index
        row = int(_draw_uniform(seed, index) * (max_row + 1))
        row = max_row if is_sampled[np.uint64(row)] else row
        is_sampled[np.uint64(row)] = 1
        rows[index] = row
    for index in range(len(rows)):
        if index >= n_distinct:
            rows[index] = rows[index - n_distinct]
        is_sampled[np.uint64(rows[index])] = 0


@jit_no_alloc
def _read_column(
    X: np.ndarray, column: int, rows: np.ndarray, values: np.ndarray, begin: int, end: int
) -> tuple[float, float, int]:
    """Copy a node's values. Return their minimum and maximum, clipped to finite, and NaN count."""
    low, high, n_missing = _MAX_FLOAT, -_MAX_FLOAT, 0
    for index in range(np.uint64(begin), np.uint64(end)):
        value = X[np.uint64(rows[index]), np.uint64(column)]
        values[index] = value
        low = value if value < low else low
        high = value if value > high else high
        n_missing += value != value
    low = low if low > -_MAX_FLOAT else -_MAX_FLOAT
    high = high if high < _MAX_FLOAT else _MAX_FLOAT
    return low, high, n_missing


@jit_no_alloc
def _partition_rows(
    rows: np.ndarray,
    scratch: np.ndarray,
    values: np.ndarray,
    begin: int,
    end: int,
    split_value: float,
    n_missing: int,
) -> tuple[int, bool]:
    """Move the left child's rows to the front. Return their end, and whether NaN goes right.

    If the sample has missing values, they go to the larger child, so that they mask no outlier.
    If it has none, a missing value is itself unusual, and goes to the smaller child.
    """
    indices = range(np.uint64(begin), np.uint64(end))
    missing_goes_right = split_value == np.inf
    if n_missing and not missing_goes_right:
        n_above = 0
        for index in indices:
            n_above += values[index] > split_value
        missing_goes_right = 2 * n_above > end - begin - n_missing
    middle, n_right = np.uint64(begin), np.uint64(0)
    for index in indices:
        rows[middle] = scratch[n_right] = rows[index]
        goes_right = np.uint64(
            not values[index] <= split_value if missing_goes_right else values[index] > split_value
        )
        n_right += goes_right
        middle += np.uint64(1) - goes_right
    for index in range(n_right):
        rows[middle + index] = scratch[index]
    is_right_smaller = 2 * int(n_right) < end - begin
    return int(np.int64(middle)), missing_goes_right if n_missing else is_right_smaller
