"""`claimsift evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.progress import announce_compilation, show_progress_bar
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_fraction
lazy from claimsift.evaluation.backtest import evaluate_records
lazy from claimsift.evaluation.report import RANKER_TITLES, render_report, summarize_evaluation
lazy from claimsift.io.input_file import ReadOptions
lazy from claimsift.io.lookup_files import read_lookup_tables
lazy from claimsift.io.read import read_batches
lazy from claimsift.records.records import Records
lazy from claimsift.schema.roles import Role

LabelValues = list[str] | None


def run_evaluation(
    file: Annotated[Path, typer.Argument(help="Past records with their outcomes.")],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column with the outcome.")],
    anomalous: Annotated[
        LabelValues, typer.Option(metavar="VALUE", help="A label that means anomalous; repeatable.")
    ] = None,
    normal: Annotated[
        LabelValues, typer.Option(metavar="VALUE", help="A label that means normal; repeatable.")
    ] = None,
    budget: Annotated[
        str, typer.Option(metavar="SHARE", help="The share to review, as 0.02 or 2%.")
    ] = "2%",
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML report.")] = Path(
        "claimsift-evaluation.html"
    ),
    join: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Add members' or providers' columns.")
    ] = None,
    join_key: options.JoinKeyOption = None,
    ids: options.IdOption = None,
    time: options.TimeOption = None,
    entity: options.EntityOption = None,
    ignore: options.IgnoreOption = None,
    field: options.FieldOption = None,
    encoding: options.EncodingOption = None,
    dates: options.DatesOption = None,
    decimal: options.DecimalOption = None,
    sheet: options.SheetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Replay the review loop on a labelled file and report finds per review."""
    if not label:
        raise InputError("--label needs the name of the column with the outcome.")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so --out must end in .html, unlike {out}.")
    if not out.parent.is_dir():
        raise InputError(f"There is no folder {out.parent} for the report.")
    budget_fraction = options.parse_budget(budget)
    read_options = options.build_read_options(encoding, dates, decimal, sheet)
    with announce_compilation(), show_progress_bar() as report_progress:
        report_progress("Reading", 0)
        records, notes = _read_records(
            file,
            join or (),
            join_key or (),
            options.parse_role_overrides(ids, time, entity, label, ignore),
            options.parse_field_overrides(field),
            read_options,
        )
        evaluation = evaluate_records(
            records,
            anomalous or (),
            normal or (),
            budget_fraction,
            lambda fraction: report_progress("Replaying", fraction),
        )
    out.write_text(
        render_report(evaluation, terminal_output.sanitize_text(file.name)), encoding="utf-8"
    )
    summary = summarize_evaluation(evaluation) | {"notes": notes, "report": out}
    if as_json:
        terminal_output.print_json(summary)
    else:
        _print_summary(file, summary)


def _read_records(
    file: Path,
    lookup_paths: Sequence[Path],
    join_keys: Sequence[str],
    roles: Mapping[str, Role],
    fields: Mapping[str, list[str]],
    read_options: ReadOptions,
) -> tuple[Records, list[str]]:
    lookup_tables = read_lookup_tables(lookup_paths, read_options, join_keys)
    batches = list(
        read_batches(file, roles=roles, options=read_options, joins=lookup_tables, fields=fields)
    )
    notes = [note for batch in batches for note in batch.notes]
    return Records.concat([batch.records for batch in batches]), notes


def _print_summary(file: Path, summary: dict[str, Any]) -> None:
    time_column, batch_count = summary["time_column"], len(summary["reviews_by_batch"])
    ordering = f"in order of {time_column}" if time_column else "shuffled"
    fields = {
        "records": f"{summary['records']:,}, {ordering}; "
        f"the first {summary['history']:,} as unlabelled history"
    }
    for label_class, values in summary["label_values"].items():
        if values:
            fields[label_class] = ", ".join(
                f"{text or 'empty'} ({count:,})" for text, count in values.items()
            )
    fields["reviews"] = (
        f"{summary['reviews']:,} in {batch_count} batch{'es' * (batch_count > 1)}, the top "
        f"{format_fraction(summary['budget'])} of the labelled records in each"
    )
    if summary["notes"]:
        fields["notes"] = " ".join(summary["notes"])
    terminal_output.print_heading(str(file), first=True)
    terminal_output.print_fields(fields)
    terminal_output.print_heading("Finds per review")
    terminal_output.print_fields(
        {
            RANKER_TITLES[name]: f"{ranker['finds_per_review']:.3f}  {ranker['finds']:,.0f} of "
            f"{summary['possible_finds']:,} possible finds, a yield of {ranker['yield']:.2f}"
            for name, ranker in summary["rankers"].items()
        }
    )
    typer.echo()
    terminal_output.print_paragraph(f"Wrote the report, with its plots, to {summary['report']}.")
