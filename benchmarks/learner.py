"""FTRL-FM against Vowpal Wabbit: prequential AUC, and time from a file to predictions.

python -m benchmarks.learner --data DIR
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score
from vowpalwabbit import Workspace

from benchmarks import datasets
from benchmarks.datasets import LabeledTable
from benchmarks.timing import measure_min_seconds, print_table
from claimsift import FTRLFMClassifier

SEEDS = (0, 1, 2)

# The best of 19 to 29 settings tried on each table, over rates, optimisers, crosses and
# penalties. Triples are a little better on the first table and pairs are faster, so it has both.
PEER_SETTINGS = {
    "amazon_access": ["-q aa --cubic aaa -b 24 -l 0.7", "-q aa -b 22 -l 1"],
    "carclaims": ["-q aa --coin --ftrl_alpha 12"],
    "elec2": ["-q aa -l 300 --power_t 0.55"],
}

# Tables that were not used to tune the learner's defaults. The peer gets its best setting on each.
HELD_OUT_TABLES = ["ALOI", "donors", "musk", "satimage-2", "skin", "Stamps", "vertebral", "WDBC"]
HELD_OUT_SETTINGS = ["-l 0.5", "-l 10", "--coin", "-q aa -l 0.5", "-q aa -l 10", "-q aa --coin"]


def load_permutations(data_directory: Path, name: str) -> list[LabeledTable]:
    """Return one shuffle for each seed, except for elec2, which stays in time order."""
    if name == "elec2":
        table = pl.read_csv(data_directory / "records/elec2.csv.gz")
        return [(table.drop("class"), (table["class"] == 1).to_numpy())]
    if name == "amazon_access":
        table = pl.read_csv(data_directory / "records/amazon_access.csv.gz")
        labeled_table = table.drop("ACTION"), (table["ACTION"] == 0).to_numpy()
    else:
        labeled_table = datasets.load_carclaims(data_directory)
    return [datasets.shuffle_rows(labeled_table, seed, len(labeled_table[1])) for seed in SEEDS]


def write_files(directory: Path, table: pl.DataFrame, labels: np.ndarray) -> None:
    """Write CSV and VW files. Only the VW file marks integer columns as categorical."""
    table.with_columns(label=pl.Series(labels.astype(int))).write_csv(directory / "table.csv")
    features = [
        pl.format(f"{index}:{{}}", column.cast(pl.Float32))
        if column.dtype.is_float()
        else pl.format(f"{index}={{}}", column.cast(pl.String).str.replace_all("[ :|]", "_"))
        for index, column in enumerate(table)
    ]
    prefixes = pl.Series(np.where(labels, "1 |a", "-1 |a"))
    lines = pl.select(pl.concat_str(prefixes, *features, separator=" ")).to_series()
    (directory / "table.vw").write_text("\n".join(lines) + "\n")


def run_claimsift(directory: Path) -> None:
    table = pl.read_csv(directory / "table.csv")
    probabilities = FTRLFMClassifier().progressive_proba(table.drop("label"), table["label"])
    pl.DataFrame([probabilities]).write_csv(directory / "predictions", include_header=False)


def run_peer(directory: Path, settings: str, write_predictions: bool = True) -> None:
    arguments = ["-d", str(directory / "table.vw")]
    if write_predictions:
        arguments += ["-p", str(directory / "predictions")]
    arguments += ["--quiet", "--loss_function=logistic", *settings.split()]
    Workspace(arg_list=arguments).finish()


def measure_auc(directory: Path, labels: np.ndarray, settings: str | None = None) -> float:
    """Return the peer's AUC with `settings`, or claimsift's if `settings` is None."""
    if settings:
        run_peer(directory, settings)
    else:
        run_claimsift(directory)
    return float(roc_auc_score(labels, np.loadtxt(directory / "predictions")))


def compare_tuned_tables(data_directory: Path, directory: Path) -> Iterator[list[object]]:
    for name, candidates in PEER_SETTINGS.items():
        aucs = []
        for table, labels in load_permutations(data_directory, name):
            write_files(directory, table, labels)
            aucs.append(
                [measure_auc(directory, labels, settings) for settings in [None, *candidates]]
            )
        claimsift_auc, *peer_aucs = np.mean(aucs, axis=0).tolist()
        for settings, peer_auc in zip(candidates, peer_aucs, strict=True):
            runners = {
                "claimsift": partial(run_claimsift, directory),
                "peer": partial(run_peer, directory, settings),
                "peer_without_output": partial(
                    run_peer, directory, settings, write_predictions=False
                ),
            }
            claimsift_time, peer_time, no_output_time = measure_min_seconds(
                runners, rounds=5, warm_up=False
            ).values()
            times = [f"{seconds * 1000:.0f} ms" for seconds in (claimsift_time, peer_time)]
            ratios = [f"{seconds / claimsift_time:.1f}x" for seconds in (peer_time, no_output_time)]
            yield [name, f"`{settings}`", claimsift_auc, peer_auc, *times, *ratios]


def compare_held_out_tables(data_directory: Path, directory: Path) -> Iterator[list[object]]:
    for name in HELD_OUT_TABLES:
        table, labels = datasets.shuffle_rows(
            datasets.load_adbench(data_directory, name), 0, 10_000
        )
        write_files(directory, table, labels)
        candidates = HELD_OUT_SETTINGS if table.width <= 64 else HELD_OUT_SETTINGS[:3]
        best_peer_auc = max(measure_auc(directory, labels, settings) for settings in candidates)
        yield [
            name,
            f"{table.height:,} x {table.width}",
            measure_auc(directory, labels),
            best_peer_auc,
        ]


def main() -> None:
    data_directory = datasets.build_argument_parser(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as directory:
        header = ["Table", "VW settings", "AUC", "VW AUC", "Time", "VW time", "Speed-up"]
        print_table(
            [*header, "If VW writes nothing"], compare_tuned_tables(data_directory, Path(directory))
        )
        print_table(
            ["Table", "Shape", "AUC", "VW AUC"],
            compare_held_out_tables(data_directory, Path(directory)),
        )


if __name__ == "__main__":
    main()
