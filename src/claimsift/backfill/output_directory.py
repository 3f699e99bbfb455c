"""The output directory: one Parquet table, and hidden scratch files while a run is incomplete."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path, PurePath
from typing import Any

import polars as pl
import pyarrow as pa
from filelock import FileLock, Timeout
lazy import pyarrow.parquet as pq

from claimsift.backfill.locations import Location, remove_tree, write_atomically
from claimsift.errors import InputError
from claimsift.workspace.backfill_scratch import LOCK_NAME, SCRATCH_ROOT_NAME, ScratchRegistry

# Increment when a scratch file's name or content changes, so that no run resumes from files that
# it would misread. The package version is not enough: it changes only with a release.
_SCRATCH_LAYOUT_VERSION = 5
# Marks each output file, so that only a backfill's own output is ever replaced.
_METADATA_KEY = "claimsift.backfill"


class OutputDirectory:
    """The output at `path`, which may contain no `protected_paths`."""

    def __init__(self, path: Location, protected_paths: Iterable[Location]) -> None:
        for protected_path in protected_paths:
            if PurePath(str(protected_path.resolve())).is_relative_to(str(path.resolve())):
                raise InputError(f"--out needs its own directory: {path} holds {protected_path}.")
        self.path = path

    @contextmanager
    def open_scratch_directory(self, registry: ScratchRegistry) -> Iterator[Location]:
        """Validate the output, and yield a directory that is retained only after an error."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. backfill's --out takes a directory.")
        new_directories = _list_missing_directories(self.path)
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for entry in self._list_visible_entries():
            if not is_backfill_output(entry):
                raise InputError(
                    f"{self.path} holds other files, such as {entry.name}. Give --out a new or "
                    "empty directory, or that of an earlier backfill."
                )
        root = self.path.resolve() / SCRATCH_ROOT_NAME
        root.mkdir(mode=0o700, exist_ok=True)
        directory = root / f"{version('claimsift')}-layout{_SCRATCH_LAYOUT_VERSION}"
        is_locked = is_complete = False
        try:
            with self._lock_directory(root):
                is_locked = True
                directory.mkdir(exist_ok=True)
                yield directory
                is_complete = True
        finally:
            if is_complete or (is_locked and not any(directory.iterdir())):
                remove_tree(root)
                registry.remove_location(str(root))
            if not is_complete:
                # `rmdir` fails on a directory that holds scratch files to resume from.
                with suppress(OSError):
                    for new_directory in new_directories:
                        new_directory.rmdir()

    def publish_files(self, paths: Sequence[Location]) -> list[Location]:
        """Replace any previous output by the files at `paths`, and return their new paths."""
        for entry in filter(is_backfill_output, self._list_visible_entries()):
            entry.unlink()
        digit_count = max(5, len(str(len(paths))))
        targets: list[Any] = [
            self.path / f"part-{i:0{digit_count}}.parquet" for i in range(len(paths))
        ]
        return [path.replace(target) for path, target in zip(paths, targets, strict=True)]

    def _lock_directory(self, root: Location) -> AbstractContextManager:
        if not isinstance(root, Path):
            return nullcontext()
        try:
            return FileLock(root / LOCK_NAME, mode=0o600).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another backfill is writing to {self.path}.") from None

    def _list_visible_entries(self) -> list[Location]:
        return [entry for entry in self.path.iterdir() if not entry.name.startswith(".")]


def _list_missing_directories(path: Location) -> list[Path]:
    """Return a local `path` and its parents that do not exist, the deepest first."""
    if not isinstance(path, Path):
        return []
    return [directory for directory in (path, *path.parents) if not directory.exists()]


def write_output_file(path: Location, frame: pl.DataFrame) -> None:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="snappy", metadata={_METADATA_KEY: "1"})
    write_atomically(path, buffer.getbuffer())


def count_flagged_rows(path: Location) -> int:
    with path.open("rb") as file:
        return int(pl.Series(pq.ParquetFile(file).read(["flagged"])["flagged"]).sum())


def remove_stale_directories(parent: Location, current_directories: Iterable[Location]) -> None:
    """Delete what an interrupted run computed from input or models that have since changed."""
    for path in set[Location](parent.iterdir()).difference(current_directories):
        if path.is_dir():
            remove_tree(path)


def is_backfill_output(path: Location) -> bool:
    try:
        with path.open("rb") as file:
            return _METADATA_KEY.encode() in (pq.read_metadata(file).metadata or {})
    except OSError, pa.ArrowException:
        return False
