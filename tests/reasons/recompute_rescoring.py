"""Recomputations of the reasons that a rescore gives."""

import tempfile
from pathlib import Path

from claimsift.store.results import decode_reasons
from claimsift.workspace.rescoring.plans import plan_rescore
from claimsift.workspace.rescoring.similar_records import find_similar_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.reasons.registry import (
    Context,
    compute_feature,
    register_recomputation,
    register_scenario,
)
from tests.rescoring_tables import add_verdicts, make_scheme_claims


@register_scenario
def rescore_one_scheme():
    claims, scheme_ids = make_scheme_claims()
    with tempfile.TemporaryDirectory() as directory, WorkspaceWriter(f"{directory}/w") as workspace:
        claims.drop("Member").write_csv(path := Path(directory, "claims.csv"))
        # Without a member column there is no finding, so the reasons state codes.
        scan_files(workspace, ScanOptions([path], "analyst"))
        add_verdicts(workspace, scheme_ids[-10:])
        new_cases = find_similar_records(workspace.reader, scheme_ids[-1]).plan.new_cases
        with workspace.begin_transaction() as connection:
            new_cases += plan_rescore(connection).new_cases
        schema = workspace.detector.schema_
        verdicts = dict.fromkeys(workspace.find_numbers(scheme_ids[-10:]).tolist(), 1)
    rows = claims.to_dicts()
    for case in new_cases:
        [reason] = decode_reasons(case.encoded_reasons)
        yield reason, Context(rows, case.record_number, len(rows), schema, verdicts)


def is_match(reason, context, row):
    """Whether `row` has every code, day and number that `reason` states."""

    def has_operand(operand):
        if "column" in operand:
            return context.has_same_code(row, operand["column"])
        if "period" in operand:
            return operand["days"][0] <= str(row[operand["period"]]) <= operand["days"][1]
        if "feature" in operand:
            return operand["low"] <= compute_feature(operand["feature"], row) <= operand["high"]
        return True

    return all(map(has_operand, reason.values["operands"]))


def recompute_cells(reason, context):
    assert is_match(reason, context, context.row)
    operands = reason.values["operands"]
    columns = [
        operand[key] for operand in operands for key in operand.keys() & {"column", "entity"}
    ]
    return {"cells": context.get_cells(*columns), "operands": operands}


@register_recomputation("confirmed_pattern")
def recompute_confirmed_pattern(reason, context):
    case_count = sum(is_match(reason, context, context.rows[index]) for index in context.verdicts)
    return recompute_cells(reason, context) | {"case_count": case_count}


@register_recomputation("similar_record")
def recompute_similar_record(reason, context):
    [row] = [row for row in context.rows if [row["ClaimID"]] == reason.related_record_ids]
    assert is_match(reason, context, row)
    return recompute_cells(reason, context)
