"""A lookup table, and the search for each record's row in it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.dates import parse_dates
from claimsift.parsing.letter_case import CaseRule, infer_case_rule
from claimsift.parsing.placeholders import ENTITY_PLACEHOLDERS
from claimsift.parsing.string_conversion import to_text
from claimsift.records import join_keys, period_index
from claimsift.records.dataframe_adapters import check_record, convert_to_frame
from claimsift.records.join_keys import JoinKey
from claimsift.schema.column_names import match_columns, normalize_name, quote_text
from claimsift.schema.format_resolution import (
    AmbiguousCellError,
    ParseOptions,
    parse_cell,
    parse_columns,
)
from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name, is_row_number
from claimsift.schema.period_columns import (
    COVERAGE_GAP_COLUMN,
    COVERAGE_SPAN_COLUMN,
    DEATH_NAME,
    UNLISTED_MEMBER_GAP,
)
from claimsift.schema.roles import DATE_ORDERS, Role, Roles
from claimsift.serialization.state import State

DEFAULT_OPTIONS = ParseOptions()
_SAMPLE_ROWS = 10_000
# A table lists all members if it has this fraction of those in the first records.
_MIN_LISTED_FRACTION = 0.95


class JoinSettings(NamedTuple):
    """How a table is joined. The first records determine it, and it is stored with the table.

    A table stored by version 0.2.0 has the defaults: its key is a shared column name.
    """

    key: JoinKey | None = None
    period_columns: Sequence[str] = ()  # a span's start and end, or a snapshot's date
    date_formats: Mapping[str, str] = {}
    has_coverage: bool = False  # whether the spans are members' coverage
    lists_all_members: bool = False

    def to_state(self) -> State:
        return {
            "key": self.key and list(self.key),
            "period_columns": list(self.period_columns),
            "date_formats": dict(self.date_formats),
            "has_coverage": self.has_coverage,
            "lists_all_members": self.lists_all_members,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            state["key"] and JoinKey(*state["key"]),
            state["period_columns"],
            state["date_formats"],
            state["has_coverage"],
            state["lists_all_members"],
        )


class _KeyIndex(NamedTuple):
    case_rule: CaseRule
    hashes: np.ndarray  # distinct and sorted
    first_rows: np.ndarray  # by index in `hashes`
    row_keys: np.ndarray  # each row's index in `hashes`


class LookupTable:
    """A table of members, providers or codes, with one row for each key or key and period.

    `name` appears in error messages. `settings` is None until the first lookup, which also gives
    the key column of `frame` the name that it has in the records.
    """

    def __init__(self, name: str, frame: pl.DataFrame, key: JoinKey | None = None) -> None:
        frame = convert_to_frame(frame)
        self.name, self.requested_key = name, key
        self.frame = frame.drop(name for name in frame.columns if is_row_number(name))
        self.settings: JoinSettings | None = None
        self._indexes: dict[str, _KeyIndex] = {}
        self._key_columns: dict[tuple[str, ...], str] = {}

    @classmethod
    def from_stored(cls, name: str, frame: pl.DataFrame, state: State | None) -> Self:
        table = cls(name, frame)
        table.settings = JoinSettings.from_state(state) if state else JoinSettings()
        return table

    def to_stored(self) -> tuple[str, pl.DataFrame, State | None]:
        return self.name, self.frame, self.settings and self.settings.to_state()

    @property
    def source_columns(self) -> list[str]:
        """The column names in the table's file."""
        key = self.settings and self.settings.key
        return (_swap_key_names(self.frame, key) if key else self.frame).columns

    @property
    def coverage_columns(self) -> list[str]:
        has_coverage = self.settings and self.settings.has_coverage
        return [COVERAGE_SPAN_COLUMN, COVERAGE_GAP_COLUMN] if has_coverage else []

    def inherit_key(self, replaced: LookupTable) -> None:
        self.requested_key = self.requested_key or (replaced.settings and replaced.settings.key)

    def lookup_rows(
        self,
        frame: pl.DataFrame,
        get_roles: Callable[[], Roles],
        options: ParseOptions = DEFAULT_OPTIONS,
    ) -> tuple[pl.DataFrame, int]:
        """Return the columns to append to `frame`, aligned by row, and the unmatched row count."""
        if self.settings is None:
            self._resolve_settings(frame, get_roles, options)
        common_columns = match_columns(self.frame.columns, frame.columns)
        key = self._select_key_column(tuple(common_columns.values()))
        column = next(name for name, table_name in common_columns.items() if table_name == key)
        hashes = hash_column(frame[column], self._get_index(key).case_rule)
        days = _parse_record_days(frame, get_roles(), options) if self._is_dated else None
        rows, gaps = self._find_rows(key, hashes, days)
        indices = pl.Series(rows).set(pl.Series(rows < 0), None)
        matched = self._joined_frame.select(pl.all().gather(indices))
        columns = self._format_columns(matched, key, common_columns.values(), gaps)
        return columns, int((rows < 0).sum())

    def attach_to_dicts(
        self, rows: Sequence[Mapping[str, Any]], columns: Sequence[str], roles: Roles | None = None
    ) -> list[dict[str, Any]]:
        """Return `rows` with the joined values added. A row's existing values take precedence.

        Each row may have any subset of `columns`. Spans and snapshots need `roles`.
        """
        common_columns = match_columns(self.frame.columns, columns).values()
        key = self._select_key_column(tuple(common_columns))
        for index, row in enumerate(rows):
            check_record(row, index)
        hashes = hash_values(_get_values(rows, key), self._get_index(key).case_rule)
        days = _parse_dict_days(rows, roles) if roles and self._is_dated else None
        matches, gaps = self._find_rows(key, hashes, days)
        matched = self._joined_frame[matches.clip(min=0)]
        dicts = self._format_columns(matched, key, common_columns, gaps).to_dicts()
        joined = []
        for row, cells, match in zip(
            rows, dicts or [{}] * len(rows), matches.tolist(), strict=True
        ):
            if match < 0:
                cells = {} if gaps is None else {COVERAGE_GAP_COLUMN: cells[COVERAGE_GAP_COLUMN]}
            joined.append({**cells, **row})
        return joined

    @property
    def _is_dated(self) -> bool:
        return bool(self.settings and self.settings.period_columns)

    def _resolve_settings(
        self, records: pl.DataFrame, get_roles: Callable[[], Roles], options: ParseOptions
    ) -> None:
        sample = records.head(_SAMPLE_ROWS)
        if self.requested_key:
            key = join_keys.match_key(self.requested_key, sample, self.frame, self.name)
        else:
            key = join_keys.infer_key(sample, self.frame, self.name)
        self.frame = _swap_key_names(self.frame, key)
        self.settings = JoinSettings(key)
        column = next(iter(match_columns([key.record_column], self.frame.columns)))
        period = period_index.find_period_columns(self.frame, column)
        if not period or not (roles := get_roles()).get_columns(Role.TIME):
            return
        # The records' date order applies only where the table's own dates leave it open.
        orders = {name: text for name, text in roles.formats.items() if text in DATE_ORDERS}
        try:
            formats = period_index.parse_days(self.frame[period].get_columns(), orders, options)[1]
        except AmbiguousCellError as error:
            raise InputError(f"{self.name}: {error}") from None
        has_coverage = len(period) == 2 and join_keys.is_member_table(column, self.frame, self.name)
        self.settings = JoinSettings(key, period, formats, has_coverage)
        index = self._get_index(column)
        members = np.unique(hash_column(sample[key.record_column], index.case_rule))
        is_listed = np.isin(members[members != 0], index.hashes)
        is_complete = is_listed.any() and is_listed.mean() >= _MIN_LISTED_FRACTION
        self.settings = self.settings._replace(lists_all_members=bool(is_complete))

    def _select_key_column(self, common_columns: tuple[str, ...]) -> str:
        if common_columns not in self._key_columns:
            names: Iterable[str] = common_columns
            if key := self.settings and self.settings.key:
                names = match_columns([key.record_column], common_columns)
                if not names:
                    raise InputError(
                        f"The records lack {quote_text(key.record_column)}, the key of {self.name}."
                    )
            column = join_keys.select_shared_column(names, self.frame, self.name)
            self._key_columns[common_columns] = column
        return self._key_columns[common_columns]

    def _find_rows(
        self, key: str, hashes: np.ndarray, days: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each record's row or -1, and its `COVERAGE_GAP_COLUMN` if the table has one."""
        index = self._get_index(key)
        indices = np.searchsorted(index.hashes, hashes).clip(max=len(index.hashes) - 1)
        is_listed = (index.hashes[indices] == hashes) & (hashes != 0)
        if days is None or self.settings is None:
            return np.where(is_listed, index.first_rows[indices], -1), None
        rows, gaps = self._periods.find_rows(indices, days)
        rows = np.where(is_listed, rows, -1)
        if not self.settings.has_coverage:
            return rows, None
        is_member = (hashes != 0) & ~np.isin(hashes, self._placeholder_hashes)
        is_known = self._periods.is_described(days, is_listed)
        is_known &= is_listed | (is_member & self.settings.lists_all_members)
        is_known |= is_listed & (gaps == 0) & ~np.isnan(days)
        return rows, np.where(is_known, np.where(is_listed, gaps, UNLISTED_MEMBER_GAP), np.nan)

    def _format_columns(
        self, matched: pl.DataFrame, key: str, shared: Iterable[str], gaps: np.ndarray | None
    ) -> pl.DataFrame:
        matched.drop_in_place(key)
        # Prefix colliding names: the member's State is not the claim's State.
        shared = set(shared)
        matched.columns = [f"{key}_{name}" if name in shared else name for name in matched.columns]
        if gaps is None:
            return matched
        return matched.hstack([pl.Series(COVERAGE_GAP_COLUMN, gaps, nan_to_null=True)])

    @cached_property
    def _placeholder_hashes(self) -> np.ndarray:
        return hash_values(list(ENTITY_PLACEHOLDERS), self._dated_index.case_rule)

    @cached_property
    def _dated_index(self) -> _KeyIndex:
        return self._get_index(self._select_key_column(tuple(self.frame.columns)))

    @cached_property
    def _period_days(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's first and last day in force."""
        assert self.settings is not None
        cells = [self.frame[name] for name in self.settings.period_columns]
        days = period_index.parse_days(cells, self.settings.date_formats, DEFAULT_OPTIONS)[0]
        if len(days) == 1:
            return days[0], np.full(self.frame.height, np.nan)
        return days[0], period_index.extend_to_period_ends(days[1], cells[1])

    @cached_property
    def _periods(self) -> period_index.PeriodIndex:
        return period_index.PeriodIndex(self._dated_index.row_keys, *self._period_days)

    @cached_property
    def _joined_frame(self) -> pl.DataFrame:
        """`frame` with the text of each span, and a member's death date in all of their rows."""
        if not self._is_dated:
            return self.frame
        frame, row_keys = self.frame, self._dated_index.row_keys
        for name in filter(DEATH_NAME.search, frame.columns):
            dates = parse_dates(frame[name])
            days = period_index.convert_to_days(np.fmax(dates.first, dates.second))
            dated_rows, key_rows = np.flatnonzero(~np.isnan(days)), np.full(frame.height, -1)
            key_rows[row_keys[dated_rows]] = dated_rows
            rows = key_rows[row_keys]
            rows = np.where(np.isnan(days) & (rows >= 0), rows, np.arange(frame.height))
            frame = frame.with_columns(frame[name].gather(rows))
        if not self.coverage_columns:
            return frame
        spans = period_index.format_spans(*self._period_days)
        return frame.with_columns(spans.alias(COVERAGE_SPAN_COLUMN))

    def _get_index(self, key: str) -> _KeyIndex:
        if key not in self._indexes:
            is_code = categorize_name(key) in (ColumnNameCategory.CODE, ColumnNameCategory.CATEGORY)
            case_rule = CaseRule.INSENSITIVE if is_code else infer_case_rule(self.frame[key])
            hashes = hash_column(self.frame[key], case_rule)
            if not hashes.any():
                raise InputError(f"{self.name} has no values in its key column {quote_text(key)}.")
            self._check_duplicates(key, hashes)
            distinct, rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
            self._indexes[key] = _KeyIndex(case_rule, distinct, rows, inverse)
        return self._indexes[key]

    def _check_duplicates(self, key: str, hashes: np.ndarray) -> None:
        """Reject different rows for one key, or one key and snapshot. Spans may overlap."""
        period = self.settings.period_columns if self.settings else ()
        if len(period) == 2:
            return
        groups = hashes + np.uint64(31) * hash_column(self.frame[period[0]]) if period else hashes
        _, rows, inverse = np.unique(groups, return_index=True, return_inverse=True)
        duplicate_rows = np.flatnonzero((rows[inverse] != np.arange(len(hashes))) & (hashes != 0))
        for cells in self.frame.iter_columns():
            duplicates, originals = cells[duplicate_rows], cells[rows[inverse[duplicate_rows]]]
            is_different = hash_column(duplicates, CaseRule.INSENSITIVE) != hash_column(
                originals, CaseRule.INSENSITIVE
            )
            if is_different.any():
                value = to_text(self.frame[key][int(duplicate_rows[is_different][0])])
                raise InputError(
                    f"{self.name} has more than one row for {quote_text(key)} {quote_text(value)}, "
                    f"and they differ in {quote_text(cells.name)}. It needs one row for each key, "
                    "or dated rows and records with a service date. --join-key sets another key."
                )


def _swap_key_names(frame: pl.DataFrame, key: JoinKey) -> pl.DataFrame:
    """Exchange the two names of `key` in `frame`. A second call restores them."""
    if normalize_name(key.record_column) == normalize_name(key.table_column):
        return frame
    others = {key.record_column: key.table_column, key.table_column: key.record_column}
    names = match_columns(others, frame.columns)
    return frame.rename({column: others[name] for column, name in names.items()})


def _get_values(rows: Sequence[Mapping[str, Any]], column: str) -> list[Any]:
    """Return each row's value of `column`, in any spelling, or None."""
    normalized = normalize_name(column)
    variants = [name for name in set().union(*rows) if normalize_name(str(name)) == normalized]
    return [next((row[name] for name in variants if name in row), None) for row in rows]


def _parse_record_days(frame: pl.DataFrame, roles: Roles, options: ParseOptions) -> np.ndarray:
    """Return the service dates as day numbers. The other date columns may settle their format."""
    date_names = sorted(roles.date_columns.difference(roles.joined_columns))
    cells = {name: frame[col] for col, name in match_columns(date_names, frame.columns).items()}
    date_roles = Roles({name: roles.by_column[name] for name in cells}, roles.formats)
    if not (times := date_roles.get_columns(Role.TIME)):
        return np.full(frame.height, np.nan)
    seconds = parse_columns(cells, date_roles, options)[0]
    return period_index.convert_to_days(seconds[list(cells).index(times[0])])


def _parse_dict_days(rows: Sequence[Mapping[str, Any]], roles: Roles) -> np.ndarray:
    if not (times := roles.get_columns(Role.TIME)):
        return np.full(len(rows), np.nan)
    values = enumerate(_get_values(rows, times[0]))
    seconds = [parse_cell(value, index, times[0], roles) for index, value in values]
    return period_index.convert_to_days(np.array(seconds, float))
