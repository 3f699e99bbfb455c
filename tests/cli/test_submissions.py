import io


def test_revert_asks_first_and_empties_the_workspace(run_cli, monkeypatch):
    run_cli("scan claims.csv")
    [file] = run_cli("submissions list --json").json
    assert (file["id"], file["records"]) == (1, 1500)
    assert file["name"].endswith("claims.csv")
    assert "1,500 rows, sent by" in run_cli("submissions list").stdout
    assert "No file has the ID 2" in run_cli("submissions revert 2").stderr

    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    refused = run_cli("submissions revert 1")
    assert refused.exit_code == 1
    assert "1,500 records" in refused.stdout
    assert "0 verdicts" in refused.stdout
    assert run_cli("submissions list --json").json == [file]

    assert run_cli("submissions revert 1 --yes").exit_code == 0
    assert run_cli("submissions list --json").json == []
    assert run_cli("scan claims.csv").exit_code == 0
    assert run_cli("status --json").json["records"] == 1500
