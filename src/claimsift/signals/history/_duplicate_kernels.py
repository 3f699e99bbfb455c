"""Kernels that match a record with one that it duplicates, repeats, overlaps or continues."""

import numpy as np

from claimsift.runtime.jit import jit_inline, jit_kernel, jit_no_alloc
from claimsift.schema.claim_schema import MAX_ENTITIES
from claimsift.signals.history._event_index_kernels import (
    get_event_day,
    get_event_row,
    make_sort_key,
    search_from_end,
)
from claimsift.signals.history._log_kernels import (
    CENTS,
    CLAIM_KEY,
    CODE_BLOOM,
    CODE_HASH,
    CONTENT_HASH,
    END_DAY,
    FIRST_OTHER_TIMELINE,
    IS_LIVE,
    LIVE_REPLACEMENT,
    MISSING_CENTS,
    NETTING,
    NOT_IN_FORCE,
    PROCEDURE,
    PROVIDER_KEY,
    START_DAY,
    TIMELINE_KEYS,
)

# Signal indices. The explanation data of each is the log row of the matched record.
DUPLICATE, REPEATED_PROCEDURE, OVERLAPPING_STAY, ADJACENT_STAY, MATCH_SIGNAL_COUNT = range(5)

# A record is compared with this many events on each side of its day.
_SEARCH_RADIUS = 24
# Two records with at most this similarity are not duplicates.
_MIN_SIMILARITY = 4.0


@jit_inline
def compute_match_signals(
    events: np.ndarray,
    start: int,
    stop: int,
    log: np.ndarray,
    row: int,
    superseded_row: int,
    is_member_timeline: bool,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Raise each statistic to that of the best match of the log `row` in `events[start:stop]`.

    `superseded_row`, which is the record's earlier version or -1, is never a match.
    """
    if not _is_payable(log, row):
        return
    day, end_day = log[row, START_DAY], log[row, END_DAY]
    middle = search_from_end(events, start, stop, make_sort_key(day + 1, 0))
    start, stop = max(start, middle - _SEARCH_RADIUS), min(stop, middle + _SEARCH_RADIUS)
    duplicate_row, max_similarity, days_to_duplicate = -1, _MIN_SIMILARITY, 0
    repeat_row, days_to_repeat, treatment_day_count, last_treatment_day = -1, 366, 0, day
    for event in range(stop - 1, start - 1, -1):
        other_row, other_day = get_event_row(events, event), get_event_day(events, event)
        days_apart = abs(day - other_day)
        if days_apart > 365 or other_row == superseded_row or not _is_payable(log, other_row):
            continue
        if log[row, CLAIM_KEY] != 0 and log[other_row, CLAIM_KEY] == log[row, CLAIM_KEY]:
            continue
        same_procedure = log[other_row, PROCEDURE] == log[row, PROCEDURE]
        same_provider = log[other_row, PROVIDER_KEY] == log[row, PROVIDER_KEY]
        other_end_day = log[other_row, END_DAY]
        are_stays = is_member_timeline and end_day > day and other_end_day > other_day
        # 0 or -1 if one stay starts on the other's last day, or on the day after it.
        overlap_days = min(end_day, other_end_day) - max(day, other_day) if are_stays else -2
        similarity = 0.0
        if days_apart <= 60:
            time_penalty = np.log(np.float32(1 + days_apart))
            similarity = _compute_similarity(log, row, other_row) - time_penalty
        if not (same_procedure or overlap_days >= -1 or similarity > max_similarity):
            continue
        # A line without an amount has no reversal with the opposite one.
        if log[other_row, CENTS] == MISSING_CENTS and log[other_row, NETTING] == NOT_IN_FORCE:
            continue
        if _is_reversed(events, start, stop, log, other_row, superseded_row):
            continue
        is_replacement = log[other_row, IS_LIVE] == LIVE_REPLACEMENT
        # `row` may be the original of a replacement that arrived first.
        if (
            is_replacement
            and same_provider
            and not _has_original(events, start, stop, log, other_row)
        ):
            continue
        if similarity > max_similarity:
            duplicate_row, max_similarity, days_to_duplicate = other_row, similarity, days_apart
        if same_procedure:
            if days_apart < days_to_repeat:
                repeat_row, days_to_repeat = other_row, days_apart
            if same_provider and other_day != last_treatment_day and days_apart <= 60:
                treatment_day_count, last_treatment_day = treatment_day_count + 1, other_day
        # Statistics start as NaN, for which `not >=` is true.
        if overlap_days > 0:
            log_overlap = np.log(np.float32(overlap_days))
            if not statistics[OVERLAPPING_STAY] >= log_overlap:
                statistics[OVERLAPPING_STAY] = log_overlap
                explanation_data[OVERLAPPING_STAY] = other_row
        if -1 <= overlap_days <= 0 and same_provider:
            statistics[ADJACENT_STAY] = 1.0 + overlap_days / 2 + same_procedure
            explanation_data[ADJACENT_STAY] = other_row

    # A course of treatment repeats a procedure every few days, but not within one day.
    is_treatment_course = treatment_day_count >= 3
    if duplicate_row >= 0:
        max_similarity -= 2.0 if is_treatment_course and days_to_duplicate > 0 else 0.0
        excess = max_similarity - _MIN_SIMILARITY
        if excess > 0 and not statistics[DUPLICATE] >= np.float32(excess):
            statistics[DUPLICATE], explanation_data[DUPLICATE] = excess, duplicate_row
    is_repeat = repeat_row >= 0 and is_member_timeline and log[row, PROCEDURE] != 0
    if is_repeat and not (is_treatment_course and days_to_repeat > 0):
        statistics[REPEATED_PROCEDURE] = np.log(np.float32(366 / (1 + days_to_repeat)))
        explanation_data[REPEATED_PROCEDURE] = repeat_row


@jit_inline
def _is_payable(log: np.ndarray, row: int) -> bool:
    """Reversals and zero-paid denials cost nothing, so they take no part in a match."""
    return log[row, CENTS] > 0 or log[row, CENTS] == MISSING_CENTS


@jit_no_alloc
def _is_reversed(
    events: np.ndarray, start: int, stop: int, log: np.ndarray, row: int, superseded_row: int
) -> bool:
    """Whether the provider of `row` reversed its amount as often as billed it, from its day on."""
    net_count = 0
    for event in range(stop - 1, start - 1, -1):
        if get_event_day(events, event) < log[row, START_DAY]:
            break
        other_row = get_event_row(events, event)
        if other_row != superseded_row and log[other_row, PROVIDER_KEY] == log[row, PROVIDER_KEY]:
            net_count += log[other_row, CENTS] == log[row, CENTS]
            net_count -= log[other_row, CENTS] == -log[row, CENTS]
    return net_count <= 0


@jit_no_alloc
def _has_original(events: np.ndarray, start: int, stop: int, log: np.ndarray, row: int) -> bool:
    """Whether a payable original has the provider, day and procedure of the replacement `row`."""
    for event in range(start, stop):
        other_row = get_event_row(events, event)
        if (
            log[other_row, IS_LIVE] != LIVE_REPLACEMENT
            and log[other_row, START_DAY] == log[row, START_DAY]
            and log[other_row, PROVIDER_KEY] == log[row, PROVIDER_KEY]
            and log[other_row, PROCEDURE] == log[row, PROCEDURE]
            and _is_payable(log, other_row)
        ):
            return True
    return False


@jit_inline
def _compute_similarity(log: np.ndarray, row: int, other_row: int) -> float:
    """Return up to 8, for two records with equal amounts, entities, codes and numbers."""
    similarity = 0.0
    cents, other_cents = log[row, CENTS], log[other_row, CENTS]
    if cents == other_cents:
        similarity += 2.0
    elif min(cents, other_cents) > 0.85 * max(cents, other_cents) > 0:
        similarity += 1.25
    if log[row, PROVIDER_KEY] == log[other_row, PROVIDER_KEY]:
        similarity += 1.25
    equal_count = 0
    for column in range(TIMELINE_KEYS + FIRST_OTHER_TIMELINE, TIMELINE_KEYS + MAX_ENTITIES):
        equal_count += log[row, column] == log[other_row, column]
    similarity += 0.25 * equal_count
    if log[row, CONTENT_HASH] == log[other_row, CONTENT_HASH]:
        return similarity + 4.25
    # The Jaccard index of the two code sets, estimated from their Bloom filters.
    union_size = _count_bits(log[row, CODE_BLOOM] | log[other_row, CODE_BLOOM])
    intersection_size = _count_bits(log[row, CODE_BLOOM] & log[other_row, CODE_BLOOM])
    if intersection_size == union_size and 0 != log[other_row, CODE_HASH] != log[row, CODE_HASH]:
        # Two different codes have set the same bit.
        intersection_size, union_size = intersection_size - 1, union_size + 1
    return similarity + 0.5 + 2.75 * intersection_size / max(union_size, 1)


@jit_inline
def _count_bits(bits: int) -> int:
    count = 0
    while bits != 0:
        bits &= bits - 1
        count += 1
    return count


@jit_kernel
def extract_matched_rows(
    statistics: np.ndarray, explanation_data: np.ndarray, matched_rows: np.ndarray
) -> int:
    """Move each match's log row to `matched_rows`, and leave its index there. Return the count."""
    count = 0
    for row in range(len(statistics)):
        for signal in range(MATCH_SIGNAL_COUNT):
            if not np.isnan(statistics[row, signal]):
                matched_rows[count] = explanation_data[row, signal]
                explanation_data[row, signal] = count
                count += 1
    return count
