"""A file's content, with look-ahead for format detection."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

import polars as pl

from claimsift.io.decompression import read_decompressed_blocks
from claimsift.io.input_file import InputFile
from claimsift.io.text_decoding import decode_blocks

_SIGNATURE_BYTES, _HEAD_BYTES = 16, 4096


class StoredClaims(Protocol):
    """The X12 claim lines in a workspace, which later claims and payments are matched with."""

    def find_hashes(self, hashes: pl.Series) -> pl.Series:
        """Return those of `hashes` that are `Series.hash` of a stored `patient_control_number`."""

    def fetch_lines(self, control_numbers: pl.Series) -> pl.DataFrame:
        """Return every version of the lines with `control_numbers`, oldest first."""


class FileStream:
    """Lets every reader inspect the start of a file, which is decompressed and decoded once.

    `byte_blocks` is the content of an archive's member or a request, which has no file of its own.

    Attributes
    ----------
    paths : sequence of Path
        The file, then any claim files that are read with it as one table.
    stored_claims : StoredClaims or None
        Set before reading if the records are for a workspace.
    """

    def __init__(self, input_file: InputFile, byte_blocks: Iterator[bytes] | None = None) -> None:
        self.input_file = input_file
        self.paths: Sequence[Path] = [input_file.path]
        self.stored_claims: StoredClaims | None = None
        self.is_file = byte_blocks is None
        self._byte_blocks = byte_blocks or read_decompressed_blocks(input_file)
        self._blocks = decode_blocks(input_file, self.read_byte_blocks())
        self._first_block = b""
        self._unread_bytes: bytes | None = None

    @cached_property
    def signature(self) -> bytes:
        """The first 16 bytes of the file as stored, for comparison with magic numbers."""
        if not self.is_file:
            return self.head[:_SIGNATURE_BYTES]
        path = self.input_file.path
        if not path.is_file():
            raise self.input_file.build_error(
                "it is a folder or a pipe, not a file." if path.exists() else "no such file."
            )
        with path.open("rb") as file:
            return file.read(_SIGNATURE_BYTES)

    @cached_property
    def head(self) -> bytes:
        """The first 4 kB of the decompressed content, not decoded."""
        self._unread_bytes = next(self._byte_blocks, b"")
        return self._unread_bytes[:_HEAD_BYTES]

    def peek_bytes(self, size: int) -> bytes:
        """Return up to `size` bytes of the first block, before `read_byte_blocks` consumes it."""
        return self.head and (self._unread_bytes or self.head)[:size]

    def read_byte_blocks(self) -> Iterator[bytes]:
        """Yield the decompressed content, for a format without lines. `peek_text` consumes it."""
        if self.head and self._unread_bytes:
            block, self._unread_bytes = self._unread_bytes, None
            yield block
            del block
        yield from self._byte_blocks

    def peek_text(self) -> bytes:
        """Return the first non-blank block of `read_text_blocks` without consuming it.

        Raises `InputError` if the file is empty or binary.
        """
        if not self._first_block:
            self._first_block = next((block for block in self._blocks if not block.isspace()), b"")
        if not self._first_block:
            raise self.input_file.build_error("it is empty.")
        return self._first_block

    def read_text_blocks(self) -> Iterator[bytes]:
        """Yield the decompressed content as UTF-8 blocks of whole lines. Call it only once."""
        yield self.peek_text()
        self._first_block = b""
        yield from self._blocks
