"""Progress reporting on standard error: a progress bar and a JIT compilation notice."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
lazy from numba.core import event
lazy from rich.console import Console
lazy from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from claimsift.cli.terminal_output import sanitize_text


@contextmanager
def show_progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yield a callback that takes a stage name and its completed fraction. No-op without a TTY."""
    if not sys.stderr.isatty():
        yield lambda stage, fraction: None
        return
    description_column = TextColumn("{task.description}", markup=False)
    columns = description_column, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Starting")
        # Rich stops a task's timer permanently once `completed` reaches the total.
        yield lambda stage, fraction: bar.update(
            task, description=sanitize_text(stage), completed=min(100 * fraction, 99)
        )


@contextmanager
def announce_compilation() -> Iterator[None]:
    """Print one notice if Numba starts to compile a kernel that is not cached."""

    class CompileListener(event.Listener):
        has_printed = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_printed:
                self.has_printed = True
                message = "Compiling for this machine, first run only: this takes under a minute."
                typer.echo(message, file=sys.stderr)

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", CompileListener()):
        yield
