"""The forest's hyperparameters, and the quantities derived from them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from claimsift.serialization.state import State

# The reservoir holds four samples, or down to one if that would exceed this many values.
_MAX_RESERVOIR_VALUES = 2**16


@dataclass(frozen=True)
class ForestParams:
    """The hyperparameters of `ForestModel`, which `AdaptiveIsolationForest` documents."""

    n_estimators: int = 100
    max_samples: int = 256
    max_depth: int | str | None = "auto"
    half_life: float | None = 10_000.0
    regrow_every: int | None = 4096
    regrow_trees: int = 10
    threshold: float = 0.6
    flagged_weight: float = 0.25
    add_first: bool = False
    n_jobs: int | None = None

    def compute_decay(self, age: Any) -> Any:
        """Return the fraction of a weight that remains after `age` records (a scalar or an array).

        The result is always positive, so it is safe as a divisor.
        """
        return np.maximum(np.exp2(-age / (self.half_life or math.inf)), 1e-60)

    def compute_depth_limit(self, sample_size: int) -> int:
        if self.max_depth == "auto":
            return (sample_size - 1).bit_length()
        return min(int(self.max_depth or sample_size), sample_size)

    def compute_reservoir_capacity(self, n_columns: int) -> int:
        min_rows = self.max_samples if self.regrow_every else 0
        return min(max(_MAX_RESERVOIR_VALUES // max(n_columns, 1), min_rows), 4 * min_rows)

    def build_kernel_params(self, sample_size: int) -> np.ndarray:
        """Return the `params` array of the kernels in `leaf_counts`."""
        rescaled_total = sample_size if self.half_life else 0
        growth_factor = 1.0 / self.compute_decay(1)
        return np.array(
            [rescaled_total, growth_factor, self.threshold, self.flagged_weight, self.add_first]
        )

    def to_state(self) -> State:
        return {
            "n_estimators": self.n_estimators,
            "max_samples": self.max_samples,
            "max_depth": self.max_depth,
            "half_life": self.half_life,
            "regrow_every": self.regrow_every,
            "regrow_trees": self.regrow_trees,
            "threshold": self.threshold,
            "flagged_weight": self.flagged_weight,
            "add_first": self.add_first,
            "n_jobs": self.n_jobs,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            n_estimators=state["n_estimators"],
            max_samples=state["max_samples"],
            max_depth=state["max_depth"],
            half_life=state["half_life"],
            regrow_every=state["regrow_every"],
            regrow_trees=state["regrow_trees"],
            threshold=state["threshold"],
            flagged_weight=state["flagged_weight"],
            add_first=state["add_first"],
            n_jobs=state["n_jobs"],
        )
