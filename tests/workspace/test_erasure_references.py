"""What an erasure changes in, and leaves alone in, the data of other members."""

import polars as pl
import pytest

from claimsift.parsing.code_hashing import hash_values
from claimsift.store import cases
from claimsift.workspace.export import iter_record_tables
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.workspace.residual_data import find_residual_texts, read_all_bytes

MEMBER, SSN = "MEMBER-TO-FORGET", "078-05-1120"


def read_notes(workspace):
    with workspace.database.begin_read() as connection:
        return [entry["note"] for entry in cases.get_verdict_history(connection)]


def read_records(workspace):
    return pl.concat(iter_record_tables(workspace.reader), how="diagonal")


@pytest.mark.parametrize("shares_numbers", [True, False])
def test_integer_ids_are_erased_only_where_they_name_the_member(
    scan_tables, history, workspace_directory, shares_numbers
):
    number = pl.int_range(600)
    table = history[:600].with_columns(ClaimID=number, Member=number % 328)
    family = pl.col("Member") // 2 * 2 if shares_numbers else pl.col("Member") // 3 + 1
    scan_tables(table := table.with_columns(SubscriberID=family))
    notes = ["Billed 12 units; recover $340.50", "Like claim 340 of member 12, not member 340"]
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_verdicts([Verdict(str(i), "normal", n) for i, n in enumerate(notes)], "ann")
        assert erase_records(workspace, "Member", ["12"], "admin").record_count == 2
        expected_note = "Like claim [erased] of member [erased], not member 340"
        assert read_notes(workspace) == [notes[0], expected_note]
        expected = table.filter(pl.col("Member") != 12)["SubscriberID"]
        expected = expected.replace(12, None) if shares_numbers else expected
        assert read_records(workspace)["SubscriberID"].cast(pl.Int64).equals(expected)


def test_member_is_erased_from_dependants_file_names_and_every_generation(
    history, tmp_path, workspace_directory, database_url
):
    claims = pl.DataFrame(
        [
            make_claim("OWN", 100, Member=MEMBER, SubscriberID=MEMBER, Remarks=" padded"),
            *(
                make_claim(f"D{n}", 100, SubscriberID=f" {MEMBER}", Remarks=f"child of {MEMBER}.")
                for n in range(40)
            ),
        ]
    )
    table = pl.concat([history[:600].with_columns(SubscriberID="Member"), claims], how="diagonal")
    table.write_csv(path := tmp_path / f"claims_{MEMBER}.csv")
    members = pl.DataFrame({"Member": ["M-new", MEMBER], "GuarantorID": MEMBER})
    members.write_csv(lookup_path := tmp_path / f"family of {MEMBER}.csv")
    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        scan_files(workspace, ScanOptions([path], "ann", lookup_paths=[lookup_path]))
        refit_workspace(workspace, "admin")
        workspace.add_records([make_claim("POSTED", 100, SubscriberID=MEMBER)], "api")

        assert erase_records(workspace, "Member", [MEMBER], "admin") == (1, 1)

        data = read_all_bytes(workspace)
        assert MEMBER.encode() not in data and hash_values([MEMBER]).tobytes() not in data
        dependant_records = read_records(workspace).filter(Member="M-new")
        assert dependant_records["SubscriberID"].to_list() == [None] * 41
        assert dependant_records["Remarks"][0] == "child of [erased]."
        assert workspace.reader.get_status()["files"][0]["name"].endswith("claims_[erased].csv")


def test_subscriber_without_records_is_erased_from_dependants(workspace):
    workspace.add_records([make_claim("CHILD", SubscriberID=MEMBER)], "api")
    assert erase_records(workspace, "Member", [MEMBER], "admin") == (0, 0)
    assert not find_residual_texts(workspace, MEMBER)


@pytest.mark.parametrize("is_in_first_file", [True, False])
def test_ignored_key_erases_the_member(scan_tables, history, workspace_directory, is_in_first_file):
    table = history[:600]
    scan_tables(table.with_columns(PatientSSN=pl.lit("1")) if is_in_first_file else table)
    claims = [
        make_claim("A", Member=MEMBER, PatientSSN=SSN),
        make_claim("B", Member=MEMBER),
        make_claim("MISTYPED", PatientSSN=SSN),
        make_claim("RETAINED", PatientSSN="219-09-9999"),
    ]
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_records(claims, "api")
        assert erase_records(workspace, "patient_ssn", [SSN.replace("-", "")], "admin") == (3, 0)
        assert find_residual_texts(workspace, MEMBER, SSN, "RETAINED") == {"RETAINED"}


def test_member_whose_id_differs_only_in_case_is_untouched(workspace):
    erased, retained = "a0B5eAbCdE", "a0B5eaBcDe"
    workspace.add_records([make_claim("A", Member=erased), make_claim("B", Member=retained)], "api")
    workspace.add_verdicts([Verdict("B", "normal", f"{retained}, not {erased}")], "ann")
    assert erase_records(workspace, "Member", [erased], "admin").record_count == 1
    assert read_notes(workspace) == [f"{retained}, not [erased]"]


def test_id_without_its_source_is_redacted_unless_another_record_has_it(workspace):
    claims = [make_claim(f"south:{text}", Member=MEMBER) for text in ("S1234", "C0000002")]
    workspace.add_records(claims, "api")
    workspace.add_verdicts([Verdict("C0000001", "normal", "S1234 and C0000002")], "ann")
    erase_records(workspace, "Member", [MEMBER], "admin")
    assert read_notes(workspace) == ["[erased] and C0000002"]
