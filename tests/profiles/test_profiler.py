from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from claimsift.explanations.templates import render_reason
from claimsift.profiles.code_families import find_code_families
from claimsift.profiles.profiler import _is_repeat
from tests.profiles.line_factory import MINUTES, LineFactory, build_scheme_lines, profile_frame


@pytest.fixture(scope="module")
def lines():
    return build_scheme_lines()


@pytest.fixture(scope="module")
def profiles(lines):
    return profile_frame(lines, MINUTES)


def get_findings(profiles, value):
    return [finding for finding in profiles["provider"].findings if finding.value == value]


def summarize_findings(profiles):
    return [
        (finding.value, finding.evidence, [*map(render_reason, finding.reasons)])
        for column_profiles in profiles.values()
        for finding in column_profiles.findings
    ]


@pytest.mark.parametrize(
    ("provider", "code"),
    [
        ("P0", "modifier_share"),
        ("P1", "code_level"),
        ("P2", "code_pair_share"),
        ("P3", "paid_per_unit"),
        ("P4", "visits_per_member"),
        ("P20", "units_per_line"),
        ("P5", "busy_day_hours"),
        ("P6", "visit_growth"),
        ("P40", "new_provider"),
    ],
)
def test_scheme_has_a_finding(profiles, provider, code):
    assert code in [r.code for finding in get_findings(profiles, provider) for r in finding.reasons]


def test_modifier_finding_has_its_start_and_its_lines(lines, profiles):
    (finding,) = get_findings(profiles, "P0")
    expected = lines.with_row_index().filter(
        pl.col("date") >= datetime(2024, 4, 1), provider="P0", modifier="25"
    )
    assert finding.record_numbers.tolist() == expected["index"].to_list()
    assert finding.timeline.is_marked == [False] * 3 + [True] * 9
    values = finding.reasons[0].values
    excess_fraction = 1 - values["peer_median"] / values["value"]
    assert finding.excess_amount == pytest.approx(
        expected["paid"].sum() * excess_fraction, abs=0.01
    )
    assert "visits since April 2024, against" in render_reason(finding.reasons[0])


def test_upcoding_is_led_by_its_level_and_overpricing_sums_its_codes(lines, profiles):
    assert get_findings(profiles, "P1")[0].reasons[0].code == "code_level"
    paid = lines.filter(provider="P3")["paid"].sum()
    assert get_findings(profiles, "P3")[0].excess_amount == pytest.approx(
        paid * 0.8 / 1.8, rel=0.03
    )


def test_stated_excess_amounts_sum_to_that_of_the_finding(profiles):
    for provider in ("P0", "P1", "P2", "P20"):
        finding = get_findings(profiles, provider)[0]
        amounts = [reason.values["excess_amount"] or 0 for reason in finding.reasons]
        assert sum(amounts) == pytest.approx(finding.excess_amount)


def test_code_of_a_large_minority_is_no_finding():
    factory = LineFactory(5)
    for provider in range(20):
        factory.add_visits(provider, 200)
    is_retained = (pl.col("code") != "L2010") | pl.col("provider").str.contains("^P[0-6]$")
    entities = profile_frame(factory.to_frame().filter(is_retained))["provider"].entities
    assert entities["evidence_codes"].max() < 1


def test_rendering_finding_with_further_codes_is_a_repeat(profiles):
    (finding,) = get_findings(profiles, "P2")
    numbers = finding.record_numbers
    extended = replace(finding, record_numbers=np.r_[numbers, 10**6 + np.arange(len(numbers) + 3)])
    assert _is_repeat(extended, [finding])
    assert not _is_repeat(replace(finding, record_numbers=numbers + 10**6), [finding])


def test_one_scheme_is_one_finding(profiles):
    assert [len(get_findings(profiles, provider)) for provider in ("P1", "P2", "P3", "P5")] == [
        1
    ] * 4


def test_constant_deviation_is_given_no_dates(profiles):
    for provider in ("P1", "P2", "P3", "P4", "P20"):
        assert not any(get_findings(profiles, provider)[0].timeline.is_marked)


def test_ring_is_one_finding_and_evidence_for_each_provider(profiles):
    providers = profiles["provider"]
    (ring,) = [finding for finding in providers.findings if finding.partner_values]
    assert {ring.value, *ring.partner_values} == {"P7", "P8", "P21", "P22"}
    assert render_reason(ring.reasons[0]).startswith("In a group of P21, P22, P7 and P8: ")
    assert ring.timeline.is_marked == [False] * 6 + [True] * 6
    suspects = providers.entities.filter(pl.col("evidence_shared_members") > 2)
    assert set(suspects["value"]) == {"P7", "P8", "P21", "P22"}


def test_neighbours_and_referrals_are_no_ring():
    factory = LineFactory(2).add_legitimate_providers(excluded=range(6))
    for provider in range(6):
        factory.add_visits(provider, 240, members=(5000, 5080))
    for member in range(60):
        factory.add_visit(10, member, member * 5)
        factory.add_visit(30, member, member * 5 + 1)
    providers = profile_frame(factory.to_frame())["provider"]
    assert not [finding for finding in providers.findings if finding.partner_values]


def test_member_with_many_providers_has_a_finding(profiles):
    assert [finding.value for finding in profiles["member"].findings] == ["M5000"]


def test_legitimate_providers_have_almost_no_findings():
    frames = [LineFactory(seed).add_legitimate_providers().to_frame() for seed in range(4)]
    assert sum(len(profile_frame(frame)["provider"].findings) for frame in frames) <= 2


def test_row_order_and_letter_case_of_codes_change_nothing(lines, profiles):
    is_even = pl.int_range(pl.len()) % 2 == 0
    respelled = lines.with_columns(
        code=pl.when(is_even).then(pl.col("code").str.to_lowercase()).otherwise("code")
    )
    shuffled = respelled.sample(fraction=1, shuffle=True, seed=0)
    assert summarize_findings(profile_frame(shuffled, MINUTES)) == summarize_findings(profiles)


def test_peers_are_clustered_without_a_specialty(lines):
    entities = profile_frame(lines, specialty=None)["provider"].entities
    specialties = lines.select(value="provider", specialty="specialty").unique()
    assert entities.join(specialties, "value").n_unique(["peer_group_index", "specialty"]) == 2
    assert entities["peer_group_index"].n_unique() == 2


def test_season_that_affects_all_peers_is_no_finding():
    factory = LineFactory(3)
    for provider in range(20):
        factory.add_visits(provider, 200, (0, 274))
        factory.add_visits(provider, 200, (274, 366), modifier_rate=0.5)
    assert profile_frame(factory.to_frame())["provider"].findings == []


def test_mistyped_year_adds_no_periods(lines):
    dates = lines["date"].clone().scatter([0, 1], [datetime(1900, 1, 1), datetime(2099, 1, 1)])
    (finding,) = get_findings(profile_frame(lines.with_columns(dates)), "P0")
    assert len(finding.timeline.labels) == 12


def test_code_mix_has_shares_beside_the_peer_median(lines, profiles):
    shares = (
        lines.filter(specialty="family")
        .group_by("provider", "member", "date")
        .agg(share=pl.col("code").eq("L2010").any())
        .group_by("provider")
        .agg(pl.mean("share"))
    )
    row = profiles["provider"].code_mix.filter(value="P2", code="L2010").row(0, named=True)
    assert row["share"] == pytest.approx(shares.filter(provider="P2")["share"].item())
    assert row["peer_share"] == pytest.approx(shares["share"].median())


def test_code_families_are_levels_and_severities():
    codes = ["291", "292", "293", "294", "97110", "97112", "99213", "99214"]
    prices = np.array([900, 600, 400, 300, 30, 35, 90, 130])
    families = find_code_families(codes, np.full(8, 100), prices, {(4, 5): 60, (6, 7): 1})
    assert [[codes[i] for i in f] for f in families] == [["293", "292", "291"], ["99213", "99214"]]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_subset_of_rows_and_fields_gives_finite_evidence(lines, seed):
    rng = np.random.default_rng(seed)
    frame = lines.sample(int(rng.choice([1, 2, 30, 800, 6000])), seed=seed)
    for name in rng.choice(frame.columns, rng.integers(3), replace=False):
        replacement = None if rng.random() < 0.5 else frame[name][0]
        frame = frame.with_columns(pl.lit(replacement, frame[name].dtype).alias(name))
    frame = frame.with_columns(pl.col("paid", "units") * rng.choice([1, 1, 0, -1]))
    absent = rng.choice(["specialty", "procedure", "units", "paid_amount"], rng.integers(3))
    profiles = profile_frame(frame, MINUTES, **dict.fromkeys(absent.tolist()))
    has_keys = all(frame[name].count() for name in ("provider", "member", "date"))
    assert list(profiles) == ["provider", "member"] * has_keys
    assert all(p.entities["evidence"].is_finite().all() for p in profiles.values())
    assert all("nan" not in " ".join(texts) for *_, texts in summarize_findings(profiles))
