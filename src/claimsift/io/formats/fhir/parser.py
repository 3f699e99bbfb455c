"""Building frames of claim lines, and of the parties that they refer to, from FHIR files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.io.formats.claim_lines import DIAGNOSIS_COLUMNS, MODIFIER_COLUMNS
from claimsift.io.formats.fhir.amounts import allocate_totals
from claimsift.io.formats.fhir.json_stream import iter_entries
from claimsift.io.formats.fhir.mapping import (
    CODE_SEPARATOR,
    HEADER_SCHEMA,
    IDENTIFIER_PREFIX,
    LINE_SCHEMA,
    REQUEST_USES,
    ClaimRows,
    find_npi,
    get_identifiers,
)
from claimsift.io.formats.fhir.resources import Party
from claimsift.io.input_file import InputFile
from claimsift.schema.column_names import quote_text

CHUNK_ROWS = 20_000

_PARTY_SCHEMA = dict.fromkeys(("key", "type", "id", "birth_date", "sex"), pl.String)
_DATE_PATHS = {
    "birth_date": ".contained[*].birthDate",
    "claim_start_date": ".billablePeriod.start",
    "claim_end_date": ".billablePeriod.end",
    "paid_date": ".payment.date",
    "claim_line_start_date": ".item[*].serviced[x]",
    "claim_line_end_date": ".item[*].servicedPeriod.end",
}
_NOTES = {
    "request": "skipped {:,} preauthorization(s) or predetermination(s), which are not claims.",
    "partial date": "{:,} date(s) have only a year or a month; they count as missing.",
    "total": "{:,} claim(s) have a paid total that is not the sum of their lines. The lines count.",
}

type Location = tuple[InputFile, int, str]


class FhirParser:
    """Parses any number of files. Its rows have unresolved references: see `FhirLinker`."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._rows = ClaimRows()
        self._locations: list[Location] = []
        self._party_cells: list[str | None] = []
        self._party_locations: list[Location] = []
        self._party_frames: list[pl.DataFrame] = []

    @property
    def has_lines(self) -> bool:
        return bool(self._locations)

    def parse_file(self, stream: FileStream) -> Iterator[Chunk]:
        """Yield each chunk that the file fills. `flush_lines` returns the rest."""
        input_file = stream.input_file
        for resource, line_number, path, full_url in iter_entries(stream):
            if isinstance(resource, Party):
                self._add_party(resource, full_url, (input_file, line_number, path))
            elif isinstance(resource, ClaimRows):
                self._rows.add_rows(resource)
                numbers = range(line_number, line_number + len(resource.line_counts))
                self._locations += [(input_file, number, path) for number in numbers]
            elif resource.use in REQUEST_USES:
                self._counts["request"] += 1
            else:
                self._rows.add_claim(resource, full_url)
                self._locations.append((input_file, line_number, path))
            if len(self._rows.line_cells) >= CHUNK_ROWS * len(LINE_SCHEMA):
                yield self.flush_lines()

    def flush_lines(self) -> Chunk:
        headers = _build_frame(self._rows.header_cells, HEADER_SCHEMA)
        indices = np.arange(len(headers), dtype=np.uint32).repeat(self._rows.line_counts)
        lines = _build_frame(self._rows.line_cells, LINE_SCHEMA).with_columns(claim_index=indices)
        locations, self._locations, self._rows = self._locations, [], ClaimRows()
        for index in headers["resource_id"].is_null().arg_true():
            raise _build_error(locations[index], " has neither an id nor an identifier.")
        headers = self._parse_dates(headers, locations, range(len(headers)), _DATE_PATHS)
        headers = headers.with_columns(_to_date(pl.col("created")))
        headers = _split_codes(headers, "diagnoses", DIAGNOSIS_COLUMNS)
        lines = self._parse_dates(lines, locations, indices, _DATE_PATHS)
        lines = _split_codes(lines, "modifiers", MODIFIER_COLUMNS).hstack(headers[indices])
        lines, mismatch_count = allocate_totals(lines)
        self._counts["total"] += mismatch_count
        start, end = pl.col("claim_line_start_date"), pl.col("claim_line_end_date")
        if lines["claim_start_date"].has_nulls() or lines["claim_end_date"].has_nulls():
            lines = lines.with_columns(
                pl.coalesce("claim_start_date", start.min().over("claim_index"), "created"),
                pl.coalesce("claim_end_date", end.fill_null(start).max().over("claim_index")),
            )
        line_numbers = np.array([location[1] for location in locations], np.int64)
        return Chunk(
            lines.drop("row", "claim_index", "created", "^total_.*$"), line_numbers[indices]
        )

    def build_parties(self) -> pl.DataFrame:
        """Return a row for each `key` by which a reference may name a party. The last one wins."""
        self._flush_parties()
        return pl.concat(self._party_frames).unique("key", keep="last", maintain_order=True)

    def list_notes(self) -> list[str]:
        return [_NOTES[name].format(count) for name, count in self._counts.items() if count]

    def _add_party(self, party: Party, full_url: str | None, location: Location) -> None:
        keys = [full_url, party.id and f"{party.resource_type}/{party.id}"]
        if party.resource_type == "Patient":
            values = [identifier.value for identifier in get_identifiers(party) if identifier.value]
            keys += [IDENTIFIER_PREFIX + value for value in values]
            party_id = party.id or (full_url and full_url.removeprefix("urn:uuid:"))
            party_id = party_id or next(iter(values), None)
        else:
            party_id = find_npi(party) or party.id
        for key in filter(None, [*keys, party.id and f"urn:uuid:{party.id}"]):
            self._party_cells += key, party.resource_type, party_id, party.birth_date, party.gender
            self._party_locations.append(location)
        if len(self._party_locations) >= CHUNK_ROWS:
            self._flush_parties()

    def _flush_parties(self) -> None:
        frame, locations = _build_frame(self._party_cells, _PARTY_SCHEMA), self._party_locations
        self._party_cells, self._party_locations = [], []
        self._party_frames.append(
            self._parse_dates(frame, locations, range(len(frame)), {"birth_date": ".birthDate"})
        )

    def _parse_dates(
        self,
        frame: pl.DataFrame,
        locations: list[Location],
        indices: Sequence[int] | np.ndarray,
        paths: Mapping[str, str],
    ) -> pl.DataFrame:
        """Parse the columns in `paths`. `indices` has each row's index in `locations`."""
        names = [name for name in paths if name in frame]
        parsed = frame.with_columns(_to_date(pl.col(names)))
        for name in names:
            if parsed[name].null_count() == frame[name].null_count():
                continue
            is_unparsed = parsed[name].is_null() & frame[name].is_not_null()
            is_partial = frame[name].str.contains(r"^\d{4}(-\d\d)?$")
            for row in (is_unparsed & ~is_partial & (frame[name] != "")).arg_true():
                message = f"{paths[name]} is {quote_text(frame[name][row])}, not a FHIR date."
                raise _build_error(locations[indices[row]], message)
            rows = is_partial.arg_true()
            self._counts["partial date"] += len({locations[indices[row]][1:] for row in rows})
        return parsed


def _build_frame(cells: list[Any], schema: Mapping[str, Any]) -> pl.DataFrame:
    """`cells` is in row-major order."""
    return pl.DataFrame(
        pl.Series(name, cells[index :: len(schema)], dtype)
        for index, (name, dtype) in enumerate(schema.items())
    )


def _to_date(texts: pl.Expr) -> pl.Expr:
    """Take the day as written, whatever the time zone."""
    days = texts.str.head(len("YYYY-MM-DD"))
    # Polars would read 01-02-24 as a date in the year 1.
    is_iso = days.str.len_bytes() == len("YYYY-MM-DD")
    return pl.when(is_iso).then(days.str.to_date("%Y-%m-%d", strict=False))


def _split_codes(frame: pl.DataFrame, name: str, columns: list[str]) -> pl.DataFrame:
    codes = frame[name].str.split(CODE_SEPARATOR)
    count = max(codes.list.len().drop_nulls().unique(), default=0)
    return frame.drop(name).with_columns(
        codes.list.get(index, null_on_oob=True).alias(column)
        for index, column in enumerate(columns[:count])
    )


def _build_error(location: Location, message: str) -> Exception:
    input_file, line_number, path = location
    return input_file.build_error(path + message, line_number)
