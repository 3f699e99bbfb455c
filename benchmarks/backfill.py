"""`claimsift backfill` as a whole process, on simulated claims in monthly Parquet files."""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil

from benchmarks.scan import CLAIMSIFT_COMMAND
from benchmarks.timing import print_table
from claimsift.evaluation.simulator.stream import simulate_claims
from claimsift.workspace.backfill_scratch import SCRATCH_ROOT_NAME

FIT_ROW_COUNT = 100_000
VARIANTS = ["one", "local", "learn", "scan"]


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_rss: int  # of the largest process
    scratch_bytes: int  # at the peak, including what Dask spills and the unpublished output


def measure_command(command: list, output_directory: Path) -> Measurement:
    start_cpu_seconds, start = sum(os.times()[2:4]), time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak_rss = peak_disk_bytes = 0
    while process.poll() is None:
        sample_start = time.thread_time()
        with suppress(psutil.Error, FileNotFoundError):
            for descendant in psutil.Process().children(recursive=True):
                peak_rss = max(peak_rss, descendant.memory_info().rss)
            scratch_paths = (output_directory / SCRATCH_ROOT_NAME).rglob("*")
            peak_disk_bytes = max(peak_disk_bytes, sum(p.stat().st_size for p in scratch_paths))
        # Sampling takes at most 2% of one core from the command.
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0.1, 50 * (time.thread_time() - sample_start)))
    if process.returncode:
        raise SystemExit(f"{command} exited with status {process.returncode}.")
    seconds, cpu_seconds = time.perf_counter() - start, sum(os.times()[2:4]) - start_cpu_seconds
    return Measurement(seconds, cpu_seconds, peak_rss, peak_disk_bytes)


def benchmark_variants(
    row_count: int,
    directory: Path,
    selected_variants: set[str],
    measurements: dict[tuple[str, int], Measurement],
) -> Iterator[list]:
    claims, members, truth = simulate_claims(FIT_ROW_COUNT + row_count)
    fit_path = directory / "first.parquet"
    input_directory = directory / "partitions"
    fitted_workspace = directory / "fitted"
    claims[:FIT_ROW_COUNT].write_parquet(fit_path)
    members.write_parquet(directory / "members.parquet")
    input_directory.mkdir()
    for (month,), partition in claims[FIT_ROW_COUNT:].group_by(
        pl.col("StartDate").dt.truncate("1mo")
    ):
        partition.write_parquet(input_directory / f"{month}.parquet")
    fit_arguments: list = [
        "scan",
        fit_path,
        "--join",
        directory / "members.parquet",
        "--workspace",
        fitted_workspace,
    ]
    subprocess.run([*CLAIMSIFT_COMMAND, *fit_arguments], stdout=subprocess.DEVNULL, check=True)
    is_abuse = truth["scheme"][FIT_ROW_COUNT:].is_not_null()
    del claims, truth

    output_directory, workspace = directory / "out", directory / "workspace"
    backfill_arguments = ["backfill", input_directory, "--out", output_directory]
    for key, name, arguments in (
        ("one", "`backfill`", backfill_arguments),
        ("local", "`backfill --cluster local`", [*backfill_arguments, "--cluster", "local"]),
        ("learn", "`backfill --learn`", [*backfill_arguments, "--learn"]),
        (
            "scan",
            "`scan`, all files",
            ["scan", *sorted(input_directory.iterdir()), "--out", output_directory / "a.parquet"],
        ),
    ):
        if key not in selected_variants:
            continue
        shutil.copytree(fitted_workspace, workspace)
        output_directory.mkdir()
        measurements[key, row_count] = measurement = measure_command(
            [*CLAIMSIFT_COMMAND, *arguments, "--workspace", workspace], output_directory
        )
        flagged = pl.read_parquet(output_directory, columns=["flagged"])["flagged"]
        yield [
            name,
            f"{row_count:,}",
            f"{measurement.seconds:.1f}",
            f"{measurement.cpu_seconds:.1f}",
            f"{measurement.peak_rss / 2**20:,.0f}",
            f"{measurement.scratch_bytes / row_count:,.0f}",
            f"{flagged.to_numpy().mean():.1%}",
            f"{is_abuse.filter(flagged).to_numpy().mean():.0%}",
        ]
        shutil.rmtree(workspace)
        shutil.rmtree(output_directory)


def compare_times(measurements: dict[tuple[str, int], Measurement]) -> Iterator[list]:
    """Yield each plain backfill's time against a scan's, and against that of the smallest input."""
    row_counts = sorted(row_count for key, row_count in measurements if key == "one")
    for row_count in row_counts:
        measurement = measurements["one", row_count]
        for key, baseline_count in (("scan", row_count), ("one", row_counts[0])):
            baseline = measurements.get((key, baseline_count))
            if baseline and baseline is not measurement:
                yield [
                    f"{row_count:,}",
                    "`scan`" if key == "scan" else f"`backfill` of {baseline_count:,}",
                    f"{measurement.seconds / baseline.seconds:.2f}",
                    f"{measurement.cpu_seconds / baseline.cpu_seconds:.2f}",
                ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument(
        "--max-scan-rows", type=float, default=float("inf"), help="Skip larger scans."
    )
    arguments = parser.parse_args()
    header = ["Command", "Claims", "Seconds", "CPU seconds", "Peak MB, a process"]
    rows: list[list] = []
    measurements: dict[tuple[str, int], Measurement] = {}
    for row_count in arguments.rows:
        variants = set(arguments.only) - (
            {"scan"} if row_count > arguments.max_scan_rows else set()
        )
        with tempfile.TemporaryDirectory() as directory:
            rows += benchmark_variants(row_count, Path(directory), variants, measurements)
    print_table([*header, "Scratch bytes a claim", "Flagged", "Abuse among those"], rows)
    print_table(["Claims", "Against", "Time ratio", "CPU ratio"], compare_times(measurements))


if __name__ == "__main__":
    main()
