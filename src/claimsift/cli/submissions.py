"""`claimsift submissions`."""

from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.erase import YesOption
from claimsift.cli.progress import announce_compilation
from claimsift.explanations.formatting import format_count
lazy from claimsift.workspace import submitted_files
lazy from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.writer import WorkspaceWriter

app = typer.Typer(help="List the scanned files, and take one back.", no_args_is_help=True)


@app.command("list")
def list_submissions(
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """List the scanned files, oldest first."""
    with WorkspaceReader.open(workspace) as reader:
        files = submitted_files.list_files(reader)
    if as_json:
        terminal_output.print_json(
            [
                {
                    "id": file.id,
                    "name": file.file_name,
                    "records": file.row_count,
                    "at": file.at,
                    "actor": file.actor,
                }
                for file in files
            ]
        )
        return
    if not files:
        typer.echo("The workspace holds no files.")
    for file in files:
        terminal_output.print_paragraph(file.file_name, prefix := f"ID {file.id}  ")
        terminal_output.print_paragraph(
            f"{format_count(file.row_count, 'row')}, sent by {file.actor} on "
            f"{file.at:%Y-%m-%d at %H:%M} UTC",
            " " * len(prefix),
        )


@app.command("revert")
def revert_submission(
    file_id: Annotated[int, typer.Argument(metavar="ID", help="From `submissions list`.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    yes: YesOption = False,
) -> None:
    """Take a file back: delete the records that it added, and restore those that it replaced."""
    # The reader raises if there is no workspace, whereas the writer would create one.
    with WorkspaceReader.open(workspace), WorkspaceWriter(workspace) as writer:
        _print_summary(submitted_files.preview_revert(writer.reader, file_id))
        if not yes:
            typer.confirm("This cannot be undone. Go on?", abort=True, err=True)
        with announce_compilation():
            summary = submitted_files.revert_file(writer, file_id, options.get_actor())
    message = f"Reverted file {file_id}."
    if summary.empties_workspace:
        message += " The workspace is empty, and the next scan fits it anew."
    elif summary.removed_count:
        closed = format_count(summary.closed_count, "open case")
        message += (
            f" The models were fitted again, which closed {closed} of other records. "
            "If you use `claimsift train`, run it again."
        )
    terminal_output.print_paragraph(message)


def _print_summary(summary: submitted_files.RevertSummary) -> None:
    terminal_output.print_heading(f"Reverting {summary.file.file_name}", first=True)
    fields = {
        "Deletes": f"{format_count(summary.removed_count, 'record')}, with "
        f"{format_count(summary.case_count, 'case')} and "
        f"{format_count(summary.verdict_count, 'verdict')}"
    }
    if summary.restored_count:
        fields["Restores"] = f"{format_count(summary.restored_count, 'record')} that it replaced"
    if tables := summary.restored_tables.values():
        fields["Joins"] = f"{', '.join(Path(table.name).name for table in tables)} again"
    if summary.retained_count:
        fields["Keeps"] = f"{format_count(summary.retained_count, 'record')} sent again since"
    if summary.empties_workspace:
        fields["Resets"] = "the models, roles and joined tables, as no record is left"
    elif summary.removed_count:
        fields["Refits"] = (
            "the models, which discards any training and closes the open cases, from any file, "
            "that are no longer flagged"
        )
    terminal_output.print_fields(fields)
