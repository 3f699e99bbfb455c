"""Parsing a request body in a format whose reader declares media types, such as X12."""

import polars as pl

from claimsift.io.batching import read_validated_chunks
from claimsift.io.claim_files import open_body
from claimsift.io.file_stream import StoredClaims
from claimsift.io.reader_registry import get_readers_by_media_type
from claimsift.server import limits
from claimsift.server.errors import make_limit_error

READERS_BY_MEDIA_TYPE = get_readers_by_media_type()

_UNMATCHED_NOTE = "This payment matches no 837 claim. It is kept as a line of its own."


def read_claims_body(body: bytes, media_type: str, stored_claims: StoredClaims) -> pl.DataFrame:
    stream = open_body(body, "The body")
    stream.stored_claims = stored_claims
    frames, row_count = [], 0
    for frame, _ in read_validated_chunks(READERS_BY_MEDIA_TYPE[media_type](stream)):
        if (row_count := row_count + len(frame)) > limits.MAX_RECORDS:
            raise make_limit_error("records", limits.MAX_RECORDS)
        frames.append(frame)
    return pl.concat(frames, how="diagonal_relaxed")


def list_line_notes(lines: pl.DataFrame) -> dict[int, str]:
    """Return the notes for the sender, by row index."""
    if "source_type" not in lines:
        return {}
    is_unmatched = (lines["source_type"] == "835") & lines["paid_amount"].is_not_null()
    return dict.fromkeys(is_unmatched.arg_true(), _UNMATCHED_NOTE)
