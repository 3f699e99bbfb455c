"""The signal for an unusual combination of numeric features."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from claimsift.estimators.forest.model import ForestModel
from claimsift.explanations.reason import Reason
from claimsift.runtime.hash_table import HashTable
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
from claimsift.signals.multivariate import _kernels as kernels
from claimsift.signals.numeric_features import NumericFeatureExtractor
from claimsift.signals.tail_calibration import TailCalibrator

_COMPONENT_SPECS = [
    SignalSpec("combination", unit=unit, origin=np.nan) for unit in (0.01, 0.1, 0.5, 0.5)
]
# The forest counts twice, as it alone ranks a dense cluster above the scattered records.
_COMPONENT_WEIGHTS = (2, 1, 1, 1)
# The reference is fitted on this many of the first records, then of the latest sampled ones.
_FIRST_REFERENCE_ROWS, _LATEST_REFERENCE_ROWS = 8192, 4096
# In a smaller batch, finding equal rows costs more than it saves.
_MIN_ROWS_TO_DEDUPLICATE = 512
_MAX_FEATURES_IN_REASON = 3


class ReferenceSample(NamedTuple):
    """Summaries of recent records, and the calibration of each component on them."""

    scaling: np.ndarray
    landmarks: np.ndarray
    knots: np.ndarray
    calibrator: TailCalibrator


@dataclass
class MultivariateOutlierSource(SignalSource):
    """Averages the log rarity of four component scores, which fail on different tables.

    They are the isolation forest's score, the distance to the nearest recent records, and the sums
    of each feature's marginal surprise and of its excess over the bulk.
    """

    name = "multivariate"
    families = (SignalFamily("combination", 0.5),)
    is_sequential = False
    state_version = 2

    extractor: NumericFeatureExtractor
    forest: ForestModel
    reference: ReferenceSample
    component_weights: np.ndarray

    def __post_init__(self) -> None:
        self.signals = [SignalSpec("combination", unit=0.5, origin=np.nan)]

    @classmethod
    def fit(cls, data: FitData) -> Self | None:
        extractor, rng = data.extractor, data.rng
        if not extractor.record_feature_indices:
            return None
        features = extractor.select_record_features(data.sample.features)
        forest = ForestModel.fit(features, seed=int(rng.integers(2**62)))
        features = features[:_FIRST_REFERENCE_ROWS]
        reference = _fit_reference(features, np.ones(len(features)), extractor, forest, rng)
        return cls(extractor, forest, reference, np.array(_COMPONENT_WEIGHTS))

    def update_from_sample(self, sample: PeriodSample) -> None:
        select, rows = self.extractor.select_record_features, slice(-_LATEST_REFERENCE_ROWS, None)
        self.forest.absorb_period(
            select(sample.latest.features), sample.latest_weights, sample.period_length
        )
        features, weights = select(sample.recent.features[rows]), sample.recent_weights[rows]
        self.reference = _fit_reference(features, weights, self.extractor, self.forest, sample.rng)

    def reweigh_records(self, features: np.ndarray, changes: np.ndarray, ages: np.ndarray) -> None:
        self.forest.reweigh(self.extractor.select_record_features(features), changes, ages)

    def summarize_partition(self, blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> State:
        forest = self.forest.copy_for_merge()
        for features, weights in blocks:
            forest.absorb_period(self.extractor.select_record_features(features), weights)
        return forest.to_state()

    def merge_partition(self, summary: State, base: Self) -> None:
        self.forest.merge(ForestModel.from_state(summary), base.forest)

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        features = self.extractor.select_record_features(batch.features)
        unique_rows, inverse = _deduplicate_rows(features)
        statistics = np.empty((len(unique_rows), 1), np.float32)
        scaling, landmarks, knots, (curves, shapes) = self.reference
        kernels.compute_multivariate_signal(
            unique_rows,
            self.forest.score(unique_rows),
            scaling,
            landmarks,
            knots,
            self.component_weights,
            curves,
            shapes,
            statistics,
        )
        return SignalOutput(
            statistics if unique_rows is features else statistics[inverse], features
        )

    def build_reason(self, hit: SignalHit) -> Reason:
        """Name the features in which the record is farthest from its nearest neighbors."""
        extractor, reference, values = self.extractor, self.reference, hit.explanation_data
        comparison = np.empty((2, len(values)))
        kernels.compare_with_nearest(
            values[None], reference.scaling, reference.landmarks, comparison
        )
        distances, neighbor_values = comparison.tolist()
        order = sorted(range(len(values)), key=distances.__getitem__, reverse=True)
        columns, operands = [], []
        for index in order[:_MAX_FEATURES_IN_REASON]:
            value = values.item(index)
            if distances[index] >= 0.25 * distances[order[0]] > 0 and not math.isnan(value):
                feature = extractor.features[extractor.record_feature_indices[index]]
                columns += feature.subject_columns
                operand = {"feature": feature.to_state(), "value": value}
                operands.append(operand | {"neighbor_value": neighbor_values[index]})
        reason_values = {"operands": operands, "noun": extractor.schema.record_noun}
        return Reason("unusual_combination", hit.family, columns, reason_values)

    def to_state(self) -> State:
        return {
            "forest": self.forest.to_state(),
            "scaling": self.reference.scaling,
            "landmarks": self.reference.landmarks,
            "knots": self.reference.knots,
            "calibrator": self.reference.calibrator.to_state(),
            "component_weights": self.component_weights,
        }

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        calibrator = TailCalibrator.from_state(state["calibrator"])
        reference = ReferenceSample(
            state["scaling"], state["landmarks"], state["knots"], calibrator
        )
        forest = ForestModel.from_state(state["forest"])
        return cls(extractor, forest, reference, state["component_weights"])

    @classmethod
    def migrate_state(cls, state: State, version: int) -> State:
        if version != 1:
            return super().migrate_state(state, version)
        return state | {"component_weights": np.ones(3, np.int64)}


def _fit_reference(
    features: np.ndarray,
    weights: np.ndarray,
    extractor: NumericFeatureExtractor,
    forest: ForestModel,
    rng: np.random.Generator,
) -> ReferenceSample:
    """Draw landmarks from the rows of `features` in proportion to `weights`, and calibrate."""
    scaling = _fit_scaling(features, extractor)
    points = kernels.standardize_features(features, scaling)
    probabilities = (weights + 1e-9) / np.sum(weights + 1e-9)
    count = kernels.LANDMARK_COUNT
    rows = rng.choice(len(features), count, replace=len(features) < 2 * count, p=probabilities)
    sorted_points = np.sort(np.ascontiguousarray(points.T))
    knot_ranks = (kernels.KNOT_QUANTILES * len(features)).astype(int)
    knots = np.ascontiguousarray(sorted_points[:, knot_ranks])
    landmarks = np.ascontiguousarray(points[rows].T)
    unique_rows, inverse = _deduplicate_rows(features)
    forest_scores = forest.score(unique_rows)
    components = kernels.compute_components(unique_rows, forest_scores, scaling, landmarks, knots)
    calibrator = TailCalibrator.fit(components[inverse], _COMPONENT_SPECS)
    return ReferenceSample(scaling, landmarks, knots, calibrator)


def _deduplicate_rows(features: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return the rows to score and each row's index among them. Fee schedules repeat many rows."""
    if len(features) >= _MIN_ROWS_TO_DEDUPLICATE:
        table = HashTable.create_empty(0)
        inverse = table.find_rows(kernels.hash_rows(features.view(np.uint64)), add=True)
        if table.size < 0.9 * len(features):
            rows = np.empty(table.size, np.int64)
            rows[inverse] = np.arange(len(features))
            return features.take(rows, axis=0), inverse
    return features, slice(None)


def _fit_scaling(features: np.ndarray, extractor: NumericFeatureExtractor) -> np.ndarray:
    """Fit standard scores, on a logarithmic scale for amounts."""
    is_amount = np.array(list(map(extractor.is_amount, extractor.record_feature_indices)))
    values = features.T.copy()
    values[is_amount] = np.arcsinh(values[is_amount])
    values.sort()
    counts = np.maximum(np.count_nonzero(~np.isnan(values), axis=1, keepdims=True), 1)
    # Clipping keeps one extreme value from shrinking its column's scale for all other records.
    low = np.take_along_axis(values, counts // 100, 1)
    high = np.take_along_axis(values, counts - 1 - counts // 100, 1)
    margin = np.where(high > low, 5 * (high - low), np.inf)
    values = np.clip(values, low - margin, high + margin)
    means = np.nansum(values, axis=1, keepdims=True) / counts
    deviations = np.nan_to_num(values - means)
    std = np.sqrt(np.sum(deviations * deviations, axis=1) / counts[:, 0])
    varies = std > 1e-14 * np.abs(means[:, 0])
    is_right_skewed = np.sum(deviations * deviations * deviations, axis=1) >= 0
    return np.array([means[:, 0], varies / np.where(varies, std, 1), is_amount, is_right_skewed])
