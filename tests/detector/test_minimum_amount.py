import pickle

import numpy as np
import polars as pl
import pytest

from claimsift import Detector, InputError
from tests.claim_factory import make_claim, make_claims


@pytest.fixture(scope="module")
def claims():
    return make_claims(5000)


def test_whole_budget_goes_to_records_at_or_above_the_minimum(claims):
    minimum = claims["Paid"].quantile(0.7)
    detector = Detector(0.04, min_amount=minimum)
    first = detector.fit_score(claims[:2000])
    second = detector.process(claims[2000:3500])
    reviewed = first.filter("flagged")[:20]
    detector.teach(reviewed, np.arange(20) % 4 == 0)
    restored = pickle.loads(pickle.dumps(detector))
    third = detector.process(claims[3500:])
    chunks = [restored.process(chunk) for chunk in claims[3500:].iter_slices(37)]
    assert pl.concat(chunks)["score", "flagged"].equals(third["score", "flagged"])
    assert claims.filter(pl.concat([first, second, third])["flagged"])["Paid"].min() >= minimum
    assert first["flagged"].sum() == 80
    for result in (second, third):
        assert 0.025 < result["flagged"].mean() < 0.06


def test_missing_amount_is_eligible_when_no_amount_reaches_the_minimum(claims):
    detector = Detector(min_amount=1e9)
    assert not detector.fit_score(claims[:600])["flagged"].any()
    records = [make_claim("A", Paid=None), make_claim("B", Paid=1e6), make_claim("C", Paid=-2e9)]
    assert detector.score(records)["flagged"].to_list() == [True, False, True]
    detector.min_amount = None
    assert detector.score(records)["flagged"][1]


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "100"])
def test_invalid_minimum_is_rejected(amount):
    with pytest.raises(InputError, match="minimum amount"):
        Detector(min_amount=amount)
