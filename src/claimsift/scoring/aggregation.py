"""Aggregation of many signals into one score: a weighted sum of their rarities."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from claimsift.runtime.jit import jit_inline, jit_kernel, jit_no_alloc
from claimsift.runtime.parallel import run_ranges
from claimsift.signals.base import SignalFamily, SignalSpec
from claimsift.signals.tail_calibration import TailCalibrator, compute_rarity

MAX_REASONS = 3
# A further reason must contribute this fraction of the first one's term, and have this rarity.
_MIN_REASON_FRACTION, _MIN_REASON_RARITY = 0.02, 30
_MIN_ROWS_PER_THREAD = 1024
# The statistics of this many rows fit in the L1 cache.
_TILE_ROWS = 128
# A small amount lowers only the part of a logit above that of one record in 100, to no less than
# this fraction. So it reorders the top of the queue, and removes nothing from a budget of 1%.
_TOP_PERCENT_LOGIT, _MIN_AMOUNT_FACTOR = math.log(99), 0.2
# At this score of a family that is about the amount, the amount no longer measures the loss.
_MIN_DOUBTFUL_SCORE = 4.0


class SignalAggregator(NamedTuple):
    """The weights that combine signals into families, and families into the total.

    Attributes
    ----------
    family_indices, signal_weights : arrays of shape (n_signals,)
        Each signal's family, and its fraction of that family.
    family_weights, topic_indices : arrays of shape (n_families,)
        Each family's fraction of the total, and the family that represents its topic.
    """

    family_indices: np.ndarray
    signal_weights: np.ndarray
    family_weights: np.ndarray
    topic_indices: np.ndarray

    @classmethod
    def from_specs(
        cls, signals: Sequence[SignalSpec], families: Sequence[SignalFamily]
    ) -> SignalAggregator:
        names = [family.name for family in families]
        totals = dict.fromkeys(names, 0.0)
        for signal in signals:
            totals[signal.family] += signal.weight
        # A family of weak signals stays weak, and one of many signals gets no stronger.
        weights = np.array([family.weight * min(totals[family.name], 1) for family in families])
        return cls(
            np.array([names.index(signal.family) for signal in signals]),
            np.array([s.weight and s.weight / totals[s.family] for s in signals], float),
            weights / (weights.sum() or 1),
            np.array([names.index(family.topic or family.name) for family in families]),
        )

    def aggregate_signals(
        self, statistics: np.ndarray, calibrator: TailCalibrator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of each record's weighted sum of rarities, in total and by family."""
        totals = np.empty(len(statistics), np.float32)
        family_scores = np.empty((len(statistics), len(self.family_weights)), np.float32)
        aggregate = partial(
            _aggregate_rows,
            statistics,
            calibrator.curves,
            calibrator.shapes,
            self.family_indices,
            self.signal_weights,
            self.family_weights,
            totals,
            family_scores,
        )
        run_ranges(aggregate, len(statistics), _MIN_ROWS_PER_THREAD)
        return totals, family_scores

    def select_reasons(
        self, statistics: np.ndarray, calibrator: TailCalibrator, first_signals: np.ndarray
    ) -> np.ndarray:
        """Return the rows and signal indices of each row's largest terms, one for each topic.

        `first_signals` has, for each row, a signal to select before all others, or -1.
        """
        selected = np.empty((MAX_REASONS * len(statistics), 2), np.int64)
        rarities = calibrator.compute_rarities(statistics)
        count = _select_reasons(rarities, first_signals, *self, selected)
        return selected[:count].T


@jit_no_alloc
def convert_to_priors(
    totals: np.ndarray,
    curves: np.ndarray,
    shapes: np.ndarray,
    statistics: np.ndarray,
    conclusive_levels: np.ndarray,
    family_scores: np.ndarray,
    amount_families: np.ndarray,
    numeric_values: np.ndarray,
    amount_index: int,
    large_amount: float,
    weights: np.ndarray,
) -> None:
    """Replace each total by the log odds that a recent record's is lower, and set `weights` to 1.

    A row of `conclusive_levels` is a signal and a level. A record that reaches it is raised to the
    top percent: rarity alone understates such a statistic once the calibration sample has many.

    The highest logits are lowered where the absolute amount is below `large_amount`, unless the
    record scores high in one of the columns `amount_families`.
    """
    for row in range(len(totals)):
        weights[row] = 1.0
        # The lowest total has a rarity of 1, whose log odds must stay finite.
        totals[row] = np.log(compute_rarity(totals[row], curves, shapes, 0) - (1 - 1e-4))
        for index in range(len(conclusive_levels)):
            signal, level = int(conclusive_levels[index, 0]), conclusive_levels[index, 1]
            if totals[row] < _TOP_PERCENT_LOGIT and statistics[row, signal] >= level:
                totals[row] = _TOP_PERCENT_LOGIT
        excess = totals[row] - _TOP_PERCENT_LOGIT
        if excess > 0 and large_amount > 0:
            amount = abs(numeric_values[row, amount_index])
            if amount < large_amount and not _is_amount_doubtful(
                family_scores, row, amount_families
            ):
                factor = max(np.sqrt(amount / large_amount), _MIN_AMOUNT_FACTOR)
                totals[row] = _TOP_PERCENT_LOGIT + factor * excess


@jit_inline
def _is_amount_doubtful(family_scores: np.ndarray, row: int, amount_families: np.ndarray) -> bool:
    is_doubtful = False
    for family in amount_families:
        is_doubtful |= family_scores[row, family] >= _MIN_DOUBTFUL_SCORE
    return is_doubtful


@jit_kernel
def _aggregate_rows(
    statistics: np.ndarray,
    curves: np.ndarray,
    shapes: np.ndarray,
    family_indices: np.ndarray,
    signal_weights: np.ndarray,
    family_weights: np.ndarray,
    totals: np.ndarray,
    family_scores: np.ndarray,
    start: int,
    stop: int,
) -> None:
    # Column by column within a tile, where branches are predictable; along a row they are not.
    family_sums = np.empty((len(family_weights), min(stop - start, _TILE_ROWS)))
    tile_totals, active_rows = np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.uint64)
    for first in range(start, stop, _TILE_ROWS):
        row_count = min(_TILE_ROWS, stop - first)
        for family in range(len(family_weights)):
            for row in range(row_count):
                family_sums[family, row] = 0.0
        for signal in range(len(family_indices)):
            _add_signal(
                statistics[first : first + row_count],
                signal,
                curves,
                shapes,
                signal_weights[signal],
                active_rows,
                family_sums[family_indices[signal]],
            )
        for row in range(row_count):
            tile_totals[row] = 0.0
        for family in range(len(family_weights)):
            active_count = 0
            for row in range(row_count):
                tile_totals[row] += family_weights[family] * family_sums[family, row]
                family_scores[first + row, family] = 0.0
                active_rows[active_count] = row
                active_count += family_sums[family, row] > 0.06
            for active_row in active_rows[:active_count]:
                # Rounded to eighths, which is enough to learn from and compresses well.
                score = np.log(np.float32(1 + min(family_sums[family, active_row], 1e30)))
                family_scores[first + np.int64(active_row), family] = np.rint(8 * score) / 8
        for row in range(row_count):
            totals[first + row] = np.log1p(tile_totals[row])


@jit_inline
def _add_signal(
    statistics: np.ndarray,
    signal: int,
    curves: np.ndarray,
    shapes: np.ndarray,
    weight: float,
    active_rows: np.ndarray,
    sums: np.ndarray,
) -> None:
    active_count = 0
    for row in range(len(statistics)):
        active_rows[np.uint64(active_count)] = row
        active_count += not np.isnan(statistics[row, np.uint64(signal)])
    for index in range(active_count):
        value = statistics[active_rows[index], signal]
        sums[active_rows[index]] += weight * (compute_rarity(value, curves, shapes, signal) - 1)


@jit_kernel
def _select_reasons(
    rarities: np.ndarray,
    first_signals: np.ndarray,
    family_indices: np.ndarray,
    signal_weights: np.ndarray,
    family_weights: np.ndarray,
    topic_indices: np.ndarray,
    selected: np.ndarray,
) -> int:
    terms, count = np.empty(len(family_indices)), 0
    for row in range(len(rarities)):
        max_term = 0.0
        for signal in range(len(terms)):
            # What the signal adds to the sum, beyond what it adds for every record.
            weight = signal_weights[signal] * family_weights[family_indices[signal]]
            terms[signal] = (rarities[row, signal] - 1) * weight
            max_term = max(max_term, terms[signal])
        for rank in range(MAX_REASONS):
            best_signal, best_term = -1, 0.0
            for signal in range(len(terms)):
                term, is_rare = terms[signal], rarities[row, signal] >= _MIN_REASON_RARITY
                is_large = term >= _MIN_REASON_FRACTION * max_term
                if term > best_term and (term == max_term or (is_large and is_rare)):
                    best_signal, best_term = signal, term
            if rank == 0 and first_signals[row] >= 0:
                best_signal = first_signals[row]
            if best_signal < 0:
                break
            selected[count, 0], selected[count, 1] = row, best_signal
            count += 1
            for signal in range(len(terms)):
                topic = topic_indices[family_indices[signal]]
                if topic == topic_indices[family_indices[best_signal]]:
                    terms[signal] = 0.0
    return count
