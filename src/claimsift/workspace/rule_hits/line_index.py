"""The writer's copy of the stored lines by member, so that a new record needs no stored batch."""

from collections import defaultdict

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.string_conversion import to_text
from claimsift.records.adjustments import Adjustment, classify_records, hash_claim_ids
from claimsift.records.life_cycle import classify_frame, is_linking, resolve_net_amounts
from claimsift.records.line_links import build_links
from claimsift.records.records import Records
from claimsift.rules.service_days import read_days
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import hash_index
from claimsift.workspace.rule_hits.line_cache import LineCache
from claimsift.workspace.stored_lines import StoredLines, iter_lines

_MAX_UNSORTED_COUNT = 32_768
_DAY_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ENTRY_DTYPE = np.dtype(
    [
        ("owner", "u8"),
        ("owner_day", "u8"),  # a hash of the owner and the service date
        ("owner_line_day", "u8"),  # likewise, with the day that the checks use
        ("net_paid", "f8"),  # NaN unless a reversal has changed the paid amount
        ("is_linking", "?"),
        ("is_current", "?"),
        ("is_in_force", "?"),
        ("is_denied", "?"),
    ]
)


class LineIndex:
    """Finds a member's lines and their life cycle, in about 60 bytes a record and a `LineCache`.

    A line's owner is its member or, in a table without members, its provider. The life cycle and
    the checks relate only lines of one owner. All arrays of record numbers ascend.
    """

    def __init__(self, schema: ClaimSchema, columns: list[str]) -> None:
        self._schema, self._columns = schema, columns
        self._owner_column = schema.member or schema.provider
        self._cache = LineCache(columns)
        self.record_count = self._resolved_count = 0
        self._entries = np.zeros(0, _ENTRY_DTYPE)  # by record number
        self._replaced_numbers: list[int] = []  # since `resolve_changes`
        self._sorted_owners, self._sorted_numbers = np.zeros(0, np.uint64), np.zeros(0, np.int64)
        self._unsorted_numbers: defaultdict[int, list[int]] = defaultdict(list)
        self._indexed_count = 0

    def load_lines(self, connection: Connection, stop: int) -> None:
        """Add the stored records numbered below `stop` that are not indexed yet."""
        if (start := self.record_count) >= stop:
            return
        for frame, numbers in iter_lines(connection, self._columns, start, stop):
            owners = np.zeros(len(numbers), np.uint64)
            if name := self._owner_column:
                owners = hash_column(frame[name], self._schema.roles.get_case_rule(name))
            self._append(frame, numbers, owners, classify_frame(frame, self._schema))
        self._reserve_entries(stop)
        self._replaced_numbers += hash_index.read_replaced_numbers(connection, start, stop).tolist()
        self._cache.merge_chunks()

    def add_records(self, records: Records, replaced_numbers: np.ndarray) -> None:
        """Add the next records, which replace the versions `replaced_numbers`."""
        frame = records.select_columns(self._columns)
        owners = np.zeros(len(records), np.uint64)
        if name := self._owner_column:
            owners = records.codes[:, records.roles.column_indices[name]]
        numbers = np.arange(self.record_count, self.record_count + len(records))
        self._append(frame, numbers, owners, classify_records(records, self._schema))
        self._replaced_numbers += replaced_numbers.tolist()

    def resolve_changes(self, connection: Connection) -> tuple[np.ndarray, np.ndarray]:
        """Apply the life cycle to the lines added since the last call.

        Return the numbers of the lines that were added, corrected or adjusted, and those of the
        current lines of their owners.
        """
        entries, start = self._entries, self._resolved_count
        changed = start + np.flatnonzero(entries["is_current"][start : self.record_count])
        has_corrections = bool(self._replaced_numbers)
        if has_corrections:
            # A correction's earlier version may have been erased, or may have expired.
            replaced = np.array(self._replaced_numbers)
            changed = np.union1d(changed, replaced := replaced[entries["is_current"][replaced]])
            entries["is_current"][replaced] = entries["is_in_force"][replaced] = False
        self._resolved_count, self._replaced_numbers = self.record_count, []
        numbers = self._find_owner_lines(changed)
        candidates = np.union1d(numbers, changed) if has_corrections else numbers
        if len(adjustments := candidates[entries["is_linking"][candidates]]):
            adjusted = self._select_sharing("owner", numbers, adjustments)
            if not has_corrections:
                linkable = self._find_linkable_lines(connection, changed, adjusted, adjustments)
                adjusted = self._select_sharing("owner", adjusted, linkable)
            if len(adjusted):
                changed = np.union1d(changed, self._resolve_lines(connection, adjusted))
        return changed, numbers

    def select_same_days(self, numbers: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return those of `numbers` with the owner and day of service of any of `others`."""
        return self._select_sharing("owner_line_day", numbers, others)

    def get_cells(self, connection: Connection, numbers: np.ndarray) -> pl.DataFrame:
        return self._cache.get_rows(connection, numbers)

    def get_lines_in_force(self, connection: Connection, numbers: np.ndarray) -> StoredLines:
        """Return those of `numbers` that are in force, with net paid in the paid column."""
        entries = self._entries[numbers]
        denied_numbers = numbers[entries["is_denied"] & entries["is_current"]]
        numbers = numbers[entries["is_in_force"]]
        frame, net_amounts = self.get_cells(connection, numbers), self._entries["net_paid"][numbers]
        if (name := self._schema.paid_amount) and not np.isnan(net_amounts).all():
            net_paid = pl.Series(name, net_amounts, nan_to_null=True).fill_null(frame[name])
            frame = frame.with_columns(net_paid)
        if not len(denied_numbers):
            return StoredLines(frame, numbers)
        denied = StoredLines(self.get_cells(connection, denied_numbers), denied_numbers)
        return StoredLines(frame, numbers, denied)

    def _find_linkable_lines(
        self,
        connection: Connection,
        new_numbers: np.ndarray,
        numbers: np.ndarray,
        adjustments: np.ndarray,
    ) -> np.ndarray:
        """Return the `new_numbers` that `resolve_net_amounts`, which is slow, may link.

        It links the lines with the service of an adjustment, and those with one of their ids.
        """
        new_numbers = self._select_sharing("owner", new_numbers, adjustments)
        same_day = self._select_sharing("owner_day", new_numbers, adjustments)
        schema = self._schema
        names = list(filter(None, (schema.claim, schema.payer_claim, schema.original_claim)))
        if not names or len(same_day) == len(new_numbers):
            return same_day
        compared = np.append(self._select_sharing("owner_day", numbers, adjustments), new_numbers)
        columns = self._cache.get_columns(connection, compared, names)
        ids = hash_claim_ids([to_text(cell) for cells in columns for cell in cells.to_list()])
        linked_ids, new_ids = np.split(ids.reshape(len(names), -1).T, [-len(new_numbers)])
        known_ids = set(linked_ids.ravel().tolist()) - {0}
        has_known_id = [not known_ids.isdisjoint(row) for row in new_ids.tolist()]
        return np.append(same_day, new_numbers[has_known_id])

    def _resolve_lines(self, connection: Connection, numbers: np.ndarray) -> np.ndarray:
        """Resolve all the current lines of some owners. Return those whose state has changed."""
        if not len(numbers):
            return numbers
        cells, entries = self.get_cells(connection, numbers), self._entries
        links, previous = build_links(cells, self._schema), entries[numbers]
        entries["is_in_force"][numbers], net_paid = resolve_net_amounts(links)
        # Without a paid amount, every line's is missing.
        is_unchanged = (net_paid == links.amount) | (self._schema.paid_amount is None)
        entries["net_paid"][numbers] = net_paid = np.where(is_unchanged, np.nan, net_paid)
        is_same = net_paid == previous["net_paid"]
        is_same |= np.isnan(net_paid) & np.isnan(previous["net_paid"])
        return numbers[~is_same | (entries["is_in_force"][numbers] != previous["is_in_force"])]

    def _select_sharing(self, field: str, numbers: np.ndarray, others: np.ndarray) -> np.ndarray:
        values, other_values = self._entries[field][numbers], self._entries[field][others]
        if not len(others):
            return numbers[:0]
        if len(others) == 1:
            return numbers[values == other_values]
        other_values.sort()
        return numbers[other_values.take(other_values.searchsorted(values), mode="clip") == values]

    def _find_owner_lines(self, numbers: np.ndarray) -> np.ndarray:
        self._index_owners()
        if len(numbers) > _MAX_UNSORTED_COUNT // 32:
            current_numbers = np.flatnonzero(self._entries["is_current"])
            return self._select_sharing("owner", current_numbers, numbers)
        found: list[int] = []
        for owner in set(self._entries["owner"][numbers]):
            start, stop = (self._sorted_owners.searchsorted(owner, s) for s in ("left", "right"))
            found += self._sorted_numbers[start:stop].tolist()
            found += self._unsorted_numbers.get(int(owner), ())
        found_numbers = np.array(sorted(found), np.int64)
        return found_numbers[self._entries["is_current"][found_numbers]]

    def _append(
        self, frame: pl.DataFrame, numbers: np.ndarray, owners: np.ndarray, kinds: np.ndarray
    ) -> None:
        self._reserve_entries(int(numbers[-1]) + 1)
        self._cache.append_rows(frame, numbers)
        entries = np.empty(len(numbers), _ENTRY_DTYPE)
        entries["is_current"] = True
        entries["owner"] = entries["owner_day"] = owners
        if name := self._schema.start_date:
            days = frame[name].to_numpy().astype("M8[D]").view(np.uint64)
            entries["owner_day"] += days * _DAY_MULTIPLIER
        line_days = read_days(frame, self._schema, len(numbers)).view(np.uint64)
        entries["owner_line_day"] = owners + line_days * _DAY_MULTIPLIER
        entries["net_paid"], entries["is_linking"] = np.nan, is_linking(kinds)
        entries["is_in_force"], entries["is_denied"] = kinds == 0, kinds == Adjustment.DENIED.value
        self._entries[numbers] = entries

    def _reserve_entries(self, stop: int) -> None:
        if stop > len(self._entries):
            padding = np.zeros(stop + stop // 8 - len(self._entries), _ENTRY_DTYPE)
            self._entries = np.concatenate([self._entries, padding])
        self.record_count = stop

    def _index_owners(self) -> None:
        owners = self._entries["owner"][: self.record_count]
        if self.record_count - len(self._sorted_numbers) > _MAX_UNSORTED_COUNT:
            self._sorted_numbers = np.argsort(owners)
            self._sorted_owners = owners[self._sorted_numbers]
            self._unsorted_numbers.clear()
        else:
            start = self._indexed_count
            for number, owner in enumerate(owners[start:].tolist(), start):
                self._unsorted_numbers[owner].append(number)
        self._indexed_count = self.record_count
