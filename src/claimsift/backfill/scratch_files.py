"""The compressed checkpoints in a run's scratch directory.

Every write is atomic, so a task is complete once its last file exists, and can safely run twice.
"""

import hashlib
import io
import json
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from claimsift.backfill.locations import Downloads, Location, open_upload_path, write_atomically
from claimsift.serialization import model_file
from claimsift.serialization.state import State
from claimsift.store.arrow_codec import encode_frame

_READ_SIZE = 1 << 22
_TILE_ROWS = 2048
# The row count and the compressed size of a block of rows.
_BLOCK_HEADER = struct.Struct("<QQ")


def compute_fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:24]


def compress_bytes(data: bytes | memoryview) -> bytes:
    """Return a Zstandard frame. Concatenated frames decompress to the concatenated data."""
    return pa.Codec("zstd", 1).compress(data, asbytes=True)


def decompress_bytes(blocks: Iterable[bytes]) -> bytearray:
    data = bytearray()
    with pa.input_stream(pa.py_buffer(b"".join(blocks)), "zstd") as stream:
        while chunk := stream.read_buffer(_READ_SIZE):
            data += chunk
    return data


def encode_rows(rows: np.ndarray) -> bytes:
    """Return a block of `rows`, whose item size must be a multiple of 8 bytes.

    The block has two sizes and then the 8-byte words by column, which compress better than by row.
    """
    words = np.ascontiguousarray(rows).reshape(-1).view(np.uint64).reshape(-1, rows.itemsize // 8)
    columns = np.empty(words.shape[::-1], np.uint64)
    _transpose_words(words, columns)
    data = compress_bytes(columns.reshape(-1).view(np.uint8).data)
    return _BLOCK_HEADER.pack(len(words), len(data)) + data


def decode_rows(blocks: Iterable[bytes], dtype: np.dtype | type) -> np.ndarray:
    """Return the rows of `blocks`. An element may be several blocks, concatenated."""
    frames = []
    for block in blocks:
        data = memoryview(block)
        while data:
            row_count, size = _BLOCK_HEADER.unpack_from(data)
            data = data[_BLOCK_HEADER.size :]
            frames.append((row_count, data[:size]))
            data = data[size:]
    width = np.dtype(dtype).itemsize // 8
    words, start = np.empty((sum(row_count for row_count, _ in frames), width), np.uint64), 0
    for row_count, frame in frames:
        columns = np.frombuffer(pa.decompress(frame, row_count * width * 8, "zstd"), np.uint64)
        _transpose_words(columns.reshape(width, row_count), words[start : start + row_count])
        start += row_count
    return words.reshape(-1).view(dtype)


def _transpose_words(source: np.ndarray, target: np.ndarray) -> None:
    """Copy in tiles along the longer axis, so that both arrays stay in the cache."""
    if source.shape[0] < source.shape[1]:
        source, target = source.T, target.T
    for start in range(0, len(source), _TILE_ROWS):
        target[:, start : start + _TILE_ROWS] = source[start : start + _TILE_ROWS].T


def save_rows(path: Location, rows: np.ndarray) -> None:
    write_atomically(path, encode_rows(rows))


def load_rows(path: Location, dtype: np.dtype | type) -> np.ndarray:
    return decode_rows([path.read_bytes()], dtype)


def save_json(path: Location, state: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(state).encode())


def load_json(path: Location) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def save_frame(path: Location, frame: pl.DataFrame) -> None:
    write_atomically(path, encode_frame(frame))


def load_frame(path: Location, columns: list[str] | None = None) -> pl.DataFrame:
    return pl.read_ipc_stream(io.BytesIO(path.read_bytes()), columns=columns)


def save_model(path: Location, state: State) -> None:
    with open_upload_path(path) as local_path:
        model_file.save(local_path, "backfill", state)


def load_model(path: Location) -> State:
    with Downloads() as downloads:
        return model_file.load(downloads.fetch_file(path), "backfill")
