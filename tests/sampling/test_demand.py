"""The demand stays between 0 and the paid total, and covers where the usual limit does not."""

import numpy as np
import pytest
from scipy.stats import hypergeom

from claimsift import estimate_overpayment
from claimsift.sampling.demand import DemandBasis, compute_demand


def compute_simple_demand(overpayments, population_size, unsampled_paid_total):
    estimate = estimate_overpayment(overpayments, population_size)
    return compute_demand(estimate, overpayments, unsampled_paid_total)


@pytest.mark.parametrize(
    ("overpayments", "unsampled_paid_total", "expected_amount", "expected_basis"),
    [
        # 50,000 less 1.3114 standard errors of 9,144.43.
        ([100, 0] * 15, 97_000, pytest.approx(38_007.7, abs=0.1), DemandBasis.LOWER_LIMIT),
        ([100, 0] * 15, 5_000, 6_500, DemandBasis.PAID_AMOUNT),
        ([100] + [0] * 29, 97_000, 100, DemandBasis.SAMPLE_TOTAL),
        ([-20] + [0] * 29, 97_000, 0, DemandBasis.NO_OVERPAYMENT),
        ([0] * 30, 97_000, 0, DemandBasis.NO_OVERPAYMENT),
        # With 928 of 1,000 overpaid, 30 of 30 are drawn just over 1 time in 10.
        ([100] * 30, 97_000, 92_800, DemandBasis.ERROR_RATE_LIMIT),
    ],
)
def test_demand_and_its_basis(overpayments, unsampled_paid_total, expected_amount, expected_basis):
    demand = compute_simple_demand(overpayments, 1000, unsampled_paid_total)
    assert demand == (expected_amount, expected_basis)


@pytest.mark.parametrize("overpaid_count", [900, 930, 950, 980, 999])
def test_demand_covers_nine_times_in_ten_at_high_error_rates(overpaid_count):
    counts = np.arange(31)
    demands = [compute_simple_demand([100] * k + [0] * (30 - k), 1000, 97_000) for k in counts]
    is_covered = [demand.amount <= 100 * overpaid_count for demand in demands]
    assert hypergeom.pmf(counts, 1000, overpaid_count, 30) @ is_covered >= 0.9


def test_take_all_stratum_is_demanded_in_full():
    overpayments, strata = [100] * 30 + [50_000], [1] * 30 + [2]
    estimate = estimate_overpayment(overpayments, {1: 1000, 2: 1}, strata=strata)
    assert compute_demand(estimate, overpayments, 97_000, strata).amount == 142_800
