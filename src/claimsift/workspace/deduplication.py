"""Classifying rows as new records, repeats, or corrections of an earlier version."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from claimsift.schema.roles import Roles
from claimsift.store.hash_index import RecordHashIndex
lazy from claimsift.parsing.code_hashing import hash_values

# The output column for the generated ids of records that have no id.
ID_COLUMN = "record_id"

_GENERATED_ID_PREFIX = "rec-"
_GENERATED_ID_PATTERN = re.compile(rf"{_GENERATED_ID_PREFIX}([1-9][0-9]{{0,11}})", re.IGNORECASE)


class DeduplicationResult(NamedTuple):
    numbers: np.ndarray  # each row's record number, new or stored
    new_rows: np.ndarray  # the indices of the rows to score, in order
    replaced_numbers: np.ndarray  # for each of `new_rows`, the version that it corrects, or -1


class Fingerprint:
    """A hash of the ordered records of a file or request, independent of their format."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def update(self, keys: np.ndarray, digests: np.ndarray) -> Self:
        self._hash.update((digests + keys).astype("<u8").tobytes())
        return self

    def get_hexdigest(self) -> str:
        return self._hash.hexdigest()


def hash_idempotency_key(actor: str, idempotency_key: str) -> str:
    """Return the key under which the request of `actor` is stored."""
    return hashlib.sha256(repr((actor, idempotency_key)).encode()).hexdigest()


def deduplicate_rows(
    keys: np.ndarray,
    version_hashes: np.ndarray,
    key_index: RecordHashIndex,
    version_index: RecordHashIndex,
) -> DeduplicationResult:
    """Compare each row with the current version of its id: the preceding row's, or the stored one.

    `keys` has the hash of each row's id, or 0 for none, and `version_hashes` the result of
    `compute_version_hashes`. The two indexes have the same hashes for the stored records.
    """
    next_number = len(key_index.hashes)
    rows = np.arange(len(keys))
    replaced_numbers = key_index.find_latest(keys)
    sorted_keys = np.sort(keys[keys != 0])
    if replaced_numbers.max(initial=-1) < 0 and not (sorted_keys[1:] == sorted_keys[:-1]).any():
        return DeduplicationResult(next_number + rows, rows, replaced_numbers)

    key_order = np.argsort(keys, kind="stable")
    has_same_key = (keys[key_order[:-1]] == keys[key_order[1:]]) & (keys[key_order[1:]] != 0)
    earlier, later = key_order[:-1][has_same_key], key_order[1:][has_same_key]
    is_repeat = (replaced_numbers >= 0) & (
        version_index.find_latest(version_hashes) == replaced_numbers
    )
    is_repeat[later] = version_hashes[later] == version_hashes[earlier]
    new_rows = np.flatnonzero(~is_repeat)

    numbers = replaced_numbers.copy()
    numbers[new_rows] = next_number + np.arange(len(new_rows))
    # Forward-fill in key order: a repeat of the preceding row has that row's number.
    starts_run = np.ones(len(keys), bool)
    starts_run[later] = ~is_repeat[later]
    original_indices = np.maximum.accumulate(np.where(starts_run[key_order], rows, 0))
    numbers[key_order] = numbers[key_order[original_indices]]
    replaced_numbers[later] = numbers[earlier]
    return DeduplicationResult(numbers, new_rows, replaced_numbers[new_rows])


def find_resent_rows(
    keys: np.ndarray,
    version_hashes: np.ndarray,
    key_index: RecordHashIndex,
    version_index: RecordHashIndex,
) -> np.ndarray:
    """Return the number of each row that is a stored version and changes nothing, or -1.

    That requires the last row with its id to be the current version, and all of them to be stored.
    An overlapping file can then repeat a record together with its correction.
    """
    numbers = version_index.find_latest(version_hashes)
    last_rows = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
    changed_rows = last_rows[numbers[last_rows] != key_index.find_latest(keys[last_rows])]
    changed_keys = np.concatenate([keys[changed_rows], keys[numbers < 0]])
    return np.where(np.isin(keys, changed_keys), -1, numbers)


def compute_version_hashes(keys: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Return a hash of each row's id and content, or 0 without an id: such rows never repeat."""
    return np.where(keys == 0, keys, digests + keys)


def build_id_column(numbers: np.ndarray, keys: np.ndarray) -> pl.Series:
    """Return the generated id of each record whose key is 0, and null for the others."""
    ids = (_GENERATED_ID_PREFIX + pl.Series(numbers + 1).cast(pl.String)).alias(ID_COLUMN)
    return ids.set(pl.Series(keys != 0), None)


def fill_generated_ids(ids: Sequence[str | None], numbers: np.ndarray) -> list[str]:
    pairs = zip(ids, numbers.tolist(), strict=True)
    return [record_id or f"{_GENERATED_ID_PREFIX}{number + 1}" for record_id, number in pairs]


def find_record_numbers(
    ids: Sequence[str], key_index: RecordHashIndex, roles: Roles | None
) -> np.ndarray:
    """Return the record number of the latest version of each id, natural or generated, or -1."""
    if roles is None:
        return np.full(len(ids), -1)
    numbers = key_index.find_latest(hash_values(ids, roles.key_case_rule))
    for row in np.flatnonzero(numbers < 0).tolist():
        if match := _GENERATED_ID_PATTERN.fullmatch(ids[row].strip()):
            number = int(match[1]) - 1
            if number < len(key_index.hashes) and key_index.hashes[number] == 0:
                numbers[row] = number
    return numbers
