"""The shuffles that compute history signals: one by claim, then one for each entity column."""

from functools import partial

import numpy as np
import polars as pl

from claimsift.backfill import scratch_files
from claimsift.backfill.locations import Location
from claimsift.backfill.partition_scorer import PartitionScorer
from claimsift.backfill.plan import CORRECTED, REPEAT_DTYPE, BackfillPlan, load_plan
from claimsift.backfill.shuffle import Blocks, Shuffle, group_rows
from claimsift.signals.base import SignalOutput
from claimsift.signals.history import partitioning
from claimsift.signals.history.source import EntityHistorySource, HistoryLog
from claimsift.store import hash_index
from claimsift.store.hash_index import RecordHashIndex
from claimsift.workspace.deduplication import deduplicate_rows

# The workspace's history log is shuffled as one more partition, whose rows have negative serials.
_STORED_HISTORY_INDEX, STORED_HISTORY_FILE = -1, "history.rows"
# Duplicates are detected on this timeline, and adjustments are linked on it for all timelines.
_MEMBER_TIMELINE = 0


def save_stored_history(plan: BackfillPlan, history: EntityHistorySource | None) -> None:
    rows = np.zeros(len(history.log.ids) if history else 0, _build_row_dtype(history))
    rows["serial"] = np.arange(-len(rows), 0)
    if history:
        rows["entry"], rows["id"] = history.log
        rows["key"] = partitioning.get_record_keys(rows["entry"])
        rows["time"] = partitioning.get_timestamps(rows["entry"])
    scratch_files.save_rows(plan.directory / STORED_HISTORY_FILE, rows)


def build_claim_shuffle(plan: BackfillPlan) -> Shuffle:
    """Return the stage that finds each partition's repeats, and saves each bucket of claims."""
    return Shuffle(
        [_STORED_HISTORY_INDEX, *plan.new_partition_indices],
        partial(_split_by_claim, plan.directory),
        plan.bucket_count,
        partial(_resolve_claims, plan.directory),
        plan.list_paths("repeats"),
    )


def build_timeline_shuffle(plan: BackfillPlan, timeline_index: int) -> Shuffle:
    """Return the stage that computes each partition's signals on one timeline."""
    paths = plan.list_paths(f"history{timeline_index}")
    if timeline_index == _MEMBER_TIMELINE:
        paths += plan.list_paths("matches")
        paths += [plan.get_path("changes", index) for index in range(plan.bucket_count)]
    return Shuffle(
        range(plan.bucket_count),
        partial(_split_by_entity, plan.directory, timeline_index),
        plan.bucket_count,
        partial(_compute_bucket_signals, plan.directory, timeline_index),
        paths,
    )


def _split_by_claim(plan_directory: Location, partition_index: int) -> Blocks:
    """Send each new row of a partition to the bucket of its claim."""
    plan = load_plan(plan_directory)
    history = plan.base_scorer.history
    if partition_index == _STORED_HISTORY_INDEX:
        path = plan_directory / STORED_HISTORY_FILE
        rows = scratch_files.load_rows(path, _build_row_dtype(history))
    else:
        partition, row_indices = (
            plan.partitions[partition_index],
            plan.find_new_rows(partition_index),
        )
        metadata = partition.load_row_metadata().take(row_indices)
        rows = np.zeros(len(row_indices), _build_row_dtype(history))
        rows["serial"] = partition.first_serial + row_indices
        for name in ("key", "content_hash", "time"):
            rows[name] = metadata[name]
        if history:
            records = partition.load_records(plan.base_scorer.detector.roles_, row_indices)
            rows["entry"] = plan.base_scorer.build_log_entries(records)
            rows["id"] = records.get_id_bytes(rows["id"].itemsize)
    keys = partitioning.get_claim_keys(rows["entry"]) if history else rows["key"]
    buckets = np.where(
        keys != 0, plan.compute_bucket_indices(keys), rows["serial"] % plan.bucket_count
    )
    return _encode_blocks(rows, np.arange(len(rows)), buckets)


def _resolve_claims(plan_directory: Location, bucket_index: int, blocks: list[bytes]) -> Blocks:
    """Save a bucket's unique rows, and tell each partition its repeated and corrected rows."""
    plan = load_plan(plan_directory)
    history = plan.base_scorer.history
    rows, replaced_indices, repeats = _remove_repeats(
        scratch_files.decode_rows(blocks, _build_row_dtype(history))
    )
    if history:
        entries, stored_count = rows["entry"], int(np.count_nonzero(rows["serial"] < 0))
        live_flags = partitioning.get_live_flags(entries).copy()
        entries[:] = partitioning.resolve_claim_versions(
            history, entries[:stored_count], entries[stored_count:]
        )
        rows["is_current"], rows["replaced_index"] = partitioning.is_live(entries), replaced_indices
        # A replaced version stays on its timelines until the replay reaches its correction.
        partitioning.get_live_flags(entries)[:] = live_flags
        # No later stage reads these hashes, and zeros take no space.
        rows["key"] = rows["content_hash"] = 0
        scratch_files.save_rows(plan.get_path("claims", bucket_index), rows)
    serials = rows["serial"][replaced_indices[replaced_indices >= 0]]
    corrected = np.empty(len(serials), REPEAT_DTYPE)
    corrected["serial"], corrected["original_serial"] = serials, CORRECTED
    repeats = np.concatenate([repeats, corrected])
    return _split_by_partition(plan, repeats, np.flatnonzero(repeats["serial"] >= 0))


def _split_by_entity(plan_directory: Location, timeline_index: int, bucket_index: int) -> Blocks:
    """Also send each correction to the bucket of the version that it replaces, to remove that."""
    plan = load_plan(plan_directory)
    rows = _load_rows(plan, "claims", bucket_index)
    _delay_corrections(rows)
    if timeline_index != _MEMBER_TIMELINE:
        rows = _concat_rows(rows, _load_rows(plan, "changes", bucket_index))
        rows["id"] = b""
        partitioning.clear_match_columns(rows["entry"])
    keys = partitioning.get_partition_keys(rows["entry"], timeline_index)
    is_on_timeline = (keys != 0) & partitioning.is_live(rows["entry"])
    buckets = np.where(is_on_timeline, plan.compute_bucket_indices(keys), -1)
    previous_buckets = np.where(rows["replaced_index"] >= 0, buckets[rows["replaced_index"]], -1)
    assigned_indices = np.flatnonzero(is_on_timeline)
    moved_indices = np.flatnonzero((previous_buckets >= 0) & (previous_buckets != buckets))
    row_indices = np.concatenate([assigned_indices, moved_indices])
    destinations = np.concatenate([buckets[assigned_indices], previous_buckets[moved_indices]])
    return _encode_blocks(rows, row_indices, destinations)


def _compute_bucket_signals(
    plan_directory: Location, timeline_index: int, bucket_index: int, blocks: list[bytes]
) -> Blocks:
    """Replay a bucket's timelines, and send each row's signals to its partition."""
    plan = load_plan(plan_directory)
    history = plan.base_scorer.history
    assert history is not None
    rows = scratch_files.decode_rows(blocks, _build_row_dtype(history))
    if timeline_index == _MEMBER_TIMELINE:
        change_rows = _build_change_rows(plan, rows, bucket_index)
        yield 2 * len(plan.partitions) + bucket_index, scratch_files.encode_rows(change_rows)
        rows = _concat_rows(rows, change_rows)
    # Stored records arrived before all new rows, whatever their dates. Each is replayed only as
    # early as it can affect one, because inserting before many events of a timeline is slow.
    lookahead = partitioning.REPEAT_LOOKAHEAD_SECONDS if timeline_index == _MEMBER_TIMELINE else 0
    times = rows["time"] - (rows["serial"] < 0) * lookahead
    rows, changes = _split_changes(rows, np.lexsort((~rows["is_change"], rows["serial"], times)))
    keys = partitioning.get_partition_keys(rows["entry"], timeline_index)
    is_in_bucket = (keys != 0) & (plan.compute_bucket_indices(keys) == bucket_index)
    output = partitioning.compute_timeline_signals(
        history, rows["entry"], timeline_index, is_in_bucket, changes
    )
    needs_signals = is_in_bucket & (rows["serial"] >= 0)
    if timeline_index == _MEMBER_TIMELINE:
        matches = _build_matches(history, rows, output, needs_signals)
        for index, block in _split_by_partition(plan, matches, np.arange(len(matches))):
            yield len(plan.partitions) + index, block
    row_indices = np.flatnonzero(needs_signals & ~np.isnan(output.statistics).all(axis=1))
    serials = rows["serial"][row_indices]
    for index, indices in group_rows(plan.find_partition_indices(serials)):
        results = np.zeros(len(indices), _build_result_dtype(history, timeline_index))
        results["serial"], indices = serials[indices], row_indices[indices]
        results["statistics"] = output.statistics.take(indices, axis=0)
        results["explanation_data"] = output.explanation_data.take(indices, axis=0)
        yield index, scratch_files.encode_rows(results)


def _build_change_rows(plan: BackfillPlan, rows: np.ndarray, bucket_index: int) -> np.ndarray:
    """Return a copy of a row for each change to its netting, with the cause's time and serial."""
    is_new = rows["serial"] >= 0
    order = np.lexsort((rows["serial"], rows["time"] * is_new, is_new))
    causes, indices, netting = partitioning.compute_changes(
        rows["entry"][order], int(np.count_nonzero(~is_new))
    ).T
    changes = rows.take(order[indices])
    changes["is_change"], changes["replaced_index"] = True, -1
    changes["changed_serial"] = changes["serial"]
    for name in ("time", "serial"):
        changes[name] = rows[name][order[causes]]
    partitioning.get_netting(changes["entry"])[:] = netting
    keys = partitioning.get_partition_keys(changes["entry"], _MEMBER_TIMELINE)
    return changes[plan.compute_bucket_indices(keys) == bucket_index]


def _split_changes(rows: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the records' rows in `order`, and the changes among them as `replay_entries` takes."""
    is_change = rows["is_change"][order]
    changes, rows = rows.take(order[is_change]), rows.take(order[~is_change])
    next_indices = np.flatnonzero(is_change) - np.arange(len(changes))
    indices = _find_serials(rows, changes["changed_serial"])
    netting = partitioning.get_netting(changes["entry"])
    return rows, np.column_stack([next_indices, indices, netting])


def _find_serials(rows: np.ndarray, serials: np.ndarray) -> np.ndarray:
    """Return the index in `rows` of each of `serials`, or -1."""
    if not len(serials):
        return np.empty(0, np.int64)
    indices = pl.Series(serials).replace_strict(rows["serial"], np.arange(len(rows)), default=-1)
    return indices.to_numpy().astype(np.int64)


def gather_history_output(
    plan: BackfillPlan, scorer: PartitionScorer, partition_index: int, row_indices: np.ndarray
) -> SignalOutput | None:
    """Collect from all buckets the history signals of some of a partition's rows to score."""
    if (history := scorer.history) is None:
        return None
    partition = plan.partitions[partition_index]
    output_index_by_row = np.full(partition.row_count, -1)
    output_index_by_row[row_indices] = np.arange(len(row_indices))

    def read_requested_rows(kind: str, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        rows = scratch_files.load_rows(plan.get_path(kind, partition_index), dtype)
        output_indices = output_index_by_row[rows["serial"] - partition.first_serial]
        requested = np.flatnonzero(output_indices >= 0)
        if len(requested) == len(rows):
            return rows, output_indices
        return rows.take(requested), output_indices[requested]

    output = history.allocate_output(len(row_indices))
    # A row without any statistic on a timeline has no result there.
    output.statistics.fill(np.nan)
    output.explanation_data.fill(0)
    for timeline_index in plan.timeline_indices:
        dtype = _build_result_dtype(history, timeline_index)
        results, indices = read_requested_rows(f"history{timeline_index}", dtype)
        statistic_columns, explanation_columns = history.get_timeline_columns(timeline_index)
        _scatter_rows(results["statistics"], indices, statistic_columns, output.statistics)
        _scatter_rows(
            results["explanation_data"], indices, explanation_columns, output.explanation_data
        )
    matches, indices = read_requested_rows("matches", _build_match_dtype(history))
    output.explanation_data[indices, matches["signal"]] = np.arange(len(matches))
    return output._replace(related_records=HistoryLog(matches["entry"], matches["id"]))


def _scatter_rows(
    values: np.ndarray, rows: np.ndarray, columns: list[int], target: np.ndarray
) -> None:
    """Assign each run of adjacent `columns` as a slice, which is faster than a second index."""
    for run in np.split(np.arange(len(columns)), np.flatnonzero(np.diff(columns) > 1) + 1):
        first, last = run[0], run[-1]
        target[rows, columns[first] : columns[last] + 1] = values[:, first : last + 1]


def load_latest_history(plan: BackfillPlan, history: EntityHistorySource) -> HistoryLog:
    """Return the latest `history.max_records` live records, stored and new, in time order."""
    rows = np.zeros(0, _build_row_dtype(history))
    for index in range(plan.bucket_count):
        claims = _load_rows(plan, "claims", index)
        claims = claims.take(np.flatnonzero(claims["is_current"]))
        rows = _concat_rows(rows, claims)
        if len(rows) > 1.5 * history.max_records or index == plan.bucket_count - 1:
            rows = rows.take(np.lexsort((rows["serial"], rows["time"]))[-history.max_records :])
    for index in range(plan.bucket_count):
        changes = _load_rows(plan, "changes", index)[::-1]
        serials, last_indices = np.unique(changes["changed_serial"], return_index=True)
        indices = _find_serials(rows, serials)
        netting = partitioning.get_netting(changes["entry"])[last_indices]
        partitioning.get_netting(rows["entry"])[indices[indices >= 0]] = netting[indices >= 0]
    return HistoryLog(rows["entry"].copy(), rows["id"].copy())


def _load_rows(plan: BackfillPlan, kind: str, bucket_index: int) -> np.ndarray:
    dtype = _build_row_dtype(plan.base_scorer.history)
    return scratch_files.load_rows(plan.get_path(kind, bucket_index), dtype)


def _concat_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if not len(second):
        return first
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)


def _build_row_dtype(history: EntityHistorySource | None) -> np.dtype:
    fields = [("serial", "i8"), ("key", "u8"), ("content_hash", "u8"), ("time", "f8")]
    if history:
        # `replaced_index` is the row of the same bucket of claims that a row corrects, or -1.
        fields += [("replaced_index", "i4"), ("is_current", "?")]
        # A change is no record: it sets the netting of the row with the serial `changed_serial`.
        fields += [("is_change", "?"), ("changed_serial", "i8"), *_get_log_fields(history)]
    return np.dtype(fields, align=True)


def _get_log_fields(history: EntityHistorySource) -> list[tuple]:
    entries, ids = history.log
    return [("entry", "i8", entries.shape[1:]), ("id", ids.dtype)]


def _build_match_dtype(history: EntityHistorySource) -> np.dtype:
    return np.dtype([("serial", "i8"), ("signal", "i8"), *_get_log_fields(history)], align=True)


def _build_result_dtype(history: EntityHistorySource, timeline_index: int) -> np.dtype:
    statistic_columns, explanation_columns = history.get_timeline_columns(timeline_index)
    fields = [
        ("serial", "i8"),
        ("explanation_data", "f8", (len(explanation_columns),)),
        ("statistics", "f4", (len(statistic_columns),)),
    ]
    return np.dtype(fields, align=True)


def _build_matches(
    history: EntityHistorySource, rows: np.ndarray, output: SignalOutput, row_mask: np.ndarray
) -> np.ndarray:
    """Return the log entry of each earlier record that a reason of a row in `row_mask` may name."""
    row_indices, signal_indices, matched_indices = partitioning.get_matches(output)
    is_selected = row_mask[row_indices]
    row_indices, matched_indices = row_indices[is_selected], matched_indices[is_selected]
    matches = np.zeros(len(row_indices), _build_match_dtype(history))
    matches["serial"], matches["signal"] = rows["serial"][row_indices], signal_indices[is_selected]
    matches["entry"], matches["id"] = rows["entry"][matched_indices], rows["id"][matched_indices]
    return matches


def _split_by_partition(plan: BackfillPlan, rows: np.ndarray, row_indices: np.ndarray) -> Blocks:
    return _encode_blocks(
        rows, row_indices, plan.find_partition_indices(rows["serial"][row_indices])
    )


def _encode_blocks(rows: np.ndarray, row_indices: np.ndarray, destinations: np.ndarray) -> Blocks:
    """Send each of `rows[row_indices]` to its element of `destinations`."""
    for destination, indices in group_rows(destinations):
        yield destination, scratch_files.encode_rows(rows.take(row_indices[indices]))


def _remove_repeats(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the unique rows, the index of the row that each corrects (or -1), and the repeats."""
    stored_count = int(np.count_nonzero(rows["serial"] < 0))
    if stored_count == len(rows):
        return rows, np.full(stored_count, -1), np.empty(0, REPEAT_DTYPE)
    key_index, content_index = RecordHashIndex(hash_index.KEY), RecordHashIndex(hash_index.CONTENT)
    key_index.append_hashes(rows["key"][:stored_count])
    new_rows = rows[stored_count:]
    original_indices, unique_indices, replaced_indices = deduplicate_rows(
        new_rows["key"].copy(), new_rows["content_hash"].copy(), key_index, content_index
    )
    if len(unique_indices) < len(new_rows):
        rows = rows.take(np.concatenate([np.arange(stored_count), stored_count + unique_indices]))
    serial_pairs = np.column_stack([new_rows["serial"], rows["serial"][original_indices]])
    repeats = serial_pairs[serial_pairs[:, 0] != serial_pairs[:, 1]].view(REPEAT_DTYPE).ravel()
    return rows, np.concatenate([np.full(stored_count, -1), replaced_indices]), repeats


def _delay_corrections(rows: np.ndarray) -> None:
    """Make a correction with an earlier date sort after the version that it replaces."""
    is_correction = rows["replaced_index"] >= 0
    indices = np.union1d(np.flatnonzero(is_correction), rows["replaced_index"][is_correction])
    keys = partitioning.get_record_keys(rows["entry"])[indices]
    versions = pl.DataFrame({"key": keys, "time": rows["time"][indices]})
    rows["time"][indices] = versions.select(pl.col("time").cum_max().over("key")).to_series()
