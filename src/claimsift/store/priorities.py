"""Writing the result of re-ranking to the cases of records."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, func, select

from claimsift.explanations.reason import Reason
from claimsift.store import schema
from claimsift.store.results import encode_reasons

# Updating an index entry takes about as long as building this many.
_MAX_REBUILD_RATIO, _MIN_REBUILD_UPDATES = 10, 5000
_COUNT_CASES = select(func.count()).select_from(schema.cases)


def update_priorities(
    connection: Connection,
    record_numbers: list[int],
    priorities: list[float],
    learned_reasons: list[list[Reason]],
) -> None:
    """Set the priority and the learned reasons of the cases of `record_numbers`."""
    rows = list(zip(priorities, map(encode_reasons, learned_reasons), record_numbers, strict=True))
    # SQLAlchemy's processing of each row's parameters would take longer than the update.
    statement = "UPDATE cases SET priority = ?, learned_reasons = ? WHERE record_number = ?"
    if connection.dialect.name != "sqlite":
        statement = statement.replace("?", "%s")
    connection.exec_driver_sql(statement, rows)


@contextmanager
def defer_queue_index(connection: Connection, update_count: int) -> Iterator[None]:
    """Rebuild the queue index after `update_count` priority updates, if that is less work.

    An exception must roll the transaction back. PostgreSQL would block readers, so it updates.
    """
    is_rebuilt = (
        connection.dialect.name == "sqlite"
        and update_count >= _MIN_REBUILD_UPDATES
        and _MAX_REBUILD_RATIO * update_count > connection.execute(_COUNT_CASES).scalar_one()
    )
    if is_rebuilt:
        schema.cases_queue.drop(connection)
    yield
    if is_rebuilt:
        schema.cases_queue.create(connection)
