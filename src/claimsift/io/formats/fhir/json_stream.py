"""Splitting NDJSON, Bundles and arrays into resources, without loading a whole file."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from claimsift.io.file_stream import FileStream
from claimsift.io.formats.fhir import workers
from claimsift.io.formats.fhir.mapping import ClaimRows
from claimsift.io.formats.fhir.resources import (
    RESOURCE_CLASSES,
    Claim,
    Party,
    Resource,
    decode_claim,
)
from claimsift.io.input_file import InputFile
from claimsift.runtime.parallel import get_thread_count

MAX_RESOURCE_BYTES = 64 << 20

_TYPE_DECODER = msgspec.json.Decoder(Resource)
_JSON_DECODER = json.JSONDecoder()
_WHITESPACE = re.compile(r"\s*")
# A value that a block's end cuts off fails within this many characters of it, unless in a string.
_MAX_TOKEN_CHARACTERS = 64


class Entry(NamedTuple):
    resource: Claim | Party | ClaimRows  # `ClaimRows` has one claim for each line from this one
    line_number: int
    path: str = "$"  # the resource's JSONPath in the document that contains it
    full_url: str | None = None


def iter_entries(stream: FileStream) -> Iterator[Entry]:
    """Yield the file's resources whose types are in `RESOURCE_CLASSES`."""
    input_file, blocks = stream.input_file, stream.read_byte_blocks()
    if (encoding := input_file.options.encoding or json.detect_encoding(stream.head)) != "utf-8":
        blocks = (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
    first_block = next(blocks, b"")
    first_line = BytesIO(first_block).readline()
    blocks = chain([first_block], blocks)
    del first_block
    if not (first_line.endswith(b"\n") and first_line.rstrip().endswith(b"}")):
        yield from _DocumentParser(input_file, blocks).iter_entries()
        return
    # A worker reads the file itself, so it must need no decompression or transcoding.
    is_plain = stream.is_file and encoding == "utf-8" and stream.head.startswith(stream.signature)
    runs: Iterator[workers.Run] = _iter_lines(input_file, blocks)
    if is_plain and get_thread_count() > 1 and (ranges := workers.split_file(input_file.path)):
        runs = _iter_worker_runs(input_file, ranges)
    line_number = 1
    for run in runs:
        if isinstance(run, ClaimRows):
            yield Entry(run, line_number)
            line_number += len(run.line_counts)
            continue
        if (claim := decode_claim(run)) is not None:
            yield Entry(claim, line_number)
        elif not _is_unused_resource(run):
            yield from _DocumentParser(input_file, [run.rstrip()], line_number).iter_entries()
        line_number += 1


def _iter_worker_runs(
    input_file: InputFile, ranges: list[workers.ByteRange]
) -> Iterator[workers.Run]:
    for count, runs in enumerate(
        workers.map_ranges(input_file.path, ranges, get_thread_count()), 1
    ):
        input_file.progress = count / len(ranges)
        yield from runs


def _is_unused_resource(line: bytes) -> bool:
    try:
        name = _TYPE_DECODER.decode(line).resource_type
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return False
    return name != "Bundle" and name not in RESOURCE_CLASSES


def _iter_lines(input_file: InputFile, blocks: Iterator[bytes]) -> Iterator[bytes]:
    partial_line = b""
    for block in blocks:
        lines, partial_line = BytesIO(partial_line + block), b""
        for line in lines:
            if line.endswith(b"\n"):
                yield line
            else:
                partial_line = line
        if len(partial_line) > MAX_RESOURCE_BYTES:
            raise input_file.build_error(
                f"it has a line of more than {MAX_RESOURCE_BYTES >> 20} MB, the limit."
            )
    yield partial_line


class _DocumentParser:
    """Parses consecutive JSON documents. Arrays and `Bundle.entry` are read element by element."""

    def __init__(
        self, input_file: InputFile, blocks: Iterable[bytes], line_number: int = 1
    ) -> None:
        self._input_file, self._line_number = input_file, line_number
        self._texts = codecs.iterdecode(blocks, "utf-8", "replace")
        self._text, self._offset = "", 0

    def iter_entries(self) -> Iterator[Entry]:
        try:
            while character := self._peek_character():
                if character == "[":
                    for index in self._iter_elements("[", "]"):
                        yield from self._parse_resource(f"$[{index}]")
                else:
                    yield from self._parse_resource("$")
        except RecursionError:
            raise self._build_error("the JSON is nested too deeply.") from None

    def _parse_resource(self, path: str) -> Iterator[Entry]:
        self._peek_character()
        resource: dict[str, Any] = {}
        line_number = self._line_number
        for _ in self._iter_elements("{", "}"):
            if not isinstance(key := self._read_value(), str):
                raise self._build_error("invalid JSON: a property name must be a string.")
            self._expect_character(":")
            if key == "entry" and self._peek_character() == "[":
                for index in self._iter_elements("[", "]"):
                    entry_line_number, entry = self._line_number, self._read_value()
                    yield from self._convert_entry(
                        entry, entry_line_number, f"{path}.entry[{index}]"
                    )
            else:
                resource[key] = self._read_value()
        yield from self._convert_resource(resource, line_number, path)

    def _convert_entry(self, entry: Any, line_number: int, path: str) -> Iterator[Entry]:
        if not isinstance(entry, dict):
            raise self._build_error(f"{path} must be an object.", line_number)
        if (resource := entry.get("resource")) is not None:
            full_url = entry["fullUrl"] if isinstance(entry.get("fullUrl"), str) else None
            yield from self._convert_resource(resource, line_number, f"{path}.resource", full_url)

    def _convert_resource(
        self, resource: Any, line_number: int, path: str, full_url: str | None = None
    ) -> Iterator[Entry]:
        if not (
            isinstance(resource, dict) and isinstance(name := resource.get("resourceType"), str)
        ):
            raise self._build_error(f"{path} has no resourceType.", line_number)
        if name == "Bundle":
            if not isinstance(entries := resource.get("entry") or [], list):
                raise self._build_error(f"{path}.entry must be an array.", line_number)
            for index, entry in enumerate(entries):
                yield from self._convert_entry(entry, line_number, f"{path}.entry[{index}]")
        elif name in RESOURCE_CLASSES:
            try:
                value = _convert_value(resource, RESOURCE_CLASSES[name])
            except (msgspec.ValidationError, UnicodeError) as error:
                cause, _, location = str(error).replace("`", "").partition(" - at $")
                message = f"{path}{location} of this {name} is invalid. {cause}."
                raise self._build_error(message, line_number) from None
            yield Entry(value, line_number, path, full_url)

    def _iter_elements(self, opening: str, closing: str) -> Iterator[int]:
        """Stop at the start of each element of an array or object, for the caller to read it."""
        self._expect_character(opening)
        index = 0
        while self._peek_character() != closing:
            if index:
                self._expect_character(",")
                self._peek_character()
            yield index
            index += 1
        self._offset += 1

    def _read_value(self) -> Any:
        self._peek_character()
        while True:
            try:
                value, end = _JSON_DECODER.raw_decode(self._text, self._offset)
            except json.JSONDecodeError as error:
                is_cut_off = self._is_near_end(error.pos) or error.msg.startswith("Unterminated")
                if is_cut_off and self._read_block():
                    continue
                self._advance_to(error.pos)
                cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                hint = " The file may be truncated." * is_cut_off
                raise self._build_error(f"invalid JSON: {cause}.{hint}") from None
            except ValueError:
                raise self._build_error("invalid JSON: a number has too many digits.") from None
            # A number may continue in the next block.
            if not (self._is_near_end(end) and self._read_block()):
                self._advance_to(end)
                return value

    def _expect_character(self, expected: str) -> None:
        if (character := self._peek_character()) != expected:
            found = repr(character) if character else "the end. The file may be truncated"
            raise self._build_error(f"invalid JSON: expected {expected!r}, found {found}.")
        self._offset += 1

    def _peek_character(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end."""
        while True:
            if whitespace := _WHITESPACE.match(self._text, self._offset):
                self._advance_to(whitespace.end())
            if self._offset < len(self._text) or not self._read_block():
                return self._text[self._offset : self._offset + 1]

    def _is_near_end(self, offset: int) -> bool:
        return len(self._text) - offset < _MAX_TOKEN_CHARACTERS

    def _advance_to(self, offset: int) -> None:
        self._line_number += self._text.count("\n", self._offset, offset)
        self._offset = offset

    def _read_block(self) -> bool:
        if len(self._text) - self._offset > MAX_RESOURCE_BYTES:
            raise self._build_error(
                f"a resource is larger than {MAX_RESOURCE_BYTES >> 20} MB, the limit."
            )
        if text := next(self._texts, ""):
            self._text, self._offset = self._text[self._offset :] + text, 0
        return bool(text)

    def _build_error(self, message: str, line_number: int | None = None) -> Exception:
        return self._input_file.build_error(message, line_number or self._line_number)


def _convert_value(resource: dict[str, Any], cls: type[Claim | Party]) -> Claim | Party:
    # Encoding rejects unpaired surrogates, which a Polars string cannot hold.
    msgspec.json.encode(resource)
    try:
        return msgspec.convert(resource, cls, strict=False)
    except msgspec.ValidationError:
        # FHIR has no nulls, but many serializers write them for absent elements.
        return msgspec.convert(_drop_nulls(resource), cls, strict=False)


def _drop_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _drop_nulls(child) for key, child in value.items() if child is not None}
    return list(map(_drop_nulls, value)) if isinstance(value, list) else value
