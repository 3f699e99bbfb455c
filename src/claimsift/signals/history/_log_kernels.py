"""The layout of the log of recent records, and the kernel that encodes records as its rows."""

import numpy as np

from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.runtime.hashing import combine_hashes, mix_bits
from claimsift.runtime.jit import jit_inline, jit_no_alloc
from claimsift.schema.claim_schema import MAX_ENTITIES

# Timeline indices. A record is on one timeline for each of `ClaimSchema.entities`, in that order,
# and on the timeline of the records with the same member and absolute amount.
MEMBER_TIMELINE, PROVIDER_TIMELINE, FIRST_OTHER_TIMELINE = range(3)
AMOUNT_TIMELINE = MAX_ENTITIES
TIMELINE_COUNT = MAX_ENTITIES + 1

# Columns of the log, which is int64. Days count from 1970. VISITS is 1 for the first line of a
# claim that is not a reversal, else 0. IS_LIVE is 0 for a superseded version or an invalid date,
# `LIVE_REPLACEMENT` for a line that replaces another, and otherwise 1.
RECORD_KEY, CLAIM_KEY, START_DAY, END_DAY, CENTS, VISITS, IS_LIVE = range(7)
LIVE_REPLACEMENT = 2
# A hash of all codes and numbers, a 64-bit Bloom filter of the codes, and the procedure's hash.
CONTENT_HASH, CODE_BLOOM, PROCEDURE = range(7, 10)
# A hash of the codes alone: equal Bloom filters do not imply equal codes. It is 0 for a record
# without codes, and in a row from version 1 of the state, which lacks this column.
CODE_HASH = 10
# The first of the key columns, one for each timeline index. A key of 0 is on no timeline.
TIMELINE_KEYS = 11
MEMBER_KEY = TIMELINE_KEYS + MEMBER_TIMELINE
PROVIDER_KEY = TIMELINE_KEYS + PROVIDER_TIMELINE
AMOUNT_KEY = TIMELINE_KEYS + AMOUNT_TIMELINE
# What the row adds to its timelines' totals. If it is 0, those are VISITS and CENTS. Otherwise its
# low bits are one of the states below, and its others are the net amount in cents.
NETTING = TIMELINE_KEYS + TIMELINE_COUNT
NOT_IN_FORCE, LINE_IN_FORCE, VISIT_IN_FORCE = 1, 2, 3
STATE_BITS = 2
# Two columns with the ids and dates that link adjustments, as `_link_kernels` packs them.
LINKS = NETTING + 1
LOG_WIDTH = LINKS + 2

MISSING_CENTS = -(2**62)
# Integer cents keep the cumulative totals exact; this bound keeps them from overflowing.
MAX_CENTS = 2**41
MAX_DAY = 2**22
_MAX_STAY_DAYS = 3660


@jit_no_alloc
def write_entries(
    numeric_values: np.ndarray,
    codes: np.ndarray,
    keys: np.ndarray,
    field_columns: np.ndarray,
    entity_columns: np.ndarray,
    group_salts: np.ndarray,
    number_columns: np.ndarray,
    log: np.ndarray,
    first_row: int,
) -> None:
    """Encode records as the rows of `log` from `first_row` on.

    Parameters
    ----------
    numeric_values, codes, keys : arrays
        As in `Records`.
    field_columns : int64 array of shape (5,)
        The columns of the start date, end date and paid amount in `numeric_values`, then of the
        claim and procedure in `codes`; -1 where absent.
    entity_columns : int64 array
        The column in `codes` of each entity.
    group_salts : int64 array
        For each column of `codes`, the salt of its code group, or 0 to exclude it from the hashes.
    number_columns : int64 array
        The columns of `numeric_values` that the content hash includes.
    """
    start_column, end_column, paid_column = field_columns[0], field_columns[1], field_columns[2]
    claim_column, procedure_column = field_columns[3], field_columns[4]
    for row in range(len(keys)):
        entry, values = log[first_row + row], numeric_values[row]
        start = np.floor(values[start_column] / SECONDS_PER_DAY) if start_column >= 0 else 0.0
        end = np.floor(values[end_column] / SECONDS_PER_DAY) if end_column >= 0 else start
        cents = values[paid_column] * 100 if paid_column >= 0 else np.nan
        is_dated = abs(start) < MAX_DAY
        has_end = start <= end < start + _MAX_STAY_DAYS and is_dated
        entry[RECORD_KEY] = np.int64(keys[row])
        entry[CLAIM_KEY] = np.int64(codes[row, claim_column]) if claim_column >= 0 else 0
        entry[IS_LIVE] = is_dated
        entry[START_DAY] = np.int64(start) if is_dated else 0
        entry[END_DAY] = np.int64(end) if has_end else entry[START_DAY]
        entry[CENTS] = np.int64(np.rint(cents)) if abs(cents) < MAX_CENTS else MISSING_CENTS
        entry[VISITS] = not cents < 0
        entry[NETTING] = entry[LINKS] = entry[LINKS + 1] = 0

        # A sum and a union, so that the order of the codes within a group makes no difference.
        content_hash, bloom = np.uint64(0), np.uint64(0)
        for column in range(len(group_salts)):
            is_included = np.uint64((group_salts[column] != 0) & (codes[row, column] != 0))
            token = combine_hashes(np.uint64(group_salts[column]), codes[row, column])
            content_hash += token * is_included
            bloom |= is_included << (token >> np.uint64(58))
        entry[CODE_HASH] = content_hash
        for column in number_columns:
            if abs(values[column]) < 1e14:
                fixed_point = np.uint64(np.int64(values[column] * 1e4))
                content_hash += combine_hashes(np.uint64(column), fixed_point)
        entry[CONTENT_HASH], entry[CODE_BLOOM] = content_hash, bloom
        entry[PROCEDURE] = np.int64(codes[row, procedure_column]) if procedure_column >= 0 else 0

        for timeline in range(MAX_ENTITIES):
            has_entity = timeline < len(entity_columns) and is_dated
            code = codes[row, entity_columns[timeline]] if has_entity else np.uint64(0)
            entry[TIMELINE_KEYS + timeline] = (
                combine_hashes(np.uint64(timeline), code) if code != 0 else np.uint64(0)
            )
        # The content hash substitutes for an absent member column or a missing amount.
        owner = np.uint64(entry[MEMBER_KEY]) if len(entity_columns) > 0 else content_hash
        amount = abs(entry[CENTS]) if entry[CENTS] != MISSING_CENTS else np.int64(content_hash)
        has_amount_key = is_dated and owner != 0 and entry[CENTS] != 0
        entry[AMOUNT_KEY] = (
            combine_hashes(mix_bits(owner), np.uint64(amount)) if has_amount_key else np.uint64(0)
        )


@jit_inline
def get_cents(log: np.ndarray, row: int) -> int:
    """Return 0 for a missing amount."""
    return 0 if log[row, CENTS] == MISSING_CENTS else log[row, CENTS]


@jit_inline
def get_net_totals(log: np.ndarray, row: int) -> tuple[int, int]:
    """Return the visits and cents that the row adds to its timelines."""
    netting = log[row, NETTING]
    if netting == 0:
        return log[row, VISITS], get_cents(log, row)
    return int(netting & VISIT_IN_FORCE == VISIT_IN_FORCE), netting >> STATE_BITS
