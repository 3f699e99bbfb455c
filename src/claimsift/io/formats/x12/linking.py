"""Applying `ClaimMatcher` to a whole input. Rows wait on disk, and are matched in buckets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream, StoredClaims
from claimsift.io.formats.claim_lines import CLAIM_LINE_SCHEMA, CONTROL_NUMBER, cast_claim_lines
from claimsift.io.formats.x12.claim_matching import ROW, ClaimMatcher, Line, Version
from claimsift.io.formats.x12.transactions import STARTS_CLAIM
from claimsift.io.frame_spool import open_frame_spool

BUCKET_ROWS = 50_000


def link_claims(chunks: Iterable[Chunk], stream: FileStream) -> Iterator[Chunk]:
    """Yield `chunks` with a unique id for each claim, and payments moved to the lines they pay.

    A payment for a line of `stream.stored_claims` is replaced by that line, updated.
    """
    with open_frame_spool() as spool:
        hashes, claim_hashes, line_numbers = [], [], []
        starts, payment_hashes = [0], []
        for index, (frame, numbers) in enumerate(chunks):
            starts.append(starts[-1] + len(frame))
            spool.add_frame(("input", index), frame.with_row_index(ROW, starts[-2]))
            line_numbers.append(numbers)
            hashes.append(frame[CONTROL_NUMBER].hash().to_numpy())
            if STARTS_CLAIM in frame:
                claim_hashes.append(hashes[-1][frame[STARTS_CLAIM].to_numpy()])
                is_payment = frame[STARTS_CLAIM] & (frame["source_type"] == "835")
                payment_hashes.append(hashes[-1][is_payment.to_numpy()])
        if not hashes:
            return
        shared = _find_shared_hashes(claim_hashes, stream.stored_claims)
        masks = [pl.Series(values).is_in(shared.implode()) for values in hashes]
        bucket_count = -(-sum(int(mask.sum()) for mask in masks) // BUCKET_ROWS)
        for index, mask in enumerate(masks):
            for frame in spool.read_frames(("input", index)) if mask.any() else ():
                frame = frame.with_columns(bucket=hashes[index] % bucket_count).filter(mask)
                for (bucket,), rows in frame.group_by("bucket"):
                    spool.add_frame(("bucket", bucket), rows.drop("bucket"))

        unmatched_count = sum(int(np.isin(h, shared, invert=True).sum()) for h in payment_hashes)
        for bucket in range(bucket_count):
            if frames := list(spool.read_frames(("bucket", bucket))):
                lines, count = _match_bucket(
                    pl.concat(frames, how="diagonal"), stream.stored_claims
                )
                unmatched_count += count
                indices = np.searchsorted(starts, lines[ROW].to_numpy(), side="right") - 1
                for (index,), rows in lines.with_columns(chunk=indices).group_by("chunk"):
                    spool.add_frame(("output", index), rows)
        if unmatched_count:
            stream.input_file.add_note(
                f"{unmatched_count:,} of {sum(map(len, payment_hashes)):,} claim payment(s) match "
                "no 837 claim. They are kept as lines of their own."
            )

        for index, mask in enumerate(masks):
            [frame] = spool.read_frames(("input", index))
            if mask.any():
                frames = [frame.filter(~mask), *spool.read_frames(("output", index))]
                frame = pl.concat(frames, how="diagonal").sort(ROW, maintain_order=True)
            if len(frame):
                numbers = line_numbers[index][frame[ROW].to_numpy() - starts[index]]
                yield Chunk(cast_claim_lines(frame), numbers)


def _find_shared_hashes(claim_hashes: list[np.ndarray], stored: StoredClaims | None) -> pl.Series:
    """Return the hashes of the control numbers that are stored, or that several claims have."""
    hashes = pl.Series(np.concatenate([np.zeros(0, np.uint64), *claim_hashes]))
    is_shared = hashes.is_duplicated()
    if stored is not None and len(hashes):
        is_shared |= hashes.is_in(stored.find_hashes(hashes).implode())
    return hashes.filter(is_shared).unique()


def _match_bucket(frame: pl.DataFrame, stored: StoredClaims | None) -> tuple[pl.DataFrame, int]:
    """Return the output lines with their `ROW`, and the count of payments without an 837."""
    versions: dict[str, list[Version]] = defaultdict(list)
    for line in frame.iter_rows(named=True):
        if line[STARTS_CLAIM]:
            versions[line[CONTROL_NUMBER]].append([])
        versions[line[CONTROL_NUMBER]][-1].append(line)
    stored_lines: dict[str, list[Line]] = defaultdict(list)
    if stored is not None:
        for line in stored.fetch_lines(frame[CONTROL_NUMBER].unique()).iter_rows(named=True):
            stored_lines[line[CONTROL_NUMBER]].append(line)
    lines, unmatched_count = [], 0
    for control_number, claim_versions in versions.items():
        matcher = ClaimMatcher(stored_lines[control_number], merges_unmatched=stored is not None)
        lines += matcher.match_versions(claim_versions)
        unmatched_count += matcher.unmatched_count
    return pl.from_dicts(lines, {ROW: pl.UInt32, **CLAIM_LINE_SCHEMA}), unmatched_count
