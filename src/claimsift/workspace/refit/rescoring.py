"""Fitting a new detector on the stored records, and storing the results and cases it gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.detector.detector import Detector
from claimsift.schema.roles import Roles
from claimsift.scoring.scoring_result import ScoringResult
from claimsift.store import batch_updates, batches, cases
from claimsift.store.arrow_codec import concat_frames
from claimsift.store.results import RESULT_COLUMNS, RecordResults
from claimsift.workspace import checkpoints
from claimsift.workspace.refit import case_updates
from claimsift.workspace.refit.reindexing import RecordVersions
from claimsift.workspace.refit.replay import ScoredWindow, StoreReplay
from claimsift.workspace.refit.windows import Window

# Each refit replaces the previous one's results, so a record has at most two generations.
_REFIT_GENERATION = batches.FIRST_GENERATION + 1


@dataclass
class RescoringJob:
    """Scores the stored records with the unfitted `detector`, as of the log event `event`.

    The detector is rebuilt from the records numbered below `stop`, without the versions that those
    have replaced, and learns their verdicts. Any later records are then processed as on arrival.
    The records from `first_new_number` on have had no response, so these are their first results.
    If there are any, the refit is automatic and unconfirmed, so earlier records' cases stay open.
    """

    connection: Connection
    detector: Detector
    roles: Roles
    versions: RecordVersions
    event: int
    stop: int
    first_new_number: int

    def run(self, on_progress: Callable[[float], object]) -> None:
        connection, successors = self.connection, self.versions.successors
        reviewed_numbers = case_updates.move_reviewed_cases(connection, self.versions)
        cases.delete_cases(connection, np.flatnonzero(successors >= 0).tolist())
        self._unflagged_numbers: list[int] = []
        is_used = self.versions.is_stored & ((successors < 0) | (successors >= self.stop))
        replay = StoreReplay(connection, self.detector, self.roles, is_used[: self.stop])
        for scored in replay.fit_records(on_progress):
            self._store_window(scored)
        self._learn_verdicts([number for number in reviewed_numbers if number < self.stop])
        for scored in replay.process_later_records():
            self._store_window(scored)
        self._learn_verdicts([number for number in reviewed_numbers if number >= self.stop])
        first_closed = self.first_new_number if self.first_new_number < self.stop else 0
        closed_numbers = [number for number in self._unflagged_numbers if number >= first_closed]
        case_updates.close_unflagged_cases(connection, self.detector, closed_numbers)

    def _store_window(self, scored: ScoredWindow) -> None:
        """Store results and cases. The window's unscored rows keep their latest results."""
        window, rows, records, result = scored
        results = RecordResults.from_scoring_result(result)
        self._write_results(window, rows, results, result)
        numbers, order = window.numbers[rows], np.argsort(rows)
        if len(current := order[self.versions.successors[numbers[order]] < 0]):
            self._unflagged_numbers += case_updates.update_cases(
                self.connection,
                numbers[current],
                records.take(current),
                results.take(current),
                self.detector.schema_,
            )

    def _write_results(
        self, window: Window, rows: np.ndarray, results: RecordResults, result: ScoringResult
    ) -> None:
        latest = window.read_parts(self.connection, batches.RESULT_PARTS)
        provenance = latest["results"].drop(RESULT_COLUMNS)[rows]
        provenance = provenance.with_columns(model=pl.lit(self.event, pl.Int64))
        scored: batches.BatchFrames = {
            "results": results.to_frame().hstack(provenance),
            "signals": result.signals.to_frame(),
        }
        is_new = window.numbers[rows] >= self.first_new_number
        if is_new.any():
            first = batches.fetch_records(
                self.connection,
                window.numbers,
                batches.RESULT_PARTS,
                None,
                batches.FIRST_GENERATION,
            )
            new_frames = {part: frame.filter(is_new) for part, frame in scored.items()}
            self._write_generation(
                window, batches.FIRST_GENERATION, _replace_rows(first, rows[is_new], new_frames)
            )
        self._write_generation(window, _REFIT_GENERATION, _replace_rows(latest, rows, scored))

    def _write_generation(
        self, window: Window, generation: int, frames: batches.BatchFrames
    ) -> None:
        for first_number, rows in window.iter_batch_rows():
            results, signals = (frames[part][rows] for part in batches.RESULT_PARTS)
            batch_updates.replace_results(
                self.connection, first_number, generation, results, signals
            )

    def _learn_verdicts(self, numbers: list[int]) -> None:
        states = cases.get_case_states(self.connection, numbers)
        entries = [
            {"record_number": number, "verdict": states[number].verdict, "previous": None}
            for number in numbers
        ]
        checkpoints.learn_verdicts(self.connection, self.detector, entries)


def _replace_rows(
    frames: batches.BatchFrames, rows: np.ndarray, new_frames: batches.BatchFrames
) -> batches.BatchFrames:
    indices = np.arange(row_count := len(frames["results"]))
    indices[rows] = row_count + np.arange(len(rows))
    return {
        part: concat_frames([frame, new_frames[part]]).rechunk()[indices]
        for part, frame in frames.items()
    }
