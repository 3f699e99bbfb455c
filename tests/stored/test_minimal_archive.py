"""The workspace and model files of format-1.tar.xz load completely and accept updates."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import claimsift
from tests.pinned.interfaces import (
    build_authorization,
    create_token,
    export_frame,
    get_json,
    post_json,
    run_json_command,
    run_server,
)
from tests.stored.archives import PREDICTION_METHODS, extract_archive, move_store_to_postgres

# Equal, except for its id, to the stored record "sent", which follows the last checkpoint.
DUPLICATE_CLAIM = {
    "ClaimID": "copy",
    "Member": "M-new",
    "Provider": "P1",
    "Start": "2024-12-26",
    "End": "2024-12-26",
    "Procedure": "99203",
    "Dx1": "D1",
    "Dx2": "D2",
    "Dx3": "D3",
    "Units": 2.0,
    "Paid": 175.76,
}


@pytest.fixture
def directory(tmp_path):
    return extract_archive("format-1", tmp_path)


@pytest.fixture
def workspace(directory, database_url):
    if database_url:
        move_store_to_postgres(directory / "workspace", database_url)
    return directory / "workspace"


def test_exports_equal_recorded_exports(directory, workspace):
    for name, options in {"records": ["--all"], "cases": []}.items():
        expected = pl.read_parquet(directory / f"{name}.parquet")
        assert_frame_equal(export_frame(workspace, *options).select(expected.columns), expected)


def test_rescanned_file_contains_only_repeats(directory):
    (report,) = run_json_command(directory / "workspace", "scan", "claims.csv")["files"]
    assert report["repeats"] == report["rows"] == 300


def test_workspace_resumes_from_last_commit_with_stored_token(directory, workspace):
    sender = build_authorization(json.loads((directory / "token.json").read_text()))
    with run_server(workspace, create_token(workspace, "test", "admin")) as client:
        (result,) = post_json(client, "/v1/records", [DUPLICATE_CLAIM], sender)
        assert "as sent" in " ".join(result["reasons"])
        (version,) = get_json(client, "/v1/records/copy")["versions"]
        assert "sender" in version.values()
        post_json(client, "/v1/verdicts", [{"id": "C0000001", "verdict": "anomalous"}])
    status = run_json_command(workspace, "status")
    assert status["detector"]["verdicts"] == {"anomalous": 2, "normal": 1}


def test_loaded_detector_retains_history_and_verdicts(directory):
    detector = claimsift.Detector.load(directory / "Detector.npz")
    claims, members = (
        pl.read_csv(directory / name, infer_schema=False) for name in ("claims.csv", "members.csv")
    )
    duplicate = claimsift.join_frames(claims, members)[250].with_columns(ClaimID=pl.lit("copy"))
    assert "as C0000250" in " ".join(detector.process(duplicate)["reasons"][0])
    assert detector.status()["verdicts"] == {"anomalous": 1, "normal": 1}


@pytest.mark.parametrize(("name", "method"), PREDICTION_METHODS.items())
def test_loaded_estimator_returns_recorded_predictions(directory, name, method):
    estimator = getattr(claimsift, name).load(directory / f"{name}.npz")
    with np.load(directory / "answers.npz") as expected:
        predictions = getattr(estimator, method)(expected["X"])
        np.testing.assert_allclose(predictions, expected[name], atol=1e-5)
