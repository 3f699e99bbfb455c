from pathlib import Path

import polars as pl

from claimsift.workspace.writer import WorkspaceWriter


def test_commands_lead_from_a_filter_to_a_recovery(run_cli, claims):
    assert run_cli("investigation create --provider P1").exit_code == 1
    assert not Path("claimsift-data").exists()
    run_cli("scan claims.csv")
    assert "COLUMN=VALUE" in run_cli("investigation create --where Sex").stderr
    assert "2025-03-31" in run_cli("investigation create --since 3/4/24").stderr
    created = run_cli("investigation create --where Sex=F --until 2024-06-30 --owner ann --json")
    expected = claims.filter(pl.col("Start").cast(pl.String) <= "2024-06-30", Sex="F")["Paid"]
    assert created.json["claim_count"] == len(expected)
    assert created.json["paid_amount"] == round(expected.sum(), 2)

    assert "no random sample" in run_cli("investigation estimate 1").stderr
    sizes = run_cli("investigation sample 1 --suggest --precision 20% --json").json
    drawn = run_cli("investigation sample 1 --precision 20% --seed 3")
    assert f"{sizes['stratified']} claims, stratified, seed 3" in drawn.stdout
    assert "unfinished" in run_cli("investigation estimate 1").stderr
    run_cli("investigation sheet 1 --out sample.csv")
    sheet = pl.read_csv("sample.csv")
    run_cli("export lines.csv --investigation 1")
    lines = pl.read_csv("lines.csv")
    assert sorted(lines["ClaimID"]) == sorted(sheet["claim"])
    lines[:2].with_columns(verdict=pl.lit("anomalous"), overpayment=4).write_csv("lines.csv")
    assert "Investigation 1 has a decision on 2 of its" in run_cli("verdicts lines.csv").stdout
    sheet.with_columns(verdict=pl.lit("anomalous"), overpayment=5).write_csv("sample.csv")
    assert f"Stored {len(sheet)} new" in run_cli("investigation review 1 sample.csv").stdout
    run_cli("investigation recover 1 $1,200.50 --date 2025-02-03")
    assert "referred" in run_cli("investigation update 1 --status referred --note Sent").stdout

    # These commands only read, so they work beside a writer.
    with WorkspaceWriter("claimsift-data"):
        assert run_cli("investigation estimate 1 --json").json["lower_limit"] == 5 * len(expected)
        assert "Point estimate" in run_cli("investigation estimate 1").stdout
        assert "recovered 1,200.50" in " ".join(run_cli("investigation list").stdout.split())
        assert "2025-02-03 1,200.50" in run_cli("investigation show 1").stdout
        assert "needs:" in run_cli("investigation sample 1 --suggest").stdout
        assert run_cli("investigation sheet 1 --out again.xlsx").exit_code == 0
        assert "no investigation 2" in run_cli("investigation show 2").stderr
