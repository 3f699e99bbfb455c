from pathlib import Path

import polars as pl

from claimsift.records.lookup_table import LookupTable
from claimsift.workspace.backups import create_backup, restore_backup
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.export import export_table
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.transfer_log import list_transfers
from claimsift.workspace.writer import WorkspaceWriter


def list_entries(reader):
    return [
        (entry["actor"], entry["kind"], Path(entry["name"]).name, entry["rows"])
        for entry in list_transfers(reader)
    ]


def test_transfers_are_audited_backed_up_and_redacted(
    workspace_directory, database_url, history, tmp_path
):
    member = history["Member"][0]
    claims_path, members_path = tmp_path / f"claims {member}.csv", tmp_path / f"{member}.csv"
    history.write_csv(claims_path)
    members = (
        history.select("Member").unique().with_columns(Plan=pl.col("Member").str.tail(1) + "x")
    )
    members.write_csv(members_path)
    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        scan_files(workspace, ScanOptions([claims_path], "ana", lookup_paths=[members_path]))
        scan_files(workspace, ScanOptions([claims_path], "ben"))
        with workspace.begin_transaction(), WorkspaceReader.open(workspace_directory) as reader:
            export_table(reader, str(tmp_path / f"export {member}.csv"), True, "eve")
        assert list_entries(workspace.reader) == [
            ("ana", "joined_table", members_path.name, len(members)),
            ("ana", "file", claims_path.name, 1500),
            ("ben", "file", claims_path.name, 1500),
            ("eve", "export", "records", 1500),
        ]
        erase_records(workspace, "Member", [member], "admin")
        expected = list_entries(workspace.reader)
        assert len(expected) == 4
        assert member not in str(expected)
        create_backup(workspace.reader, tmp_path / "backup.zip")
    restore_backup(tmp_path / "backup.zip", WorkspaceDirectory(tmp_path / "restored"), None)
    with WorkspaceReader.open(tmp_path / "restored") as reader:
        assert list_entries(reader) == expected


def test_table_joined_by_a_refit_is_audited(workspace, history):
    providers = history.select("Provider").unique().with_columns(Region=pl.lit("north"))
    refit_workspace(workspace, "admin", joins=[LookupTable("providers.csv", providers)])
    assert list_entries(workspace.reader)[1:] == [("admin", "joined_table", "providers.csv", 40)]


def test_incomplete_entry_hides_no_later_export(workspace, tmp_path):
    workspace.directory.export_log_path.write_text('{"at": "20')
    row_count = export_table(workspace.reader, str(tmp_path / "cases.csv"), False, "eve")
    assert list_entries(workspace.reader)[1:] == [("eve", "export", "cases", row_count)]


def test_export_succeeds_with_a_warning_if_the_log_is_unwritable(workspace, tmp_path, caplog):
    workspace.directory.export_log_path.mkdir()
    assert export_table(workspace.reader, str(tmp_path / "all.csv"), True, "eve") == 1500
    assert "audit trail" in caplog.text
