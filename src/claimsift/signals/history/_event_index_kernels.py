"""Kernels that maintain and search the timelines that index the log.

A timeline lists the log rows that have one key (a member, a provider, a member with an amount) as
events sorted by day. Events hold cumulative totals, so the count and the sum over any window take
two searches and a subtraction. Timelines are derived from the log, and are not saved.

All events are allocated in one arena. `headers` has a row for each timeline, called its slot, which
locates its events. `slots[row, timeline]` is that slot for a log row and a timeline index, or -1.
"""

import numpy as np

from claimsift.runtime.intrinsics import prefetch_element
from claimsift.runtime.jit import jit_inline, jit_no_alloc
from claimsift.signals.history._log_kernels import (
    CLAIM_KEY,
    IS_LIVE,
    NETTING,
    RECORD_KEY,
    START_DAY,
    TIMELINE_COUNT,
    VISITS,
    get_net_totals,
)

# Columns of an event. SORT_KEY is day * 2**32 + log row. A timeline that is read only for totals is
# daily: one event aggregates a day's rows, and its SORT_KEY has their count instead of a log row.
SORT_KEY, TOTAL_VISITS, TOTAL_CENTS, EVENT_WIDTH = range(4)
# Columns of a header. SEARCH_HINT is the offset at which the longest window last started; it
# affects only the speed of the next search.
OFFSET, LENGTH, CAPACITY, SEARCH_HINT, HEADER_WIDTH = range(5)
# The events, the free lists, and a bit mask of the timeline indices that are daily. Element n of
# the free lists is the head of a linked list of free blocks of 2**n events, or 0 if it is empty.
Arena = tuple[np.ndarray, np.ndarray, int]
# This element of the free lists is the index of the first event that was never allocated.
ARENA_TOP = 32


@jit_inline
def make_sort_key(day: int, row: int) -> int:
    return (day << 32) + row


@jit_inline
def get_sort_key(events: np.ndarray, event: int) -> int:
    # An unsigned index skips Numba's wraparound check for negative indices.
    return events[np.uint64(event), SORT_KEY]


@jit_inline
def get_event_day(events: np.ndarray, event: int) -> int:
    return get_sort_key(events, event) >> 32


@jit_inline
def get_event_row(events: np.ndarray, event: int) -> int:
    """Return the event's log row or, on a daily timeline, its row count."""
    return get_sort_key(events, event) & 0xFFFFFFFF


@jit_inline
def get_event_range(headers: np.ndarray, slot: int) -> tuple[int, int]:
    """Return the start and stop of a timeline's events in the arena."""
    stop = headers[slot, OFFSET] + headers[slot, LENGTH]
    return stop - headers[slot, LENGTH], stop


@jit_inline
def search_from_end(events: np.ndarray, start: int, stop: int, sort_key: int) -> int:
    """Return the first event in [start, stop) with at least `sort_key`, or `stop`.

    It is an exponential search from `stop`, as most records are the latest of their timelines.
    """
    step = 1
    while stop - step >= start and get_sort_key(events, stop - step) >= sort_key:
        stop -= step
        step *= 2
    start = max(start, stop - step + 1)
    while start < stop:
        middle = (start + stop) >> 1
        if get_sort_key(events, middle) >= sort_key:
            stop = middle
        else:
            start = middle + 1
    return stop


@jit_inline
def search_from_hint(events: np.ndarray, start: int, stop: int, sort_key: int, hint: int) -> int:
    """Like `search_from_end`, for a result that is probably at `hint` or soon after it."""
    hint, step = min(hint, stop), 1
    while hint < stop and get_sort_key(events, hint) < sort_key:
        start, hint = hint + 1, min(hint + step, stop)
        step *= 2
    return search_from_end(events, start, hint, sort_key)


@jit_inline
def insert_row(
    arena: Arena, headers: np.ndarray, slots: np.ndarray, log: np.ndarray, row: int
) -> None:
    """Insert a log row into each of its timelines."""
    events, free_lists, daily_mask = arena
    day, (visits, cents) = log[row, START_DAY], get_net_totals(log, row)
    for timeline in range(TIMELINE_COUNT):
        slot = slots[row, timeline]
        if slot < 0:
            continue
        start, stop = get_event_range(headers, slot)
        is_daily = daily_mask >> timeline & 1
        event = search_from_end(events, start, stop, make_sort_key(day + 1, 0))
        if is_daily and event > start and get_event_day(events, event - 1) == day:
            event -= 1
            events[event, SORT_KEY] += 1
        else:
            if stop - start == headers[slot, CAPACITY]:
                shift = _reallocate_timeline(events, free_lists, headers, slot) - start
                start, stop, event = start + shift, stop + shift, event + shift
            for later in range(stop, event, -1):
                _copy_event(events, later - 1, later)
            events[event, SORT_KEY] = make_sort_key(day, 1 if is_daily else row)
            for total in (TOTAL_VISITS, TOTAL_CENTS):
                events[event, total] = events[event - 1, total] if event > start else 0
            headers[slot, LENGTH] += 1
            stop += 1
        _add_totals(events, event, stop, visits, cents)


@jit_no_alloc
def remove_row(
    arena: Arena, headers: np.ndarray, slots: np.ndarray, log: np.ndarray, row: int
) -> None:
    """Remove a superseded log row from its timelines, and clear its IS_LIVE."""
    events, _, daily_mask = arena
    visits, cents = get_net_totals(log, row)
    for timeline in range(TIMELINE_COUNT):
        slot = slots[row, timeline]
        if slot < 0:
            continue
        is_daily = daily_mask >> timeline & 1
        event, stop = _find_event(events, headers, slot, log, row, is_daily)
        _add_totals(events, event, stop, -visits, -cents)
        if is_daily and get_event_row(events, event) > 1:
            events[event, SORT_KEY] -= 1
            continue
        for later in range(event + 1, stop):
            _copy_event(events, later, later - 1)
        headers[slot, LENGTH] -= 1
    log[row, IS_LIVE] = 0


@jit_no_alloc
def set_netting(
    arena: Arena, headers: np.ndarray, slots: np.ndarray, log: np.ndarray, row: int, netting: int
) -> None:
    """Set the NETTING of a log row that is on its timelines, and update their totals."""
    events, _, daily_mask = arena
    old_visits, old_cents = get_net_totals(log, row)
    log[row, NETTING] = netting
    visits, cents = get_net_totals(log, row)
    for timeline in range(TIMELINE_COUNT):
        slot = slots[row, timeline]
        if slot >= 0:
            event, stop = _find_event(events, headers, slot, log, row, daily_mask >> timeline & 1)
            _add_totals(events, event, stop, visits - old_visits, cents - old_cents)


@jit_inline
def _find_event(
    events: np.ndarray, headers: np.ndarray, slot: int, log: np.ndarray, row: int, is_daily: int
) -> tuple[int, int]:
    """Return the event of a log row on the timeline `slot`, and the stop of that timeline."""
    start, stop = get_event_range(headers, slot)
    sort_key = make_sort_key(log[row, START_DAY], 0 if is_daily else row)
    return search_from_end(events, start, stop, sort_key), stop


@jit_inline
def _add_totals(events: np.ndarray, start: int, stop: int, visits: int, cents: int) -> None:
    for event in range(start, stop):
        events[np.uint64(event), TOTAL_VISITS] += visits
        events[np.uint64(event), TOTAL_CENTS] += cents


@jit_inline
def _copy_event(events: np.ndarray, source: int, target: int) -> None:
    for column in range(EVENT_WIDTH):
        events[np.uint64(target), column] = events[np.uint64(source), column]


@jit_inline
def _reallocate_timeline(
    events: np.ndarray, free_lists: np.ndarray, headers: np.ndarray, slot: int
) -> int:
    """Move a full timeline to a block of twice its capacity, and return the block's start."""
    start, stop = get_event_range(headers, slot)
    size_class = 0
    while 1 << size_class <= stop - start:
        size_class += 1
    target = free_lists[size_class]
    # A free block stores the link to the next one in its first SORT_KEY.
    if target > 0:
        free_lists[size_class] = events[target, SORT_KEY]
    else:
        target = free_lists[ARENA_TOP]
        free_lists[ARENA_TOP] += 1 << size_class
    for event in range(start, stop):
        _copy_event(events, event, target + event - start)
    if size_class:
        events[start, SORT_KEY], free_lists[size_class - 1] = free_lists[size_class - 1], start
    headers[slot, OFFSET], headers[slot, CAPACITY] = target, 1 << size_class
    return target


@jit_no_alloc
def build_timelines(arena: Arena, headers: np.ndarray, slots: np.ndarray, log: np.ndarray) -> None:
    """Insert every live row of `log` into timelines that are empty."""
    for row in range(len(log)):
        for timeline in range(TIMELINE_COUNT if row + 8 < len(log) else 0):
            prefetch_element(headers, HEADER_WIDTH * np.int64(slots[row + 8, timeline]))
            if slots[row + 4, timeline] >= 0:
                stop = get_event_range(headers, slots[row + 4, timeline])[1]
                prefetch_element(arena[0], EVENT_WIDTH * stop - 1)
        if log[row, IS_LIVE] != 0:
            insert_row(arena, headers, slots, log, row)


@jit_no_alloc
def build_id_index(
    id_rows: np.ndarray, id_slots: np.ndarray, log: np.ndarray, first_row: int
) -> None:
    """Run `update_id_index` on the log rows from `first_row` on, one for each of `id_slots`."""
    for index in range(len(id_slots)):
        record_slot, claim_slot = id_slots[index, RECORD_KEY], id_slots[index, CLAIM_KEY]
        update_id_index(id_rows, record_slot, claim_slot, log, first_row + index)


@jit_inline
def update_id_index(
    id_rows: np.ndarray, record_slot: int, claim_slot: int, log: np.ndarray, row: int
) -> None:
    """`id_rows` has 1 + the log row of a record's latest version or a claim's first line, or 0."""
    if record_slot >= 0:
        id_rows[record_slot, 0] = row + 1
    if claim_slot >= 0 and log[row, VISITS]:
        id_rows[claim_slot, 0] = row + 1


@jit_no_alloc
def renumber_slots(slots: np.ndarray, is_used: np.ndarray, new_slots: np.ndarray) -> None:
    """Mark in `is_used` the timelines in `slots`, and renumber `slots` to count only those."""
    for row in range(len(slots)):
        for timeline in range(TIMELINE_COUNT):
            if slots[row, timeline] >= 0:
                is_used[slots[row, timeline]] = True
    used_count = 0
    for slot in range(len(is_used)):
        new_slots[slot] = used_count
        used_count += is_used[slot]
    for row in range(len(slots)):
        for timeline in range(TIMELINE_COUNT):
            if slots[row, timeline] >= 0:
                slots[row, timeline] = new_slots[slots[row, timeline]]
