"""`claimsift erase` and `claimsift retention`."""

from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.progress import announce_compilation
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count
lazy from claimsift.workspace.reader import EmptyWorkspaceError, WorkspaceReader
lazy from claimsift.workspace.removal.erasure import erase_scope
lazy from claimsift.workspace.removal.erasure_scope import find_erasure_scope
lazy from claimsift.workspace.removal.retention import (
    MAX_RETENTION_DAYS,
    find_expired,
    set_retention_days,
)
lazy from claimsift.workspace.writer import WorkspaceWriter

YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask before deleting.")]

_FOREVER = "forever"


def erase_records(
    column: Annotated[str, typer.Argument(help="The column of members' ids.")],
    values: Annotated[list[str], typer.Argument(help="One member's id, or several.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    yes: YesOption = False,
) -> None:
    """Erase a member's records for good, and refit the models without them."""
    with _open_existing_workspace(workspace) as writer, announce_compilation():
        scope = find_erasure_scope(writer.reader, column, values)
        _confirm_deletion(len(scope.record_numbers), yes)
        result = erase_scope(writer, scope, options.get_actor())
        model_text = (
            "The models were fitted again without them; if you use `claimsift train`, run it again."
            if writer.roles is not None
            else "No record is left, so the models were deleted, and the next scan fits new ones."
        )
    terminal_output.print_paragraph(
        f"Erased {format_count(result.record_count, 'record')} and "
        f"{format_count(result.joined_row_count, 'joined row')}. {model_text} "
        "Your own files, exports and earlier backups still hold the records."
    )


def configure_retention(
    days: Annotated[
        str | None,
        typer.Argument(help=f"A number of days or `{_FOREVER}`; none shows the setting."),
    ] = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    yes: YesOption = False,
) -> None:
    """Delete records some days after they were received."""
    if days is not None:
        _set_retention(workspace, days, yes)
    with WorkspaceReader.open(workspace) as reader:
        retention_days = reader.get_status()["retention_days"]
    duration = (
        _FOREVER
        if retention_days is None
        else f"for {format_count(retention_days, 'day')} after they are received"
    )
    typer.echo(f"Records are kept {duration}.")


def _set_retention(directory: Path, text: str, skip_prompt: bool) -> None:
    days = int(text) if text.isdecimal() and len(text) < 10 else None
    if text != _FOREVER and not 1 <= (days or 0) <= MAX_RETENTION_DAYS:
        raise InputError(f"Give 1 to {MAX_RETENTION_DAYS:,} days or `{_FOREVER}`, not {text!r}.")
    with _open_existing_workspace(directory) as writer:
        with writer.reader.database.begin_read() as connection:
            expired = find_expired(connection, days) if days else None
        _confirm_deletion(expired.deleted_count if expired else 0, skip_prompt)
        if expired and (held_count := len(expired.held_numbers)):
            held = format_count(held_count, "older record")
            typer.echo(f"Keeping {held} until their investigations are closed.")
        if deleted_count := set_retention_days(writer, days, options.get_actor()):
            typer.echo(f"Deleted {format_count(deleted_count, 'record')}.")


def _open_existing_workspace(directory: Path) -> WorkspaceWriter:
    """Open a workspace for writing. Raise if there is none, instead of creating it."""
    with WorkspaceReader.open(directory) as reader:
        if not reader.database.has_events():
            raise EmptyWorkspaceError(reader.directory)
    return WorkspaceWriter(directory)


def _confirm_deletion(record_count: int, skip_prompt: bool) -> None:
    if record_count and not skip_prompt:
        question = f"This deletes {format_count(record_count, 'record')} for good. Go on?"
        typer.confirm(question, abort=True, err=True)
