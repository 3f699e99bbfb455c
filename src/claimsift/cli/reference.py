"""`claimsift reference`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.progress import announce_compilation
from claimsift.explanations.formatting import format_count
from claimsift.schema.reference_kinds import CareSetting, ReferenceKind
lazy from claimsift.io.reference_files import read_reference_file
lazy from claimsift.workspace import reference_tables
lazy from claimsift.workspace.directory import WorkspaceDirectory
lazy from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.writer import WorkspaceWriter

app = typer.Typer(help="Load, list and remove reference tables.", no_args_is_help=True)


@app.command("add")
def add_tables(
    kind: Annotated[
        ReferenceKind, typer.Argument(metavar="KIND", help=f"One of: {', '.join(ReferenceKind)}.")
    ],
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Tables or their parts, zipped or not.")
    ],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    database: options.DatabaseOption = None,
    effective: Annotated[
        datetime | None,
        typer.Option(
            metavar="DATE",
            formats=["%Y-%m-%d"],
            help="The edition's date. By default, the one in the file's title or name.",
        ),
    ] = None,
    setting: Annotated[
        CareSetting | None,
        typer.Option(
            metavar="NAME",
            help=f"The claims that a ptp or mue table is for: {', '.join(CareSetting)}. "
            "By default, those that the file's header or name states.",
        ),
    ] = None,
    encoding: options.EncodingOption = None,
    decimal: options.DecimalOption = None,
    sheet: options.SheetOption = None,
) -> None:
    """Load reference tables, and apply them to the stored records."""
    options.require_files(*files)
    read_options = options.build_read_options(encoding, None, decimal, sheet)
    effective_date = effective.date() if effective else None
    tables = [
        read_reference_file(
            kind, file, read_options, setting=setting, effective_date=effective_date
        )
        for file in files
    ]
    with WorkspaceWriter(workspace, database) as writer, announce_compilation():
        added_tables = reference_tables.add_reference_tables(writer, tables, options.get_actor())
        summaries = reference_tables.list_reference_tables(writer.reader)
    for file, table, added in zip(files, tables, added_tables, strict=True):
        description = f"{format_count(len(table.frame), 'row')} of {kind} from {file.name}"
        if scope := reference_tables.describe_scope(added.summary):
            description += f", {scope}"
        prefix = "Loaded" if added.is_new else "The workspace already has the"
        terminal_output.print_paragraph(f"{prefix} {description} (table {added.summary['id']}).")
        terminal_output.print_notes(file, table.notes)
    notes = {n: s for s in summaries if s["kind"] == kind for n in s["notes"]}
    for note, summary in notes.items():
        terminal_output.print_paragraph(note, f"Table {summary['id']}: ")


@app.command("list")
def list_tables(
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """List the reference tables, oldest first."""
    directory, tables = WorkspaceDirectory(workspace), []
    directory.check_contents()
    if directory.has_store:
        with WorkspaceReader.open(workspace) as reader:
            tables = reference_tables.list_reference_tables(reader)
    if as_json:
        terminal_output.print_json(tables)
        return
    if not tables:
        typer.echo("The workspace has no reference tables.")
    for table in tables:
        parts = [Path(table["name"]).name, format_count(table["rows"], "row")]
        parts += filter(None, [reference_tables.describe_scope(table)])
        prefix = f"ID {table['id']}  "
        terminal_output.print_paragraph(f"{table['kind']}: {', '.join(parts)}", prefix)
        origin = f"Loaded by {table['actor']} on {table['at']:%Y-%m-%d at %H:%M} UTC."
        terminal_output.print_paragraph(" ".join([origin, *table["notes"]]), " " * len(prefix))


@app.command("remove")
def remove_table(
    table_id: Annotated[int, typer.Argument(metavar="ID", help="From `reference list`.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
) -> None:
    """Remove a reference table, and withdraw the hits that depend on it."""
    # The reader raises if there is no workspace, whereas the writer would create one.
    with (
        WorkspaceReader.open(workspace),
        WorkspaceWriter(workspace) as writer,
        announce_compilation(),
    ):
        table = reference_tables.remove_reference_table(writer, table_id, options.get_actor())
    terminal_output.print_paragraph(f"Removed table {table_id}, {Path(table['name']).name}.")
