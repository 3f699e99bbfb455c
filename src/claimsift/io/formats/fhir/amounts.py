"""Selecting amounts from adjudications, and allocating claim totals to lines."""

from collections.abc import Iterable

# A worker process does not need it.
lazy import polars as pl

from claimsift.io.formats.fhir.resources import Adjudication, Claim, Quantity

AMOUNT_COLUMNS = ("charge_amount", "allowed_amount", "paid_amount")

type Amounts = tuple[float | None, float | None, float | None]

# The categories of CARIN and base FHIR, and Blue Button variables, in the order that
# `get_amounts` unpacks. Blue Button also files a rate and a payment under `submitted`.
_CATEGORIES = (
    ("line_sbmtd_chrg_amt", "rev_cntr_tot_chrg_amt", "clm_tot_chrg_amt", "tot_rx_cst_amt"),
    ("submitted", "drugcost"),
    ("eligible", "allowed", "line_alowd_chrg_amt"),
    ("benefit", "line_nch_pmt_amt", "rev_cntr_pmt_amt_amt", "clm_pmt_amt", "cvrd_d_plan_pd_amt"),
    ("paidtoprovider", "line_prvdr_pmt_amt", "rev_cntr_prvdr_pmt_amt"),
    ("paidtopatient", "line_bene_pmt_amt", "rev_cntr_bene_pmt_amt"),
    ("rev_cntr_rate_amt",),
)
_VARIABLE_URL = "https://bluebutton.cms.gov/resources/variables/"
_CATEGORY_INDICES: dict[str | None, int] = {
    spelling: index
    for index, codes in enumerate(_CATEGORIES)
    for code in codes
    for spelling in (code, code.upper(), _VARIABLE_URL + code)
}
_NO_VALUES: list[float | None] = [None] * len(_CATEGORIES)


def get_amounts(adjudications: Iterable[Adjudication]) -> Amounts:
    """Return the values of `AMOUNT_COLUMNS`. An adjudication's last known coding applies."""
    values = _NO_VALUES.copy()
    for adjudication in adjudications:
        if adjudication.amount is not None and adjudication.category is not None:
            index = -1
            for coding in adjudication.category.coding:
                index = _CATEGORY_INDICES.get(coding.code, index)
            values[index] = adjudication.amount.value
    charge, submitted, allowed, paid, to_provider, to_patient, _ = values
    if paid is None and (to_provider is not None or to_patient is not None):
        paid = round((to_provider or 0.0) + (to_patient or 0.0), 6)
    return submitted if charge is None else charge, allowed, paid


def get_totals(claim: Claim) -> Amounts:
    total = claim.total
    charge, allowed, paid = (
        (total.value, None, None) if isinstance(total, Quantity) else get_amounts(total)
    )
    payment = claim.payment.amount.value
    return charge, allowed, payment if payment or paid is None else paid


def allocate_totals(lines: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Add the part of each claim total that its lines do not account for to one of them.

    That line is the first without the amount, or else the first if all have 0 or the claim is
    institutional and was paid more than its lines. Otherwise the lines stand.
    `lines` has `claim_index`, `claim_type` and, for each of `AMOUNT_COLUMNS`, `total_{name}`.
    Also returns the count of claims whose paid total still differs from the sum of their lines.
    """
    row = pl.col("row")
    lines = lines.with_row_index("row")
    for name in AMOUNT_COLUMNS:
        amount, total, remainder = pl.col(name), pl.col("total"), pl.col("remainder")
        claims = (
            lines.select(
                *("claim_index", "row", name),
                total=f"total_{name}",
                null_row=pl.when(amount.is_null()).then(row),
                magnitude=amount.abs(),
                is_institutional=pl.col("claim_type").eq_missing("institutional"),
            )
            .group_by("claim_index")
            .agg(
                pl.first("total", "is_institutional"),
                pl.min("row", "null_row"),
                pl.sum(name, "magnitude"),
            )
            .with_columns(remainder=(total - amount).round(6))
        )
        is_unitemized = pl.col("magnitude") == 0
        # A DRG or outlier payment is on no line, even where some lines have their own.
        is_header_paid = pl.col("is_institutional") & (name == "paid_amount")
        has_gap = (pl.col("null_row").is_not_null() | is_header_paid) & (remainder * total > 0)
        is_allocated = total.is_not_null() & (is_unitemized | has_gap)
        allocated = claims.filter(is_allocated).select(
            "claim_index", "remainder", target=pl.coalesce("null_row", row)
        )
        if len(allocated):
            # As 0, the other lines are not taken for lines that await adjudication.
            is_in_claim = pl.col("claim_index").is_in(allocated["claim_index"].implode())
            values = lines.select(pl.when(is_in_claim).then(amount.fill_null(0)).otherwise(amount))
            amounts, targets = values.to_series(), allocated["target"]
            sums = (amounts.gather(targets) + allocated["remainder"]).round(6)
            lines = lines.with_columns(amounts.scatter(targets, sums))
    return lines, len(claims.filter(~is_allocated & (remainder.abs() >= 0.005)))
