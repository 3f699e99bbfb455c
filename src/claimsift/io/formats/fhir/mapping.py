"""Mapping one claim resource to a header tuple and line tuples. This is the hot loop."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from claimsift.io.formats.fhir.amounts import AMOUNT_COLUMNS, get_amounts, get_totals
from claimsift.io.formats.fhir.resources import (
    CareTeamMember,
    Claim,
    Concept,
    Identifier,
    Item,
    Party,
    Reference,
    SystemConcept,
)

type Row = tuple[Any, ...]

# Joins a list of codes into one cell, because Polars converts strings much faster than lists.
CODE_SEPARATOR = "\x1f"
# Starts a reference that is an identifier's value, as it does in `Patient?identifier=system|value`.
IDENTIFIER_PREFIX = "|"
REQUEST_USES = ("preauthorization", "predetermination")

HEADER_SCHEMA = {
    **dict.fromkeys(
        (
            *("source_type", "resource_id", "identifier", "claim_reference", "claim_identifier"),
            *("claim_type", "original_claim_id", "claim_status", "frequency_code"),
            *("bill_type_code", "ms_drg_code", "member_id", "birth_date", "sex", "billing_npi"),
            *("claim_start_date", "claim_end_date", "created", "paid_date", "diagnoses"),
        ),
        str,
    ),
    **{f"total_{name}": float for name in AMOUNT_COLUMNS},
}
LINE_SCHEMA = {
    "claim_line_number": int,
    **dict.fromkeys(
        (
            *("claim_line_start_date", "claim_line_end_date", "rendering_npi", "specialty"),
            *("place_of_service_code", "revenue_center_code", "hcpcs_code", "ndc_code"),
            "modifiers",
        ),
        str,
    ),
    **dict.fromkeys(("service_unit_quantity", *AMOUNT_COLUMNS), float),
}

# By a part of a code system's URL. The first match applies.
_SYSTEM_KINDS = {
    "absent": ("data-absent-reason", "nullflavor", "c4bbcompoundliteral"),
    "ndc": ("/ndc",),
    "hcpcs": ("hcpcs", "/cpt", "/cdt"),
    "npi": ("npi",),
    "taxonomy": ("taxonomy",),
    "claim type": ("/claim-type",),
    "adjustment type": ("adjstmt-type",),
    "frequency": ("freq-cd", "freq_cd"),
    "bill type": ("typeofbill",),
    "drg": ("drg",),
}
_FREQUENCY_BY_ADJUSTMENT_TYPE: dict[str | None, str] = {"1": "8", "2": "7"}
_ROLE_RANKS: dict[str | None, int] = {"rendering": 3, "performing": 3, "attending": 2, "primary": 1}
_PRIOR_RELATIONSHIPS = ("prior", "replaces", "replacement", "original")
_MEMBER_ID_TYPES = ("MB", "MC", "um")
_NO_ITEMS = (Item(),)
_NO_PARTY = Party()


class ClaimRows(Struct):
    """The cells of consecutive claims, in row-major order: a column is a slice with a step."""

    header_cells: list[Any] = []
    line_cells: list[Any] = []
    line_counts: list[int] = []

    def add_claim(self, claim: Claim, full_url: str | None) -> None:
        self.header_cells += _map_header(claim, full_url)
        self.line_counts.append(len(lines := _map_lines(claim)))
        for line in lines:
            self.line_cells += line

    def add_rows(self, other: ClaimRows) -> None:
        self.header_cells += other.header_cells
        self.line_cells += other.line_cells
        self.line_counts += other.line_counts


def _map_header(claim: Claim, full_url: str | None) -> Row:
    """Return the values of `HEADER_SCHEMA`."""
    identifier = select_identifier(claim.identifier, ("uc",))
    patient = _find_contained(claim, claim.patient)
    codes = {
        classify_system(coding.system): coding.code
        for info in claim.supporting_info
        if info.code is not None
        for coding in info.code.coding
    }
    original_id, status = None, claim.status
    if status == "active" and _get_code(claim.payment.type) == "denied":
        status = "denied"
    for related in claim.related:
        if (relationship := _get_code(related.relationship)) == "replacedby":
            status = "replaced"
        elif relationship in _PRIOR_RELATIONSHIPS:
            other = related.claim or Reference(identifier=related.reference)
            original_id = _format_reference(claim, other)
    diagnoses, drg = _get_diagnoses(claim)
    bill_type = codes.get("bill type")
    frequency = (
        _FREQUENCY_BY_ADJUSTMENT_TYPE.get(codes.get("adjustment type"))
        or (bill_type or codes.get("frequency") or "1")[-1]
    )
    return (
        claim.resource_type,
        claim.id or full_url or (identifier and IDENTIFIER_PREFIX + identifier),
        identifier,
        claim.claim.reference,
        claim.claim.identifier and claim.claim.identifier.value,
        _select_code(claim.type, "claim type"),
        original_id,
        status,
        "7" if original_id and frequency != "8" else frequency,
        bill_type,
        codes.get("drg", drg),
        _format_reference(claim, claim.patient),
        patient.birth_date,
        patient.gender,
        _format_reference(claim, claim.provider),
        claim.billable_period.start,
        claim.billable_period.end,
        claim.created,
        claim.payment.date,
        diagnoses,
        *get_totals(claim),
    )


def _map_lines(claim: Claim) -> list[Row]:
    """Return the values of `LINE_SCHEMA` for each item, or one row for a claim without items."""
    items = [*claim.item, *claim.add_item] or _NO_ITEMS
    numbers: Sequence[int | None] = [item.sequence for item in items]
    if None in numbers or len(set(numbers)) < len(numbers):
        numbers = range(1, len(items) + 1)
    claim_provider = _select_provider(claim, claim.care_team)
    billed_count = len(claim.item)
    rows: list[Row] = []
    for number, item in zip(numbers, items, strict=True):
        provider = claim_provider
        if item.care_team_sequence and len(claim.care_team) > 1:
            team = [m for m in claim.care_team if m.sequence in item.care_team_sequence]
            if (line_provider := _select_provider(claim, team))[0]:
                provider = line_provider
        charge, allowed, paid = get_amounts(item.adjudication)
        units = item.quantity.value
        # The price of an item that the payer added is not a charge.
        if charge is None and len(rows) < billed_count:
            charge = item.net.value
            if charge is None and (price := item.unit_price.value) is not None:
                charge = round(price * (1 if units is None else units), 6)
        procedure, drug = _get_product_codes(item)
        modifiers = None
        if item.modifier:
            codes = {c.code: None for concept in item.modifier for c in concept.coding if c.code}
            modifiers = CODE_SEPARATOR.join(codes) or None
        rows.append(
            (
                number,
                item.serviced_date or item.serviced_period.start,
                item.serviced_period.end,
                provider[0],
                provider[1],
                _get_code(item.location_codeable_concept),
                _get_code(item.revenue),
                procedure,
                drug,
                modifiers,
                units,
                charge,
                allowed,
                paid,
            )
        )
    return rows


def get_identifiers(party: Party) -> Sequence[Identifier]:
    return [party.identifier] if isinstance(party.identifier, Identifier) else party.identifier


def select_identifier(identifiers: Sequence[Identifier], types: tuple[str, ...]) -> str | None:
    """Return the value of the first identifier with one of `types`, or else of the first."""
    for identifier in identifiers:
        if _get_code(identifier.type) in types:
            return identifier.value
    return identifiers[0].value if identifiers else None


def find_npi(party: Party) -> str | None:
    for identifier in get_identifiers(party):
        if classify_system(identifier.system) == "npi" or _get_code(identifier.type) in (
            "npi",
            "NPI",
        ):
            return identifier.value
    return None


@lru_cache(1024)
def classify_system(system: str) -> str | None:
    url = system.lower()
    return next(
        (kind for kind, parts in _SYSTEM_KINDS.items() if any(p in url for p in parts)), None
    )


def _get_code(concept: Concept | None) -> str | None:
    return concept.coding[0].code if concept is not None and concept.coding else None


def _select_code(concept: SystemConcept | None, kind: str) -> str | None:
    """Return the code from a system of that `kind`, or else the first."""
    if concept is None or not concept.coding:
        return None
    for coding in concept.coding:
        if classify_system(coding.system) == kind:
            return coding.code
    return concept.coding[0].code


def _get_product_codes(item: Item) -> tuple[str | None, str | None]:
    """Return the procedure code, from HCPCS if there is a choice, and the drug code."""
    procedure = drug = None
    for coding in item.product_or_service.coding if item.product_or_service is not None else ():
        kind = classify_system(coding.system)
        if kind == "ndc":
            drug = coding.code
        elif kind == "hcpcs" or (procedure is None and kind != "absent"):
            procedure = coding.code
    for detail in item.detail:
        for coding in detail.product_or_service.coding if detail.product_or_service else ():
            if drug is None and classify_system(coding.system) == "ndc":
                drug = coding.code
    return procedure, drug


def _get_diagnoses(claim: Claim) -> tuple[str | None, str | None]:
    """Return the distinct diagnosis codes, with the principal one first, and the DRG."""
    codes: list[str] = []
    drg = None
    for diagnosis in claim.diagnosis:
        if diagnosis.package_code is not None:
            drg = _get_code(diagnosis.package_code)
        if code := _get_code(diagnosis.diagnosis_codeable_concept):
            is_principal = diagnosis.type and _get_code(diagnosis.type[0]) == "principal"
            codes.insert(0 if is_principal else len(codes), code)
    return CODE_SEPARATOR.join(dict.fromkeys(codes)) or None, drg


def _select_provider(claim: Claim, team: Iterable[CareTeamMember]) -> tuple[str | None, str | None]:
    """Return the reference and the specialty of the member who rendered the service."""
    best_member, best_rank = None, 0
    for member in team:
        rank = 1 if member.role is None else _ROLE_RANKS.get(_get_code(member.role), 0)
        if rank > best_rank:
            best_member, best_rank = member, rank
    if best_member is None:
        return None, None
    specialty = _select_code(best_member.qualification, "taxonomy")
    return _format_reference(claim, best_member.provider), specialty


def _find_contained(claim: Claim, reference: Reference | None) -> Party:
    for party in claim.contained:
        if reference is not None and reference.reference == f"#{party.id}":
            return party
    return _NO_PARTY


def _format_reference(claim: Claim, reference: Reference | None) -> str | None:
    """Return a literal reference as written, or `IDENTIFIER_PREFIX` and an identifier's value."""
    if reference is None:
        return None
    literal, identifier = reference.reference, reference.identifier
    if literal and literal[0] != "#":
        if identifier is None or classify_system(identifier.system) != "npi":
            return literal
    elif literal:
        # The id of a contained resource is local to its container, so it identifies no one.
        party = _find_contained(claim, reference)
        if value := find_npi(party) or select_identifier(get_identifiers(party), _MEMBER_ID_TYPES):
            return IDENTIFIER_PREFIX + value
    return IDENTIFIER_PREFIX + identifier.value if identifier and identifier.value else None
