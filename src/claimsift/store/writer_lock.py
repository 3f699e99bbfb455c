"""The PostgreSQL advisory lock that excludes a second writer, also one on another machine."""

import json
import secrets
from contextlib import ExitStack

from sqlalchemy.engine.interfaces import DBAPIConnection, DBAPICursor
lazy from psycopg.errors import LockNotAvailable

from claimsift.errors import WorkspaceError

# The setting that identifies the last holder of the lock. It is not part of the workspace's data.
WRITER_SETTING = "writer"

# The server releases a lock shortly after its connection closes, so a restart needs some wait.
LOCK_TIMEOUT_MILLISECONDS = 2000
# With these, the server releases the lock of a machine that lost power after about a minute.
_KEEPALIVE_SQL = (
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
)


class WriterLock:
    """A session-level lock, held by the connection that writes: no commit can outlive it."""

    def __init__(self, database_name: str) -> None:
        self._database_name = database_name
        self._writer_id: str | None = None

    def lock_connection(self, connection: DBAPIConnection, *_: object) -> None:
        """Acquire the lock on a new connection, or close the connection and raise.

        Raises
        ------
        WorkspaceError
            If another writer holds the lock, or has held it since this one lost its connection.
        """
        with ExitStack() as stack:
            stack.callback(connection.close)
            cursor = connection.cursor()
            self._acquire_lock(cursor)
            if self._writer_id is None:
                self._writer_id = _write_new_writer_id(cursor)
            elif self._writer_id != _read_writer_id(cursor):
                raise WorkspaceError(
                    f"Another claimsift opened {self._database_name} for writing while this one "
                    "was disconnected, so its state in memory is stale. Restart this one."
                )
            connection.commit()
            stack.pop_all()

    def _acquire_lock(self, cursor: DBAPICursor) -> None:
        cursor.execute(_KEEPALIVE_SQL)
        cursor.execute(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MILLISECONDS}")
        try:
            # The table's OID is a key that is unique to the store, also among schemas.
            cursor.execute("SELECT pg_advisory_lock('settings'::regclass::oid::bigint)")
        except LockNotAvailable:
            raise WorkspaceError(
                f"Another claimsift is writing to {self._database_name}. Wait for it to finish, "
                "or stop it. status, rank and export work meanwhile."
            ) from None


def _write_new_writer_id(cursor: DBAPICursor) -> str:
    writer_id = secrets.token_hex(16)
    cursor.execute(
        "INSERT INTO settings (name, value) VALUES (%s, %s) "
        "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        (WRITER_SETTING, json.dumps(writer_id)),
    )
    return writer_id


def _read_writer_id(cursor: DBAPICursor) -> str | None:
    cursor.execute("SELECT value FROM settings WHERE name = %s", (WRITER_SETTING,))
    row = cursor.fetchone()
    return json.loads(row[0]) if row else None
