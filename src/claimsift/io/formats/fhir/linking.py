"""Resolving references across a whole FHIR input, whose rows wait in a spool until its end."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.claim_lines import build_claim_lines, cast_claim_lines
from claimsift.io.formats.fhir.parser import FhirParser
from claimsift.io.frame_spool import FrameSpool

# The id of the Claim: its own, or the one that an ExplanationOfBenefit refers to.
_CLAIM_KEY = "patient_control_number"
_IS_EXPLANATION = pl.col("source_type") == "ExplanationOfBenefit"
# The forms are `Type/id`, perhaps with a base URL and a version, `urn:uuid:id` and `...|value`.
_ID_PREFIX = r"^[^|]*\||^[^|]*\?identifier=|^urn:(uuid|oid):|^[^|]*/"
_VERSION = r"/_history/[^/|]*$"
_ABSOLUTE_URL = r"^https?://[^|]*/([A-Z]\w+/[^/]+)$"


class FhirLinker:
    """Reads FHIR files as one table. `stream` has the notes and the workspace's claims."""

    def __init__(self, stream: FileStream, spool: FrameSpool) -> None:
        self._stream, self._spool, self._parser = stream, spool, FhirParser()
        self._line_numbers: list[np.ndarray] = []
        # The hashes that link each ExplanationOfBenefit to its Claim.
        self._links: list[pl.DataFrame] = []
        self._empty_frames: list[pl.DataFrame] = []

    def add_file(self, stream: FileStream) -> None:
        for chunk in self._parser.parse_file(stream):
            self._add_chunk(chunk)

    def iter_chunks(self) -> Iterator[Chunk]:
        """Yield the claim lines, without each Claim that an ExplanationOfBenefit adjudicates."""
        if self._parser.has_lines:
            self._add_chunk(self._parser.flush_lines())
        if not self._links:
            return
        parties, links = self._parser.build_parties(), pl.concat(self._links)
        for note in self._parser.list_notes():
            self._stream.input_file.add_note(note)
        first_links = links.drop_nulls("claim").unique("claim", keep="first")
        adjudicated_count = 0
        for index, line_numbers in enumerate(self._line_numbers):
            [frame] = self._spool.read_frames(("fhir", index))
            # The spool omits empty columns.
            frame = pl.concat([self._empty_frames[index], frame], how="diagonal", rechunk=True)
            frame = _resolve_parties(frame.with_columns(line_number=line_numbers), parties)
            if not frame.select(_IS_EXPLANATION.all()).item():
                is_adjudicated = ~_IS_EXPLANATION & (
                    _hash_ids(_CLAIM_KEY).is_in(first_links["claim"].implode())
                    | pl.col("identifier_hash").is_in(links["identifier_hash"].implode())
                ).fill_null(False)
                adjudicated_count += frame.filter(is_adjudicated)["resource_id"].n_unique()
                frame = frame.filter(~is_adjudicated)
            stored = self._fetch_explanations(frame)
            frame = _restore_explanations(_assign_ids(frame, first_links, stored), stored)
            if len(frame):
                yield Chunk(build_claim_lines(frame), frame["line_number"].to_numpy())
        if adjudicated_count:
            self._stream.input_file.add_note(
                f"{adjudicated_count:,} Claim(s) are also given as an ExplanationOfBenefit, which "
                "is read in their place."
            )

    def _add_chunk(self, chunk: Chunk) -> None:
        reference = pl.col("claim_reference")
        frame = chunk.frame.with_columns(
            _extract_ids(pl.col("resource_id", "original_claim_id")),
            claim_reference=_extract_ids(pl.when(~reference.str.starts_with("#")).then(reference)),
            identifier_hash=pl.concat_str(
                pl.coalesce("claim_identifier", "identifier"), "member_id", separator="|"
            ),
        ).with_columns(
            pl.when(_IS_EXPLANATION).then(reference).otherwise("resource_id").alias(_CLAIM_KEY),
            _hash_ids("identifier_hash"),
        )
        links = frame.filter(_IS_EXPLANATION).select(
            "identifier_hash", claim=_hash_ids(_CLAIM_KEY), explanation=_hash_ids("resource_id")
        )
        self._links.append(links.unique(maintain_order=True))
        self._spool.add_frame(("fhir", len(self._line_numbers)), frame)
        self._empty_frames.append(frame.clear())
        self._line_numbers.append(chunk.line_numbers)

    def _fetch_explanations(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the current stored lines that have taken the id of a Claim named in `frame`."""
        keys, stored_claims = frame[_CLAIM_KEY].drop_nulls().unique(), self._stream.stored_claims
        lines = pl.DataFrame()
        if stored_claims is not None and len(keys):
            lines = stored_claims.fetch_lines(keys)
        return (
            cast_claim_lines(lines)
            .unique(["claim_id", "claim_line_number"], keep="last", maintain_order=True)
            .filter(_IS_EXPLANATION, pl.col("claim_id") == pl.col(_CLAIM_KEY))
        )


def _assign_ids(
    frame: pl.DataFrame, first_links: pl.DataFrame, stored: pl.DataFrame
) -> pl.DataFrame:
    """Give the first ExplanationOfBenefit of a Claim that Claim's id, so that it supersedes it."""
    key, resource_id = pl.col(_CLAIM_KEY), pl.col("resource_id")
    stored_links = stored.select(
        claim=_hash_ids(_CLAIM_KEY), explanation=_hash_ids("payer_claim_id")
    )
    hashes = frame[_CLAIM_KEY].hash().implode()
    links = pl.concat(
        [
            stored_links,
            first_links.filter(pl.col("claim").is_in(hashes)).select(stored_links.columns),
        ]
    ).unique("claim", keep="first")
    first = _hash_ids(_CLAIM_KEY).replace_strict(
        links["claim"], links["explanation"], default=None, return_dtype=pl.UInt64
    )
    has_claim = _IS_EXPLANATION & key.is_not_null()
    return frame.with_columns(
        claim_id=pl.when(~has_claim)
        .then(resource_id)
        .when(first == resource_id.hash())
        .then(key)
        .otherwise(key + "/" + resource_id),
        payer_claim_id=pl.when(has_claim).then(resource_id).otherwise("identifier"),
    )


def _restore_explanations(frame: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Replace each Claim with its stored ExplanationOfBenefit, so that no payment is lost."""
    is_late = ~_IS_EXPLANATION & pl.col("claim_id").is_in(stored["claim_id"].implode())
    if stored.is_empty() or (late := frame.filter(is_late)).is_empty():
        return frame
    restored = stored.join(late.select("claim_id", "line_number").unique("claim_id"), "claim_id")
    return pl.concat([frame.filter(~is_late), restored], how="diagonal_relaxed")


def _resolve_parties(frame: pl.DataFrame, parties: pl.DataFrame) -> pl.DataFrame:
    """Replace references with ids or NPIs, and add each member's birth date and sex."""
    for name in ("member_id", "billing_npi", "rendering_npi"):
        references = frame.select(pl.col(name).drop_nulls().unique())
        literal = pl.col(name).str.replace(_VERSION, "")
        is_party = (pl.col("type") == "Patient") == (name == "member_id")
        # A resource is known by its full URL, and by its type and id.
        keys = references.select(name, key=literal).vstack(
            references.select(name, key=literal.str.replace(_ABSOLUTE_URL, "$1"))
        )
        found = keys.join(parties.filter(is_party), "key", maintain_order="left")
        found = references.join(found.unique(name, keep="first"), name, how="left")
        resolved = frame.select(name).join(
            found.with_columns(id=pl.coalesce("id", _extract_ids(pl.col(name)))),
            name,
            how="left",
            maintain_order="left",
        )
        frame = frame.with_columns(resolved["id"].alias(name))
        if name == "member_id":
            frame = frame.with_columns(
                frame[column].fill_null(resolved[column]) for column in ("birth_date", "sex")
            )
    return frame.with_columns(pl.col("sex").replace("other", "unknown"))


def _extract_ids(references: pl.Expr) -> pl.Expr:
    return references.str.replace(_VERSION, "").str.replace(_ID_PREFIX, "")


def _hash_ids(name: str) -> pl.Expr:
    return pl.when(pl.col(name).is_not_null()).then(pl.col(name).hash())
