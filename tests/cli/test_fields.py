from pathlib import Path

import numpy as np
import polars as pl
import pytest

from claimsift.workspace.reader import WorkspaceReader


def test_a_field_is_printed_remembered_and_changed_only_by_a_refit(run_cli, claims):
    claims[:300].write_csv("first.csv")
    output = run_cli("scan first.csv --field procedure=dx1 --field diagnoses=Dx2,Dx3").stdout
    assert "procedure Dx1 diagnoses Dx2, Dx3" in " ".join(output.split())
    # The young workspace refits itself during this scan.
    assert run_cli("scan claims.csv --field member=Member --json").json["files"][0]["new"] == 1200
    assert "procedure Dx1" in " ".join(run_cli("status").stdout.split())
    error = run_cli("scan claims.csv --field procedure=Procedure").stderr
    assert "is Dx1 in this workspace" in error
    assert "NAME=COLUMN" in run_cli("scan claims.csv --field member").stderr

    result = run_cli("refit --field service_date=End --field provider=Sex --yes --json").json
    assert result["changed_roles"] == {"Start": "date", "End": "time", "Sex": "entity"}
    assert (result["fields"]["billing_provider"], result["fields"]["procedure"]) == ("Sex", "Dx1")

    path = Path("claimsift-data/roles.toml")
    path.write_text(path.read_text().replace('procedure = "Dx1"', 'member = ""'))
    assert "procedure: Dx1 to inferred" in " ".join(run_cli("scan claims.csv").stderr.split())
    fields = run_cli("refit --yes --json").json["fields"]
    assert (fields["procedure"], fields.get("member")) == ("Procedure", None)


def test_a_refit_restores_amounts_that_are_not_totals(run_cli, claims):
    claims[:600].with_columns(
        ClaimID=pl.format("C{}", pl.row_index() // 2), LineNo=pl.row_index() % 2 + 1
    ).with_columns(pl.col("Paid", "Member").first().over("ClaimID")).write_csv("lines.csv")
    file_total = pl.read_csv("lines.csv")["Paid"].sum()

    def read_total():
        with WorkspaceReader.open("claimsift-data") as reader:
            return reader.get_records(np.arange(600))["Paid"].sum()

    assert "repeats its claim's total" in " ".join(run_cli("scan lines.csv").stdout.split())
    assert read_total() == pytest.approx(file_total / 2)
    path = Path("claimsift-data/roles.toml")
    path.write_text(path.read_text().partition("[claim_totals]")[0])
    run_cli("refit --yes")
    assert read_total() == pytest.approx(file_total)


def test_backfill_takes_fields(run_cli, claims):
    Path("years").mkdir()
    claims[:600].write_csv("years/claims.csv")
    run_cli("backfill years --out scored --learn --field procedure=Dx1")
    assert run_cli("status --json").json["fields"]["procedure"] == "Dx1"


def test_a_negative_repeated_total_reverses_its_line(run_cli, claims):
    lines = claims[:600].with_columns(
        ClaimID=pl.format("C{}", pl.row_index() // 2), LineNo=pl.row_index() % 2 + 1
    )
    lines = lines.with_columns(pl.col("Paid", "Member").first().over("ClaimID"))
    lines.write_csv("lines.csv")
    # Both lines of C0, and only the second line of C1.
    reversals = lines[[0, 1, 3]].with_columns(-pl.col("Paid"))
    reversals.write_csv("reversals.csv")
    run_cli("scan lines.csv")
    run_cli("scan reversals.csv --out scored.parquet")
    assert pl.read_parquet("scored.parquet")["Paid"].equals(reversals["Paid"])

    with WorkspaceReader.open("claimsift-data") as reader:
        stored = reader.get_records(np.arange(600, 603)).sort("ClaimID", "LineNo")
    assert stored.select("Paid", "repeats_total").rows() == [
        (reversals["Paid"][0], "no"),
        *[(0, "reversed")] * 2,
    ]

    run_cli("export all.parquet --all")
    exported = pl.read_parquet("all.parquet").filter(pl.col("ClaimID").is_in(["C0", "C1"]))
    first_total, second_total = lines["Paid"][0], lines["Paid"][2]
    assert sorted(exported.select("ClaimID", "line_state", "Paid", "net_paid").rows()) == [
        ("C0", "reversal", -first_total, 0),
        ("C0", "reversal", 0, 0),
        ("C0", "reversed", 0, 0),
        ("C0", "reversed", first_total, 0),
        ("C1", "in force", second_total, second_total),
        ("C1", "reversal", 0, 0),
        ("C1", "reversed", 0, 0),
    ]
