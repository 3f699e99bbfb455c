"""Every Parquet column type can be scanned, and written in every output format."""

from datetime import date, time, timedelta
from decimal import Decimal

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from claimsift.io.read import read_frame
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims

ROW_COUNT = 120
# Each column has a type, its value, and that value's text in a CSV file.
POLARS_COLUMNS = {
    "null": (pa.null(), None, None),
    "bool": (pa.bool_(), True, "true"),
    "uint64": (pa.uint64(), 2**64 - 1, "18446744073709551615"),
    "float16": (pa.float16(), 1.5, "1.5"),
    "decimal32": (pa.decimal32(5, 2), Decimal("1.25"), "1.25"),
    "decimal128": (pa.decimal128(20, 0), Decimal(10**19 + 1), "10000000000000000001"),
    "time": (pa.time64("us"), time(1, 2), "01:02:00"),
    "duration": (pa.duration("s"), timedelta(seconds=90), "90.0"),
    "date64": (pa.date64(), date(1850, 1, 2), "1850-01-02"),
    "infinite_date": (pa.date32(), 2**31 - 1, "out of range: 2147483647"),
    "infinite_timestamp": (pa.timestamp("us"), 2**63 - 1, "out of range: 9223372036854775807"),
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), "a", "a"),
    "json": (pa.json_(), '{"a": 1}', '{"a": 1}'),
    "bool8": (pa.bool8(), 1, "1"),
    "tensor": (pa.fixed_shape_tensor(pa.int8(), [2]), [1, 2], "[1, 2]"),
    "text_list": (pa.list_(pa.string()), ["a", "b"], "a; b"),
    "binary_list": (pa.list_(pa.binary()), [b"\xff"], '["ff"]'),
    "struct": (pa.struct({"^a$": pa.binary()}), {"^a$": b"\xff"}, '{"^a$": "ff"}'),
    "map": (pa.map_(pa.date32(), pa.int8()), [(date(2024, 1, 5), 1)], '{"2024-01-05": 1}'),
}
# A file with one of these is read by PyArrow.
PYARROW_COLUMNS = {
    "binary": (pa.binary(), b"\xff\0", "ff00"),
    "uuid": (pa.uuid(), bytes(range(16)), bytes(range(16)).hex()),
    "decimal256": (pa.decimal256(60, 0), Decimal(10**50 + 1), str(10**50 + 1)),
    "unknown_zone": (pa.timestamp("s", "Mars/Gale"), 60, "1970-01-01 00:01:00"),
    "list_view": (pa.list_view(pa.int8()), [1], "[1]"),
}


@pytest.mark.parametrize(
    "columns", [POLARS_COLUMNS, POLARS_COLUMNS | PYARROW_COLUMNS], ids=["polars", "pyarrow"]
)
def test_every_type_is_scanned_to_every_output_format(tmp_path, columns):
    table = make_claims(ROW_COUNT).to_arrow()
    for name, (data_type, value, _) in columns.items():
        table = table.append_column(name, pa.array([value] * ROW_COUNT, data_type))
    pq.write_table(table, tmp_path / "claims.parquet")
    with WorkspaceWriter(tmp_path / "workspace") as workspace:
        for suffix in ("csv", "parquet", "jsonl", "xlsx"):
            output_path = tmp_path / f"out.{suffix}"
            scan_files(workspace, ScanOptions([tmp_path / "claims.parquet"], "ann", output_path))
            assert read_frame(output_path).frame["decimal128"].cast(str)[0] == str(10**19 + 1)
    row = read_frame(tmp_path / "out.csv").frame.row(0, named=True)
    assert {name: row[name] for name in columns} == {
        name: text for name, (_, _, text) in columns.items()
    }


def test_json_column_without_an_arrow_schema_is_text(tmp_path):
    table = pa.table({"Detail": pa.array(['{"a": 1}'], pa.json_())})
    pq.write_table(table, tmp_path / "claims.parquet", store_schema=False)
    assert read_frame(tmp_path / "claims.parquet").frame.item() == '{"a": 1}'


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "xlsx"])
def test_name_that_is_a_pattern_is_escaped(tmp_path, suffix):
    frame = pl.DataFrame({"^a$": ["x", "y"], "*": ["1", "2"], "Paid": ["5", "6"]})
    path = tmp_path / f"claims.{suffix}"
    if suffix == "xlsx":
        workbook = openpyxl.Workbook()
        for row in (frame.columns, *frame.rows()):
            workbook.active.append(row)
        workbook.save(path)
    else:
        getattr(frame, f"write_{suffix.replace('jsonl', 'ndjson')}")(path)
    actual = read_frame(path).frame
    assert (actual.columns, actual.rows()) == (["^a$_", "*", "Paid"], frame.rows())


def test_blank_name_beside_its_placeholder_is_scanned(scan_tables):
    """pandas writes this header for a table that it has saved, read and saved again."""
    claims = make_claims(ROW_COUNT).with_row_index("Unnamed: 0").with_row_index("")
    _, output = scan_tables(claims)
    assert output.columns[:3] == ["", "Unnamed: 0", "ClaimID"]


def test_blank_key_does_not_collide_with_its_replacement():
    frame = convert_to_frame([{"": 1, "column_0": 2}])
    assert frame.to_dicts() == [{"column_0_": 1, "column_0": 2}]
