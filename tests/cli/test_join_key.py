from pathlib import Path

import numpy as np
import polars as pl
import pytest

from claimsift.workspace.writer import WorkspaceWriter
from tests.coverage_tables import make_coverage_tables

JOIN = "--join spans.csv --join-key MemberID=Code"
JOINED_COLUMNS = ["Plan", "coverage_span", "days_outside_coverage"]


@pytest.fixture
def tables(run_cli):
    claims, spans = make_coverage_tables(600)
    claims[:400].write_csv("first.csv")
    Path("later").mkdir()
    claims[400:].write_csv("later/second.csv")
    claims.write_csv("all.csv")
    spans.rename({"MemberID": "Code"}).write_csv("spans.csv")
    return claims


def read_joined_columns(path):
    with WorkspaceWriter(Path(path)) as workspace:
        return workspace.reader.get_records(np.arange(600)).select("ClaimID", *JOINED_COLUMNS)


def test_stored_key_and_spans_apply_through_every_command(run_cli, tables):
    commands = {
        "expected": [f"scan all.csv {JOIN}"],
        "replaced": [f"scan first.csv {JOIN}", "scan later/second.csv --join spans.csv"],
        "backfill": [f"scan first.csv {JOIN}", "backfill later --out out --learn --join spans.csv"],
        "refit": ["scan first.csv", f"refit --yes {JOIN}", "scan later/second.csv"],
    }
    for name, command_lines in commands.items():
        for command_line in command_lines:
            assert run_cli(f"{command_line} --workspace {name}")[0] == 0
        assert read_joined_columns(name).equals(read_joined_columns("expected"))
    expected_plans = np.where(tables["ServiceDate"].dt.month() < 7, "A", "B")
    joined = read_joined_columns("expected").with_columns(expected=expected_plans)
    covered = joined.filter(days_outside_coverage=0)
    assert 570 < len(covered) < 600 and (covered["Plan"] == covered["expected"]).all()


def test_erasure_removes_every_span_of_the_member(run_cli, tables):
    run_cli(f"scan first.csv {JOIN}")
    assert run_cli("erase MemberID M7 --yes")[0] == 0
    with WorkspaceWriter(Path("claimsift-data")) as workspace:
        [table] = workspace.lookup_tables
        assert len(table.frame) == 396 and table.frame.filter(pl.col("MemberID") == "M7").is_empty()
        [plan] = workspace.to_records([{"MemberID": "M8", "ServiceDate": "2024-08-01"}]).to_frame()[
            "Plan"
        ]
        assert plan == "B"


def test_invalid_join_key_is_rejected(run_cli, tables):
    assert "--join FILE" in run_cli("scan first.csv --join-key MemberID").stderr
    error = run_cli("scan first.csv --join spans.csv --join-key MemberID=Nope").stderr
    assert "'Nope' is not a column of spans.csv" in " ".join(error.split())
