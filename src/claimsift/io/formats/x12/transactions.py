"""Mapping the segments of 837 and 835 transaction sets to claim lines."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.formats.claim_lines import DIAGNOSIS_COLUMNS, MODIFIER_COLUMNS, build_claim_lines
from claimsift.io.formats.x12.delimiters import ELEMENT_SEPARATOR
from claimsift.io.formats.x12.remittances import format_remittances
from claimsift.io.formats.x12.segments import (
    Segments,
    Selection,
    find_preceding,
    gather_values,
    parse_date,
    split_components,
)

# An additional column that marks the first line of each CLM or CLP loop.
STARTS_CLAIM = "starts_claim"

_SEXES = {"F": "female", "M": "male", "U": "unknown"}
_PRINCIPAL_DIAGNOSIS, _OTHER_DIAGNOSIS = ["ABK", "BK"], ["ABF", "BF"]
# A qualifier that is followed by an element separator instead of a component separator.
_DETACHED_QUALIFIER = r"(^SVC\x00HC|\x00A?B[KF])\x00"
_PROCEDURE_COLUMNS = ["hcpcs_code", *MODIFIER_COLUMNS[:4]]

_Columns = Mapping[str, pl.Series]


class _Lines(NamedTuple):
    """One entry for each output row."""

    claim_rows: np.ndarray  # an index into the claims
    loops: np.ndarray  # the line's loop, or -1 for a claim without lines
    positions: np.ndarray  # within the claim, from 1


def find_levels(segments: Segments) -> list[np.ndarray]:
    """Return, for each segment, its billing provider's, subscriber's and dependant's HL loop."""
    levels = segments.select_tag("HL")
    codes, loops = levels.get_text(3, is_required=True), []
    parents = segments.find_last("ST", "SE")
    for code in ("20", "22", "23"):
        starts_level = np.zeros(len(parents), bool)
        starts_level[levels.indices] = (codes == code).to_numpy()
        starts = find_preceding(starts_level)
        loops.append(np.where(starts > parents, starts, -1))
        parents = np.maximum(parents, starts)
    return loops


def read_837(segments: Segments, claims: np.ndarray, levels: Sequence[np.ndarray]) -> Chunk:
    """Return the lines of the claims whose CLM segments are at `claims`."""
    providers, subscribers, dependants = (loops[claims] for loops in levels)
    segments.reject_first(
        claims[providers < 0], "the claim is not within a billing provider's HL loop."
    )
    segments.reject_first(
        claims[subscribers < 0], "the claim is not within a subscriber's HL loop."
    )
    header, lines = segments.select_tag("CLM", claims), _find_lines(segments, claims, "LX")
    facility, _, frequency = header.get_components(5, 3)
    is_institutional = pl.Series(_find_institutional(segments, claims, lines))
    demographics = segments.find_first(np.where(dependants < 0, subscribers, dependants), "DMG")
    subscriber_ids = segments.find_first(subscribers, "NM1", "IL").get_text(9)
    first_names = segments.find_first(dependants, "NM1", "QC").get_text(4)
    start_dates, end_dates = segments.find_first(claims, "DTP", "434").parse_dates(3)
    claim_columns = {
        "claim_id": header.get_text(1, is_required=True),
        "claim_type": gather_values(
            pl.Series(["professional", "institutional"]), is_institutional.to_numpy().astype(int)
        ),
        "original_claim_id": segments.find_first(claims, "REF", "F8").get_text(2),
        "frequency_code": frequency,
        "subscriber_id": subscriber_ids,
        "member_id": _build_member_ids(
            subscriber_ids, dependants >= 0, first_names, demographics.get_text(2)
        ),
        "birth_date": demographics.parse_dates(2)[0],
        "sex": demographics.get_text(3).replace_strict(_SEXES, default=None),
        "billing_npi": segments.find_first(providers, "NM1", "85").get_text(9),
        "rendering_npi": _coalesce_elements(
            segments, 9, (claims, "NM1", "82"), (claims, "NM1", "71")
        ),
        "specialty": _coalesce_elements(segments, 3, (claims, "PRV", ""), (providers, "PRV", "")),
        "claim_start_date": start_dates,
        "claim_end_date": end_dates,
        "place_of_service_code": facility.set(is_institutional, None),
        "bill_type_code": (facility + frequency).set(~is_institutional, None),
        "charge_amount": header.parse_number(2, is_required=True),
        **_read_diagnoses(segments, claims),
    }
    return _join_lines(
        segments, "837", claims, claim_columns, lines, _read_837_lines(segments, lines)
    )


def _read_837_lines(segments: Segments, lines: _Lines) -> _Columns:
    loops = lines.loops
    professional, institutional = (
        segments.find_first(loops, "SV1"),
        segments.find_first(loops, "SV2"),
    )
    has_service = professional.is_present | institutional.is_present
    segments.reject_first(loops[(loops >= 0) & ~has_service], "the line has no SV1 or SV2 segment.")
    counter = segments.select_tag("LX", loops)
    text = counter.get_text(1, is_required=True)
    numbers = text.cast(pl.UInt32, strict=False)
    is_increasing = (numbers > numbers.shift()) | (pl.Series(lines.positions == 1) & (numbers >= 0))
    counter.check_values(1, text, is_increasing, "a number above that of the claim's last line")
    procedures = zip(
        professional.get_components(1, 6), institutional.get_components(2, 6), strict=True
    )
    _, *codes = (first.fill_null(second) for first, second in procedures)
    start_dates, end_dates = segments.find_first(loops, "DTP", "472").parse_dates(3)
    return {
        "claim_line_number": numbers.fill_null(1),
        **dict(zip(_PROCEDURE_COLUMNS, codes, strict=True)),
        "charge_amount": professional.parse_number(2, is_required=True).fill_null(
            institutional.parse_number(3, is_required=True)
        ),
        "service_unit_quantity": professional.parse_number(4).fill_null(
            institutional.parse_number(5)
        ),
        "place_of_service_code": professional.get_text(5),
        "revenue_center_code": institutional.get_text(1),
        "claim_line_start_date": start_dates,
        "claim_line_end_date": end_dates,
        "rendering_npi": segments.find_first(loops, "NM1", "82").get_text(9),
        "specialty": segments.find_first(loops, "PRV").get_text(3),
        "ndc_code": segments.find_first(loops, "LIN").get_text(3),
        "line_control_number": segments.find_first(loops, "REF", "6R").get_text(2),
    }


def read_835(segments: Segments, claims: np.ndarray) -> Chunk:
    """Return the lines of the claim payments whose CLP segments are at `claims`."""
    header, lines = segments.select_tag("CLP", claims), _find_lines(segments, claims, "SVC")
    transactions = segments.find_last("ST")[claims]
    patient, insured = (
        segments.find_first(claims, "NM1", "QC"),
        segments.find_first(claims, "NM1", "IL"),
    )
    subscriber_ids, first_names = (
        insured.get_text(9).fill_null(patient.get_text(9)),
        patient.get_text(4),
    )
    is_dependant = first_names.str.to_uppercase() != insured.get_text(4).str.to_uppercase()
    claim_columns = {
        "claim_id": header.get_text(1, is_required=True),
        "claim_status": header.get_text(2, is_required=True),
        "charge_amount": header.parse_number(3, is_required=True),
        "paid_amount": header.parse_number(4, is_required=True),
        "payer_claim_id": header.get_text(7),
        "frequency_code": header.get_text(9),
        "ms_drg_code": header.get_text(11),
        "original_claim_id": segments.find_first(claims, "REF", "F8").get_text(2),
        "subscriber_id": subscriber_ids,
        "member_id": _build_member_ids(
            subscriber_ids, is_dependant.fill_null(False).to_numpy(), first_names, None
        ),
        "billing_npi": segments.find_first(transactions, "N1", "PE").get_text(4),
        "rendering_npi": segments.find_first(claims, "NM1", "82").get_text(9),
        "claim_start_date": segments.find_first(claims, "DTM", "232").parse_dates(2)[0],
        "claim_end_date": segments.find_first(claims, "DTM", "233").parse_dates(2)[0],
        "paid_date": parse_date(segments.find_first(transactions, "BPR").get_text(16)).fill_null(
            segments.find_first(transactions, "DTM", "405").parse_dates(2)[0]
        ),
    }
    frame, numbers = _join_lines(
        segments, "835", claims, claim_columns, lines, _read_835_lines(segments, lines)
    )
    frame = _apply_claim_adjustments(frame, claim_columns["paid_amount"], lines.claim_rows)
    trace_numbers = segments.find_first(transactions, "TRN").get_text(2).gather(lines.claim_rows)
    return Chunk(frame.with_columns(remittances=format_remittances(trace_numbers)), numbers)


def _apply_claim_adjustments(
    frame: pl.DataFrame, claim_payments: pl.Series, claim_rows: np.ndarray
) -> pl.DataFrame:
    """Scale each claim's `paid_amount` values to add up to its entry in `claim_payments` (CLP04).

    A claim-level CAS segment is not in any SVC03. The difference is divided in whole cents, in
    proportion to the lines' payments, or to their charges if no line is paid.
    """

    def to_cents(amounts: pl.Series) -> np.ndarray:
        return np.rint(amounts.to_numpy() * 100)

    line_cents = to_cents(frame["paid_amount"])
    differences = to_cents(claim_payments) - np.bincount(
        claim_rows, line_cents, len(claim_payments)
    )
    if not differences.any():
        return frame
    weights = np.ones(len(frame))
    for sizes in (np.abs(to_cents(frame["charge_amount"])), np.abs(line_cents)):
        weights = np.where(np.bincount(claim_rows, sizes)[claim_rows] > 0, sizes, weights)
    weight = pl.col("weight")
    fractions = (
        pl.DataFrame({"weight": weights, "claim": claim_rows})
        .select((weight.cum_sum() / weight.sum()).over("claim"))["weight"]
        .to_numpy()
    )
    cumulative_cents = np.rint(differences[claim_rows] * fractions)
    is_first = np.diff(claim_rows, prepend=-1) != 0
    shares = cumulative_cents - np.where(is_first, 0, np.roll(cumulative_cents, 1))
    return frame.with_columns(paid_amount=(line_cents + shares) / 100)


def _read_835_lines(segments: Segments, lines: _Lines) -> _Columns:
    loops = lines.loops
    text = _attach_qualifiers(segments.select_tag("SVC", loops).text)
    service = Selection(segments, "SVC", loops, text)
    qualifiers, codes, *modifiers = service.get_components(1, 6)
    is_revenue_code, is_drug = qualifiers.eq_missing("NU"), qualifiers.eq_missing("N4")
    procedures = [codes.set(is_revenue_code | is_drug, None), *modifiers]
    dates = segments.find_first(loops, "DTM", "472").parse_dates(2)[0]
    return {
        "claim_line_number": pl.Series(lines.positions),
        **dict(zip(_PROCEDURE_COLUMNS, procedures, strict=True)),
        "revenue_center_code": codes.zip_with(is_revenue_code, service.get_text(4)),
        "ndc_code": codes.set(~is_drug, None),
        "charge_amount": service.parse_number(2, is_required=True),
        "paid_amount": service.parse_number(3, is_required=True),
        "allowed_amount": segments.find_first(loops, "AMT", "B6").parse_number(2),
        # An empty SVC05 means one unit.
        "service_unit_quantity": service.parse_number(5)
        .fill_null(1)
        .set(pl.Series(loops < 0), None),
        "claim_line_start_date": segments.find_first(loops, "DTM", "150")
        .parse_dates(2)[0]
        .fill_null(dates),
        "claim_line_end_date": segments.find_first(loops, "DTM", "151")
        .parse_dates(2)[0]
        .fill_null(dates),
        "line_control_number": segments.find_first(loops, "REF", "6R").get_text(2),
    }


def _find_lines(segments: Segments, claims: np.ndarray, tag: str) -> _Lines:
    """Find the loops that start with `tag` within each of `claims`."""
    loops = np.flatnonzero(segments.has_tag(tag))
    owners = segments.find_last("CLM", "CLP", "HL", "ST")[loops]
    is_selected = np.isin(owners, claims)
    counts = np.bincount(np.searchsorted(claims, owners[is_selected]), minlength=len(claims))
    row_counts = np.maximum(counts, 1)
    claim_rows = np.repeat(np.arange(len(claims)), row_counts)
    line_loops = np.full(len(claim_rows), -1)
    line_loops[counts[claim_rows] > 0] = loops[is_selected]
    first_rows = np.cumsum(row_counts) - row_counts
    return _Lines(claim_rows, line_loops, np.arange(len(claim_rows)) - first_rows[claim_rows] + 1)


def _find_institutional(segments: Segments, claims: np.ndarray, lines: _Lines) -> np.ndarray:
    """Tell an 837I by its own segments, because a file without an envelope may omit its version."""
    is_institutional = segments.find_first(claims, "CL1").is_present
    is_institutional[lines.claim_rows[segments.find_first(lines.loops, "SV2").is_present]] = True
    return is_institutional


def _coalesce_elements(
    segments: Segments, position: int, *queries: tuple[np.ndarray, str, str]
) -> pl.Series:
    """Return element `position` from the first of `queries` (for `find_first`) that has it."""
    values = [segments.find_first(*query).get_text(position) for query in queries]
    return pl.select(pl.coalesce(values)).to_series()


def _attach_qualifiers(text: pl.Series) -> pl.Series:
    return text.str.replace_all(_DETACHED_QUALIFIER, "${1}:")


def _read_diagnoses(segments: Segments, claims: np.ndarray) -> _Columns:
    """Return the diagnosis columns that are in use, with the principal one first, and the DRG."""
    selection = segments.select_tag("HI")
    is_selected = np.isin(owners := segments.loops[selection.indices], claims)
    elements = _attach_qualifiers(selection.text.filter(is_selected)).str.split(ELEMENT_SEPARATOR)
    codes = pl.DataFrame(
        {"row": np.searchsorted(claims, owners[is_selected]), "code": elements.list.slice(1)}
    ).explode("code", empty_as_null=True)
    components = split_components(codes["code"])
    codes = codes.with_columns(
        qualifier=components.list.first(), code=components.list.get(1, null_on_oob=True)
    ).filter(pl.col("code") != "")
    qualifier = pl.col("qualifier")
    diagnoses = codes.filter(qualifier.is_in(_PRINCIPAL_DIAGNOSIS + _OTHER_DIAGNOSIS)).sort(
        2 * pl.col("row") + qualifier.is_in(_OTHER_DIAGNOSIS), maintain_order=True
    )

    def get_nth_codes(table: pl.DataFrame, count: int) -> list[pl.Series]:
        counts = np.bincount(table["row"].to_numpy(), minlength=len(claims))
        starts = np.cumsum(counts) - counts
        return [
            gather_values(table["code"], np.where(index < counts, starts + index, -1))
            for index in range(min(count, int(counts.max())))
        ]

    columns = zip(DIAGNOSIS_COLUMNS, get_nth_codes(diagnoses, len(DIAGNOSIS_COLUMNS)), strict=False)
    groups = zip(["ms_drg_code"], get_nth_codes(codes.filter(qualifier == "DR"), 1), strict=False)
    return dict([*columns, *groups])


def _build_member_ids(
    subscriber_ids: pl.Series,
    is_dependant: np.ndarray,
    first_names: pl.Series,
    birth_dates: pl.Series | None,
) -> pl.Series:
    """A dependant has the subscriber's id, then checksums of the first name and the birth date."""
    if not len(rows := np.flatnonzero(is_dependant)):
        return subscriber_ids
    ids = subscriber_ids.gather(rows) + "-"
    for values in (first_names, birth_dates):
        if values is not None:
            texts = values.gather(rows).fill_null("").str.to_uppercase()
            checksums = {text: f"{zlib.crc32(text.encode()) >> 16:04X}" for text in texts.unique()}
            ids += texts.replace_strict(checksums)
    return subscriber_ids.clone().scatter(rows, ids)


def _join_lines(
    segments: Segments,
    source_type: str,
    claims: np.ndarray,
    claim_columns: _Columns,
    lines: _Lines,
    line_columns: _Columns,
) -> Chunk:
    """Repeat the claims' columns on their lines. A line's own value overrides its claim's."""
    repeated = pl.DataFrame(dict(claim_columns))[lines.claim_rows]
    frame = repeated.with_columns(
        (values.fill_null(repeated[name]) if name in repeated else values).alias(name)
        for name, values in line_columns.items()
    )
    claim_rows = pl.lit(pl.Series(lines.claim_rows).set_sorted())
    start, end = pl.col("claim_line_start_date"), pl.col("claim_line_end_date")
    frame = frame.with_columns(
        pl.coalesce("claim_start_date", start.min().over(claim_rows)),
        pl.coalesce("claim_end_date", end.max().over(claim_rows)),
        patient_control_number="claim_id",
        source_type=pl.lit(source_type),
    )
    indices = np.where(lines.loops < 0, claims[lines.claim_rows], lines.loops)
    frame = build_claim_lines(frame).with_columns(pl.Series(STARTS_CLAIM, lines.positions == 1))
    return Chunk(frame, segments.numbers[indices])
