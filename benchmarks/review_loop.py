"""Review-loop yield on 11 labelled tables, against three peers, with and without label noise.

Each table is shuffled and truncated to 20,000 rows. Yield is the number of true finds as a fraction
of a perfect ranking's; the output shows its mean over the seeds.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import datasets
from benchmarks.review_peers import PEERS, build_count_encoded_matrix
from claimsift import Detector
from claimsift.evaluation.rankers import DetectorRanker
from claimsift.evaluation.review_loop import BacktestResult, Ranker, run_review_loop

DETECTOR_NAME = "claimsift"
MAX_ROWS = 20_000
ADBENCH_TABLES = "ALOI campaign donors mammography musk PageBlocks satimage-2 Waveform"
TABLE_LOADERS: dict[str, Callable[[Path], datasets.LabeledTable]] = {
    **{name: partial(datasets.load_adbench, name=name) for name in ADBENCH_TABLES.split()},
    "carclaims": datasets.load_carclaims,
    "cn_members": datasets.load_cn_members,
    "sales": datasets.load_inspected_sales,
}

# For one label noise rate: by ranker, then by table, one result for each seed.
ResultsByRanker = dict[str, dict[str, list[BacktestResult]]]


def build_ranker(name: str, table: pl.DataFrame, seed: int) -> Ranker:
    if name == DETECTOR_NAME:
        return DetectorRanker(Detector(), table.__getitem__)
    return PEERS[name](build_count_encoded_matrix(table), seed)


def read_cached_result(path: Path) -> BacktestResult:
    counts = json.loads(path.read_text())
    return BacktestResult(
        np.array(counts["reviews"]), np.array(counts["finds"]), np.array(counts["possible"])
    )


def write_cached_result(path: Path, result: BacktestResult) -> None:
    counts = {
        "reviews": result.review_counts.tolist(),
        "finds": result.find_counts.tolist(),
        "possible": result.max_find_counts.tolist(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(counts))


def run_backtest(
    ranker: str,
    labeled_table: datasets.LabeledTable,
    seed: int,
    noise_rate: float,
    cache_path: Path | None,
    shuffle: bool = True,
) -> BacktestResult:
    if cache_path and cache_path.exists():
        return read_cached_result(cache_path)
    table, labels = (
        datasets.shuffle_rows(labeled_table, seed, MAX_ROWS) if shuffle else labeled_table
    )
    result = run_review_loop(
        build_ranker(ranker, table, seed), labels, label_noise_rate=noise_rate, seed=seed
    )
    if cache_path:
        write_cached_result(cache_path, result)
    return result


def compare_rankers(options, rankers: list[str], noise_rate: float) -> ResultsByRanker:
    print(f"With {noise_rate:.0%} of the verdicts wrong:\n")
    print(f"| Table | {' | '.join(rankers)} |\n" + "|---" * (len(rankers) + 1) + "|")
    results: ResultsByRanker = {ranker: {} for ranker in rankers}
    rows = []
    for name in options.tables:
        labeled_table = TABLE_LOADERS[name](options.data)
        for ranker in rankers:
            results[ranker][name] = []
            for seed in options.seeds:
                use_cache = options.peer_cache and ranker != DETECTOR_NAME
                cache_path = (
                    options.peer_cache / f"{ranker} {name} {seed} {noise_rate}.json"
                    if use_cache
                    else None
                )
                results[ranker][name].append(
                    run_backtest(ranker, labeled_table, seed, noise_rate, cache_path)
                )
        rows.append(
            [np.mean([run.review_yield for run in by_table[name]]) for by_table in results.values()]
        )
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in rows[-1])} |", flush=True)
    print(f"| **Mean** | {' | '.join(f'**{value:.3f}**' for value in np.mean(rows, axis=0))} |\n")
    return results


def compute_yield_curve(tables: dict[str, list[BacktestResult]]) -> np.ndarray:
    """Return the cumulative yield after each batch, averaged over tables and seeds."""
    runs = [run for seed_results in tables.values() for run in seed_results]
    return np.mean(
        [run.find_counts.cumsum() / run.max_find_counts.cumsum().clip(1) for run in runs], axis=0
    )


def plot_yield_curves(results_by_noise_rate: dict[float, ResultsByRanker], path: Path) -> None:
    from matplotlib.figure import Figure

    colors = dict(
        zip([DETECTOR_NAME, *PEERS], ["#0b6e69", "#8a94a0", "#6c63b5", "#c9771a"], strict=True)
    )
    figure = Figure(figsize=(5.2 * len(results_by_noise_rate), 4), layout="constrained")
    subplots = figure.subplots(1, len(results_by_noise_rate), sharey=True, squeeze=False)[0]
    for axes, (noise_rate, results) in zip(subplots, results_by_noise_rate.items(), strict=True):
        for ranker, tables in results.items():
            curve = compute_yield_curve(tables)
            axes.plot(
                np.arange(len(curve)) + 1,
                curve,
                color=colors[ranker],
                linewidth=2.8 if ranker == DETECTOR_NAME else 1.6,
                label=f"{ranker}  {curve[-1]:.2f}",
            )
        title = f"{noise_rate:.0%} of verdicts wrong" if noise_rate else "All verdicts right"
        axes.set_title(title, loc="left", fontweight="bold")
        axes.set(xlabel="Batches reviewed", xticks=[1, 5, 10, 15, 20])
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e6e9ec")
        axes.legend(frameon=False, loc="lower center", fontsize=9, ncols=2)
    subplots[0].set_ylim(bottom=subplots[0].get_ylim()[0] - 0.07)  # space for the legends
    subplots[0].set_ylabel(f"Yield so far, mean of {len(tables)} tables")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = datasets.build_argument_parser(__doc__)
    parser.add_argument(
        "--tables", nargs="+", choices=list(TABLE_LOADERS), default=list(TABLE_LOADERS)
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(10)))
    parser.add_argument("--wrong", nargs="+", type=float, default=[0.0, 0.1], metavar="SHARE")
    parser.add_argument("--only", choices=["ours", "peers"])
    parser.add_argument("--peer-cache", type=Path, help="a directory to cache the peers' results")
    parser.add_argument("--plot", type=Path, help="draw the curves in this image file")
    options = parser.parse_args()
    ranker_groups = {"ours": [DETECTOR_NAME], "peers": list(PEERS), None: [DETECTOR_NAME, *PEERS]}
    rankers = ranker_groups[options.only]
    results = {
        noise_rate: compare_rankers(options, rankers, noise_rate) for noise_rate in options.wrong
    }
    if options.plot:
        plot_yield_curves(results, options.plot)


if __name__ == "__main__":
    main()
