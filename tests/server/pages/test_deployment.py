"""The pages as deployed: in Chromium, behind a TLS proxy, on PostgreSQL."""

import codecs

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.server_harness import ServerProcess
from tests.tls_proxy import run_tls_proxy

# Chromium resolves every subdomain of localhost to loopback.
HOST = "claims.localhost"
# The first scan after an install compiles the kernels.
TIMEOUT_MS = 180_000


@pytest.fixture
def page(browser, postgres_url, tmp_path):
    """An admin's page, at phone width."""
    arguments = ("--database", postgres_url, "--allow-host", HOST)
    with (
        ServerProcess(tmp_path / "workspace", *arguments) as server,
        run_tls_proxy(server.url, tmp_path) as port,
        browser.new_context(
            base_url=f"https://{HOST}:{port}",
            ignore_https_errors=True,
            viewport={"width": 380, "height": 700},
        ) as context,
    ):
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.goto("/files")
        page.get_by_label("Token").fill(server.get_token())
        page.keyboard.press("Enter")
        yield page


def upload_file(page, path):
    page.set_input_files("[name=file]", path)
    page.get_by_role("button", name="Upload").click()
    page.wait_for_selector("[name=preview]", state="attached")


def assert_tables_fit(page):
    script = "elements => elements.map(element => element.scrollWidth - element.clientWidth)"
    assert set(page.locator(".card.flush").evaluate_all(script)) == {0}, page.url


def test_review_cycle_behind_a_tls_proxy(page, claims_file, tmp_path):
    upload_file(page, claims_file)
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    assert_tables_fit(page)
    page.get_by_label("Role of Dx3").select_option("ignored")
    page.get_by_text("How the file is read").click()
    with page.expect_navigation():
        page.get_by_role("button", name="Read again").click()
    expect(page.get_by_label("Role of Dx3")).to_have_value("ignored")
    page.get_by_role("button", name="Scan the file").click()
    page.get_by_role("link", name="Open the queue").click()
    page.locator("[data-opens-row]").first.click()
    page.get_by_label("Note").fill("重复收费")
    page.get_by_role("button", name="Anomalous").click()
    page.wait_for_selector(".done")

    page.goto("/files")
    # Chromium cancels downloads from a host with a self-signed certificate.
    script = "async link => [...await (await fetch(link.href)).bytes()]"
    content = bytes(page.get_by_role("link", name="CSV").evaluate(script))
    assert content.startswith(codecs.BOM_UTF8)
    export = pl.read_csv(content, infer_schema=False).head(4)
    export.with_columns(pl.col("verdict").fill_null("normal")).write_csv(tmp_path / "filled.csv")
    upload_file(page, tmp_path / "filled.csv")
    page.get_by_role("button", name="Save the verdicts").click()
    page.wait_for_selector(".success")
    page.goto("/audit")
    expect(page.locator("#trail")).to_contain_text("重复收费")
    expect(page.locator("#trail .normal").first).to_be_visible()
    assert_tables_fit(page)
    page.goto("/refit")
    assert_tables_fit(page)

    page.goto("/files")
    stop_upload(page, claims_file)
    expect(page.locator("body.sending")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url(f"https://{HOST}:*/signin")


def stop_upload(page, path):
    """Start an upload that gets no response, then press the browser's stop button."""
    session = page.context.new_cdp_session(page)
    page.route("**/upload", lambda _: None)
    page.set_input_files("[name=file]", path)
    with page.expect_request("**/upload"):
        page.get_by_role("button", name="Upload").click(no_wait_after=True)
    session.send("Page.stopLoading")
