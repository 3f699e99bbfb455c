"""Kernels for an entity's recent visits, amounts and distinct counterparts.

Every window ends on the day of the log row `row`. It has the lines in force, including that
record, and excludes `superseded_row`: the record's earlier version on this timeline, or -1.
"""

import numpy as np

from claimsift.runtime.jit import jit_inline
from claimsift.signals.history._event_index_kernels import (
    SEARCH_HINT,
    TOTAL_CENTS,
    TOTAL_VISITS,
    get_event_day,
    get_event_range,
    get_event_row,
    make_sort_key,
    search_from_end,
    search_from_hint,
)
from claimsift.signals.history._log_kernels import (
    CENTS,
    MISSING_CENTS,
    NETTING,
    NOT_IN_FORCE,
    START_DAY,
    TIMELINE_KEYS,
    get_cents,
    get_net_totals,
)

WINDOW_DAYS = (1, 7, 30, 365)
_WEEK_WINDOW, _YEAR_WINDOW = WINDOW_DAYS.index(7), WINDOW_DAYS.index(365)
# Offsets of an entity's signals: the visit count in each window, the amount total in each window,
# then the largest burst of each, relative to the entity's own past year.
COUNT, TOTAL, COUNT_BURST, TOTAL_BURST, ACTIVITY_SIGNAL_COUNT = 0, 4, 8, 9, 10
# Its explanation data has the same counts and totals, then each burst's window index and baseline.
COUNT_BURST_DATA, TOTAL_BURST_DATA, ACTIVITY_DATA_WIDTH = 8, 10, 12

# Gaps of at least this many days are left out of an entity's baseline, if visits on random days
# would all miss them with at most this probability.
_MIN_GAP_DAYS, _MAX_GAP_PROBABILITY = 60, 1e-8

COUNTERPART_WINDOW_DAYS = (1, 7, 30)
COUNTERPART_SIGNAL_COUNT = len(COUNTERPART_WINDOW_DAYS)
# Distinct counterparts are counted among at most this many of the latest events.
MAX_COUNTERPART_EVENTS = 48


@jit_inline
def compute_activity_signals(
    events: np.ndarray,
    headers: np.ndarray,
    slot: int,
    log: np.ndarray,
    row: int,
    superseded_row: int,
    first_day: int,
    large_amount: float,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Fill one entity's activity signals from its timeline `slot`."""
    day, paid = log[row, START_DAY], get_cents(log, row) / 100
    start, stop = get_event_range(headers, slot)
    stop = search_from_end(events, start, stop, make_sort_key(day + 1, 0))
    window_start = stop
    for window in range(_YEAR_WINDOW + 1):
        sort_key = make_sort_key(day + 1 - WINDOW_DAYS[window], 0)
        if window < _YEAR_WINDOW:
            window_start = search_from_end(events, start, window_start, sort_key)
        else:
            hint = start + headers[slot, SEARCH_HINT]
            window_start = search_from_hint(events, start, window_start, sort_key, hint)
            headers[slot, SEARCH_HINT] = window_start - start
        visits, cents = get_net_totals(log, row)
        if window_start < stop:
            visits += events[stop - 1, TOTAL_VISITS]
            cents += events[stop - 1, TOTAL_CENTS]
            if window_start > start:
                visits -= events[window_start - 1, TOTAL_VISITS]
                cents -= events[window_start - 1, TOTAL_CENTS]
        if superseded_row >= 0 and 0 <= day - log[superseded_row, START_DAY] < WINDOW_DAYS[window]:
            superseded_visits, superseded_cents = get_net_totals(log, superseded_row)
            visits, cents = visits - superseded_visits, cents - superseded_cents
        explanation_data[COUNT + window], explanation_data[TOTAL + window] = visits, cents / 100
        if visits > 2 and paid >= 0:
            statistics[COUNT + window] = np.log(np.float32(visits))
            relative_total = _clip_total(cents / 100, visits, paid) / large_amount
            if relative_total > 1:
                statistics[TOTAL + window] = np.log(np.float32(relative_total))
    if paid < 0:
        return
    active_days = day + 1 - get_event_day(events, window_start) if window_start < stop else 1
    _compute_burst_signals(paid, day - first_day, active_days, statistics, explanation_data)
    # Few records exceed their bound, so only these pay for the search for gaps.
    if statistics[COUNT_BURST] > 0 or statistics[TOTAL_BURST] > 0:
        gapless_days = active_days - _count_gap_days(events, window_start, stop)
        past_count = explanation_data[COUNT + _YEAR_WINDOW] - explanation_data[COUNT + _WEEK_WINDOW]
        # The year may hold only the last days before a gap, so the month before it counts too.
        earlier = search_from_end(events, start, window_start, make_sort_key(day - 365 - 29, 0))
        past_count += window_start - earlier
        if (gapless_days / active_days) ** past_count <= _MAX_GAP_PROBABILITY:
            statistics[COUNT_BURST] = statistics[TOTAL_BURST] = np.nan
            _compute_burst_signals(
                paid, day - first_day, gapless_days, statistics, explanation_data
            )


@jit_inline
def _count_gap_days(events: np.ndarray, start: int, stop: int) -> int:
    """Count the days in runs of at least `_MIN_GAP_DAYS` between two of `events[start:stop]`."""
    gap_days, event = 0, stop - 1
    while event > start:
        day = get_event_day(events, event)
        earlier = search_from_end(events, start, event, make_sort_key(day - _MIN_GAP_DAYS, 0))
        if earlier == event:
            earlier -= 1
            gap_days += day - get_event_day(events, earlier) - 1
        event = earlier
    return gap_days


@jit_inline
def _compute_burst_signals(
    paid: float,
    stream_days: int,
    active_days: int,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Compare each shorter window with the remainder of the entity's `active_days` in the year."""
    max_count_ratio, max_total_ratio = 0.0, 0.0
    for window in range(_YEAR_WINDOW):
        days = WINDOW_DAYS[window]
        count, total = explanation_data[COUNT + window], explanation_data[TOTAL + window]
        # An entity's first day can be a burst; its first week or month only sets its baseline.
        if count < 3 or stream_days < 3 * days + 7 or (days > 1 and active_days < 3 * days):
            continue
        past_count = explanation_data[COUNT + _YEAR_WINDOW] - count
        past_total = explanation_data[TOTAL + _YEAR_WINDOW] - total
        window_fraction = days / max(active_days - days, 7)
        expected_count = past_count * window_fraction
        count_bound = expected_count + 2 * np.sqrt(expected_count) + 2
        if count / count_bound > max_count_ratio:
            max_count_ratio = count / count_bound
            explanation_data[COUNT_BURST_DATA] = window
            explanation_data[COUNT_BURST_DATA + 1] = expected_count
        if past_count >= 5 and past_total > 0:
            total_ratio = _clip_total(total, count, paid) * past_count / past_total / count_bound
            if total_ratio > max_total_ratio:
                max_total_ratio = total_ratio
                explanation_data[TOTAL_BURST_DATA] = window
                explanation_data[TOTAL_BURST_DATA + 1] = past_total * window_fraction
    if max_count_ratio > 0.5:
        statistics[COUNT_BURST] = np.log(np.float32(max_count_ratio))
    if max_total_ratio > 0.5:
        statistics[TOTAL_BURST] = np.log(np.float32(max_total_ratio))


@jit_inline
def _clip_total(total: float, count: float, paid: float) -> float:
    """Limit a window's `total`, so that it is high only if both `paid` and the others are."""
    return max(0.01, min(total, 2 * paid * count, 3 * (total - paid)))


@jit_inline
def compute_counterpart_signals(
    events: np.ndarray,
    start: int,
    stop: int,
    log: np.ndarray,
    row: int,
    superseded_row: int,
    counterpart_timeline: int,
    distinct_keys: np.ndarray,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Count the distinct keys of `counterpart_timeline` among `events[start:stop]`, by window.

    `distinct_keys` is a scratch array. The explanation data is the count, negated if it is only a
    lower bound because the window has more than `MAX_COUNTERPART_EVENTS` events.
    """
    day, key_column = log[row, START_DAY], TIMELINE_KEYS + counterpart_timeline
    distinct_keys[0] = log[row, key_column]
    if distinct_keys[0] == 0 or MISSING_CENTS < log[row, CENTS] < 0:
        return
    if log[row, NETTING] == NOT_IN_FORCE:
        return
    event = search_from_end(events, start, stop, make_sort_key(day + 1, 0)) - 1
    first_event = max(start, event + 1 - MAX_COUNTERPART_EVENTS)
    distinct_count = 1
    for window in range(COUNTERPART_SIGNAL_COUNT):
        window_days = COUNTERPART_WINDOW_DAYS[window]
        while event >= first_event and day - get_event_day(events, event) < window_days:
            other_row = get_event_row(events, event)
            # The key is also the sentinel of the linear search.
            key = distinct_keys[distinct_count] = log[other_row, key_column]
            index = 0
            while distinct_keys[index] != key:
                index += 1
            if index == distinct_count and key != 0 and other_row != superseded_row:
                distinct_count += log[other_row, NETTING] != NOT_IN_FORCE
            event -= 1
        is_truncated = event >= start and day - get_event_day(events, event) < window_days
        explanation_data[window] = -distinct_count if is_truncated else distinct_count
        if distinct_count > (2 if window else 1):
            statistics[window] = np.log(np.float32(distinct_count))
