"""A compact table of scored records, and the conditions that select its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from claimsift.schema.claim_schema import ClaimSchema
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.signals.numeric_features import NumericFeature, NumericFeatureExtractor

# The keys of `PatternTable.values` that are neither a feature nor a family's name.
PRIOR_KEY, DAY_KEY = "prior", "day"
_SECONDS_PER_DAY = 86_400
# Larger values stay float64. Ranges around smaller ones still fit in float32.
MAX_NARROW_VALUE = 1e30

type ValueKey = NumericFeature | str


@dataclass(frozen=True)
class PatternTable:
    """Arrays with a row for each record.

    Attributes
    ----------
    numbers : int64 array
        The record numbers, ascending.
    codes : dict of uint32 arrays of shape (n_records, n_columns)
        Truncated hashes, by column or set of code columns; 0 where missing.
    values : dict of float arrays
        The numeric features, the family scores by name, the prior and the day since 1970.
    """

    schema: ClaimSchema
    numbers: np.ndarray
    codes: dict[tuple[str, ...], np.ndarray]
    values: dict[ValueKey, np.ndarray]

    @classmethod
    def from_batch(cls, batch: ScoredBatch, extractor: NumericFeatureExtractor) -> Self:
        schema, signals = extractor.schema, batch.signals
        groups = {name: tuple(g.columns) for g in schema.code_groups for name in g.columns}
        # Being paid or an original is not part of a scheme.
        excluded = (schema.frequency_code, schema.status, schema.original_claim)
        keys = [groups.get(n, (n,)) for n in schema.categorical_columns if n not in excluded]
        codes = {
            key: batch.codes[:, list(map(schema.get_code_index, key))].astype(np.uint32)
            for key in dict.fromkeys(keys)
        }
        features = map(_narrow_values, extractor.transform(batch.numeric_values).T)
        values: dict[ValueKey, np.ndarray] = dict(zip(extractor.features, features, strict=True))
        values |= dict(zip(signals.family_names, signals.family_scores.T.copy(), strict=True))
        values[PRIOR_KEY] = signals.prior_logits
        if schema.start_date in schema.roles.date_columns:
            seconds = batch.numeric_values[:, schema.get_numeric_index(schema.start_date)]
            values[DAY_KEY] = np.floor(seconds / _SECONDS_PER_DAY).astype(np.float32)
        return cls(schema, batch.positions, codes, values)

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """Join the rows of `tables`, which have the same keys, and release their arrays."""
        first = tables[0]
        return cls(
            first.schema,
            np.concatenate([table.numbers for table in tables]),
            {key: np.concatenate([t.codes.pop(key) for t in tables]) for key in [*first.codes]},
            {key: np.concatenate([t.values.pop(key) for t in tables]) for key in [*first.values]},
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: slice | np.ndarray) -> PatternTable:
        return PatternTable(
            self.schema,
            self.numbers[rows],
            {key: codes[rows] for key, codes in self.codes.items()},
            {key: values[rows] for key, values in self.values.items()},
        )

    def find_rows(self, numbers: np.ndarray) -> np.ndarray:
        """Return the rows of those of the record `numbers` that the table has."""
        rows = np.searchsorted(self.numbers, numbers)
        return rows[self.numbers.take(rows, mode="clip") == numbers]

    def select_rows(self, conditions: Iterable[Condition]) -> np.ndarray:
        """Return the rows that meet all of `conditions`."""
        rows = np.arange(len(self))
        for condition in conditions:
            rows = condition.filter_rows(self, rows)
        return rows


class CodeCondition(NamedTuple):
    """One of the columns `key` holds one of `codes`."""

    key: tuple[str, ...]
    codes: tuple[int, ...]

    def match_cells(self, table: PatternTable, rows: np.ndarray) -> np.ndarray:
        cells = table.codes[self.key] if len(rows) == len(table) else table.codes[self.key][rows]
        return np.isin(cells, np.array(self.codes, np.uint32), kind="sort")

    def filter_rows(self, table: PatternTable, rows: np.ndarray) -> np.ndarray:
        """Return those of the ascending, distinct `rows` that meet the condition."""
        return rows[self.match_cells(table, rows).any(axis=1)]


class RangeCondition(NamedTuple):
    """The value `key` is from `low` to `high`, inclusive."""

    key: ValueKey
    low: float
    high: float = np.inf

    def filter_rows(self, table: PatternTable, rows: np.ndarray) -> np.ndarray:
        values = table.values[self.key][rows]
        return rows[(values >= self.low) & (values <= self.high)]


class FindingCondition(NamedTuple):
    """The record is behind the finding with the id `key`, about a value of `column`.

    `kinds` has an element for each of the finding's statements.
    """

    key: str
    column: str
    kinds: tuple[Any, ...]
    record_numbers: np.ndarray

    def has_same_kind(self, other: FindingCondition) -> bool:
        """Whether either finding makes the other's main statement."""
        return self.kinds[0] in other.kinds or other.kinds[0] in self.kinds

    def filter_rows(self, table: PatternTable, rows: np.ndarray) -> np.ndarray:
        finding_rows = np.unique(table.find_rows(self.record_numbers))
        return finding_rows if len(rows) == len(table) else np.intersect1d(rows, finding_rows)


type Condition = CodeCondition | RangeCondition | FindingCondition


def _narrow_values(values: np.ndarray) -> np.ndarray:
    """Round `values` to float32, except for any above `MAX_NARROW_VALUE` in magnitude."""
    is_large = np.abs(values) > MAX_NARROW_VALUE
    narrow_values = np.where(is_large, 0, values).astype(np.float32)
    return np.where(is_large, values, narrow_values) if is_large.any() else narrow_values
