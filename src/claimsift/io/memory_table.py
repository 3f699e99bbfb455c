"""A frame in memory, read in place of a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from claimsift.io.batching import BatchReader
from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.io.input_file import ReadOptions


@dataclass(frozen=True)
class MemoryTable:
    """`name` replaces a file's path in messages and in the list of submissions."""

    frame: pl.DataFrame
    name: str = "<table>"

    def __str__(self) -> str:
        return self.name

    def to_chunk(self) -> Chunk:
        return Chunk(self.frame, np.arange(self.frame.height) + 1)

    def open_batches(self, options: ReadOptions) -> BatchReader:
        """Return the batches that a Parquet file of this table would have."""
        batches = BatchReader(Path(self.name), options, None)
        batches.stream = FileStream(batches.input_file, iter(()))
        batches.format_reader = _MemoryReader(batches.stream, self.to_chunk())
        return batches


class _MemoryReader(FormatReader):
    name, suffixes = "memory", ()

    def __init__(self, stream: FileStream, chunk: Chunk) -> None:
        super().__init__(stream)
        self._chunk = chunk

    @classmethod
    def matches_header(cls, stream: FileStream) -> bool:
        return False

    def read_chunks(self) -> Iterator[Chunk]:
        self.input_file.check_column_count(self._chunk.frame.width)
        yield self._chunk
