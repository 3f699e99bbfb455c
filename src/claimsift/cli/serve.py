"""`claimsift serve`."""

import ipaddress
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.progress import announce_compilation
lazy from claimsift.auth.tokens import TokenStore
lazy from claimsift.server import runner
lazy from claimsift.workspace.maintenance import warm_up
lazy from claimsift.workspace.writer import WorkspaceWriter

LOOPBACK_ADDRESS = "127.0.0.1"

PortOption = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, max=65535, help="By default the first free one from 8000."),
]


def serve_workspace(
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    port: PortOption = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen; 0.0.0.0 is everywhere.")
    ] = LOOPBACK_ADDRESS,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name by which clients reach the server; repeatable."),
    ] = None,
    database: options.DatabaseOption = None,
) -> None:
    """Serve the API and the review pages."""
    run_server(workspace, port, host, allow_host or (), database)


def run_server(
    directory: Path,
    port: int | None,
    host: str = LOOPBACK_ADDRESS,
    allowed_hosts: Sequence[str] = (),
    database_url: str | None = None,
    token_name: str | None = None,
) -> None:
    """Serve until interrupted.

    A single-use sign-in link for the admin token `token_name` is printed if that is set, and one
    for "admin" if nobody could sign in otherwise.
    """

    def print_startup_message() -> None:
        url = runner.get_base_url(listener)
        token_store = TokenStore(workspace.directory)
        lines = [f"Serving {terminal_output.sanitize_text(directory)} at {url} (Ctrl-C stops it)."]
        if token_name or token_store.needs_link():
            secret = token_store.create_link(token_name or "admin", options.get_actor())
            lines += ["Sign in as an administrator with this link. It works once, within a day:"]
            lines += [f"  {url}/session?token={secret}"]
        else:
            lines += ["Sign in with a token."]
        lines += ["To make a token: claimsift token create NAME --role admin (or review, submit)"]
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            lines += ["Other machines can connect, unencrypted. Put a proxy with TLS in front."]
        typer.echo("\n".join(lines))

    with (
        WorkspaceWriter(directory, database_url) as workspace,
        runner.open_listener(host, port) as listener,
    ):
        with announce_compilation():
            warm_up(workspace)
        runner.run_server(workspace, listener, [host, *allowed_hosts], print_startup_message)
