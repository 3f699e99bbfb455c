"""The threshold that keeps the flagged fraction of inliers near the budget, and the score scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from claimsift.runtime.jit import jit_no_alloc
from claimsift.serialization.state import State

# A deficit or surplus of flags is corrected over about this many flags.
_CORRECTION_HORIZON = 100
# The largest factor by which that correction changes the flag rate.
_MAX_RATE_CORRECTION = 4
_CALIBRATION_FLAGS = 50
_GOLDEN_RATIO = (5**0.5 - 1) / 2
# A score of 0.5 is the surprise of one inlier in 100.
_MIDPOINT_SURPRISE = np.log(100)


def get_calibration_rows(budget: float) -> slice:
    """Return the latest rows to calibrate on: enough for `budget`, but quick to follow a change."""
    return slice(-max(int(_CALIBRATION_FLAGS / budget), 2048), None)


def convert_to_scores(logits: np.ndarray) -> np.ndarray:
    """Map log odds to scores from 0 to 1, slowly enough that the highest still differ."""
    scores = np.empty(len(logits))
    _fill_scores(logits, scores)
    return scores


@dataclass
class AdaptiveThreshold:
    """A threshold on logits, which it compares as float64.

    Attributes
    ----------
    level : float
        Records above it are flagged.
    tie_fraction : float
        The fraction of the records exactly at `level` that are flagged.
    budget_deficit : float
        Flags that the budget allowed and that were not raised, as a decaying fraction of the
        correction horizon, from -1 to 1.
    """

    level: float = np.inf
    tie_fraction: float = 0.0
    budget_deficit: float = 0.0

    def score_logits(
        self, logits: np.ndarray, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the scores, the flags and their count. The stream `positions` break ties."""
        scores, flagged = np.empty(len(logits)), np.empty(len(logits), bool)
        count = _score_logits(logits, positions, self.level, self.tie_fraction, scores, flagged)
        return scores, flagged, count

    def update_deficit(self, budget: float, record_count: int, flag_count: float) -> None:
        """Account for one period's records and flags."""
        allowed_count = budget * record_count
        # One long period must not push the next to the opposite extreme.
        horizon = max(_CORRECTION_HORIZON, 3 * allowed_count)
        # A surge, as after a business change, must not leave reviewers idle afterwards.
        flag_count = min(flag_count, 1.5 * allowed_count + 3)
        decayed = self.budget_deficit * np.exp(-allowed_count / horizon / 4)
        self.budget_deficit = float(
            np.clip(decayed + (allowed_count - flag_count) / horizon, -1, 1)
        )

    def calibrate_level(self, budget: float, logits: np.ndarray) -> None:
        """Set `level` so that it flags the corrected `budget` of these `logits`."""
        target_count = min(budget * _MAX_RATE_CORRECTION**self.budget_deficit, 1.0) * len(logits)
        index = max(len(logits) - int(np.ceil(target_count)), 0)
        self.level = float(np.partition(logits, index)[index])
        above_count, tie_count = np.sum(logits > self.level), np.sum(logits == self.level)
        self.tie_fraction = float((target_count - above_count) / tie_count)

    def to_state(self) -> State:
        return {
            "level": self.level,
            "tie_fraction": self.tie_fraction,
            "budget_deficit": self.budget_deficit,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["level"], state["tie_fraction"], state["budget_deficit"])


@jit_no_alloc
def _score_logits(
    logits: np.ndarray,
    positions: np.ndarray,
    level: float,
    tie_fraction: float,
    scores: np.ndarray,
    flagged: np.ndarray,
) -> int:
    _fill_scores(logits, scores)
    flag_count = 0
    for row in range(len(flagged)):
        # Multiples of the golden ratio are evenly distributed over any range of positions.
        flagged[row] = logits[row] > level or (
            logits[row] == level and (positions[row] + 1) * _GOLDEN_RATIO % 1 < tie_fraction
        )
        flag_count += flagged[row]
    return flag_count


@jit_no_alloc
def _fill_scores(logits: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(scores)):
        logit = np.float64(logits[row])
        surprise = max(logit, 0.0) + np.log1p(np.exp(-abs(logit)))
        scores[row] = surprise / (surprise + _MIDPOINT_SURPRISE)
