"""The Parquet reader."""

from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
lazy from pyarrow import py_buffer
lazy from pyarrow.ipc import read_schema
lazy from pyarrow.parquet import ParquetFile

from claimsift.errors import InputError
from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.records.column_types import MAX_DECIMAL_PRECISION, has_unsupported_types
from claimsift.records.dataframe_adapters import convert_to_frame

_CHUNK_CELLS = 1 << 23
_READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError)


class ParquetReader(FormatReader):
    name = "parquet"
    suffixes = (".parquet", ".pq")
    is_binary = True

    @classmethod
    def matches_header(cls, stream: FileStream) -> bool:
        return stream.signature.startswith(b"PAR1")

    def read_chunks(self) -> Iterator[Chunk]:
        end = 0
        try:
            for frame, total_row_count in self._read_frames():
                end += frame.height
                self.input_file.progress = end / total_row_count
                yield Chunk(frame, np.arange(end - frame.height, end) + 1)
        except InputError:
            raise
        except _READ_ERRORS as error:
            message = "the Parquet file is truncated or damaged."
            raise self.input_file.build_error(message) from error

    def _read_frames(self) -> Iterator[tuple[pl.DataFrame, int]]:
        """Yield consecutive frames, each with the row count of the whole file."""
        path = self.input_file.path.resolve()
        table = _scan_with_polars(path)
        if table is None:
            with path.open("rb") as file, ParquetFile(file) as parquet:
                chunk_rows = self._compute_chunk_rows(len(parquet.schema_arrow))
                for batch in parquet.iter_batches(chunk_rows):
                    yield convert_to_frame(batch), parquet.metadata.num_rows
            return
        chunk_rows = self._compute_chunk_rows(len(table.collect_schema()))
        total_row_count = table.select(pl.len()).collect().item()
        for start in range(0, total_row_count, chunk_rows):
            yield table.slice(start, chunk_rows).collect(), total_row_count

    def _compute_chunk_rows(self, column_count: int) -> int:
        self.input_file.check_column_count(column_count)
        return _CHUNK_CELLS // max(column_count, 1)


def _scan_with_polars(path: Path) -> pl.LazyFrame | None:
    """Return None if the file has a type that only PyArrow can read, or a non-UTF-8 path."""
    if not str(path).isprintable():
        return None
    with path.open("rb") as file:
        arrow_schema = b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
    # Polars prints a panic message for such a type, even if the exception is caught.
    if arrow_schema and has_unsupported_types(read_schema(py_buffer(arrow_schema))):
        return None
    table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    try:
        dtypes = table.collect_schema().dtypes()
    except _READ_ERRORS:
        return None
    # Polars reads the JSON logical type as binary.
    is_unsupported = pl.Binary in dtypes or any(
        isinstance(dtype, pl.Decimal) and dtype.precision > MAX_DECIMAL_PRECISION
        for dtype in dtypes
    )
    return None if is_unsupported else table
