"""The overpayment and scheme fields of the verdict form."""

from dataclasses import dataclass
from typing import Annotated, Any

import polars as pl
from fastapi import Depends, Form

from claimsift.parsing.amounts import parse_amounts
from claimsift.schema.column_names import quote_text
from claimsift.server.errors import HttpError
from claimsift.store import cases, overpayments
from claimsift.store.overpayments import VerdictDetails
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.verdicts import MAX_SCHEME_CHARACTERS, Verdict

_AmountText = Annotated[str, Form(max_length=40)]


@dataclass
class SubmittedDetails:
    """`subject_number` is the page's own case, and `stored_overpayment` the text that it showed."""

    subject_number: Annotated[int | None, Form(alias="details_for")] = None
    overpayment: _AmountText = ""
    stored_overpayment: _AmountText = ""
    scheme: Annotated[str, Form(max_length=MAX_SCHEME_CHARACTERS)] = ""

    def apply_to(self, verdict: Verdict, subject_number: int) -> Verdict:
        """Return `verdict` with the scheme, and for the page's own case with the overpayment."""
        is_normal = verdict.verdict == cases.NORMAL
        verdict = verdict._replace(scheme=None if is_normal else self.scheme)
        if subject_number != self.subject_number:
            return verdict
        [amount], [is_invalid] = parse_amounts(pl.Series([self.overpayment]))
        if is_invalid:
            raise HttpError(
                422,
                f"{quote_text(self.overpayment)} is not an amount, so nothing was saved. Go back "
                "and write one such as 1,234.50.",
            )
        # Clearing a case also clears the overpayment that it had.
        if is_normal and self.overpayment == self.stored_overpayment and (amount or 0) > 0:
            amount = None
        return verdict._replace(overpayment=amount, keep_details=False)


DetailsDependency = Annotated[SubmittedDetails, Depends()]


def read_form_details(reader: WorkspaceReader, subject_number: int) -> dict[str, Any]:
    """Return the `overpayment` and `scheme` that the form starts with, and all known `schemes`."""
    with reader.database.begin_read() as connection:
        stored = overpayments.read_verdict_details(connection, [subject_number])
        schemes = overpayments.list_schemes(connection)
    return stored.get(subject_number, VerdictDetails())._asdict() | {"schemes": schemes}
