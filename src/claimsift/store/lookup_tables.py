"""The stored lookup tables, whose columns are joined to incoming records."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from sqlalchemy import Connection, select

from claimsift.store import schema, stored_settings
from claimsift.store.arrow_codec import decode_frame, encode_frame

# A table's name, rows and join settings. Version 0.2.0 stored no settings.
type StoredTable = tuple[str, pl.DataFrame, dict[str, Any] | None]


def write_lookup_tables(
    connection: Connection, tables: Sequence[StoredTable], keep_replaced: bool = False
) -> None:
    """Replace all stored lookup tables with `tables`.

    With `keep_replaced`, each table that changes is retained until the next call.
    """
    old_tables = dict(enumerate(read_lookup_tables(connection))) if keep_replaced else {}
    connection.execute(schema.lookup_tables.delete())
    all_settings: dict[str, Any] = {}
    for position, (name, frame, settings) in enumerate(tables):
        row = {"position": position, "name": name, "data": encode_frame(frame)}
        old_name, old_frame, old_settings = old_tables.get(position, (name, frame, None))
        if old_frame is not frame and not old_frame.equals(frame):
            row |= {"replaced_name": old_name, "replaced_data": encode_frame(old_frame)}
        connection.execute(schema.lookup_tables.insert(), row)
        all_settings |= {f"{position}": settings, f"replaced {position}": old_settings}
    stored_settings.write_settings(connection, join_settings=all_settings)


def read_replaced_tables(connection: Connection) -> dict[int, StoredTable]:
    """Return the tables that `write_lookup_tables` retained, by position."""
    settings = stored_settings.read_setting(connection, "join_settings") or {}
    columns = schema.lookup_tables.c["position", "replaced_name", "replaced_data"]
    return {
        position: (name, decode_frame(data), settings.get(f"replaced {position}"))
        for position, name, data in connection.execute(select(*columns))
        if data
    }


def read_lookup_tables(connection: Connection) -> list[StoredTable]:
    settings = stored_settings.read_setting(connection, "join_settings") or {}
    rows = connection.execute(
        select(schema.lookup_tables).order_by(schema.lookup_tables.c.position)
    )
    return [(row.name, decode_frame(row.data), settings.get(f"{row.position}")) for row in rows]


def get_lookup_table_names(connection: Connection) -> list[str]:
    return list(
        connection.scalars(
            select(schema.lookup_tables.c.name).order_by(schema.lookup_tables.c.position)
        )
    )
