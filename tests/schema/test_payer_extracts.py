"""Inference on extracts with payers' column names and many adjustments."""

import polars as pl
import pytest

from claimsift.records.table_parsing import to_records
from tests.schema.test_fields import CLAIMS, LINES, cycle_values, infer_schema

ORIGINALS = LINES.drop("TotalPaid")


@pytest.mark.parametrize("originals", [ORIGINALS, CLAIMS], ids=["lines", "claims"])
@pytest.mark.parametrize(
    ("column", "original", "adjusted"),
    [
        ("CLM_FREQ", pl.lit(1), pl.lit(7)),
        ("ClaimStatus", pl.lit("paid"), pl.lit("void")),
        ("Paid", pl.col("Paid"), -pl.col("Paid")),
    ],
)
def test_many_adjustments_under_one_id_keep_the_id(originals, column, original, adjusted):
    adjustments = originals.head(150).with_columns(adjusted.alias(column))
    schema = infer_schema(pl.concat([originals.with_columns(original.alias(column)), adjustments]))
    assert (schema.claim, schema.line) == ("ClaimID", "LineNo" if originals is ORIGINALS else None)


def test_many_unmarked_repeats_leave_no_id():
    frame = pl.concat([ORIGINALS, ORIGINALS.head(150)]).with_columns(ClaimStatus=pl.lit("paid"))
    assert infer_schema(frame).claim is None


@pytest.mark.parametrize("name", ["recipient_id", "RECIP_NO"])
def test_recipient_is_the_member_despite_few_values(name):
    frame = CLAIMS.drop("Member").with_columns(pl.format("R{}", pl.row_index() % 6).alias(name))
    assert infer_schema(frame).member == name


def test_third_party_payment_is_not_the_paid_amount():
    frame = CLAIMS.rename({"Paid": "TOTAL_AMT"}).with_columns(TPL_PAID_AMT=pl.row_index() % 4)
    assert infer_schema(frame).paid_amount == "TOTAL_AMT"


def test_check_date_is_the_paid_date():
    frame = CLAIMS.drop("End").with_columns(check_dt=pl.col("Start") + pl.duration(days=7))
    schema = infer_schema(frame)
    assert (schema.paid_date, schema.end_date) == ("check_dt", None)


def test_negative_nines_in_an_abbreviated_age_column_are_missing():
    frame = CLAIMS.with_columns(mbr_age=pl.when(pl.row_index() < 30).then(-99).otherwise(40))
    records = to_records(frame, infer_schema(frame).roles)
    assert records.to_frame()["mbr_age"].null_count() == 30


def test_detail_number_is_the_line():
    frame = ORIGINALS.rename({"ClaimID": "TCN", "LineNo": "DTL_NBR"})
    schema = infer_schema(frame.with_columns(DTL_STATUS=cycle_values("P", "D")))
    assert (schema.claim, schema.line, schema.status) == ("TCN", "DTL_NBR", "DTL_STATUS")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"type_of_bill": ("0131", "0137")}, "type_of_bill"),
        ({"BillType": ("0131", "0137"), "FreqCode": (1, 7)}, "FreqCode"),
        ({"TransactionType": ("Original", "Void")}, "TransactionType"),
        ({"TransactionType": ("Purchase", "Adjustment")}, None),
    ],
)
def test_frequency_code_is_found_by_bill_type_or_words(columns, expected):
    frame = CLAIMS.with_columns(**{name: cycle_values(*values) for name, values in columns.items()})
    assert infer_schema(frame).frequency_code == expected
