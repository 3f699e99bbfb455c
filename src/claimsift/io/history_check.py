"""Comparing a file's columns with a sample of a workspace's records, before any row is stored.

Where the history makes another reading evident, that reading is used and noted. Where it only shows
that the plain reading is doubtful, `InputError` names the column and the option.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.cell_notes import describe_respelling
from claimsift.io.history_dates import (
    count_days,
    find_shifted_lags,
    find_skipped_year,
    find_time_gap,
    resolve_date_order,
)
from claimsift.io.history_summary import MIN_VALUES, HistorySummary
from claimsift.io.history_units import find_scale_factor
from claimsift.io.input_file import AS_WRITTEN, InputFile, ReadOptions
from claimsift.parsing.code_hashing import parse_codes
from claimsift.parsing.code_spelling import ICD_FORMATS, UNPADDED, infer_padded_format
from claimsift.records.records import Records
from claimsift.schema.code_formats import CodeRule
from claimsift.schema.column_names import match_columns, quote_text
from claimsift.schema.roles import SECONDS_FORMAT, Role, Roles

_SAMPLE_ROWS = 5_000
_MIN_PLACEHOLDER_ROWS = 20
# Shorter codes, such as small integers, recur in unrelated columns.
_MIN_MOVED_CODE_BYTES = 3
_MIN_SHARED_CODE_SHARE = 0.1
_DATE_REMEDY = "Check the dates and their format."
_PLACEHOLDER_LIKE = re.compile(
    r"0+|[a-z]{0,3}-?9{4,}|-1|-9+|x+|\W+|n\W?a\W?"
    r"|(unkn?|unknown|none|missing|temp|dummy|default|invalid|pending|redacted|masked|unmatched"
    r"|not?[ _-]?(id|found|known|match|member|provider|on[ _-]?file))(\W.*|_.*|\d+)?",
    re.IGNORECASE,
)


class HistoryCheck:
    """The comparison of one file, batch by batch, with the typed stored records in `history`.

    `history` is empty for a workspace's first file. Pass `checks_gaps=False` for one of several
    files that are read in parallel: the others may fill a gap in its dates.
    """

    def __init__(self, history: pl.DataFrame, checks_gaps: bool = True) -> None:
        self._history, self._checks_gaps = history, checks_gaps
        self._summary = HistorySummary(history)
        self._code_rules: dict[str, CodeRule] | None = None
        self._day_counts: list[np.ndarray] = []
        self.date_orders: dict[str, str] = {}

    def adapt_cells(self, frame: pl.DataFrame, roles: Roles, input_file: InputFile) -> pl.DataFrame:
        """Return `frame` with codes spelled as in the history, and set `date_orders`."""
        file_names = match_columns(roles.column_indices, frame.columns)
        columns = {
            name: frame[file_name]
            for file_name, name in file_names.items()
            if name in self._history and name not in roles.joined_columns
        }
        if self._code_rules is None:
            if input_file.options.dates is None:
                self.date_orders = resolve_date_order(columns, self._history, roles, input_file)
            self._code_rules = {
                name: rule
                for name in roles.code_rules
                if name in columns
                and not _is_read_as_written(name, input_file.options)
                # Parsing applies a stored format, but an entity needs it earlier, for joins.
                and (name not in roles.formats or roles.by_column[name] is Role.ENTITY)
                and (rule := self._find_code_rule(columns[name], name, roles, input_file))
            }
        return frame.with_columns(
            rule.normalize_column(parse_codes(columns[name]))
            for name, rule in self._code_rules.items()
            if name in columns
        )

    def check_records(self, records: Records, input_file: InputFile) -> None:
        """Raise InputError for the first column of `records` that contradicts the history."""
        roles = records.roles
        for name in roles.get_columns(Role.TIME) if self._checks_gaps else ():
            times = records.numeric_values[:, roles.column_indices[name]]
            self.check_times([times], roles, input_file.options, is_complete=False)
        for problem in self._find_problems(records, input_file):
            _raise_problem(*problem, input_file.options)

    def check_times(
        self,
        times: Iterable[np.ndarray],
        roles: Roles,
        options: ReadOptions,
        is_complete: bool = True,
    ) -> None:
        """Raise InputError if many of these or earlier `times` are far from the stored ones.

        Unless `is_complete`, later times may yet fill a gap of a year.
        """
        for name in roles.get_columns(Role.TIME):
            if roles.formats.get(name) != SECONDS_FORMAT:
                self._day_counts.extend(map(count_days, times))
                stored_times = self._history.get_column(name, default=pl.Series())
                finders = (find_time_gap, find_skipped_year) if is_complete else (find_time_gap,)
                for find_problem in finders if self._day_counts else ():
                    if problem := find_problem(self._day_counts, stored_times):
                        _raise_problem(name, problem, _DATE_REMEDY, options)

    def _find_code_rule(
        self, cells: pl.Series, name: str, roles: Roles, input_file: InputFile
    ) -> CodeRule | None:
        """Return a rule that changes no stored code, and turns many of `cells` into stored ones."""
        stored = self._history[name].drop_nulls().unique()
        texts = parse_codes(_sample_cells(cells)).drop_nulls().unique()
        unknown = texts.filter(~texts.is_in(stored.implode()))
        if stored.is_empty() or unknown.is_empty():
            return None
        for code_format in filter(None, (*ICD_FORMATS, UNPADDED, infer_padded_format(stored))):
            rule = CodeRule(frozenset(), code_format)
            changes = rule.find_changes(unknown.head(200))
            is_stored = pl.Series(list(changes.values()), dtype=pl.String).is_in(stored.implode())
            if is_stored.sum() > len(changes) / 10 and not rule.find_changes(stored):
                text, new_text = list(changes.items())[is_stored.arg_true()[0]]
                if code_format != roles.formats.get(name):
                    input_file.add_note(describe_respelling(name, text, str(new_text)))
                return rule
        return None

    def _find_problems(
        self, records: Records, input_file: InputFile
    ) -> Iterator[tuple[str, str, str]]:
        """Yield the column, the problem and the remedy of each contradiction."""
        roles, summary = records.roles, self._summary
        has_cents = any(value == "cents" for _, value in input_file.options.column_formats)
        for name in self._select_compared_columns(roles.numeric_columns, roles):
            values = records.numeric_values[:, roles.column_indices[name]]
            count = len(values) - int(np.count_nonzero(np.isnan(values)))
            unparsed = records.unparsed_cells.get(name)
            if unparsed is not None and unparsed.height >= max(count, MIN_VALUES):
                kind = "dates" if name in roles.date_columns else "numbers"
                problem = (
                    f"has {kind} in the workspace, but {unparsed.height:,} cells here are not "
                    f"{kind}, such as {quote_text(unparsed['text'][0])}"
                )
                yield name, problem, "Check the header and the export's format."
            elif not count:
                if len(values) >= MIN_VALUES and summary.value_counts[name] == len(self._history):
                    note = f"column {quote_text(name)} is empty, unlike in the workspace."
                    input_file.add_note(note)
            elif name in roles.date_columns:
                if shift := find_shifted_lags(records, name, summary):
                    yield *shift, _DATE_REMEDY
            elif factor := find_scale_factor(records, name, summary, has_cents):
                yield name, *_describe_scale(name, factor)
        if len(records) >= MIN_VALUES:
            names = self._select_compared_columns(roles.code_rules, roles)
            for name in names:
                yield from self._compare_codes(records, name, names, input_file)

    def _select_compared_columns(self, names: Iterable[str], roles: Roles) -> tuple[str, ...]:
        has_values = self._summary.has_values
        return tuple(n for n in names if has_values(n) and n not in roles.joined_columns)

    def _compare_codes(
        self, records: Records, name: str, all_names: tuple[str, ...], input_file: InputFile
    ) -> Iterator[tuple[str, str, str]]:
        roles, summary, step = records.roles, self._summary, len(records) // _SAMPLE_ROWS + 1
        cells, case_rule = (
            records.codes[::step, roles.column_indices[name]],
            roles.get_case_rule(name),
        )
        if (cell_count := np.count_nonzero(cells)) < MIN_VALUES:
            return
        hashes, counts = np.unique(cells, return_counts=True)
        stored = summary.hash_codes(name, case_rule)
        is_new = (hashes != 0) & ~_match_hashes(hashes, stored)
        if not is_new.any():
            return
        hashes, counts = hashes[is_new], counts[is_new]

        def get_modal_text() -> str:
            return records.get_text(step * int(np.argmax(cells == hashes[counts.argmax()])), name)

        if (
            roles.by_column[name] is Role.ENTITY
            and counts.max() >= max(_MIN_PLACEHOLDER_ROWS, cell_count / 100)
            and _PLACEHOLDER_LIKE.fullmatch(text := get_modal_text())
        ):
            problem = f"has {quote_text(text)} in many rows, and the workspace has not"
            option = f"--missing {_format_option(name, text)}"
            yield name, problem, f"If that stands for no value, add {option}."
        if counts.sum() < 0.95 * cell_count:
            return
        for other_name in all_names:
            other_hashes = summary.hash_codes(other_name, case_rule, _MIN_MOVED_CODE_BYTES)
            if (
                np.count_nonzero(_match_hashes(hashes, other_hashes)) >= max(5, 0.6 * len(hashes))
                # Columns of one code set, such as diagnoses, have each other's codes anyway.
                and _match_hashes(stored, other_hashes).mean() < _MIN_SHARED_CODE_SHARE
            ):
                problem = f"has values that the workspace has in {quote_text(other_name)}"
                yield name, problem, "Check the order of the names in the header."
        if len(stored) < summary.value_counts[name] / 10:
            input_file.add_note(
                f"nearly all values in column {quote_text(name)} are new to the workspace, "
                f"such as {quote_text(get_modal_text())}."
            )


def _match_hashes(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    """Return `np.isin(hashes, sorted_hashes)`, without sorting again."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return sorted_hashes.take(sorted_hashes.searchsorted(hashes), mode="clip") == hashes


def _describe_scale(name: str, factor: float) -> tuple[str, str]:
    """Return the problem and the remedy for a column that is `factor` times the stored one."""
    is_larger = factor > 1
    problem = (
        f"is about {max(factor, 1 / factor):,.0f} times "
        f"{'larger' if is_larger else 'smaller'} than in the workspace"
    )
    option = f"--read-as {_format_option(name, 'cents' if is_larger else 'times-100')}"
    return (
        problem,
        f"If {'this input' if is_larger else 'the workspace'} is in cents, add {option}.",
    )


def _raise_problem(name: str, problem: str, remedy: str, options: ReadOptions) -> None:
    if not _is_read_as_written(name, options):
        raise InputError(
            f"Column {quote_text(name)} {problem}. Nothing was stored. {remedy} If the values are "
            f"right, add --read-as {_format_option(name, AS_WRITTEN)}."
        )


def _is_read_as_written(name: str, options: ReadOptions) -> bool:
    names = [column for column, value in options.column_formats if value == AS_WRITTEN]
    return any(match_columns([name], [column]) for column in names)


def _format_option(name: str, value: str) -> str:
    text = f"{name}={value}"
    return text if re.fullmatch(r"[\w.=-]+", text) else quote_text(text)


def _sample_cells(cells: pl.Series) -> pl.Series:
    return cells.gather_every(len(cells) // _SAMPLE_ROWS + 1)
