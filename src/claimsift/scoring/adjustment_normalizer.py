"""Keeping a claim's life cycle out of its score: being an adjustment is not evidence."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from claimsift.records.adjustments import (
    REPLACEMENTS,
    Adjustment,
    classify_records,
    is_paid_by_claim,
)
from claimsift.records.records import Records
from claimsift.runtime.jit import jit_no_alloc
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.serialization.state import State

# The amount of a void that states none. It is negative, but rounds to 0 cents.
_MIN_VOID_AMOUNT = 0.001


@dataclass(frozen=True)
class AdjustmentNormalizer:
    """Rewrites the values that signals read, so that every layout marks adjustments alike.

    A void gets a negative amount, as a reversal has. The life cycle's own columns become missing.
    An adjustment is paid later than its original, so its paid date becomes a typical one:
    `payment_delay` seconds after its service.
    """

    schema: ClaimSchema
    payment_delay: float

    @classmethod
    def fit(cls, sample: Records, schema: ClaimSchema) -> Self | None:
        """Return None for a table that is not about claims."""
        if not schema.has_life_cycle:
            return None
        delays = np.empty(0)
        if schema.paid_date and schema.start_date:
            paid, start = map(schema.get_numeric_index, (schema.paid_date, schema.start_date))
            values = sample.numeric_values[classify_records(sample, schema) == Adjustment.NONE]
            delays = values[:, paid] - values[:, start]
        delays = delays[np.isfinite(delays)]
        return cls(schema, float(np.quantile(delays, 0.5, method="lower")) if len(delays) else 0.0)

    def normalize_records(self, records: Records) -> Records:
        if not self._has_marks or records.adjustments is not None:
            return records
        schema, kinds = self.schema, classify_records(records, self.schema)
        values, codes = records.numeric_values.copy(), records.codes.copy()
        for name in self._columns:
            if name in schema.roles.numeric_columns:
                values[:, schema.get_numeric_index(name)] = np.nan
            elif name in schema.categorical_columns:
                codes[:, schema.get_code_index(name)] = 0
        if np.count_nonzero(kinds):
            self._normalize_values(values, kinds)
        return records.replace_values(values, codes, kinds)

    def find_cancellations(self, records: Records) -> np.ndarray:
        """Return the indices of the voids and reversals among normalized `records`."""
        if (paid_amount := self.schema.paid_amount) is not None:
            rows = np.empty(len(values := records.numeric_values), np.int64)
            count = _find_negative_rows(values, records.roles.column_indices[paid_amount], rows)
            return rows[:count]
        kinds = np.zeros(0) if records.adjustments is None else records.adjustments
        return np.flatnonzero(kinds >= Adjustment.REVERSAL)

    def to_state(self) -> State:
        return {"payment_delay": self.payment_delay}

    @classmethod
    def from_state(cls, state: State, schema: ClaimSchema) -> Self:
        return cls(schema, state["payment_delay"])

    @cached_property
    def _has_marks(self) -> bool:
        """Whether anything but a negative amount can mark an adjustment."""
        return bool(self._columns) or is_paid_by_claim(self.schema)

    @cached_property
    def _columns(self) -> list[str]:
        schema = self.schema
        return list(filter(None, (schema.frequency_code, schema.status, schema.original_claim)))

    def _normalize_values(self, values: np.ndarray, kinds: np.ndarray) -> None:
        schema, is_cancellation = self.schema, kinds >= Adjustment.REVERSAL
        if schema.paid_amount:
            amounts = values[:, schema.get_numeric_index(schema.paid_amount)]
            amounts[is_cancellation] = -np.fmax(np.abs(amounts[is_cancellation]), _MIN_VOID_AMOUNT)
        if schema.paid_date and schema.start_date:
            paid, start = map(schema.get_numeric_index, (schema.paid_date, schema.start_date))
            rows = (is_cancellation | np.isin(kinds, REPLACEMENTS)) & ~np.isnan(values[:, paid])
            values[rows, paid] = values[rows, start] + self.payment_delay


@jit_no_alloc
def _find_negative_rows(values: np.ndarray, column: int, rows: np.ndarray) -> int:
    """Fill the start of `rows` and return the count. For one record, NumPy takes thrice as long."""
    count = 0
    for row in range(len(values)):
        if values[row, column] < 0:
            rows[count] = row
            count += 1
    return count
