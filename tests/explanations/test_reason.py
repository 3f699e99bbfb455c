import pytest

from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import render_reason

FEATURE = {"column": "Paid", "since": None, "is_age": False}
RANGE_VALUES = {"feature": FEATURE, "low": 10.0, "high": 100.0}


def build_overlap_reason(member, related_id):
    values = {"cells": {"Member": member}, "overlap_days": 3, "noun": "claim"}
    return Reason("overlapping_stay", "stay", ["Member"], values, [related_id])


def test_redaction_leaves_a_number_that_equals_an_erased_id():
    reason = build_overlap_reason("7", "3").redact_identifiers(lambda _, text: text == "3")
    assert render_reason(reason) == "Stay of Member 7 overlaps [erased] by 3 days"


def test_redaction_distinguishes_cells_from_related_ids():
    reason = build_overlap_reason("3", "3").redact_identifiers(lambda column, _: column == "Member")
    assert render_reason(reason) == "Stay of Member [erased] overlaps 3 by 3 days"


def test_redaction_does_not_modify_the_original():
    reason = build_overlap_reason("M1", "C1")
    reason.redact_identifiers(lambda *_: True)
    assert reason == build_overlap_reason("M1", "C1")


def test_redaction_of_rendered_text_matches_whole_identifiers_only():
    values = {"text": "Same Member and Paid as C1, 1 day later; not C12"}
    reason = Reason("duplicate_record", "duplicate", [], values, ["C1"])
    redacted = reason.redact_identifiers(lambda _, text: text == "C1")
    assert render_reason(redacted) == "Same Member and Paid as [erased], 1 day later; not C12"


def test_related_record_without_an_id_is_described():
    text = render_reason(build_overlap_reason("M1", ""))
    assert text == "Stay of Member M1 overlaps an earlier claim by 3 days"


def test_null_character_in_a_cell_is_rendered_as_a_space():
    assert "Member M 1 " in render_reason(build_overlap_reason("M\x001", "C1"))


# The sentences that the pinned scenarios do not produce.
@pytest.mark.parametrize(
    ("code", "values", "expected"),
    [
        (
            "out_of_range",
            RANGE_VALUES | {"value": 150.0, "noun": "claim"},
            "Paid 150 is unusually high: nearly all recent claims have 100 or less",
        ),
        ("unusual_combination", {"operands": []}, "Unusual combination of values"),
        ("confirmed_cluster", {"operands": [], "case_count": 4}, "Like 4 confirmed cases"),
        (
            "classifier_prediction",
            {"operands": [], "label_source": "verdicts"},
            "The learner, trained on verdicts, marks it",
        ),
        (
            "duplicate_record",
            dict.fromkeys(["same_day", "same_amount", "same_codes"], False)
            | dict.fromkeys(["amount_column", "other_amount", "code_group"])
            | {"same_entities": [], "same_content": True, "days_later": 0},
            "Same values as C1",
        ),
    ],
)
def test_template_renders_the_expected_sentence(code, values, expected):
    assert render_reason(Reason(code, "any", [], values, ["C1"])) == expected
