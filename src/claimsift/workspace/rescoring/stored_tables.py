"""Reading what a pattern search needs from the store. No model is loaded."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.feedback.pattern_table import FindingCondition, PatternTable
from claimsift.profiles.results import get_reason_key
from claimsift.records.life_cycle import get_life_cycle_columns, resolve_life_cycle
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.signal_vector import SignalVector
from claimsift.signals.numeric_features import NumericFeatureExtractor
from claimsift.signals.registry import load_families
from claimsift.store import batches, case_inputs, cases, hash_index, profiles, stored_settings
from claimsift.store import schema as tables

_CHUNK_ROWS = 16 * batches.BATCH_ROWS


def read_claim_schema(connection: Connection) -> ClaimSchema:
    return ClaimSchema.from_state(stored_settings.read_setting(connection, "claim_schema"))


def sample_current_numbers(connection: Connection, max_rows: float) -> tuple[np.ndarray, int]:
    """Return the ascending numbers of the latest versions of stored records, and a stride.

    The numbers are those of each `stride`-th batch, about `max_rows`, and of all reviewed records.
    """
    stop = batches.get_next_record_number(connection)
    replaced_numbers = hash_index.read_replaced_numbers(connection, 0, stop)
    replaced_numbers = replaced_numbers[batches.get_stored_mask(connection, replaced_numbers)]
    current_count = batches.count_records(connection)[0] - len(replaced_numbers)
    stride = max(math.ceil(current_count / max_rows), 1)
    spans = np.array(batches.get_batch_ranges(connection, 0, stop), np.int64).reshape(-1, 2)
    batch_indices = np.unique((spans - [0, 1]) // batches.BATCH_ROWS)
    starts = batch_indices[batch_indices % stride == 0] * batches.BATCH_ROWS
    numbers = (starts[:, None] + np.arange(batches.BATCH_ROWS)).ravel()
    if stride > 1:
        reviewed = cases.list_case_numbers(connection, cases.REVIEWED)
        numbers = np.sort(np.append(numbers, reviewed[reviewed // batches.BATCH_ROWS % stride > 0]))
    numbers = numbers[batches.get_stored_mask(connection, numbers)]
    return numbers[~np.isin(numbers, replaced_numbers)], stride


def load_pattern_table(connection: Connection, numbers: np.ndarray) -> PatternTable:
    """Return the records with these ascending `numbers` (at least one), with their signals."""
    return PatternTable.concat(list(_iter_pattern_tables(connection, numbers)))


def read_finding_conditions(connection: Connection) -> list[FindingCondition]:
    """Return a condition for each current finding that is not cleared, the strongest first."""
    conditions = (
        tables.findings.c.is_current,
        tables.findings.c.rule.is_(None),
        tables.cases.c.verdict.is_distinct_from(cases.NORMAL),
    )
    return [
        FindingCondition(
            stored.id,
            stored.finding.column,
            tuple((stored.finding.column, *get_reason_key(r)) for r in stored.finding.reasons),
            stored.finding.record_numbers,
        )
        for stored in profiles.read_findings(connection, *conditions)
    ]


def read_lines_in_force(
    connection: Connection, table: PatternTable, rows: np.ndarray
) -> pl.DataFrame:
    """Return the `record_number` and `net_paid` of those of `rows` that are in force."""
    schema, numbers = table.schema, table.numbers[rows]
    if not len(rows):
        return pl.DataFrame(schema={"record_number": pl.Int64, "net_paid": pl.Float64})
    if not (columns := get_life_cycle_columns(schema)):
        columns = [schema.paid_amount or next(iter(schema.roles.column_indices))]
    # Only lines of the same member can replace or cancel each other.
    members = table.codes.get((schema.member,)) if schema.member else None
    is_related = slice(None) if members is None else np.isin(members[:, 0], members[rows, 0])
    related_numbers = table.numbers[is_related]
    lines = batches.fetch_records(connection, related_numbers, ("records",), columns)["records"]
    net_paid = (
        pl.col("net_paid") if schema.paid_amount else pl.lit(None, pl.Float64).alias("net_paid")
    )
    return (
        resolve_life_cycle(lines, schema)
        .with_columns(record_number=related_numbers)
        .filter("is_in_force", np.isin(related_numbers, numbers))
        .select("record_number", net_paid.fill_nan(None))
    )


def _iter_pattern_tables(connection: Connection, numbers: np.ndarray) -> Iterator[PatternTable]:
    schema, family_names = read_claim_schema(connection), tuple(load_families())
    extractor = None
    for start in range(0, len(numbers), _CHUNK_ROWS):
        chunk = numbers[start : start + _CHUNK_ROWS]
        stored = case_inputs.fetch_inputs(connection, chunk)
        records = to_records(stored["records"], schema.roles)
        signals = SignalVector.from_frame(stored["signals"]).select_families(family_names)
        extractor = extractor or NumericFeatureExtractor.from_sample(records.numeric_values, schema)
        # A search compares no ids, which would take long to hash.
        keys = np.zeros(len(chunk), np.uint64)
        batch = ScoredBatch(records.numeric_values, records.codes, keys, chunk, keys[:0], signals)
        yield PatternTable.from_batch(batch, extractor)
