"""The mean-per-unit estimate of a total overpayment, as OIG's RAT-STATS computes it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import stdtrit

from claimsift.errors import InputError
from claimsift.runtime.pandas_alignment import align_rows
from claimsift.sampling.validation import to_amount_array

CONFIDENCE = 0.9  # one-sided


@dataclass(frozen=True)
class StratumEstimate:
    label: Hashable  # None in a simple sample
    population_size: int
    sample_size: int
    mean: float
    standard_deviation: float

    @property
    def point_estimate(self) -> float:
        return self.population_size * self.mean

    @property
    def standard_error(self) -> float:
        unsampled_count = self.population_size - self.sample_size
        return self.standard_deviation * math.sqrt(
            self.population_size * unsampled_count / self.sample_size
        )


@dataclass(frozen=True)
class OverpaymentEstimate:
    """A population's total overpayment, in the currency of the sampled amounts.

    `lower_limit`, the one-sided 90% confidence limit, is
    `point_estimate - critical_value * standard_error`. It is not clipped, so it can be negative.
    """

    point_estimate: float
    standard_error: float
    lower_limit: float
    critical_value: float
    strata: tuple[StratumEstimate, ...]


def estimate_overpayment(
    overpayments: ArrayLike,
    population_size: int | Mapping[Any, int] | ArrayLike,
    *,
    strata: Iterable[Hashable] | None = None,
) -> OverpaymentEstimate:
    """Estimate a population's total overpayment from a random sample of its units.

    The limit uses Student's t for a simple sample and the normal quantile for a stratified one.
    It is too high more often than 1 time in 10 if nearly every unit is wholly overpaid.

    Parameters
    ----------
    overpayments : list, NumPy array, or pandas or Polars series of shape (sample_size,)
        The overpayment of every sampled unit: 0 if it was correct, negative if underpaid.
    population_size : int, or mapping
        The number of units that the sample was drawn from. With `strata`, a mapping from each
        label to the size of its stratum, or a column with that size for each sampled unit.
    strata : list, array or series of shape (sample_size,), optional
        The label of each sampled unit's stratum. pandas Series are matched by index label.

    Examples
    --------
    >>> estimate = estimate_overpayment([0, 40, 80, 120], population_size=100)
    >>> estimate.point_estimate, round(estimate.lower_limit)
    (6000.0, 1857)
    """
    amounts = to_amount_array(overpayments, "overpayments")
    if strata is None:
        estimates = [_estimate_stratum(None, amounts, population_size)]
        critical_value = float(stdtrit(max(len(amounts) - 1, 1), CONFIDENCE))
    else:
        labels = np.asarray(align_rows(strata, overpayments), object)
        sizes: Any = population_size
        if np.shape(sizes) == amounts.shape:
            sizes = align_rows(sizes, overpayments)
        estimates = _estimate_strata(amounts, labels, sizes)
        critical_value = NormalDist().inv_cdf(CONFIDENCE)
    total = math.fsum(estimate.point_estimate for estimate in estimates)
    standard_error = math.hypot(*(estimate.standard_error for estimate in estimates))
    lower_limit = total - critical_value * standard_error
    return OverpaymentEstimate(total, standard_error, lower_limit, critical_value, tuple(estimates))


def _estimate_strata(
    amounts: np.ndarray, labels: np.ndarray, population_size: Any
) -> list[StratumEstimate]:
    if labels.shape != amounts.shape:
        raise InputError(
            f"`strata` must have a label for each of the {len(amounts):,} overpayments, "
            f"got shape {labels.shape}."
        )
    sizes = _map_population_sizes(population_size, labels)
    indices = defaultdict(list)
    for index, label in enumerate(labels):
        if label not in sizes:
            raise InputError(
                f"`population_size` has no size for the stratum {label!r} at index {index}. "
                f"Its labels are {list(sizes)}."
            )
        indices[label].append(index)
    return [
        _estimate_stratum(label, amounts[indices[label]], size)
        for label, size in sizes.items()
        if indices[label] or size != 0
    ]


def _map_population_sizes(population_size: Any, labels: np.ndarray) -> dict[Hashable, Any]:
    if np.shape(population_size) == labels.shape:
        sizes: dict[Hashable, Any] = {}
        for label, size in zip(labels, population_size, strict=True):
            if sizes.setdefault(label, size) != size:
                raise InputError(
                    f"`population_size` is both {sizes[label]} and {size} for stratum {label!r}."
                )
        return sizes
    if not hasattr(population_size, "items"):
        raise InputError(
            "With `strata`, `population_size` must map each label to the size of its stratum, "
            f"such as {{'low': 900, 'high': 100}}, got {population_size!r}."
        )
    return dict(population_size.items())


def _estimate_stratum(label: Hashable, amounts: np.ndarray, size: Any) -> StratumEstimate:
    subject = "the sample" if label is None else f"the stratum {label!r}"
    if not isinstance(size, Real) or size % 1 or size < len(amounts):
        advice = " A size for each stratum needs `strata`." if isinstance(size, Mapping) else ""
        raise InputError(
            f"`population_size` must be a whole number of at least {len(amounts):,}, the number of "
            f"overpayments in {subject}, got {size!r}.{advice}"
        )
    if len(amounts) < min(2, float(size)):
        raise InputError(
            f"A standard error needs at least 2 overpayments in {subject}, got {len(amounts)}."
        )
    deviation = float(amounts.std(ddof=1)) if len(amounts) > 1 else 0.0
    mean = math.fsum(amounts) / len(amounts)
    return StratumEstimate(label, int(float(size)), len(amounts), mean, deviation)
