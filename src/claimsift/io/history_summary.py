"""Statistics of a sample of a workspace's records, with which later records are compared."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.parsing.letter_case import CaseRule
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.claim_schema_inference import infer_claim_schema
from claimsift.schema.roles import Roles

# A column with fewer values is not compared.
MIN_VALUES = 30
_MAX_LAG_SPREAD_DAYS = 180


class NumberSummary(NamedTuple):
    """The `quartiles` of a column's nonzero magnitudes, and the share that have a fraction."""

    quartiles: np.ndarray
    fractional_share: float


def get_magnitudes(numbers: np.ndarray) -> np.ndarray:
    """Return the absolute values of the finite, nonzero `numbers`."""
    return np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])


def summarize_magnitudes(magnitudes: np.ndarray) -> NumberSummary:
    # `np.quantile` takes ten times as long on a small request.
    indices = np.arange(count := len(magnitudes))
    quartiles = np.interp(np.array([0.25, 0.5, 0.75]) * (count - 1), indices, np.sort(magnitudes))
    return NumberSummary(quartiles, np.count_nonzero(magnitudes % 1) / count)


class HistorySummary:
    """Computes each statistic of the typed stored records in `frame` once, on first use."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self.value_counts = {cells.name: cells.count() for cells in frame}
        self.summarize_numbers = cache(self._summarize_numbers)
        self.hash_codes = cache(self._hash_codes)
        self.compute_lag_range = cache(self._compute_lag_range)
        self._schema: ClaimSchema | None = None

    def has_values(self, name: str) -> bool:
        return self.value_counts.get(name, 0) >= MIN_VALUES

    def infer_schema(self, roles: Roles) -> ClaimSchema:
        if self._schema is None:
            records = to_records(self.frame, roles)
            self._schema = infer_claim_schema(roles, records.numeric_values, records.codes)
        return self._schema

    def _summarize_numbers(self, name: str) -> NumberSummary | None:
        magnitudes = get_magnitudes(self.frame[name].to_numpy())
        return summarize_magnitudes(magnitudes) if len(magnitudes) >= MIN_VALUES else None

    def _hash_codes(self, name: str, case_rule: CaseRule, min_bytes: int = 0) -> np.ndarray:
        """Return the distinct hashes, ascending, of the codes that have at least `min_bytes`."""
        codes = self.frame[name].drop_nulls().unique()
        return np.unique(hash_column(codes.filter(codes.str.len_bytes() >= min_bytes), case_rule))

    def _compute_lag_range(self, name: str, time_name: str) -> tuple[float, float] | None:
        """Return the usual range of the days from the time to the date `name`, if it is narrow."""
        dates = self.frame.select(name, time_name).drop_nulls()
        # A date with few values, such as the end of the plan year, does not follow the time.
        if len(dates) < MIN_VALUES or dates[name].n_unique() < MIN_VALUES // 3:
            return None
        lags = (dates[name] - dates[time_name]).dt.total_seconds().to_numpy() / SECONDS_PER_DAY
        low, high = np.quantile(lags, [0.05, 0.95])
        return (low, high) if high - low < _MAX_LAG_SPREAD_DAYS else None
