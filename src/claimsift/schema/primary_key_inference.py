"""Inference of the columns that form the record id.

A record with an existing id is a correction of the earlier one or conflicts with it. If the
evidence is weak, no id is inferred.
"""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from claimsift.parsing.numbers import parse_numbers
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.column_profile import ColumnProfile
from claimsift.schema.name_heuristics import (
    BILL_TYPE_PATTERN,
    FREQUENCY_CODE_PATTERN,
    ORIGINAL_CLAIM_PATTERN,
    PARTY_CATEGORIES,
    STATUS_PATTERN,
    ColumnNameCategory,
    get_name_stem,
)

# Name categories in order of preference, with the sample size needed to trust their uniqueness.
_MIN_ROWS = {
    ColumnNameCategory.RECORD: 1,
    ColumnNameCategory.KEY: 1,
    ColumnNameCategory.REFERENCE: 20,
    ColumnNameCategory.ROW_NUMBER: 20,
    ColumnNameCategory.NONE: 50,
    ColumnNameCategory.PARTY_KEY: 200,
    ColumnNameCategory.PARTY: 200,
}
# Member ids can also be unique in a small sample, so a nonspecific name needs more rows.
_MIN_ROWS_UNLESS_SEQUENTIAL = {ColumnNameCategory.KEY: 200, ColumnNameCategory.NONE: 2_000}
_GENERIC_ID_NAMES = ("id", "key", "编号")
# Prescription and authorization numbers are reused for refills and repeat services.
_REUSED_REFERENCE = re.compile(r"rx|auth|处方")
_VERSION_NAME = re.compile(f"{FREQUENCY_CODE_PATTERN}|{BILL_TYPE_PATTERN}|{STATUS_PATTERN}")
# The share of rows that can be corrections or further lines of another row's claim. Rows that a
# code or a sign marks as adjustments do not count.
_MAX_DUPLICATE_FRACTION = 0.1
# Adjustments and reversals repeat only some of a claim's lines.
_MIN_COMPLETE_CLAIM_FRACTION = 0.75


def infer_primary_key(
    candidates: Sequence[ColumnProfile], columns: Sequence[ColumnProfile], has_time_column: bool
) -> list[str]:
    """Return the names of the one or two columns that identify a record, or an empty list.

    The first is one of `candidates`. The second, a line number, can be any of `columns`.
    """
    line_columns = [column for column in columns if column.category is ColumnNameCategory.LINE]
    for category, min_rows in _MIN_ROWS.items():
        for column in candidates:
            if (
                column.category is not category
                or column.sample_size < min_rows
                or column.fill_fraction < 0.9
                or re.search(ORIGINAL_CLAIM_PATTERN, get_name_stem(column.name))
            ):
                continue
            # In a time series, a member id that is unique so far may repeat later.
            if category in PARTY_CATEGORIES and has_time_column:
                continue
            if category is ColumnNameCategory.REFERENCE and _REUSED_REFERENCE.search(
                get_name_stem(column.name)
            ):
                continue
            if (
                category in (ColumnNameCategory.NONE, ColumnNameCategory.ROW_NUMBER)
                and column.get_match_fraction(r"^\S*\d\S*$") < 0.9
            ):
                continue
            key_names = _build_unique_key(column, line_columns, columns)
            if len(key_names) > 1 or (
                key_names and not (has_time_column and _may_be_unique_by_chance(column))
            ):
                return key_names
    return []


def find_line_column(claim: ColumnProfile, columns: Sequence[ColumnProfile]) -> list[str]:
    """Return at most one name: the column that numbers the lines of the given `claim` column."""
    lines = [c for c in columns if c.category is ColumnNameCategory.LINE and c.fill_fraction > 0.9]
    lines = lines or [column for column in columns if _is_line_number(column, claim)]
    return [column.name for column in lines[:1]]


def _may_be_unique_by_chance(column: ColumnProfile) -> bool:
    """Return whether a unique column has too few rows to trust and is not sequential."""
    if (
        column.sample_size >= _MIN_ROWS_UNLESS_SEQUENTIAL.get(column.category, 0)
        or get_name_stem(column.name) in _GENERIC_ID_NAMES
    ):
        return False
    digits = to_text_column(column.sample).str.extract(r"(\d{1,15})\s*$").drop_nulls()
    steps = np.diff(np.sort(digits.cast(pl.Int64, strict=False).to_numpy()))
    return len(steps) < max(1, 0.9 * (column.sample_size - 1)) or not 0 < np.median(steps) <= 3


def _build_unique_key(
    column: ColumnProfile, line_columns: list[ColumnProfile], columns: Sequence[ColumnProfile]
) -> list[str]:
    is_party = column.category in PARTY_CATEGORIES
    if column.category in (
        ColumnNameCategory.RECORD,
        ColumnNameCategory.KEY,
        ColumnNameCategory.REFERENCE,
    ):
        for line in line_columns:
            if line is not column and _is_unique([column, line], columns):
                return [column.name, line.name]
    min_distinct_count = (1 - _MAX_DUPLICATE_FRACTION) * column.sample_size - 1
    may_be_unique = (
        column.distinct_count >= min_distinct_count or column.category is ColumnNameCategory.RECORD
    )
    if may_be_unique and _is_unique([column], columns):
        return [column.name]
    if not is_party and column.distinct_count > column.sample_size / 10:
        for line in columns:
            if line.category in (
                ColumnNameCategory.NONE,
                ColumnNameCategory.ROW_NUMBER,
            ) and _is_line_number(line, column):
                return [column.name, line.name]
    return []


def _is_unique(key_columns: list[ColumnProfile], columns: Sequence[ColumnProfile]) -> bool:
    """Allow a few rows that share a key and are related: with equal parties, or else reversals."""
    is_present = key_columns[0].hashes != 0
    # Fast path for a unique first column: sorting is several times faster than counting.
    if np.diff(np.sort(key_columns[0].hashes[is_present])).all():
        return True
    hashes = pl.DataFrame({column.name: column.hashes for column in key_columns})
    keys = hashes.hash_rows().filter(pl.Series(is_present))
    duplicate_count = len(keys) - keys.n_unique()
    if duplicate_count == 0:
        return True
    if key_columns[0].category is not ColumnNameCategory.RECORD:
        return False
    rows = np.flatnonzero(is_present)[keys.is_duplicated().to_numpy()]
    max_duplicates = max(1, _MAX_DUPLICATE_FRACTION * len(keys))
    if (
        duplicate_count > max_duplicates
        and len(rows) - _count_versions(key_columns, columns, rows) > max_duplicates
    ):
        return False
    parties = [column for column in columns if column.category in PARTY_CATEGORIES]
    compared = parties or [
        column
        for column in columns
        if column.category is not ColumnNameCategory.ROW_NUMBER and not _has_negatives(column, rows)
    ]
    content = {column.name: column.cells.gather(rows) for column in (*key_columns, *compared)}
    return len(rows) - pl.DataFrame(content).n_unique() == duplicate_count


def _count_versions(
    key_columns: list[ColumnProfile], columns: Sequence[ColumnProfile], rows: np.ndarray
) -> int:
    """Count the distinct combinations of key, frequency code, status and signs among `rows`."""
    codes = [column for column in columns if _VERSION_NAME.search(get_name_stem(column.name))]
    signs = {
        column.name: parse_numbers(column.cells.gather(rows)).first < 0
        for column in columns
        if column.category is ColumnNameCategory.AMOUNT and column.numbers is not None
    }
    hashes = {column.name: column.hashes[rows] for column in (*key_columns, *codes)}
    return pl.DataFrame(signs | hashes).n_unique()


def _has_negatives(column: ColumnProfile, rows: np.ndarray) -> bool:
    """Return whether one of `rows` is negative, as are the amounts and units of a reversal."""
    return column.numbers is not None and bool(
        (parse_numbers(column.cells.gather(rows)).first < 0).any()
    )


def _is_line_number(line: ColumnProfile, claim: ColumnProfile) -> bool:
    """Return whether `line` counts 1, 2, 3 ... within each value of `claim`."""
    if (
        line.numbers is None
        or not line.is_integral
        or line.numbers.min() != 1
        or line.fill_fraction < 1
    ):
        return False
    if (line.numbers == 1).mean() < 0.1 or line.distinct_count < 2:
        return False
    pairs = pl.DataFrame({"claim": claim.hashes, "line": parse_numbers(line.cells).first})
    if pairs.n_unique() < pairs.height:
        return False
    complete = pairs.group_by("claim").agg(complete=pl.col("line").max() == pl.len())["complete"]
    return complete.sum() >= _MIN_COMPLETE_CLAIM_FRACTION * len(complete)
