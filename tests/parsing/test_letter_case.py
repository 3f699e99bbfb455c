import itertools

import numpy as np
import polars as pl
import pytest

from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.letter_case import CaseRule, infer_case_rule


@pytest.mark.parametrize(
    ("first", "second", "weakest_distinguishing_rule"),
    [
        ("a0B5eAbCdE", "a0B5eaBcDe", CaseRule.MIXED_ONLY),
        ("a0B5e000001AbCdE", "a0B5e000001AbCde", CaseRule.MIXED_ONLY),
        ("a0B5eAbCdE", "A0B5EABCDE", CaseRule.MIXED_ONLY),
        ("xYz", "xyZ", CaseRule.MIXED_ONLY),
        ("prv001", "PRV001", CaseRule.SENSITIVE),
        ("Prv-A1", "prv-a1", CaseRule.SENSITIVE),
        ("McLean Hospital", "MCLEAN HOSPITAL", CaseRule.SENSITIVE),
        ("Müller", "MÜLLER", CaseRule.SENSITIVE),
    ],
)
@pytest.mark.parametrize("case_rule", CaseRule)
def test_case_rule_applies_on_every_path(first, second, weakest_distinguishing_rule, case_rule):
    expected = hash_values([first, second], case_rule)
    assert (expected[0] != expected[1]) == (case_rule >= weakest_distinguishing_rule)
    # A non-ASCII value in the same batch and a column long enough for the Arrow path.
    values = [first, f" {second} ", "医院"]
    assert np.array_equal(hash_values(values, case_rule)[:2], expected)
    for repeat_count in (1, 6_000):
        assert np.array_equal(
            hash_column(pl.Series(values * repeat_count), case_rule)[:2], expected
        )


@pytest.mark.parametrize("value", ["aB", "ab", "AB", "Éa", "NaN"])
def test_several_case_rules_apply_cyclically(value):
    expected = [hash_values([value], case_rule)[0] for case_rule in CaseRule]
    assert hash_values([value] * 6, list(CaseRule)).tolist() == expected * 2


@pytest.mark.parametrize(
    ("identifiers", "expected"),
    [
        (["".join(pair) for pair in itertools.product("abAB01", repeat=2)], CaseRule.SENSITIVE),
        (["PRV001", "prv001", "Prv002", None], CaseRule.MIXED_ONLY),
        (["memberID1", "memberID2"], CaseRule.MIXED_ONLY),
        (["McLean Hospital", "DeKalb Clinic"], CaseRule.MIXED_ONLY),
        ([1, 2], CaseRule.MIXED_ONLY),
        ([], CaseRule.MIXED_ONLY),
    ],
)
def test_only_base_62_columns_are_case_sensitive(identifiers, expected):
    assert infer_case_rule(pl.Series(identifiers)) is expected
