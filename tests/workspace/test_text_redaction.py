import pytest

from claimsift.workspace.removal.text_redaction import MEMBER_WORDS, TextRedactor

REDACTOR = TextRedactor(
    ["17", "M10442", "a0B5eAbCdE", "123456789"],
    ["12", "340", "2500001", "CLM17#2"],
    ["BeneID", *MEMBER_WORDS],
    ["ICN"],
    is_retained={"a0B5eaBcDe", "M10442-01"}.__contains__,
)


@pytest.mark.parametrize(
    "text",
    [
        "Billed 12 units; recover $340.50",
        "Seen 17 times since 12/17/2024, 340 in all",
        "The claim 12 days later; recover $2500001 or 2500001.50",
        "member 12 and claim 17",
        "claim 120, member 170, M104420, XM10442",
        "a0B5eaBcDe and M10442-01 are other members",
    ],
)
def test_quantities_and_other_identifiers_are_unchanged(text):
    assert REDACTOR.redact_text(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Claim #12, 12 units", "Claim #[erased], 12 units"),
        ("claims 7, 12 and 340.", "claims 7, [erased] and [erased]."),
        ("Duplicate of 340 (ICN=12)", "Duplicate of [erased] (ICN=[erased])"),
        ("patient no. 17, BeneID: 17", "patient no. [erased], BeneID: [erased]"),
        ("see 2500001 and 123456789.", "see [erased] and [erased]."),
        ("m10442's CLM17#2", "[erased]'s [erased]"),
        ("İ同a0B5eAbCdE一样", "İ同[erased]一样"),
        ("in/member_17.csv", "in/member_[erased].csv"),
    ],
)
def test_identifiers_are_redacted(text, expected):
    assert REDACTOR.redact_text(text) == expected


def test_lookups_are_linear_in_the_length_of_a_hyphenated_text():
    def count_lookup_characters(token_count):
        lookups = []
        redactor = TextRedactor(["M10442"], [], ["member"], [], is_retained=lookups.append)
        assert redactor.redact_text("M10442-" * token_count) == "[erased]-" * token_count
        return sum(map(len, lookups))

    assert count_lookup_characters(2000) < 3 * count_lookup_characters(1000)
