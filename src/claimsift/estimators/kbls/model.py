"""A fitted KBLS ensemble over preprocessed rows. It does not import scikit-learn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from threadpoolctl import ThreadpoolController

from claimsift.estimators.kbls.base_learner import BaseLearner
from claimsift.estimators.kbls.calibration import softmax
from claimsift.serialization.state import State

_BLAS_LOCK = threading.RLock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread, because its rounding depends on the thread count.

    The limit is process-wide, hence the lock.
    """
    with _BLAS_LOCK, _get_threadpool_controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@dataclass(frozen=True)
class KBLSEnsemble:
    """Stage `t` has logits `sum(stage_weights[t, j] * outputs[j] for j) + stage_offsets[t]`."""

    base_learners: list[BaseLearner]
    landmark_rows: np.ndarray  # the training rows that are a landmark of some base learner
    stage_weights: np.ndarray  # (n_stages, n_base_learners)
    stage_offsets: np.ndarray  # (n_stages, n_classes)
    combine: str

    def staged_predict_proba(self, X: np.ndarray) -> Iterator[np.ndarray]:
        with limit_blas_threads():
            outputs = np.array(
                [learner.predict_outputs(X, self.landmark_rows) for learner in self.base_learners]
            )
        probability_sums = np.zeros(outputs.shape[1:])
        stages = zip(self.stage_weights, self.stage_offsets, strict=True)
        for stage_index, (weights, offsets) in enumerate(stages):
            if self.combine == "probabilities":
                probability_sums += softmax(outputs[stage_index])
                yield probability_sums / (stage_index + 1)
            else:
                yield softmax(np.einsum("m,mrc->rc", weights, outputs) + offsets)

    def to_state(self) -> State:
        return {
            "base_learners": [learner.to_state() for learner in self.base_learners],
            "landmark_rows": self.landmark_rows,
            "stage_weights": self.stage_weights,
            "stage_offsets": self.stage_offsets,
            "combine": self.combine,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            base_learners=[BaseLearner.from_state(learner) for learner in state["base_learners"]],
            landmark_rows=state["landmark_rows"],
            stage_weights=state["stage_weights"],
            stage_offsets=state["stage_offsets"],
            combine=state["combine"],
        )
