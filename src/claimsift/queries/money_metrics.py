"""The money identified and recovered, by month, scheme and rule.

Overpayments nest: a finding has lines, and an investigation's frame has lines and findings. They
are counted in that order, each less what its lines have already been counted for.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.store import cases, profiles, rule_hits
from claimsift.store.decisions import read_verdict_authors
from claimsift.store.overpayments import read_verdict_details
from claimsift.store.review_counts import count_reviews
from claimsift.store.subjects import is_finding, select_record_numbers
from claimsift.store.versions import VersionLinks
from claimsift.workspace.finding_cases import read_subject_findings
from claimsift.workspace.investigations.investigation import (
    Investigation,
    SourceKind,
    read_investigations,
)
from claimsift.workspace.investigations.line_verdicts import is_derived
from claimsift.workspace.reader import WorkspaceReader

_ENTRY_TYPES = {
    "month": pl.String,
    "scheme": pl.String,
    "rule": pl.String,
    "identified": pl.Float64,
    "recovered": pl.Float64,
}


class _Overpayment(NamedTuple):
    """An amount found on the lines `record_numbers`, which share it by `weights`, or equally."""

    amount: float
    day: date
    scheme: str | None
    rules: Sequence[str | None]
    record_numbers: np.ndarray
    weights: np.ndarray | None = None


def compute_money_metrics(reader: WorkspaceReader) -> dict[str, Any]:
    """Return the totals, and the lists `by_month`, `by_scheme` and `by_rule`, which add up to them.

    `reviews` counts the decided cases and sampled claims. `unsized_finds` counts the confirmed
    cases without an overpayment.
    """
    with reader.database.begin_read() as connection:
        case_counts = cases.count_by_verdict(connection)
        overpayments, sized_count = _read_case_overpayments(connection)
        investigations = read_investigations(connection)
        source_rules = _read_source_rules(connection, investigations)
        overpayments += [
            _summarize_investigation(investigation, rules)
            for investigation, rules in zip(investigations, source_rules, strict=True)
            if investigation.reviews
        ]
        amounts = (
            _subtract_overlaps(overpayments, VersionLinks.read(connection)) if overpayments else []
        )
    rows: list[tuple] = [
        (f"{item.day:%Y-%m}", item.scheme, rule, amount / max(len(item.rules), 1), 0.0)
        for item, amount in zip(overpayments, amounts, strict=True)
        for rule in item.rules or [None]
    ]
    rows += [
        (
            f"{entry.recovered_on:%Y-%m}",
            investigation.scheme,
            next(iter(rules), None),
            0.0,
            entry.amount or 0,
        )
        for investigation, rules in zip(investigations, source_rules, strict=True)
        for entry in investigation.recoveries
    ]
    entries = pl.DataFrame(rows, _ENTRY_TYPES, orient="row")
    identified = round(float(entries["identified"].sum()), 2)
    review_count = count_reviews(case_counts).review_count + sum(
        entry.verdict in cases.VERDICT_LABELS and not is_derived(entry)
        for investigation in investigations
        for entry in investigation.reviews.values()
    )
    return {
        "identified": identified,
        "recovered": round(entries["recovered"].sum(), 2),
        "reviews": review_count,
        "identified_per_review": round(identified / review_count, 2) if review_count else None,
        "unsized_finds": case_counts[cases.ANOMALOUS] - sized_count,
        "by_month": _sum_by(entries, "month").sort("month").to_dicts(),
        "by_scheme": _sum_by(entries, "scheme").to_dicts(),
        "by_rule": _sum_by(entries, "rule").to_dicts(),
    }


def _read_case_overpayments(connection: Connection) -> tuple[list[_Overpayment], int]:
    """Return those of confirmed lines, then findings, and the count of those with any amount."""
    details = {
        n: d for n, d in read_verdict_details(connection).items() if d.overpayment is not None
    }
    states = cases.get_case_states(connection, list(details))
    numbers = sorted(number for number in details if states[number].verdict == cases.ANOMALOUS)
    if not numbers:
        return [], 0
    days = dict(read_verdict_authors(connection)["subject_number", "verdict_date"].iter_rows())
    findings, rules = read_subject_findings(connection, numbers), defaultdict(list)
    for hit in rule_hits.read_hits(connection, select_record_numbers(numbers)):
        if not hit.is_suppression:
            rules[hit.record_number].append(hit.rule)
    rules.update({number: [stored.rule] for number, stored in findings.items() if stored.rule})
    overpayments = [
        _Overpayment(
            details[number].overpayment or 0,
            days[number],
            details[number].scheme,
            rules[number],
            findings[number].finding.record_numbers if is_finding(number) else np.array([number]),
        )
        for number in numbers
    ]
    return overpayments, len(numbers)


def _read_source_rules(
    connection: Connection, investigations: list[Investigation]
) -> list[list[str]]:
    """Return the rule, if any, whose hits or finding each investigation was created from."""
    findings = profiles.read_findings(connection) if investigations else []
    finding_rules = {stored.id: stored.rule for stored in findings}
    names = (
        {
            SourceKind.RULE: item.source_id,
            SourceKind.FINDING: finding_rules.get(item.source_id or ""),
        }.get(item.source_kind)
        for item in investigations
    )
    return [[name] if name else [] for name in names]


def _summarize_investigation(investigation: Investigation, rules: list[str]) -> _Overpayment:
    """Return its demand, or while its sample is unfinished, what the decided claims show."""
    if investigation.demand:
        claims, amount = investigation.frame, investigation.demand.amount
    else:
        claims = investigation.sample.drop_nulls("overpayment")
        amount = float(claims["overpayment"].sum())
    lines = claims.select("record_numbers", weight=pl.col("paid_amount") / pl.col("line_count"))
    lines = lines.explode("record_numbers").drop_nulls()
    day = max(entry.at for entry in investigation.reviews.values())
    return _Overpayment(
        amount, day, investigation.scheme, rules, *(column.to_numpy() for column in lines)
    )


def _subtract_overlaps(overpayments: list[_Overpayment], links: VersionLinks) -> list[float]:
    """Return each amount less what the earlier ones put on the same lines, and at least 0."""
    # The numbers of deleted records can exceed those of all stored ones.
    stop = max(len(links.next), *(item.record_numbers.max(initial=0) + 1 for item in overpayments))
    latest_numbers = np.arange(stop)
    latest_numbers[: len(links.next)] = links.get_latest(np.arange(len(links.next)))
    counted, amounts = np.zeros(stop), []
    for item in overpayments:
        numbers = latest_numbers[item.record_numbers]
        weights = np.ones(len(numbers)) if item.weights is None else item.weights
        amounts.append(amount := max(round(item.amount - counted[numbers].sum(), 2), 0.0))
        counted[numbers] += amount * weights / weights.sum()
    return amounts


def _sum_by(entries: pl.DataFrame, key: str) -> pl.DataFrame:
    """Total by `key`, largest first. Labels that differ only in letter case are one."""
    amounts = pl.col("identified", "recovered")
    return (
        entries.group_by(group=pl.col(key).str.to_lowercase(), maintain_order=True)
        .agg(pl.col(key).first(), amounts.sum().round(2))
        .filter(pl.any_horizontal(amounts != 0))
        .sort(amounts, descending=True, maintain_order=True)
        .drop("group")
    )
