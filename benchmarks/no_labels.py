"""Ranking quality with default settings and no labels: inspected sales, and the ADBench tables."""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import datasets
from benchmarks.sklearn_forest import compute_forest_scores
from claimsift import Detector

MAX_ROWS = 40_000


def score_with_both_models(table: pl.DataFrame) -> list[np.ndarray]:
    return [Detector().fit_score(table)["score"].to_numpy(), compute_forest_scores(table)]


def print_sales(data_directory: Path) -> None:
    table, labels = datasets.load_sales(data_directory)
    is_inspected = ~np.isnan(labels)
    scores = [*score_with_both_models(table), compute_forest_scores(table.select("Quant", "Val"))]
    claimsift_auc, *peer_aucs = (
        roc_auc_score(labels[is_inspected], model_scores[is_inspected]) for model_scores in scores
    )
    print("| Sales | claimsift | scikit-learn forest, on its better columns |\n|---|---|---|")
    print(f"| AUC on inspected rows | {claimsift_auc:.3f} | {max(peer_aucs):.3f} |\n", flush=True)


def print_adbench(data_directory: Path, names: list[str]) -> None:
    print("| Table | AUC | scikit-learn's | Average precision | scikit-learn's |")
    print("|---" * 5 + "|")
    rows = []
    for name in names:
        table, labels = datasets.shuffle_rows(
            datasets.load_adbench(data_directory, name), 0, MAX_ROWS
        )
        scores = score_with_both_models(table)
        row = [
            metric(labels, model_scores)
            for metric in (roc_auc_score, average_precision_score)
            for model_scores in scores
        ]
        rows.append(row)
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in row)} |", flush=True)
    print(f"| **Mean** | {' | '.join(f'**{value:.3f}**' for value in np.mean(rows, axis=0))} |")


def main() -> None:
    parser = datasets.build_argument_parser(__doc__)
    parser.add_argument("--only", choices=["sales", "adbench"])
    parser.add_argument("--tables", nargs="+", help="ADBench tables (default: all)")
    options = parser.parse_args()
    if options.only != "adbench":
        print_sales(options.data)
    if options.only != "sales":
        print_adbench(options.data, options.tables or datasets.list_adbench_tables(options.data))


if __name__ == "__main__":
    main()
