"""The registry of input formats, and detection of a file's format."""

from pkgutil import resolve_name

from claimsift.io.decompression import ARCHIVE_SUFFIXES
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.base import FormatReader

# From general to specific: where several readers match a file, the last one reads it.
READER_CLASS_PATHS = (
    "claimsift.io.formats.csv:CsvReader",
    "claimsift.io.formats.parquet:ParquetReader",
    "claimsift.io.formats.jsonl:JsonLinesReader",
    "claimsift.io.formats.excel:ExcelReader",
    # Keep these last: they must see the bytes before `peek_text` requires them to be lines of text.
    "claimsift.io.formats.fhir.reader:FhirReader",
    "claimsift.io.formats.x12.reader:X12Reader",
)


def get_reader_classes() -> list[type[FormatReader]]:
    return [resolve_name(class_path) for class_path in READER_CLASS_PATHS]


def get_supported_suffixes() -> tuple[str, ...]:
    """Return the lowercase file name suffixes of all formats, then those of archives."""
    suffixes = [suffix for reader in get_reader_classes() for suffix in reader.suffixes]
    return tuple(dict.fromkeys([*suffixes, *ARCHIVE_SUFFIXES]))


def get_readers_by_media_type() -> dict[str, type[FormatReader]]:
    return {name: reader for reader in get_reader_classes() for name in reader.media_types}


def create_reader(stream: FileStream) -> FormatReader:
    """Select the reader from the file's content, because suffixes are often wrong."""
    return next(reader for reader in _sort_readers() if reader.matches_header(stream))(stream)


def can_stream_file(stream: FileStream) -> bool:
    """Return whether the file is read incrementally, without decoding it as text."""
    readers = (reader for reader in _sort_readers() if reader.is_binary or not reader.is_streaming)
    return next((reader.is_streaming for reader in readers if reader.matches_header(stream)), True)


def _sort_readers() -> list[type[FormatReader]]:
    # Binary formats go first: the text readers raise an error on a file that cannot be decoded.
    return sorted(get_reader_classes(), key=lambda reader: reader.is_binary)[::-1]
