import zipfile

import polars as pl
import pytest

from claimsift.auth.tokens import TokenStore
from claimsift.errors import InputError, WorkspaceError
from claimsift.workspace.backups import create_backup, restore_backup
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.export import iter_record_tables
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter


@pytest.fixture
def backup(workspace, tmp_path):
    create_backup(workspace.reader, tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


@pytest.mark.parametrize("postgres_side", ["neither", "source", "target"])
def test_restored_workspace_matches_the_original(
    request, scan_tables, history, later, workspace_directory, tmp_path, postgres_side
):
    urls = (
        {}
        if postgres_side == "neither"
        else {postgres_side: request.getfixturevalue("postgres_url")}
    )
    scan_tables(history, url=urls.get("source"))
    secret = TokenStore(WorkspaceDirectory(workspace_directory)).create_token(
        "ann", "review", "admin"
    )
    restored = WorkspaceDirectory(tmp_path / "copy")
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_records(later[:20].to_dicts(), "api")
        workspace.add_verdicts([Verdict("C0000003", "anomalous", "a note")], "ann")
        table = pl.concat(iter_record_tables(workspace.reader))
        # The backup must not include this uncommitted write.
        with workspace.begin_transaction():
            expected = workspace.add_records(later[20:], "api")
            assert create_backup(workspace.reader, tmp_path / "backup.zip") == 1520
    assert restore_backup(tmp_path / "backup.zip", restored, urls.get("target"))["records"] == 1520
    with WorkspaceWriter(restored.path) as workspace:
        assert pl.concat(iter_record_tables(workspace.reader)).equals(table)
        assert workspace.add_records(later[20:], "api").equals(expected)
    assert TokenStore(restored).find_by_secret(secret).name == "ann"
    assert not any(
        path.stat().st_mode & 0o077 for path in (restored.path, *restored.path.rglob("*"))
    )


def test_backup_is_owner_only_and_leaves_no_temporary_files(backup):
    assert backup.stat().st_mode & 0o777 == 0o600
    assert not list(backup.parent.glob(".*"))


def test_backup_of_a_truncated_model_file_fails(workspace, tmp_path):
    [model_path] = workspace.directory.models_path.iterdir()
    model_path.write_bytes(model_path.read_bytes()[:1000])
    with pytest.raises(WorkspaceError, match=f"No backup was written. {model_path} is not a whole"):
        create_backup(workspace.reader, tmp_path / "backup.zip")
    assert not list(tmp_path.glob("*backup*"))


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE record_batches SET records = substr(records, 1, 500)",
        "UPDATE batch_results SET signals = substr(signals, 1, 500)",
        "UPDATE batch_results SET results = substr(results, 1, 20) WHERE first_number = 1500",
        "DELETE FROM batch_results WHERE first_number = 0",
    ],
)
def test_backup_of_a_damaged_store_fails(workspace, later, tmp_path, statement):
    workspace.add_records(later[:1].to_dicts(), "api")
    workspace.update_profiles()
    with workspace.begin_transaction() as connection:
        connection.exec_driver_sql(statement)
    with pytest.raises(WorkspaceError, match=r"No backup was written\. Stored records are damaged"):
        create_backup(workspace.reader, tmp_path / "backup.zip")
    assert not list(tmp_path.glob("*backup*"))


def test_backup_and_restore_never_overwrite(workspace, backup, tmp_path, postgres_url):
    with pytest.raises(InputError, match="exists"):
        create_backup(workspace.reader, backup)
    with pytest.raises(WorkspaceError, match="holds a workspace"):
        restore_backup(backup, workspace.directory, None)
    restore_backup(backup, WorkspaceDirectory(tmp_path / "first"), postgres_url)
    with pytest.raises(WorkspaceError, match="new database"):
        restore_backup(backup, WorkspaceDirectory(tmp_path / "second"), postgres_url)


@pytest.mark.parametrize("corruption", ["truncated", "flipped", "text", "other zip", "zip bomb"])
def test_corrupt_backup_is_rejected_and_restore_can_be_retried(backup, tmp_path, corruption):
    data, corrupt_path = backup.read_bytes(), tmp_path / "corrupt.zip"
    target = WorkspaceDirectory(tmp_path / "copy")
    middle = len(data) // 2
    flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
    corrupt_path.write_bytes(
        {"truncated": data[:middle], "flipped": flipped, "text": b"a,b"}.get(corruption, data)
    )
    if corruption in ("other zip", "zip bomb"):
        with zipfile.ZipFile(corrupt_path, "w" if corruption == "other zip" else "a") as archive:
            archive.writestr(
                "a.csv", bytes(10**7 * (corruption == "zip bomb")), zipfile.ZIP_DEFLATED
            )
    with pytest.raises(InputError, match="not a whole claimsift backup"):
        restore_backup(corrupt_path, target, None)
    assert restore_backup(backup, target, None)["records"] == 1500
