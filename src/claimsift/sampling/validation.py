"""Validation of the arrays that the sampling functions take."""

import numpy as np
from numpy.typing import ArrayLike

from claimsift.errors import InputError


def to_amount_array(values: ArrayLike, name: str) -> np.ndarray:
    """Return `values` as a non-empty vector of finite floats. `name` is the parameter's name."""
    try:
        amounts = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must hold numbers only: {error}.") from None
    if amounts.ndim != 1 or not len(amounts):
        raise InputError(
            f"`{name}` must be a non-empty column of numbers, got shape {amounts.shape}."
        )
    if len(invalid_indices := np.flatnonzero(~np.isfinite(amounts))):
        raise InputError(
            f"`{name}` is missing or infinite for {len(invalid_indices):,} of {len(amounts):,} "
            f"units, first at index {invalid_indices[0]}. Every unit needs an amount."
        )
    return amounts
