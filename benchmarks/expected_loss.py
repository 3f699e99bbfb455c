"""Fraudulent money found in 100 reviews, by the order in which the cases are reviewed.

The detector is fitted on the first tenth of the records, and the rest arrive in 10 batches. After
each, the first 10 open cases are reviewed, the verdicts are learned and the others are re-ranked.
Each order has a detector of its own.
"""

import copy
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import datasets
from claimsift import Detector, simulate_claim_lines, simulate_claims
from claimsift.records.lookup_join import join_frames
from claimsift.scoring.case_probability import (
    CaseCalibration,
    build_reliability_table,
    compute_calibration_error,
    sort_by_expected_loss,
)

ROUND_COUNT, ROUND_REVIEWS = 10, 10
DATASET_NAMES = ("claims", "lines", "sales")
PEER_NAMES = ("score", "amount", "amount, all records")


def load_dataset(name: str, data_directory: Path, row_count: int, seed: int) -> tuple:
    """Return a table, whether each record is fraudulent, and the name of the amount column."""
    if name == "sales":
        inspected = datasets.load_inspected_sales(data_directory)
        table, labels = datasets.shuffle_rows(inspected, seed, row_count)
        return table, labels == 1, "Val"
    if name == "claims":
        table, members, truth = simulate_claims(row_count, seed)
    else:
        table, members, _, truth, _ = simulate_claim_lines(row_count, seed)
    return join_frames(table, members), truth["scheme"].is_not_null().to_numpy(), "Paid"


def split_rounds(row_count: int) -> Iterator[tuple[int, int]]:
    return pairwise(np.linspace(row_count // 10, row_count, ROUND_COUNT + 1).astype(int).tolist())


def review_largest_records(truth: pl.DataFrame) -> pl.DataFrame:
    reviews = truth.clear()
    for _, stop in split_rounds(len(truth)):
        unreviewed = truth[:stop].join(reviews, "number", "anti").drop_nulls("amount")
        reviews = pl.concat([reviews, unreviewed.top_k(ROUND_REVIEWS, by="amount")])
    return reviews


def review_cases(
    fitted: Detector,
    first_result: pl.DataFrame,
    table: pl.DataFrame,
    truth: pl.DataFrame,
    order: str,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the reviews and the cases left open, each with its latest `probability`."""
    detector = copy.deepcopy(fitted)
    results, reviews = first_result, None
    for start, stop in split_rounds(len(table)):
        results = pl.concat([results, detector.process(table[start:stop])])
        numbers = results["flagged"].arg_true()
        if reviews is not None:
            numbers = numbers.filter(~numbers.is_in(reviews["number"].implode()))
        recalled = detector.recall(table[numbers], results[numbers]["signals"], numbers)
        queue = truth[numbers].with_columns(priority=recalled["score"], origin=pl.lit("score"))
        calibration = CaseCalibration.fit(queue.clear() if reviews is None else reviews)
        queue = calibration.add_estimates(queue)
        if order == "expected loss":
            queue = sort_by_expected_loss(queue)
        else:
            column = "priority" if order == "score" else "amount"
            queue = queue.sort(column, descending=True, nulls_last=True, maintain_order=True)
        reviewed = queue.head(ROUND_REVIEWS)
        detector.teach(results[reviewed["number"]], reviewed["is_find"].cast(pl.Int8))
        reviews = reviewed if reviews is None else pl.concat([reviews, reviewed])
    return reviews, queue.slice(ROUND_REVIEWS)


def sum_found_amounts(reviews: pl.DataFrame) -> float:
    return reviews.filter("is_find")["amount"].sum()


def sum_largest_frauds(records: pl.DataFrame) -> float:
    """Return the most that any order of `records` could find."""
    return records.filter("is_find")["amount"].top_k(ROUND_COUNT * ROUND_REVIEWS).sum()


def measure_error(cases: pl.DataFrame) -> float:
    table = build_reliability_table(cases["probability"].to_numpy(), cases["is_find"].to_numpy())
    return compute_calibration_error(table)


def measure_orders(table: pl.DataFrame, is_fraud: np.ndarray, column: str, seed: int) -> dict:
    truth = pl.DataFrame({"amount": table[column].cast(pl.Float64), "is_find": is_fraud})
    truth = truth.with_row_index("number")
    fitted = Detector(random_state=seed)
    first_result = fitted.fit_score(table[: len(table) // 10])
    row = {"amount, all records": sum_found_amounts(review_largest_records(truth))}
    for order in ("score", "amount", "expected loss"):
        reviews, open_cases = review_cases(fitted, first_result, table, truth, order)
        row[order] = sum_found_amounts(reviews)
    return row | {
        "best of the cases": sum_largest_frauds(pl.concat([reviews, open_cases])),
        "best of all records": sum_largest_frauds(truth),
        "error, reviewed": measure_error(reviews),
        "error, open": measure_error(open_cases),
    }


def main() -> None:
    parser = datasets.build_argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
    parser.add_argument("--rows", type=int, default=40_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12, 13, 14])
    options = parser.parse_args()
    for name in options.only:
        rows = [
            measure_orders(*load_dataset(name, options.data, options.rows, seed), seed)
            for seed in options.seeds
        ]
        means = pl.DataFrame(rows).mean().row(0, named=True)
        best_peer = max(PEER_NAMES, key=means.__getitem__)
        ratios = [row["expected loss"] / row[best_peer] for row in rows]
        print(f"\n{name}")
        for label, mean in means.items():
            print(f"  {label:20} {mean:14,.{3 if label.startswith('error') else 0}f}")
        print(
            f"  against {best_peer}: {means['expected loss'] / means[best_peer]:.2f}x "
            f"({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
