"""Adding a format takes one file, here `toy_format.py`, and one registry entry."""

import json

import polars as pl
import pytest

from claimsift.io import reader_registry
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import infer_roles_from_files, read_batches
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Role
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.io.toy_format import COLUMNS, SIGNATURE

DECLARED_ROLES = {"PaidDate": Role.TIME, "Ward": Role.ENTITY, "Units": Role.CODE}


@pytest.fixture(autouse=True)
def register_toy_format(monkeypatch):
    class_paths = (*reader_registry.READER_CLASS_PATHS, "tests.io.toy_format:ToyReader")
    monkeypatch.setattr(reader_registry, "READER_CLASS_PATHS", class_paths)


@pytest.fixture
def frame(claims):
    paid_date = pl.col("ServiceDate").dt.offset_by("30d")
    return claims.with_columns(PaidDate=paid_date, Ward="Procedure").select(COLUMNS)


@pytest.fixture
def toy_path(frame, saved):
    lines = (json.dumps(row, default=str) for row in frame.rows())
    return saved(SIGNATURE + "\n".join(lines).encode(), "claims.toy")


def test_suffix_is_supported():
    assert ".toy" in reader_registry.get_supported_suffixes()


def test_declared_roles_override_inference(toy_path, frame):
    inferred_roles = infer_roles(frame).by_column
    assert all(inferred_roles[name] is not role for name, role in DECLARED_ROLES.items())
    expected = inferred_roles | DECLARED_ROLES | {"ServiceDate": Role.DATE}
    batches = read_batches(toy_path, batch_rows=200)
    assert [batch.records.roles.by_column for batch in batches] == [expected, expected]
    assert infer_roles_from_files([toy_path], {}, ReadOptions(), ()).by_column == expected


@pytest.mark.parametrize(
    ("role_overrides", "expected"),
    [
        ({"Units": Role.NUMBER}, {"Units": Role.NUMBER, "Ward": Role.ENTITY}),
        ({"WARD": "ignored"}, {"Ward": Role.IGNORED, "Units": Role.CODE}),
        ({"MemberID": Role.ENTITY}, {"MemberID": Role.ENTITY, "Ward": Role.ENTITY}),
        ({"ServiceDate": "time"}, {"ServiceDate": Role.TIME, "PaidDate": Role.DATE}),
        ({"paid_date": "time"}, {"ServiceDate": Role.DATE, "PaidDate": Role.TIME}),
        ({"MemberID": Role.ID}, {"MemberID": Role.ID, "ClaimID": Role.IGNORED}),
    ],
)
def test_user_roles_override_declared_roles(toy_path, role_overrides, expected):
    (batch,) = read_batches(toy_path, roles=role_overrides)
    assert {name: batch.records.roles.by_column[name] for name in expected} == expected
    roles = infer_roles_from_files([toy_path], role_overrides, ReadOptions(), ())
    assert roles == batch.records.roles


def test_stored_roles_override_declared_roles(toy_path, frame):
    stored_roles = infer_roles(frame)
    (batch,) = read_batches(toy_path, roles=stored_roles)
    assert batch.records.roles == stored_roles


def test_file_is_scanned_end_to_end(toy_path, frame, tmp_path):
    output_path = tmp_path / "scored.parquet"
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        scan_files(workspace, ScanOptions([toy_path], "analyst", output_path))
        assert workspace.roles.by_column.items() >= DECLARED_ROLES.items()
    output = pl.read_parquet(output_path)
    assert output["ClaimID"].equals(frame["ClaimID"])
    assert output["score"].is_finite().sum() == frame.height
