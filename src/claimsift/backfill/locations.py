"""Local paths and `s3://` URLs, with the operations that a backfill needs on both."""

import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

lazy import dask
lazy import pyarrow.fs as arrow_fs
lazy from distributed import get_worker

from claimsift.errors import InputError

S3_PREFIX = "s3://"
_CREDENTIALS_HINT = "Set credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


@dataclass(frozen=True, order=True)
class S3Path:
    """An object or a prefix, with a subset of `Path`'s methods. `path` is "bucket/key"."""

    path: str

    def __str__(self) -> str:
        return S3_PREFIX + self.path

    def __truediv__(self, name: str) -> S3Path:
        return S3Path(f"{self.path}/{name}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def parent(self) -> S3Path:
        return S3Path(self.path.rpartition("/")[0])

    def resolve(self) -> Self:
        return self

    def exists(self) -> bool:
        return self._get_file_type() != arrow_fs.FileType.NotFound

    def is_dir(self) -> bool:
        return self._get_file_type() == arrow_fs.FileType.Directory

    def iterdir(self) -> list[S3Path]:
        selector = arrow_fs.FileSelector(self.path, allow_not_found=True)
        return [S3Path(entry.path) for entry in _get_s3().get_file_info(selector)]

    def mkdir(self, mode: int = 0, parents: bool = False, exist_ok: bool = False) -> None:
        bucket = S3Path(self.path.partition("/")[0])
        try:
            _get_s3().create_dir(self.path)
        except OSError as error:
            if not bucket.exists():
                raise InputError(f"The bucket {bucket} does not exist. Create it first.") from None
            raise self._build_access_error(error) from None

    def open(self, mode: str = "rb") -> Any:
        return _get_s3().open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            _get_s3().delete_file(self.path)

    def replace(self, target: Any) -> S3Path:
        _get_s3().move(self.path, target.path)
        return target

    def _get_file_type(self) -> Any:
        try:
            return _get_s3().get_file_info(self.path).type
        except OSError as error:
            raise self._build_access_error(error) from None

    def _build_access_error(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot access {self}. Check the credentials and their permissions, AWS_REGION and "
            f"AWS_ENDPOINT_URL. {error}"
        )


type Location = Path | S3Path


def parse_location(path: str | Path) -> Location:
    """Return an `S3Path` for a URL, whose double slash `Path` may have collapsed."""
    scheme, *parts = Path(path).parts or ("",)
    if not re.fullmatch(r"[a-z][a-z0-9]+:", scheme):
        return Path(path)
    # These messages omit the URL, which may contain credentials.
    if scheme != S3_PREFIX.rstrip("/"):
        raise InputError(f"backfill takes local paths and {S3_PREFIX} URLs, not {scheme}// URLs.")
    if not parts or not re.fullmatch(r"[\w.-]+", parts[0]) or "?" in "".join(parts):
        raise InputError(
            f"An S3 URL needs a bucket and an optional prefix, as in {S3_PREFIX}bucket/claims. "
            + _CREDENTIALS_HINT
        )
    return S3Path("/".join(parts))


def get_file_version(location: Location) -> tuple:
    """Return values that change whenever the file does."""
    if isinstance(location, S3Path):
        with location.open() as file:
            return file.size(), file.metadata().get("ETag")
    stat = location.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def write_atomically(location: Location, data: bytes | memoryview) -> None:
    """Create or replace a file as a whole. A local file is readable only by its owner."""
    if isinstance(location, S3Path):
        with _get_s3().open_output_stream(location.path, compression=None) as stream:
            stream.write(data)
        return
    temporary_path = location.with_name(f"{uuid.uuid4().hex}.tmp")
    temporary_path.touch(0o600)
    try:
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(location)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_tree(location: Location) -> None:
    if isinstance(location, S3Path):
        _get_s3().delete_dir(location.path)
    else:
        shutil.rmtree(location)


@contextmanager
def open_upload_path(location: Location) -> Iterator[Path]:
    """Yield a local path to write to, which becomes `location` on success."""
    if isinstance(location, Path):
        yield location
        return
    with _open_temporary_directory() as directory:
        yield (path := Path(directory, location.name))
        arrow_fs.copy_files(str(path), location.path, destination_filesystem=_get_s3())


class Downloads(ExitStack):
    """Temporary copies of S3 objects, for code that reads local paths.

    An `InputError` that leaves the context names the URLs instead of the copies.
    """

    _directory: str | None = None

    def fetch_file(self, location: Location) -> Path:
        if isinstance(location, Path):
            return location
        self._directory = self._directory or self.enter_context(_open_temporary_directory())
        if not (path := Path(self._directory, location.path)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with location.open() as source, path.open("wb") as target:
                source.download(target, buffer_size=16 << 20)
        return path

    def restore_urls(self, text: str) -> str:
        return text.replace(self._directory + os.sep, S3_PREFIX) if self._directory else text

    def __exit__(self, error_type: Any, error: BaseException | None, traceback: Any) -> None:
        if self._directory and isinstance(error, InputError):
            error.args = (self.restore_urls(str(error)),)
        super().__exit__(None, None, None)


def _open_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Use the directory that Dask spills to, which erasure knows about."""
    parent = dask.config.get("temporary_directory", None)
    if "distributed" in sys.modules:
        with suppress(ValueError):
            parent = get_worker().local_directory
    return tempfile.TemporaryDirectory(dir=parent)


def _get_s3() -> Any:
    environment = os.environ
    return _connect_to_s3(
        environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL"),
        environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION"),
    )


@cache
def _connect_to_s3(endpoint_url: str | None, region: str | None) -> Any:
    """The AWS SDK finds the credentials, starting with the environment."""
    if "@" in (endpoint_url or ""):
        raise InputError(f"AWS_ENDPOINT_URL must have no user or password. {_CREDENTIALS_HINT}")
    # `allow_delayed_open` writes a small file with one request, instead of a multipart upload.
    return arrow_fs.S3FileSystem(
        endpoint_override=endpoint_url, region=region, allow_delayed_open=True
    )
