"""Converting a file's bytes to UTF-8 with LF line endings."""

import codecs
import re
from collections.abc import Iterator

import numpy as np
lazy from charset_normalizer import from_bytes

from claimsift.errors import InputError
from claimsift.io.input_file import InputFile

MAX_LINE_BYTES = 16 << 20

# The codecs that can be detected, with their names in messages.
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "cp1252", "gb18030": "GBK (GB18030)"}
_CONTROL_CHARACTER = re.compile(rb"[\x01-\x08\x0e-\x19\x1c-\x1f]")
_SAMPLE_BYTES = 1 << 16


def decode_blocks(input_file: InputFile, raw_blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield UTF-8 blocks of whole lines without NUL bytes. Only the last may lack a final LF."""
    partial_line = b""
    for block in _transcode_to_utf8(input_file, raw_blocks):
        block = partial_line + block
        if b"\r" in block:
            # A trailing CR may be the first byte of a CRLF.
            body, trailing_cr = (block[:-1], b"\r") if block.endswith(b"\r") else (block, b"")
            block = body.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + trailing_cr
        block = block.replace(b"\0", b"")
        end = block.rfind(b"\n") + 1
        partial_line = block[end:]
        # Only a block's first line can have begun in an earlier block.
        if max(len(partial_line), block.find(b"\n")) >= MAX_LINE_BYTES:
            raise input_file.build_error(
                f"it has a line of more than {MAX_LINE_BYTES >> 20} MB, the limit."
            )
        if end:
            yield block[:end]
    if partial_line:
        yield partial_line.replace(b"\r", b"\n")


def _transcode_to_utf8(input_file: InputFile, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """ASCII needs no transcoding, so detection is deferred until the first non-ASCII byte."""
    encoding, decoder = input_file.options.encoding, None
    try:
        for index, block in enumerate(blocks):
            if decoder is None and (encoding or not block.isascii()):
                encoding = encoding or _detect_encoding(input_file, block)
                decoder = codecs.getincrementaldecoder(encoding)()
            if decoder is not None:
                block = decoder.decode(block).encode()
            if index == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
                if _is_binary(block[:_SAMPLE_BYTES]):
                    raise _build_binary_file_error(input_file)
            yield block
        if decoder is not None:
            decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise input_file.build_error(
            f"it is not {encoding} throughout: it is truncated, or --encoding must name another."
        ) from error
    input_file.add_note(f"read as {_ENCODINGS.get(encoding or 'utf_8', encoding)}.")


def _is_binary(sample: bytes) -> bool:
    control_count = len(_CONTROL_CHARACTER.findall(sample)) + sample.count(0) / 10
    return control_count > max(2, len(sample) / 50)


def _detect_encoding(input_file: InputFile, block: bytes) -> str:
    # Sample whole lines, starting at the first line with a non-ASCII byte.
    start = block.rfind(b"\n", 0, np.argmax(np.frombuffer(block, np.uint8) > 127)) + 1
    end = block.rfind(b"\n", start, start + _SAMPLE_BYTES)
    end = end - block.startswith(codecs.BOM_UTF16_BE) if end > 0 else len(block)
    # Tables are noisier than prose, so the noise threshold is disabled.
    matches = from_bytes(block[start:end], cp_isolation=list(_ENCODINGS), threshold=np.inf)
    if not matches:
        raise _build_binary_file_error(input_file)
    # Text in another encoding is almost never valid UTF-8 by chance.
    return min(matches, key=lambda match: match.encoding != "utf_8").encoding


def _build_binary_file_error(input_file: InputFile) -> InputError:
    return input_file.build_error(
        "it is binary, not a table. claimsift reads CSV, TSV and JSON Lines (also as .gz or .zip), "
        "Parquet and xlsx. If it is text in an unusual encoding, name that with --encoding."
    )
