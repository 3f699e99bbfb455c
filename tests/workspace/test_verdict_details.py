"""The overpayment and scheme of a verdict, in the store and through spreadsheets."""

import polars as pl
import pytest

from claimsift import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.parsing.amounts import parse_amounts
from claimsift.store import cases
from claimsift.store.overpayments import read_verdict_details
from claimsift.workspace.export import export_table
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.verdict_import.verdict_files import read_verdicts
from claimsift.workspace.verdict_import.verdict_uploads import compare_verdicts
from claimsift.workspace.verdicts import Verdict

CONFIRMED = Verdict("C0000001", "anomalous", None, 12.5, "upcoding")


def get_details(workspace):
    with workspace.reader.database.begin_read() as connection:
        return list(read_verdict_details(connection).values())


def read_text(workspace, text):
    path = workspace.directory.path.parent / "verdicts.csv"
    path.write_text(text)
    return read_verdicts(workspace, path, ReadOptions()).verdicts


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,234.50", "(12.00)", "($3)", " $ -   ", "", "n/a"], [1234.5, -12, -3, 0, None, None]),
        (["1,234", "33.333"], [1234, 33.333]),
        (["1.234", "12,50 €"], [1234, 12.5]),
        ([5.25, None], [5.25, None]),
    ],
)
def test_amounts_are_parsed_as_spreadsheets_save_them(cells, expected):
    amounts, is_invalid = parse_amounts(pl.Series(cells))
    assert (amounts, is_invalid.any()) == (expected, False)


def test_details_last_as_long_as_their_verdict(workspace):
    for verdict, expected in [
        (CONFIRMED, [(12.5, "upcoding")]),
        (Verdict("C0000001", "anomalous", "a note"), [(12.5, "upcoding")]),
        (Verdict("C0000001", "anomalous", overpayment=0), [(0, "upcoding")]),
        (Verdict("C0000001", "anomalous", overpayment=7, keep_details=False), [(7, None)]),
        (Verdict("C0000001", "normal"), []),
        (CONFIRMED, [(12.5, "upcoding")]),
        (CONFIRMED._replace(verdict=None), []),
    ]:
        assert len(workspace.add_verdicts([verdict], "ana")) == 1
        assert get_details(workspace) == expected
        assert workspace.add_verdicts([verdict], "ana") == []


def test_invalid_rows_are_named(workspace):
    for row, message in [
        ("anomalous,all of it,", "row 2, column 'Overpayment \\(\\$\\)': 'all of it' is not an"),
        ("anomalous,50%,", "'50%' is not an amount"),
        ("anomalous,1e30,", "row 2: An overpayment is an amount below"),
        ("normal,$5,", "row 2: A normal verdict cannot have an overpayment of 5.00"),
        (",5,", "row 2 has an overpayment but no verdict"),
        (f"anomalous,5,{'x' * 101}", "row 2: A scheme is a label"),
    ]:
        with pytest.raises(InputError, match=message):
            read_text(workspace, f"id,verdict,Overpayment ($),Scheme\nC0000001,{row}\n")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_export_round_trips_and_an_older_amount_is_a_conflict(workspace, tmp_path, suffix):
    path, confirmed = tmp_path / f"cases.{suffix}", CONFIRMED._replace(scheme="=1+1")
    workspace.add_verdicts([confirmed], "ana")
    export_table(workspace.reader, str(path), False, "ana")
    exported = read_verdicts(workspace, path, ReadOptions()).verdicts
    assert exported == [confirmed]
    workspace.add_verdicts([confirmed._replace(overpayment=20)], "bob")
    assert compare_verdicts(workspace.reader, exported).conflicts == [confirmed]
    export_table(workspace.reader, str(path), False, "ana")


def test_export_does_not_replace_an_amount_that_was_never_imported(workspace, tmp_path):
    path = tmp_path / "cases.csv"
    workspace.add_verdicts([CONFIRMED], "ana")
    path.write_text("ClaimID,verdict,overpayment\nC0000001,anomalous,99\n")
    with pytest.raises(InputError, match="that the workspace lacks"):
        export_table(workspace.reader, str(path), False, "ana")


def test_erasure_removes_details_and_redacts_other_labels(workspace, history):
    member = history["Member"][1]
    other_id = history.filter(pl.col("Member") != member)["ClaimID"][0]
    workspace.add_verdicts([CONFIRMED, Verdict(other_id, "anomalous", None, 1, "as C0000001")], "a")
    erase_records(workspace, "Member", [member], "admin")
    with workspace.reader.database.begin_read() as connection:
        erased, other = cases.read_verdicts(connection)
    assert (erased["overpayment"], erased["scheme"]) == (None, None)
    assert other["overpayment"] == 1
    assert "C0000001" not in other["scheme"]
