"""The `FormatReader` contract, tested on every registered reader."""

import gzip
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

from claimsift import read_claims
from claimsift.errors import InputError
from claimsift.io.batching import BatchReader
from claimsift.io.chunk import concat_chunks
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.io.input_file import InputFile, ReadOptions
from claimsift.io.read import read_batches, read_column_names, read_frame
from claimsift.io.reader_registry import create_reader, get_reader_classes, get_supported_suffixes
from claimsift.io.write import write_table
from claimsift.records.table_parsing import to_records
from claimsift.schema.roles import Role
from tests.io.fhir.samples import format_ndjson, iter_explanations
from tests.io.x12.samples import build_claims, format_837

READER_CLASSES = get_reader_classes()


def write_table_sample(claims, path):
    write_table(claims, path)
    return claims


def write_x12_sample(claims, path):
    path.write_text(format_837(build_claims(100)))
    return read_claims(path)


def write_fhir_sample(claims, path):
    path.write_text(format_ndjson(iter_explanations(100)))
    return read_claims(path)


# By reader name: a function that writes a sample file and returns the rows expected from it.
SAMPLE_WRITERS = {
    "csv": write_table_sample,
    "parquet": write_table_sample,
    "jsonl": write_table_sample,
    "excel": write_table_sample,
    "fhir": write_fhir_sample,
    "x12": write_x12_sample,
}


@pytest.fixture(scope="module", params=READER_CLASSES, ids=lambda reader_class: reader_class.name)
def reader_class(request):
    return request.param


@pytest.fixture(scope="module")
def sample(reader_class, claims, tmp_path_factory):
    """The path of the reader's sample file, and the expected frame."""
    path = tmp_path_factory.mktemp("sample") / f"sample{reader_class.suffixes[0]}"
    return path, SAMPLE_WRITERS[reader_class.name](claims, path)


def open_reader(path):
    return create_reader(FileStream(InputFile(path, ReadOptions())))


def test_every_reader_has_a_unique_name_and_a_sample():
    assert sorted(reader_class.name for reader_class in READER_CLASSES) == sorted(SAMPLE_WRITERS)


def test_supported_suffixes_list_formats_then_archives():
    *format_suffixes, gzip_suffix, zip_suffix = get_supported_suffixes()
    assert {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".xlsx"} <= set(format_suffixes)
    assert (gzip_suffix, zip_suffix) == (".gz", ".zip")


def test_reader_declares_valid_suffixes(reader_class):
    assert issubclass(reader_class, FormatReader)
    assert reader_class.suffixes
    assert all(re.fullmatch(r"\.[a-z0-9]+", suffix) for suffix in reader_class.suffixes)


def test_format_is_detected_from_content(reader_class, sample, saved):
    for suffix in (*reader_class.suffixes, "", ".csv", ".parquet", ".xlsx"):
        assert type(open_reader(saved(sample[0].read_bytes(), f"copy{suffix}"))) is reader_class


def test_compressed_text_is_read_and_compressed_binary_is_rejected(reader_class, sample, saved):
    path = saved(gzip.compress(sample[0].read_bytes()), "sample.gz")
    if reader_class.is_binary:
        with pytest.raises(InputError):
            read_frame(path)
    else:
        assert_frame_equal(read_frame(path).frame, read_frame(sample[0]).frame)


def test_chunks_have_ordered_line_numbers_and_report_progress(sample):
    path, expected = sample
    reader = open_reader(path)
    chunks = list(reader.read_chunks())
    assert all(chunk.frame.height == chunk.row_count for chunk in chunks)
    frame, line_numbers = concat_chunks(chunks)
    assert frame.shape == expected.shape
    assert line_numbers[0] >= 1
    assert (np.diff(line_numbers) >= 0).all()
    assert reader.input_file.progress == 1


def test_sample_parses_to_the_expected_records(sample):
    path, expected = sample
    (batch,) = read_batches(path)
    assert batch.raw_frame.columns == read_column_names(path) == expected.columns
    assert_array_equal(batch.records.digests, to_records(expected, batch.records.roles).digests)


def test_declared_roles_are_applied(sample):
    reader = BatchReader(sample[0], ReadOptions(), None)
    (batch,) = read_batches(reader)
    for name, role in reader.format_reader.get_schema().items():
        assert isinstance(role, Role)
        assert batch.records.roles.by_column.get(name, role) is role


def test_rows_are_independent_of_batch_size(sample):
    (expected,) = BatchReader(sample[0], ReadOptions(), None)
    frame, line_numbers = concat_chunks(list(BatchReader(sample[0], ReadOptions(), 70)))
    assert_frame_equal(frame, expected.frame)
    assert_array_equal(line_numbers, expected.line_numbers)


def test_only_streaming_readers_are_prefetched(reader_class, sample):
    with BatchReader(sample[0], ReadOptions(), None).prefetch_first_batch() as reader:
        assert (reader._prefetched_batch is not None) == reader_class.is_streaming
        assert pl.concat(batch.frame for batch in reader).shape == sample[1].shape


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.99])
def test_truncated_file_raises_only_input_error(sample, saved, fraction):
    content = sample[0].read_bytes()
    path = saved(content[: int(fraction * len(content))], sample[0].name)
    with suppress(InputError):
        assert len(read_frame(path).frame) <= len(sample[1])


READ_FIRST_BATCH_SCRIPT = """
import sys
from claimsift.io.batching import BatchReader
from claimsift.io.input_file import ReadOptions
with BatchReader(sys.argv[1], ReadOptions(), None).prefetch_first_batch() as reader:
    next(reader)
assert "numba" not in sys.modules
"""


def test_reading_does_not_import_numba(sample):
    subprocess.run([sys.executable, "-c", READ_FIRST_BATCH_SCRIPT, sample[0]], check=True)
