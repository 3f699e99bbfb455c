"""Kernels that store each log row's life-cycle links, and collect the rows that they connect."""

import numpy as np

from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.records.adjustments import Adjustment
from claimsift.runtime.hash_table import HashIndex, find_row
from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.jit import jit_inline, jit_no_alloc
from claimsift.signals.history._log_kernels import (
    AMOUNT_KEY,
    CENTS,
    IS_LIVE,
    LINKS,
    LIVE_REPLACEMENT,
    MEMBER_KEY,
    NETTING,
    NOT_IN_FORCE,
    PROCEDURE,
    PROVIDER_KEY,
    START_DAY,
    VISITS,
)

# The bit fields of the two columns at `LINKS`, as (column, shift, width). Ids are compared only
# within one member, so a part of their hashes is enough.
CLAIM, PAYER_CLAIM, ORIGINAL_CLAIM, LINE, PAID_DAY, KIND, IS_NEGATIVE = range(7)
LINK_FIELDS = (
    (0, 0, 29), (0, 29, 29), (1, 0, 29), (1, 29, 19), (1, 48, 16), (0, 58, 4), (0, 62, 1),
)  # fmt: skip

# A row has a key for each of its three ids, and one for its service.
_SERVICE, KEY_COUNT = 3, 4
# Columns of a key's row. A node is `KEY_COUNT` * log row + key index + 1, and 0 ends a list.
_LAST_NODE, _NODE_COUNT, _IS_ADJUSTED, _LAST_SEARCH, HEAD_WIDTH = range(5)
# A larger set of linked rows is not netted, and a service with more rows only at its adjustments.
MAX_LINKED_ROWS, _MAX_SERVICE_ROWS = 4096, 64


@jit_no_alloc
def write_links(
    values: np.ndarray,
    value_columns: np.ndarray,
    ids: np.ndarray,
    id_columns: np.ndarray,
    kinds: np.ndarray,
    log: np.ndarray,
    first_row: int,
) -> bool:
    """Add the life cycle to the log rows from `first_row` on. Return whether any adjusts a line.

    Parameters
    ----------
    values, value_columns : arrays
        The numeric values as received, and the columns of the paid amount and paid date, or -1.
    ids, id_columns : arrays
        Hashes, and the column of each field from `CLAIM` to `LINE`, or -1.
    kinds : int8 array
        Each row's `Adjustment`. It is empty if only a negative amount can mark one.
    """
    amount_column, date_column, has_adjustment = value_columns[0], value_columns[1], False
    for index in range(len(values)):
        row = first_row + index
        is_negative = amount_column >= 0 and values[index, amount_column] < 0
        kind = np.int64(kinds[index]) if len(kinds) else is_negative * Adjustment.REVERSAL.value
        day = values[index, date_column] / SECONDS_PER_DAY if date_column >= 0 else 0.0
        for field in range(LINE + 1):
            if id_columns[field] >= 0:
                _set_link(log, row, field, np.int64(ids[index, id_columns[field]]))
        _set_link(log, row, PAID_DAY, np.int64(min(day, 2**16 - 1)) if day > 0 else 0)
        _set_link(log, row, KIND, kind)
        _set_link(log, row, IS_NEGATIVE, np.int64(is_negative))
        if Adjustment.REPLACED.value <= kind <= Adjustment.VOIDED.value:
            log[row, VISITS], log[row, NETTING] = 0, NOT_IN_FORCE
        elif Adjustment.NONE.value < kind <= Adjustment.CLAIM_REPLACEMENT.value:
            log[row, VISITS] = 0
            log[row, IS_LIVE] *= LIVE_REPLACEMENT
        if kind == Adjustment.DENIED.value:
            log[row, CENTS] = log[row, AMOUNT_KEY] = 0
        has_adjustment |= _is_adjustment(kind)
    return has_adjustment


@jit_inline
def _set_link(log: np.ndarray, row: int, field: int, value: int) -> None:
    column, shift, width = LINK_FIELDS[field]
    log[row, LINKS + column] |= (value & ((1 << width) - 1)) << shift


@jit_inline
def _get_link(log: np.ndarray, row: int, field: int) -> int:
    column, shift, width = LINK_FIELDS[field]
    return log[row, LINKS + column] >> shift & ((1 << width) - 1)


@jit_inline
def _is_adjustment(kind: int) -> bool:
    return 0 < kind <= Adjustment.CLAIM_REPLACEMENT.value or kind >= Adjustment.REVERSAL.value


@jit_inline
def _compute_key(log: np.ndarray, row: int, key_index: int) -> np.uint64:
    """Return the hash of the row's member with one of its ids or its service, or 0."""
    if key_index == _SERVICE:
        value = combine_hashes(np.uint64(log[row, PROVIDER_KEY]), np.uint64(log[row, PROCEDURE]))
        value = combine_hashes(value, np.uint64(log[row, START_DAY] + 2**32))
    else:
        value = np.uint64(_get_link(log, row, key_index))
    member = np.uint64(log[row, MEMBER_KEY])
    return combine_hashes(member, value) if member != 0 and value != 0 else np.uint64(0)


@jit_no_alloc
def collect_linked_rows(
    hash_index: HashIndex,
    heads: np.ndarray,
    nodes: np.ndarray,
    log: np.ndarray,
    start: int,
    stop: int,
    first_new_row: int,
    pairs: np.ndarray,
) -> tuple[int, int]:
    """Index the log rows from `start` on, until `stop` or until `pairs` may be too short.

    For each row from `first_new_row` on that shares a key with an adjustment, `pairs` gets that row
    with each row so far that is linked to it. `heads` are the rows of `hash_index`. `nodes` has,
    for each log row, the previous node of each key, then the last search that found the row.
    Return the next row to index, and the number of pairs.
    """
    count = 0
    for row in range(start, stop):
        if count + MAX_LINKED_ROWS > len(pairs):
            return row, count
        is_linked = is_adjustment = _is_adjustment(_get_link(log, row, KIND))
        for key_index in range(KEY_COUNT):
            slot = find_row(hash_index, _compute_key(log, row, key_index), True)
            if slot < 0:
                continue
            nodes[row, key_index] = heads[slot, _LAST_NODE]
            heads[slot, _LAST_NODE] = KEY_COUNT * row + key_index + 1
            heads[slot, _NODE_COUNT] += 1
            heads[slot, _IS_ADJUSTED] |= is_adjustment
            if key_index != _SERVICE or heads[slot, _NODE_COUNT] <= _MAX_SERVICE_ROWS:
                is_linked |= heads[slot, _IS_ADJUSTED] != 0
        if is_linked and row >= first_new_row:
            count += _search_links(hash_index, heads, nodes, log, row, pairs[count:])
    return stop, count


@jit_no_alloc
def _search_links(
    hash_index: HashIndex,
    heads: np.ndarray,
    nodes: np.ndarray,
    log: np.ndarray,
    row: int,
    pairs: np.ndarray,
) -> int:
    """Search breadth-first along ids and adjusted services, with `pairs` as the queue."""
    search = nodes[row, KEY_COUNT] = row + 1
    pairs[0, 0] = pairs[0, 1] = row
    index, count = 0, 1
    while index < count:
        for key_index in range(KEY_COUNT):
            slot = find_row(hash_index, _compute_key(log, pairs[index, 1], key_index), False)
            if slot < 0 or heads[slot, _LAST_SEARCH] == search:
                continue
            if key_index == _SERVICE and not heads[slot, _IS_ADJUSTED]:
                continue
            heads[slot, _LAST_SEARCH], node = search, heads[slot, _LAST_NODE]
            while node:
                other_row, other_index = divmod(node - 1, KEY_COUNT)
                node = nodes[other_row, other_index]
                if nodes[other_row, KEY_COUNT] == search:
                    continue
                if count == MAX_LINKED_ROWS:
                    return 0
                nodes[other_row, KEY_COUNT] = search
                pairs[count, 0], pairs[count, 1] = row, other_row
                count += 1
        index += 1
    return count
