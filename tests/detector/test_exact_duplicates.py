"""Exact duplicates that are part of the sample on which rarity is calibrated."""

import numpy as np
import polars as pl

from claimsift import Detector
from tests.claim_factory import make_claims


def test_exact_duplicates_in_the_first_fit_are_not_displaced_by_outliers():
    claims = make_claims(3000)
    # These outliers alone exceed the budget of 2%.
    factors = np.ones(len(claims))
    factors[::30] = np.geomspace(20, 2000, 100)
    claims = claims.with_columns((pl.col("Paid") * factors).round(2))
    duplicates = claims[1::150].with_columns(ClaimID=pl.format("{}9", "ClaimID"))
    result = Detector().fit_score(pl.concat([claims, duplicates]))
    assert result["flagged"][len(claims) :].all()
    assert result["flagged"].mean() < 0.025
