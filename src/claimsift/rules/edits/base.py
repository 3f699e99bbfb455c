"""What the edits share: a table index, the fields that they need and the form of their hits."""

from abc import abstractmethod
from collections.abc import Mapping
from datetime import date
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from claimsift.explanations.reason import Reason
from claimsift.parsing.string_conversion import to_text
from claimsift.rules.check import RULES_FAMILY, Check
from claimsift.rules.edits._kernels import MISSING
from claimsift.rules.edits.line_fields import find_columns, list_provider_columns
from claimsift.rules.edits.required_fields import list_missing_fields
from claimsift.rules.edits.table_index import CLAIM_TYPE_PATTERN, TableIndex
from claimsift.rules.service_days import find_day_columns
from claimsift.schema.claim_schema import ClaimSchema


class Matches(NamedTuple):
    """The violated entry of each line, or `MISSING`, and other arrays with an element a line.

    `column` is the cell that a reason quotes, and `values` are added to the reason's values.
    """

    entries: np.ndarray
    column: str | np.ndarray
    values: dict[str, np.ndarray]
    related_rows: np.ndarray | None = None


class EditCheck(Check):
    """An edit that a reference table defines. It finds no hits if the schema lacks a field."""

    reason_code: ClassVar[str]
    # The table's columns that a reason holds.
    entry_columns: ClassVar[tuple[str, ...]]
    needs_related_lines = is_within_day = True

    def __init__(self, table: pl.DataFrame) -> None:
        self._index = TableIndex(table)
        self._entry_details = self._index.entries[self.entry_columns].rechunk()
        self._no_hits = pl.DataFrame(
            schema={
                "row": pl.Int64,
                "related_row": pl.Int64,
                "amount": pl.Float64,
                "detail": pl.Null,
            }
        )

    def list_columns(self, schema: ClaimSchema) -> list[str]:
        if list_missing_fields(self.name, schema):
            return []
        dates = find_day_columns(schema).starts
        columns = [*self._list_key_columns(schema), *dates, schema.paid_amount]
        return [column for column in dict.fromkeys(columns) if column]

    def list_reason_columns(self, schema: ClaimSchema) -> list[str]:
        return [schema.procedure or ""]

    def select_candidates(self, lines: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
        if list_missing_fields(self.name, schema):
            return np.zeros(len(lines), bool)
        return self._mark_listed_lines(lines, schema)

    def find_hits(self, lines: pl.DataFrame, schema: ClaimSchema) -> pl.DataFrame:
        if list_missing_fields(self.name, schema):
            return self._no_hits
        matches = self._match_lines(lines, schema)
        if matches is None or not len(rows := np.flatnonzero(matches.entries != MISSING)):
            return self._no_hits
        details = [
            *self._entry_details[matches.entries[rows]],
            pl.Series("column", np.broadcast_to(matches.column, len(lines))[rows].tolist()),
            *(pl.Series(name, values[rows]) for name, values in matches.values.items()),
        ]
        nulls, related_rows = [None] * len(rows), matches.related_rows
        amounts = lines.get_column(schema.paid_amount)[rows] if schema.paid_amount else nulls
        return pl.DataFrame(
            [
                pl.Series("row", rows),
                pl.Series(
                    "related_row", nulls if related_rows is None else related_rows[rows], pl.Int64
                ),
                pl.Series("amount", amounts, pl.Float64),
                pl.DataFrame(details).to_struct("detail"),
            ]
        )

    def build_reason(
        self, hit: Mapping[str, Any], line: Mapping[str, Any], related_id: str | None
    ) -> Reason:
        values = {k: str(v) if isinstance(v, date) else v for k, v in hit["detail"].items()}
        column = values.pop("column")
        values["cells"] = {column: to_text(line[column])}
        related_ids = [] if hit["related_row"] is None else [related_id or ""]
        return Reason(self.reason_code, RULES_FAMILY, [column], values, related_ids)

    @abstractmethod
    def _match_lines(self, lines: pl.DataFrame, schema: ClaimSchema) -> Matches | None:
        """Return the violations, or None if it is plain that there are none."""

    def _list_key_columns(self, schema: ClaimSchema) -> list[str | None]:
        claim_types = find_columns(schema, CLAIM_TYPE_PATTERN)
        return [schema.procedure, schema.member, *list_provider_columns(schema), *claim_types]

    def _mark_listed_lines(self, lines: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
        return self._encode_procedures(lines, schema) != MISSING

    def _encode_procedures(self, lines: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
        return self._index.encode_codes(lines.get_column(schema.procedure or ""))
