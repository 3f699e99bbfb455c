"""`claimsift scan` as a whole process, compared with a pandas and scikit-learn script."""

import compileall
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

import claimsift
from benchmarks import datasets
from benchmarks.timing import print_table, run_command

CLAIMSIFT_COMMAND = [str(Path(sys.executable).with_name("claimsift"))]
COMPARISON_HEADER = ["Command", "Seconds", "Peak MB", "Peer seconds", "Peer MB", "Ratio"]
BASELINE_SCRIPT = """
import sys
import numpy as np, pandas as pd
from sklearn.ensemble import IsolationForest
from joblib import parallel_config

table = pd.read_csv(sys.argv[1], engine="pyarrow")
X = np.column_stack([
    column.fillna(0) if pd.api.types.is_numeric_dtype(column) else pd.factorize(column)[0]
    for _, column in table.items()
]).astype(np.float32)
with parallel_config("threading", n_jobs=-1):
    table["score"] = -IsolationForest(random_state=0).fit(X).score_samples(X)
table.to_parquet(sys.argv[2])
"""


def write_claims(claims: pl.DataFrame, row_count: int, path: Path) -> None:
    """Write copies of `claims` with distinct claim ids: eight member populations per year."""
    with path.open("wb") as file:
        for copy_index, start in enumerate(range(0, row_count, len(claims))):
            claims.head(row_count - start).with_columns(
                pl.col("ClaimID") + f"{copy_index:03}",
                pl.col("BeneID") + str(copy_index % 8),
                pl.col("ClaimStartDt", "ClaimEndDt")
                .cast(pl.Date)
                .dt.offset_by(f"{copy_index // 8}y"),
            ).write_csv(file, include_header=copy_index == 0)


def compare_commands(
    command: list, peer_command: list | None, round_count: int, reset_state: Callable[[], object]
) -> list[str]:
    """Run the commands alternately. Return each best run's seconds and peak MB, and the ratio."""
    # Precompile the bytecode, as installing the package does.
    compileall.compile_dir(Path(claimsift.__file__).parent, quiet=1)
    runs, peer_runs = [], []
    for _ in range(round_count):
        reset_state()
        runs.append(run_command(command))
        if peer_command:
            peer_runs.append(run_command(peer_command))
    cells = []
    for side in filter(None, [runs, peer_runs]):
        cells += [f"{min(side)[0]:.2f}", f"{min(side)[1]:,.0f}"]
    return (
        [*cells, f"{min(peer_runs)[0] / min(runs)[0]:.2f}x"] if peer_runs else [*cells, *[""] * 3]
    )


def benchmark_scans(
    claims: pl.DataFrame, row_counts: list[int], directory: Path, with_baseline: bool
):
    claims_path, output_path = directory / "claims.csv", directory / "out.parquet"
    workspace = directory / "workspace"
    command = [*CLAIMSIFT_COMMAND, "scan", claims_path, "--out", output_path]
    peer_command = [sys.executable, "-c", BASELINE_SCRIPT, claims_path, output_path]
    for row_count in row_counts:
        write_claims(claims, row_count, claims_path)
        cells = compare_commands(
            [*command, "--workspace", workspace],
            peer_command if with_baseline else None,
            3 if row_count <= 1_000_000 else 1,
            partial(shutil.rmtree, workspace, ignore_errors=True),
        )
        yield [f"`scan`, {row_count:,} rows", *cells]


def main() -> None:
    parser = datasets.build_argument_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--no-peer", action="store_true", help="for sizes beyond its memory")
    arguments = parser.parse_args()
    claims = datasets.load_outpatient(arguments.data)
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            COMPARISON_HEADER,
            benchmark_scans(claims, arguments.rows, Path(directory), not arguments.no_peer),
        )


if __name__ == "__main__":
    main()
