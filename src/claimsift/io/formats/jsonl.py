"""The JSON Lines reader."""

import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.io.input_file import InputFile
from claimsift.records.dataframe_adapters import convert_dicts

MAX_NESTING = 20
MAX_ABSENT_FIELDS = 5_000

_CHUNK_ROWS = 20_000
_JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[{])')


class JsonLinesReader(FormatReader):
    name = "jsonl"
    suffixes = (".jsonl", ".ndjson")
    is_sparse = True

    @classmethod
    def matches_header(cls, stream: FileStream) -> bool:
        # The name counts too, so that a malformed first line is reported as a JSON error.
        file_name = stream.input_file.path.name.lower()
        return ".jsonl" in file_name or bool(_JSON_START.match(stream.peek_text()))

    def read_chunks(self) -> Iterator[Chunk]:
        lines = (line for block in self.stream.read_text_blocks() for line in io.BytesIO(block))
        numbered_lines = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        while chunk_lines := list(islice(numbered_lines, _CHUNK_ROWS)):
            rows = [_parse_record(self.input_file, line, number) for number, line in chunk_lines]
            _check_field_count(self.input_file, rows)
            frame = convert_dicts(rows)
            if frame.width:
                yield Chunk(frame, np.array([number for number, _ in chunk_lines]))


def _check_field_count(input_file: InputFile, rows: list[dict[str, Any]]) -> None:
    """Each distinct name costs a cell in every row, which is quadratic if names do not recur."""
    name_count = len(set().union(*rows))
    input_file.check_column_count(name_count)
    if name_count - max(map(len, rows)) > MAX_ABSENT_FIELDS:
        raise input_file.build_error(
            f"its records have {name_count:,} different field names, and each lacks more than the "
            f"limit of {MAX_ABSENT_FIELDS:,} of them."
        )


def _parse_record(input_file: InputFile, line: bytes, line_number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
        is_too_deep = (
            line.count(b"[") + line.count(b"{") > MAX_NESTING
            and get_nesting_depth(record) > MAX_NESTING
        )
    except RecursionError:
        is_too_deep = True
    except ValueError:
        record, is_too_deep = None, False
    if is_too_deep:
        raise input_file.build_error(
            f"it nests more than {MAX_NESTING} deep, which is the limit.", line_number
        )
    if not isinstance(record, dict):
        raise input_file.build_error(
            "it is not a whole JSON object. JSON Lines has one object on each line.", line_number
        )
    return record


def get_nesting_depth(value: object) -> int:
    """Return the depth of nested lists and dicts in a JSON value: 0 for a scalar."""
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(get_nesting_depth, value), default=0) if isinstance(value, list) else 0
