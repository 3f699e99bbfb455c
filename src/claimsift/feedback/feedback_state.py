"""A detector's verdicts and background sample, and the supervised models that follow from them."""

from typing import Any, Self

import numpy as np

from claimsift.feedback.background_sample import BackgroundSample
from claimsift.feedback.confirmed_clusters import match_clusters
from claimsift.feedback.label_buffer import LabelBuffer
from claimsift.feedback.supervised_ensemble import INITIAL_WEIGHTS, SupervisedEnsemble
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.serialization.state import State
from claimsift.signals.numeric_features import NumericFeatureExtractor

_MAX_SUSPECT_LABELS = 50
# Exploration is the distance from the cleared neighbours.
_WEIGHT_NAMES = (*INITIAL_WEIGHTS, "neighbours")


class FeedbackState:
    """The ensemble is a pure function of this state: it is fitted on demand and never saved."""

    def __init__(
        self,
        background: BackgroundSample,
        label_buffer: LabelBuffer,
        applied_buffer: LabelBuffer,
        seed: int,
    ) -> None:
        self.background = background
        self.label_buffer = label_buffer
        # The labels whose weights are already applied to the signal sources.
        self._applied_buffer = applied_buffer
        self._seed = seed
        self._ensemble: SupervisedEnsemble | None = None

    @classmethod
    def from_sample(
        cls, recent: ScoredBatch, position: int, seed: int, extractor: NumericFeatureExtractor
    ) -> Self:
        """Start with no verdicts, and a background drawn from `recent`."""
        background = BackgroundSample.from_recent(recent, position, seed, extractor)
        empty_buffer = LabelBuffer(background.batch.take(slice(0, 0)), np.empty(0))
        return cls(background, empty_buffer, empty_buffer, seed)

    @property
    def ensemble(self) -> SupervisedEnsemble | None:
        """None while there are no verdicts."""
        if self._ensemble is None and len(self.label_buffer.labels):
            self._ensemble = SupervisedEnsemble(self.label_buffer, self.background, self._seed)
        return self._ensemble

    def learn_labels(self, batch: ScoredBatch, labels: np.ndarray) -> None:
        label_buffer = self.label_buffer.add_labels(batch, labels)
        if label_buffer is not self.label_buffer:
            self.label_buffer, self._ensemble = label_buffer, None

    def drop_new_clusters(self, batch: ScoredBatch) -> ScoredBatch:
        """Remove the records of new confirmed clusters, so that no volume makes them normal."""
        ensemble = self.ensemble
        if not (ensemble and (clusters := [c for c in ensemble.clusters if c.is_new])):
            return batch
        is_inlier = match_clusters(clusters, ensemble.encoder.encode(batch)) < 0
        return batch.take(is_inlier) if is_inlier.any() else batch

    def pop_weight_changes(self) -> tuple[ScoredBatch, np.ndarray] | None:
        """Return the records whose verdicts changed since the last call, and by what weight."""
        applied, self._applied_buffer = self._applied_buffer, self.label_buffer
        if applied is self.label_buffer:
            return None
        return self.label_buffer.compute_weight_changes(applied)

    def refresh_background(self, recent: ScoredBatch, position: int) -> None:
        if self.background.is_stale(position):
            extractor, self._ensemble = self.background.extractor, None
            self.background = BackgroundSample.from_recent(recent, position, self._seed, extractor)

    def get_status(self) -> dict[str, Any]:
        """Return the keys of `Detector.status` that describe verdicts."""
        labels, ensemble = self.label_buffer.labels, self.ensemble
        weights = np.eye(len(_WEIGHT_NAMES))[0]
        if ensemble:
            weights = np.append(ensemble.model_weights, ensemble.exploration_weight)
        error_probabilities = ensemble.label_error_probabilities if ensemble else labels
        rows = np.argsort(-error_probabilities, kind="stable")[:_MAX_SUSPECT_LABELS]
        return {
            "verdicts": {"anomalous": int(np.sum(labels)), "normal": int(np.sum(1 - labels))},
            "weights": dict(zip(_WEIGHT_NAMES, (weights / weights.sum()).tolist(), strict=True)),
            "rings": [cluster.case_count for cluster in ensemble.clusters] if ensemble else [],
            "second_look": [
                {
                    "number": max(int(self.label_buffer.batch.positions[row]), -1),
                    "verdict": "anomalous" if labels[row] else "normal",
                    "doubt": float(error_probabilities[row]),
                }
                for row in rows[error_probabilities[rows] > 0.5]
            ],
        }

    def to_state(self) -> State:
        is_applied = self._applied_buffer is self.label_buffer
        return {
            "background": self.background.batch.to_state(),
            "background_position": self.background.position,
            "label_buffer": self.label_buffer.to_state(),
            "applied_buffer": None if is_applied else self._applied_buffer.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, seed: int, extractor: NumericFeatureExtractor) -> Self:
        batch = ScoredBatch.from_state(state["background"])
        background = BackgroundSample(batch, state["background_position"], extractor)
        label_buffer = applied_buffer = LabelBuffer.from_state(state["label_buffer"])
        if state["applied_buffer"]:
            applied_buffer = LabelBuffer.from_state(state["applied_buffer"])
        return cls(background, label_buffer, applied_buffer, seed)
