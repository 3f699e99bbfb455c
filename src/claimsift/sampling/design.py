"""Sample designs: the strata of a frame, the sample size of each, and the expected precision.

Planning assumes that each unit is wholly overpaid with probability `error_rate`, and otherwise
correct. For a given mean, no other overpayment between 0 and the paid amount varies more.
"""

import bisect
import math
from enum import StrEnum
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from claimsift.errors import InputError
from claimsift.sampling.estimation import CONFIDENCE
from claimsift.sampling.validation import to_amount_array

MIN_SAMPLE_SIZE = 30
MIN_STRATUM_SAMPLE_SIZE = 15
MAX_RANDOM_STRATA = 4
DEFAULT_PRECISION = 0.1
DEFAULT_ERROR_RATE = 0.5


class SamplingMethod(StrEnum):
    SIMPLE = "simple"
    STRATIFIED = "stratified"


class Stratum(NamedTuple):
    """The units of a frame with a paid amount from `min_amount` to `max_amount`, inclusive."""

    number: int  # from 1, by ascending amount
    min_amount: float
    max_amount: float
    paid_total: float
    population_size: int
    sample_size: int  # equals `population_size` in a take-all stratum


def plan_strata(amounts: ArrayLike, sample_size: int, method: str) -> list[Stratum]:
    """Return the strata of a sample of `sample_size` from a frame with paid `amounts`."""
    sorted_amounts = _sort_frame_amounts(amounts)
    min_size, max_size = min(MIN_SAMPLE_SIZE, len(sorted_amounts)), len(sorted_amounts)
    if not isinstance(sample_size, int | np.integer) or not min_size <= sample_size <= max_size:
        raise InputError(
            f"The sample size must be from {min_size:,} to {max_size:,}, the size of the frame, "
            f"got {sample_size!r}."
        )
    groups, sizes = _design_sample(sorted_amounts, int(sample_size), _parse_method(method))
    return [
        Stratum(number, group[0].item(), group[-1].item(), sum_amounts(group), len(group), size)
        for number, (group, size) in enumerate(zip(groups, sizes, strict=True), start=1)
    ]


def suggest_sample_size(
    amounts: ArrayLike,
    *,
    method: str = SamplingMethod.SIMPLE,
    precision: float = DEFAULT_PRECISION,
    error_rate: float = DEFAULT_ERROR_RATE,
) -> int:
    """Return the sample size at which the expected precision reaches `precision`.

    `amounts` is the paid amount of each unit of the frame. `precision` is the distance from the
    point estimate down to the lower limit, as a share of the point estimate. `error_rate` is the
    expected share of overpaid units.
    """
    for name, value in ("precision", precision), ("error rate", error_rate):
        if not 0 < value < 1:
            raise InputError(f"The {name} must be above 0 and below 1, got {value!r}.")
    sorted_amounts, method = _sort_frame_amounts(amounts), _parse_method(method)
    max_error = precision * error_rate * sorted_amounts.sum() / NormalDist().inv_cdf(CONFIDENCE)

    def is_precise_enough(sample_size: int) -> bool:
        groups, sizes = _design_sample(sorted_amounts, sample_size, method)
        variance = sum(
            len(group) * (len(group) / size - 1) * _predict_variance(group, error_rate)
            for group, size in zip(groups, sizes, strict=True)
        )
        return math.sqrt(variance) <= max_error

    candidates = range(min(MIN_SAMPLE_SIZE, len(sorted_amounts)), len(sorted_amounts) + 1)
    return candidates[bisect.bisect_left(candidates, True, key=is_precise_enough)]


def sum_amounts(amounts: np.ndarray) -> float:
    """Return the sum of `amounts` in whole cents, which does not depend on their order."""
    return round(math.fsum(amounts), 2)


def _parse_method(method: str) -> SamplingMethod:
    if method not in SamplingMethod:
        raise InputError(f"The sampling method is simple or stratified, got {method!r}.")
    return SamplingMethod(method)


def _sort_frame_amounts(amounts: ArrayLike) -> np.ndarray:
    sorted_amounts = np.sort(to_amount_array(amounts, "amounts"))
    if sorted_amounts[0] <= 0:
        raise InputError(
            f"A frame holds paid units only, so `amounts` must be above 0, got {sorted_amounts[0]}."
        )
    return sorted_amounts


def _design_sample(
    sorted_amounts: np.ndarray, sample_size: int, method: SamplingMethod
) -> tuple[list[np.ndarray], list[int]]:
    """Return the amounts of each stratum, and its sample size."""
    if method == SamplingMethod.SIMPLE or sample_size == len(sorted_amounts):
        return [sorted_amounts], [sample_size]
    take_all_count = _count_take_all_units(sorted_amounts, sample_size)
    remainder, take_all = np.split(sorted_amounts, [len(sorted_amounts) - take_all_count])
    random_size = sample_size - take_all_count
    stratum_count = min(random_size // MIN_STRATUM_SAMPLE_SIZE, MAX_RANDOM_STRATA)
    groups = _split_by_paid_total(remainder, stratum_count)
    sizes = _allocate_sample(groups, random_size)
    return ([*groups, take_all], [*sizes, take_all_count]) if take_all_count else (groups, sizes)


def _count_take_all_units(sorted_amounts: np.ndarray, sample_size: int) -> int:
    """Count the largest units that a sample proportional to amount would be certain to draw."""
    max_count = sample_size - MIN_STRATUM_SAMPLE_SIZE
    amounts = sorted_amounts[::-1][:max_count]
    remaining_totals = np.cumsum(sorted_amounts)[::-1][:max_count]
    is_certain = amounts * (sample_size - np.arange(max_count)) >= remaining_totals
    count = np.logical_and.accumulate(is_certain).sum()
    # Equal amounts stay in one stratum.
    return int((amounts > sorted_amounts[-count - 1]).sum())


def _split_by_paid_total(sorted_amounts: np.ndarray, stratum_count: int) -> list[np.ndarray]:
    """Split into at most `stratum_count` groups of about equal total, keeping ties together."""
    totals = np.cumsum(sorted_amounts)
    boundaries = np.flatnonzero(np.diff(sorted_amounts)) + 1
    if not len(boundaries):
        return [sorted_amounts]
    targets = totals[-1] * np.arange(1, stratum_count) / stratum_count
    nearest = np.abs(totals[boundaries - 1] - targets[:, None]).argmin(axis=1)
    return np.split(sorted_amounts, np.unique(boundaries[nearest]))


def _allocate_sample(groups: list[np.ndarray], sample_size: int) -> list[int]:
    """Return the Neyman allocation, within the minimum and the population of each stratum.

    Each further unit goes to the stratum whose variance it reduces most, which is the exact
    optimum in whole numbers.
    """
    sizes = np.array([min(len(group), MIN_STRATUM_SAMPLE_SIZE) for group in groups])
    reductions = []
    for group, size in zip(groups, sizes, strict=True):
        counts = np.arange(size, min(len(group), sample_size))
        weight = len(group) ** 2 * _predict_variance(group, DEFAULT_ERROR_RATE)
        reductions.append(weight / counts / (counts + 1))
    stratum_indices = np.repeat(np.arange(len(groups)), [len(values) for values in reductions])
    selected = np.argsort(-np.concatenate(reductions), stable=True)[: sample_size - sizes.sum()]
    return (sizes + np.bincount(stratum_indices[selected], minlength=len(groups))).tolist()


def _predict_variance(amounts: np.ndarray, error_rate: float) -> float:
    """Return the expected variance of the overpayments of units with paid `amounts`."""
    return float(error_rate * np.mean(amounts**2) - (error_rate * amounts.mean()) ** 2)
