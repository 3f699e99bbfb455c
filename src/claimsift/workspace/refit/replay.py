"""Fitting a new detector on the stored records, which a refit and an erasure both do."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.detector.detector import Detector
from claimsift.detector.initial_fit import get_fit_row_limit
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.schema.roles import Roles
from claimsift.scoring.scoring_result import ScoringResult
from claimsift.workspace.refit.reindexing import get_window_rows
from claimsift.workspace.refit.windows import Window, split_windows


class ScoredWindow(NamedTuple):
    """The `records` at `rows` of `window`, in the order of processing, and their `result`."""

    window: Window
    rows: np.ndarray
    records: Records
    result: ScoringResult


class StoreReplay:
    """Passes stored records through the unfitted `detector`.

    `is_fitted` is a mask over the record numbers from 0. `fit_records` processes the records in it,
    and `process_later_records` all those whose numbers are beyond its length.
    """

    def __init__(
        self, connection: Connection, detector: Detector, roles: Roles, is_fitted: np.ndarray
    ) -> None:
        self._connection, self._detector, self._roles = connection, detector, roles
        self._positions, self._stop = np.flatnonzero(is_fitted), len(is_fitted)
        self._fit_count = min(get_fit_row_limit(roles), len(self._positions))
        fit_stop = self._positions[self._fit_count - 1] + 1
        self._windows = split_windows(connection, get_window_rows(roles), fit_stop)

    def fit_records(
        self, on_progress: Callable[[float], object] = lambda fraction: None
    ) -> Iterator[ScoredWindow]:
        """Yield each window once it is scored. The detector is complete after the last one."""
        positions = self._positions.copy()
        for index, window in enumerate(self._windows):
            numbers = window.numbers
            if not len(rows := np.flatnonzero(np.isin(numbers, self._positions, kind="table"))):
                continue
            on_progress(index / len(self._windows))
            records = self._read_records(window)
            if index == 0:
                fit_rows = rows[: self._fit_count]
                fit_rows[:] = fit_rows[records.take(fit_rows).get_time_order()]
                positions[: len(rows)] = numbers[rows]
            yield self._score_rows(window, records, rows)
        # A record's number must equal its position in the detector's stream.
        if skipped_count := self._stop - len(positions):
            self._detector.pipeline.skip_positions(skipped_count)
        if not np.array_equal(positions, np.arange(self._stop)):
            self._detector.pipeline.renumber_fit_records(positions)

    def process_later_records(self) -> Iterator[ScoredWindow]:
        for window in self._windows:
            if len(rows := np.flatnonzero(window.numbers >= self._stop)):
                yield self._score_rows(window, self._read_records(window), rows)

    def _read_records(self, window: Window) -> Records:
        return to_records(window.read_parts(self._connection, ("records",))["records"], self._roles)

    def _score_rows(self, window: Window, records: Records, rows: np.ndarray) -> ScoredWindow:
        records = records.take(rows).materialize_cells()
        [result] = self._detector.process_batches([records], prefetch=False)
        return ScoredWindow(window, rows, records, result)
