"""The rankers that the review loop compares: the detector and static baselines."""

from collections.abc import Callable
from typing import Any

import numpy as np

from claimsift.detector.detector import Detector


class DetectorRanker:
    """Drives `detector` through its public methods. `get_rows` returns a slice of the table."""

    def __init__(self, detector: Detector, get_rows: Callable[[slice], Any]) -> None:
        self._detector, self._get_rows = detector, get_rows

    def fit_history(self, history: slice) -> None:
        self._detector.fit(self._get_rows(history))

    def score_batch(self, batch: slice) -> np.ndarray:
        self._last_result = self._detector.process(self._get_rows(batch))
        return self._last_result["score"].to_numpy()

    def learn_verdicts(self, batch: slice, indices: np.ndarray, verdicts: np.ndarray) -> None:
        self._detector.teach(self._last_result[indices], verdicts)


class StaticRanker:
    """Scores that depend only on the history. `score_all(history)` returns one for every row."""

    def __init__(self, score_all: Callable[[slice], np.ndarray]) -> None:
        self._score_all = score_all

    def fit_history(self, history: slice) -> None:
        self._scores = self._score_all(history)

    def score_batch(self, batch: slice) -> np.ndarray:
        return self._scores[batch]

    def learn_verdicts(self, batch: slice, indices: np.ndarray, verdicts: np.ndarray) -> None:
        """Ignore the verdicts."""
