"""Counts and sums over the lines of the same visit, claim or member, in O(n log n) time."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column
from claimsift.rules.check import DENIED_COLUMN
from claimsift.rules.column_scope import ColumnScope
from claimsift.rules.rule_file import Lists, RelatedLines, RuleError, locate_errors
from claimsift.rules.service_days import NO_DAY, find_day_columns, read_days
from claimsift.rules.sql_compiler import CompiledExpression, compile_expression
from claimsift.rules.sql_parser import parse_expression, suggest_name
from claimsift.rules.sql_values import ValueType
from claimsift.schema.column_names import quote_text

# The fields that the lines of each scope share.
_SCOPE_FIELDS = {
    "visit": ["member", "provider"],
    "claim": ["member", "claim"],
    "member": ["member"],
}
# A sort key has the group above `_DAY_BITS` bits for the day, offset to be positive.
_DAY_BITS, _DAY_OFFSET = 23, 1 << 21
# Sums are of integers in these units, so that they do not depend on the order of the lines.
_SUM_SCALE, _MAX_TERM = 1e6, 1e10


class RelatedAggregate:
    """The compiled `RelatedLines` named `name` of the rule `rule_name`."""

    def __init__(
        self, rule_name: str, name: str, related: RelatedLines, scope: ColumnScope, lists: Lists
    ) -> None:
        def compile_key(key: str, sql: str, result_type: ValueType) -> CompiledExpression:
            with locate_errors(rule_name, f"related.{name}.{key}", sql):
                return compile_expression(parse_expression(sql), result_type, scope, lists)

        self._where = compile_key("where", related.where, ValueType.BOOLEAN)
        self._term = compile_key("sum", related.sum, ValueType.NUMBER)
        self._schema = scope.schema
        has_period = related.scope == "visit" or (related.days, related.days_after) != (None, None)
        # The first and last day of the period, relative to the service date.
        self._period = (1 - (related.days or 1), related.days_after or 0) if has_period else None
        with locate_errors(rule_name):
            if name in map(str.lower, scope.columns):
                raise RuleError(f"related.{name} has the name of a column. Choose another.")
            self._key_columns = [
                column
                for key in (*_SCOPE_FIELDS[related.scope], *related.same)
                for column in _find_key_columns(scope, name, key, key in related.same)
            ]
            if has_period:
                _find_key_columns(scope, name, "service_date", False)
        dates = find_day_columns(scope.schema).starts if has_period else ()
        self._id_columns = scope.schema.roles.id_columns
        self.columns = [
            *self._key_columns,
            *dates,
            *self._id_columns,
            *self._where.inputs,
            *self._term.inputs,
        ]

    def compute_totals(
        self, cells: Mapping[str, pl.Series], row_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each line's total, and the row of the latest other line in it or -1.

        The total is NaN for a line that lacks a value of its scope, such as its member.
        """
        totals, related_rows = np.full(row_count, np.nan), np.full(row_count, -1)
        rows, keys = self._compute_sort_keys(cells, row_count)
        is_match = self._where.compute_values(cells, row_count).fill_null(False).to_numpy()[rows]
        if DENIED_COLUMN in cells:
            is_match &= ~cells[DENIED_COLUMN].to_numpy()[rows]
        match_rows, match_keys = rows[is_match], keys[is_match]
        # Ids break ties, so that the related line does not depend on the order of the lines.
        ids = [hash_column(cells[name][match_rows]) for name in self._id_columns if name in cells]
        order = np.lexsort([*ids, match_keys])
        match_rows, match_keys = match_rows[order], match_keys[order]

        terms = np.nan_to_num(self._term.compute_values(cells, row_count).to_numpy()[match_rows])
        integers = np.rint(terms.clip(-_MAX_TERM, _MAX_TERM) * _SUM_SCALE).astype(np.int64)
        running_totals = np.concatenate([[0], integers.cumsum()])
        first_day, last_day = self._period or (0, 0)
        starts = match_keys.searchsorted(keys + first_day)
        stops = match_keys.searchsorted(keys + last_day, "right")
        totals[rows] = (running_totals[stops] - running_totals[starts]) / _SUM_SCALE

        match_rows = np.append(match_rows, -1)
        latest = stops - 1 - (match_rows[stops - 1] == rows)
        has_other = latest >= starts
        related_rows[rows[has_other]] = match_rows[latest[has_other]]
        return totals, related_rows

    def _compute_sort_keys(
        self, cells: Mapping[str, pl.Series], row_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that have a whole scope, and a key that orders them by group and day."""
        roles, days = self._schema.roles, np.zeros(row_count, np.int64)
        if self._period:
            days = read_days(cells, self._schema, row_count)
        hashes, is_complete = np.zeros(row_count, np.uint64), days != NO_DAY
        for name in self._key_columns:
            is_entity = name in self._schema.entities
            case_rule = roles.get_lookup_rule(name) if is_entity else roles.get_case_rule(name)
            column_hashes = hash_column(cells[name], case_rule) if name in cells else np.uint64(0)
            hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + column_hashes
            if name not in self._schema.modifiers:
                is_complete &= column_hashes != 0
        rows = np.flatnonzero(is_complete)
        groups = np.unique(hashes[rows], return_inverse=True)[1]
        return rows, (groups << _DAY_BITS) + days[rows] + _DAY_OFFSET


def _find_key_columns(scope: ColumnScope, name: str, key: str, is_user_key: bool) -> list[str]:
    if is_user_key:
        if columns := scope.find_columns(key):
            return columns
        suggestion = suggest_name(key, scope.columns)
        raise RuleError(f"related.{name}.same: there is no column {quote_text(key)}{suggestion}.")
    if columns := scope.schema.get_fields()["billing_provider" if key == "provider" else key]:
        return columns
    raise RuleError(f"related.{name} needs the field {key}, which no column is.")
