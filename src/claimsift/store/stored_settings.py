"""The `settings` table: named JSON values."""

import json
from typing import Any

from sqlalchemy import Connection, select

from claimsift.store import schema


def read_settings(connection: Connection) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in connection.execute(select(schema.settings))}


def read_setting(connection: Connection, name: str) -> Any:
    """Return the setting's value, or None if it has never been written."""
    query = select(schema.settings.c.value).where(schema.settings.c.name == name)
    return json.loads(connection.scalar(query) or "null")


def write_settings(connection: Connection, **values: Any) -> None:
    delete_settings(connection, *values)
    rows = [{"name": name, "value": json.dumps(value)} for name, value in values.items()]
    connection.execute(schema.settings.insert(), rows)


def delete_settings(connection: Connection, *names: str) -> None:
    connection.execute(schema.settings.delete().where(schema.settings.c.name.in_(names)))
