"""Numbering the further lines of claims, as in `C17#2`, before any partition is scored.

Each file is numbered as a scan would after the files before it. Every later stage then sees one id
for each line, whichever partitions a claim's rows are in.
"""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from sqlalchemy import Connection
lazy import dask

from claimsift.backfill import scratch_files
from claimsift.backfill.locations import Location
from claimsift.backfill.partitions import Partition, PartitionedFile, list_unique_files
from claimsift.backfill.shuffle import group_rows
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches, submissions
from claimsift.workspace.claim_lines import ClaimLine, assign_claim_lines, build_claim_lines
from claimsift.workspace.external_sort import InMemoryRecords
from claimsift.workspace.identity import IdentityOptions, IdentityResolver, load_stored_lines
from claimsift.workspace.writer_state import WriterState

# Memory holds the lines of this many claims at a time.
_MAX_CLAIMS = 200_000

# A row's time, the index of its partition in its file, its row index, and its line.
type _ClaimRow = tuple[float, int, int, ClaimLine]


def number_claim_lines(
    connection: Connection,
    state: WriterState,
    files: Sequence[PartitionedFile],
    accept_corrections: bool,
    directory: Location,
) -> list[PartitionedFile]:
    """Return `files` with the suffixes set on their partitions, and saved in `directory`."""
    schema = state.load_detector(connection).schema_
    # A file with the records of an earlier one shares its suffixes.
    originals = list_unique_files(files)
    suffixes: dict[Partition, np.ndarray] = {}

    def get_suffixes(partition: Partition) -> np.ndarray:
        return suffixes.setdefault(partition, np.zeros(partition.row_count, np.int32))

    for lines, rows_by_file in _iter_shared_claims(connection, state, originals, schema):
        for file_index, rows in rows_by_file.items():
            rows.sort()
            assigned = assign_claim_lines(
                [line for *_, line in rows], lines, schema, accept_corrections
            )
            for (_, partition_index, row, _), suffix in zip(rows, assigned, strict=True):
                if suffix:
                    get_suffixes(originals[file_index].partitions[partition_index])[row] = suffix

    partitions_by_hash: dict[str, list[Partition]] = {}
    for file in originals:
        stored = submissions.find_submissions(connection, [file.content_hash])
        partitions = partitions_by_hash[file.content_hash] = []
        for partition in file.partitions:
            row_suffixes = get_suffixes(partition)
            if submission := stored.get(file.content_hash):
                numbers = file.select_partition_rows(partition, submission.record_numbers)
                _copy_stored_suffixes(connection, state, partition, numbers, row_suffixes)
            del suffixes[partition]
            partitions.append(partition.set_id_suffixes(schema.roles, row_suffixes, directory))
    return [
        file._replace(
            partitions=[
                partition._replace(suffix_prefix=original.suffix_prefix)
                for partition, original in zip(
                    file.partitions, partitions_by_hash[file.content_hash], strict=True
                )
            ]
        )
        for file in files
    ]


def _find_shared_keys(
    connection: Connection, state: WriterState, files: Sequence[PartitionedFile]
) -> np.ndarray:
    """Return the sorted keys that have several contents, in `files` and in the store together."""
    key_index, version_index = state.load_indexes(connection)
    partitions = [partition for file in files for partition in file.partitions]
    keys = np.sort(np.concatenate([part.load_row_metadata()["key"] for part in partitions]))
    repeated_keys = keys[1:][(keys[1:] == keys[:-1]) & (keys[1:] != 0)]
    changed_keys, versions = [], []
    for partition in partitions:
        metadata = partition.load_row_metadata()
        keys, hashes = metadata["key"].copy(), metadata["content_hash"].copy()
        changed_keys.append(keys[key_index.find_latest(keys) != version_index.find_latest(hashes)])
        versions.append(
            pl.DataFrame({"key": keys, "hash": hashes})[_find_keys(keys, repeated_keys)]
        )
    version_keys = pl.concat(versions).unique()["key"]
    return np.union1d(
        np.concatenate(changed_keys), version_keys.filter(version_keys.is_duplicated())
    )


def _find_keys(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """Return the indices of the `keys` in `sorted_keys`, which `np.isin` would sort again."""
    if not len(sorted_keys):
        return np.empty(0, np.int64)
    return np.flatnonzero(sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys)


def _iter_shared_claims(
    connection: Connection,
    state: WriterState,
    files: Sequence[PartitionedFile],
    schema: ClaimSchema,
) -> Iterator[tuple[list[ClaimLine], dict[int, list[_ClaimRow]]]]:
    """Yield the stored lines of each claim with several contents, and its rows by file index.

    Each partition is read once. Its lines wait in a temporary file, in groups of `_MAX_CLAIMS`.
    """
    if not len(shared_keys := _find_shared_keys(connection, state, files)):
        return
    key_index = state.load_indexes(connection)[0]
    spans_by_group = defaultdict[int, list[tuple[int, int]]](list)
    with tempfile.TemporaryFile(dir=dask.config.get("temporary_directory", None)) as spill_file:
        for file_index, file in enumerate(files):
            for partition_index, partition in enumerate(file.partitions):
                metadata = partition.load_row_metadata()
                if not len(rows := _find_keys(metadata["key"], shared_keys)):
                    continue
                records, metadata = partition.load_records(schema.roles, rows), metadata[rows]
                stored_lines = load_stored_lines(connection, key_index, records, schema)
                entries = [
                    (key, stored_lines.get(key, []), file_index, (time, partition_index, row, line))
                    for key, time, row, line in zip(
                        metadata["key"].tolist(),
                        metadata["time"].tolist(),
                        rows.tolist(),
                        build_claim_lines(records, schema),
                        strict=True,
                    )
                ]
                groups = shared_keys.searchsorted(metadata["key"]) // _MAX_CLAIMS
                for group, indices in group_rows(groups):
                    block = scratch_files.compress_bytes(
                        pickle.dumps([entries[i] for i in indices])
                    )
                    spans_by_group[group].append((spill_file.tell(), spill_file.write(block)))
        for spans in spans_by_group.values():
            claims: dict[int, tuple[list[ClaimLine], dict[int, list[_ClaimRow]]]] = {}
            for offset, size in spans:
                spill_file.seek(offset)
                data = scratch_files.decompress_bytes([spill_file.read(size)])
                for key, lines, file_index, claim_row in pickle.loads(data):
                    claims.setdefault(key, (lines, {}))[1].setdefault(file_index, []).append(
                        claim_row
                    )
            yield from claims.values()


def _copy_stored_suffixes(
    connection: Connection,
    state: WriterState,
    partition: Partition,
    record_numbers: np.ndarray,
    suffixes: np.ndarray,
) -> None:
    """Set the `suffixes` of the rows that are stored as `record_numbers` to their stored ones."""
    rows = np.flatnonzero(batches.get_stored_mask(connection, record_numbers))
    suffixes[rows] = 0
    stored_keys = state.load_indexes(connection)[0].hashes[record_numbers[rows]]
    if len(rows := rows[stored_keys != partition.load_row_metadata()["key"][rows]]):
        source = InMemoryRecords(partition.load_records(state.fitted_roles, rows))
        resolver = IdentityResolver(connection, state, source, IdentityOptions())
        if (stored_suffixes := resolver.read_id_suffixes(record_numbers[rows])) is not None:
            suffixes[rows] = stored_suffixes
