"""An investigation as JSON, and the caveats that every interface shows with its figures."""

from collections import Counter
from typing import Any

import polars as pl

from claimsift.explanations.formatting import format_count, format_money
from claimsift.sampling.design import SamplingMethod, suggest_sample_size
from claimsift.sampling.estimation import CONFIDENCE
from claimsift.store.investigations import Entry, EntryKind
from claimsift.store.versions import VersionLinks
from claimsift.workspace.investigations.frames import find_changed_claims, list_unit_lines
from claimsift.workspace.investigations.investigation import Investigation, read_investigations
from claimsift.workspace.reader import WorkspaceReader


def load_changed_claims(reader: WorkspaceReader, investigation: Investigation) -> pl.DataFrame:
    """Return `frames.find_changed_claims` for the investigation's frame."""
    with reader.database.begin_read() as connection:
        return find_changed_claims(connection, investigation.frame)


def list_caveats(
    reader: WorkspaceReader, investigation: Investigation, changed_claims: pl.DataFrame
) -> list[str]:
    """Return a sentence or two on each fact that qualifies the frame or the estimate."""
    caveats, column = [], investigation.amount_column
    if not investigation.has_payments:
        caveats.append(f"The records had no payments, so the amounts are those of {column}.")
    if len(changed_claims):
        counts = sorted(Counter(changed_claims["change"]).items())
        caveats.append(
            f"Since the frame was frozen, the amount of {_count_claims(changed_claims)} has "
            f"changed ({', '.join(f'{count:,} {change}' for change, count in counts)}), from "
            f"{format_money(sum(changed_claims['paid_amount']))} to "
            f"{format_money(sum(changed_claims['current_amount']))}. The frame and the estimate "
            "keep the frozen amounts, so do not demand money that has already come back."
        )
    if len(deleted := investigation.frame.filter("is_deleted")):
        sampled = investigation.sample.filter("is_deleted")
        undecided_count = len(sampled) - sampled["verdict"].is_in(["anomalous", "normal"]).sum()
        caveats.append(
            f"The records of {_count_claims(deleted)} were erased, expired or taken back. Their "
            "amounts still count, but their evidence cannot be shown."
            + f" For {undecided_count:,} without a decision, the overpayment counts as 0."
            * bool(undecided_count)
        )
    if investigation.recovered_amount > investigation.paid_amount:
        caveats.append(
            f"The {format_money(investigation.recovered_amount)} recovered exceeds the "
            f"{format_money(investigation.paid_amount)} paid for these claims."
        )
    if len(investigation.draws) > 1:
        caveats.append(
            f"The sample was drawn {len(investigation.draws):,} times before its review began."
        )
    return caveats + _describe_overlaps(reader, investigation)


def _describe_overlaps(reader: WorkspaceReader, investigation: Investigation) -> list[str]:
    """Disclose each other sample of the same lines, which could be a second demand or attempt."""
    with reader.database.begin_read() as connection:
        others = [item for item in read_investigations(connection) if item.design]
        links = VersionLinks.read(connection)

    def list_current_lines(item: Investigation) -> pl.DataFrame:
        lines = list_unit_lines(item.frame)
        return lines.with_columns(record_number=links.get_latest(lines["record_number"].to_numpy()))

    lines = list_current_lines(investigation)
    overlaps = [
        f"investigation {other.number} ({format_count(count, 'claim')})"
        for other in others
        if other.number != investigation.number
        and (count := lines.join(list_current_lines(other), "record_number")["unit"].n_unique())
    ]
    if not overlaps:
        return []
    return [
        f"This frame overlaps another that has its own sample: {', '.join(overlaps)}. Do not "
        "demand for a claim twice."
    ]


def summarize_investigation(investigation: Investigation) -> dict[str, Any]:
    design, estimate = investigation.design, investigation.estimate
    return {
        "id": investigation.number,
        "name": investigation.name,
        "owner": investigation.owner,
        "status": investigation.status.value,
        "allegation": investigation.allegation,
        "scheme": investigation.scheme,
        "source": investigation.source_kind.value,
        "source_id": investigation.source_id,
        "selection": investigation.selection,
        "created_at": investigation.creation.at,
        "created_by": investigation.creation.actor,
        "claim_count": len(investigation.frame),
        "paid_amount": investigation.paid_amount,
        "sample": design
        and design.to_state()
        | {"size": design.size, "decided_count": design.size - len(investigation.undecided_claims)},
        "estimate": estimate and describe_estimate(investigation),
        "recovered_amount": investigation.recovered_amount,
    }


def describe_investigation(reader: WorkspaceReader, investigation: Investigation) -> dict[str, Any]:
    """Return `summarize_investigation` with the caveats, recoveries, notes and history."""
    changed_claims = load_changed_claims(reader, investigation)
    return summarize_investigation(investigation) | {
        "caveats": list_caveats(reader, investigation, changed_claims),
        "changed_claims": changed_claims.select(
            "unit", "claim", "paid_amount", "current_amount", "change"
        ).to_dicts(),
        "recoveries": [
            {"id": entry.item, "amount": entry.amount, "date": entry.recovered_on}
            | {"note": entry.text, "at": entry.at, "actor": entry.actor}
            for entry in investigation.recoveries
        ],
        "notes": [
            {"note": entry.text, "at": entry.at, "actor": entry.actor}
            for entry in investigation.notes
        ],
        "history": [
            {"change": format_entry(entry), "at": entry.at, "actor": entry.actor}
            for entry in investigation.history
        ],
    }


def describe_estimate(investigation: Investigation) -> dict[str, Any]:
    """Return the estimate in whole cents, or raise an `InputError` that says what is missing."""
    estimate, overpayments = investigation.require_estimate(), investigation.sample["overpayment"]
    demand = investigation.demand
    return {
        "point_estimate": round(estimate.point_estimate, 2),
        "standard_error": round(estimate.standard_error, 2),
        "lower_limit": round(estimate.lower_limit, 2),
        "confidence": CONFIDENCE,
        "demand": demand and demand.amount,
        "demand_basis": demand and demand.basis.value,
        "demand_explanation": demand and demand.explanation,
        "population_size": len(investigation.frame),
        "sample_size": len(overpayments),
        "overpaid_count": int((overpayments > 0).sum()),
        "sample_overpayment": round(overpayments.sum(), 2),
    }


def report_estimate(reader: WorkspaceReader, investigation: Investigation) -> dict[str, Any]:
    """Return `describe_estimate` with the `caveats`."""
    estimate = describe_estimate(investigation)
    changed_claims = load_changed_claims(reader, investigation)
    return estimate | {"caveats": list_caveats(reader, investigation, changed_claims)}


def suggest_sample_sizes(
    investigation: Investigation, precision: float, error_rate: float
) -> dict[str, int]:
    """Return `suggest_sample_size` for each sampling method."""
    amounts = investigation.frame["paid_amount"]
    return {
        method.value: suggest_sample_size(
            amounts, method=method, precision=precision, error_rate=error_rate
        )
        for method in SamplingMethod
    }


def format_entry(entry: Entry) -> str:
    """Describe one change in an investigation's history."""
    note = f": {entry.text}" if entry.text else ""
    match entry.kind:
        case EntryKind.CREATION:
            return "Created it, and froze its claims"
        case EntryKind.NOTE:
            return f"Noted{note}"
        case EntryKind.SAMPLE:
            return f"Drew a {entry.text}"
        case EntryKind.REVIEW if entry.verdict:
            amount = f", overpaid {format_money(entry.amount)}" if entry.amount else ""
            return f"Marked unit {entry.item} {entry.verdict}{amount}{note}"
        case EntryKind.REVIEW:
            return f"Withdrew the verdict on unit {entry.item}{note}"
        case EntryKind.RECOVERY if entry.amount:
            amount = format_money(entry.amount)
            return f"Recorded recovery {entry.item}, {amount} on {entry.recovered_on}{note}"
        case EntryKind.RECOVERY:
            return f"Withdrew recovery {entry.item}"
    return f"Set the {entry.kind}{note}" if note else f"Cleared the {entry.kind}"


def _count_claims(claims: pl.DataFrame) -> str:
    sampled_count = claims["sample_order"].count()
    return format_count(len(claims), "claim") + (
        f", {sampled_count:,} of them sampled," if sampled_count else ""
    )
