from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claimsift.parsing.code_hashing import hash_column, hash_values, parse_codes


@pytest.mark.parametrize(
    "variants",
    [
        [
            99213,
            "99213",
            99213.0,
            " 99213 ",
            "99213.0",
            "99,213",
            np.int32(99213),
            Decimal("99213.00"),
        ],
        ["V5832", "v5832", "\u00a0V5832\t", "Ｖ５８３２"],
        ["Ärztin", "ÄRZTIN", "A\u0308rztin"],
        ["=A1", "'=A1"],
        ["1234567890", "1 234 567 890", "1.234.567.890"],
        [True, "true", "TRUE", np.True_],
        [date(2024, 3, 4), datetime(2024, 3, 4), "2024-03-04"],
    ],
)
def test_equivalent_code_formats_have_equal_hashes(variants):
    hashes = set(hash_values(variants).tolist())
    assert len(hashes) == 1
    assert hashes != {0}


def test_distinct_codes_have_distinct_hashes():
    codes = ["0450", "450", "250.00", "250.0", "V1.0", "V1", "none", "0", "abcdefgh", "abcdefghna"]
    assert len(set(hash_values(codes).tolist()) - {0}) == len(codes)


def test_missing_codes_hash_to_zero():
    assert not hash_values([None, float("nan"), "", "  ", "NA", "NULL", "?", "n/a"]).any()


def test_hashes_match_pinned_values():
    assert hash_values(["99213", "a code longer than a word", "内科"]).tolist() == [
        4693156883880664880,
        14717913153633286040,
        6982396309578433211,
    ]


@pytest.mark.parametrize(
    "series",
    [
        pl.Series([1, None, -3]),
        pl.Series([99213.0, None, float("nan"), 1e-7, 2.5, float("inf")]),
        pl.Series(["a", None, "B"], dtype=pl.Categorical),
        pl.Series([True, None, False]),
        pl.Series([datetime(2024, 3, 4), datetime(2024, 3, 4, 5), None]),
        pl.Series([None, None]),
        pl.Series([None], dtype=pl.Float64),
        pl.Series([], dtype=pl.String),
    ],
)
def test_hash_column_matches_hash_values_for_each_dtype(series):
    assert hash_column(series).tolist() == hash_values(series.to_list()).tolist()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text() | st.text("\0 .0-aA")))
def test_hash_is_independent_of_adjacent_values(texts):
    expected = [int(hash_values([text])[0]) for text in texts]
    assert hash_column(pl.Series(texts, dtype=pl.String)).tolist() == expected
    assert hash_values(texts).tolist() == expected


_CODE_LIKE = st.text("\0\t\v ,.0159-'=aANnｎé", max_size=14)
_EDGE_CASE_CODES = [
    "",
    "NA",
    "n/a",
    "99,213",
    "99213.0",
    "'=x",
    "a b",
    "twelve bytes",
    "thirteen byte",
]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.none() | _CODE_LIKE | st.sampled_from(_EDGE_CASE_CODES), min_size=1),
    st.integers(0, 99),
)
def test_arrow_path_matches_short_column_path(texts, start):
    short_column = pl.Series(texts, dtype=pl.String)
    rows = np.random.default_rng(start).integers(len(texts), size=40_000)
    long_column = short_column[rows]
    for cells, source_rows in (
        (long_column[start:], rows[start:]),
        (pl.concat([long_column[start:], long_column], rechunk=False), np.r_[rows[start:], rows]),
    ):
        hashes = np.zeros((len(cells), 2), np.uint64)
        assert parse_codes(cells, hashes[:, 1]).equals(parse_codes(short_column)[source_rows])
        assert np.array_equal(hashes[:, 1], hash_values(texts)[source_rows])
        assert not hashes[:, 0].any()


def test_arrow_path_handles_cache_collisions_and_ignores_data_under_nulls():
    texts = [f"C{number % 30_011:011}" for number in range(100_000)]
    null_mask = np.arange(len(texts)) % 7 == 0
    cells = pl.select(pl.when(~pl.Series(null_mask)).then(pl.Series(texts))).to_series()
    assert np.array_equal(hash_column(cells), hash_values(texts) * ~null_mask)
