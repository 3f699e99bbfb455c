"""Tree traversal: the leaf that each row reaches in each tree."""

from functools import cached_property
from typing import Any

import numpy as np

from claimsift.estimators.forest.batch_traversal import (
    RankedTrees,
    allocate_aligned,
    rank_trees,
    traverse_blocks,
)
from claimsift.estimators.forest.simd import BLOCK_SIZE
from claimsift.estimators.forest.trees import TreeArrays
from claimsift.runtime.jit import jit_kernel

# Smaller batches are faster row by row than as a block.
_MIN_BLOCK_ROWS = 32

# A node is 16 bytes, so that a step reads one cache line: the float64 split value, then the uint32
# fields below. The right child follows the left one. A leaf is its own left child, and no value
# goes right from it. `_COLUMN` is doubled, plus 1 if a missing value goes right.
_COLUMN, _LEFT = 2, 3


class TreeTraverser:
    """Traverses trees as linked nodes for small batches, and as ranked splits for large ones.

    Each representation is built on first use. Both return the same leaves.
    """

    def __init__(self, trees: TreeArrays) -> None:
        self.trees = trees
        self.offsets = trees.compute_offsets()
        self.n_trees = len(self.offsets) - 1
        self._last_traversal: tuple[bytes | None, Any] = (None, None)

    def find_leaves(self, X: np.ndarray) -> np.ndarray:
        """Return leaf indices as `[tree, row]`, possibly with padding after the last row."""
        if len(X) < _MIN_BLOCK_ROWS or self._ranked_trees is None:
            leaves = np.empty((self.n_trees, len(X)), np.uint16)
            _traverse_rows(X, *self._linked_trees, leaves)
            return leaves
        # With an odd number of blocks, the rows of `leaves` map to different cache sets.
        width = (-(-len(X) // BLOCK_SIZE) | 1) * BLOCK_SIZE
        leaves = allocate_aligned(self.n_trees * width, np.uint16).reshape(-1, width)
        ranks = allocate_aligned(len(self._ranked_trees.columns) * BLOCK_SIZE, np.uint16)
        traverse_blocks(X, self._ranked_trees, ranks.reshape(-1, BLOCK_SIZE), leaves)
        return leaves

    def traverse_packed(self, packed_row: bytes, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the row as an array, and its leaves.

        The last result is cached, because a row is often scored and then learned.
        """
        cached_row, result = self._last_traversal
        if packed_row != cached_row:
            row = np.ndarray((1, n_columns), np.float64, packed_row)
            result = row, self.find_leaves(row)
            self._last_traversal = packed_row, result
        return result

    def prepare_batch(self, n_rows: int) -> None:
        """Build the ranked trees before threads start, or each thread would build a copy."""
        if n_rows >= _MIN_BLOCK_ROWS:
            _ = self._ranked_trees

    @cached_property
    def _ranked_trees(self) -> RankedTrees | None:
        return rank_trees(self.trees, self.offsets)

    @cached_property
    def _linked_trees(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        max_nodes = 2 * len(self.trees.split_value)
        nodes, leaf_indices = np.zeros(4 * max_nodes, np.uint32), np.zeros(max_nodes, np.uint16)
        roots, leaf_nodes = np.empty(self.n_trees, np.uint32), np.empty(max_nodes, np.int64)
        _link_nodes(self.trees, self.offsets, roots, nodes, leaf_indices, leaf_nodes)
        return roots, nodes, leaf_indices, int(self.trees.depth.max())


@jit_kernel
def _link_nodes(
    trees: TreeArrays,
    offsets: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    leaf_indices: np.ndarray,
    leaf_nodes: np.ndarray,
) -> None:
    """Replay the splits: each turns its source leaf's node into the parent of two new nodes."""
    node_count, split_values = 0, nodes.view(np.float64)
    for tree in range(len(roots)):
        start, stop = np.int64(offsets[tree]), np.int64(offsets[tree + 1])
        roots[tree] = leaf_nodes[0] = node_count
        node_count += 1
        for split in range(start + 1, stop):
            node = leaf_nodes[trees.source_leaf[split]]
            split_values[2 * node] = trees.split_value[split]
            nodes[4 * node + _COLUMN] = 2 * trees.column[split] + trees.missing_goes_right[split]
            nodes[4 * node + _LEFT] = leaf_nodes[trees.source_leaf[split]] = node_count
            leaf_nodes[split - start] = node_count + 1
            node_count += 2
        for leaf in range(stop - start):
            node = leaf_nodes[leaf]
            split_values[2 * node], nodes[4 * node + _LEFT], leaf_indices[node] = np.inf, node, leaf


@jit_kernel
def _traverse_rows(
    X: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    leaf_indices: np.ndarray,
    max_depth: int,
    leaves: np.ndarray,
) -> None:
    """Descend all trees one level at a time, so that memory reads overlap and nothing branches."""
    current_nodes, split_values = np.empty(len(roots), np.uint32), nodes.view(np.float64)
    for row in range(len(X)):
        for tree in range(len(roots)):
            current_nodes[tree] = roots[tree]
        for _ in range(max_depth):
            for tree in range(len(roots)):
                offset = np.uint64(4) * current_nodes[tree]
                column = nodes[offset + np.uint64(_COLUMN)]
                value = X[row, column >> np.uint32(1)]
                goes_right = np.uint32(value > split_values[offset >> np.uint64(1)])
                if value != value:
                    goes_right = np.uint32(column & np.uint32(1))
                current_nodes[tree] = nodes[offset + np.uint64(_LEFT)] + goes_right
        for tree in range(len(roots)):
            leaves[tree, row] = leaf_indices[current_nodes[tree]]
