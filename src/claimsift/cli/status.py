"""`claimsift status`."""

from pathlib import Path
from typing import Any

from claimsift.cli import case_tables, terminal_output
from claimsift.cli.options import DEFAULT_WORKSPACE, JsonOption, WorkspaceOption
from claimsift.cli.refit import show_unscored_columns
from claimsift.explanations.formatting import format_count, format_fraction, format_money
lazy from claimsift.queries.money_metrics import compute_money_metrics
lazy from claimsift.store import schema
lazy from claimsift.store.review_counts import count_reviews
lazy from claimsift.workspace import checkpoints
lazy from claimsift.workspace.reader import EmptyWorkspaceError, WorkspaceReader

_MAX_DISPLAYED_ITEMS = 5


def show_status(
    workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False
) -> None:
    """Show what a workspace holds and the state of its models."""
    try:
        with WorkspaceReader.open(workspace) as reader:
            status = reader.get_status()
            status["money"] = compute_money_metrics(reader)
            checkpoints.check_committed_model(reader.directory, reader.database)
            record_numbers = [
                entry["number"]
                for entry in status["detector"]["second_look"][:_MAX_DISPLAYED_ITEMS]
            ]
            suspect_verdicts = reader.get_cases(
                schema.cases.c.record_number.in_(record_numbers)
            ).to_dicts()
    except EmptyWorkspaceError as error:
        if as_json:
            terminal_output.print_json({"workspace": workspace, "records": 0})
        else:
            terminal_output.print_paragraph(error)
        return
    if as_json:
        terminal_output.print_json(status)
        return
    terminal_output.print_paragraph(f"Workspace {workspace}")
    terminal_output.print_fields(_format_summary(status))
    terminal_output.print_heading("Latest files")
    for file in status["files"][-_MAX_DISPLAYED_ITEMS:]:
        description = f"{Path(file['name']).name}, {format_count(file['records'], 'record')}"
        terminal_output.print_paragraph(description, f"  {file['at']:%Y-%m-%d %H:%M} UTC  ")
    terminal_output.print_heading("Column roles")
    case_tables.show_roles(status["roles"])
    case_tables.show_fields(status["fields"])
    show_unscored_columns(status["unscored_columns"])
    _print_detector_status(status["detector"], suspect_verdicts)


def _print_detector_status(
    detector: dict[str, Any], suspect_verdicts: list[dict[str, Any]]
) -> None:
    maturity, weights = detector["maturity"], detector["weights"]
    label_source = f", resting on {maturity['rests_on']}" if maturity["rests_on"] else ""
    terminal_output.print_heading("Detector")
    terminal_output.print_fields(
        {
            "threshold": f"{detector['threshold']:.3f}",
            "weights": ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items()),
            "maturity": f"{maturity['value']:.2f}{label_source}. {maturity['reason']}",
        }
    )
    if detector["suspect_groups"]:
        terminal_output.print_heading("Suspect groups")
    for group in detector["suspect_groups"][:_MAX_DISPLAYED_ITEMS]:
        size = format_count(group["records"], "record")
        terminal_output.print_paragraph(f"{group['description']} ({size})", "  - ")
    case_tables.show_absorbed_groups(detector["absorbed_groups"][-_MAX_DISPLAYED_ITEMS:])
    if suspect_verdicts:
        terminal_output.print_heading("Verdicts worth a second look")
        terminal_output.print_paragraph(
            ", ".join(f"{case['id']} ({case['verdict']})" for case in suspect_verdicts), "  "
        )


def _format_summary(status: dict[str, Any]) -> dict[str, str]:
    cases = status["cases"]
    fields = {
        "records": f"{status['records']:,}",
        "flagged": f"{status['flagged']:,} "
        f"({format_fraction(status['flagged_rate'])}, "
        f"with a budget of {format_fraction(status['budget'])})",
        "cases": ", ".join(f"{count:,} {verdict}" for verdict, count in cases.items()),
    }
    if status["corrections"]:
        fields["records"] += f", including {format_count(status['corrections'], 'correction')}"
    if (reviews := count_reviews(cases)).review_count:
        fields["finds"] = (
            f"{reviews.find_rate:.2f} per review "
            f"({reviews.find_count:,} of {reviews.review_count:,})"
        )
    fields |= case_tables.describe_rule_hits(status)
    if (money := status["money"])["by_month"]:
        fields["money"] = (
            f"{format_money(money['identified'])} identified, "
            f"{format_money(money['recovered'])} recovered"
        )
    if status["joins"]:
        fields["joined"] = ", ".join(status["joins"])
    return fields | case_tables.describe_min_amount(status) | {"store": status["database"]}
