"""Left joins of records with lookup tables, such as members or providers."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import polars as pl

from claimsift.errors import InputError
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.records.join_keys import JoinKey
from claimsift.records.lookup_table import DEFAULT_OPTIONS, LookupTable
from claimsift.records.table_parsing import MAX_DICT_ROWS, build_frame_from_dicts
from claimsift.runtime.python_arguments import check_type, rename_options_in_errors
from claimsift.schema.column_names import match_columns, quote_text
from claimsift.schema.format_resolution import ParseOptions
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Roles

__all__ = [
    "LookupTable",
    "assign_join_keys",
    "join_dicts",
    "join_frames",
    "join_tables",
    "merge_lookup_tables",
]


def assign_join_keys(tables: Sequence[LookupTable], texts: Sequence[str]) -> None:
    """Assign the `--join-key` values: in order if each table has one, else by column name."""
    if texts and not tables:
        raise InputError("--join-key needs the table that it applies to. Add --join FILE.")
    for index, key in enumerate(map(JoinKey.from_text, texts)):
        candidates = [
            table
            for table in tables
            if not table.requested_key and match_columns([key.table_column], table.frame.columns)
        ]
        if len(texts) != len(tables) and len(candidates) != 1:
            raise InputError(
                f"--join-key {quote_text(texts[index])} fits {len(candidates)} of the --join "
                "tables. Give one --join-key for each --join, in the same order."
            )
        (tables[index] if len(texts) == len(tables) else candidates[0]).requested_key = key


def merge_lookup_tables(
    existing: Sequence[LookupTable], new_tables: Sequence[LookupTable]
) -> list[LookupTable]:
    """Return `existing` and `new_tables`.

    A new table replaces one if it has all its columns, and by default keeps its key.
    """
    joins = list(existing)
    for new_table in new_tables:
        for index, old_table in enumerate(joins):
            shared_columns = match_columns(old_table.source_columns, new_table.source_columns)
            if len(shared_columns) == old_table.frame.width:
                new_table.inherit_key(old_table)
                joins[index] = new_table
                break
        else:
            joins.append(new_table)
    return joins


def join_tables(
    frame: pl.DataFrame,
    joins: Sequence[LookupTable],
    get_roles: Callable[[], Roles],
    options: ParseOptions = DEFAULT_OPTIONS,
) -> tuple[pl.DataFrame, list[int]]:
    """Return `frame` with the columns of `joins`, and each table's count of unmatched records.

    `get_roles` returns the roles of `frame`. Only a table with spans or snapshots calls it.
    """
    unmatched_counts = []
    for join in joins:
        columns, unmatched_count = join.lookup_rows(frame, get_roles, options)
        # The first table with coverage spans determines the coverage columns.
        frame = frame.hstack(columns.drop(set(join.coverage_columns).intersection(frame.columns)))
        unmatched_counts.append(unmatched_count)
    return frame, unmatched_counts


def join_dicts(
    rows: list[Any], joins: Sequence[LookupTable], roles: Roles
) -> list[Any] | pl.DataFrame:
    """Add the joined columns to `rows`. A row's existing values take precedence.

    For speed, more than `MAX_DICT_ROWS` rows are joined and returned as a DataFrame if possible.
    """
    record_columns = [name for name in roles.by_column if name not in roles.joined_columns]
    if len(rows) > MAX_DICT_ROWS:
        frame = build_frame_from_dicts(rows, roles, record_columns)
        record_cells = frame[record_columns]
        matched = [cells for j in joins for cells in j.lookup_rows(record_cells, lambda: roles)[0]]
        names = [cells.name for cells in matched]
        if sorted(names) == sorted(roles.joined_columns) and set(names).isdisjoint(frame.columns):
            return frame.hstack(matched)
    for join in joins:
        rows = join.attach_to_dicts(rows, record_columns, roles)
    return rows


@rename_options_in_errors({"--join-key": "key"})
def join_frames(records: Any, attributes: Any, key: str | None = None) -> pl.DataFrame:
    """Add the columns of a lookup table to each record, as ``scan --join`` does.

    The key is a column name that both tables have, ignoring case and punctuation. If there are
    several, an identifier-like name is preferred, then the most distinct values in `attributes`.
    Key values are compared as codes: ``7``, ``"7"`` and ``" 7.0"`` are equal. A record's own ``Id``
    is not joined to a member's ``Id``: the column whose values match is.

    Parameters
    ----------
    records : table of shape (n_records, n_columns)
        A Polars, pandas or Arrow table, or a list of dicts.
    attributes : table
        One row for each key, such as each member or provider, in any of the same types. Identical
        duplicate rows are allowed. Row-number columns are dropped. With coverage spans or
        dated snapshots, a key may have several rows, and a record gets the one in force on its
        service date, or else the nearest.
    key : str, optional
        ``"COLUMN"`` or ``"RECORD_COLUMN=ATTRIBUTE_COLUMN"``, as for ``--join-key``.

    Returns
    -------
    polars.DataFrame
        `records` in their original order, followed by the non-key columns of `attributes`, which
        are null where a record has no match. A column whose name `records` also has is renamed to
        ``{key}_{name}``. Coverage spans add ``coverage_span`` and ``days_outside_coverage``.

    Raises
    ------
    InputError
        If the tables have no key in common, or if `attributes` has no key values or has
        different rows for one key and date.

    Examples
    --------
    >>> claims = [{"MemberID": "7", "Paid": 80.0}]
    >>> join_frames(claims, [{"member_id": 7, "Age": 41}]).to_dicts()
    [{'MemberID': '7', 'Paid': 80.0, 'Age': 41}]
    """
    check_type("key", key, str, "a string")
    frame = convert_to_frame(records)
    table = LookupTable("The joined table", attributes, JoinKey.from_text(key) if key else None)
    return join_tables(frame, [table], cache(lambda: infer_roles(frame)))[0]
