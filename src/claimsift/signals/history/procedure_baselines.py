"""The mean of each history signal by procedure: dialysis repeats, and a colonoscopy does not."""

import numpy as np

from claimsift.runtime.hash_table import HashIndex, HashTable, find_row
from claimsift.runtime.jit import jit_no_alloc
from claimsift.signals.history._duplicate_kernels import MATCH_SIGNAL_COUNT
from claimsift.signals.history._log_kernels import PROCEDURE

MAX_PROCEDURES = 200_000
# The mean over all procedures is a prior for each one's mean, with the weight of this many records.
_PRIOR_COUNT = 30
# A mean is that of about this many of the latest records.
_WINDOW = 2000
_OVERALL_KEY = np.uint64(1)
# Columns of the table: a procedure's record count, then the mean of each tracked signal.
_COUNT, _MEANS = range(2)


class ProcedureBaselines:
    """Subtracts each procedure's running means from some statistics.

    Parameters
    ----------
    pairs : list of (int, int)
        The index of a signal to adjust, and of the signal whose mean is subtracted from it.
    table : HashTable, optional
        The `table` of an earlier instance with the same `pairs`.
    """

    def __init__(self, pairs: list[tuple[int, int]], table: HashTable | None = None) -> None:
        tracked_signals = sorted({tracked for _, tracked in pairs})
        adjustments = [(s, _MEANS + tracked_signals.index(tracked)) for s, tracked in pairs]
        self._tracked_signals = np.array(tracked_signals, np.int64)
        self._adjustments = np.array(adjustments, np.int64).reshape(-1, 2)
        self._raw_values = np.empty(len(tracked_signals))
        self.table = table or HashTable.create_empty(_MEANS + len(tracked_signals))

    def subtract_means(self, entries: np.ndarray, statistics: np.ndarray, learn: bool) -> None:
        """Adjust the `statistics` of the log `entries` in place. With `learn`, update the means."""
        _subtract_means(
            self.table.reserve_capacity(len(entries) + 1),
            self.table.rows,
            entries,
            self._tracked_signals,
            self._adjustments,
            self._raw_values,
            statistics,
            learn,
        )

    def evict_rare_procedures(self) -> None:
        self.table.evict_rare_keys(MAX_PROCEDURES)


@jit_no_alloc
def _subtract_means(
    hash_index: HashIndex,
    table: np.ndarray,
    entries: np.ndarray,
    tracked_signals: np.ndarray,
    adjustments: np.ndarray,
    raw_values: np.ndarray,
    statistics: np.ndarray,
    learn: bool,
) -> None:
    """A row of `adjustments` is a signal and a column of `table`. `raw_values` is scratch."""
    overall_slot = find_row(hash_index, _OVERALL_KEY, learn)
    if overall_slot < 0:
        return
    for row in range(len(statistics)):
        slot = find_row(hash_index, np.uint64(entries[row, PROCEDURE]), learn)
        for index in range(len(tracked_signals)):
            value = statistics[row, tracked_signals[index]]
            raw_values[index] = value if value > 0 else 0.0
        prior_weight = _PRIOR_COUNT / (_PRIOR_COUNT + table[slot, _COUNT]) if slot >= 0 else 1.0
        for index in range(len(adjustments)):
            signal, column = adjustments[index, 0], adjustments[index, 1]
            baseline = table[slot, column] if slot >= 0 else 0.0
            # Member activity is similar across procedures. How often one repeats is not, so match
            # signals have a prior of 0.
            if signal >= MATCH_SIGNAL_COUNT:
                baseline += prior_weight * table[overall_slot, column]
            # Rounded to eighths, so that equal counts for similar procedures stay tied.
            statistics[row, signal] -= np.floor(8 * baseline) / 8
        for updated_slot in (slot, overall_slot):
            if learn and updated_slot >= 0:
                table[updated_slot, _COUNT] += 1
                rate = 1 / min(table[updated_slot, _COUNT] + _PRIOR_COUNT, _WINDOW)
                for index in range(len(tracked_signals)):
                    error = raw_values[index] - table[updated_slot, _MEANS + index]
                    table[updated_slot, _MEANS + index] += error * rate
