import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.reference_files import read_reference_file
from claimsift.schema.reference_kinds import ReferenceKind
from claimsift.store import profiles as stored_profiles
from claimsift.workspace.backups import create_backup, restore_backup
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.reference_tables import add_reference_tables, list_reference_tables
from claimsift.workspace.transfer_log import list_transfers
from claimsift.workspace.writer import WorkspaceWriter
from tests.io.reference_samples import build_mue
from tests.profiles.line_factory import build_claim_table


@pytest.fixture
def read_minutes(tmp_path):
    def read_minutes(text):
        (path := tmp_path / "minutes.csv").write_text(text)
        return read_reference_file(ReferenceKind.PROCEDURE_MINUTES, path, ReadOptions())

    return read_minutes


def list_hours_findings(workspace):
    with workspace.database.begin_read() as connection:
        findings = [s.finding for s in stored_profiles.read_findings(connection) if s.is_current]
    return [f.value for f in findings if any("hours" in str(r.to_state()) for r in f.reasons)]


def test_minutes_apply_to_later_and_stored_records_and_survive_a_backup(
    read_minutes, scan_tables, workspace_directory, database_url, tmp_path
):
    claims = build_claim_table()
    long_day = claims.filter(provider_id="P5")[:4].with_columns(
        claim_id="X" + pl.col("claim_id"),
        service_date=pl.col("service_date").max(),
        procedure_code=pl.lit("S9000"),
    )
    long_minutes = read_minutes("code,minutes\ns9000,400\nV1001,10\nV1002,20\nV1003,30\n")
    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        assert add_reference_tables(workspace, [long_minutes], "ana")[0].is_new
        assert not add_reference_tables(workspace, [long_minutes], "ana")[0].is_new
    scan_tables(pl.concat([claims, long_day]))
    with WorkspaceWriter(workspace_directory) as workspace:
        assert list_hours_findings(workspace) == ["P5"]
        short_minutes = read_minutes("code,minutes\nS9000,0\nV1001,10\n")
        add_reference_tables(workspace, [short_minutes], "ben")
        assert list_hours_findings(workspace) == []
        transfers = [t for t in list_transfers(workspace.reader) if t["kind"] == "reference_table"]
        assert [(t["actor"], t["rows"]) for t in transfers] == [("ana", 4), ("ben", 2)]
        [table] = list_reference_tables(workspace.reader)
        create_backup(workspace.reader, tmp_path / "backup.zip")
    restore_backup(tmp_path / "backup.zip", WorkspaceDirectory(tmp_path / "restored"), None)
    with WorkspaceWriter(tmp_path / "restored") as workspace:
        assert list_reference_tables(workspace.reader) == [table]
        add_reference_tables(workspace, [long_minutes], "ana")
        assert list_hours_findings(workspace) == ["P5"]


@pytest.mark.parametrize(
    "text",
    [
        "procedure,minutes\n00100,7.5\ng0438,30\nG0438,30\n",
        "Total Time;Code Description;HCPCS Code\n7,5;a;00100\n30;b; g0438 \n;c;99999\n",
    ],
)
def test_minutes_are_parsed(read_minutes, text):
    assert read_minutes(text).frame.rows() == [("00100", 7.5), ("G0438", 30)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,price\nA,1\n", "expected a column named 'minutes', got 'code', 'price'"),
        ("code,pre time,post time\nA,1,2\n", "could be any of 'pre time', 'post time'"),
        ("code,minutes\nA,1\nB,long\n", "3: 'long' in column 'minutes' is not a number"),
        ("code,minutes\nA,1\nB,-5\n", "3: '-5' in column 'minutes' is not a number from 0"),
        ("code,minutes\nA,1\n,5\n", "3: '5' in column 'minutes' has no code"),
        ("code,minutes\nA,1\na,2\n", "3: '2' in column 'minutes' differs from an earlier row"),
        ("code,minutes\nA,\n", "has no values"),
    ],
)
def test_invalid_table_is_rejected(read_minutes, text, message):
    with pytest.raises(InputError, match=message):
        read_minutes(text)


def test_a_table_is_not_an_edition_of_another_programmes(workspace_directory, tmp_path):
    def add_limits(name, setting):
        (path := tmp_path / name).write_bytes(build_mue({"G0002": len(name)}, setting))
        table = read_reference_file(ReferenceKind.MUE, path, ReadOptions())
        add_reference_tables(workspace, [table], "ana")

    with WorkspaceWriter(workspace_directory) as workspace:
        add_limits("MCR_MUE_Eff_01-01-2026.csv", "Practitioner")
        with pytest.raises(InputError, match=r"Medicaid table.* the Medicare table MCR_MUE"):
            add_limits("MCD_MUE_Eff_04-01-2026.csv", "Practitioner")
        add_limits("MCD_MUE_Eff_04-01-2026.csv", "Outpatient Hospital")
        add_limits("medicare-mue-2026q2.csv", "Practitioner")
        assert len(list_reference_tables(workspace.reader)) == 3
