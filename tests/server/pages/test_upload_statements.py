"""The files page does what it shows, and reports what it did."""

import io
import re

import polars as pl
import pytest
from xlsxwriter import Workbook

from claimsift.server.pages.messages import rewrite_advice
from claimsift.workspace.scan import ScanOptions, scan_files
from tests.databases import sqlite_only
from tests.server.pages.conftest import parse_preview_id
from tests.server.pages.test_files import (
    confirm_upload,
    list_uploaded_files,
    parse_error_message,
    parse_selected_roles,
    upload_file,
)


def build_workbook(**sheets):
    with Workbook(buffer := io.BytesIO()) as workbook:
        for name, frame in sheets.items():
            frame.write_excel(workbook, name)
    return buffer.getvalue()


def export_with_verdicts(site, **verdicts):
    table = pl.read_csv(site.get("/export/cases.csv").content, infer_schema=False)
    return table.with_columns(
        verdict=pl.col("ClaimID").replace_strict(verdicts, default=pl.col("verdict"))
    )


@pytest.fixture
def members(claims):
    return claims.select("Member", "Sex").unique("Member", maintain_order=True)


@pytest.fixture
def joined_site(empty_site, claims, members, tmp_path):
    claims.head(300).drop("Sex").write_csv(tmp_path / "claims.csv")
    members.write_csv(tmp_path / "members.csv")
    options = ScanOptions([tmp_path / "claims.csv"], "ana", lookup_paths=[tmp_path / "members.csv"])
    empty_site.run_on_writer(scan_files, options)
    return empty_site


@sqlite_only
def test_outdated_page_does_not_act_on_a_later_upload(site, claims):
    outdated_id = parse_preview_id(upload_file(site, claims.head(5), "first.csv"))
    upload_file(site, claims.head(9), "second.csv")
    for url in ("/upload/scan", "/upload/read", "/upload/verdicts"):
        assert site.post(url, "admin", preview=outdated_id).status_code == 409
    current_id = parse_preview_id(site.post("/upload/discard", "admin", preview=outdated_id))
    assert list_uploaded_files(site) == ["second.csv"]
    site.post("/upload/read", "admin", dates="day-first")
    assert site.post("/upload/scan", "admin", preview=current_id).status_code == 409


def test_replaced_lookup_table_is_announced_and_reported(joined_site, claims, members):
    records = claims.head(300).drop("Sex")
    same = upload_file(joined_site, records, join=("members.csv", members.write_csv()))
    assert "nothing has changed" in confirm_upload(joined_site, same).text
    preview = upload_file(joined_site, records, join=("few.csv", members.head(50).write_csv()))
    old_table = f"the joined table members.csv ({len(members)} rows)"
    assert f"few.csv (50 rows) will replace {old_table}" in preview.text
    report = confirm_upload(joined_site, preview).text
    assert f"few.csv (50 rows) replaced {old_table}" in report
    assert "nothing has changed" not in report


def test_report_counts_only_the_cases_that_the_file_added(site, claims):
    open_count = int(site.get("/v1/cases").headers["X-Total-Count"])
    corrected = claims.with_columns(Paid=pl.col("Paid").replace(7000.0, 7100.0))
    report = confirm_upload(site, upload_file(site, corrected)).text
    assert f"The queue still has {open_count} open cases." in report
    added = claims.tail(1).with_columns(ClaimID=pl.lit("NEW"))
    report = confirm_upload(site, upload_file(site, added)).text
    assert f"went from {open_count} to {open_count + 1} open cases" in report


@sqlite_only
def test_reading_again_keeps_roles_and_budget(empty_site, claims):
    roles = parse_selected_roles(upload_file(empty_site, claims.head(200))) | {"Dx3": "ignored"}
    form = {"role": list(roles.values()), "budget": "7", "source": "south"}
    failed = empty_site.post("/upload/read", "admin", encoding="utf-32", **form)
    assert "This file cannot be read" in failed.text
    page = empty_site.post("/upload/read", "admin", encoding="")
    assert parse_selected_roles(page) == roles
    assert re.search(r'name="budget"[^>]* value="7"', page.text)
    assert 'value="south"' in page.text
    assert "read again" in empty_site.post("/upload/scan", "admin", decimal=",", **form).text
    assert empty_site.run_on_writer(lambda workspace: workspace.roles) is None


@sqlite_only
def test_each_workbook_has_its_own_sheet(empty_site, claims, members):
    records = build_workbook(January=claims.head(90).drop("Sex"), May=claims.head(60).drop("Sex"))
    lookup = build_workbook(All=members, Few=members.head(9).rename({"Sex": "Gender"}))
    preview = upload_file(empty_site, records, "claims.xlsx", join=("members.xlsx", lookup))
    for form, joined_column in (({"sheet": "May"}, "Sex"), ({"lookup_sheet": "Few"}, "Gender")):
        roles = list(parse_selected_roles(preview).values())
        preview = empty_site.post("/upload/read", "admin", role=roles, **form)
        assert "60 records" in preview.text
        assert joined_column in parse_selected_roles(preview)


def test_uploaded_export_gives_its_verdicts(site):
    export = export_with_verdicts(site, COPY="anomalous", DEAR1="normal")
    preview = upload_file(site, export.with_columns(note=pl.lit("查过")), "cases.csv")
    assert "Check the verdicts" in preview.text
    assert site.get_verdicts() == {}
    assert "Saved 2 verdicts" in site.post("/upload/verdicts", "admin").text
    assert site.get_verdicts() == {"COPY": "anomalous", "DEAR1": "normal"}
    assert "查过" in site.get_case_html("COPY")
    assert list_uploaded_files(site) == []


@pytest.mark.parametrize(
    ("form", "expected_verdict"), [({}, "normal"), ({"replace_conflicts": "on"}, "anomalous")]
)
def test_outdated_export_replaces_a_verdict_only_on_request(site, form, expected_verdict):
    site.submit_verdict("COPY", "anomalous")
    export = export_with_verdicts(site, DEAR1="unsure")
    site.submit_verdict("COPY", "normal", user="ben")
    assert 'id="conflict"' in upload_file(site, export).text
    site.post("/upload/verdicts", "admin", **form)
    assert site.get_verdicts() == {"COPY": expected_verdict, "DEAR1": "unsure"}


@sqlite_only
def test_invalid_verdict_is_reported_with_its_row(site):
    message = parse_error_message(upload_file(site, "ClaimID,verdict\nCOPY,perhaps\n", "v.csv"))
    assert message.startswith("v.csv: row 2, column 'verdict': 'perhaps' is not a verdict.")


def test_messages_have_no_server_paths_or_options(joined_site, claims, tmp_path):
    unmatched = claims.tail(60).drop("Sex").with_columns(Member="X" + pl.col("Member"))
    providers = claims.select("Provider", Region=pl.lit("north")).unique().write_csv()
    pages = [
        preview := upload_file(joined_site, unmatched),
        confirm_upload(joined_site, preview),
        upload_file(joined_site, unmatched, join=("providers.csv", providers)),
        joined_site.post("/upload/read", "admin", encoding="unknown"),
        upload_file(joined_site, bytes(range(256))),
        joined_site.get("/health"),
        joined_site.get("/refit", "admin"),
    ]
    assert "members.csv" in preview.text
    for page in pages:
        assert str(tmp_path) not in page.text
        assert not re.search(r"--[a-z]|claimsift (refit|train)", page.text)


def test_quoted_text_is_not_taken_for_advice():
    problem = "a.csv: the record's cell 'x --sheet. Run: claimsift y' is wrong."
    assert rewrite_advice(f"{problem} Name it with --id. Try again.") == f"{problem} Try again."
