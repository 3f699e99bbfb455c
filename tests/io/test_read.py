"""Variations in format, dialect, encoding and layout parse to the same records."""

import csv
import gzip
import io
import zipfile
from datetime import date

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from claimsift.errors import InputError
from claimsift.io import decompression
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import read_batches, read_frame
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Roles

SWAP_DECIMAL_MARKS = str.maketrans(".,", ",.")


def to_csv(frame, separator=",", format_date=str, format_amount=str, missing="", **dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **{"lineterminator": "\n", **dialect})
    writer.writerow(frame.columns)
    formatters = {date: format_date, float: format_amount, type(None): lambda _: missing}
    writer.writerows(
        [formatters.get(type(cell), str)(cell) for cell in row] for row in frame.rows()
    )
    return text.getvalue()


def to_zip(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/claims.csv", text)
        archive.writestr("__MACOSX/export/._claims.csv", "x")
    return buffer.getvalue()


def to_workbook(frame):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Cover"])
    sheet = workbook.create_sheet("Claims")
    for row in [["Claims 2024"], [], frame.columns, *frame.rows(), ["Total", *[None] * 5, 1.5]]:
        sheet.append([None, *row])
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def to_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def format_accounting_amount(amount):
    return f"${amount:,.2f}" if amount >= 0 else f"(${-amount:,.2f})"


SERIALIZERS = {
    "tabs": lambda f: to_csv(f, "\t"),
    "pipes": lambda f: to_csv(f, "|"),
    "european": lambda f: to_csv(
        f, ";", "{:%d.%m.%Y}".format, lambda x: f"{x:,.2f} €".translate(SWAP_DECIMAL_MARKS)
    ),
    "american": lambda f: to_csv(
        f, ",", lambda d: f"{d.month}/{d.day}/{d.year}", format_accounting_amount
    ),
    "compact dates": lambda f: to_csv(f, format_date="{:%Y%m%d}".format),
    "serial dates": lambda f: to_csv(f, format_date=lambda d: (d - date(1899, 12, 30)).days),
    "gbk": lambda f: to_csv(f, format_date=lambda d: f"{d.year}年{d.month}月{d.day}日").encode(
        "gbk"
    ),
    "cp1252": lambda f: to_csv(f, format_amount="£{}".format).encode("cp1252"),
    "utf-16": lambda f: to_csv(f, "\t", lineterminator="\r\n").encode("utf-16"),
    "big-endian utf-16": lambda f: ("\ufeff" + to_csv(f)).encode("utf-16-be"),
    "bom and crlf": lambda f: to_csv(f, lineterminator="\r\n").encode("utf-8-sig"),
    "cr": lambda f: to_csv(f, lineterminator="\r"),
    "null": lambda f: to_csv(f, missing="NULL"),
    "question marks": lambda f: to_csv(f, missing="?"),
    "quoted and spaced": lambda f: to_csv(f, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "lower case": lambda f: to_csv(f).lower().replace(",", " ,"),
    "titles": lambda f: "Claims, 2024\nExported:,today\n\n" + to_csv(f),
    "padded titles": lambda f: "Claims;;;;;;\n;;;;;;\n" + to_csv(f, ";"),
    "separator line": lambda f: "sep=;\n" + to_csv(f, ";"),
    "separator line, not ascii": lambda f: "sep=¦\n" + to_csv(f, "¦"),
    "group header": lambda f: "Who,Who,What,What,What,Sums,Sums\n" + to_csv(f),
    "units": lambda f: to_csv(f).replace("\n", "\n,,,,,each,USD\n", 1),
    "totals on top": lambda f: to_csv(f).replace("\n", "\nTotal,300 claims,,,,900,5.5\n", 1),
    "empty rows": lambda f: to_csv(f).replace("\n", "\n\n , ,,,,,\n", 5) + "\n\n",
    "trailing separators": lambda f: to_csv(f).replace("\n", ",\n"),
    "totals": lambda f: to_csv(f) + 'Grand Total,,,,,900,"12,345.60"\n\n(300 rows affected)',
    "unlabeled totals": lambda f: to_csv(f) + f",,,,,,{f['Paid'].sum():.2f}\n",
    "concatenated files": lambda f: to_csv(f.head(100)) + to_csv(f.slice(100)),
    "no final newline": lambda f: to_csv(f).rstrip(),
    "gzip": lambda f: gzip.compress(to_csv(f).encode()),
    "zip": lambda f: to_zip(to_csv(f)),
    "json lines": pl.DataFrame.write_ndjson,
    "parquet": to_parquet,
    "xlsx": to_workbook,
}


def read_single_batch(path, **arguments):
    (batch,) = read_batches(path, **arguments)
    return batch


@pytest.mark.parametrize("variant", SERIALIZERS)
def test_file_variant_parses_to_the_same_records(claims, saved, variant):
    expected = to_records(claims, infer_roles(claims))
    actual = read_single_batch(saved(SERIALIZERS[variant](claims))).records
    assert list(actual.roles.by_column.values()) == list(expected.roles.by_column.values())
    for name in ("numeric_values", "codes", "digests"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize(
    "variant", ["european", "bom and crlf", "utf-16", "totals", "quoted and spaced"]
)
def test_records_are_independent_of_block_and_batch_size(claims, saved, variant, monkeypatch):
    path = saved(SERIALIZERS[variant](claims))
    expected = read_single_batch(path)
    monkeypatch.setattr(decompression, "BLOCK_BYTES", 1002)
    batches = list(read_batches(path, roles=expected.records.roles, batch_rows=70))
    assert [len(batch.records) for batch in batches] == [70, 70, 70, 70, 20]
    assert_array_equal(
        Records.concat([b.records for b in batches]).digests, expected.records.digests
    )
    assert_array_equal(
        np.concatenate([batch.line_numbers for batch in batches]), expected.line_numbers
    )
    assert batches[-1].progress == 1


@pytest.mark.parametrize(
    ("encoding", "word", "encoding_name"),
    [
        ("gbk", "内科", "GBK"),
        ("gbk", "阿莫西林胶囊", "GBK"),
        ("cp1252", "Müller", "cp1252"),
        ("cp1252", "Pédiatrie générale", "cp1252"),
        ("cp1252", "Größe", "cp1252"),
        ("cp1252", "Women’s", "cp1252"),
        ("utf-8", "Вива", "UTF-8"),
        ("utf-8", "Łódź", "UTF-8"),
        ("utf-8", "£12.50", "UTF-8"),
        ("utf-16", "内科", "UTF-16"),
    ],
)
def test_encoding_is_detected_from_the_last_row_and_reported(saved, encoding, word, encoding_name):
    table = read_frame(saved(("Ward,Paid\n" + "A,1\n" * 50_000 + f"{word},2\n").encode(encoding)))
    assert table.frame["Ward"][-1] == word
    assert any(f"read as {encoding_name}" in note for note in table.notes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "gb18030"])
def test_encoding_is_detected_in_a_file_longer_than_the_sample(saved, encoding):
    text = "\ufeff科室,Paid\n" + "内科,1\n" * 50_000
    assert read_frame(saved(text.encode(encoding))).frame["科室"].unique().to_list() == ["内科"]


def test_encoding_option_overrides_detection(saved):
    path = saved("Ward,Paid\nВива,2\n".encode("cp1251"))
    assert read_frame(path, ReadOptions(encoding="cp1251")).frame.row(0) == ("Вива", "2")


@pytest.mark.parametrize(
    ("text", "option_name", "options", "expected"),
    [
        ("Date,Units\n03/04/2024,1\n", "--dates", ReadOptions(dates="day-first"), "2024-04-03"),
        ("Paid;Units\n1.234;1\n", "--decimal", ReadOptions(decimal=","), "1234"),
        ("Paid\tUnits\n26.000\t1\n500\t2\n", "--decimal", ReadOptions(decimal=","), "26000"),
    ],
)
def test_ambiguity_error_names_the_option_that_resolves_it(
    saved, text, option_name, options, expected
):
    with pytest.raises(InputError, match=f"claims.csv, row 2: Column '{text[:4]}'.*{option_name}"):
        read_single_batch(saved(text))
    assert read_single_batch(saved(text), options=options).records.get_text(0, text[:4]) == expected


def test_mixed_date_orders_are_rejected(saved):
    with pytest.raises(InputError, match="row 4"):
        read_single_batch(saved("Date,Units\n13/04/2024,1\n04/13/2024,1\n03/04/2024,1\n"))


def test_date_order_is_resolved_from_another_column(saved):
    batch = read_single_batch(saved("Start,End\n03/04/2024,25/04/2024\n"))
    assert batch.records.get_text(0, "Start") == "2024-04-03"


def test_stored_formats_apply_only_to_ambiguous_files(saved):
    first_roles = read_single_batch(saved("Date;Paid\n25/04/2024;12,5\n")).records.roles
    stored_roles = Roles.from_toml(first_roles.to_toml())
    ambiguous_records = read_single_batch(
        saved("PAID; date\n1.234;03/04/2024\n"), roles=stored_roles
    ).records
    assert [ambiguous_records.get_text(0, "Date"), ambiguous_records.get_text(0, "Paid")] == [
        "2024-04-03",
        "1234",
    ]
    unambiguous_records = read_single_batch(
        saved("Date,Paid\n03/04/2024,1.234\n03/25/2024,1.5\n"), roles=stored_roles
    ).records
    assert [unambiguous_records.get_text(0, "Date"), unambiguous_records.get_text(0, "Paid")] == [
        "2024-03-04",
        "1.234",
    ]


def test_invalid_cell_is_reported_by_row_and_retained(saved):
    batch = read_single_batch(saved('Report\n\nWard,Paid\n"two\nlines",5\n\nB,about 7\nC,9\n'))
    assert any("row 6: 'about 7' in column 'Paid'" in note for note in batch.notes)
    assert batch.raw_frame["Paid"].to_list() == ["5", "about 7", "9"]
    assert batch.get_typed_cells().row(1) == ("B", None, "Paid: about 7")


@pytest.mark.parametrize(
    "variant", ["titles", "units", "empty rows", "totals", "concatenated files"]
)
def test_skipped_rows_are_reported(claims, saved, variant):
    assert any(
        "skipped" in note for note in read_single_batch(saved(SERIALIZERS[variant](claims))).notes
    )


@pytest.mark.parametrize(
    "text",
    [
        "Loss,Paid\nTotal,5\nPartial,2\nTotal,7\n",
        "Vendor,Ward,Paid\nA,x,5\nB,y,2\nTotal Care Ltd,,7\n",
        "ClaimID,Ward,Paid\nC1,x,5\nC2,y,2\nC3,,\n",
        "id,verdict,note\nC1,normal,\nC2,anomalous,same day\nC3,normal,\n",
        "a,b,c\nx,,\nred,green,blue\nx,y,z\n",
        'Item,Size\nNail,5" long\nPipe,2\nRod,6" long\n',
    ],
)
def test_records_that_resemble_headers_or_footers_are_retained(saved, text):
    assert read_frame(saved(text)).frame.fill_null("").rows() == [
        tuple(line.split(",")) for line in text.splitlines()[1:]
    ]


def test_workbook_preserves_precision_and_leading_zeros(saved):
    frame = pl.DataFrame({name: [1 / 3, 1e-12, 2.5] for name in "abcdef"}).with_columns(
        g=pl.lit("0450")
    )
    actual = read_frame(saved(to_workbook(frame)), parse_numbers=True)
    assert actual.frame.rows() == frame.rows()
    assert actual.line_numbers.tolist() == [4, 5, 6]


def test_workbook_error_value_is_reported(claims, saved):
    frame = claims.head(9).with_columns(Paid=pl.Series(["#DIV/0!", *"12345678"]))
    notes = read_single_batch(saved(to_workbook(frame))).notes
    assert any("row 4: '#ERROR!' in column 'Paid'" in note for note in notes)


def test_index_column_may_be_unnamed(saved):
    frame = read_frame(
        saved('"S1"\t"S2"\n"G1"\t0.5\t1.5\n"G2"\t2.5\tNA\n'), parse_numbers=True
    ).frame
    assert frame.to_dict(as_series=False) == {"": ["G1", "G2"], "S1": [0.5, 2.5], "S2": [1.5, None]}


def test_json_lines_may_omit_keys(claims, saved):
    path = saved(claims.drop("DiagnosisCode").write_ndjson(), "claims.jsonl")
    assert (
        read_single_batch(path, roles=infer_roles(claims)).records.get_text(0, "DiagnosisCode")
        == ""
    )


def test_wide_table_is_parsed_as_numbers(saved):
    genes = pl.DataFrame(np.random.default_rng(0).normal(size=(12, 20_000)).round(3))
    text = genes.with_columns(kind=pl.lit("tumour")).write_csv(separator=";", decimal_comma=True)
    table = read_frame(saved(text.replace("tumour\n", "tumour\nfailed", 1)), parse_numbers=True)
    assert_array_equal(
        table.frame.drop("kind").to_numpy().ravel()[20_001:], genes.to_numpy().ravel()[20_001:]
    )
    assert table.frame["kind"].dtype == pl.String
    assert "row 3" in table.notes[-1]


cell_texts = st.text(st.sampled_from("ab1 ,;|\t\"\n'é中"), max_size=6).map("x{}x".format)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(cell_texts, cell_texts, cell_texts), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_arbitrary_cells_round_trip_through_csv(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    frame = pl.DataFrame(rows, schema=["one", "two", "three"], orient="row")
    path.write_bytes(to_csv(frame, separator).encode())
    assert read_frame(path).frame.rows() == rows
