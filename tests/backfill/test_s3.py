import json
import os
import shutil
import subprocess
import sys
import tempfile

import polars as pl
import pyarrow.fs
import pytest
from typer.testing import CliRunner

from claimsift.backfill.job import BackfillOptions, run_backfill
from claimsift.backfill.locations import parse_location
from claimsift.cli.app import app
from claimsift.errors import InputError, WorkspaceError
from claimsift.store import profiles
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.scan import ScanOptions
from claimsift.workspace.writer import WorkspaceWriter
from tests.backfill.harness import copy_row
from tests.backfill.s3_server import BUCKET, create_bucket, run_s3_server, upload_directory
from tests.backfill.separate_hosts import PARTITION_ROWS, WORKER_HOSTS, open_cluster
from tests.profiles.line_factory import build_claim_table

RULES = """
[[rule]]
name = "frequent-visits"
when = "others > 1"
[rule.related.others]
scope = "member"
days = 30
where = "TRUE"
"""


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A server on loopback. It accepts writes 15 seconds after it starts."""
    with (
        run_s3_server(tmp_path_factory.mktemp("s3")) as environment,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        yield create_bucket()


def run_on_s3(harness, name, interrupted_stage=None, output_name="output"):
    def report_progress(stage, fraction):
        if stage == interrupted_stage:
            raise KeyboardInterrupt

    url = f"s3://{BUCKET}/{name}"
    scan = ScanOptions([f"{url}/input"], "analyst", f"{url}/{output_name}")
    return run_backfill(BackfillOptions(scan, harness.workspace_path), progress=report_progress)


def read_output(s3, name):
    selector = pyarrow.fs.FileSelector(f"{BUCKET}/{name}/output", recursive=True)
    entries = [entry for entry in s3.get_file_info(selector) if entry.is_file]
    assert all(entry.base_name.startswith("part-") for entry in entries)
    paths = sorted(entry.path for entry in entries)
    return pl.concat(pl.read_parquet(s3.open_input_file(path).read()) for path in paths)


def read_profile_state(workspace_path):
    with (
        WorkspaceWriter(workspace_path) as workspace,
        workspace.database.begin_read() as connection,
    ):
        return [
            (f.finding.value, f.rule, f.finding.reasons, list(f.finding.record_numbers))
            for f in profiles.read_findings(connection)
        ]


# The first test, so that the other tests' server starts meanwhile.
@pytest.mark.usefixtures("s3")
def test_cluster_without_a_shared_disk_survives_a_killed_worker(harness, tmp_path):
    with open_cluster(tmp_path) as (workers, run_coordinator):
        claims = build_claim_table()
        harness.scan_frame(claims[:1500])
        (tmp_path / "rules.toml").write_text(RULES)
        arguments = [
            "rules",
            "apply",
            tmp_path / "rules.toml",
            "--workspace",
            harness.workspace_path,
        ]
        assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
        harness.write_input_files(claims[1400::2], claims[1401::2], claims[-50:])
        shutil.copytree(harness.workspace_path, tmp_path / "cluster")
        expected = harness.run_backfill(learn=True, batch_rows=PARTITION_ROWS)
        run_coordinator()
        assert [worker.poll() for worker in workers] == [-9, None, None]

    assert 0 < expected["rule_hits"].list.len().mean() < 1
    for name in ("checked", "learned"):
        assert pl.read_parquet(tmp_path / name).equals(expected)
    findings = read_profile_state(harness.workspace_path)
    assert ("P0", None) in [finding[:2] for finding in findings]
    assert read_profile_state(tmp_path / "cluster") == findings
    with (
        WorkspaceWriter(tmp_path / "cluster") as workspace,
        pytest.raises(WorkspaceError, match=f"left records in {WORKER_HOSTS[0]}:"),
    ):
        erase_records(workspace, "member_id", ["absent"], "admin")


def test_command_reads_and_replaces_objects(s3, fitted_harness, later):
    (directory := fitted_harness.input_directory / "year 2025").mkdir()
    copy_row(later, 5, Paid=-later[5, "Paid"]).write_csv(directory / "reversal.csv")
    (directory / "manifest.json").write_text("{}")
    upload_directory(s3, fitted_harness.input_directory, "command/input")
    expected, url = fitted_harness.run_backfill(), f"s3://{BUCKET}/command"
    arguments = ["backfill", f"{url}/input/", "--out", f"{url}/output", "--json"]
    arguments += ["--workspace", str(fitted_harness.workspace_path)]
    for options in ([], ["--learn"]):
        result = CliRunner().invoke(app, arguments + options)
        report = json.loads(result.stdout)
        assert read_output(s3, "command").equals(expected)
    assert (report["out"], report["stored"]) == (f"{url}/output", 601)
    assert report["flagged"] == expected["flagged"].sum()
    assert all(note.startswith(f"{url}/input/") for note in report["notes"])
    assert len(report["notes"]) == len(fitted_harness.report.notes) > 1
    paths = [path for path in fitted_harness.workspace_path.rglob("*") if path.is_file()]
    written = b"".join([result.output.encode(), *(path.read_bytes() for path in paths)])
    assert f"{url}/input/".encode() in written
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in written


def test_erasure_is_refused_until_an_interrupted_run_is_resumed(s3, fitted_harness, history):
    upload_directory(s3, fitted_harness.input_directory, "erasure/input")
    with pytest.raises(KeyboardInterrupt):
        run_on_s3(fitted_harness, "erasure", "Scoring")
    with (
        WorkspaceWriter(fitted_harness.workspace_path) as workspace,
        pytest.raises(WorkspaceError, match=r"s3://claims/erasure/output/\.claimsift-work"),
    ):
        erase_records(workspace, "Member", ["M-absent"], "admin")
    assert run_on_s3(fitted_harness, "erasure").resumed_task_count > 3
    assert read_output(s3, "erasure").equals(fitted_harness.run_backfill())
    with WorkspaceWriter(fitted_harness.workspace_path) as workspace:
        assert erase_records(workspace, "Member", [history["Member"][0]], "admin").record_count


def test_run_without_a_workspace_resumes(s3, harness, history, initial_scan):
    harness.write_input_files(history[:700], history[700:])
    upload_directory(s3, harness.input_directory, "unfitted/input")
    with pytest.raises(KeyboardInterrupt):
        run_on_s3(harness, "unfitted", "Writing")
    assert run_on_s3(harness, "unfitted").resumed_task_count == 2
    assert read_output(s3, "unfitted").equals(initial_scan.output)


def test_run_deletes_the_local_directory_of_a_killed_run(s3, harness, history, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(harness.directory))
    (abandoned_directory := harness.directory / ".claimsift-abcd1234" / "fit").mkdir(parents=True)
    harness.write_input_files(history[:300])
    upload_directory(s3, harness.input_directory, "killed/input")
    run_on_s3(harness, "killed")
    assert not abandoned_directory.parent.exists()


def test_missing_output_bucket_is_reported(s3):
    with pytest.raises(InputError, match="bucket s3://missing does not exist"):
        parse_location("s3://missing/output").mkdir()


def test_errors_name_the_url(s3, fitted_harness, later):
    with pytest.raises(InputError, match="s3://claims/errors/input does not exist"):
        run_on_s3(fitted_harness, "errors")
    fitted_harness.write_input_files(later.drop("Paid"))
    upload_directory(s3, fitted_harness.input_directory, "errors/input")
    upload_directory(s3, fitted_harness.input_directory, "errors/other")
    with pytest.raises(InputError, match=r"^s3://claims/errors/input/claims-0\.csv.*'Paid'"):
        run_on_s3(fitted_harness, "errors")
    with pytest.raises(InputError, match="holds other files"):
        run_on_s3(fitted_harness, "errors", output_name="other")
    with pytest.raises(InputError, match="its own directory"):
        run_on_s3(fitted_harness, "errors", output_name="")


def test_rejected_credentials_are_not_printed(s3, tmp_path, monkeypatch):
    command = [sys.executable, "-c", "from claimsift.cli.app import main; main()", "backfill"]
    command += [f"s3://{BUCKET}/input", "--out", tmp_path, "--workspace", tmp_path / "workspace"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr.startswith(f"Error: Cannot access s3://{BUCKET}/input. Check the cred")
    assert "ACCESS_DENIED" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr
    endpoint_url = os.environ["AWS_ENDPOINT_URL_S3"].replace("//", "//user:hunter2@")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint_url)
    with pytest.raises(InputError, match="no user or password"):
        parse_location(f"s3://{BUCKET}/input").exists()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://", "needs a bucket"),
        ("s3://key:hunter2/x@claims/input", "AWS_SECRET_ACCESS_KEY"),
        ("s3://claims/input?secret_key=hunter2", "AWS_SECRET_ACCESS_KEY"),
        ("gs://key:hunter2@claims/input", "not gs:// URLs"),
    ],
)
def test_invalid_url_is_rejected_and_not_repeated(url, message):
    with pytest.raises(InputError, match=message) as raised:
        parse_location(url)
    assert "hunter2" not in str(raised.value)
