import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.command import upgrade
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from claimsift.errors import InputError, WorkspaceError
from claimsift.store import schema, stored_settings, submissions
from claimsift.store.database import Database, StoreError, create_alembic_config


def test_migrations_build_the_current_schema(connection):
    schema.metadata.drop_all(connection)
    connection.execute(sa.text("DROP TABLE alembic_version"))
    config = create_alembic_config(connection)
    upgrade(config, "head")
    assert ScriptDirectory.from_config(config).get_current_head() == schema.REVISION
    assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_failed_transaction_is_rolled_back(database):
    with pytest.raises(KeyError), database.begin_write() as connection:
        stored_settings.write_settings(connection, budget=0.1)
        raise KeyError
    with database.begin_read() as connection:
        assert stored_settings.read_settings(connection) == {}


def test_read_snapshot_is_isolated_from_later_commits(database):
    with database.begin_read() as reader:
        assert stored_settings.read_settings(reader) == {}
        with database.begin_write() as writer:
            stored_settings.write_settings(writer, budget=0.1)
        assert stored_settings.read_settings(reader) == {}
    with database.begin_read() as reader:
        assert stored_settings.read_settings(reader) == {"budget": 0.1}


def test_database_opens_during_a_write_transaction(connection, location):
    stored_settings.write_settings(connection, budget=0.1)
    second_database = Database(location)
    with second_database.begin_read() as reader:
        assert stored_settings.read_settings(reader) == {}
    second_database.close()


def test_newer_schema_revision_is_rejected(database, location):
    with database.begin_write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(WorkspaceError, match="newer claimsift"):
        Database(location)


def test_error_message_omits_row_values(database):
    with pytest.raises(StoreError) as error_info, database.begin_write() as connection:
        connection.execute(schema.settings.insert(), [{"name": "M123", "value": "1"}] * 2)
    assert "M123" not in str(error_info.value)


def test_corrupt_file_raises_store_error(tmp_path):
    (tmp_path / "store.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(StoreError, match=r"store\.sqlite cannot be used"):
        Database(tmp_path / "store.sqlite")


def test_connection_error_omits_the_password(tmp_path):
    with pytest.raises(StoreError, match="cannot be used") as error_info:
        Database(f"postgresql://user:hunter2@/claims?host={tmp_path}&password=hunter2")
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize("url", ["claims", "mysql:///claims", "sqlite:///claims.db"])
def test_non_postgres_url_is_rejected(url):
    with pytest.raises(InputError, match="postgresql://"):
        Database(url)


def test_current_schema_opens_without_importing_alembic(tmp_path):
    script = (
        "import sys, pathlib; from claimsift.store.database import Database;"
        "[Database(pathlib.Path(sys.argv[1])) for _ in range(2)];"
        "sys.exit('alembic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "s.sqlite"]).returncode == 0


def test_postgres_does_not_reuse_a_sequential_scan_plan(postgres_url):
    def count_sequential_scans():
        query = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'submissions'"
        return connection.scalar(sa.text(query))

    def insert_submissions(numbers):
        by_key = {
            f"{number:064}": submissions.StoredSubmission("content", np.array([number]))
            for number in numbers
        }
        submissions.add_submissions(connection, by_key, "sender")

    keys = [f"{number:064}" for number in range(50_000, 50_016)]
    with closing(Database(postgres_url)) as database, database.begin_write() as connection:
        insert_submissions(range(16))
        connection.exec_driver_sql("ANALYZE submissions")
        for _ in range(20):
            submissions.find_submissions(connection, keys)
        insert_submissions(range(16, 20_000))
        initial_scan_count = count_sequential_scans()
        submissions.find_submissions(connection, keys)
        assert count_sequential_scans() == initial_scan_count
