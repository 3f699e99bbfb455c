"""Rewriting the stored records for new roles, with their hashes and the links between versions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.detector.initial_fit import check_scored_columns
from claimsift.errors import InputError
from claimsift.records.lookup_table import LookupTable
from claimsift.records.raw_cells import build_lossy_frame
from claimsift.records.records import ID_SUFFIX_COLUMN, Records
from claimsift.records.table_parsing import to_records
from claimsift.schema.column_names import format_names
from claimsift.schema.format_resolution import ParseOptions
from claimsift.schema.roles import Role, Roles
from claimsift.store import batch_updates, batches, hash_index, schema, submissions
from claimsift.store.database import iter_chunks
from claimsift.workspace.deduplication import Fingerprint, compute_version_hashes
from claimsift.workspace.record_ids import build_suffix_column
from claimsift.workspace.refit.conversion import convert_records
from claimsift.workspace.refit.line_numbering import compute_id_suffixes
from claimsift.workspace.refit.windows import Window, split_windows

_WINDOW_CELLS = 1_000_000


class RecordVersions(NamedTuple):
    """Arrays indexed by record number."""

    is_stored: np.ndarray
    successors: np.ndarray  # the version that replaced this one, or -1

    def find_latest(self, number: int) -> int:
        while self.successors[number] >= 0:
            number = int(self.successors[number])
        return number


def get_window_rows(roles: Roles) -> int:
    return max(_WINDOW_CELLS // len(roles.by_column), 1)


def reindex_records(
    connection: Connection,
    old_roles: Roles,
    roles: Roles,
    joins: Sequence[LookupTable],
    options: ParseOptions,
    on_progress: Callable[[float], object],
) -> tuple[Roles, RecordVersions]:
    """Store every record as `roles` and `joins` read it. Return `roles` with the detected formats.

    Raises
    ------
    InputError
        If `roles` leave nothing to score, or if new id columns would make one of two different
        current records replace the other.
    """
    check_scored_columns(roles)
    stop = batches.get_next_record_number(connection)
    old_links = batches.read_hashes(connection, hash_index.REPLACES, 0, stop)
    keys, input_keys, digests = np.zeros((3, stop), np.uint64)
    is_stored = np.zeros(stop, bool)
    is_converted = bool(joins) or roles.to_state() != old_roles.to_state()
    windows = split_windows(connection, get_window_rows(roles))
    batch_updates.delete_hashes(connection)
    detected_formats = roles.formats
    for index, window in enumerate(windows):
        on_progress(index / len(windows))
        if is_converted:
            frames = window.read_parts(connection, batches.RECORD_PARTS)
            records, lossy = convert_records(frames, old_roles, roles, joins, options)
            _write_records(connection, window, roles, records.to_frame(), lossy)
            detected_formats = detected_formats | records.roles.formats
        else:
            records = to_records(window.read_parts(connection, ("records",))["records"], roles)
        numbers = window.numbers
        keys[numbers], digests[numbers], is_stored[numbers] = records.keys, records.digests, True
        input_keys[numbers] = _compute_input_keys(records)
        batch_updates.add_hashes(connection, window.batch_numbers, _get_entity_hashes(records))

    if roles.id_columns != old_roles.id_columns:
        suffixes = compute_id_suffixes(connection, roles, keys, old_links)
        for window in windows:
            if (window_suffixes := suffixes[window.numbers]).any():
                keys[window.numbers] = _write_suffixes(connection, window, roles, window_suffixes)
    earlier, later = _pair_versions(keys)
    if roles.id_columns != old_roles.id_columns:
        is_lost = ~np.isin(earlier + 1, old_links) & (digests[earlier] != digests[later])
        if lost_count := int(is_lost.sum()):
            raise InputError(
                f"{format_names(roles.id_columns)} cannot be the id: {lost_count:,} record(s) "
                "would be replaced by a different record with the same id. Nothing was changed."
            )
    links, successors = np.zeros(stop, np.uint64), np.full(stop, -1)
    links[later], successors[earlier] = earlier + 1, later
    for window in windows:
        numbers = window.numbers
        hashes = {
            hash_index.KEY: keys[numbers],
            hash_index.CONTENT: compute_version_hashes(keys[numbers], digests[numbers]),
            hash_index.REPLACES: links[numbers],
        }
        batch_updates.add_hashes(connection, window.batch_numbers, hashes)
    _update_fingerprints(connection, input_keys, digests, is_stored)
    roles = Roles.from_state(roles.to_state() | {"spellings": detected_formats})
    return roles, RecordVersions(is_stored, successors)


def _write_records(
    connection: Connection, window: Window, roles: Roles, frame: pl.DataFrame, lossy: pl.DataFrame
) -> None:
    for first_number, rows in window.iter_batch_rows():
        # A column without a role may come from another batch of the window.
        typed = pl.DataFrame(
            [cells for cells in frame[rows] if cells.name in roles.by_column or cells.count()]
        )
        raw_cells = build_lossy_frame((c for c in lossy[rows] if c.name in typed), typed)
        batch_updates.replace_records(connection, first_number, typed, raw_cells)


def _write_suffixes(
    connection: Connection, window: Window, roles: Roles, suffixes: np.ndarray
) -> np.ndarray:
    """Store `suffixes` with the records of `window`, and return their new keys."""
    frames = window.read_parts(connection, batches.RECORD_PARTS)
    frame = frames["records"].with_columns(build_suffix_column(suffixes).cast(pl.String))
    _write_records(connection, window, roles, frame, frames["raw_cells"])
    return to_records(frame, roles).keys


def _get_entity_hashes(records: Records) -> dict[str, np.ndarray]:
    hashes = {}
    for column in records.roles.get_columns(Role.ENTITY):
        index = records.roles.column_indices[column]
        hashes[hash_index.get_entity_field(column)] = records.codes[:, index]
    return hashes


def _compute_input_keys(records: Records) -> np.ndarray:
    """Return the keys as they were received, before further lines of a claim got suffixes."""
    if ID_SUFFIX_COLUMN not in records.get_input_names():
        return records.keys
    frame = records.to_frame().drop(ID_SUFFIX_COLUMN)
    return Records(records.roles, records.numeric_values, records.codes, frame).keys


def _pair_versions(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the records that a later one replaces, and of those later ones."""
    order = np.argsort(keys, kind="stable")
    earlier, later = order[:-1], order[1:]
    is_correction = (keys[earlier] == keys[later]) & (keys[later] != 0)
    return earlier[is_correction], later[is_correction]


def _update_fingerprints(
    connection: Connection, keys: np.ndarray, digests: np.ndarray, is_stored: np.ndarray
) -> None:
    """Recompute the submissions' fingerprints, so that their retries are still recognized."""
    table = schema.submissions
    all_keys = connection.scalars(table.select().with_only_columns(table.c.key)).all()
    used_keys = set(all_keys)
    for chunk in iter_chunks(all_keys, 100):
        for key, submission in submissions.find_submissions(connection, chunk).items():
            numbers = submission.record_numbers
            if numbers.min() < 0 or numbers.max() >= len(keys) or not is_stored[numbers].all():
                continue
            fingerprint = Fingerprint().update(keys[numbers], digests[numbers]).get_hexdigest()
            if fingerprint != submission.fingerprint:
                is_rekeyed = key == submission.fingerprint and fingerprint not in used_keys
                used_keys.add(new_key := fingerprint if is_rekeyed else key)
                update = table.update().where(table.c.key == key)
                connection.execute(update.values(key=new_key, fingerprint=fingerprint))
