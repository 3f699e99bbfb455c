import polars as pl
import pytest

from claimsift import Detector
from tests.claim_factory import make_claims


@pytest.fixture(scope="module")
def claims():
    return make_claims(1500)


def test_explain_gives_unflagged_rows_the_reasons_that_a_flag_would(claims):
    detector = Detector().fit(claims[:1000])
    explained, scored = detector.explain_records(claims[1000:]), detector.score(claims[1000:])
    assert explained.drop("reasons").equals(scored.drop("reasons"))
    assert explained.filter("flagged").equals(scored.filter("flagged"))
    detector.budget = 1
    is_flagged = (all_flagged := detector.score(claims[1000:]))["flagged"]
    assert is_flagged.sum() > 10 * explained["flagged"].sum()
    assert explained["reasons"].filter(is_flagged).equals(all_flagged["reasons"].filter(is_flagged))
    assert detector.explain_records(claims[:0]).schema == scored.schema


def test_processed_row_is_not_explained_as_its_own_duplicate(claims):
    detector = Detector().fit(claims[:1000])
    expected = detector.process(claims[1000:1100]).pipe(detector.get_signals)["duplicate"]
    explained = detector.explain_records(claims[1000:1100])
    assert detector.get_signals(explained)["duplicate"].filter(expected == 0).sum() == 0


def test_signals_are_named_by_family(claims):
    detector = Detector().fit(claims)
    duplicate = claims[-1:].with_columns(pl.lit("again").alias(claims.columns[0]))
    result = detector.process(duplicate)
    signals = detector.get_signals(result).row(0, named=True)
    assert signals.pop("prior_score") == result["score"][0]
    assert max(signals, key=signals.get) == "duplicate"
    assert "high_for_peers" in signals
