"""Simulate how often the 90% lower limit and the demand stay at or below the true overpayment.

With `--data`, first compute the RAT-STATS examples in its `sampling` directory.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import polars as pl

from claimsift import estimate_overpayment
from claimsift.sampling import design
from claimsift.sampling.demand import compute_demand
from claimsift.sampling.design import SamplingMethod, plan_strata
from claimsift.sampling.selection import assign_strata

POPULATION_SIZE = 3000
# The standard deviation of the logarithm of the paid amounts.
AMOUNT_SPREADS = {"near-equal": 0.05, "moderate": 0.5, "skewed": 1.2, "very skewed": 2.0}
ERROR_RATES = (0.05, 0.2, 0.5, 0.8, 0.9, 0.95, 0.98)
# The share of an overpaid claim's amount that is overpaid is uniform from this to 1.
MIN_OVERPAID_SHARES = {"whole": 1.0, "partial": 0.1}


def print_examples(directory: Path) -> None:
    simple = pl.read_csv(directory / "simple.csv")
    stratified = pl.read_csv(directory / "stratified.csv")
    estimates = {
        (706_000, 68_068, 617_575): estimate_overpayment(
            simple["examined"] - simple["audited"], 10_000
        ),
        (1_605_948, 38_870, 1_556_134): estimate_overpayment(
            stratified["difference"], stratified["universe"], strata=stratified["stratum"]
        ),
    }
    for expected, estimate in estimates.items():
        actual = estimate.point_estimate, estimate.standard_error, estimate.lower_limit
        print(f"RAT-STATS {expected}, claimsift {tuple(map(round, actual))}")
        if tuple(map(round, actual)) != expected:
            raise SystemExit("The estimate differs from the published one.")


def simulate_design(
    paid: np.ndarray, overpayments: np.ndarray, method: str, sample_size: int, trial_count: int
) -> dict[str, float]:
    """Return the coverage of the limit and the demand, and their mean share of the true total."""
    generator, strata = np.random.default_rng(1), plan_strata(paid, sample_size, method)
    numbers = assign_strata(paid, strata)
    groups = [(np.flatnonzero(numbers == s.number), s.sample_size) for s in strata]
    is_simple = method == SamplingMethod.SIMPLE
    sizes = len(paid) if is_simple else {s.number: s.population_size for s in strata}
    results = []
    for _ in range(trial_count):
        indices = np.concatenate([generator.choice(*group, replace=False) for group in groups])
        labels = None if is_simple else numbers[indices]
        estimate = estimate_overpayment(overpayments[indices], sizes, strata=labels)
        unsampled_total = paid.sum() - paid[indices].sum()
        demand = compute_demand(estimate, overpayments[indices], unsampled_total, labels)
        results.append((estimate.lower_limit, demand.amount))
    limits, demands = np.array(results).T / overpayments.sum()
    return {
        "limit_coverage": np.mean(limits <= 1),
        "demand_coverage": np.mean(demands <= 1),
        "limit_share": limits.mean(),
        "demand_share": demands.mean(),
    }


def simulate_populations(sample_sizes: list[int], trial_count: int) -> pl.DataFrame:
    generator, rows = np.random.default_rng(0), []
    for amounts, kind, error_rate in itertools.product(
        AMOUNT_SPREADS, MIN_OVERPAID_SHARES, ERROR_RATES
    ):
        paid = generator.lognormal(5, AMOUNT_SPREADS[amounts], POPULATION_SIZE).round(2) + 0.01
        shares = generator.uniform(MIN_OVERPAID_SHARES[kind], 1, POPULATION_SIZE)
        is_overpaid = generator.permutation(POPULATION_SIZE) < error_rate * POPULATION_SIZE
        overpayments = (paid * shares * is_overpaid).round(2)
        for method, size in itertools.product(SamplingMethod, sample_sizes):
            row = {"amounts": amounts, "kind": kind, "error_rate": error_rate}
            row |= {"method": method.value, "size": size}
            rows.append(row | simulate_design(paid, overpayments, method, size, trial_count))
    return pl.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[15, 30, 100])
    parser.add_argument("--trials", type=int, default=600)
    arguments = parser.parse_args()
    if arguments.data:
        print_examples(arguments.data / "sampling")
    # Sizes below the minimum show what it prevents.
    design.MIN_SAMPLE_SIZE = min(arguments.sizes)
    results = simulate_populations(arguments.sizes, arguments.trials)
    coverages = pl.col("limit_coverage", "demand_coverage")
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3):
        print(
            results.group_by("amounts", "method", "size", maintain_order=True).agg(
                coverages.mean(),
                coverages.min().name.prefix("min_"),
                pl.col("limit_share", "demand_share").mean(),
            )
        )
        print(results.sort("limit_coverage").head(8), results.sort("demand_coverage").head(12))


if __name__ == "__main__":
    main()
