"""Literal quotation marks, shifted rows, fixed-width text, hidden sheets and bare formulas."""

import io

import openpyxl
import pytest
import xlsxwriter

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import read_frame

HEADER = ["ClaimID", "Date", "City", "Paid", "Note"]


def make_rows(row_count=100):
    return [[f"C{row}", "2024-03-14", "Reno", f"{row}.5", "visit"] for row in range(row_count)]


def join_rows(rows, separator="|"):
    return "".join(separator.join(row) + "\n" for row in [HEADER, *rows])


@pytest.mark.parametrize("separator", "|,\t")
@pytest.mark.parametrize("column", [2, 4])
@pytest.mark.parametrize("text", ['"STAT" LAB', '"5 INCH', '"A" and "B"'])
def test_quotation_mark_at_the_start_of_a_cell_is_literal(saved, separator, column, text):
    rows = make_rows()
    rows[3][column] = rows[4][column] = rows[70][column] = text
    rows[80][4] = 'gauze 5"'
    assert read_frame(saved(join_rows(rows, separator))).frame.rows() == list(map(tuple, rows))


def test_quoted_cells_beside_a_literal_quotation_mark_are_unquoted(saved):
    rows = make_rows()
    rows[70][2:] = ['"Reno, NV"', "5.5", '"STAT" LAB']
    rows[71][4] = '"two\nlines"'
    frame = read_frame(saved(join_rows(rows, ","))).frame
    assert frame.row(70)[2:] == ("Reno, NV", "5.5", '"STAT" LAB')
    assert frame["Note"][71] == "two\nlines"


@pytest.mark.parametrize("note", ["visit", '"a|b"', '"two\nlines"', ""])
@pytest.mark.parametrize("shifted_rows", [[70], range(70, 90)])
def test_row_that_lacks_an_inner_cell_is_rejected(saved, note, shifted_rows):
    rows = make_rows()
    for row in rows:
        row[4] = note
    for index in shifted_rows:
        del rows[index][2]
    with pytest.raises(InputError, match="row 72: it has 4 cells, and the header has 5"):
        read_frame(saved(join_rows(rows)))


@pytest.mark.parametrize("short_rows", [[70], range(0, 100, 2)])
def test_rows_may_omit_their_last_cells(saved, short_rows):
    rows = make_rows()
    for index in short_rows:
        rows[index].pop()
    frame = read_frame(saved(join_rows(rows))).frame
    assert (frame["Note"].null_count(), frame["Paid"][70]) == (len(short_rows), "70.5")


def test_separator_that_gbk_consumes_is_reported_with_the_option(saved):
    rows = make_rows()
    for row in rows[::3]:
        row[3] = "San José"
    for row in rows:
        row[4] = "内科门诊".encode("gbk").decode("cp1252")  # makes the detection select GBK
    path = saved(join_rows(rows).encode("cp1252"))
    with pytest.raises(InputError, match=r"row 2: it has 4 cells.*--encoding cp1252"):
        read_frame(path)
    assert read_frame(path, ReadOptions("cp1252")).frame.rows() == list(map(tuple, rows))


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("", "{0:013}P{0:09}20240314N390   {0:012}"),
        ("", "{0:013}P{0:09}20240314{0:012}"),
        ("CLAIM   MEMBER  PAID\n", "C{0:<7}M{0:<7}{0}.5"),
        ("", "C{0:<7}{1:<20}{0:08}"),
    ],
)
def test_fixed_width_file_is_rejected_as_such(saved, header, template):
    lines = [template.format(row, "A" * (3 + row % 4) + ", JO") + "\n" for row in range(30)]
    with pytest.raises(InputError, match="fixed width"):
        read_frame(saved(header + "".join(lines)))


def test_single_column_of_long_ids_is_not_fixed_width(saved):
    assert read_frame(saved("id\n" + "".join(f"{row:064}\n" for row in range(3)))).frame.height == 3


def save_workbook(workbook):
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def test_hidden_sheet_is_read_only_by_name(saved):
    workbook = openpyxl.Workbook()
    hidden_sheet = workbook.create_sheet("Old")
    hidden_sheet.sheet_state = "hidden"
    for sheet, row_count in ((workbook.active, 5), (hidden_sheet, 50)):
        for row in [HEADER, *make_rows(row_count)]:
            sheet.append(row)
    path = saved(save_workbook(workbook))
    assert read_frame(path).frame.height == 5
    assert read_frame(path, ReadOptions(sheet="Old")).frame.height == 50


def test_formulas_without_results_are_rejected(saved):
    workbook = openpyxl.Workbook()
    for row in [HEADER, *([*row[:3], "=2*3", "visit"] for row in make_rows(5))]:
        workbook.active.append(row)
    with pytest.raises(InputError, match=r"row 2: 5 formula\(s\) in column D have no stored"):
        read_frame(saved(save_workbook(workbook)))


def test_formulas_with_dummy_zeros_are_rejected_and_with_results_are_read(tmp_path):
    def write_workbook(results):
        with xlsxwriter.Workbook(path := tmp_path / "claims.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, HEADER)
            for index, (row, result) in enumerate(zip(make_rows(5), results, strict=True), 1):
                sheet.write_row(index, 0, row)
                sheet.write_formula(index, 3, "=2*3", None, result)
        return path

    with pytest.raises(InputError, match="column D have no stored"):
        read_frame(write_workbook([0] * 5))
    assert read_frame(write_workbook([0, 0, 0, 0, 6])).frame["Paid"].to_list() == [*"00006"]
