"""The undecided records of a whole list, which one verdict can cover."""

from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.queries.finding_amounts import allocate_excess
from claimsift.queries.read_model import OPEN, ReadModel
from claimsift.workspace.reader import WorkspaceReader


class Selection(NamedTuple):
    """`subject_numbers` have no verdict. `total_amount` is the money at stake in them."""

    subject_numbers: list[int]
    total_amount: float


def sum_amounts(amounts: pl.Series) -> float:
    """Return the money at stake: a reversal counts by its size."""
    return float(amounts.filter(amounts.is_finite()).abs().sum())


def sum_case_amounts(read_model: ReadModel, matches: pl.DataFrame) -> float:
    """Return the money at stake in the cases of `CaseList.matches`.

    A finding's excess is part of its lines' amounts, so it adds only what exceeds the money already
    counted on those lines, by their own cases or by a finding with fewer lines. That goes to the
    lines' uncounted money, so no line counts for more than it was paid.
    """
    findings = read_model.findings.by_subject
    is_finding = matches["subject_number"].is_in(list(findings))
    line_cases = matches.filter(~is_finding)
    total_amount = sum_amounts(line_cases["amount"])
    amounts_by_record = np.zeros(len(read_model.is_current))
    amounts_by_record[line_cases["subject_number"]] = line_cases["amount"].abs().fill_null(0.0)
    listed = [findings[number].finding for number in matches["subject_number"].filter(is_finding)]
    for finding in sorted(listed, key=lambda finding: len(finding.record_numbers)):
        line_numbers = read_model.select_current_records(finding.record_numbers)
        counted_amount = float(amounts_by_record[line_numbers].sum())
        uncounted = read_model.get_paid_amounts(line_numbers) - amounts_by_record[line_numbers]
        shares = allocate_excess((finding.excess_amount or 0.0) - counted_amount, uncounted)
        amounts_by_record[line_numbers] += shares
        total_amount += float(shares.sum())
    return total_amount


def select_open_cases(read_model: ReadModel, matches: pl.DataFrame) -> Selection:
    """Return the open cases of `CaseList.matches`."""
    open_cases = matches.filter(pl.col("verdict").is_null())
    total_amount = sum_case_amounts(read_model, open_cases)
    return Selection(open_cases["subject_number"].to_list(), total_amount)


def select_undecided_records(
    reader: WorkspaceReader, read_model: ReadModel, record_numbers: list[int]
) -> Selection:
    """Return those of `record_numbers` that are open cases or are not cases."""
    states = zip(record_numbers, read_model.get_case_states(record_numbers), strict=True)
    numbers = [number for number, state in states if state in (None, OPEN)]
    if not numbers or (column := read_model.schema.paid_amount) is None:
        return Selection(numbers, 0.0)
    return Selection(numbers, sum_amounts(reader.get_records(np.array(numbers), [column])[column]))
