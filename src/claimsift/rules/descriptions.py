"""The sentences about rules that the command line and the pages share."""

from collections.abc import Mapping, Sequence
from typing import Any

from claimsift.explanations.formatting import format_count, format_fraction

_CHANGE_VERBS = {"added": "added", "changed": "changed", "removed": "removed", "lists": "lists:"}


def format_changes(changes: Mapping[str, Sequence[str]]) -> str:
    parts = [
        f"{verb} {', '.join(changes[key])}" for key, verb in _CHANGE_VERBS.items() if changes[key]
    ]
    return "; ".join(parts) or "no rule or list changed"


def format_verdicts(result: Mapping[str, Any]) -> str:
    """Describe the cases among the hits of one rule of a backtest."""
    if result["action"] == "suppress":
        return (
            f"It would hide {format_count(result['open_cases'], 'open case')}, and would have "
            f"hidden {format_count(result['confirmed'], 'confirmed case')}."
        )
    if result["precision"] is None:
        return "No hit has a verdict yet."
    reviewed = format_count(result["confirmed"] + result["cleared"], "reviewed hit")
    precision = format_fraction(result["precision"])
    return f"Precision {precision}: {result['confirmed']:,} confirmed of {reviewed}."
