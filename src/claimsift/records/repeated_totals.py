"""Counting a claim's total once, where each of its lines repeats it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_values
from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.array_building import normalize_dict_keys
from claimsift.records.cell_text import create_null_column
from claimsift.records.dataframe_adapters import convert_dicts
from claimsift.schema.column_names import match_columns
from claimsift.schema.roles import Role, Roles

# Whether a line repeats a total that another line counts, and whether that total is negative. It is
# stored, so a record is read the same way again without the other lines of its claim.
REPEAT_COLUMN = "repeats_total"
NOT_REPEATED, REPEATED, REVERSED = _MARKS = ("no", "yes", "reversed")


class RepeatMarker:
    """Adds `REPEAT_COLUMN` to the consecutive chunks of one input, if its `roles` need it."""

    def __init__(self) -> None:
        self._first_lines = pl.DataFrame(schema={"claim": pl.UInt64, "service": pl.UInt64})

    def mark_table(self, table: Any, roles: Roles) -> Any:
        """Return the frame or list of dicts with the column. Existing values of it are kept."""
        if not (roles.claim_totals and roles.claim_totals.claim_columns):
            return table
        if isinstance(table, pl.DataFrame):
            if REPEAT_COLUMN in table:
                return table
            return table.with_columns(self._compute_marks(table, roles))
        rows = normalize_dict_keys(table, roles)
        marks = self._compute_marks(convert_dicts(rows), roles)
        return [{REPEAT_COLUMN: mark} | row for row, mark in zip(rows, marks, strict=True)]

    def _compute_marks(self, frame: pl.DataFrame, roles: Roles) -> pl.Series:
        totals = roles.claim_totals
        assert totals is not None
        columns = {
            name: frame[file_name]
            for file_name, name in match_columns(roles.by_column, frame.columns).items()
        }

        def get_texts(name: str) -> pl.Series:
            cells = columns.get(name, pl.Series(dtype=pl.String).clear(len(frame)))
            return to_text_column(cells).str.strip_chars().replace("", None)

        def hash_rows(names: Sequence[str]) -> pl.Series:
            return pl.DataFrame({name: get_texts(name) for name in names}).hash_rows()

        # Rows with one id and one service are versions of a line, so each of them has the total.
        has_id = totals.claim_columns[0] in roles.id_columns
        lines = pl.DataFrame(
            {
                "claim": hash_rows([*totals.claim_columns, *totals.columns]),
                "service": hash_rows(roles.get_columns(Role.ID, Role.TIME, Role.CODE))
                if has_id
                else np.zeros(len(frame), np.uint64),
            }
        )
        earlier_count, lines = len(self._first_lines), pl.concat([self._first_lines, lines])
        is_first, service = pl.col("claim").is_first_distinct(), pl.col("service")
        self._first_lines = lines.filter(is_first)
        is_repeat = service != service.first().over("claim") if has_id else ~is_first
        is_repeated = lines.select(is_repeat).to_series()[earlier_count:]
        is_repeated &= get_texts(totals.claim_columns[0]).is_not_null()
        has_digit = (get_texts(name).str.contains("[1-9]") for name in totals.columns)
        is_repeated &= pl.select(pl.any_horizontal(has_digit)).to_series().fill_null(False)
        return pl.Series(REPEAT_COLUMN, _MARKS).gather(is_repeated.cast(pl.UInt32))


def find_total_rows(roles: Roles, codes: np.ndarray) -> np.ndarray:
    """Return a mask of the records of the claim types that `roles.claim_totals` applies to."""
    totals = roles.claim_totals
    if totals and totals.type_column:
        return _find_rows(roles, codes, totals.type_column, totals.claim_types)
    return np.full(len(codes), totals is not None)


def zero_repeated_totals[Table: (pl.DataFrame, list[dict[str, Any]])](
    roles: Roles, numeric_values: np.ndarray, codes: np.ndarray, table: Table
) -> Table:
    """Set the amounts in `roles.claim_totals` to 0 on each line but the first, in place.

    `table` is the source of the arrays, as `RepeatMarker` returns it. Return it with the
    `REPEAT_COLUMN` that says what was set to 0.
    """
    if (totals := roles.claim_totals) is None:
        return table
    cells: pl.Series | list[Any]
    if isinstance(table, pl.DataFrame):
        cells = table.get_column(REPEAT_COLUMN, default=create_null_column(len(table)))
    else:
        cells = [row.get(REPEAT_COLUMN) for row in table]
    was_repeated, was_reversed = find_marks(cells, REPEATED), find_marks(cells, REVERSED)
    if totals.line_column:
        is_further = ~_find_rows(roles, codes, totals.line_column, [totals.first_line, "1", None])
    else:
        is_further = was_repeated | was_reversed
    is_further &= find_total_rows(roles, codes)
    is_positive, is_negative = np.zeros((2, len(codes)), bool)
    for name in totals.columns:
        amounts = numeric_values[:, roles.column_indices[name]]
        is_positive |= amounts > 0
        is_negative |= amounts < 0
        amounts[is_further & ~np.isnan(amounts)] = 0
    conditions = [~is_further, is_positive, is_negative | was_reversed, was_repeated]
    marks = np.select(conditions, [0, 1, 2, 1])
    if isinstance(table, pl.DataFrame):
        return table.with_columns(pl.Series(REPEAT_COLUMN, _MARKS).gather(marks))
    return [row | {REPEAT_COLUMN: _MARKS[mark]} for row, mark in zip(table, marks, strict=True)]


def find_marks(cells: pl.Series | list[Any], mark: str) -> np.ndarray:
    """Return a mask of the `cells` of `REPEAT_COLUMN` that are `mark`."""
    if isinstance(cells, list):
        return np.array([cell == mark for cell in cells], bool)
    return to_text_column(cells).eq_missing(mark).to_numpy()


def _find_rows(
    roles: Roles, codes: np.ndarray, column: str, texts: Sequence[str | None]
) -> np.ndarray:
    hashes = hash_values(texts, roles.get_case_rule(column))
    return np.isin(codes[:, roles.column_indices[column]], hashes)
