"""An erased member's id and name in the free text of other members' records."""

import polars as pl
import pytest

from claimsift.schema.roles import Role
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.workspace.residual_data import find_residual_texts
from tests.workspace.test_erasure_references import read_notes, read_records

EXPECTED_NOTES = {
    "Spouse of Z77, paid $77.50": "Spouse of [erased], paid $77.50",
    "Spoke to ZOË LEE; 12 units": "Spoke to [erased]; 12 units",
    "cc: Lee, Zoë (zoe@example.org)": "cc: [erased] ([erased])",
    "Mary Zoë Lee saw Dr Lee about Z771": "Mary Zoë Lee saw Dr Lee about Z771",
    "Referred by Omar Diaz": "Referred by Omar Diaz",
}


@pytest.mark.parametrize("is_joined", [False, True])
def test_whole_identifiers_are_erased_from_notes(
    history, tmp_path, workspace_directory, database_url, is_joined
):
    members = pl.DataFrame(
        {
            "Member": ["Z77", "M-new"],
            "FirstName": ["Zoë", "Mary Zoë"],
            "LastName": "Lee",
            "Email": ["zoe@example.org", None],
        }
    )
    rows = [make_claim("OWN", 100, Member="Z77", PhysicianName="Omar Diaz")]
    for index, text in enumerate(EXPECTED_NOTES):
        rows.append(make_claim(f"N{index}", 100, Notes=text, Details="member Z77, code Z77"))
    table = pl.concat([history[:300], pl.DataFrame(rows)], how="diagonal")
    if not is_joined:
        table = table.join(members, "Member", "left", maintain_order="left")
        table = table.with_columns(PatientName=pl.format("{} {}", "FirstName", "LastName"))
        table = table.drop("FirstName", "LastName")
    table.write_csv(path := tmp_path / "claims.csv")
    members.write_csv(lookup_path := tmp_path / "members.csv")
    options = ScanOptions([path], "ann", None, [lookup_path] * is_joined, {"Details": Role.IGNORED})
    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        scan_files(workspace, options)
        workspace.add_verdicts([Verdict("N0", "normal", "Asked Zoë Lee")], "ann")
        erase_records(workspace, "Member", ["Z77"], "admin")
        records = read_records(workspace).filter(Member="M-new")
        assert records["Notes"].to_list() == list(EXPECTED_NOTES.values())
        assert set(records["Details"]) == {"member [erased], code Z77"}
        assert records["FirstName" if is_joined else "PatientName"][0].startswith("Mary Zoë")
        assert read_notes(workspace) == ["Asked [erased]"]


def test_member_is_erased_from_a_replaced_lookup_table(
    scan_tables, history, tmp_path, workspace_directory
):
    for rows, member in ((history[:600], "MEMBER-TO-FORGET"), (history[600:610], "M-other")):
        members = pl.DataFrame({"Member": [*history["Member"].unique(), member], "Town": "Ely"})
        members.write_csv(path := tmp_path / "members.csv")
        scan_tables(rows, lookup_paths=[path])
    with WorkspaceWriter(workspace_directory) as workspace:
        assert find_residual_texts(workspace, "MEMBER-TO-FORGET")
        erase_records(workspace, "Member", ["MEMBER-TO-FORGET"], "admin")
        assert not find_residual_texts(workspace, "MEMBER-TO-FORGET")
