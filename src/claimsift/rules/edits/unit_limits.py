"""The medically unlikely edit: more units of a code than its limit for a line or a day."""

import numpy as np
import polars as pl

from claimsift.rules.edits._kernels import MISSING, find_entries
from claimsift.rules.edits.base import EditCheck, Matches
from claimsift.rules.edits.line_fields import number_visits
from claimsift.rules.service_days import count_span_days, find_day_columns, read_days
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import ReferenceKind

_LINE_INDICATOR = 1


class UnitLimitCheck(EditCheck):
    """Hits a line over its limit, or all the lines of a code whose day's total is over it.

    The table has `limit`, `indicator` (1 for a line, 2 or 3 for a day) and `rationale`. It may
    have `edition`, the date of an edition that also applies to earlier lines.
    A line without units counts as one unit. Of a line that spans several days, the daily average
    counts towards the total of its first day.
    """

    name = ReferenceKind.MUE.value
    reason_code = "unit_limit"
    entry_columns = ("limit", "indicator", "rationale", "setting", "start", "edition")

    def __init__(self, table: pl.DataFrame) -> None:
        if "edition" not in table:
            table = table.with_columns(edition="start")
        super().__init__(table)
        # The last elements serve the entry `MISSING`.
        entries = self._index.entries
        self._limits = np.append(entries["limit"].to_numpy(), np.inf)
        self._is_daily = np.append(entries["indicator"].to_numpy() != _LINE_INDICATOR, False)

    def _list_key_columns(self, schema: ClaimSchema) -> list[str | None]:
        return [*super()._list_key_columns(schema), schema.units, find_day_columns(schema).end]

    def _match_lines(self, lines: pl.DataFrame, schema: ClaimSchema) -> Matches | None:
        index, days = self._index, read_days(lines, schema, len(lines))
        settings = index.encode_settings(lines, schema)
        keys = index.build_keys(settings, self._encode_procedures(lines, schema))
        entries = find_entries(index.arrays, keys, days)
        units, line_counts = np.ones(len(lines)), np.ones(len(lines), np.int64)
        if schema.units:
            values = lines.get_column(schema.units).to_numpy()
            np.copyto(units, values, where=np.isfinite(values))
        day_counts = np.where(self._is_daily[entries], count_span_days(lines, schema, days), 1)
        units /= day_counts
        if len(lines) > 1:
            labels = np.where(self._is_daily[entries], entries, MISSING)
            visits = number_visits(lines, schema, days, labels)
            visits = np.where(visits == MISSING, np.arange(len(lines)), visits)
            units, line_counts = np.bincount(visits, units)[visits], np.bincount(visits)[visits]
        # Rounding makes a sum of fractional units independent of the order of the lines.
        units = units.round(6)
        entries[units <= self._limits[entries]] = MISSING
        totals = {"units": units, "line_count": line_counts, "day_count": day_counts}
        return Matches(entries, schema.procedure or "", totals)
