"""The `SignalSource` contract, and the types that cross it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from claimsift.errors import ModelFileError
from claimsift.explanations.reason import Reason
from claimsift.records.records import Records
from claimsift.serialization.state import State
from claimsift.signals.numeric_features import NumericFeatureExtractor


class SignalFamily(NamedTuple):
    """Signals that share one weight, so that many of one kind cannot outweigh another kind.

    Attributes
    ----------
    name : str
        Stored with each record's scores: never rename it.
    weight : float
        How much this kind of evidence says about abuse, at equal rarity.
    topic : str or None
        Another family that would say the same thing. A record gets one reason for both.
    is_about_amount : bool
        True if its evidence puts the amount itself in doubt, so that a small one lowers no score.
    is_conclusive : bool
        True if its evidence is a fact rather than a rarity, so that only verdicts on its own
        records lower their scores.
    """

    name: str
    weight: float
    topic: str | None = None
    is_about_amount: bool = False
    is_conclusive: bool = False


@dataclass(frozen=True)
class SignalSpec:
    """One statistic: higher for more suspicious records, and NaN where it does not apply.

    Attributes
    ----------
    family : str
        The name of its `SignalFamily`.
    weight : float
        Its weight within the family; 0 disables it.
    unit : float
        The smallest increase of the statistic that makes a record e times rarer.
    boost : float
        How much magnitude counts besides rank, by which alone a frequent scheme would hide.
    origin : float
        The statistic of a record with no evidence, or NaN to take it from the data.
    columns : tuple of str
        The columns without which it never applies. If one was empty for a long time, only the
        records since then are the reference for rarity.
    conclusive_level : float, optional
        A record with this statistic or more ranks in the top 1%, however many others have it.
    """

    family: str
    weight: float = 1.0
    unit: float = 0.25
    boost: float = 0.0
    origin: float = 0.0
    columns: tuple[str, ...] = ()
    conclusive_level: float | None = None


@dataclass(slots=True)
class FeatureBatch:
    """Records with their numeric features, of shape (n_records, n_features)."""

    records: Records
    features: np.ndarray

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: slice | np.ndarray) -> FeatureBatch:
        return FeatureBatch(self.records.take(rows), self.features[rows])


class FitData(NamedTuple):
    """The first records: all of them in time order, and a bounded sample in random order."""

    batch: FeatureBatch
    sample: FeatureBatch
    extractor: NumericFeatureExtractor
    rng: np.random.Generator


class PeriodSample(NamedTuple):
    """Samples of the stream at the end of a period. Their records have no cell text.

    `recent` spans several periods, oldest first. `latest` is from this period alone, and its
    weights are scaled to stand for all `period_length` records.
    """

    recent: FeatureBatch
    recent_weights: np.ndarray
    latest: FeatureBatch
    latest_weights: np.ndarray
    period_length: int
    rng: np.random.Generator


class ComputeMode(Enum):
    # The next block of the records that `fit` was given.
    FIT = auto()
    # New records; each counts towards the statistics of those after it.
    LEARN = auto()
    # New records, which leave the source unchanged.
    SCORE = auto()


class SignalOutput(NamedTuple):
    """A source's output for a batch. It stays valid however the source changes afterwards.

    Attributes
    ----------
    statistics : float32 array of shape (n_records, n_signals)
    explanation_data : array with a row for each record
        The values that `build_reason` quotes.
    related_records : object
        Data about other records that `explanation_data` indexes, if any.
    """

    statistics: np.ndarray
    explanation_data: np.ndarray
    related_records: Any = None

    @classmethod
    def allocate_rows(cls, row_count: int, signal_count: int, *data_shape: int) -> SignalOutput:
        """Allocate uninitialized arrays, for a kernel to fill."""
        statistics = np.empty((row_count, signal_count), np.float32)
        return cls(statistics, np.empty((row_count, *data_shape)))

    def take(self, rows: slice) -> SignalOutput:
        return SignalOutput(
            self.statistics[rows], self.explanation_data[rows], self.related_records
        )


class SignalHit(NamedTuple):
    """One signal of one record that was selected as a reason.

    `explanation_data` is the record's row of the output, and `median_statistic` the signal's
    median over recent records (NaN if it applies to fewer than half of them).
    """

    batch: FeatureBatch
    row: int
    signal_index: int
    family: str
    statistic: float
    median_statistic: float
    explanation_data: np.ndarray
    related_records: Any

    def get_cells(self, *columns: str) -> dict[str, str]:
        """Return the record's text in these columns, for a reason's ``values["cells"]``."""
        return {column: self.batch.records.get_text(self.row, column) for column in columns}


class SignalSource(ABC):
    """Computes some signals for each record, and explains them.

    Results must not depend on how the stream is cut into batches, and must survive `to_state` and
    `from_state`. tests/signals/test_source_contract.py checks every registered source.

    Attributes
    ----------
    name : str
        The key of its state in model files.
    state_version : int
        Increment it when `to_state` changes, and convert older states in `migrate_state`.
    families : tuple of SignalFamily
        The families that its signals belong to.
    is_sequential : bool
        True if it learns record by record in `compute_signals`; it then runs on another thread,
        ahead of the other stages. False if it looks at each record alone and learns only in
        `update_from_sample`; recent records are then scored again at the end of each period.
    signals : list of SignalSpec
        One for each column of its statistics.
    """

    name: ClassVar[str]
    state_version: ClassVar[int] = 1
    families: ClassVar[tuple[SignalFamily, ...]]
    is_sequential: ClassVar[bool] = True
    signals: list[SignalSpec]

    @property
    def partition_keys(self) -> list[str]:
        """The columns whose records a backfill must bring together to compute the signals.

        Empty if a frozen copy of the source can score any partition alone.
        """
        return []

    @classmethod
    @abstractmethod
    def fit(cls, data: FitData) -> Self | None:
        """Return a source for this table, or None if its signals do not apply to it."""

    @abstractmethod
    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        """Compute every signal's statistic for each record of `batch`, in order."""

    @abstractmethod
    def build_reason(self, hit: SignalHit) -> Reason:
        """Explain one signal of one record, whose statistic is not NaN."""

    @abstractmethod
    def to_state(self) -> State: ...

    @classmethod
    @abstractmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self: ...

    @classmethod
    def migrate_state(cls, state: State, version: int) -> State:
        """Convert a state saved at another `version` to `state_version`."""
        raise ModelFileError(
            f"The model's {cls.name} signals have version {version}; this claimsift reads version "
            f"{cls.state_version}. Upgrade claimsift to open it."
        )

    def find_conclusive_signals(
        self, batch: FeatureBatch, output: SignalOutput, rows: np.ndarray
    ) -> dict[int, int]:
        """Map some of `rows` to a signal that must be their first reason, whatever its rarity."""
        return {}

    def end_period(self) -> None:
        """Evict expired state of a sequential source. Called at fixed stream positions."""
        return

    def update_from_sample(self, sample: PeriodSample) -> None:
        """Adapt a source that is not sequential to the recent records, at a period's end."""
        return

    def reweigh_records(self, features: np.ndarray, changes: np.ndarray, ages: np.ndarray) -> None:
        """Apply verdicts: add `changes` to the weights of records learned `ages` records ago."""
        return

    def summarize_partition(self, blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> State | None:
        """Return the update from `blocks` of (features, weights), without applying it."""
        return None

    def merge_partition(self, summary: State, base: Self) -> None:
        """Learn a `summary` from `base.summarize_partition`, as if its records came next."""
        return

    def get_peer_groups(self) -> list[dict[str, Any]]:
        """Return each `column`, or its ratio `per` another, that it compares within groups `by`."""
        return []
