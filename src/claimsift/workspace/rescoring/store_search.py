"""A search of the current records within one read transaction."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.feedback.confirmed_patterns import Pattern, find_patterns
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.store import batches, cases, rule_hits, schema, stored_settings
from claimsift.workspace.deduplication import fill_generated_ids
from claimsift.workspace.profiling import StoreVersion
from claimsift.workspace.rescoring import stored_tables


class StoreSearch:
    """The current records and their verdicts. `max_rows` limits them to a sample of the batches."""

    def __init__(self, connection: Connection, max_rows: float = math.inf) -> None:
        self._connection, self.version = connection, StoreVersion.read_current(connection)
        self._case_numbers = cases.list_case_numbers(connection)
        numbers, self.stride = stored_tables.sample_current_numbers(connection, max_rows)
        self.table = stored_tables.load_pattern_table(connection, numbers)
        self.findings = stored_tables.read_finding_conditions(connection)

    def find_patterns(self) -> list[Pattern]:
        # A case that only a rule raised says nothing about the lines that resemble it.
        is_scored = schema.cases.c.origin != cases.CaseOrigin.RULE
        reviewed = cases.get_case_summaries(self._connection, cases.REVIEWED, is_scored)
        confirmed_rows, cleared_rows = (
            self.table.find_rows(reviewed.filter(verdict=v)["record_number"].sort().to_numpy())
            for v in (cases.ANOMALOUS, cases.NORMAL)
        )
        return find_patterns(self.table, self.findings, confirmed_rows, cleared_rows)

    def find_matches(self, patterns: Sequence[Pattern]) -> pl.DataFrame:
        """Return the lines of `patterns` that could be flagged, each with its `pattern` index."""
        indices = np.full(len(self.table), -1)
        for index in reversed(range(len(patterns))):
            indices[patterns[index].rows] = index
        lines = self.read_lines_in_force(np.flatnonzero(indices >= 0))
        if min_amount := stored_settings.read_setting(self._connection, "min_amount"):
            lines = lines.filter((pl.col("net_paid").abs() >= min_amount).fill_null(True))
        rows = self.table.find_rows(lines["record_number"].to_numpy())
        return lines.with_columns(pattern=indices[rows])

    def read_lines_in_force(self, rows: np.ndarray) -> pl.DataFrame:
        return stored_tables.read_lines_in_force(self._connection, self.table, rows)

    def drop_cases(self, lines: pl.DataFrame, except_numbers: Sequence[int] = ()) -> pl.DataFrame:
        """Return the first `score` of the `lines` with no case, or among `except_numbers`."""
        case_numbers = self._case_numbers[~np.isin(self._case_numbers, except_numbers)]
        lines = lines.filter(~pl.col("record_number").is_in(pl.Series(case_numbers).implode()))
        # A line that a rule hits is queued in its hit group, or is suppressed.
        hits = rule_hits.read_hits(self._connection, lines["record_number"].to_list())
        lines = lines.filter(~pl.col("record_number").is_in([hit.record_number for hit in hits]))
        if lines.is_empty():
            return lines
        numbers, columns = lines["record_number"].to_numpy(), ["score", "flagged"]
        results = batches.fetch_records(self._connection, numbers, ("results",), columns)["results"]
        # A flagged record has no case only if that was closed on purpose.
        return lines.with_columns(results["score"]).filter(~results["flagged"])

    def load_records(self, numbers: np.ndarray) -> tuple[Records, list[str]]:
        """Return the records `numbers`, and their ids."""
        frame = batches.fetch_records(self._connection, numbers, ("records",))["records"]
        records = to_records(frame, self.table.schema.roles)
        return records, fill_generated_ids(records.get_ids(), numbers)
