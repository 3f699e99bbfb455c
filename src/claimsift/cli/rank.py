"""`claimsift rank`."""

from typing import Annotated, Literal

import typer

from claimsift.cli import terminal_output
from claimsift.cli.options import DEFAULT_WORKSPACE, JsonOption, TopOption, WorkspaceOption
from claimsift.explanations.formatting import format_money
lazy from claimsift.queries import entity_ranking
lazy from claimsift.workspace.reader import WorkspaceReader

_MAX_SENTENCES = 3


def show_ranking(
    column: Annotated[str, typer.Argument(help="The column of providers, members or the like.")],
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    by: Annotated[
        Literal["score", "excess", "cases"],
        typer.Option(help="Order by all the evidence, by excess amount, or by the rate of cases."),
    ] = "score",
    top: TopOption = 10,
    as_json: JsonOption = False,
) -> None:
    """Rank providers or members by evidence rather than by size."""
    with WorkspaceReader.open(workspace) as reader:
        ranking = entity_ranking.load_ranking(reader, column, by)
        if as_json:
            terminal_output.print_json(ranking.describe_rows(slice(top)).to_dicts())
        else:
            print_ranking(ranking, top, by)


def print_ranking(full_ranking: entity_ranking.EntityRanking, top: int, by: str) -> None:
    column, ranking = full_ranking.column, full_ranking.describe_rows(slice(top))
    if ranking.is_empty():
        terminal_output.print_paragraph(
            f"No {column} has a case that is open, unsure or confirmed."
        )
        return
    has_profiles = full_ranking.outcome_fit is not None
    metric_columns = {}
    if has_profiles:
        metric_columns["score"] = [f"{score:.1f}" for score in ranking["score"]]
    if ranking["excess_amount"].sum():
        metric_columns["excess"] = [format_money(amount) for amount in ranking["excess_amount"]]
    metric_columns |= {
        "evidence": [f"{ratio:.1f}x" for ratio in ranking["evidence"]],
        "records": [f"{count:,}" for count in ranking["records"]],
        "cases": [f"{count:,}" for count in ranking["cases"]],
        "expected": [f"{count:,.1f}" for count in ranking["expected"]],
    }
    if ranking["confirmed"].sum():
        metric_columns["confirmed"] = [f"{count:,}" for count in ranking["confirmed"]]
    if ranking["at_stake"].is_not_null().any():
        metric_columns["at stake"] = [format_money(amount) for amount in ranking["at_stake"]]
    if ranking["outcome"].count():
        metric_columns["outcome"] = ranking["outcome"].fill_null("").to_list()
    sentences = [
        findings + reasons[: max(_MAX_SENTENCES - len(findings), 0)]
        for findings, reasons in ranking.select("findings", "reasons").iter_rows()
    ]
    terminal_output.print_table({column: ranking["value"].to_list()}, metric_columns, sentences)
    typer.echo()
    if has_profiles:
        terminal_output.print_paragraph(
            "Score: all the evidence, from the profile and the rate of cases. It is "
            "logarithmic, and a finding has at least 2. Excess: the findings' estimate of the "
            "amount above peers."
        )
    terminal_output.print_paragraph(
        "Evidence: at least this many times the cases that its volume predicts, allowing for "
        "chance. Below 1.0x, chance is explanation enough. Cleared cases do not count."
    )
    if by == "score" and (outcome_text := full_ranking.describe_outcomes()):
        terminal_output.print_paragraph(outcome_text)
