"""Records as the detector retains them: encoded, with the signals that they had when scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from claimsift.records.records import Records
from claimsift.scoring.signal_vector import SignalVector
from claimsift.serialization.state import State


class ScoredBatch(NamedTuple):
    """Arrays with a row for each record.

    Attributes
    ----------
    numeric_values, codes, keys : arrays
        As in `Records`.
    positions : int64 array
        Each record's position in the stream. For one that was scored but not learned, the bitwise
        complement of the position that it would have had.
    sequential_statistics : float32 array
        The statistics of the sequential sources, which cannot be computed again later. It has no
        columns where the batch will not be calibrated on.
    signals : SignalVector
    """

    numeric_values: np.ndarray
    codes: np.ndarray
    keys: np.ndarray
    positions: np.ndarray
    sequential_statistics: np.ndarray
    signals: SignalVector

    @classmethod
    def from_records(
        cls,
        records: Records,
        positions: np.ndarray,
        signals: SignalVector,
        statistics: np.ndarray | None = None,
    ) -> ScoredBatch:
        statistics = signals.family_scores[:, :0] if statistics is None else statistics
        return cls(
            records.numeric_values, records.codes, records.keys, positions, statistics, signals
        )

    @property
    def size(self) -> int:
        return len(self.keys)

    def take(self, rows: slice | np.ndarray) -> ScoredBatch:
        return ScoredBatch(
            self.numeric_values[rows],
            self.codes[rows],
            self.keys[rows],
            self.positions[rows],
            self.sequential_statistics[rows],
            self.signals.take(rows),
        )

    @staticmethod
    def concat(batches: Sequence[ScoredBatch]) -> ScoredBatch:
        *arrays, signals = zip(*batches, strict=True)
        return ScoredBatch._make([*map(np.concatenate, arrays), SignalVector.concat(signals)])

    def replace_weights(self, weights: np.ndarray) -> ScoredBatch:
        return self._replace(signals=self.signals._replace(weights=weights))

    def drop_statistics(self) -> ScoredBatch:
        return self._replace(sequential_statistics=self.sequential_statistics[:, :0])

    def to_state(self) -> State:
        return {
            "numeric_values": self.numeric_values,
            "codes": self.codes,
            "keys": self.keys,
            "positions": self.positions,
            "sequential_statistics": self.sequential_statistics,
            "family_names": self.signals.family_names,
            "family_scores": self.signals.family_scores,
            "prior_logits": self.signals.prior_logits,
            "weights": self.signals.weights,
        }

    @classmethod
    def from_state(cls, state: State) -> ScoredBatch:
        return cls(
            state["numeric_values"],
            state["codes"],
            state["keys"],
            state["positions"],
            state["sequential_statistics"],
            SignalVector(
                tuple(state["family_names"]),
                state["family_scores"],
                state["prior_logits"],
                state["weights"],
            ),
        )
