import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift import InputError, simulate_claim_lines
from claimsift.evaluation.simulator.professional.schemes import SCHEME_SPECIALTIES

LINE_ANOMALIES = ["duplicate", "after death", "overpricing"]
IS_OFFICE_VISIT = pl.col("Procedure").str.starts_with("EV")


@pytest.fixture(scope="module")
def simulation():
    return simulate_claim_lines()


@pytest.fixture(scope="module")
def lines(simulation):
    """The lines with their own truth, their provider's truth and their minutes."""
    return (
        simulation.lines.with_columns(simulation.line_truth.select("scheme", "strength"))
        .join(simulation.provider_truth, on="ProviderID", suffix="_provider")
        .join(
            simulation.members.select("MemberID", "DeathDate", "Region"),
            on="MemberID",
            suffix="_member",
        )
        .join(simulation.procedure_minutes, left_on="Procedure", right_on="procedure", how="left")
    )


@pytest.mark.parametrize("seed", range(6))
def test_smallest_size_has_exact_line_count_and_unique_ids(seed):
    lines = simulate_claim_lines(1000, seed).lines
    assert lines.height == lines.n_unique(["ClaimID", "LineNumber"]) == 1000
    assert lines["ServiceDate"].is_sorted()
    assert lines["ServiceDate"].dt.year().unique().to_list() == [2024]


def test_too_few_lines_are_rejected():
    with pytest.raises(InputError, match="n_lines must be 1,000 or more, not 999"):
        simulate_claim_lines(999)


def test_seed_determines_the_tables():
    for left, right in zip(
        simulate_claim_lines(5000, 3), simulate_claim_lines(5000, 3), strict=True
    ):
        assert_frame_equal(left, right)
    assert not simulate_claim_lines(5000, 3).lines.equals(simulate_claim_lines(5000, 4).lines)


def test_year_without_schemes_has_no_labels():
    simulation = simulate_claim_lines(10_000, with_schemes=False)
    assert simulation.line_truth["scheme"].count() == 0
    assert simulation.provider_truth["scheme"].count() == 0


def test_default_size_has_every_scheme(simulation):
    truth = simulation.provider_truth
    assert (truth.height, truth["scheme"].count()) == (260, 18)
    assert set(truth["scheme"].drop_nulls()) == set(SCHEME_SPECIALTIES)
    assert set(simulation.line_truth["scheme"].drop_nulls()) == {
        *SCHEME_SPECIALTIES,
        *LINE_ANOMALIES,
    }


def test_scheme_lines_belong_to_their_provider_and_period(lines):
    scheme_lines = lines.filter(~pl.col("scheme").is_in(LINE_ANOMALIES))
    assert scheme_lines["scheme"].equals(scheme_lines["scheme_provider"])
    # A visit moves to a clinic day of its week.
    assert (scheme_lines["ServiceDate"] - scheme_lines["start_date"]).min().days >= -6


def test_later_versions_repeat_their_original(simulation):
    lines = simulation.lines
    versions = lines.filter(pl.col("FrequencyCode") != "1")
    keys = ["LineNumber", "MemberID", "ProviderID", "ServiceDate", "Procedure"]
    pairs = versions.join(lines, left_on=["OriginalClaimID", *keys], right_on=["ClaimID", *keys])
    assert pairs.height == versions.height
    assert (pairs["PaidDate"] > pairs["PaidDate_right"]).all()
    voids = pairs.filter(FrequencyCode="8")
    assert voids.height > 100
    assert (voids["Paid"] == -voids["Paid_right"]).all()


def test_only_labeled_lines_follow_a_death(lines):
    assert set(lines.filter(pl.col("ServiceDate") > pl.col("DeathDate"))["scheme"]) == {
        "after death"
    }


def test_legitimate_specialties_differ(lines):
    legitimate = lines.filter(pl.col("scheme_provider").is_null())
    measures = legitimate.group_by("Specialty").agg(
        paid=pl.col("Paid").mean(),
        modifier_25=pl.col("Modifier1").eq_missing("25").filter(IS_OFFICE_VISIT).mean(),
        visits=pl.col("ClaimID").n_unique() / pl.col("MemberID").n_unique(),
    )
    by_specialty = measures.rows_by_key("Specialty", named=True, unique=True)
    baseline = by_specialty["Primary care"]
    assert by_specialty["Oncology"]["paid"] > 3 * baseline["paid"]
    assert by_specialty["Dermatology"]["modifier_25"] > 4 * baseline["modifier_25"]
    assert by_specialty["Physiotherapy"]["visits"] > 1.5 * baseline["visits"]
    assert 0.85 < (legitimate["Region"] == legitimate["Region_member"]).mean() < 0.99


def test_longest_days_belong_to_the_impossible_days_scheme(lines):
    days = (
        lines.filter(FrequencyCode="1")
        .group_by("ProviderID", "ServiceDate", "scheme_provider")
        .agg(hours=(pl.col("minutes") * pl.col("Units")).sum() / 60)
    )
    assert set(days.filter(pl.col("hours") > 24)["scheme_provider"]) == {"impossible days"}


def test_diagnoses_match_the_sex_and_are_distinct(simulation):
    lines = simulation.lines.join(simulation.members, "MemberID")
    for code, sex in (("C61", "M"), ("C50.911", "F")):
        has_code = pl.any_horizontal(pl.col("Diagnosis1", "Diagnosis2") == code)
        assert set(lines.filter(has_code)["Sex"]) == {sex}
    assert not (lines["Diagnosis1"] == lines["Diagnosis2"]).any()
