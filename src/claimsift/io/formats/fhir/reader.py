"""The FHIR reader."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.claim_lines import ClaimLineReader
from claimsift.io.frame_spool import open_frame_spool
from claimsift.io.input_file import InputFile
lazy from claimsift.io.batching import NoRecordsError
lazy from claimsift.io.formats.fhir.linking import FhirLinker
lazy from claimsift.io.formats.fhir.parser import FhirParser

_SAMPLE_BYTES = 1 << 20
_FHIR_ELEMENT = re.compile(
    r'"resourceType"\s*:\s*"(Claim|ExplanationOfBenefit|Bundle|Patient|Practitioner|Organization)"'
    r'|"(coding"\s*:\s*\[|reference"\s*:\s*"(urn:|[A-Z]\w+/))'
)
# An object without nested values is a resource only if these are all its keys.
_PRIMITIVE_ELEMENTS = {
    *("resourceType", "id", "active", "status", "use", "type", "total", "created", "timestamp"),
    *("name", "gender", "birthDate", "deceasedBoolean", "deceasedDateTime"),
}


class FhirReader(ClaimLineReader):
    name = "fhir"
    suffixes = (".ndjson", ".json")
    media_types = ("application/fhir+json", "application/fhir+ndjson")
    # Claims are linked to those of the workspace, which is not open during a prefetch.
    is_streaming = False

    @classmethod
    def matches_header(cls, stream: FileStream) -> bool:
        encoding = json.detect_encoding(stream.head)
        if not stream.head.decode(encoding, "ignore").lstrip().startswith(("{", "[")):
            return False
        text = stream.peek_bytes(_SAMPLE_BYTES).decode(encoding, "ignore").lstrip()
        if '"resourceType"' not in text or not _FHIR_ELEMENT.search(text):
            return False
        # A table may have a resourceType column, or whole resources in its cells.
        with suppress(ValueError, RecursionError):
            if isinstance(first := json.loads(text.partition("\n")[0]), dict):
                is_nested = any(isinstance(value, dict | list) for value in first.values())
                return "resourceType" in first and (is_nested or set(first) <= _PRIMITIVE_ELEMENTS)
        return True

    def read_chunks(self) -> Iterator[Chunk]:
        with open_frame_spool() as spool:
            linker = FhirLinker(self.stream, spool)
            linker.add_file(self.stream)
            chunks = linker.iter_chunks()
            if (first_chunk := next(chunks, None)) is None:
                raise build_no_claims_error(self.input_file)
            yield first_chunk
            yield from chunks

    def read_members(self) -> pl.DataFrame:
        """Return a row for each Patient, to join with claims. It has no name or address."""
        parser = FhirParser()
        for _ in parser.parse_file(self.stream):
            pass
        members = parser.build_parties().filter(type="Patient")
        if members.is_empty():
            raise self.input_file.build_error("it has no Patient resource to join.")
        members = members.select(pl.col("id").alias("member_id"), "birth_date", "sex")
        return members.unique("member_id", keep="last", maintain_order=True)


def build_no_claims_error(input_file: InputFile) -> Exception:
    return NoRecordsError(
        f"{input_file.path}: it has no claims. Give FHIR Patient resources together with their "
        "Claim or ExplanationOfBenefit resources, or with --join."
    )
