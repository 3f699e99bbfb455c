"""Validation of the forest's hyperparameters and array arguments."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from claimsift.errors import InputError

MAX_WEIGHT = 1e15  # keeps counts far from overflow
_MAX_SAMPLES = 2**16  # leaf indices have 16 bits
_MAX_SEED = 2**32 - 1


def _is_integer(value: Any, minimum: float = 1, maximum: float = math.inf) -> bool:
    return isinstance(value, Integral) and minimum <= int(value) <= maximum


def _is_optional_count(value: Any) -> bool:
    return value is None or _is_integer(value)


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) <= 1


# For each hyperparameter, a description of its valid values and the predicate that tests them.
_CONSTRAINTS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "n_estimators": ("an integer of at least 1", _is_integer),
    "max_samples": (
        f"an integer from 1 to {_MAX_SAMPLES:,}",
        lambda value: _is_integer(value, maximum=_MAX_SAMPLES),
    ),
    "max_depth": (
        'an integer of at least 1, "auto" or None',
        lambda value: value == "auto" if isinstance(value, str) else _is_optional_count(value),
    ),
    "half_life": (
        "a finite number of at least 1, or None",
        lambda value: value is None or (isinstance(value, Real) and 1 <= float(value) < math.inf),
    ),
    "regrow_every": ("an integer of at least 1, or None", _is_optional_count),
    "regrow_trees": ("an integer of at least 1", _is_integer),
    "threshold": ("a number from 0 to 1", _is_fraction),
    "undecided_band": ("a number from 0 to 1", _is_fraction),
    "flagged_weight": ("a number from 0 to 1", _is_fraction),
    "add_first": ("a boolean", lambda value: isinstance(value, bool | np.bool_)),
    "n_jobs": ("an integer or None", lambda value: isinstance(value, Integral | None)),
    "random_state": (
        f"an integer from 0 to {_MAX_SEED:,}, a RandomState or None",
        lambda value: (
            isinstance(value, np.random.RandomState | None) or _is_integer(value, 0, _MAX_SEED)
        ),
    ),
}


def validate_params(params: Mapping[str, Any]) -> None:
    """Raise InputError for the first invalid hyperparameter. A subclass's additions are ignored."""
    for name, (expected, is_valid) in _CONSTRAINTS.items():
        if name in params and not is_valid(params[name]):
            raise InputError(f"`{name}` must be {expected}, got {params[name]!r}.")


def as_kernel_rows(X: np.ndarray, n_columns: int) -> np.ndarray:
    """Return `X` C-ordered, float64 and read-only: any other type would compile kernels again."""
    X = np.ascontiguousarray(X, np.float64)
    if X.shape[1:] != (n_columns,):
        raise InputError(f"`X` must have {n_columns} columns, got shape {X.shape}.")
    X = X.view()
    X.setflags(write=False)
    return X


def broadcast_to_rows(
    values: ArrayLike, n_rows: int, name: str, minimum: float = 0.0
) -> np.ndarray:
    """Validate the argument called `name`, and return it as a new float64 array of `n_rows`."""
    array = np.array(values, np.float64)
    if array.shape not in ((), (n_rows,)):
        raise InputError(f"`{name}` must be a scalar or have shape ({n_rows},), got {array.shape}.")
    is_valid = (array >= minimum) & (array <= MAX_WEIGHT)
    if not is_valid.all():
        raise InputError(
            f"`{name}` must be between {minimum:g} and {MAX_WEIGHT:g}, got {array[~is_valid][0]:g}."
        )
    return array if array.ndim else np.full(n_rows, array)
