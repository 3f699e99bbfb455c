"""The sample of the stream that serves as the unlabeled background for verdicts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.signals.numeric_features import NumericFeatureExtractor

_SAMPLE_ROWS = 1536
_MAX_AGE = 131_072


@dataclass(frozen=True)
class BackgroundSample:
    """`batch` is oldest first, and was drawn at the stream `position`."""

    batch: ScoredBatch
    position: int
    extractor: NumericFeatureExtractor

    @classmethod
    def from_recent(
        cls, recent: ScoredBatch, position: int, seed: int, extractor: NumericFeatureExtractor
    ) -> Self:
        rng = np.random.default_rng([seed, position, 2])
        rows = np.sort(rng.permutation(recent.size)[:_SAMPLE_ROWS])
        return cls(recent.drop_statistics().take(rows), position, extractor)

    def is_stale(self, position: int) -> bool:
        """Each new sample costs a refit, so a longer stream draws one less often."""
        return position - self.position >= min(self.position // 8, _MAX_AGE)
