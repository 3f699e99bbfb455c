"""Finding the stored lines that count a claim's total, in a table that repeats it on each line."""

import numpy as np
from sqlalchemy import Connection

from claimsift.records.counted_totals import hash_lines, hash_totals, list_total_columns
from claimsift.records.row_groups import is_hash_in
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches
from claimsift.workspace.stored_lines import iter_lines
from claimsift.workspace.writer_state import WriterState


def fetch_counting_lines(
    connection: Connection, state: WriterState, schema: ClaimSchema, lines: np.ndarray
) -> np.ndarray:
    """Return `hash_lines` of the current stored lines that count one of the totals of `lines`."""
    index, stop = state.total_index, state.record_count
    start, (claim_columns, amount_columns) = len(index.hashes), list_total_columns(schema)
    hashes = np.zeros(stop - start, np.uint64)
    for frame, numbers in iter_lines(connection, [*claim_columns, *amount_columns], start, stop):
        hashes[numbers - start] = hash_totals(frame, schema)
    index.append_hashes(hashes)

    numbers = np.flatnonzero(is_hash_in(index.hashes, lines["total"]))
    key_index = state.load_key_index(connection)
    keys = key_index.hashes[numbers]
    is_current = (keys == 0) | (key_index.find_latest(keys) == numbers)
    if not len(numbers := numbers[is_current & batches.get_stored_mask(connection, numbers)]):
        return lines[:0]
    frame = batches.fetch_records(connection, numbers, ("records",))["records"]
    return hash_lines(to_records(frame, schema.roles), schema)
