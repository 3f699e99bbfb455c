"""Reading claims in any supported format as one row for each line, without a workspace."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import polars as pl

from claimsift.errors import InputError
from claimsift.io.batching import read_validated_chunks
from claimsift.io.claim_files import ClaimFilesReader, find_claim_reader, open_reader
from claimsift.io.file_stream import FileStream
from claimsift.io.input_file import InputFile, ReadOptions
from claimsift.io.line_slots import convert_wide_chunk
from claimsift.io.write import TableWriter
from claimsift.runtime.python_arguments import check_type, parse_path, rename_options_in_errors

# The writer encodes every frame but the last twice, so a small input should be one frame.
_CHUNKS_PER_WRITE = 4


def read_claims(
    *paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], encoding: str | None = None
) -> pl.DataFrame:
    """Read claims as a table with one row for each line, as `claimsift convert` writes it.

    An 835 adds its payments to the 837 lines among `paths`. What the command prints as a note,
    such as a payment that matches no claim, is a `UserWarning`.

    Parameters
    ----------
    *paths : str, path-like or iterable of them
        X12 or FHIR files, directories or zip archives of them, or tables with line slots.
    encoding : str, optional
        The name of a Python text codec, if it is detected wrongly.

    Returns
    -------
    polars.DataFrame

    Raises
    ------
    InputError
        If a file is malformed. The message names the file, the segment or row, and the cause.
    """
    notes: list[str] = []
    check_type("encoding", encoding, str, "a string")
    files = [
        parse_path("paths", path)
        for item in paths
        for path in (item if isinstance(item, Iterable) and not isinstance(item, str) else [item])
    ]
    with rename_options_in_errors({"--encoding": "encoding"}):
        frames = list(iter_claim_lines(files, ReadOptions(encoding), notes))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return pl.concat(frames, how="diagonal_relaxed")


def convert_files(
    paths: Sequence[Path], output_path: Path, options: ReadOptions
) -> tuple[int, list[str]]:
    """Write the lines of `paths` to `output_path`. Return the row count and notes for the user."""
    if output_path.is_file() and any(
        path.exists() and output_path.samefile(path) for path in paths
    ):
        raise InputError(f"{output_path} is one of the inputs. Write to another file.")
    row_count, notes = 0, list[str]()
    with TableWriter(output_path) as writer:
        for frames in batched(
            iter_claim_lines(paths, options, notes), _CHUNKS_PER_WRITE, strict=False
        ):
            writer.write(frame := pl.concat(frames, how="diagonal_relaxed"))
            row_count += len(frame)
    return row_count, notes


def iter_claim_lines(
    paths: Sequence[Path], options: ReadOptions, notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield the lines of `paths` in chunks, and append messages for the user to `notes`."""
    if not paths:
        raise InputError("`paths` must have at least one file.")
    streams: list[FileStream] = []
    claim_stream = None
    for path in paths:
        stream = FileStream(InputFile(path, options, notes))
        probe = FileStream(InputFile(path, options))
        if len(paths) == 1 or not (
            ClaimFilesReader.matches_header(probe) or find_claim_reader(probe)
        ):
            streams.append(stream)
        elif claim_stream is None:
            streams.append(claim_stream := stream)
        else:
            claim_stream.paths = [*claim_stream.paths, path]
    for stream in streams:
        for chunk in read_validated_chunks(open_reader(stream)):
            yield convert_wide_chunk(chunk).frame
    notes[:] = [note for note in notes if ": read as " not in note]
