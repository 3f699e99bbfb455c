"""The figures of each edit's reason, computed from the lines and the tables' rows."""

from typing import NamedTuple

from benchmarks.edits_sql import ANATOMIC_MODIFIERS, BYPASS_MODIFIERS, DISTINCT_MODIFIERS
from claimsift.rules.edits import build_edit_checks
from tests.reasons.registry import register_recomputation, register_scenario
from tests.rules.edit_lines import SCHEMA, build_random_edits


class EditContext(NamedTuple):
    rows: list
    index: int
    entries: list

    @property
    def row(self):
        return self.rows[self.index]

    @property
    def visit(self):
        def get_key(row):
            provider = row["billing_npi"] or row["rendering_npi"] or row["claim_id"]
            return row["member"] or row["claim_id"], provider, row["day"]

        return [row for row in self.rows if get_key(row) == get_key(self.row)]

    def find_entries(self, **cells):
        day = self.row["day"].date()
        setting = "hospital" if self.row["claim_type"] == "institutional" else "practitioner"
        return [
            entry | {name: entry[name] and str(entry[name]) for name in ("start", "end")}
            for entry in self.entries
            if cells.items() <= entry.items()
            and entry["setting"] in ("all", setting)
            and entry["start"] <= day <= (entry["end"] or day)
        ]

    def build_values(self, entry, names, column="code"):
        return {name: entry[name] for name in names.split()} | {"cells": {column: self.row[column]}}


@register_scenario
def generate_edit_reasons():
    lines, tables = build_random_edits(line_count=800)
    rows = lines.to_dicts()
    for check in build_edit_checks(tables):
        entries = tables[check.name].to_dicts()
        for hit in check.find_hits(lines, SCHEMA).iter_rows(named=True):
            reason = check.build_reason(hit, rows[hit["row"]], f"C{hit['related_row']}")
            yield reason, EditContext(rows, hit["row"], entries)


@register_recomputation("procedure_pair")
def recompute_procedure_pair(reason, context):
    [other] = [row for row in context.visit if [row["claim_id"]] == reason.related_record_ids]
    [entry] = context.find_entries(code=other["code"], second_code=context.row["code"])
    modifiers = [{row[name] for name in SCHEMA.modifiers} for row in (context.row, other)]
    sites, other_sites = (line.intersection(ANATOMIC_MODIFIERS) for line in modifiers)
    bypassing = DISTINCT_MODIFIERS if sites and sites == other_sites else BYPASS_MODIFIERS
    assert entry["indicator"] == 0 or set.union(*modifiers).isdisjoint(bypassing)
    values = context.build_values(entry, "code indicator rationale setting start")
    return values | {"has_anatomic_modifier": bool(sites)}


@register_recomputation("unit_limit")
def recompute_unit_limit(reason, context):
    [entry], line = context.find_entries(code=context.row["code"]), context.row
    rows = [
        r for r in context.visit if all(r[name] == line[name] for name in ("code", "claim_type"))
    ]
    units = [row["units"] or 1 for row in ([line] if entry["indicator"] == 1 else rows)]
    values = context.build_values(entry, "limit indicator rationale setting start")
    counts = {"units": sum(units), "line_count": len(units), "day_count": 1}
    return values | counts | {"edition": entry["start"]}


@register_recomputation("missing_primary_code")
def recompute_missing_primary_code(reason, context):
    codes = {entry["second_code"] for entry in context.find_entries(code=context.row["code"])}
    assert codes.isdisjoint(row["code"] for row in context.visit)
    return context.build_values({}, "") | {"second_code": min(codes), "primary_count": len(codes)}


@register_recomputation("excluded_provider")
def recompute_excluded_provider(reason, context):
    [column] = reason.columns
    [entry] = context.find_entries(code=context.row[column])
    return context.build_values(entry, "exclusion_type start end", column)
