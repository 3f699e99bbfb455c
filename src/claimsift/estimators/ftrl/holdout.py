"""Splits labelled records into those that a classifier learns and those that measure it."""

from typing import NamedTuple

import numpy as np

# One entity in this many is held out.
ENTITY_STRIDE = 3


class HoldoutSplit(NamedTuple):
    """Disjoint row indices. `deferred_rows` are learned only after the last measurement."""

    training_rows: np.ndarray
    test_rows: np.ndarray
    deferred_rows: np.ndarray


def split_at_random(
    labels: np.ndarray, max_per_class: int, rng: np.random.Generator
) -> HoldoutSplit:
    """Test on a quarter of each class, up to `max_per_class` rows, and train on the others."""
    rows_by_class = [rng.permutation(np.flatnonzero(labels == label)) for label in (0, 1)]
    test_rows = np.concatenate(
        [rows[: min(len(rows) // 4, max_per_class)] for rows in rows_by_class]
    )
    training_rows = np.setdiff1d(np.concatenate(rows_by_class), test_rows)
    return HoldoutSplit(training_rows, test_rows, test_rows[:0])


def split_by_entity_and_time(
    labels: np.ndarray,
    entities: np.ndarray,
    times: np.ndarray,
    min_per_class: int,
    max_per_class: int,
    rng: np.random.Generator,
) -> HoldoutSplit:
    """Test on the later rows of some entities, and train on the earlier rows of the others.

    Parameters
    ----------
    labels : array of shape (n_records,)
        0 or 1.
    entities : uint64 array of shape (n_records,)
        Hashed entity codes. Each row with 0, a missing code, is an entity of its own.
    times : array of shape (n_records,)
        NaN counts as the earliest time. Rows at the cutoff time may be on either side.
    min_per_class, max_per_class : int
        Bounds on the test rows of each class. The minimum is met if the held-out entities allow.
    """
    is_held_out = _select_held_out_entities(labels, entities, 2 * min_per_class, rng)
    times = np.where(np.isnan(times), -np.inf, times)
    class_masks = [is_held_out & (labels == label) for label in (0, 1)]
    rare_times, common_times = sorted((np.sort(times[mask]) for mask in class_masks), key=len)
    # One cutoff for both classes: otherwise any feature that drifts would separate them.
    rare_count = np.clip(len(rare_times) // 2, min_per_class, max_per_class)
    cutoff = min(
        rare_times[-rare_count:].min(initial=np.inf),
        common_times[-min_per_class:].min(initial=np.inf),
    )
    test_rows = np.concatenate(
        [
            rng.permutation(np.flatnonzero(mask & (times >= cutoff)))[:max_per_class]
            for mask in class_masks
        ]
    )
    is_training = ~is_held_out & (times <= cutoff)
    return HoldoutSplit(np.flatnonzero(is_training), test_rows, np.flatnonzero(~is_training))


def _select_held_out_entities(
    labels: np.ndarray, entities: np.ndarray, min_class_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a row mask for a systematic sample of entities, stratified by class and row count.

    Entities are added until the sample has `min_class_rows` of each class, or half of that class.
    """
    entities = np.where(entities, entities, np.arange(len(entities), dtype=np.uint64))
    _, entity_indices, row_counts = np.unique(entities, return_inverse=True, return_counts=True)
    is_anomalous = np.bincount(entity_indices, labels) * len(labels) > row_counts * labels.sum()
    order = np.lexsort((rng.random(len(row_counts)), -row_counts))
    is_held_out = np.zeros(len(row_counts), bool)
    for label in (0, 1):
        # From the second largest, so that a class with two entities has one on each side.
        is_held_out[order[is_anomalous[order] == label][1::ENTITY_STRIDE]] = True
    for label in (0, 1):
        counts = np.bincount(entity_indices, labels == label)
        shortfall = min(min_class_rows, counts.sum() // 2) - counts[is_held_out].sum()
        # The remaining entity with the most rows of the class always stays for training.
        candidates = order[~is_held_out[order] & (counts[order] > 0)]
        candidates = candidates[np.argsort(-counts[candidates], kind="stable")][1:]
        is_held_out[candidates[counts[candidates].cumsum() - counts[candidates] < shortfall]] = True
    return is_held_out[entity_indices]
