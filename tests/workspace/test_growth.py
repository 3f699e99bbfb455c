import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift.schema.roles import Role
from claimsift.store import cases
from claimsift.workspace import growth
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.workspace.test_refit import read_results


def set_paid(claims, row, amount):
    return claims.with_columns(claims["Paid"].clone().scatter(row, amount))


@pytest.mark.parametrize("is_absent", [True, False], ids=["absent", "empty"])
def test_paid_is_scored_after_test_rows_without_it(scan_tables, history, database_url, is_absent):
    first = history[:100].drop("Paid") if is_absent else history[:100].with_columns(Paid=None)
    scan_tables(first, url=database_url)
    _, scored = scan_tables(set_paid(history[100:400], 5, 950_000.0))
    assert scored["flagged"][5]
    assert "950,000" in scored["reasons"][5][0]
    [report], _ = scan_tables(first)
    assert report.repeat_count == 100


def test_a_column_of_the_second_file_is_scored_and_stays_optional(
    scan_tables, history, later, workspace_directory
):
    files = history.drop("Paid"), set_paid(later[:300], 250, 950_000.0), later[300:].drop("Paid")
    _, scored = scan_tables(*files)
    assert scored["reasons"][1750][0].startswith("Paid")
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.roles.by_column["Paid"] is Role.AMOUNT
        assert workspace.reader.get_status()["unscored_columns"] == []


def test_batching_and_restarts_do_not_change_the_result(scan_tables, history, tmp_path):
    outcomes = []
    for chunk_rows in (450, 45):
        directory = tmp_path / str(chunk_rows)
        scan_tables(history[:100].drop("Paid"), directory=directory)
        for chunk in history[100:550].iter_slices(chunk_rows):
            # Each opening replays the records after the last checkpoint, as after a crash.
            with WorkspaceWriter(directory) as workspace:
                workspace.add_records(chunk.to_dicts(), "api")
        with WorkspaceWriter(directory) as workspace:
            workspace.add_records(history[550:590], "api")
            outcomes.append(read_results(workspace)["score", "flagged", "reasons"])
    assert_frame_equal(*outcomes)


def test_an_automatic_refit_keeps_the_open_cases(scan_tables, history, workspace_directory):
    scan_tables(history[:100].drop("Paid"))
    with WorkspaceWriter(workspace_directory) as workspace:
        expected_ids = set(workspace.reader.get_cases()["id"])
        for chunk in history[100:550].iter_slices(150):
            response = workspace.add_records(chunk.to_dicts(), "api")
            expected_ids.update(response.filter("flagged")["id"])
        queue = workspace.reader.get_cases(cases.OPEN)
        assert expected_ids <= set(queue["id"])
        latest = read_results(workspace)[queue["record_number"]]
        assert not latest["flagged"].all()
        np.testing.assert_allclose(queue["priority"], latest["score"], rtol=1e-5)


def test_a_retry_gets_its_first_response_after_refits(scan_tables, history, workspace_directory):
    scan_tables(history[:100].drop("Paid"))
    with WorkspaceWriter(workspace_directory) as workspace:
        requests = {key: history[start : start + 70] for key, start in (("a", 100), ("b", 170))}
        responses = {key: workspace.add_records(rows, "api", key) for key, rows in requests.items()}
        workspace.add_verdicts([Verdict("C0000150", "anomalous", "See chart")], "ana")
        workspace.add_records(history[240:520], "api")
        for key, rows in requests.items():
            assert_frame_equal(workspace.add_records(rows, "api", key), responses[key])
        assert workspace.reader.get_cases(~cases.OPEN)["id"].to_list() == ["C0000150"]
        assert workspace.detector.status()["verdicts"]["anomalous"] == 1


def test_explicit_roles_survive_and_others_are_inferred_again(
    scan_tables, history, workspace_directory
):
    claims = history[:600].with_columns(
        Depot=pl.format("K{}", pl.int_range(600) % pl.int_range(600).floordiv(100).mul(40).add(3))
    )
    claims = claims.rename({"Depot": "DepotID"}).with_columns(BranchID="DepotID")
    overrides = {"BranchID": Role.CODE, "Dx3": Role.IGNORED}
    scan_tables(claims[:100], role_overrides=overrides)
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.roles.by_column["DepotID"] is Role.CODE
    scan_tables(claims[100:], role_overrides=overrides)
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.roles.by_column.items() >= {*overrides.items(), ("DepotID", Role.ENTITY)}


def test_a_roles_file_keeps_its_omissions_and_stays_valid(
    scan_tables, history, workspace_directory, tmp_path
):
    roles_file = tmp_path / "roles.toml"
    roles_file.write_text('[columns]\nClaimID = "id"\nStart = "time"\nProcedure = "code"\n')
    for claims in (history[:100].drop("Paid"), history[100:300], history[300:320]):
        scan_tables(claims, roles_file=roles_file)
    with WorkspaceWriter(workspace_directory) as workspace:
        refit_workspace(workspace, "admin", add_columns=True)
        assert list(workspace.roles.by_column) == ["ClaimID", "Start", "Procedure", "Paid"]


def test_ambiguous_and_nested_fields_do_not_fail_a_request(scan_tables, history, workspace):
    extras = {"DueDate": "03/04/2024", "Trace": {"span": 1}, "Copay": 12.5}
    workspace.add_records([make_claim(f"X{index}", **extras) for index in range(25)], "api")
    assert workspace.roles.by_column["Trace"] is Role.IGNORED
    assert "Copay" in workspace.roles.numeric_columns
    assert workspace.reader.get_status()["unscored_columns"] == ["DueDate"]
    assert workspace.reader.get_raw_cells(np.array([1500]))["DueDate"][0] == "03/04/2024"


def test_roles_stay_if_inference_would_leave_nothing_to_score(
    scan_tables, history, workspace_directory
):
    claims = history[:300].select("ClaimID", Token=pl.format("T{}", pl.int_range(300) * 7919))
    scan_tables(claims[:100])
    [report], _ = scan_tables(claims[100:])
    assert report.new_count == 200
    with WorkspaceWriter(workspace_directory) as workspace:
        assert "Token" in workspace.roles.hashed_columns


def test_a_column_that_is_empty_in_a_large_first_fit_is_reported_once_filled(
    scan_tables, history, later, workspace_directory, monkeypatch
):
    monkeypatch.setattr(growth, "MATURE_RECORD_COUNT", 1000)
    sparse_procedures = pl.when(pl.int_range(pl.len()) > 700).then("Procedure")
    scan_tables(history.with_columns(sparse_procedures, Paid=None), later)
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.reader.get_status()["unscored_columns"] == ["Paid"]
        refit_workspace(workspace, "admin", add_columns=True)
        assert workspace.reader.get_status()["unscored_columns"] == []


def test_a_mature_workspace_reports_a_new_column(
    scan_tables, history, later, workspace_directory, monkeypatch
):
    monkeypatch.setattr(growth, "MATURE_RECORD_COUNT", 1000)
    scan_tables(history.drop("Paid"), later.with_columns(PatientName=pl.lit("Ann Lee")))
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.reader.get_status()["unscored_columns"] == ["Paid"]
        assert "Paid" not in workspace.roles.by_column
        result = refit_workspace(workspace, "admin", add_columns=True)
        assert result.changed_roles == {"Paid": Role.AMOUNT, "PatientName": Role.IGNORED}
        assert workspace.reader.get_status()["unscored_columns"] == []


def test_a_late_amount_gets_its_case_from_five_values(scan_tables, history, workspace_directory):
    scan_tables(history[:100].drop("Paid"), set_paid(history[100:103], 1, 950_000.0))
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.reader.get_status()["unscored_columns"] == ["Paid"]
        response = workspace.add_records(set_paid(history[103:108], 3, 870_000.0), "api")
        assert response["flagged"][3] and response["flagged"].sum() <= 3
        [reasons] = workspace.reader.get_cases(cases.OPEN).filter(record_number=101)["reasons"]
        assert "950,000" in reasons[0]
