"""The X12 reader."""

from collections.abc import Iterator

from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.claim_lines import ClaimLineReader
from claimsift.io.formats.x12.parser import X12Parser, has_x12_header
lazy from claimsift.io.formats.x12.linking import link_claims


class X12Reader(ClaimLineReader):
    name = "x12"
    suffixes = (".837", ".837p", ".837i", ".835", ".x12", ".edi", ".era")
    media_types = ("application/edi-x12", "application/x12", "application/x-x12", "text/x12")
    # Claims are linked to those of the workspace, which is not open during a prefetch.
    is_streaming = False

    @classmethod
    def matches_header(cls, stream: FileStream) -> bool:
        # The name counts too, so that a missing header is reported as an X12 error.
        return stream.input_file.path.suffix.lower() in cls.suffixes or has_x12_header(stream)

    def read_chunks(self) -> Iterator[Chunk]:
        return link_claims(X12Parser().parse_files([self.stream]), self.stream)
