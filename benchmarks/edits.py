"""The claim edits against the same edits in DuckDB, with invented tables. The hits must agree."""

import argparse
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import polars as pl

from benchmarks.edits_sql import build_queries, build_sql_lines, invent_tables, write_pair_files
from benchmarks.timing import print_table
from claimsift import Detector, simulate_claim_lines
from claimsift.io.input_file import ReadOptions
from claimsift.io.reference_files import read_reference_file
from claimsift.records.life_cycle import resolve_life_cycle
from claimsift.rules.edits import build_edit_checks
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.reference_kinds import ReferenceKind
from claimsift.store.reference_tables import read_reference_table
from claimsift.workspace.reference_tables import add_reference_tables
from claimsift.workspace.writer import WorkspaceWriter

FIT_LINE_COUNT = 5_000


def measure_call[Result](function: Callable[[], Result]) -> tuple[Result, float, float]:
    """Return the result, the wall seconds and the CPU seconds of all threads."""
    start, cpu_start = time.perf_counter(), time.process_time()
    return function(), time.perf_counter() - start, time.process_time() - cpu_start


def load_pairs(pairs: pl.DataFrame) -> pl.DataFrame:
    """Write `pairs` in CMS's layout, time their loading, and return the stored table."""
    with (
        tempfile.TemporaryDirectory() as directory,
        WorkspaceWriter(Path(directory, "w")) as workspace,
    ):
        paths = write_pair_files(pairs, Path(directory))

        def add_parts() -> None:
            tables = [read_reference_file(ReferenceKind.PTP, path, ReadOptions()) for path in paths]
            add_reference_tables(workspace, tables, "benchmark")

        _, *add_seconds = measure_call(add_parts)
        with workspace.database.begin_read() as connection:
            table, *read_seconds = measure_call(lambda: read_reference_table(connection, "ptp"))
    _, *index_seconds = measure_call(lambda: build_edit_checks({"ptp": table}))
    print_table(
        [f"{len(table):,} pairs", "Wall (s)", "CPU (s)"],
        [["Load", *add_seconds], ["Read back", *read_seconds], ["Index", *index_seconds]],
    )
    return table


def compare_edits(lines: pl.DataFrame, pair_count: int) -> None:
    detector = Detector().fit(lines.head(FIT_LINE_COUNT))
    schema: ClaimSchema = detector.schema_
    lines = lines.filter(resolve_life_cycle(lines, schema)["is_in_force"]).rechunk()
    sql_lines = build_sql_lines(lines, schema)
    tables = invent_tables(sql_lines, pair_count, seed=0)
    # Both sides start with their tables in memory, in their own format.
    connection = duckdb.connect()
    for name, frame in (tables | {"lines": sql_lines}).items():
        connection.register("frame", frame.to_arrow())
        connection.execute(f"CREATE TABLE {name.replace('-', '_')} AS FROM frame")
    queries, rows = build_queries(len(schema.modifiers)), []
    for check in build_edit_checks(tables | {"ptp": load_pairs(tables["ptp"])}):
        query = queries[check.name]
        functions = (
            lambda query=query: connection.execute(query).fetchnumpy()["line"],
            lambda check=check: check.find_hits(lines, schema)["row"].to_numpy(),
        )
        runs = [[measure_call(function) for function in functions] for _ in range(4)]
        (expected, *_), (found, *_) = runs[0]
        assert sorted(expected) == sorted(found), f"The hits of {check.name} differ."
        seconds = [min(run[side][clock] for run in runs) for clock in (1, 2) for side in (0, 1)]
        few_lines = lines.filter(~pl.int_range(pl.len()).is_in(found.tolist())).head(3)
        call_seconds = timeit.repeat(partial(check.find_hits, few_lines, schema), number=20)
        rows.append([check.name, len(found), *seconds, round(1e6 * min(call_seconds) / 20)])
    totals = ["All", *(sum(row[index] for row in rows) for index in range(1, 7))]
    header = [f"{len(lines):,} lines", "Hits", "DuckDB (s)", "claimsift (s)", "DuckDB CPU (s)"]
    print_table(
        [*header, "claimsift CPU (s)", "3 lines (µs)", "Ratio", "CPU ratio"],
        ([*row, f"{row[2] / row[3]:.1f}x", f"{row[4] / row[5]:.1f}x"] for row in [*rows, totals]),
    )


def read_tuva_lines(directory: Path) -> pl.DataFrame:
    lines = pl.read_csv(directory / "tuva_medical_claim.csv.gz", infer_schema=False)
    return lines.with_columns(
        pl.col("^.*_date$").str.to_date("%Y-%m-%d"),
        pl.col("^.*_(amount|quantity)$").cast(pl.Float64),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000, help="how many to simulate")
    parser.add_argument("--pairs", type=int, default=2_600_000)
    parser.add_argument("--data", type=Path, help="use the Tuva lines in DATA/lines instead")
    options = parser.parse_args()
    if options.data:
        directory = options.data / "lines"
        lines = read_tuva_lines(directory if directory.is_dir() else options.data)
    else:
        lines = simulate_claim_lines(options.lines, seed=0).lines
    compare_edits(lines, options.pairs)


if __name__ == "__main__":
    main()
