"""Reading stored records again, with other roles, further columns or other lookup tables."""

from collections.abc import Iterable, Sequence
from functools import reduce

import polars as pl

from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.lookup_table import LookupTable
from claimsift.records.raw_cells import build_lossy_frame, mask_lossless_cells, restore_raw_cells
from claimsift.records.records import ID_SUFFIX_COLUMN, UNPARSED_COLUMN, Records
from claimsift.records.table_parsing import parse_frame
from claimsift.schema.column_names import normalize_name
from claimsift.schema.format_resolution import ParseOptions
from claimsift.schema.roles import Roles
from claimsift.store.batches import BatchFrames


def restore_table(
    frames: BatchFrames, roles: Roles, joins: Sequence[LookupTable]
) -> tuple[pl.DataFrame, list[str]]:
    """Return the received text of stored records, and the names of the columns from `joins`.

    `roles` are those that `frames` were stored with. Spellings of one column name, such as `paid`
    and `Paid`, are merged. A record with no row in one of `joins` keeps its stored joined values.
    """
    typed = frames["records"]
    if UNPARSED_COLUMN not in roles.by_column:
        typed = typed.drop(UNPARSED_COLUMN, strict=False)
    table = _merge_spellings(restore_raw_cells(typed, frames["raw_cells"]), roles)
    joined_names: list[str] = []
    for join in joins:
        # Dates are passed typed, because their files may have had different formats.
        record_columns = [
            typed.get_column(cells.name, default=cells)
            if cells.name in roles.date_columns
            else cells
            for cells in table
            if cells.name not in (*roles.joined_columns, *joined_names)
        ]
        matched = join.lookup_rows(pl.DataFrame(record_columns), lambda: roles)[0]
        matched = matched.drop(set(join.coverage_columns).intersection(joined_names))
        for cells in map(to_text_column, matched):
            stored_cells = table.get_column(cells.name, default=cells)
            table = table.with_columns(_coalesce_columns(cells, stored_cells))
            joined_names.append(cells.name)
    return table, joined_names


def convert_records(
    frames: BatchFrames,
    old_roles: Roles,
    roles: Roles,
    joins: Sequence[LookupTable],
    options: ParseOptions,
) -> tuple[Records, pl.DataFrame]:
    """Return stored records parsed by `roles`, and their lossy-cell frame.

    A number or date column whose type and format are unchanged keeps its typed values: the files
    that it came from may have had different formats.
    """
    table, joined_names = restore_table(frames, old_roles, joins)
    if roles.id_columns != old_roles.id_columns:
        # The suffixes distinguished rows that shared the old id.
        table = table.drop(ID_SUFFIX_COLUMN, strict=False)
    stored = frames["records"]
    old_totals = old_roles.claim_totals
    changed_totals = old_totals.columns if old_totals and old_totals != roles.claim_totals else []
    retained_names = [
        name
        for name in roles.numeric_columns
        if name in old_roles.numeric_columns
        and name in stored
        and name not in joined_names
        and (name in roles.date_columns) == (name in old_roles.date_columns)
        and old_roles.formats.get(name) == roles.formats.get(name)
        and name not in changed_totals
    ]
    cells = table.with_columns(
        *(stored[name] for name in retained_names),
        *create_absent_columns(table, roles.by_column),
    )
    if UNPARSED_COLUMN in stored and UNPARSED_COLUMN not in roles.by_column:
        reread_names = set(old_roles.numeric_columns).difference(retained_names)
        cells = cells.with_columns(_drop_unparsed_entries(stored[UNPARSED_COLUMN], reread_names))
    records = parse_frame(cells, roles, options)
    typed = records.to_frame()
    lossy = (mask_lossless_cells(raw, typed[raw.name]) for raw in table if raw.name in typed)
    return records, build_lossy_frame(lossy, typed)


def _merge_spellings(table: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    """Merge each column that has no role into the first column with the same normalized name."""
    names = {normalize_name(name): name for name in roles.by_column}
    columns: dict[str, list[pl.Series]] = {}
    for cells in table:
        name = cells.name
        if name not in roles.by_column:
            name = names.setdefault(normalize_name(name) or name, name)
        columns.setdefault(name, []).append(cells.alias(name))
    return pl.DataFrame([reduce(_coalesce_columns, spellings) for spellings in columns.values()])


def _coalesce_columns(first: pl.Series, second: pl.Series) -> pl.Series:
    return first.zip_with(first.is_not_null(), second)


def create_absent_columns(table: pl.DataFrame, names: Iterable[str]) -> list[pl.Series]:
    return [
        pl.Series(name, dtype=pl.String).clear(len(table)) for name in names if name not in table
    ]


def _drop_unparsed_entries(unparsed: pl.Series, names: Iterable[str]) -> pl.Series:
    """Remove the `NAME: text` entries of the columns `names`, which are parsed again."""
    for name in names:
        unparsed = unparsed.str.replace_all(rf"(^|; ){pl.escape_regex(name)}: [^;]*", "")
    return unparsed.str.strip_prefix("; ").replace("", None)
