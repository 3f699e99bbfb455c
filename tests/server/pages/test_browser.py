"""The pages in the system's Chromium, against a real server."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.claim_factory import make_claim
from tests.server_harness import ServerProcess

MARKUP = "<img src=x onerror=alert(1)><b id=bold>\"'&amp;"
# The first scan after an install compiles the kernels.
SCAN_TIMEOUT_MS = 180_000

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server(browser, scanned_directory, tmp_path_factory):
    with ServerProcess(
        shutil.copytree(scanned_directory, tmp_path_factory.mktemp("browsed") / "w")
    ) as process:
        yield process


@pytest.fixture
def open_page(browser):
    """Open a URL in a new browser context. Cross-origin requests and errors fail the test."""
    pages, errors = [], []

    def open_url(url, **options):
        page = browser.new_page(**options)
        origin = re.match(r"http://[^/]+/", url)[0]
        page.on(
            "request", lambda request: request.url.startswith(origin) or errors.append(request.url)
        )
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        pages.append(page)
        return page

    yield open_url
    for page in pages:
        page.close()
    assert errors == []


def press_and_wait_for_navigation(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def get_case_id(page):
    return page.locator("h1").inner_text().split()[0]


def get_queue_ids(page):
    return page.locator("[data-opens-row]").all_inner_texts()


def test_upload_and_review_change_queue_order(open_page, start, tmp_path, claims_file):
    new_server = start(tmp_path / "new")
    page = open_page(new_server.get_sign_in_url())
    expect(page.locator("h1")).to_have_text("Start with a file of claims")
    page.set_input_files("[name=file]", claims_file)
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_label("Role of Paid")).to_have_value("amount")
    page.get_by_label("Role of Dx3").select_option("ignored")
    page.get_by_role("button", name="Scan the file").click()
    page.get_by_role("link", name="Open the queue").click(timeout=SCAN_TIMEOUT_MS)
    assert new_server.create_client().get("/v1/status").json()["roles"]["Dx3"] == "ignored"

    page.wait_for_selector(".cases")
    before = get_queue_ids(page)
    page.goto(f"{new_server.url}/ranking?column=Provider")
    assert get_queue_ids(page)[0] == "P7"

    page.goto(f"{new_server.url}/?search=DEAR")
    press_and_wait_for_navigation(page, "g")
    cleared = []
    for _ in range(4):
        cleared.append(get_case_id(page))
        press_and_wait_for_navigation(page, "n")
    expect(page.locator(".done")).to_contain_text(f"{cleared[-1]} normal")

    page.goto(new_server.url)
    after, unreviewed = get_queue_ids(page), [case for case in before if case not in cleared]
    assert len(set(cleared)) == 4
    assert sorted(after) == sorted(unreviewed)
    similar_id = next(case for case in unreviewed if case.startswith("DEAR"))
    assert after.index(similar_id) > unreviewed.index(similar_id)


def test_note_verdict_and_undo_work_by_keyboard(open_page, server):
    page = open_page(server.get_sign_in_url("review", "keys"))
    page.goto(f"{server.url}/?search=DEAR1")
    page.keyboard.press("j")
    press_and_wait_for_navigation(page, "Enter")
    page.keyboard.press("w")
    page.keyboard.type("an unusual sum\n")
    assert page.locator("h1 .state").inner_text() == "open"
    press_and_wait_for_navigation(page, "a")
    expect(page.locator(".done")).to_contain_text("DEAR1 anomalous")
    press_and_wait_for_navigation(page, "z")
    expect(page.locator("h1")).to_have_text("DEAR1 open")
    expect(page.locator("#history blockquote")).to_have_text("an unusual sum")


def test_verdict_shortcut_applies_only_to_checked_rows(open_page, server):
    page = open_page(server.get_sign_in_url("review", "ticks"))
    page.goto(f"{server.url}/?order=amount")
    for key in "ujxjx":
        page.keyboard.press(key)
    expect(page.locator("#covered")).to_have_text("For 2 records")
    selected_ids = get_queue_ids(page)[:2]
    press_and_wait_for_navigation(page, "u")
    page.goto(f"{server.url}/?state=unsure&order=amount")
    assert get_queue_ids(page) == selected_ids


def test_keyboard_shortcuts_can_be_disabled(open_page, server):
    page = open_page(server.get_sign_in_url("review", "no keys"))
    page.keyboard.press("?")
    page.get_by_label("Use single keys").uncheck()
    page.reload()
    page.keyboard.press("j")
    assert page.evaluate("document.activeElement.tagName") == "BODY"


def test_opening_case_acquires_lease(open_page, server):
    first, second = (
        open_page(server.get_sign_in_url("review", name)) for name in ("first", "second")
    )
    first.goto(f"{server.url}/?search=COPY")
    with first.expect_response("**/hold"):
        first.get_by_role("link", name="COPY", exact=True).click()
    second.goto(first.url)
    expect(second.locator(".notice")).to_have_text("first has this case open.")


def test_markup_in_record_or_note_is_escaped(open_page, server):
    record = make_claim(f"X{MARKUP}", 201, Member=MARKUP, Provider=MARKUP, Dx1=MARKUP, Paid=9e5)
    payload = [{**record, "Start": "2024-07-20", "End": "2024-07-20", MARKUP: MARKUP}]
    assert server.create_client().post("/v1/records", json=payload).json()[0]["flagged"]
    page = open_page(server.get_sign_in_url("admin", "careful"))

    def assert_escaped(selector):
        expect(page.locator(selector).first).to_contain_text(MARKUP)
        assert page.locator("#bold, img[src=x]").count() == 0

    page.get_by_label("Search", exact=True).fill(MARKUP)
    press_and_wait_for_navigation(page, "Enter")
    assert_escaped(".cases")
    page.locator("[data-opens-row]").click()
    assert_escaped("#record")
    case = page.url
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_role("button", name="Anomalous").click()
    assert_escaped(".done")
    page.goto(case)
    assert_escaped("#history blockquote")
    page.locator(".stats a").first.click()
    assert_escaped("h1")
    for url in ("/audit", "/ranking?column=Member"):
        page.goto(server.url + url)
        assert_escaped("table")


def test_sign_in_redirects_to_requested_page(open_page, server):
    page = open_page(f"{server.url}/health")
    for token in ("wrong", server.get_token("review", "returning")):
        page.get_by_label("Token").fill(token)
        press_and_wait_for_navigation(page, "Enter")
        expect(page.get_by_role("alert")).to_have_count(int(token == "wrong"))
    expect(page.locator("h1")).to_have_text("Health")


def test_pages_fit_mobile_viewport(open_page, server):
    page = open_page(server.get_sign_in_url(), viewport={"width": 380, "height": 700})
    pages = ["/", "/cases/1400", "/ranking?column=Provider", "/entity?column=Provider&value=P7"]
    for url in [*pages, "/health", "/audit", "/files"]:
        page.goto(server.url + url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, url
