"""The `claimsift` command: its subcommands, and errors shown without a traceback."""

import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from claimsift.cli import (
    backfill,
    backup,
    classify,
    convert,
    demo,
    erase,
    evaluate,
    export,
    investigation,
    rank,
    reference,
    refit,
    rescore,
    rules,
    scan,
    serve,
    status,
    submissions,
    token,
    train,
    verdicts,
)
from claimsift.cli.process_settings import exit_on_termination, tune_process
from claimsift.cli.terminal_output import sanitize_text
from claimsift.errors import ClaimsiftError

app = typer.Typer(
    help="Find the claims worth a reviewer's time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("scan")(scan.run_scan)
app.command("backfill")(backfill.backfill_directory)
app.command("convert")(convert.run_conversion)
app.command("demo")(demo.run_demo)
app.command("status")(status.show_status)
app.add_typer(submissions.app, name="submissions")
app.add_typer(rules.app, name="rules")
app.add_typer(reference.app, name="reference")
app.command("rank")(rank.show_ranking)
app.command("export")(export.export_cases)
app.command("verdicts")(verdicts.import_verdicts)
app.add_typer(investigation.app, name="investigation")
app.command("rescore")(rescore.run_rescore)
app.command("train")(train.train_learner)
app.command("refit")(refit.run_refit)
app.command("evaluate")(evaluate.run_evaluation)
app.add_typer(classify.app, name="classify")
app.command("serve")(serve.serve_workspace)
app.add_typer(token.app, name="token")
app.command("backup")(backup.create_backup)
app.command("restore")(backup.restore_backup)
app.command("erase")(erase.erase_records)
app.command("retention")(erase.configure_retention)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"claimsift {version('claimsift')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    tune_process()
    exit_on_termination()
    try:
        app()
    except (ClaimsiftError, OSError) as error:
        typer.echo(f"Error: {sanitize_text(error)}", err=True)
        sys.exit(1)
