from math import inf, nan

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from claimsift.parsing.labels import parse_labels
from claimsift.parsing.numbers import parse_number, parse_numbers


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ("1,234.50", 1234.5, nan),
        ("1.234,50", nan, 1234.5),
        ("1\u202f234,5", nan, 1234.5),
        ("1'234.5", 1234.5, nan),
        ("12,34,567", 1234567, nan),
        ("1.234", 1.234, 1234),
        ("0.123", 0.123, nan),
        ("($1,200.00)", -1200, nan),
        ("$-5", -5, -5),
        ("12,50 €", nan, 12.5),
        ("USD 40", 40, 40),
        ("￥３０元", 30, 30),
        ("75-", -75, -75),
        ("−3", -3, -3),
        ("12.5%", 0.125, nan),
        ("1.5E+03", 1500, nan),
        ("-inf", -inf, -inf),
        ("about 30", nan, nan),
        ("1,2,3", nan, nan),
        ("(5", nan, nan),
        ("--5", nan, nan),
        ("1_000", nan, nan),
    ],
)
def test_parse_number_returns_point_and_comma_candidates(text, with_point, with_comma):
    assert_array_equal(parse_number(text), (with_point, with_comma))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.text("0123456789.,-+e ()$", max_size=8) | st.floats().map(str) | st.text()))
def test_parse_numbers_matches_parse_number(texts):
    candidates = parse_numbers(pl.Series(texts, dtype=pl.String))
    expected = np.array([parse_number(text) for text in texts]).reshape(-1, 2)
    assert_array_equal(np.column_stack([candidates.first, candidates.second]), expected)


def test_unrecognized_labels_parse_to_nan():
    cells = pl.Series(["Fraud", " ok", "unkn", None, "1.0", "No", "not fraud", "是", "-1", "10"])
    assert_array_equal(parse_labels(cells), [1, 0, nan, nan, 1, 0, 0, 1, nan, nan])
