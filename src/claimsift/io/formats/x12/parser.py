"""Parsing X12 files incrementally, and validating their envelopes and loops."""

import codecs
import json
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.chunk import Chunk, concat_chunks
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.x12.delimiters import (
    ELEMENT_SEPARATOR,
    FILE_START,
    MAX_SEGMENT_CHARACTERS,
    PADDING,
    normalize_delimiters,
)
from claimsift.io.formats.x12.segments import END_OF_FILE, ENVELOPE_TAGS, TAGS, Segments
from claimsift.io.formats.x12.transactions import find_levels, read_835, read_837
from claimsift.io.input_file import InputFile
from claimsift.runtime.parallel import get_thread_count, prefetch_iterator
from claimsift.schema.column_names import quote_text

# Small files are parsed together, up to this size.
RUN_CHARACTERS = 4 << 20
MAX_CLAIM_SEGMENTS = 100_000
# Mapping a run to lines takes up to twice as long as splitting it, so more threads would be idle.
_MAPPING_THREAD_COUNT = 2

_ISA_ELEMENT_COUNT = 16
# A PLB has up to six adjustments, each a reason and then an amount.
_PLB_REASON_POSITIONS = range(3, 15, 2)
_TAG_PATTERN = r"^[A-Z][A-Z0-9]{1,2}$"
_VERSION_PATTERN = r"(?i)^005010(X22[123].*)?$"
_NESTED_TAGS = [("ISA", "IEA"), ("GS", "GE"), ("ST", "SE")]


class _Run(NamedTuple):
    """Consecutive segments, with the indices of the CLM and CLP segments of their whole claims."""

    segments: Segments
    levels: list[np.ndarray]
    claims: np.ndarray
    payments: np.ndarray


def decode_text(stream: FileStream, blocks: Iterable[bytes]) -> Iterator[str]:
    """Only names, which are not output, have non-ASCII characters, so errors are replaced."""
    encoding = stream.input_file.options.encoding or json.detect_encoding(stream.head)
    try:
        yield from codecs.iterdecode(blocks, encoding, "replace")
    except UnicodeError:
        raise stream.input_file.build_error(f"it is not {encoding} text.") from None


def decode_head(stream: FileStream) -> str:
    return "".join(decode_text(stream, [stream.head]))


def has_x12_header(stream: FileStream) -> bool:
    return bool(FILE_START.match(decode_head(stream)))


class X12Parser:
    """Converts files to claim lines. A chunk's line numbers are segment numbers."""

    def __init__(self) -> None:
        self._input_files: list[InputFile] = []
        # Segments are numbered from 1 across all files. These are the numbers of `END_OF_FILE`.
        self._file_ends = [0]
        self._segment_count = 0
        # The segments of the last, incomplete claim, and of the loops that enclose it.
        self._pending = pl.DataFrame()
        self._noted: set[tuple[int, str]] = set()
        # The amounts of the overpayment recoveries of the files that have not ended, by file index.
        self._recoveries = defaultdict[int, list[float]](list)

    def parse_files(self, streams: Iterable[FileStream]) -> Iterator[Chunk]:
        # One thread splits runs and others map them to lines. Errors are raised in run order.
        with ThreadPoolExecutor(min(get_thread_count(), _MAPPING_THREAD_COUNT)) as executor:
            futures = (executor.submit(_read_lines, run) for run in self._split_runs(streams))
            with prefetch_iterator(futures, 1) as prefetched_futures:
                for future in prefetched_futures:
                    yield from future.result()

    def _split_runs(self, streams: Iterable[FileStream]) -> Iterator[_Run]:
        texts: list[str] = []
        size = 0
        for text in self._read_texts(streams):
            texts.append(text)
            if (size := size + len(text)) >= RUN_CHARACTERS:
                yield from self._parse_text("".join(texts))
                texts, size = [], 0
        if texts:
            yield from self._parse_text("".join(texts))

    def _read_texts(self, streams: Iterable[FileStream]) -> Iterator[str]:
        for stream in streams:
            if not has_x12_header(stream):
                raise stream.input_file.build_error(
                    "segment 1 must be the ISA, GS or ST of an X12 837 or 835."
                )
            self._input_files.append(stream.input_file)
            blocks = (
                block[start : start + RUN_CHARACTERS]
                for block in stream.read_byte_blocks()
                for start in range(0, len(block), RUN_CHARACTERS)
            )
            yield from normalize_delimiters(decode_text(stream, blocks))
            yield f"{END_OF_FILE}\n"

    def _parse_text(self, text: str) -> Iterator[_Run]:
        frame = self._split_segments(text)
        if frame.is_empty():
            return
        segments = Segments(pl.concat([self._pending, frame], rechunk=True), self._build_error)
        _check_envelopes(segments)
        kinds = self._read_transaction_kinds(segments)
        is_claim = segments.has_tag("CLM") & (kinds == 837) | segments.has_tag("CLP") & (
            kinds == 835
        )
        _check_loops(segments, kinds, is_claim)
        self._note_recoveries(segments, kinds)
        levels = find_levels(segments)

        # The last claim may continue in the next text.
        open_loop = segments.find_last(*ENVELOPE_TAGS, "SE", "ST", "HL", "CLM", "CLP")[-1]
        is_pending = np.isin(
            segments.loops, [loops[-1] for loops in levels] + _find_open_envelopes(segments)
        )
        is_pending[open_loop:] |= segments.has_tag("HL", "CLM", "CLP", "ST")[open_loop]
        self._pending = segments.frame.filter(is_pending)
        if len(self._pending) > MAX_CLAIM_SEGMENTS:
            segments.raise_error(open_loop, f"its loop has over {MAX_CLAIM_SEGMENTS:,} segments.")
        is_claim[open_loop] = False

        claims = [np.flatnonzero(is_claim & (kinds == kind)) for kind in (837, 835)]
        yield _Run(segments, levels, *claims)

    def _split_segments(self, text: str) -> pl.DataFrame:
        """Return the frame that `Segments` takes, without the segments that are not read."""
        texts = pl.Series([text]).str.split("\n").explode(empty_as_null=False)
        texts = texts.str.strip_chars(PADDING)
        texts = texts.filter(texts != "")
        numbers = self._segment_count + 1 + np.arange(len(texts))
        self._segment_count += len(texts)
        names = texts.str.splitn(ELEMENT_SEPARATOR, 2).struct[0]
        tags = names.cast(TAGS, strict=False)
        is_end = texts == END_OF_FILE
        self._file_ends += numbers[is_end.to_numpy()].tolist()

        for row in (texts.str.len_bytes() > MAX_SEGMENT_CHARACTERS).arg_true():
            problem = f"has no terminator within {MAX_SEGMENT_CHARACTERS:,} bytes."
            raise self._build_error(numbers[row], f"({quote_text(names[row][:3])}) {problem}")
        distinct_names = names.filter(tags.is_null()).unique(maintain_order=True)
        for name in distinct_names.filter(~distinct_names.str.contains(_TAG_PATTERN)):
            problem = f"starts with {quote_text(name)}, which is not a segment identifier."
            raise self._build_error(numbers[names.index_of(name) or 0], problem)
        frame = pl.DataFrame({"number": numbers, "tag": tags, "text": texts})
        return frame.filter(tags.is_not_null())

    def _read_transaction_kinds(self, segments: Segments) -> np.ndarray:
        """Return 837, 835 or 0 for each segment, and check the version of each transaction set."""
        starts = segments.select_tag("ST")
        codes = starts.get_text(1, is_required=True)
        start_kinds = codes.replace_strict({"837": 837, "835": 835}, default=0).to_numpy()
        groups = segments.find_last("GS", "GE", END_OF_FILE)[starts.indices]
        versions = starts.get_text(3).fill_null(segments.find_first(groups, "GS").get_text(8))
        for row in (
            ~versions.str.contains(_VERSION_PATTERN) & pl.Series(start_kinds > 0)
        ).arg_true():
            segments.raise_error(
                starts.indices[row],
                f"version {quote_text(versions[row])} is not supported. The supported versions are "
                "005010X222 (837P), 005010X223 (837I) and 005010X221 (835).",
            )
        for row in np.flatnonzero(start_kinds == 0).tolist():
            problem = (
                f"skipped transaction sets of type {quote_text(codes[row])}, which are not claims."
            )
            self._add_note(segments.numbers[starts.indices[row]], problem)
        self._note_wrong_counts(segments)
        kinds = np.zeros(len(segments.loops) + 1, np.int16)
        kinds[starts.indices] = start_kinds
        return kinds[segments.find_last("ST", *ENVELOPE_TAGS)]

    def _note_wrong_counts(self, segments: Segments) -> None:
        """Published examples and edited files often have a wrong SE01, so it is no error."""
        ends = segments.select_tag("SE")
        numbers = segments.numbers[ends.indices]
        counts = numbers - segments.numbers[segments.find_last("ST")[ends.indices]] + 1
        for number in numbers[ends.get_text(1).cast(pl.Int64, strict=False).to_numpy() != counts]:
            self._add_note(number, "a transaction set does not have the segment count in its SE01.")

    def _note_recoveries(self, segments: Segments, kinds: np.ndarray) -> None:
        """Collect the amounts with the PLB reason code WO, and note those of each ended file."""
        indices = np.flatnonzero(segments.has_tag("PLB") & (kinds == 835))
        adjustments = segments.select_tag("PLB", indices[indices >= len(self._pending)])
        for position in _PLB_REASON_POSITIONS if len(adjustments.indices) else ():
            is_recovery = adjustments.get_components(position, 1)[0].eq_missing("WO").to_numpy()
            recoveries = segments.select_tag("PLB", adjustments.indices[is_recovery])
            amounts = recoveries.parse_number(position + 1, is_required=True)
            for number, amount in zip(segments.numbers[recoveries.indices], amounts, strict=True):
                self._recoveries[self._locate_segment(number)[0]].append(amount)
        for index in sorted(i for i in self._recoveries if i < len(self._file_ends) - 1):
            values = self._recoveries.pop(index)
            self._input_files[index].add_note(
                f"{len(values):,} overpayment recovery adjustment(s) (PLB WO), of "
                f"{math.fsum(values):,.2f} in total, are not subtracted from any claim."
            )

    def _locate_segment(self, number: int) -> tuple[int, int]:
        """Return the index of a segment's file, and its number within that file."""
        index = min(bisect_left(self._file_ends, number), len(self._input_files)) - 1
        return index, number - self._file_ends[index]

    def _build_error(self, number: int, message: str) -> InputError:
        index, number = self._locate_segment(number)
        return self._input_files[index].build_error(f"segment {number} {message}")

    def _add_note(self, number: int, message: str) -> None:
        """Add `message` once for each file."""
        index, number = self._locate_segment(number)
        if (index, message) not in self._noted:
            self._noted.add((index, message))
            self._input_files[index].add_note(f"{message} The first is at segment {number}.")


def _read_lines(run: _Run) -> list[Chunk]:
    """Return one chunk, or none for a run without claims."""
    chunks = []
    if len(run.claims):
        chunks.append(read_837(run.segments, run.claims, run.levels))
    if len(run.payments):
        chunks.append(read_835(run.segments, run.payments))
    if len(chunks) < 2:
        return chunks
    lines, numbers = concat_chunks(chunks)
    order = np.argsort(numbers, kind="stable")
    return [Chunk(lines[order], numbers[order])]


def _find_open_envelopes(segments: Segments) -> list[int]:
    """Return the index of each ISA, GS and ST that the segments do not close."""
    starts = [
        (segments.find_last(tag)[-1], segments.find_last(end)[-1]) for tag, end in _NESTED_TAGS
    ]
    return [start for start, end in starts if start > end]


def _check_envelopes(segments: Segments) -> None:
    headers = segments.select_tag("ISA")
    element_counts = headers.text.str.count_matches(ELEMENT_SEPARATOR, literal=True).to_numpy()
    segments.reject_first(
        headers.indices[element_counts != _ISA_ELEMENT_COUNT],
        f"it must have {_ISA_ELEMENT_COUNT} elements, and end in a component separator and a "
        "segment terminator that differ from the element separator and from each other.",
    )
    open_indices: dict[str, int] = {}
    indices = np.flatnonzero(segments.has_tag(*ENVELOPE_TAGS, "ST", "SE"))
    for index, tag in zip(indices.tolist(), segments.frame["tag"].gather(indices), strict=True):
        # Innermost first: a segment requires the envelopes inside its own to be closed.
        for start_tag, end_tag in reversed(_NESTED_TAGS):
            if tag == end_tag:
                if open_indices.pop(start_tag, None) is None:
                    segments.raise_error(index, f"no {start_tag} precedes it.")
                break
            if start_tag in open_indices and (tag, start_tag) != ("TA1", "ISA"):
                boundary = (
                    "the end of the file, which is truncated"
                    if tag == END_OF_FILE
                    else f"the next {tag}"
                )
                segments.raise_error(
                    open_indices[start_tag], f"no {end_tag} closes it before {boundary}."
                )
            if tag == start_tag:
                open_indices[tag] = index
                break
    is_outside = segments.find_last(*ENVELOPE_TAGS, "SE") >= segments.find_last("ST")
    is_outside[indices] = False
    segments.reject_first(np.flatnonzero(is_outside), "it is not between an ST and its SE.")


def _check_loops(segments: Segments, kinds: np.ndarray, is_claim: np.ndarray) -> None:
    """Reject the claims and services that would otherwise be skipped."""
    is_misplaced = segments.has_tag("CLM", "CLP") & (kinds > 0) & ~is_claim
    segments.reject_first(
        np.flatnonzero(is_misplaced), "it does not belong in this transaction set."
    )
    is_in_claim = is_claim[segments.find_last("CLM", "CLP", "HL", "ST", *ENVELOPE_TAGS)]
    is_line = segments.has_tag("LX") & (kinds == 837) | segments.has_tag("SVC") & (kinds == 835)
    segments.reject_first(np.flatnonzero(is_line & ~is_in_claim), "the line is not within a claim.")
    services = np.flatnonzero(segments.has_tag("SV1", "SV2") & (kinds == 837))
    loops = segments.loops[services]
    is_first = is_line[loops] & (np.diff(loops, prepend=-1) > 0)
    segments.reject_first(services[~is_first], "the service has no LX segment of its own.")
