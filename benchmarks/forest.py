"""The forest against its peers: speed and long streams on simulated tables, and AUC on ADBench.

python -m benchmarks.forest --data DIR
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import isotree
import joblib
import numpy as np
from coniferest.isoforest import IsolationForest as ConiferestForest
from river.anomaly import HalfSpaceTrees
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.timing import measure_min_seconds, print_table
from claimsift import AdaptiveIsolationForest

THREAD_COUNT = 2
SHAPES = [(200_000, 10), (100_000, 100), (40_000, 500)]
SINGLE_RECORD_COUNT = 1000
PARITY_SEED_COUNT = 5
PARITY_MAX_ROWS = 10_000


def measure_speed(n_rows: int, n_columns: int) -> Iterator[list[str]]:
    X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    forest = AdaptiveIsolationForest(n_jobs=THREAD_COUNT).fit(X)
    online_forest = AdaptiveIsolationForest(n_jobs=THREAD_COUNT).fit(X)
    coniferest = ConiferestForest(n_trees=100, n_subsamples=256, n_jobs=THREAD_COUNT, random_seed=0)
    peers = {
        "scikit-learn": partial(score_threaded, IsolationForest(random_state=0).fit(X), X),
        "coniferest": partial(coniferest.fit(X).score_samples, X),
        "isotree": partial(build_isotree().fit(X).predict, X),
    }

    def format_row(
        operation: str, unit: str, count: float, claimsift_time: float, peer: str, peer_time: float
    ):
        rates = (f"{count / seconds:,.0f} {unit}/s" for seconds in (claimsift_time, peer_time))
        return [
            operation,
            f"{n_rows:,} x {n_columns}",
            peer,
            *rates,
            f"{peer_time / claimsift_time:.1f}x",
        ]

    times = measure_min_seconds(
        {
            "score": partial(forest.anomaly_score, X),
            "update": partial(online_forest.score_and_update, X),
            **peers,
        }
    )
    fastest_peer = min(peers, key=times.__getitem__)
    yield format_row(
        "Batch scoring", "rows", n_rows, times["score"], fastest_peer, times[fastest_peer]
    )
    yield format_row(
        "Batch score-and-update", "rows", n_rows, times["update"], fastest_peer, times[fastest_peer]
    )

    # River requires values in [0, 1]. Scaling them here keeps its scaler out of the timing.
    scaled = (X[:SINGLE_RECORD_COUNT] - X.min()) / np.ptp(X)
    names = [f"x{column}" for column in range(n_columns)]
    records = [dict(zip(names, values, strict=True)) for values in scaled.tolist()]
    river = HalfSpaceTrees(n_trees=100, height=8, seed=0)
    times = measure_min_seconds(
        {
            "claimsift": partial(
                process_records, AdaptiveIsolationForest(n_jobs=THREAD_COUNT), records
            ),
            "river": partial(process_records, river, records),
        }
    )
    yield format_row(
        "score_one + learn_one", "rows", len(records), times["claimsift"], "River", times["river"]
    )

    times = measure_min_seconds(
        {"claimsift": partial(forest.fit, X), "peer": partial(coniferest.fit, X)}, 20
    )
    yield format_row("Fit", "fits", 1, times["claimsift"], "coniferest", times["peer"])


def measure_small_batches() -> Iterator[list[object]]:
    X = np.random.default_rng(0).normal(size=(40_960, 30))
    forest = AdaptiveIsolationForest(n_jobs=THREAD_COUNT).fit(X)
    # The peers are faster on one thread at these batch sizes.
    peers = {
        "scikit-learn": IsolationForest(random_state=0).fit(X).score_samples,
        "coniferest": ConiferestForest(n_jobs=1, random_seed=0).fit(X).score_samples,
        "isotree": build_isotree(thread_count=1).fit(X).predict,
    }
    for n_rows in (1, 16, 256, 4096):
        scorers = {"claimsift": forest.anomaly_score, **peers}
        call_count = min(200, len(X) // n_rows)
        batches = np.split(X[: n_rows * call_count], call_count)
        times = measure_min_seconds(
            {name: partial(score_batches, score, batches) for name, score in scorers.items()}
        )
        fastest_peer = min(peers, key=times.__getitem__)
        claimsift_time, peer_time = (
            times[name] * 1e6 / call_count for name in ("claimsift", fastest_peer)
        )
        yield [
            n_rows,
            fastest_peer,
            f"{claimsift_time:,.1f} µs",
            f"{peer_time:,.1f} µs",
            f"{peer_time / claimsift_time:.1f}x",
        ]


def measure_auc_parity(data_directory: Path) -> Iterator[list[str]]:
    models = {"claimsift": AdaptiveIsolationForest, "scikit-learn": IsolationForest}
    aucs: dict[str, list[list[float]]] = {name: [] for name in models}
    for path in sorted((data_directory / "adbench").glob("*.npz")):
        with np.load(path) as table:
            rows = np.random.default_rng(0).permutation(len(table["y"]))[:PARITY_MAX_ROWS]
            X, y = table["X"][rows].astype(np.float64), table["y"][rows]
        for name, model in models.items():
            forests = (model(random_state=seed).fit(X) for seed in range(PARITY_SEED_COUNT))
            aucs[name].append([roc_auc_score(y, -forest.score_samples(X)) for forest in forests])
    for name, by_table in aucs.items():
        by_seed = np.mean(by_table, axis=0)
        yield [name, str(len(by_table)), f"{by_seed.mean():.4f}", f"{by_seed.std(ddof=1):.4f}"]


def measure_stream_drift() -> Iterator[list[object]]:
    """Measure score drift, and detection of a ring: a dense, distant cluster of 10% of rows."""
    rng = np.random.default_rng(0)
    history, stationary, probe, mixed = (
        rng.lognormal(size=(n_rows, 6)) for n_rows in (5000, 200_000, 10_000, 10_000)
    )
    is_ring = np.arange(len(mixed)) % 10 == 0
    mixed[is_ring] = 8 + 0.01 * mixed[is_ring]
    variants: dict[str, Callable[[], AdaptiveIsolationForest]] = {
        "As described": AdaptiveIsolationForest.as_described,
        "Default": AdaptiveIsolationForest,
    }
    for name, build_forest in variants.items():
        forest = build_forest().fit(history)
        before = np.quantile(forest.anomaly_score(probe), 0.99)
        after = np.quantile(forest.partial_fit(stationary).anomaly_score(probe), 0.99)
        unsupervised_ap, supervised_ap = (
            average_precision_score(
                is_ring, build_forest().fit(history).score_and_update(mixed, weights)
            )
            for weights in (None, ~is_ring)
        )
        yield [name, before, after, unsupervised_ap, supervised_ap]


def build_isotree(thread_count: int = THREAD_COUNT) -> isotree.IsolationForest:
    """Return a standard isolation forest, without the slower missing-value handling."""
    return isotree.IsolationForest(
        ntrees=100,
        sample_size=256,
        ndim=1,
        max_depth=8,
        missing_action="fail",
        nthreads=thread_count,
    )


def score_threaded(forest: IsolationForest, X: np.ndarray) -> np.ndarray:
    with joblib.parallel_config("threading", n_jobs=THREAD_COUNT):
        return forest.score_samples(X)


def score_batches(score, batches: list[np.ndarray]) -> None:
    for batch in batches:
        score(batch)


def process_records(model, records: list[dict[str, float]]) -> None:
    for record in records:
        model.score_one(record)
        model.learn_one(record)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="the data directory; without it, ADBench is skipped"
    )
    data_directory = parser.parse_args().data
    print_table(
        ["Path", "Table", "Peer", "claimsift", "Peer's rate", "Ratio"],
        (format_row for shape in SHAPES for format_row in measure_speed(*shape)),
    )
    print_table(
        ["Rows scored", "Peer", "claimsift", "Peer's time", "Ratio"], measure_small_batches()
    )
    print_table(
        ["Form", "99th percentile", "After 200,000 records", "Ring: AP", "With verdicts"],
        measure_stream_drift(),
    )
    if data_directory:
        print_table(
            ["Forest", "Tables", "Mean AUC", "SD over seeds"], measure_auc_parity(data_directory)
        )


if __name__ == "__main__":
    main()
