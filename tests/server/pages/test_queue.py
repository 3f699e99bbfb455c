"""Filters, counts and notes, compared between the pages, the API and the export."""

import io
import re
from datetime import datetime, time
from html import unescape

import polars as pl
import pytest

from claimsift.queries.case_queue import CaseFilter, list_cases
from claimsift.queries.entity_detail import get_ranking_page
from claimsift.queries.entity_ranking import rank_entities
from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.store import cases
from claimsift.workspace.export import iter_record_tables
from claimsift.workspace.scan import ScanOptions, scan_files
from tests.databases import sqlite_only
from tests.server.pages.test_browse import extract_text, parse_row_ids


def read_export(site, url="/export/cases.csv"):
    return pl.read_csv(io.BytesIO(site.get(url).content), infer_schema=False)


def get_exported_review(site, record_id):
    return read_export(site).filter(ClaimID=record_id).select("verdict", "note").row(0)


def parse_tab_counts(html):
    tabs = re.search(r'aria-label="Verdicts">.*?</nav>', html, re.S)[0]
    return {
        name.lower(): int(n) for name, n in re.findall(r'>(\w+) <span class="count">(\d+)', tabs)
    }


def test_search_follows_reasons_that_verdicts_replace(site):
    site.get("/")
    match_counts = set()
    for verdict in ("anomalous", "normal"):
        for record_id in ("DEAR0", "DEAR1", "DEAR2"):
            site.submit_verdict(record_id, verdict)
        exported = read_export(site)
        expected = exported.filter(pl.col("reasons").str.contains("(?i)confirmed"))["ClaimID"]
        html = site.get("/?state=all&search=Confirmed").text
        assert parse_row_ids(html) == expected.to_list()
        restarted = ReadModelCache(site.reader).get_snapshot()
        filters = CaseFilter("all", search="Confirmed")
        assert len(list_cases(site.reader, restarted, filters, slice(0, 1)).matches) == len(
            expected
        )
        match_counts.add(len(expected))
    assert len(match_counts) == 2


def test_date_filter_keeps_the_last_second_in_its_own_day(empty_site, claims, tmp_path):
    late = claims.with_columns(pl.col("Start", "End").cast(pl.Date).dt.combine(time(23, 59, 59)))
    late.write_csv(tmp_path / "late.csv")
    empty_site.run_on_writer(scan_files, ScanOptions([tmp_path / "late.csv"], "analyst"))
    assert late.filter(ClaimID="DEAR1")["Start"][0] == datetime(2024, 7, 10, 23, 59, 59)
    html = empty_site.get("/?search=dear&since=2024-07-10&until=2024-07-10").text
    assert parse_row_ids(html) == ["DEAR1"]


def test_signal_filter_matches_every_reason_of_a_case(site):
    with site.reader.database.begin_read() as connection:
        stored = cases.find_cases(connection)
    families = [{r.family for r in reasons} for reasons in cases.decode_case_reasons(stored)]
    assert max(map(len, families)) > 1
    for family in set().union(*families) - {"selection"}:
        expected = stored["id"].filter([family in names for names in families]).to_list()
        assert parse_row_ids(site.get(f"/?kind={family}").text) == expected


def test_tab_counts_follow_the_filters(site):
    site.submit_verdict("COPY", "normal")
    site.submit_verdict("DEAR0", "unsure")
    expected = {"open": 5, "anomalous": 0, "normal": 0, "unsure": 1, "all": 6}
    assert parse_tab_counts(site.get("/?search=dear").text) == expected
    counts = site.reader.get_status()["cases"]
    assert parse_tab_counts(site.get("/").text) == counts | {"all": sum(counts.values())}


def test_ranking_page_has_the_reasons_of_the_command(site):
    for record_id in site.reader.get_cases(limit=12)["id"][::2]:
        site.submit_verdict(record_id, "anomalous")
    # A GET waits for the re-ranking, which must not run between the two reads below.
    site.get("/")
    read_model = ReadModelCache(site.reader).get_snapshot()
    entries, _ = get_ranking_page(site.reader, read_model, "Provider", slice(0, 20))
    assert entries == rank_entities(site.reader, "Provider").to_dicts()


@sqlite_only
def test_links_to_cases_keep_the_filters(site):
    form = {"number": site.get_record_number("DEAR0"), "seen": 0, "then": "next"}
    saved = site.post("/verdicts?least=7000", "ben", verdict="normal", **form)
    conflict = site.post("/verdicts?least=7000", verdict="anomalous", **form)
    assert conflict.status_code == 409
    assert "Saved:" in saved.text
    for response in (saved, conflict, site.get("/?least=7000&search=COPY")):
        links = re.findall(r'href="(/cases/[^"]*)"', unescape(response.text))
        assert links
        assert [link for link in links if "least=7000" not in link] == []


@pytest.mark.parametrize(("verdict", "expected"), [("normal", "normal"), ("withdraw", None)])
def test_note_outlasts_a_verdict_without_one(site, verdict, expected):
    site.submit_verdict("COPY", "anomalous", note="sent twice")
    site.submit_verdict("COPY", verdict, user="ben")
    assert get_exported_review(site, "COPY") == (expected, "sent twice")
    records = pl.concat(iter_record_tables(site.reader))
    assert records.filter(ClaimID="COPY")["note"].to_list() == ["sent twice"]
    assert "sent twice" in extract_text(site.get(f"/?state={expected or 'open'}&search=copy").text)


def test_undo_keeps_the_note_and_returns_it_to_the_form(site):
    saved = site.submit_verdict("COPY", "anomalous", note="sent twice")
    undone = site.post("/undo", event=saved.url.params["done"])
    assert 'name="note" value="sent twice"' in undone.text
    assert get_exported_review(site, "COPY") == (None, "sent twice")


def test_skip_stores_the_note_and_keeps_the_verdict(site):
    site.submit_verdict("DEAR0", "unsure", user="ben")
    for record_id, verdict in [("COPY", None), ("DEAR0", "unsure")]:
        site.post("/next", skip=site.get_record_number(record_id), note="ask the clinic")
        assert get_exported_review(site, record_id) == (verdict, "ask the clinic")
    assert "noted by ana" in extract_text(site.get_case_html("COPY"))
    assert site.submit_verdict("COPY", "normal", user="ben", seen=0).status_code == 200


def test_correction_inherits_the_note(create_site, database_url, claims, claims_file, tmp_path):
    site = create_site(tmp_path / "workspace", database_url)
    site.run_on_writer(scan_files, ScanOptions([claims_file], "analyst"))
    site.submit_verdict("DEAR0", "unsure", note="ask the clinic")
    site.submit_verdict("DEAR0", "anomalous")
    corrected = claims.filter(ClaimID="DEAR0").with_columns(Paid=8000.0)
    site.run_on_writer(lambda workspace: workspace.add_records(corrected, "api"))
    assert get_exported_review(site, "DEAR0") == ("anomalous", "ask the clinic")
    assert "ask the clinic" in site.get("/?state=anomalous&search=dear").text


@pytest.mark.parametrize(
    ("page_query", "api_query"),
    [
        ("state=all&order=amount", "verdict=any&order=amount"),
        ("search=median&least=300", "search=median&min_amount=300"),
        ("kind=duplicate&state=unsure", "signal=duplicate&verdict=unsure"),
        ("column=Provider&value=P7&since=2024-07-10", "column=Provider&value=P7&since=2024-07-10"),
    ],
)
def test_page_api_and_export_list_the_same_cases(site, claims, page_query, api_query):
    reversal = claims.filter(ClaimID="DEAR5").with_columns(ClaimID=pl.lit("BACK"), Paid=-9000.0)
    site.run_on_writer(lambda workspace: workspace.add_records(reversal, "api"))
    for record_id in ("COPY", "BACK"):
        site.submit_verdict(record_id, "unsure", note="ask the clinic")
    html, response = site.get(f"/?{page_query}").text, site.get(f"/v1/cases?{api_query}")
    ids = [case["id"] for case in response.json()]
    assert parse_row_ids(html) == ids != []
    assert int(response.headers["X-Total-Count"]) == len(ids)
    export_url = unescape(re.search(r'href="(/export/[^"]*)"', html)[1])
    exported = read_export(site, export_url.replace(".xlsx", ".csv")).select("ClaimID", "note")
    assert exported.rows() == [(case["id"], case["note"]) for case in response.json()]
