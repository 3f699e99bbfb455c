"""History signals computed by partition, for a backfill.

A timeline depends only on the records with its key, so each partition of the keys can run through
the kernel alone, and the outputs be merged afterwards. `entries` are log rows, as returned by
`EntityHistorySource.to_log_entries`, and `timeline_index` is one of its `timeline_indices`.
"""

import numpy as np

from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.signals.base import SignalOutput
from claimsift.signals.history import _activity_kernels as activity
from claimsift.signals.history._duplicate_kernels import MATCH_SIGNAL_COUNT
from claimsift.signals.history._log_kernels import (
    AMOUNT_KEY,
    AMOUNT_TIMELINE,
    CLAIM_KEY,
    CODE_BLOOM,
    CODE_HASH,
    CONTENT_HASH,
    IS_LIVE,
    LINKS,
    MEMBER_TIMELINE,
    NETTING,
    RECORD_KEY,
    START_DAY,
    TIMELINE_COUNT,
    TIMELINE_KEYS,
)
from claimsift.signals.history.netting import NO_CHANGES, LinkIndex, has_adjustments
from claimsift.signals.history.source import EntityHistorySource, HistoryLog

# On the member's timeline, a record can match one that is dated up to this much later.
REPEAT_LOOKAHEAD_SECONDS = 366 * SECONDS_PER_DAY


def get_record_keys(entries: np.ndarray) -> np.ndarray:
    return entries[:, RECORD_KEY].view(np.uint64)


def get_timestamps(entries: np.ndarray) -> np.ndarray:
    """Return the start of each entry's day, in seconds since 1970."""
    return entries[:, START_DAY] * float(SECONDS_PER_DAY)


def get_claim_keys(entries: np.ndarray) -> np.ndarray:
    """Return a key that is equal for all lines and versions of a claim; 0 without an id."""
    claim_keys = entries[:, CLAIM_KEY]
    return np.where(claim_keys != 0, claim_keys, entries[:, RECORD_KEY]).view(np.uint64)


def get_partition_keys(entries: np.ndarray, timeline_index: int) -> np.ndarray:
    """Return each entry's timeline key, or 0. The amount's key replaces a missing member's."""
    keys = entries[:, TIMELINE_KEYS + timeline_index]
    if timeline_index == MEMBER_TIMELINE:
        keys = np.where(keys != 0, keys, entries[:, AMOUNT_KEY])
    return keys.view(np.uint64)


def clear_match_columns(entries: np.ndarray) -> None:
    """Zero the hashes that only the member's timeline reads, so that `entries` compress well."""
    entries[:, [CONTENT_HASH, CODE_BLOOM, CODE_HASH, AMOUNT_KEY, LINKS, LINKS + 1]] = 0


def resolve_claim_versions(
    history: EntityHistorySource, existing_entries: np.ndarray, entries: np.ndarray
) -> np.ndarray:
    """Return the log that results from learning `entries` after `existing_entries`.

    Together they must hold whole claims, in arrival order. In the result, only a claim's first
    line counts as a visit, and only a record's latest version is live.
    """
    # Without timeline keys, the kernel maintains only the id index.
    unkeyed = existing_entries.copy()
    unkeyed[:, TIMELINE_KEYS:] = 0
    resolver = history.copy_with_log(HistoryLog(unkeyed, np.zeros(len(unkeyed), "S1")))
    resolver.replay_entries(entries, np.zeros((len(entries), TIMELINE_COUNT), np.int64), NO_CHANGES)
    log = resolver.log.entries
    log[: len(existing_entries), TIMELINE_KEYS:] = existing_entries[:, TIMELINE_KEYS:]
    return log


def is_live(entries: np.ndarray) -> np.ndarray:
    return entries[:, IS_LIVE] != 0


def get_live_flags(entries: np.ndarray) -> np.ndarray:
    """Return a writable view of each entry's `IS_LIVE`."""
    return entries[:, IS_LIVE]


def get_netting(entries: np.ndarray) -> np.ndarray:
    """Return a writable view of each entry's `NETTING`."""
    return entries[:, NETTING]


def compute_changes(entries: np.ndarray, stored_count: int) -> np.ndarray:
    """Return the changes (see `netting`) of the `entries` that follow `stored_count` stored ones.

    `entries` must hold whole members, in arrival order.
    """
    if not has_adjustments(entries):
        return NO_CHANGES
    return LinkIndex().compute_changes(np.ascontiguousarray(entries), stored_count, len(entries))


def compute_timeline_signals(
    history: EntityHistorySource,
    entries: np.ndarray,
    timeline_index: int,
    in_partition: np.ndarray,
    changes: np.ndarray,
) -> SignalOutput:
    """Return the columns of `history.get_timeline_columns(timeline_index)` for `entries`.

    An entry that is not `in_partition` only removes its earlier version. The amount's timeline is
    computed with the member's.
    """
    timeline_keys = np.zeros((len(entries), TIMELINE_COUNT), np.int64)
    is_member = timeline_index == MEMBER_TIMELINE
    for index in (MEMBER_TIMELINE, AMOUNT_TIMELINE) if is_member else (timeline_index,):
        timeline_keys[:, index] = entries[:, TIMELINE_KEYS + index] * in_partition
    empty_history = history.copy_with_log(HistoryLog(entries[:0], np.zeros(0, "S1")))
    statistics, explanation_data, _ = empty_history.replay_entries(entries, timeline_keys, changes)
    signal_columns, data_columns = history.get_timeline_columns(timeline_index)
    output = SignalOutput(
        statistics.take(signal_columns, axis=1), explanation_data.take(data_columns, axis=1)
    )
    if len(data_columns) > len(signal_columns):
        _clear_unused_activity_data(
            output.statistics[:, -activity.ACTIVITY_SIGNAL_COUNT :],
            output.explanation_data[:, -activity.ACTIVITY_DATA_WIDTH :],
        )
    return output


def _clear_unused_activity_data(statistics: np.ndarray, explanation_data: np.ndarray) -> None:
    """Zero the totals and baselines that no reason can quote, so that they compress well."""
    is_present = ~np.isnan(statistics)
    totals, has_burst = (
        slice(activity.TOTAL, activity.COUNT_BURST),
        is_present[:, activity.TOTAL_BURST],
    )
    explanation_data[:, totals][~(is_present[:, totals] | has_burst[:, None])] = 0
    explanation_data[~is_present[:, activity.COUNT_BURST], activity.COUNT_BURST_DATA + 1] = 0
    explanation_data[~has_burst, activity.TOTAL_BURST_DATA + 1] = 0


def get_matches(output: SignalOutput) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, signal index and matched log row of each match in the member's `output`."""
    rows, signals = np.nonzero(~np.isnan(output.statistics[:, :MATCH_SIGNAL_COUNT]))
    return rows, signals, output.explanation_data[rows, signals].astype(np.int64)
