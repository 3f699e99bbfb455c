"""Reading several X12 and FHIR files as one table: a directory, a zip archive or a list."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path

from claimsift.errors import InputError
from claimsift.io.chunk import Chunk
from claimsift.io.decompression import (
    ARCHIVE_SUFFIXES,
    BLOCK_BYTES,
    ZIP_SIGNATURE,
    check_expansion_ratio,
    translate_archive_errors,
)
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader
from claimsift.io.formats.claim_lines import ClaimLineReader
from claimsift.io.formats.fhir.reader import FhirReader, build_no_claims_error
from claimsift.io.formats.x12.parser import X12Parser, decode_head
from claimsift.io.formats.x12.reader import X12Reader
from claimsift.io.frame_spool import open_frame_spool
from claimsift.io.input_file import InputFile, ReadOptions
from claimsift.io.reader_registry import create_reader, get_reader_classes
from claimsift.schema.column_names import format_names, get_name_sort_key
lazy from claimsift.io.formats.fhir.linking import FhirLinker
lazy from claimsift.io.formats.x12.linking import link_claims

# Every Office document is a zip archive with this member.
_OFFICE_MEMBER = "[Content_Types].xml"
_TRANSACTION_TYPE = re.compile(r"ST[\W_](83[57])[\W_]")


class ClaimFilesReader(ClaimLineReader):
    """Reads the claim files among `stream.paths`, and in those that are directories or archives."""

    name = "claim files"

    @classmethod
    def matches_header(cls, stream: FileStream) -> bool:
        if len(stream.paths) > 1:
            return True
        path = stream.input_file.path
        if not (path.is_dir() or len(_list_members(path)) > 1):
            return False
        return any(map(find_claim_reader, _open_streams(path, stream.input_file.options)))

    def read_chunks(self) -> Iterator[Chunk]:
        with open_frame_spool() as spool:
            fhir_linker = FhirLinker(self.stream, spool)
            x12_chunks = X12Parser().parse_files(self._iter_x12_streams(fhir_linker))
            is_empty = True
            for chunk in chain(link_claims(x12_chunks, self.stream), fhir_linker.iter_chunks()):
                is_empty = False
                yield chunk
        if is_empty:
            raise build_no_claims_error(self.input_file)

    def _iter_x12_streams(self, fhir_linker: FhirLinker) -> Iterator[FileStream]:
        """Pass each FHIR file to `fhir_linker`, and yield the X12 files."""
        for reader in self._open_readers():
            if isinstance(reader, FhirReader):
                fhir_linker.add_file(reader.stream)
            else:
                yield reader.stream

    def _open_readers(self) -> Iterator[FormatReader]:
        skipped_names = []
        for path in self.stream.paths:
            for stream in _open_streams(path, self.input_file.options):
                stream.input_file.notes = self.input_file.notes
                if reader_class := find_claim_reader(stream):
                    yield reader_class(stream)
                else:
                    skipped_names.append(stream.input_file.path.name)
        if skipped_names:
            self.input_file.add_note(
                f"skipped {len(skipped_names):,} file(s) that are neither X12 nor FHIR: "
                f"{format_names(skipped_names)}."
            )


def open_reader(stream: FileStream) -> FormatReader:
    """Return the reader for a collection of claim files, or else that of the file's format."""
    is_collection = ClaimFilesReader.matches_header(stream)
    return ClaimFilesReader(stream) if is_collection else create_reader(stream)


def find_claim_reader(stream: FileStream) -> type[FormatReader] | None:
    """Return the class that reads the file as claim lines, if there is one."""
    # A member of an archive has no path that a binary format's reader could open.
    if not stream.is_file and stream.signature.startswith(ZIP_SIGNATURE):
        if stream.input_file.path.suffix.lower() == ".zip":
            raise stream.input_file.build_error("it is an archive in an archive. Unpack it first.")
        return None
    try:
        reader_class = type(create_reader(stream))
    except InputError:
        # An unreadable claim file is an error, but a PDF or an empty marker file is skipped.
        suffixes = {suffix.lower() for suffix in stream.input_file.path.suffixes}
        if ".ndjson" in suffixes and not stream.head:
            return None  # A bulk export may have an empty file for a resource type.
        readers = (cls for cls in get_reader_classes() if issubclass(cls, ClaimLineReader))
        is_archive = stream.input_file.path.suffix.lower() in ARCHIVE_SUFFIXES
        if is_archive or any(suffixes.intersection(r.suffixes) for r in readers):
            raise
        return None
    return reader_class if issubclass(reader_class, ClaimLineReader) else None


def open_body(body: bytes, name: str) -> FileStream:
    """Return a stream of content that is in memory. Messages call it `name`."""
    blocks = iter(partial(BytesIO(body).read, BLOCK_BYTES), b"")
    return FileStream(InputFile(Path(name), ReadOptions()), blocks)


def find_transaction_type(path: Path, options: ReadOptions) -> str | None:
    """Return "837" or "835" for an X12 file that starts with such a transaction set."""
    if not path.is_file():
        return None
    stream = FileStream(InputFile(path, options))
    if not isinstance(open_reader(stream), X12Reader):
        return None
    match = _TRANSACTION_TYPE.search(decode_head(stream))
    return match[1] if match else None


def has_claim_files(path: Path, options: ReadOptions) -> bool:
    """Return whether `path` is an X12 or FHIR file, or an archive with one."""
    return any(map(find_claim_reader, _open_streams(path, options)))


def is_fhir_file(path: Path, options: ReadOptions) -> bool:
    stream = FileStream(InputFile(path, options))
    if not path.is_file() or _list_members(path)[1:]:
        return False
    is_binary = any(cls.is_binary and cls.matches_header(stream) for cls in get_reader_classes())
    return not is_binary and FhirReader.matches_header(stream)


def group_related_files(paths: Sequence[Path], options: ReadOptions) -> list[list[Path]]:
    """Return one group for each file, but one for all FHIR files, and one for 837 and 835 files.

    X12 files are grouped only if there are both kinds.
    """
    if len(paths) < 2:
        return [[path] for path in paths]
    types = [find_transaction_type(path, options) for path in paths]
    has_payments = {"837", "835"} <= set(types)
    groups: dict[int | str, list[Path]] = {}
    for index, path in enumerate(paths):
        key = "x12" if has_payments and types[index] else None
        key = key or ("fhir" if is_fhir_file(path, options) else None)
        groups.setdefault(key or index, []).append(path)
    return list(groups.values())


def _open_streams(path: Path, options: ReadOptions) -> Iterator[FileStream]:
    """Yield the files under `path` in name order. Each is readable until the next is yielded."""
    input_file = InputFile(path, options)
    if path.is_dir():
        for child in sorted(path.iterdir(), key=lambda child: get_name_sort_key(child.name)):
            if not (child.name.startswith(".") or (child.is_symlink() and child.is_dir())):
                yield from _open_streams(child, options)
    elif len(members := _list_members(path)) > 1:
        total_size = sum(member.file_size for member in members)
        check_expansion_ratio(input_file, path.stat().st_size, total_size)
        with zipfile.ZipFile(path) as archive:
            for member in members:
                member_file = InputFile(path / member.filename.lstrip("/"), options)
                yield FileStream(member_file, _read_member(archive, member, member_file))
    else:
        yield FileStream(input_file)


def _list_members(path: Path) -> list[zipfile.ZipInfo]:
    """Return the visible files of a zip archive, or none if `path` is another kind of file."""
    stream = FileStream(InputFile(path, ReadOptions()))
    if not (path.is_file() and stream.signature.startswith(ZIP_SIGNATURE)):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            members = [] if _OFFICE_MEMBER in archive.namelist() else archive.infolist()
    except zipfile.BadZipFile, NotImplementedError, UnicodeError:
        return []  # The format's reader reports it.
    members = [m for m in members if not (m.is_dir() or Path(m.filename).name.startswith("."))]
    return sorted(members, key=lambda member: get_name_sort_key(member.filename))


def _read_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, input_file: InputFile
) -> Iterator[bytes]:
    if member.flag_bits & 1:
        raise input_file.build_error("the archive is encrypted. Unpack it first.")
    with translate_archive_errors(input_file), archive.open(member) as file:
        yield from iter(partial(file.read, BLOCK_BYTES), b"")
