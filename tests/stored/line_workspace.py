"""A workspace of claim lines with everything that format 2 added: how it is built and read."""

import shutil

import polars as pl
import sqlalchemy as sa

from tests.pinned.interfaces import run_command, run_json_command, scan_frame
from tests.stored.archives import ESTIMATED_KEYS

NAME, LINE_COUNT, PROVIDER = "line-workspace", 8000, "P00001"


def record_line_workspace(directory):
    """Write the workspace and its backup."""
    workspace = directory / NAME
    run_command(workspace, "demo", "--claims", LINE_COUNT, "--no-serve")
    lines = pl.read_csv(workspace / "simulated" / f"claims-{LINE_COUNT}.csv", infer_schema=False)
    shutil.rmtree(workspace / "simulated")
    scan_frame(workspace, lines[-200:], "north", "--source", "north")
    run_command(workspace, "refit", "--yes")

    run_command(workspace, "export", "cases.csv")
    cases = pl.read_csv(directory / "cases.csv", infer_schema=False)[:60]
    is_confirmed = pl.int_range(pl.len()) % 3 == 0
    cases.with_columns(
        verdict=pl.when(is_confirmed).then(pl.lit("anomalous")).otherwise(pl.lit("normal")),
        scheme_label=pl.when(is_confirmed).then(pl.lit("upcoding")),
    ).write_csv(directory / "cases.csv")
    run_command(workspace, "verdicts", "cases.csv")
    outcomes = pl.DataFrame({"ProviderID": [PROVIDER, "P00002"], "verdict": [1, 0]})
    outcomes.write_csv(directory / "outcomes.csv")
    run_command(workspace, "verdicts", "outcomes.csv", "--entity", "ProviderID")
    run_command(workspace, "rescore")

    run_command(workspace, "investigation", "create", "--provider", PROVIDER, "--name", "Hours")
    run_command(workspace, "investigation", "sample", 1, "--size", 30, "--seed", 7)
    run_command(workspace, "investigation", "sheet", 1, "--out", "sample.csv")
    sample = pl.read_csv(directory / "sample.csv", infer_schema=False)
    sample.with_columns(
        verdict=pl.when(is_confirmed).then(pl.lit("anomalous")).otherwise(pl.lit("normal")),
        overpayment=pl.when(is_confirmed).then("paid_amount").otherwise(pl.lit("0")),
    ).write_csv(directory / "sample.csv")
    run_command(workspace, "investigation", "review", 1, "sample.csv")
    run_command(workspace, "investigation", "recover", 1, "125.50", "--note", "First payment")
    run_command(workspace, "investigation", "update", 1, "--status", "referred", "--note", "Sent")
    run_command(workspace, "backup", f"{NAME}.zip")
    for path in (*directory.glob("*.csv"), *directory.glob("north*")):
        path.unlink()
    lines[-400:-200].write_parquet(directory / "next-lines.parquet")


def list_empty_tables(workspace):
    engine = sa.create_engine(f"sqlite:///{workspace / 'store.sqlite'}", poolclass=sa.NullPool)
    with engine.connect() as connection:
        return {
            name
            for name in sa.inspect(connection).get_table_names()
            if not connection.scalar(sa.select(sa.func.count()).select_from(sa.table(name)))
        }


def query_line_workspace(workspace):
    """Return what is stored, through the commands that a user would read it with."""
    results = {
        " ".join(command): run_json_command(workspace, *command)
        for command in (
            ("rules", "list"),
            ("reference", "list"),
            ("submissions", "list"),
            ("investigation", "show", "1"),
            ("investigation", "estimate", "1"),
        )
    }
    for name, options in {"cases": [], "records": ["--all"]}.items():
        run_command(workspace, "export", f"{name}.parquet", *options)
        export = pl.read_parquet(workspace.with_name(f"{name}.parquet"))
        results[name] = export.drop(ESTIMATED_KEYS, strict=False)
    return results


def scan_next_lines(workspace):
    lines = pl.read_parquet(workspace.with_name("next-lines.parquet"))
    return scan_frame(workspace, lines, "next", "--source", "south")[
        "score", "flagged", "rule_hits"
    ]
