"""Copies of deleted records outside the tables' live rows: in files, statistics and models."""

import subprocess
import sys
import uuid
from datetime import timedelta

import polars as pl
import pytest

from claimsift.errors import WorkspaceError
from claimsift.runtime.temporary_directories import open_temporary_directory
from claimsift.store import purging, schema
from claimsift.workspace.export import export_table
from claimsift.workspace.removal import retention
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.workspace.residual_data import find_residual_texts

MEMBER, CLAIM = "MEMBER-TO-FORGET", "CLAIM-TO-FORGET"
KILLED_SCRIPT = """
import os, pathlib, sys
from claimsift.cli.process_settings import exit_on_termination
from claimsift.runtime.temporary_directories import open_temporary_directory

exit_on_termination()
with open_temporary_directory(".backup-", *map(pathlib.Path, sys.argv[1:3])) as directory:
    (directory / "store.sqlite").touch()
    os.kill(os.getpid(), int(sys.argv[3]))
"""


@pytest.fixture
def postgres_workspace(history, workspace_directory, postgres_url):
    with WorkspaceWriter(workspace_directory, postgres_url) as workspace:
        yield add_member(workspace, history)


@pytest.fixture
def other_session(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


def add_member(workspace, history):
    path = workspace.directory.path.parent / "claims.csv"
    history[:300].write_csv(path)
    scan_files(workspace, ScanOptions([path], "ann"))
    workspace.add_records([make_claim(CLAIM, Member=MEMBER)], "api")
    for verdict in ("anomalous", "normal"):
        workspace.add_verdicts([Verdict(CLAIM, verdict, f"about {MEMBER}")], "ann")
    return workspace


def erase_member(workspace):
    return erase_records(workspace, "Member", [MEMBER], "admin")


def expire_all_records(workspace, monkeypatch):
    timestamp = schema.get_utc_now() + timedelta(2)
    monkeypatch.setattr(schema, "get_utc_now", lambda: timestamp)
    retention.set_retention_days(workspace, 1, "admin")
    assert workspace.reader.get_status()["records"] == 0


@pytest.mark.parametrize("has_default_statistics", [False, True])
def test_member_is_not_in_postgres_statistics(
    postgres_workspace, other_session, has_default_statistics
):
    def is_in_statistics():
        other_session.execute("ANALYZE verdicts")
        return MEMBER in str(other_session.execute("SELECT * FROM pg_stats").fetchall())

    if has_default_statistics:
        other_session.execute("ALTER TABLE verdicts ALTER note SET STATISTICS -1")
    assert is_in_statistics() == has_default_statistics
    erase_member(postgres_workspace)
    assert not find_residual_texts(postgres_workspace, MEMBER, CLAIM)


@pytest.mark.parametrize("query", ["SELECT 1", "SELECT count(*) FROM cases"])
def test_open_postgres_snapshot_fails_the_erasure_until_it_ends(
    postgres_workspace, other_session, monkeypatch, query
):
    other_session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    other_session.execute(query)
    with monkeypatch.context() as patch, pytest.raises(WorkspaceError, match="open transaction"):
        patch.setattr(purging, "_TIMEOUT_SECONDS", 0.2)
        erase_member(postgres_workspace)
    assert find_residual_texts(postgres_workspace, MEMBER)
    other_session.execute("COMMIT")
    assert erase_member(postgres_workspace) == (0, 0)
    assert not find_residual_texts(postgres_workspace, MEMBER, CLAIM)


def test_postgres_role_that_is_not_the_owner_fails_the_erasure(
    history, workspace_directory, postgres_url, other_session
):
    with WorkspaceWriter(workspace_directory, postgres_url) as workspace:
        add_member(workspace, history)
    role = f"role_{uuid.uuid4().hex}"
    other_session.execute(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
    with (
        WorkspaceWriter(
            workspace_directory, postgres_url.replace("claimsift@", f"{role}@")
        ) as workspace,
        pytest.raises(WorkspaceError, match=r"not complete.*owner"),
    ):
        erase_member(workspace)
    with WorkspaceWriter(workspace_directory, postgres_url) as workspace:
        assert erase_member(workspace) == (0, 0)
        assert not find_residual_texts(workspace, MEMBER, CLAIM)


def test_expired_names_are_in_no_file(history, workspace_directory, database_url, monkeypatch):
    names = [f"Name-{index:03}" for index in range(60)]
    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        add_member(workspace, history)
        for name in names:
            workspace.add_records([make_claim(name[5:], PatientName=name)], "api")
        workspace.save_checkpoint()
        expire_all_records(workspace, monkeypatch)
        assert not find_residual_texts(workspace, *names)


def test_members_are_erased_after_every_record_has_expired(
    scan_tables, history, later, tmp_path, workspace_directory, monkeypatch
):
    members = [MEMBER, "SECOND-TO-FORGET"]
    pl.DataFrame({"Member": members, "Town": "Paris"}).write_csv(path := tmp_path / "members.csv")
    table = history[:600].vstack(pl.DataFrame([make_claim(CLAIM, 90, Member=MEMBER)]))
    scan_tables(table, lookup_paths=[path])
    with WorkspaceWriter(workspace_directory) as workspace:
        expire_all_records(workspace, monkeypatch)
        assert find_residual_texts(workspace, CLAIM)
        for member in members:
            assert erase_records(workspace, "Member", [member], "admin") == (0, 1)
        assert not find_residual_texts(workspace, CLAIM, *members)
        assert workspace.directory.roles_path.exists() and not workspace.directory.has_model
    pl.DataFrame({"Member": later["Member"].unique(), "Town": "Lyon"}).write_csv(path)
    assert scan_tables(later, lookup_paths=[path])[0][0].new_count == len(later)


def test_erasure_removes_the_directories_of_killed_commands(workspace, tmp_path):
    def list_directories():
        return {*tmp_path.glob(".backup-*"), *workspace.directory.path.glob(".restore-*")}

    registry = workspace.directory.registry_path
    for signal_number, expected_count in ((15, 0), (9, 1)):
        command = [sys.executable, "-c", KILLED_SCRIPT, tmp_path, registry, str(signal_number)]
        assert subprocess.run(command, check=False).returncode in (-9, 143)
        assert len(list_directories()) == expected_count
    (workspace.directory.path / ".restore-a1b2c3d4").mkdir()
    (unrelated := tmp_path / ".backup-20240101").mkdir()
    workspace.add_records([make_claim(CLAIM, Member=MEMBER)], "api")
    with open_temporary_directory(".backup-", tmp_path, registry) as running:
        erase_member(workspace)
        assert list_directories() == {running, unrelated}
    assert not any(registry.iterdir())


def test_export_registers_its_temporary_directory(workspace, tmp_path):
    registered_paths = set()

    def read_registry(stage, fraction):
        registered_paths.update(p.read_text() for p in workspace.directory.registry_path.iterdir())

    target = str(tmp_path / "cases.csv")
    export_table(workspace.reader, target, all_records=False, actor="ann", progress=read_registry)
    [path] = registered_paths
    assert path.startswith(str(tmp_path / ".claimsift-"))
