"""Selection of the pairs of code groups in which incompatible codes are detectable."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

_MAX_PAIRS = 8
_MAX_GROUPS = 24
# A group's values from this frequency rank on are merged into one.
_MAX_RANK = 200
# A group with at most this many values, such as sex, must be compatible with every code of the
# other group; any other group, with one of them.
_MAX_LOW_CARDINALITY = 12
_MIN_EXCLUSIVITY = 0.002


class CodeGroupSample(NamedTuple):
    """A code group, with the `codes` of its first column for a sample of records."""

    codes: np.ndarray
    column_count: int
    is_attribute: bool
    is_procedure: bool
    is_diagnosis: bool


def select_pairs(groups: list[CodeGroupSample]) -> list[tuple[int, int, float]]:
    """Return (first, second, signal weight) for `groups` whose common values exclude each other.

    Every code of the first group is expected to be compatible with some code of the second.
    """
    by_density = sorted(range(len(groups)), key=lambda i: -np.count_nonzero(groups[i].codes))
    ranks = {index: _rank_by_frequency(groups[index].codes) for index in by_density[:_MAX_GROUPS]}
    cardinalities = {index: int(ranks[index].max()) for index in ranks}
    candidates = []
    for pair in combinations(ranks, 2):
        second, first = sorted(pair, key=cardinalities.__getitem__)
        if groups[first].is_attribute and groups[second].is_attribute:
            continue
        # Any two diagnoses can occur together; that they seldom do is no evidence of abuse.
        if groups[first].is_diagnosis and groups[second].is_diagnosis:
            continue
        is_low_cardinality = cardinalities[second] <= _MAX_LOW_CARDINALITY
        # A procedure that is implausible for the member is stronger evidence than a mismatch of
        # two codes that imply each other.
        weight = 3.0 if groups[first].is_procedure or groups[second].is_procedure else 1.0
        weight *= 3.0 if is_low_cardinality and groups[second].is_attribute else 1.0
        exclusivity = _compute_exclusivity(ranks[first], ranks[second]) * weight**2
        if not is_low_cardinality and groups[first].column_count > groups[second].column_count:
            first, second = second, first
        if exclusivity > _MIN_EXCLUSIVITY:
            candidates.append((exclusivity, first, second, weight))
    return [candidate[1:] for candidate in sorted(candidates, reverse=True)[:_MAX_PAIRS]]


def _rank_by_frequency(codes: np.ndarray) -> np.ndarray:
    """Return 1 for the most frequent code, 2 for the next and so on; 0 for a missing one."""
    values, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
    counts[values == 0] = 0
    ranks = np.minimum(np.argsort(np.argsort(-counts, kind="stable")) + 1, _MAX_RANK)
    return np.where(values == 0, 0, ranks)[inverse]


def _compute_exclusivity(first_ranks: np.ndarray, second_ranks: np.ndarray) -> float:
    """Return the fraction of records that independence predicts in nearly absent combinations."""
    height, width = first_ranks.max() + 1, second_ranks.max() + 1
    joint_counts = np.bincount(first_ranks * width + second_ranks, minlength=height * width)
    observed = joint_counts.reshape(height, width)[1:, 1:]
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / max(int(observed.sum()), 1)
    return float(expected[(expected >= 6) & (observed < expected / 10)].sum() / len(first_ranks))
