from pathlib import Path

from tests.io.reference_samples import build_mue, build_ptp


def test_table_is_added_to_an_empty_workspace_and_listed(run_cli):
    assert run_cli("reference list --json").json == []
    assert run_cli("reference add procedure-minutes claims.csv").exit_code == 1
    assert not Path("claimsift-data").exists()
    Path("minutes.csv").write_text("code,minutes\n99213,20\n99214,30\n")
    assert "Loaded 2 rows" in run_cli("reference add procedure-minutes minutes.csv").stdout
    assert "already has" in run_cli("reference add procedure-minutes minutes.csv").stdout
    assert "minutes.csv, 2 rows" in run_cli("reference list").stdout
    assert run_cli("scan claims.csv").exit_code == 0
    [table] = run_cli("reference list --json").json
    assert (table["kind"], table["name"], table["rows"]) == ("procedure-minutes", "minutes.csv", 2)


def test_editions_are_added_together_once_and_removed(run_cli):
    Path("a.csv").write_bytes(build_mue({"A": 1}, title="Effective 01/01/2024"))
    Path("b.csv").write_bytes(build_mue({"A": 2}))
    Path("c.txt").write_bytes(build_ptp("A B 20200101 * 1"))
    assert "of kind ptp, not mue" in run_cli("reference add mue a.csv c.txt").stderr
    assert run_cli("reference add exclusions a.csv --setting dme").exit_code == 1
    assert run_cli("reference list --json").json == []
    output = " ".join(run_cli("reference add mue a.csv b.csv a.csv").stdout.split())
    assert "for practitioner claims with service dates from 2024-01-01 (table 1)" in output
    assert output.count("Loaded") == 2
    output = run_cli("reference add mue b.csv --effective 2024-01-01").stdout
    assert "Table 1: Not in use: table 3" in output
    run_cli("reference add mue b.csv --effective 2024-01-01 --setting hospital")
    assert run_cli("reference remove 3").exit_code == 0
    assert "No reference table has the id 3" in run_cli("reference remove 3").stderr
    tables = run_cli("reference list --json").json
    assert [(t["id"], t["setting"], t["effective"]) for t in tables] == [
        (1, "practitioner", "2024-01-01"),
        (2, "practitioner", None),
        (4, "hospital", "2024-01-01"),
    ]
    assert tables[0]["notes"] == []
    assert "applies only before 2024-01-01" in tables[1]["notes"][0]
    assert "Lines before 2024-01-01 meet no limit" in tables[2]["notes"][0]
    run_cli("reference remove 2")
    assert "also applies to lines before" in run_cli("reference list --json").json[0]["notes"][0]
