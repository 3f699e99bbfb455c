"""`claimsift backfill`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import case_tables, options, terminal_output
from claimsift.cli.progress import announce_compilation, show_progress_bar
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count, format_fraction
lazy from claimsift.backfill import job
lazy from claimsift.backfill.dask_runner import open_dask_runner
lazy from claimsift.backfill.locations import parse_location
lazy from claimsift.workspace.scan import ScanOptions

_MAX_DISPLAYED_NOTES = 20


def backfill_directory(
    input_directory: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A directory or s3:// URL of input files."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A directory or s3:// URL for the scored rows.")
    ],
    cluster: Annotated[
        str | None,
        typer.Option(metavar="local|ADDRESS", help="Run on Dask: here, or on that scheduler."),
    ] = None,
    learn: Annotated[
        bool, typer.Option("--learn", help="Store the records and cases, and learn from them.")
    ] = False,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    budget: Annotated[
        str | None, typer.Option(metavar="SHARE", help="The share to flag, as 0.02 or 2%.")
    ] = None,
    join: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Add members' or providers' columns.")
    ] = None,
    join_key: options.JoinKeyOption = None,
    source: options.SourceOption = None,
    accept_corrections: options.AcceptCorrectionsOption = False,
    ids: options.IdOption = None,
    time: options.TimeOption = None,
    entity: options.EntityOption = None,
    label: options.LabelOption = None,
    ignore: options.IgnoreOption = None,
    field: options.FieldOption = None,
    roles: options.RolesOption = None,
    encoding: options.EncodingOption = None,
    dates: options.DatesOption = None,
    decimal: options.DecimalOption = None,
    sheet: options.SheetOption = None,
    read_as: options.ReadAsOption = None,
    missing: options.MissingOption = None,
    database: options.DatabaseOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Score years of records in many files, in one process or on a cluster."""
    options.require_files(*(join or ()), roles)
    if database and not learn:
        raise InputError("--database is for a workspace that is written to. Add --learn.")
    scan = ScanOptions(
        [input_directory],
        options.get_actor(),
        out,
        join or (),
        options.parse_role_overrides(ids, time, entity, label, ignore),
        roles,
        None if budget is None else options.parse_budget(budget),
        read_options=options.build_read_options(encoding, dates, decimal, sheet, read_as, missing),
        join_keys=join_key or (),
        source_name=source,
        accept_corrections=accept_corrections,
        fields=options.parse_field_overrides(field),
    )
    input_location, output_location = parse_location(input_directory), parse_location(out)
    runner = None
    if cluster is not None:
        runner = open_dask_runner(cluster, [input_location, output_location])
    with announce_compilation(), show_progress_bar() as progress:
        report = job.run_backfill(
            job.BackfillOptions(scan, workspace, database, learn), runner, progress
        )
    if as_json:
        terminal_output.print_json(
            {
                "files": report.file_count,
                "rows": report.row_count,
                "flagged": report.flagged_count,
                "budget": report.budget,
                "unadapted_rate": report.unadapted_rate,
                "fitted": report.fitted_count,
                "held": report.previously_stored_count,
                "stored": report.stored_count,
                "resumed": report.resumed_task_count,
                "roles": report.roles,
                "notes": report.notes,
                "out": str(output_location),
            }
        )
        return
    if report.fitted_count:
        terminal_output.print_heading("Column roles", first=True)
        case_tables.show_roles(report.roles)
    terminal_output.print_heading(str(input_location), first=not report.fitted_count)
    terminal_output.print_fields(_build_summary(report, learn))
    terminal_output.print_notes(
        input_directory.resolve(), _group_notes(report.notes, str(input_location.resolve()))
    )
    typer.echo()
    scored_rows = format_count(report.row_count, "scored row")
    terminal_output.print_paragraph(f"Wrote {scored_rows} to {output_location}.")
    if learn:
        steps = [
            (["serve"], "review the cases"),
            (["export", "cases.xlsx"], "the cases as a table"),
        ]
        terminal_output.print_next_steps(workspace, steps)


def _build_summary(report: job.BackfillReport, learn: bool) -> dict[str, str]:
    records = f"{report.row_count:,} in {format_count(report.file_count, 'file')}"
    if report.previously_stored_count:
        records += f"; the workspace already had the answers for {report.previously_stored_count:,}"
    flag_rate = format_fraction(report.flagged_count / report.row_count)
    budget = format_fraction(report.budget)
    summary = {
        "records": records,
        "flagged": f"{report.flagged_count:,} ({flag_rate}, with a budget of {budget})",
        "detector": "the workspace's",
        "workspace": format_count(report.stored_count, "record") + " stored and learned"
        if learn
        else "unchanged; --learn stores the records and cases",
    }
    if report.fitted_count:
        summary["detector"] = (
            f"fitted on the earliest {format_count(report.fitted_count, 'record')}"
        )
    if report.unadapted_rate is not None:
        summary["detector"] += (
            ", then adapted to a sample of all the files, of which it would have flagged "
            f"{format_fraction(report.unadapted_rate)}"
        )
    if report.resumed_task_count:
        tasks = format_count(report.resumed_task_count, "task")
        summary["resumed"] = f"after {tasks} of an earlier run"
    return summary


def _group_notes(notes: list[str], input_directory: str) -> list[str]:
    """Merge notes that differ only in their file, and truncate the list."""
    prefix = f"{input_directory}{os.sep}"
    locations_by_text: dict[str, list[str]] = {}
    for note in notes:
        location, _, text = note.removeprefix(prefix).partition(": ")
        locations_by_text.setdefault(text, []).append(location)
    grouped_notes = [
        f"{first} and {len(others):,} more: {text}" if others else f"{first}: {text}"
        for text, (first, *others) in locations_by_text.items()
    ]
    if len(grouped_notes) > _MAX_DISPLAYED_NOTES:
        omitted_count = len(grouped_notes) - _MAX_DISPLAYED_NOTES
        grouped_notes[_MAX_DISPLAYED_NOTES:] = [
            f"{omitted_count:,} more notes, which --json lists."
        ]
    return grouped_notes
