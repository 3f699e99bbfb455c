"""Numbering the stored lines and reversals of a claim when a refit gives them one id."""

from collections import defaultdict
from itertools import groupby

import numpy as np
from sqlalchemy import Connection

from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.claim_schema_inference import infer_claim_schema
from claimsift.schema.roles import Roles
from claimsift.store import batches, submitted_files
from claimsift.workspace.claim_lines import ClaimLine, assign_claim_lines, build_claim_lines

_CHUNK_ROWS = 20_000


def compute_id_suffixes(
    connection: Connection, roles: Roles, keys: np.ndarray, links: np.ndarray
) -> np.ndarray:
    """Return the line number to append to each record's id, or 0.

    The arrays are indexed by record number. `keys` has the hashes of the ids under `roles`, and
    `links` has 1 + the number of the version that each record replaced under the old ids, or 0.
    """
    suffixes, corrections = np.zeros(len(keys), np.int64), np.flatnonzero(links)
    replaced_numbers = links[corrections].astype(np.int64) - 1
    current_numbers = np.setdiff1d(np.flatnonzero(keys), replaced_numbers)
    unique_keys, counts = np.unique(keys[current_numbers], return_counts=True)
    numbers = current_numbers[np.isin(keys[current_numbers], unique_keys[counts > 1])]
    if not len(numbers):
        return suffixes
    frames = batches.fetch_records(connection, current_numbers[:_CHUNK_ROWS], ("records",))
    sample = to_records(frames["records"], roles)
    schema = infer_claim_schema(roles, sample.numeric_values, sample.codes)

    file_ids = np.full(len(keys), -1)
    for file in reversed(submitted_files.list_files(connection)):
        file_ids[submitted_files.get_added_numbers(connection, file.id)] = file.id
    claims: dict[int, list[tuple[int, object, ClaimLine]]] = defaultdict(list)
    for chunk in np.split(numbers, range(_CHUNK_ROWS, len(numbers), _CHUNK_ROWS)):
        frames = batches.fetch_records(connection, chunk, ("records", "results"))
        lines = build_claim_lines(to_records(frames["records"], roles), schema)
        for number, received, line in zip(chunk, frames["results"]["received"], lines, strict=True):
            # The records of one request have no file, but were received at the same time.
            submission = received if file_ids[number] < 0 else int(file_ids[number])
            claims[keys[number]].append((number, submission, line))
    for rows in claims.values():
        suffixes[[number for number, _, _ in rows]] = _number_lines(rows, schema)
    # A replaced version stays on the line of its correction.
    for later, earlier in zip(corrections[::-1], replaced_numbers[::-1], strict=True):
        if keys[earlier] == keys[later]:
            suffixes[earlier] = suffixes[later]
    return suffixes


def _number_lines(rows: list[tuple[int, object, ClaimLine]], schema: ClaimSchema) -> list[int]:
    """Return the suffixes of one claim's `rows`, matching each submission with the earlier ones."""
    suffixes: list[int] = []
    lines: list[ClaimLine] = []
    for _, submission_rows in groupby(rows, lambda row: row[1]):
        submitted_lines = [line for _, _, line in submission_rows]
        suffixes += assign_claim_lines(submitted_lines, lines, schema, accept_corrections=False)
    return suffixes
