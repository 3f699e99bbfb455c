"""Removing the copies of deleted records that remain on disk after the commit."""

from sqlalchemy import Connection

from claimsift.errors import WorkspaceError
from claimsift.runtime.temporary_directories import remove_abandoned_directories
from claimsift.store import stored_settings
from claimsift.store.database import StoreError
from claimsift.store.purging import purge_deleted_rows
from claimsift.workspace import checkpoints
from claimsift.workspace.writer import WorkspaceWriter


def request_purge(connection: Connection) -> None:
    """Record in the deleting transaction that a purge must follow, even after an interruption."""
    stored_settings.write_settings(connection, unpurged=True)


def is_purge_pending(connection: Connection) -> bool:
    return bool(stored_settings.read_setting(connection, "unpurged"))


def purge_workspace(workspace: WorkspaceWriter) -> None:
    """Remove old model files, abandoned temporary directories and the database's deleted rows.

    Call it outside a transaction. It raises `WorkspaceError` unless all of them are gone.
    """
    directory = workspace.directory
    with workspace.begin_transaction() as connection:
        checkpoints.remove_stale_models(directory, checkpoints.read_offset(connection))
    failed_paths = remove_abandoned_directories(directory.path, directory.registry_path)
    try:
        purge_deleted_rows(workspace.database)
    except StoreError as error:
        message = f"Deleted records are still in the database's files. {error}"
        raise WorkspaceError(message.removesuffix(".") + ".") from error
    if failed_paths:
        raise WorkspaceError(f"{failed_paths[0]} holds records and is not writable. Delete it.")
    with workspace.begin_transaction() as connection:
        stored_settings.write_settings(connection, unpurged=False)
