"""The mature classifier that may flag records, and the candidate that is still in training."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from claimsift.errors import InputError
from claimsift.estimators.ftrl.maturity import MaturityMetric
from claimsift.feedback.background_sample import BackgroundSample
from claimsift.feedback.classifier_trainer import SCREEN_LABELS, ClassifierTrainer, TrainingExamples
from claimsift.serialization.state import State
from claimsift.signals.numeric_features import NumericFeatureExtractor

_UNTRAINED_MESSAGE = "Not trained: `claimsift train` does that."


@dataclass
class ClassifierManager:
    """A `candidate` replaces the `active` classifier only once it is mature."""

    active: ClassifierTrainer | None = None
    candidate: ClassifierTrainer | None = None

    def train_classifier(
        self,
        examples: TrainingExamples,
        maturity: MaturityMetric,
        background: BackgroundSample,
        max_passes: int,
        seed: int,
        as_described: bool,
    ) -> Iterator[dict[str, Any]]:
        """Resume on the same `examples`, or start anew. Yield the status, then after each step."""
        maturity.from_screen = examples.label_source == SCREEN_LABELS
        trainer = ClassifierTrainer.from_examples(examples, maturity, background, as_described)
        for existing in (self.active, self.candidate):
            if existing and existing.fingerprint == trainer.fingerprint:
                trainer = existing
        yield self._record_progress(trainer)
        for _ in trainer.run_steps(examples, background, max_passes, seed):
            yield self._record_progress(trainer)

    def require_mature(self) -> None:
        if self.active is None:
            raise InputError(f"The learner cannot decide yet. {self.get_status()['reason']}")

    def get_status(self) -> dict[str, Any]:
        """Return the maturity of the active classifier or, without one, of the candidate."""
        if trainer := self.active or self.candidate:
            return trainer.get_status()
        return {"value": 0.0, "mature": False, "rests_on": None, "reason": _UNTRAINED_MESSAGE}

    def to_state(self) -> State:
        return {
            "active": self.active and self.active.to_state(),
            "candidate": self.candidate and self.candidate.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        active, candidate = (
            state[key] and ClassifierTrainer.from_state(state[key], extractor)
            for key in ("active", "candidate")
        )
        return cls(active, candidate)

    def _record_progress(self, trainer: ClassifierTrainer) -> dict[str, Any]:
        if trainer.maturity.is_mature:
            self.active, self.candidate = trainer, None
        else:
            self.candidate = trainer
        return trainer.get_status() | {"steps": trainer.step_count}
