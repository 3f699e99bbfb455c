"""`claimsift refit`."""

from pathlib import Path
from typing import Annotated

import typer
lazy from sqlalchemy import Connection

from claimsift.cli import case_tables, options, terminal_output
from claimsift.cli.erase import YesOption
from claimsift.cli.progress import announce_compilation, show_progress_bar
from claimsift.cli.rules import warn_of_inactive_rules
from claimsift.explanations.formatting import format_count
lazy from claimsift.io.lookup_files import read_lookup_tables
lazy from claimsift.schema.format_resolution import ParseOptions
lazy from claimsift.store import cases
lazy from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.refit import RefitResult, refit_workspace
lazy from claimsift.workspace.role_file import read_role_changes
lazy from claimsift.workspace.writer import WorkspaceWriter


def run_refit(
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    join: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Add members' or providers' columns to every record."),
    ] = None,
    join_key: options.JoinKeyOption = None,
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
    yes: YesOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Rebuild the detector from the stored records. Verdicts, notes and tokens are kept."""
    options.require_files(*(join or ()), roles)
    role_overrides = options.parse_role_overrides(ids, time, entity, label, ignore)
    field_overrides = options.parse_field_overrides(field)
    read_options = options.build_read_options(encoding, dates, decimal, sheet)
    # Raises on a missing or empty workspace, which `WorkspaceWriter` would create.
    with WorkspaceReader.open(workspace) as reader:
        previous_fields = reader.get_claim_schema().describe_fields()
    with WorkspaceWriter(workspace, require_model=False) as writer:
        changes = read_role_changes(writer.directory, writer.reader.get_roles(), roles)
        with writer.begin_transaction() as connection:
            old_open_numbers = _get_open_numbers(connection)
            with announce_compilation(), show_progress_bar() as report_progress:
                result = refit_workspace(
                    writer,
                    options.get_actor(),
                    role_overrides=changes.roles | role_overrides,
                    formats=changes.formats,
                    fields=changes.fields | field_overrides,
                    claim_totals=changes.claim_totals,
                    joins=read_lookup_tables(join or (), read_options, join_key or ()),
                    add_columns=True,
                    parse_options=ParseOptions(read_options.dates, read_options.decimal),
                    progress=report_progress,
                )
            closed_count = len(old_open_numbers - _get_open_numbers(connection))
            if not yes:
                _confirm_losses(closed_count, result.is_learner_discarded)
        fields = writer.reader.get_claim_schema().describe_fields() if result.record_count else {}
        warn_of_inactive_rules(writer.reader)
    if as_json:
        terminal_output.print_json(
            {
                "records": result.record_count,
                "open_cases": result.open_case_count,
                "closed_cases": closed_count,
                "reviewed_cases": result.reviewed_case_count,
                "changed_roles": result.changed_roles,
                "fields": fields,
                "learner_discarded": result.is_learner_discarded,
            }
        )
    else:
        _print_result(result, closed_count, workspace)
        if fields != previous_fields:
            case_tables.show_fields(fields)


def show_unscored_columns(names: list[str]) -> None:
    if names:
        terminal_output.print_heading("Columns that are not scored")
        terminal_output.print_paragraph(
            f"{', '.join(names)}: stored, but new since the detector was fitted. "
            "`claimsift refit` adds them, or with --ignore stops this message.",
            "  ",
        )


def _get_open_numbers(connection: Connection) -> set[int]:
    return set(cases.get_case_summaries(connection, cases.OPEN)["record_number"])


def _confirm_losses(closed_count: int, is_learner_discarded: bool) -> None:
    """Prompt if the uncommitted refit deletes anything. Declining raises, which rolls it back."""
    losses = []
    if closed_count:
        closed_cases = format_count(closed_count, "open case")
        losses.append(f"closes {closed_cases} that the new detector does not flag")
    if is_learner_discarded:
        losses.append("discards the learner that `claimsift train` made")
    if losses:
        prompt = f"This refit {' and '.join(losses)}.\nThis cannot be undone. Go on?"
        typer.confirm(prompt, abort=True, err=True)


def _print_result(result: RefitResult, closed_count: int, workspace: Path) -> None:
    if not result.record_count:
        terminal_output.print_paragraph("No record is stored. The next scan is a first fit.")
        return
    records = format_count(result.record_count, "record")
    changes = ", ".join(f"{name} is {role}" for name, role in result.changed_roles.items())
    terminal_output.print_paragraph(f"Rebuilt the detector from {records}")
    terminal_output.print_fields(
        {
            "roles": changes or "unchanged",
            "cases": f"{result.open_case_count:,} open; {closed_count:,} closed; "
            f"{result.reviewed_case_count:,} reviewed, kept with their verdicts",
        }
    )
    if result.is_learner_discarded:
        terminal_output.print_paragraph(
            "The trained learner was discarded, because it used the old detector's signals. "
            "--rule learner needs it to be trained again."
        )
        terminal_output.print_next_steps(workspace, [(["train"], "train the learner again")])
