"""The log of recent records, with the hash tables that index its rows by timeline and by id."""

import numpy as np

from claimsift.runtime.hash_table import HashTable, compact_rows, find_rows, grow_array
from claimsift.runtime.parallel import get_thread_count, run_parallel
from claimsift.signals.base import SignalOutput
from claimsift.signals.history import _event_index_kernels as kernels
from claimsift.signals.history._kernels import WindowParams, compute_history_signals
from claimsift.signals.history._log_kernels import (
    AMOUNT_TIMELINE,
    MEMBER_TIMELINE,
    RECORD_KEY,
    TIMELINE_COUNT,
    TIMELINE_KEYS,
)
from claimsift.signals.history.netting import NO_CHANGES, LinkIndex, has_adjustments

_BLOCK_ROWS = 16_384


class EventIndex:
    """The first `size` rows of `log` and `ids` are indexed. Callers write new records after them.

    `max_records` limits only how much capacity is reserved in advance.
    """

    def __init__(
        self, log: np.ndarray, ids: np.ndarray, params: WindowParams, max_records: int
    ) -> None:
        self.log, self.ids, self.size = log, ids, len(log)
        self._params, self._max_records = params, max_records
        self._unsigned_log = log.view(np.uint64)
        self._headers = HashTable.create_empty(kernels.HEADER_WIDTH, np.int32)
        self._id_rows = HashTable.create_empty(1, np.int32)
        self._links = LinkIndex() if has_adjustments(log) else None
        self._slots = np.empty((len(log), TIMELINE_COUNT), np.int32)
        _, counterpart_pairs, _, _ = params
        # Match and counterpart signals read single records; the other timelines can be daily.
        per_record = {MEMBER_TIMELINE, AMOUNT_TIMELINE, *counterpart_pairs[:, 0].tolist()}
        daily_mask = sum(1 << index for index in range(TIMELINE_COUNT) if index not in per_record)
        free_lists = np.zeros(kernels.ARENA_TOP + 1, np.int64)
        self._arena = _allocate_events(len(log)), free_lists, daily_mask
        for start in range(0, len(log), _BLOCK_ROWS):
            slots = self._slots[start : start + _BLOCK_ROWS]
            hash_index = self._headers.reserve_capacity(slots.size)
            find_rows(hash_index, self._unsigned_log[start:], TIMELINE_KEYS, True, slots)
        thread_count = None if len(log) > _BLOCK_ROWS else 1
        run_parallel([self._rebuild_timelines, self._rebuild_id_index], thread_count)

    def reserve_capacity(self, row_count: int) -> None:
        """Grow `log` and `ids` to at least `row_count` rows in total."""
        if row_count > len(self.log):
            # Pages that are never written use no memory, while each reallocation copies all rows.
            capacity = max(min(8 * row_count, self._max_records), row_count + row_count // 2)
            self.log = grow_array(self.log, self.size, capacity)
            self._unsigned_log = self.log.view(np.uint64)
            self.ids = grow_array(self.ids, self.size, capacity)
            self._slots = grow_array(self._slots, self.size, capacity)
            old_events, free_lists, daily_mask = self._arena
            events, allocated = _allocate_events(capacity), slice(free_lists[kernels.ARENA_TOP])
            events[allocated] = old_events[allocated]
            self._arena = events, free_lists, daily_mask

    def compute_changes(self, stop: int, has_adjustment: bool) -> np.ndarray:
        """Return the `changes` to learn the log rows from `size` to `stop` with.

        Rows are indexed by their links only once the log has an adjustment.
        """
        if has_adjustment and self._links is None:
            self._links = LinkIndex()
        return self._links.compute_changes(self.log, self.size, stop) if self._links else NO_CHANGES

    def compute_signals(
        self,
        learn: bool,
        output: SignalOutput,
        changes: np.ndarray,
        timeline_keys: np.ndarray | None = None,
    ) -> None:
        """Fill `output` for the log rows from `size` on. With `learn`, also index them.

        `timeline_keys`, of shape (n_records, TIMELINE_COUNT), overrides the keys in those rows.
        """
        row_count = len(output.statistics)
        compute_history_signals(
            self._headers.reserve_capacity(TIMELINE_COUNT * row_count * learn),
            self._headers.rows,
            self._id_rows.reserve_capacity(2 * row_count * learn),
            self._id_rows.rows,
            self._arena,
            self._slots,
            self.log,
            self._unsigned_log if timeline_keys is None else timeline_keys.view(np.uint64),
            (self.size, TIMELINE_KEYS) if timeline_keys is None else (0, 0),
            self.size,
            changes,
            self._params,
            learn,
            output.statistics,
            output.explanation_data,
        )
        self.size += row_count * learn

    def retain_rows(self, mask: np.ndarray) -> None:
        """Delete the log rows that are not in `mask`, which renumbers the others."""
        self.size = int(np.count_nonzero(mask))

        def compact_log() -> None:
            compact_rows(self.log, mask)

        def compact_index() -> None:
            compact_rows(self.ids, mask)
            compact_rows(self._slots, mask)
            is_used = np.zeros(self._headers.size, bool)
            new_slots = np.empty(len(is_used), np.int32)
            kernels.renumber_slots(self._slots[: self.size], is_used, new_slots)
            self._headers.retain_rows(is_used)

        # Every other stage is blocked until this ends, so it may use their cores too.
        run_parallel([compact_log, compact_index], get_thread_count())
        run_parallel([self._rebuild_timelines, self._rebuild_id_index], get_thread_count())
        self._links = LinkIndex() if has_adjustments(self.log[: self.size]) else None

    def _rebuild_timelines(self) -> None:
        headers, (_, free_lists, _) = self._headers.get_used_rows(), self._arena
        headers.fill(0)
        free_lists.fill(0)
        # Event 0 is never allocated, as 0 ends a free list.
        free_lists[kernels.ARENA_TOP] = 1
        kernels.build_timelines(self._arena, headers, self._slots, self.log[: self.size])

    def _rebuild_id_index(self) -> None:
        self._id_rows.retain_rows(np.zeros(self._id_rows.size, bool))
        for start in range(0, self.size, _BLOCK_ROWS):
            id_slots = np.empty((min(self.size - start, _BLOCK_ROWS), 2), np.int32)
            hash_index = self._id_rows.reserve_capacity(id_slots.size)
            find_rows(hash_index, self._unsigned_log[start:], RECORD_KEY, True, id_slots)
            kernels.build_id_index(self._id_rows.rows, id_slots, self.log, start)


def _allocate_events(row_count: int) -> np.ndarray:
    """The blocks of a timeline that grows by doubling total less than four times its length."""
    return np.empty((4 * TIMELINE_COUNT * row_count + 1, kernels.EVENT_WIDTH), np.int64)
