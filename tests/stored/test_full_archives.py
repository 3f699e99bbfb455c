"""Archives written by `record.py` load completely and continue with the recorded results."""

import json
from itertools import compress

import polars as pl
import pytest

import claimsift
from tests.pinned.comparison import BLAS_TOLERANCE, STRICT_TOLERANCE, assert_matches
from tests.pinned.interfaces import get_json, run_command, run_server
from tests.stored import archives, line_workspace

ESTIMATOR_TOLERANCE = 1e-5


@pytest.fixture(params=["format-1-full", "format-2-full"])
def archive_name(request):
    return request.param


@pytest.fixture
def directory(archive_name, tmp_path):
    return archives.extract_archive(archive_name, tmp_path)


@pytest.fixture
def expected(archive_name, directory):
    results = archives.read_expected_results(directory)
    return update_format_1_results(results) if archive_name == "format-1-full" else results


def update_format_1_results(results):
    # 0.2.0 computed these with the model file, after the archive was recorded.
    path = archives.ARCHIVE_DIRECTORY / "format-1-full-signals.json"
    results["detector"]["signals"] = json.loads(path.read_text())
    # 0.2.0 grouped the reasons in `rank` by wording; they are now grouped by code and columns.
    path = archives.ARCHIVE_DIRECTORY / "format-1-full-rank-reasons.json"
    regrouped_reasons = json.loads(path.read_text())
    # 0.2.0 approximated the gamma quantile in `evidence`; it is now exact.
    path = archives.ARCHIVE_DIRECTORY / "format-1-full-rank-evidence.json"
    exact_evidence = json.loads(path.read_text())
    for row in results["commands"]["rank"]:
        row["evidence"] = exact_evidence[row["value"]]
        row["reasons"] = regrouped_reasons.get(row["value"], row["reasons"])
    # 0.2.0 dropped a note from the exports when its verdict was withdrawn; it now stays.
    for export in (*results["exports"].values(), *results["erasure"].values()):
        export["note"][export["ClaimID"].index("C000001665")] = "Checked C000001665 of M0000768"
    return results


@pytest.fixture
def manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


def test_workspace_returns_stored_data_and_continues(directory, database_url, manifest, expected):
    workspace = directory / "workspace"
    if database_url:
        archives.move_store_to_postgres(workspace, database_url)
    assert_matches(archives.export_workspace(workspace), expected["exports"], STRICT_TOLERANCE)
    commands = archives.query_commands(workspace)
    assert_matches(commands, expected["commands"], BLAS_TOLERANCE)
    responses = archives.query_server(workspace, manifest)
    archives.assert_server_matches(responses, expected["server"])
    archives.assert_continues(archives.scan_next_file(workspace), expected["next_scan"])
    archives.assert_continues(archives.scan_with_learner(workspace), expected["learner_scan"])
    exports = archives.erase_member(workspace, manifest)
    assert exports["records"]["ClaimID"].to_list() == expected["erasure"]["records"]["ClaimID"]
    new_ids = expected["next_scan"]["ClaimID"] + expected["learner_scan"]["ClaimID"]
    records = expected["erasure"]["records"]
    is_stored = [claim_id not in new_ids for claim_id in records["ClaimID"]]
    stored_records = {name: list(compress(values, is_stored)) for name, values in records.items()}
    assert_matches(exports["records"].filter(is_stored), stored_records, STRICT_TOLERANCE)
    # The erasure refits, so the open cases are those of today's models.
    cases = expected["erasure"]["cases"]
    reviewed_ids = list(compress(cases["ClaimID"], cases["verdict"]))
    assert exports["cases"].filter(pl.col("verdict") != "")["ClaimID"].to_list() == reviewed_ids


def test_get_record_returns_version_from_batch_merged_with_first_file(directory, manifest):
    with run_server(directory / "workspace", manifest["tokens"]["admin"]) as client:
        versions = get_json(client, "/v1/records/C000001991")["versions"]
    assert [version["number"] for version in versions] == [1990, 2002]


def test_restored_backup_returns_stored_data_and_continues(directory, database_url, expected):
    workspace = directory / "restored"
    options = ["--database", database_url] if database_url else []
    run_command(workspace, "restore", "backup.zip", *options)
    assert_matches(archives.export_workspace(workspace), expected["exports"], STRICT_TOLERANCE)
    archives.assert_continues(archives.scan_next_file(workspace), expected["next_scan"])


@pytest.mark.parametrize("archive_name", ["format-2-full"])
@pytest.mark.parametrize("is_restored", [False, True], ids=["workspace", "backup"])
def test_line_workspace_returns_stored_data_and_continues(
    directory, database_url, expected, is_restored
):
    workspace = directory / ("restored" if is_restored else line_workspace.NAME)
    if is_restored:
        options = ["--database", database_url] if database_url else []
        run_command(workspace, "restore", f"{line_workspace.NAME}.zip", *options)
    elif database_url:
        archives.move_store_to_postgres(workspace, database_url)
    stored = line_workspace.query_line_workspace(workspace)
    assert_matches(stored, expected["lines"]["stored"], STRICT_TOLERANCE)
    results, recorded = line_workspace.scan_next_lines(workspace), expected["lines"]["next_scan"]
    archives.assert_continues(results, recorded)
    assert results["rule_hits"].to_list() == recorded["rule_hits"]


@pytest.mark.parametrize("is_resaved", [False, True], ids=["loaded", "resaved"])
def test_detector_continues_with_recorded_results(directory, expected, is_resaved):
    detector = load_model(claimsift.Detector, directory, is_resaved)
    results = archives.continue_detector(detector, directory)
    assert_matches(results["signals"], expected["detector"]["signals"], ESTIMATOR_TOLERANCE)
    assert_matches(results["loaded_status"], expected["detector"]["loaded_status"], BLAS_TOLERANCE)
    for name in ("process", "learner_rule"):
        archives.assert_continues(results[name], expected["detector"][name])


@pytest.mark.parametrize("is_resaved", [False, True], ids=["loaded", "resaved"])
@pytest.mark.parametrize("name", archives.PREDICTION_METHODS)
def test_estimator_continues_with_recorded_results(directory, expected, name, is_resaved):
    estimator = load_model(getattr(claimsift, name), directory, is_resaved)
    results = archives.continue_estimator(estimator, directory)
    assert_matches(results, expected["estimators"][name], ESTIMATOR_TOLERANCE)


def load_model(model_class, directory, is_resaved):
    """Load the archived model file, and if `is_resaved`, round-trip it in the current format."""
    model = model_class.load(directory / f"{model_class.__name__}.npz")
    if not is_resaved:
        return model
    model.save(directory / "resaved.npz")
    return model_class.load(directory / "resaved.npz")
