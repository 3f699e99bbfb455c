import csv
from datetime import date
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from claimsift.errors import InputError
from claimsift.io.read import read_batches, read_frame
from claimsift.io.write import TableWriter, append_results, write_table
from claimsift.parsing.code_hashing import hash_column

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-2+3", " =A1", "{=A1}"]


@pytest.mark.parametrize("suffix", ["csv", "TSV", "csv.gz", "parquet", "xlsx", "jsonl"])
def test_records_round_trip_through_each_output_format(claims, saved, tmp_path, suffix):
    (batch,) = read_batches(saved(claims.write_csv()))
    with TableWriter(tmp_path / f"out.{suffix}") as writer:
        cells = batch.get_typed_cells() if writer.keeps_types else batch.raw_frame
        for chunk in cells.iter_slices(120):
            writer.write(chunk)
    (reread_batch,) = read_batches(writer.path)
    assert reread_batch.raw_frame.columns == claims.columns
    assert_array_equal(reread_batch.records.digests, batch.records.digests)


def test_frames_may_differ_in_columns_and_types(tmp_path):
    with TableWriter(tmp_path / "out.parquet") as writer:
        writer.write(pl.DataFrame({"Paid": [1], "Ward": ["a"]}))
        writer.write(pl.DataFrame({"Note": ["n"], "PAID": [2.5]}))
    assert pl.read_parquet(writer.path).rows() == [(1.0, "a", None), (2.5, None, "n")]


def test_csv_escapes_formulas_but_not_negative_numbers(tmp_path):
    numbers = ["-5", "-1.234,50", "-$12.00", "-1e-05", "-"]
    write_table(pl.DataFrame({"=A1": FORMULAS[:-1] + numbers, "n": -1.5}), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header[0] == "'=A1"
    assert rows == [[text, "-1.5"] for text in ["'" + text for text in FORMULAS[:-1]] + numbers]


def test_escaped_id_has_the_same_hash(tmp_path):
    ids = pl.Series("id", FORMULAS[:5])
    write_table(ids.to_frame(), tmp_path / "out.csv")
    assert_array_equal(hash_column(read_frame(tmp_path / "out.csv").frame["id"]), hash_column(ids))


def test_workbook_stores_formulas_as_text(tmp_path):
    write_table(pl.DataFrame({"=A1": FORMULAS, "n": -1.5}), tmp_path / "out.xlsx")
    texts, numbers = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in texts] == [
        (f, "s") for f in ["=A1", *FORMULAS]
    ]
    assert {cell.value for cell in numbers[1:]} == {-1.5}


def test_workbook_preserves_large_integers_and_infinity(tmp_path):
    frame = pl.DataFrame({"Card": [10**17 + 1] * 2, "Paid": [float("inf"), 1.5]})
    write_table(frame, tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert rows[1:] == [(str(10**17 + 1), "inf"), (str(10**17 + 1), 1.5)]


def test_list_is_joined_into_one_cell_on_standard_output(capfd):
    write_table(pl.DataFrame({"id": [1, 2], "reasons": [["high", "rare"], []]}), "-")
    assert capfd.readouterr().out == "id,reasons\n1,high; rare\n2,\n"


def test_exception_preserves_the_existing_file_and_removes_temporary_files(saved, tmp_path):
    path = saved("old")
    with pytest.raises(KeyError), TableWriter(path) as writer:
        writer.write(pl.DataFrame({"a": [1]}))
        raise KeyError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("name", "cause"), [("out.pdf", "parquet"), ("no/out.csv", "folder")])
def test_constructor_rejects_an_invalid_output_path(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        TableWriter(tmp_path / name)


def test_row_count_above_the_sheet_limit_is_rejected(tmp_path):
    with pytest.raises(InputError, match="CSV or Parquet"):
        write_table(pl.DataFrame({"a": range(1_048_576)}), tmp_path / "out.xlsx")


def test_input_column_that_conflicts_with_a_result_is_renamed():
    cells = pl.DataFrame({"score": [700], "score_input": [1]})
    actual = append_results(cells, pl.DataFrame({"score": [0.5]}))
    assert actual.to_dicts() == [{"score_input_input": 700, "score_input": 1, "score": 0.5}]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_write_with_results_equals_write_of_appended_results(tmp_path, suffix, on_disk):
    tables = [pl.DataFrame({"Score": [7], "Note": "=A1"}), pl.DataFrame({"NOTE": ["b"], "New": 1})]
    results = pl.DataFrame({"score": [0.5], "reasons": [["-why", "not"]]})
    with (
        TableWriter(tmp_path / f"a.{suffix}") as direct_writer,
        TableWriter(tmp_path / f"b.{suffix}") as prepared_writer,
    ):
        for cells, chunk in [
            (cells, prepared_writer.prepare_chunk(cells, on_disk)) for cells in tables
        ]:
            direct_writer.write(append_results(cells, results))
            prepared_writer.write_with_results(chunk, results)
    written = read_frame(prepared_writer.path).frame
    assert written.columns == ["Score_input", "Note", "score", "reasons", "New"]
    assert written.equals(read_frame(direct_writer.path).frame)


def test_workbook_column_named_asterisk_is_not_a_wildcard(tmp_path):
    write_table(pl.DataFrame({"*": [1.5, float("nan")], "Paid": [2.0, 3.0]}), tmp_path / "o.xlsx")
    rows = openpyxl.load_workbook(tmp_path / "o.xlsx").active.values
    assert list(rows) == [("*", "Paid"), (1.5, 2), (None, 3)]


def test_workbook_stores_values_that_excel_cannot_represent_as_text(tmp_path):
    frame = pl.DataFrame(
        {
            "Claim": [Decimal(10**19 + 1), Decimal(10**19 + 2)],
            "Paid": [Decimal("12.500000000000000000"), Decimal("0.123456789012345678")],
            "Born": [date(1899, 1, 1), None],
            "Note": ["<r>a & b</r>", None],
        }
    )
    write_table(frame, tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1:] == [
        ("10000000000000000001", 12.5, "1899-01-01", "<r>a & b</r>"),
        ("10000000000000000002", "0.123456789012345678", None, None),
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["x" * 40_000],
        [["x" * 20_000] * 2],
        [b"x" * 20_000],
        pl.Series(["x" * 40_000], dtype=pl.Categorical),
    ],
    ids=["text", "list", "binary", "categorical"],
)
def test_cell_above_the_sheet_limit_is_rejected(tmp_path, cells):
    with pytest.raises(InputError, match=r"column 'Note' has 40,00\d characters"):
        write_table(pl.DataFrame({"Note": cells}), tmp_path / "out.xlsx")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_column_whose_types_have_no_supertype_becomes_text(tmp_path, suffix):
    with TableWriter(tmp_path / f"out.{suffix}") as writer:
        for value in [Decimal(10**19 + 1), 1.5, date(2024, 1, 5), b"\xff", [1]]:
            writer.write(pl.DataFrame({"Ward": "A", "*": [value]}))
    expected = ["10000000000000000001", "1.5", "2024-01-05", "ff", "[1]"]
    assert read_frame(writer.path).frame["*"].to_list() == expected


def test_ambiguous_spellings_of_a_name_stay_separate_columns(tmp_path):
    with TableWriter(tmp_path / "out.parquet") as writer:
        writer.write(pl.DataFrame({"note": "a"}))
        writer.write(pl.DataFrame({"Note": "b", "NOTE": "c"}))
    assert pl.read_parquet(writer.path).rows() == [("a", None, None), (None, "b", "c")]
