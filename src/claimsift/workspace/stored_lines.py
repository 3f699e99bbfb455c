"""Loading the stored lines that are in force, for profiles, rule hits and backtests."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.rules.check import DENIED_COLUMN, Check, CheckAction
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches, hash_index
from claimsift.store.arrow_codec import concat_frames
lazy from claimsift.records.adjustments import Adjustment
lazy from claimsift.records.life_cycle import (
    classify_frame,
    get_life_cycle_columns,
    select_lines_in_force,
)
lazy from claimsift.records.line_links import LineLinks


class StoredLines(NamedTuple):
    """Typed lines, and their ascending record numbers.

    Lines in force have a `source`, whose denied lines can have cases for a rule to suppress.
    """

    frame: pl.DataFrame
    numbers: np.ndarray
    source: StoredLines | None = None

    def filter_rows(self, mask: np.ndarray) -> StoredLines:
        if mask.all():
            return self
        return self._replace(frame=self.frame.filter(mask), numbers=self.numbers[mask])

    def select_in_force(self, schema: ClaimSchema, links: LineLinks | None = None) -> StoredLines:
        """Return the lines in force, with net paid in the paid column."""
        frame, is_in_force = select_lines_in_force(self.frame, schema, links)
        return StoredLines(frame, self.numbers[is_in_force], self)

    def select_for_check(self, check: Check, schema: ClaimSchema) -> StoredLines:
        """For a suppression, add the denied lines, marked so that no total includes them."""
        source = self.source
        if check.action != CheckAction.SUPPRESS or source is None:
            return self
        if not (mask := classify_frame(source.frame, schema) == Adjustment.DENIED).any():
            return self
        denied = source.filter_rows(mask)
        frame = concat_frames([self.frame, denied.frame])
        order = np.argsort(numbers := np.append(self.numbers, denied.numbers))
        is_denied = pl.Series(DENIED_COLUMN, order >= len(self.numbers))
        return StoredLines(frame[order].with_columns(is_denied), numbers[order])


def load_lines_in_force(
    connection: Connection, schema: ClaimSchema, columns: Iterable[str | None]
) -> StoredLines:
    """Return the current version of each line in force, with net paid in the paid column.

    The frame has `list_line_columns(schema, columns)`.
    """
    stop = batches.get_next_record_number(connection)
    lines = read_current_lines(connection, list_line_columns(schema, columns), 0, stop)
    return lines.select_in_force(schema)


def list_line_columns(schema: ClaimSchema, columns: Iterable[str | None]) -> list[str]:
    """Return `columns` with those that the life cycle needs, each once."""
    return list(dict.fromkeys(filter(None, [*columns, *get_life_cycle_columns(schema)])))


def read_current_lines(
    connection: Connection,
    columns: list[str],
    start: int,
    stop: int,
    earlier: StoredLines | None = None,
) -> StoredLines:
    """Return `earlier` with the records in [`start`, `stop`), less the versions replaced."""
    chunks = [StoredLines(*chunk) for chunk in iter_lines(connection, columns, start, stop)]
    replaced_numbers = hash_index.read_replaced_numbers(connection, start, stop)
    return concat_lines([earlier, *chunks] if earlier else chunks, columns, replaced_numbers)


def concat_lines(
    chunks: list[StoredLines], columns: list[str], replaced_numbers: np.ndarray
) -> StoredLines:
    """Join `chunks`, which have `columns`, without the records in `replaced_numbers`."""
    if not (chunks := [chunk for chunk in chunks if len(chunk.numbers)]):
        return StoredLines(select_columns(pl.DataFrame(), columns), np.zeros(0, np.int64))
    frame = concat_frames([chunk.frame for chunk in chunks]).rechunk()
    numbers = np.concatenate([chunk.numbers for chunk in chunks])
    return StoredLines(frame, numbers).filter_rows(~np.isin(numbers, replaced_numbers))


def iter_lines(
    connection: Connection, columns: list[str], start: int, stop: int
) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """Yield chunks of `columns`, and their numbers, for all records in [`start`, `stop`)."""
    chunks = batches.iter_merged_batches(connection, start, stop, ("records",), columns or None)
    for numbers, frames in chunks:
        records = frames["records"]
        yield select_columns(records, columns) if columns else records, numbers


def select_columns(frame: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Return `columns` of `frame`. One that it lacks is null text."""
    nulls = pl.Series(dtype=pl.String).clear(len(frame))
    return pl.DataFrame([frame.get_column(name, default=nulls.alias(name)) for name in columns])
