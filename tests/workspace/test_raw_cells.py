"""Stored records can be read again as the text that was received."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift.backfill.job import BackfillOptions, run_backfill
from claimsift.store import batches, removal, schema
from claimsift.workspace import external_sort
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.scan import ScanOptions
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims


@pytest.fixture(scope="module")
def claims():
    """Claims as text, out of time order, with cells that typing changes in some rows."""
    row = pl.int_range(pl.len())
    return (
        make_claims(600, seed=1, first_id=1500, first_day=200, days=100)
        .sample(fraction=1, shuffle=True, seed=0)
        .with_columns(pl.col("Start").dt.strftime("%d/%m/%Y"), pl.col("Units").cast(pl.Int64))
        .cast(pl.String)
        .with_columns(
            Units=pl.when(row % 50 == 0).then(pl.lit("0450")).otherwise("Units"),
            Dx1=pl.when(row % 70 == 1).then(pl.lit("NA")).otherwise("Dx1"),
            Dx2=pl.when(row == 2).then(pl.lit("  D7 ")).otherwise("Dx2"),
            Paid=pl.when(row == 3)
            .then(pl.lit("$1,234.50"))
            .otherwise(pl.col("Paid").str.strip_suffix(".0")),
            Comment=pl.when(row == 4).then(pl.lit(" an extra column ")),
        )
    )


def assert_raw_cells_equal(workspace, expected):
    numbers = workspace.find_numbers(expected["ClaimID"].to_list())
    assert_frame_equal(workspace.reader.get_raw_cells(numbers), expected)


@pytest.mark.parametrize("batch_rows", [None, 250], ids=["in memory", "sorted on disk"])
def test_scan_stores_raw_cells(scan_tables, fitted, claims, batch_rows, monkeypatch):
    monkeypatch.setattr(external_sort, "_PAGE_ROWS", 37)
    scan_tables(claims, batch_rows=batch_rows)
    with WorkspaceWriter(fitted) as workspace:
        assert_raw_cells_equal(workspace, claims)


def test_backfill_stores_raw_cells(claims, workspace_directory, tmp_path):
    (tmp_path / "input").mkdir()
    claims.write_csv(tmp_path / "input" / "first.csv")
    later = claims.with_columns(pl.col("ClaimID") + "-later")
    options = ScanOptions([tmp_path / "input"], "analyst", tmp_path / "output", batch_rows=250)
    run_backfill(BackfillOptions(options, workspace_directory, None, True))
    later.write_csv(tmp_path / "input" / "later.csv")
    run_backfill(BackfillOptions(options, workspace_directory, None, True))
    with WorkspaceWriter(workspace_directory) as workspace:
        assert_raw_cells_equal(workspace, pl.concat([claims, later]))


@pytest.mark.parametrize("request_rows", [30, 300], ids=["JSON batches", "Arrow batches"])
def test_requests_store_raw_cells_that_survive_merging(
    scan_tables, claims, workspace_directory, request_rows
):
    scan_tables(claims[300:])
    with WorkspaceWriter(workspace_directory) as workspace:
        for request in claims[:300].iter_slices(request_rows):
            workspace.add_records(request.to_dicts(), "api")
        assert_raw_cells_equal(workspace, claims)
        workspace.save_checkpoint()
        assert_raw_cells_equal(workspace, claims)


def test_only_lossy_cells_are_stored(scan_tables, fitted, claims):
    scan_tables(claims)
    with WorkspaceWriter(fitted) as workspace, workspace.database.begin_read() as connection:
        lossy = batches.fetch_records(connection, np.arange(1500, 2100), ["raw_cells"])["raw_cells"]
    counts = {column.name: column.count() for column in lossy if column.count()}
    assert counts == {"Start": 600, "Units": 12, "Dx1": 9, "Dx2": 1, "Paid": 1, "Comment": 1}


def test_erasure_and_retention_keep_raw_cells_aligned(scan_tables, fitted, claims):
    scan_tables(claims)
    with WorkspaceWriter(fitted) as workspace:
        erase_records(workspace, "ClaimID", [claims["ClaimID"][50]], "admin")
        with workspace.begin_removal("expiry", None, "admin") as (connection, _):
            removal.remove_records_before(connection, 1700, schema.get_utc_now())
        retained = claims.filter(workspace.find_numbers(claims["ClaimID"].to_list()) >= 0)
        assert len(retained) in (399, 400)
        assert_raw_cells_equal(workspace, retained)
