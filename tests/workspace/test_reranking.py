"""Importing verdicts reads neither every batch nor the signal sources, with the same results."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from sqlalchemy import inspect

from claimsift.detector.detector import Detector
from claimsift.store import batches, case_inputs, cases, priorities, schema
from claimsift.store.removal import remove_records
from claimsift.workspace import transactions
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.verdict_import.import_reports import apply_verdicts
from claimsift.workspace.verdict_import.verdict_files import ParsedVerdictFile
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter


def import_verdicts(workspace):
    ids = workspace.reader.get_cases(cases.OPEN, limit=4)["id"]
    verdicts = list(map(Verdict, ids, ["anomalous", "normal"] * 2, strict=True))
    apply_verdicts(workspace, ParsedVerdictFile(verdicts, 0, []), "analyst")


def list_model_names(directory):
    return [path.name for path in (directory / "models").iterdir()]


def assert_inputs_equal_batches(connection, numbers, add_missing=False):
    actual = case_inputs.fetch_inputs(connection, numbers, add_missing)
    for part, expected in batches.fetch_records(connection, numbers, case_inputs.PARTS).items():
        assert_frame_equal(actual[part], expected)


def test_results_equal_those_of_the_whole_detector(
    scan_tables, history, later, database_url, workspace_directory, fitted_copy, monkeypatch
):
    scan_tables(history, url=database_url)
    model_names = list_model_names(workspace_directory)
    with WorkspaceWriter(fitted_copy) as reference:
        reference.detector  # noqa: B018
        import_verdicts(reference)
        import_verdicts(reference)
        expected_cases = reference.reader.get_cases()
        expected_status = reference.reader.get_status()["detector"]
        expected_results = reference.add_records(later, "analyst")

    with monkeypatch.context() as patch:
        patch.delattr(batches, "fetch_records")
        patch.setattr(Detector, "load", None)
        patch.setattr(priorities, "_MIN_REBUILD_UPDATES", 1)
        for _ in range(2):
            with WorkspaceWriter(workspace_directory) as workspace:
                import_verdicts(workspace)
    assert list_model_names(workspace_directory) == model_names
    with WorkspaceWriter(workspace_directory) as workspace:
        assert_frame_equal(workspace.reader.get_cases(), expected_cases)
        assert workspace.reader.get_status()["detector"] == expected_status
        assert_frame_equal(workspace.add_records(later, "analyst"), expected_results)
        with workspace.database.begin_read() as connection:
            assert inspect(connection).has_index("cases", schema.cases_queue.name)


@pytest.fixture
def fitted_copy(history_template, tmp_path):
    return history_template.copy_to(tmp_path / "reference")


def test_checkpoint_is_saved_after_enough_imports(fitted, monkeypatch):
    monkeypatch.setattr(transactions, "CHECKPOINT_EVENTS", 2)
    model_names = []
    for _ in range(2):
        with WorkspaceWriter(fitted) as workspace:
            import_verdicts(workspace)
        model_names += list_model_names(fitted)
    assert model_names == ["detector-1500-1.npz", "detector-1500-3.npz"]


def test_records_after_the_checkpoint_are_replayed_first(fitted, later):
    with WorkspaceWriter(fitted) as workspace:
        workspace.add_records(later[:50], "analyst")
    with WorkspaceWriter(fitted) as workspace:
        import_verdicts(workspace)
        assert workspace.reader.get_status()["detector"]["records"] == 1550


def test_missing_inputs_are_read_from_the_batches_and_copied(workspace, monkeypatch):
    monkeypatch.setattr(case_inputs, "BLOCK_SPAN", 400)
    numbers = np.random.default_rng(0).integers(1500, size=600)
    with workspace.begin_transaction() as connection:
        connection.execute(schema.case_inputs.delete())
        assert_inputs_equal_batches(connection, numbers[:300], add_missing=True)
        assert_inputs_equal_batches(connection, numbers, add_missing=True)
        expected = batches.fetch_records(connection, numbers, ("records",))["records"]
        monkeypatch.delattr(batches, "fetch_records")
        assert_frame_equal(case_inputs.fetch_inputs(connection, numbers)["records"], expected)


def test_deleted_record_leaves_no_copy(workspace):
    with workspace.begin_transaction() as connection:
        numbers = np.sort(cases.list_case_numbers(connection))[:1]
        remove_records(connection, numbers)
        with pytest.raises(ValueError, match="no longer stored"):
            case_inputs.fetch_inputs(connection, numbers)


def test_refit_leaves_no_outdated_copy(workspace, later):
    workspace.add_records(later, "analyst")
    with workspace.begin_transaction() as connection:
        numbers = cases.list_case_numbers(connection)
        refit_workspace(workspace, "analyst")
        assert_inputs_equal_batches(connection, numbers)
