"""Backup and restore. A backup is a zip of the store (as SQLite), model file, roles and tokens."""

import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from polars.exceptions import PanicException
from sqlalchemy import Connection

from claimsift.errors import ClaimsiftError, InputError, WorkspaceError
from claimsift.runtime.temporary_directories import open_temporary_directory
from claimsift.store import batches, lookup_tables, schema, stored_settings
from claimsift.store.copy import copy_store, is_store_empty
from claimsift.store.database import Database, StoreError
from claimsift.workspace import checkpoints
from claimsift.workspace.directory import WorkspaceDirectory, write_private_file
from claimsift.workspace.reader import WorkspaceReader

_FORMAT_VERSION = 1
_MANIFEST_NAME, _STORE_NAME, _MODEL_NAME = "claimsift-backup.json", "store.sqlite", "detector.npz"
_MAX_SNAPSHOT_ATTEMPTS = 5


def create_backup(reader: WorkspaceReader, target: Path) -> int:
    """Write a consistent snapshot to `target`, even during a write. Return its record count.

    The snapshot is verified first, so a damaged model file or store raises and writes nothing.
    """
    if target.exists():
        raise InputError(f"{target} exists, and a backup replaces nothing. Use another name.")
    if not target.parent.is_dir():
        raise InputError(f"There is no folder {target.parent}.")
    reader.get_settings()  # raises if the workspace is empty
    registry = reader.directory.registry_path
    with open_temporary_directory(".backup-", target.parent, registry) as scratch_path:
        staged = WorkspaceDirectory(scratch_path)
        record_count, model_path = _stage_snapshot(reader, staged)
        temporary_path = Path(scratch_path, "backup.zip")
        temporary_path.touch(0o600)
        with temporary_path.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                manifest = {
                    "format": _FORMAT_VERSION,
                    "made": schema.get_utc_now().isoformat(),
                    "records": record_count,
                }
                archive.writestr(_MANIFEST_NAME, json.dumps(manifest))
                archive.write(staged.store_path, _STORE_NAME)
                archive.write(model_path, _MODEL_NAME)
                for path in filter(Path.exists, _get_config_paths(reader.directory)):
                    archive.writestr(path.name, path.read_bytes())
            _sync_to_disk(file)
        temporary_path.replace(target)
    return record_count


def restore_backup(source: Path, directory: WorkspaceDirectory, url: str | None) -> dict[str, Any]:
    """Restore the backup `source` into a new workspace, and return its manifest.

    `url` is an empty database for the store, or None for SQLite in `directory`.
    """
    if directory.has_store:
        raise WorkspaceError(
            f"{directory.path} holds a workspace, and restoring replaces nothing. Move it away, or "
            "give --workspace a new folder."
        )
    with ExitStack() as stack, _open_backup(source) as (archive, manifest):
        directory.acquire_lock()
        stack.callback(directory.release_lock)
        # The directory has no store until the last step, so a failed restore can be retried.
        scratch_path = stack.enter_context(
            TemporaryDirectory(prefix=".restore-", dir=directory.path)
        )
        staged = WorkspaceDirectory(scratch_path)
        _extract_member(archive, _STORE_NAME, staged.store_path)
        with closing(Database(staged.store_path)) as database, database.begin_read() as connection:
            offset = checkpoints.read_offset(connection)
            staged.models_path.mkdir(0o700)
            _extract_member(archive, _MODEL_NAME, checkpoints.get_model_path(staged, offset))
            _verify_workspace(staged, connection)
            config_texts = {
                path: archive.read(path.name).decode()
                for path in _get_config_paths(directory)
                if path.name in archive.namelist() and not path.exists()
            }
            if url is not None:
                _copy_to_database(url, connection)
        for path, text in config_texts.items():
            write_private_file(path, text)
        directory.unfitted_marker_path.unlink(missing_ok=True)
        staged.models_path.replace(directory.models_path)
        if url is None:
            staged.store_path.replace(directory.store_path)
        else:
            write_private_file(directory.database_url_path, url)
    return manifest


def _stage_snapshot(reader: WorkspaceReader, staged: WorkspaceDirectory) -> tuple[int, Path]:
    """Copy the store and its model to `staged`. Return the record count and the model's path."""
    staged.models_path.mkdir(0o700)
    with closing(Database(staged.store_path)) as database:
        with _open_snapshot(reader) as (source, model), database.begin_write() as target:
            copy_store(source, target)
            model_path = staged.models_path / Path(model.name).name
            with model_path.open("wb") as file:
                shutil.copyfileobj(model, file)
        with database.begin_read() as connection:
            try:
                _verify_workspace(staged, connection)
            except ClaimsiftError as error:
                cause = str(error).replace(str(staged.path), str(reader.directory.path))
                raise WorkspaceError(f"No backup was written. {cause}") from error
            return batches.count_records(connection)[0], model_path


def _verify_workspace(directory: WorkspaceDirectory, connection: Connection) -> None:
    """Raise unless every stored batch decodes, the model loads and the log replays."""
    stop = batches.get_next_record_number(connection)
    parts = batches.RECORD_PARTS + batches.RESULT_PARTS
    try:
        runs = batches.iter_numbered_batches(connection, 0, stop, parts)
        decoded_count = sum(len(frames["records"]) for _, frames in runs)
        lookup_tables.read_lookup_tables(connection)
        stored_settings.read_settings(connection)
    # Malformed JSON raises ValueError, and some malformed Arrow streams make Polars panic.
    except ValueError, KeyError, PanicException:
        decoded_count = None
    if decoded_count != batches.count_records(connection)[0]:
        raise StoreError("Stored records are damaged. Restore the workspace from a copy.")
    checkpoints.restore_detector(directory, connection, checkpoints.read_offset(connection), stop)


@contextmanager
def _open_snapshot(reader: WorkspaceReader) -> Iterator[tuple[Connection, BinaryIO]]:
    """Yield a read transaction and its model file, which stays readable if a writer deletes it."""
    for _ in range(_MAX_SNAPSHOT_ATTEMPTS):
        with reader.database.begin_read() as connection:
            offset = checkpoints.read_offset(connection)
            path = checkpoints.get_model_path(reader.directory, offset)
            try:
                model = path.open("rb")
            except FileNotFoundError:
                continue
            with model:
                yield connection, model
            return
    raise WorkspaceError(f"The model file {path} is missing: the workspace is damaged.")


@contextmanager
def _open_backup(source: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """Yield the archive and its manifest. Corruption, also in the body, raises `InputError`."""
    if not source.is_file():
        raise InputError(f"There is no file {source}.")
    try:
        with zipfile.ZipFile(source) as archive:
            # Backups are uncompressed, so larger contents indicate a decompression bomb.
            if sum(member.file_size for member in archive.infolist()) > source.stat().st_size:
                raise zipfile.BadZipFile
            manifest = json.loads(archive.read(_MANIFEST_NAME))
            if manifest["format"] > _FORMAT_VERSION:
                raise InputError(f"{source} was made by a newer claimsift. Upgrade to restore it.")
            yield archive, manifest
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, json.JSONDecodeError) as error:
        raise InputError(
            f"{source} is not a whole claimsift backup: it is truncated, damaged or something else."
        ) from error


def _copy_to_database(url: str, source: Connection) -> None:
    with closing(Database(url)) as database:
        # Checked before locking too, so that a refused restore does not write to the database.
        _check_store_is_empty(database)
        database.acquire_writer_lock()
        _check_store_is_empty(database)
        with database.begin_write() as target:
            copy_store(source, target)


def _check_store_is_empty(database: Database) -> None:
    with database.begin_read() as connection:
        if not is_store_empty(connection):
            raise WorkspaceError(f"{database.name} holds a workspace. Restore into a new database.")


def _extract_member(archive: zipfile.ZipFile, name: str, path: Path) -> None:
    path.touch(0o600)
    with archive.open(name) as member, path.open("wb") as file:
        shutil.copyfileobj(member, file)
        _sync_to_disk(file)


def _get_config_paths(directory: WorkspaceDirectory) -> tuple[Path, ...]:
    return directory.roles_path, directory.tokens_path, directory.export_log_path


def _sync_to_disk(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
