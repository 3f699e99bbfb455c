"""`claimsift rules`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.progress import announce_compilation
from claimsift.explanations.formatting import format_count, format_money
lazy from claimsift.io.list_files import read_list_file
lazy from claimsift.rules.descriptions import format_changes, format_verdicts
lazy from claimsift.workspace.analyst_rules.backtest import backtest_rules
lazy from claimsift.workspace.analyst_rules.versions import (
    RuleSetUpdate,
    apply_rules,
    describe_rules,
    get_rule_version,
    list_inactive_rules,
)
lazy from claimsift.workspace.directory import WorkspaceDirectory
lazy from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.writer import WorkspaceWriter

app = typer.Typer(help="Backtest, apply and list analysts' rules.", no_args_is_help=True)

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A TOML file of all the rules.")]
ListOption = Annotated[
    list[str] | None,
    typer.Option(
        "--list",
        metavar="NAME=FILE",
        help="Upload a list for `IN NAME`: a value on each line, or a table. NAME= removes it.",
    ),
]


@app.command("test")
def backtest_file(
    file: FileArgument,
    lists: ListOption = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """Show what the rules would hit among the stored records. Nothing is changed."""
    update = _read_update(file, lists or [])
    with _open_reader(workspace) as reader, announce_compilation():
        if reader:
            backtest = backtest_rules(reader, update)
        else:
            update.build_rule_set(None)
            backtest = {"lines": 0, "changes": None, "rules": []}
    if as_json:
        terminal_output.print_json(backtest)
        return
    if not backtest["lines"]:
        terminal_output.print_paragraph(
            f"The syntax of {file.name} is valid. {workspace} has no records to test it on."
        )
        return
    terminal_output.print_paragraph(
        f"Tested {format_count(len(backtest['rules']), 'rule')} on "
        f"{format_count(backtest['lines'], 'line')} in force. "
        f"Against the active rules: {format_changes(backtest['changes'])}."
    )
    for result in backtest["rules"]:
        _print_result(result)


@app.command("apply")
def apply_file(
    file: FileArgument,
    lists: ListOption = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    database: options.DatabaseOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Replace the active rules with those of FILE, for stored records and for later ones."""
    update = _read_update(file, lists or [])
    with WorkspaceWriter(workspace, database) as writer, announce_compilation():
        result = apply_rules(writer, update, options.get_actor())
        is_fitted = writer.roles is not None
    if as_json:
        terminal_output.print_json(result)
    elif result["changes"] is None:
        typer.echo("These rules are already active.")
    else:
        terminal_output.print_paragraph(
            f"Applied version {result['version']}: {format_changes(result['changes'])}."
            + ("" if is_fitted else " The first scan will check its column names.")
        )


@app.command("list")
def list_rules(
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    version: Annotated[
        int | None, typer.Option("--show", metavar="VERSION", help="Print that version's file.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the active rules and the earlier versions."""
    if version is not None:
        with WorkspaceReader.open(workspace) as stored_reader:
            stored = get_rule_version(stored_reader, version)
        if as_json:
            terminal_output.print_json(
                {"version": stored.version, "text": stored.text, "lists": stored.lists}
            )
        else:
            lines = stored.text.expandtabs().splitlines()
            typer.echo("\n".join(map(terminal_output.sanitize_text, lines)))
        return
    with _open_reader(workspace) as reader:
        description = describe_rules(reader)
    if as_json:
        terminal_output.print_json(description)
    elif description["version"]:
        _print_description(description)
    else:
        typer.echo("The workspace has no rules.")


def warn_of_inactive_rules(reader: WorkspaceReader) -> None:
    for sentence in list_inactive_rules(reader):
        typer.echo(terminal_output.sanitize_text(sentence), err=True)


@contextmanager
def _open_reader(workspace: Path) -> Iterator[WorkspaceReader | None]:
    """Yield None if the workspace has no store yet."""
    directory = WorkspaceDirectory(workspace)
    directory.check_contents()
    if not directory.has_store:
        yield None
        return
    with WorkspaceReader.open(workspace) as reader:
        yield reader


def _read_update(file: Path, list_options: list[str]) -> RuleSetUpdate:
    options.require_files(file)
    lists: dict[str, list[str] | None] = {}
    for option in list_options:
        name, separator, path = option.partition("=")
        if not separator:
            name, path = Path(option).stem, option
        if path:
            options.require_files(Path(path))
        lists[name] = read_list_file(Path(path), name) if path else None
    return RuleSetUpdate.from_file(file, lists)


def _print_result(result: dict[str, Any]) -> None:
    terminal_output.print_heading(f"{result['name']} ({result['action']})")
    figures = [format_count(result["hits"], "hit")]
    if result["hits"] and result["providers"] is not None:
        figures.append(format_count(result["providers"], "provider"))
    if result["hits"] and result["net_paid"] is not None:
        figures.append(f"net paid {format_money(result['net_paid'])}")
    verdicts = format_verdicts(result) if result["hits"] else ""
    terminal_output.print_paragraph(f"{', '.join(figures)}. {verdicts}", "  ")
    if examples := result["examples"]:
        terminal_output.print_table(
            {key: [example[key] for example in examples] for key in ("id", "provider")},
            {"net paid": [format_money(example["net_paid"]) for example in examples]},
            [[example["reason"]] for example in examples],
        )


def _print_description(description: dict[str, Any]) -> None:
    rules = description["rules"]
    heading = f"Version {description['version']}: {format_count(len(rules), 'rule')}"
    terminal_output.print_heading(heading, first=True)
    for rule in rules:
        dates = {"from": rule["start_date"], "until": rule["end_date"]}
        period = "".join(f" {word} {day}" for word, day in dates.items() if day)
        text = f"{rule['name']}: {rule['action']}{period} when {rule['when']}"
        terminal_output.print_paragraph(text, "  - ")
        if rule["error"]:
            terminal_output.print_paragraph(f"Not running: {rule['error']}", "    ")
    if lists := description["lists"]:
        terminal_output.print_heading("Lists")
        terminal_output.print_fields({name: format_count(lists[name], "value") for name in lists})
    terminal_output.print_heading("Versions")
    terminal_output.print_fields(
        {
            str(entry["version"]): f"{entry['at']:%Y-%m-%d %H:%M} UTC, by {entry['actor']}: "
            + format_changes(entry["changes"])
            for entry in description["versions"]
        }
    )
