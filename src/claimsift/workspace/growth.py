"""Detecting the columns that a fit did not see, and when a young workspace refits itself.

Refits happen at fixed counts of records and of values, so the batching of the input does not change
the resulting detector. The counts are stored in the same commit as the records.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.records.records import ID_SUFFIX_COLUMN, UNPARSED_COLUMN, Records
from claimsift.records.repeated_totals import REPEAT_COLUMN
from claimsift.schema.claim_schema import SMALL_SAMPLE_ROWS
from claimsift.schema.column_names import normalize_name
from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name
from claimsift.schema.role_inference import OUTPUT_COLUMNS, infer_roles
from claimsift.schema.roles import Role, Roles
from claimsift.store import batches, stored_settings
from claimsift.workspace.deduplication import ID_COLUMN
from claimsift.workspace.external_sort import RecordSource

# A workspace is young until it has received this many records, or has been trained.
MATURE_RECORD_COUNT = 20_000
# After a fit on fewer than `SMALL_SAMPLE_ROWS`, it refits at each of these that doubles that count.
_RECORD_MILESTONES = (200, 500, 2000, 10_000)
# It also refits when a column that the first fit did not see has this many values.
_VALUE_MILESTONES = (20, 100, 500, 2000)
# A wrong amount costs the most, and a few values suffice to expose an extreme one.
_AMOUNT_MILESTONES = (5, 10, *_VALUE_MILESTONES)
_MAX_REFIT_COUNT = 24
_MAX_REPORTED_COLUMNS = 100

# Columns that claimsift adds to its store and its output.
GENERATED_COLUMNS = (
    *(UNPARSED_COLUMN, ID_COLUMN, ID_SUFFIX_COLUMN, REPEAT_COLUMN),
    *("reasons", *OUTPUT_COLUMNS),
)
_UNSCORED_CATEGORIES = (
    ColumnNameCategory.PRIVATE,
    ColumnNameCategory.NOTE,
    ColumnNameCategory.LABEL,
    ColumnNameCategory.ROW_NUMBER,
)


@dataclass
class GrowthState:
    """What the first fit saw, and what has arrived since. The default is a mature workspace.

    Attributes
    ----------
    first_number, first_fit_count : int
        The first fit's first record number and its record count.
    remaining_refit_count : int
        The remaining automatic refits; 0 for a mature workspace.
    inferred_columns : list of str
        The columns whose roles were inferred from a small first fit.
    omitted_columns : list of str
        The first fit's columns that its roles file omitted. They never get a role unless named.
    empty_columns : list of str
        The scored columns that have had no value in any fit.
    value_counts : dict of str to int
        For each column without values in the first fit, the count of its values since.
    unscored_columns : list of str
        The columns that have arrived since the last fit, and that the detector does not use.
    """

    first_number: int = 0
    first_fit_count: int = 0
    remaining_refit_count: int = 0
    inferred_columns: list[str] = field(default_factory=list)
    omitted_columns: list[str] = field(default_factory=list)
    empty_columns: list[str] = field(default_factory=list)
    value_counts: dict[str, int] = field(default_factory=dict)
    unscored_columns: list[str] = field(default_factory=list)

    @classmethod
    def from_first_fit(cls, connection: Connection, roles: Roles, numbers: range) -> Self:
        """Inspect the stored records `numbers`."""
        is_young = len(numbers) < MATURE_RECORD_COUNT
        inspected = np.array(numbers if is_young else numbers[:1])
        frame = batches.fetch_records(connection, inspected, ("records",))["records"]
        state = cls(numbers.start, len(numbers), _MAX_REFIT_COUNT * is_young)
        state.omitted_columns = [name for name in frame.columns if name not in roles.by_column]
        empty_names = [name for name in roles.column_indices if not frame[name].count()]
        state.empty_columns = _find_empty_columns(
            connection, empty_names, numbers[len(inspected) :]
        )
        if len(numbers) < SMALL_SAMPLE_ROWS:
            # Any other role was set by the caller or declared by the file's format.
            cells = batches.fetch_raw_cells(connection, inspected).drop(
                pl.selectors.by_name(GENERATED_COLUMNS, require_all=False)
            )
            inferred = infer_roles(cells, None, roles.joined_columns).by_column
            state.inferred_columns = [
                name for name, role in roles.by_column.items() if inferred.get(name) is role
            ]
        return state

    def observe_records(
        self, connection: Connection, roles: Roles, source: Records | RecordSource, numbers: range
    ) -> int | None:
        """Update the state with the records `numbers` that were just stored from `source`.

        Return the stop record number of the last refit that has become due, if any.
        """
        mature_number = self.first_number + MATURE_RECORD_COUNT
        is_young = self.remaining_refit_count > 0 and numbers.start < mature_number
        stops, is_changed = set[int](), False
        if names := self._find_late_columns(roles, source, is_young):
            counted = numbers[: mature_number - numbers.start if is_young else batches.BATCH_ROWS]
            frame = batches.fetch_records(connection, np.array(counted), ("records",))["records"]
            for name in names:
                rows = _find_filled_rows(frame, name)
                if len(rows) and (name not in roles.by_column or name in self.empty_columns):
                    is_changed |= self._report_column(name)
                if len(rows) and is_young:
                    count, is_changed = self.value_counts.get(name, 0), True
                    self.value_counts[name] = count + len(rows)
                    stops.update(
                        numbers.start + int(rows[milestone - count - 1]) + 1
                        for milestone in _get_milestones(name)
                        if count < milestone <= count + len(rows)
                    )
        if is_young and self.first_fit_count < SMALL_SAMPLE_ROWS:
            stops.update(
                self.first_number + milestone
                for milestone in _RECORD_MILESTONES
                if milestone >= 2 * self.first_fit_count
                and self.first_number + milestone - 1 in numbers
            )
        due_stops = sorted(stops)[: self.remaining_refit_count]
        self.remaining_refit_count -= len(due_stops)
        if is_changed or due_stops:
            self.save(connection)
        return max(due_stops, default=None)

    def record_refit(self, connection: Connection, fitted_names: Collection[str]) -> None:
        """Stop reporting the columns `fitted_names`, whose values a refit has seen."""
        fitted = set(map(normalize_name, fitted_names))
        scored_names = {name for name in self.unscored_columns if normalize_name(name) in fitted}
        self.unscored_columns = [name for name in self.unscored_columns if name not in scored_names]
        self.empty_columns = [name for name in self.empty_columns if name not in scored_names]
        self.save(connection)

    def save(self, connection: Connection) -> None:
        state = {
            "first_number": self.first_number,
            "first_fit_count": self.first_fit_count,
            "remaining_refit_count": self.remaining_refit_count,
            "inferred_columns": self.inferred_columns,
            "omitted_columns": self.omitted_columns,
            "empty_columns": self.empty_columns,
            "value_counts": self.value_counts,
        }
        stored_settings.write_settings(
            connection, growth=state, unscored_columns=self.unscored_columns
        )

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        if (state := settings.get("growth")) is None:
            return cls()
        return cls(
            state["first_number"],
            state["first_fit_count"],
            state["remaining_refit_count"],
            state["inferred_columns"],
            state["omitted_columns"],
            state["empty_columns"],
            state["value_counts"],
            settings["unscored_columns"],
        )

    def _report_column(self, name: str) -> bool:
        is_new = name not in self.unscored_columns
        if is_added := is_new and len(self.unscored_columns) < _MAX_REPORTED_COLUMNS:
            self.unscored_columns.append(name)
        return is_added

    def _find_late_columns(
        self, roles: Roles, source: Records | RecordSource, is_young: bool
    ) -> list[str]:
        """Return the columns of `source` whose values must be counted or reported."""
        if isinstance(source, Records) and (rows := source.get_dicts()) is not None:
            all_names = set().union(*rows)
            # Any other column is in the roles, and had values in the fit.
            all_names -= roles.by_column.keys() - {*self.empty_columns, *self.value_counts}
            names = {n for n in all_names if any(row.get(n) not in (None, "") for row in rows)}
        else:
            names = set(source.take(np.zeros(1, np.int64)).get_input_names())
        late_names = names.intersection([*self.empty_columns, *self.value_counts])
        if extra_names := names.difference(roles.by_column, self.omitted_columns, late_names):
            # The spelling that arrived first stands for all.
            known = {normalize_name(name): name for name in (*self.value_counts, *roles.by_column)}
            late_names.update(
                known.setdefault(normalize_name(name), name)
                for name in sorted(extra_names)
                if name not in GENERATED_COLUMNS
                and categorize_name(name) not in _UNSCORED_CATEGORIES
            )
        if is_young:
            limit = _VALUE_MILESTONES[-1]
            return sorted(name for name in late_names if self.value_counts.get(name, 0) < limit)
        return sorted(
            name
            for name in late_names.difference(self.unscored_columns)
            if len(self.unscored_columns) < _MAX_REPORTED_COLUMNS
            and (name not in roles.by_column or name in self.empty_columns)
            and roles.by_column.get(name) is not Role.IGNORED
        )

    def get_counted_columns(self) -> list[str]:
        """Return the late columns that have enough values for a role."""
        return [
            name for name, count in self.value_counts.items() if count >= _get_milestones(name)[0]
        ]


def _get_milestones(name: str) -> tuple[int, ...]:
    is_amount = categorize_name(name) is ColumnNameCategory.AMOUNT
    return _AMOUNT_MILESTONES if is_amount else _VALUE_MILESTONES


def _find_empty_columns(connection: Connection, names: list[str], numbers: range) -> list[str]:
    """Return the `names` that no record in `numbers` fills. Reading stops once none is left."""
    if not names:
        return []
    for _, frames in batches.iter_numbered_batches(
        connection, numbers.start, numbers.stop, ("records",), names
    ):
        if not (names := [name for name in names if not frames["records"][name].count()]):
            break
    return names


def _find_filled_rows(frame: pl.DataFrame, name: str) -> np.ndarray:
    """Return the rows of `frame` that have a value under any spelling of the column `name`."""
    is_filled = np.zeros(len(frame), bool)
    for cells in frame:
        if normalize_name(cells.name) == normalize_name(name):
            is_filled |= cells.is_not_null().to_numpy()
    return np.flatnonzero(is_filled)
