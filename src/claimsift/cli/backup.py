"""`claimsift backup` and `claimsift restore`."""

from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.progress import announce_compilation
from claimsift.explanations.formatting import format_count
lazy from claimsift.auth.tokens import TokenStore
lazy from claimsift.workspace import backups
lazy from claimsift.workspace.directory import WorkspaceDirectory
lazy from claimsift.workspace.reader import WorkspaceReader


def create_backup(
    file: Annotated[Path, typer.Argument(help="The zip file to make.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
) -> None:
    """Copy the workspace into one file, also while a server runs."""
    with WorkspaceReader.open(workspace) as reader:
        record_count = backups.create_backup(reader, file)
    terminal_output.print_paragraph(
        f"Wrote {format_count(record_count, 'record')} and their models to {file}."
    )


def restore_backup(
    file: Annotated[Path, typer.Argument(help="What `claimsift backup` made.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    database: options.DatabaseOption = None,
) -> None:
    """Make a new workspace from a backup."""
    directory = WorkspaceDirectory(workspace)
    with announce_compilation():
        manifest = backups.restore_backup(file, directory, database)
    terminal_output.print_paragraph(
        f"Restored {format_count(manifest['records'], 'record')} "
        f"to {workspace}, as of "
        f"{manifest['made'][:16].replace('T', ' ')} UTC."
    )
    if token_names := [
        token.name for token in TokenStore(directory).list_tokens() if not token.revoked_at
    ]:
        terminal_output.print_paragraph(
            f"These tokens work, even if revoked since then: {', '.join(token_names)}."
        )
