"""Finding the input files in a directory tree."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch

from claimsift.backfill.locations import Downloads, Location, get_file_version
from claimsift.backfill.output_directory import is_backfill_output
from claimsift.errors import InputError
from claimsift.io.claim_files import is_fhir_file
from claimsift.io.input_file import ReadOptions
from claimsift.io.reader_registry import get_supported_suffixes
from claimsift.schema.column_names import get_name_sort_key

# Hidden files, Spark's marker files and Microsoft Office's lock files.
_IGNORED_PREFIXES = (".", "_", "~$")


def check_input_directory(directory: Location) -> None:
    if not directory.is_dir():
        problem = "is a file: scan takes files" if directory.exists() else "does not exist"
        raise InputError(f"backfill takes a directory of files, and {directory} {problem}.")


def find_input_files(
    directory: Location, excluded_paths: Sequence[Location]
) -> tuple[list[Location], list[Location]]:
    """Return the files with a supported suffix, in name order, and those without one."""
    root, suffixes = directory.resolve(), get_supported_suffixes()
    paths = list(_walk_directory(root, {path.resolve() for path in excluded_paths} | {root}))
    supported_paths = [path for path in paths if _is_supported(path, suffixes)]
    if not supported_paths:
        raise InputError(f"{directory} has no file whose name ends in {', '.join(suffixes)}.")
    return supported_paths, sorted(set(paths).difference(supported_paths), key=str)


def _is_supported(path: Location, suffixes: tuple[str, ...]) -> bool:
    name = path.name.lower()
    if name.endswith(".ndjson") and path.exists() and not get_file_version(path)[0]:
        return False  # A FHIR bulk export may have an empty file for a resource type.
    if not name.endswith(".json"):
        return name.endswith(suffixes)
    # Most JSON files beside a table are manifests or schemas.
    with Downloads() as downloads:
        return is_fhir_file(downloads.fetch_file(path), ReadOptions())


def _walk_directory(directory: Location, visited: set[Location]) -> Iterator[Location]:
    """Yield each file once, skipping ignored names and the output directories of backfills."""
    entries: list[Location] = list(directory.iterdir())
    for path in sorted(entries, key=lambda path: get_name_sort_key(path.name)):
        if not path.name.startswith(_IGNORED_PREFIXES) and path.resolve() not in visited:
            visited.add(path.resolve())
            if not path.is_dir():
                yield path
            elif not _has_backfill_output(path):
                yield from _walk_directory(path, visited)


def _has_backfill_output(directory: Location) -> bool:
    parts = [path for path in directory.iterdir() if fnmatch(path.name, "part-*.parquet")]
    return any(map(is_backfill_output, parts[:1]))
