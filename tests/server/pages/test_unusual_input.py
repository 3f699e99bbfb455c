"""No accepted field name or value makes the store unreadable."""

import json
import random
from functools import partial
from urllib.parse import quote

import polars as pl
import pytest

from claimsift.records.records import ID_SUFFIX_COLUMN
from claimsift.records.table_parsing import to_records
from claimsift.schema.column_names import MAX_NAME_CHARACTERS
from claimsift.schema.roles import Role, Roles
from claimsift.store import schema
from claimsift.store.arrow_codec import decode_frame, encode_frame
from claimsift.workspace.backups import create_backup, restore_backup
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.export import export_table
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim, make_claims

LONG_NAME = "".join(map(chr, random.Random(0).choices(range(0x20000, 0x2A000), k=500)))
NAMES = [
    *("^a$", "^a$_", "^($", "^.*$", "*", "", " ", "a\0b", "a\ud800", "a\nb", '"', "%s", "{0}"),
    *("score", "Score", "score_input", "flagged", "reasons", "priority", "verdict", "note", "id"),
    *("number", "record_number", "unread_cells", "received", "literal", "value", "Unnamed: 0"),
    *("ward", "Ward", "WARD", "=A1", "<r>&</r>", LONG_NAME, ID_SUFFIX_COLUMN, "record_id"),
]
VALUES = [
    *("", " ", "\0", "a\0b", "\ud800", "^a$", "*", "(", "\\", "'", "%s", "{0}", "<b>", "=1", "\n"),
    *("😀", LONG_NAME * 4, "0001-01-01", "9999-12-31", "1e999", None, True, -0.0, 5e-324, 1e308),
    *(-1e308, 2**63, 10**400, float("nan"), float("inf"), [], {}, [1, "a"], {"^a$": {"": None}}),
]
UNUSUAL_ROLES = dict.fromkeys(
    ["*", "^($_", "a\ufffdb", "value", "priority", LONG_NAME], Role.ENTITY
)


def make_row(claim_id, fields):
    return make_claim(claim_id, Start="2024-07-01", End="2024-07-01") | fields


def scan_rows(workspace, path, rows, **options):
    path.write_text("\n".join(map(json.dumps, rows)))
    scan_files(workspace, ScanOptions([path], "ann", path.with_suffix(".parquet"), **options))


def export_records(reader, path):
    export_table(reader, str(path), True, "ann")
    return pl.read_parquet(path)


def check_pages(site, record_ids):
    urls = [
        "/",
        "/?q=a",
        "/groups",
        "/health",
        "/v1/cases",
        "/export/cases.csv",
        "/export/cases.xlsx",
    ]
    for column in site.reader.get_status()["entity_columns"]:
        urls.append(f"/ranking?column={quote(column)}")
    for record_id in record_ids:
        urls += [f"/cases/{site.get_record_number(record_id)}", f"/v1/records/{record_id}"]
    for url in urls:
        assert site.get(url, "admin").status_code == 200, url


@pytest.mark.parametrize("has_unusual_roles", [False, True])
def test_store_is_readable_after_any_accepted_name_or_value(
    create_site, database_url, tmp_path, has_unusual_roles
):
    rng = random.Random(has_unusual_roles)
    history = json.loads(make_claims(150, days=150).write_json())
    if has_unusual_roles:
        for row in history:
            row |= {name: f"K{rng.randrange(5)}" for name in NAMES} | {"score": rng.random()}
    site = create_site(tmp_path / "workspace", database_url)
    scan_history = partial(scan_rows, role_overrides=UNUSUAL_ROLES if has_unusual_roles else {})
    site.run_on_writer(scan_history, tmp_path / "history.jsonl", history)

    # Each name with any value, then each value in an id, entity, code, date and amount.
    field_sets = [{name: rng.choice(VALUES)} for name in NAMES] + [{name: "K1"} for name in NAMES]
    for value in VALUES:
        field_sets += [{name: value} for name in ("ClaimID", "Provider", "Dx1", "Start", "Paid")]
    field_sets = rng.sample(field_sets, len(field_sets))
    posted_ids = []
    for index, fields in enumerate(field_sets):
        response = site.post_records(json.dumps([make_row(f"P{index}", fields)]))
        assert response.status_code in (200, 422), fields
        posted_ids += [response.json()[0]["id"]] if response.is_success else []
    assert len(posted_ids) > len(field_sets) / 2
    verdicts = [Verdict(record_id, "anomalous", "a\0b") for record_id in set(posted_ids)]
    site.run_on_writer(WorkspaceWriter.add_verdicts, sorted(verdicts), "ann")
    sampled_ids = rng.sample([text for text in posted_ids if text.startswith("P")], 3)
    check_pages(site, sampled_ids)

    rows = [
        make_row(f"S{index}", {"ClaimID": f"S{index}", **fields})
        for index, fields in enumerate(field_sets)
        if "ClaimID" not in fields
    ]
    site.run_on_writer(scan_rows, tmp_path / "later.jsonl", rows)
    site.run_on_writer(WorkspaceWriter.save_checkpoint)
    check_pages(site, sampled_ids)
    erased = site.run_on_writer(erase_records, "Member", [history[0]["Member"]], "ann")
    assert erased.record_count

    expected = export_records(site.reader, tmp_path / "before.parquet")
    assert len(expected) == len(history) + len(verdicts) + len(rows) - erased.record_count
    create_backup(site.reader, tmp_path / "backup.zip")
    restore_backup(tmp_path / "backup.zip", WorkspaceDirectory(tmp_path / "copy"), None)
    with WorkspaceWriter(tmp_path / "copy") as restored:
        assert export_records(restored.reader, tmp_path / "after.parquet").equals(expected)


@pytest.mark.parametrize("encoding", ["json", "arrow"])
def test_unescaped_name_in_a_stored_batch_is_readable(fitted, tmp_path, encoding):
    """Version 0.2.0 stored a field named `^a$` under that name."""
    table = schema.record_batches
    with WorkspaceWriter(fitted) as workspace:
        rows = [make_row("P1", {"extra": "x"})]
        workspace.add_records(rows if encoding == "json" else pl.DataFrame(rows), "ann")
        with workspace.begin_transaction() as connection:
            is_posted = table.c.first_number == 1500
            blob = connection.execute(table.select().where(is_posted)).one().records
            if encoding == "json":
                blob = blob.replace(b'"extra"', b'"^a$"')
            else:
                blob = encode_frame(decode_frame(blob).rename({"extra": "^a$"}))
            connection.execute(table.update().where(is_posted).values(records=blob))
    with WorkspaceWriter(fitted) as workspace:
        workspace.save_checkpoint()
        assert export_records(workspace.reader, tmp_path / "out.parquet")["^a$_"][-1] == "x"


def test_scored_column_named_unread_cells_is_not_overwritten():
    roles = Roles({"unread_cells": Role.NUMBER, "Paid": Role.AMOUNT})
    with pytest.warns(UserWarning, match="cannot be read"):
        records = to_records(pl.DataFrame({"unread_cells": [3.5], "Paid": ["bad"]}), roles)
    assert records.to_frame().rows() == [(3.5, None)]


def test_name_above_the_length_limit_is_rejected(site):
    body = json.dumps([make_row("P1", {"a" * (MAX_NAME_CHARACTERS + 1): 1})])
    response = site.post_records(body)
    assert (response.status_code, "limit of 500 characters" in response.text) == (422, True)
