from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift import InputError
from claimsift.schema.roles import Roles
from claimsift.workspace import submitted_files
from claimsift.workspace.export import build_case_table, iter_record_tables
from claimsift.workspace.reader import EmptyWorkspaceError
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.submitted_files import list_files, preview_revert, revert_file
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims
from tests.stored import archives


@pytest.fixture
def scan_frame(tmp_path):
    """Return a function that scans a frame and returns the ID of the newest file."""

    def scan_frame(workspace, frame, name="claims.csv", **options):
        frame.write_csv(tmp_path / name)
        scan_files(workspace, ScanOptions([tmp_path / name], "analyst", **options))
        return list_files(workspace.reader)[-1].id

    return scan_frame


@pytest.fixture
def workspace(history_template, workspace_directory, database_url):
    with WorkspaceWriter(history_template.copy_to(workspace_directory, database_url)) as workspace:
        yield workspace


def read_records(workspace):
    return pl.concat(iter_record_tables(workspace.reader))


def read_cases(workspace):
    return build_case_table(workspace.reader).drop("reasons").sort("ClaimID")


def find_record(workspace, record_id):
    return read_records(workspace).filter(ClaimID=record_id).select("Paid", "verdict", "note").row()


def change_amounts(frame, increment):
    return frame.with_columns(pl.col("Paid") + increment)


def test_revert_restores_replaced_versions_with_their_cases_and_verdicts(
    workspace, scan_frame, history, later
):
    case_ids = workspace.reader.get_cases()["id"].to_list()
    unflagged_id = history.filter(~pl.col("ClaimID").is_in(case_ids))["ClaimID"][0]
    verdicts = [
        Verdict(case_ids[0], "anomalous", "billed twice"),
        Verdict(case_ids[1], "normal"),
        Verdict(unflagged_id, "unsure"),
    ]
    workspace.add_verdicts(verdicts, "reviewer")
    workspace.rerank_cases()
    expected_records, expected_cases = read_records(workspace), read_cases(workspace)
    is_replaced = pl.col("ClaimID").is_in([*case_ids[:4], unflagged_id])
    replacements = history.filter(is_replaced).with_columns(Paid=pl.lit(90_000.0))
    wrong = pl.concat([replacements, history.filter(~is_replaced).tail(50), later.head(100)])
    file_id = scan_frame(workspace, wrong)
    workspace.add_verdicts(
        [Verdict(case_ids[0], "normal", "wrong"), Verdict(later["ClaimID"][0], "anomalous")], "ben"
    )

    preview = preview_revert(workspace.reader, file_id)
    assert (preview.removed_count, preview.restored_count, preview.verdict_count) == (105, 5, 2)
    assert revert_file(workspace, file_id, "admin") == preview
    assert read_records(workspace).equals(expected_records)
    assert_frame_equal(read_cases(workspace), expected_cases, check_exact=True)
    assert [Path(file.file_name).name for file in list_files(workspace.reader)] == ["history.csv"]

    scan_frame(workspace, wrong)
    assert len(read_records(workspace)) == len(history) + 100
    assert find_record(workspace, case_ids[0]) == (90_000, "anomalous", "billed twice")


def test_revert_returns_verdicts_to_the_members_that_a_file_displaced(
    workspace, scan_frame, history
):
    workspace.add_verdicts([Verdict(history["ClaimID"][0], "anomalous", "upcoded")], "reviewer")
    workspace.rerank_cases()
    expected = read_cases(workspace)
    unrelated = make_claims(200, seed=3, first_day=200, days=30)
    file_id = scan_frame(workspace, unrelated, accept_corrections=True)
    assert find_record(workspace, history["ClaimID"][0])[1] is None
    assert revert_file(workspace, file_id, "admin").restored_count == 200
    assert_frame_equal(read_cases(workspace), expected, check_exact=True)


def test_records_that_later_submissions_repeated_stay_until_those_are_reverted(
    workspace, scan_frame, history, later
):
    wrong_id = scan_frame(workspace, later.head(30))
    repeat_id = scan_frame(workspace, later.head(10))
    workspace.add_records(later[10], "api", "key")
    workspace.add_records(later[11], "api")
    summary = revert_file(workspace, wrong_id, "admin")
    assert (summary.removed_count, summary.retained_count) == (18, 12)
    assert read_records(workspace)["ClaimID"][len(history) :].equals(later["ClaimID"][:12])
    assert revert_file(workspace, repeat_id, "admin").removed_count == 10
    assert read_records(workspace)["ClaimID"][len(history) :].equals(later["ClaimID"][10:12])


def test_record_that_the_file_only_repeated_stays(workspace, scan_frame, later):
    workspace.add_records(later[0], "analyst")
    assert revert_file(workspace, scan_frame(workspace, later.head(3)), "admin").removed_count == 2
    assert (workspace.find_numbers(later["ClaimID"][:3].to_list()) >= 0).tolist() == [1, 0, 0]


def test_later_correction_stays_current_and_replaces_the_original(workspace, scan_frame, history):
    claims = history.head(2)
    confirmed_id, cleared_id = claims["ClaimID"]
    workspace.add_verdicts([Verdict(cleared_id, "normal", "checked")], "reviewer")
    wrong_id = scan_frame(workspace, change_amounts(claims, 90_000))
    workspace.add_verdicts([Verdict(confirmed_id, "anomalous", "upcoded")], "reviewer")
    corrected = change_amounts(claims, 1)
    correction_id = scan_frame(workspace, corrected)
    assert find_record(workspace, cleared_id)[1] is None

    summary = revert_file(workspace, wrong_id, "admin")
    assert (summary.removed_count, summary.restored_count, summary.verdict_count) == (2, 0, 0)
    assert len(read_records(workspace)) == len(history)
    assert find_record(workspace, confirmed_id) == (corrected["Paid"][0], "anomalous", "upcoded")
    assert find_record(workspace, cleared_id) == (corrected["Paid"][1], "normal", "checked")

    assert revert_file(workspace, correction_id, "admin").restored_count == 2
    assert find_record(workspace, confirmed_id) == (claims["Paid"][0], None, None)
    assert find_record(workspace, cleared_id) == (claims["Paid"][1], "normal", "checked")


def test_detector_forgets_the_reverted_records(workspace, scan_frame, later):
    claims = later.head(20)
    copies = claims.with_columns(ClaimID="COPY" + pl.col("ClaimID"))
    file_id = scan_frame(workspace, claims)
    assert workspace.detector.score(copies)["flagged"].all()
    revert_file(workspace, file_id, "admin")
    assert workspace.detector.score(copies)["flagged"].sum() < 5


def test_column_that_only_the_reverted_file_had_is_forgotten(fitted, scan_frame, later):
    claims = later.head(50).with_columns(Billed=pl.col("Paid") * 2)
    with WorkspaceWriter(fitted) as workspace:
        expected_roles, expected_records = workspace.roles.to_state(), read_records(workspace)
        for _ in range(2):
            file_id = scan_frame(workspace, claims)
            assert "Billed" in workspace.roles.by_column
            revert_file(workspace, file_id, "admin")
            assert workspace.roles.to_state() == expected_roles
            assert read_records(workspace).equals(expected_records)


def test_reverting_the_only_file_leaves_an_unfitted_workspace(
    workspace_directory, database_url, scan_frame, history, tmp_path
):
    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        file_id = scan_frame(workspace, history.drop("Paid"))
        workspace.add_verdicts([Verdict(history["ClaimID"][0], "anomalous", "old")], "reviewer")
        assert revert_file(workspace, file_id, "admin").empties_workspace
        assert workspace.roles is None
        assert not workspace.directory.has_model
        with pytest.raises(EmptyWorkspaceError):
            workspace.reader.get_status()
    claims = make_claims(800, seed=2)
    with (
        WorkspaceWriter(workspace_directory) as workspace,
        WorkspaceWriter(tmp_path / "new") as expected,
    ):
        assert scan_frame(workspace, claims) > file_id
        scan_frame(expected, claims)
        assert read_records(workspace).equals(read_records(expected))
        assert workspace.reader.get_cases()["verdict"].count() == 0


def test_failed_revert_changes_nothing(workspace, scan_frame, history, monkeypatch):
    file_id = scan_frame(workspace, change_amounts(history.head(5), 90_000))
    expected_records, expected_cases = read_records(workspace), read_cases(workspace)

    def fail_refit(*_, **_options):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(submitted_files, "refit_workspace", fail_refit)
        revert_file(workspace, file_id, "admin")
    assert read_records(workspace).equals(expected_records)
    assert_frame_equal(read_cases(workspace), expected_cases, check_exact=True)
    assert revert_file(workspace, file_id, "admin").restored_count == 5
    with pytest.raises(InputError, match=f"No file has the ID {file_id}"):
        revert_file(workspace, file_id, "admin")


def test_files_of_a_format_1_workspace_are_listed_and_reverted(tmp_path, database_url):
    directory = archives.extract_archive("format-1-full", tmp_path) / "workspace"
    if database_url:
        archives.move_store_to_postgres(directory, database_url)
    with WorkspaceWriter(directory) as workspace:
        files, status = list_files(workspace.reader), workspace.reader.get_status()
        assert [file.file_name for file in files] == [file["name"] for file in status["files"]]
        assert [file.id for file in files] == list(range(1, len(files) + 1))
        summary = revert_file(workspace, files[-1].id, "admin")
        assert 0 < summary.removed_count <= files[-1].row_count
        assert workspace.reader.get_status()["records"] == status["records"] - summary.removed_count


def test_revert_restores_formats_and_joined_tables(
    scan_frame, history, later, tmp_path, workspace_directory, database_url
):
    def scan_with_table(workspace, claims, date_format, town):
        members = pl.concat([history, later]).select(pl.col("Member").unique(), Town=pl.lit(town))
        members.write_csv(path := tmp_path / f"{town}.csv")
        claims = claims.with_columns(pl.col(pl.Date).dt.strftime(date_format))
        return scan_frame(workspace, claims, lookup_paths=[path])

    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        scan_with_table(workspace, history, "%m/%d/%Y", "Right")
        expected_roles, expected_records = workspace.roles.to_state(), read_records(workspace)
        file_id = scan_with_table(workspace, later[:500], "%d/%m/%Y", "Wrong")
        assert workspace.roles.formats["Start"] == "day-first"
        workspace.add_records(later[500:], "api")
        open_ids = set(workspace.reader.get_cases()["id"]) - set(later[:500]["ClaimID"])

        summary = revert_file(workspace, file_id, "admin")

        assert summary.closed_count == len(open_ids - set(workspace.reader.get_cases()["id"])) > 0
        assert (
            Roles.from_toml(workspace.directory.roles_path.read_text()).to_state() == expected_roles
        )
        assert set(workspace.lookup_tables[0].frame["Town"]) == {"Right"}
        assert set(read_records(workspace)["Town"]) == {"Right"}
        assert read_records(workspace)["Start"][:1500].equals(expected_records["Start"])
