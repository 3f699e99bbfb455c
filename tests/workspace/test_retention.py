from datetime import timedelta

import polars as pl
import pytest

from claimsift.store import cases, schema
from claimsift.workspace.export import iter_record_tables
from claimsift.workspace.removal import retention
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter


@pytest.fixture
def advance_clock(monkeypatch):
    def advance_days(days):
        timestamp = schema.get_utc_now() + timedelta(days)
        monkeypatch.setattr(schema, "get_utc_now", lambda: timestamp)

    return advance_days


def test_expired_records_are_deleted_without_changing_scores(
    scan_tables, history, later, workspace_directory, advance_clock, database_url
):
    scan_tables(history, url=database_url)
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_verdicts([Verdict("C0000003", "anomalous", "private")], "ann")
        advance_clock(20)
        workspace.add_records(later[:300], "api")
        workspace.save_checkpoint()
        workspace.add_records(later[300:310].to_dicts(), "api")
        expected = workspace.detector.score(later[310:])["score"]
        assert retention.set_retention_days(workspace, 30, "admin") == 0
        advance_clock(15)
        assert [retention.delete_expired(workspace, "admin") for _ in range(2)] == [1500, 0]
    with WorkspaceWriter(workspace_directory) as workspace:
        retained = pl.concat(iter_record_tables(workspace.reader))
        assert retained["ClaimID"].equals(later["ClaimID"][:310]) and "record_id" not in retained
        assert workspace.reader.get_cases()["record_number"].min() >= 1500
        with workspace.database.begin_read() as connection:
            [entry] = cases.get_verdict_history(connection)
        assert (entry["id"], entry["note"], entry["actor"]) == ("[erased]", None, "ann")
        assert workspace.detector.score(later[310:])["score"].equals(expected)


def test_nothing_expires_by_default_or_after_retention_is_unset(workspace, advance_clock):
    assert workspace.reader.get_status()["retention_days"] is None
    retention.set_retention_days(workspace, 5, "admin")
    retention.set_retention_days(workspace, None, "admin")
    advance_clock(10_000)
    assert retention.delete_expired(workspace, "admin") == 0


def test_workspace_accepts_records_after_all_have_expired(fitted, later, advance_clock):
    advance_clock(2)
    with WorkspaceWriter(fitted) as workspace:
        assert retention.set_retention_days(workspace, 1, "admin") == 1500
    with WorkspaceWriter(fitted) as workspace:
        assert workspace.reader.get_status()["records"] == 0
        assert workspace.add_records(later[:5], "api")["number"].to_list() == [*range(1500, 1505)]
        numbers = workspace.reader.find_numbers(["C0000001", later["ClaimID"][0]])
        assert numbers.tolist() == [-1, 1500]


def test_expired_record_can_be_erased_from_the_models(workspace, later, advance_clock):
    def is_id_in_model_file():
        return b"C0001499" in next(workspace.directory.models_path.iterdir()).read_bytes()

    advance_clock(2)
    workspace.add_records(later, "api")
    retention.set_retention_days(workspace, 1, "admin")
    assert is_id_in_model_file()
    assert erase_records(workspace, "ClaimID", ["C0001499"], "admin") == (0, 0)
    assert not is_id_in_model_file()
