"""A claim's lines are shown, leased and decided together."""

import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect

from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.server.pages.test_browser import press_and_wait_for_navigation
from tests.server_harness import ServerProcess

OPEN_IDS = {"K#1", "K#2"}


def make_line(claim_id, line_number, procedure, paid, code="1", original=None, **cells):
    cells |= {"FrequencyCode": code, "OriginalClaimID": original, "LineNo": line_number}
    return make_claim(claim_id, Procedure=procedure, Paid=paid, **cells)


@pytest.fixture(scope="module")
def directory(history, tmp_path_factory):
    """The claim K has a normal line and three overpriced ones, of which one is reversed."""
    path = tmp_path_factory.mktemp("lines") / "workspace"
    lines = history.with_columns(
        LineNo=pl.row_index() % 2 + 1,
        ClaimID=pl.format("C{}", pl.row_index() // 2),
        FrequencyCode=pl.lit("1"),
        OriginalClaimID=pl.lit(None, pl.String),
    )
    with WorkspaceWriter(path) as workspace:
        lines.write_csv(file_path := path.with_name("lines.csv"))
        scan_files(workspace, ScanOptions([file_path], "analyst"))
        claim = [
            make_line("K", 1, "99201", 90_000.0),
            make_line("K", 2, "99202", 80_000.0),
            make_line("K", 3, "99203", 175.0),
            make_line("K", 4, "99204", 70_000.0),
            make_line("K", 5, "99204", -70_000.0),
            make_line("L", 1, "99205", 60_000.0, Member="M-other"),
        ]
        workspace.add_records(claim, "api")
    return path


@pytest.fixture
def site(create_site, directory, tmp_path):
    return create_site(shutil.copytree(directory, tmp_path / "workspace"))


def test_the_record_api_lists_the_lines_of_the_claim(site):
    lines = site.get("/v1/records/K%233").json()["claim_lines"]
    assert [(line["id"], line["state"], line["net_paid"]) for line in lines] == [
        ("K#1", "in force", 90_000),
        ("K#2", "in force", 80_000),
        ("K#3", "in force", 175),
        ("K#4", "reversed", 0),
        ("K#5", "reversal", 0),
    ]
    assert {line["id"] for line in lines if line["reasons"]} == OPEN_IDS


def test_two_reviewers_never_get_lines_of_one_claim(site):
    def lease_next(user, **form):
        response = site.post("/next?order=amount", user, **form)
        return re.search(r"<h1>(\S+)", response.text)[1]

    assert site.get("/?order=amount").text.count("+1 open line") >= 2
    assert (lease_next("ana"), lease_next("ben")) == ("K#1", "L#1")
    site.post("/hold", "ben", number=site.get_record_number("K#2"))
    assert "ana has this claim open" in site.get_case_html("K#2", "ben")
    assert lease_next("ana", skip=site.get_record_number("K#1")) not in {*OPEN_IDS, "L#1"}


def test_one_verdict_and_one_undo_cover_the_open_lines(browser, directory, tmp_path):
    def get_decided_ids():
        return {case["id"] for case in client.get("/v1/cases?verdict=anomalous").json()}

    path = shutil.copytree(directory, tmp_path / "workspace")
    with ServerProcess(path) as server, browser.new_page() as page:
        client = server.create_client()
        page.goto(server.get_sign_in_url("review", "ana"))
        page.goto(f"{server.url}/?order=amount")
        press_and_wait_for_navigation(page, "g")
        expect(page.locator("#claim")).to_contain_text("5 lines, 3 in force, 170,175.00 net paid")
        expect(page.locator("#claim .line-reasons")).to_contain_text("for Procedure 99202")
        press_and_wait_for_navigation(page, "a")
        assert get_decided_ids() == OPEN_IDS

        press_and_wait_for_navigation(page, "z")
        expect(page.locator("h1")).to_have_text("K#1 open")
        assert get_decided_ids() == set()

        page.keyboard.press("l")
        press_and_wait_for_navigation(page, "a")
        assert get_decided_ids() == {"K#1"}


def test_refit_applies_only_the_fields_that_were_changed(site):
    assert (
        'name="field-diagnoses" form="refit" value="Dx1, Dx2, Dx3"'
        in site.get("/refit", "admin").text
    )
    form = {"field-diagnoses": "Dx2, Dx3", "field-units": "Units"}
    assert site.post("/refit", "admin", **form).status_code == 200
    assert site.reader.get_roles().fields == {"diagnoses": ["Dx2", "Dx3"]}


def test_a_wide_record_is_rejected_over_http(create_site, history, tmp_path):
    slots = {f"{name}_{n}": pl.col(name).shift(n) for name in ("Procedure", "Paid") for n in (1, 2)}
    wide = history[:300].with_columns(**slots).drop("Procedure", "Paid")
    wide.write_csv(path := tmp_path / "wide.csv")
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        scan_files(workspace, ScanOptions([path], "analyst"))
    response = create_site(tmp_path / "workspace").post_records(wide[-1:].write_json())
    assert response.status_code == 422 and "numbered line slots" in response.text
