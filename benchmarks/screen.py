"""The density screen: time and memory on 1M claims, and detection quality on ADBench.

python -m benchmarks.screen --data DIR
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks import datasets
from benchmarks.memory import get_peak_resident_bytes
from benchmarks.timing import print_table
from claimsift import DensityScreen
from claimsift.evaluation.simulator.stream import simulate_claims

CLAIM_COUNT = 1_000_000


def write_claims(source: str, data_directory: Path, path: Path) -> None:
    """Write 1M claims: half are copies of one claim, and half cycle through `source`."""
    half = CLAIM_COUNT // 2
    claims = (
        simulate_claims(half).claims
        if source == "Simulated"
        else datasets.load_outpatient(data_directory)
    )
    rows = np.random.default_rng(0).permutation(CLAIM_COUNT)
    claims[np.where(rows < half, rows % len(claims), 0)].write_parquet(path)


def time_fit(path: Path) -> list[object]:
    claims = pl.read_parquet(path)
    DensityScreen().fit(claims.head(100))
    baseline_bytes, start = get_peak_resident_bytes(), time.perf_counter()
    screen = DensityScreen().fit(claims)
    seconds = time.perf_counter() - start
    memory = [f"{peak / 1e6:.0f} MB" for peak in (get_peak_resident_bytes(), baseline_bytes)]
    suspect_summary = [f"{np.mean(screen.labels_ != -2):.1%}", len(screen.groups_)]
    return [f"{claims.height:,} x {claims.width}", f"{seconds:.1f} s", *memory, *suspect_summary]


def measure_quality(data_directory: Path, name: str) -> list[float]:
    table, labels = datasets.shuffle_rows(datasets.load_adbench(data_directory, name), 0, 10_000)
    screen = DensityScreen()
    is_suspect = screen.fit_predict(table) == -1
    precision = labels[is_suspect].sum() / max(1, is_suspect.sum())
    auc = roc_auc_score(labels, -screen.score_samples(table))
    return [is_suspect.mean(), precision, labels.mean(), auc]


def main() -> None:
    data_directory = datasets.build_argument_parser(__doc__).parse_args().data
    # A new process for each task, so that the peak memory excludes earlier tasks.
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as directory, executor:
        path, rows = Path(directory, "claims.parquet"), []
        for source in ("Simulated", "Outpatient"):
            executor.submit(write_claims, source, data_directory, path).result()
            rows.append([source, *executor.submit(time_fit, path).result()])
    header = ["Claims", "Shape", "Fit, place, describe", "Peak memory", "Before the fit"]
    print_table([*header, "Suspect", "Groups"], rows)
    names = datasets.list_adbench_tables(data_directory)
    means = np.mean([measure_quality(data_directory, name) for name in names], axis=0).tolist()
    header = ["Mean of", "Suspect", "Anomalous among suspects", "Among all", "AUC of the distance"]
    print_table(header, [[f"{len(names)} ADBench tables", *means]])


if __name__ == "__main__":
    main()
