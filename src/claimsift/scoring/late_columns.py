"""Calibrating the signals of a column that was empty until recently.

Among records that lack the column, any value would be rare, and every filled record flagged.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from claimsift.records.records import Records
from claimsift.signals.base import SignalSpec
from claimsift.signals.tail_calibration import TailCalibrator

# A column is late if it is empty in this fraction of the reference, from its start.
_MIN_EMPTY_FRACTION = 0.25
# Widens the tail of a signal that has no reference, so that only an extreme statistic is rare.
_UNIT_FACTOR = 4


def fit_calibrator(
    statistics: np.ndarray, signals: list[SignalSpec], records: Records
) -> TailCalibrator:
    """Like `TailCalibrator.fit`, but without the `records` that precede a signal's late columns."""

    @cache
    def find_start(column: str) -> int:
        index = records.roles.column_indices[column]
        if column in records.roles.numeric_columns:
            is_filled = ~np.isnan(records.numeric_values[:, index])
        else:
            is_filled = records.codes[:, index] != 0
        start = int(is_filled.argmax()) if is_filled.any() else len(is_filled)
        return start if start >= _MIN_EMPTY_FRACTION * len(is_filled) else 0

    calibrator = TailCalibrator.fit(statistics, signals)
    starts = np.array([max(map(find_start, signal.columns), default=0) for signal in signals])
    for start in np.unique(starts[starts > 0]):
        indices = np.flatnonzero(starts == start)
        reference, specs = statistics[start:, indices], [signals[index] for index in indices]
        if not len(reference):
            # Without a reference, rarity depends on the distance from the origin alone.
            reference = np.full((1, len(indices)), np.nan, statistics.dtype)
            specs = [replace(spec, unit=_UNIT_FACTOR * spec.unit, boost=0.0) for spec in specs]
        calibrator.curves[indices], calibrator.shapes[indices] = TailCalibrator.fit(
            reference, specs
        )
    return calibrator
