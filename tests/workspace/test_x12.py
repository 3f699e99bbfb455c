"""X12 claims and payments that reach a workspace at different times."""

import zipfile
from dataclasses import replace
from datetime import date
from io import BytesIO
from itertools import count
from unittest.mock import Mock

import polars as pl
import pytest

from claimsift.backfill.job import BackfillOptions, run_backfill
from claimsift.records.life_cycle import resolve_life_cycle
from claimsift.store import batches, hash_index
from claimsift.workspace import stored_claims
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.submitted_files import list_files, revert_file
from claimsift.workspace.uploads import Upload
from claimsift.workspace.writer import WorkspaceWriter
from tests.io.x12.samples import Claim, build_claims, format_835, format_837
from tests.server_harness import ServerProcess

HISTORY = build_claims(60)
CLAIM = Claim("X1", day=date(2024, 10, 30), dependant="ANN")
SUBMITTED, PAID = format_837([CLAIM]), format_835([CLAIM])
REVERSED = format_835([CLAIM], is_reversal=True, trace="CHK2", day="20241201")
REPLACEMENT = replace(CLAIM, frequency="7", services=(("99214", 150.0),))


@pytest.fixture
def scan_texts(tmp_path, workspace_directory):
    """Scan files of the given texts in one scan, and return its reports."""
    file_numbers = count()

    def scan_files_of(*texts, url=None, **options):
        paths = [tmp_path / f"{next(file_numbers)}.edi" for _ in texts]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        with WorkspaceWriter(workspace_directory, url) as workspace:
            return scan_files(workspace, ScanOptions(paths, "tester", **options))

    return scan_files_of


def read_lines_in_force(directory, prefix="X1"):
    """Return the claim id, procedure and payment of each current line that is in force."""
    with WorkspaceWriter(directory) as workspace, workspace.begin_transaction() as connection:
        keys = batches.read_hashes(connection, hash_index.KEY, 0, workspace.next_number)
        numbers = pl.Series(keys).is_last_distinct().arg_true().to_numpy()
        lines = batches.fetch_records(connection, numbers, ("records",))["records"]
        states = resolve_life_cycle(lines, workspace.reader.get_claim_schema())
    lines = lines.filter(states["is_in_force"], pl.col("claim_id").str.starts_with(prefix))
    columns = "claim_id", "hcpcs_code", pl.col("paid_amount").cast(pl.Float64)
    return sorted(lines.select(columns).rows())


@pytest.mark.parametrize("texts", [(SUBMITTED, PAID), (PAID, SUBMITTED)], ids=["837", "835"])
def test_payment_joins_its_claim_in_either_order(
    scan_texts, workspace_directory, database_url, texts
):
    scan_texts(format_837(HISTORY), url=database_url)
    [first], [second] = scan_texts(texts[0]), scan_texts(texts[1])
    assert any("match no 837" in note for note in first.notes) == (texts[0] is PAID)
    assert (second.new_count, second.correction_count) == (0, 2)
    assert [scan_texts(text)[0].repeat_count for text in texts] == [2, 2]
    assert read_lines_in_force(workspace_directory) == [("X1", "36415", 16), ("X1", "99213", 80)]


def test_claims_and_payments_of_one_scan_are_fitted_together(scan_texts, workspace_directory):
    [report] = scan_texts(format_835(HISTORY), format_837(HISTORY))
    assert report.new_count == report.row_count == sum(len(claim.services) for claim in HISTORY)
    with WorkspaceWriter(workspace_directory) as workspace:
        schema = workspace.reader.get_claim_schema()
    assert (schema.paid_amount, schema.member) == ("paid_amount", "member_id")
    assert "subscriber_id" not in schema.roles.column_indices


OTHER = replace(CLAIM, number="X1B", payer_number="P2")
CORRECTED = format_835([REPLACEMENT], trace="CHK2", day="20241201")
VOID = format_837([replace(CLAIM, frequency="8")])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([SUBMITTED, PAID, VOID, REVERSED], []),
        ([PAID, REVERSED, SUBMITTED], []),
        (
            [SUBMITTED, PAID, format_837([REPLACEMENT]), REVERSED + CORRECTED, SUBMITTED, PAID],
            [("X1", "99214", 120)],
        ),
        ([CORRECTED, REVERSED, format_837([REPLACEMENT]), PAID, SUBMITTED], [("X1", "99214", 120)]),
        (
            [format_837([OTHER, CLAIM]), PAID + format_835([OTHER]), REVERSED],
            [("X1B", "36415", 16), ("X1B", "99213", 80)],
        ),
        (
            [SUBMITTED, format_837([replace(CLAIM, subscriber="S2")]), PAID],
            [
                ("X1", "36415", 16),
                ("X1", "99213", 80),
                ("X1~2", "36415", None),
                ("X1~2", "99213", None),
            ],
        ),
    ],
    ids=["void", "reversal", "replacement", "late original", "reversed duplicate", "shared number"],
)
def test_life_cycle_is_netted_across_files(scan_texts, workspace_directory, texts, expected):
    scan_texts(format_837(HISTORY), format_835(HISTORY))
    for text in texts:
        scan_texts(text)
    assert read_lines_in_force(workspace_directory) == expected


def test_payment_joins_only_the_claims_of_its_source(scan_texts, workspace_directory):
    scan_texts(format_837([*HISTORY, CLAIM]))
    scan_texts(SUBMITTED, source_name="south")
    scan_texts(PAID, source_name="south")
    assert [line[2] for line in read_lines_in_force(workspace_directory)] == [None, None]
    assert [line[2] for line in read_lines_in_force(workspace_directory, "south")] == [16, 80]


def test_backfill_joins_payments_to_stored_and_new_claims(
    scan_texts, workspace_directory, tmp_path
):
    scan_texts(format_837([*HISTORY, CLAIM]))
    (directory := tmp_path / "input").mkdir()
    (directory / "a.835").write_text(format_835([CLAIM, OTHER]))
    (directory / "b.837").write_text(format_837([OTHER]))
    scan = ScanOptions([directory], "tester", tmp_path / "output")
    assert run_backfill(BackfillOptions(scan, workspace_directory, learn=True)).row_count == 4
    assert [line[2] for line in read_lines_in_force(workspace_directory)] == [16, 80, 16, 80]


def test_upload_of_a_zip_is_previewed_with_the_stored_claims(scan_texts, workspace_directory):
    scan_texts(format_837([*HISTORY, CLAIM]))
    with zipfile.ZipFile(content := BytesIO(), "w") as archive:
        archive.writestr("a.835", PAID)
        archive.writestr("b.837", format_837([OTHER]))
    content.seek(0)
    with WorkspaceWriter(workspace_directory) as workspace:
        upload = Upload(workspace.reader, ("claims.zip", content), None)
        assert (upload.row_count, upload.notes) == (4, [])
        assert upload.start_scan()
        upload.run_scan(workspace, "tester")
    assert [line[2] for line in read_lines_in_force(workspace_directory)] == [16, 80, None, None]


def test_control_numbers_are_read_once_until_a_removal(tmp_path, workspace_directory, monkeypatch):
    monkeypatch.setattr(stored_claims, "batches", store := Mock(wraps=batches))
    with WorkspaceWriter(workspace_directory) as workspace:

        def scan_text(name, text):
            (path := tmp_path / name).write_text(text)
            return scan_files(workspace, ScanOptions([path], "tester"))[0]

        scan_text("history.837", format_837(HISTORY))
        scan_text("claim.837", SUBMITTED)
        scan_text("other.837", format_837([OTHER]))
        spans = [range(*call.args[1:3]) for call in store.iter_numbered_batches.call_args_list]
        assert [number for span in spans for number in span] == [*range(workspace.next_number - 2)]
        [claim_file] = (f for f in list_files(workspace.reader) if "claim.837" in f.file_name)
        revert_file(workspace, claim_file.id, "tester")
        assert any("match no 837" in note for note in scan_text("paid.835", PAID).notes)


def test_records_are_posted_by_media_type(workspace_directory):
    with ServerProcess(workspace_directory) as server:
        client = server.create_client()

        def post_text(text):
            headers = {"Content-Type": "Application/EDI-X12; charset=utf-8"}
            return client.post("/v1/records", content=text, headers=headers)

        post_text(format_837(HISTORY)).raise_for_status()
        unmatched, matched = post_text(PAID).json(), post_text(SUBMITTED).json()
        assert "matches no 837" in unmatched[0]["note"]
        assert "note" not in matched[0]
        assert [item["id"] for item in matched] == [item["id"] for item in unmatched]
        response = post_text(SUBMITTED.replace("*100*", "*x*"))
        assert response.status_code == 422
        assert "segment 19 (SV1)" in response.json()["detail"]
    assert read_lines_in_force(workspace_directory) == [("X1", "36415", 16), ("X1", "99213", 80)]
