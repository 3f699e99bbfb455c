"""Sample designs, and the reproducibility of a draw."""

import hashlib

import numpy as np
import pytest

from claimsift import InputError, estimate_overpayment
from claimsift.sampling.design import MIN_SAMPLE_SIZE, plan_strata, suggest_sample_size
from claimsift.sampling.selection import draw_sample

SKEWED_AMOUNTS = np.random.default_rng(0).lognormal(5, 1.2, 1000).round(2)


@pytest.mark.parametrize("method", ["simple", "stratified"])
def test_documented_algorithm_reproduces_the_sample(method):
    sample = draw_sample(SKEWED_AMOUNTS, 90, seed=7, method=method)
    order = sorted(range(1000), key=lambda i: hashlib.sha256(b"7:%d" % (i + 1)).digest())
    expected = set()
    for stratum in sample.strata:
        members = [
            i for i in order if stratum.min_amount <= SKEWED_AMOUNTS[i] <= stratum.max_amount
        ]
        assert len(members) == stratum.population_size
        assert set(sample.stratum_numbers[members]) == {stratum.number}
        expected.update(members[: stratum.sample_size])
    assert sample.indices.tolist() == [index for index in order if index in expected]
    assert len(expected) == 90


def test_strata_have_equal_totals_and_outliers_are_all_taken():
    *random_strata, take_all = plan_strata([*SKEWED_AMOUNTS, 9e4, 5e5], 40, "stratified")
    assert take_all[1:] == (9e4, 5e5, 5.9e5, 2, 2)
    assert random_strata[0].paid_total == pytest.approx(random_strata[1].paid_total, rel=0.01)


@pytest.mark.parametrize(
    "amounts",
    [
        [50.0],
        [50.0] * 200,
        [50.0] * 199 + [1e6],
        [1.0] * 100 + [900.0] * 40,
        2.0 ** np.arange(45),
        SKEWED_AMOUNTS[:70],
    ],
)
def test_every_design_is_complete_and_estimable(amounts):
    for size in range(min(MIN_SAMPLE_SIZE, len(amounts)), len(amounts) + 1):
        strata = plan_strata(amounts, size, "stratified")
        assert sum(stratum.sample_size for stratum in strata) == size
        assert sum(stratum.population_size for stratum in strata) == len(amounts)
        for stratum in strata:
            assert min(2, stratum.population_size) <= stratum.sample_size <= stratum.population_size


@pytest.mark.parametrize("method", ["simple", "stratified"])
def test_suggested_size_reaches_the_precision(method):
    size = suggest_sample_size(SKEWED_AMOUNTS, method=method, precision=0.15)
    generator, errors = np.random.default_rng(1), []
    for seed in range(150):
        overpayments = SKEWED_AMOUNTS * (generator.random(1000) < 0.5)
        sample = draw_sample(SKEWED_AMOUNTS, size, seed=seed, method=method)
        estimate = estimate_overpayment(
            overpayments[sample.indices],
            sample.population_sizes,
            strata=sample.stratum_numbers[sample.indices],
        )
        errors.append(estimate.point_estimate / overpayments.sum() - 1)
    assert abs(np.mean(errors)) < 0.03
    assert 1.2816 * np.std(errors) == pytest.approx(0.15, rel=0.2)


@pytest.mark.parametrize(
    ("amounts", "size", "method", "message"),
    [
        (SKEWED_AMOUNTS, 5, "simple", "from 30 to 1,000"),
        (SKEWED_AMOUNTS, 1001, "simple", "from 30 to 1,000"),
        (SKEWED_AMOUNTS, 50, "cluster", "simple or stratified"),
        ([5.0, 0.0], 2, "simple", "above 0"),
    ],
)
def test_invalid_design_is_rejected(amounts, size, method, message):
    with pytest.raises(InputError, match=message):
        draw_sample(amounts, size, seed=1, method=method)
