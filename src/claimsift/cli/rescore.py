"""`claimsift rescore`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import case_tables, options, terminal_output
from claimsift.cli.progress import announce_compilation
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count, format_money
lazy from claimsift.store import cases, schema
lazy from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.rescoring.case_updates import RescoreReport
lazy from claimsift.workspace.rescoring.similar_records import find_similar_records
lazy from claimsift.workspace.writer import WorkspaceWriter


def run_rescore(
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    like: Annotated[
        str | None, typer.Option(metavar="ID", help="List the records similar to this one.")
    ] = None,
    should_open: Annotated[
        bool, typer.Option("--open", help="With --like, also open cases on those records.")
    ] = False,
    top: options.TopOption = 10,
    as_json: options.JsonOption = False,
) -> None:
    """Open cases on stored records that are like the confirmed ones."""
    if like is not None:
        return _show_similar_records(workspace, like, should_open, top, as_json)
    if should_open:
        raise InputError("--open needs --like ID. Without either, rescore opens its cases anyway.")
    with WorkspaceReader.open(workspace) as reader:
        with WorkspaceWriter(workspace) as writer, announce_compilation():
            report = writer.rescore_records(options.get_actor())
        case_counts, claim_schema = reader.get_status()["cases"], reader.get_claim_schema()
        is_rescored = schema.cases.c.origin == cases.CaseOrigin.RESCORE
        top_cases = case_tables.get_top_cases(reader, top, 0, is_rescored)
    if as_json:
        return terminal_output.print_json(
            report.to_dict() | {"cases": case_counts, "top": top_cases}
        )
    terminal_output.print_fields(_describe_report(report))
    if top_cases:
        terminal_output.print_heading("Top open cases from rescoring")
        case_tables.show_cases(top_cases, claim_schema, "priority")
    elif not case_counts["anomalous"]:
        terminal_output.print_paragraph("No case is confirmed yet: see claimsift verdicts --help.")
    return None


def _show_similar_records(
    workspace: Path, record_id: str, should_open: bool, top: int, as_json: bool
) -> None:
    with WorkspaceReader.open(workspace) as reader, announce_compilation(), ExitStack() as stack:
        writer = stack.enter_context(WorkspaceWriter(workspace)) if should_open else None
        similar = find_similar_records(reader, record_id)
        plan = similar.plan.with_actor(options.get_actor())
        report = writer.apply_rescore(plan) if writer else None
    if as_json:
        return terminal_output.print_json(similar.to_dict() | (report.to_dict() if report else {}))
    fields = {"in common": similar.description, "records": f"{len(similar.lines):,}"}
    if similar.total_paid is not None:
        fields["net paid"] = format_money(similar.total_paid)
    if report:
        fields |= _describe_report(report)
    elif similar.plan.new_cases:
        fields["not cases"] = f"{len(similar.plan.new_cases):,}; add --open to open them"
    terminal_output.print_fields(fields)
    if len(lines := similar.lines.sort("net_paid", descending=True, nulls_last=True).head(top)):
        terminal_output.print_heading(f"{len(lines):,} of {len(similar.lines):,} (--json has all)")
        amounts = {"net paid": list(map(format_money, lines["net_paid"]))}
        terminal_output.print_table(
            {"record": lines["id"].to_list()},
            {} if similar.total_paid is None else amounts,
            [[] for _ in lines["id"]],
        )
    return None


def _describe_report(report: RescoreReport) -> dict[str, str]:
    fields = {"opened": format_count(len(report.opened_ids), "case")}
    if report.opened_amount:
        fields["net paid on them"] = format_money(report.opened_amount)
    if report.closed_count:
        fields["closed"] = f"{format_count(report.closed_count, 'case')} that no longer match"
    return fields
