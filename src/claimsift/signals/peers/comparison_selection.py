"""Selection of the features and ratios to compare with peers, and of their grouping columns."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from claimsift.schema.claim_schema import SMALL_SAMPLE_ROWS
from claimsift.schema.group_selection import (
    MAX_GROUPING_COLUMNS,
    MAX_SEARCH_ROWS,
    factorize_codes,
    select_group_columns,
)
from claimsift.serialization.state import State
from claimsift.signals.base import FeatureBatch
from claimsift.signals.numeric_features import NumericFeatureExtractor
from claimsift.signals.peers import _kernels as kernels

# The search tries this many features, each with every candidate grouping column.
_MAX_FEATURES = 6
# The typical scale of log amounts within one procedure.
_DEFAULT_SCALE = 0.4


@dataclass(frozen=True)
class PeerComparison:
    """A feature, or the ratio of two, compared within the groups of up to two columns.

    `numerator` and `denominator` are feature indices. `scale` is the mean absolute deviation of the
    logarithm within a group, and `weight` that of its signals within their families.
    """

    numerator: int
    denominator: int | None
    by: list[str]
    scale: float
    weight: float = 1.0

    def to_state(self) -> State:
        return {
            "numerator": self.numerator,
            "denominator": self.denominator,
            "by": self.by,
            "scale": self.scale,
            "weight": self.weight,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            state["numerator"], state["denominator"], state["by"], state["scale"], state["weight"]
        )


def select_comparisons(
    sample: FeatureBatch, extractor: NumericFeatureExtractor
) -> list[PeerComparison]:
    """Select all amounts, other features that a grouping explains, and ratios that vary less."""
    schema, sample = extractor.schema, sample.take(slice(0, MAX_SEARCH_ROWS))
    # With nothing to group by, amounts are just further columns of a table of measurements.
    if not schema.code_groups and not schema.entities:
        return []

    def factorize_columns(names: list[str]) -> dict[str, np.ndarray]:
        codes = sample.records.codes
        return {name: factorize_codes(codes[:, schema.get_code_index(name)]) for name in names}

    code_columns = [group.columns[0] for group in schema.code_groups]
    code_columns.sort(key=lambda name: name in schema.attribute_columns)
    codes = factorize_columns(code_columns[:MAX_GROUPING_COLUMNS])
    entities = factorize_columns(schema.entities)
    # The selection is permanent, so a sample too small to make it groups by the procedure.
    default_by = [schema.procedure] if schema.procedure else []

    def fit_comparison(
        numerator: int, denominator: int | None
    ) -> tuple[PeerComparison, float] | None:
        """Return the comparison, and the scale without any grouping."""
        specs = build_value_specs(extractor, [(numerator, denominator)])
        values = kernels.compute_log_values(sample.features, specs)[:, 0]
        if np.count_nonzero(np.isfinite(values)) < kernels.MIN_PEERS:
            if denominator is None and extractor.features[numerator].column == schema.paid_amount:
                return PeerComparison(numerator, None, default_by, _DEFAULT_SCALE), 0.0
            return None
        by, overall_scale, scale = select_group_columns(values, codes, entities)
        if default_by and len(sample) < SMALL_SAMPLE_ROWS and default_by[0] not in by:
            by, scale = default_by, min(scale, _DEFAULT_SCALE)
        return PeerComparison(numerator, denominator, by, scale), overall_scale

    candidates = _select_candidate_features(sample, extractor)
    singles = {index: fitted for index in candidates if (fitted := fit_comparison(index, None))}
    selected = [
        comparison
        for index, (comparison, overall_scale) in singles.items()
        if extractor.is_amount(index) or comparison.scale < 0.85 * overall_scale
    ]
    numerators = [comparison.numerator for comparison in selected[:2]]
    for numerator, denominator in combinations(singles, 2):
        if numerator in numerators and (fitted := fit_comparison(numerator, denominator)):
            ratio, single = fitted[0], singles[numerator][0]
            if 0.001 < ratio.scale < 0.95 * single.scale or ratio.scale <= 0.001 < single.scale:
                selected.append(ratio)
    return _assign_weights(selected, extractor)


def build_value_specs(
    extractor: NumericFeatureExtractor, ratios: list[tuple[int, int | None]]
) -> np.ndarray:
    """Return each ratio's numerator and denominator as (feature index or -1, is a duration)."""

    def build_term(index: int | None) -> tuple[int, int]:
        return (-1, 0) if index is None else (index, extractor.features[index].since is not None)

    return np.array([(*build_term(a), *build_term(b)) for a, b in ratios], np.int64)


def _select_candidate_features(
    sample: FeatureBatch, extractor: NumericFeatureExtractor
) -> list[int]:
    """Return the mostly non-negative features of the record itself, the paid amount first."""
    schema, features = extractor.schema, extractor.features
    stay = schema.start_date, schema.end_date
    indices = [
        index
        for index, feature in enumerate(features)
        if (feature.column == schema.paid_amount or not extractor.is_attribute(index))
        and not feature.is_age
        and (feature.since is None or (feature.since, feature.column) == stay)
        and np.mean(sample.features[:, index] < 0) < 0.2
    ]
    paid = next((i for i in indices if features[i].column == schema.paid_amount), None)
    if paid is not None:
        columns = sample.features.T
        indices.sort(
            key=lambda i: (i != paid, -_compute_log_correlation(columns[i], columns[paid]))
        )
    # Billed and allowed amounts must leave capacity for the units that make a unit price.
    amounts = [index for index in indices if extractor.is_amount(index)]
    others = [index for index in indices if not extractor.is_amount(index)]
    return (amounts[: _MAX_FEATURES - min(len(others), 2)] + others)[:_MAX_FEATURES]


def _compute_log_correlation(values: np.ndarray, amounts: np.ndarray) -> float:
    """Return 0 if too few rows are positive in both."""
    is_positive = (values > 0) & (amounts > 0)
    if np.count_nonzero(is_positive) < max(kernels.MIN_PEERS, 0.05 * len(is_positive)):
        return 0.0
    x, y = (logs - logs.mean() for logs in np.log([values[is_positive], amounts[is_positive]]))
    return float(np.sum(x * y) / np.sqrt(np.sum(x**2) * np.sum(y**2) + 1e-9))


def _assign_weights(
    comparisons: list[PeerComparison], extractor: NumericFeatureExtractor
) -> list[PeerComparison]:
    """Weight the paid amount and its unit prices highest, by their inverse variance."""

    def is_price(comparison: PeerComparison) -> bool:
        denominator = comparison.denominator
        is_per_unit = denominator is None or not extractor.is_amount(denominator)
        return comparison.numerator == comparisons[0].numerator and is_per_unit

    min_scale = min((c.scale for c in comparisons if is_price(c)), default=0.0)
    return [
        replace(c, weight=((min_scale + 0.05) / (c.scale + 0.05)) ** 2 if is_price(c) else 0.1)
        for c in comparisons
    ]
