import polars as pl
import pytest

from claimsift import Detector
from tests.claim_factory import make_claims


@pytest.mark.parametrize("column", ["Paid", "Units", "Member", "Provider"])
def test_filling_an_empty_column_flags_only_the_unusual_records(column):
    claims = make_claims(5200)
    claims = claims.with_columns(claims["Paid"].clone().scatter(4250, 950_000.0))
    first = claims[:4000].with_columns(pl.lit(None, claims[column].dtype).alias(column))
    flagged = Detector().fit(first).process(claims[4000:])["flagged"]
    assert flagged[250]
    assert flagged[:300].mean() < 0.05 and flagged.mean() < 0.08
