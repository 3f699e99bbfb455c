"""Families of codes that are levels of one service, such as office visits or a DRG's severities."""

from itertools import groupby

import numpy as np

_MIN_LINES = 10
# Levels exclude each other; codes that share more of their visits are separate services.
_MAX_SHARED_VISIT_FRACTION = 0.1
_MIN_PRICE_RATIO = 1.05
_MAX_SEVERITIES = 3


def find_code_families(
    codes: list[str],
    line_counts: np.ndarray,
    prices: np.ndarray,
    shared_visit_counts: dict[tuple[int, int], int],
) -> list[list[int]]:
    """Return the indices in the sorted `codes` of each family, by ascending price.

    `shared_visit_counts` has the number of visits with both codes of a pair, lower index first.
    """
    frequent = np.flatnonzero((line_counts >= _MIN_LINES) & (prices > 0)).tolist()
    drgs = [index for index in frequent if len(codes[index]) <= 3 and codes[index].isdecimal()]
    families = _split_severity_runs(sorted(drgs, key=lambda i: int(codes[i])), codes, prices)
    others = sorted(set(frequent) - set(drgs), key=lambda index: (codes[index][:-1], index))
    for _, stem_indices in groupby(others, lambda index: codes[index][:-1]):
        family: list[int] = []
        for index in sorted(stem_indices, key=lambda index: -line_counts[index]):
            shared = sum(shared_visit_counts.get((min(index, i), max(index, i)), 0) for i in family)
            if shared <= _MAX_SHARED_VISIT_FRACTION * line_counts[index]:
                family.append(index)
        families.append(family)
    ordered = (sorted(family, key=lambda index: prices[index]) for family in families)
    return [f for f in ordered if len(f) > 1 and prices[f[-1]] > _MIN_PRICE_RATIO * prices[f[0]]]


def _split_severity_runs(drgs: list[int], codes: list[str], prices: np.ndarray) -> list[list[int]]:
    """A DRG's severities have consecutive numbers, the most severe and costly first."""
    runs: list[list[int]] = []
    for index in drgs:
        previous = runs[-1][-1] if runs and len(runs[-1]) < _MAX_SEVERITIES else None
        if (
            previous is not None
            and int(codes[index]) == int(codes[previous]) + 1
            and prices[previous] > _MIN_PRICE_RATIO * prices[index]
        ):
            runs[-1].append(index)
        else:
            runs.append([index])
    return runs
