"""`claimsift scan` of simulated lines with profiles and edits, against `benchmarks.lines_peer`."""

import argparse
import shutil
import sys
import tempfile
from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import polars.selectors as cs

from benchmarks.edits import FIT_LINE_COUNT
from benchmarks.edits_sql import build_sql_lines, invent_tables, thin_table
from benchmarks.scan import CLAIMSIFT_COMMAND, COMPARISON_HEADER, compare_commands
from benchmarks.timing import print_table
from claimsift import Detector, simulate_claim_lines
from claimsift.io.input_file import ReadOptions
from claimsift.io.reference_files import read_reference_file
from claimsift.schema.reference_kinds import CareSetting, ReferenceKind
from claimsift.store.reference_tables import read_reference_table
from claimsift.workspace.reference_tables import add_reference_tables
from claimsift.workspace.writer import WorkspaceWriter

_DATES = {"effective_date": "start", "deletion_date": "end"}
FILE_COLUMNS = {
    "ptp": {"column_1": "code", "column_2": "second_code", "modifier": "indicator", **_DATES},
    "mue": {"code": "code", "mue": "limit", "indicator": "indicator"},
    "add-on": {"add_on": "code", "primary": "second_code", "type": "indicator", **_DATES},
    "exclusions": {"npi": "code", "exclusion_date": "start", "reinstatement_date": "end"},
}


def prepare_inputs(directory: Path, line_count: int, pair_count: int) -> list[str]:
    """Write `lines.csv`, and the same edits to the workspace `template` and to `edits.duckdb`.

    Return the kinds of the edits.
    """
    lines = simulate_claim_lines(line_count, seed=2027).lines
    lines.write_csv(directory / "lines.csv")
    schema = Detector().fit(lines.head(FIT_LINE_COUNT)).schema_
    tables = invent_tables(build_sql_lines(lines, schema), pair_count, seed=0)
    with (
        WorkspaceWriter(directory / "template") as workspace,
        duckdb.connect(directory / "edits.duckdb") as peer_database,
    ):
        for kind, table in tables.items():
            path = directory / f"{kind}.csv"
            rows = thin_table(table, lines[schema.procedure]).select(**FILE_COLUMNS[kind])
            (
                rows.unique("code", keep="first", maintain_order=True) if kind == "mue" else rows
            ).write_csv(path)
            setting = CareSetting.PRACTITIONER if kind in ("ptp", "mue") else None
            reference = read_reference_file(
                ReferenceKind(kind), path, ReadOptions(), setting=setting
            )
            add_reference_tables(workspace, [reference], "benchmark")
            with workspace.database.begin_read() as connection:
                stored = read_reference_table(connection, kind).cast({cs.enum(): pl.String})
            stored = stored.with_columns(pl.col("start").fill_null(date.min))
            peer_database.register("frame", stored.to_arrow())
            peer_database.execute(f"CREATE TABLE {kind.replace('-', '_')} AS FROM frame")
    return list(tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000, help="how many to simulate")
    parser.add_argument("--pairs", type=int, default=2_600_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        kinds = prepare_inputs(directory, options.lines, options.pairs)
        lines_path, workspace = directory / "lines.csv", directory / "workspace"
        output_path, peer_path = directory / "out.parquet", directory / "peer.parquet"

        def reset_workspace() -> None:
            shutil.rmtree(workspace, ignore_errors=True)
            shutil.copytree(directory / "template", workspace)

        peer_arguments = [lines_path, directory / "edits.duckdb", peer_path]
        cells = compare_commands(
            [
                *CLAIMSIFT_COMMAND,
                "scan",
                lines_path,
                "--out",
                output_path,
                "--workspace",
                workspace,
            ],
            [sys.executable, "-m", "benchmarks.lines_peer", *peer_arguments],
            3,
            reset_workspace,
        )
        print_table(COMPARISON_HEADER, [[f"`scan`, {options.lines:,} lines", *cells]])
        hits, peer_hits = pl.read_parquet(output_path)["rule_hits"], pl.read_parquet(peer_path)
        print_table(
            ["Edit", "Hits", "Peer's hits"],
            ([kind, hits.list.contains(kind).sum(), peer_hits[kind].sum()] for kind in kinds),
        )


if __name__ == "__main__":
    main()
