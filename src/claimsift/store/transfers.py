"""The audit trail of the files, lookup tables and reference tables received."""

from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, func, select

from claimsift.store import schema

_TRANSFERS = schema.transfers


class TransferKind(StrEnum):
    FILE = "file"
    LOOKUP_TABLE = "joined_table"
    REFERENCE_TABLE = "reference_table"
    REMOVED_REFERENCE_TABLE = "removed_reference_table"


def get_next_transfer_number(connection: Connection) -> int:
    return (connection.scalar(select(func.max(_TRANSFERS.c.number))) or 0) + 1


def add_transfer(
    connection: Connection,
    kind: TransferKind,
    file_name: str,
    row_count: int,
    actor: str,
    submission_id: int | None = None,
) -> None:
    row = {
        "number": get_next_transfer_number(connection),
        "kind": str(kind),
        "file_name": file_name,
        "row_count": row_count,
        "at": schema.get_utc_now(),
        "actor": actor,
        "submission_id": submission_id,
    }
    connection.execute(_TRANSFERS.insert(), row)


def list_transfers(connection: Connection) -> list[dict[str, Any]]:
    """Return the files and tables received, oldest first."""
    return [
        {
            "at": row.at,
            "actor": row.actor,
            "kind": row.kind,
            "name": row.file_name,
            "rows": row.row_count,
            "submission": row.submission_id,
        }
        for row in connection.execute(select(_TRANSFERS).order_by(_TRANSFERS.c.number))
    ]
