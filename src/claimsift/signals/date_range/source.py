"""A signal for a mistyped or placeholder service date, such as one in 1900 or 2099."""

from typing import Self

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.parsing.dates import SECONDS_PER_DAY, format_timestamp
from claimsift.runtime.jit import jit_no_alloc
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.serialization.state import State
from claimsift.signals.base import (
    ComputeMode,
    FeatureBatch,
    FitData,
    PeriodSample,
    SignalFamily,
    SignalHit,
    SignalOutput,
    SignalSource,
    SignalSpec,
)
from claimsift.signals.numeric_features import DAYS_PER_YEAR, NumericFeatureExtractor

_QUANTILES = (0.1, 0.9)
# A date is implausible if it is further outside those quantiles than this and than twice their
# distance. Late claims, and a model that was idle for some years, must stay within it.
_MIN_MARGIN_SECONDS = 10 * DAYS_PER_YEAR * SECONDS_PER_DAY


class DateRangeSource(SignalSource):
    """Compares each record's time with `time_range`, which holds most recent records' times."""

    name = "date_range"
    families = (SignalFamily("implausible date", 0.5, topic="dates"),)
    is_sequential = False

    def __init__(self, schema: ClaimSchema, time_range: np.ndarray) -> None:
        self._schema, self._time_range = schema, time_range
        self._time_index = schema.get_numeric_index(schema.start_date)
        self.signals = [SignalSpec("implausible date", unit=1.0, boost=1.0)]

    @classmethod
    def fit(cls, data: FitData) -> Self | None:
        if data.extractor.schema.start_date is None:
            return None
        source = cls(data.extractor.schema, np.full(2, np.nan))
        source._fit_range(data.sample)
        return source

    def update_from_sample(self, sample: PeriodSample) -> None:
        self._fit_range(sample.recent)

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        output = SignalOutput.allocate_rows(len(batch.features), 1, 0)
        _compute_date_signal(
            batch.records.numeric_values, self._time_index, self._time_range, output.statistics
        )
        return output

    def build_reason(self, hit: SignalHit) -> Reason:
        column = str(self._schema.start_date)
        day_starts = self._time_range - self._time_range % SECONDS_PER_DAY
        first_date, last_date = map(format_timestamp, day_starts.tolist())
        values = {
            "cells": hit.get_cells(column),
            "first_date": first_date,
            "last_date": last_date,
            "noun": self._schema.record_noun,
        }
        return Reason("implausible_date", hit.family, [column], values)

    def to_state(self) -> State:
        return {"time_range": self._time_range}

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        return cls(extractor.schema, state["time_range"])

    def _fit_range(self, sample: FeatureBatch) -> None:
        times = sample.records.numeric_values[:, self._time_index]
        if len(times := times[np.isfinite(times)]):
            self._time_range = np.quantile(times, _QUANTILES, method="nearest")


@jit_no_alloc
def _compute_date_signal(
    numeric_values: np.ndarray, time_index: int, time_range: np.ndarray, statistics: np.ndarray
) -> None:
    """The statistic is constant: 2099 is no more suspicious than 2049."""
    first, last = time_range[0], time_range[1]
    margin = max(2 * (last - first), _MIN_MARGIN_SECONDS)
    for row in range(len(statistics)):
        time = numeric_values[row, time_index]
        statistics[row, 0] = 1.0 if time < first - margin or time > last + margin else np.nan
