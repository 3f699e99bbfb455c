"""Vectorized tree traversal for blocks of rows.

Each value is replaced by its rank among the split values of its column. A rank takes 16 bits and
decides every split exactly as the float64 would, so one instruction applies a split to 32 rows,
with no gathers.
"""

from typing import NamedTuple

import numpy as np

from claimsift.estimators.forest.simd import (
    BLOCK_SIZE,
    MISSING_RANK,
    TILE_SIZE,
    rank_tile,
    traverse_tree,
)
from claimsift.estimators.forest.trees import NO_SPLIT, TreeArrays
from claimsift.runtime.intrinsics import count_where, prefetch_element
from claimsift.runtime.jit import jit_inline, jit_kernel

_MAX_RANK = MISSING_RANK - 1
# Ranks are found in a static search tree whose nodes hold _FANOUT keys.
_FANOUT, _HALF_FANOUT = 16, 8
_LEVEL_COUNT = 4  # _FANOUT ** _LEVEL_COUNT > _MAX_RANK
# The last key of the node that a search reaches is not below the value, so only NaN counts all.
_RANK_IN_NODE = np.append(np.arange(_FANOUT), MISSING_RANK)
# With fewer split values, comparing a tile with each is faster than a search for each value.
_MIN_SPLITS_TO_SEARCH = 40
_FLOATS_PER_CACHE_LINE = 8
_CACHE_LINE_BYTES = 8 * _FLOATS_PER_CACHE_LINE


class RankedTrees(NamedTuple):
    """Trees whose splits compare ranks, and the search trees that map values to ranks."""

    columns: np.ndarray  # the columns of X that have splits
    split_counts: np.ndarray  # [column]
    level_offsets: np.ndarray  # [column, level]: offset in `keys`
    keys: np.ndarray  # level 0: the sorted split values; above: every _FANOUT-th of the level below
    tree_offsets: np.ndarray  # [tree]: offset in `splits`
    splits: np.ndarray  # [leaf, field], in the layout that `traverse_tree` documents


def rank_trees(trees: TreeArrays, offsets: np.ndarray) -> RankedTrees | None:
    """Convert split values to ranks. Return None if ranks or column indices exceed 15 bits."""
    splits_per_column = np.bincount(trees.column - NO_SPLIT)[1:]
    columns = np.flatnonzero(splits_per_column)
    split_counts = splits_per_column[columns]
    if split_counts.max(initial=len(columns)) > _MAX_RANK:
        return None
    key_counts = split_counts[:, None] // _FANOUT ** np.arange(_LEVEL_COUNT)
    level_sizes = np.where(key_counts > 0, (key_counts // _FANOUT + 1) * _FANOUT, 0)
    ranked = RankedTrees(
        columns,
        split_counts,
        level_sizes.cumsum().reshape(level_sizes.shape) - level_sizes,
        allocate_aligned(int(level_sizes.sum()), np.float64),
        offsets.view(np.int64),
        np.empty((len(trees.split_value), 4), np.uint16),
    )
    ranked.keys.fill(np.inf)
    column_indices = np.cumsum(splits_per_column > 0) - 1
    next_ranks = np.zeros_like(split_counts)
    _insert_splits(trees, trees.split_value.argsort(), column_indices, next_ranks, ranked)
    return ranked


def allocate_aligned(length: int, dtype: type) -> np.ndarray:
    """Allocate at a cache line's start: a vector that spans two lines loads at half the speed."""
    byte_count = length * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype)


@jit_kernel
def _insert_splits(
    trees: TreeArrays,
    ascending_order: np.ndarray,
    column_indices: np.ndarray,
    next_ranks: np.ndarray,
    ranked: RankedTrees,
) -> None:
    """Fill `ranked.keys` and `ranked.splits`. `column_indices` maps X's columns to `ranked`'s."""
    _, _, level_offsets, keys, _, splits = ranked
    for split in ascending_order:
        if trees.column[split] == NO_SPLIT:
            continue
        column = column_indices[trees.column[split]]
        rank = next_ranks[column]
        next_ranks[column] += 1
        shift = MISSING_RANK + trees.missing_goes_right[split]
        splits[split, 0], splits[split, 1] = column, trees.source_leaf[split]
        splits[split, 2], splits[split, 3] = shift, rank + 1 - shift
        level = 0
        keys[level_offsets[column, level] + rank] = trees.split_value[split]
        while rank % _FANOUT == _FANOUT - 1:
            level, rank = level + 1, rank // _FANOUT
            keys[level_offsets[column, level] + rank] = trees.split_value[split]


@jit_kernel
def traverse_blocks(
    X: np.ndarray, ranked: RankedTrees, ranks: np.ndarray, leaves: np.ndarray
) -> None:
    """Fill `leaves[tree, row]` to the end of the last block. `ranks` is scratch for one block."""
    columns, split_counts, level_offsets, keys, tree_offsets, splits = ranked
    width = X.shape[1]
    # Rows whose stride is a large power of two evict each other from the cache, so pad a copy.
    padded_tile = np.empty((0 if width % 128 else TILE_SIZE, width + _FLOATS_PER_CACHE_LINE))
    for block in range(0, len(X), BLOCK_SIZE):
        # A tile is small enough to stay in the cache from one column to the next.
        for tile in range(block, min(block + BLOCK_SIZE, len(X)), TILE_SIZE):
            rows, first_row, n_rows = X, tile, min(TILE_SIZE, len(X) - tile)
            if len(padded_tile):
                for row in range(n_rows):
                    for column in range(width):
                        padded_tile[row, column] = X[np.uint64(tile + row), column]
                rows, first_row = padded_tile, 0
            for index in range(len(columns)):
                column, n_splits = columns[index], split_counts[index]
                # The hardware prefetcher misses column-wise reads, so prefetch the next tile.
                for offset in range(0, TILE_SIZE, _FLOATS_PER_CACHE_LINE):
                    prefetch_element(X, (tile + TILE_SIZE) * width + TILE_SIZE * column + offset)
                if n_splits < _MIN_SPLITS_TO_SEARCH and n_rows == TILE_SIZE:
                    value_offset = first_row * rows.shape[1] + column
                    rank_offset = index * BLOCK_SIZE + tile - block
                    key_offset = level_offsets[index, 0]
                    rank_tile(rows, value_offset, keys, key_offset, n_splits, ranks, rank_offset)
                    continue
                offsets = level_offsets[index]
                levels = (offsets[0], offsets[1], offsets[2], offsets[3])
                for row in range(n_rows):
                    value = rows[np.uint64(first_row + row), np.uint64(column)]
                    rank = _search_rank(keys, levels, n_splits, value)
                    ranks[index, np.uint64(tile - block + row)] = rank
        for tree in range(len(leaves)):
            first_split, leaf_offset = tree_offsets[tree] + 1, tree * leaves.shape[1] + block
            n_tree_splits = tree_offsets[tree + 1] - first_split
            traverse_tree(ranks, splits, first_split, n_tree_splits, leaves, leaf_offset)


@jit_inline
def _search_rank(keys: np.ndarray, offsets: tuple[int, ...], n_splits: int, value: float) -> int:
    """Search from the top level down, `_FANOUT` keys at a time. `offsets` is indexed by level."""
    rank = 0
    if n_splits >= _FANOUT * _HALF_FANOUT:
        if n_splits >= _FANOUT**2:
            if n_splits >= _FANOUT**3:
                rank = _FANOUT * count_where(keys, offsets[3], _FANOUT, "<", value)
            rank = _FANOUT * (rank + count_where(keys, offsets[2] + rank, _FANOUT, "<", value))
        rank = _FANOUT * (rank + count_where(keys, offsets[1] + rank, _FANOUT, "<", value))
    elif n_splits >= _FANOUT:
        rank = _FANOUT * count_where(keys, offsets[1], _HALF_FANOUT, "<", value)
    n_below = count_where(keys, offsets[0] + rank, _FANOUT, "not >=", value)
    return rank + _RANK_IN_NODE[np.uint64(n_below)]
