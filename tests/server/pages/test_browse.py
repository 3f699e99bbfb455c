import re
from html import unescape

import numpy as np
import polars as pl
import pytest

from claimsift.queries.entity_ranking import rank_entities
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.removal.retention import set_retention_days
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.submitted_files import revert_file
from tests.claim_factory import PRICES, make_claim
from tests.databases import sqlite_only

OVERPRICING_FINDING_ID = "finding-1"
OVERPRICED_IDS = [f"DEAR{n}" for n in range(6)]


def make_json_claim(name, **overrides):
    return make_claim(name, **overrides) | {"Start": "2024-07-20", "End": "2024-07-20"}


def parse_row_ids(html):
    return re.findall(r"data-opens-row>([^<]*)<", html)


def extract_text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def extract_section(html, name):
    return re.search(rf'<section[^>]* id="{name}">.*?</section>', html, re.S)[0]


def crawl_site(site, max_per_pattern=3):
    """Follow links from the queue, up to `max_per_pattern` per URL pattern; return HTML by URL."""
    pages, pending_urls, visited_patterns = {}, ["/"], []
    while pending_urls:
        url = pending_urls.pop(0)
        pattern = re.sub(r"\d+|=[^&]*", "", url)
        if url not in pages and visited_patterns.count(pattern) < max_per_pattern:
            visited_patterns.append(pattern)
            response = site.get(url)
            assert response.status_code == 200, url
            pages[url] = response.text
            links = map(unescape, re.findall(r'<a [^>]*href="(/[^"]*)"', response.text))
            links = (re.sub(r"^(/cases/\d+)\?.*", r"\1", link) for link in links)
            pending_urls += [link for link in links if "?" not in link or "?" not in url]
            pending_urls = [link for link in pending_urls if not link.startswith("/export")]
    return pages


def test_queue_is_sorted_by_score(site):
    line_ids = site.reader.get_cases(limit=39)["id"].to_list()
    assert parse_row_ids(site.get("/").text) == [OVERPRICING_FINDING_ID, *line_ids]


@sqlite_only
def test_queue_can_be_sorted_by_amount(site):
    expected = [OVERPRICING_FINDING_ID, *OVERPRICED_IDS[::-1]]
    assert parse_row_ids(site.get("/?order=amount").text)[:7] == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("search=dear", OVERPRICED_IDS),
        ("search=MEDIAN+dear3", ["DEAR3"]),
        ("search=m4&least=5000", ["DEAR4"]),
        ("search=dear&min_amount=7003", OVERPRICED_IDS),
        ("search=.*", []),
        ("least=7003", [*OVERPRICED_IDS[3:], OVERPRICING_FINDING_ID]),
        (
            "least=5000&since=2024-07-10&until=2024-07-11",
            [*OVERPRICED_IDS[1:3], OVERPRICING_FINDING_ID],
        ),
        ("column=Provider&value=p7&least=6000&kind=high+for+peers", OVERPRICED_IDS),
        ("kind=duplicate&search=copy", ["COPY"]),
        ("kind=duplicate&search=dear", []),
        ("state=normal&least=&since=", []),
    ],
)
def test_filters_select_matching_cases(site, query, expected):
    assert sorted(parse_row_ids(site.get(f"/?{query}").text)) == expected


def test_search_by_id_links_to_unflagged_record(site):
    unflagged_id = next(
        f"C{n:07}" for n in range(99) if f"C{n:07}" not in site.reader.get_cases()["id"]
    )
    query, number = f"?search={unflagged_id}", site.get_record_number(unflagged_id)
    assert f'"/cases/{number}{query}">record {unflagged_id}' in site.get(f"/{query}").text
    assert "Not flagged" in site.get_case_html(unflagged_id)


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("/?since=soon", 422, "The filter since is wrong"),
        ("/?least=much", 422, "The filter least is wrong"),
        ("/?page=0", 422, "page"),
        ("/ranking?column=Paid", 422, "Paid is not one of"),
        ("/entity?column=Provider&value=P999", 404, "No stored record has"),
        (f"/cases/{10**30}", 404, "No such record"),
        ("/groups/999", 404, "no such group"),
        ("/nothing", 404, "no page at this address"),
    ],
)
@sqlite_only
def test_invalid_url_returns_error_page_with_message(site, url, status, message):
    response = site.get(url)
    assert (response.status_code, message in extract_text(response.text)) == (status, True)


def test_duplicate_is_compared_with_its_original(site):
    record = extract_section(site.get_case_html("COPY"), "record")
    assert "C0001400" in record
    assert re.findall(r'differs">\s*<th scope="row">(\w+)', record) == ["ClaimID"]


@sqlite_only
def test_peer_histogram_shows_rank_and_median(site, claims):
    peers = claims.filter(Procedure="99203")
    chart = extract_text(extract_section(site.get_case_html("DEAR5"), "peers"))
    assert f"Higher than all {len(peers) - 1} peers with Procedure 99203" in chart
    median = float(re.search(r"median ([\d.]+)", chart)[1])
    assert median == pytest.approx(PRICES["99203"], rel=0.1)


def test_similar_cases_have_similar_signals(site):
    assert (
        sorted(parse_row_ids(extract_section(site.get_case_html("DEAR0"), "similar"))[:5])
        == OVERPRICED_IDS[1:]
    )


def test_case_shows_member_and_provider_timelines(site, claims):
    html = extract_text(site.get_case_html("DEAR1"))
    assert f"Member M1 {len(claims.filter(Member='M1'))} record" in html
    assert f"Provider P7 {len(claims.filter(Provider='P7'))} records" in html


def test_case_lists_signal_reasons_then_only_latest_learned_reason(site):
    for record_id in OVERPRICED_IDS[:3]:
        site.submit_verdict(record_id, "anomalous")
    site.post(
        "/v1/records", user="submit", json=[make_json_claim("LATER", Provider="P7", Paid=7000.0)]
    )
    for record_id in OVERPRICED_IDS[3:]:
        site.submit_verdict(record_id, "anomalous")
    reasons = re.search(r'class="reasons">(.*?)</ol>', site.get_case_html("LATER"))[1].split(
        "</li>"
    )[:-1]
    assert "the estimated median" in reasons[0]
    assert [reason for reason in reasons if "confirmed" in reason] == reasons[-1:]


def test_ranking_matches_rank_entities_after_verdicts(site):
    assert parse_row_ids(site.get("/ranking?column=Provider").text)[0] == "P7"
    site.submit_verdict(
        "DEAR0",
        "normal",
        number=[site.get_record_number(record_id) for record_id in OVERPRICED_IDS],
    )
    for finding_id in rank_entities(site.reader, "Provider", 1)["finding_ids"][0]:
        site.post("/v1/verdicts", json=[{"id": finding_id, "verdict": "normal"}])
    ranked_values = parse_row_ids(site.get("/ranking?column=Provider").text)
    assert ranked_values == rank_entities(site.reader, "Provider", 40)["value"].to_list()
    assert ranked_values[0] != "P7"


def test_health_counts_each_case_once_with_its_latest_verdict(site):
    for record_id, verdict in zip("01223", ["anomalous"] * 3 + ["normal", "unsure"], strict=True):
        site.submit_verdict(f"DEAR{record_id}", verdict)
    html = extract_text(site.get("/health").text)
    assert "Finds per review 66.7% 2 of 3" in html
    assert "2 of 3 anomalous" in html
    assert re.search(r"High for its peers \d+ 3 67%", html)


def test_audit_trail_shows_actor_verdict_and_previous_verdict(site):
    site.submit_verdict("COPY", "anomalous", note="sent twice")
    site.submit_verdict("COPY", "normal", user="ben")
    audit_text = extract_text(site.get("/audit", "admin").text)
    assert re.search(
        r"ben COPY normal was anomalous 2 .* ana COPY anomalous sent twice 1 ", audit_text
    )
    assert "sent twice" not in site.get("/audit?actor=ben", "admin").text


def test_audit_trail_shows_who_sent_each_file_and_took_each_export(site):
    site.get("/export/cases.csv", user="ben")
    audit_text = extract_text(site.get("/audit", "admin").text)
    assert re.search(
        r"ben Exported the cases \d+ .* analyst Sent file 1, claims.csv 1,507", audit_text
    )
    assert "claims.csv" not in site.get("/audit?actor=ben", "admin").text
    first_page = site.get("/v1/audit/transfers?limit=1", "admin")
    [file], [export] = first_page.json(), site.get(first_page.links["next"]["url"], "admin").json()
    assert (file["kind"], file["actor"], file["submission"]) == ("file", "analyst", 1)
    assert (export["kind"], export["actor"]) == ("export", "ben")


def test_pages_show_the_restored_case_after_a_revert(site, claims):
    site.submit_verdict("DEAR1", "anomalous", note="upcoded")
    wrong_csv = claims.filter(ClaimID="DEAR1").with_columns(Paid=12.5).write_csv()
    site.post("/upload", "admin", files={"file": ("wrong.csv", wrong_csv)})
    site.post("/upload/scan", "admin")
    assert "12.50" in site.get_case_html("DEAR1")
    site.run_on_writer(revert_file, 2, "admin")
    case_html = site.get_case_html("DEAR1")
    assert "upcoded" in case_html
    assert "12.50" not in case_html
    expected = r"admin Reverted file 2, which removed 1 record .* admin Sent file 2, wrong.csv"
    assert re.search(expected, extract_text(site.get("/audit", "admin").text))


def test_audit_trail_lists_other_events_and_omits_erased_ids(site):
    site.submit_verdict("DEAR1", "normal")
    site.run_on_writer(lambda workspace: workspace.set_budget(0.05, "admin"))
    site.run_on_writer(set_retention_days, 30, "admin")
    erased = site.run_on_writer(erase_records, "Member", ["M1"], "admin")
    audit_text = extract_text(site.get("/audit", "admin").text)
    expected = f"Erased {erased.record_count} .* kept for 30 days .* Budget set to 5% .* First fit"
    assert re.search(expected, audit_text)
    assert "DEAR1" not in audit_text
    assert site.get("/entity?column=Member&value=M1").status_code == 404


def test_verdict_on_replaced_version_is_rejected(site):
    replaced_number = site.get_record_number("DEAR0")
    site.post("/v1/records?accept_corrections=true", "submit", json=[make_json_claim("DEAR0")])
    assert "A correction has replaced this version" in site.get(f"/cases/{replaced_number}").text
    assert "corrected" in site.submit_verdict("DEAR0", "normal", number=replaced_number).text
    assert site.get_verdicts() == {}


TABLE_SHAPES = {
    "no id": lambda claims: claims.drop("ClaimID"),
    "no time": lambda claims: claims.drop("Start", "End"),
    "no entity": lambda claims: claims.drop("Member", "Provider"),
    "no amount": lambda claims: claims.drop("Paid"),
    "codes only": lambda claims: claims["Procedure", "Dx1", "Sex"],
    "numbers only": lambda _: pl.DataFrame(np.random.default_rng(0).standard_t(2, (900, 4))),
    "Chinese": lambda claims: claims.rename(
        {"ClaimID": "单据号", "Member": "参保人", "Provider": "医院", "Paid": "报销金额"}
    ),
    "missing and extreme values": lambda claims: claims.with_columns(
        pl.when(pl.int_range(pl.len()) % 3 > 0).then(pl.col("Start", "Member", "Procedure")),
        Paid=claims["Paid"].clone().scatter([4, 5, 6, 7], [1e300, float("inf"), -1e9, None]),
    ),
    "three records": lambda claims: claims.tail(3),
}


@pytest.mark.parametrize("shape", TABLE_SHAPES)
@sqlite_only
def test_every_page_renders_for_any_table_shape(empty_site, claims, tmp_path, shape):
    TABLE_SHAPES[shape](claims).write_csv(tmp_path / "table.csv")
    empty_site.run_on_writer(scan_files, ScanOptions([tmp_path / "table.csv"], "analyst"))
    empty_site.post("/verdicts", number=[0, 1], verdict="anomalous", seen=0, then="/")
    pages = crawl_site(empty_site, 2) | {"/audit": empty_site.get("/audit", "admin").text}
    assert len(empty_site.get_verdicts()) == 2
    assert {"/health", "/files"} <= set(pages)
    assert any(url.startswith("/cases/") for url in pages)
    assert not [url for url, html in pages.items() if re.search(r"\bnan\b|>None<", html)]


@sqlite_only
def test_duplicate_is_matched_without_id_column(empty_site, claims, tmp_path):
    claims.drop("ClaimID").write_csv(tmp_path / "table.csv")
    empty_site.run_on_writer(scan_files, ScanOptions([tmp_path / "table.csv"], "analyst"))
    record = extract_section(
        empty_site.get_case_html(parse_row_ids(empty_site.get("/?kind=duplicate").text)[0]),
        "record",
    )
    assert claims["Member"][1400] in record
    assert "Side by side" in record
    assert '<tr class=" differs">' not in record


def test_every_page_renders_on_postgresql(create_site, postgres_url, claims_file, tmp_path):
    site = create_site(tmp_path / "workspace", postgres_url)
    site.run_on_writer(scan_files, ScanOptions([claims_file], "analyst"))
    site.submit_verdict("COPY", "anomalous")
    assert "/health" in crawl_site(site, 1)
    assert sorted(parse_row_ids(site.get("/?search=dear").text)) == OVERPRICED_IDS
