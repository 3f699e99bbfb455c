"""Reading each input file into partitions of bounded size."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from claimsift.backfill import scratch_files
from claimsift.backfill.locations import Downloads, Location, get_file_version, parse_location
from claimsift.errors import InputError
from claimsift.io.batching import NoRecordsError
from claimsift.io.history_check import HistoryCheck
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import ParsedBatch, read_batches
from claimsift.records.counted_totals import mark_repeated_totals
from claimsift.records.lookup_table import LookupTable
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.schema.roles import Roles
from claimsift.serialization.state import State
from claimsift.workspace.deduplication import Fingerprint, compute_version_hashes
from claimsift.workspace.external_sort import get_timestamps
from claimsift.workspace.record_ids import qualify_batch, set_id_suffixes

_HISTORY_FILE = "history.sample"
# `file_row` is the row's index in file order, counted from the start of its partition.
_ROW_METADATA_DTYPE = np.dtype(
    [("key", "u8"), ("content_hash", "u8"), ("time", "f8"), ("file_row", "i4")], align=True
)


class Partition(NamedTuple):
    """Consecutive rows of one file, sorted by time.

    A row's index counts from the start of its partition. Its serial counts the rows of all
    partitions, from 0. `suffix_prefix` starts the names of the files that `set_id_suffixes` wrote,
    and `marked_prefix` those that `mark_repeated_totals` wrote afterwards.
    """

    directory: Location
    index_in_file: int
    first_serial: int
    row_count: int
    suffix_prefix: str | None = None
    marked_prefix: str | None = None

    def get_path(self, kind: str) -> Location:
        return self.directory / f"{self.index_in_file}.{kind}"

    def load_row_metadata(self) -> np.ndarray:
        path = self._select_path("metadata", self.marked_prefix or self.suffix_prefix)
        return scratch_files.load_rows(path, _ROW_METADATA_DTYPE)

    def load_id_suffixes(self) -> np.ndarray:
        """Return the line number that is appended to each row's id, or 0."""
        if self.suffix_prefix is None:
            return np.zeros(self.row_count, np.int64)
        return scratch_files.load_rows(parse_location(f"{self.suffix_prefix}.suffixes"), np.int64)

    def set_id_suffixes(self, roles: Roles, suffixes: np.ndarray, directory: Location) -> Self:
        """Return a partition whose ids have `suffixes`. Its files are saved in `directory`."""
        if not len(rows := np.flatnonzero(suffixes)):
            return self
        records = set_id_suffixes(self.load_records(roles, rows), suffixes[rows])
        metadata, prefix = self.load_row_metadata(), f"ids-{self.first_serial}"
        metadata["key"][rows] = records.keys
        metadata["content_hash"][rows] = compute_version_hashes(records.keys, records.digests)
        scratch_files.save_rows(directory / f"{prefix}.metadata", metadata)
        scratch_files.save_rows(directory / f"{prefix}.suffixes", suffixes.astype(np.int64))
        return self._replace(suffix_prefix=str(directory / prefix))

    def mark_repeated_totals(self, roles: Roles, mask: np.ndarray, directory: Location) -> Self:
        """Return a partition whose rows in `mask` count no total, with files in `directory`."""
        if not mask.any():
            return self
        records = self.load_records_to_store(roles, np.arange(self.row_count))
        records = mark_repeated_totals(records, mask)
        metadata, prefix = self.load_row_metadata(), f"marked-{self.first_serial}"
        metadata["content_hash"] = compute_version_hashes(records.keys, records.digests)
        scratch_files.save_rows(directory / f"{prefix}.metadata", metadata)
        scratch_files.save_frame(directory / f"{prefix}.records", records.to_frame())
        scratch_files.save_frame(directory / f"{prefix}.lossy", records.get_lossy_cells())
        return self._replace(marked_prefix=str(directory / prefix))

    def load_records(self, roles: Roles, row_indices: np.ndarray) -> Records:
        records = to_records(self._load_rows("records", row_indices), roles)
        return set_id_suffixes(records, self.load_id_suffixes()[row_indices])

    def load_records_to_store(self, roles: Roles, row_indices: np.ndarray) -> Records:
        """Return the records with their raw cells, which scoring does not need."""
        records = self.load_records(roles, row_indices)
        return records.attach_lossy_cells(self._load_rows("lossy", row_indices))

    def save_batch(self, batch: ParsedBatch) -> None:
        """Save the rows. A column of output cells that the records reproduce is saved as nulls."""
        records, cells = batch.records, batch.get_typed_cells()
        frame, order = records.to_frame(), records.get_time_order()
        shared_names = [column.name for column in cells if _can_reproduce(frame, column)]
        cells = cells.with_columns(cells[name].clear(len(cells)) for name in shared_names)
        scratch_files.save_rows(self.get_path("metadata"), _build_row_metadata(records, order))
        scratch_files.save_frame(self.get_path("cells"), cells)
        scratch_files.save_json(self.get_path("json"), {"shared_columns": shared_names})
        scratch_files.save_frame(self.get_path("records"), frame[pl.Series(order)])
        scratch_files.save_frame(self.get_path("lossy"), records.get_lossy_cells()[order])

    def load_cells(self, file_order: np.ndarray) -> pl.DataFrame:
        """Return the output cells. `file_order` has the row index of each row of the file."""
        cells = scratch_files.load_frame(self.get_path("cells"))
        if names := scratch_files.load_json(self.get_path("json"))["shared_columns"]:
            frame = scratch_files.load_frame(self.get_path("records"), names)[file_order]
            cells = cells.with_columns(c.cast(cells[c.name].dtype, strict=False) for c in frame)
        return cells

    def to_state(self) -> State:
        return {
            "directory": str(self.directory),
            "index_in_file": self.index_in_file,
            "first_serial": self.first_serial,
            "row_count": self.row_count,
            "suffix_prefix": self.suffix_prefix,
            "marked_prefix": self.marked_prefix,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        directory = parse_location(state["directory"])
        return cls(
            directory,
            state["index_in_file"],
            state["first_serial"],
            state["row_count"],
            state["suffix_prefix"],
            state["marked_prefix"],
        )

    def _select_path(self, kind: str, prefix: str | None) -> Location:
        return parse_location(f"{prefix}.{kind}") if prefix else self.get_path(kind)

    def _load_rows(self, kind: str, row_indices: np.ndarray) -> pl.DataFrame:
        frame = scratch_files.load_frame(self._select_path(kind, self.marked_prefix))
        return frame if len(row_indices) == len(frame) else frame[row_indices]


class PartitionedFile(NamedTuple):
    path: Location
    partitions: list[Partition]
    content_hash: str
    has_missing_ids: bool
    notes: list[str]

    def select_partition_rows(self, partition: Partition, values: np.ndarray) -> np.ndarray:
        """Return those of `values`, one for each row of the file, that are for `partition`."""
        file_offset = partition.first_serial - self.partitions[0].first_serial
        return values[file_offset + partition.load_row_metadata()["file_row"].astype(int)]


@dataclass(frozen=True)
class PartitionReaderConfig:
    """Read settings. `directory` is named by their fingerprint, and stores the lookup tables."""

    directory: Location
    roles: Roles
    options: ReadOptions
    lookup_table_count: int
    max_partition_rows: int
    source_name: str | None

    @classmethod
    def from_settings(
        cls,
        scratch_directory: Location,
        roles: Roles,
        options: ReadOptions,
        lookup_tables: Sequence[LookupTable],
        max_partition_rows: int,
        source_name: str | None,
        history: pl.DataFrame,
    ) -> Self:
        """Create the directory, and save `lookup_tables` and `history` there for the workers."""
        table_signatures = [
            (name, frame.columns, frame.hash_rows().sum(), settings)
            for name, frame, settings in map(LookupTable.to_stored, lookup_tables)
        ]
        fingerprint = scratch_files.compute_fingerprint(
            roles.to_state(), repr(options), table_signatures, max_partition_rows, source_name
        )
        directory = scratch_directory / f"read-{fingerprint}"
        directory.mkdir(exist_ok=True)
        for index, table in enumerate(lookup_tables):
            scratch_files.save_frame(directory / f"{index}.lookup", table.frame)
            name, _, settings = table.to_stored()
            scratch_files.save_json(
                directory / f"{index}.json", {"name": name, "settings": settings}
            )
        scratch_files.save_frame(directory / _HISTORY_FILE, history)
        return cls(directory, roles, options, len(lookup_tables), max_partition_rows, source_name)

    def get_summary_path(self, path: Location) -> Location:
        """Return a path that changes with the input file, so that a modified file is read again."""
        fingerprint = scratch_files.compute_fingerprint(path, get_file_version(path))
        return self.directory / fingerprint / "summary.json"


def partition_file(config: PartitionReaderConfig, path: Location, summary_path: Location) -> None:
    """Task: save each partition's records, output cells and row metadata, then a file summary."""
    summary_path.parent.mkdir(exist_ok=True)
    row_counts: list[int] = []
    notes, fingerprint, has_missing_ids = list[str](), Fingerprint(), False
    history = scratch_files.load_frame(config.directory / _HISTORY_FILE)
    with Downloads() as downloads, suppress(NoRecordsError):
        for parsed_batch in read_batches(
            downloads.fetch_file(path),
            roles=config.roles,
            options=config.options,
            joins=_load_lookup_tables(config.directory, config.lookup_table_count),
            batch_rows=config.max_partition_rows,
            history_check=HistoryCheck(history, checks_gaps=False),
        ):
            batch = qualify_batch(parsed_batch, config.source_name)
            records = batch.records
            # Serials are assigned once every file has been read.
            Partition(summary_path.parent, len(row_counts), 0, len(records)).save_batch(batch)
            fingerprint.update(records.keys, records.digests)
            row_counts.append(len(records))
            notes += map(downloads.restore_urls, batch.notes)
            has_missing_ids |= not records.keys.all()
    if not row_counts:
        notes.append(f"{path}: it has a header but no records.")
    summary = {
        "row_counts": row_counts,
        "content_hash": fingerprint.get_hexdigest(),
        "has_missing_ids": has_missing_ids,
        "notes": notes,
    }
    scratch_files.save_json(summary_path, summary)


def load_partitioned_files(
    config: PartitionReaderConfig, summary_paths: dict[Location, Location]
) -> list[PartitionedFile]:
    """Load the summary of each input path, and assign serials in the order of `summary_paths`."""
    files, next_serial = [], 0
    for path, summary_path in summary_paths.items():
        if config.get_summary_path(path) != summary_path:
            raise InputError(f"{path} changed while it was being read. Run the backfill again.")
        summary, partitions = scratch_files.load_json(summary_path), []
        for index, row_count in enumerate(summary["row_counts"]):
            partitions.append(Partition(summary_path.parent, index, next_serial, row_count))
            next_serial += row_count
        files.append(
            PartitionedFile(
                path,
                partitions,
                summary["content_hash"],
                summary["has_missing_ids"],
                summary["notes"],
            )
        )
    if not next_serial:
        raise NoRecordsError("None of the files has any records.")
    return files


def list_unique_files(files: Sequence[PartitionedFile]) -> list[PartitionedFile]:
    """Return the first of each set of `files` that have the same records."""
    files_by_hash: dict[str, PartitionedFile] = {}
    for file in files:
        files_by_hash.setdefault(file.content_hash, file)
    return list(files_by_hash.values())


def _can_reproduce(frame: pl.DataFrame, column: pl.Series) -> bool:
    dtype = column.dtype
    if column.name in frame and (dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime)):
        source = frame[column.name]
        if source.dtype != pl.String or not dtype.is_temporal():
            return source.cast(dtype, strict=False).equals(column)
    return False


def _build_row_metadata(records: Records, order: np.ndarray) -> np.ndarray:
    metadata = np.zeros(len(records), _ROW_METADATA_DTYPE)
    metadata["key"], metadata["file_row"] = records.keys[order], order
    metadata["content_hash"] = compute_version_hashes(records.keys, records.digests)[order]
    metadata["time"] = np.nan_to_num(get_timestamps(records)[order], nan=np.inf, posinf=np.inf)
    return metadata


@lru_cache(maxsize=1)
def _load_lookup_tables(directory: Location, table_count: int) -> list[LookupTable]:
    tables = []
    for index in range(table_count):
        state = scratch_files.load_json(directory / f"{index}.json")
        frame = scratch_files.load_frame(directory / f"{index}.lookup")
        tables.append(LookupTable.from_stored(state["name"], frame, state["settings"]))
    return tables
