"""Investigations through the API, through forms, and in a browser against a real server."""

import re
import shutil

import polars as pl
from playwright.sync_api import expect

from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.databases import sqlite_only
from tests.server.pages.test_browser import press_and_wait_for_navigation
from tests.server_harness import ServerProcess

API = "/v1/investigations"
MARKUP = "<b>Upcoding</b>"


def follow_investigate_link(site, path):
    return site.get(re.search(r'href="([^"]+)">Investigate<', site.get(path).text)[1]).text


def test_api_leads_from_a_filter_to_a_recovery(site, claims):
    created = site.post(API, json={"where": {"Sex": ["F"]}, "name": MARKUP})
    assert created.status_code == 201
    assert created.json()["claim_count"] == len(claims.filter(Sex="F"))
    assert site.post(API, json={"provider": "P1"}).status_code == 422
    assert site.get(f"{API}/{10**30}").status_code == 404
    sizes = site.get(f"{API}/1/sample-size?precision=0.3").json()
    drawn = site.post(f"{API}/1/sample", json={"method": "simple", "precision": 0.3}).json()
    assert drawn["sample"]["size"] == sizes["simple"]
    assert "unfinished" in site.get(f"{API}/1/estimate").json()["detail"]

    sample = site.get(f"{API}/1/sample?limit=1000").json()
    reviews = [{"unit": c["unit"], "verdict": "anomalous", "overpayment": 2} for c in sample]
    assert site.post(f"{API}/1/reviews", json=reviews).json()["estimate"]
    frame_size = int(site.get(f"{API}/1/claims").headers["X-Total-Count"])
    assert site.get(f"{API}/1/estimate").json()["point_estimate"] == 2 * frame_size
    site.post(f"{API}/1/recoveries", json={"amount": 10})
    site.post(f"{API}/1/recoveries", json={"amount": 12.5, "corrects": 1})
    assert [summary["recovered_amount"] for summary in site.get(API).json()] == [12.5]
    for path in "", "/1", "/1/claims", f"/1/claims/{sample[0]['unit']}":
        html = site.get(f"/investigations{path}").text
        assert "&lt;b&gt;Upcoding" in html and MARKUP not in html
    assert "set recovery 1 to 12.50" in site.get("/audit", "admin").text


@sqlite_only
def test_forms_keep_input_and_protect_a_colleagues_work(site):
    failed = site.post("/investigations/new", provider="P99", allegation="Typed text")
    assert failed.status_code == 422
    assert "No record matches" in failed.text and "Typed text" in failed.text
    site.post("/investigations/new", column="Sex", value="F", name="First")
    site.post("/investigations/1", "admin", owner="ben", initial_owner="ana")
    site.post("/investigations/1", owner="ana", initial_owner="ana", name="Second")
    for change in {"owner": "ana"}, {"status": "closed"}:
        assert "Only an admin or its owner, ben" in site.post("/investigations/1", **change).text
    for user, status in ("ben", "closed"), ("ana", "open"):
        site.post("/investigations/1", user, status=status)
        assert site.get(f"{API}/1").json()["status"] == status
    report = site.get(f"{API}/1").json()
    assert (report["owner"], report["name"]) == ("ben", "Second")

    site.post("/investigations/1/sample", method="simple", size="30")
    path = site.get("/investigations/1/review").url.path
    failed = site.post(path, verdict="anomalous", overpayment="99999", note="Typed note")
    assert "above the" in failed.text and "Typed note" in failed.text
    assert site.post(path, "ben", verdict="normal").url.path != path
    assert "ben has just reviewed" in site.post(path, verdict="overpaid").text
    failed = site.post("/investigations/1/reviews", files={"file": ("a.csv", b"x,y\n1,2\n")})
    assert failed.status_code == 422 and ">a.csv: it needs the columns" in failed.text


@sqlite_only
def test_rule_and_its_groups_link_to_their_claims(site, claims):
    rules = '[[rule]]\nname = "three-units"\nwhen = "units = 3"'
    site.post("/rules", "admin", text=rules, action="apply", base_version="0", lists="{}")
    expected = claims.filter(Units=3)
    assert f"{len(expected)} paid claims" in follow_investigate_link(site, "/health")
    site.post("/investigations/new", rule="three-units", provider="P1")
    report = site.get(f"{API}/1").json()
    assert (report["source"], report["source_id"]) == ("rule", "three-units")
    assert report["paid_amount"] == round(expected.filter(Provider="P1")["Paid"].sum(), 2)
    group_path = re.search(r"/findings/\d+", site.get("/?rule=three-units").text)[0]
    assert "of the rule three-units on Provider" in follow_investigate_link(site, group_path)


@sqlite_only
def test_similar_records_link_to_their_claims(site):
    html = follow_investigate_link(site, f"/cases/{site.get_record_number('DEAR0')}/similar")
    assert re.search(r"paid claims?</b> .* lines like claim DEAR0", html)


def test_browser_leads_from_a_finding_to_a_recovery(browser, scanned_directory, tmp_path):
    directory = shutil.copytree(scanned_directory, tmp_path / "workspace")
    scheme = [
        make_claim(f"X{index}", 200, Member=f"M{index}", Provider="PX", Paid=9e4 + 1000 * index)
        for index in range(45)
    ]
    with WorkspaceWriter(directory) as workspace:
        workspace.add_records(scheme, "api")
    with ServerProcess(directory) as server, browser.new_page() as page:
        page.goto(server.get_sign_in_url("review", "ana"))
        page.goto(f"{server.url}/entity?column=Provider&value=PX")
        page.locator("a[href^='/findings/']").first.click()
        page.get_by_role("link", name="Investigate", exact=True).click()
        expect(page.get_by_role("status")).to_contain_text("45 paid claims with 5,040,000.00")
        page.get_by_label("Allegation").press_sequentially("Just fake")
        page.get_by_role("button", name="Create investigation").click()
        expect(page.locator(".allegation")).to_have_text("Just fake")
        page.get_by_label("Simple").check()
        page.get_by_label("Size").fill("30")
        page.get_by_role("button", name="Draw the sample").click()

        page.get_by_role("link", name="Review the sample").click()
        page.get_by_label("Overpayment").fill("3,000")
        page.keyboard.press("Enter")
        press_and_wait_for_navigation(page, "a")
        expect(page.get_by_role("status")).to_contain_text("overpaid 3,000.00")
        press_and_wait_for_navigation(page, "n")
        press_and_wait_for_navigation(page, "q")
        expect(page.locator("#estimate")).to_contain_text("28 to go")

        page.get_by_text("Review it in a spreadsheet").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        sheet = pl.read_csv(download.value.path())
        sheet.with_columns(pl.col("verdict").fill_null("normal")).write_csv(tmp_path / "done.csv")
        page.get_by_label("The reviewed spreadsheet").set_input_files(tmp_path / "done.csv")
        page.get_by_role("button", name="Upload reviews").click()
        expect(page.locator("#estimate tr", has_text="Point estimate")).to_contain_text("4,500.00")

        page.get_by_label("Amount", exact=True).fill("2500")
        page.get_by_role("button", name="Record recovery").click()
        page.get_by_text("Correct it").click()
        page.get_by_label("Amount", exact=True).first.fill("2600")
        page.get_by_role("button", name="Save correction").click()
        expect(page.locator("#recoveries b")).to_have_text("2,600.00")
        colleague = server.create_client("review", "ben")
        assert colleague.patch(f"{API}/1", json={"status": "closed"}).status_code == 403
        closed = server.create_client("admin").patch(f"{API}/1", json={"status": "closed"})
        assert closed.json()["source"] == "finding"
        page.get_by_role("navigation").get_by_role("link", name="Investigations").click()
        expect(page.locator("[data-row]")).to_contain_text(["closed"])
