import threading

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift.errors import InputError
from claimsift.io import batching, decompression
from claimsift.io.batching import BatchReader
from claimsift.io.input_file import ReadOptions


@pytest.fixture
def multi_block_csv(tmp_path, monkeypatch):
    """The path and frame of a file whose last column is null in all but the last blocks."""
    monkeypatch.setattr(decompression, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(decompression, "_MAX_BLOCK_EXTENSION_BYTES", 100)
    late_values = [None] * 2500 + ["x"] * 500
    claim_ids = [f"C{number}" for number in range(3000)]
    frame = pl.DataFrame({"Claim": claim_ids, "Ward": "a", "Late": late_values})
    frame.write_csv(tmp_path / "claims.csv")
    return tmp_path / "claims.csv", frame


@pytest.mark.parametrize(
    ("batch_rows", "expected_sizes"),
    [(None, [3000]), (3000, [3000]), (1000, [1000] * 3), (2999, [2999, 1])],
)
def test_prefetched_reader_yields_contiguous_batches(multi_block_csv, batch_rows, expected_sizes):
    path, frame = multi_block_csv
    with BatchReader(path, ReadOptions(), batch_rows).prefetch_first_batch() as reader:
        batches = list(reader)
    assert [len(batch.frame) for batch in batches] == expected_sizes
    assert [batch.line_numbers[0] for batch in batches] == list(range(2, 3002, expected_sizes[0]))
    assert {count for batch in batches for count in batch.frame.n_chunks("all")} == {1}
    assert_frame_equal(pl.concat(batch.frame for batch in batches), frame)


def test_prefetch_error_is_raised_by_next(tmp_path):
    (tmp_path / "empty.csv").touch()
    prefetch = BatchReader(tmp_path / "empty.csv", ReadOptions(), None).prefetch_first_batch()
    with prefetch as reader, pytest.raises(InputError, match="empty"):
        next(reader)


def test_prefetch_stops_when_the_context_exits(multi_block_csv, monkeypatch):
    chunks, has_started = [], threading.Event()

    def wait_until_finished(input_file, chunk):
        chunks.append(chunk)
        has_started.set()
        while not reader._is_finished:
            threading.Event().wait(0.001)

    monkeypatch.setattr(batching, "_check_cell_sizes", wait_until_finished)
    reader = BatchReader(multi_block_csv[0], ReadOptions(), None)
    with reader.prefetch_first_batch():
        assert has_started.wait(30)
    assert len(chunks) == 1
