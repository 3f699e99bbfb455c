"""Reading X12 files: fields, delimiters and errors."""

import random
import re
from contextlib import suppress
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from x12sdk.generate import generate_835, generate_837i, generate_837p
from x12sdk.io import X12ModelReader

from claimsift import InputError, read_claims
from claimsift.io.formats.x12 import parser
from tests.io.x12.samples import Claim, build_claims, format_835, format_837, wrap_transaction

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PROFESSIONAL = """
HL*1**20*1 PRV*BI*PXC*207Q00000X NM1*85*2*CLINIC*****XX*1000000004 N3*SECRETSTREET
HL*2*1*22*1 SBR*P NM1*IL*1*SECRETNAME*ROBIN****MI*S1 DMG*D8*19800501*M
CLM*A*30***11:B:7 REF*F8*P9 HI*ABF:R051*ABK:J069 NM1*82*1*DOCTOR*****XX*2000000002
SBR*S REF*F8*OTHER NM1*IL*1*SECRETNAME*SAM****MI*OTHER NM1*82*1*DOCTOR*****XX*OTHER
LX*1 SV1*HC:99213:25:59*10*UN*2 DTP*472*RD8*20240102-20240104
LX*2 SV1*HC:J1100*20*UN*1.5*22 DTP*472*D8*20240101 REF*6R*L2 LIN**N4*00002143380
NM1*82*1*DOCTOR*****XX*3000000000 PRV*PE*PXC*363L00000X SVD*X*5*HC:J9999 DTP*573*D8*20240301
HL*3*2*23*0 NM1*QC*1*SECRETNAME*SECRETFIRST DMG*D8*20100203*F CLM*B*5***11:B:8
HL*4*1*22*0 NM1*IL*1*SECRETNAME*KIM****MI*S2 CLM*C*7***12:B:1 SBR*S NM1*82*1*DOCTOR*****XX*OTHER
"""


@pytest.fixture
def read_text(saved):
    return lambda text: read_claims(saved(text.encode(), "claims.txt"))


def test_lines_override_their_claim_and_other_payers_are_ignored(read_text):
    lines = read_text(wrap_transaction("837P", PROFESSIONAL.split()))
    expected = {
        "claim_id": ["A", "A", "B", "C"],
        "claim_line_number": [1, 2, 1, 1],
        "frequency_code": ["7", "7", "8", "1"],
        "original_claim_id": ["P9", "P9", None, None],
        "subscriber_id": ["S1", "S1", "S1", "S2"],
        "sex": ["male", "male", "female", None],
        "rendering_npi": ["2000000002", "3000000000", None, None],
        "specialty": ["207Q00000X", "363L00000X", "207Q00000X", "207Q00000X"],
        "place_of_service_code": ["11", "22", "11", "12"],
        "claim_start_date": [date(2024, 1, 1)] * 2 + [None] * 2,
        "claim_line_end_date": [date(2024, 1, 4), date(2024, 1, 1), None, None],
        "hcpcs_code": ["99213", "J1100", None, None],
        "hcpcs_modifier_2": ["59", None, None, None],
        "ndc_code": [None, "00002143380", None, None],
        "service_unit_quantity": [2, 1.5, None, None],
        "charge_amount": [10, 20, 5, 7],
        "paid_amount": [None] * 4,
        "diagnosis_code_1": ["J069", "J069", None, None],
        "diagnosis_code_2": ["R051", "R051", None, None],
    }
    assert lines.select(list(expected)).to_dict(as_series=False) == expected
    assert lines["member_id"].n_unique() == 3
    assert "SECRET" not in lines.write_csv()


def test_institutional_lines_have_the_statement_dates(read_text):
    body = """
    HL*1**20*1 NM1*85*2*HOSPITAL*****XX*1 HL*2*1*22*0 NM1*IL*1*A*B****MI*S1 CLM*A*900***11:A:1
    DTP*434*RD8*20240102-20240105 CL1*1 HI*ABK:I214:::::::Y HI*DR:280 HI*BE:A2:::15
    NM1*71*1*DOCTOR*****XX*2 LX*1 SV2*0120**900*DA*3
    """
    [line] = read_text(wrap_transaction("837I", body.split())).to_dicts()
    expected = {
        "claim_type": "institutional",
        "bill_type_code": "111",
        "place_of_service_code": None,
        "revenue_center_code": "0120",
        "ms_drg_code": "280",
        "rendering_npi": "2",
        "claim_line_start_date": date(2024, 1, 2),
        "claim_line_end_date": date(2024, 1, 5),
        "diagnosis_code_1": "I214",
        "diagnosis_code_2": None,
    }
    assert {name: line[name] for name in expected} == expected


@pytest.mark.parametrize("generate", [generate_837p, generate_837i])
def test_claims_equal_those_of_x12sdk(saved, generate):
    path = saved(generate(seed=3, claims=25).encode())
    with X12ModelReader(str(path)) as reader:
        claims = [claim for model in reader.models() for claim in model.claims()]
    expected = [
        (
            *(claim.patient_control_number, claim.member_id, claim.billing_provider_npi),
            claim.is_dependent,
            float((getattr(line, "sv1_segment", None) or line.sv2_segment).line_item_charge_amount),
        )
        for claim in claims
        for line in claim.service_lines
    ]
    is_dependant = (pl.col("member_id") != pl.col("subscriber_id")).alias("is_dependant")
    columns = ["patient_control_number", "subscriber_id", "billing_npi", is_dependant]
    assert len(expected) >= 25
    assert read_claims(path).select(*columns, "charge_amount").rows() == expected


def test_payments_equal_those_of_x12sdk(saved):
    path = saved(generate_835(seed=3, claims=25).encode())
    with X12ModelReader(str(path)) as reader:
        claims = [claim for model in reader.models() for claim in model.claims()]
    expected = [
        (
            *(claim.patient_control_number, claim.payer_claim_control_number),
            float(line.svc_segment.line_item_provider_payment_amount),
        )
        for claim in claims
        for line in claim.service_lines
    ]
    assert len(expected) >= 25
    assert read_claims(path).select("claim_id", "payer_claim_id", "paid_amount").rows() == expected


def rewrite_delimiters(text, rng):
    element, component, terminator = rng.sample("*|~:>!\x1c\x1d\x1f_", 3)
    segments = text.split("~\n")
    ending = rng.choice([terminator, terminator + "\n", terminator + "\r\n ", "\n", "\r\n"])
    text = ending.join(s.translate({ord("*"): element, ord(":"): component}) for s in segments)
    if ending == terminator and rng.random() < 0.5:
        width = rng.randrange(60, 110)
        text = "\n".join(text[start : start + width] for start in range(0, len(text), width))
    return text


@pytest.mark.parametrize("seed", range(12))
def test_lines_are_independent_of_delimiters_and_run_size(read_text, monkeypatch, seed):
    rng, claims = random.Random(seed), build_claims(9, seed)
    interchanges = [format_837(claims[:5]), format_837(claims[5:]), format_835(claims[:1])]
    expected = read_text("".join(interchanges))
    columns = expected.select("claim_id", "hcpcs_code", "charge_amount", "claim_line_start_date")
    assert columns.rows() == [(c.number, *service, c.day) for c in claims for service in c.services]
    monkeypatch.setattr(parser, "RUN_CHARACTERS", rng.randrange(300, 1500))
    text = "".join(rewrite_delimiters(interchange, rng) for interchange in interchanges)
    assert_frame_equal(read_text(text), expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("first_segment", [0, 1, 2])
def test_envelope_and_encoding_are_optional(read_text, saved, encoding, first_segment):
    text = format_837([Claim()])
    segments = text.replace("CLINIC", "CLÍNICA").splitlines()
    content = "".join(segments[first_segment : len(segments) - first_segment]).encode(encoding)
    assert_frame_equal(read_claims(saved(content, "other.dat")), read_text(text))


def test_file_without_line_breaks_may_exceed_the_line_limit(read_text):
    text = format_837([Claim()]).replace("\n", "")
    assert len(read_text(text.replace("N3*", f"NTE*{'x' * 9000}~" * 2000 + "N3*"))) == 2


def test_qualifier_may_be_followed_by_the_wrong_separator(read_text):
    text = format_837([Claim()]) + format_835([Claim()])
    assert_frame_equal(read_text(re.sub(r"(ABK|SVC\*HC):", r"\1*", text)), read_text(text))
    assert_frame_equal(read_text(text.replace("HC:", "HC>")), read_text(text))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("*100*UN", "*1OO*UN", r"segment 15 \(SV1\): SV102 must be a number, not '1OO'"),
        ("*100*UN", "*nan*UN", r"segment 15 \(SV1\): SV102 must be a number"),
        ("20240115", "20240230", r"segment 16 \(DTP\): DTP03 must be a date"),
        ("CLM*C1", "CLM*", r"segment 12 \(CLM\): CLM01 is required"),
        ("LX*2", "LX*1", r"segment 17 \(LX\): LX01 must be a number above"),
        ("LX*2~", "", r"segment 17 \(SV1\): the service has no LX"),
        ("SV1*HC:36415", "NTE*HC:36415", r"segment 17 \(LX\): the line has no SV1"),
        ("CLM*", "NTE*", r"segment 14 \(LX\): the line is not within a claim"),
        ("*22*0", "*99*0", r"segment 12 \(CLM\): the claim is not within a subscriber"),
        ("N3*", "n 3*", r"segment 7 starts with 'n 3'"),
        ("SE*", "NTE*", r"segment 3 \(ST\): no SE closes it before the next GE"),
        ("IEA*1*000000001~", "", r"segment 1 \(ISA\): no IEA .* truncated"),
        ("ST*837*0001*005010", "ST*837*0001*004010", r"segment 3 \(ST\): version '004010X222A1'"),
        ("*P*:~", "~", r"segment 1 \(ISA\): it must have 16 elements"),
        ("N3*", "N3*" + "x" * 30_000, r"segment 7 .* has no terminator"),
    ],
    ids=lambda value: value[:12],
)
def test_malformed_file_names_the_segment_and_the_cause(read_text, old, new, message):
    with pytest.raises(InputError, match=f"claims.txt: {message}"):
        read_text(format_837([Claim()]).replace(old, new, 1))


def mutate_text(text, rng):
    """Return `text` with a few characters or segments deleted, replaced or repeated."""
    items = list(text) if rng.random() < 0.5 else text.splitlines(keepends=True)
    for _ in range(rng.randrange(1, 4)):
        index = rng.randrange(len(items))
        replacements = [[], [rng.choice(items)], [items[index]] * 2, [rng.choice("*~:\0\n-9é")]]
        items[index : index + 1] = rng.choice(replacements)
    return "".join(items)


def test_mutated_file_is_rejected_or_keeps_every_service(read_text):
    rng, claims, read_count = random.Random(0), build_claims(3), 0
    for _ in range(60):
        text = mutate_text(format_837(claims) + format_835(claims[:1]), rng)
        with suppress(InputError):
            lines = read_text(text)
            assert len(lines) >= text.count("~\nSV1*")
            read_count += 1
    assert 5 < read_count < 55


def test_every_truncation_is_rejected(read_text):
    text = format_837([Claim()])
    for length in range(8, text.index("IEA") + 2, 17):
        with pytest.raises(InputError):
            read_text(text[:length])
