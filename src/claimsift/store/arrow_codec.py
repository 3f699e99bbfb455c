"""Frame serialization as zstd-compressed Arrow IPC streams, which any Arrow library reads."""

import io

import polars as pl

from claimsift.schema.column_names import escape_names
from claimsift.store.database import StoreError


def encode_frame(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.rechunk().write_ipc_stream(buffer, compression="zstd")
    return buffer.getvalue()


def decode_frame(data: bytes, columns: list[str] | None = None) -> pl.DataFrame:
    """Decode `columns`, or all columns if the frame lacks one of them."""
    try:
        frame = pl.read_ipc_stream(io.BytesIO(data), columns=columns)
    except pl.exceptions.ColumnNotFoundError:
        return decode_frame(data)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise StoreError(
            "Stored records are damaged. Restore the workspace from a copy."
        ) from error
    # Version 0.2.0 stored the names of posted fields unescaped.
    frame.columns = escape_names(frame.columns)
    return frame


def compact_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a copy without the unreferenced strings that a sliced frame's buffers retain."""
    return decode_frame(
        frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
    )


def concat_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames`, whose columns and types may differ between input files."""
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal_relaxed")
