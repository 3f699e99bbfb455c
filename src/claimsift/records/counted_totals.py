"""Finding the rows whose claim's total a line of an earlier file, request or call has counted.

This concerns tables that repeat the total on lines without numbers. Within one input, a
`RepeatMarker` has left the total on one line of each claim.
"""

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column
from claimsift.records.raw_cells import build_lossy_frame, mask_lossless_cells, restore_raw_cells
from claimsift.records.record_columns import get_comparable_values, replace_column
from claimsift.records.records import Records
from claimsift.records.repeated_totals import REPEAT_COLUMN, REPEATED, find_total_rows
from claimsift.records.row_groups import hash_rows, is_hash_in
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role, Roles

# The hashes of a line's claim with its total (0 if it counts none), of its service and of its id.
LINE_DTYPE = np.dtype([("total", "u8"), ("service", "u8"), ("key", "u8")])


def has_unnumbered_totals(roles: Roles) -> bool:
    return bool(roles.claim_totals and roles.claim_totals.claim_columns)


def hash_lines(records: Records, schema: ClaimSchema) -> np.ndarray:
    """Return an element of `LINE_DTYPE` for each of `records`."""
    claim_columns, amount_columns = list_total_columns(schema)
    frame = records.select_columns([*claim_columns, *amount_columns])
    service_columns = schema.roles.get_columns(Role.ID, Role.TIME, Role.CODE)
    lines = np.empty(len(records), LINE_DTYPE)
    lines["total"] = hash_totals(frame, schema) * find_total_rows(records.roles, records.codes)
    lines["service"] = hash_rows(
        *(hash_column(frame[name]) for name in claim_columns),
        *(get_comparable_values(records, name) for name in service_columns),
    )
    lines["key"] = records.keys
    return lines


def find_counted_rows(lines: np.ndarray, earlier_lines: np.ndarray) -> np.ndarray:
    """Return a mask of one input's `lines` whose total one of `earlier_lines` counts.

    An input that corrects that line, or bills its service again, keeps its own total.
    """
    is_resent = is_hash_in(earlier_lines["key"], lines["key"])
    is_resent |= is_hash_in(earlier_lines["service"], lines["service"])
    totals = earlier_lines["total"]
    return is_hash_in(lines["total"], totals) & ~is_hash_in(lines["total"], totals[is_resent])


def mark_repeated_totals(records: Records, mask: np.ndarray) -> Records:
    """Count the totals of the records in `mask` as 0. Their raw cells keep the amounts."""
    if not mask.any():
        return records
    frame = records.to_frame()
    result = replace_column(records, frame[REPEAT_COLUMN].set(pl.Series(mask), REPEATED))
    if result.get_dicts() is not None:
        return result
    raw_cells = restore_raw_cells(frame, records.get_lossy_cells()).drop(REPEAT_COLUMN)
    typed = result.to_frame()
    lossy = (mask_lossless_cells(raw, typed[raw.name]) for raw in raw_cells if raw.name in typed)
    result = result.attach_lossy_cells(build_lossy_frame(lossy, typed))
    result.unparsed_cells = records.unparsed_cells
    return result


def list_total_columns(schema: ClaimSchema) -> tuple[list[str], list[str]]:
    """Return the columns that identify a version of a claim, and those of its totals."""
    totals = schema.roles.claim_totals
    assert totals is not None
    return [*totals.claim_columns, *filter(None, [schema.member])], totals.columns


def hash_totals(frame: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
    """Return the hash of each line's claim with its totals, or 0 if it lacks an id or a total."""
    claim_columns, amount_columns = list_total_columns(schema)
    claims = [hash_column(frame[name]) for name in claim_columns]
    amounts = frame[amount_columns].cast(pl.Float64).fill_null(0).to_numpy().T
    return hash_rows(*claims, *amounts.view(np.uint64)) * (amounts.any(axis=0) & (claims[0] != 0))
