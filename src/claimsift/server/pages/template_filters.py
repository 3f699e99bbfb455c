"""Display labels, and the Jinja filters that format values."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np

from claimsift.explanations.formatting import format_count, format_fraction, format_money
from claimsift.parsing.string_conversion import to_text
from claimsift.rules.descriptions import format_changes
from claimsift.schema.roles import Role
from claimsift.store.subjects import FINDING_OFFSET, is_finding

# Labels for reviewers who do not know the methods behind the signal families.
FAMILY_LABELS = {
    "finding": "Finding about a provider or member",
    "rules": "Rule hit",
    "combination": "Odd combination",
    "far value": "Extreme value",
    "missing": "Missing values",
    "dates": "Dates out of order",
    "implausible date": "Implausible date",
    "duplicate": "Duplicate",
    "repeat": "Repeated service",
    "stay": "Overlapping or split stay",
    "circle": "Many counterparts",
    "member activity": "Busy member",
    "provider activity": "Busy provider",
    "burst": "Sudden burst",
    "high for peers": "High for its peers",
    "low for peers": "Low for its peers",
    "code mix": "Unusual mix of codes",
    "procedure share": "Procedure used more than by peers",
    "modifier share": "Modifier used more than by peers",
    "rare code": "Rare code",
    "rare pair": "Codes that do not fit",
}
MODEL_LABELS = {
    "prior": "Context and forest",
    "learner": "Learner (FTRL-FM)",
    "kernel": "Likeness to verdicts",
    "neighbours": "Exploration",
}
ROLE_DESCRIPTIONS = {
    Role.ID: "names the record",
    Role.TIME: "when it happened",
    Role.DATE: "any other date",
    Role.ENTITY: "a member or provider",
    Role.CODE: "a code or category",
    Role.AMOUNT: "money",
    Role.NUMBER: "a count or measure",
    Role.LABEL: "a past audit's result",
    Role.IGNORED: "kept, but not used",
}


def format_cell(value: Any, role: Role | None = None) -> str:
    if role is Role.AMOUNT:
        return format_money(value)
    return f"{value:.12g}" if isinstance(value, float) and value == value else to_text(value)


def format_quantifier(fraction: float) -> str:
    """Return "all" or "N% of". N is rounded down, so that a fraction below 1 is never 100%."""
    return "all" if fraction == 1 else f"{format_fraction(np.floor(1000 * fraction) / 1000)} of"


def format_event(kind: str, detail: Any) -> str:
    """Describe an audit trail entry other than a verdict."""
    match kind:
        case "fit" | "upgrade":
            return (
                f"{'First fit' if kind == 'fit' else 'Scoring continues'}, with claimsift {detail}"
            )
        case "budget":
            return f"Budget set to {format_fraction(detail)}"
        case "min_amount":
            return f"Minimum amount for flagging {f'set to {detail:,.2f}' if detail else 'removed'}"
        case "rule":
            return f"Records are flagged by the {detail}"
        case "rules":
            return f"Rules version {detail['version']}: {format_changes(detail['changes'])}"
        case "retention":
            return (
                f"Records are kept for {'ever' if detail is None else format_count(detail, 'day')}"
            )
        case "expiry":
            return f"Removed {format_count(detail, 'record')}, past the retention period"
        case "erasure":
            return f"Erased {format_count(detail['records'], 'record')}, by {detail['column']}"
        case "refit":
            changes = "".join(f"; {name} is now {role}" for name, role in detail["roles"].items())
            return f"Detector rebuilt from {format_count(detail['records'], 'record')}{changes}"
        case "rescore":
            counts = (f"{key} {format_count(n, 'case')}" for key, n in detail.items() if n)
            return f"A rescore {' and '.join(counts)}"
        case "reopening":
            return "; ".join(
                f"A correction {outcome} {format_count(len(keys), 'decided case')}"
                for outcome, keys in detail.items()
                if keys
            )
        case "revert":
            return (
                f"Reverted file {detail['submission']}, which removed "
                f"{format_count(detail['records'], 'record')} and "
                f"{format_count(detail['verdicts'], 'verdict')}"
            )
    return kind.capitalize()


def format_verdict_details(entry: dict[str, Any]) -> str:
    """Describe the overpayment and scheme of a history entry, or return "" if it has neither."""
    amount_text = None
    if (amount := entry["overpayment"]) is not None:
        amount_text = f"{format_money(abs(amount))} {'underpaid' if amount < 0 else 'overpaid'}"
    return ", ".join(filter(None, (amount_text, entry["scheme"])))


def to_case_path(subject_number: int) -> str:
    if is_finding(subject_number):
        return f"/findings/{subject_number - FINDING_OFFSET}"
    return f"/cases/{subject_number}"


FILTERS: dict[str, Callable[..., str]] = {
    "to_case_path": to_case_path,
    "format_cell": format_cell,
    "format_event": format_event,
    "format_verdict_details": format_verdict_details,
    "basename": lambda path: PurePath(path).name,
    "format_quantifier": format_quantifier,
}
