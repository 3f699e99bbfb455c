"""Adding, listing and removing a workspace's reference tables."""

import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.reference.labels import find_programme
from claimsift.io.reference_files import ReferenceTable, read_reference_file
from claimsift.rules.edits import EDIT_KINDS
from claimsift.rules.edits.required_fields import describe_missing_fields
from claimsift.runtime.temporary_directories import open_temporary_directory
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import CareSetting, ReferenceKind
from claimsift.store import reference_tables, stored_settings, transfers
from claimsift.store.transfers import TransferKind
from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.uploads import UploadedFile, sanitize_file_name
lazy from claimsift.workspace.writer import WorkspaceWriter

TableSummary = dict[str, Any]


class AddedTable(NamedTuple):
    """A table, which `is_new` unless the workspace had the same one already."""

    summary: TableSummary
    is_new: bool


def read_uploaded_table(
    reader: WorkspaceReader,
    kind: ReferenceKind,
    file: UploadedFile,
    setting: CareSetting | None,
    effective_date: date | None,
) -> ReferenceTable:
    """Like `read_reference_file`, for a stream. The temporary copy is deleted afterwards."""
    name, content = sanitize_file_name(file[0]) or "table", file[1]
    with open_temporary_directory(".claimsift-", None, reader.directory.registry_path) as directory:
        with (path := directory / name).open("wb") as copy:
            shutil.copyfileobj(content, copy)
        try:
            table = read_reference_file(
                kind, path, ReadOptions(), setting=setting, effective_date=effective_date
            )
        except InputError as error:
            raise InputError(str(error).replace(str(path), name)) from None
    return table._replace(name=name, notes=[note.replace(str(path), name) for note in table.notes])


def add_reference_tables(
    workspace: WorkspaceWriter, tables: Sequence[ReferenceTable], actor: str
) -> list[AddedTable]:
    """Store `tables` in one transaction, and apply them to the stored records.

    A table of procedure minutes replaces the previous one. Any other joins those of its kind.
    """
    if sum(table.kind == ReferenceKind.PROCEDURE_MINUTES for table in tables) > 1:
        raise InputError(f"A table of kind {ReferenceKind.PROCEDURE_MINUTES} must be one file.")
    with workspace.begin_transaction() as connection:
        results = [_store_table(connection, table, actor) for table in tables]
        if any(is_new for _, is_new in results):
            _apply_tables(workspace, {table.kind for table in tables})
        summaries = {summary["id"]: summary for summary in _list_tables(connection)}
    return [AddedTable(summaries[table_id], is_new) for table_id, is_new in results]


def remove_reference_table(workspace: WorkspaceWriter, table_id: int, actor: str) -> TableSummary:
    """Delete a table, withdraw what depended on it, and return its summary."""
    with workspace.begin_transaction() as connection:
        tables = {table["id"]: table for table in _list_tables(connection)}
        if (table := tables.get(table_id)) is None:
            raise InputError(f"No reference table has the id {table_id}.")
        reference_tables.delete_reference_table(connection, table_id)
        kind = TransferKind.REMOVED_REFERENCE_TABLE
        transfers.add_transfer(connection, kind, table["name"], table["rows"], actor)
        _apply_tables(workspace, {table["kind"]})
    return table


def list_reference_tables(reader: WorkspaceReader) -> list[TableSummary]:
    """Return a summary of each table, oldest first.

    Its keys are `id`, `kind`, the file's `name`, `rows`, `setting`, `effective`, `at`, `actor`,
    and `notes`: sentences on why the table applies to other lines than one would expect.
    """
    with reader.database.begin_read() as connection:
        return _list_tables(connection)


def list_missing_field_notes(workspace: WorkspaceWriter) -> list[str]:
    """Return a sentence for each loaded edit that needs a field which the records lack."""
    with workspace.begin_transaction() as connection:
        return list(describe_kinds(connection).values())


def describe_scope(table: TableSummary) -> str:
    """Return a phrase for the lines that a table applies to, which may be empty."""
    phrases = []
    if table["kind"] in (ReferenceKind.PTP, ReferenceKind.MUE):
        phrases.append(f"for {table['setting'].replace(CareSetting.DME, 'DME')} claims")
    if table["kind"] == ReferenceKind.MUE:
        start = table["effective"]
        phrases.append(f"with service dates from {start}" if start else "(undated)")
    elif table["effective"]:
        phrases.append(f"as of {table['effective']}")
    return " ".join(phrases)


def _list_tables(connection: Connection) -> list[TableSummary]:
    tables = reference_tables.list_reference_tables(connection)
    notes_by_kind = describe_kinds(connection)
    latest_ids = {_get_edition_key(table): table["id"] for table in tables}
    for table in tables:
        notes = [notes_by_kind.get(table["kind"])]
        latest_id = latest_ids[_get_edition_key(table)]
        if table["kind"] == ReferenceKind.MUE and latest_id != table["id"]:
            notes = [f"Not in use: table {latest_id} has the same setting and effective date."]
        elif table["kind"] == ReferenceKind.MUE:
            notes.append(_describe_first_edition(connection, table, tables))
        table["notes"] = list(filter(None, notes))
    return tables


def _describe_first_edition(
    connection: Connection, table: TableSummary, tables: Sequence[TableSummary]
) -> str | None:
    """Return a sentence on the earliest lines, if `table` is the first limits of its setting."""
    key, start = _get_edition_key(table)[:2], table["effective"]
    dates = [other["effective"] for other in tables if _get_edition_key(other)[:2] == key]
    if start is None:
        if first_date := min(filter(None, dates), default=None):
            return (
                f"It has no date, so it applies only before {first_date}, the first dated edition. "
                "If it is a later one, remove it and load it with its effective date."
            )
        return None
    if None in dates or start > min(dates):
        return None
    if reference_tables.read_file_frame(connection, table["id"])["has_fixed_start"].any():
        return f"Lines before {start} meet no limit, as no earlier edition is loaded."
    return (
        f"It also applies to lines before {start}, as no earlier edition is loaded. Limits change "
        "each quarter: load the editions of those dates before you deny a line."
    )


def describe_kinds(connection: Connection) -> dict[str, str]:
    """Return a sentence for each loaded kind whose edit needs a field that the records lack."""
    kinds = [table["kind"] for table in reference_tables.list_reference_tables(connection)]
    if not (state := kinds and stored_settings.read_setting(connection, "claim_schema")):
        return {}
    schema = ClaimSchema.from_state(state)
    return {kind: note for kind in kinds if (note := describe_missing_fields(kind, schema))}


def _get_edition_key(table: TableSummary) -> tuple[Any, ...]:
    return table["kind"], table["setting"], table["effective"]


def _check_programme(table: ReferenceTable, stored_tables: Sequence[TableSummary]) -> None:
    """Reject a table that would count as an edition of another programme's table."""
    programme = find_programme(Path(table.name).name)
    if programme is None or table.kind not in (ReferenceKind.PTP, ReferenceKind.MUE):
        return
    for stored in stored_tables:
        other = find_programme(name := Path(stored["name"]).name)
        is_edition = (stored["kind"], stored["setting"]) == (table.kind, table.setting)
        if is_edition and other not in (None, programme):
            raise InputError(
                f"{table.name} is a {programme} table, and would count as an edition of the "
                f"{other} table {name}. Use a workspace for each programme, or remove that table."
            )


def _store_table(connection: Connection, table: ReferenceTable, actor: str) -> tuple[int, bool]:
    """Return the id of the table, and whether it is new."""
    stored_tables = reference_tables.list_reference_tables(connection)
    _check_programme(table, stored_tables)
    for stored in stored_tables:
        if _get_edition_key(stored) != (table.kind, table.setting, table.effective_date):
            continue
        if stored["rows"] == len(table.frame) and table.frame.equals(
            reference_tables.read_file_frame(connection, stored["id"])
        ):
            return stored["id"], False
        if table.kind == ReferenceKind.PROCEDURE_MINUTES:
            reference_tables.delete_reference_table(connection, stored["id"])
    return reference_tables.write_reference_table(connection, table, actor), True


def _apply_tables(workspace: WorkspaceWriter, kinds: set[ReferenceKind]) -> None:
    if ReferenceKind.PROCEDURE_MINUTES in kinds:
        workspace.update_profiles()
    if not kinds.isdisjoint(EDIT_KINDS):
        workspace.reload_checks()
