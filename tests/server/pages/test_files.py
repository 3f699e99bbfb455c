import io
import re
from html import unescape

import polars as pl
import pytest

from tests.claim_factory import make_claim
from tests.databases import sqlite_only


def upload_file(site, content, name="claims.csv", user="admin", **extra_files):
    content = content.write_csv() if isinstance(content, pl.DataFrame) else content
    return site.post("/upload", user, files={"file": (name, content), **extra_files})


def parse_selected_roles(response):
    matches = re.findall(r'Role of ([^"]*)".*?value="(\w+)" selected', response.text, re.S)
    return dict(matches)


def confirm_upload(site, response, budget="", **role_overrides):
    roles = list((parse_selected_roles(response) | role_overrides).values())
    return site.post("/upload/scan", "admin", role=roles, budget=budget)


def parse_error_message(response):
    return unescape(re.search(r'problem" role="alert">([^<]*)', response.text)[1])


def list_uploaded_files(site):
    return [path.name for path in site.reader.directory.uploads_path.rglob("*") if path.is_file()]


def test_empty_workspace_redirects_to_upload_page(empty_site):
    for url in ("/", "/health", "/cases/0"):
        assert "Start with a file of claims" in empty_site.get(url).text


def test_upload_produces_same_cases_as_scan(empty_site, create_site, scanned_directory, claims):
    response = confirm_upload(empty_site, upload_file(empty_site, claims))
    assert "1,507 new records" in response.text
    assert empty_site.reader.get_cases().equals(create_site(scanned_directory).reader.get_cases())
    assert list_uploaded_files(empty_site) == []


@sqlite_only
def test_upload_applies_budget_and_join_file(empty_site, claims):
    members = claims.select("Member", "Sex").unique("Member").write_csv()
    response = upload_file(empty_site, claims.drop("Sex"), join=("members.csv", members))
    assert "Sex" in parse_selected_roles(response)
    confirm_upload(empty_site, response, budget="5")
    assert empty_site.reader.get_roles().joined_columns == ["Sex"]
    assert empty_site.reader.get_status()["budget"] == 0.05


@sqlite_only
def test_nothing_is_stored_until_roles_are_valid(empty_site, claims):
    rejected = confirm_upload(
        empty_site, upload_file(empty_site, claims), End="time", Dx3="ignored"
    )
    assert "Only one column can be the time" in parse_error_message(rejected)
    assert parse_selected_roles(rejected)["Dx3"] == "ignored"
    assert empty_site.run_on_writer(lambda workspace: workspace.roles) is None
    assert "is scanned" in confirm_upload(empty_site, rejected, End="date").text


def test_failed_scan_can_be_retried(empty_site, claims):
    response = upload_file(empty_site, claims["ClaimID", "Paid"])
    failed = confirm_upload(empty_site, response, Paid="ignored")
    assert "nothing to score" in parse_error_message(failed)
    assert "is scanned" in confirm_upload(empty_site, failed, Paid="amount").text


@sqlite_only
def test_ambiguous_dates_are_resolved_by_read_option(empty_site, claims):
    ambiguous_claims = claims.drop("End").filter(pl.col("Start").dt.day() <= 12)
    response = upload_file(
        empty_site, ambiguous_claims.with_columns(pl.col("Start").dt.strftime("%d/%m/%Y"))
    )
    assert re.match(r"claims\.csv.*the Dates setting", parse_error_message(response))
    confirm_upload(empty_site, empty_site.post("/upload/read", "admin", dates="day-first"))
    assert empty_site.reader.get_roles().formats["Start"] == "day-first"


@sqlite_only
def test_file_in_cents_is_scanned_once_its_unit_is_entered(site, claims):
    later = claims.head(50).with_columns(
        ClaimID="L" + pl.col("ClaimID"), Paid=(pl.col("Paid") * 100).round()
    )
    refusal = confirm_upload(site, upload_file(site, later))
    assert "enter Paid=cents under Read as" in parse_error_message(refusal)
    preview = site.post("/upload/read", "admin", column_formats="Paid=cents")
    assert "50 new records" in confirm_upload(site, preview).text


def test_repeated_upload_keeps_roles_and_changes_nothing(site, claims):
    response = upload_file(site, claims)
    assert parse_selected_roles(response) == {}
    assert "nothing has changed" in confirm_upload(site, response).text


@pytest.mark.parametrize("content", [b"", b"a,b\n", bytes(range(256)) * 9])
@sqlite_only
def test_unreadable_file_is_reported_and_can_be_discarded(empty_site, content):
    assert parse_error_message(upload_file(empty_site, content)).startswith("claims.csv")
    assert "This file cannot be read" in empty_site.post("/upload/scan", "admin").text
    assert "Start with a file" in empty_site.post("/upload/discard", "admin").text
    assert list_uploaded_files(empty_site) == []


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [("../../理赔 <1>.csv", "理赔 _1_.csv"), ("..", "records"), ("理" * 300, "理" * 60)],
)
@sqlite_only
def test_file_name_cannot_escape_upload_directory(empty_site, claims, name, expected_name):
    upload_file(empty_site, claims.head(50), name)
    assert list_uploaded_files(empty_site) == [expected_name]


@sqlite_only
def test_upload_requires_admin_role(site, claims):
    assert upload_file(site, claims, user="ana").status_code == 403
    assert "needs an admin" in site.get("/files").text


@pytest.mark.parametrize(
    ("suffix", "read_table"),
    [("csv", pl.read_csv), ("xlsx", pl.read_excel), ("parquet", pl.read_parquet)],
)
def test_export_contains_every_case_with_its_verdict(site, suffix, read_table):
    site.submit_verdict("COPY", "anomalous", note="sent twice")
    table = read_table(io.BytesIO(site.get(f"/export/cases.{suffix}").content))
    listed_cases = site.get("/v1/cases?verdict=any&limit=1000").json()
    assert sorted(table["ClaimID"]) == sorted(case["id"] for case in listed_cases)
    assert table.filter(ClaimID="COPY")["verdict", "note"].row(0) == ("anomalous", "sent twice")


@pytest.mark.parametrize(
    ("form", "expected_text"),
    [({"source": "south"}, "50 new records"), ({"accept_corrections": "on"}, "50 corrections")],
)
def test_id_conflict_offers_a_source_or_replacement(site, claims, form, expected_text):
    unrelated = claims.head(50).with_columns(Member="S" + pl.col("Member"))
    conflict = confirm_upload(site, upload_file(site, unrelated))
    assert parse_error_message(conflict).startswith("claims.csv: 50 rows have the same 'ClaimID'")
    assert all(f'name="{name}"' in conflict.text for name in form)
    assert expected_text in site.post("/upload/scan", "admin", **form).text


@sqlite_only
def test_provider_as_the_id_must_be_confirmed(empty_site, claims):
    preview = upload_file(empty_site, claims)
    conflict = confirm_upload(empty_site, preview, ClaimID="ignored", Provider="id")
    assert "check that 'Provider' is the right one" in parse_error_message(conflict)
    assert empty_site.run_on_writer(lambda workspace: workspace.roles) is None


def test_verdict_on_a_further_line_applies_to_that_line(site):
    lines = [make_claim("X1"), make_claim("X1", Procedure="99207", Paid=9e6)]
    site.run_on_writer(lambda workspace: workspace.add_records(lines, "api"))
    site.submit_verdict("X1#2", "anomalous")
    assert site.get_verdicts() == {"X1#2": "anomalous"}
