"""Reading the lookup tables of `--join`."""

import os
from collections.abc import Sequence
from pathlib import Path

from claimsift.io.file_stream import FileStream
from claimsift.io.formats.fhir.reader import FhirReader
from claimsift.io.input_file import InputFile, ReadOptions
from claimsift.io.read import DEFAULT_READ_OPTIONS, read_frame
from claimsift.io.reader_registry import create_reader
from claimsift.records.lookup_join import assign_join_keys
from claimsift.records.lookup_table import LookupTable


def read_lookup_table(
    path: str | os.PathLike[str], options: ReadOptions = DEFAULT_READ_OPTIONS
) -> LookupTable:
    reader = create_reader(FileStream(InputFile(Path(path), options)))
    if isinstance(reader, FhirReader):
        return LookupTable(str(path), reader.read_members())
    return LookupTable(str(path), read_frame(path, options).frame)


def read_lookup_tables(
    paths: Sequence[Path], options: ReadOptions, keys: Sequence[str]
) -> list[LookupTable]:
    """Read the tables of `--join`, with the `keys` of `--join-key`."""
    tables = [read_lookup_table(path, options) for path in paths]
    assign_join_keys(tables, keys)
    return tables
