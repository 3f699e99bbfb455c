"""A scan killed with SIGKILL leaves a workspace that opens, and a rerun has the same result."""

import shutil
import signal
import subprocess
import sys

import polars as pl
import pytest

from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims

# Runs the command line, and kills it as soon as the named function has returned.
KILL_AFTER_CALL_SCRIPT = """
import os, pkgutil, signal, sys
from claimsift.cli.app import main
from claimsift.workspace import transactions

transactions.CHECKPOINT_RECORDS = 100
owner_name, _, name = sys.argv.pop(1).rpartition(".")
owner = pkgutil.resolve_name(owner_name)
function = getattr(owner, name)

def call_and_kill(*args, **kwargs):
    function(*args, **kwargs)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, call_and_kill)
main()
"""
BEFORE_SCHEMA_CREATION = "sqlalchemy.Inspector.has_table"
AFTER_STORING_RECORDS = "claimsift.store.batch_writer.append_records"
BEFORE_COMMIT = "claimsift.workspace.checkpoints.save_model"
AFTER_COMMIT = "claimsift.workspace.checkpoints.remove_stale_models"


def scan_and_read_results(directory, files):
    with WorkspaceWriter(directory) as workspace:
        scan_files(workspace, ScanOptions(files, "analyst", directory.with_suffix(".parquet")))
        stored_state = workspace.reader.get_status()["records"], workspace.reader.get_cases().rows()
    return pl.read_parquet(directory.with_suffix(".parquet")).rows(), stored_state


@pytest.mark.parametrize(
    ("scanned_file_count", "kill_point"),
    [
        (0, BEFORE_SCHEMA_CREATION),
        (0, BEFORE_COMMIT),
        (0, AFTER_COMMIT),
        (1, AFTER_STORING_RECORDS),
        (1, BEFORE_COMMIT),
        (1, AFTER_COMMIT),
    ],
)
def test_rerun_after_sigkill_matches_uninterrupted_scan(tmp_path, scanned_file_count, kill_point):
    files = [tmp_path / f"{month}.csv" for month in range(3)]
    for month, file in enumerate(files):
        # Without an id column, only the stored file fingerprint prevents duplicate records.
        make_claims(800, month, first_day=30 * month, days=30).drop("ClaimID").write_csv(file)
    killed_directory, reference_directory = tmp_path / "killed", tmp_path / "reference"
    if scanned_file_count:
        scan_and_read_results(killed_directory, files[:scanned_file_count])
        shutil.copytree(killed_directory, reference_directory)
    arguments = [kill_point, "scan", files[scanned_file_count], "--workspace", killed_directory]
    assert (
        subprocess.run([sys.executable, "-c", KILL_AFTER_CALL_SCRIPT, *arguments]).returncode
        == -signal.SIGKILL
    )
    assert scan_and_read_results(
        killed_directory, files[scanned_file_count:]
    ) == scan_and_read_results(reference_directory, files[scanned_file_count:])
