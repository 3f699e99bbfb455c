"""The minimum amount below which no record is flagged."""

from math import isfinite
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from claimsift.errors import InputError
from claimsift.schema.claim_schema import ClaimSchema

_NO_ROWS = np.zeros(0, np.intp)


class MinimumAmount(NamedTuple):
    """`column_index` is that of the paid amount among a record's numeric values."""

    amount: float | None = None
    column_index: int | None = None

    @classmethod
    def from_schema(cls, amount: float | None, schema: ClaimSchema) -> Self:
        column = schema.paid_amount
        return cls(amount, None if column is None else schema.roles.column_indices[column])

    def find_excluded_rows(self, numeric_values: np.ndarray) -> np.ndarray:
        """Return the rows whose absolute amount is below the minimum. A missing amount is not."""
        if not self.amount or self.column_index is None:
            return _NO_ROWS
        return np.flatnonzero(np.abs(numeric_values[:, self.column_index]) < self.amount)

    def mask_logits(self, logits: np.ndarray, numeric_values: np.ndarray) -> np.ndarray:
        """Return a float64 copy of `logits` with minus infinity in the excluded rows.

        A threshold that is calibrated on it gives the whole budget to the other rows.
        """
        masked = logits.astype(np.float64)
        masked[self.find_excluded_rows(numeric_values)] = -np.inf
        return masked


def check_min_amount(amount: object) -> None:
    if not (amount is None or (isinstance(amount, Real) and isfinite(amount) and not amount < 0)):
        raise InputError(f"The minimum amount must be a finite number from 0, got {amount!r}.")
