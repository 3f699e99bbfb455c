import pytest

from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import register_template, render_reason


def test_duplicate_reason_code_is_rejected_at_registration():
    with pytest.raises(ValueError, match="'rare_code' has a template already"):
        register_template("rare_code")


def test_unknown_reason_code_renders_its_family():
    assert "'odd amount'" in render_reason(Reason("odd_amount", "odd amount"))


@pytest.mark.parametrize(("median", "expected"), [(1.0000092, "0"), (3.5, "2.5")])
def test_duration_median_near_zero_has_no_exponent(median, expected):
    values = {
        "feature": {"column": "End", "since": "Start", "is_age": False},
        "value": 9,
        "compared_value": 10,
        "median": median,
        "per": None,
        "per_day": False,
        "cells": {},
        "noun": "claim",
    }
    text = render_reason(Reason("above_peers", "high for peers", ["End"], values))
    assert text.endswith(f"median of {expected} for recent claims")
