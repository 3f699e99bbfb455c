"""The audit trail of the files received and the exports taken.

Exports are appended to a file in the workspace directory. An insert into SQLite would wait for the
writer's transaction, and a reader's PostgreSQL role may have no right to insert.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection

from claimsift.store import schema, transfers
from claimsift.store.transfers import TransferKind
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.records.lookup_table import LookupTable

EXPORT_KIND = "export"


def log_lookup_tables(connection: Connection, tables: Iterable[LookupTable], actor: str) -> None:
    for table in tables:
        transfers.add_transfer(
            connection, TransferKind.LOOKUP_TABLE, table.name, len(table.frame), actor
        )


def log_export(directory: WorkspaceDirectory, name: str, row_count: int, actor: str) -> None:
    """Append an export to the log. Erasure does not visit it, so `name` must not be user text."""
    entry = {
        "at": schema.get_utc_now().isoformat(),
        "actor": actor,
        "name": name,
        "rows": row_count,
    }
    with open(directory.export_log_path, "ab", opener=partial(os.open, mode=0o600)) as file:
        # The leading newline terminates a line that a full disk or a crash left incomplete.
        file.write(f"\n{json.dumps(entry)}".encode())
        file.flush()
        os.fsync(file.fileno())


def list_transfers(reader: WorkspaceReader) -> list[dict[str, Any]]:
    """Return every file, lookup table and export, oldest first, each with its `actor`."""
    with reader.database.begin_read() as connection:
        received = transfers.list_transfers(connection)
    return sorted([*received, *_iter_exports(reader.directory)], key=itemgetter("at"))


def _iter_exports(directory: WorkspaceDirectory) -> Iterator[dict[str, Any]]:
    path = directory.export_log_path
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            entry = json.loads(line)
            timestamp = datetime.fromisoformat(entry["at"])
            yield entry | {"at": timestamp, "kind": EXPORT_KIND, "submission": None}
