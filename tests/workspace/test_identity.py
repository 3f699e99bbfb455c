"""Which stored record a row is: id conflicts, sources, versions, and the lines of a claim."""

import polars as pl
import pytest

from claimsift.errors import IdConflictError, InputError
from claimsift.io.input_file import ReadOptions
from claimsift.schema.roles import Role
from claimsift.workspace.export import build_case_table, iter_record_tables
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.verdict_import.verdict_files import read_verdicts
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim, make_claims


@pytest.fixture
def restarted():
    """Other members' claims, with the first 300 ids of `history`."""
    frame = make_claims(300, seed=2, first_day=200, days=30)
    return frame.with_columns(Member="S" + pl.col("Member"))


def get_counts(report):
    return report.new_count, report.correction_count, report.repeat_count


def export_records(directory):
    with WorkspaceReader.open(directory) as reader:
        return pl.concat(iter_record_tables(reader), how="diagonal_relaxed")


def add_verdict(directory, record_id):
    with WorkspaceWriter(directory) as workspace:
        workspace.add_verdicts([Verdict(record_id, "anomalous", "Upcoded")], "reviewer")


@pytest.mark.parametrize("batch_rows", [None, 100])
def test_restarted_ids_stop_the_scan(scan_tables, fitted, restarted, batch_rows):
    before = export_records(fitted)
    expected = r"claims-0.csv: 300 rows .* 'ClaimID' .*--source NAME.*--accept-corrections"
    with pytest.raises(IdConflictError, match=expected):
        scan_tables(restarted, batch_rows=batch_rows)
    assert export_records(fitted).equals(before)


def test_other_service_of_the_same_member_is_a_conflict(workspace):
    workspace.add_records([make_claim("X1")], "api")
    with pytest.raises(IdConflictError, match="1 row has"):
        workspace.add_records([make_claim("X1", 400, Procedure="99207", Paid=500.0)], "api")


def test_conflicts_are_detected_without_a_member_column(scan_tables, history, restarted):
    history, restarted = (frame.drop("Member", "Provider") for frame in (history, restarted))
    scan_tables(history)
    with pytest.raises(IdConflictError, match="mostly other values"):
        scan_tables(restarted)
    [report], _ = scan_tables(history.with_columns(pl.col("Paid") + 1))
    assert get_counts(report) == (0, 1500, 0)


def test_rounded_ids_are_named(scan_tables, fitted, later):
    with pytest.raises(IdConflictError, match=r"599 rows .* rounded .* 'ClaimID' as text"):
        scan_tables(later.with_columns(ClaimID=pl.lit("6.12340E+14")))


@pytest.mark.parametrize("rounded_id", ["6.12340E+14", "612340000000000"])
def test_rounded_ids_stop_the_first_file(scan_tables, history, rounded_id):
    rounded = history.with_columns(ClaimID=pl.lit(rounded_id))
    with pytest.raises(InputError, match=r"same 'ClaimID'.* rounded"):
        scan_tables(rounded)
    [report], _ = scan_tables(rounded, role_overrides={"ClaimID": Role.IGNORED})
    assert report.new_count == 1500


def test_conflict_within_a_source_does_not_suggest_the_option(scan_tables, history, restarted):
    scan_tables(history, source_name="south")
    with pytest.raises(IdConflictError, match="The source 'south' has used") as caught:
        scan_tables(restarted, source_name="south")
    assert "--source" not in str(caught.value)


def test_blank_member_is_not_a_conflict(workspace):
    workspace.add_records([make_claim("X1")], "api")
    assert workspace.add_records([make_claim("X1", Member=None)], "api")["id"].item() == "X1"


@pytest.mark.parametrize("change", [{"Procedure": "99207", "Paid": 5.0}, {"day_offset": 367}])
def test_lone_row_with_another_service_is_a_further_line(workspace, change):
    def add_claim(claim_id, accept_corrections=False, **cells):
        rows = [make_claim(claim_id, **cells)]
        return workspace.add_records(rows, "api", None, accept_corrections)["id"].item()

    assert [add_claim("X1"), add_claim("X1", **change), add_claim("X1")] == ["X1", "X1#2", "X1"]
    assert [add_claim("X2"), add_claim("X2", True, **change)] == ["X2", "X2"]
    assert workspace.reader.get_status()["corrections"] == 1


def test_claim_after_its_reversal_is_a_further_line(workspace):
    workspace.add_records([make_claim("X1", Paid=-50.0)], "api")
    assert workspace.add_records([make_claim("X1", Paid=50.0)], "api")["id"].item() == "X1#2"


def test_bulk_correction_needs_no_option(scan_tables, fitted, history):
    [report], _ = scan_tables(history.with_columns(pl.col("Paid", "Units") * 2))
    assert get_counts(report) == (0, 1500, 0)


def test_provider_as_the_id_is_refused(scan_tables, history):
    with pytest.raises(IdConflictError, match="check that 'Provider' is the right one"):
        scan_tables(history, role_overrides={"Provider": Role.ID})
    [report], _ = scan_tables(history)
    assert report.new_count == 1500


def test_accepted_correction_moves_no_verdict_to_another_member(
    scan_tables, history, restarted, workspace_directory, database_url
):
    scan_tables(history, url=database_url)
    for record_id in ("C0000007", "C0000900"):
        add_verdict(workspace_directory, record_id)
    corrected = history[900].with_columns(pl.col("Paid") + 1)
    restarted[7, "Paid"] = 9e6
    [report], _ = scan_tables(pl.concat([restarted, corrected]), accept_corrections=True)
    assert get_counts(report) == (0, 301, 0)
    reviewed = export_records(workspace_directory).drop_nulls("verdict")
    assert reviewed.select("ClaimID", "note").rows() == [("C0000900", "Upcoded")]
    with WorkspaceReader.open(workspace_directory) as reader:
        assert reader.get_verdict_history(reader.find_numbers(["C0000007"])[0]) == []
        reopened = build_case_table(reader).filter(ClaimID="C0000007")
        assert reopened.select("verdict", "note").rows() == [(None, None)]


@pytest.mark.parametrize("batch_rows", [None, 100])
def test_sources_keep_equal_ids_apart(
    scan_tables, history, restarted, workspace_directory, database_url, batch_rows
):
    scan_tables(history, url=database_url)
    [report], output = scan_tables(restarted, source_name="South", batch_rows=batch_rows)
    assert get_counts(report) == (300, 0, 0)
    assert output["ClaimID"].equals("south:" + restarted["ClaimID"])
    for resent in (restarted, restarted.head(50), output.select(restarted.columns).head(60)):
        [report], _ = scan_tables(resent, source_name="south")
        assert get_counts(report) == (0, 0, len(resent))

    add_verdict(workspace_directory, "south:C0000007")
    with WorkspaceWriter(workspace_directory) as workspace:
        [case] = build_case_table(workspace.reader).drop_nulls("verdict").to_dicts()
        assert (case["ClaimID"], case["Member"]) == ("south:C0000007", restarted["Member"][7])
        erase_records(workspace, "ClaimID", ["south:C0000008"], "admin")
        assert workspace.find_numbers(["C0000008", "south:C0000008"]).tolist() == [8, -1]


def test_invalid_source_name_is_rejected(scan_tables, history):
    with pytest.raises(InputError, match="The source must be"):
        scan_tables(history, source_name="a:b")


def test_last_version_received_is_current(scan_tables, history, workspace_directory, database_url):
    scan_tables(history, url=database_url)
    with WorkspaceWriter(workspace_directory) as workspace:
        for paid in (95_000.0, 60.0, 95_000.0, 95_000.0):
            result = workspace.add_records([make_claim("X1", Paid=paid)], "api")
        assert result.select("number", "flagged").row(0) == (1502, True)
        assert workspace.reader.get_cases().filter(id="X1")["amount"].to_list() == [95_000]


def test_retry_does_not_undo_a_correction(scan_tables, fitted, history):
    scan_tables(history.head(10))
    with WorkspaceWriter(fitted) as workspace:
        workspace.add_records([make_claim("X1")], "api", "key-1")
        corrections = [make_claim("X1", Paid=1.0), history.row(0, named=True) | {"Paid": 1.0}]
        workspace.add_records(corrections, "api")
        assert workspace.add_records([make_claim("X1")], "api", "key-1")["number"].item() == 1500
    scan_tables(history, history.head(10))
    assert export_records(fitted).filter(Paid=1.0)["ClaimID"].to_list() == ["X1", "C0000000"]


def test_overlapping_file_can_repeat_a_record_with_its_correction(scan_tables, fitted, later):
    versions = pl.concat([later[0], later[0].with_columns(pl.col("Paid") + 1)])
    scan_tables(versions)
    [report], _ = scan_tables(pl.concat([versions, later[1]]))
    assert get_counts(report) == (1, 0, 2)


@pytest.mark.parametrize("batch_rows", [None, 250])
def test_two_lines_of_a_claim_are_both_kept(
    scan_tables, history, later, workspace_directory, database_url, batch_rows
):
    scan_tables(history, url=database_url)
    second_line = later[0].with_columns(Procedure=pl.lit("99999"), Paid=9e6)
    frame, claim_id = pl.concat([later, second_line]), later["ClaimID"][0]
    [report], output = scan_tables(frame, batch_rows=batch_rows)
    assert get_counts(report) == (601, 0, 0)
    assert output["id_suffix"].to_list() == [None] * 600 + [2]
    assert scan_tables(frame)[1].equals(output)
    assert get_counts(scan_tables(second_line)[0][0]) == (0, 0, 1)
    assert get_counts(scan_tables(second_line.with_columns(Paid=8e6))[0][0]) == (0, 1, 0)

    add_verdict(workspace_directory, f"{claim_id}#2")
    lines = export_records(workspace_directory).filter(ClaimID=claim_id)
    assert lines.select("Paid", "verdict").rows() == [(later["Paid"][0], None), (8e6, "anomalous")]


def test_lines_of_one_request_have_distinct_ids(workspace):
    rows = [make_claim("X1"), make_claim("X1", Procedure="99207")]
    ids = workspace.add_records(rows, "api")["id"].to_list()
    assert ids == ["X1", "X1#2"]
    assert workspace.find_numbers(ids).tolist() == [1500, 1501]


def test_reversal_in_the_first_file_keeps_the_id(scan_tables, history, later, workspace_directory):
    reversal = history[-1].with_columns(-pl.col("Paid", "Units"))
    first_file = pl.concat([history, reversal, history[-1]])
    assert get_counts(scan_tables(first_file)[0][0]) == (1502, 0, 0)
    [report], _ = scan_tables(pl.concat([first_file.tail(200), later]))
    assert get_counts(report) == (600, 0, 200)
    total_paid = history["Paid"].sum() + later["Paid"].sum()
    assert export_records(workspace_directory)["Paid"].sum() == pytest.approx(total_paid)


def test_reversal_in_a_later_file_keeps_the_original(
    scan_tables, history, workspace_directory, database_url
):
    scan_tables(history, url=database_url)
    original = history[900]
    add_verdict(workspace_directory, "C0000900")
    reversal = original.with_columns(-pl.col("Paid"))
    assert get_counts(scan_tables(reversal)[0][0]) == (1, 0, 0)
    assert get_counts(scan_tables(pl.concat([original, reversal]))[0][0]) == (0, 0, 2)
    lines = export_records(workspace_directory).filter(ClaimID="C0000900")
    paid = original["Paid"].item()
    assert lines.select("Paid", "verdict").rows() == [(paid, "anomalous"), (-paid, None)]


def test_negative_amount_can_be_corrected(scan_tables, fitted, later):
    scan_tables(later[0].with_columns(Paid=-50.0))
    assert get_counts(scan_tables(later[0].with_columns(Paid=-60.0))[0][0]) == (0, 1, 0)


@pytest.fixture
def claim_lines(scan_tables, fitted, later):
    """The scanned rows of the claim X1, which has two lines."""
    first_line = later[0].with_columns(ClaimID=pl.lit("X1"))
    lines = pl.concat([first_line, first_line.with_columns(Procedure=pl.lit("J1100"), Paid=7.5)])
    scan_tables(lines)
    return lines


def read_verdict_ids(directory, frame, path, id_column=None):
    frame.with_columns(verdict=pl.lit("fraud")).write_csv(path)
    with WorkspaceWriter(directory) as workspace:
        parsed = read_verdicts(workspace, path, ReadOptions(), id_column)
    return [record_id for record_id, *_ in parsed.verdicts]


def test_verdict_selects_the_line_with_its_values(claim_lines, fitted, tmp_path):
    path = tmp_path / "verdicts.csv"
    assert read_verdict_ids(fitted, claim_lines.reverse(), path) == ["X1#2", "X1"]
    assert read_verdict_ids(fitted, claim_lines[1].select("ClaimID", "Paid"), path) == ["X1#2"]
    assert read_verdict_ids(fitted, claim_lines[0].select("ClaimID"), path) == ["X1"]
    with pytest.raises(InputError, match="row 2: the claim 'X1' has 2 lines"):
        read_verdict_ids(fitted, claim_lines.with_columns(Paid=1.0), path)


def test_named_id_column_keeps_the_id_suffix(claim_lines, fitted, tmp_path):
    exported = export_records(fitted).filter(ClaimID="X1").select("ClaimID", "id_suffix")
    assert read_verdict_ids(fitted, exported, tmp_path / "v.csv", "claim id") == ["X1", "X1#2"]
