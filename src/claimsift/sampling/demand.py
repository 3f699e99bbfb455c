"""The amount to demand: the lower limit, within the bounds that the sample itself sets."""

import bisect
import functools
import math
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.stats import hypergeom

from claimsift.sampling.design import sum_amounts
from claimsift.sampling.estimation import CONFIDENCE, OverpaymentEstimate

# With fewer correct units in a sample, its standard error is not trusted on its own.
MIN_CORRECT_UNITS = 10


class DemandBasis(StrEnum):
    LOWER_LIMIT = "lower_limit"
    ERROR_RATE_LIMIT = "error_rate_limit"
    PAID_AMOUNT = "paid_amount"
    SAMPLE_TOTAL = "sample_total"
    NO_OVERPAYMENT = "no_overpayment"


_EXPLANATIONS = {
    DemandBasis.LOWER_LIMIT: "This is the one-sided 90% lower limit.",
    DemandBasis.ERROR_RATE_LIMIT: (
        f"Fewer than {MIN_CORRECT_UNITS} sampled claims were correct, so the usual lower limit may "
        "be too high. This is the estimate at the exact 90% lower limit of the error rate."
    ),
    DemandBasis.PAID_AMOUNT: (
        "The lower limit exceeds what can be owed. This is the overpayment found in the sample, "
        "plus all that was paid for the other claims."
    ),
    DemandBasis.SAMPLE_TOTAL: (
        "The lower limit does not exceed the overpayment found in the sample, so this is that "
        "overpayment alone, with no extrapolation."
    ),
    DemandBasis.NO_OVERPAYMENT: "The sample shows no net overpayment.",
}


class Demand(NamedTuple):
    amount: float
    basis: DemandBasis

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self.basis]


def compute_demand(
    estimate: OverpaymentEstimate,
    overpayments: ArrayLike,
    unsampled_paid_total: float,
    strata: ArrayLike | None = None,
) -> Demand:
    """Return the amount that `estimate` supports, from 0 to the paid total of the frame.

    `overpayments` and `strata` are the arguments that gave `estimate`. `unsampled_paid_total` is
    the paid amount of the frame's units outside the sample.
    """
    amounts = np.asarray(overpayments, np.float64)
    sample_total = sum_amounts(amounts)
    limit, basis = min(
        (estimate.lower_limit, DemandBasis.LOWER_LIMIT),
        (compute_error_rate_limit(estimate, amounts, strata), DemandBasis.ERROR_RATE_LIMIT),
        (sample_total + unsampled_paid_total, DemandBasis.PAID_AMOUNT),
        key=lambda candidate: round(candidate[0], 2),
    )
    if (limit := round(limit, 2)) > max(sample_total, 0):
        return Demand(limit, basis)
    if sample_total > 0:
        return Demand(sample_total, DemandBasis.SAMPLE_TOTAL)
    return Demand(0.0, DemandBasis.NO_OVERPAYMENT)


def compute_error_rate_limit(
    estimate: OverpaymentEstimate, overpayments: np.ndarray, strata: ArrayLike | None
) -> float:
    """Return the estimate scaled to the hypergeometric lower limit of the overpaid unit count.

    Take-all strata are not scaled. The result is infinite if the sample has enough correct units.
    """
    random_strata = [s for s in estimate.strata if s.sample_size < s.population_size]
    if strata is not None:
        overpayments = overpayments[np.isin(strata, np.array([s.label for s in random_strata]))]
    sample_size, error_count = len(overpayments), int((overpayments > 0).sum())
    if not random_strata or not error_count or sample_size - error_count >= MIN_CORRECT_UNITS:
        return math.inf
    population_size = sum(stratum.population_size for stratum in random_strata)
    min_error_count = _find_min_error_count(population_size, sample_size, error_count)
    factor = (min_error_count / population_size) / (error_count / sample_size)
    random_total = sum(stratum.point_estimate for stratum in random_strata)
    return estimate.point_estimate - (1 - factor) * random_total


@functools.lru_cache
def _find_min_error_count(population_size: int, sample_size: int, error_count: int) -> int:
    """Return the lower confidence limit of the number of overpaid units in the population."""
    return bisect.bisect_right(
        range(population_size + 1),
        1 - CONFIDENCE,
        key=lambda count: hypergeom.sf(error_count - 1, population_size, count, sample_size),
    )
