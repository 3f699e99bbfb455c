"""The elements of FHIR resources that are read. The decoder skips all others, unvalidated."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import DecodeError, Meta, Struct, json

type SequenceNumber = Annotated[int, Meta(ge=0, lt=1 << 31)]
# The bounds also reject NaN and infinity.
type Decimal = Annotated[float, Meta(gt=-1e15, lt=1e15)]


class Element(Struct, frozen=True, gc=False, rename="camel"):
    pass


class Coding(Element, frozen=True):
    system: str = ""
    code: str | None = None


class Code(Element, frozen=True):
    """A Coding without its system, which is faster to decode."""

    code: str | None = None


class Concept(Element, frozen=True):
    coding: Sequence[Code] = ()


class SystemConcept(Element, frozen=True):
    coding: Sequence[Coding] = ()


class Quantity(Element, frozen=True):
    """A Quantity or Money."""

    value: Decimal | None = None


class Period(Element, frozen=True):
    start: str | None = None
    end: str | None = None


class Identifier(Element, frozen=True):
    system: str = ""
    value: str | None = None
    type: Concept | None = None


class Reference(Element, frozen=True):
    reference: str | None = None
    identifier: Identifier | None = None


class Resource(Element, frozen=True):
    resource_type: str


class Party(Element, frozen=True):
    """A Patient, Practitioner or Organization, or any contained resource."""

    resource_type: str = ""
    id: str | None = None
    identifier: Sequence[Identifier] | Identifier = ()
    birth_date: str | None = None
    gender: str | None = None


class Adjudication(Element, frozen=True):
    category: Concept | None = None
    amount: Quantity | None = None


class Detail(Element, frozen=True):
    product_or_service: SystemConcept | None = None


class Item(Detail, frozen=True):
    sequence: SequenceNumber | None = None
    care_team_sequence: Sequence[int] = ()
    revenue: Concept | None = None
    modifier: Sequence[Concept] = ()
    serviced_date: str | None = None
    serviced_period: Period = Period()
    location_codeable_concept: Concept | None = None
    quantity: Quantity = Quantity()
    unit_price: Quantity = Quantity()
    net: Quantity = Quantity()
    adjudication: Sequence[Adjudication] = ()
    detail: Sequence[Detail] = ()


class CareTeamMember(Element, frozen=True):
    sequence: int | None = None
    provider: Reference | None = None
    role: Concept | None = None
    qualification: SystemConcept | None = None


class Diagnosis(Element, frozen=True):
    diagnosis_codeable_concept: Concept | None = None
    type: Sequence[Concept] = ()
    package_code: Concept | None = None


class SupportingInfo(Element, frozen=True):
    code: SystemConcept | None = None


class RelatedClaim(Element, frozen=True):
    claim: Reference | None = None
    relationship: Concept | None = None
    reference: Identifier | None = None


class Payment(Element, frozen=True):
    type: Concept | None = None
    date: str | None = None
    amount: Quantity = Quantity()


class Claim(Element, frozen=True):
    """A Claim or an ExplanationOfBenefit."""

    resource_type: Literal["Claim", "ExplanationOfBenefit"]
    id: str | None = None
    identifier: Sequence[Identifier] = ()
    contained: Sequence[Party] = ()
    status: str | None = None
    type: SystemConcept | None = None
    use: str | None = None
    patient: Reference | None = None
    provider: Reference | None = None
    claim: Reference = Reference()
    related: Sequence[RelatedClaim] = ()
    billable_period: Period = Period()
    created: str | None = None
    care_team: Sequence[CareTeamMember] = ()
    supporting_info: Sequence[SupportingInfo] = ()
    diagnosis: Sequence[Diagnosis] = ()
    item: Sequence[Item] = ()
    add_item: Sequence[Item] = ()
    total: Sequence[Adjudication] | Quantity = ()
    payment: Payment = Payment()


RESOURCE_CLASSES: dict[str, type[Claim | Party]] = {
    "Claim": Claim,
    "ExplanationOfBenefit": Claim,
    "Patient": Party,
    "Practitioner": Party,
    "Organization": Party,
}
_CLAIM_DECODER = json.Decoder(Claim, strict=False)


def decode_claim(line: bytes) -> Claim | None:
    """Return None for a party, a Bundle, a blank line, or an error that the slow path locates."""
    try:
        return _CLAIM_DECODER.decode(line)
    except DecodeError, RecursionError, UnicodeError:
        return None
