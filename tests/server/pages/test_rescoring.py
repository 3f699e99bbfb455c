"""Rescoring in a server's background, through its API and from the page of similar records."""

import time

import pytest

from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.rescoring_tables import add_verdicts, make_scheme_claims

CLAIMS, SCHEME_IDS = make_scheme_claims()


@pytest.fixture
def rescore_delay_seconds():
    return 0.1


@pytest.fixture
def directory(tmp_path):
    CLAIMS.write_csv(tmp_path / "claims.csv")
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        scan_files(workspace, ScanOptions([tmp_path / "claims.csv"], "analyst"))
    return tmp_path / "workspace"


def wait_for_rescored_cases(site):
    deadline = time.monotonic() + 60
    while not (cases := [c for c in site.get("/v1/cases?limit=500").json() if c["rescored_at"]]):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return cases


def test_server_rescores_on_starting_and_after_verdicts(directory, create_site):
    with WorkspaceWriter(directory) as workspace:
        add_verdicts(workspace, SCHEME_IDS[-10:])
    site = create_site(directory)
    site.get("/")
    case, *_ = wait_for_rescored_cases(site)
    assert case["origin"] == "rescore"
    assert "Opened by a rescore at" in site.get("/?search=P-ring").text
    assert "Opened by a rescore <" in site.get_case_html(case["id"])
    assert site.post("/v1/rescore").json()["opened"] == 0

    site.post("/v1/verdicts", json=[{"id": i, "verdict": None} for i in SCHEME_IDS[-10:]])
    assert "Opened by a rescore at" not in site.get("/?search=P-ring").text
    site.post("/v1/verdicts", json=[{"id": i, "verdict": "anomalous"} for i in SCHEME_IDS[:10]])
    assert len(wait_for_rescored_cases(site)) > 20


def test_similar_records_are_listed_and_opened(directory, create_site):
    site, record_id = create_site(directory), SCHEME_IDS[20]
    path = f"/cases/{site.get_record_number(record_id)}/similar"
    similar = site.get(f"/v1/similar?id={record_id}").json()
    assert [record["id"] for record in similar["records"]] == SCHEME_IDS
    assert f'href="{path}">Find similar' in site.get_case_html(record_id)
    assert f"{similar['total_paid']:,.2f}" in site.get(path).text
    assert "Opened " in site.post(path).text
    assert set(SCHEME_IDS) <= set(site.reader.get_cases()["id"])
    assert site.post(f"/v1/rescore?like={record_id}").json()["opened"] == 0
    assert site.get("/v1/similar?id=X").status_code == 404
    assert site.get("/cases/99999/similar").status_code == 404
