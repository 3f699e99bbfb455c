"""The kernel that computes each record's history signals, then inserts it into its timelines."""

import numpy as np

from claimsift.runtime.hash_table import HashIndex, find_rows
from claimsift.runtime.intrinsics import prefetch_element
from claimsift.runtime.jit import jit_inline, jit_kernel, jit_no_alloc
from claimsift.signals.history._activity_kernels import (
    ACTIVITY_DATA_WIDTH,
    ACTIVITY_SIGNAL_COUNT,
    COUNTERPART_SIGNAL_COUNT,
    MAX_COUNTERPART_EVENTS,
    compute_activity_signals,
    compute_counterpart_signals,
)
from claimsift.signals.history._duplicate_kernels import MATCH_SIGNAL_COUNT, compute_match_signals
from claimsift.signals.history._event_index_kernels import (
    EVENT_WIDTH,
    HEADER_WIDTH,
    SEARCH_HINT,
    Arena,
    get_event_range,
    get_event_row,
    insert_row,
    remove_row,
    set_netting,
    update_id_index,
)
from claimsift.signals.history._log_kernels import (
    AMOUNT_TIMELINE,
    CLAIM_KEY,
    IS_LIVE,
    LIVE_REPLACEMENT,
    LOG_WIDTH,
    MEMBER_TIMELINE,
    NETTING,
    RECORD_KEY,
    TIMELINE_COUNT,
    VISITS,
)

# The number of entities that have activity signals, then the `counterpart_pairs`, `first_day` and
# `large_amount` of `HistoryParams`.
WindowParams = tuple[int, np.ndarray, int, float]


@jit_kernel
def compute_history_signals(
    timeline_hash_index: HashIndex,
    headers: np.ndarray,
    id_hash_index: HashIndex,
    id_rows: np.ndarray,
    arena: Arena,
    slots: np.ndarray,
    log: np.ndarray,
    timeline_keys: np.ndarray,
    first_key: tuple[int, int],
    first_row: int,
    changes: np.ndarray,
    params: WindowParams,
    learn: bool,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Fill `statistics` and `explanation_data` for the log rows from `first_row` on.

    Their timelines' keys start at the row and column `first_key` of `timeline_keys`. With `learn`,
    each row is then inserted into the index, and replaces its earlier version there. A line that
    replaces another claim is inserted too, but gets no statistics. `changes` are as in `netting`.
    """
    rows = slice(first_row, first_row + len(statistics))
    id_slots = np.empty((len(statistics), 2), np.int32)
    find_rows(id_hash_index, log[rows].view(np.uint64), np.int64(RECORD_KEY), learn, id_slots)
    key_row, key_column = first_key
    find_rows(timeline_hash_index, timeline_keys[key_row:], key_column, learn, slots[rows])
    distinct_keys = np.empty(MAX_COUNTERPART_EVENTS + 2, np.int64)
    _process_rows(
        arena, headers, slots, log, first_row, changes, id_rows, id_slots, distinct_keys, params,
        learn, statistics, explanation_data,
    )  # fmt: skip


@jit_no_alloc
def _process_rows(
    arena: Arena,
    headers: np.ndarray,
    slots: np.ndarray,
    log: np.ndarray,
    first_row: int,
    changes: np.ndarray,
    id_rows: np.ndarray,
    id_slots: np.ndarray,
    distinct_keys: np.ndarray,
    params: WindowParams,
    learn: bool,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Run the loop of `compute_history_signals`, once its hash lookups are done."""
    events, change = arena[0], 0
    entity_count, counterpart_pairs, first_day, large_amount = params
    activity_start = MATCH_SIGNAL_COUNT + COUNTERPART_SIGNAL_COUNT * len(counterpart_pairs)
    for index in range(len(statistics)):
        row = first_row + index
        _prefetch_rows(events, headers, slots, log, row, first_row + len(statistics))
        record_slot, claim_slot = id_slots[index, RECORD_KEY], id_slots[index, CLAIM_KEY]
        previous_version = id_rows[record_slot, 0] - 1 if record_slot >= 0 else -1
        first_claim_line = id_rows[claim_slot, 0] - 1 if claim_slot >= 0 else -1
        if first_claim_line >= 0 and first_claim_line != previous_version:
            log[row, VISITS] = 0
        if previous_version >= 0 and not log[previous_version, IS_LIVE]:
            previous_version = -1
        while change < len(changes) and changes[change, 0] == row:
            changed_row, netting = changes[change, 1], changes[change, 2]
            if changed_row < row and log[changed_row, IS_LIVE]:
                set_netting(arena, headers, slots, log, changed_row, netting)
            log[changed_row, NETTING] = netting
            change += 1
        for signal in range(statistics.shape[1]):
            statistics[index, signal] = np.nan

        for timeline in range(TIMELINE_COUNT):
            slot = slots[row, timeline]
            # A replacement's history would count its own original against it.
            if slot < 0 or log[row, IS_LIVE] == LIVE_REPLACEMENT:
                continue
            start, stop = get_event_range(headers, slot)
            if start == stop:
                continue
            is_on_timeline = previous_version >= 0 and slots[previous_version, timeline] == slot
            superseded_row = previous_version if is_on_timeline else -1
            is_member_timeline = timeline == MEMBER_TIMELINE
            if is_member_timeline or timeline == AMOUNT_TIMELINE:
                compute_match_signals(
                    events, start, stop, log, row, superseded_row, is_member_timeline,
                    statistics[index], explanation_data[index],
                )  # fmt: skip
            if timeline < entity_count:
                compute_activity_signals(
                    events, headers, slot, log, row, superseded_row, first_day, large_amount,
                    statistics[index, activity_start + timeline * ACTIVITY_SIGNAL_COUNT :],
                    explanation_data[index, activity_start + timeline * ACTIVITY_DATA_WIDTH :],
                )  # fmt: skip
            for pair in range(len(counterpart_pairs)):
                if counterpart_pairs[pair, 0] == timeline:
                    signal = MATCH_SIGNAL_COUNT + COUNTERPART_SIGNAL_COUNT * pair
                    compute_counterpart_signals(
                        events, start, stop, log, row, superseded_row, counterpart_pairs[pair, 1],
                        distinct_keys, statistics[index, signal:], explanation_data[index, signal:],
                    )  # fmt: skip

        if learn:
            if previous_version >= 0:
                remove_row(arena, headers, slots, log, previous_version)
            if log[row, IS_LIVE]:
                insert_row(arena, headers, slots, log, row)
            update_id_index(id_rows, record_slot, claim_slot, log, row)


@jit_inline
def _prefetch_rows(
    events: np.ndarray,
    headers: np.ndarray,
    slots: np.ndarray,
    log: np.ndarray,
    row: int,
    stop_row: int,
) -> None:
    """Prefetch three dependent reads: headers 6 rows ahead, events 4 ahead and log rows 2 ahead."""
    if row + 6 >= stop_row:
        return
    for timeline in range(TIMELINE_COUNT):
        if slots[row + 6, timeline] >= 0:
            prefetch_element(headers, HEADER_WIDTH * np.int64(slots[row + 6, timeline]))
        slot = slots[row + 4, timeline]
        if slot >= 0:
            start, stop = get_event_range(headers, slot)
            prefetch_element(events, EVENT_WIDTH * (start + headers[slot, SEARCH_HINT]))
            for distance in (0, 2, 4, 7, 15, 31):
                prefetch_element(events, EVENT_WIDTH * max(stop - distance, start))
    slot = slots[row + 2, MEMBER_TIMELINE]
    if slot >= 0:
        start, stop = get_event_range(headers, slot)
        for event in range(max(start, stop - 8), stop):
            offset = get_event_row(events, event) * LOG_WIDTH
            prefetch_element(log, offset)
            prefetch_element(log, offset + LOG_WIDTH // 2)
            prefetch_element(log, offset + LOG_WIDTH - 1)
