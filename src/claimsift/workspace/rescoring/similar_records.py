"""Finding the stored records that are similar to one record."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.explanations.formatting import format_list
from claimsift.explanations.operands import format_operands
from claimsift.feedback.pattern_table import FindingCondition
from claimsift.feedback.record_patterns import select_record_conditions
from claimsift.store import batches, cases
from claimsift.store.results import decode_reasons
from claimsift.workspace.finding_cases import find_finding, get_finding_sentences
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.rescoring.case_bases import encode_record_basis
from claimsift.workspace.rescoring.descriptions import ConditionDescriber
from claimsift.workspace.rescoring.plans import CaseExplanation, RescorePlan, build_cases
from claimsift.workspace.rescoring.store_search import StoreSearch


class SimilarRecords(NamedTuple):
    """The current records in force that are similar to one record.

    Attributes
    ----------
    lines : DataFrame
        The ascending `record_number`, `id` and `net_paid` of each. They include reviewed records,
        and the record itself if it is in force.
    description : str
        What they have in common, such as "ProviderID P12 and Modifier1 25".
    total_paid : float or None
        Their net paid amount; None in a table without one.
    plan : RescorePlan
        The cases to open on those that have none. `Workspace.apply_rescore` takes it.
    """

    lines: pl.DataFrame
    description: str
    total_paid: float | None
    plan: RescorePlan

    @property
    def record_numbers(self) -> np.ndarray:
        return self.lines["record_number"].to_numpy()

    def to_dict(self) -> dict[str, Any]:
        return {
            "description": self.description,
            "count": len(self.lines),
            "total_paid": self.total_paid,
            "records": self.lines.select("id", "net_paid").to_dicts(),
        }


def find_similar_records(reader: WorkspaceReader, record_id: str) -> SimilarRecords:
    """Return the records like `record_id`: by a confirmed pattern that it is in, or by its own."""
    reader.get_settings()
    if (number := reader.search_number(record_id)) < 0:
        raise InputError(f"No record has the id {record_id!r}.")
    with reader.database.begin_read() as connection:
        search = StoreSearch(connection)
        table, numbers = search.table, np.array([number])
        if not len(found_rows := table.find_rows(numbers)):
            raise InputError(f"The record {record_id!r} has just been replaced or deleted.")
        row = int(found_rows[0])
        patterns = (pattern for pattern in search.find_patterns() if row in pattern.rows)
        if pattern := next(patterns, None):
            conditions = pattern.conditions
        else:
            results = batches.fetch_records(connection, numbers, ("results",))["results"]
            families = [reason.family for reason in decode_reasons(results["reasons"][0])]
            conditions = select_record_conditions(table, search.findings, row, families)
        rows = table.select_rows(conditions) if conditions else found_rows
        describer = ConditionDescriber(table, conditions, rows)
        lines = search.read_lines_in_force(rows)
        ids = search.load_records(lines["record_number"].to_numpy())[1] if len(lines) else []
        source_record, [source_id] = search.load_records(numbers)
        state = cases.get_case_states(connection, [number]).get(number)
        basis = encode_record_basis(number, state.verdict if state else None)
        explanation = CaseExplanation(describer, "similar_record", {}, [source_id], basis)
        new_lines = search.drop_cases(lines.with_columns(pattern=0))
        new_cases = build_cases(search, new_lines, [explanation])
    operands = format_operands(describer.build_reason("similar_record", row, source_record, 0))
    description = format_list(operands) if operands else "nothing that can be compared"
    for condition in conditions:
        if isinstance(condition, FindingCondition) and (
            stored := find_finding(reader, condition.key)
        ):
            description += f": {get_finding_sentences(stored)[0]}"
    total_cents = lines.select((pl.col("net_paid") * 100).round().sum()).item()
    return SimilarRecords(
        lines.with_columns(id=pl.Series(ids, dtype=pl.String)),
        description,
        total_cents / 100 if table.schema.paid_amount else None,
        RescorePlan(search.version, new_cases, [], []),
    )
