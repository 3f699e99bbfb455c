"""Every input path preserves wall-clock times, also where the offset is not a whole hour."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from claimsift import FTRLFMClassifier
from claimsift.errors import InputError
from claimsift.io.formats import parquet
from claimsift.io.read import read_frame
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.server.api.arrow_body import read_arrow

NOON = 1_709_553_600  # 2024-03-04 12:00 UTC
SECONDS = [NOON, None, NOON + 60]


def make_table(zone):
    return pa.table({"When": pa.array(SECONDS, pa.timestamp("s", zone)), "Paid": [1.0, 2.0, 3.0]})


def convert_via_parquet(table, directory):
    pq.write_table(table, directory / "claims.parquet")
    frame, line_numbers, _ = read_frame(directory / "claims.parquet")
    assert line_numbers.tolist() == [1, 2, 3]
    return frame


def convert_via_http_body(table, directory):
    body = pa.BufferOutputStream()
    with pa.ipc.new_stream(body, table.schema) as stream:
        stream.write(table)
    return read_arrow(body.getvalue().to_pybytes())


CONVERTERS = {
    "arrow": lambda table, directory: convert_to_frame(table),
    "pandas": lambda table, directory: convert_to_frame(table.to_pandas()),
    "pandas on arrow": lambda table, directory: convert_to_frame(
        table.to_pandas(types_mapper=pd.ArrowDtype)
    ),
    "parquet": convert_via_parquet,
    "http": convert_via_http_body,
}


@pytest.mark.parametrize("zone", ["+05:30", "-03:30", "+05:45", "+02:00", "Asia/Kolkata"])
@pytest.mark.parametrize("converter", CONVERTERS)
def test_conversion_preserves_wall_clock_times(converter, zone, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_CHUNK_CELLS", 4)
    frame = CONVERTERS[converter](make_table(zone), tmp_path)
    expected = make_table(zone)["When"].to_pylist()
    assert frame["When"].dt.replace_time_zone(None).to_list() == [
        value and value.replace(tzinfo=None) for value in expected
    ]
    assert frame["Paid"].to_list() == [1.0, 2.0, 3.0]


@pytest.mark.parametrize("convert", [pa.table, pa.Table.to_pandas])
def test_classifier_predictions_are_independent_of_time_zone(convert):
    with_offset, with_utc = (
        FTRLFMClassifier().progressive_proba(convert(make_table(zone)), [0, 1, 0]).tolist()
        for zone in ("+05:30", "UTC")
    )
    assert with_offset == with_utc


def test_corrupt_parquet_with_fractional_offset_raises_input_error(tmp_path):
    path = tmp_path / "claims.parquet"
    pq.write_table(make_table("+05:30"), path)
    data = path.read_bytes()
    path.write_bytes(data[:4] + bytes(60) + data[64:])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_frame(path)
