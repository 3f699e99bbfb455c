"""Counting a claim's total once where its unnumbered lines are in several files, as scans would."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from claimsift.backfill.locations import Location
from claimsift.backfill.partitions import PartitionedFile, list_unique_files
from claimsift.records import counted_totals
from claimsift.records.row_groups import is_hash_in
from claimsift.workspace.stored_totals import fetch_counting_lines
from claimsift.workspace.writer_state import WriterState


def mark_counted_totals(
    connection: Connection, state: WriterState, files: list[PartitionedFile], directory: Location
) -> list[PartitionedFile]:
    """Return `files` without the totals that a stored line or an earlier file counts."""
    schema = state.load_detector(connection).schema_
    if not counted_totals.has_unnumbered_totals(roles := schema.roles):
        return files
    earlier, keys = np.empty(0, counted_totals.LINE_DTYPE), np.empty(0, np.uint64)
    prefixes: dict[str, Sequence[str | None]] = {}
    for file in list_unique_files(files):
        parts = [
            counted_totals.hash_lines(part.load_records(roles, np.arange(part.row_count)), schema)
            for part in file.partitions
        ]
        lines = np.concatenate([earlier[:0], *parts])
        stored = fetch_counting_lines(connection, state, schema, lines)
        stored = stored[~is_hash_in(stored["key"], keys)]
        mask = counted_totals.find_counted_rows(lines, np.concatenate([stored, earlier]))
        masks = np.split(mask, np.cumsum([len(part) for part in parts], dtype=int))
        prefixes[file.content_hash] = [
            part.mark_repeated_totals(roles, part_mask, directory).marked_prefix
            for part, part_mask in zip(file.partitions, masks, strict=False)
        ]
        earlier = earlier[~is_hash_in(earlier["key"], lines["key"])]
        earlier = np.concatenate([earlier, lines[(lines["total"] != 0) & ~mask]])
        keys = np.concatenate([keys, lines["key"][lines["key"] != 0]])
    return [
        file._replace(
            partitions=[
                part._replace(marked_prefix=prefix)
                for part, prefix in zip(file.partitions, prefixes[file.content_hash], strict=True)
            ]
        )
        for file in files
    ]
