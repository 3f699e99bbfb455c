from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift.errors import InputError
from claimsift.evaluation.simulator.schemes import SCHEME_NAMES
from claimsift.evaluation.simulator.stream import START_DATE, ClaimStream, simulate_claims

CLAIM_COUNT = 150_000
AGE = (pl.col("StartDate") - pl.col("BirthDate")).dt.total_days() / 365.25
NIGHTS = (pl.col("EndDate") - pl.col("StartDate")).dt.total_days()


@pytest.fixture(scope="module")
def table():
    claims, members, truth = simulate_claims(CLAIM_COUNT)
    return claims.join(truth, on="ClaimID").join(members, on="MemberID").sort("ClaimID")


@pytest.fixture(scope="module")
def legitimate_claims(table):
    return table.filter(pl.col("scheme").is_null())


def filter_scheme(table, name, strength=None):
    rows = table.filter(scheme=name)
    return rows.filter(strength=strength) if strength else rows


@pytest.mark.parametrize("n_claims", [1, 37, 3000])
def test_returns_the_requested_number_of_claims(n_claims):
    claims, _, truth = simulate_claims(n_claims)
    assert claims["ClaimID"].n_unique() == len(claims) == n_claims
    assert truth["ClaimID"].equals(claims["ClaimID"])


@pytest.mark.parametrize("arguments", [(0,), (10, 0, 0), (10, 0, float("nan"))])
def test_rejects_a_claim_count_or_rate_below_one(arguments):
    with pytest.raises(InputError, match="1 or more"):
        simulate_claims(*arguments)


def test_seed_determines_the_claims():
    assert_frame_equal(simulate_claims(2000, 5).claims, simulate_claims(2000, 5).claims)
    assert not simulate_claims(2000, 5).claims.equals(simulate_claims(2000, 6).claims)


def test_repeated_iteration_yields_identical_claims():
    stream = ClaimStream(2000)
    assert_frame_equal(*(pl.concat(claims for claims, _ in stream) for _ in range(2)))


def test_a_longer_stream_spans_more_years_at_the_same_rate():
    claims = simulate_claims(60_000, claims_per_day=15).claims
    yearly_counts = (
        claims.group_by(pl.col("StartDate").dt.year()).len().sort("StartDate")["len"][:-1]
    )
    assert len(yearly_counts) >= 10
    assert yearly_counts.is_between(0.95 * 15 * 365, 1.05 * 15 * 365).all()


def test_claims_are_sorted_by_date_and_all_join_to_a_member(table):
    assert len(table) == CLAIM_COUNT
    assert table["StartDate"].is_sorted()
    assert table["StartDate"][0] == START_DATE


def test_all_schemes_and_strengths_occur_at_the_target_fraud_rate(table):
    fraudulent_claims = table.drop_nulls("scheme")
    assert fraudulent_claims.n_unique(["scheme", "strength"]) == 2 * len(SCHEME_NAMES)
    assert len(fraudulent_claims) / len(table) == pytest.approx(0.015, abs=0.001)


def test_claim_ids_do_not_leak_schemes(table):
    numbers = table["ClaimID"].str.strip_prefix("C").cast(int)
    assert (numbers.diff().drop_nulls() == 1).all()
    position_in_day = (pl.int_range(pl.len()) / pl.len()).over("StartDate")
    positions = filter_scheme(table.with_columns(position=position_in_day), "impossible_day")[
        "position"
    ]
    assert positions.mean() == pytest.approx(0.5, abs=0.08)


def test_legitimate_claims_match_member_age_sex_and_lifetime(legitimate_claims):
    assert legitimate_claims.filter(pl.col("EndDate") > pl.col("DeathDate")).is_empty()
    assert legitimate_claims.filter(AGE < 0).is_empty()
    assert set(legitimate_claims.filter(Procedure="DRG807")["Sex"]) == {"F"}
    assert legitimate_claims.filter(Procedure="99392").select(AGE.max()).item() <= 5


def test_provider_sizes_are_skewed(legitimate_claims):
    sizes = legitimate_claims["ProviderID"].value_counts()["count"]
    assert sizes.max() > 20 * sizes.quantile(0.1)


def test_dialysis_recurs_three_times_a_week(legitimate_claims):
    sessions = legitimate_claims.filter(Procedure="90935")
    intervals = sessions.select(pl.col("StartDate").diff().over("MemberID").dt.total_days())
    assert set(intervals.to_series().drop_nulls()) == {2, 3}


def test_a_reversal_cancels_an_earlier_claim_and_is_rebilled(legitimate_claims):
    visits = legitimate_claims.group_by("MemberID", "ProviderID", "StartDate", "Procedure").agg(
        "Paid", "Status"
    )
    corrected = visits.filter(pl.col("Status") == ["paid", "reversed", "paid"])
    assert len(corrected) > 0.98 * len(legitimate_claims.filter(Status="reversed")) > 500
    assert (corrected["Paid"].list.head(2).list.sum() == 0).all()


def test_denials_are_billed_but_not_paid(legitimate_claims):
    denied = legitimate_claims.filter(Status="denied")
    assert set(denied["Paid"]) == {0}
    assert denied["Billed"].min() > 0


def test_telehealth_opens_and_imaging_prices_rise_at_the_change_date(legitimate_claims):
    change_date = ClaimStream(CLAIM_COUNT).change_date
    first_telehealth_date = legitimate_claims.filter(Specialty="Telehealth")["StartDate"].min()
    assert change_date <= first_telehealth_date < change_date + timedelta(4)
    imaging_claims = legitimate_claims.filter(Procedure="71046", Status="paid")
    prices = imaging_claims.group_by(pl.col("StartDate") >= change_date).agg(
        pl.col("Billed").mean()
    )
    before, after = prices.sort("StartDate")["Billed"]
    assert after / before == pytest.approx(1.3, abs=0.03)


def test_exact_duplicate_follows_its_original(table):
    content = pl.struct(pl.exclude("ClaimID", "scheme", "strength"))
    marked = table.with_columns(is_first=content.is_first_distinct())
    assert not filter_scheme(marked, "exact_duplicate")["is_first"].any()


@pytest.mark.parametrize(("strength", "multiplier"), [("subtle", 2), ("blatant", 8)])
def test_overpricing_multiplies_the_median_unit_price(table, strength, multiplier):
    price = pl.col("Billed") / pl.col("Units")
    ratios = table.with_columns(ratio=price / price.median().over("Procedure"))
    assert filter_scheme(ratios, "overpricing", strength)["ratio"].median() == pytest.approx(
        multiplier, 0.15
    )


@pytest.mark.parametrize(
    ("name", "evidence"),
    [
        ("after_death", pl.col("StartDate") > pl.col("DeathDate")),
        ("wrong_sex", pl.col("Sex") != pl.col("Sex").mode().first().over("Procedure")),
        ("long_stay", NIGHTS / NIGHTS.median().over("Procedure") >= 2.5),
        ("impossible_day", pl.len().over("ProviderID", "StartDate") >= 15),
        ("invented_code", pl.len().over("Procedure") <= 2),
        ("extreme_units", pl.col("Units") >= 5 * pl.col("Units").median().over("Procedure")),
        ("upcoding", (pl.col("Procedure") == "99215").mean().over("ProviderID") > 0.25),
    ],
)
def test_scheme_claims_satisfy_their_defining_condition(table, name, evidence):
    assert (
        filter_scheme(table.with_columns(has_evidence=evidence), name)["has_evidence"].mean() > 0.98
    )


@pytest.mark.parametrize(
    ("name", "evidence"),
    [
        ("overlapping_stay", pl.col("StartDate") < pl.col("EndDate").shift()),
        ("split_stay", pl.col("StartDate") == pl.col("EndDate").shift()),
    ],
)
def test_fraudulent_stay_overlaps_or_adjoins_the_previous_stay(table, name, evidence):
    stays = table.filter(Setting="Inpatient").with_columns(has_evidence=evidence.over("MemberID"))
    assert filter_scheme(stays, name)["has_evidence"].mean() > 0.95
