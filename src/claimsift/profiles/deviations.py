"""What every test of a profile returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.profiles._kernels import find_elevated_windows
from claimsift.profiles.lines import ProfileLines
from claimsift.profiles.results import Timeline

PROFILE_FAMILY = "profile"


@dataclass(frozen=True)
class Deviation:
    """One statement about one entity.

    Attributes
    ----------
    rows : ndarray
        The lines behind it, as indices in the `ProfileLines`.
    excess_amount : float or None
        The part of their paid amount that is above the peers or the entity's own past.
    is_specific : bool
        False if it is about the entity's lines in general, and so may just follow from another.
    partners : sequence of int
        The other entities that it is equally about.
    """

    reason: Reason
    rows: np.ndarray
    excess_amount: float | None
    timeline: Timeline
    is_specific: bool = True
    partners: Sequence[int] = ()


class EvidenceSet(NamedTuple):
    """The entity and calibrated evidence of each test of one kind.

    `describe(index)` returns the deviation of one test, or None if it is too small to matter.
    """

    topic: str
    entities: np.ndarray
    evidence: np.ndarray
    describe: Callable[[int], Deviation | None]


def count_by_month(lines: ProfileLines, rows: np.ndarray) -> Timeline:
    """Return a timeline of the number of `rows`, marking any months with a multiple of the rest."""
    counts = np.bincount(lines.periods[rows], minlength=len(lines.months)).astype(float)
    (window,) = find_elevated_windows(
        counts[None] / np.sqrt(counts.mean()), np.ones((1, len(counts)))
    )
    is_marked = np.zeros(len(counts), bool)
    is_marked[slice(*window)] = True
    if is_marked.any() and counts[is_marked].mean() < 3 * (counts[~is_marked].mean() + 1):
        is_marked[:] = False
    labels = lines.months.astype(str).tolist()
    return Timeline(labels, to_optional_floats(counts), [None] * len(labels), is_marked.tolist())


def name_window(lines: ProfileLines, is_inside: np.ndarray) -> dict[str, str | None]:
    """Return the first and last month of a run of periods; None where it reaches an end."""
    months = lines.months[is_inside].astype(str).tolist()
    return {
        "first_month": None if is_inside[0] else months[0],
        "last_month": None if is_inside[-1] else months[-1],
    }


def round_amount(lines: ProfileLines, amount: float) -> float | None:
    """Return `amount` in whole cents and at least 0, or None if `lines` have no paid amounts."""
    return round(max(float(amount), 0), 2) if lines.schema.paid_amount else None


def to_optional_floats(values: np.ndarray) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.round(6).tolist()]
