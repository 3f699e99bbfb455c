"""The submissions that are files, and the records that each of them added."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, select

from claimsift.store import batches, schema, submissions, transfers
from claimsift.store.submissions import (
    StoredSubmission,
    decode_record_numbers,
    encode_record_numbers,
)
from claimsift.store.transfers import TransferKind

_SUBMISSIONS = schema.submissions
_SELECT_FILES = (
    select(*_SUBMISSIONS.c["id", "file_name", "row_count", "at", "actor"])
    .where(_SUBMISSIONS.c.id.is_not(None))
    .order_by(_SUBMISSIONS.c.id)
)


class SubmittedFile(NamedTuple):
    id: int
    file_name: str
    row_count: int
    at: datetime
    actor: str


def save_file(
    connection: Connection,
    submission: StoredSubmission,
    first_number: int,
    actor: str,
    audit_retry: bool = True,
) -> None:
    """Store a file, which added its records from `first_number` on, and audit its transfer.

    A file that is stored already retains its id, and is audited again only if `audit_retry`.
    """
    key, numbers, file_name = submission
    assert file_name is not None
    has_key = _SUBMISSIONS.c.key == key
    earlier = connection.execute(select(_SUBMISSIONS).where(has_key)).first()
    file_id = earlier.id if earlier else transfers.get_next_transfer_number(connection)
    added_numbers = numbers[numbers >= first_number]
    if earlier is None or len(added_numbers):
        if earlier:
            added_numbers = np.append(_read_added_numbers(connection, earlier), added_numbers)
            submissions.delete_submissions(connection, [key])
        submissions.add_submissions(connection, {key: submission}, actor)
        values = {"id": file_id, "added_numbers": encode_record_numbers(np.sort(added_numbers))}
        connection.execute(_SUBMISSIONS.update().where(has_key).values(values))
    if earlier is None or audit_retry:
        transfers.add_transfer(
            connection, TransferKind.FILE, file_name, len(numbers), actor, file_id
        )


def list_files(connection: Connection) -> list[SubmittedFile]:
    """Return the stored files by ascending id."""
    return [SubmittedFile(*row) for row in connection.execute(_SELECT_FILES)]


def get_added_numbers(connection: Connection, file_id: int) -> np.ndarray:
    """Return the ascending numbers of the stored records that the file `file_id` added."""
    row = connection.execute(select(_SUBMISSIONS).where(_SUBMISSIONS.c.id == file_id)).one()
    return _read_added_numbers(connection, row)


def get_repeated_mask(connection: Connection, file_id: int, numbers: np.ndarray) -> np.ndarray:
    """Return a mask of the `numbers` that a submission other than `file_id` also contains."""
    is_other = _SUBMISSIONS.c.id.is_distinct_from(file_id)
    is_repeated = np.zeros(len(numbers), bool)
    for _, indices in _iter_overlaps(connection, is_other, numbers):
        is_repeated[indices] = True
    return is_repeated


def delete_file(connection: Connection, file_id: int, retained_numbers: np.ndarray) -> None:
    """Delete a file. Each of `retained_numbers` counts as added by the files that repeated it."""
    connection.execute(_SUBMISSIONS.delete().where(_SUBMISSIONS.c.id == file_id))
    is_file = _SUBMISSIONS.c.id.is_not(None)
    for other_id, indices in list(_iter_overlaps(connection, is_file, retained_numbers)):
        numbers = np.union1d(get_added_numbers(connection, other_id), retained_numbers[indices])
        update = _SUBMISSIONS.update().where(_SUBMISSIONS.c.id == other_id)
        connection.execute(update.values(added_numbers=encode_record_numbers(numbers)))


def _iter_overlaps(
    connection: Connection, condition: ColumnElement[bool], sorted_numbers: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the id of each submission with any of `sorted_numbers`, and the indices of those."""
    if not len(sorted_numbers):
        return
    query = select(*_SUBMISSIONS.c["id", "record_numbers"]).where(condition)
    for file_id, data in connection.execute(query):
        numbers = decode_record_numbers(data)
        indices = np.searchsorted(sorted_numbers, numbers)
        if len(indices := indices[sorted_numbers.take(indices, mode="clip") == numbers]):
            yield file_id, indices


def _read_added_numbers(connection: Connection, row: Row) -> np.ndarray:
    is_recorded = row.added_numbers is not None
    numbers = decode_record_numbers(row.added_numbers if is_recorded else row.record_numbers)
    numbers = np.unique(numbers[batches.get_stored_mask(connection, numbers)])
    if is_recorded or not len(numbers):
        return numbers
    # A file of revision 0001 is taken to have added those of its records that its actor sent.
    results = batches.fetch_records(connection, numbers, ("results",), ["actor"])["results"]
    return numbers[(results["actor"] == row.actor).to_numpy()]
