"""All lines and versions of one claim, with their states."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from claimsift.explanations.templates import render_reason
from claimsift.parsing.code_hashing import hash_column
from claimsift.records.life_cycle import resolve_life_cycle
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches, cases
from claimsift.workspace.deduplication import fill_generated_ids
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.rule_hits.results import SUPPRESSED_COLUMN, RecordHits

# The state of a version that a later row with the same id has overwritten.
CORRECTED = "corrected"


def get_claim_lines(
    reader: WorkspaceReader, record_number: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the lines, adjustments and earlier versions of the claim that has this record.

    Returns
    -------
    states : DataFrame
        In the order stored: `record_number`, `id`, `state` (a `LineState` or `CORRECTED`),
        `is_in_force`, `net_paid`, `replaced_by` (a record number), `score`, `flagged`,
        `is_case` and `verdict`. The claim's net amount is the sum of `net_paid`.
    records : DataFrame
        The typed cells of the same rows.
    """
    schema = reader.get_claim_schema()
    numbers = _find_candidates(reader, schema, record_number)
    with reader.database.begin_read() as connection:
        frames = batches.fetch_records(connection, numbers, ("records", "results"))
        is_current = ~np.isin(numbers, reader.get_replaced_numbers(connection))
        stored_cases = cases.find_cases_by_record(connection, numbers.tolist())
    records, number = frames["records"], pl.col("record_number")
    resolved = resolve_life_cycle(records.filter(is_current), schema).with_columns(
        pl.col("state").cast(pl.String), record_number=numbers[is_current]
    )
    claims = hash_column(records[schema.claim]) if schema.claim else np.zeros(len(numbers), int)
    lines = (
        frames["results"]
        .select("score", "flagged", record_number=numbers, claim=pl.Series(claims).replace(0, None))
        .with_columns(
            id=pl.Series(fill_generated_ids(to_records(records, schema.roles).get_ids(), numbers))
        )
        .join(
            resolved.with_columns(replaced_by=number.gather("replaced_by")),
            "record_number",
            "left",
            maintain_order="left",
        )
        .join(
            stored_cases.select(number, "verdict", is_case=True),
            "record_number",
            "left",
            maintain_order="left",
        )
    )
    is_selected = number == record_number
    for key in map(pl.col, ("claim", "claim_group", "claim")):
        is_selected |= key.is_in(key.filter(is_selected).implode()).fill_null(False)
    mask = lines.select(is_selected).to_series()
    states = lines.filter(mask).select(
        *(number, "id", pl.col("state").fill_null(CORRECTED)),
        *(pl.col("is_in_force").fill_null(False), "net_paid", "replaced_by", "score", "flagged"),
        *(pl.col("is_case").fill_null(False), "verdict"),
    )
    return states, records.filter(mask)


def describe_claim_lines(reader: WorkspaceReader, record_number: int) -> list[dict[str, Any]]:
    """Return the states of `get_claim_lines`, each with its `record` and its case's `reasons`.

    Rule hits and suppressions apply as in a reply.
    The key `number` is the record number. The list is empty if the records are not claims.
    """
    schema = reader.get_claim_schema()
    if not (schema.has_life_cycle or schema.line):
        return []
    states, records = get_claim_lines(reader, record_number)
    with reader.database.begin_read() as connection:
        stored_cases = cases.find_cases_by_record(connection, states["record_number"].to_list())
        hits = RecordHits.read(connection, states["record_number"].to_list())
    reasons = dict(
        zip(stored_cases["record_number"], cases.decode_case_reasons(stored_cases), strict=True)
    )
    render = partial(render_reason, descriptions=reader.get_code_descriptions())
    lines = states.rename({"record_number": "number"}).to_dicts()
    for line, record in zip(lines, records.to_dicts(), strict=True):
        line |= {"record": record, "reasons": list(map(render, reasons.get(line["number"], ())))}
        line |= hits.apply_to_result(line, line["number"])
        if line.get(SUPPRESSED_COLUMN) and not line["verdict"]:
            line["is_case"] = False
    return lines


def _find_candidates(
    reader: WorkspaceReader, schema: ClaimSchema, record_number: int
) -> np.ndarray:
    """Return the numbers of the records with the member, or else the claim id, of this one."""
    numbers = np.array([record_number])
    if column := schema.member or schema.provider or schema.claim:
        with reader.database.begin_read() as connection:
            hashes = reader.get_column_hashes(connection, column)
            numbers = np.flatnonzero(hashes == hashes[record_number])
            numbers = numbers[batches.get_stored_mask(connection, numbers)]
    return numbers
