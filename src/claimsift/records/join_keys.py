"""Selection of the columns on which records are joined with a lookup table."""

import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_column
from claimsift.schema.cell_parsing import is_birth_name
from claimsift.schema.column_names import (
    format_names,
    get_name_sort_key,
    match_columns,
    normalize_name,
    quote_text,
)
from claimsift.schema.name_heuristics import (
    PARTY_CATEGORIES,
    ColumnNameCategory,
    categorize_name,
    get_name_stem,
)

_KEY_CATEGORIES = (
    *PARTY_CATEGORIES,
    ColumnNameCategory.CODE,
    ColumnNameCategory.KEY,
    ColumnNameCategory.RECORD,
    ColumnNameCategory.REFERENCE,
)
_GENERIC_KEYS = ("id", "uuid", "guid", "key")
_MEMBER_NAME = re.compile(
    r"member|mbr|bene(?!fit)|patient|^pa?t(id|no|key)|person|subscriber|insured|enrollee|claimant"
    r"|policy|desynpuf|^(mrn|mbi|hicn)|患者|参保"
)
# Columns with different names are joined if more than this fraction of the records match.
_MIN_MATCH_FRACTION = 0.5


class JoinKey(NamedTuple):
    record_column: str
    table_column: str

    @classmethod
    def from_text(cls, text: str) -> JoinKey:
        """Parse `COLUMN` or `RECORD_COLUMN=TABLE_COLUMN`."""
        names = [name.strip() for name in text.split("=", 1)]
        if not all(names):
            raise InputError(f"--join-key takes COLUMN or COLUMN=COLUMN, got {quote_text(text)}.")
        return cls(names[0], names[-1])


def match_key(key: JoinKey, records: pl.DataFrame, table: pl.DataFrame, name: str) -> JoinKey:
    """Return the user's `key`, in either order, as spelled in `records` and `table`."""
    for record_name, table_name in (key, key[::-1]):
        record_columns = match_columns([record_name], records.columns)
        table_columns = match_columns([table_name], table.columns)
        if record_columns and table_columns:
            return JoinKey(*record_columns, *table_columns)
    if match_columns([key.record_column], records.columns):
        owner, column, columns = name, key.table_column, table.columns
    else:
        owner, column, columns = "the records", key.record_column, records.columns
    raise InputError(
        f"The join key {quote_text(column)} is not a column of {owner}. The columns are "
        f"{format_names(columns)}. Set the key with --join-key COLUMN[=COLUMN]."
    )


def select_shared_column(names: Iterable[str], table: pl.DataFrame, name: str) -> str:
    """Select among the shared `names`: prefer a key-like name, then the highest distinct count."""
    if not (names := sorted(names, key=get_name_sort_key)):
        raise InputError(
            f"{name} shares no column name with the records, other than a record's own id, so "
            f"there is no key to join on. Its columns are {format_names(table.columns)}. Set the "
            "key with --join-key COLUMN=COLUMN."
        )
    return max(names, key=lambda column: (_is_key_name(column), table[column].n_unique()))


def infer_key(records: pl.DataFrame, table: pl.DataFrame, name: str) -> JoinKey:
    """Infer the key from a sample of `records`. `name` is the file name of `table`."""
    shared = {
        table_column: JoinKey(column, table_column)
        for column, table_column in match_columns(table.columns, records.columns).items()
    }
    record_id_columns = [
        column
        for column, key in shared.items()
        if normalize_name(column) in _GENERIC_KEYS and _is_record_id(records, key.record_column)
    ]
    keys = {column: key for column, key in shared.items() if column not in record_id_columns}
    usable = [
        column
        for column, key in keys.items()
        if (_is_key_name(column) or table[column].is_unique().all())
        and _compute_overlap(records[key.record_column], table[column])[0]
    ]
    if usable:
        return keys[select_shared_column(usable, table, name)]
    if key := _find_key_by_values(records, table, name):
        return key
    if not record_id_columns:
        return keys[select_shared_column(keys, table, name)]
    # The table describes the records themselves, unless it describes their members.
    is_foreign = _has_members(table, name) and any(map(_is_member_key, records.columns))
    return shared[select_shared_column([] if is_foreign else record_id_columns, table, name)]


def is_member_table(key: str, table: pl.DataFrame, name: str) -> bool:
    return _is_member_key(key) or _has_members(table, name)


def _is_key_name(column: str) -> bool:
    return categorize_name(column) in _KEY_CATEGORIES


def _is_member_key(column: str) -> bool:
    return _is_key_name(column) and bool(_MEMBER_NAME.search(get_name_stem(column)))


def _has_members(table: pl.DataFrame, name: str) -> bool:
    is_named = _MEMBER_NAME.search(normalize_name(PurePath(name).name))
    return bool(is_named) or any(map(is_birth_name, table.columns))


def _is_record_id(records: pl.DataFrame, column: str) -> bool:
    """An `Id` identifies the record if it hardly repeats, or if another column is the member."""
    is_distinct = records[column].n_unique() > 0.9 * records.height
    return is_distinct or any(map(_is_member_key, records.columns))


def _compute_overlap(cells: pl.Series, table_cells: pl.Series) -> tuple[float, int]:
    """Return the fraction of non-empty `cells` in `table_cells`, and their distinct count."""
    hashes = hash_column(cells)
    hashes = hashes[hashes != 0]
    matches = hashes[np.isin(hashes, hash_column(table_cells))]
    return len(matches) / max(len(hashes), 1), len(np.unique(matches))


def _find_key_by_values(records: pl.DataFrame, table: pl.DataFrame, name: str) -> JoinKey | None:
    """Match the table's `Id` with a party of the records, or two names for the member."""
    has_members, file_name = _has_members(table, name), normalize_name(PurePath(name).name)
    parties = [column for column in records.columns if categorize_name(column) in PARTY_CATEGORIES]
    has_member_key = any(map(_is_member_key, parties))
    ranks = {}
    for table_column in table.columns:
        is_generic = normalize_name(table_column) in _GENERIC_KEYS
        for column in parties:
            is_member = _is_member_key(column)
            if is_generic or (is_member and _is_member_key(table_column)):
                fraction, count = _compute_overlap(records[column], table[table_column])
                # Serial numbers match any table, so the names rank above the values.
                is_named = normalize_name(column).removesuffix("id") in file_name
                is_excluded = has_members and has_member_key and not (is_member or is_named)
                if fraction > _MIN_MATCH_FRACTION and not is_excluded:
                    ranks[JoinKey(column, table_column)] = is_named, round(fraction, 1), count
    return max(sorted(ranks), key=ranks.__getitem__, default=None)
