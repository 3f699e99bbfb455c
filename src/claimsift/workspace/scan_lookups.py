"""Adding the lookup tables of a scan to those of a workspace."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from claimsift.errors import InputError
from claimsift.io.lookup_files import read_lookup_tables
from claimsift.records.lookup_join import merge_lookup_tables
from claimsift.records.lookup_table import LookupTable
from claimsift.workspace.transfer_log import log_lookup_tables
from claimsift.workspace.writer import WorkspaceWriter

if TYPE_CHECKING:
    from claimsift.workspace.scan import ScanOptions


class LookupReplacement(NamedTuple):
    """A lookup table that replaces a stored one with other content. The names are file names."""

    name: str
    row_count: int
    previous_name: str
    previous_row_count: int


def store_lookup_tables(
    workspace: WorkspaceWriter, joins: Sequence[LookupTable], options: ScanOptions
) -> None:
    """Store the result of `update_lookup_tables`, and audit the tables that `options` added."""
    names = set(map(str, options.lookup_paths))
    with workspace.begin_transaction() as connection:
        workspace.set_lookup_tables(joins)
        log_lookup_tables(connection, (join for join in joins if join.name in names), options.actor)


def list_lookup_replacements(
    existing: Sequence[LookupTable], updated: Sequence[LookupTable]
) -> list[LookupReplacement]:
    """Compare `existing` with the result of `update_lookup_tables`."""
    return [
        LookupReplacement(Path(new.name).name, len(new.frame), Path(old.name).name, len(old.frame))
        for old, new in zip(existing, updated, strict=False)
        if not old.frame.equals(new.frame)
    ]


def update_lookup_tables(
    existing: Sequence[LookupTable], options: ScanOptions, is_fitted: bool
) -> list[LookupTable]:
    """Return `existing` with the tables of `options.lookup_paths` added.

    A new table replaces an existing one if it has all of its columns. Once `is_fitted`, tables can
    only be replaced.
    """
    # If the records are in a workbook, `read_options.sheet` names one of its sheets.
    has_workbook = any(Path(path).suffix.lower() == ".xlsx" for path in options.files)
    sheet = options.lookup_sheet or (None if has_workbook else options.read_options.sheet)
    read_options = replace(options.read_options, sheet=sheet)
    new_tables = read_lookup_tables(options.lookup_paths, read_options, options.join_keys)
    joins = merge_lookup_tables(existing, new_tables)
    if is_fitted and len(joins) > len(existing):
        raise InputError(
            f"This workspace was fitted without the columns of {joins[-1].name}. To add them, run "
            "`claimsift refit --join FILE`."
        )
    return joins
