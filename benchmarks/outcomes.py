"""How well `rank` orders the providers without an outcome, given the outcomes of the others."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.timing import print_table
from claimsift import simulate_claim_lines
from claimsift.queries.entity_ranking import rank_entities
from claimsift.workspace.profiling import load_profiles
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter

# Each scenario's fraction of providers with an outcome, and fraction of those that are inverted.
SCENARIOS = {
    "Half": (0.5, 0.0),
    "Half, a fifth of them wrong": (0.5, 0.2),
    "Half, random": (0.5, 0.5),
    "A tenth": (0.1, 0.0),
}


def get_scores(workspace: WorkspaceWriter, column: str, values: pl.Series) -> np.ndarray:
    ranking = rank_entities(workspace.reader, column, len(values))
    return values.replace_strict(ranking["value"], ranking["score"], default=0.0).to_numpy()


def measure_splits(
    workspace: WorkspaceWriter, column: str, anomalous_values: pl.Series, seeds: Sequence[int]
) -> pl.DataFrame:
    """Return the AUCs on the providers without an outcome, for each scenario and split."""
    with workspace.reader.database.begin_read() as connection:
        entities = load_profiles(connection, column).entities
    values, paid = entities["value"], entities["paid_amount"].to_numpy()
    labels = values.is_in(anomalous_values.implode()).to_numpy()
    initial_scores, rows = get_scores(workspace, column, values), []
    for scenario, (fraction, error_rate) in SCENARIOS.items():
        for seed in seeds:
            rng = np.random.default_rng(seed)
            is_known = rng.permutation(len(values)) < fraction * len(values)
            verdicts = np.where(
                labels ^ (rng.random(len(values)) < error_rate), "anomalous", "normal"
            )
            outcomes = np.where(is_known, verdicts.astype(object), None)
            workspace.add_outcomes(
                column, list(map(Verdict, values, outcomes, strict=True)), "benchmark"
            )
            columns = paid, initial_scores, get_scores(workspace, column, values)
            rows.append(
                [scenario, *(roc_auc_score(labels[~is_known], c[~is_known]) for c in columns)]
            )
    return pl.DataFrame(rows, ["scenario", "paid", "before", "after"], orient="row")


def measure_file(
    path: Path, column: str, anomalous_values: pl.Series, seeds: Sequence[int]
) -> pl.DataFrame:
    with tempfile.TemporaryDirectory() as directory, WorkspaceWriter(directory) as workspace:
        scan_files(workspace, ScanOptions([path], "benchmark"))
        return measure_splits(workspace, column, anomalous_values, seeds)


def measure_simulated_year(seed: int) -> pl.DataFrame:
    simulation = simulate_claim_lines(seed=seed)
    scheme_providers = simulation.provider_truth.drop_nulls("scheme")["ProviderID"]
    with tempfile.TemporaryDirectory() as directory:
        simulation.lines.write_csv(path := Path(directory, "lines.csv"))
        return measure_file(path, "ProviderID", scheme_providers, [seed])


def print_results(title: str, results: pl.DataFrame) -> None:
    print_table(
        [title, "Total paid", "Score, no outcomes", "Score", "Range"],
        (
            [
                scenario,
                *(f"{group[name].mean():.3f}" for name in ("paid", "before", "after")),
                f"{group['after'].min():.3f} to {group['after'].max():.3f}",
            ]
            for (scenario,), group in results.group_by("scenario", maintain_order=True)
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the directory with claims/inpatient.csv.gz")
    parser.add_argument("--splits", type=int, nargs="+", default=range(10), help="their seeds")
    parser.add_argument("--seeds", type=int, nargs="*", default=range(6), help="simulated years")
    options = parser.parse_args()
    if options.data:
        labels = pl.read_csv(options.data / "claims/provider_labels.csv")
        anomalous_values = labels.filter(PotentialFraud="Yes")["Provider"]
        path = options.data / "claims/inpatient.csv.gz"
        print_results("Inpatient", measure_file(path, "Provider", anomalous_values, options.splits))
    if options.seeds:
        print_results("Simulated", pl.concat(map(measure_simulated_year, options.seeds)))


if __name__ == "__main__":
    main()
