"""Writing a table file atomically, in chunks, with spreadsheet formulas escaped."""

import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

from claimsift.errors import InputError
from claimsift.io.cell_formatting import (
    escape_formulas,
    flatten_column,
    format_datetimes,
    is_json_compatible,
)
from claimsift.io.excel_writer import (
    MAX_SHEET_CELL_CHARACTERS,
    MAX_SHEET_COLUMNS,
    MAX_SHEET_ROWS,
    write_workbook,
)
from claimsift.parsing.string_conversion import to_text_column
from claimsift.runtime.temporary_directories import open_temporary_directory
from claimsift.schema.column_names import match_columns, quote_text

STANDARD_OUTPUT = "-"

_DELIMITED_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_JSON_SUFFIXES = (".jsonl", ".ndjson")
_SUFFIXES = (*_DELIMITED_SUFFIXES, ".parquet", ".xlsx", *_JSON_SUFFIXES)


class OutputChunk(NamedTuple):
    table: pl.LazyFrame
    row_count: int
    is_on_disk: bool
    is_ascii: bool = True  # of the cells, and computed for delimited formats only


class TableWriter:
    """A context manager that collects frames and, unless the block raises, writes one file.

    The frames' columns may differ. The suffix of `path` selects the format, and `-` is CSV on
    standard output. `keeps_types` is whether the format stores numbers and dates as such.
    `registry` is as in `open_temporary_directory`.
    """

    def __init__(self, path: str | os.PathLike[str], registry: Path | None = None) -> None:
        self.path, self._registry = Path(path), registry
        self._is_stdout = os.fspath(path) == STANDARD_OUTPUT
        name = ".csv" if self._is_stdout else self.path.name.lower()
        self._suffix = next((suffix for suffix in _SUFFIXES if name.endswith(suffix)), "")
        if not self._suffix:
            raise InputError(f"Cannot write {path}: end its name in one of {', '.join(_SUFFIXES)}.")
        if not self._is_stdout and (self.path.is_dir() or not self.path.parent.is_dir()):
            cause = "it is a folder" if self.path.is_dir() else "its folder does not exist"
            raise InputError(f"Cannot write {path}: {cause}.")
        self.keeps_types = self._suffix not in _DELIMITED_SUFFIXES
        self._chunks: list[OutputChunk] = []
        self._spill_file_numbers = count()
        self._column_names: list[str] = []
        self._row_count = 0

    def __enter__(self) -> Self:
        parent = None if self._is_stdout else self.path.parent
        self._exit_stack = ExitStack()
        self._temporary_directory = self._exit_stack.enter_context(
            open_temporary_directory(".claimsift-", parent, self._registry)
        )
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._exit_stack:
            if error_type is None:
                self._write_output()

    def write(self, frame: pl.DataFrame) -> None:
        self._append_chunk(self.prepare_chunk(frame, on_disk=False))

    def write_with_results(self, chunk: OutputChunk, results: pl.DataFrame) -> None:
        """Equivalent to `write(append_results(frame, results))` for a `prepare_chunk(frame)`."""
        renames = _resolve_name_conflicts(chunk.table.collect_schema().names(), results.columns)
        other = self.prepare_chunk(results, on_disk=False)
        table = pl.concat([chunk.table.rename(renames), other.table], how="horizontal")
        self._append_chunk(chunk._replace(table=table, is_ascii=chunk.is_ascii and other.is_ascii))

    def prepare_chunk(self, frame: pl.DataFrame, on_disk: bool) -> OutputChunk:
        """Convert `frame` for the output format without appending it. `on_disk` spills it."""
        if self._suffix in (*_DELIMITED_SUFFIXES, ".xlsx"):
            frame = pl.DataFrame({column.name: flatten_column(column) for column in frame})
        if self._suffix in _JSON_SUFFIXES:
            frame = frame.with_columns(
                flatten_column(column) for column in frame if not is_json_compatible(column.dtype)
            )
        if self._suffix == ".xlsx":
            self._check_sheet_cells(frame)
        if not self.keeps_types:
            frame = pl.DataFrame(
                {column.name: escape_formulas(format_datetimes(column)) for column in frame}
            )
        is_ascii = self.keeps_types or self._is_stdout or _has_only_ascii(frame)
        chunk = OutputChunk(frame.lazy(), frame.height, is_on_disk=False, is_ascii=is_ascii)
        return self._spill_chunk(chunk) if on_disk else chunk

    def _append_chunk(self, chunk: OutputChunk) -> None:
        try:
            renames = match_columns(self._column_names, chunk.table.collect_schema().names())
        except InputError:
            renames = {}  # Several spellings of one name stay separate columns.
        table = chunk.table.rename(renames)
        names = list(dict.fromkeys(self._column_names + table.collect_schema().names()))
        self._column_names = names
        self._row_count += chunk.row_count
        exceeds_sheet = self._row_count >= MAX_SHEET_ROWS or len(names) > MAX_SHEET_COLUMNS
        if self._suffix == ".xlsx" and exceeds_sheet:
            raise InputError(
                f"Cannot write {self.path}: a sheet holds {MAX_SHEET_ROWS - 1:,} records and "
                f"{MAX_SHEET_COLUMNS:,} columns. Write CSV or Parquet instead."
            )
        # Only the latest chunk stays in memory.
        if self._chunks and not self._chunks[-1].is_on_disk:
            self._chunks[-1] = self._spill_chunk(self._chunks[-1])
        self._chunks.append(chunk._replace(table=table))

    def _spill_chunk(self, chunk: OutputChunk) -> OutputChunk:
        path = self._temporary_directory / str(next(self._spill_file_numbers))
        # Parquet is faster than IPC to rewrite, but cannot store every type that JSON can.
        if self._suffix == ".parquet":
            chunk.table.sink_parquet(path, compression="snappy", statistics=False)
            table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        else:
            chunk.table.sink_ipc(path, compression="lz4", record_batch_size=8192)
            table = pl.scan_ipc(path, glob=False)
        return chunk._replace(table=table, is_on_disk=True)

    def _write_output(self) -> None:
        table = concat_tables([chunk.table for chunk in self._chunks] or [pl.LazyFrame()])
        temporary_path = self._temporary_directory / "output"
        writers: dict[str, Callable[[pl.LazyFrame, Path], object]] = {
            ".parquet": lambda table, path: table.sink_parquet(path, compression="snappy"),
            ".jsonl": pl.LazyFrame.sink_ndjson,
            ".ndjson": pl.LazyFrame.sink_ndjson,
            ".xlsx": write_workbook,
        }
        writers.get(self._suffix, self._write_delimited)(table, temporary_path)
        if self._is_stdout:
            sys.stdout.flush()
            with temporary_path.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()
        else:
            temporary_path.chmod(0o600)
            temporary_path.replace(self.path)

    def _write_delimited(self, table: pl.LazyFrame, path: Path) -> None:
        is_ascii = "".join(self._column_names).isascii() and all(
            chunk.is_ascii for chunk in self._chunks
        )
        escaped_names = escape_formulas(pl.Series(self._column_names, dtype=pl.String))
        table.rename(dict(zip(self._column_names, escaped_names, strict=True))).sink_csv(
            path,
            separator="\t" if ".tsv" in self._suffix else ",",
            compression="gzip" if self._suffix.endswith(".gz") else "uncompressed",
            check_extension=False,
            # Without a byte order mark, Excel decodes non-ASCII text incorrectly.
            include_bom=not (self._is_stdout or is_ascii),
        )

    def _check_sheet_cells(self, frame: pl.DataFrame) -> None:
        for column in frame:
            lengths = column.str.len_chars() if column.dtype == pl.String else pl.Series([0])
            for length in lengths.filter(lengths > MAX_SHEET_CELL_CHARACTERS):
                raise InputError(
                    f"Cannot write {self.path}: a cell in column {quote_text(column.name)} has "
                    f"{length:,} characters, and a sheet's cell holds "
                    f"{MAX_SHEET_CELL_CHARACTERS:,}. Write CSV or Parquet instead."
                )


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    with TableWriter(path) as writer:
        writer.write(frame)


def append_results(frame: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    """Append the `results` columns. An input column with a result's name gets `_input` added."""
    return frame.rename(_resolve_name_conflicts(frame.columns, results.columns)).hstack(results)


def _has_only_ascii(frame: pl.DataFrame) -> bool:
    return all(
        column.str.len_bytes().equals(column.str.len_chars())
        for column in frame
        if column.dtype == pl.String
    )


def concat_tables(tables: list[pl.LazyFrame]) -> pl.LazyFrame:
    """Concatenate `tables`. A column whose types have no lossless supertype becomes text."""
    schemas = [table.collect_schema() for table in tables]
    dtypes_by_name: dict[str, set[pl.DataType]] = defaultdict(set)
    for schema in schemas:
        for name, dtype in schema.items():
            dtypes_by_name[name] |= {dtype} - {pl.Null()}
    text_names = {name for name, dtypes in dtypes_by_name.items() if not _has_supertype(dtypes)}
    aligned_tables = [
        table.with_columns(
            pl.nth(index).map_batches(to_text_column, pl.String, is_elementwise=True)
            for index, name in enumerate(schema)
            if name in text_names
        )
        for table, schema in zip(tables, schemas, strict=True)
    ]
    return pl.concat(aligned_tables, how="diagonal_relaxed")


def _has_supertype(dtypes: set[pl.DataType]) -> bool:
    return (
        len(dtypes) <= 1
        or all(dtype.is_integer() or dtype.is_float() for dtype in dtypes)
        or all(dtype.is_decimal() or dtype.is_integer() for dtype in dtypes)
        or (
            all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes)
            and len({getattr(dtype, "time_zone", None) for dtype in dtypes}) == 1
        )
    )


def _resolve_name_conflicts(input_names: list[str], result_names: list[str]) -> dict[str, str]:
    """Return a unique new name for each input name that equals a result name, ignoring case."""
    reserved_names = {name.casefold() for name in result_names}
    used_names = {name.casefold() for name in input_names} | reserved_names
    renames = {}
    for name in input_names:
        if name.casefold() in reserved_names:
            renames[name] = name
            while renames[name].casefold() in used_names:
                renames[name] += "_input"
            used_names.add(renames[name].casefold())
    return renames
