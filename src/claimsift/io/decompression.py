"""Reading a file's bytes through gzip or zip compression, with a limit on expansion."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from claimsift.io.input_file import InputFile
from claimsift.schema.column_names import format_names

ARCHIVE_SUFFIXES = (".gz", ".zip")
ZIP_SIGNATURE = b"PK\3\4"
# Real tables compress 5 to 30 times. The limit applies only from `BLOCK_BYTES` of output.
MAX_EXPANSION_RATIO = 250
BLOCK_BYTES = 16 << 20

_GZIP_SIGNATURE = b"\x1f\x8b"
_EMPTY_ZIP_SIGNATURE = b"PK\5\6"
# Nested archives, and Parquet, which needs random access.
_UNSUPPORTED_MEMBER_SIGNATURES = (ZIP_SIGNATURE, _GZIP_SIGNATURE, b"PAR1")
# A block is extended by up to this many bytes to reach the end of its last line.
_MAX_BLOCK_EXTENSION_BYTES = 1 << 16
_MAX_READ_BYTES = 8192


class _ShortReader(io.RawIOBase):
    """Limits gzip's read-ahead, so that the file position tells how much was decompressed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = _MAX_READ_BYTES, /) -> bytes:
        return self._file.read(min(size, _MAX_READ_BYTES))


def read_decompressed_blocks(input_file: InputFile) -> Iterator[bytes]:
    """Yield the content in blocks of about `BLOCK_BYTES`, and update `input_file.progress`."""
    file_size = input_file.path.stat().st_size
    with translate_archive_errors(input_file), ExitStack() as stack:
        file = stack.enter_context(input_file.path.open("rb"))
        stream: IO[bytes] = file
        if file.peek(4).startswith(_GZIP_SIGNATURE):
            stream = cast(IO[bytes], stack.enter_context(gzip.open(_ShortReader(file))))
        elif file.peek(4).startswith((ZIP_SIGNATURE, _EMPTY_ZIP_SIGNATURE)):
            archive = stack.enter_context(zipfile.ZipFile(file))
            stream = stack.enter_context(archive.open(_get_single_member(input_file, archive)))
        decompressed_size = 0
        while block := stream.read(BLOCK_BYTES) + stream.readline(_MAX_BLOCK_EXTENSION_BYTES):
            if not decompressed_size and block.startswith(_UNSUPPORTED_MEMBER_SIGNATURES):
                raise input_file.build_error(
                    "only CSV, TSV and JSON Lines are read from an archive. Unpack it."
                )
            decompressed_size += len(block)
            check_expansion_ratio(input_file, file.tell(), decompressed_size)
            input_file.progress = file.tell() / file_size
            yield block


def check_expansion_ratio(
    input_file: InputFile, compressed_size: int, decompressed_size: int
) -> None:
    """Reject a decompression bomb. Both sizes are in bytes."""
    is_large = decompressed_size >= BLOCK_BYTES
    if is_large and decompressed_size > MAX_EXPANSION_RATIO * compressed_size:
        raise input_file.build_error(
            f"it expands to more than {MAX_EXPANSION_RATIO} times its size, which is the limit for "
            "an archive. If you trust it, unpack it first."
        )


@contextmanager
def translate_archive_errors(input_file: InputFile) -> Iterator[None]:
    """Re-raise the exceptions of `gzip`, `zipfile` and `zlib` as `InputError`."""
    try:
        yield
    except (
        EOFError,
        NotImplementedError,
        gzip.BadGzipFile,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise input_file.build_error("the archive is truncated or damaged.") from error


def _get_single_member(input_file: InputFile, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not Path(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        names = f" ({format_names(member.filename for member in members)})" if members else ""
        raise input_file.build_error(
            f"an archive must hold one file, and it holds {len(members)}{names}."
        )
    (member,) = members
    if member.flag_bits & 1:
        raise input_file.build_error("the archive is encrypted. Unpack it first.")
    check_expansion_ratio(input_file, member.compress_size, member.file_size)
    return member
