"""Encoding of scored records for the supervised models: points to compare and tokens to learn."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from claimsift.runtime.jit import jit_no_alloc
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.serialization.state import State
from claimsift.signals.numeric_features import NumericFeatureExtractor

# Knots are at the quantiles of evenly spaced normal scores, so they are denser in the tails.
_KNOT_QUANTILES = np.array([NormalDist().cdf(score) for score in np.linspace(-3, 3, 16)])
_QUANTILE_GRID = np.linspace(0.0005, 0.9995, 1000)
_NORMAL_SCORES = np.array([NormalDist().inv_cdf(quantile) for quantile in _QUANTILE_GRID])
# Only frequent codes get an indicator column, and only this many.
_MAX_INDICATORS, _MIN_INDICATOR_FRACTION = 32, 0.01
_SALT_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Rows of `scaling`, which has a column for each feature.
_MEAN, _INVERSE_STD, _IS_AMOUNT = range(3)


class EncodedFeatures(NamedTuple):
    """Arrays with a row for each record.

    Attributes
    ----------
    z_scores : float64 array
        The standardized numeric features, amounts on a logarithmic scale; NaN where missing.
    codes : uint64 array
        The hashes of the categorical columns.
    points : float32 array
        The features with compressed tails, then indicators of frequent codes, then family scores.
    tokens : uint64 array
        A coarse and a fine bin for each feature, then the codes, then a bin for each family.
    prior_logits : float32 array
    """

    z_scores: np.ndarray
    codes: np.ndarray
    points: np.ndarray
    tokens: np.ndarray
    prior_logits: np.ndarray

    def take(self, rows: slice | np.ndarray) -> EncodedFeatures:
        return EncodedFeatures(*(array[rows] for array in self))


@dataclass(frozen=True)
class FeatureEncoder:
    extractor: NumericFeatureExtractor
    scaling: np.ndarray
    # For each feature, distinct z-scores in ascending order, and the normal score of their ranks.
    knots: np.ndarray
    knot_scores: np.ndarray
    # One for each token column.
    salts: np.ndarray
    indicator_columns: np.ndarray
    indicator_codes: np.ndarray
    # The columns of `SignalVector.family_scores` that are not 0 throughout.
    family_indices: np.ndarray

    @classmethod
    def fit(
        cls, sample: ScoredBatch, labeled: ScoredBatch, extractor: NumericFeatureExtractor
    ) -> Self:
        """Fit the scales on `sample`. `labeled` may add families that only its records show."""
        schema, features = extractor.schema, extractor.transform(sample.numeric_values)
        feature_count = features.shape[1]
        scaling = np.zeros((3, feature_count))
        knots = np.full((feature_count, len(_KNOT_QUANTILES)), np.inf)
        knot_scores = np.zeros(knots.shape)
        for index, column in enumerate(np.sort(features.T, axis=1)):
            is_amount = extractor.is_amount(index)
            values = np.zeros(1) if np.isnan(column[0]) else column[~np.isnan(column)]
            values = np.arcsinh(values) if is_amount else values
            mean, inverse_std = _fit_standardization(values)
            scaling[:, index] = mean, inverse_std, is_amount
            unique_knots, scores = _fit_knots((values - mean) * inverse_std)
            knots[index, : len(scores)], knot_scores[index, : len(scores)] = unique_knots, scores
        family_indices = np.flatnonzero(
            sample.signals.family_scores.any(axis=0) | labeled.signals.family_scores.any(axis=0)
        )
        # The columns of a code group hold one set of codes, and so have one salt.
        names = schema.categorical_columns
        group_heads = {name: g.columns[0] for g in schema.code_groups for name in g.columns}
        salt_ids = np.arange(2 * feature_count + len(names) + len(family_indices), dtype=np.uint64)
        salt_ids[2 * feature_count :][: len(names)] = [
            2 * feature_count + names.index(group_heads.get(name, name)) for name in names
        ]
        salts = (salt_ids + np.uint64(1)) * _SALT_MULTIPLIER
        indicators = _select_indicators(sample.codes[:, schema.categorical_indices])
        return cls(extractor, scaling, knots, knot_scores, salts, *indicators, family_indices)

    @property
    def value_token_count(self) -> int:
        """The number of leading tokens that come from the record's values, not its signals."""
        return len(self.salts) - len(self.family_indices)

    @property
    def value_point_count(self) -> int:
        """The number of leading point columns that come from the record's values."""
        return len(self.knots) + len(self.indicator_codes)

    def encode(self, batch: ScoredBatch) -> EncodedFeatures:
        z_scores = self.extractor.transform(batch.numeric_values)
        row_count, (code_count, point_count) = len(z_scores), self._widths
        codes = np.empty((row_count, code_count), np.uint64)
        points = np.empty((row_count, point_count), np.float32)
        tokens = np.empty((row_count, len(self.salts)), np.uint64)
        _encode_records(
            z_scores,
            batch.codes,
            batch.signals.family_scores,
            *self._kernel_args,
            codes,
            points,
            tokens,
        )
        return EncodedFeatures(z_scores, codes, points, tokens, batch.signals.prior_logits)

    def to_state(self) -> State:
        return {
            "scaling": self.scaling,
            "knots": self.knots,
            "knot_scores": self.knot_scores,
            "salts": self.salts,
            "indicator_columns": self.indicator_columns,
            "indicator_codes": self.indicator_codes,
            "family_indices": self.family_indices,
        }

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        return cls(
            extractor,
            state["scaling"],
            state["knots"],
            state["knot_scores"],
            state["salts"],
            state["indicator_columns"],
            state["indicator_codes"],
            state["family_indices"],
        )

    @cached_property
    def _widths(self) -> tuple[int, int]:
        """The number of columns of `EncodedFeatures.codes`, and of `points`."""
        code_count = len(self.extractor.schema.categorical_indices)
        return code_count, self.value_point_count + len(self.family_indices)

    @cached_property
    def _kernel_args(self) -> tuple[np.ndarray, ...]:
        return (
            *(self.scaling, self.knots, self.knot_scores),
            self.extractor.schema.categorical_indices,
            *(self.indicator_columns, self.indicator_codes, self.family_indices, self.salts),
        )


def _fit_standardization(sorted_values: np.ndarray) -> tuple[float, float]:
    """Return the mean and inverse standard deviation, with extreme values clipped."""
    tail_count = len(sorted_values) // 100
    low, high = sorted_values[tail_count], sorted_values[-1 - tail_count]
    margin = 5 * (high - low) if high > low else max(abs(high), 1)
    clipped = np.clip(sorted_values, low - margin, high + margin)
    std = clipped.std() if clipped[-1] > clipped[0] else margin / 10
    return clipped.mean(), 1 / max(std, 1e-150)


def _fit_knots(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    knots = np.unique(sorted_values[(_KNOT_QUANTILES * len(sorted_values)).astype(int)])
    rank_sums = np.searchsorted(sorted_values, knots) + np.searchsorted(
        sorted_values, knots, "right"
    )
    return knots, np.interp(rank_sums / (2 * len(sorted_values)), _QUANTILE_GRID, _NORMAL_SCORES)


def _select_indicators(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and codes that split the records most evenly."""
    candidates = []
    for index, column in enumerate(codes.T):
        values, counts = np.unique(column, return_counts=True)
        balances = np.minimum(counts, len(column) - counts) / len(column)
        frequent = np.flatnonzero(balances >= _MIN_INDICATOR_FRACTION)
        # A binary column needs one indicator.
        frequent = frequent[:1] if len(values) == 2 else frequent
        candidates += [(-balances[i], index, values[i]) for i in frequent]
    selected = sorted(candidates)[:_MAX_INDICATORS]
    columns = np.array([column_index for _, column_index, _ in selected], np.int64)
    return columns, np.array([code for *_, code in selected], np.uint64)


@jit_no_alloc
def _encode_numeric(
    scaling: np.ndarray,
    knots: np.ndarray,
    knot_scores: np.ndarray,
    salts: np.ndarray,
    features: np.ndarray,
    points: np.ndarray,
    tokens: np.ndarray,
) -> None:
    """Standardize `features` in place, and fill the leading columns of `points` and `tokens`."""
    for row in range(len(features)):
        for column in range(features.shape[1]):
            value, coarse_bin, fine_bin = features[row, column], 0, 0
            if value != value:
                points[row, column] = 0.0
            else:
                if scaling[_IS_AMOUNT, column]:
                    value = np.arcsinh(value)
                value = (value - scaling[_MEAN, column]) * scaling[_INVERSE_STD, column]
                value = min(max(value, -1e9), 1e9)
                upper = 0
                for knot in range(knots.shape[1]):
                    upper += knots[column, knot] <= value
                lower = max(upper - 1, 0)
                rank, offset = knot_scores[column, lower], value - knots[column, lower]
                if 0 < upper < knots.shape[1] and knots[column, upper] < np.inf:
                    width = knots[column, upper] - knots[column, lower]
                    rank += (knot_scores[column, upper] - rank) * offset / width
                else:
                    rank += offset / (1 + abs(offset))
                features[row, column] = value
                # Ranks alone lose the distances between groups; z-scores overweight the tails.
                points[row, column] = (rank + value / (1 + abs(value) / 10)) / 2
                coarse_bin = 1 + int(rank > -0.67) + int(rank > 0) + int(rank > 0.67)
                fine_bin = int(1.5 * rank + 20)
            tokens[row, 2 * column] = salts[2 * column] ^ np.uint64(coarse_bin)
            tokens[row, 2 * column + 1] = salts[2 * column + 1] ^ np.uint64(fine_bin)


@jit_no_alloc
def _encode_records(
    features: np.ndarray,
    record_codes: np.ndarray,
    family_scores: np.ndarray,
    scaling: np.ndarray,
    knots: np.ndarray,
    knot_scores: np.ndarray,
    code_indices: np.ndarray,
    indicator_columns: np.ndarray,
    indicator_codes: np.ndarray,
    family_indices: np.ndarray,
    salts: np.ndarray,
    codes: np.ndarray,
    points: np.ndarray,
    tokens: np.ndarray,
) -> None:
    """Standardize `features` in place, and fill `codes`, `points` and `tokens`."""
    _encode_numeric(scaling, knots, knot_scores, salts, features, points, tokens)
    family_point = points.shape[1] - len(family_indices)
    family_token = len(salts) - len(family_indices)
    indicator_point = family_point - len(indicator_codes)
    code_token = family_token - len(code_indices)
    for row in range(len(codes)):
        for index in range(len(code_indices)):
            code = codes[row, index] = record_codes[row, code_indices[index]]
            tokens[row, code_token + index] = salts[code_token + index] ^ code if code else code
        for index in range(len(indicator_codes)):
            is_equal = codes[row, indicator_columns[index]] == indicator_codes[index]
            points[row, indicator_point + index] = 1.0 if is_equal else 0.0
        for index in range(len(family_indices)):
            score = family_scores[row, family_indices[index]]
            points[row, family_point + index] = score / 2
            score_bin = np.uint64(min(score, 8.0))
            tokens[row, family_token + index] = salts[family_token + index] ^ score_bin
