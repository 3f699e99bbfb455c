import polars as pl
import pytest

from claimsift import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import read_frame
from claimsift.io.write import write_table
from claimsift.workspace.export import export_table
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdict_import.verdict_files import read_verdicts
from claimsift.workspace.verdicts import Verdict


def export_to_frame(reader, all_records=False):
    path = reader.directory.path.parent / "export.parquet"
    row_count = export_table(reader, str(path), all_records, "analyst")
    table = pl.read_parquet(path)
    assert len(table) == row_count
    return table


def test_case_export_has_flagged_records_in_priority_order(
    scan_tables, history, workspace_directory
):
    _, scored = scan_tables(history)
    expected = scored.filter("flagged").sort("score", descending=True, maintain_order=True)
    with WorkspaceReader.open(workspace_directory) as reader:
        table = export_to_frame(reader)
    assert table.columns == [
        *(*scored.columns, "priority", "verdict", "note", "overpayment", "scheme_label"),
        *("verdict_author", "verdict_date", "probability", "expected_loss"),
    ]
    columns = ["ClaimID", "Paid", "score", "reasons"]
    assert table.select(columns).equals(expected.select(columns))


@pytest.mark.parametrize("all_records", [False, True])
def test_corrected_record_is_exported_once_with_its_verdict(workspace, history, all_records):
    workspace.add_verdicts([Verdict("C0000000", "anomalous", "billed twice")], "reviewer")
    workspace.add_records(history.head(1).with_columns(Paid=1.0), "api")
    table = export_to_frame(workspace.reader, all_records)
    matches = table.filter(ClaimID="C0000000").select("Paid", "verdict", "note")
    assert matches.rows() == [(1.0, "anomalous", "billed twice")]
    assert (len(table) == len(history)) == all_records


@pytest.mark.parametrize("all_records", [False, True])
def test_generated_ids_match_the_scan_output(
    scan_tables, history, workspace_directory, all_records
):
    _, scored = scan_tables(history.drop("ClaimID").reverse())
    with WorkspaceReader.open(workspace_directory) as reader:
        joined = export_to_frame(reader, all_records).join(scored, on="record_id")
    assert len(joined) and joined["Paid"].equals(joined["Paid_right"], check_names=False)


def test_input_file_is_never_overwritten(workspace, history_template):
    with pytest.raises(InputError, match="one of this workspace's inputs"):
        export_table(workspace.reader, str(history_template.path), False, "analyst")


def write_cases(workspace, path):
    export_table(workspace.reader, str(path), False, "analyst")


def edit_first_row(path, **cells):
    """Set `cells` in the first row of `path`, as a reviewer would, and return that row's id."""
    sheet = read_frame(path).frame
    for column, text in cells.items():
        sheet = sheet.with_columns(pl.Series(column, [text] + [None] * (len(sheet) - 1)))
    write_table(sheet, path)
    return sheet["ClaimID"][0]


@pytest.mark.parametrize("name", ["cases.xlsx", "cases.csv"])
@pytest.mark.parametrize("cells", [{"verdict": "fraud"}, {"verdict": "frod"}, {"note": "rang"}])
def test_unimported_verdicts_and_notes_are_never_overwritten(
    workspace, history_template, tmp_path, name, cells
):
    path = tmp_path / name
    write_cases(workspace, path)
    edit_first_row(path, **cells)
    edited_bytes = path.read_bytes()
    with pytest.raises(InputError, match=r"the workspace lacks.*row 2"):
        write_cases(workspace, path)
    with pytest.raises(InputError, match="the workspace lacks"):
        scan_files(workspace, ScanOptions([history_template.path], "analyst", path))
    assert path.read_bytes() == edited_bytes


@pytest.mark.parametrize("name", ["cases.xlsx", "cases.csv"])
def test_file_with_imported_verdicts_is_overwritten_even_if_outdated(workspace, tmp_path, name):
    path = tmp_path / name
    write_cases(workspace, path)
    case_id = edit_first_row(path, verdict="Yes", note="- billed twice")
    workspace.add_verdicts(read_verdicts(workspace, path, ReadOptions()).verdicts, "reviewer")
    write_cases(workspace, path)
    workspace.add_verdicts([Verdict(case_id, "normal")], "supervisor")
    write_cases(workspace, path)
    assert read_frame(path).frame.filter(ClaimID=case_id)["verdict"].item() == "normal"


def test_verdict_reverted_in_the_file_is_not_overwritten(workspace, tmp_path):
    path = tmp_path / "cases.xlsx"
    write_cases(workspace, path)
    case_id = read_frame(path).frame["ClaimID"][0]
    for verdict in ("anomalous", "normal"):
        workspace.add_verdicts([Verdict(case_id, verdict)], "reviewer")
    edit_first_row(path, verdict="anomalous")
    with pytest.raises(InputError, match="the workspace lacks"):
        write_cases(workspace, path)


def test_input_label_and_note_columns_do_not_block_overwriting(workspace, later, tmp_path):
    source, output_path = tmp_path / "later.csv", tmp_path / "out.csv"
    later.with_columns(fraud=pl.lit("no"), note=pl.lit("by post")).write_csv(source)
    for _ in range(2):
        scan_files(workspace, ScanOptions([source], "analyst", output_path))
    assert len(read_frame(output_path).frame) == len(later)
