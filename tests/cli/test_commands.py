import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import openpyxl
import polars as pl
import pytest

COMMAND = [sys.executable, "-c", "from claimsift.cli.app import main; main()"]


def list_imported_modules(command_line):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        + COMMAND[-1]
    )
    process = subprocess.run(
        [*COMMAND[:-1], script, *command_line.split()], capture_output=True, check=True
    )
    return set(process.stderr.decode().split())


def test_scan_prints_roles_summary_top_cases_and_next_steps(run_cli):
    exit_code, stdout, _ = run_cli("scan claims.csv --out scored.csv")
    assert exit_code == 0
    assert "  id      ClaimID\n" in stdout
    assert "  records  1,500\n" in stdout
    assert stdout.split("Top open cases")[1].splitlines()[2].split()[:2] == ["1", "C0001400"]
    assert "250,000.00" in stdout and "claimsift rank Provider" in stdout
    assert pl.read_csv("scored.csv")["score"].arg_max() == 1400


def test_repeated_scan_is_idempotent(run_cli):
    run_cli("scan claims.csv --out first.csv")
    assert "nothing has changed" in run_cli("scan claims.csv --out again.csv").stdout
    assert Path("again.csv").read_bytes() == Path("first.csv").read_bytes()


def test_output_fits_80_columns(run_cli):
    Path("verdicts.csv").write_text("id,verdict\nC0001400,fraud\n")
    for command_line in ("scan claims.csv", "verdicts verdicts.csv", "status", "rank Provider"):
        assert max(map(len, run_cli(command_line).stdout.splitlines())) <= 80


def test_options_set_roles_and_budget(run_cli):
    options = "--id ClaimID --time End --entity Dx1 --label Sex --ignore Dx2 --ignore dx3"
    status = run_cli(f"scan claims.csv {options} --budget 5% --json").json["status"]
    roles = [status["roles"][name] for name in ("ClaimID", "End", "Dx1", "Sex", "Dx2", "Dx3")]
    assert roles == ["id", "time", "entity", "label", "ignored", "ignored"]
    assert status["budget"] == 0.05
    later_status = run_cli("status --json").json
    assert later_status.pop("money")["identified"] == 0
    assert later_status == status


def test_verdicts_imported_from_export_close_cases(run_cli):
    flagged_count = run_cli("scan claims.csv --json").json["status"]["flagged"]
    assert run_cli("export cases.xlsx --json").json["rows"] == flagged_count
    workbook = openpyxl.load_workbook("cases.xlsx")
    column = [cell.value for cell in workbook.active[1]].index("verdict") + 1
    workbook.active.cell(2, column, "Fraud")
    workbook.active.cell(3, column, "ok")
    workbook.save("cases.xlsx")

    report = run_cli("verdicts cases.xlsx --json").json
    assert report["taken"] == {"anomalous": 1, "normal": 1}
    assert report["blank"] == report["reranked"] == flagged_count - 2
    assert "C0001400" not in [case["id"] for case in report["top"]]
    assert "no new verdicts" in run_cli("verdicts cases.xlsx").stdout
    assert "0.50 per review" in run_cli("status").stdout


def test_export_to_stdout_writes_only_csv(run_cli, claims):
    run_cli("scan claims.csv")
    table = pl.read_csv(run_cli("export --all -").stdout.encode())
    assert table["ClaimID"].equals(claims["ClaimID"])


def test_rank_json_is_sorted_by_evidence(run_cli):
    run_cli("scan claims.csv")
    ranking = run_cli("rank provider --by cases --top 3 --json").json
    assert len(ranking) == 3
    assert ranking[0]["evidence"] >= ranking[2]["evidence"]


def test_control_characters_in_data_are_sanitized(run_cli, claims):
    claims[1400, "Provider"] = "[red]P\x1b]0;x\x07\u202e"
    claims.write_csv("claims.csv")
    for command_line in ("scan claims.csv", "rank Provider --top 50"):
        stdout = run_cli(command_line).stdout
        assert "[red]P" in stdout
        assert not set(stdout) & set("\x1b\x07\u202e")


def test_reading_missing_workspace_creates_no_files(run_cli):
    assert run_cli("status --json").json["records"] == 0
    for command_line in ("export cases.csv", "rank Provider", "verdicts claims.csv"):
        exit_code, _, stderr = run_cli(command_line)
        assert exit_code == 1 and "no records yet" in stderr
    assert [path.name for path in Path().iterdir()] == ["claims.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "There is no file absent.csv"),
        ("claims.csv --budget 2", "share between 0 and 1"),
        ("claims.csv --budget nan", "share between 0 and 1"),
        ("claims.csv --budget lots", "--budget takes a share"),
        ("claims.csv --id Claim", "no column 'Claim'"),
        ("claims.csv --id Paid --ignore Paid", "cannot be both"),
        ("claims.csv --out claims.csv", "inputs"),
        ("claims.csv --roles claims.csv", "not valid TOML"),
        ("claims.csv --workspace claims.csv", "is a file"),
    ],
)
def test_invalid_scan_argument_prints_one_line_error(run_cli, arguments, message):
    exit_code, stdout, stderr = run_cli(f"scan {arguments}")
    assert (exit_code, stdout) == (1, "")
    assert message in stderr and stderr.count("\n") == 1


def test_demo_is_idempotent(run_cli):
    assert "Top open cases" in run_cli("demo --claims 2000 --no-serve").stdout
    assert "nothing has changed" in run_cli("demo --claims 2000 --no-serve").stdout
    tables = run_cli("reference list --json --workspace claimsift-demo").json
    assert [table["kind"] for table in tables].count("procedure-minutes") == 1
    assert run_cli("rules list --json --workspace claimsift-demo").json["version"] == 1
    assert not Path("claimsift-data").exists()


def test_demo_rejects_workspace_with_other_records(run_cli):
    run_cli("scan claims.csv")
    assert "holds other records" in run_cli("demo --no-serve --workspace claimsift-data").stderr


def test_demo_rejects_workspace_of_a_demo_with_other_columns(run_cli):
    run_cli("scan claims.csv")
    claims_file = Path("claimsift-data/simulated/claims-2000.csv")
    claims_file.parent.mkdir()
    claims_file.write_text("earlier demo")
    result = run_cli("demo --claims 2000 --no-serve --workspace claimsift-data")
    assert "holds other records" in result.stderr
    assert claims_file.read_text() == "earlier demo"


def test_commands_do_not_import_unused_dependencies(run_cli):
    assert not list_imported_modules("--help") & {"numpy", "polars", "sqlalchemy"}
    assert not list_imported_modules("scan claims.csv") & {"sklearn", "pandas", "alembic"}
    for command_line in ("status", "rank Provider", "export cases.csv"):
        assert not list_imported_modules(command_line) & {"numba", "alembic"}


def test_progress_is_written_to_stderr_on_tty(claims):
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    command_line = [*COMMAND, "scan", "claims.csv", "--json"]
    with subprocess.Popen(
        command_line, stdout=subprocess.PIPE, stderr=slave_fd, env=environment
    ) as process:
        terminal_output = b""
        os.close(slave_fd)
        while b"Saving" not in terminal_output:
            terminal_output += os.read(master_fd, 4096)
        assert json.load(process.stdout)["files"][0]["new"] == 1500
    os.close(master_fd)
