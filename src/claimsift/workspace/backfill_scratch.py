"""The scratch directories of backfills, which outlive an interrupted run so that it can resume."""

import hashlib
import os
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from claimsift.errors import WorkspaceError
from claimsift.workspace.directory import WorkspaceDirectory

SCRATCH_ROOT_NAME, LOCK_NAME = ".claimsift-work", "lock"
_REGISTRY_NAME = ".backfills"


class ScratchRegistry:
    """The locations where backfills of a workspace keep records, for erasure to find.

    A location is an absolute path, an S3 URL, or a worker's directory as "host:path". Nothing is
    registered unless the workspace exists and is writable.
    """

    def __init__(self, directory: WorkspaceDirectory) -> None:
        self._directory = directory

    def add_location(self, location: str) -> None:
        if self._is_writable():
            (entry := self._get_entry(location)).parent.mkdir(mode=0o700, exist_ok=True)
            entry.write_bytes(os.fsencode(location))

    def remove_location(self, location: str) -> None:
        if self._is_writable():
            self._get_entry(location).unlink(missing_ok=True)

    def _is_writable(self) -> bool:
        return self._directory.has_store and os.access(self._directory.path, os.W_OK)

    def _get_entry(self, location: str) -> Path:
        name = hashlib.sha256(os.fsencode(location)).hexdigest()
        return self._directory.path / _REGISTRY_NAME / name


def remove_scratch_roots(directory: WorkspaceDirectory) -> int:
    """Delete the registered directories and return their count, or raise `WorkspaceError`."""
    removed_count = 0
    for entry in (directory.path / _REGISTRY_NAME).glob("*"):
        location = os.fsdecode(entry.read_bytes())
        if not (path := Path(location)).is_absolute() and location:
            raise WorkspaceError(
                f"A backfill may have left records in {location}, which erasure cannot reach. "
                f"If no backfill is running, delete that directory and then the file {entry}."
            )
        if path.name == SCRATCH_ROOT_NAME and path.is_dir():
            try:
                with FileLock(path / LOCK_NAME, blocking=False):
                    shutil.rmtree(path)
            except Timeout:
                raise WorkspaceError(f"A backfill is using {path}. Wait for it to end.") from None
            except OSError as error:
                raise WorkspaceError(
                    f"{path} holds records and is not writable. Delete it."
                ) from error
            removed_count += 1
        entry.unlink()
    return removed_count
