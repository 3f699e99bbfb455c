"""Files and idempotent requests already ingested, with the record number of each row."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, select

from claimsift.store import schema
from claimsift.store.database import iter_chunks

_SUBMISSIONS = schema.submissions
_INSERT_SUBMISSIONS = _SUBMISSIONS.insert()
_SELECT_BY_KEY = select(*_SUBMISSIONS.c["key", "fingerprint", "record_numbers", "file_name"]).where(
    _SUBMISSIONS.c.key.in_(bindparam("keys", expanding=True))
)


class StoredSubmission(NamedTuple):
    fingerprint: str
    record_numbers: np.ndarray
    file_name: str | None = None  # None for a request


def add_submissions(
    connection: Connection, submissions: Mapping[str, StoredSubmission], actor: str
) -> None:
    """Store `submissions` by key. A file's key is its fingerprint."""
    now = schema.get_utc_now()
    rows = [
        {
            "key": key,
            "fingerprint": submission.fingerprint,
            "file_name": submission.file_name,
            "row_count": len(submission.record_numbers),
            "at": now,
            "actor": actor,
            "record_numbers": encode_record_numbers(submission.record_numbers),
        }
        for key, submission in submissions.items()
    ]
    connection.execute(_INSERT_SUBMISSIONS, rows)


def add_repeats(connection: Connection, record_numbers: np.ndarray, actor: str) -> None:
    """Store that a request without a key repeated these records, so that no revert deletes them."""
    key = f"repeats:{hashlib.sha256(record_numbers.tobytes()).hexdigest()}"
    if len(record_numbers) and not find_submissions(connection, [key]):
        add_submissions(connection, {key: StoredSubmission("", record_numbers)}, actor)


def find_submissions(connection: Connection, keys: Sequence[str]) -> dict[str, StoredSubmission]:
    rows = connection.execute(_SELECT_BY_KEY, {"keys": keys}) if keys else ()
    return {
        key: StoredSubmission(fingerprint, decode_record_numbers(record_numbers), file_name)
        for key, fingerprint, record_numbers, file_name in rows
    }


def delete_submissions(connection: Connection, keys: Sequence[str]) -> None:
    for chunk in iter_chunks(keys):
        connection.execute(_SUBMISSIONS.delete().where(_SUBMISSIONS.c.key.in_(chunk)))


def list_submitted_files(connection: Connection) -> list[dict[str, Any]]:
    """Return the ingested files, oldest first."""
    query = select(*_SUBMISSIONS.c["file_name", "row_count", "at"]).where(
        _SUBMISSIONS.c.file_name.is_not(None)
    )
    rows = connection.execute(query.order_by(_SUBMISSIONS.c.at))
    return [{"name": name, "records": row_count, "at": at} for name, row_count, at in rows]


def encode_record_numbers(record_numbers: np.ndarray) -> bytes:
    deltas = record_numbers.astype("<i8")
    deltas[1:] -= record_numbers[:-1]
    # Byte planes of the deltas compress well and quickly, regardless of the file's row order.
    byte_planes = deltas.view(np.uint8).reshape(-1, 8).T.tobytes()
    # A small window is much faster to allocate for a request, but slow on a file.
    window_bits, memory_level = (9, 4) if len(record_numbers) < 1000 else (15, 9)
    compressor = zlib.compressobj(wbits=window_bits, memLevel=memory_level, strategy=zlib.Z_RLE)
    return compressor.compress(byte_planes) + compressor.flush()


def decode_record_numbers(data: bytes) -> np.ndarray:
    byte_planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(8, -1)
    return byte_planes.T.copy().view("<i8").ravel().cumsum()
