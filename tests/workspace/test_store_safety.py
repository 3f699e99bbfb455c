"""A lost store is never taken for a new one, and a PostgreSQL store has one writer."""

import shutil

import psycopg
import pytest

from claimsift.errors import WorkspaceError
from claimsift.store import schema, writer_lock
from claimsift.store.database import MissingRecordsError, StoreError
from claimsift.workspace import checkpoints
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim


@pytest.fixture
def postgres_directories(scan_tables, history, workspace_directory, postgres_url, monkeypatch):
    """A workspace directory and its copy, which share one database."""
    monkeypatch.setattr(writer_lock, "LOCK_TIMEOUT_MILLISECONDS", 500)
    scan_tables(history[:300], url=postgres_url)
    copy_directory = workspace_directory.with_name("copy")
    return workspace_directory, shutil.copytree(workspace_directory, copy_directory)


def execute_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def terminate_connections(url):
    execute_sql(
        url,
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()",
    )


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock"]
    return {path: path.read_bytes() for path in paths}


def assert_refused_unchanged(directory, message):
    expected_files = read_files(directory)
    for open_workspace in (WorkspaceReader.open, WorkspaceWriter):
        with pytest.raises(WorkspaceError, match=message):
            open_workspace(directory)
    assert read_files(directory) == expected_files


def test_truncated_or_deleted_sqlite_store_is_refused(fitted):
    store_path = fitted / "store.sqlite"
    for size, message in [(20_000, "cannot be used"), (1, "is empty"), (0, "is empty")]:
        store_path.write_bytes(store_path.read_bytes()[:size])
        assert_refused_unchanged(fitted, message)
    store_path.unlink()
    assert_refused_unchanged(fitted, "is missing")


def test_emptied_postgres_store_is_refused(postgres_directories, postgres_url):
    table_names = ", ".join(schema.metadata.tables)
    for statement in (f"TRUNCATE {table_names}", f"DROP TABLE {table_names}, alembic_version"):
        execute_sql(postgres_url, statement)
        assert_refused_unchanged(postgres_directories[0], "is empty")
    assert execute_sql(postgres_url, "SELECT FROM pg_tables WHERE schemaname = 'public'") == []


def test_first_scan_can_be_repeated_after_an_uncommitted_model(
    scan_tables, history, workspace_directory, database_url, monkeypatch
):
    save_model = checkpoints.save_model

    def save_and_interrupt(*arguments):
        save_model(*arguments)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(checkpoints, "save_model", save_and_interrupt)
        scan_tables(history[:300], url=database_url)
    assert list(workspace_directory.glob("models/*.npz"))
    assert len(scan_tables(history[:300])[1]) == 300
    with (
        WorkspaceWriter(workspace_directory) as workspace,
        workspace.begin_transaction() as connection,
    ):
        connection.execute(schema.events.delete())
    with pytest.raises(MissingRecordsError):
        WorkspaceWriter(workspace_directory)


def test_advisory_lock_excludes_a_writer_in_another_directory(postgres_directories, postgres_url):
    original_directory, copy_directory = postgres_directories
    with WorkspaceWriter(original_directory) as workspace:
        for record_id in ("before reconnecting", "after reconnecting"):
            workspace.add_records([make_claim(record_id)], "api")
            with pytest.raises(WorkspaceError, match="Another claimsift is writing to postgresql"):
                WorkspaceWriter(copy_directory)
            terminate_connections(postgres_url)
        with WorkspaceReader.open(copy_directory) as reader:
            assert reader.get_status()["records"] == 302
    with WorkspaceWriter(copy_directory) as workspace:
        assert workspace.next_number == 302


def test_writer_that_lost_the_lock_writes_nothing(postgres_directories, postgres_url):
    original_directory, copy_directory = postgres_directories
    with WorkspaceWriter(original_directory) as stale_workspace:
        with pytest.raises(StoreError), stale_workspace.begin_transaction():
            stale_workspace.add_records([make_claim("X1")], "api")
            terminate_connections(postgres_url)
        with WorkspaceWriter(copy_directory) as workspace:
            workspace.add_records([make_claim("X2")], "api")
        with pytest.raises(WorkspaceError, match="stale"):
            stale_workspace.add_records([make_claim("X3")], "api")
        with WorkspaceWriter(copy_directory) as workspace:
            assert workspace.find_numbers(["X1", "X2", "X3"]).tolist() == [-1, 300, -1]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_database_without_utf8_is_refused(postgres_url, workspace_directory, encoding):
    name = f"{encoding.lower()}_{postgres_url.partition('?')[0].rpartition('/')[2]}"
    execute_sql(
        postgres_url, f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
    )
    url = postgres_url.replace("/test_", f"/{encoding.lower()}_test_")
    with pytest.raises(WorkspaceError, match=f"encoding {encoding}, and claimsift needs UTF8"):
        WorkspaceWriter(workspace_directory, url)
    assert not (workspace_directory / "database.url").exists()
