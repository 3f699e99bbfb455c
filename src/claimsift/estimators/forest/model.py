"""The adaptive isolation forest, without scikit-learn, which is slow to import."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from claimsift.errors import InputError
from claimsift.estimators.forest import leaf_counts as kernels
from claimsift.estimators.forest.leaf_counts import RESERVOIR_SIZE, TOTAL_WEIGHT, UNIT_WEIGHT
from claimsift.estimators.forest.params import ForestParams
from claimsift.estimators.forest.simd import BLOCK_SIZE
from claimsift.estimators.forest.traversal import TreeTraverser
from claimsift.estimators.forest.trees import TreeArrays, concatenate_trees, grow_trees
from claimsift.estimators.forest.validation import MAX_WEIGHT, as_kernel_rows, broadcast_to_rows
from claimsift.runtime.parallel import run_pipeline, run_ranges
from claimsift.serialization.state import State

_CHUNK_SIZE = 5 * BLOCK_SIZE  # rows whose leaf indices fit in the CPU cache
_MAX_BATCH_SIZE = 32 * _CHUNK_SIZE
# Special arguments of `learn_rows`: skip scoring, and derive each weight from the row's score.
_NO_SCORES = np.empty(0)
_AUTO_WEIGHTS = np.full(_MAX_BATCH_SIZE, np.nan)


class ForestModel:
    """Trees (oldest first), their leaf counts, and a reservoir of records to regrow them from.

    `X` always has shape (n_rows, n_columns), with NaN for missing values. Scores depend on the seed
    and the order of the records, never on batch sizes or threads.
    """

    def __init__(self, params: ForestParams, seed: int, n_columns: int, sample_size: int) -> None:
        self.params, self.seed, self.n_columns = params, seed, n_columns
        self.sample_size = sample_size
        self.record_count = 0  # learned since the fit
        self._next_tree_id = 0
        self._next_regrowth = 0  # a value of `record_count`
        self._initial_unit_weight = 1.0
        self._counters = np.zeros(4)
        self._reservoir = np.empty((params.compute_reservoir_capacity(n_columns), n_columns))

    @classmethod
    def fit(cls, X: np.ndarray, seed: int = 0, **param_values: Any) -> Self:
        """Grow a standard isolation forest. `param_values` are fields of `ForestParams`."""
        params = ForestParams(**param_values)
        forest = cls(params, int(seed) % 2**63, X.shape[1], min(len(X), params.max_samples))
        X = as_kernel_rows(X, forest.n_columns)
        if not len(X):
            raise InputError(f"`X` must have at least one row, got shape {X.shape}.")
        trees = forest._grow_trees(X, params.n_estimators)
        forest._set_trees(trees, trees.sample_count.astype(np.float64))
        # The sample represents all of X, up to the total decayed weight of an infinite stream.
        represented_rows = min(len(X), (params.half_life or 0.0) / math.log(2))
        unit_weight = forest.sample_size / max(represented_rows, forest.sample_size)
        reservoir_size = min(len(X), len(forest._reservoir))
        rows = np.random.default_rng(forest.seed).choice(len(X), reservoir_size, replace=False)
        X.take(rows, axis=0, out=forest._reservoir[:reservoir_size], mode="clip")
        forest._initial_unit_weight = forest._counters[UNIT_WEIGHT] = unit_weight
        forest._counters[[TOTAL_WEIGHT, RESERVOIR_SIZE]] = forest.sample_size, reservoir_size
        forest._schedule_regrowth()
        return forest

    def score(self, X: np.ndarray) -> np.ndarray:
        """Return each row's anomaly score, from 0 to 1, without updating the forest."""
        traverser, scores = self._traverser, np.empty(len(X))
        if len(X) <= BLOCK_SIZE:  # too few rows to amortize computing every leaf's path length
            leaves = traverser.find_leaves(as_kernel_rows(X, self.n_columns))
            kernels.score_rows(leaves, *self._kernel_args, scores)
            return scores
        path_lengths, average_length = self._compute_path_lengths()

        def score_range(start: int, stop: int) -> None:
            for chunk in _split_range(start, stop):
                leaves = traverser.find_leaves(as_kernel_rows(X[chunk], self.n_columns))
                kernels.score_from_path_lengths(
                    leaves, traverser.offsets, path_lengths, average_length, scores[chunk]
                )

        traverser.prepare_batch(len(X))
        run_ranges(score_range, len(X), _CHUNK_SIZE, self.params.n_jobs)
        return scores

    def score_per_tree(self, X: np.ndarray) -> np.ndarray:
        """Return each tree's score for each row, as `[row, tree]`."""
        lengths, average = self._compute_path_lengths()
        leaf_scores = np.exp2(-lengths / average) if average else np.full_like(lengths, 0.5)
        return leaf_scores[self._find_count_indices(X).T]

    def find_leaves(self, X: np.ndarray) -> np.ndarray:
        """Return the index within its tree of the leaf that each row reaches, as `[tree, row]`."""
        return self._traverser.find_leaves(as_kernel_rows(X, self.n_columns))[:, : len(X)]

    def score_and_update(self, X: np.ndarray, weights: ArrayLike | None = None) -> np.ndarray:
        """Score and learn each row in order. Weights default to 1, or `flagged_weight`."""
        weights = None if weights is None else broadcast_to_rows(weights, len(X), "weights")
        scores = np.empty(len(X))
        start = 0
        while start < len(X):
            batch_size = min(len(X) - start, _MAX_BATCH_SIZE)
            if self.params.regrow_every:
                batch_size = min(batch_size, max(1, self._next_regrowth - self.record_count))
            batch = slice(start, start + batch_size)
            batch_weights = _AUTO_WEIGHTS if weights is None else weights[batch]
            self._learn_rows(X[batch], batch_weights, scores[batch])
            self._advance_stream(batch_size)
            start += batch_size
        return scores

    @property
    def is_degenerate(self) -> bool:
        """Whether the trees were grown on too few distinct rows for their depths to differ."""
        return self.sample_size < 3 or len(self._counts) == self.params.n_estimators

    def score_packed(self, packed_row: bytes) -> float:
        """Score one row of float64 bytes, which avoids most of the call overhead of `score`."""
        _, leaves = self._traverser.traverse_packed(packed_row, self.n_columns)
        return kernels.score_row(leaves, 0, *self._kernel_args)

    def learn_packed(self, packed_row: bytes) -> None:
        """Learn one row of float64 bytes, as `score_and_update` does."""
        row, leaves = self._traverser.traverse_packed(packed_row, self.n_columns)
        kernels.learn_rows(
            row, leaves, _AUTO_WEIGHTS, np.empty(1), *self._kernel_args, self._reservoir, self.seed
        )
        self._advance_stream(1)

    def absorb_period(
        self, X: np.ndarray, weights: np.ndarray, period_length: int | None = None
    ) -> None:
        """Learn a period of `length` records (default `len(X)`) from a weighted sample of it."""
        period_length = len(X) if period_length is None else period_length
        X = as_kernel_rows(X, self.n_columns)
        weights = broadcast_to_rows(weights, len(X), "weights")
        kernels.decay_counts(
            self._counts, self._counters, 1.0 / self.params.compute_decay(period_length)
        )
        self._learn_rows(X, weights, _NO_SCORES)
        self._advance_stream(period_length)

    def reweigh(self, X: np.ndarray, delta: ArrayLike, age: ArrayLike) -> None:
        """Add `delta`, which may be negative, to the weights of rows learned `age` records ago."""
        X = as_kernel_rows(X, self.n_columns)
        deltas = broadcast_to_rows(delta, len(X), "delta", -MAX_WEIGHT)
        deltas *= self.params.compute_decay(broadcast_to_rows(age, len(X), "age"))
        self._learn_rows(X, deltas, _NO_SCORES)  # skips negative weights
        is_negative = deltas < 0
        if is_negative.any():
            self._unlearn_rows(X[is_negative], -deltas[is_negative] * self._counters[UNIT_WEIGHT])

    def copy_for_merge(self) -> Self:
        """Return a copy that never regrows its trees, so that its counts can be merged back."""
        copy = self.from_state(self.to_state())
        copy.params = replace(self.params, regrow_every=None)
        return copy

    def merge(self, other: Self, base: Self | None = None) -> None:
        """Add what `other` has learned since `base`, as if its records followed this forest's.

        `base` is the forest that both were copied from; by default, the result of `fit`.
        """
        if not (self._is_mergeable(other) and self._is_mergeable(base or self)):
            raise InputError(
                "Only forests with the same trees and half-life can merge. Start both from one "
                "fit, with regrow_every=None."
            )
        if base is not None:
            n_records = other.record_count - base.record_count
            base_weights = base._counts / base._counters[UNIT_WEIGHT]
        elif self._next_tree_id == self.params.n_estimators:
            n_records = other.record_count
            base_weights = self.trees.sample_count / self._initial_unit_weight
        else:
            raise InputError("These forests have regrown trees: pass their common copy as `base`.")
        if n_records < 0:
            raise InputError(f"`base` has learned {-n_records} more records than its copy `other`.")
        decay = self.params.compute_decay(n_records)
        other_weights = other._counts / other._counters[UNIT_WEIGHT]
        new_weights = np.maximum(other_weights - base_weights * decay, 0.0)
        kernels.decay_counts(self._counts, self._counters, 1.0 / decay)
        self._counts += new_weights * self._counters[UNIT_WEIGHT]
        self._update_total_weight()
        self.record_count += n_records
        if base is not None:
            # The slots that `other` overwrote are a sample of its records, in the right proportion.
            size = min(len(forest._reservoir_rows) for forest in (self, other, base))
            other_rows, base_rows = other._reservoir[:size], base._reservoir[:size]
            is_overwritten = (other_rows.view(np.int64) != base_rows.view(np.int64)).any(axis=1)
            self._reservoir[:size][is_overwritten] = other_rows[is_overwritten]

    def to_state(self) -> State:
        return {
            "params": self.params.to_state(),
            "seed": self.seed,
            "sample_size": self.sample_size,
            "record_count": self.record_count,
            "next_tree_id": self._next_tree_id,
            "next_regrowth": self._next_regrowth,
            "initial_unit_weight": self._initial_unit_weight,
            "counters": self._counters.copy(),
            "trees": self.trees.to_state(),
            "counts": self._counts.copy(),
            "reservoir_capacity": len(self._reservoir),
            "reservoir": self._reservoir_rows.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        reservoir_size, n_columns = state["reservoir"].shape
        params = ForestParams.from_state(state["params"])
        forest = cls(params, state["seed"], n_columns, state["sample_size"])
        forest.record_count = state["record_count"]
        forest._next_tree_id = state["next_tree_id"]
        forest._next_regrowth = state["next_regrowth"]
        forest._initial_unit_weight = state["initial_unit_weight"]
        forest._counters[:] = state["counters"]
        forest._reservoir = np.empty((state["reservoir_capacity"], n_columns))
        forest._reservoir[:reservoir_size] = state["reservoir"]
        forest._set_trees(TreeArrays.from_state(state["trees"]), np.array(state["counts"]))
        return forest

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.to_state(),)

    @property
    def _reservoir_rows(self) -> np.ndarray:
        return self._reservoir[: int(self._counters[RESERVOIR_SIZE])]

    def _find_count_indices(self, X: np.ndarray) -> np.ndarray:
        """Return the indices in `_counts` of each row's leaves, as `[tree, row]`."""
        return self._traverser.offsets[:-1, None].view(np.int64) + self.find_leaves(X)

    def _compute_path_lengths(self) -> tuple[np.ndarray, float]:
        """Return each leaf's path length, and the average path length of a tree."""
        path_lengths = np.empty_like(self._counts)
        return path_lengths, kernels.fill_path_lengths(*self._kernel_args[1:], path_lengths)

    def _learn_rows(self, X: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> None:
        """Update the counts in row order, while other threads traverse the following chunks."""

        def traverse_chunk(chunk: slice) -> tuple[np.ndarray, ...]:
            rows = as_kernel_rows(X[chunk], self.n_columns)
            return rows, self._traverser.find_leaves(rows), weights[chunk], scores[chunk]

        def update_counts(chunk_args: tuple[np.ndarray, ...]) -> None:
            kernels.learn_rows(*chunk_args, *self._kernel_args, self._reservoir, self.seed)

        self._traverser.prepare_batch(len(X))
        run_pipeline(traverse_chunk, update_counts, _split_range(0, len(X)), self.params.n_jobs)

    def _unlearn_rows(self, X: np.ndarray, decrements: np.ndarray) -> None:
        indices = self._find_count_indices(X)
        self._counts -= np.bincount(
            indices.ravel(), np.tile(decrements, len(indices)), len(self._counts)
        )
        np.maximum(self._counts, 0.0, out=self._counts)
        self._update_total_weight()
        # Later trees must not be grown on these rows. Bits are compared, because NaN != NaN.
        for row in X.view(np.int64):
            reservoir = self._reservoir_rows.view(np.int64)
            matches = np.flatnonzero((reservoir == row).all(axis=1))
            if len(matches) and len(reservoir) > 1:
                reservoir[matches[0]] = reservoir[-1]
                self._counters[RESERVOIR_SIZE] -= 1

    def _update_total_weight(self) -> None:
        tree_totals = np.add.reduceat(self._counts, self._traverser.offsets[:-1].view(np.int64))
        self._counters[TOTAL_WEIGHT] = tree_totals.max(initial=kernels.MIN_TOTAL_WEIGHT)

    def _is_mergeable(self, other: Self) -> bool:
        return (
            self.params.half_life == other.params.half_life
            and self.n_columns == other.n_columns
            and all(map(np.array_equal, self.trees, other.trees, strict=True))
        )

    def _grow_trees(self, X: np.ndarray, n_trees: int) -> TreeArrays:
        max_depth = self.params.compute_depth_limit(self.sample_size)
        tree_ids = range(self._next_tree_id, self._next_tree_id + n_trees)
        self._next_tree_id += n_trees
        return grow_trees(X, tree_ids, self.sample_size, max_depth, self.seed, self.params.n_jobs)

    def _set_trees(self, trees: TreeArrays, counts: np.ndarray) -> None:
        self.trees, self._counts, self._traverser = trees, counts, TreeTraverser(trees)
        params = self.params.build_kernel_params(self.sample_size)
        self._kernel_args = (self._traverser.offsets, trees.depth, counts, self._counters, params)

    def _advance_stream(self, n_records: int) -> None:
        """Add `n_records` to `record_count`, and replace the oldest trees if regrowth is due."""
        self.record_count += n_records
        params = self.params
        if self.record_count < self._next_regrowth or not params.regrow_every:
            return
        rows = as_kernel_rows(self._reservoir_rows, self.n_columns)
        n_rounds = 1 + (self.record_count - self._next_regrowth) // params.regrow_every
        n_trees = min(n_rounds * params.regrow_trees, params.n_estimators)
        sample_size = min(len(rows), params.max_samples)
        if sample_size > self.sample_size:
            self.sample_size, n_trees = sample_size, params.n_estimators
        new_trees = self._grow_trees(rows, n_trees)
        # A new tree's sample represents the total weight learned so far.
        new_counts = new_trees.sample_count * (self._counters[TOTAL_WEIGHT] / self.sample_size)
        retained = slice(int(self._traverser.offsets[n_trees]), None)
        self._set_trees(
            concatenate_trees(self.trees.slice_leaves(retained), new_trees),
            np.append(self._counts[retained], new_counts),
        )
        self._schedule_regrowth()

    def _schedule_regrowth(self) -> None:
        """Until the sample has `max_samples` rows, regrowth is also due when the records double."""
        interval = self.params.regrow_every or 1
        self._next_regrowth = (self.record_count // interval + 1) * interval
        if self.sample_size < self.params.max_samples:
            self._next_regrowth = min(self._next_regrowth, self.record_count + self.sample_size)


def _split_range(start: int, stop: int) -> list[slice]:
    return [slice(row, min(row + _CHUNK_SIZE, stop)) for row in range(start, stop, _CHUNK_SIZE)]
