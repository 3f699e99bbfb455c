"""Which records rise to the top, and which reasons they carry."""

import copy
from datetime import date

import polars as pl
import pytest

from claimsift import Detector
from tests.claim_factory import DAY_COUNT, PRICES, get_date, make_claim, make_claims


@pytest.fixture(scope="module")
def claims():
    row = pl.int_range(pl.len())
    return make_claims(3000).with_columns(
        Setting=pl.format("S{}", row * 7 % 3),
        # Each admitting diagnosis occurs with only four values of Dx1.
        AdmitDiagnosis=pl.format("A{}", pl.col("Dx1").str.slice(1).cast(int) % 15),
    )


@pytest.fixture(scope="module")
def fitted_detector(claims):
    return Detector().fit(claims)


@pytest.fixture
def detector(fitted_detector):
    return copy.deepcopy(fitted_detector)


def make_full_claim(claim_id, **overrides):
    return make_claim(claim_id, **{"Setting": "S1", "AdmitDiagnosis": "A1"} | overrides)


def test_unseen_code_in_a_column_of_three_values_is_flagged(detector):
    results = detector.score([make_full_claim("A"), make_full_claim("B", Setting="S9")])
    assert results["reasons"].to_list() == [[], ["Setting S9 is on none of 3,000 other claims"]]


def test_counts_are_marked_as_estimates_once_halved(detector, claims, monkeypatch):
    monkeypatch.setattr("claimsift.signals.code_frequency.source.MAX_TOTAL_COUNT", 2000)
    detector.process(claims[:500].with_columns(ClaimID="again-" + pl.col("ClaimID")))
    [reason] = detector.score([make_full_claim("A", Setting="S9")])["reasons"][0]
    assert reason.startswith("Setting S9 is on about 0 in ")


def test_two_diagnoses_are_never_a_rare_pair(detector):
    claim = make_full_claim("A", AdmitDiagnosis="A9", Dx2=None, Dx3=None)
    assert "goes with" not in " ".join(detector.score([claim])["reasons"][0])


@pytest.mark.parametrize(("year", "is_flagged"), [(1900, True), (2099, True), (2028, False)])
def test_service_date_decades_from_the_others_is_flagged(detector, year, is_flagged):
    day = date(year, 3, 5)
    reasons = " ".join(detector.score([make_full_claim("A", Start=day, End=day)])["reasons"][0])
    assert reasons.startswith(f"Start {day} is years away from most claims") == is_flagged


def test_implausible_dates_within_the_fit_are_flagged():
    days = {5: date(1900, 3, 5), 500: date(2099, 1, 1)}
    day = pl.int_range(pl.len()).replace_strict(days, default=pl.col("Start"), return_dtype=pl.Date)
    results = Detector().fit_score(make_claims(1000).with_columns(Start=day, End=day))
    assert results["reasons"][list(days)].list.first().str.contains("years away").all()


def test_small_duplicate_ranks_below_a_large_one_and_stays_flagged(detector):
    def score_duplicate(procedure):
        values = {"Member": procedure, "Procedure": procedure, "Paid": round(2 * PRICES[procedure])}
        return detector.process([make_full_claim(name + procedure, **values) for name in "AB"])[1]

    small, large = score_duplicate("99200"), score_duplicate("99210")
    assert 0.5 < small["score"][0] < large["score"][0] - 0.05
    assert small["flagged"][0]


def test_generic_reason_is_dropped_beside_a_specific_one_on_the_same_columns(detector):
    reasons = detector.score([make_full_claim("A", End=get_date(DAY_COUNT - 30))])["reasons"][0]
    assert reasons.to_list() == ["Start 2024-12-26 is 30 days after End 2024-11-26"]


@pytest.mark.parametrize("rule", ["budget", "learner"])
def test_exact_duplicate_leads_the_learned_reasons(claims, rule):
    detector = Detector()
    results, labels = detector.fit_score(claims[:1500]), (claims["Units"][:1500] == 3).cast(int)
    if rule == "learner":
        list(detector.train(results, labels, "audits"))
    else:
        detector.teach(results[:300], labels[:300])
    detector.rule = rule
    values = {"Units": 3.0, "Paid": round(3 * PRICES["99203"], 2)}
    reasons = detector.process([make_full_claim(name, **values) for name in "AB"])["reasons"][1]
    assert reasons[0] == "Same Member, Provider, day, Paid and codes as A"
