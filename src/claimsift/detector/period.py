"""The periods into which the stream is cut, at fixed record counts."""

from typing import Self

import numpy as np

from claimsift.schema.roles import Roles
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.serialization.state import State

MIN_PERIOD_LENGTH, MAX_PERIOD_LENGTH = 32, 16_384
PERIOD_SAMPLE_ROWS = 1024
# The size of the sample of recent records; smaller for a very wide table.
_MAX_RECENT_ROWS, _MAX_RECENT_VALUES = 8192, 2_000_000


def get_period_length(start: int) -> int:
    """Periods lengthen with the stream, as each further record changes the models less."""
    return min(max(start // 8, MIN_PERIOD_LENGTH), MAX_PERIOD_LENGTH)


def get_recent_row_limit(roles: Roles) -> int:
    column_count = len(roles.numeric_columns) + len(roles.hashed_columns)
    return min(max(_MAX_RECENT_VALUES // column_count, PERIOD_SAMPLE_ROWS), _MAX_RECENT_ROWS)


class Period:
    """The counts and the random sample of the period that begins at the position `start`."""

    def __init__(self, start: int, seed: int, sample: ScoredBatch) -> None:
        length = get_period_length(start)
        self.start, self.stop = start, start + length
        # Both leave out confirmed clusters, which are flagged outside the budget.
        self.record_count = self.flag_count = 0
        self._samples = [sample]
        rng = np.random.default_rng([seed, start])
        # As bytes, in which a short range is searched several times faster than in an array.
        self._is_sampled = (rng.permutation(length) < PERIOD_SAMPLE_ROWS).tobytes()

    def add_records(self, batch: ScoredBatch, position: int, flag_count: int) -> None:
        """Count and sample `batch`, which starts at `position` and has its final weights."""
        size, offset = batch.size, position - self.start
        cluster_count = size - int(np.count_nonzero(batch.signals.weights)) if flag_count else 0
        self.record_count += size - cluster_count
        self.flag_count += flag_count - cluster_count
        if any(mask := self._is_sampled[offset : offset + size]):
            # A copy, as a view would keep a larger batch alive.
            self._samples.append(
                batch if size == 1 else batch.take(np.flatnonzero(bytearray(mask)))
            )

    def get_sample(self) -> ScoredBatch:
        return ScoredBatch.concat(self._samples)

    def to_state(self) -> State:
        return {
            "start": self.start,
            "record_count": self.record_count,
            "flag_count": self.flag_count,
            "sample": self.get_sample().to_state(),
        }

    @classmethod
    def from_state(cls, state: State, seed: int) -> Self:
        period = cls(state["start"], seed, ScoredBatch.from_state(state["sample"]))
        period.record_count, period.flag_count = state["record_count"], state["flag_count"]
        return period
