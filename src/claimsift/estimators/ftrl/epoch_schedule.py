"""The order in which `FTRLFMClassifier.fit` learns the rows of a table."""

from typing import NamedTuple

import numpy as np

from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.jit import jit_kernel

# Weights are scaled down when their sum exceeds both this and twice the row count.
_MIN_STEP_BUDGET = 100_000


class EpochSchedule(NamedTuple):
    """One entry for each gradient step."""

    rows: np.ndarray
    weights: np.ndarray
    is_first_visit: np.ndarray  # False where a record is repeated because of its weight


def build_epoch_schedule(
    cells: np.ndarray, salts: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int
) -> EpochSchedule:
    """Shuffle the rows by a hash of their content, so that their input order has no effect.

    A record of weight 3 is visited three times, like three equal records, because the adaptive
    learning rate would damp a single step of triple size.
    """
    row_hashes = labels.astype(np.uint64) + np.uint64(2 * seed)
    for salt, column in zip(salts, cells, strict=True):
        row_hashes += _combine_hash_arrays(np.full(len(column), salt), column)
    weighted_rows = np.flatnonzero(weights > 0)
    # A group is a set of equal records.
    group_hashes, first_indices, row_groups, group_sizes = np.unique(
        row_hashes[weighted_rows], return_index=True, return_inverse=True, return_counts=True
    )
    group_weights = np.bincount(row_groups, weights[weighted_rows])
    weight_per_step = max(1.0, group_weights.sum() / max(_MIN_STEP_BUDGET, 2 * len(weighted_rows)))
    step_counts = np.ceil(group_weights / weight_per_step).astype(np.int64)
    step_groups = np.repeat(np.arange(len(step_counts)), step_counts)
    group_starts = np.cumsum(step_counts) - step_counts
    visit_indices = np.arange(len(step_groups)) - np.repeat(group_starts, step_counts)
    sort_keys = _combine_hash_arrays(group_hashes[step_groups], visit_indices.astype(np.uint64))
    step_groups = step_groups[np.argsort(sort_keys)]
    is_first_visit = np.empty(len(step_groups), bool)
    steps_by_group = np.argsort(step_groups, kind="stable")
    is_first_visit[steps_by_group] = visit_indices < np.repeat(group_sizes, step_counts)
    return EpochSchedule(
        rows=weighted_rows[first_indices[step_groups]],
        weights=(group_weights / step_counts / weight_per_step)[step_groups],
        is_first_visit=is_first_visit,
    )


@jit_kernel
def _combine_hash_arrays(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(left), np.uint64)
    for i in range(len(left)):
        hashes[i] = combine_hashes(left[i], right[i])
    return hashes
