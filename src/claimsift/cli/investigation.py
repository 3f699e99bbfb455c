"""`claimsift investigation`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from claimsift.cli import investigation_output, options, terminal_output
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count, format_money
lazy from claimsift.reports import packet
lazy from claimsift.workspace.investigations import changes, reports, samples, selection, sheets
lazy from claimsift.workspace.investigations.investigation import (
    Investigation,
    load_investigation,
    load_investigations,
)
lazy from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.writer import WorkspaceWriter

app = typer.Typer(
    help="From a confirmed scheme to an overpayment estimate and recovered money.",
    no_args_is_help=True,
)


def _build_option(metavar: str, help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_text)


NumberArgument = Annotated[int, typer.Argument(metavar="ID", help="From `investigation list`.")]
NameOption = Annotated[str | None, _build_option("TEXT", "Its name.")]
OwnerOption = Annotated[str | None, _build_option("NAME", "Who is responsible for it.")]
AllegationOption = Annotated[str | None, _build_option("TEXT", "What is alleged.")]
SchemeOption = Annotated[str | None, _build_option("LABEL", "The scheme, such as upcoding.")]


@app.command("create")
def create_investigation(
    finding: Annotated[str | None, _build_option("ID", "The lines behind a finding.")] = None,
    rule: Annotated[str | None, _build_option("NAME", "The lines that a rule hits.")] = None,
    like: Annotated[str | None, _build_option("ID", "The lines similar to a record.")] = None,
    provider: Annotated[list[str] | None, _build_option("ID", "A provider; repeatable.")] = None,
    code: Annotated[list[str] | None, _build_option("TEXT", "A procedure; repeatable.")] = None,
    since: Annotated[str | None, _build_option("DATE", "The first service date.")] = None,
    until: Annotated[str | None, _build_option("DATE", "The last service date.")] = None,
    where: Annotated[
        list[str] | None, _build_option("COLUMN=VALUE", "Any other filter; repeatable.")
    ] = None,
    name: NameOption = None,
    owner: OwnerOption = None,
    allegation: AllegationOption = None,
    scheme: SchemeOption = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """Freeze the paid claims of a finding, a rule, a similar case or a filter."""
    period = _parse_date(since, "--since"), _parse_date(until, "--until")
    claims = selection.ClaimSelection(
        finding, rule, like, provider or (), code or (), *period, _parse_filters(where or [])
    )
    with _open_writer(workspace) as writer:
        created = changes.create_investigation(
            writer,
            claims,
            options.get_actor(),
            name=name,
            owner=owner,
            allegation=allegation,
            scheme=scheme,
        )
    _print_investigation(workspace, created.number, as_json)


@app.command("list")
def list_investigations(
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """List the investigations, oldest first."""
    with WorkspaceReader.open(workspace) as reader:
        summaries = list(map(reports.summarize_investigation, load_investigations(reader)))
    if as_json:
        terminal_output.print_json(summaries)
    elif summaries:
        investigation_output.print_investigation_list(summaries)
    else:
        typer.echo("The workspace has no investigations.")


@app.command("show")
def show_investigation(
    number: NumberArgument,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """Show an investigation's frame, sample, estimate, recoveries and notes."""
    _print_investigation(workspace, number, as_json)


@app.command("update")
def update_investigation(
    number: NumberArgument,
    status: Annotated[
        Literal["open", "referred", "closed"] | None, typer.Option(help="Its status.")
    ] = None,
    name: NameOption = None,
    owner: OwnerOption = None,
    allegation: AllegationOption = None,
    scheme: SchemeOption = None,
    note: Annotated[str | None, _build_option("TEXT", "A note to add.")] = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """Change an investigation's status or details, or add a note."""
    with _open_writer(workspace) as writer:
        changes.update_investigation(
            writer,
            number,
            options.get_actor(),
            name=name,
            owner=owner,
            status=status,
            allegation=allegation,
            scheme=scheme,
            note=note,
        )
    _print_investigation(workspace, number, as_json)


@app.command("sample")
def draw_sample(
    number: NumberArgument,
    method: Annotated[
        Literal["simple", "stratified"], typer.Option(help="Stratified is by paid amount.")
    ] = "stratified",
    size: Annotated[int | None, _build_option("N", "Default: the suggested size.")] = None,
    precision: Annotated[
        str, _build_option("SHARE", "How far below the estimate its lower limit may be.")
    ] = "10%",
    error_rate: Annotated[
        str, _build_option("SHARE", "The share of claims that you expect to be overpaid.")
    ] = "50%",
    seed: Annotated[int | None, _build_option("N", "Default: a random seed.")] = None,
    suggest: Annotated[bool, typer.Option("--suggest", help="Only suggest a size.")] = False,
    redraw: Annotated[bool, typer.Option("--redraw", help="Replace an unreviewed one.")] = False,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """Draw a random sample of the claims, which anyone can draw again from its seed."""
    target = {
        "precision": options.parse_share(precision, "--precision"),
        "error_rate": options.parse_share(error_rate, "--error-rate"),
    }
    if suggest:
        with WorkspaceReader.open(workspace) as reader:
            _print_suggestion(load_investigation(reader, number), target, as_json)
        return
    with _open_writer(workspace) as writer:
        actor = options.get_actor()
        samples.draw_investigation_sample(
            writer, number, actor, method=method, size=size, seed=seed, redraw=redraw, **target
        )
    _print_investigation(workspace, number, as_json)


@app.command("sheet")
def write_sheet(
    number: NumberArgument,
    out: Annotated[Path, _build_option("FILE", "A new .xlsx or .csv file.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
) -> None:
    """Write the sample as a spreadsheet for its reviewers."""
    with WorkspaceReader.open(workspace) as reader:
        row_count = sheets.write_sample_sheet(reader, number, out, options.get_actor())
    if out != Path("-"):
        terminal_output.print_paragraph(
            f"Wrote {format_count(row_count, 'claim')} to {out}. Fill in verdict and overpayment."
        )


@app.command("review")
def import_reviews(
    number: NumberArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The filled-in sheet.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
) -> None:
    """Take the verdicts and overpayments of sampled claims from a spreadsheet."""
    options.require_files(file)
    read_options = options.build_read_options(encoding, None, None, sheet)
    with _open_writer(workspace) as writer:
        result = sheets.import_sample_sheet(writer, number, file, read_options, options.get_actor())
    terminal_output.print_paragraph(result.format_message())
    typer.echo()
    _print_investigation(workspace, number, as_json=False)


@app.command("estimate")
def show_estimate(
    number: NumberArgument,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """Estimate the total overpayment from a finished sample, with its 90% lower limit."""
    with WorkspaceReader.open(workspace) as reader:
        estimate = reports.report_estimate(reader, load_investigation(reader, number))
    if as_json:
        terminal_output.print_json(estimate)
    else:
        terminal_output.print_heading(f"Overpayment in investigation {number}", first=True)
        terminal_output.print_fields(investigation_output.format_estimate(estimate))
        investigation_output.print_caveats(estimate["caveats"])


@app.command("export")
def export_packet(
    number: NumberArgument,
    out: Annotated[
        Path | None, _build_option("PATH", "A directory (default: this one), a .html or a .zip.")
    ] = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
) -> None:
    """Write the packet: a printable report, and a workbook with the frame and the sample."""
    with WorkspaceReader.open(workspace) as reader:
        paths = packet.export_packet(reader, number, out, options.get_actor())
    terminal_output.print_paragraph(f"Wrote {' and '.join(map(str, paths))}.")


@app.command("recover")
def record_recovery(
    number: NumberArgument,
    amount: Annotated[str, typer.Argument(metavar="AMOUNT", help="The money received.")],
    day: Annotated[str | None, _build_option("DATE", "Default: today.", "--date")] = None,
    note: Annotated[str | None, _build_option("TEXT", "Such as a check's number.")] = None,
    correct: Annotated[
        int | None, _build_option("N", "Replace this recovery. An AMOUNT of 0 withdraws it.")
    ] = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    as_json: options.JsonOption = False,
) -> None:
    """Record money recovered, or correct such a record."""
    with _open_writer(workspace) as writer:
        changes.record_recovery(
            writer,
            number,
            changes.parse_amount(amount, "amount"),
            options.get_actor(),
            recovered_on=_parse_date(day, "--date"),
            note=note,
            corrected_number=correct,
        )
    _print_investigation(workspace, number, as_json)


@contextmanager
def _open_writer(directory: Path) -> Iterator[WorkspaceWriter]:
    # The reader raises if there is no workspace, whereas the writer would create one.
    with WorkspaceReader.open(directory), WorkspaceWriter(directory) as writer:
        yield writer


def _print_investigation(directory: Path, number: int, as_json: bool) -> None:
    with WorkspaceReader.open(directory) as reader:
        report = reports.describe_investigation(reader, load_investigation(reader, number))
    if as_json:
        terminal_output.print_json(report)
    else:
        investigation_output.print_investigation(report, directory)


def _print_suggestion(
    investigation: Investigation, target: dict[str, float], as_json: bool
) -> None:
    sizes = reports.suggest_sample_sizes(investigation, **target)
    if as_json:
        terminal_output.print_json(sizes)
        return
    terminal_output.print_paragraph(
        f"The frame has {format_count(len(investigation.frame), 'claim')}, with "
        f"{format_money(investigation.paid_amount)} paid. If {target['error_rate']:.0%} of them "
        f"are overpaid, a lower limit within {target['precision']:.1%} of the estimate needs:"
    )
    terminal_output.print_fields({m: format_count(size, "claim") for m, size in sizes.items()})


def _parse_date(text: str | None, option: str) -> date | None:
    return None if text is None else selection.parse_iso_date(text, f"option {option}")


def _parse_filters(assignments: list[str]) -> dict[str, list[str]]:
    values_by_column = defaultdict(list)
    for assignment in assignments:
        column, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"--where takes COLUMN=VALUE, not {assignment!r}.")
        values_by_column[column].append(value)
    return values_by_column
