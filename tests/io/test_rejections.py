"""Malformed files raise `InputError`, and oversized files do so with bounded resources."""

import gzip
import io
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import read_batches
from claimsift.io.write import write_table

VALID_CSV = b"Ward,Units,Paid\n" + b"A,1,5.5\n" * 20


def to_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


CONTENT_BY_ERROR_MESSAGE = {
    "is empty": b"",
    "it is empty": b"\n \n",
    "row 1: it declares the quotation mark": b'sep="\nWard"Paid\nA"1\n',
    "header but no records": b"Ward,Paid\n",
    "row 22: the file ends after 2 of this row's 3 cells": VALID_CSV + b"B,2",
    "row 22: a quotation mark is never closed": VALID_CSV + b'B,2,"5\nand then\n',
    "row 22: it has 4 cells, and the header has 3": VALID_CSV + b"B,2,5,5\nC,3,4\n",
    "row 2: it has 4 cells": b"Ward,Units,Paid\nB,x,y,z\nC,3,4\n",
    "row 2: it has 3 cells": b"ClaimID,Paid\nC1,5,50\nC2,7,25\n",
    "row 1: More than one column is named 'Paid'": b"Paid,Ward,Paid \n1,A,2\n",
    "Add a row of column names": b"A,2024-01-05,5.5\nB,2024-01-06,7\n",
    "binary": np.random.default_rng(0).bytes(5000),
    "it is binary": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\x06\0\0\0\x1f\x15\xc4\x89",
    "archive is truncated": gzip.compress(VALID_CSV)[:-10],
    "the archive is truncated": to_zip(a=VALID_CSV)[:-10],
    "must hold one file, and it holds 2": to_zip(a=VALID_CSV, b=VALID_CSV),
    "Unpack it": to_zip(a=gzip.compress(VALID_CSV)),
    "row 2: it is not a whole JSON object": b'{"a": 1}\n{"a": ',
    "row 1: it nests more than 20 deep": b'{"a": ' + b"[" * 25 + b"]" * 25 + b"}",
    "name 'xxx.* is longer than the limit of 500": b"x" * 501 + b",Paid\nA,1\n",
    "6,000 different field names": b"".join(b'{"f%d": 1}\n' % index for index in range(6000)),
    "row 22: the cell in column 'Ward' is longer": VALID_CSV + b"x" * 100_001 + b",1,2\n",
}


@pytest.mark.parametrize("message", CONTENT_BY_ERROR_MESSAGE)
def test_error_names_the_file_and_the_cause(saved, message):
    with pytest.raises(InputError, match=f"claims.csv.*{message}"):
        list(read_batches(saved(CONTENT_BY_ERROR_MESSAGE[message])))


def test_line_that_ends_in_the_next_block_is_measured_whole(saved):
    with pytest.raises(InputError, match="a line of more than 16 MB"):
        list(read_batches(saved(VALID_CSV + b"x" * (17 << 20) + b"\n")))


def test_long_word_on_the_last_line_reaches_the_cell_limit(saved):
    """Footer detection sees the word first. A quadratic pattern would not finish."""
    with pytest.raises(InputError, match="row 302: the cell in column 'Ward' is longer"):
        list(read_batches(saved(VALID_CSV + b"A,1,5.5\n" * 280 + b"x" * 2_000_000 + b"\n")))


@pytest.mark.parametrize("name", ["claims.parquet", "claims.xlsx"])
def test_truncated_binary_file_is_reported_as_truncated(claims, tmp_path, name):
    path = tmp_path / name
    write_table(claims, path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="truncated"):
        list(read_batches(path))


def test_error_names_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: no such file"):
        list(read_batches(tmp_path / "absent.csv"))


@pytest.mark.parametrize("option", [{"encoding": "klingon"}, {"dates": "dmy"}, {"decimal": ";"}])
def test_error_names_an_invalid_option(option):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        ReadOptions(**option)


READ_WITH_RESOURCE_LIMITS_SCRIPT = """
import resource, sys
from claimsift.errors import InputError
from claimsift.io.read import read_batches
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        list(read_batches(path))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")
def test_oversized_files_are_rejected_within_memory_and_cpu_limits(saved, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = "Paid", 1
    workbook.save(tmp_path / "stray.xlsx")
    rows = b"0,0\n" * (5 << 20)
    long_rows = b"a,b\n" + (b"x," + b"x" * 10_000 + b"\n") * 2_000
    paths = [
        saved(gzip.compress(long_rows) * 500, "10GB.csv.gz"),
        saved(to_zip(a=rows), "expands.zip"),
        saved(b"a," * 3_000_000 + b"\n", "wide.csv"),
        saved(b"x" * (40 << 20), "line.csv"),
        saved(b'{"a":' * 1_000_000, "deep.jsonl"),
        tmp_path / "stray.xlsx",
    ]
    command = [sys.executable, "-c", READ_WITH_RESOURCE_LIMITS_SCRIPT, *paths]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    messages = result.stdout.replace(str(tmp_path), "").splitlines()
    assert ["limit" in message for message in messages] == [True] * len(paths)


tokens = st.sampled_from([*',;\t"\n\r {}:-\0', "a", "Paid", "1", "1.234", "3/4/24", "Total", "é"])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.binary() | st.lists(tokens, max_size=40).map("".join).map(str.encode))
def test_arbitrary_bytes_parse_or_raise_input_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content)
    try:
        (batch,) = read_batches(path)
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        row_count = len(batch.line_numbers)
        assert 0 < len(batch.records.to_frame()) == len(batch.get_typed_cells()) == row_count
