"""`claimsift erase` of many members as a whole process, compared with scanning the same records."""

import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks import datasets
from benchmarks.scan import CLAIMSIFT_COMMAND, write_claims
from benchmarks.timing import print_table, run_command


def measure_seconds(arguments: list) -> tuple[float, float]:
    """Return the wall seconds and the CPU seconds of one command."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    wall_seconds, _, _ = run_command([*CLAIMSIFT_COMMAND, *arguments])
    return wall_seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def benchmark_erasure(
    claims: pl.DataFrame, row_counts: list[int], member_count: int
) -> Iterator[list]:
    for row_count in row_counts:
        with tempfile.TemporaryDirectory() as directory:
            path, options = Path(directory, "claims.csv"), ["--workspace", f"{directory}/workspace"]
            write_claims(claims, row_count, path)
            members = pl.read_csv(path, columns=["BeneID"]).to_series().unique(maintain_order=True)
            members = members.sample(member_count, seed=0)
            scan = measure_seconds(["scan", path, *options])
            erasure = measure_seconds(["erase", "BeneID", *members, "--yes", *options])
        yield [f"{row_count:,}", *(f"{s:.1f}" for s in (*scan, *erasure, erasure[0] / scan[0]))]


def main() -> None:
    parser = datasets.build_argument_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--members", type=int, default=2000)
    arguments = parser.parse_args()
    claims = datasets.load_outpatient(arguments.data)
    print_table(
        ["Rows", "Scan seconds", "Scan CPU seconds", "Erase seconds", "Erase CPU seconds", "Ratio"],
        benchmark_erasure(claims, arguments.rows, arguments.members),
    )


if __name__ == "__main__":
    main()
