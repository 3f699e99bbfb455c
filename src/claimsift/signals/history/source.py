"""Signals from each entity's recent records: duplicates, stays, bursts and counterparts."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.records.adjustments import is_paid_by_claim
from claimsift.records.records import Records
from claimsift.records.repeated_totals import REPEAT_COLUMN, REPEATED, find_marks
from claimsift.runtime.hash_table import HashTable
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role
from claimsift.serialization.state import State
from claimsift.signals.base import (
    ComputeMode,
    FeatureBatch,
    FitData,
    SignalHit,
    SignalOutput,
    SignalSource,
)
from claimsift.signals.history import _log_kernels as log_layout
from claimsift.signals.history import reasons, signal_specs
from claimsift.signals.history._activity_kernels import (
    ACTIVITY_DATA_WIDTH,
    ACTIVITY_SIGNAL_COUNT,
    COUNTERPART_SIGNAL_COUNT,
)
from claimsift.signals.history._duplicate_kernels import (
    DUPLICATE,
    MATCH_SIGNAL_COUNT,
    extract_matched_rows,
)
from claimsift.signals.history.event_index import EventIndex
from claimsift.signals.history.netting import NO_CHANGES, LinkWriter
from claimsift.signals.history.params import HistoryParams, fit_params
from claimsift.signals.history.procedure_baselines import ProcedureBaselines
from claimsift.signals.numeric_features import NumericFeatureExtractor

# The longest window, a quarter for records that arrive late, and a year: records that are dated a
# year too late must not expire what the next correct ones need.
RETENTION_DAYS = 365 + 91 + 366
# Time that passes without records expires nothing: the dates after such a gap may be wrong. It is
# measured between this many quantiles of the dates, so that stray dates cannot bridge it.
_MIN_GAP_DAYS, _GAP_QUANTILE_COUNT = 120, 50
MAX_RECORDS = 2_000_000
# Without a time column no record expires, so only the latest ones are retained.
MAX_UNDATED_RECORDS = 50_000
MAX_ID_BYTES = 64


class HistoryLog(NamedTuple):
    """Records as rows of int64 with the columns of `log_layout`, and their ids as bytes."""

    entries: np.ndarray
    ids: np.ndarray


class EntityHistorySource(SignalSource):
    """Keeps a log of recent records, indexed by a timeline for each entity value."""

    name = "history"
    state_version = 2
    families = signal_specs.FAMILIES

    def __init__(
        self,
        schema: ClaimSchema,
        params: HistoryParams,
        log: HistoryLog,
        baseline_table: HashTable | None = None,
        next_eviction_size: int = 0,
    ) -> None:
        self._schema, self._params = schema, params
        self._next_eviction_size = next_eviction_size
        pair_count = len(params.counterpart_pairs)
        self._entity_count = len(signal_specs.get_windowed_entities(schema))
        self._first_activity_signal = signal_specs.get_first_activity_signal(pair_count)
        self.signals = signal_specs.build_signal_specs(schema, params.counterpart_pairs.tolist())
        # Without windowed entities, there is one timeline for each distinct record content.
        self.timeline_indices = range(max(self._entity_count, 1))
        self.max_records = MAX_RECORDS if schema.start_date else MAX_UNDATED_RECORDS
        baseline_pairs = signal_specs.build_baseline_pairs(schema, pair_count)
        self._baselines = ProcedureBaselines(baseline_pairs, baseline_table)
        self._column_specs = _build_column_specs(schema)
        self._is_paid_by_claim = is_paid_by_claim(schema)
        self._link_writer = LinkWriter(schema) if params.has_life_cycle else None
        self._unindexed_log: HistoryLog | None = log

    @cached_property
    def _index(self) -> EventIndex:
        """Built on first use: learning verdicts and re-ranking cases need no index."""
        log, params = self.log, self._params
        window_params = (
            self._entity_count,
            params.counterpart_pairs,
            params.first_day,
            params.large_amount,
        )
        index = EventIndex(log.entries, log.ids, window_params, self.max_records)
        self._unindexed_log = None
        return index

    @property
    def partition_keys(self) -> list[str]:
        # Without entities, duplicates are found among the records of equal content.
        return (
            self._schema.entities
            or self._schema.roles.numeric_columns + self._schema.roles.hashed_columns
        )

    @property
    def log(self) -> HistoryLog:
        """A view of the retained records."""
        if self._unindexed_log is not None:
            return self._unindexed_log
        index = self._index
        return HistoryLog(index.log[: index.size], index.ids[: index.size])

    @classmethod
    def fit(cls, data: FitData) -> Self | None:
        schema = data.extractor.schema
        has_transactions = schema.claim and schema.paid_amount and schema.code_groups
        # In a table of measurements, equal rows are normal and not duplicates.
        if not (schema.entities or schema.start_date or has_transactions):
            return None
        id_length = np.strings.str_len(data.sample.records.get_id_bytes(MAX_ID_BYTES)).max(
            initial=0
        )
        log = HistoryLog(
            np.empty((0, log_layout.LOG_WIDTH), np.int64),
            np.empty(0, f"S{min(MAX_ID_BYTES, id_length + 16) if id_length else 1}"),
        )
        source = cls(schema, fit_params(data), log)
        source._index.reserve_capacity(len(data.batch))
        return source

    def compute_signals(self, batch: FeatureBatch, mode: ComputeMode) -> SignalOutput:
        records, index, learn = batch.records, self._index, mode is not ComputeMode.SCORE
        row_count = len(batch.features)
        start, stop = index.size, index.size + row_count
        index.reserve_capacity(stop)
        has_adjustment = self._write_entries(records, index.log, start)
        is_netted = learn and self._entity_count
        changes = index.compute_changes(stop, has_adjustment) if is_netted else NO_CHANGES
        statistics, explanation_data, _ = output = self.allocate_output(row_count)
        index.compute_signals(learn, output, changes)
        self.subtract_baselines(index.log[start:stop], statistics, learn)
        if learn:
            records.copy_ids(index.ids[start:stop])
        # Eviction moves log rows, so the output gets a copy of the rows that it refers to.
        rows = np.empty(MATCH_SIGNAL_COUNT * row_count, np.int64)
        if not (match_count := extract_matched_rows(statistics, explanation_data, rows)):
            return output
        rows = rows[:match_count]
        matched_log = HistoryLog(index.log.take(rows, axis=0), index.ids.take(rows))
        return SignalOutput(statistics, explanation_data, matched_log)

    def build_reason(self, hit: SignalHit) -> Reason:
        schema, signal = self._schema, hit.signal_index
        if signal < MATCH_SIGNAL_COUNT:
            entries = np.empty((1, log_layout.LOG_WIDTH), np.int64)
            self._write_values(hit.batch.records.take(slice(hit.row, hit.row + 1)), entries, 0)
            row = int(hit.explanation_data[signal])
            match, match_id = hit.related_records.entries[row], hit.related_records.ids[row]
            return reasons.build_match_reason(
                hit, schema, entries[0].tolist(), match.tolist(), match_id.decode(errors="ignore")
            )
        if signal < self._first_activity_signal:
            pair, window = divmod(signal - MATCH_SIGNAL_COUNT, COUNTERPART_SIGNAL_COUNT)
            entity, counterpart = (schema.entities[i] for i in self._params.counterpart_pairs[pair])
            return reasons.build_counterpart_reason(hit, entity, counterpart, window)
        entity_index, kind = divmod(signal - self._first_activity_signal, ACTIVITY_SIGNAL_COUNT)
        start = self._first_activity_signal + entity_index * ACTIVITY_DATA_WIDTH
        data = hit.explanation_data[start : start + ACTIVITY_DATA_WIDTH].tolist()
        return reasons.build_activity_reason(
            hit, schema, schema.entities[entity_index], kind, data, self._params.median_amount
        )

    def find_conclusive_signals(
        self, batch: FeatureBatch, output: SignalOutput, rows: np.ndarray
    ) -> dict[int, int]:
        rows = rows[~np.isnan(output.statistics[rows, DUPLICATE])]
        if not len(rows) or signal_specs.has_unknown_members(self._schema):
            return {}
        entries = self.to_log_entries(batch.records.take(rows))
        match_rows = output.explanation_data[rows, DUPLICATE].astype(np.int64)
        is_exact = reasons.is_exact_duplicate(entries, output.related_records.entries[match_rows])
        return dict.fromkeys(rows[is_exact].tolist(), DUPLICATE)

    def end_period(self) -> None:
        self._baselines.evict_rare_procedures()
        if self._index.size < self._next_eviction_size:
            return
        entries = self.log.entries
        is_retained = entries[:, log_layout.IS_LIVE] != 0
        is_retained &= ~_find_expired_rows(entries[:, log_layout.START_DAY], is_retained)
        is_retained[: -self.max_records] = False
        if np.count_nonzero(is_retained) < 0.8 * len(is_retained):
            self._index.retain_rows(is_retained)
        self._next_eviction_size = self._index.size + self._index.size // 8

    def to_state(self) -> State:
        return {
            "counterpart_pairs": self._params.counterpart_pairs,
            "first_day": self._params.first_day,
            "median_amount": self._params.median_amount,
            "large_amount": self._params.large_amount,
            "has_life_cycle": self._params.has_life_cycle,
            "entries": self.log.entries,
            "ids": self.log.ids,
            "baselines": self._baselines.table.to_state(),
            "next_eviction_size": self._next_eviction_size,
        }

    @classmethod
    def from_state(cls, state: State, extractor: NumericFeatureExtractor) -> Self:
        params = HistoryParams(
            state["counterpart_pairs"],
            state["first_day"],
            state["median_amount"],
            state["large_amount"],
            state["has_life_cycle"],
        )
        log = HistoryLog(state["entries"].copy(), state["ids"].copy())
        baseline_table = HashTable.from_state(state["baselines"])
        return cls(extractor.schema, params, log, baseline_table, state["next_eviction_size"])

    @classmethod
    def migrate_state(cls, state: State, version: int) -> State:
        if version != 1:
            return super().migrate_state(state, version)
        entries = np.insert(state["entries"], log_layout.CODE_HASH, 0, axis=1)
        entries = np.pad(entries, ((0, 0), (0, log_layout.LOG_WIDTH - log_layout.NETTING)))
        return state | {"entries": entries, "has_life_cycle": False}

    def copy_with_log(self, log: HistoryLog) -> EntityHistorySource:
        """Return a source with the same parameters and baselines, and other records."""
        baseline_table = HashTable.from_state(self._baselines.table.to_state())
        return EntityHistorySource(self._schema, self._params, log, baseline_table)

    def to_log_entries(self, records: Records) -> np.ndarray:
        entries = np.empty((len(records), log_layout.LOG_WIDTH), np.int64)
        self._write_entries(records, entries, 0)
        return entries

    def replay_entries(
        self, entries: np.ndarray, timeline_keys: np.ndarray, changes: np.ndarray
    ) -> SignalOutput:
        """Compute and learn log `entries` on only the timelines in `timeline_keys`.

        No baseline is subtracted, and the explanation data of a match is a row of `log`.
        """
        index, output = self._index, self.allocate_output(len(entries))
        index.reserve_capacity(index.size + len(entries))
        index.log[index.size :][: len(entries)] = entries
        index.compute_signals(True, output, changes, timeline_keys)
        return output

    def subtract_baselines(self, entries: np.ndarray, statistics: np.ndarray, learn: bool) -> None:
        """Subtract each entry's procedure baseline from its `statistics`, in place."""
        self._baselines.subtract_means(entries, statistics, learn)

    def allocate_output(self, row_count: int) -> SignalOutput:
        data_width = self._first_activity_signal + ACTIVITY_DATA_WIDTH * self._entity_count
        return SignalOutput.allocate_rows(row_count, len(self.signals), data_width)

    def get_timeline_columns(self, timeline_index: int) -> tuple[list[int], list[int]]:
        """Return the columns of the statistics and of the explanation data from one timeline."""
        is_member = timeline_index == log_layout.MEMBER_TIMELINE
        columns = list(range(MATCH_SIGNAL_COUNT)) if is_member else []
        for pair, (entity_index, _) in enumerate(self._params.counterpart_pairs):
            if entity_index == timeline_index:
                start = MATCH_SIGNAL_COUNT + pair * COUNTERPART_SIGNAL_COUNT
                columns += range(start, start + COUNTERPART_SIGNAL_COUNT)

        def get_activity_columns(width: int) -> list[int]:
            start = self._first_activity_signal + timeline_index * width
            return list(range(start, start + width)) if self._entity_count else []

        return (
            columns + get_activity_columns(ACTIVITY_SIGNAL_COUNT),
            columns + get_activity_columns(ACTIVITY_DATA_WIDTH),
        )

    def _write_entries(self, records: Records, entries: np.ndarray, start: int) -> bool:
        """Write `records` to `entries` from `start` on. Return whether any adjusts another line."""
        self._write_values(records, entries, start)
        writer = self._link_writer
        return writer is not None and writer.write_links(records, entries, start)

    def _write_values(self, records: Records, entries: np.ndarray, start: int) -> None:
        """Like `_write_entries`, without the links, which are slow to hash."""
        values = records.numeric_values
        if self._is_paid_by_claim:
            # A further line is paid an unknown part of the total, so it can be a duplicate.
            values = values.copy()
            amounts = values[:, self._schema.get_numeric_index(self._schema.paid_amount)]
            is_repeated = find_marks(records.get_cells(REPEAT_COLUMN), REPEATED)
            amounts[is_repeated & (amounts == 0)] = np.nan
        log_layout.write_entries(
            values, records.codes, records.keys, *self._column_specs, entries, start
        )


def _find_expired_rows(days: np.ndarray, is_live: np.ndarray) -> np.ndarray:
    """Return a mask of the `days` that are too old, except those before a gap in the dates."""
    if not len(latest_days := days[-1024:][is_live[-1024:]]):
        return np.zeros(len(days), bool)
    # The median, so that one mistyped year cannot expire all other records.
    current_day = np.median(latest_days)
    is_expired = days <= current_day - RETENTION_DAYS
    if is_expired.any():
        past_days = np.sort(days[is_live & (days <= current_day)])
        step = 1 + len(past_days) // _GAP_QUANTILE_COUNT
        quantiles = np.append(past_days[step - 1 :: step], current_day)
        if len(gap_starts := quantiles[:-1][np.diff(quantiles) > _MIN_GAP_DAYS]):
            is_expired &= days > gap_starts[-1] + _MIN_GAP_DAYS
    return is_expired


def _build_column_specs(
    schema: ClaimSchema,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the arguments of `write_entries` that locate each field of a record."""
    group_salts = np.zeros(len(schema.roles.hashed_columns), np.int64)
    for salt, group in enumerate(schema.record_code_groups, start=1):
        group_salts[list(map(schema.get_code_index, group.columns))] = salt
    fields = [
        *map(schema.get_numeric_index, (schema.start_date, schema.end_date, schema.paid_amount)),
        # Without a line column, each record is a claim of its own.
        schema.get_code_index(schema.claim if schema.line else None),
        schema.get_code_index(schema.procedure),
    ]
    numeric_columns = schema.roles.get_columns(Role.NUMBER)
    numeric_columns = [name for name in numeric_columns if name not in schema.attribute_columns]
    return (
        np.array(fields, np.int64),
        np.array(list(map(schema.get_code_index, schema.entities)), np.int64),
        group_salts,
        np.array(list(map(schema.get_numeric_index, numeric_columns)), np.int64),
    )
