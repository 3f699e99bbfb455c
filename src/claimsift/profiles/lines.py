"""Claim lines as integer arrays, sorted so that a provider's visits and lines are contiguous."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from claimsift.profiles.grouping import mark_run_starts, sum_by_cell
from claimsift.schema.claim_schema import ClaimSchema

MISSING = -1
MAX_PERIODS = 36
# Dates in these tails join the first or last period, so that a mistyped year adds no periods.
_DATE_TAIL_FRACTION = 0.002


class EncodedColumn(NamedTuple):
    """Each cell's index in `texts`, or `MISSING`. Several columns give a matrix of indices."""

    indices: np.ndarray
    texts: list[str]


@dataclass(frozen=True)
class ProfileLines:
    """Lines sorted by provider, member, day and procedure. Each array has an element for each.

    A visit is the lines of one provider, member and day. A period is a calendar month; the first
    and last also hold any earlier and later dates. `paid` is 0 and `units` NaN where missing.
    `durations` are the days from the service date to the end date, or 0.
    """

    schema: ClaimSchema
    provider_column: str
    record_numbers: np.ndarray
    providers: EncodedColumn
    members: EncodedColumn
    procedures: EncodedColumn
    modifiers: EncodedColumn
    specialties: EncodedColumn
    days: np.ndarray
    durations: np.ndarray
    units: np.ndarray
    paid: np.ndarray

    def __len__(self) -> int:
        return len(self.days)

    @property
    def provider_count(self) -> int:
        return len(self.providers.texts)

    @cached_property
    def visits(self) -> np.ndarray:
        """The index of each line's visit."""
        return np.cumsum(mark_run_starts(self.relations, self.days)) - 1

    @cached_property
    def visit_rows(self) -> np.ndarray:
        """The first line of each visit."""
        return np.flatnonzero(mark_run_starts(self.visits))

    @cached_property
    def relations(self) -> np.ndarray:
        """The index of each line's pair of provider and member."""
        return np.cumsum(mark_run_starts(self.providers.indices, self.members.indices)) - 1

    @cached_property
    def relation_rows(self) -> np.ndarray:
        """The first line of each pair of provider and member."""
        return np.flatnonzero(mark_run_starts(self.relations))

    @cached_property
    def relation_visit_counts(self) -> np.ndarray:
        return np.bincount(self.relations[self.visit_rows])

    @cached_property
    def months(self) -> np.ndarray:
        """The month of each period."""
        tails = [_DATE_TAIL_FRACTION, 1 - _DATE_TAIL_FRACTION]
        dates = np.quantile(self.days, tails, method="nearest").astype("M8[D]")
        first, last = dates.astype("M8[M]").astype(np.int64)
        return np.arange(max(first, last - MAX_PERIODS + 1), last + 1).astype("M8[M]")

    @cached_property
    def periods(self) -> np.ndarray:
        """The index of each line's period."""
        starts = self.months.astype("M8[D]").astype(np.int64)
        period_by_day = np.searchsorted(starts, np.arange(starts[0], starts[-1] + 1), "right") - 1
        return period_by_day.astype(np.int8).take(self.days - starts[0], mode="clip")

    @cached_property
    def monthly_visit_counts(self) -> np.ndarray:
        """The visit counts, of shape (provider_count, period_count)."""
        rows, shape = self.visit_rows, (self.provider_count, len(self.months))
        return sum_by_cell(self.providers.indices[rows], self.periods[rows], shape)

    @cached_property
    def visit_counts(self) -> np.ndarray:
        return self.monthly_visit_counts.sum(axis=1)

    @cached_property
    def member_counts(self) -> np.ndarray:
        return self.sum_by_provider(None, self.relation_rows)

    @cached_property
    def provider_starts(self) -> np.ndarray:
        """The first line of each provider, followed by the line count."""
        return np.searchsorted(self.providers.indices, np.arange(self.provider_count + 1))

    def get_provider_rows(self, provider: int) -> np.ndarray:
        return np.arange(*self.provider_starts[provider : provider + 2])

    def sum_by_provider(
        self, values: np.ndarray | None, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Sum `values` (default: 1), which belong to the lines `rows`, for each provider."""
        return np.bincount(self.providers.indices[rows], values, self.provider_count)
