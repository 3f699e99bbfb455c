"""Claim totals without line numbers, wide records, and placeholders."""

import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from claimsift.errors import InputError
from claimsift.io.read import read_batches
from claimsift.records.table_parsing import to_records
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Roles
from claimsift.store import batches
from claimsift.store.profiles import read_profiles
from claimsift.workspace.export import iter_record_tables
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.backfill.harness import BackfillHarness
from tests.claim_factory import make_claims

CLAIMS = make_claims(600)


def make_lines(claim_indices):
    """Return lines that have no number, with the total of their claim in `Paid`."""
    headers = CLAIMS.select("ClaimID", "Member", "Provider", "Start")[claim_indices]
    lines = headers.hstack(CLAIMS.select("Procedure", "Dx1", "Paid"))
    return lines.with_columns(pl.col("Paid").sum().over("ClaimID").round(2))


LINES = make_lines(np.arange(600) // 3)
# So few claims have a second line that the claim column is the record id.
FEW_LINES = make_lines(np.arange(600) - (np.arange(600) % 20 == 1))


def sum_stored_amounts(workspace, count):
    return workspace.reader.get_records(np.arange(count))["Paid"].sum()


@pytest.mark.parametrize("lines", [LINES, FEW_LINES], ids=["no id", "claim id"])
def test_a_total_counts_once_in_the_store_and_after_a_refit(lines, tmp_path):
    lines.write_csv(path := tmp_path / "lines.csv")
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        scan_files(workspace, ScanOptions([path], "analyst"))
        assert sum_stored_amounts(workspace, 600) == pytest.approx(CLAIMS["Paid"].sum())
        refit_workspace(workspace, "admin", add_columns=True)
        assert sum_stored_amounts(workspace, 600) == pytest.approx(CLAIMS["Paid"].sum())
        assert set(workspace.roles.by_column) == set(lines.columns)


def read_current_amounts(directory):
    with WorkspaceReader.open(directory) as reader:
        return pl.concat(iter_record_tables(reader), how="diagonal")["Paid"]


@pytest.mark.parametrize("lines", [LINES, FEW_LINES], ids=["no id", "claim id"])
@pytest.mark.parametrize("interface", ["scan", "request", "backfill"])
def test_a_line_that_comes_later_does_not_count_the_total_again(lines, interface, tmp_path):
    harness, (first_line, second_line) = BackfillHarness(tmp_path), lines[:2].iter_slices(1)
    new_claim = lines[:2].with_columns(ClaimID=pl.lit("NEW"))
    harness.scan_frame(pl.concat([first_line, lines[2:]]))
    inputs = [second_line, new_claim[0], new_claim[1], second_line]
    if interface == "backfill":
        harness.write_input_files(*inputs)
        assert harness.run_backfill(learn=True)["Paid"].to_list() == [lines["Paid"][0]] * 4
    for table in inputs * (interface == "scan"):
        assert harness.scan_frame(table)["Paid"].equals(table["Paid"])
    with WorkspaceWriter(harness.workspace_path) as workspace:
        # Without an id, a request that is sent again is a new record.
        requests = inputs if workspace.roles.id_columns else inputs[:-1]
        for table in requests * (interface == "request"):
            workspace.ingest_records(workspace.to_records(table.to_dicts()), "analyst")
    amounts = read_current_amounts(harness.workspace_path)
    assert len(amounts) == 602
    assert amounts.sum() == pytest.approx(CLAIMS["Paid"].sum() + lines["Paid"][0])
    reader = WorkspaceReader.open(harness.workspace_path)
    with reader, reader.database.begin_read() as connection:
        raw_amounts = batches.fetch_raw_cells(connection, np.arange(599, 602))["Paid"].cast(float)
    assert raw_amounts.to_list() == [lines["Paid"][0]] * 3


def test_a_detector_counts_a_total_once_across_calls_and_a_reload(tmp_path):
    # The first two of these are further lines of a claim in the fit.
    history, lines = LINES[:571], LINES[571:]
    marked = lines.with_columns(repeats_total=pl.Series(["yes", "yes", "no"] * 10)[:29])
    expected = Detector().fit(history).process(marked)["score"].to_list()
    detector = Detector().fit(history)
    scores = [detector.process_one(row).score for row in lines[:19].iter_rows(named=True)]
    detector.save(tmp_path / "model")
    scores += Detector.load(tmp_path / "model").process(lines[19:])["score"].to_list()
    assert scores == expected


def test_profiles_count_a_total_once_after_a_later_line(tmp_path):
    harness = BackfillHarness(tmp_path)
    harness.scan_frame(LINES[1:])
    harness.scan_frame(LINES[0])
    reader = WorkspaceReader.open(harness.workspace_path)
    with reader, reader.database.begin_read() as connection:
        providers = read_profiles(connection, "Provider").entities
    assert providers["paid_amount"].sum() == pytest.approx(CLAIMS["Paid"].sum())


def test_a_correction_of_the_first_line_keeps_the_total(tmp_path):
    harness, line = BackfillHarness(tmp_path), FEW_LINES[0].with_columns(Dx1=pl.lit("D-other"))
    harness.scan_frame(FEW_LINES)
    harness.scan_frame(line)
    assert read_current_amounts(harness.workspace_path).sum() == pytest.approx(CLAIMS["Paid"].sum())


def test_a_total_counts_once_across_the_batches_of_a_file(tmp_path):
    LINES.sample(fraction=1, shuffle=True, seed=0).write_csv(path := tmp_path / "lines.csv")
    chunks = list(read_batches(path, roles=infer_roles(LINES), batch_rows=100))
    total = sum(batch.records.to_frame()["Paid"].sum() for batch in chunks)
    assert len(chunks) > 1 and total == pytest.approx(CLAIMS["Paid"].sum())


@pytest.mark.parametrize("row_count", [0, 90, 300])
def test_a_total_counts_once_in_dicts(row_count):
    roles = Roles.from_toml(infer_roles(LINES).to_toml())
    paid = to_records(LINES[:row_count].to_dicts(), roles).to_frame()["Paid"]
    assert paid.sum() == pytest.approx(CLAIMS["Paid"][:row_count].sum())


def test_each_version_of_a_claim_keeps_its_total():
    lines = LINES.with_columns(FrequencyCode=pl.lit("1"))
    versions = pl.concat([lines, lines[:3].with_columns(FrequencyCode=pl.lit("7"))])
    paid = to_records(versions, infer_roles(versions)).to_frame()["Paid"]
    assert paid[-3:].to_list() == [LINES["Paid"][0], 0, 0]


@pytest.mark.parametrize("state", ["paid", "unpaid", "reversed"])
def test_a_further_line_that_is_billed_again_is_a_duplicate_if_it_was_paid(state):
    lines = LINES.with_columns(LineNo=pl.row_index() % 3 + 1)
    detector = Detector().fit(lines)
    claim = lines[-3:].with_columns(ClaimID=pl.lit("FIRST"), Member=pl.lit("M-new"))
    detector.process(claim.with_columns(pl.col("Paid") * (state != "unpaid")))
    if state == "reversed":
        detector.process(claim.with_columns(-pl.col("Paid"), ClaimID=pl.lit("REVERSAL")))
    rebill = claim.with_columns(ClaimID=pl.lit("SECOND"), Paid=77.0)
    rebill[0, "Procedure"] = "99211"
    results = detector.process(rebill)
    is_duplicate = [any("and codes as FIRST#" in t for t in texts) for texts in results["reasons"]]
    assert is_duplicate[1:] == [state == "paid"] * 2


def test_a_wide_record_is_rejected_by_a_detector_of_lines():
    detector = Detector().fit(CLAIMS.with_columns(claim_line_number=1))
    line = CLAIMS.row(0, named=True)
    wide = line | {"Procedure_1": line.pop("Procedure"), "Paid_1": line.pop("Paid")}
    for table in ([wide], [wide] * 200, pl.DataFrame([wide])):
        with pytest.raises(InputError, match="numbered line slots, such as 'Procedure_1'"):
            detector.process(table)
    assert len(detector.process([CLAIMS.row(0, named=True) | {"Dx4": "D1"}])) == 1


def test_columns_with_one_placeholder_share_a_note(tmp_path):
    cells = pl.when(pl.row_index() % 2 == 0).then(pl.col("Dx2", "Dx3")).otherwise(pl.lit("~"))
    CLAIMS.with_columns(cells).write_csv(path := tmp_path / "claims.csv")
    [note] = [note for batch in read_batches(path) for note in batch.notes if "'~'" in note]
    assert "'Dx2'" in note and "'Dx3'" in note
