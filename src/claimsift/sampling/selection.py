"""Drawing a sample that anyone can reproduce from the frame, the seed and the strata."""

import hashlib
import heapq
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from claimsift.sampling.design import SamplingMethod, Stratum, plan_strata

# Names the algorithm of `compute_selection_key`, for stored samples.
SELECTION_ALGORITHM = "sha256-1"


class Sample(NamedTuple):
    indices: np.ndarray  # the frame index of each sampled unit, by ascending selection key
    strata: list[Stratum]  # a simple sample has one
    stratum_numbers: np.ndarray  # the stratum of each unit of the frame

    @property
    def population_sizes(self) -> dict[int, int]:
        return {stratum.number: stratum.population_size for stratum in self.strata}


def draw_sample(
    amounts: ArrayLike, sample_size: int, *, seed: int, method: str = SamplingMethod.SIMPLE
) -> Sample:
    """Draw `sample_size` units without replacement from a frame with paid `amounts`.

    The units of a stratum with the lowest selection keys are drawn, so the order of `amounts`
    is part of the frame. `method` is `simple` or `stratified`.
    """
    strata = plan_strata(amounts, sample_size, method)
    stratum_numbers = assign_strata(amounts, strata)
    get_key = partial(compute_selection_key, seed)
    positions = [
        position
        for stratum in strata
        for position in heapq.nsmallest(
            stratum.sample_size,
            (np.flatnonzero(stratum_numbers == stratum.number) + 1).tolist(),
            key=get_key,
        )
    ]
    return Sample(np.array(sorted(positions, key=get_key)) - 1, strata, stratum_numbers)


def assign_strata(amounts: ArrayLike, strata: list[Stratum]) -> np.ndarray:
    """Return the number of the stratum that holds each of `amounts`."""
    max_amounts = [stratum.max_amount for stratum in strata]
    return np.searchsorted(max_amounts, np.asarray(amounts, np.float64)) + 1


def compute_selection_key(seed: int, position: int) -> str:
    """Return the SHA-256 of the text `seed:position` in hexadecimal. Positions count from 1."""
    return hashlib.sha256(f"{seed}:{position}".encode()).hexdigest()
