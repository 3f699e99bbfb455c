"""Deleting records after the retention period. The models keep what they have learned."""

import logging
from bisect import bisect_left
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.errors import WorkspaceError
from claimsift.store import batches, removal, schema, stored_settings
from claimsift.workspace.removal import purging
from claimsift.workspace.writer import WorkspaceWriter
lazy from claimsift.workspace.investigations import removal as investigation_removal

EXPIRY_EVENT = "expiry"
MAX_RETENTION_DAYS = 36_500


class ExpiredRecords(NamedTuple):
    stop: int  # the number of the first record within the retention period
    deleted_count: int
    held_numbers: list[int]  # below `stop`, but in an investigation that is not closed


def set_retention_days(workspace: WorkspaceWriter, days: int | None, actor: str) -> int:
    """Set the retention period (None for unlimited) and apply it. Return the deleted count."""
    with workspace.begin_transaction():
        workspace.set_retention(days, actor)
        count = _delete_records(workspace, actor)
    try:
        _purge_if_pending(workspace)
    except WorkspaceError as error:
        raise WorkspaceError(f"The retention period is set. {error} Then set it again.") from error
    return count


def delete_expired(workspace: WorkspaceWriter, actor: str) -> int:
    """Delete the records older than the retention period, and return their count.

    This follows other work, so a failed purge is only logged. The next call repeats it.
    """
    count = _delete_records(workspace, actor)
    try:
        _purge_if_pending(workspace)
    except WorkspaceError as error:
        logging.getLogger(__name__).warning("%s", error)
    return count


def find_expired(connection: Connection, days: int) -> ExpiredRecords:
    """Return the records older than `days`, and those of them that investigations hold."""
    stop, count = _find_expired_prefix(connection, days)
    held = investigation_removal.find_held_records(connection) if count else np.zeros(0, np.int64)
    held = held[held < stop]
    return ExpiredRecords(stop, count - len(held), held.tolist())


def _find_expired_prefix(connection: Connection, days: int) -> tuple[int, int]:
    """Return the number of the first unexpired record, and the count of those stored before it."""
    cutoff = _compute_cutoff(days)
    spans = batches.get_batch_ranges(connection, 0, batches.get_next_record_number(connection))

    def find_in_batch(span: tuple[int, int]) -> tuple[np.ndarray, int]:
        """Return the batch's record numbers, and the count of the expired ones."""
        [(numbers, frames)] = batches.iter_numbered_batches(connection, *span, ("results",))
        return numbers, int((frames["results"]["received"] < cutoff).sum())

    def has_unexpired(span: tuple[int, int]) -> bool:
        numbers, expired_count = find_in_batch(span)
        return expired_count < len(numbers)

    # Record numbers ascend with the time of receipt, so the expired records are a prefix.
    index = bisect_left(spans, True, key=has_unexpired)
    if index == len(spans):
        return batches.get_next_record_number(connection), batches.count_records(connection)[0]
    numbers, expired_count = find_in_batch(spans[index])
    earlier_count = batches.count_records_before(connection, spans[index][0])
    return int(numbers[expired_count]), earlier_count + expired_count


def _delete_records(workspace: WorkspaceWriter, actor: str) -> int:
    with workspace.begin_transaction() as connection:
        if (days := stored_settings.read_setting(connection, "retention_days")) is None:
            return 0
        stop, count, held_numbers = find_expired(connection, days)
        if count:
            with workspace.begin_removal(EXPIRY_EVENT, count, actor):
                removal.remove_records_before(connection, stop, _compute_cutoff(days), held_numbers)
                investigation_removal.redact_deleted_claims(connection)
                purging.request_purge(connection)
        return count


def _purge_if_pending(workspace: WorkspaceWriter) -> None:
    with workspace.begin_transaction() as connection:
        is_pending = purging.is_purge_pending(connection)
    if is_pending:
        purging.purge_workspace(workspace)


def _compute_cutoff(days: int) -> datetime:
    return schema.get_utc_now() - timedelta(days)
