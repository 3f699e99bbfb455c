"""The add-on code edit: an add-on code without any of its primary codes in the same visit."""

import numpy as np
import polars as pl

from claimsift.records.row_groups import hash_rows
from claimsift.rules.edits._kernels import MISSING, find_add_on_hits
from claimsift.rules.edits.base import EditCheck, Matches
from claimsift.rules.edits.line_fields import number_visits
from claimsift.rules.service_days import count_span_days, find_day_columns, read_days
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import ReferenceKind


class AddOnCheck(EditCheck):
    """Hits add-on codes of type 1 only: the others have no closed list of primary codes.

    The table has `code` (the add-on), `second_code` (a primary code) and `indicator` (the type).
    """

    name = ReferenceKind.ADD_ON.value
    reason_code = "missing_primary_code"
    entry_columns = ("second_code",)
    is_within_day = False

    def __init__(self, table: pl.DataFrame) -> None:
        super().__init__(table)
        self._is_closed = self._index.entries["indicator"].to_numpy() == 1
        # The last element serves the key `MISSING`.
        self._is_add_on = np.append(np.diff(self._index.arrays.offsets) > 0, False)

    def _list_key_columns(self, schema: ClaimSchema) -> list[str | None]:
        return [*super()._list_key_columns(schema), find_day_columns(schema).end]

    def _match_lines(self, lines: pl.DataFrame, schema: ClaimSchema) -> Matches | None:
        codes = self._encode_procedures(lines, schema)
        settings = self._index.encode_settings(lines, schema)
        keys = self._index.build_keys(settings, codes)
        if not self._is_add_on[keys].any():
            return None
        days = read_days(lines, schema, len(lines))
        last_days = days + count_span_days(lines, schema, days) - 1
        visit_days, services = days, codes
        if np.any(last_days > days):
            # Any line of the member and provider can then share a day with an add-on line.
            visit_days = np.zeros_like(days)
            services = hash_rows(codes, days, last_days).view(np.int64)
        labels = np.where(keys == MISSING, MISSING, settings)
        visits = number_visits(lines, schema, visit_days, labels)
        entries, primary_counts = find_add_on_hits(
            self._index.arrays, self._is_closed, keys, codes, days, last_days, visits, services
        )
        return Matches(entries, schema.procedure or "", {"primary_count": primary_counts})
