"""An analyst's rule as a `Check`."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
import polars as pl

from claimsift.explanations.reason import Reason
from claimsift.parsing.string_conversion import to_text
from claimsift.rules.candidates import find_required_codes, match_required_codes
from claimsift.rules.check import DENIED_COLUMN, RULES_FAMILY, Check
from claimsift.rules.column_scope import ColumnScope
from claimsift.rules.related_lines import RelatedAggregate
from claimsift.rules.rule_file import Lists, Rule, RuleError, locate_errors
from claimsift.rules.service_days import find_day_columns, read_days
from claimsift.rules.sql_compiler import compile_expression
from claimsift.rules.sql_parser import parse_expression
from claimsift.rules.sql_values import ValueType
from claimsift.schema.claim_schema import ClaimSchema

_MAX_QUOTED_CELLS = 6
_NO_HITS = pl.DataFrame(
    schema={"row": pl.Int64, "related_row": pl.Int64, "amount": pl.Float64, "detail": pl.Null}
)


class RuleCheck(Check):
    """`rule`, compiled once for the columns of `scope`. An invalid one raises `RuleError`."""

    def __init__(self, rule: Rule, scope: ColumnScope, lists: Lists) -> None:
        self.rule, self.name, self.action = rule, rule.name, rule.action
        self._aggregates = {
            name: RelatedAggregate(rule.name, name, related, scope, lists)
            for name, related in rule.related.items()
        }
        self.needs_related_lines = bool(self._aggregates)
        with locate_errors(rule.name, "when", rule.when):
            root = parse_expression(rule.when)
            self._when = compile_expression(root, ValueType.BOOLEAN, scope, lists, [*rule.related])
            self._has_dates = bool(rule.start_date or rule.end_date)
            if self._has_dates and not scope.schema.start_date:
                raise RuleError("its dates need the field service_date, which no column is.")
        self._quoted_columns = [name for name in self._when.inputs if name not in rule.related]
        roots = [root, *(parse_expression(related.where) for related in rule.related.values())]
        codes = [find_required_codes(node, scope, lists) for node in roots]
        is_selective = all(codes) and not any(map(scope.find_columns, rule.related))
        self._required_codes = [code for part in codes for code in part or ()] * is_selective

    def list_columns(self, schema: ClaimSchema) -> list[str]:
        related = [name for aggregate in self._aggregates.values() for name in aggregate.columns]
        dates = find_day_columns(schema).starts
        names = [*self._quoted_columns, *related, *dates, schema.paid_amount]
        return [name for name in dict.fromkeys(names) if name]

    def list_reason_columns(self, schema: ClaimSchema) -> list[str]:
        return self._quoted_columns

    def select_candidates(self, lines: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
        if not self._required_codes:
            return super().select_candidates(lines, schema)
        return match_required_codes(self._required_codes, lines)

    def find_hits(self, lines: pl.DataFrame, schema: ClaimSchema) -> pl.DataFrame:
        """The `detail` of a hit is the list of its related totals, and `amount` its net paid."""
        columns = (
            lines[name] for name in (*self.list_columns(schema), DENIED_COLUMN) if name in lines
        )
        # An empty column can have any type, so it counts as absent.
        cells = {column.name: column for column in columns if column.count()}
        related_rows, totals = np.full(len(lines), -1), np.empty((len(lines), 0))
        total_cells = {}
        for name, aggregate in self._aggregates.items():
            values, other_rows = aggregate.compute_totals(cells, len(lines))
            related_rows = np.where(related_rows < 0, other_rows, related_rows)
            totals = np.column_stack([totals, values])
            total_cells[name] = pl.Series(values, nan_to_null=True)
        is_hit = self._when.compute_values(cells | total_cells, len(lines))
        if self._has_dates and is_hit.any():
            dates = pl.Series(read_days(cells, schema, len(lines)).view("M8[D]"))
            is_hit &= dates.is_between(
                self.rule.start_date or date.min, self.rule.end_date or date.max
            )
        if not is_hit.any():
            return _NO_HITS
        rows = np.flatnonzero(is_hit.fill_null(False).to_numpy())
        amounts = cells.get(schema.paid_amount or "")
        return pl.DataFrame(
            {
                "row": rows,
                "related_row": pl.Series(related_rows[rows]).replace(-1, None),
                "amount": [None] * len(rows) if amounts is None else amounts[rows],
                "detail": pl.Series(totals[rows]).arr.to_list()
                if self._aggregates
                else [None] * len(rows),
            },
            schema_overrides={"amount": pl.Float64},
        )

    def build_reason(
        self, hit: Mapping[str, Any], line: Mapping[str, Any], related_id: str | None
    ) -> Reason:
        columns = [name for name in self._quoted_columns if line.get(name) is not None]
        columns = columns[:_MAX_QUOTED_CELLS]
        totals = zip(self._aggregates, hit["detail"] or (), strict=True)
        values = {
            "rule": self.name,
            "message": self.rule.message,
            "cells": {name: _format_cell(line[name]) for name in columns},
            "totals": {name: total for name, total in totals if total == total},
        }
        related_ids = [] if related_id is None else [related_id]
        return Reason("analyst_rule", RULES_FAMILY, columns, values, related_ids)


def build_rule_checks(
    rules: Sequence[Rule], schema: ClaimSchema, lists: Lists, unscored_columns: Sequence[str] = ()
) -> list[Check]:
    """Return the checks of the `rules` that compile. `find_rule_errors` explains the others."""
    results = _compile_rules(rules, ColumnScope(schema, unscored_columns), lists)
    return [result for result in results if isinstance(result, Check)]


def find_rule_errors(
    rules: Sequence[Rule], schema: ClaimSchema, lists: Lists, unscored_columns: Sequence[str] = ()
) -> dict[str, str]:
    """Return the error of each rule that does not fit the columns, by the rule's name."""
    results = _compile_rules(rules, ColumnScope(schema, unscored_columns), lists)
    pairs = zip(rules, results, strict=True)
    return {rule.name: str(result) for rule, result in pairs if isinstance(result, RuleError)}


def _compile_rules(
    rules: Sequence[Rule], scope: ColumnScope, lists: Lists
) -> list[Check | RuleError]:
    results: list[Check | RuleError] = []
    for rule in rules:
        try:
            results.append(RuleCheck(rule, scope, lists))
        except RuleError as error:
            results.append(error)
    return results


def _format_cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return to_text(value)
