"""Detects a new segment of records, and reports it once the models score it as normal."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from claimsift.monitoring.outlier_clusters import describe_rows
from claimsift.records.records import Records
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.serialization.state import State
from claimsift.signals.numeric_features import NumericFeatureExtractor

_MAX_WATCHED, _MAX_REPORTED = 8, 20
_MIN_LATEST_ROWS, _MAX_EARLIER_ROWS = 256, 2048
# A new segment has this fraction of the latest records, and this multiple of its earlier fraction.
_MIN_FRACTION, _MIN_GROWTH = 0.04, 6
_TAIL_FRACTION = 0.005
_MIN_SEGMENT_ROWS, _EXAMPLE_COUNT = 12, 8
_MAX_WATCHED_PERIODS = 24


@dataclass
class NovelSegment:
    """The records with `code` in a hashed column, or else with a feature from `low` to `high`."""

    column_index: int
    code: int | None = None
    low: float = 0.0
    high: float = 0.0
    period_count: int = 0
    is_reported: bool = False
    # Samples hold only hashes, so the text of codes is taken from the next few matching records.
    example_count: int = 0
    code_texts: dict[str, str] = field(default_factory=dict)

    def match_rows(self, features: np.ndarray, codes: np.ndarray) -> np.ndarray:
        if self.code is not None:
            return codes[:, self.column_index] == np.uint64(self.code)
        values = features[:, self.column_index]
        return (values >= self.low) & (values <= self.high)

    def to_state(self) -> State:
        return {
            "column_index": self.column_index,
            "code": self.code,
            "low": self.low,
            "high": self.high,
            "period_count": self.period_count,
            "is_reported": self.is_reported,
            "example_count": self.example_count,
            "code_texts": self.code_texts,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            state["column_index"],
            state["code"],
            state["low"],
            state["high"],
            state["period_count"],
            state["is_reported"],
            state["example_count"],
            dict(state["code_texts"]),
        )


class NoveltyMonitor:
    """`absorbed_segments` holds the `absorbed_groups` of `Detector.status`."""

    def __init__(self, extractor: NumericFeatureExtractor) -> None:
        self._extractor, self._schema = extractor, extractor.schema
        self._watched: list[NovelSegment] = []
        self.absorbed_segments: list[dict[str, Any]] = []

    def observe_records(self, records: Records, features: np.ndarray) -> None:
        """Collect the code texts that watched segments still lack."""
        for segment in self._watched:
            if segment.example_count < _EXAMPLE_COUNT:
                rows = np.flatnonzero(segment.match_rows(features, records.codes))
                for row in rows[: _EXAMPLE_COUNT - segment.example_count].tolist():
                    segment.example_count += 1
                    for column in self._schema.categorical_columns:
                        key = self._get_text_key(records.codes[row], column)
                        segment.code_texts.setdefault(key, records.get_text(row, column))

    def end_period(
        self, recent: ScoredBatch, latest_count: int, position: int, budget: float
    ) -> None:
        """Update the segments. The last `latest_count` rows of `recent` are from this period."""
        latest_start = recent.size - max(latest_count, _MIN_LATEST_ROWS)
        if latest_start < _MIN_LATEST_ROWS:
            return
        # Strided over the whole sample, so that a slowly growing segment is still detected.
        earlier_rows = np.arange(0, latest_start, 1 + latest_start // _MAX_EARLIER_ROWS)
        batch = recent.take(np.concatenate([earlier_rows, np.arange(latest_start, recent.size)]))
        features, split = self._extractor.transform(batch.numeric_values), len(earlier_rows)
        is_watched = np.zeros(batch.size, bool)
        for segment in self._watched:
            segment.period_count += 1
            matches = segment.match_rows(features, batch.codes)
            is_watched |= matches
            if not segment.is_reported and segment.example_count == _EXAMPLE_COUNT:
                self._report_if_absorbed(segment, batch, matches, split, position, budget)
        self._watched = [s for s in self._watched if s.period_count < _MAX_WATCHED_PERIODS]
        for segment in self._find_segments(features, batch.codes, split):
            matches = segment.match_rows(features, batch.codes)
            overlap = is_watched[split:][matches[split:]].mean()
            if len(self._watched) < _MAX_WATCHED and overlap < 0.5:
                self._watched.append(segment)
                is_watched |= matches

    def to_state(self) -> State:
        watched = [segment.to_state() for segment in self._watched]
        return {"watched": watched, "absorbed": self.absorbed_segments}

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        monitor = cls(extractor)
        monitor._watched = list(map(NovelSegment.from_state, state["watched"]))
        monitor.absorbed_segments = list(state["absorbed"])
        return monitor

    def _report_if_absorbed(
        self,
        segment: NovelSegment,
        batch: ScoredBatch,
        matches: np.ndarray,
        split: int,
        position: int,
        budget: float,
    ) -> None:
        rows = split + np.flatnonzero(matches[split:])
        # A record's weight is below 1 if it was flagged.
        was_flagged = batch.signals.weights[rows] < 1
        if len(rows) < _MIN_SEGMENT_ROWS or was_flagged.mean() > 0.1 + 2 * budget:
            return

        def get_code_text(row: int, column: str) -> str:
            return segment.code_texts.get(self._get_text_key(batch.codes[row], column), "one value")

        segment.is_reported = True
        other_rows = np.flatnonzero(~matches[:split])
        report = {
            "description": describe_rows(batch, self._extractor, rows, other_rows, get_code_text),
            "share": len(rows) / (batch.size - split),
            "at": position - 1,
        }
        self.absorbed_segments = [*self.absorbed_segments, report][-_MAX_REPORTED:]

    def _get_text_key(self, record_codes: np.ndarray, column: str) -> str:
        return f"{column} {record_codes[self._schema.get_code_index(column)]}"

    def _find_segments(
        self, features: np.ndarray, codes: np.ndarray, split: int
    ) -> list[NovelSegment]:
        """Return what is frequent from row `split` on and was rare before, the largest first."""
        latest_count = len(features) - split
        candidates: list[tuple[int, NovelSegment]] = []

        def is_new(counts: np.ndarray, earlier_counts: np.ndarray) -> np.ndarray:
            min_fraction = np.maximum(_MIN_FRACTION, _MIN_GROWTH * (earlier_counts + 1) / split)
            return counts / latest_count >= min_fraction

        for column in self._schema.categorical_indices.tolist():
            values, counts = np.unique(codes[split:, column], return_counts=True)
            is_frequent = (values != 0) & (counts >= _MIN_FRACTION * latest_count)
            values, counts = values[is_frequent], counts[is_frequent]
            earlier_counts = np.sum(codes[:split, column] == values[:, None], axis=1)
            for index in np.flatnonzero(is_new(counts, earlier_counts)):
                candidates.append((counts[index], NovelSegment(column, int(values[index]))))

        sorted_values = np.sort(features[:split].T, axis=1)
        present_counts = np.count_nonzero(~np.isnan(sorted_values), axis=1)
        tail_counts = (present_counts * _TAIL_FRACTION).astype(int)
        columns = range(len(sorted_values))
        low = sorted_values[columns, tail_counts]
        high = sorted_values[columns, present_counts - 1 - tail_counts]
        below_counts = np.sum(features[split:] < low, axis=0)
        above_counts = np.sum(features[split:] > high, axis=0)
        for column in np.flatnonzero(is_new(below_counts, tail_counts)).tolist():
            bound = float(np.nextafter(low[column], -np.inf))
            candidates.append((below_counts[column], NovelSegment(column, None, -np.inf, bound)))
        for column in np.flatnonzero(is_new(above_counts, tail_counts)).tolist():
            bound = float(np.nextafter(high[column], np.inf))
            candidates.append((above_counts[column], NovelSegment(column, None, bound, np.inf)))
        return [segment for _, segment in sorted(candidates, key=lambda item: -item[0])]
