import json

import polars as pl
from typer.testing import CliRunner

from claimsift.cli.app import app
from tests.backfill.harness import BackfillHarness
from tests.claim_factory import make_claims


def test_summary_groups_identical_notes(tmp_path):
    harness = BackfillHarness(tmp_path)
    claims = make_claims(1500).with_columns(pl.col("Paid").cast(str))
    claims[1499, "Paid"] = "pending"
    for index, chunk in enumerate(claims.iter_slices(50)):
        chunk.write_csv(harness.input_directory / f"day{index + 1}.csv")
    arguments = [
        "backfill",
        harness.input_directory,
        "--out",
        harness.output_directory,
        "--workspace",
        harness.workspace_path,
    ]
    text = " ".join(CliRunner().invoke(app, list(map(str, arguments))).output.split())
    assert "1,500 in 30 files" in text
    assert "day1.csv and 29 more: read as UTF-8." in text
    assert "day30.csv, row 51: 'pending' in column 'Paid' is not a number" in text
    assert pl.read_parquet(harness.output_directory)["ClaimID"].equals(claims["ClaimID"])


def test_json_report_has_stable_keys(tmp_path):
    harness = BackfillHarness(tmp_path)
    harness.write_input_files(make_claims(300))
    arguments = ["backfill", harness.input_directory, "--out", harness.output_directory]
    arguments += ["--workspace", harness.workspace_path, "--json"]
    report = json.loads(CliRunner().invoke(app, list(map(str, arguments))).stdout)
    assert list(report) == [
        *("files", "rows", "flagged", "budget", "unadapted_rate", "fitted"),
        *("held", "stored", "resumed", "roles", "notes", "out"),
    ]
