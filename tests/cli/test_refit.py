from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

from claimsift.store import cases, events
from claimsift.workspace.reader import WorkspaceReader
from tests.stored import archives

# The reviewed cases in the archive that are reversals or the claims that they cancel.
NETTED_IDS = [f"C{number:09}" for number in (173, 938, 941, 1153, 1409, 1473)]


def test_scan_errors_point_to_a_refit_that_applies_the_change(run_cli, claims):
    run_cli("scan claims.csv")
    members = claims.select("Member").unique().with_row_index("Age")
    members.write_csv("members.csv")
    roles_path = Path("claimsift-data/roles.toml")
    for option in ("--ignore Dx3", "--join members.csv"):
        assert "claimsift refit" in run_cli(f"scan claims.csv {option}").stderr
    roles_path.write_text(roles_path.read_text().replace('Dx2 = "code"', 'Dx2 = "ignored"'))
    assert "claimsift refit" in run_cli("scan claims.csv").stderr
    result = run_cli("refit --ignore dx3 --join members.csv --yes --json").json
    assert result["changed_roles"] == {"Dx2": "ignored", "Dx3": "ignored", "Age": "number"}
    rescan = run_cli("scan claims.csv --ignore Dx3 --join members.csv --json").json
    assert rescan["files"][0]["repeats"] == 1500


def test_scan_and_status_report_an_unscored_column(run_cli, claims):
    # The fifth value of a late amount column would trigger an automatic refit.
    claims[:-4].drop("Paid").write_csv("first.csv")
    claims[-4:].write_csv("second.csv")
    assert "not scored" not in run_cli("scan first.csv").stdout
    for command in ("scan second.csv", "status"):
        assert "not scored\n  Paid" in run_cli(command).stdout
    assert "Paid is amount" in run_cli("refit --yes").stdout
    assert "not scored" not in run_cli("status").stdout


def test_refit_prompts_before_closing_open_cases(run_cli):
    def read_open_ids():
        with WorkspaceReader.open("claimsift-data") as reader:
            return set(reader.get_cases(cases.OPEN)["id"])

    run_cli("scan claims.csv")
    old_ids, old_status = read_open_ids(), run_cli("status --json").json
    declined = run_cli("refit --ignore Paid")
    assert declined.exit_code == 1
    assert (read_open_ids(), run_cli("status --json").json) == (old_ids, old_status)
    assert run_cli("scan claims.csv").exit_code == 0
    result = run_cli("refit --ignore Paid --yes --json").json
    assert result["closed_cases"] == len(old_ids - read_open_ids()) > 1
    assert f"closes {result['closed_cases']} open cases" in declined.stderr
    assert run_cli("refit --json").json["closed_cases"] == 0


def test_refit_creates_no_workspace(run_cli):
    assert "no records yet" in run_cli("refit").stderr
    assert not Path("claimsift-data").exists()


def test_a_workspace_of_format_1_is_refitted_without_its_model(run_cli, tmp_path, database_url):
    workspace = archives.extract_archive("format-1-full", tmp_path) / "workspace"
    if database_url:
        archives.move_store_to_postgres(workspace, database_url)

    def read_retained_data():
        with WorkspaceReader.open(workspace) as reader, reader.database.begin_read() as connection:
            reviewed = reader.get_cases(~cases.OPEN)
            history = cases.get_verdict_history(connection), events.list_events(connection, 0, 1000)
        return reviewed, *history, (workspace / "tokens.json").read_text()

    reviewed, verdicts, audit_trail, tokens = read_retained_data()
    for path in (workspace / "models").iterdir():
        path.unlink()
    assert "discards the learner" in run_cli("refit --workspace workspace").stderr
    assert "learner was discarded" in run_cli("refit --yes --workspace workspace").stdout
    new_reviewed, new_verdicts, new_audit_trail, new_tokens = read_retained_data()
    net_amount = pl.when(pl.col("id").is_in(NETTED_IDS)).then(0.0).otherwise("amount")
    assert_frame_equal(new_reviewed, reviewed.with_columns(amount=net_amount))
    assert (new_verdicts, new_audit_trail[:-1], new_tokens) == (verdicts, audit_trail, tokens)
    assert run_cli("scan next-claims.parquet --workspace workspace").exit_code == 0
