"""Builders of invented X12 files."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

ISA = (
    "ISA*00*          *00*          *ZZ*SENDER         *ZZ*RECEIVER       *240301*1200*^*00501"
    "*000000001*0*P*:"
)
VERSIONS = {"837P": "005010X222A1", "837I": "005010X223A2", "835": "005010X221A1"}
PRICES = {"99213": 90, "99214": 140, "36415": 12, "80053": 45, "71046": 75, "93000": 38}


@dataclass(frozen=True)
class Claim:
    number: str = "C1"
    services: tuple[tuple[str, float], ...] = (("99213", 100.0), ("36415", 20.0))
    subscriber: str = "S1"
    provider: str = "1000000004"
    day: date = date(2024, 1, 15)
    dependant: str | None = None
    frequency: str = "1"
    payer_number: str = "P1"

    @property
    def charge(self):
        return sum(charge for _, charge in self.services)


def build_claims(count, seed=0):
    """Return `count` claims with distinct numbers, in date order."""
    rng, codes = np.random.default_rng(seed), list(PRICES)
    claims = []
    for index in range(count):
        selected = rng.permutation(len(codes))[: rng.integers(1, 5)]
        claim = Claim(
            f"C{seed}N{index}",
            tuple((codes[i], PRICES[codes[i]] + int(rng.integers(40)) / 4) for i in selected),
            f"S{rng.integers(max(count // 3, 1)):05}",
            f"10000{rng.integers(max(count // 40, 2)):05}",
            date(2024, 1, 1) + timedelta(index * 300 // count),
            payer_number=f"P{seed}N{index}",
        )
        claims.append(replace(claim, dependant="ANN") if rng.random() < 0.2 else claim)
    return claims


def wrap_transaction(kind, body):
    """Return the text of an interchange with one transaction set of the segments in `body`."""
    version = VERSIONS[kind]
    segments = [
        ISA,
        f"GS*{'HP' if kind == '835' else 'HC'}*SENDER*RECEIVER*20240301*1200*1*X*{version}",
        "ST*835*0001" if kind == "835" else f"ST*837*0001*{version}",
        *body,
        f"SE*{len(body) + 2}*0001",
        "GE*1*1",
        "IEA*1*000000001",
    ]
    return "~\n".join([*segments, ""])


def format_837(claims):
    body, level = ["BHT*0019*00*1*20240301*1200*CH"], 1
    for claim in claims:
        body += [
            f"HL*{level}**20*1",
            f"NM1*85*2*CLINIC*****XX*{claim.provider}",
            "N3*1 MAIN ST",
            f"HL*{level + 1}*{level}*22*{int(bool(claim.dependant))}",
            "SBR*P*18*******CI",
            f"NM1*IL*1*SURNAME*ROBIN****MI*{claim.subscriber}",
            "DMG*D8*19800501*M",
        ]
        if claim.dependant:
            body += [
                f"HL*{level + 2}*{level + 1}*23*0",
                "PAT*19",
                f"NM1*QC*1*SURNAME*{claim.dependant}",
                "DMG*D8*20100203*F",
            ]
        level += 3 if claim.dependant else 2
        body.append(f"CLM*{claim.number}*{claim.charge:g}***11:B:{claim.frequency}*Y*A*Y*Y")
        body += [f"REF*F8*{claim.payer_number}"] * (claim.frequency != "1")
        body.append("HI*ABK:J069*ABF:R051")
        for number, (code, charge) in enumerate(claim.services, 1):
            body += [
                f"LX*{number}",
                f"SV1*HC:{code}*{charge:g}*UN*1***1",
                f"DTP*472*D8*{claim.day:%Y%m%d}",
            ]
    return wrap_transaction("837P", body)


def format_835(
    claims, *, share=0.8, is_reversal=False, trace="CHK1", day="20241101", has_lines=True
):
    """Return one interchange for each claim, which pays `share` of each charge."""
    sign, interchanges = -1 if is_reversal else 1, []
    for claim in claims:
        body = [
            f"BPR*I*0*C*CHK{'*' * 12}{day}",
            f"TRN*1*{trace}*1999999999",
            f"N1*PE*CLINIC*XX*{claim.provider}",
            "LX*1",
            f"CLP*{claim.number}*{22 if is_reversal else 1}*{sign * claim.charge:g}"
            f"*{sign * share * claim.charge:.2f}**12*{claim.payer_number}",
            f"NM1*QC*1*SURNAME*{claim.dependant or 'ROBIN'}****MI*{claim.subscriber}",
            f"NM1*IL*1*SURNAME*ROBIN****MI*{claim.subscriber}",
            f"DTM*232*{claim.day:%Y%m%d}",
        ]
        for code, charge in claim.services if has_lines else ():
            body += [
                f"SVC*HC:{code}*{sign * charge:g}*{sign * share * charge:.2f}**1",
                f"DTM*472*{claim.day:%Y%m%d}",
                f"AMT*B6*{sign * charge:g}",
            ]
        interchanges.append(wrap_transaction("835", body))
    return "".join(interchanges)
