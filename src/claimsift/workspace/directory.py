"""The files of a workspace, which only their owner can read."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from claimsift.errors import WorkspaceError
from claimsift.runtime.temporary_directories import remove_abandoned_directories
from claimsift.store.database import Database

_OWNER_ONLY_MODE = 0o600


class WorkspaceDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.store_path = self.path / "store.sqlite"
        self.database_url_path = self.path / "database.url"
        self.roles_path = self.path / "roles.toml"
        self.tokens_path = self.path / "tokens.json"
        self.export_log_path = self.path / "exports.jsonl"
        self.leases_path = self.path / "leases.json"
        self.models_path = self.path / "models"
        self.scratch_path = self.path / "scratch"
        self.uploads_path = self.path / "uploads"
        # Lists the temporary directories of this workspace's running backups and exports.
        self.registry_path = self.path / ".temporary"
        # Exists from before the first fit until its commit, after which stale models are removed.
        self.unfitted_marker_path = self.models_path / "unfitted"
        self._lock = FileLock(self.path / "writer.lock", mode=_OWNER_ONLY_MODE, thread_local=False)

    @property
    def has_store(self) -> bool:
        return self.store_path.exists() or self.database_url_path.exists()

    @property
    def has_model(self) -> bool:
        return any(self.models_path.glob("detector-*.npz"))

    def check_contents(self) -> None:
        """Raise unless the directory is a workspace, or can become one."""
        if self.has_store or not self.path.exists():
            return
        if not self.path.is_dir():
            raise WorkspaceError(f"{self.path} is a file. --workspace takes a folder.")
        if self.has_model:
            raise WorkspaceError(
                f"{self.store_path} is missing. Restore the workspace from a copy."
            )
        allowed_names = (
            self.roles_path.name,
            self.tokens_path.name,
            Path(self._lock.lock_file).name,
            "lost+found",
            *([self.models_path.name] if self.unfitted_marker_path.exists() else []),
        )
        for entry in self.path.iterdir():
            if entry.name not in allowed_names and not entry.name.startswith("."):
                raise WorkspaceError(
                    f"{self.path} is not a workspace and holds other files, such as {entry.name}. "
                    "Give --workspace a new or empty folder."
                )

    def create_if_missing(self) -> None:
        self.check_contents()
        if not self.has_store:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.chmod(0o700)

    def acquire_lock(self) -> None:
        """Become the only writer. The operating system releases the lock if the process dies."""
        self.create_if_missing()
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise WorkspaceError(
                f"Another claimsift is writing to {self.path}. Wait for it to finish, or stop it. "
                "status, rank and export work meanwhile."
            ) from None
        for stale_directory in (self.scratch_path, self.uploads_path):
            shutil.rmtree(stale_directory, ignore_errors=True)
        remove_abandoned_directories(self.path, self.registry_path)

    def release_lock(self) -> None:
        shutil.rmtree(self.uploads_path, ignore_errors=True)
        self._lock.release()

    def open_database(self, url: str | None = None) -> Database:
        """Open the store at `url`, else at the saved URL, else in the SQLite file.

        After `acquire_lock`, the store is locked for writing too.
        """
        if url is None and self.database_url_path.exists():
            url = self.database_url_path.read_text().strip()
        # A first scan that is killed before its commit also leaves a model and an empty store.
        is_fitted = self.has_model and not self.unfitted_marker_path.exists()
        with ExitStack() as stack:
            database = Database(self.store_path if url is None else url, is_fitted)
            stack.callback(database.close)
            if self._lock.is_locked:
                database.acquire_writer_lock()
                self._update_unfitted_marker(database)
            stack.pop_all()
        return database

    def _update_unfitted_marker(self, database: Database) -> None:
        if database.has_events():
            self.unfitted_marker_path.unlink(missing_ok=True)
        else:
            self.models_path.mkdir(mode=0o700, exist_ok=True)
            self.unfitted_marker_path.touch(_OWNER_ONLY_MODE)


def write_private_file(path: Path, text: str) -> None:
    """Atomically replace `path` with `text`, readable only by its owner."""
    temporary_path = path.with_name(f".{path.name}.tmp")
    temporary_path.touch(_OWNER_ONLY_MODE)
    with temporary_path.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
