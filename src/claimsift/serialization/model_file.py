"""The model file: a NumPy .npz archive of arrays with one JSON manifest. Nothing is pickled."""

import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from claimsift.errors import ModelFileError, ModelFileNotFoundError
from claimsift.serialization.migrations import FORMAT_VERSION, migrate_state
from claimsift.serialization.state import State

_ARRAY_MARKER = "$array"
# What zipfile, NumPy and json raise, depending on which byte is corrupt.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(KeyError, SyntaxError, TokenError, TypeError, ValueError),
)


def save(path: str | os.PathLike[str], kind: str, state: State) -> None:
    """Write a model file atomically, readable only by its owner.

    Parameters
    ----------
    path : str or path-like
        The target. After a crash it holds either the previous file or the new one.
    kind : str
        The name of the model's class, which `load` checks.
    state : State
        The model's state.
    """
    arrays: dict[str, Any] = {}

    def encode_numpy(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"`state` must hold JSON values and arrays, got {type(value).__name__}")
        name = str(len(arrays))
        arrays[name] = value
        return {_ARRAY_MARKER: name}

    manifest = {"format": FORMAT_VERSION, "kind": kind, "state": state}
    manifest_bytes = np.frombuffer(json.dumps(manifest, default=encode_numpy).encode(), np.uint8)
    target = Path(path)
    descriptor, temporary_path = _create_temporary_file(target)
    try:
        with os.fdopen(descriptor, "wb") as file:
            np.savez(file, allow_pickle=False, manifest=manifest_bytes, **arrays)
            file.flush()
            os.fsync(file.fileno())
        Path(temporary_path).replace(target)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
    _sync_directory(target.parent)


def load(
    path: str | os.PathLike[str], kind: str, prune_state: Callable[[State], None] | None = None
) -> State:
    """Read a model file of any released format, and return its state in the current format.

    `prune_state` may delete parts of the state before their arrays are read. It is not called for
    a file of an earlier format.

    Raises
    ------
    ModelFileError
        If the file is unreadable or corrupt, has a newer format or holds another `kind` of model.
    """
    with _open_file(Path(path)) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(_read_array(archive, "manifest").tobytes())
                _check_header(manifest, path, kind)
                if prune_state and manifest["format"] == FORMAT_VERSION:
                    prune_state(manifest["state"])
                resolve_array = partial(_resolve_array, archive)
                manifest = json.loads(json.dumps(manifest), object_hook=resolve_array)
            return migrate_state(manifest["state"], kind, manifest["format"])
        except ModelFileError:
            raise
        except _CORRUPTION_ERRORS as error:
            raise ModelFileError(
                f"{path} is not a whole claimsift model file: it is truncated, damaged or "
                "something else. Restore it from a copy."
            ) from error


def _open_file(path: Path) -> BinaryIO:
    if path.is_dir():
        raise ModelFileError(
            f"{path} is a directory, not a model file. If it is a workspace, open it with "
            "claimsift.Workspace.open."
        )
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise ModelFileNotFoundError(f"There is no model file {path}.") from None
    except (NotADirectoryError, PermissionError) as error:
        raise ModelFileError(f"The model file {path} cannot be read: {error.strerror}.") from None


def _create_temporary_file(target: Path) -> tuple[int, str]:
    if target.is_dir():
        raise ModelFileError(f"{target} is a directory. Give the path of a model file to write.")
    try:
        return tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    except FileNotFoundError, NotADirectoryError:
        raise ModelFileNotFoundError(
            f"The model file {target} cannot be written: there is no directory {target.parent}."
        ) from None
    except OSError as error:
        # The original error names the temporary file.
        raise OSError(error.errno, error.strerror, str(target)) from None


def _resolve_array(archive: zipfile.ZipFile, item: State) -> Any:
    """Replace an array marker by its array. A user's column may also be named $array."""
    name = item.get(_ARRAY_MARKER)
    is_marker = len(item) == 1 and isinstance(name, str) and name.isdecimal()
    return _read_array(archive, str(name)) if is_marker else item


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as entry:
        array = np.lib.format.read_array(entry, allow_pickle=False)
        # The checksum is verified only at the entry's end, and a corrupt header can stop before it.
        if entry.read(1):
            raise zipfile.BadZipFile(f"array {name} is longer than its header declares")
    return array


def _check_header(manifest: State, path: object, kind: str) -> None:
    if manifest["format"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} was saved by a newer claimsift (format {manifest['format']}; this version "
            f"reads up to {FORMAT_VERSION}). Upgrade claimsift to open it."
        )
    if manifest["kind"] != kind:
        raise ModelFileError(f"{path} holds a {manifest['kind']}, not a {kind}.")


def _sync_directory(directory: Path) -> None:
    """Make a rename in `directory` durable. Windows cannot open a directory."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
