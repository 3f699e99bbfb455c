"""Reading the stored records, which are numbered from 0 and stored in compressed batches.

A batch has four parts, each a frame with a row for each record:

records
    The typed values, as they were scored.
raw_cells
    The text that typing lost (see `claimsift.records.raw_cells`).
results
    `RESULT_COLUMNS`, and `received`, `actor` and `model` (the last event before scoring).
signals
    `SignalVector.to_frame`.

The last two exist once for each generation of the detector that has scored the batch.
A batch spans at most `BATCH_ROWS` record numbers, of which deleted records leave some unused.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, compress, groupby
from typing import Literal

import numpy as np
import polars as pl
from sqlalchemy import ColumnElement, Connection, Integer, Row, Select, func, select

from claimsift.errors import InputError
from claimsift.runtime.parallel import run_parallel
from claimsift.store import json_codec, schema
from claimsift.store.arrow_codec import concat_frames, decode_frame
from claimsift.store.database import iter_chunks
lazy from claimsift.records.raw_cells import restore_raw_cells
lazy from claimsift.records.records import UNPARSED_COLUMN

# Fetching one record decodes its batch: about a millisecond at this size.
BATCH_ROWS = 4096
FIRST_GENERATION = 1
_BATCHES_PER_CHUNK = 32
_CONCURRENT_DECODE_COUNT = 16

Part = Literal["records", "raw_cells", "results", "signals"]
RECORD_PARTS: tuple[Part, ...] = ("records", "raw_cells")
RESULT_PARTS: tuple[Part, ...] = ("results", "signals")
BatchFrames = dict[Part, pl.DataFrame]

_BATCHES, _RESULTS, _HASHES = schema.record_batches, schema.batch_results, schema.batch_hashes
_START = _BATCHES.c.first_number
_GAPS = _BATCHES.c.gaps
GAP_DTYPE = np.dtype("<u2")
_GAP_COUNT = func.coalesce(func.length(_GAPS, type_=Integer), 0) // GAP_DTYPE.itemsize
BATCH_STOP = _START + _BATCHES.c.record_count + _GAP_COUNT
_PART_COLUMNS = {
    "records": _BATCHES.c.records,
    "raw_cells": func.coalesce(_BATCHES.c.raw_cells, _BATCHES.c.records),
    "results": _RESULTS.c.results,
    "signals": _RESULTS.c.signals,
}
_RESULTS_ALIAS = _RESULTS.alias()
_LATEST_GENERATION = (
    select(func.max(_RESULTS_ALIAS.c.generation))
    .where(_RESULTS_ALIAS.c.first_number == _RESULTS.c.first_number)
    .scalar_subquery()
)


def get_next_record_number(connection: Connection) -> int:
    """Return the highest stored record number plus 1, or 0 if no record is stored."""
    return connection.scalar(select(BATCH_STOP).order_by(_START.desc()).limit(1)) or 0


def count_records(connection: Connection) -> tuple[int, int]:
    """Return the counts of stored records and of those flagged in their latest results."""
    record_count = connection.scalar(select(func.sum(_BATCHES.c.record_count)))
    flagged_count = connection.scalar(
        select(func.sum(_RESULTS.c.flagged_count)).where(
            _RESULTS.c.generation == _LATEST_GENERATION
        )
    )
    return int(record_count or 0), int(flagged_count or 0)


def count_records_before(connection: Connection, first_number: int) -> int:
    """Return the count of the records stored before the batch that starts at `first_number`."""
    query = select(func.sum(_BATCHES.c.record_count)).where(first_number > _START)
    return int(connection.scalar(query) or 0)


def get_batch_ranges(connection: Connection, first: int, last: int) -> list[tuple[int, int]]:
    """Return the start and stop of each batch with a record from `first` to `last` inclusive."""
    query = select(_START, BATCH_STOP).where(*_overlaps_range(first, last))
    return [(start, stop) for start, stop in connection.execute(query.order_by(_START))]


def list_batch_numbers(connection: Connection) -> list[np.ndarray]:
    """Return the record numbers of each batch, in order."""
    query = select(_START, BATCH_STOP, _GAPS).order_by(_START)
    return [_list_numbers(*row) for row in connection.execute(query)]


def get_stored_mask(connection: Connection, numbers: np.ndarray) -> np.ndarray:
    """Return a mask of the stored `numbers`. Erasure and retention leave unused record numbers."""
    if not len(numbers):
        return np.zeros(0, bool)
    conditions = _overlaps_range(int(numbers.min()), int(numbers.max()))
    query = select(_START, BATCH_STOP, _GAPS).where(*conditions).order_by(_START)
    rows = connection.execute(query).all()
    is_stored = np.searchsorted(np.ravel([row[:2] for row in rows]), numbers, side="right") % 2 == 1
    if unused := [start + _decode_gaps(gaps) for start, _, gaps in rows if gaps]:
        is_stored &= ~np.isin(numbers, np.concatenate(unused))
    return is_stored


def mask_deleted(connection: Connection, numbers: np.ndarray) -> np.ndarray:
    """Return `numbers`, with -1 for each that is not stored."""
    return np.where(get_stored_mask(connection, numbers), numbers, -1)


def fetch_records(
    connection: Connection,
    numbers: np.ndarray,
    parts: Sequence[Part],
    columns: list[str] | None = None,
    generation: int | None = None,
) -> BatchFrames:
    """Return `parts` of the records with these `numbers` (at least one), in that order.

    With a single part, `columns` names the required columns; the result may omit the others.
    `generation` selects the results and signals, and defaults to each record's latest.
    """
    unique_numbers, inverse = np.unique(numbers, return_inverse=True)
    spans = get_batch_ranges(connection, int(unique_numbers[0]), int(unique_numbers[-1]))
    counts = np.diff(np.searchsorted(unique_numbers, np.reshape(spans, (-1, 2)))).ravel()
    starts = [start for (start, _), count in zip(spans, counts, strict=True) if count]
    chunks: dict[Part, list[pl.DataFrame]] = {part: [] for part in parts}
    row_count = 0
    for batch_numbers, frames in _read_batches(connection, starts, parts, columns, generation):
        requested = unique_numbers[_find_range(unique_numbers, batch_numbers)]
        rows = batch_numbers.searchsorted(requested)
        row_count += int(np.count_nonzero(batch_numbers[rows] == requested))
        for part, frame in frames.items():
            chunks[part].append(take_rows(frame, rows))
    if row_count < len(unique_numbers):
        raise InputError("This record is no longer stored.")
    return {part: take_rows(concat_frames(chunks[part]).rechunk(), inverse) for part in parts}


def fetch_raw_cells(connection: Connection, numbers: np.ndarray) -> pl.DataFrame:
    """Return every cell of these records as the text that was received, to parse with new roles.

    Records that version 0.2.0 stored from a file have only the default text of their typed values.
    """
    frames = fetch_records(connection, numbers, RECORD_PARTS)
    typed = frames["records"].drop(UNPARSED_COLUMN, strict=False)
    return restore_raw_cells(typed, frames["raw_cells"])


def iter_numbered_batches(
    connection: Connection,
    start: int,
    stop: int,
    parts: Sequence[Part],
    columns: list[str] | None = None,
    generation: int | None = None,
) -> Iterator[tuple[np.ndarray, BatchFrames]]:
    """Yield the record numbers and the frames of each batch's records in [`start`, `stop`).

    `parts`, `columns` and `generation` are as in `fetch_records`.
    """
    spans = get_batch_ranges(connection, start, stop - 1) if stop > start else []
    starts = [span[0] for span in spans]
    for numbers, frames in _read_batches(connection, starts, parts, columns, generation):
        rows = _find_range(numbers, (start, stop - 1))
        if rows.stop > rows.start:
            yield numbers[rows], {part: frame[rows] for part, frame in frames.items()}


def iter_merged_batches(
    connection: Connection,
    start: int,
    stop: int,
    parts: Sequence[Part],
    columns: list[str] | None = None,
) -> Iterator[tuple[np.ndarray, BatchFrames]]:
    """Like `iter_numbered_batches`, with consecutive batches concatenated into larger frames."""
    numbered_batches = iter_numbered_batches(connection, start, stop, parts, columns)
    for chunk in batched(numbered_batches, _BATCHES_PER_CHUNK, strict=False):
        numbers = np.concatenate([batch_numbers for batch_numbers, _ in chunk])
        yield numbers, {part: concat_frames([batch[part] for _, batch in chunk]) for part in parts}


def read_hashes(connection: Connection, field: str, start: int, stop: int) -> np.ndarray:
    """Return the hashes of `field` for the record numbers in [`start`, `stop`); 0 where absent."""
    hashes = np.zeros(stop - start, np.uint64)
    fill_hashes(connection, field, start, hashes)
    return hashes


def fill_hashes(connection: Connection, field: str, start: int, hashes: np.ndarray) -> None:
    """Write the stored hashes of `field` from record `start` on into the zeroed array `hashes`."""
    stop = start + len(hashes)
    query = select(_HASHES.c.first_number, _HASHES.c.data).where(
        _HASHES.c.field == field,
        _HASHES.c.first_number > start - BATCH_ROWS,
        _HASHES.c.first_number < stop,
    )
    for first_number, data in connection.execute(query):
        values = np.frombuffer(data, "<u8")[max(start - first_number, 0) : stop - first_number]
        offset = max(first_number - start, 0)
        hashes[offset : offset + len(values)] = values


def take_rows(frame: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    if len(rows) == len(frame) and np.array_equal(rows, np.arange(len(frame))):
        return frame
    return frame[pl.Series(rows.astype(np.uint32))]


def _overlaps_range(first: int, last: int) -> tuple[ColumnElement[bool], ...]:
    return _START.between(first - BATCH_ROWS, last), first < BATCH_STOP


def _decode_gaps(gaps: bytes) -> np.ndarray:
    return np.frombuffer(gaps, GAP_DTYPE).astype(np.int64)


def _list_numbers(start: int, stop: int, gaps: bytes | None) -> np.ndarray:
    numbers = np.arange(start, stop)
    return np.delete(numbers, _decode_gaps(gaps)) if gaps else numbers


def _find_range(sorted_values: np.ndarray, bounds: Sequence[int] | np.ndarray) -> slice:
    """Return the slice of `sorted_values` from the first to the last of `bounds`, inclusive."""
    return slice(*np.searchsorted(sorted_values, [bounds[0], bounds[-1] + 1]).tolist())


def _select_parts(parts: Sequence[Part], generation: int | None) -> Select:
    query = select(_START, BATCH_STOP, _GAPS, *map(_PART_COLUMNS.__getitem__, parts)).order_by(
        _START
    )
    if set(parts).isdisjoint(RESULT_PARTS):
        return query
    return query.join_from(_BATCHES, _RESULTS, _RESULTS.c.first_number == _START).where(
        _RESULTS.c.generation == (generation or _LATEST_GENERATION)
    )


def _read_batches(
    connection: Connection,
    starts: list[int],
    parts: Sequence[Part],
    columns: list[str] | None,
    generation: int | None,
) -> Iterator[tuple[np.ndarray, BatchFrames]]:
    """Yield the record numbers and frames of each batch. JSON batches are decoded together."""
    query = _select_parts(parts, generation)
    stored_rows = (
        row
        # PostgreSQL's driver buffers a whole result set in memory.
        for chunk in iter_chunks(starts, 64)
        for row in connection.execute(query.where(_START.in_(chunk))).all()
    )
    for json_flags, run in groupby(stored_rows, lambda row: [*map(json_codec.is_json, row[3:])]):
        groups = batched(run, BATCH_ROWS if all(json_flags) else 1, strict=False)
        tasks = (partial(_decode_rows, rows, parts, json_flags, columns) for rows in groups)
        for concurrent_tasks in batched(tasks, _CONCURRENT_DECODE_COUNT, strict=False):
            yield from run_parallel(concurrent_tasks)


def _decode_rows(
    rows: Sequence[Row], parts: Sequence[Part], json_flags: list[bool], columns: list[str] | None
) -> tuple[np.ndarray, BatchFrames]:
    """Decode the `rows` of `_select_parts`: a single one, unless all its parts are JSON."""
    _, _, _, *blobs_by_part = zip(*rows, strict=True)
    part_blobs = list(zip(parts, blobs_by_part, strict=True))
    decoded = json_codec.decode_batches(dict(compress(part_blobs, json_flags)), columns)
    frames = {
        part: decoded[part] if is_json else decode_frame(blobs[0], columns)
        for (part, blobs), is_json in zip(part_blobs, json_flags, strict=True)
    }
    return np.concatenate([_list_numbers(*row[:3]) for row in rows]), frames
