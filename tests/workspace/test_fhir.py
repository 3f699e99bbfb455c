"""FHIR resources that reach a workspace by scan, backfill, upload and HTTP."""

import json
from io import BytesIO
from itertools import count

import pytest

from claimsift.backfill.job import BackfillOptions, run_backfill
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.uploads import Upload
from claimsift.workspace.writer import WorkspaceWriter
from tests.io.fhir.samples import (
    build_bundle,
    build_claim,
    build_concept,
    build_explanation,
    build_item,
    build_patient,
    format_ndjson,
    iter_explanations,
)
from tests.server_harness import ServerProcess
from tests.workspace.test_x12 import read_lines_in_force

HISTORY = list(iter_explanations(60))
CLAIM = build_claim("X1")
EXPLANATION = build_explanation(
    claim={"reference": "Claim/X1"}, provider={"reference": "Practitioner/7"}
)
PAID_LINES = [("X1", "99213", 80)]


@pytest.fixture
def scan_resources(tmp_path, workspace_directory):
    """Scan one NDJSON file for each list of resources, and return the reports."""
    file_numbers = count()

    def scan_files_of(*resource_lists, url=None, **options):
        paths = [tmp_path / f"{next(file_numbers)}.ndjson" for _ in resource_lists]
        for path, resources in zip(paths, resource_lists, strict=True):
            path.write_text(format_ndjson(resources))
        with WorkspaceWriter(workspace_directory, url) as workspace:
            return scan_files(workspace, ScanOptions(paths, "tester", **options))

    return scan_files_of


def test_claim_and_explanations_count_once_in_any_order(
    scan_resources, workspace_directory, database_url
):
    other_explanation = {**EXPLANATION, "id": "e2", "claim": {"reference": "Claim/X2"}}
    scan_resources([*HISTORY, CLAIM, other_explanation], url=database_url)
    second_explanation = {**other_explanation, "id": "e3", "item": [build_item(benefit=20)]}
    [report] = scan_resources([EXPLANATION, build_claim("X2")])
    assert (report.new_count, report.correction_count, report.repeat_count) == (0, 1, 1)
    scan_resources([second_explanation])
    assert read_lines_in_force(workspace_directory, "X") == [
        *PAID_LINES,
        ("X2", "99213", 80),
        ("X2/e3", "99213", 20),
    ]


REPLACEMENT = build_explanation(
    "X2",
    item=[build_item(code="99214", benefit=95)],
    related=[
        {"relationship": build_concept("prior"), "claim": {"reference": "ExplanationOfBenefit/e1"}}
    ],
)
CANCELLED = {**EXPLANATION, "status": "cancelled"}
REBILLED = {**EXPLANATION, "id": "X3", "claim": {}}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([REPLACEMENT, REPLACEMENT], [("X2", "99214", 95)]),
        ([REBILLED, {**REBILLED, "status": "cancelled"}], PAID_LINES),
        ([REPLACEMENT, CANCELLED], [("X2", "99214", 95)]),
        ([REBILLED, CANCELLED], [("X3", "99213", 80)]),
    ],
)
def test_later_resources_are_netted(scan_resources, workspace_directory, resources, expected):
    scan_resources([*HISTORY, EXPLANATION])
    scan_resources(resources)
    assert read_lines_in_force(workspace_directory, "X") == expected


def test_files_of_one_scan_are_linked(scan_resources, workspace_directory):
    [report] = scan_resources([build_patient()], [CLAIM], [*HISTORY, EXPLANATION])
    assert report.new_count == report.row_count == 1 + sum(len(c["item"]) for c in HISTORY)
    assert read_lines_in_force(workspace_directory) == PAID_LINES


def test_backfill_links_files_and_skips_a_manifest(scan_resources, workspace_directory, tmp_path):
    scan_resources(HISTORY)
    (directory := tmp_path / "input").mkdir()
    (directory / "a.json").write_text(json.dumps(build_bundle(EXPLANATION), indent=2))
    (directory / "b.ndjson").write_text(format_ndjson([CLAIM]))
    (directory / "c.ndjson").write_text(format_ndjson([build_patient()]))
    (directory / "d.ndjson").write_text("")
    (directory / "manifest.json").write_text('{"output": []}')
    scan = ScanOptions([directory], "tester", tmp_path / "output")
    assert run_backfill(BackfillOptions(scan, workspace_directory, learn=True)).row_count == 1
    assert read_lines_in_force(workspace_directory) == PAID_LINES


def test_upload_joins_a_patient_file(workspace_directory):
    claims = BytesIO(json.dumps(build_bundle(*HISTORY, CLAIM, EXPLANATION), indent=1).encode())
    patients = BytesIO(format_ndjson([build_patient()]).encode())
    with WorkspaceWriter(workspace_directory) as workspace:
        upload = Upload(workspace.reader, ("claims.json", claims), ("Patient.ndjson", patients))
        assert any("female" in column.examples for column in upload.columns)
        assert upload.start_scan()
        upload.run_scan(workspace, "tester")
    assert read_lines_in_force(workspace_directory) == PAID_LINES


def test_resources_are_posted_by_media_type(workspace_directory):
    with ServerProcess(workspace_directory) as server:
        client = server.create_client()

        def post_text(text, media_type="application/fhir+json; fhirVersion=4.0"):
            return client.post("/v1/records", content=text, headers={"Content-Type": media_type})

        post_text(format_ndjson(HISTORY), "application/fhir+ndjson").raise_for_status()
        resources = CLAIM, build_bundle(EXPLANATION, build_patient()), CLAIM
        results = [post_text(json.dumps(resource, indent=1)).json() for resource in resources]
        assert [[item["id"] for item in result] for result in results] == [["X1#1"]] * 3
        for text, expected in (
            (json.dumps(build_claim(item=[{"net": 5}])), "$.item[0].net"),
            (json.dumps(build_patient()), "no claims"),
            ("", "no claims"),
            ("ISA*00", "invalid JSON"),
        ):
            response = post_text(text)
            assert response.status_code == 422
            assert expected in response.json()["detail"]
    assert read_lines_in_force(workspace_directory) == PAID_LINES
