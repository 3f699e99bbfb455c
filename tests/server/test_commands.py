import json
import re
import socket
import subprocess

import pytest

from tests.command_runner import run_in_process
from tests.server_harness import COMMAND, make_unique_claim


def run_cli(directory, *arguments, stdin_text=""):
    return run_in_process(*arguments, "--workspace", directory, stdin_text=stdin_text)


def run_cli_process(directory, *arguments):
    """Run a command in a new process, because `serve` changes process-wide settings."""
    command = [*COMMAND, *map(str, arguments), "--workspace", directory]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def read_sign_in_url(server):
    return re.search(r"http://\S+", "".join(server.process.stdout.readline() for _ in range(2)))[0]


def test_first_start_prints_a_single_use_sign_in_url(start, tmp_path):
    first = start(tmp_path / "workspace")
    assert first.url.startswith("http://127.0.0.1:")
    browser = first.create_client(None)
    url, other_browser = read_sign_in_url(first), first.create_client(None)
    headers = {"Authorization": f"Bearer {url.partition('token=')[2]}"}
    assert other_browser.get("/v1/audit", headers=headers).status_code == 401
    for _ in range(2):
        assert browser.get(url).headers["location"] == "/"
    assert browser.get("/v1/audit").json() == []
    assert other_browser.get(url).headers["location"].startswith("/signin?failed")
    assert other_browser.get("/v1/audit").status_code == 401
    first.stop()
    assert (first.process.returncode, first.read_log()) == (0, "")
    second = start(first.directory, "--allow-host", "Claims.example")
    assert (
        second.create_client().get("/v1/status", headers={"Host": "claims.example"}).status_code
        == 200
    )
    output = second.stop()
    assert "token create" in output and "token=" not in output


def test_demo_prints_a_sign_in_url_and_has_open_cases(start, tmp_path):
    assert run_cli(tmp_path / "demo", "demo", "--claims", 2000, "--no-serve").returncode == 0
    server = start(tmp_path / "demo", "--claims", "2000", command="demo")
    browser = server.create_client(None)
    browser.get(read_sign_in_url(server))
    assert len(browser.get("/v1/cases").json()) > 20


def test_tokens_are_created_listed_and_revoked_while_serving(server):
    creation = run_cli(server.directory, "token", "create", "Ann Lee", "--role", "review")
    [secret] = creation.stdout.splitlines()
    client, headers = server.create_client(None), {"Authorization": f"Bearer {secret}"}
    assert client.get("/v1/cases", headers=headers).status_code == 200
    run_cli(server.directory, "token", "revoke", "Ann Lee")
    assert client.get("/v1/cases", headers=headers).status_code == 401
    token_entry = json.loads(run_cli(server.directory, "token", "list", "--json").stdout)[-1]
    assert (
        token_entry["name"] == "Ann Lee" and token_entry["revoked"] and "digest" not in token_entry
    )


def test_backup_while_serving_contains_acknowledged_records(server, tmp_path):
    [result] = server.create_client().post("/v1/records", json=[make_unique_claim()]).json()
    assert run_cli(server.directory, "backup", tmp_path / "backup.zip").returncode == 0
    assert "Restored" in run_cli(tmp_path / "copy", "restore", tmp_path / "backup.zip").stdout
    assert result["id"] in run_cli(tmp_path / "copy", "export", "--all", "-").stdout


@pytest.mark.parametrize("arguments", [["serve"], ["erase", "Member", "M1", "--yes"]])
def test_second_writer_is_rejected(server, arguments):
    assert "Another claimsift is writing" in run_cli_process(server.directory, *arguments).stderr


def test_port_in_use_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        result = run_cli_process(
            tmp_path / "workspace", "serve", "--port", occupied_socket.getsockname()[1]
        )
    assert result.returncode == 1 and result.stderr.startswith("Error: Cannot listen")


def test_erase_requires_confirmation(create_fitted_workspace, tmp_path, history):
    directory, member = create_fitted_workspace(tmp_path / "workspace"), history["Member"][0]
    assert run_cli(directory, "erase", "Member", member, stdin_text="n\n").returncode == 1
    record_count = (history["Member"] == member).sum()
    assert (
        f"Erased {record_count} record"
        in run_cli(directory, "erase", "Member", member, stdin_text="y\n").stdout
    )


def test_retention_is_printed_and_set(create_fitted_workspace, tmp_path):
    directory = create_fitted_workspace(tmp_path / "workspace")
    assert run_cli(directory, "retention").stdout == "Records are kept forever.\n"
    assert "not '0'" in run_cli(directory, "retention", "0").stderr
    assert "for 90 days" in run_cli(directory, "retention", "90").stdout
