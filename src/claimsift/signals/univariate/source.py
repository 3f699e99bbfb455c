"""Signals from single columns: outliers, changed constants, date order and missing values."""

from typing import Self

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.schema.roles import Role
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
from claimsift.signals.univariate import _kernels as kernels

# The typical range leaves out this fraction of the records at each end.
_TAIL_FRACTION = 0.005
# Low, or the heavy tails of ordinary records would outrank every cluster of anomalies.
_FAR_VALUE_WEIGHT = 0.05


class UnivariateOutlierSource(SignalSource):
    """Compares each feature with its typical range.

    Unlike a forest's score, these signals keep rising with distance, and cover columns that were
    constant in the sample.
    """

    name = "univariate"
    families = (
        SignalFamily("far value", 0.1, topic="combination"),
        SignalFamily("missing", 0.05),
        SignalFamily("dates", 1.0, is_conclusive=True),
    )
    is_sequential = False
    state_version = 2

    def __init__(
        self,
        extractor: NumericFeatureExtractor,
        ranges: np.ndarray,
        missing_surprise: np.ndarray,
        far_value_weight: float = _FAR_VALUE_WEIGHT,
    ) -> None:
        self._extractor, self._far_value_weight = extractor, far_value_weight
        self._ranges = ranges
        # -log P(missing) for each numeric column, then for each hashed column.
        self._missing_surprise = missing_surprise
        weight = far_value_weight * bool(extractor.features)
        has_durations = any(feature.since for feature in extractor.features)
        self.signals = [
            SignalSpec("far value", weight, unit=0.3, boost=0.7),
            SignalSpec("far value", 0.5 * weight, unit=0.7, boost=0.3),
            SignalSpec("dates", has_durations, unit=0.5, boost=1.0),
            SignalSpec("missing", unit=1.5),
        ]

    @classmethod
    def fit(cls, data: FitData) -> Self:
        ranges = _fit_ranges(data.sample, data.extractor)
        return cls(data.extractor, ranges, _fit_missing_surprise(data.sample, data.extractor))

    def update_from_sample(self, sample: PeriodSample) -> None:
        self._ranges = _fit_ranges(sample.recent, self._extractor)
        self._missing_surprise = _fit_missing_surprise(sample.recent, self._extractor)

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        output = SignalOutput.allocate_rows(
            len(batch.features), len(self.signals), len(self.signals)
        )
        kernels.compute_univariate_signals(
            batch.features,
            self._ranges,
            batch.records.numeric_values,
            batch.records.codes,
            self._missing_surprise,
            output.statistics,
            output.explanation_data,
        )
        return output

    def build_reason(self, hit: SignalHit) -> Reason:
        if hit.signal_index == kernels.MISSING_VALUES:
            return Reason("missing_values", hit.family, self._get_missing_columns(hit))
        index = int(hit.explanation_data[hit.signal_index])
        feature, value = self._extractor.features[index], hit.batch.features.item(hit.row, index)
        if hit.signal_index == kernels.OUT_OF_ORDER:
            assert feature.since is not None
            columns = [feature.since, feature.column]
            days = -value * (DAYS_PER_YEAR if feature.is_age else 1)
            values = {"cells": hit.get_cells(*columns), "days": days}
            return Reason("dates_out_of_order", hit.family, columns, values)
        code = "out_of_range" if hit.signal_index == kernels.OUT_OF_RANGE else "constant_changed"
        low, high = self._ranges[[kernels.LOW, kernels.HIGH], index].tolist()
        values = {"feature": feature.to_state(), "value": value, "low": low, "high": high}
        noun = self._extractor.schema.record_noun
        return Reason(code, hit.family, feature.subject_columns, values | {"noun": noun})

    def to_state(self) -> State:
        return {
            "ranges": self._ranges,
            "missing_surprise": self._missing_surprise,
            "far_value_weight": self._far_value_weight,
        }

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        return cls(extractor, state["ranges"], state["missing_surprise"], state["far_value_weight"])

    @classmethod
    def migrate_state(cls, state: State, version: int) -> State:
        if version != 1:
            return super().migrate_state(state, version)
        return state | {"far_value_weight": 1.0}

    def _get_missing_columns(self, hit: SignalHit) -> list[str]:
        """Return the record's unexpectedly empty columns, the most surprising first."""
        records, roles = hit.batch.records, self._extractor.schema.roles
        is_missing = np.concatenate(
            [np.isnan(records.numeric_values[hit.row]), records.codes[hit.row] == 0]
        )
        surprise, columns = (
            self._missing_surprise * is_missing,
            roles.numeric_columns + roles.hashed_columns,
        )
        return [columns[i] for i in np.argsort(-surprise, kind="stable") if surprise[i] > 0]


def _fit_ranges(sample: FeatureBatch, extractor: NumericFeatureExtractor) -> np.ndarray:
    """Return the rows LOW, HIGH, SCALE, WEIGHT and IS_ORDERED, with a column for each feature."""
    sorted_values = np.sort(sample.features.T, axis=1)
    counts = np.count_nonzero(~np.isnan(sorted_values), axis=1)
    tail_counts = np.maximum(counts * _TAIL_FRACTION, 1)
    tail_counts = np.minimum(tail_counts, np.maximum(counts - 1, 0) // 4).astype(int)
    indices = range(len(sorted_values))
    low = sorted_values[indices, tail_counts]
    high = sorted_values[indices, counts - 1 - tail_counts]
    # The scale of a nearly constant column is its mean absolute deviation from the constant.
    deviation = np.nansum(np.abs(sorted_values - low[:, None]), axis=1) / np.maximum(counts, 1)
    deviation = np.minimum(deviation, np.maximum(np.abs(low), 1) * _TAIL_FRACTION)
    constant_scale = np.where(low == 0, 1, np.abs(low)) / (counts + 1) / 10
    scale = np.where(high > low, high - low, np.where(deviation > 0, deviation, constant_scale))
    is_duration = np.array([feature.since is not None for feature in extractor.features], bool)
    is_death = np.array([extractor.is_time_to_death(index) for index in indices], bool)
    is_ordered = is_duration & (is_death | (np.sum(sorted_values < 0, axis=1) <= 0.05 * counts))
    # A member's attribute is on all of that member's claims, and says little about one of them.
    weights = np.array([0.3 if extractor.is_attribute(index) else 1.0 for index in indices])
    return np.array([low, high, scale, weights * ~is_death, is_ordered])


def _fit_missing_surprise(sample: FeatureBatch, extractor: NumericFeatureExtractor) -> np.ndarray:
    records, schema = sample.records, extractor.schema
    missing_counts = kernels.count_missing(records.numeric_values, records.codes)
    missing_rates = (missing_counts + 1) / (len(sample) + 1)
    excluded = {*schema.roles.get_columns(Role.ID), *schema.attribute_columns}
    is_scored = [
        name not in excluded for name in schema.roles.numeric_columns + schema.roles.hashed_columns
    ]
    return np.where((missing_rates < 0.3) & is_scored, -np.log(missing_rates), 0)
