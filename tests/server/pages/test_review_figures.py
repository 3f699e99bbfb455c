"""Health, `status` and the API agree, and the audit trail explains why a figure changed."""

import re

import polars as pl
import pytest
from typer.testing import CliRunner

from claimsift.cli.app import app
from claimsift.workspace.removal.erasure import erase_records


def extract_text(html):
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


@pytest.fixture
def corrected_site(site, claims):
    """DEAR0 keeps its verdict, DEAR1 is reopened, and DEAR2 moves to another member."""
    verdicts = ["anomalous", "normal", "normal", "normal", "anomalous", "unsure"]
    for index, verdict in enumerate(verdicts):
        site.submit_verdict(f"DEAR{index}", verdict)
    corrections = claims.filter(pl.col("ClaimID").is_in(["DEAR0", "DEAR1", "DEAR2"])).with_columns(
        pl.col("Member").replace("M2", "M9"), pl.col("Paid") * 10
    )
    site.run_on_writer(lambda workspace: workspace.add_records(corrections, "billing", None, True))
    return site


def test_interfaces_report_the_same_figures(corrected_site):
    status = corrected_site.get("/v1/status").json()
    assert [status["cases"][name] for name in ("anomalous", "normal", "unsure")] == [2, 1, 1]
    health = extract_text(corrected_site.get("/health").text)
    assert "Finds per review 66.7% 2 of 3" in health
    assert "overall 66.7%" in health
    assert f"{status['records']:,} records, including 3 corrections" in health
    assert f"Flagged {100 * status['flagged_rate']:.3g}%" in health
    arguments = ["status", "--workspace", str(corrected_site.reader.directory.path)]
    assert "0.67 per review (2 of 3)" in CliRunner().invoke(app, arguments).stdout


def test_audit_trail_lists_the_verdicts_that_a_correction_removed(corrected_site):
    audit = extract_text(corrected_site.get("/audit", "admin").text)
    assert re.search("billing DEAR1 open was normal Reopened.* DEAR2 closed was normal", audit)
    assert "billing DEAR0" not in audit
    event = corrected_site.get("/v1/audit", "admin").json()[-1]
    assert (event["kind"], event["actor"]) == ("reopening", "billing")
    changes = [(entry["id"], entry["previous"], entry["verdict"]) for entry in event["verdicts"]]
    assert changes == [("DEAR1", "normal", None), ("DEAR2", "normal", None)]
    corrected_site.run_on_writer(erase_records, "Member", ["M1"], "admin")
    for url in ("/audit", "/v1/audit"):
        response = corrected_site.get(url, "admin")
        assert (response.status_code, "DEAR1" in response.text) == (200, False)


def test_selection_total_counts_a_finding_and_its_lines_once(site):
    [finding] = site.get("/v1/cases?signal=finding").json()
    line_total = sum(7000 + index for index in range(6))
    for min_amount, case_count, expected in [(7000, 7, line_total), (7004, 3, finding["amount"])]:
        html = site.get(f"/?column=Provider&value=P7&least={min_amount}").text
        assert f"All {case_count} open cases, {expected:,.2f} at stake" in html
        assert f", {expected:,.0f} at stake" in html
