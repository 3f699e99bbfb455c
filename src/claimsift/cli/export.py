"""`claimsift export`."""

from datetime import datetime
from typing import Annotated, Any, Literal

import typer

from claimsift.cli import terminal_output
from claimsift.cli.options import DEFAULT_WORKSPACE, JsonOption, WorkspaceOption, get_actor
from claimsift.cli.progress import show_progress_bar
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count
lazy from claimsift.queries.case_queue import CaseFilter, list_all_matches
lazy from claimsift.queries.read_model_cache import ReadModelCache
lazy from claimsift.store.cases import list_queued_subjects
lazy from claimsift.workspace.export import export_table
lazy from claimsift.workspace.finding_cases import find_finding
lazy from claimsift.workspace.investigations.line_verdicts import load_sampled_numbers
lazy from claimsift.workspace.reader import WorkspaceReader


def _build_date_option(help_text: str) -> Any:
    return typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=help_text)


def export_cases(
    file: Annotated[
        str, typer.Argument(help="A CSV, Parquet, xlsx or JSON Lines file; - for CSV on stdout.")
    ],
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    all_records: Annotated[
        bool, typer.Option("--all", help="Every record, not only the cases.")
    ] = False,
    verdict: Annotated[
        Literal["open", "anomalous", "normal", "unsure", "any"],
        typer.Option(help="Only the cases in this state."),
    ] = "any",
    order: Annotated[
        Literal["priority", "expected_loss", "amount", "received"],
        typer.Option(help="The order of the cases."),
    ] = "priority",
    search: Annotated[
        str, typer.Option(metavar="TEXT", help="Only the cases that the queue's search finds.")
    ] = "",
    signal: Annotated[
        str,
        typer.Option(metavar="NAME", help="Only the cases with such a reason, such as duplicate."),
    ] = "",
    min_amount: Annotated[
        float | None, typer.Option(metavar="AMOUNT", help="Only the cases of this size or more.")
    ] = None,
    since: Annotated[datetime | None, _build_date_option("The first date to include.")] = None,
    until: Annotated[datetime | None, _build_date_option("The last date to include.")] = None,
    column: Annotated[
        str, typer.Option(metavar="NAME", help="A member or provider column, for --value.")
    ] = "",
    value: Annotated[
        str, typer.Option(metavar="TEXT", help="Only the cases of this member or provider.")
    ] = "",
    rule: Annotated[
        str, typer.Option(metavar="NAME", help="Only the cases that this rule hits or suppresses.")
    ] = "",
    finding: Annotated[
        str | None, typer.Option(metavar="ID", help="The lines behind this finding, not the cases.")
    ] = None,
    investigation: Annotated[
        int | None, typer.Option(metavar="ID", help="The lines of its sample, not the cases.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the cases as a table, most urgent first."""
    if as_json and file == "-":
        raise InputError("Standard output cannot carry both the table and --json.")
    if bool(column) != bool(value):
        raise InputError("--column and --value select a member or provider together. Give both.")
    # `CaseFilter` imports Numba, which an unfiltered export does not need.
    is_filtered = (verdict, order, min_amount) != ("any", "priority", None) or any(
        (search.strip(), signal, since, until, column, rule)
    )
    if all_records and is_filtered:
        raise InputError("--all writes every record, so it takes no filter or order.")
    if sum((finding is not None, investigation is not None, all_records or is_filtered)) > 1:
        option = "--investigation" if finding is None else "--finding"
        raise InputError(
            f"{option} writes all the lines behind it, so it takes no other selection."
        )
    with WorkspaceReader.open(workspace) as reader, show_progress_bar() as report_progress:
        numbers = None
        if finding is not None:
            if (stored := find_finding(reader, finding)) is None:
                raise InputError(f"No finding has the id {finding!r}.")
            all_records, numbers = True, stored.finding.record_numbers.tolist()
        elif investigation is not None:
            all_records, numbers = True, load_sampled_numbers(reader, investigation)
        elif is_filtered:
            filters = CaseFilter(
                state="all" if verdict == "any" else verdict,
                order="score" if order == "priority" else order,
                search=search.strip(),
                family=signal,
                min_amount=min_amount,
                since=since.date() if since else None,
                until=until.date() if until else None,
                entity_column=column,
                entity_value=value,
                rule=rule,
            )
            numbers = list_all_matches(reader, ReadModelCache(reader).get_snapshot(), filters)
        elif not all_records:
            with reader.database.begin_read() as connection:
                numbers = list_queued_subjects(connection)
        row_count = export_table(reader, file, all_records, get_actor(), report_progress, numbers)
    if as_json:
        terminal_output.print_json({"file": file, "rows": row_count})
    elif file != "-":
        description = format_count(row_count, "record")
        if numbers is not None and not all_records:
            description = format_count(len(numbers), "case")
            if row_count > len(numbers):
                description += f" and {format_count(row_count - len(numbers), 'line')} of rule hits"
        terminal_output.print_paragraph(f"Wrote {description} to {file}.")
