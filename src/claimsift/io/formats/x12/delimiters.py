"""Rewriting X12 text with fixed delimiters and one segment on each line."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

ELEMENT_SEPARATOR, COMPONENT_SEPARATOR = "\0", ":"
MAX_SEGMENT_CHARACTERS = 10_000
# Characters that editors and file transfers leave between segments.
PADDING = " \t\r\n\x1a\ufeff"
FILE_START = re.compile(rf"[{PADDING}]*(ISA([\W_])\d\d\2|GS([\W_])H[CP]\3|ST([\W_])83[57]\4)")

# An ISA has 106 characters. The rest allows for line breaks within and after it.
_HEADER_CHARACTERS = 256
_ISA_START = re.compile(r"ISA[\W_]")
# Both patterns capture the three delimiters. A line break is the terminator if no other follows it.
_ISA = re.compile(
    r"ISA([\W_])(?:(?:(?!\1).)*+\1){15}\n*([\W_])[ \n]*?([^\w \n]|_|\n(?=\s*[A-Z]))", re.DOTALL
)
_HEADER_WITHOUT_ISA = re.compile(r"(?:GS|ST)([\W_])(?:\1|[A-Za-z0-9 .-])*+()([\W_])")


class _Delimiters(NamedTuple):
    element: str
    component: str
    terminator: str

    def normalize_text(self, text: str) -> str:
        text = text.replace("\0", "")
        if self.terminator != "\n":
            text = text.replace("\n", "").replace(self.terminator, "\n")
        text = text.replace(self.element, ELEMENT_SEPARATOR)
        return text.replace(self.component, COMPONENT_SEPARATOR) + "\n"


def normalize_delimiters(blocks: Iterable[str]) -> Iterator[str]:
    """Yield runs of whole segments, applying the delimiters of each ISA to its interchange.

    After an invalid header or an overlong segment, that text is yielded and the iteration stops.
    The caller, which counts segments, reports it.
    """
    text, delimiters = "", None
    for block in chain(blocks, [None]):
        text, start = text + (block or "").replace("\r", "\n"), 0
        while start < len(text):
            head = text[start : start + 2 * _HEADER_CHARACTERS].lstrip(PADDING)
            if not head:
                start += 2 * _HEADER_CHARACTERS
                continue
            start = text.index(head[0], start)
            if block is not None and len(text) - start < _HEADER_CHARACTERS:
                break
            if delimiters is None or _ISA_START.match(text, start):
                delimiters = _parse_delimiters(text[start : start + _HEADER_CHARACTERS])
                if delimiters is None:
                    yield f"{head[:3]}\n"
                    return
            stop = _find_run_end(text, start, delimiters.terminator, is_final=block is None)
            if stop <= start:
                break
            yield delimiters.normalize_text(text[start:stop])
            start = stop
        text = text[start:]
        if delimiters and len(text) - text.count("\n") > 2 * MAX_SEGMENT_CHARACTERS:
            yield delimiters.normalize_text(text)
            return


def _parse_delimiters(header: str) -> _Delimiters | None:
    if not (match := _ISA.match(header) or _HEADER_WITHOUT_ISA.match(header)):
        return None
    delimiters = _Delimiters(match[1], match[2] or COMPONENT_SEPARATOR, match[3])
    return delimiters if len(set(delimiters)) == 3 else None


def _find_run_end(text: str, start: int, terminator: str, is_final: bool) -> int:
    """Return the index of the next ISA after `start`, or else the end of the last whole segment."""
    padding = PADDING.replace(terminator, "")
    for match in _ISA_START.finditer(text, start + 1):
        preceding = text[max(start, match.start() - _HEADER_CHARACTERS) : match.start()]
        if preceding.rstrip(padding).endswith(terminator):
            return match.start()
    return len(text) if is_final else text.rfind(terminator, start) + 1
