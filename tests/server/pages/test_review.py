import re

import numpy as np
import polars as pl

from claimsift.server.pages.case_leases import LEASE_SECONDS, CaseLeases
from claimsift.workspace.scan import ScanOptions, scan_files
from tests.databases import sqlite_only


def lease_next_case(site, user, query="", **form):
    return int(site.post(f"/next{query}", user, **form).url.path.rpartition("/")[2])


def undo_verdict(site, response, user="ana"):
    return site.post("/undo", user, event=response.url.params["done"])


def test_two_reviewers_lease_different_cases(site):
    top_numbers = list(map(site.get_record_number, ["DEAR5", "DEAR4"]))
    query = "?search=DEAR&order=amount"
    assert [lease_next_case(site, name, query) for name in ("ana", "ben", "ana")] == [
        *top_numbers,
        top_numbers[0],
    ]
    assert "with ana" in site.get(f"/{query}", user="ben").text


@sqlite_only
def test_skipped_case_is_offered_last(site):
    first = lease_next_case(site, "ana", "?search=DEAR&least=7004")
    second = lease_next_case(site, "ana", "?search=DEAR&least=7004", skip=first)
    assert {first, second} == {site.get_record_number("DEAR4"), site.get_record_number("DEAR5")}
    assert lease_next_case(site, "ana", "?search=DEAR&least=7004", skip=second) == first


def test_lease_expires_unless_renewed(tmp_path):
    now = 0
    leases = CaseLeases(tmp_path / "leases.json", lambda: now)
    leases.acquire_lease("ana", 1)
    leases.acquire_lease("ben", 2)
    now = LEASE_SECONDS - 1
    leases.acquire_lease("ben", 2)
    leases.acquire_lease("cat", 1)
    now = LEASE_SECONDS + 1
    assert leases.get_holders() == {2: "ben"}
    assert CaseLeases(tmp_path / "leases.json", lambda: now).get_holders() == {2: "ben"}


@sqlite_only
def test_last_verdict_of_filtered_queue_redirects_to_that_queue(site):
    form = {
        "number": site.get_record_number("COPY"),
        "verdict": "normal",
        "seen": 1,
        "then": "next",
    }
    response = site.post("/verdicts?search=copy", **form)
    assert (response.url.path, response.url.params["search"]) == ("/", "copy")


def test_stale_verdict_does_not_overwrite_other_reviewers_verdict(site):
    seen = re.search(r'name="seen" value="(\d+)"', site.get_case_html("COPY"))[1]
    site.submit_verdict("COPY", "anomalous", user="ben", seen=seen)
    rejected = site.submit_verdict("COPY", "normal", seen=seen, note="a resubmission")
    assert re.search("ben gave a verdict on COPY.*Your note was: a resubmission", rejected.text)
    assert site.get_verdicts() == {"COPY": "anomalous"}


def test_undo_restores_previous_verdict_and_note(site):
    site.submit_verdict("COPY", "unsure", user="ben", note="ask the clinic")
    undo_verdict(
        site,
        site.submit_verdict(
            "COPY",
            "normal",
            number=[site.get_record_number("COPY"), site.get_record_number("DEAR0")],
        ),
    )
    assert site.get_verdicts() == {"COPY": "unsure"}
    assert (
        site.reader.get_verdict_history(site.get_record_number("COPY"))[-1]["note"]
        == "ask the clinic"
    )


def test_undo_is_limited_to_own_latest_verdict(site):
    ana_response = site.submit_verdict("COPY", "anomalous")
    assert undo_verdict(site, ana_response, user="ben").status_code == 409
    site.submit_verdict("COPY", "normal", user="ben")
    assert undo_verdict(site, ana_response).status_code == 409
    assert site.get_verdicts() == {"COPY": "normal"}


def test_withdrawn_verdict_reopens_case(site):
    site.submit_verdict("COPY", "normal")
    assert 'class="state open"' in site.submit_verdict("COPY", "withdraw").text
    assert site.get_verdicts() == {}


@sqlite_only
def test_verdict_without_selected_case_is_rejected(site):
    assert "Tick at least one" in site.submit_verdict("COPY", "normal", number=[]).text


def test_group_verdict_includes_records_on_other_pages(empty_site, tmp_path):
    rng = np.random.default_rng(0)
    values = np.vstack([rng.normal(size=(8000, 3)), rng.normal(12, 0.1, size=(230, 3))])
    pl.DataFrame(rng.permutation(values)).write_csv(tmp_path / "table.csv")
    empty_site.run_on_writer(scan_files, ScanOptions([tmp_path / "table.csv"], "analyst"))
    page = empty_site.get("/groups/1").text
    assert "All 230 undecided records" in page
    checked_numbers = re.findall(r'name="number" value="(\d+)"[^>]* checked', page)
    unlisted = re.search(r'name="unlisted" value="([\d ]+)"', page)[1]
    form = {"number": checked_numbers, "unlisted": unlisted, "seen": 1, "then": "/groups"}
    assert "230 records" in empty_site.post("/verdicts", verdict="anomalous", **form).text
    reviewed_records = empty_site.reader.get_records(
        empty_site.reader.find_numbers(list(empty_site.get_verdicts()))
    )
    assert (len(reviewed_records), reviewed_records.to_numpy().min() > 10) == (230, True)
