"""The stored reference tables, one for each file. Its transfer holds the name, actor and time."""

from typing import Any

import polars as pl
from sqlalchemy import Connection, bindparam, func, select

from claimsift.schema.reference_kinds import CareSetting
from claimsift.store import schema, transfers
from claimsift.store.arrow_codec import decode_frame, encode_frame
from claimsift.store.transfers import TransferKind
lazy from claimsift.io.reference.editions import Edition, merge_editions
lazy from claimsift.io.reference_files import ReferenceTable

_TABLES, _TRANSFERS = schema.reference_tables, schema.transfers
_SELECT_LAST_ADDED = select(func.max(_TABLES.c.transfer_number)).where(
    _TABLES.c.kind == bindparam("kind")
)


def write_reference_table(connection: Connection, table: ReferenceTable, actor: str) -> int:
    """Add `table` and its transfer in the audit trail. Return its id."""
    number, row_count = transfers.get_next_transfer_number(connection), len(table.frame)
    transfers.add_transfer(connection, TransferKind.REFERENCE_TABLE, table.name, row_count, actor)
    row = {
        "transfer_number": number,
        "kind": table.kind.value,
        "setting": table.setting.value,
        "effective_date": table.effective_date,
        "data": encode_frame(table.frame),
    }
    connection.execute(_TABLES.insert(), row)
    return number


def delete_reference_table(connection: Connection, table_id: int) -> None:
    connection.execute(_TABLES.delete().where(_TABLES.c.transfer_number == table_id))


def read_file_frame(connection: Connection, table_id: int) -> pl.DataFrame:
    query = select(_TABLES.c.data).where(_TABLES.c.transfer_number == table_id)
    return decode_frame(connection.execute(query).scalar_one())


def read_reference_table(connection: Connection, kind: str) -> pl.DataFrame | None:
    """Return all the files of `kind` as one table, or None if there are none."""
    query = select(*_TABLES.c["data", "setting", "effective_date"]).where(_TABLES.c.kind == kind)
    editions = [
        Edition(decode_frame(data), CareSetting(setting), effective_date)
        for data, setting, effective_date in connection.execute(
            query.order_by(_TABLES.c.transfer_number)
        )
    ]
    return merge_editions(kind, editions) if editions else None


def get_reference_version(connection: Connection, kind: str) -> int | None:
    """Return a number that increases with each change to `kind`, or None if it has no table."""
    if (number := connection.scalar(_SELECT_LAST_ADDED, {"kind": kind})) is None:
        return None
    is_removal = _TRANSFERS.c.kind == TransferKind.REMOVED_REFERENCE_TABLE.value
    removed = select(func.max(_TRANSFERS.c.number)).where(is_removal, _TRANSFERS.c.number > number)
    return connection.scalar(removed) or number


def list_reference_tables(connection: Connection) -> list[dict[str, Any]]:
    """Return a description of each table, oldest first."""
    columns = {
        "id": _TABLES.c.transfer_number,
        "kind": _TABLES.c.kind,
        "name": _TRANSFERS.c.file_name,
        "rows": _TRANSFERS.c.row_count,
        "setting": _TABLES.c.setting,
        "effective": _TABLES.c.effective_date,
        "at": _TRANSFERS.c.at,
        "actor": _TRANSFERS.c.actor,
    }
    query = (
        select(*columns.values())
        .join_from(_TABLES, _TRANSFERS, _TABLES.c.transfer_number == _TRANSFERS.c.number)
        .order_by(_TRANSFERS.c.number)
    )
    return [dict(zip(columns, row, strict=True)) for row in connection.execute(query)]
