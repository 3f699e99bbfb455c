"""Temporary directories of record data, which a later process deletes if their owner is killed."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

lazy from filelock import FileLock

_NAME_PATTERN = re.compile(r"\.(backup|claimsift|restore)-[a-z0-9_]{8}")
_LOCK_NAME = ".lock"


@contextmanager
def open_temporary_directory(
    prefix: Literal[".backup-", ".claimsift-"], parent: Path | None, registry: Path | None
) -> Iterator[Path]:
    """Yield a new, locked directory in `parent` (None for the system's), and delete it on exit.

    Meanwhile a file in the directory `registry`, if that is given and writable, holds its path.
    """
    path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    with ExitStack() as stack:
        entry_stack = stack.enter_context(ExitStack())
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        stack.enter_context(FileLock(path / _LOCK_NAME))
        if registry is not None:
            with suppress(OSError):
                registry.mkdir(mode=0o700, exist_ok=True)
                (registry / path.name).write_bytes(os.fsencode(path))
                entry_stack.callback((registry / path.name).unlink, missing_ok=True)
        yield path


def remove_abandoned_directories(parent: Path, registry: Path) -> list[Path]:
    """Delete the unlocked temporary directories that are in `parent` or listed in `registry`.

    Returns those that could not be deleted.
    """
    paths = set(parent.glob(".*-*"))
    for entry in registry.glob(".*"):
        with suppress(FileNotFoundError):
            if data := entry.read_bytes():
                paths.add(Path(os.fsdecode(data)))
    failed_paths = []
    for path in paths:
        if not _NAME_PATTERN.fullmatch(path.name):
            continue
        try:
            if path.is_dir():
                FileLock(path / _LOCK_NAME, blocking=False).acquire().lock.release()
                shutil.rmtree(path)
            (registry / path.name).unlink(missing_ok=True)
        except TimeoutError, FileNotFoundError:
            continue  # its owner is running, or has just deleted it
        except OSError:
            failed_paths.append(path)
    return failed_paths
