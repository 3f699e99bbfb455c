"""Checking the overpayments of verdicts against the amounts paid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.explanations.formatting import format_money
from claimsift.schema.column_names import quote_text
from claimsift.store.overpayments import read_verdict_details
from claimsift.store.versions import VersionLinks
from claimsift.workspace.finding_cases import read_subject_findings
from claimsift.workspace.investigations.frames import load_member_lines, read_claim_schema


class ExcessOverpaymentError(InputError):
    """The overpayment of the subject `subject_number` exceeds the amount paid."""

    def __init__(self, message: str, subject_number: int) -> None:
        super().__init__(message)
        self.subject_number = subject_number


def check_overpayments(connection: Connection, entries: Sequence[dict[str, Any]]) -> None:
    """Raise if one of the verdict `entries` increases an overpayment beyond the amount paid.

    The lines of a claim share its paid amount, and a finding has that of its lines' claims.
    Reversals are not subtracted, since they may be the refund of that overpayment.
    """
    stored = read_verdict_details(connection)
    amounts = {number: details.overpayment or 0.0 for number, details in stored.items()}
    increased = {
        entry["subject_number"]: entry["id"]
        for entry in entries
        if (entry["overpayment"] or 0) > max(amounts.get(entry["subject_number"], 0), 0)
    }
    if not (increased and (schema := read_claim_schema(connection)) and schema.paid_amount):
        return
    amounts |= {entry["subject_number"]: entry["overpayment"] or 0.0 for entry in entries}
    findings = read_subject_findings(connection, list(increased))
    subjects, links = list(increased), VersionLinks.read(connection)
    line_numbers = [findings[n].finding.record_numbers if n in findings else [n] for n in subjects]
    scope = pl.DataFrame(
        {
            "subject_number": np.repeat(subjects, list(map(len, line_numbers))),
            "record_number": np.concatenate(line_numbers).astype(np.int64),
        }
    ).filter(pl.col("record_number") < len(links.next))
    numbers = links.get_latest(scope["record_number"].to_numpy())
    claims = load_member_lines(connection, schema, numbers).select(
        "record_number",
        "claim_key",
        has_amount=pl.col("gross_amount").is_not_null().any().over("claim_key"),
        paid=pl.col("gross_amount").clip(0).sum().over("claim_key"),
        overpaid=pl.col("record_number")
        .replace_strict(amounts, default=0.0, return_dtype=pl.Float64)
        .sum()
        .over("claim_key"),
    )
    totals = (
        scope.with_columns(record_number=numbers)
        .join(claims, "record_number", maintain_order="left")
        .unique(["subject_number", "claim_key"], maintain_order=True)
        .group_by("subject_number", maintain_order=True)
        .agg(pl.col("paid", "overpaid").sum().round(2), pl.col("has_amount").all())
        .filter("has_amount")
    )
    for number, paid, claim_total, _ in totals.iter_rows():
        if (total := amounts[number] if number in findings else claim_total) <= paid:
            continue
        others = f" ({format_money(total)} with its other lines)" * (total != amounts[number])
        raise ExcessOverpaymentError(
            f"{quote_text(increased[number])} has an overpayment of {format_money(amounts[number])}"
            f"{others}, above the {format_money(paid)} in {quote_text(schema.paid_amount)} for its "
            f"claim{'s' * (number in findings)}.",
            number,
        )
