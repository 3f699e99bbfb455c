"""The `remittances` column: the 835 entries that a line's payment columns are computed from.

Because a line keeps its entries, applying an 835 is idempotent and independent of arrival order.
"""

from collections.abc import Sequence
from datetime import date
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import polars as pl

REVERSAL_STATUS = "22"
PAYMENT_COLUMNS = (
    *("claim_status", "payer_claim_id", "paid_date"),
    *("paid_amount", "allowed_amount", "remittances"),
)


class Remittance(NamedTuple):
    """One service line of an 835, or the share of it that belongs to one claim line.

    Its text is the fields joined by `|`, and a cell has entries joined by `;`.
    """

    paid_date: str
    trace_number: str
    payer_claim_id: str
    status: str
    line_number: str
    total_cents: str
    paid_cents: str
    allowed_cents: str

    @property
    def key(self) -> tuple[str, ...]:
        """The fields that all shares of one 835 line have in common."""
        return self[:6]

    def split_amounts(self, weights: Sequence[float]) -> list[Self]:
        """Return shares in proportion to `weights`, whose amounts add up to the cent."""
        bounds = list(accumulate(weights if sum(weights) else [1.0] * len(weights), initial=0.0))

        def split_cents(text: str) -> list[str]:
            totals = [round(int(text or 0) * (bound / bounds[-1])) for bound in bounds]
            return [text and str(stop - start) for start, stop in pairwise(totals)]

        shares = zip(split_cents(self.paid_cents), split_cents(self.allowed_cents), strict=True)
        return [self._replace(paid_cents=paid, allowed_cents=allowed) for paid, allowed in shares]


def format_remittances(trace_numbers: pl.Series) -> pl.Expr:
    """Return the expression for the cell of each line of an 835."""
    paid, allowed = (
        (pl.col(name) * 100).round().cast(pl.Int64) for name in ("paid_amount", "allowed_amount")
    )
    fields = [
        *(pl.col("paid_date"), pl.lit(trace_numbers), pl.col("payer_claim_id")),
        *(pl.col("claim_status"), pl.col("claim_line_number"), paid, paid, allowed),
    ]
    texts = (field.cast(pl.String).str.replace_all("[|;]", "_").fill_null("") for field in fields)
    return pl.concat_str(texts, separator="|")


def parse_remittances(cell: str | None) -> list[Remittance]:
    """Parse a cell. Text that is no entry, as after a redaction, is skipped."""
    entries = (text.split("|") for text in (cell or "").split(";"))
    return [Remittance(*fields) for fields in entries if len(fields) == len(Remittance._fields)]


def compute_payment_cells(remittances: Sequence[Remittance]) -> dict[str, Any]:
    """Return `PAYMENT_COLUMNS`: the net amount, and the other fields of the latest payment."""
    if not (entries := sorted(remittances)):
        return dict.fromkeys(PAYMENT_COLUMNS)
    payments = [entry for entry in entries if entry.status != REVERSAL_STATUS]
    paid_cents = sum(int(entry.paid_cents) for entry in entries)
    is_reversed = not paid_cents and 2 * len(payments) <= len(entries)
    latest = (payments or entries)[-1]
    has_allowed_amount = latest.allowed_cents and not is_reversed
    return {
        "claim_status": REVERSAL_STATUS if is_reversed else latest.status,
        "payer_claim_id": latest.payer_claim_id or None,
        "paid_date": date.fromisoformat(entries[-1].paid_date) if entries[-1].paid_date else None,
        "paid_amount": paid_cents / 100,
        "allowed_amount": int(latest.allowed_cents) / 100 if has_allowed_amount else None,
        "remittances": ";".join(map("|".join, entries)),
    }
