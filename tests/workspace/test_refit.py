import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sqlalchemy import select

from claimsift.errors import InputError, ModelFileError, WorkspaceError
from claimsift.records.lookup_table import LookupTable
from claimsift.schema.roles import Role, Roles
from claimsift.store import batches, cases, removal, schema
from claimsift.workspace.refit import refit_workspace, reindexing, replay
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim


def read_results(workspace, generation=None):
    with workspace.begin_transaction() as connection:
        runs = batches.iter_numbered_batches(
            connection, 0, workspace.next_number, ("results",), generation=generation
        )
        return pl.concat(frames["results"] for _, frames in runs)


def get_open_ids(workspace):
    return set(workspace.reader.get_cases(cases.OPEN)["id"])


def test_a_refit_scores_as_one_scan_of_all_the_records(
    scan_tables, history, later, workspace_directory, tmp_path, database_url
):
    scan_tables(history, later, url=database_url)
    _, expected = scan_tables(pl.concat([history, later]), directory=tmp_path / "other")
    with WorkspaceWriter(workspace_directory) as workspace:
        first = read_results(workspace)
        for _ in range(2):
            result = refit_workspace(workspace, "admin")
        latest = read_results(workspace)
        assert latest["score"].to_list() == expected["score"].to_list()
        assert get_open_ids(workspace) == set(expected.filter("flagged")["ClaimID"])
        assert result[:3] == (2100, expected["flagged"].sum(), 0)
        assert_frame_equal(read_results(workspace, generation=1), first)
        assert_frame_equal(latest["received", "actor"], first["received", "actor"])
        with workspace.begin_transaction() as connection:
            assert set(connection.scalars(select(schema.batch_results.c.generation))) == {1, 2}
    assert len(list((workspace_directory / "models").iterdir())) == 1


def test_the_window_size_does_not_change_the_result(workspace, later, monkeypatch):
    monkeypatch.setattr("claimsift.store.batch_writer.merge_small_batches", lambda *_: None)
    monkeypatch.setattr(replay, "get_fit_row_limit", lambda roles: 1600)
    monkeypatch.setattr("claimsift.detector.base.get_fit_row_limit", lambda roles: 1600)
    for chunk in later.iter_slices(150):
        workspace.add_records(chunk, "api")
    refit_workspace(workspace, "admin")
    expected = read_results(workspace).drop("model")
    monkeypatch.setattr(reindexing, "_WINDOW_CELLS", 1)
    refit_workspace(workspace, "admin")
    assert_frame_equal(read_results(workspace).drop("model"), expected)


def test_verdicts_survive_with_gaps_and_corrections(
    scan_tables, history, workspace_directory, database_url
):
    scan_tables(history, url=database_url)
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_records([make_claim("X1", Paid=95_000.0)], "api")
        workspace.add_records([make_claim("X1", Paid=170.0)], "api")
        ids = history["ClaimID"][[700, 900]].to_list()
        verdicts = [Verdict(ids[0], "anomalous", "See chart"), Verdict(ids[1], "normal")]
        workspace.add_verdicts(verdicts, "ana")
        reviewed = workspace.reader.get_cases(~cases.OPEN)
        verdict_history = workspace.reader.get_verdict_history(700)
        with workspace.begin_transaction() as connection:
            removal.remove_records(connection, np.arange(10, 400, 7), lambda reason: reason)
            refit_workspace(workspace, "admin")
        assert_frame_equal(workspace.reader.get_cases(~cases.OPEN), reviewed)
        assert workspace.reader.get_verdict_history(700) == verdict_history
        assert workspace.detector.status()["verdicts"] == {"anomalous": 1, "normal": 1}
        assert workspace.detector.pipeline.position == workspace.next_number == 1502
        assert workspace.reader.get_status()["corrections"] == 1
        assert 1500 not in workspace.reader.get_cases()["record_number"]
        workspace.add_records([make_claim("X2")], "api")
        expected = workspace.detector.score([make_claim("X3")])["score"]
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.detector.score([make_claim("X3")])["score"].equals(expected)


def test_new_roles_read_the_raw_cells_and_a_file_stays_a_retry(
    scan_tables, history, workspace_directory, database_url
):
    table = history.drop("ClaimID").with_columns(Ward=pl.format("0{}", pl.col("Units").cast(int)))
    scan_tables(table, url=database_url, role_overrides={"Ward": Role.NUMBER})
    with WorkspaceWriter(workspace_directory) as workspace:
        result = refit_workspace(workspace, "admin", role_overrides={"ward": Role.ENTITY})
        assert result.changed_roles == {"Ward": Role.ENTITY}
        assert workspace.reader.get_records(np.arange(1500))["Ward"].equals(table["Ward"])
        matches = workspace.reader.find_entity_records("Ward", "02")
        assert len(matches) == (table["Ward"] == "02").sum()
        assert Roles.from_toml(workspace.directory.roles_path.read_text()) == workspace.roles
    [report], _ = scan_tables(table)
    assert report.repeat_count == 1500


def test_each_file_keeps_its_date_order(scan_tables, history, later, workspace_directory):
    day_first = history.with_columns(pl.col(pl.Date).dt.strftime("%d/%m/%Y"))
    scan_tables(day_first, later.with_columns(pl.col(pl.Date).dt.strftime("%m/%d/%Y")))
    with WorkspaceWriter(workspace_directory) as workspace:
        refit_workspace(workspace, "admin", role_overrides={"Dx3": Role.IGNORED})
        stored = workspace.reader.get_records(np.arange(2100))["Start"].dt.date()
        assert stored.equals(pl.concat([history, later])["Start"])
        raw_cells = workspace.reader.get_raw_cells(np.arange(1500))
        assert raw_cells["Start"].equals(day_first["Start"])


def test_a_lookup_table_is_joined_to_the_stored_records(workspace, history):
    members = history.select("Member").unique(maintain_order=True).with_row_index("Age", 20)
    refit_workspace(workspace, "admin", joins=[LookupTable("members.csv", members)])
    assert workspace.roles.joined_columns == ["Age"]
    workspace.add_records([make_claim("X1", Member=members["Member"][3])], "api")
    assert workspace.reader.get_records(np.array([0, 1500]))["Age"].to_list() == [20, 23]


def test_a_new_id_must_identify_the_records(workspace, history):
    before = read_results(workspace)
    with pytest.raises(InputError, match=r"'Provider' cannot be the id: 1,460 record"):
        refit_workspace(workspace, "admin", role_overrides={"Provider": Role.ID})
    assert workspace.roles.id_columns == ["ClaimID"]
    assert workspace.find_numbers([history["ClaimID"][5]]).tolist() == [5]
    assert_frame_equal(read_results(workspace), before)


def test_a_new_id_renames_the_cases(scan_tables, history, workspace_directory):
    scan_tables(history, role_overrides={"ClaimID": Role.IGNORED})
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_verdicts([Verdict("rec-8", "anomalous")], "ana")
        refit_workspace(workspace, "admin", role_overrides={"ClaimID": Role.ID})
        assert workspace.reader.get_cases(~cases.OPEN)["id"].to_list() == ["C0000007"]
        assert get_open_ids(workspace) <= set(history["ClaimID"])
        assert workspace.reader.find_numbers(["C0000007"]).tolist() == [7]


def test_a_new_id_numbers_reversals_as_a_scan_does(
    scan_tables, history, workspace_directory, database_url
):
    reversal = history[-1].with_columns(-pl.col("Paid"))
    first_file = pl.concat([history, reversal, history[-1]])
    options = {"role_overrides": {"ClaimID": Role.IGNORED}, "url": database_url}
    scan_tables(first_file, first_file[-5:-1], **options)
    claim_id = history[-1, "ClaimID"]
    with WorkspaceWriter(workspace_directory) as workspace:
        verdicts = [Verdict("rec-1500", "normal"), Verdict("rec-1501", "anomalous")]
        workspace.add_verdicts(verdicts, "ana")
        for _ in range(2):
            refit_workspace(workspace, "admin", role_overrides={"ClaimID": Role.ID})
            reviewed = workspace.reader.get_cases(~cases.OPEN).sort("id")
            assert reviewed["id", "verdict"].rows() == [
                (claim_id, "normal"),
                (f"{claim_id}#2", "anomalous"),
            ]
            line_ids = [claim_id, *(f"{claim_id}#{line}" for line in (2, 3, 4))]
            assert workspace.find_numbers(line_ids).tolist() == [1504, 1505, 1501, -1]
    for table in (first_file, first_file[-20:]):
        assert scan_tables(table)[0][0].repeat_count == len(table)


@pytest.mark.parametrize("is_missing", [False, True])
def test_a_lost_model_file_is_replaced(fitted, scan_tables, later, is_missing):
    [path] = (fitted / "models").iterdir()
    path.write_bytes(path.read_bytes()[:1000])
    if is_missing:
        path.unlink()
    with pytest.raises((ModelFileError, WorkspaceError), match="claimsift refit"):
        scan_tables(later)
    with WorkspaceWriter(fitted, require_model=False) as workspace:
        refit_workspace(workspace, "admin")
    assert scan_tables(later)[0][0].new_count == 600


def test_a_workspace_without_records_becomes_unfitted(
    scan_tables, history, later, workspace_directory, database_url
):
    scan_tables(history, url=database_url)
    with (
        WorkspaceWriter(workspace_directory) as workspace,
        workspace.begin_transaction() as connection,
    ):
        removal.remove_records(connection, np.arange(1500), lambda reason: reason)
        assert refit_workspace(workspace, "admin").record_count == 0
    assert not list((workspace_directory / "models").iterdir())
    [report], _ = scan_tables(later.drop("Paid"))
    assert report.numbers[0] == 1500
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.detector.pipeline.position == workspace.next_number == 2100
        assert workspace.detector.status()["records"] == 600
