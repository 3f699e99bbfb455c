"""Deciding which record each input row is: a new one, a repeat, a correction or a further line."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.records import counted_totals
from claimsift.records.record_columns import get_comparable_values
from claimsift.records.records import ID_SUFFIX_COLUMN, Records
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.claim_schema_inference import infer_claim_schema
from claimsift.schema.roles import Roles
from claimsift.store import batches
from claimsift.store.hash_index import RecordHashIndex
from claimsift.workspace.claim_lines import (
    ClaimLine,
    assign_claim_lines,
    build_claim_lines,
    compute_stages,
)
from claimsift.workspace.deduplication import (
    DeduplicationResult,
    compute_version_hashes,
    deduplicate_rows,
    find_resent_rows,
)
from claimsift.workspace.external_sort import RecordSource, RepeatedTotalRecords, SuffixedRecords
from claimsift.workspace.id_conflicts import (
    build_conflict_error,
    compare_versions,
)
from claimsift.workspace.record_ids import set_id_suffixes
from claimsift.workspace.stored_totals import fetch_counting_lines
from claimsift.workspace.writer_state import WriterState

_SCHEMA_SAMPLE_ROWS = 20_000


class IdentityOptions(NamedTuple):
    accept_corrections: bool = False  # whether an unrelated record may replace another
    is_file: bool = False
    has_several_submissions: bool = False
    has_id_suffixes: bool = False  # whether further lines have their suffixes and marks already


class IdentityPlan(NamedTuple):
    source: RecordSource  # with a suffix on the id of each further line
    new_rows: np.ndarray  # the indices of the rows to score, in order
    replaced_numbers: np.ndarray  # for each of `new_rows`, the version that it corrects, or -1
    version_hashes: np.ndarray  # of each of `new_rows`
    is_reassigned: np.ndarray  # for each of `new_rows`, whether that version has another member


class IdentityResolver:
    """Compares the rows of `source` with each other and with the store. It writes nothing."""

    def __init__(
        self,
        connection: Connection,
        state: WriterState,
        source: RecordSource,
        options: IdentityOptions,
    ) -> None:
        self._connection, self._state, self._source = connection, state, source
        self._options, self._input_keys = options, source.keys
        self._key_index, self._version_index = state.load_indexes(connection)

    def assign_numbers(self, order: np.ndarray, numbers: np.ndarray) -> IdentityPlan:
        """Fill the negative `numbers` in `order`, or raise `IdConflictError`."""
        if not len(order := order[numbers[order] < 0]):
            return IdentityPlan(self._source, order, order, order, order.astype(bool))
        indexes = self._key_index, self._version_index
        keys, version_hashes = self._compute_hashes(order)
        result = deduplicate_rows(keys, version_hashes, *indexes)
        has_corrections = np.count_nonzero(result.replaced_numbers >= 0)
        if has_corrections and self._suffix_further_lines(order, result):
            keys, version_hashes = self._compute_hashes(order)
            result = deduplicate_rows(keys, version_hashes, *indexes)
        if self._mark_counted_totals(order):
            keys, version_hashes = self._compute_hashes(order)
            result = deduplicate_rows(keys, version_hashes, *indexes)
        if has_corrections and self._options.is_file:
            numbers[order] = resent = find_resent_rows(keys, version_hashes, *indexes)
            order, keys, version_hashes = (a[resent < 0] for a in (order, keys, version_hashes))
            result = deduplicate_rows(keys, version_hashes, *indexes)
        numbers[order] = result.numbers
        new_rows, version_hashes = order[result.new_rows], version_hashes[result.new_rows]
        is_reassigned = np.zeros(len(new_rows), bool)
        if has_corrections:
            is_reassigned = self._check_corrections(new_rows, result.replaced_numbers)
        return IdentityPlan(
            self._source, new_rows, result.replaced_numbers, version_hashes, is_reassigned
        )

    def read_id_suffixes(self, numbers: np.ndarray) -> np.ndarray | None:
        """Return the suffix that the store has added to each row's id, or None if it added none."""
        if not len(rows := np.flatnonzero(self._key_index.hashes[numbers] != self._input_keys)):
            return None
        suffixes = np.zeros(len(numbers), np.int64)
        for chunk in self._iter_chunks(rows):
            frame = batches.fetch_records(self._connection, numbers[chunk], ("records",))["records"]
            if ID_SUFFIX_COLUMN in frame:
                suffixes[chunk] = frame[ID_SUFFIX_COLUMN].cast(pl.Int64, strict=False).fill_null(0)
        return suffixes if suffixes.any() else None

    @cached_property
    def _schema(self) -> ClaimSchema:
        if self._state.roles is not None:
            return self._state.load_detector(self._connection).schema_
        sample = self._source.take(self._source.get_time_order()[:_SCHEMA_SAMPLE_ROWS])
        return infer_claim_schema(sample.roles, sample.numeric_values, sample.codes)

    def _compute_hashes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = self._source.keys[rows]
        return keys, compute_version_hashes(keys, self._source.digests[rows])

    def _iter_chunks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(indices), self._source.chunk_rows):
            yield indices[start : start + self._source.chunk_rows]

    def _fetch_stored(self, numbers: np.ndarray) -> Records:
        return _fetch_records(self._connection, numbers, self._source.roles)

    def _suffix_further_lines(self, order: np.ndarray, result: DeduplicationResult) -> bool:
        """Give each line of a claim but the first its own id. Return whether there is any."""
        if self._options.has_id_suffixes:
            return False
        source = self._source
        corrected_keys = source.keys[order[result.new_rows[result.replaced_numbers >= 0]]]
        rows_by_key, stored_by_key = self._collect_claims(
            order[np.isin(source.keys[order], corrected_keys)]
        )
        suffixes = np.zeros(len(source.keys), np.int64)
        for key, lines_by_row in rows_by_key.items():
            lines = list(lines_by_row.values())
            claim_suffixes = assign_claim_lines(
                lines, stored_by_key[key], self._schema, self._options.accept_corrections
            )
            if self._options.has_several_submissions and len(lines) > 1 and any(claim_suffixes):
                raise InputError("Requests with the same record id must come one by one.")
            suffixes[list(lines_by_row)] = claim_suffixes
        if not len(rows := order[suffixes[order] > 0]):
            return False
        keys = source.keys.copy()
        for chunk in self._iter_chunks(rows):
            keys[chunk] = set_id_suffixes(source.take(chunk), suffixes[chunk]).keys
        self._source = SuffixedRecords(source, suffixes, keys)
        return True

    def _mark_counted_totals(self, order: np.ndarray) -> bool:
        """Count as 0 each total that a stored line counts. Return whether there is any."""
        source, state = self._source, self._state
        is_marked = self._options.has_id_suffixes or state.roles is None
        if is_marked or not counted_totals.has_unnumbered_totals(source.roles):
            return False
        chunks = map(source.take, self._iter_chunks(order))
        lines = np.concatenate([counted_totals.hash_lines(rows, self._schema) for rows in chunks])
        stored = fetch_counting_lines(self._connection, state, self._schema, lines)
        totals = lines["total"][lines["total"] != 0]
        if self._options.has_several_submissions and (
            len(stored) or len(np.unique(totals)) < len(totals)
        ):
            raise InputError("Requests with lines of the same claim must come one by one.")
        mask = np.zeros(len(source.keys), bool)
        mask[order] = counted_totals.find_counted_rows(lines, stored)
        if mask.any():
            self._source = RepeatedTotalRecords(source, mask)
        return self._source is not source

    def _collect_claims(
        self, rows: np.ndarray
    ) -> tuple[dict[int, dict[int, ClaimLine]], dict[int, list[ClaimLine]]]:
        """Return by key the input lines, by row, and the stored lines of each multi-line claim."""
        keys, counts = np.unique(self._source.keys[rows], return_counts=True)
        repeated_keys = keys[counts > 1]
        rows_by_key: dict[int, dict[int, ClaimLine]] = defaultdict(dict)
        stored_by_key: dict[int, list[ClaimLine]] = {}
        for chunk in self._iter_chunks(rows):
            records = self._source.take(chunk)
            is_selected = np.isin(records.keys, repeated_keys) | self._find_other_lines(records)
            if not is_selected.any():
                continue
            records = records.take(is_selected)
            lines = build_claim_lines(records, self._schema)
            selected_rows, selected_keys = chunk[is_selected].tolist(), records.keys.tolist()
            for row, key, line in zip(selected_rows, selected_keys, lines, strict=True):
                rows_by_key[key][row] = line
            stored_by_key |= load_stored_lines(
                self._connection, self._key_index, records, self._schema
            )
        return rows_by_key, stored_by_key

    def _find_other_lines(self, records: Records) -> np.ndarray:
        """Return a mask of the `records` that may not be the first line of their stored claim."""
        numbers, schema = self._key_index.find_latest(records.keys), self._schema
        is_other = self._key_index.find_latest(records.compute_line_keys(2)) >= 0
        if len(rows := np.flatnonzero(numbers >= 0)):
            earlier, later = self._fetch_stored(numbers[rows]), records.take(rows)
            is_other[rows] |= compute_stages(earlier, schema) != compute_stages(later, schema)
            for column in (schema.start_date, schema.procedure):
                values = get_comparable_values(earlier, column)
                is_other[rows] |= values != get_comparable_values(later, column)
        return is_other

    def _check_corrections(self, new_rows: np.ndarray, replaced_numbers: np.ndarray) -> np.ndarray:
        """Return `IdentityPlan.is_reassigned`, or raise if a row replaces an unrelated record."""
        is_reassigned, is_unrelated = np.zeros((2, len(new_rows)), bool)
        first_number = self._state.record_count
        is_stored = (replaced_numbers >= 0) & (replaced_numbers < first_number)

        def take_earlier_rows(numbers: np.ndarray) -> Records:
            return self._source.take(new_rows[numbers - first_number])

        for mask, load_earlier in (
            (is_stored, self._fetch_stored),
            (replaced_numbers >= first_number, take_earlier_rows),
        ):
            for indices in self._iter_chunks(np.flatnonzero(mask)):
                is_reassigned[indices], is_unrelated[indices] = compare_versions(
                    load_earlier(replaced_numbers[indices]),
                    self._source.take(new_rows[indices]),
                    self._schema,
                )
        if is_unrelated.any() and not self._options.accept_corrections:
            [example_id] = self._source.take(new_rows[is_unrelated][:1]).get_ids()
            stored_count = int(np.count_nonzero(is_unrelated & is_stored))
            input_count = int(np.count_nonzero(is_unrelated)) - stored_count
            raise build_conflict_error(self._schema, stored_count, input_count, example_id or "")
        return is_reassigned


def load_stored_lines(
    connection: Connection, key_index: RecordHashIndex, records: Records, schema: ClaimSchema
) -> dict[int, list[ClaimLine]]:
    """Return, for each of the keys of `records`, the current versions of its stored lines."""
    keys, first_rows = np.unique(records.keys, return_index=True)
    lines: dict[int, list[ClaimLine]] = {key: [] for key in keys.tolist()}
    claims, numbers = records.take(first_rows), key_index.find_latest(keys)
    line_number = 1
    while (is_stored := numbers >= 0).any():
        claims = claims.take(is_stored)
        stored = _fetch_records(connection, numbers[is_stored], records.roles)
        for key, line in zip(claims.keys.tolist(), build_claim_lines(stored, schema), strict=True):
            lines[key].append(line)
        numbers = key_index.find_latest(claims.compute_line_keys(line_number := line_number + 1))
    return lines


def _fetch_records(connection: Connection, numbers: np.ndarray, roles: Roles) -> Records:
    return to_records(batches.fetch_records(connection, numbers, ("records",))["records"], roles)
