"""`claimsift token`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import options, terminal_output
lazy from claimsift.auth.tokens import TokenStore
lazy from claimsift.workspace.directory import WorkspaceDirectory

app = typer.Typer(help="Make, list and revoke the server's tokens.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="Whose it is; the audit trail shows this.")]


class TokenRole(StrEnum):
    SUBMIT = "submit"
    REVIEW = "review"
    ADMIN = "admin"


@app.command("create")
def create_token(
    name: NameArgument,
    role: Annotated[TokenRole, typer.Option(help="Send records, review cases, or do anything.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
) -> None:
    """Print a new token. It cannot be shown again."""
    typer.echo(_open_token_store(workspace).create_token(name, role.value, options.get_actor()))


@app.command("list")
def list_tokens(
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """List the tokens, without their secrets."""
    rows = [
        {
            "name": token.name,
            "role": token.role,
            "created": token.created_at,
            "created_by": token.created_by,
            "revoked": token.revoked_at,
            "revoked_by": token.revoked_by,
        }
        for token in _open_token_store(workspace).list_tokens()
    ]
    if as_json:
        terminal_output.print_json(rows)
    elif rows:
        columns = {name: [row[name] for row in rows] for name in ("name", "role")}
        columns |= {key: [(row[key] or "")[:10] for row in rows] for key in ("created", "revoked")}
        terminal_output.print_table(columns, {})
    else:
        typer.echo("There are no tokens.")


@app.command("revoke")
def revoke_token(
    name: NameArgument, workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE
) -> None:
    """End a token and its browser sessions at once."""
    _open_token_store(workspace).revoke_token(name, options.get_actor())
    terminal_output.print_paragraph(f"Revoked {name}.")


def _open_token_store(workspace: Path) -> TokenStore:
    return TokenStore(WorkspaceDirectory(workspace))
