"""The results of profiling, which are stored and shown."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.explanations.reason import Reason


class Timeline(NamedTuple):
    """A measure for each month or day (`labels`, in ISO format); None where it is undefined."""

    labels: list[str]
    values: list[float | None]
    peer_values: list[float | None]
    is_marked: list[bool]


@dataclass(frozen=True)
class Finding:
    """One scheme of one entity.

    Attributes
    ----------
    column, value : str
        The entity.
    evidence : float
        The negative decimal logarithm of the chance that an honest entity deviates as much in any
        measure.
    reasons : list of Reason
        The main statement, then those that support it.
    record_numbers, excess_amount
        The lines behind the main statement and behind any that say the same of other lines, and
        the part of their paid amount that is above the baseline.
    timeline : Timeline
        The measure of the main statement.
    partner_values : list of str
        The other providers of a group that shares members.
    """

    column: str
    value: str
    evidence: float
    reasons: list[Reason]
    record_numbers: np.ndarray
    excess_amount: float | None
    timeline: Timeline
    partner_values: list[str]

    @property
    def score(self) -> float:
        """The evidence on the scale of a record's score: 1 less the chance that it stands for."""
        return 1 - 10**-self.evidence

    def list_subjects(self) -> list[tuple[str, ...]]:
        """Return keys that a later finding about the same scheme shares at least one of."""
        subjects = [(self.column, self.value, *get_reason_key(reason)) for reason in self.reasons]
        main_key = get_reason_key(self.reasons[0])
        return subjects + [(self.column, value, *main_key) for value in self.partner_values]


class ColumnProfiles(NamedTuple):
    """The profiles of the values of one entity column.

    Attributes
    ----------
    entities : DataFrame
        A row for each `value`: its `peer_group`, the columns of `summarize_entities`, its
        `evidence` as in `Finding` and that of each topic, in `evidence_<topic>`.
    code_mix, links : DataFrame
        See `summarize_code_mix` and `SharedMemberGraph.get_links`. They are empty for members.
    """

    entities: pl.DataFrame
    code_mix: pl.DataFrame
    links: pl.DataFrame
    findings: list[Finding]


def get_reason_key(reason: Reason) -> tuple[str, ...]:
    """Return what a finding's reason is about. It stays the same as the figures change."""
    return reason.code, *reason.values.get("codes", ())
