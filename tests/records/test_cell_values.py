"""Placeholders, overpunch, day numbers and code spellings, as frames and as single records."""

from datetime import date, timedelta

import polars as pl
import pytest
from numpy.testing import assert_array_equal

from claimsift.errors import InputError
from claimsift.records.table_parsing import parse_frame, to_records
from claimsift.schema.format_resolution import ParseOptions
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Role, Roles

ROW_COUNT = 200
DAYS = [date(2024, 1, 1) + timedelta(row) for row in range(ROW_COUNT)]
ROLES = {"Date": "time", "DOB": "date", "Paid": "amount", "Age": "number"}
ROLES |= {"Member": "entity", "Dx": "code"}


def read_cell(column, cell, formats=None):
    """Return the text of the parsed cell, after checking that a frame and a dict agree."""
    roles = Roles(ROLES, formats)
    row = dict.fromkeys(ROLES) | {"Date": "2024-03-14", column: cell}
    from_dict, from_frame = to_records([row], roles), to_records(pl.DataFrame([row]), roles)
    assert_array_equal(from_dict.digests, from_frame.digests)
    assert from_dict.to_frame().equals(from_frame.to_frame())
    assert from_dict.get_text(0, column) == from_frame.get_text(0, column)
    return from_dict.get_text(0, column)


def fit_column(name, cells):
    """Return records with inferred roles, whose column `name` repeats `cells`."""
    frame = pl.DataFrame({"ServiceDate": DAYS, name: (cells * ROW_COUNT)[:ROW_COUNT]})
    return to_records(frame, infer_roles(frame))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *(("DOB", text) for text in ("1000-01-01", "0001-01-01", "01/01/1900", "12/31/9999", ".")),
        *(("DOB", value) for value in (date(1, 1, 1), date(1900, 1, 1), 99991231, "0000-00-00")),
        *(("Date", "9999-12-31 23:59:59"), ("Paid", "-99999999.99"), ("Paid", -99999999.99)),
        *(("Paid", "~"), ("Age", -99), ("Age", "-999"), ("Dx", "~"), ("Dx", " . ")),
        *(("Member", text) for text in ("UNKNOWN", "Unknown", "~", "000000000", "9999999999")),
    ],
)
def test_placeholder_is_missing_without_a_warning(column, cell):
    assert read_cell(column, cell) == ""


@pytest.mark.parametrize(
    ("column", "cell", "column_format", "expected"),
    [
        ("Paid", "-99.00", None, "-99"),
        ("Paid", -999.99, None, "-999.99"),
        ("Dx", "UNKNOWN", None, "UNKNOWN"),
        ("DOB", "1900-01-02", None, "1900-01-02"),
        ("DOB", "05/20/36", None, "1936-05-20"),
        ("DOB", "20-MAY-25", None, "1925-05-20"),
        ("DOB", "03/20/24", None, "2024-03-20"),
        ("DOB", "05/20/2036", None, "2036-05-20"),
        ("DOB", -3000, "sas-days", "1951-10-15"),
        ("Date", "23376", "sas-days", "2024-01-01"),
        ("Date", 19723, "unix-days", "2024-01-01"),
        ("Date", "2024-03-14T22:30:00-08:00", None, "2024-03-14 22:30:00"),
        ("Paid", "0000168H", None, "16.88"),
        ("Paid", "0000168Q", None, "-16.88"),
        ("Paid", "10}", None, "-1"),
        ("Paid", "168H", "overpunch", "16.88"),
        ("Paid", "00001688", "overpunch", "16.88"),
        ("Paid", "16.88", "overpunch", "16.88"),
        ("Dx", "K21.9", "undotted", "K219"),
        ("Dx", "E8342", "icd10-dotted", "E83.42"),
        ("Dx", "I10", "icd10-dotted", "I10"),
        ("Dx", "E8490", "icd9-dotted", "E849.0"),
        ("Dx", 4019, "icd9-dotted", "401.9"),
        ("Dx", "0450", "unpadded", "450"),
        ("Member", 123, "zero-padded-6", "000123"),
    ],
)
def test_cell_is_read_by_its_role_and_format(column, cell, column_format, expected):
    assert read_cell(column, cell, column_format and {column: column_format}) == expected


@pytest.mark.parametrize(
    ("column", "cell"),
    [("Date", 2024), ("DOB", "2024"), ("Date", 23376), ("Paid", True), ("Paid", "5K")],
)
def test_cell_without_a_certain_value_is_invalid(column, cell):
    with pytest.warns(UserWarning, match=f"'{column}' has 1 cell"):
        to_records([{column: cell}], Roles(ROLES))


def test_boolean_amount_in_a_frame_is_invalid():
    for cells in ([True, False], ["TRUE", "false"]):
        with pytest.warns(UserWarning, match="'Paid' has 2 cell"):
            to_records(pl.DataFrame({"Paid": cells}), Roles({"Paid": "amount"}))


def test_workspace_from_release_0_2_keeps_the_hashes_of_placeholders():
    formats = {"Member": "case-insensitive"}
    assert read_cell("Member", "UNKNOWN", formats) == "UNKNOWN"
    assert read_cell("Dx", "~", formats) == "~"


@pytest.mark.parametrize(
    ("name", "cells", "role", "expected"),
    [
        ("DeathDate", ["01DEC2023", *"." * 30], Role.DATE, "2023-12-01"),
        ("Discharged", ["2024-01-03", "0001-01-01", "0001-01-01"], Role.DATE, "2024-01-03"),
        ("PaidDate", ["01312024", "02032024"], Role.DATE, "2024-01-31"),
        ("Posting", [1312024, 12032024], Role.DATE, "2024-01-31"),
        ("PaidDate", ["31-JAN-24 12.00.00.000000000 AM"], Role.DATE, "2024-01-31"),
        ("Paid", ["0000168H", "0003359{", "0000157M"], Role.AMOUNT, "16.88"),
        ("Procedure", ["3074F", "0042T", "1123F"], Role.CODE, "3074F"),
    ],
)
def test_role_is_inferred(name, cells, role, expected):
    records = fit_column(name, cells)
    assert (records.roles.by_column[name], records.get_text(0, name)) == (role, expected)


@pytest.mark.parametrize(
    ("name", "cells", "other_spellings"),
    [
        ("Diagnosis", ["K21.9", "I10", "Z00.00"], ["K219", "I10", "Z0000"]),
        ("ICD_DGNS_CD1", ["4019", "V5869", "042"], ["401.9", "V58.69", "042"]),
        ("ndc_code", ["00060234567", "50468486051"], [60234567, 50468486051]),
        ("RevenueCode", ["450", "250"], ["0450", "0250"]),
        ("MemberID", ["000123", "004567"], ["123", "4567"]),
    ],
)
def test_later_spelling_gets_the_fitted_hash(name, cells, other_spellings):
    fitted = fit_column(name, cells)
    later = to_records([{name: cell} for cell in other_spellings], fitted.roles)
    assert_array_equal(later.codes, fitted.codes[: len(cells)])


def test_codes_of_different_widths_stay_distinct():
    records = fit_column("ProcedureCode", ["0450", "450", "045", "3893"])
    assert len(set(records.codes[:4, 0])) == 4


def test_origin_of_day_numbers_is_detected_or_required():
    def parse_days(first_day, origin=None):
        frame = pl.DataFrame({"ServiceDate": range(first_day, first_day + 30), "DOB": -3000})
        records = parse_frame(frame, infer_roles(frame), ParseOptions(origin))
        return records.get_text(0, "ServiceDate"), records.get_text(0, "DOB")

    assert parse_days(23376) == ("2024-01-01", "1951-10-15")
    assert parse_days(19723, "unix-days") == ("2024-01-01", "1961-10-15")
    with pytest.raises(InputError, match=r"'ServiceDate'.*--dates sas-days"):
        parse_days(19723)


def test_minority_of_rows_in_the_other_date_order_is_rejected():
    texts = [f"{day:%m/%d/%Y}" if row % 13 else f"{day:%d/%m/%Y}" for row, day in enumerate(DAYS)]
    with pytest.raises(InputError, match="both orders"):
        to_records(pl.DataFrame({"Date": texts}), Roles({"Date": "time"}))
