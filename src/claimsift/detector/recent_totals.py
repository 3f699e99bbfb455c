"""Counting a claim's repeated total once where its lines come in several calls."""

from typing import Self

import numpy as np

from claimsift.records import counted_totals
from claimsift.records.counted_totals import LINE_DTYPE
from claimsift.records.records import Records
from claimsift.schema.claim_schema import ClaimSchema

_MAX_CLAIMS = 50_000


class RecentTotals:
    """The hashes of the latest lines that count a total. A workspace has its store instead."""

    def __init__(self) -> None:
        self._lines = np.empty(0, LINE_DTYPE)

    def mark_records(self, records: Records, schema: ClaimSchema, learn: bool) -> Records:
        """Return `records` with 0 for each total that an earlier line has counted."""
        if not (len(records) and counted_totals.has_unnumbered_totals(schema.roles)):
            return records
        lines = counted_totals.hash_lines(records, schema)
        earlier = self._lines[np.isin(self._lines["total"], lines["total"])]
        is_counted = counted_totals.find_counted_rows(lines, earlier)
        if learn:
            counting = lines[(lines["total"] != 0) & ~is_counted]
            self._lines = np.concatenate([self._lines, counting])[-_MAX_CLAIMS:]
        return counted_totals.mark_repeated_totals(records, is_counted)

    def to_state(self) -> np.ndarray:
        return self._lines.view(np.uint64)

    @classmethod
    def from_state(cls, state: np.ndarray) -> Self:
        totals = cls()
        totals._lines = state.view(LINE_DTYPE)
        return totals
