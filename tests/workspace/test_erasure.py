import numpy as np
import polars as pl
import pytest

from claimsift.errors import InputError, WorkspaceError
from claimsift.parsing.code_hashing import hash_values
from claimsift.store import cases, schema
from claimsift.store.database import Database, StoreError
from claimsift.workspace.export import iter_record_tables
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import get_date, make_claim
from tests.workspace.residual_data import read_all_bytes

# Longer than the 12 bytes that Polars stores inline in a string view.
MEMBER, TOWN, PAID = "MEMBER-TO-FORGET", "Town-of-the-forgotten", 7654321.25
IDS = [f"CLAIM-TO-FORGET-{index}" for index in range(3)]


def find_residual_data(workspace):
    """Return the names of the member's values that occur in any file or decoded database row."""
    data = read_all_bytes(workspace)
    byte_patterns = {text: text.encode() for text in (MEMBER, TOWN, *IDS)}
    byte_patterns |= {f"hash of {text}": hash_values([text]).tobytes() for text in (MEMBER, *IDS)}
    byte_patterns["amount"] = np.float64(PAID).tobytes()
    return {name for name, pattern in byte_patterns.items() if pattern in data}


def test_erasure_leaves_no_member_data_in_files_or_database(
    scan_tables, history, workspace_directory, tmp_path, database_url
):
    # The padding makes the member's id a raw cell too.
    member_claims = pl.DataFrame([make_claim(IDS[0], 100, Member=f" {MEMBER} ", Paid=PAID)])
    members = history.select(pl.col("Member").unique(), Town=pl.lit("Some-other-town"))
    members.vstack(pl.DataFrame({"Member": MEMBER, "Town": TOWN})).write_csv(tmp_path / "m.csv")
    scan_tables(history.vstack(member_claims), url=database_url, lookup_paths=[tmp_path / "m.csv"])
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_records([make_claim(IDS[1], 200, Member=MEMBER, Paid=PAID)], "api", "a key")
        workspace.add_records(
            [make_claim(IDS[2], 200, Member=MEMBER, Paid=PAID), make_claim("OTHER", 200)], "api"
        )
        notes = {IDS[0]: f"lives in {TOWN}", "OTHER": f"like {IDS[1]} of {MEMBER.lower()}"}
        workspace.add_verdicts(
            [Verdict(claim_id, "anomalous", note) for claim_id, note in notes.items()], "ann"
        )
        workspace.save_checkpoint()
        workspace.add_records([make_claim(IDS[2], 200, Member=MEMBER, Paid=1.0)], "api")
        assert len(find_residual_data(workspace)) == 10

        assert erase_records(workspace, "member", [MEMBER.lower()], "admin") == (4, 1)

        assert find_residual_data(workspace) == set()
        assert workspace.reader.get_status()["records"] == 1501
        with workspace.database.begin_read() as connection:
            audit_trail = [
                (entry["id"], entry["actor"], entry["note"])
                for entry in cases.get_verdict_history(connection)
            ]
        assert audit_trail == [
            ("[erased]", "ann", None),
            ("OTHER", "ann", "like [erased] of [erased]"),
        ]


def test_erasure_preserves_other_records_scores_and_verdicts(workspace, history):
    member = history["Member"][700]
    workspace.add_verdicts([Verdict("C0000001", "anomalous"), Verdict("C0000700", "normal")], "ann")
    before = pl.concat(iter_record_tables(workspace.reader))
    assert len(workspace.reader.find_entity_records("Member", member))
    erase_records(workspace, "Member", [member], "admin")
    assert pl.concat(iter_record_tables(workspace.reader)).equals(
        before.filter(pl.col("Member") != member)
    )
    assert not len(workspace.reader.find_entity_records("Member", member))
    numbers = workspace.reader.find_numbers(["C0000700", "rec-701", "C0000001"])
    assert numbers.tolist() == [-1, -1, 1]
    assert workspace.detector.status()["verdicts"] == {"anomalous": 1, "normal": 0}


def test_scores_after_erasure_are_unchanged_by_reopening(fitted, history, later):
    with WorkspaceWriter(fitted) as workspace:
        erase_records(workspace, "Member", history["Member"][[0, -1]].to_list(), "admin")
        assert workspace.add_records(later[:50], "api")["number"][0] == 1500
        expected = workspace.detector.score(later[50:])["score"]
    with WorkspaceWriter(fitted) as workspace:
        assert workspace.detector.score(later[50:])["score"].equals(expected)
        assert workspace.detector.status()["records"] == workspace.reader.get_status()["records"]


@pytest.mark.parametrize("erased_id", ["FIRST", "99203"])
def test_erased_id_is_redacted_from_other_records_reasons(workspace, erased_id):
    workspace.add_records(
        [make_claim(erased_id, 200, Paid=400.0), make_claim("SECOND", 200, Paid=400.0)], "api"
    )

    def get_reason_text():
        case_rows = workspace.reader.get_cases(schema.cases.c.id == "SECOND")
        case_reasons = case_rows["reasons"].item().to_list()
        assert set(pl.concat(iter_record_tables(workspace.reader))["reasons"][-1]) <= set(
            case_reasons
        )
        return " ".join(case_reasons)

    assert f"as {erased_id}" in get_reason_text() and "Procedure 99203" in get_reason_text()
    erase_records(workspace, "ClaimID", [erased_id], "admin")
    assert "as [erased]" in get_reason_text() and f"as {erased_id}" not in get_reason_text()
    assert "Procedure 99203" in get_reason_text()


def test_version_corrected_to_another_member_is_retained(workspace):
    workspace.add_records(
        [make_claim("X", Member="M-wrong"), make_claim("X", Member="M-right")],
        "api",
        accept_corrections=True,
    )
    assert erase_records(workspace, "Member", ["M-wrong"], "admin").record_count == 1
    assert workspace.reader.get_versions(int(workspace.reader.find_numbers(["X"])[0])) == [1501]


@pytest.mark.parametrize(
    ("members", "expected_versions", "expected_verdict"),
    [
        (["M-first", MEMBER], [1500], "anomalous"),
        (["M-first", None, MEMBER], [1500], "anomalous"),
        (["M-first", MEMBER, "M-last"], [1500, 1502], None),
    ],
)
def test_earlier_version_of_another_member_is_retained(
    scan_tables,
    history,
    workspace_directory,
    database_url,
    members,
    expected_versions,
    expected_verdict,
):
    scan_tables(history, url=database_url)
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_records([make_claim("X", Member=members[0])], "api")
        workspace.add_verdicts([Verdict("X", "anomalous", "first member's note")], "ann")
        for member in members[1:]:
            workspace.add_records([make_claim("X", Member=member)], "api", accept_corrections=True)

        erase_records(workspace, "Member", [MEMBER], "admin")

        assert find_residual_data(workspace) == set()
        [number] = workspace.reader.find_numbers(["X"]).tolist()
        assert number == expected_versions[-1]
        assert workspace.reader.get_versions(number) == expected_versions
        current = pl.concat(iter_record_tables(workspace.reader)).filter(ClaimID="X")
        assert current["verdict"].to_list() == [expected_verdict]


def test_rescan_adds_only_the_erased_records(scan_tables, history, workspace_directory):
    without_ids, member = history.drop("ClaimID"), history["Member"][5]
    scan_tables(without_ids)
    with WorkspaceWriter(workspace_directory) as workspace:
        erased_count = erase_records(workspace, "Member", [member], "admin").record_count
    assert [report.new_count for _ in range(2) for report in scan_tables(without_ids)[0]] == [
        erased_count,
        0,
    ]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("Member", "nobody", "Nothing was erased"),
        ("Member", " ", "empty"),
        ("Paid", "1", "neither"),
    ],
)
def test_invalid_request_erases_nothing(workspace, column, value, message):
    before = workspace.reader.get_status()
    with pytest.raises(InputError, match=message):
        erase_records(workspace, column, [value], "admin")
    assert workspace.reader.get_status() == before


def test_repeated_erasure_completes_an_interrupted_purge(workspace, monkeypatch):
    def raise_disk_full(_):
        raise StoreError("full")

    workspace.add_records([make_claim(IDS[0], Member=MEMBER)], "api")
    with monkeypatch.context() as patch, pytest.raises(WorkspaceError, match="not complete"):
        patch.setattr(Database, "connect_autocommit", raise_disk_full)
        erase_records(workspace, "Member", [MEMBER], "admin")
    assert find_residual_data(workspace)
    assert erase_records(workspace, "Member", [MEMBER], "admin") == (0, 0)
    assert not find_residual_data(workspace)


@pytest.mark.parametrize("erased_id", ["C0000003", "C0001400"])
def test_suspect_group_record_numbers_are_valid_after_refit(
    scan_tables, workspace_directory, erased_id
):
    rng = np.random.default_rng(0)
    values = rng.permutation(np.vstack([rng.normal(size=(3000, 3)), rng.normal(12, 0.1, (60, 3))]))
    table = pl.DataFrame(values).with_columns(
        ClaimID=pl.Series([f"C{row:07}" for row in range(len(values))]),
        Start=pl.Series([get_date(int(number)) for number in rng.integers(300, size=len(values))]),
    )
    # The files overlap in time, so the refit's record order differs from the store's.
    scan_tables(table[:2000], table[2000:])
    with WorkspaceWriter(workspace_directory) as workspace:
        erase_records(workspace, "ClaimID", [erased_id], "ann")
        numbers = workspace.reader.get_status()["detector"]["suspect_groups"][0]["numbers"]
        assert len(numbers) >= 59
        assert workspace.reader.get_records(np.array(numbers))["column_0"].min() > 10


def test_refit_after_erasure_keeps_records_and_hashes_aligned(workspace, history):
    members = history["Member"][100:200].to_list()
    erase_records(workspace, "Member", members, "admin")
    refit_workspace(workspace, "admin")
    retained = history.with_row_index().filter(~pl.col("Member").is_in(members))
    assert np.array_equal(workspace.find_numbers(retained["ClaimID"].to_list()), retained["index"])
    assert pl.concat(iter_record_tables(workspace.reader))["ClaimID"].equals(retained["ClaimID"])
