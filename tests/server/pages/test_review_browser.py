"""Selections, note drafts and leases in the system's Chromium, against a real server."""

import shutil

import pytest
from playwright.sync_api import expect

from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.server.pages.test_browser import press_and_wait_for_navigation
from tests.server_harness import ServerProcess

SCHEME_SIZE = 45


@pytest.fixture(scope="module")
def directory(scanned_directory, tmp_path_factory):
    """A workspace in which the provider PX has more cases than a page lists."""
    path = shutil.copytree(scanned_directory, tmp_path_factory.mktemp("reviewed") / "workspace")
    scheme = [
        make_claim(f"X{index}", 200, Member=f"M{index}", Provider="PX", Paid=9e4 + 1000 * index)
        for index in range(SCHEME_SIZE)
    ]
    with WorkspaceWriter(path) as workspace:
        workspace.set_budget(0.5, "admin")
        workspace.add_records(scheme, "api")
    return path


@pytest.fixture(scope="module")
def server(browser, directory):
    with ServerProcess(directory) as process:
        yield process


@pytest.fixture
def page(browser, server):
    with browser.new_page() as page:
        page.goto(server.get_sign_in_url("review", "ana"))
        yield page


def get_cases(server, verdict, prefix):
    listed = (
        server.create_client().get(f"/v1/cases?verdict={verdict}&order=amount&limit=1000").json()
    )
    return [case for case in listed if case["id"].startswith(prefix)]


def test_one_verdict_covers_the_open_cases_of_a_provider(page, server):
    decided, *open_cases = get_cases(server, "open", "X")
    verdicts = [{"id": decided["id"], "verdict": "anomalous", "note": "confirmed by phone"}]
    server.create_client("review", "ben").post("/v1/verdicts", json=verdicts)
    page.goto(f"{server.url}/entity?column=Provider&value=PX&order=amount")
    expect(page.locator(".cases blockquote")).to_have_text("confirmed by phone")
    page.get_by_label("Tick all").check()
    expect(page.locator("#covered")).to_have_text("For 14 records")

    # The finding on PX is a case too. Its excess is within the amounts of its lines.
    case_count, total = len(open_cases) + 1, sum(case["amount"] for case in open_cases)
    page.get_by_label(f"All {case_count} open cases, {total:,.2f} at stake").check()
    expect(page.locator("#covered")).to_have_text(f"For {case_count} records")
    press_and_wait_for_navigation(page, "n")
    assert len(get_cases(server, "normal", "X")) == len(open_cases) > 15
    assert len(get_cases(server, "normal", "finding")) == 1
    assert [case["id"] for case in get_cases(server, "anomalous", "X")] == [decided["id"]]

    press_and_wait_for_navigation(page, "z")
    expect(page.locator("h1")).to_have_text("PX")
    assert len(get_cases(server, "open", "X")) == len(open_cases)
    assert not get_cases(server, "normal", "finding")


def test_note_outlasts_a_lost_connection_and_sign_in(page, server):
    page.goto(f"{server.url}/?search=DEAR1")
    press_and_wait_for_navigation(page, "g")
    case_url, note = page.url, page.get_by_label("Note")
    note.fill("ask the clinic")
    page.route("**/verdicts*", lambda route: route.abort(), times=1)
    with page.expect_event("framenavigated"):
        page.get_by_role("button", name="Unsure").click()
    page.goto(case_url)
    expect(note).to_have_value("ask the clinic")

    page.context.clear_cookies()
    page.get_by_role("button", name="Unsure").click()
    page.get_by_label("Token").fill(server.get_token("review", "ana"))
    press_and_wait_for_navigation(page, "Enter")
    assert page.url == case_url
    expect(note).to_have_value("ask the clinic")

    press_and_wait_for_navigation(page, "u")
    assert page.evaluate("sessionStorage.length") == 0
    page.goto(case_url)
    expect(page.locator("#history blockquote")).to_have_text("ask the clinic")
    expect(note).to_have_value("")


def test_lease_and_skip_outlast_a_killed_server(start, scanned_directory, tmp_path):
    def lease_case(server, name, **form):
        response = server.create_client("review", name).post("/next", data=form)
        return response.headers["Location"].rpartition("/")[2]

    first = start(shutil.copytree(scanned_directory, tmp_path / "workspace"))
    held, skipped = lease_case(first, "ana"), lease_case(first, "ben")
    third = lease_case(first, "ben", skip=skipped)
    token = first.get_token("review", "ben")
    first.process.kill()
    first.stop()
    second = start(first.directory)
    headers = {"Authorization": f"Bearer {token}"}
    response = second.create_client(None).post("/next", headers=headers)
    assert len({held, skipped, third}) == 3
    assert response.headers["Location"] == f"/cases/{third}"
