"""Parquet types that make Polars panic, which prints to stderr even if the error is caught."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from claimsift.io.input_file import ReadOptions
from claimsift.io.lookup_files import read_lookup_table
from claimsift.parsing.string_conversion import to_text_column

UNKNOWN_ZONE, LIST_VIEW = pa.timestamp("us", "Mars/Base"), pa.list_view(pa.int64())


@pytest.mark.parametrize(
    ("value", "dtype", "expected_text"),
    [
        ([7], LIST_VIEW, "[7]"),
        ({"a": [7]}, pa.struct([("a", LIST_VIEW)]), "[7]"),
        (0, UNKNOWN_ZONE, "1970-01-01"),
        ([0], pa.list_(UNKNOWN_ZONE), "1970"),
        ([2**31 - 1], pa.list_(pa.date32()), str(2**31 - 1)),
        ({"a": 2**62}, pa.struct([("a", pa.timestamp("us"))]), str(2**62)),
        ([("a", 2**31 - 1)], pa.map_(pa.string(), pa.date32()), str(2**31 - 1)),
    ],
)
def test_column_is_read_without_a_panic_message(tmp_path, capfd, value, dtype, expected_text):
    path = tmp_path / "table.parquet"
    pq.write_table(pa.table({"Member": ["a", "b"], "Extra": pa.array([value, None], dtype)}), path)
    texts = to_text_column(read_lookup_table(path, ReadOptions()).frame["Extra"])
    assert expected_text in texts[0] and texts[1] is None
    assert capfd.readouterr().err == ""
