import io
import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from claimsift.queries.case_selection import sum_case_amounts
from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.store.decisions import read_latest_reviews
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.server.pages.test_review_figures import extract_text


def test_page_api_and_export_agree_on_the_order(site):
    listed = site.get("/v1/cases?order=expected_loss").json()
    losses = [case["expected_loss"] for case in listed]
    assert losses == sorted(losses, reverse=True)
    products = [case["probability"] * case["amount"] for case in listed]
    assert losses == pytest.approx(products, abs=0.006)
    assert any(case["finding"] for case in listed)
    assert not any(case["is_calibrated"] for case in listed)
    assert site.get("/v1/cases?order=expected_loss&offset=2&limit=3").json() == listed[2:5]
    assert site.get("/v1/cases?order=expected_loss&verdict=normal").json() == []

    html = site.get("/?order=expected_loss").text
    assert re.findall(r"data-opens-row>([^<]+)", html)[:20] == [case["id"] for case in listed[:20]]
    assert f"{losses[0]:,.2f}" in html
    assert "Not yet calibrated" in html
    exported = pl.read_parquet(
        io.BytesIO(site.get("/export/cases.parquet?order=expected_loss").content)
    )
    assert exported["ClaimID", "expected_loss"].rows() == [
        (case["id"], case["expected_loss"]) for case in listed
    ]


def test_calibration_uses_the_priority_from_before_each_verdict(site):
    assert "Not yet calibrated" in site.get("/health").text
    expected = []
    for verdict, count in (("anomalous", 6), ("normal", 25)):
        listed = site.get(f"/v1/cases?limit={count}").json()
        expected += [(case["priority"], verdict == "anomalous") for case in listed]
        site.post("/v1/verdicts", json=[{"id": case["id"], "verdict": verdict} for case in listed])
    with site.reader.database.begin_read() as connection:
        assert read_latest_reviews(connection, 100)["priority", "is_find"].rows() == expected
    assert f"Over the latest {len(expected)} reviews" in extract_text(site.get("/health").text)
    assert all(case["is_calibrated"] for case in site.get("/v1/cases?verdict=any").json())


def test_two_findings_on_the_same_lines_count_once(site):
    read_model = ReadModelCache(site.reader).get_snapshot()
    [(number, stored)] = read_model.findings.by_subject.items()
    findings = read_model.findings._replace(by_subject={number: stored, number + 1: stored})
    total = sum_case_amounts(replace(read_model, findings=findings), findings.to_frame())
    assert total == pytest.approx(stored.finding.excess_amount)


def test_overlapping_findings_total_no_more_than_their_lines(site):
    read_model = ReadModelCache(site.reader).get_snapshot()
    [(number, stored)] = read_model.findings.by_subject.items()
    paid = read_model.columns["Paid"]
    current = np.flatnonzero(read_model.is_current & (paid > 0))
    largest, first, second = current[np.argsort(paid[current])[[-1, 0, 1]]]
    by_subject = {}
    for index, other in enumerate((first, second)):
        numbers = np.sort([largest, other])
        excess_amount = float(paid[numbers].sum())
        finding = replace(stored.finding, record_numbers=numbers, excess_amount=excess_amount)
        by_subject[number + index] = stored._replace(finding=finding)
    findings = read_model.findings._replace(by_subject=by_subject)
    total = sum_case_amounts(replace(read_model, findings=findings), findings.to_frame())
    assert total == pytest.approx(paid[[largest, first, second]].sum(), abs=0.01)


def test_minimum_amount_applies_to_requests_and_is_shown(site):
    site.run_on_writer(WorkspaceWriter.set_min_amount, 9000, "admin")
    records = [make_claim(f"NEW{paid}", 200, Paid=paid) for paid in (8999.0, 9000.0)]
    results = site.post_records(json.dumps(records, default=str)).json()
    assert [result["flagged"] for result in results] == [False, True]
    assert "amounts from 9,000.00" in site.get("/health").text
    assert "Minimum amount for flagging set to 9,000.00" in site.get("/audit", "admin").text
