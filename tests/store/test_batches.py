import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sqlalchemy import func, select

from claimsift.store import batch_writer, batches, removal, schema
from claimsift.store.arrow_codec import decode_frame, encode_frame
from claimsift.store.batch_writer import BatchContents
from claimsift.store.database import StoreError

CHUNK_SIZES = [1, 3, 9000, 16, 1, 700, 4096, 2]
RECORD_COUNT = sum(CHUNK_SIZES)


ALL_PARTS = (*batches.RECORD_PARTS, *batches.RESULT_PARTS)


@pytest.fixture
def store(connection):
    """A connection to a store with batches written in chunks of `CHUNK_SIZES` records."""
    first_number = 0
    for chunk_size in CHUNK_SIZES:
        numbers = np.arange(first_number, first_number + chunk_size)
        records = pl.DataFrame({"n": numbers}).with_columns(text=pl.format("claim {}", "n"))
        results = {
            "results": records.select(flagged=pl.col("n") % 10 == 0),
            "signals": pl.DataFrame({"signals": np.stack([numbers, -numbers], axis=1)}),
        }
        contents = BatchContents(
            numbers,
            {"records": records, "raw_cells": records.select(n=pl.format("0{}", "n"))},
            {1: results},
            {"all": numbers + 1, "rare": numbers == 9010},
        )
        batch_writer.write_batches(connection, contents)
        first_number += chunk_size
    return connection


def test_fetch_records_returns_rows_in_the_requested_order(store):
    numbers = np.array([RECORD_COUNT - 1, 0, 5000, 4, 5000, 4099, 4100])
    frames = batches.fetch_records(store, numbers, ("records", "signals"))
    assert frames["records"]["text"].to_list() == [f"claim {number}" for number in numbers]
    assert frames["signals"]["signals"].to_list() == [[number, -number] for number in numbers]


@pytest.mark.parametrize(
    ("start", "stop"), [(0, RECORD_COUNT), (2, 3), (4100, 9010), (9000, RECORD_COUNT)]
)
def test_any_record_range_can_be_read(store, start, stop):
    runs = list(batches.iter_numbered_batches(store, start, stop, ("records",)))
    assert all(np.array_equal(numbers, frames["records"]["n"]) for numbers, frames in runs)
    assert [n for _, frames in runs for n in frames["records"]["n"]] == list(range(start, stop))
    hashes = batches.read_hashes(store, "all", start, stop)
    assert hashes.tolist() == list(range(start + 1, stop + 1))


def test_count_records_returns_stored_and_flagged_counts(store):
    assert batches.get_next_record_number(store) == RECORD_COUNT
    assert batches.count_records(store) == (RECORD_COUNT, len(range(0, RECORD_COUNT, 10)))


def test_merge_small_batches_preserves_contents(store):
    def read_contents():
        frames = batches.fetch_records(store, np.arange(RECORD_COUNT), ALL_PARTS)
        hashes = [
            batches.read_hashes(store, name, 0, RECORD_COUNT).tolist() for name in ("all", "rare")
        ]
        return [frame.rows() for frame in frames.values()], hashes, batches.count_records(store)

    expected = read_contents()
    batch_writer.merge_small_batches(store, 0)
    assert store.scalar(select(func.count()).select_from(schema.record_batches)) == 6
    assert read_contents() == expected


def test_result_generations_are_preserved_by_merging_and_removal(store):
    for start, stop in batches.get_batch_ranges(store, 0, 3):
        results = pl.DataFrame({"flagged": [True] * (stop - start)})
        batch_writer.add_results(store, start, 2, results, results)
    batch_writer.merge_small_batches(store, 0)
    removal.remove_records_before(store, 1, schema.get_utc_now())

    def get_flags(generation):
        frames = batches.fetch_records(store, np.arange(1, 6), ["results"], generation=generation)
        return frames["results"]["flagged"].to_list()

    assert batches.get_batch_ranges(store, 0, 3) == [(1, 4)]
    assert get_flags(1) == [False] * 5
    assert get_flags(None) == [True] * 3 + [False] * 2
    assert batches.count_records(store) == (RECORD_COUNT - 1, len(range(10, RECORD_COUNT, 10)) + 3)


def test_corrupt_batch_raises_store_error(store):
    store.execute(
        schema.record_batches.update().values(records=b"\xff" * 4 + b"\x10\0\0\0 damaged")
    )
    with pytest.raises(StoreError, match="damaged"):
        batches.fetch_records(store, np.array([0]), ("records",))


def test_batch_buffers_contain_no_reasons_of_other_batches(connection):
    rows = pl.DataFrame({"n": range(2 * batches.BATCH_ROWS)})
    reasons = pl.format("the reason for record {}.", "n")
    results = rows.select(flagged=pl.col("n") >= 0, reasons=reasons)
    frames = {"records": rows, "raw_cells": rows}, {1: {"results": results, "signals": rows}}
    batch_writer.write_batches(connection, BatchContents(np.arange(len(rows)), *frames, {}))
    for blob in connection.scalars(select(schema.batch_results.c.results)):
        (column,) = pa.ipc.open_stream(blob).read_all()["reasons"].chunks
        buffer_bytes = b"".join(bytes(buffer) for buffer in column.buffers() if buffer)
        assert buffer_bytes.count(b"the reason for") == batches.BATCH_ROWS


def test_deleting_records_leaves_gaps_without_splitting_batches(store):
    stop = batches.get_next_record_number(store)
    batch_count = len(batches.get_batch_ranges(store, 0, stop))
    is_stored = np.arange(stop) % 7 > 1
    for remainder in (0, 1):
        removal.remove_records(store, np.arange(remainder, stop, 7))
    assert len(batches.get_batch_ranges(store, 0, stop)) <= batch_count
    batch_writer.merge_small_batches(store, 0)

    numbers = np.flatnonzero(is_stored)
    assert batches.count_records(store)[0] == len(numbers)
    assert batches.get_next_record_number(store) == numbers[-1] + 1
    assert np.array_equal(batches.get_stored_mask(store, np.arange(stop)), is_stored)
    assert np.array_equal(
        batches.fetch_records(store, numbers, ("records",))["records"]["n"], numbers
    )
    hashes = batches.read_hashes(store, "all", 0, stop)
    assert np.array_equal(hashes, np.where(is_stored, np.arange(stop) + 1, 0))
    assert not list(batches.iter_numbered_batches(store, 14, 16, ("records",)))


def test_projection_to_an_absent_column_decodes_the_whole_frame():
    frame = pl.DataFrame({"a": [1], "b": [2]})
    assert decode_frame(encode_frame(frame), ["a", "absent"]).equals(frame)
