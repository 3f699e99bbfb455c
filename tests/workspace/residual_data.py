"""Searching every byte of a workspace and its database for values that should be gone."""

from pathlib import Path

import pyarrow as pa
from sqlalchemy import select

from claimsift.store import schema


def read_all_bytes(workspace):
    """Return the contents of every file, and of every database cell, decompressed."""
    paths = list(workspace.directory.path.rglob("*"))
    if not workspace.database.is_sqlite:
        with workspace.database.connect_autocommit() as connection:
            connection.exec_driver_sql("CHECKPOINT")
            query = "SELECT current_setting('data_directory') || '/base/' || oid FROM pg_database"
            query += " WHERE datname = current_database()"
            paths += Path(connection.exec_driver_sql(query).scalar()).iterdir()
    blobs = [path.read_bytes() for path in paths if path.is_file()]
    with workspace.database.begin_read() as connection:
        for table in schema.metadata.sorted_tables:
            for cell in (cell for row in connection.execute(select(table)) for cell in row):
                blobs.append(cell if isinstance(cell, bytes) else str(cell).encode())
                if blobs[-1].startswith(b"\xff\xff\xff\xff"):
                    columns = (c for batch in pa.ipc.open_stream(cell) for c in batch.columns)
                    blobs += [bytes(buffer) for c in columns for buffer in c.buffers() if buffer]
    return b"\n".join(blobs)


def find_residual_texts(workspace, *texts):
    data = read_all_bytes(workspace)
    return {text for text in texts if text.encode() in data}
