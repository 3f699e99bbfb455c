"""Replacing one part of stored batches, whose record numbers stay the same."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.store import batch_writer, case_inputs, schema
from claimsift.store.arrow_codec import compact_frame, encode_frame
from claimsift.store.batches import BATCH_ROWS

_BATCHES, _RESULTS, _HASHES = schema.record_batches, schema.batch_results, schema.batch_hashes


def replace_records(
    connection: Connection, first_number: int, typed: pl.DataFrame, lossy: pl.DataFrame
) -> None:
    """Replace the typed values and the raw cells of the batch that starts at `first_number`."""
    records, raw_cells = (encode_frame(compact_frame(frame)) for frame in (typed, lossy))
    update = _BATCHES.update().where(_BATCHES.c.first_number == first_number)
    connection.execute(update.values(records=records, raw_cells=raw_cells))
    case_inputs.delete_inputs(connection, first_number, first_number + BATCH_ROWS)


def replace_results(
    connection: Connection,
    first_number: int,
    generation: int,
    results: pl.DataFrame,
    signals: pl.DataFrame,
) -> None:
    """Store `generation` for the batch at `first_number`, and delete it and any later one first."""
    connection.execute(
        _RESULTS.delete().where(
            _RESULTS.c.first_number == first_number, _RESULTS.c.generation >= generation
        )
    )
    batch_writer.add_results(connection, first_number, generation, results, signals)
    case_inputs.delete_inputs(connection, first_number, first_number + BATCH_ROWS)


def delete_hashes(connection: Connection) -> None:
    connection.execute(_HASHES.delete())


def add_hashes(
    connection: Connection, batch_numbers: list[np.ndarray], hashes: Mapping[str, np.ndarray]
) -> None:
    """Store `hashes` by field. Each array has an element for each record of `batch_numbers`."""
    rows, row_stop = [], 0
    for numbers in batch_numbers:
        batch_rows = slice(row_stop, row_stop := row_stop + len(numbers))
        batch_hashes = {field: values[batch_rows] for field, values in hashes.items()}
        rows += batch_writer.build_hash_rows(numbers, batch_hashes)
    if rows:
        connection.execute(_HASHES.insert(), rows)
