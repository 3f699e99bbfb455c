"""The numeric features that signals compare. Each date becomes a duration from another date."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from claimsift.explanations.formatting import MAX_FEATURE_VALUE
from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.runtime.jit import jit_no_alloc
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.period_columns import COVERAGE_GAP_COLUMN, DEATH_NAME
from claimsift.schema.roles import Role
from claimsift.serialization.state import State

DAYS_PER_YEAR = 365.25
_AGE_NAME = re.compile(r"(?i:(\b|_)age(\b|_))|[a-z]Age\b|年龄")


@dataclass(frozen=True)
class NumericFeature:
    """A numeric column, or the time from the date `since` to the date `column`.

    A duration is in days, or in years if `is_age`.
    """

    column: str
    since: str | None = None
    is_age: bool = False

    @property
    def subject_columns(self) -> list[str]:
        """The columns that a reason about this feature cites."""
        if self.since is None:
            return [self.column]
        return [self.since] if self.is_age else [self.since, self.column]

    def to_state(self) -> State:
        return {"column": self.column, "since": self.since, "is_age": self.is_age}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["column"], state["since"], state["is_age"])


@dataclass(frozen=True)
class NumericFeatureExtractor:
    """Computes `features` from the `Records.numeric_values` of a table with this `schema`."""

    schema: ClaimSchema
    features: list[NumericFeature]

    @classmethod
    def from_sample(cls, numeric_values: np.ndarray, schema: ClaimSchema) -> Self:
        """Select the features from a sample's `Records.numeric_values`."""
        roles = schema.roles
        features = [
            NumericFeature(name, is_age=bool(_AGE_NAME.search(name)))
            for name in roles.get_columns(Role.AMOUNT, Role.NUMBER)
            if name != COVERAGE_GAP_COLUMN
        ]
        anchor, *dates = roles.get_columns(Role.TIME) + roles.get_columns(Role.DATE) or [""]
        columns = dict(zip(roles.numeric_columns, numeric_values.T, strict=True))
        for index, date in enumerate(dates):
            # A date that nearly always equals another is informative only where it differs.
            duplicates = [d for d in dates[:index] if np.mean(columns[d] == columns[date]) > 0.95]
            if duplicates:
                features.append(NumericFeature(date, since=duplicates[0]))
                continue
            days = (columns[date] - columns[anchor]) / SECONDS_PER_DAY
            days = days[np.isfinite(days)]
            # Each duration is oriented so that the dates' typical order is positive.
            if DEATH_NAME.search(date) or np.sum(days > 0) >= np.sum(days < 0):
                features.append(NumericFeature(date, since=anchor))
            else:
                is_age = bool(np.median(days) < -15 * DAYS_PER_YEAR)
                features.append(NumericFeature(anchor, date, is_age))
        return cls(schema, features)

    def transform(self, numeric_values: np.ndarray) -> np.ndarray:
        """Return the features, of shape (n_records, n_features); NaN where missing."""
        features = np.empty((len(numeric_values), len(self.features)))
        _compute_features(numeric_values, self._feature_specs, features)
        return features

    def is_attribute(self, index: int) -> bool:
        """Whether feature `index` describes an entity rather than the record."""
        feature, attributes = self.features[index], self.schema.attribute_columns
        return feature.column in attributes or feature.since in attributes

    def is_amount(self, index: int) -> bool:
        return self.schema.roles.by_column[self.features[index].column] is Role.AMOUNT

    def is_time_to_death(self, index: int) -> bool:
        feature = self.features[index]
        return feature.since is not None and bool(DEATH_NAME.search(feature.column))

    @cached_property
    def record_feature_indices(self) -> list[int]:
        """The features of the record itself, ages included, rather than of an entity."""
        return [i for i, f in enumerate(self.features) if f.is_age or not self.is_attribute(i)]

    def select_record_features(self, features: np.ndarray) -> np.ndarray:
        indices = self.record_feature_indices
        return features if len(indices) == len(self.features) else features.take(indices, 1)

    def to_state(self) -> State:
        features = [feature.to_state() for feature in self.features]
        return {"schema": self.schema.to_state(), "features": features}

    @classmethod
    def from_state(cls, state: State) -> Self:
        features = list(map(NumericFeature.from_state, state["features"]))
        return cls(ClaimSchema.from_state(state["schema"]), features)

    @cached_property
    def _feature_specs(self) -> np.ndarray:
        """For each feature: the index of `column`, the index of `since` or -1, and `is_age`."""
        get_index = self.schema.get_numeric_index
        specs = [(get_index(f.column), get_index(f.since), f.is_age) for f in self.features]
        return np.array(specs, np.int64).reshape(-1, 3)


@jit_no_alloc
def _compute_features(numeric_values: np.ndarray, specs: np.ndarray, features: np.ndarray) -> None:
    for row in range(len(features)):
        for index in range(len(specs)):
            value = numeric_values[row, specs[index, 0]]
            if specs[index, 1] >= 0:
                since = numeric_values[row, specs[index, 1]]
                value = np.floor(value / SECONDS_PER_DAY) - np.floor(since / SECONDS_PER_DAY)
                if specs[index, 2]:
                    value /= DAYS_PER_YEAR
            if abs(value) > MAX_FEATURE_VALUE:
                value = MAX_FEATURE_VALUE if value > 0 else -MAX_FEATURE_VALUE
            features[row, index] = value
