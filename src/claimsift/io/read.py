"""Reading a file as batches of parsed records, or as one frame."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.batching import BATCH_CELLS, BatchReader, NoRecordsError, read_validated_chunks
from claimsift.io.cell_notes import report_claim_totals, report_conversions, report_invalid_cells
from claimsift.io.chunk import Chunk, concat_chunks
from claimsift.io.column_options import apply_column_options
from claimsift.io.declared_roles import defer_record_roles, merge_roles
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.io.history_check import HistoryCheck
from claimsift.io.input_file import InputFile, ReadOptions
from claimsift.io.line_slots import expand_line_slots, find_line_slots
from claimsift.io.memory_table import MemoryTable
from claimsift.io.numeric_matrix import parse_numeric_columns
from claimsift.io.reader_registry import create_reader
from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.records.lookup_join import join_tables
from claimsift.records.lookup_table import LookupTable
from claimsift.records.records import UNPARSED_COLUMN, Records
from claimsift.records.repeated_totals import RepeatMarker
from claimsift.records.table_parsing import parse_frame
from claimsift.schema.column_names import format_names, match_columns
from claimsift.schema.fields import FieldOverrides
from claimsift.schema.format_resolution import AmbiguousCellError, ParseOptions, parse_columns
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import DECIMAL_MARKS, Role, Roles

DEFAULT_READ_OPTIONS = ReadOptions()
_SAMPLE_ROWS = 200_000


class LoadedTable(NamedTuple):
    frame: pl.DataFrame
    line_numbers: np.ndarray
    notes: list[str]


@dataclass(frozen=True)
class ParsedBatch:
    """Consecutive rows of a file.

    Attributes
    ----------
    raw_frame : polars.DataFrame
        The rows as the format's reader returned them, without joined columns.
    records : Records
        The same rows, joined and parsed according to their roles.
    line_numbers : ndarray of shape (n_rows,)
        The 1-based row numbers that messages cite.
    notes : list of str
        Messages for the user. They quote cells, so they must not be logged.
    progress : float
        The fraction of the file that has been read, from 0 to 1.
    """

    raw_frame: pl.DataFrame
    records: Records
    line_numbers: np.ndarray
    notes: list[str]
    progress: float

    def get_typed_cells(self) -> pl.DataFrame:
        """Return `raw_frame` with its text columns of numbers and dates as those types."""
        parsed_frame, roles = self.records.to_frame(), self.records.roles
        columns = []
        for file_column, name in match_columns(
            roles.column_indices, self.raw_frame.columns
        ).items():
            if self.raw_frame[file_column].dtype == pl.String:
                column = parsed_frame[name].alias(file_column)
                if roles.claim_totals and name in roles.claim_totals.columns:
                    column = _restore_totals(column, self.raw_frame[file_column], name, roles)
                columns.append(
                    _downcast_column(column) if name in roles.numeric_columns else column
                )
        if self.records.unparsed_cells:
            columns.append(parsed_frame[UNPARSED_COLUMN])
        return self.raw_frame.with_columns(columns)


def read_batches(
    source: str | os.PathLike[str] | BatchReader,
    *,
    roles: Roles | Mapping[str, Role | str] | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    joins: Sequence[LookupTable] = (),
    batch_rows: int | None = None,
    history_check: HistoryCheck | None = None,
    fields: FieldOverrides | None = None,
) -> Iterator[ParsedBatch]:
    """Read and parse a file of any size, one batch at a time.

    Parameters
    ----------
    source : path or BatchReader
        A `BatchReader` has its own `options` and `batch_rows`.
    roles : Roles or mapping of column to role, optional
        A `Roles` is complete and is used unchanged. A mapping has the user's overrides: any other
        column has the role that the format declares, or else one inferred from the first batch.
    options : ReadOptions
    joins : sequence of LookupTable
        Tables whose columns are added to each record.
    batch_rows : int, optional
        The maximum row count of a batch. The default depends on the column count.
    history_check : HistoryCheck, optional
        A new comparison of this file with a workspace's records.
    fields : mapping of field name to column, optional
        The user's claim fields. Not used if `roles` is a `Roles`.
    """
    batches = (
        source if isinstance(source, BatchReader) else BatchReader(source, options, batch_rows)
    )
    input_file = batches.input_file
    history_check = history_check or HistoryCheck(pl.DataFrame(), checks_gaps=False)
    is_first_batch, marker = True, RepeatMarker()
    for batch in batches:
        batch = _expand_unnamed_slots(batch, roles, fields)
        is_inferred = not isinstance(roles, Roles)
        records = _parse_batch(
            batches.format_reader, batch, history_check, marker, roles, joins, fields
        )
        if is_inferred:
            report_claim_totals(input_file, records.roles)
        roles = records.roles
        report_invalid_cells(input_file, records, batch.line_numbers)
        if is_first_batch:
            report_conversions(input_file, batch.frame, records)
            is_first_batch = False
        notes, input_file.notes = input_file.notes, []
        yield ParsedBatch(batch.frame, records, batch.line_numbers, notes, input_file.progress)
        # Release this batch's memory before the next one is read.
        del batch, records
    if isinstance(roles, Roles):
        try:
            history_check.check_times([], roles, input_file.options)
        except InputError as error:
            raise input_file.build_error(str(error)) from None


def infer_roles_from_files(
    paths: Iterable[Path],
    role_overrides: Mapping[str, Role],
    options: ReadOptions,
    joins: Sequence[LookupTable],
    fields: FieldOverrides | None = None,
) -> Roles:
    """Resolve roles as `read_batches` does, from the first rows of a table split across files."""
    frames: list[pl.DataFrame] = []
    names: list[str] = []
    declared_roles: dict[str, Role] = {}
    row_count = 0
    for path in paths:
        with suppress(NoRecordsError):
            frame, schema = _read_sample(path, options, role_overrides, fields)
            frames.append(frame.rename(match_columns(names, frame.columns)))
            names = list(dict.fromkeys(names + frames[-1].columns))
            declared_roles = {**schema, **declared_roles}
            row_count += frame.height
        if row_count >= min(_SAMPLE_ROWS, BATCH_CELLS // max(len(names), 1)):
            break
    if not frames:
        raise NoRecordsError("None of the files has any records.")
    table = _concat_samples(frames, names)
    get_roles = defer_record_roles(table, declared_roles, role_overrides, fields)
    table = join_tables(table, joins, get_roles, ParseOptions(options.dates, options.decimal))[0]
    fixed_roles = merge_roles(declared_roles, role_overrides, names, fields, table.columns)
    return infer_roles(table, fixed_roles, table.columns[len(names) :], fields)


def resolve_join_settings(
    paths: Iterable[Path], roles: Roles, options: ReadOptions, joins: Sequence[LookupTable]
) -> None:
    """Determine the settings of each new table in `joins`, from the first records of `paths`."""
    for path in paths:
        if all(join.settings for join in joins):
            break
        with suppress(NoRecordsError):
            next(
                read_batches(
                    path, roles=roles, options=options, joins=joins, batch_rows=_SAMPLE_ROWS
                )
            )


def read_frame(
    path: str | os.PathLike[str] | MemoryTable,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    parse_numbers: bool = False,
) -> LoadedTable:
    """Read a whole file. With `parse_numbers`, text columns of numbers become Float64."""
    if isinstance(path, MemoryTable):
        input_file, chunks = InputFile(Path(path.name), options), [path.to_chunk()]
    else:
        input_file = InputFile(Path(path), options)
        chunks = list(_read_file_chunks(input_file))
    frame, line_numbers = concat_chunks(chunks)
    if parse_numbers:
        frame = parse_numeric_columns(input_file, frame, line_numbers)
    return LoadedTable(frame, line_numbers, input_file.notes)


def read_column_names(path: str | os.PathLike[str]) -> list[str]:
    """Return the column names of the file's first chunk."""
    return next(_read_file_chunks(InputFile(Path(path), DEFAULT_READ_OPTIONS))).frame.columns


def _read_file_chunks(input_file: InputFile) -> Iterator[Chunk]:
    return read_validated_chunks(create_reader(FileStream(input_file)))


def _read_sample(
    path: Path,
    options: ReadOptions,
    role_overrides: Mapping[str, Role],
    fields: FieldOverrides | None,
) -> tuple[pl.DataFrame, Mapping[str, Role]]:
    """Return a file's first rows, and the roles that its format declares."""
    batches = BatchReader(path, options, _SAMPLE_ROWS)
    batch = _expand_unnamed_slots(next(batches), role_overrides, fields)
    return convert_to_frame(batch.frame), batches.format_reader.get_schema()


def _expand_unnamed_slots(
    batch: Chunk, roles: Roles | Mapping[str, Role | str] | None, fields: FieldOverrides | None
) -> Chunk:
    """Expand line slots, unless `roles` or `fields` name one and so describe the wide table."""
    slots = find_line_slots(batch.frame.columns)
    names = list(roles.by_column if isinstance(roles, Roles) else roles or ())
    for value in (fields or {}).values():
        names += [value] if isinstance(value, str) else value or []
    slot_names = [name for columns in slots.values() for name in columns]
    return batch if not slots or match_columns(names, slot_names) else expand_line_slots(batch)


def _concat_samples(frames: list[pl.DataFrame], names: list[str]) -> pl.DataFrame:
    """Concatenate frames, converting to text each column whose dtype differs between them."""
    mixed_names = [
        name for name in names if len({f.schema[name] for f in frames if name in f.schema}) > 1
    ]
    aligned_frames = [
        frame.with_columns(to_text_column(frame[name]) for name in mixed_names if name in frame)
        for frame in frames
    ]
    return pl.concat(aligned_frames, how="diagonal")


def _parse_batch(
    reader: FormatReader,
    batch: Chunk,
    history_check: HistoryCheck,
    marker: RepeatMarker,
    roles: Roles | Mapping[str, Role | str] | None,
    joins: Sequence[LookupTable],
    fields: FieldOverrides | None,
) -> Records:
    input_file = reader.input_file
    options = input_file.options
    try:
        frame = apply_column_options(convert_to_frame(batch.frame), input_file)
        if isinstance(roles, Roles):
            frame = history_check.adapt_cells(frame, roles, input_file)
        parse_options = ParseOptions(
            options.dates, options.decimal, input_file.default_decimal, history_check.date_orders
        )
        get_roles = defer_record_roles(frame, reader.get_schema(), roles or {}, fields)
        frame, unmatched_counts = join_tables(frame, joins, get_roles, parse_options)
        for join, unmatched_count in zip(joins, unmatched_counts, strict=True):
            if unmatched_count:
                input_file.add_note(
                    f"{unmatched_count:,} of {frame.height:,} records have no row in {join.name}."
                )
        if not isinstance(roles, Roles):
            names, file_width = frame.columns, batch.frame.width
            fixed_roles = merge_roles(
                reader.get_schema(), roles or {}, names[:file_width], fields, names
            )
            roles = infer_roles(frame, fixed_roles, names[file_width:], fields)
        elif reader.is_sparse:
            frame = _add_absent_columns(input_file, frame, roles)
        records = parse_frame(marker.mark_table(frame, roles), roles, parse_options)
        history_check.check_records(records, input_file)
        return records
    except AmbiguousCellError as error:
        raise input_file.build_error(str(error), batch.line_numbers[error.row]) from None
    except InputError as error:
        raise input_file.build_error(str(error)) from None


def _add_absent_columns(input_file: InputFile, frame: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    """Add a null column for each one that a sparse batch omits, unless it omits most of them."""
    present_names = set(match_columns(roles.column_indices, frame.columns).values())
    absent_names = [
        name
        for name in roles.column_indices
        if name not in present_names and name not in roles.joined_columns
    ]
    if not absent_names or len(absent_names) > len(present_names):
        return frame
    input_file.add_note(
        f"no record has {format_names(absent_names)}; those cells count as missing."
    )
    return frame.with_columns(pl.lit(None).alias(name) for name in absent_names)


def _restore_totals(amounts: pl.Series, cells: pl.Series, name: str, roles: Roles) -> pl.Series:
    """Return `amounts` with the repeated claim totals, which count as 0, parsed from `cells`."""
    column_format = roles.formats.get(name)
    options = ParseOptions(decimal=column_format if column_format in DECIMAL_MARKS else None)
    (totals,), _ = parse_columns({name: cells}, roles, options)
    return amounts.zip_with(amounts.ne_missing(0), pl.Series(totals))


def _downcast_column(column: pl.Series) -> pl.Series:
    """Cast to Date or Int64 if that is lossless, to match how the file displayed the values."""
    downcast = column.cast(pl.Date if column.dtype == pl.Datetime else pl.Int64, strict=False)
    return downcast if downcast.cast(column.dtype).equals(column) else column
