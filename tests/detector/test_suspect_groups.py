import polars as pl

from claimsift import Detector
from tests.claim_factory import make_claims


def test_reversals_are_not_a_suspect_group():
    claims = make_claims(3000)
    reversals = claims.filter(Procedure="99200", Units=1)[:40].with_columns(
        pl.col("ClaimID") + "R", -pl.col("Paid", "Units")
    )
    table = pl.concat([claims, reversals.select(claims.columns)]).sort("Start", maintain_order=True)
    groups = Detector().fit(table).status()["suspect_groups"]
    assert all(table[group["numbers"]]["Paid"].min() > 0 for group in groups)
