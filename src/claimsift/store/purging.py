"""Removing deleted rows from the database's files, and verifying that they are gone."""

import time

from sqlalchemy import Connection, text

from claimsift.store import schema
from claimsift.store.database import Database, StoreError

_TIMEOUT_SECONDS, _POLL_SECONDS = 10.0, 0.1
_STATISTICS_TABLE = "pg_catalog.pg_statistic"

_SELECT_FILE_NODE = text("SELECT pg_relation_filenode(CAST(:table AS regclass))")
# VACUUM FULL sets `relfrozenxid` to the oldest transaction whose deleted rows it had to retain.
_SELECT_IS_PURGED = text(
    "SELECT age(relfrozenxid) <= age(CAST(:transaction_id AS xid)) "
    "FROM pg_class WHERE oid = CAST(:table AS regclass)"
)
_SELECT_ANALYZED_COLUMNS = text(
    "SELECT attname FROM pg_attribute "
    "WHERE attrelid = CAST(:table AS regclass) AND attstattarget IS DISTINCT FROM 0"
)


def purge_deleted_rows(database: Database) -> None:
    """Rewrite the database's files without the rows that committed transactions have deleted.

    Raises
    ------
    StoreError
        If a deleted row may remain. The call can be repeated.
    """
    with database.connect_autocommit() as connection:
        if database.is_sqlite:
            _purge_sqlite(connection)
        else:
            _purge_postgres(connection)


def _purge_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql("VACUUM")
    if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
        raise StoreError("A long read, such as a backup, holds the old pages. Wait for it to end.")


def _purge_postgres(connection: Connection) -> None:
    # While VACUUM FULL waits for its lock, every new reader of that table waits too.
    connection.exec_driver_sql(f"SET lock_timeout = {round(_TIMEOUT_SECONDS * 1000)}")
    try:
        # The smallest table is first, because it is rewritten until older snapshots have ended.
        tables = dict.fromkeys([schema.settings.name, *schema.metadata.tables])
        _rewrite_tables(connection, list(tables))
        _purge_statistics(connection)
    finally:
        if not connection.invalidated:
            connection.exec_driver_sql("RESET lock_timeout")


def _rewrite_tables(connection: Connection, tables: list[str]) -> None:
    """Run VACUUM FULL, which reports no error if it skips a table or retains deleted rows."""
    transaction_id = connection.scalar(
        text("SELECT CAST(CAST(pg_current_xact_id() AS xid) AS text)")
    )
    for table in tables:
        parameters = {"table": table, "transaction_id": transaction_id}
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            file_node = connection.scalar(_SELECT_FILE_NODE, parameters)
            connection.exec_driver_sql(f"VACUUM FULL {table}")
            if connection.scalar(_SELECT_FILE_NODE, parameters) == file_node:
                raise StoreError(
                    f"This PostgreSQL role may not rewrite the table {table}. Make it the owner "
                    "of the database and its tables."
                )
            if connection.scalar(_SELECT_IS_PURGED, parameters):
                break
            if time.monotonic() > deadline:
                raise StoreError(
                    "PostgreSQL retains deleted rows for an older open transaction or replication "
                    "slot. Wait for it to end; pg_stat_activity and pg_replication_slots list them."
                )
            time.sleep(_POLL_SECONDS)


def _purge_statistics(connection: Connection) -> None:
    """Delete the values that ANALYZE sampled in a store of version 0.2.0, and stop the sampling."""
    columns = []
    for table in schema.metadata.sorted_tables:
        analyzed_names = set(connection.scalars(_SELECT_ANALYZED_COLUMNS, {"table": table.name}))
        columns += [c for c in schema.get_private_columns(table) if c.name in analyzed_names]
    if not columns:
        return

    def alter_columns(extra_action: str = "") -> None:
        # Setting a column's type, even to the same one, deletes its statistics.
        for column in columns:
            column_type = column.type.compile(connection.dialect)
            actions = f'ALTER "{column.name}" TYPE {column_type}{extra_action.format(column.name)}'
            connection.exec_driver_sql(f"ALTER TABLE {column.table.name} {actions}")

    alter_columns()
    _rewrite_tables(connection, [_STATISTICS_TABLE])
    # This is last, so that a call after a failure rewrites the statistics table too.
    alter_columns(', ALTER "{}" SET STATISTICS 0')
