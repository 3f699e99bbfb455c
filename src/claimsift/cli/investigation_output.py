"""Printing investigations to the terminal."""

from pathlib import Path
from typing import Any

from claimsift.cli import terminal_output
from claimsift.explanations.formatting import format_count, format_money


def print_investigation(report: dict[str, Any], workspace: Path) -> None:
    """Print the result of `describe_investigation`, and the command that comes next."""
    terminal_output.print_heading(f"Investigation {report['id']}: {report['name']}", first=True)
    sample = report["sample"]
    fields = {
        "Status": f"{report['status']}, owned by {report['owner']}",
        "Allegation": report["allegation"],
        "Scheme": report["scheme"],
        "Selection": report["selection"],
        "Frame": f"{format_count(report['claim_count'], 'claim')}, "
        f"{format_money(report['paid_amount'])} net paid, frozen {report['created_at']:%Y-%m-%d}",
        "Sample": sample
        and f"{format_count(sample['size'], 'claim')}, {sample['method']}, seed {sample['seed']}; "
        f"{sample['decided_count']:,} decided",
        **(format_estimate(report["estimate"]) if report["estimate"] else {}),
        "Recovered": report["recoveries"] and format_money(report["recovered_amount"]),
    }
    terminal_output.print_fields({name: value for name, value in fields.items() if value})
    print_caveats(report["caveats"])
    if report["recoveries"]:
        terminal_output.print_heading("Recoveries")
    for entry in report["recoveries"]:
        text = f"{entry['date']} {format_money(entry['amount'])} {entry['note'] or ''}"
        terminal_output.print_paragraph(text, f"  {entry['id']}  ")
    if report["notes"]:
        terminal_output.print_heading("Notes")
    for entry in report["notes"]:
        text = f"{entry['actor']}: {entry['note']}"
        terminal_output.print_paragraph(text, f"  {entry['at']:%Y-%m-%d}  ")
    if report["status"] != "closed":
        terminal_output.print_next_steps(workspace, _list_next_steps(report))


def format_estimate(estimate: dict[str, Any]) -> dict[str, str]:
    limit = estimate["lower_limit"]
    return {
        "In the sample": f"{estimate['overpaid_count']:,} of {estimate['sample_size']:,} claims "
        f"overpaid; {format_money(estimate['sample_overpayment'])} net",
        "Point estimate": f"{format_money(estimate['point_estimate'])} for "
        + format_count(estimate["population_size"], "claim"),
        "Standard error": format_money(estimate["standard_error"]),
        "Lower limit": f"{format_money(limit)}, one-sided at {estimate['confidence']:.0%}",
        "To demand": f"{format_money(estimate['demand'])}. {estimate['demand_explanation']}",
    }


def print_caveats(caveats: list[str]) -> None:
    for caveat in caveats:
        terminal_output.print_paragraph(caveat, "  - ")


def print_investigation_list(summaries: list[dict[str, Any]]) -> None:
    for summary in summaries:
        terminal_output.print_paragraph(summary["name"], prefix := f"ID {summary['id']}  ")
        sample, estimate = summary["sample"], summary["estimate"]
        parts = [
            f"{summary['status']}, owned by {summary['owner']}",
            f"{format_count(summary['claim_count'], 'claim')}, "
            f"{format_money(summary['paid_amount'])} paid",
            sample and f"{sample['decided_count']:,} of {sample['size']:,} sampled claims decided",
            estimate and f"to demand {format_money(estimate['demand'])}",
            summary["recovered_amount"]
            and f"recovered {format_money(summary['recovered_amount'])}",
        ]
        terminal_output.print_paragraph("; ".join(filter(None, parts)), " " * len(prefix))


def _list_next_steps(report: dict[str, Any]) -> list[tuple[list[str], str]]:
    number = str(report["id"])
    if not report["sample"]:
        return [(["investigation", "sample", number], "draw a random sample")]
    if report["estimate"]:
        return [
            (["investigation", "export", number], "write the report and its workbook"),
            (["investigation", "recover", number, "AMOUNT"], "record money received"),
        ]
    sheet = f"sample-{number}.xlsx"
    return [
        (["investigation", "sheet", number, "--out", sheet], "write the sample for review"),
        (["investigation", "review", number, sheet], "take the verdicts and overpayments back"),
    ]
