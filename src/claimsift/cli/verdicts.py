"""`claimsift verdicts`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from claimsift.cli import case_tables, options, terminal_output
from claimsift.cli.progress import announce_compilation, show_progress_bar
from claimsift.cli.rank import print_ranking
from claimsift.explanations.formatting import format_count
lazy from claimsift.queries.entity_ranking import load_ranking
lazy from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.rescoring.plans import count_awaiting_records
lazy from claimsift.workspace.verdict_import.import_reports import apply_outcomes, apply_verdicts
lazy from claimsift.workspace.verdict_import.outcome_files import read_outcomes
lazy from claimsift.workspace.verdict_import.verdict_files import read_verdicts
lazy from claimsift.workspace.writer import WorkspaceWriter


def import_verdicts(
    file: Annotated[Path, typer.Argument(help="A table with an id and a verdict in each row.")],
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    id_column: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="The column of ids.")
    ] = None,
    verdict_column: Annotated[
        str | None, typer.Option("--verdict", metavar="COLUMN", help="The column of verdicts.")
    ] = None,
    entity_column: Annotated[
        str | None,
        typer.Option(
            "--entity", metavar="COLUMN", help="Take outcomes of whole providers or members."
        ),
    ] = None,
    reviewer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who decided, if not you.")
    ] = None,
    source: options.SourceOption = None,
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
    top: options.TopOption = 5,
    as_json: options.JsonOption = False,
) -> None:
    """Learn from reviewers' verdicts and re-rank the open cases."""
    read_options = options.build_read_options(encoding, None, None, sheet)
    actor = reviewer or options.get_actor()
    with WorkspaceReader.open(workspace) as reader, WorkspaceWriter(workspace) as writer:
        if entity_column is not None:
            with announce_compilation():
                parsed = read_outcomes(
                    reader, file, read_options, entity_column, id_column, verdict_column
                )
                report = apply_outcomes(writer, entity_column, parsed, actor)
                ranking = load_ranking(reader, entity_column)
            if as_json:
                top_rows = ranking.describe_rows(slice(top)).to_dicts()
                terminal_output.print_json(report | {"top": top_rows})
                return
            _print_report(file, report)
            terminal_output.print_heading(f"Top of the ranking, of {len(ranking.rows):,}")
            print_ranking(ranking, top, "score")
            return
        with (
            announce_compilation(),
            show_progress_bar() as report_progress,
            writer.begin_transaction(),
        ):
            report_progress(f"Reading {file.name}", 0)
            verdict_file = read_verdicts(
                writer, file, read_options, id_column, verdict_column, source
            )
            report = apply_verdicts(writer, verdict_file, actor, report_progress)
        status, top_cases = reader.get_status(), case_tables.get_top_cases(reader, top)
        with reader.database.begin_read() as connection:
            awaiting_count, is_estimated = count_awaiting_records(connection)
        report |= {"awaiting_rescore": awaiting_count, "is_awaiting_estimated": is_estimated}
        claim_schema, findings = (
            reader.get_claim_schema(),
            case_tables.get_top_findings(reader, top),
        )
    if as_json:
        terminal_output.print_json(
            report | {"cases": status["cases"], "top": top_cases, "findings": findings}
        )
        return
    _print_report(file, report)
    case_tables.show_findings(findings)
    if top_cases:
        terminal_output.print_heading(f"Top open cases, of {status['cases']['open']:,}")
        case_tables.show_cases(top_cases, claim_schema, "priority")


def _print_report(file: Path, report: dict[str, Any]) -> None:
    verdict_counts = report["taken"]
    counts_text = ", ".join(
        f"{count:,} {verdict}" for verdict, count in sorted(verdict_counts.items())
    )
    fields = {
        "taken": counts_text or "no new verdicts; nothing has changed",
        "changed": report["changed"] and format_count(report["changed"], "earlier verdict"),
        "repeated": report["repeated"] and format_count(report["repeated"], "row"),
        "left blank": report["blank"] and format_count(report["blank"], "row"),
        "re-ranked": report["reranked"] and format_count(report["reranked"], "open case"),
    }
    if awaiting_count := report.get("awaiting_rescore"):
        count_text = "about " * report["is_awaiting_estimated"] + f"{awaiting_count:,}"
        fields["awaiting"] = f"{count_text} stored like the confirmed cases: run claimsift rescore"
    terminal_output.print_paragraph(file)
    terminal_output.print_fields({name: text for name, text in fields.items() if text})
    terminal_output.print_notes(file, report["notes"])
