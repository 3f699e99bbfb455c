"""Rescoring after 10 confirmed lines of each simulated scheme: yield, side effects and speed."""

import argparse
import copy
import resource
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import print_table, run_command
from claimsift import Detector, join_frames, simulate_claim_lines, simulate_claims
from claimsift.store import cases
from claimsift.workspace.life_cycle import load_life_cycle
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter

CONFIRMED_COUNT = 10
SIMULATORS = ("lines", "claims")
COMMAND = [sys.executable, "-c", "from claimsift.cli.app import main; main()"]


def simulate_table(simulator: str, row_count: int, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a table in time order with its members joined, and each row's `id` and `scheme`."""
    if simulator == "lines":
        table, members, _, truth, _ = simulate_claim_lines(row_count, seed)
        record_id = pl.concat_str("ClaimID", "LineNumber", separator="#")
    else:
        table, members, truth = simulate_claims(row_count, seed)
        record_id = pl.col("ClaimID")
    return join_frames(table, members), truth.select(pl.col("scheme").cast(str), id=record_id)


def list_schemes(truth: pl.DataFrame) -> list[str]:
    counts = truth["scheme"].drop_nulls().value_counts()
    return sorted(counts.filter(pl.col("count") >= 2 * CONFIRMED_COUNT)["scheme"])


def measure_yield(simulator: str, row_count: int, seed: int, pick: str) -> Iterator[dict]:
    """For each scheme: confirm lines in force, rescore, count the cases, and withdraw again."""
    table, truth = simulate_table(simulator, row_count, seed)
    with tempfile.TemporaryDirectory() as directory, WorkspaceWriter(f"{directory}/w") as workspace:
        table.write_parquet(path := Path(directory, "table.parquet"))
        scan_files(workspace, ScanOptions([path], "benchmark"))
        workspace.update_profiles()
        with workspace.begin_transaction() as connection:
            lines = load_life_cycle(connection, workspace.detector.schema_).filter("is_in_force")
            case_numbers = cases.get_case_summaries(connection)["record_number"]
        numbers = workspace.find_numbers(truth["id"].to_list())
        truth = truth.with_columns(was_case=np.isin(numbers, case_numbers))
        truth = truth.filter(np.isin(numbers, lines["record_number"]))
        for scheme in list_schemes(truth):
            rows = truth.filter(scheme=scheme)
            rows = rows.sample(fraction=1, shuffle=True, seed=seed) if pick == "random" else rows
            rows = rows.reverse() if pick == "latest" else rows
            confirmed_ids, others = rows["id"][:CONFIRMED_COUNT], rows[CONFIRMED_COUNT:]
            workspace.add_verdicts(
                [Verdict(i, cases.ANOMALOUS) for i in confirmed_ids], "benchmark"
            )
            opened_ids = workspace.rescore_records("benchmark").opened_ids
            workspace.add_verdicts([Verdict(i, None) for i in confirmed_ids], "benchmark")
            is_opened = others["id"].is_in(opened_ids)
            yield {
                "simulator": simulator,
                "scheme": scheme,
                "before": others["was_case"].mean(),
                "after": (others["was_case"] | is_opened).mean(),
                "opened": len(opened_ids),
                "true": is_opened.sum(),
            }


def print_yield(results: pl.DataFrame) -> None:
    """Shares are means over schemes and seeds. Precision is pooled over the new cases."""
    aggregates = (
        pl.col("before", "after").mean(),
        pl.col("opened").sum(),
        (pl.col("true").sum() / pl.col("opened").sum()).fill_nan(None),
    )
    for keys in (["simulator", "scheme"], ["simulator"]):
        header = [*map(str.title, keys), "Cases before", "Cases after", "New cases", "Precision"]
        print_table(header, results.group_by(keys).agg(aggregates).sort(keys).iter_rows())


def measure_displacement(simulator: str, row_count: int, seed: int) -> Iterator[dict]:
    """Confirm a scheme's lines in the first half; count other schemes' flags in the second."""
    table, truth = simulate_table(simulator, row_count, seed)
    half, detector = row_count // 2, Detector()
    results, later_schemes = detector.fit_score(table[:half]), truth["scheme"][half:]
    baseline = copy.deepcopy(detector).process(table[half:])["flagged"]
    for scheme in list_schemes(truth[:half]):
        taught = copy.deepcopy(detector)
        confirmed = results.filter(truth["scheme"][:half] == scheme).tail(CONFIRMED_COUNT)
        taught.teach(confirmed, np.ones(CONFIRMED_COUNT))
        is_other = later_schemes != scheme
        yield {
            "simulator": simulator,
            "before": baseline.filter(is_other).sum(),
            "after": taught.process(table[half:])["flagged"].filter(is_other).sum(),
        }


def print_displacement(results: pl.DataFrame) -> None:
    ratio = pl.col("after") / pl.col("before")
    summary = results.group_by("simulator").agg(mean=ratio.mean(), worst=ratio.min())
    print_table(["Simulator", "Other schemes' flags kept", "At worst"], summary.iter_rows())


def measure_speed(simulator: str, row_count: int, seed: int) -> Iterator[tuple]:
    """Yield each command's wall seconds, CPU seconds and peak MB, with the largest scheme."""
    table, truth = simulate_table(simulator, row_count, seed)
    scheme = min(truth["scheme"].drop_nulls().mode())
    confirmed = truth.filter(scheme=scheme).sample(CONFIRMED_COUNT, seed=seed)
    with tempfile.TemporaryDirectory() as directory:
        table.write_csv(table_path := f"{directory}/table.csv")
        confirmed.select("id", verdict=pl.lit(cases.ANOMALOUS)).write_csv(f"{directory}/v.csv")
        for arguments in (["scan", table_path], ["verdicts", f"{directory}/v.csv"], ["rescore"]):
            start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            seconds, megabytes, _ = run_command(
                [*COMMAND, *arguments, "--workspace", f"{directory}/w"]
            )
            cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
            yield simulator, arguments[0], seconds, cpu_seconds, round(megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["yield", "displacement", "speed"])
    parser.add_argument("--rows", type=int, default=110_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    parser.add_argument("--pick", choices=["random", "earliest", "latest"], default="random")
    options = parser.parse_args()
    runs = [(name, options.rows, seed) for name in SIMULATORS for seed in options.seeds]
    if options.only in (None, "yield"):
        print_yield(pl.DataFrame([r for run in runs for r in measure_yield(*run, options.pick)]))
    if options.only in (None, "displacement"):
        print_displacement(pl.DataFrame([r for run in runs for r in measure_displacement(*run)]))
    if options.only in (None, "speed"):
        rows = (row for run in runs if run[2] == options.seeds[0] for row in measure_speed(*run))
        print_table(["Simulator", "Command", "Seconds", "CPU seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
