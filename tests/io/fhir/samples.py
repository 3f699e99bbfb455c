"""Invented FHIR resources in the style of the CARIN profiles."""

import json
import random
from datetime import date, timedelta

HL7 = "http://terminology.hl7.org/CodeSystem/"
CARIN = "http://hl7.org/fhir/us/carin-bb/CodeSystem/"
CPT = "http://www.ama-assn.org/go/cpt"
NPI = "http://hl7.org/fhir/sid/us-npi"
ICD = "http://hl7.org/fhir/sid/icd-10-cm"
PLACE_OF_SERVICE = (
    "https://www.cms.gov/Medicare/Coding/place-of-service-codes/Place_of_Service_Code_Set"
)


def build_concept(code, system=HL7 + "adjudication"):
    return {"coding": [{"system": system, "code": code, "display": f"Description of {code}"}]}


def build_amounts(**amounts):
    return [
        {"category": build_concept(code), "amount": {"value": value, "currency": "USD"}}
        for code, value in amounts.items()
    ]


def build_item(sequence=1, code="99213", day="2025-03-04", **amounts):
    return {
        "sequence": sequence,
        "productOrService": build_concept(code, CPT),
        "servicedDate": day,
        "locationCodeableConcept": build_concept("11", PLACE_OF_SERVICE),
        "quantity": {"value": 1},
        "adjudication": build_amounts(**amounts),
    }


def build_explanation(resource_id="e1", **elements):
    return {
        "resourceType": "ExplanationOfBenefit",
        "id": resource_id,
        "status": "active",
        "type": build_concept("professional", HL7 + "claim-type"),
        "use": "claim",
        "patient": {"reference": "Patient/p1"},
        "provider": {"identifier": {"system": NPI, "value": "1000000001"}},
        "item": [build_item(submitted=120, eligible=100, benefit=80)],
        **elements,
    }


def build_claim(resource_id="c1", **elements):
    item = {**build_item(), "net": {"value": 120}}
    return build_explanation(resource_id, **{"resourceType": "Claim", "item": [item], **elements})


def build_patient(resource_id="p1", birth_date="1950-06-07", gender="female"):
    return {
        "resourceType": "Patient",
        "id": resource_id,
        "name": [{"family": "Quillfeather", "given": ["Ada"]}],
        "address": [{"line": ["9 Larch Lane"], "city": "Quilltown"}],
        "birthDate": birth_date,
        "gender": gender,
    }


def build_bundle(*resources):
    entries = [{"fullUrl": f"urn:uuid:url-{r['id']}", "resource": r} for r in resources]
    return {"type": "collection", "entry": entries, "resourceType": "Bundle"}


def iter_explanations(count, seed=0):
    """Yield professional claims of 1 to 4 lines, about 5 kB each."""
    generator = random.Random(seed)
    for index in range(count):
        day = str(date(2025, 1, 1) + timedelta(index * 300 // count))
        provider_number = generator.randrange(count // 100 + 5)
        charges = [generator.randrange(40, 400) for _ in range(generator.randint(1, 4))]
        items = [
            build_item(
                number,
                str(99211 + generator.randrange(5)),
                day,
                submitted=charge,
                eligible=charge * 0.75,
                deductible=0,
                coinsurance=charge * 0.25,
                benefit=charge * 0.5,
            )
            for number, charge in enumerate(charges, 1)
        ]
        if index % 4 == 0:
            items[0]["modifier"] = [build_concept("25", CPT)]
        total = sum(charges)
        yield build_explanation(
            f"eob-{seed}-{index}",
            meta={"lastUpdated": f"{day}T12:00:00Z", "profile": [CARIN + "Professional"]},
            identifier=[
                {"type": build_concept("uc", CARIN + "IdentifierType"), "value": f"{seed}.{index}"}
            ],
            patient={"reference": f"Patient/p{generator.randrange(count // 10 + 5)}"},
            provider={"identifier": {"system": NPI, "value": str(1000000000 + provider_number)}},
            billablePeriod={"start": day, "end": day},
            created=f"{day}T12:00:00Z",
            insurer={"reference": "Organization/payer", "display": "Example Health Plan"},
            outcome="complete",
            careTeam=[
                {
                    "sequence": 1,
                    "provider": {"reference": f"Practitioner/{1100000000 + provider_number}"},
                    "role": build_concept("rendering", CARIN + "ClaimCareTeamRole"),
                    "qualification": build_concept(
                        "207Q00000X", "http://nucc.org/provider-taxonomy"
                    ),
                }
            ],
            diagnosis=[
                {
                    "sequence": number,
                    "diagnosisCodeableConcept": build_concept(code, ICD),
                    "type": [build_concept(kind, HL7 + "ex-diagnosistype")],
                }
                for number, kind, code in zip(
                    (1, 2),
                    ("principal", "secondary"),
                    generator.sample(["I10", "E11.9", "J06.9", "M54.50"], 2),
                    strict=True,
                )
            ],
            insurance=[{"focal": True, "coverage": {"reference": f"Coverage/{index}"}}],
            item=items,
            total=build_amounts(submitted=total, eligible=total * 0.75, benefit=total * 0.5),
            payment={"date": day, "amount": {"value": total * 0.5, "currency": "USD"}},
        )


def format_ndjson(resources):
    return "".join(json.dumps(resource, separators=(",", ":")) + "\n" for resource in resources)
