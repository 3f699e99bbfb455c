"""Mapping the claims of a large NDJSON file in worker processes, because decoding holds the GIL.

A worker runs this module, which must not import Polars or NumPy: they would triple its start time.
`multiprocessing` is not used, because it would run the caller's main script again.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from itertools import cycle, pairwise
from pathlib import Path
from typing import IO

import msgspec

from claimsift.io.formats.fhir.mapping import REQUEST_USES, ClaimRows
from claimsift.io.formats.fhir.resources import decode_claim

# Below this size, starting the workers takes longer than they save.
MIN_FILE_BYTES = 24 << 20
RANGE_BYTES = 1 << 20
# The parent process cannot build frames faster than this many workers map claims.
MAX_WORKER_COUNT = 4

_LENGTH_BYTES = 4
_PIPE_BYTES = 1 << 20

type ByteRange = tuple[int, int]
# Consecutive lines that are claims, or one line that is anything else.
type Run = ClaimRows | bytes


def split_file(path: Path) -> list[ByteRange]:
    """Return ranges of whole lines, or none if the file is small or a line is too long for one."""
    if (size := path.stat().st_size) < MIN_FILE_BYTES:
        return []
    offsets = [0]
    with path.open("rb") as file:
        while offsets[-1] + RANGE_BYTES < size:
            file.seek(offsets[-1] + RANGE_BYTES)
            if len(file.readline(RANGE_BYTES)) == RANGE_BYTES:
                return []
            offsets.append(file.tell())
    return list(pairwise([*offsets, size]))


def map_ranges(path: Path, ranges: Sequence[ByteRange], worker_count: int) -> Iterator[list[Run]]:
    """Yield the runs of each range, in order. A full pipe suspends its worker, to bound memory."""
    worker_count = min(worker_count, MAX_WORKER_COUNT)
    with ExitStack() as stack:
        pipes = [
            stack.enter_context(_start_worker(path, ranges[index::worker_count]))
            for index in range(worker_count)
        ]
        file = stack.enter_context(path.open("rb"))
        for byte_range, pipe in zip(ranges, cycle(pipes)):
            message = pipe.read(int.from_bytes(pipe.read(_LENGTH_BYTES)))
            try:
                runs = msgspec.msgpack.decode(message, type=list[Run])
            except msgspec.DecodeError:
                # The worker did not start, or was killed.
                runs = _map_range(file, *byte_range)
            yield runs


@contextmanager
def _start_worker(path: Path, ranges: Sequence[ByteRange]) -> Iterator[IO[bytes]]:
    """Provide the worker's output, which is empty if it cannot be started."""
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            pipesize=_PIPE_BYTES,
        )
    except OSError:
        yield BytesIO()
        return
    with process:
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(msgspec.msgpack.encode(ranges))
            yield process.stdout
        finally:
            process.kill()


def _map_range(file: IO[bytes], start: int, stop: int) -> list[Run]:
    runs: list[Run] = []
    rows = None
    file.seek(start)
    for line in BytesIO(file.read(stop - start)):
        if (claim := decode_claim(line)) is None or claim.use in REQUEST_USES:
            runs.append(line)
            rows = None
            continue
        if rows is None:
            runs.append(rows := ClaimRows())
        rows.add_claim(claim, None)
    return runs


def _run_worker(path: Path) -> None:
    with path.open("rb") as file:
        for byte_range in msgspec.msgpack.decode(sys.stdin.buffer.read()):
            message = msgspec.msgpack.encode(_map_range(file, *byte_range))
            sys.stdout.buffer.write(len(message).to_bytes(_LENGTH_BYTES) + message)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _run_worker(Path(sys.argv[1]))
