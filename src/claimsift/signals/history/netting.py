"""Keeping the log's counts and totals equal to those of the lines in force.

When a row arrives that shares an id or a service with an adjustment, the life cycle is resolved for
the rows so far that are linked to it. The results are *changes*: rows of that arriving row, a
linked row, and the linked row's `NETTING` from then on.
"""

import numpy as np

from claimsift.records.adjustments import hash_claim_ids, hash_original_claims
from claimsift.records.life_cycle import is_linking, resolve_net_amounts
from claimsift.records.line_links import LineLinks
from claimsift.records.records import Records
from claimsift.records.row_groups import RowGroups, hash_rows
from claimsift.runtime.hash_table import HashTable, grow_array
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.signals.history import _link_kernels as kernels
from claimsift.signals.history import _log_kernels as log_layout

NO_CHANGES = np.empty((0, 3), np.int64)
_NO_KINDS = np.empty(0, np.int8)
_MAX_PAIRS = 16 * kernels.MAX_LINKED_ROWS


class LinkWriter:
    """Adds what the life cycle reads of normalized records to their log rows."""

    def __init__(self, schema: ClaimSchema) -> None:
        self._schema = schema
        value_names = schema.paid_amount, schema.paid_date
        self._value_columns = np.array(list(map(schema.get_numeric_index, value_names)))
        id_names = schema.claim, None, None, schema.line
        self._id_columns = np.array(list(map(schema.get_code_index, id_names)))

    def write_links(self, records: Records, entries: np.ndarray, start: int) -> bool:
        """Complete `entries` from `start` on, and return whether any record adjusts a line."""
        schema, ids, id_columns = self._schema, records.codes, self._id_columns
        if schema.original_claim or schema.payer_claim:
            ids, id_columns = self._hash_ids(records), np.arange(len(id_columns))
        values, kinds = records.received_values, records.adjustments
        if values is None or kinds is None:
            values, kinds = records.numeric_values, _NO_KINDS
        return kernels.write_links(
            values, self._value_columns, ids, id_columns, kinds, entries, start
        )

    def _hash_ids(self, records: Records) -> np.ndarray:
        """Hash the ids so that they can be compared across columns."""
        schema, ids = self._schema, np.zeros((len(records), len(self._id_columns)), np.uint64)
        for field, name in enumerate((schema.claim, schema.payer_claim)):
            if name:
                ids[:, field] = hash_claim_ids(records.get_cells(name))
        if records.adjustments is not None and np.count_nonzero(records.adjustments):
            originals = hash_original_claims(records.get_cells, schema, len(records))
            ids[:, kernels.ORIGINAL_CLAIM] = originals
        if schema.line:
            ids[:, kernels.LINE] = records.codes[:, self._id_columns[kernels.LINE]]
        return ids


class LinkIndex:
    """The rows of a log by member and id, and by service. It is derived, and is not saved."""

    def __init__(self) -> None:
        self._size = 0
        self._heads = HashTable.create_empty(kernels.HEAD_WIDTH, np.int32)
        self._nodes = np.zeros((0, kernels.KEY_COUNT + 1), np.int32)
        self._pairs = np.empty((_MAX_PAIRS, 2), np.int64)

    def compute_changes(self, log: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Index the rows of `log` up to `stop`, and return the changes of those from `start` on."""
        if stop > len(self._nodes):
            self._nodes = grow_array(self._nodes, self._size, 2 * stop)
        changes = NO_CHANGES
        while self._size < stop:
            block_stop = min(stop, self._size + _MAX_PAIRS)
            hash_index = self._heads.reserve_capacity(kernels.KEY_COUNT * (block_stop - self._size))
            self._size, count = kernels.collect_linked_rows(
                hash_index, self._heads.rows, self._nodes, log, self._size, block_stop, start,
                self._pairs,
            )  # fmt: skip
            if count:
                pairs = _select_current_rows(log, self._pairs[:count], start, self._size)
                changes = np.concatenate([changes, _resolve_rows(log, *pairs.T)])
        return changes


def has_adjustments(log: np.ndarray) -> bool:
    return bool(is_linking(_unpack_field(log, kernels.KIND)).any())


def _unpack_field(entries: np.ndarray, field: int) -> np.ndarray:
    column, shift, width = kernels.LINK_FIELDS[field]
    return entries[:, log_layout.LINKS + column].view(np.uint64) >> shift & (1 << width) - 1


def _select_current_rows(log: np.ndarray, pairs: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return, in order, the `pairs` whose linked row has no correction up to the arriving row."""
    arrivals, rows = pairs.T
    # The rows from `start` on have not yet cleared `IS_LIVE` of the versions that they correct.
    new_rows = np.arange(start, stop)
    keys = log[rows, log_layout.RECORD_KEY]
    all_rows = np.union1d(rows, new_rows[np.isin(log[start:stop, log_layout.RECORD_KEY], keys)])
    all_keys = log[all_rows, log_layout.RECORD_KEY]
    order = np.argsort(all_keys, kind="stable")
    is_corrected = (np.diff(all_keys[order]) == 0) & (all_keys[order[1:]] != 0)
    next_versions = np.full(len(all_rows), stop)
    next_versions[order[:-1][is_corrected]] = all_rows[order[1:][is_corrected]]
    is_current = next_versions[all_rows.searchsorted(rows)] > arrivals
    is_current &= (log[rows, log_layout.IS_LIVE] != 0) & (log[rows, log_layout.MEMBER_KEY] != 0)
    order = np.lexsort((rows, arrivals))
    return pairs[order[is_current[order]]]


def _resolve_rows(log: np.ndarray, arrivals: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the changes for pairs of rows. Each arriving row's are resolved as one member's."""
    if not len(rows):
        return NO_CHANGES
    entries, owners = log[rows], hash_rows(arrivals + 1)
    claim_ids, payer_ids, original_ids, lines, paid_days, kinds, is_negative = (
        _unpack_field(entries, field) for field in range(len(kernels.LINK_FIELDS))
    )
    ids, cents = (claim_ids, payer_ids, original_ids, lines), entries[:, log_layout.CENTS]
    amounts = np.where(cents == log_layout.MISSING_CENTS, 0.0, np.abs(cents) / 100)
    amounts[is_negative != 0] *= -1
    service_columns = log_layout.PROVIDER_KEY, log_layout.PROCEDURE, log_layout.START_DAY
    services = hash_rows(owners, *entries[:, service_columns].T)
    is_in_force, net_paid = resolve_net_amounts(
        LineLinks(
            kinds.astype(np.int8), owners, *ids, services, paid_days.astype(np.int32), amounts
        )
    )
    net_cents = np.rint(np.where(np.isnan(net_paid), 0, net_paid) * 100).astype(np.int64)
    claims = entries[:, log_layout.CLAIM_KEY]
    is_visit = (claims == 0) | (RowGroups(owners, claims).count_cumulative(is_in_force) == 1)
    states = np.where(is_visit, log_layout.VISIT_IN_FORCE, log_layout.LINE_IN_FORCE)
    netting = np.where(
        is_in_force, net_cents << log_layout.STATE_BITS | states, log_layout.NOT_IN_FORCE
    )
    # Each further line of a replacement repeats most of the changes of the line before it.
    order = np.argsort(rows, kind="stable")
    is_new = np.ones(len(rows), bool)
    is_new[order[1:]] = (np.diff(rows[order]) != 0) | (np.diff(netting[order]) != 0)
    return np.column_stack([arrivals, rows, netting])[is_new]
