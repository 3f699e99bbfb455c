"""A compact copy of the values and signals of the records that have cases, for re-ranking.

Cases are spread over every batch, so reading them from `batches` would decode the whole store.
The copy is a cache: a record that it lacks is read from its batch, and any change to a batch
deletes the block that covers it.
"""

from functools import partial

import numpy as np
from sqlalchemy import Connection, Row, select

from claimsift.runtime.parallel import run_parallel
from claimsift.store import batches, schema
from claimsift.store.arrow_codec import compact_frame, concat_frames, decode_frame, encode_frame
from claimsift.store.batches import BatchFrames, Part

# A block holds the copied records among this many record numbers.
BLOCK_SPAN = 16 * batches.BATCH_ROWS
PARTS: tuple[Part, ...] = ("records", "signals")

_BLOCKS = schema.case_inputs
_NUMBER_DTYPE = np.dtype("<i8")

# Record numbers, and frames with a row for each.
_NumberedFrames = tuple[np.ndarray, BatchFrames]


def add_inputs(connection: Connection, numbers: np.ndarray, frames: BatchFrames) -> None:
    """Copy the `PARTS` in `frames` of the records `numbers`, which no block has yet."""
    for block_number in np.unique(numbers // BLOCK_SPAN).tolist():
        rows = np.flatnonzero(numbers // BLOCK_SPAN == block_number)
        # Without compaction, the rows would be written with the text of their whole frame.
        added = numbers[rows], {part: compact_frame(frames[part][rows]) for part in PARTS}
        stored = connection.execute(select(_BLOCKS).where(_BLOCKS.c.block_number == block_number))
        block_numbers, block = _concat_blocks([*map(_decode_block, stored), added])
        row = {
            "block_number": block_number,
            "record_numbers": block_numbers.astype(_NUMBER_DTYPE).tobytes(),
            "records": encode_frame(block["records"]),
            "signals": encode_frame(block["signals"]),
        }
        connection.execute(_BLOCKS.delete().where(_BLOCKS.c.block_number == block_number))
        connection.execute(_BLOCKS.insert(), row)


def delete_inputs(connection: Connection, start: int, stop: int) -> None:
    """Delete the blocks that cover any record number in [`start`, `stop`)."""
    is_covering = _BLOCKS.c.block_number.between(start // BLOCK_SPAN, (stop - 1) // BLOCK_SPAN)
    connection.execute(_BLOCKS.delete().where(is_covering))


def fetch_inputs(
    connection: Connection, numbers: np.ndarray, add_missing: bool = False
) -> BatchFrames:
    """Return `batches.fetch_records` of the `PARTS` of `numbers`, from the copy where possible.

    With `add_missing`, the records that had to be read from their batches are copied.
    """
    unique_numbers, inverse = np.unique(numbers, return_inverse=True)
    is_selected = _BLOCKS.c.block_number.in_(np.unique(unique_numbers // BLOCK_SPAN).tolist())
    stored = connection.execute(select(_BLOCKS).where(is_selected).order_by(_BLOCKS.c.block_number))
    blocks = run_parallel([partial(_decode_block, row, unique_numbers) for row in stored])
    is_missing = np.ones(len(unique_numbers), bool)
    for copied_numbers, _ in blocks:
        is_missing[unique_numbers.searchsorted(copied_numbers)] = False
    if len(missing_numbers := unique_numbers[is_missing]):
        missing = batches.fetch_records(connection, missing_numbers, PARTS)
        blocks.append((missing_numbers, missing))
        if add_missing:
            add_inputs(connection, missing_numbers, missing)
    found_numbers, frames = _concat_blocks(blocks)
    rows = np.argsort(found_numbers, kind="stable")[inverse]
    return {part: batches.take_rows(frame.rechunk(), rows) for part, frame in frames.items()}


def _decode_block(row: Row, selected_numbers: np.ndarray | None = None) -> _NumberedFrames:
    """Decode the records of a block that are in the ascending `selected_numbers`, or else all."""
    numbers = np.frombuffer(row.record_numbers, _NUMBER_DTYPE)
    rows = np.arange(len(numbers))
    if selected_numbers is not None:
        nearest = selected_numbers.take(selected_numbers.searchsorted(numbers), mode="clip")
        rows = rows[nearest == numbers]
    blobs = row.records, row.signals
    frames = (batches.take_rows(decode_frame(blob), rows) for blob in blobs)
    return numbers[rows], dict(zip(PARTS, frames, strict=True))


def _concat_blocks(blocks: list[_NumberedFrames]) -> _NumberedFrames:
    numbers, frames = zip(*blocks, strict=True)
    merged = {part: concat_frames([block[part] for block in frames]) for part in PARTS}
    return np.concatenate(numbers), merged
