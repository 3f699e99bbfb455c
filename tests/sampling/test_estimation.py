"""`estimate_overpayment` against values computed by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from claimsift import InputError, estimate_overpayment

OVERPAYMENTS = [0, 10, 20, 100, 300, -50, 4000]
LABELS = ["low", "low", "low", "high", "high", "high", "all"]
SIZES = {"low": 300, "high": 12, "all": 1}


def test_simple_sample_uses_students_t_and_the_finite_population_correction():
    estimate = estimate_overpayment([0, 40, 80, 120], population_size=100)
    standard_error = 100 * (8000 / 3) ** 0.5 / 4**0.5 * 0.96**0.5
    assert estimate.point_estimate == 6000
    assert estimate.standard_error == pytest.approx(standard_error)
    assert estimate.lower_limit == pytest.approx(6000 - 1.637744 * standard_error, abs=0.01)


@pytest.mark.parametrize("to_column", [list, np.array, pd.Series, pl.Series])
def test_stratified_sample_adds_totals_and_variances(to_column):
    variance = 300 * 297 * 100 / 3 + 12 * 9 * (92500 / 3) / 3
    unit_sizes = to_column([SIZES[label] for label in LABELS])
    for sizes in SIZES, pd.Series(SIZES), unit_sizes:
        estimate = estimate_overpayment(to_column(OVERPAYMENTS), sizes, strata=to_column(LABELS))
        assert estimate.point_estimate == pytest.approx(3000 + 1400 + 4000)
        assert estimate.standard_error == pytest.approx(variance**0.5)
        assert estimate.lower_limit == pytest.approx(8400 - 1.2815516 * variance**0.5)


@pytest.mark.parametrize("overpayments", [[25.0], [25.0, 0.0, -5.0]])
def test_census_has_no_sampling_error(overpayments):
    estimate = estimate_overpayment(overpayments, len(overpayments))
    assert estimate.lower_limit == pytest.approx(sum(overpayments))


@pytest.mark.parametrize(
    ("overpayments", "population_size", "strata", "message"),
    [
        ([], 10, None, "non-empty"),
        ([[1, 2]], 10, None, r"shape \(1, 2\)"),
        (["$5", 1], 10, None, "numbers only"),
        (pl.Series([1.0, None]), 10, None, "first at index 1"),
        ([1], 10, None, "at least 2 overpayments in the sample"),
        ([1, 2, 3], 2, None, "at least 3"),
        ([1, 2], 10.5, None, "whole number"),
        ([1, 2], float("inf"), None, "whole number"),
        ([1, 2], {"a": 5}, None, "needs `strata`"),
        ([1, 2], 10, ["a", "a"], "must map each label"),
        ([1, 2], {"a": 5}, ["a"], "a label for each"),
        ([1, 2], {"a": 5}, ["a", None], "no size for the stratum None"),
        ([1, 2], {"a": 5, "b": 5}, ["a", "a"], "in the stratum 'b', got 0"),
        ([1, 2], [5, 6], ["a", "a"], "both 5 and 6"),
    ],
)
def test_invalid_input_is_rejected(overpayments, population_size, strata, message):
    with pytest.raises(InputError, match=message):
        estimate_overpayment(overpayments, population_size, strata=strata)


def test_pandas_series_are_matched_by_index():
    amounts, labels = pd.Series(OVERPAYMENTS), pd.Series(LABELS)
    expected = estimate_overpayment(amounts, SIZES, strata=labels).lower_limit
    for sizes in (SIZES, labels.map(SIZES)):
        estimate = estimate_overpayment(amounts.sort_values(), sizes, strata=labels)
        assert estimate.lower_limit == pytest.approx(expected)
