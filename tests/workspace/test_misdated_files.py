"""A file with the wrong year does not make the detector miss the next file's duplicates."""

import polars as pl
import pytest

from claimsift.workspace.submitted_files import list_files, revert_file
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims


@pytest.mark.parametrize("is_reverted", [False, True])
def test_duplicates_are_found_after_a_misdated_file(scan_tables, workspace_directory, is_reverted):
    history = make_claims(6000)
    # The same year's claims with the next year's number cannot be told from the next year's.
    misdated = make_claims(6000, seed=1, first_id=6000, first_day=366)
    scan_tables(history)
    scan_tables(misdated)
    duplicates = history[100:1000:100].with_columns(ClaimID="D" + pl.col("ClaimID"))
    with WorkspaceWriter(workspace_directory) as workspace:
        if is_reverted:
            revert_file(workspace, list_files(workspace.reader)[-1].id, "admin")
        results = workspace.add_records(duplicates, "admin")
    for original_id, reasons in zip(
        history["ClaimID"][100:1000:100], results["reasons"], strict=True
    ):
        assert original_id in reasons[0]
