"""Copying a whole store between databases, which may have different dialects."""

from sqlalchemy import Connection, Select, Table, select

from claimsift.store import schema
from claimsift.store.writer_lock import WRITER_SETTING

# One row of these tables can be several megabytes.
_LARGE_ROW_TABLES = (
    schema.record_batches,
    schema.batch_results,
    schema.case_inputs,
    schema.investigations,
    schema.lookup_tables,
    schema.profiles,
    schema.reference_tables,
    schema.rule_sets,
)


def copy_store(source: Connection, target: Connection) -> None:
    """Copy every row of `source` to `target`, which must be empty."""
    for table in schema.metadata.sorted_tables:
        page_size = 16 if table in _LARGE_ROW_TABLES else 1000
        query = _select_rows(table).execution_options(yield_per=page_size)
        for rows in source.execute(query).mappings().partitions():
            target.execute(table.insert(), list(map(dict, rows)))


def is_store_empty(connection: Connection) -> bool:
    tables = schema.metadata.sorted_tables
    return not any(connection.execute(_select_rows(table).limit(1)).first() for table in tables)


def _select_rows(table: Table) -> Select:
    if table is schema.settings:
        return select(table).where(table.c.name != WRITER_SETTING)
    return select(table)
