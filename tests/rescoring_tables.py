"""Claims where one provider starts to bill one procedure with one diagnosis, at normal prices."""

import polars as pl

from claimsift.workspace.verdicts import Verdict
from tests.claim_factory import PRICES, make_claims

SCHEME_CELLS = {"Provider": "P-ring", "Procedure": "99205", "Dx1": "D7"}


def make_scheme_claims():
    """Return 2,000 claims, and the ids of the scheme's 60."""
    row = pl.int_range(pl.len())
    is_scheme = (row >= 1400) & (row % 10 == 0)
    paid = (pl.col("Paid") * PRICES["99205"] / pl.col("Procedure").replace_strict(PRICES)).round(2)
    cells = {name: pl.lit(text) for name, text in SCHEME_CELLS.items()} | {"Paid": paid}
    claims = make_claims(2000).with_columns(
        pl.when(is_scheme).then(value).otherwise(name).alias(name) for name, value in cells.items()
    )
    return claims, claims.filter(is_scheme)["ClaimID"].to_list()


def add_verdicts(workspace, ids, verdict="anomalous"):
    workspace.add_verdicts([Verdict(record_id, verdict) for record_id in ids], "ana")
