"""The tables in a zip archive. CMS ships each as both text and a workbook, with a read-me."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from claimsift.io.decompression import check_expansion_ratio, translate_archive_errors
from claimsift.io.input_file import InputFile

# In order of preference, for members with the same stem.
_SUFFIXES = (".txt", ".csv", ".tsv", ".xlsx", ".zip")
_OTHER_MEMBER = re.compile(r"^\.|read_?me|licen[cs]e|copyright|record_?layout", re.IGNORECASE)
_MAX_DEPTH = 2


@dataclass
class NamedFile(InputFile):
    """A file that messages call by `names`: that of each enclosing archive, then its own."""

    names: tuple[str, ...] = ()

    def format_location(self, line_number: int | None = None) -> str:
        location = ", ".join(self.names)
        return location if line_number is None else f"{location}, row {line_number}"


def iter_table_files(file: NamedFile) -> Iterator[NamedFile]:
    """Yield each table of an archive as a temporary file, or else `file`. They share its notes."""
    if len(file.names) > _MAX_DEPTH or not zipfile.is_zipfile(file.path):
        yield file
        return
    with translate_archive_errors(file), zipfile.ZipFile(file.path) as archive:
        if any(name.startswith("xl/workbook.") for name in archive.namelist()):
            yield file
            return
        members = _select_members(file, archive)
        expanded_size = sum(member.file_size for member in members)
        check_expansion_ratio(file, file.path.stat().st_size, expanded_size)
        with tempfile.TemporaryDirectory(prefix="claimsift-") as directory:
            for member in members:
                path, names = Path(directory, "member"), (*file.names, member.filename)
                with archive.open(member) as source, path.open("wb") as target:
                    shutil.copyfileobj(source, target)
                yield from iter_table_files(NamedFile(path, file.options, file.notes, names=names))


def _select_members(file: NamedFile, archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    members: dict[str, zipfile.ZipInfo] = {}
    for suffix in _SUFFIXES:
        for member in archive.infolist():
            path = PurePosixPath(member.filename.lower())
            if path.suffix == suffix and not _OTHER_MEMBER.search(path.name):
                members.setdefault(str(path.with_suffix("")), member)
    if not members:
        raise file.build_error(f"the archive holds no {', '.join(_SUFFIXES[:-1])} file.")
    if any(member.flag_bits & 1 for member in members.values()):
        raise file.build_error("the archive is encrypted. Unpack it first.")
    return [member for _, member in sorted(members.items())]
