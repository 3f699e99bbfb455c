from datetime import timedelta

import polars as pl
import pytest

from claimsift import Detector
from tests.claim_factory import DAY_COUNT, get_date, make_claim, make_claims


def test_normal_claim_is_not_flagged(explain_last):
    assert explain_last(make_claim("A")) == ""


def test_duplicate_reason_names_the_original(explain_last):
    reasons = explain_last(make_claim("A"), make_claim("B"))
    assert reasons.startswith("Same Member, Provider, day, Paid and codes as A")


def test_duplicate_match_is_independent_of_code_order(explain_last):
    assert "and codes as A" in explain_last(make_claim("A"), make_claim("B", Dx1="D3", Dx3="D1"))


def test_different_codes_are_never_called_the_same(detector):
    # With 64 bits in a Bloom filter, several of these 300 pairs of codes set the same bits.
    originals, copies = (
        [
            make_claim(f"{name}{n}", Member=f"N{n}", Provider=f"P{n % 40}", Dx3=f"{name}{n}")
            for n in range(300)
        ]
        for name in "AB"
    )
    detector.process(originals)
    reasons = detector.score(copies)["reasons"].explode(empty_as_null=False)
    duplicates = reasons.filter(reasons.str.starts_with("Same Member, Provider, day"))
    assert len(duplicates) > 250
    assert not duplicates.str.contains("codes").any()


def test_equal_codes_are_named_when_a_number_differs(explain_last):
    assert "Paid and codes as A" in explain_last(make_claim("A"), make_claim("B", Units=3.0))


def test_exact_duplicate_is_the_first_reason_despite_stronger_signals(explain_last):
    extreme = {"End": get_date(DAY_COUNT + 300), "Paid": 9e6, "Units": 900.0}
    reasons = explain_last(make_claim("A", **extreme), make_claim("B", **extreme))
    assert reasons.startswith("Same Member, Provider, day, Paid and codes as A | ")


def test_near_duplicate_reason_states_the_difference(explain_last):
    assert "as A, 2 days later" in explain_last(
        make_claim("A"), make_claim("B", day_offset=DAY_COUNT + 2)
    )
    higher_paid = make_claim("D", Member="M-other", Paid=180.0)
    assert "as C (Paid 170 there)" in explain_last(
        {**higher_paid, "ClaimID": "C", "Paid": 170.0}, higher_paid
    )


def test_late_duplicate_matches_its_original(explain_last):
    assert "as A" in explain_last(
        make_claim("A", day_offset=40), make_claim("B"), make_claim("C", day_offset=40)
    )


def test_correction_does_not_match_its_earlier_version(explain_last):
    assert explain_last(make_claim("A"), make_claim("A", Dx2="D9")) == ""


def test_superseded_version_is_not_matched(explain_last):
    assert explain_last(make_claim("A"), make_claim("A", Member="M-right"), make_claim("B")) == ""


def test_rescored_claim_does_not_match_itself(detector):
    detector.process([make_claim("A")])
    assert not detector.score([make_claim("A")])["flagged"][0]


@pytest.mark.parametrize(
    "amounts",
    [(175, -175), (175, -175, 175), (-175, 175, 175), (0, 0), (0, 175)],
    ids=["reversal", "rebill", "reversal first", "denied twice", "denied, then paid"],
)
def test_reversals_and_denials_are_not_duplicates(explain_last, amounts):
    claims = [make_claim(f"A{n}", Paid=float(paid)) for n, paid in enumerate(amounts)]
    assert "Same" not in explain_last(*claims)


def test_duplicate_of_a_rebill_is_flagged(explain_last):
    claims = [
        make_claim(f"A{n}", Paid=paid) for n, paid in enumerate([175.0, -175.0, 175.0, 175.0])
    ]
    assert "Same Member" in explain_last(*claims)


def test_lines_match_only_lines_of_another_claim():
    table = make_claims().with_columns(Line=pl.lit("1"))
    detector = Detector(roles={"ClaimID": "id", "Line": "id"}).fit(table)
    same_claim = detector.process([make_claim("A", Line=str(line)) for line in range(1, 9)])
    assert not same_claim["flagged"].any()
    assert "Same Member" in detector.process([make_claim("B", Line="1")])["reasons"][0][0]


def test_course_of_treatment_is_not_a_duplicate(explain_last):
    visits = [make_claim(f"A{n}", day_offset=DAY_COUNT + 7 * n) for n in range(5)]
    assert not explain_last(*visits).startswith("Same Member, Provider, Paid")


def test_overlapping_stay_is_flagged(explain_last):
    first = make_claim("A", End=get_date(DAY_COUNT + 3))
    second = make_claim(
        "B",
        day_offset=DAY_COUNT + 1,
        End=get_date(DAY_COUNT + 4),
        Provider="P2",
        Procedure="99204",
        Paid=228.0,
    )
    assert "overlaps A by 2 days" in explain_last(first, second)


def test_adjacent_stay_is_flagged(explain_last):
    first = make_claim("A", End=get_date(DAY_COUNT + 2))
    start = first["End"]
    second = make_claim(
        "B", Start=start, End=start + timedelta(2), Procedure="99204", Dx1="D7", Paid=228.0
    )
    assert "back to back with A at the same Provider" in explain_last(first, second)


def test_duplicates_are_matched_without_entity_or_time_columns():
    columns = ["ClaimID", "Procedure", "Dx1", "Units", "Paid"]
    table = make_claims().select(columns)
    duplicate = table[100].with_columns(ClaimID=pl.lit("again"))
    reasons = Detector().fit(table).process(duplicate)["reasons"][0]
    assert reasons[0] == "Same Paid and codes as C0000100"
