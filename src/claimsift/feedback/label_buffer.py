"""The latest verdict on each record, with the signals that the record had when scored."""

from typing import NamedTuple

import numpy as np

from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.serialization.state import State

# Each class has its own limit, so that many normal verdicts cannot evict confirmed cases.
MAX_LABELS_PER_CLASS = 2048


class LabelBuffer(NamedTuple):
    """Labeled records in the order learned. `labels` are 1 for anomalous and 0 for normal."""

    batch: ScoredBatch
    labels: np.ndarray

    def add_labels(self, batch: ScoredBatch, labels: np.ndarray) -> LabelBuffer:
        """Return the buffer after these `labels`, or this very object if they change nothing.

        A label replaces an earlier one on the same record, and NaN removes it.
        """
        combined = ScoredBatch.concat([self.batch, batch._replace(keys=_compute_keys(batch))])
        labels, old_count = np.concatenate([self.labels, labels]), len(self.labels)
        keys, positions = combined.keys.tolist(), combined.positions
        rows_by_class = {
            label: {keys[row]: row for row in np.flatnonzero(self.labels == label).tolist()}
            for label in (0.0, 1.0)
        }
        for row, label in enumerate(labels[old_count:].tolist(), old_count):
            key = keys[row]
            for old_label, rows in rows_by_class.items():
                if key in rows and (old_label != label or positions[rows[key]] != positions[row]):
                    del rows[key]
            if (class_rows := rows_by_class.get(label)) is not None:
                class_rows.setdefault(key, row)
                if len(class_rows) > MAX_LABELS_PER_CLASS:
                    del class_rows[next(iter(class_rows))]
        retained = sorted(row for rows in rows_by_class.values() for row in rows.values())
        if retained == list(range(old_count)):
            return self
        retained_rows = np.array(retained, np.int64)
        return LabelBuffer(combined.take(retained_rows), labels[retained_rows])

    def get_sample_weights(self, batch: ScoredBatch) -> np.ndarray:
        """Return the weights of `batch`, with 1 for cleared records and 0 for confirmed ones."""
        weights = batch.signals.weights.copy()
        for label in np.unique(self.labels):
            labeled_positions = self.batch.positions[self.labels == label]
            weights[np.isin(batch.positions, labeled_positions)] = 1 - label
        return weights

    def compute_weight_changes(self, earlier: LabelBuffer) -> tuple[ScoredBatch, np.ndarray]:
        """Return the stream's records whose weight differs from `earlier`, and the differences."""
        batch = ScoredBatch.concat([earlier.batch, self.batch])
        batch = batch.take(np.unique(batch.positions, return_index=True)[1])
        changes = self.get_sample_weights(batch) - earlier.get_sample_weights(batch)
        is_changed = (changes != 0) & (batch.positions >= 0)
        return batch.take(is_changed), changes[is_changed]

    def to_state(self) -> State:
        return {"batch": self.batch.to_state(), "labels": self.labels}

    @classmethod
    def from_state(cls, state: State) -> LabelBuffer:
        return cls(ScoredBatch.from_state(state["batch"]), state["labels"])


def _compute_keys(batch: ScoredBatch) -> np.ndarray:
    """Identify a record without an id by its position and, outside the stream, by its content."""
    bits = np.hstack([np.nan_to_num(batch.numeric_values + 0.0).view(np.uint64), batch.codes])
    factors = np.arange(1, 2 * bits.shape[1], 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    contents = np.sum((bits ^ bits >> np.uint64(32)) * factors, axis=1) * (batch.positions < 0)
    return np.where(batch.keys != 0, batch.keys, batch.positions.view(np.uint64) + contents)
