"""Replays the review loop on labelled records: score a batch, review its top, learn, repeat."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

_HISTORY_FRACTION = 0.1
_MAX_BATCH_COUNT = 20


class Ranker(Protocol):
    """A model under evaluation. It has the records, without labels, and receives row slices."""

    def fit_history(self, history: slice) -> None:
        """Fit on the unlabelled rows in `history`."""

    def score_batch(self, batch: slice) -> np.ndarray:
        """Return a score for each row in `batch`. The highest scores are reviewed."""

    def learn_verdicts(self, batch: slice, indices: np.ndarray, verdicts: np.ndarray) -> None:
        """Learn `verdicts`, 1 or 0, for the rows at `indices` within the last scored `batch`."""


@dataclass(frozen=True)
class BacktestResult:
    """One ranker's counts, as arrays with one element for each batch."""

    review_counts: np.ndarray
    find_counts: np.ndarray  # reviewed records that are anomalous
    max_find_counts: np.ndarray  # the finds of a perfect ranking

    @property
    def review_yield(self) -> float:
        """The total finds as a fraction of a perfect ranking's."""
        return float(self.find_counts.sum() / max(self.max_find_counts.sum(), 1))


def run_review_loop(
    ranker: Ranker,
    labels: np.ndarray,
    budget: float = 0.02,
    label_noise_rate: float = 0.0,
    seed: int = 0,
) -> BacktestResult:
    """Fit `ranker` on the first tenth of the records and replay the others in up to 20 batches.

    Parameters
    ----------
    ranker : Ranker
        The model to evaluate.
    labels : ndarray of shape (n_records,)
        1 for anomalous, 0 for normal, NaN for unknown. A record with an unknown label is scored
        but never reviewed, because there is no verdict to return for it.
    budget : float
        The fraction of each batch's labelled records to review.
    label_noise_rate : float
        The probability that a verdict is flipped. Finds are counted with the true labels.
    seed : int
        Selects the flipped verdicts and breaks ties, identically for every ranker.
    """
    # A separate random stream: label noise must not correlate with a shuffle by the same seed.
    rng = np.random.default_rng([seed, 1])
    verdicts = np.where(rng.random(len(labels)) < label_noise_rate, 1 - labels, labels)
    tie_breakers = rng.random(len(labels))
    ranker.fit_history(slice(0, get_history_length(len(labels))))
    batch_counts = []
    for batch, labeled_indices, review_count in _split_batches(labels, budget):
        scores = ranker.score_batch(batch)[labeled_indices]
        order = np.lexsort((tie_breakers[batch][labeled_indices], -scores))
        reviewed_indices = np.sort(labeled_indices[order[:review_count]])
        if review_count:
            ranker.learn_verdicts(batch, reviewed_indices, verdicts[batch][reviewed_indices])
        is_anomalous = labels[batch] == 1
        find_count = is_anomalous[reviewed_indices].sum()
        batch_counts.append((review_count, find_count, min(review_count, is_anomalous.sum())))
    return BacktestResult(*np.array(batch_counts).T)


def compute_random_baseline(labels: np.ndarray, budget: float = 0.02) -> BacktestResult:
    """Return the expected result of reviewing a uniform random sample of each batch."""
    batch_counts = []
    for batch, labeled_indices, review_count in _split_batches(labels, budget):
        anomaly_count = (labels[batch] == 1).sum()
        expected_finds = review_count * anomaly_count / max(len(labeled_indices), 1)
        batch_counts.append((review_count, expected_finds, min(review_count, anomaly_count)))
    return BacktestResult(*np.array(batch_counts).T)


def get_history_length(record_count: int) -> int:
    return math.ceil(_HISTORY_FRACTION * record_count)


def _split_batches(labels: np.ndarray, budget: float) -> Iterator[tuple[slice, np.ndarray, int]]:
    """Yield each batch's rows, the indices of its labelled records and its review count."""
    history_length = get_history_length(len(labels))
    is_labeled = ~np.isnan(labels)
    # Each batch has at least one review, so a short table needs fewer batches to meet `budget`.
    batch_count = np.clip(int(budget * is_labeled[history_length:].sum()), 1, _MAX_BATCH_COUNT)
    edges = np.linspace(history_length, len(labels), batch_count + 1).round().astype(int).tolist()
    for start, stop in pairwise(edges):
        labeled_indices = np.flatnonzero(is_labeled[start:stop])
        review_count = min(max(round(budget * len(labeled_indices)), 1), len(labeled_indices))
        yield slice(start, stop), labeled_indices, review_count
