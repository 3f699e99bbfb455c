"""Writing, merging and deleting the batches that `claimsift.store.batches` reads."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection, select

from claimsift.store import batches, case_inputs, json_codec, schema
from claimsift.store.arrow_codec import compact_frame, concat_frames, encode_frame
from claimsift.store.batches import BATCH_ROWS, RECORD_PARTS, RESULT_PARTS, BatchFrames
from claimsift.store.results import RecordResults
lazy from claimsift.records.records import Records
lazy from claimsift.scoring.signal_vector import SignalVector

_BATCHES, _RESULTS, _HASHES = schema.record_batches, schema.batch_results, schema.batch_hashes
_INSERT_BATCH, _INSERT_RESULTS, _INSERT_HASHES = (
    table.insert() for table in (_BATCHES, _RESULTS, _HASHES)
)


class BatchContents(NamedTuple):
    """Everything that is stored for some records, with a row for each of ascending `numbers`."""

    numbers: np.ndarray
    record_frames: BatchFrames
    result_frames: dict[int, BatchFrames]  # by generation
    hashes: dict[str, np.ndarray]  # by field

    def copy_rows(self, mask: np.ndarray) -> BatchContents:
        """Return the rows in `mask`, in frames whose buffers retain no text of the other rows."""
        predicate = pl.Series(mask)

        def filter_frames(frames: BatchFrames) -> BatchFrames:
            return {part: frame.filter(predicate) for part, frame in frames.items()}

        # `add_results` compacts the results.
        return BatchContents(
            self.numbers[mask],
            {part: compact_frame(f) for part, f in filter_frames(self.record_frames).items()},
            {key: filter_frames(frames) for key, frames in self.result_frames.items()},
            {field: values[mask] for field, values in self.hashes.items()},
        )


def append_records(
    connection: Connection,
    first_number: int,
    records: Records,
    hashes: Mapping[str, np.ndarray],
    results: RecordResults,
    signals: SignalVector,
    provenance: Mapping[str, Any],
    generation: int = batches.FIRST_GENERATION,
) -> None:
    """Store scored records under the numbers from `first_number`.

    `provenance` has the `received`, `actor` and `model` common to all the records.
    """
    numbers = np.arange(first_number, first_number + len(records))
    if json_codec.can_encode(records):
        blobs = json_codec.encode_records(records), None
        _insert_batch(connection, numbers, *blobs, hashes)
        result_blobs = (
            json_codec.encode_results(results, provenance),
            json_codec.encode_signals(signals),
        )
        _insert_results(connection, first_number, generation, results.flagged, *result_blobs)
        return
    provenance_columns = [
        pl.Series(name, [value]).new_from_index(0, len(records))
        for name, value in provenance.items()
    ]
    contents = BatchContents(
        numbers,
        {"records": records.to_frame(), "raw_cells": records.get_lossy_cells()},
        {
            generation: {
                "results": results.to_frame().hstack(provenance_columns),
                "signals": signals.to_frame(),
            }
        },
        dict(hashes),
    )
    write_batches(connection, contents)
    if first_number and len(records) < BATCH_ROWS:
        # This batch will be merged with its neighbors, which deletes the copy.
        return
    rows = np.flatnonzero(results.flagged)
    frames = contents.record_frames | contents.result_frames[generation]
    inputs = {part: frames[part][rows] for part in case_inputs.PARTS}
    case_inputs.add_inputs(connection, numbers[rows], inputs)


def write_batches(connection: Connection, contents: BatchContents) -> None:
    """Store `contents` as Arrow batches that span up to `BATCH_ROWS` record numbers."""
    stop = 0
    while stop < len(contents.numbers):
        first_number = int(contents.numbers[stop])
        rows = slice(stop, stop := int(contents.numbers.searchsorted(first_number + BATCH_ROWS)))
        records, raw_cells = (contents.record_frames[part][rows] for part in RECORD_PARTS)
        hashes = {field: values[rows] for field, values in contents.hashes.items()}
        blobs = encode_frame(records), encode_frame(raw_cells)
        _insert_batch(connection, contents.numbers[rows], *blobs, hashes)
        for generation, frames in contents.result_frames.items():
            results, signals = (frames[part][rows] for part in RESULT_PARTS)
            add_results(connection, first_number, generation, results, signals)


def add_results(
    connection: Connection,
    first_number: int,
    generation: int,
    results: pl.DataFrame,
    signals: pl.DataFrame,
) -> None:
    """Store one generation's frames for the whole batch that starts at `first_number`."""
    # Without compaction, a slice would be written with the reasons of its whole parent frame.
    blobs = encode_frame(compact_frame(results)), encode_frame(signals)
    _insert_results(connection, first_number, generation, results["flagged"].to_numpy(), *blobs)


def merge_small_batches(connection: Connection, start: int) -> None:
    """Merge adjacent small batches from record `start` on. No record's number changes."""
    query = (
        select(_BATCHES.c.first_number, batches.BATCH_STOP, _RESULTS.c.generation)
        .join_from(_BATCHES, _RESULTS, _RESULTS.c.first_number == _BATCHES.c.first_number)
        .where(_BATCHES.c.first_number > start - BATCH_ROWS)
        .order_by(_BATCHES.c.first_number, _RESULTS.c.generation)
    )
    runs: list[list[int]] = []  # the boundaries of each run of batches to merge
    run_generations = None
    stored_rows = connection.execute(query).all()
    for (batch_start, batch_stop), rows in groupby(stored_rows, lambda row: row[:2]):
        generations = [row.generation for row in rows]
        is_adjacent = generations == run_generations and runs[-1][-1] == batch_start
        if is_adjacent and batch_stop - runs[-1][0] <= BATCH_ROWS:
            runs[-1].append(batch_stop)
        else:
            runs.append([batch_start, batch_stop])
        run_generations = generations
    for boundaries in runs:
        if len(boundaries) > 2:
            write_batches(connection, pop_batches(connection, boundaries[0], boundaries[-1]))


def pop_batches(connection: Connection, start: int, stop: int) -> BatchContents:
    """Delete and return the adjacent batches in [`start`, `stop`), which share all generations."""

    def read_frames(
        parts: tuple[batches.Part, ...], generation: int | None
    ) -> tuple[np.ndarray, BatchFrames]:
        stored = batches.iter_numbered_batches(connection, start, stop, parts, None, generation)
        numbers, frames = zip(*stored, strict=True)
        merged = {part: concat_frames([batch[part] for batch in frames]) for part in parts}
        return np.concatenate(numbers), merged

    numbers, record_frames = read_frames(RECORD_PARTS, None)
    generations = select(_RESULTS.c.generation).where(_RESULTS.c.first_number == start)
    fields = select(_HASHES.c.field).where(_HASHES.c.first_number.between(start, stop - 1))
    contents = BatchContents(
        numbers,
        record_frames,
        {
            generation: read_frames(RESULT_PARTS, generation)[1]
            for generation in connection.scalars(generations).all()
        },
        {
            field: batches.read_hashes(connection, field, start, stop)[numbers - start]
            for field in connection.scalars(fields.distinct()).all()
        },
    )
    delete_batches(connection, start, stop)
    return contents


def delete_batches(connection: Connection, start: int, stop: int) -> None:
    """Delete the batches whose first record number is in [`start`, `stop`)."""
    for table in (_HASHES, _RESULTS, _BATCHES):
        connection.execute(table.delete().where(table.c.first_number.between(start, stop - 1)))
    case_inputs.delete_inputs(connection, start, stop)


def build_hash_rows(numbers: np.ndarray, hashes: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Return the `batch_hashes` rows of the batch of the records `numbers`, with 0 in each gap."""
    if (gaps := _find_gaps(numbers)) is not None:
        indices = gaps - np.arange(len(gaps))
        hashes = {field: np.insert(values, indices, 0) for field, values in hashes.items()}
    return [
        {"first_number": int(numbers[0]), "field": field, "data": values.astype("<u8").tobytes()}
        for field, values in hashes.items()
        if np.count_nonzero(values)
    ]


def _find_gaps(numbers: np.ndarray) -> np.ndarray | None:
    """Return the offsets of the unused numbers within ascending `numbers`, or None for none."""
    span = numbers[-1] - numbers[0] + 1
    return np.delete(np.arange(span), numbers - numbers[0]) if span > len(numbers) else None


def _insert_batch(
    connection: Connection,
    numbers: np.ndarray,
    records: bytes,
    raw_cells: bytes | None,
    hashes: Mapping[str, np.ndarray],
) -> None:
    gaps = _find_gaps(numbers)
    row = {
        "first_number": int(numbers[0]),
        "record_count": len(numbers),
        "gaps": None if gaps is None else gaps.astype(batches.GAP_DTYPE).tobytes(),
        "records": records,
        "raw_cells": raw_cells,
    }
    connection.execute(_INSERT_BATCH, row)
    if hash_rows := build_hash_rows(numbers, hashes):
        connection.execute(_INSERT_HASHES, hash_rows)


def _insert_results(
    connection: Connection,
    first_number: int,
    generation: int,
    flagged: np.ndarray,
    results: bytes,
    signals: bytes,
) -> None:
    row = {
        "first_number": first_number,
        "generation": generation,
        "flagged_count": int(np.count_nonzero(flagged)),
        "results": results,
        "signals": signals,
    }
    connection.execute(_INSERT_RESULTS, row)
