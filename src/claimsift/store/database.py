"""Transactions on SQLite or PostgreSQL, with the schema migrated when the database is opened."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection
lazy from alembic.command import upgrade
lazy from alembic.config import Config

from claimsift.errors import InputError, WorkspaceError
from claimsift.store import schema
from claimsift.store.writer_lock import WriterLock

# Alembic's own table, declared here so that a current schema opens without importing Alembic.
_VERSION_TABLE = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)
_MIN_SQLITE_FILE_BYTES = 512
_SQLITE_PRAGMAS = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 67108864;
"""


class StoreError(WorkspaceError):
    """The database failed: it is unreachable, full or corrupt. The transaction is rolled back."""


class MissingRecordsError(WorkspaceError):
    """The store of a fitted workspace is empty."""

    def __init__(self, database_name: str) -> None:
        super().__init__(
            f"The workspace has a fitted model, but its store {database_name} is empty: it was "
            "truncated or dropped, or the workspace keeps its records elsewhere. Nothing was "
            "changed. Correct --database, restore a backup, or give a new --workspace."
        )


class Database:
    """A SQLite file or a PostgreSQL URL. Thread-safe.

    With `is_fitted`, an empty store raises `MissingRecordsError` instead of being initialized.

    Attributes
    ----------
    has_outage : bool
        A writer sets it after a failure. The next commit that changes a row clears it.
    """

    def __init__(self, location: Path | str, is_fitted: bool = False) -> None:
        self.is_sqlite, self.has_outage = isinstance(location, Path), False
        if isinstance(location, Path):
            # Opening an empty file would write a header to it, and delete its write-ahead log.
            if is_fitted and location.stat().st_size < _MIN_SQLITE_FILE_BYTES:
                raise MissingRecordsError(str(location))
            self._engine = _create_sqlite_engine(location)
        else:
            self._engine = _create_postgres_engine(location)
        self._write_engine = self._engine
        self.name = str(location if self.is_sqlite else self._engine.url.set(query={}))
        try:
            if is_fitted and not self.has_events():
                raise MissingRecordsError(self.name)
            self._migrate_schema()
        except BaseException:
            self.close()
            raise

    def begin_read(self) -> AbstractContextManager[Connection]:
        """Open a snapshot, which neither waits for the writer nor blocks it."""
        snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
        return self._begin_transaction(self._engine, "BEGIN" if self.is_sqlite else snapshot)

    def begin_write(self) -> AbstractContextManager[Connection]:
        """Open an atomic transaction, which is durable when the block ends."""
        first_statement = "BEGIN IMMEDIATE" if self.is_sqlite else None
        transaction = self._begin_transaction(self._write_engine, first_statement)
        return self._detect_recovery(transaction) if self.has_outage else transaction

    def acquire_writer_lock(self) -> None:
        """Exclude other writers of a PostgreSQL store until `close`.

        A SQLite store needs only the lock of the directory that contains it.
        """
        if self.is_sqlite:
            return
        # Every write uses the one connection that holds the lock.
        self._write_engine = _create_postgres_engine(
            self._engine.url, pool_size=1, max_overflow=0, pool_timeout=None
        )
        sa.event.listen(self._write_engine, "connect", WriterLock(self.name).lock_connection)
        with self.begin_write() as connection:
            self._check_encoding(connection)

    def has_events(self) -> bool:
        """Return whether a fit has been committed: it is logged, and events are never deleted."""
        with self.begin_read() as connection:
            if not sa.inspect(connection).has_table(schema.events.name):
                return False
            return bool(connection.scalar(sa.select(sa.exists().select_from(schema.events))))

    @contextmanager
    def connect_autocommit(self) -> Iterator[Connection]:
        """Yield a connection for statements that cannot run in a transaction, such as VACUUM."""
        with self._translate_errors(), self._engine.connect() as connection:
            # The SQLite driver begins no transaction by itself.
            if not self.is_sqlite:
                connection.execution_options(isolation_level="AUTOCOMMIT")
            yield connection

    def close(self) -> None:
        self._write_engine.dispose()
        self._engine.dispose()

    @contextmanager
    def _begin_transaction(
        self, engine: sa.Engine, first_statement: str | None
    ) -> Iterator[Connection]:
        with self._translate_errors(), engine.begin() as connection:
            if first_statement:
                connection.exec_driver_sql(first_statement)
            yield connection

    @contextmanager
    def _detect_recovery(
        self, transaction: AbstractContextManager[Connection]
    ) -> Iterator[Connection]:
        """Clear `has_outage` if `transaction` writes. Reads alone commit even on a full disk."""
        # The result of each function changes when a transaction first writes.
        query = sa.select(
            sa.func.total_changes() if self.is_sqlite else sa.func.txid_current_if_assigned()
        )
        with transaction as connection:
            initial_value = connection.scalar(query)
            yield connection
            has_written = connection.scalar(query) != initial_value
        self.has_outage &= not has_written

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            # Only the first line is used, because the driver's detail lines can contain row values.
            cause = str(error.orig).partition("\n")[0]
            raise StoreError(f"The database {self.name} cannot be used: {cause}") from error

    def _check_encoding(self, connection: Connection) -> None:
        """Raise unless the database can store any text. Reading is allowed, for a backup."""
        if self.is_sqlite:
            return
        if (encoding := connection.scalar(sa.text("SHOW server_encoding"))) != "UTF8":
            raise WorkspaceError(
                f"The database {self.name} has the encoding {encoding}, and claimsift needs UTF8. "
                "Create one with: createdb --encoding UTF8 --template template0 NAME. To move a "
                "workspace there, use claimsift backup, then claimsift restore --database."
            )

    def _migrate_schema(self) -> None:
        with self.begin_read() as connection:
            if _read_revision(connection) == schema.REVISION:
                return
        with self.begin_write() as connection:
            revision = _read_revision(connection)
            if revision is None:
                self._check_encoding(connection)
                schema.metadata.create_all(connection, checkfirst=False)
                _VERSION_TABLE.create(connection)
                connection.execute(_VERSION_TABLE.insert().values(version_num=schema.REVISION))
            elif revision > schema.REVISION:
                raise WorkspaceError(
                    f"{self.name} was written by a newer claimsift (schema {revision}; this "
                    f"version reads up to {schema.REVISION}). Upgrade claimsift to open it."
                )
            else:
                upgrade(create_alembic_config(connection), schema.REVISION)


def create_alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "claimsift.store:migrations")
    return config


def iter_chunks[T](values: Sequence[T], chunk_size: int = 10_000) -> Iterator[Sequence[T]]:
    """Yield slices of `values` that are short enough for one IN clause."""
    for start in range(0, len(values), chunk_size):
        yield values[start : start + chunk_size]


def _read_revision(connection: Connection) -> str | None:
    if not sa.inspect(connection).has_table(_VERSION_TABLE.name):
        return None
    return connection.scalar(sa.select(_VERSION_TABLE.c.version_num))


def _create_sqlite_engine(path: Path) -> sa.Engine:
    def open_connection() -> sqlite3.Connection:
        connection = sqlite3.connect(
            path, timeout=30, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(_SQLITE_PRAGMAS)
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    # SQLite's journal files inherit the permissions of the database file.
    if not path.exists():
        path.touch(mode=0o600)
    engine = sa.create_engine(
        "sqlite://",
        creator=open_connection,
        poolclass=sa.QueuePool,
        # A connection discards its page cache after a commit by any other.
        pool_use_lifo=True,
        max_overflow=-1,
        hide_parameters=True,
    )
    # Insert many rows with one statement: `executemany` releases the GIL for each row, and then
    # blocks until the scoring thread releases it.
    engine.dialect.use_insertmanyvalues_wo_returning = True
    return engine


def _create_postgres_engine(
    url: str | sa.URL, max_overflow: int = -1, **pool_options: Any
) -> sa.Engine:
    usage_message = "--database takes a URL such as postgresql://USER@HOST/NAME."
    try:
        parsed_url = sa.make_url(url)
    except sa.exc.ArgumentError, ValueError:
        raise InputError(usage_message) from None
    if parsed_url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(usage_message)
    try:
        return sa.create_engine(
            parsed_url.set(drivername="postgresql+psycopg"),
            hide_parameters=True,
            # Pooled connections can be dropped during the life of a server process.
            pool_pre_ping=True,
            # Unlimited by default, so that no reader waits for a connection.
            max_overflow=max_overflow,
            # A statement prepared while its table is small would keep its sequential-scan plan.
            connect_args={
                "client_encoding": "utf8",
                "connect_timeout": 10,
                "tcp_user_timeout": 30_000,
                "prepare_threshold": None,
            },
            **pool_options,
        )
    except ImportError:
        raise InputError("PostgreSQL needs a driver: pip install 'psycopg[binary]'") from None
