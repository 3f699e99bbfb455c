import ast
import importlib
from pathlib import Path

import pytest
import sqlalchemy as sa

from claimsift.explanations.templates import render_reason
from claimsift.store.database import Database, StoreError
from claimsift.store.results import decode_reasons
from claimsift.workspace.reader import WorkspaceReader
from tests.stored.archives import extract_archive, move_store_to_postgres

migration = importlib.import_module("claimsift.store.migrations.versions.0002_structured_results")


def test_script_imports_nothing_from_claimsift():
    nodes = ast.walk(ast.parse(Path(migration.__file__).read_text()))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert not any("claimsift" in statement for statement in imports)


def test_released_sentences_are_parsed_into_codes_columns_and_cells(tmp_path):
    directory = extract_archive("format-1-full", tmp_path) / "workspace"
    with WorkspaceReader.open(directory) as reader:
        cases = reader.get_cases()
        records = reader.get_records(cases["record_number"].to_numpy())
        with reader.database.begin_read() as connection:
            stored = dict(
                connection.execute(sa.text("SELECT record_number, reasons FROM cases")).all()
            )
    codes, cell_count = set(), 0
    for number, record in zip(cases["record_number"], records.to_dicts(), strict=True):
        for reason in decode_reasons(stored[number]):
            text = render_reason(reason)
            codes.add(reason.code)
            assert all(name in text for name in [*reason.columns, *reason.related_record_ids]), text
            for column, cell in reason.values.get("cells", {}).items():
                # A cluster's reason quotes the value that most of its records have.
                assert reason.code == "outlier_cluster" or str(record[column]).startswith(cell)
                cell_count += 1
    assert len(codes) >= 7 and "unknown" not in codes
    assert cell_count > 10


def test_failed_migration_leaves_the_store_unchanged(database_url, tmp_path):
    directory = extract_archive("format-1", tmp_path) / "workspace"
    url = f"sqlite:///{directory / 'store.sqlite'}"
    if database_url:
        move_store_to_postgres(directory, database_url)
        url = sa.make_url(database_url).set(drivername="postgresql+psycopg")
    location = database_url or directory / "store.sqlite"
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    # The migration creates an index of this name just before it converts the batches, and fails.
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE INDEX verdicts_record_number ON settings (name)")
    with pytest.raises(StoreError, match="verdicts_record_number"):
        Database(location)
    with engine.begin() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM deliveries"))
        connection.exec_driver_sql("DROP INDEX verdicts_record_number")
    Database(location).close()
