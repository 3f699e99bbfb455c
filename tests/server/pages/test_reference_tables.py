"""Reference tables from upload to output: their hits, and the descriptions beside codes."""

import json

import polars as pl

from claimsift.io.input_file import ReadOptions
from claimsift.io.reference_files import read_reference_file
from claimsift.schema.reference_kinds import ReferenceKind
from claimsift.workspace.export import iter_record_tables
from claimsift.workspace.reference_tables import add_reference_tables, list_missing_field_notes
from claimsift.workspace.writer import WorkspaceWriter
from tests.backfill.harness import BackfillHarness, get_reasons
from tests.claim_factory import make_claim, make_claims
from tests.io.reference_samples import build_leie, build_mue, build_ptp, build_zip

PAIRS = build_ptp("99201 77777 20240101 * 0")
DESCRIPTIONS = b"code,description\n99201,<b>Visit</b> {0}\n77777,Extra\n99203,Long visit\n"
PAIR_TEXT = "Procedure 77777 (Extra) is not payable with 99201 (<b>Visit</b> {0}) on FIRST"
LINES = [
    make_claim("FIRST", Procedure="99201"),
    make_claim("SECOND", Procedure="77777"),
    make_claim("COSTLY", Member="M3", Procedure="99203", Paid=90_000.0),
]


def upload_table(site, kind, data, url="/tables", **fields):
    return site.post(url, "admin", files={"file": ("table.zip", data)}, kind=kind, **fields)


def test_uploaded_tables_apply_to_stored_lines_until_removed(site):
    assert "Loaded 3 rows" in upload_table(site, "code-descriptions", DESCRIPTIONS).text
    replies = site.post_records(json.dumps(LINES, default=str)).json()
    assert "Procedure 99203 (Long visit)" in " ".join(replies[2]["reasons"])
    [table] = upload_table(site, "ptp", build_zip({"a.txt": PAIRS}), "/v1/reference-tables").json()
    assert (table["name"], table["rows"], table["is_new"]) == ("table.zip", 1, True)
    assert "no modifiers field" in table["notes"][-1]
    assert "no modifiers field" in site.run_on_writer(list_missing_field_notes)[0]

    [version] = site.get("/v1/records/SECOND").json()["versions"]
    assert version["rule_hits"] == ["ptp"]
    assert version["reasons"][0].startswith(PAIR_TEXT)
    exported = pl.concat(iter_record_tables(site.reader))
    assert get_reasons(exported, "SECOND") == version["reasons"]
    assert get_reasons(exported, "COSTLY") == replies[2]["reasons"]
    html = site.get_case_html("SECOND")
    assert "&lt;b&gt;Visit" in html
    assert "<b>Visit" not in html
    assert 'class="description">Extra' in html

    assert "Procedure pairs" in site.post(f"/tables/{table['id']}/remove", "admin").text
    assert "rule_hits" not in site.get("/v1/records/SECOND").json()["versions"][0]
    assert "Removed reference table table.zip" in site.get("/audit", "admin").text


def test_invalid_upload_loads_nothing(empty_site):
    response = upload_table(empty_site, "mue", build_mue({"A": "x"}))
    assert response.status_code == 422
    assert "Nothing was loaded. table.zip, row 6" in response.text
    assert upload_table(empty_site, "mue", build_mue({"A": 1}), effective="x").status_code == 422
    assert empty_site.get("/v1/reference-tables", "admin").json() == []


def test_scan_and_backfill_describe_codes_with_tables_loaded_first(tmp_path, database_url):
    harness, tables = BackfillHarness(tmp_path), []
    files = {"ptp": PAIRS, "code-descriptions": DESCRIPTIONS}
    for kind, data in (files | {"exclusions": build_leie("0 20200101 0")}).items():
        (path := tmp_path / kind).write_bytes(data)
        tables.append(read_reference_file(ReferenceKind(kind), path, ReadOptions()))
    with WorkspaceWriter(harness.workspace_path, database_url) as workspace:
        add_reference_tables(workspace, tables, "ana")
    lines = pl.concat([make_claims(600), pl.DataFrame(LINES)])
    scanned = harness.scan_frame(lines)
    harness.write_input_files(lines)
    for output in (scanned, harness.run_backfill()):
        assert get_reasons(output, "SECOND")[0].startswith(PAIR_TEXT)
        assert "99203 (Long visit)" in " ".join(get_reasons(output, "COSTLY"))
