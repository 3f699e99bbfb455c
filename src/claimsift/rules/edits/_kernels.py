"""Lookups in a dated table, and the comparison of the lines of each visit."""

from typing import NamedTuple

import numpy as np

from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.jit import jit_inline, jit_kernel

MISSING = -1
# A line's modifiers are a mask, with a bit for each anatomic one, one for those that mark a
# distinct service even at the same site, and one for the other NCCI-associated modifiers.
ANATOMIC_BITS, DISTINCT_BIT, OTHER_BIT = 2**31 - 1, 2**31, 2**32


class EntryArrays(NamedTuple):
    """A table's entries, sorted by key, second code and first day.

    The entries of `key` are `offsets[key]` to `offsets[key + 1]`. Both days are inclusive.
    """

    offsets: np.ndarray
    second_codes: np.ndarray
    first_days: np.ndarray
    last_days: np.ndarray


@jit_inline
def _find_entry(table: EntryArrays, key: int, second_code: int, day: int) -> int:
    """Return the matching entry that started last among those in effect on `day`, or `MISSING`."""
    start = low = table.offsets[key]
    high = table.offsets[key + 1]
    while low < high:
        middle = (low + high) >> 1
        if table.second_codes[middle] <= second_code:
            low = middle + 1
        else:
            high = middle
    entry = low - 1
    while entry >= start and table.second_codes[entry] == second_code:
        if table.first_days[entry] <= day <= table.last_days[entry]:
            return entry
        entry -= 1
    return MISSING


@jit_kernel
def find_entries(table: EntryArrays, keys: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return each line's entry in a table without second codes, or `MISSING`."""
    entries = np.full(len(keys), MISSING)
    for row in range(len(keys)):
        if keys[row] != MISSING:
            entries[row] = _find_entry(table, keys[row], 0, days[row])
    return entries


@jit_kernel
def number_visits(
    members: np.ndarray, providers: np.ndarray, days: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return, for each line, the first row with the same four values.

    The result is `MISSING` where the label is, or where the member's or provider's hash is 0.
    """
    size = 4
    while size < 2 * len(days):
        size *= 2
    slots, visits = np.full(size, MISSING, np.int32), np.full(len(days), MISSING)
    for row in range(len(days)):
        if labels[row] == MISSING or members[row] == 0 or providers[row] == 0:
            continue
        parties = combine_hashes(members[row], providers[row])
        key = combine_hashes(parties, np.uint64((days[row] << 32) + labels[row]))
        slot = np.int64(key & np.uint64(size - 1))
        while slots[slot] != MISSING:
            other = slots[slot]
            has_same_parties = members[other] == members[row] and providers[other] == providers[row]
            if has_same_parties and days[other] == days[row] and labels[other] == labels[row]:
                break
            slot = (slot + 1) & (size - 1)
        if slots[slot] == MISSING:
            slots[slot] = row
        visits[row] = slots[slot]
    return visits


@jit_kernel
def link_distinct_lines(visits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the next row in a list of each visit's first lines of each value, or `MISSING`.

    A list starts at the row in `visits`. Omitting repeats keeps a huge visit from being quadratic.
    """
    next_rows = np.full(len(visits), MISSING)
    for row in range(len(visits)):
        other = visits[row]
        while other != MISSING and values[other] != values[row]:
            if next_rows[other] == MISSING:
                next_rows[other] = row
            other = next_rows[other]
    return next_rows


@jit_inline
def _is_bypassed(modifiers: int, other_modifiers: int) -> bool:
    is_same_site = modifiers & ANATOMIC_BITS == other_modifiers & ANATOMIC_BITS != 0
    return (modifiers | other_modifiers) & (DISTINCT_BIT if is_same_site else -1) != 0


@jit_kernel
def find_pair_hits(
    table: EntryArrays,
    allows_modifier: np.ndarray,
    keys: np.ndarray,
    codes: np.ndarray,
    days: np.ndarray,
    visits: np.ndarray,
    modifiers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column 2 line's first violated entry and its column 1 row, or `MISSING`."""
    entries, related_rows = np.full(len(keys), MISSING), np.full(len(keys), MISSING)
    next_rows = link_distinct_lines(visits, 2 * OTHER_BIT * codes + modifiers)
    for row in range(len(keys)):
        other = visits[row]
        while other != MISSING:
            if codes[other] != codes[row]:
                entry = _find_entry(table, keys[other], codes[row], days[row])
                if (
                    entry != MISSING
                    and not (
                        allows_modifier[entry] and _is_bypassed(modifiers[row], modifiers[other])
                    )
                    and (entries[row] == MISSING or entry < entries[row])
                ):
                    entries[row], related_rows[row] = entry, other
            other = next_rows[other]
    return entries, related_rows


@jit_kernel
def find_add_on_hits(
    table: EntryArrays,
    is_closed: np.ndarray,
    keys: np.ndarray,
    codes: np.ndarray,
    days: np.ndarray,
    last_days: np.ndarray,
    visits: np.ndarray,
    services: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first entry and the primary code count of each add-on line without a primary.

    A primary line has the same element of `visits`, and shares a day. Lines of one visit with the
    same element of `services` must have the same code and days.
    """
    entries, primary_counts = np.full(len(keys), MISSING), np.zeros(len(keys), np.int64)
    next_rows = link_distinct_lines(visits, services)
    for row in range(len(keys)):
        key, day, other = keys[row], days[row], visits[row]
        while other != MISSING and (
            max(day, days[other]) > min(last_days[row], last_days[other])
            or _find_entry(table, key, codes[other], day) == MISSING
        ):
            other = next_rows[other]
        if other != MISSING or visits[row] == MISSING:
            continue
        last_code = MISSING
        for entry in range(table.offsets[key + 1] - 1, table.offsets[key] - 1, -1):
            if table.first_days[entry] <= day <= table.last_days[entry]:
                if not is_closed[entry]:
                    entries[row] = MISSING
                    break
                primary_counts[row] += table.second_codes[entry] != last_code
                entries[row], last_code = entry, table.second_codes[entry]
    return entries, primary_counts
