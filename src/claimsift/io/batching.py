"""Regrouping a reader's chunks into batches of a fixed row count.

This module does not import Numba, so a command can start reading during its other imports.
"""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Self

import polars as pl

from claimsift.errors import InputError
from claimsift.io.chunk import Chunk, concat_chunks
from claimsift.io.claim_files import ClaimFilesReader, open_reader
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.io.input_file import MAX_CELL_CHARACTERS, InputFile, ReadOptions
from claimsift.io.reader_registry import can_stream_file
from claimsift.records.dataframe_adapters import normalize_frame
from claimsift.runtime.parallel import run_parallel
from claimsift.schema.column_names import quote_text

BATCH_CELLS = 30_000_000


class NoRecordsError(InputError):
    """The input has a header but no rows."""


class BatchReader:
    """Iterates over a file in batches whose size is independent of the format.

    Roles are inferred from the first batch, so they are independent of the format too.
    If `batch_rows` is None, a batch has up to about `BATCH_CELLS` cells.
    """

    def __init__(
        self, path: str | os.PathLike[str], options: ReadOptions, batch_rows: int | None
    ) -> None:
        self.input_file = InputFile(Path(path), options)
        self.stream = FileStream(self.input_file)
        self._batch_rows = batch_rows
        self._buffered_chunks: list[Chunk] = []
        self._prefetched_batch: Future[Chunk] | None = None
        self._is_started = self._is_finished = False

    @cached_property
    def format_reader(self) -> FormatReader:
        """Created on first use, so that the prefetch thread decodes the first block."""
        return open_reader(self.stream)

    @cached_property
    def _chunks(self) -> Iterator[Chunk]:
        return read_validated_chunks(self.format_reader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if future := self._prefetched_batch:
            self._prefetched_batch = None
            return future.result()
        if self._is_finished:
            raise StopIteration
        return self._read_batch()

    @contextmanager
    def prefetch_first_batch(self) -> Iterator[Self]:
        """Read the first batch on a background thread, which stops when the context exits."""
        with ThreadPoolExecutor(1) as executor:
            # A non-streaming read cannot be interrupted, so it would delay an exception's exit.
            if not ClaimFilesReader.matches_header(self.stream) and can_stream_file(self.stream):
                self._prefetched_batch = executor.submit(self._read_batch)
            try:
                yield self
            finally:
                self._is_finished = True

    def _read_batch(self) -> Chunk:
        chunks = self._buffered_chunks
        while not self._is_finished and not self._has_more_than_one_batch():
            chunk_count = len(chunks)
            chunks.extend(islice(self._chunks, 1))
            if len(chunks) == chunk_count:
                self.input_file.progress, self._is_finished = 1.0, True
            self._batch_rows = self._batch_rows or BATCH_CELLS // max(chunks[0].frame.width, 20)
        batch = _pop_batch(chunks, self._batch_rows or 0)
        if self._is_started:
            return batch
        self._is_started = True
        return self.format_reader.clean_first_batch(batch)

    def _has_more_than_one_batch(self) -> bool:
        buffered_row_count = sum(chunk.row_count for chunk in self._buffered_chunks)
        return self._batch_rows is not None and buffered_row_count > self._batch_rows


def read_validated_chunks(reader: FormatReader) -> Iterator[Chunk]:
    """Yield normalized chunks, rejecting an oversized name or cell, or a file without records."""
    row_count = 0
    for chunk in reader.read_chunks():
        reader.input_file.check_column_names(chunk.frame.columns)
        chunk = chunk._replace(frame=normalize_frame(chunk.frame))
        _check_cell_sizes(reader.input_file, chunk)
        row_count += chunk.row_count
        yield chunk
    if not row_count:
        location = reader.input_file.format_location()
        raise NoRecordsError(f"{location}: it has a header but no records.")


def _pop_batch(chunks: list[Chunk], row_count: int) -> Chunk:
    """Remove the first `row_count` rows from `chunks` and return them with contiguous columns.

    Polars gathers from contiguous columns six times faster. The old buffers are released column
    by column.
    """
    frame, line_numbers = concat_chunks(chunks)
    has_remainder = row_count < len(line_numbers)
    chunks[:] = [Chunk(frame.slice(row_count), line_numbers[row_count:])] if has_remainder else []
    if frame.n_chunks() == 1:
        return Chunk(frame.head(row_count), line_numbers[:row_count])
    columns = {column.name: column for column in frame.head(row_count)}
    del frame

    def rechunk_column(name: str) -> None:
        column = columns[name]
        # A new all-null column is zero pages that are never written, so it uses no memory.
        columns[name] = column.rechunk() if column.count() else column.clear(len(column))

    run_parallel([partial(rechunk_column, name) for name in columns])
    return Chunk(pl.DataFrame(columns), line_numbers[:row_count])


def _check_cell_sizes(input_file: InputFile, chunk: Chunk) -> None:
    for column in chunk.frame.iter_columns():
        # A column's size bounds its longest cell, and most wide tables have few rows.
        if column.dtype != pl.String or column.estimated_size() <= MAX_CELL_CHARACTERS:
            continue
        if (column.str.len_bytes() > MAX_CELL_CHARACTERS).any():
            for row in (column.str.len_chars() > MAX_CELL_CHARACTERS).arg_true():
                raise input_file.build_error(
                    f"the cell in column {quote_text(column.name)} is longer than the limit of "
                    f"{MAX_CELL_CHARACTERS:,} characters.",
                    chunk.line_numbers[row],
                )
