"""`claimsift scan`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import case_tables, options, terminal_output
from claimsift.cli.progress import announce_compilation, show_progress_bar
from claimsift.cli.refit import show_unscored_columns
from claimsift.cli.rules import warn_of_inactive_rules
from claimsift.explanations.formatting import format_count, format_fraction
lazy from claimsift.io.batching import BatchReader
lazy from claimsift.schema.claim_schema import SMALL_SAMPLE_ROWS
lazy from claimsift.workspace.removal import retention
lazy from claimsift.workspace.scan import FileReport, ScanOptions, scan_files
lazy from claimsift.workspace.writer import WorkspaceWriter


class RuleOption(StrEnum):
    BUDGET = "budget"
    LEARNER = "learner"


def run_scan(
    files: Annotated[
        list[Path], typer.Argument(help="CSV, Parquet, xlsx, JSON Lines, X12 or FHIR files.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write every row with its score, flag and reasons."),
    ] = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    budget: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="The share to flag, as 0.02 or 2%. It is remembered."),
    ] = None,
    min_amount: Annotated[
        float | None,
        typer.Option(metavar="AMOUNT", help="Flag nothing smaller; 0 for none. It is remembered."),
    ] = None,
    join_key: options.JoinKeyOption = None,
    rule: Annotated[
        RuleOption,
        typer.Option(help="Flag within the budget, or where the mature learner says so."),
    ] = RuleOption.BUDGET,
    join: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Add members' or providers' columns. It is remembered."),
    ] = None,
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
    top: options.TopOption = 10,
    as_json: options.JsonOption = False,
) -> None:
    """Score files, store the cases and print the top ones."""
    options.require_files(*files, *(join or ()), roles)
    role_overrides = options.parse_role_overrides(ids, time, entity, label, ignore)
    budget_fraction = None if budget is None else options.parse_budget(budget)
    read_options = options.build_read_options(encoding, dates, decimal, sheet, read_as, missing)
    # Overlap reading with the remaining lazy imports, which take as long as a million rows.
    with BatchReader(files[0], read_options, None).prefetch_first_batch() as prefetched_reader:
        scan_options = ScanOptions(
            files,
            options.get_actor(),
            out,
            join or (),
            role_overrides,
            roles,
            budget_fraction,
            rule.value,
            read_options,
            prefetched_reader=prefetched_reader,
            join_keys=join_key or (),
            source_name=source,
            accept_corrections=accept_corrections,
            fields=options.parse_field_overrides(field),
            min_amount=min_amount,
        )
        scan_and_report(scan_options, workspace, database, top, as_json)


def scan_and_report(
    scan_options: ScanOptions,
    directory: Path,
    database_url: str | None,
    case_limit: int,
    as_json: bool,
) -> None:
    """Scan into the workspace at `directory`, then print a summary and the top cases."""
    with WorkspaceWriter(directory, database_url) as workspace:
        is_first_fit, first_number = workspace.roles is None, workspace.next_number
        previous_roles = workspace.roles and workspace.roles.by_column
        with announce_compilation(), show_progress_bar() as report_progress:
            reports = scan_files(workspace, scan_options, report_progress)
            retention.delete_expired(workspace, scan_options.actor)
        status, claim_schema = workspace.reader.get_status(), workspace.reader.get_claim_schema()
        scored_count = sum(report.new_count + report.correction_count for report in reports)
        warn_of_inactive_rules(workspace.reader)
        top_cases = case_tables.get_top_cases(
            workspace.reader, case_limit, first_number if scored_count else 0
        )
        findings = case_tables.get_top_findings(workspace.reader, case_limit)
    if as_json:
        files = [report.to_json_object() for report in reports]
        terminal_output.print_json(
            {
                "files": files,
                "out": scan_options.output_path,
                "top": top_cases,
                "findings": findings,
                "status": status,
            }
        )
        return
    is_role_change = status["roles"] != previous_roles
    if is_role_change:
        terminal_output.print_heading(
            f"Column roles, saved in {workspace.directory.roles_path}", first=True
        )
        case_tables.show_roles(status["roles"])
        case_tables.show_fields(claim_schema.describe_fields())
    for index, report in enumerate(reports):
        terminal_output.print_heading(str(report.file), first=not (is_role_change or index))
        terminal_output.print_fields(
            _format_summary(
                report, status["budget"] if scan_options.rule == RuleOption.BUDGET else None
            )
            | case_tables.describe_min_amount(status)
        )
        terminal_output.print_notes(report.file, report.notes)
    if is_first_fit and reports[0].row_count < SMALL_SAMPLE_ROWS:
        typer.echo()
        terminal_output.print_paragraph(
            "These were few records to choose roles and peer groups from. The workspace will "
            "refit itself as more arrive."
        )
    show_unscored_columns(status["unscored_columns"])
    groups = status["detector"]["absorbed_groups"]
    case_tables.show_absorbed_groups(
        [group for group in groups if scored_count and group["at"] >= first_number]
    )
    case_tables.show_findings(findings)
    if top_cases:
        case_kind = "new" if scored_count and not is_first_fit else "open"
        terminal_output.print_heading(
            f"Top {case_kind} cases ({status['cases']['open']:,} open in all)"
        )
        case_tables.show_cases(
            top_cases,
            claim_schema,
            "priority" if case_kind == "open" and not is_first_fit else "score",
        )
    if scan_options.output_path is not None:
        typer.echo()
        rows = format_count(sum(report.row_count for report in reports), "scored row")
        terminal_output.print_paragraph(f"Wrote {rows} to {scan_options.output_path}.")
    steps = [
        (["serve"], "review the cases in a browser"),
        (["export", "cases.xlsx"], "the cases, with a verdict column"),
        (["verdicts", "cases.xlsx"], "learn from the verdicts typed there"),
    ]
    if ranked_column := claim_schema.provider or claim_schema.member:
        steps.append((["rank", ranked_column], "who stands out"))
    terminal_output.print_next_steps(directory, steps)


def _format_summary(report: FileReport, budget: float | None) -> dict[str, str]:
    records = f"{report.row_count:,}"
    if report.repeat_count == report.row_count:
        records += ", all scanned before"
        records += "" if report.lookup_replacements else ": nothing has changed"
    elif report.new_count < report.row_count:
        corrections = format_count(report.correction_count, "correction")
        records += f": {report.new_count:,} new, {corrections}, {report.repeat_count:,} seen before"
    rate = format_fraction(report.flag_count / report.row_count)
    rule = "by the learner" if budget is None else f"with a budget of {format_fraction(budget)}"
    fields = {"records": records, "flagged": f"{report.flag_count:,} ({rate}, {rule})"}
    fields |= case_tables.describe_rule_hits(report.hits.summarize_counts())
    if report.lookup_replacements:
        fields["joined"] = "; ".join(
            f"{table.name} ({format_count(table.row_count, 'row')}) replaced "
            f"{table.previous_name} ({format_count(table.previous_row_count, 'row')})"
            for table in report.lookup_replacements
        )
    return fields
