"""Reading FHIR resources as claim lines."""

import gzip
import json
import re
import sys
import zipfile
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift import read_claims
from claimsift.errors import InputError
from claimsift.io import decompression, frame_spool
from claimsift.io.claim_files import group_related_files, is_fhir_file
from claimsift.io.formats.fhir import json_stream, parser, workers
from claimsift.io.input_file import ReadOptions
from claimsift.io.lookup_files import read_lookup_table
from claimsift.io.read import read_frame
from tests.io.fhir.samples import (
    CPT,
    NPI,
    build_amounts,
    build_bundle,
    build_claim,
    build_concept,
    build_explanation,
    build_item,
    build_patient,
    format_ndjson,
    iter_explanations,
)
from tests.io.x12.samples import build_claims, format_837

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VARIABLES = "https://bluebutton.cms.gov/resources/variables/"


@pytest.fixture
def read_text(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "claims.json").write_text(text, encoding)
        return read_claims(path)

    return read


@pytest.fixture
def read_resources(read_text):
    return lambda *resources: read_text(format_ndjson(resources))


def test_lines_match_the_resources(read_resources):
    resources = list(iter_explanations(30))
    lines = read_resources(*resources)
    assert lines.select(
        *("claim_id", "payer_claim_id", "claim_line_number", "member_id", "billing_npi"),
        *("rendering_npi", "hcpcs_code", "claim_line_start_date", "diagnosis_code_2"),
        *("hcpcs_modifier_1", "charge_amount", "allowed_amount", "paid_amount"),
    ).rows() == [
        (
            claim["id"],
            claim["identifier"][0]["value"],
            item["sequence"],
            claim["patient"]["reference"].removeprefix("Patient/"),
            claim["provider"]["identifier"]["value"],
            claim["careTeam"][0]["provider"]["reference"].removeprefix("Practitioner/"),
            item["productOrService"]["coding"][0]["code"],
            date.fromisoformat(item["servicedDate"]),
            claim["diagnosis"][1]["diagnosisCodeableConcept"]["coding"][0]["code"],
            "25" if "modifier" in item else None,
            *(item["adjudication"][index]["amount"]["value"] for index in (0, 1, 4)),
        )
        for claim in resources
        for item in claim["item"]
    ]


@pytest.mark.parametrize(
    ("format_resources", "encoding"),
    [
        (format_ndjson, "utf-8-sig"),
        (lambda resources: format_ndjson(resources).replace("\n", "\r\n\r\n"), "utf-16"),
        (lambda resources: json.dumps(resources, indent=1), "utf-8"),
        (lambda resources: json.dumps(build_bundle(*resources), ensure_ascii=False), "utf-8"),
        (lambda resources: json.dumps(build_bundle(*resources), indent=2), "utf-8"),
        (lambda resources: format_ndjson(map(build_bundle, resources)), "utf-8"),
        (
            lambda resources: json.dumps(build_bundle({"id": "", **build_bundle(*resources)})),
            "utf-8",
        ),
    ],
)
def test_lines_are_independent_of_container_and_chunking(
    read_text, read_resources, monkeypatch, format_resources, encoding
):
    resources = [
        build_claim(),
        *iter_explanations(8),
        {**build_patient(), "language": "中文" * 900},
    ]
    resources.append(build_explanation(claim={"reference": "Claim/c1"}))
    expected = read_resources(*resources)
    monkeypatch.setattr(decompression, "BLOCK_BYTES", 1001)
    monkeypatch.setattr(decompression, "_MAX_BLOCK_EXTENSION_BYTES", 0)
    monkeypatch.setattr(parser, "CHUNK_ROWS", 7)
    monkeypatch.setattr(frame_spool, "MAX_MEMORY_ROWS", 10)
    assert_frame_equal(read_text(format_resources(resources), encoding), expected)


@pytest.fixture
def enable_workers(monkeypatch):
    """Return a function that enables workers, and returns the ranges that the parent maps."""

    def patch_workers():
        parent_ranges, map_range = [], workers._map_range

        def record_range(file, *byte_range):
            parent_ranges.append(byte_range)
            return map_range(file, *byte_range)

        monkeypatch.setenv("CLAIMSIFT_THREADS", "2")
        monkeypatch.setattr(workers, "MIN_FILE_BYTES", 0)
        monkeypatch.setattr(workers, "RANGE_BYTES", 20_000)
        monkeypatch.setattr(workers, "_map_range", record_range)
        return parent_ranges

    return patch_workers


@pytest.mark.parametrize("executable", [sys.executable, "missing"], ids=["started", "not started"])
def test_workers_give_the_same_lines(tmp_path, monkeypatch, enable_workers, executable):
    resources = list(iter_explanations(30))
    resources[5:5] = build_patient(), build_claim(use="preauthorization"), build_claim()
    resources.insert(20, build_bundle(build_explanation()))
    (path := tmp_path / "claims.ndjson").write_text(format_ndjson(resources) + "\n")
    expected = read_frame(path)
    parent_ranges = enable_workers()
    monkeypatch.setattr(sys, "executable", executable)
    frame, line_numbers, notes = read_frame(path)
    assert_frame_equal(frame, expected.frame)
    assert (line_numbers.tolist(), notes) == (expected.line_numbers.tolist(), expected.notes)
    assert parent_ranges == (workers.split_file(path) if executable == "missing" else [])


@pytest.mark.parametrize("elements", [{"item": 3}, {"payment": {"date": "soon"}}])
def test_workers_give_the_same_error(read_text, enable_workers, elements):
    text = format_ndjson([*iter_explanations(20), build_explanation(**elements)])
    with pytest.raises(InputError, match="21") as expected:
        read_text(text)
    enable_workers()
    with pytest.raises(InputError, match=re.escape(str(expected.value))):
        read_text(text)


def test_workers_do_not_read_an_archive_or_a_long_line(tmp_path, enable_workers):
    text = format_ndjson(iter_explanations(30))
    (path := tmp_path / "claims.ndjson.gz").write_bytes(gzip.compress(text.encode()))
    expected = read_claims(path)
    enable_workers()
    assert_frame_equal(read_claims(path), expected)
    long_line = format_ndjson([{"resourceType": "Binary", "data": "x" * 50_000}])
    (path := tmp_path / "claims.ndjson").write_text(text + long_line)
    assert workers.split_file(path) == []
    assert_frame_equal(read_claims(path), expected)


@pytest.mark.parametrize(
    ("line_amounts", "payment", "expected"),
    [
        ([None, None], 700, [700, 0]),
        ([0, 0], 700, [700, 0]),
        ([300, 400], 700, [300, 400]),
        ([50, None], 700, [50, 650]),
        ([50, None], 50, [50, None]),
        ([50, 60], 700, [50, 60]),
        ([None, None], -700, [-700, 0]),
        ([None, None], None, [None, None]),
        ([], 700, [700]),
    ],
)
def test_header_payment_counts_once(read_resources, line_amounts, payment, expected):
    items = [build_item(index + 1, benefit=value) for index, value in enumerate(line_amounts)]
    explanation = build_explanation(item=items, payment={"amount": {"value": payment}})
    lines = read_resources(build_explanation("other"), explanation)
    assert lines["paid_amount"].to_list() == [80, *expected]


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({"item": [build_item(paidtoprovider=7, paidtopatient=2)]}, (None, 9)),
        ({"item": [build_item(benefit=9, paidtoprovider=9)]}, (None, 9)),
        ({"item": [build_item(**{VARIABLES + "line_nch_pmt_amt": "9.5"})]}, (None, 9.5)),
        ({"item": [build_item(rev_cntr_tot_chrg_amt=30, submitted=10)]}, (30, None)),
        ({"item": [{"unitPrice": {"value": 4}, "quantity": {"value": 3}}]}, (12, None)),
        ({"item": [], "total": build_amounts(submitted=30, benefit=9)}, (30, 9)),
        ({"item": [], "resourceType": "Claim", "total": {"value": 30}}, (30, None)),
    ],
)
def test_amount_sources(read_resources, elements, expected):
    lines = read_resources(build_explanation(**elements))
    assert lines.select("charge_amount", "paid_amount").rows() == [expected]


@pytest.mark.parametrize(("payment", "expected"), [(700, [640, 60]), (110, [50, 60])])
def test_institutional_payment_beyond_the_lines_counts(read_resources, payment, expected):
    explanation = build_explanation(
        type=build_concept("institutional"),
        item=[build_item(1, benefit=50), build_item(2, benefit=60)],
        payment={"amount": {"value": payment}},
    )
    assert read_resources(explanation)["paid_amount"].to_list() == expected


def test_payment_that_differs_from_the_lines_is_reported(read_resources):
    with pytest.warns(UserWarning, match="1 claim.* not the sum of their lines"):
        read_resources(build_explanation(payment={"amount": {"value": 81}}))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "link",
    [{"reference": "urn:uuid:c1"}, {"reference": "Claim/c1"}, {"identifier": {"value": "N1"}}],
)
def test_claim_with_an_explanation_counts_once(read_resources, link, step):
    identifier = [{"value": "N1"}]
    resources = [
        build_claim(identifier=identifier),
        build_claim("c2", identifier=identifier, patient={"reference": "Patient/p2"}),
        build_explanation(claim=link),
    ]
    lines = read_resources(*resources[::step]).sort("member_id")
    assert lines.select("member_id", "paid_amount").rows() == [("p1", 80), ("p2", None)]


def test_explanations_of_one_claim_have_distinct_ids(read_resources):
    link = {"reference": "Claim/c1"}
    lines = read_resources(build_explanation(claim=link), build_explanation("e2", claim=link))
    assert lines.select("claim_id", "payer_claim_id").rows() == [("c1", "e1"), ("c1/e2", "e2")]


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ({"reference": "https://example.org/fhir/Patient/p1/_history/2"}, ("p1", "female")),
        ({"reference": "urn:uuid:url-p1"}, ("p1", "female")),
        ({"reference": "Patient?identifier=https://example.org/ids|M/7"}, ("M/7", None)),
        ({"identifier": {"value": "M/7"}}, ("M/7", None)),
        ({"reference": "#local"}, ("M8", "male")),
        ({"reference": "#absent"}, (None, None)),
        ({"display": "Ada Quillfeather"}, (None, None)),
    ],
)
def test_patient_references(read_resources, reference, expected):
    contained = {**build_patient("local", gender="male"), "identifier": [{"value": "M8"}]}
    explanation = build_explanation(patient=reference, contained=[contained])
    lines = read_resources(build_bundle(explanation, build_patient()))
    assert lines.select("member_id", "sex").rows() == [expected]
    assert "Quill" not in lines.write_csv()


def test_line_has_its_own_provider_codes_and_local_date(read_resources):
    team = [
        {"sequence": number, "provider": {"reference": f"Practitioner/{number}"}, "role": role}
        for number, role in enumerate(map(build_concept, ["referring", "attending", "primary"]))
    ]
    product = {"coding": [{"system": "http://hl7.org/fhir/sid/ndc", "code": "0002"}]}
    items = [
        {"careTeamSequence": [2], "servicedPeriod": {"start": "2025-03-04T23:30:00-08:00"}},
        {**build_item(), "productOrService": product, "modifier": [build_concept("LT", CPT)]},
    ]
    practitioner = {"resourceType": "Practitioner", "id": "2", "identifier": [{"system": NPI}]}
    practitioner["identifier"][0]["value"] = "1222222222"
    lines = read_resources(build_explanation(careTeam=team, item=items), practitioner)
    assert lines.select("claim_line_number", "rendering_npi", "hcpcs_code", "ndc_code").rows() == [
        (1, "1222222222", None, None),
        (2, "1", None, "0002"),
    ]
    assert lines["claim_line_start_date"].to_list() == [date(2025, 3, 4)] * 2


def relate_claim(relationship, **link):
    return {"related": [{"relationship": build_concept(relationship), **link}]}


def add_code(code, system):
    return {"supportingInfo": [{"code": build_concept(code, system)}]}


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({"status": "cancelled"}, ("cancelled", "1", None)),
        ({"payment": {"type": build_concept("denied")}}, ("denied", "1", None)),
        (relate_claim("prior", claim={"reference": "Claim/c0"}), ("active", "7", "c0")),
        (relate_claim("prior", reference={"value": "N0"}), ("active", "7", "N0")),
        (relate_claim("associated", reference={"value": "N0"}), ("active", "1", None)),
        (relate_claim("replacedby", reference={"value": "N2"}), ("replaced", "1", None)),
        (add_code("0138", "https://www.nubc.org/CodeSystem/TypeOfBill"), ("active", "8", None)),
        (add_code("7", VARIABLES + "clm_freq_cd"), ("active", "7", None)),
        (add_code("1", VARIABLES + "CLM-ADJSTMT-TYPE-CD"), ("active", "8", None)),
    ],
)
def test_life_cycle_columns(read_resources, elements, expected):
    lines = read_resources(build_explanation(**elements))
    assert lines.select("claim_status", "frequency_code", "original_claim_id").rows() == [expected]


def test_preauthorization_is_skipped(read_resources):
    with pytest.warns(UserWarning, match="skipped 1 preauthorization"):
        assert len(read_resources(build_claim(use="preauthorization"), build_claim("c2"))) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (json.dumps(build_claim())[:-20], "invalid JSON.*truncated"),
        ('{"resourceType": "Claim", "id": nope}', "invalid JSON: expecting value"),
        ('{"id": "c1"}', r"\$ has no resourceType"),
        ('{"resourceType": "Claim"}', r"\$ has neither an id nor an identifier"),
        ('{"resourceType": "Claim", "id": "\\ud800"}', r"\$ of this Claim is invalid"),
        ('{"resourceType": "Claim", "id": "c", "total": {"value": NaN}}', r"\$\.total\.value"),
        ('{"a": ' + "[" * 200_000, "the JSON is nested too deeply"),
        (build_claim(item=[{"net": {"value": "1,0"}}]), r"\$\.item\[0\]\.net\.value .*Expected"),
        (build_claim(item=[build_item(day="03/04/2025")]), r".*serviced.*03/04/2025.*not a FHIR"),
        (build_bundle(build_patient(), build_claim(item={})), r"\$\.entry\[1\]\.resource\.item"),
        (build_patient(birth_date="1950-13-01"), r"\$\.birthDate"),
    ],
    ids=range(11),
)
def test_malformed_resource_is_located(read_text, line, message):
    text = format_ndjson([build_explanation()]) + (
        line if isinstance(line, str) else json.dumps(line)
    )
    with pytest.raises(InputError, match=r"claims\.json, row 2: " + message):
        read_text(text)


def test_error_in_a_bundle_has_its_line(read_text):
    text = json.dumps(build_bundle(build_claim(), build_claim("c2")), indent=1)
    line_number = text[: text.index('"c2"')].count("\n") + 1
    with pytest.raises(InputError, match=f"row {line_number}: invalid JSON"):
        read_text(text.replace('"c2"', "c2"))
    for match in list(re.finditer(r"[}\]],?\n", text))[::5]:
        with pytest.raises(InputError, match="truncated"):
            read_text(text[: match.end()])


def test_size_limit_applies_to_a_resource_and_not_to_a_bundle(read_text, monkeypatch):
    monkeypatch.setattr(decompression, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(decompression, "_MAX_BLOCK_EXTENSION_BYTES", 0)
    monkeypatch.setattr(json_stream, "MAX_RESOURCE_BYTES", 3000)
    assert len(read_text(json.dumps(build_bundle(*(build_claim(str(n)) for n in range(20)))))) == 20
    with pytest.raises(InputError, match="a resource is larger than"):
        read_text(json.dumps(build_claim(text="x" * 9000)))


@pytest.mark.parametrize(
    "record",
    [
        {"resourceType": "Claim", "id": "c1", "paid": 5},
        {"id": "c1", "paid": 5, "source": {"resourceType": "Claim"}},
        {"resourceType": "Outpatient", "paid": 5, "modifiers": ["25"]},
    ],
)
def test_json_lines_table_is_not_fhir(tmp_path, record):
    (path := tmp_path / "table.ndjson").write_text(format_ndjson([record] * 2))
    assert read_frame(path).frame["paid"].to_list() == [5, 5]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_bulk_export_is_one_table(tmp_path, is_zipped):
    coverage = {"resourceType": "Coverage", "beneficiary": {"reference": "Patient/p1"}}
    contents = {
        "Claim.ndjson": format_ndjson([build_claim()]),
        "Coverage.ndjson": format_ndjson([coverage]),
        "Encounter.ndjson": "",
        "EOB.ndjson": format_ndjson([build_explanation(claim={"reference": "Claim/c1"})]),
        "Patient.ndjson": format_ndjson([build_patient()]),
        "manifest.json": '{"output": []}',
        "z.837": format_837(build_claims(1)),
    }
    path = tmp_path / "export"
    if is_zipped:
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in contents.items():
                archive.writestr(name, text)
    else:
        path.mkdir()
        for name, text in contents.items():
            (path / name).write_text(text)
    lines = read_claims(path)
    assert set(lines["source_type"]) == {"837", "ExplanationOfBenefit"}
    assert lines.filter(claim_id="c1").select("birth_date", "paid_amount").rows() == [
        (date(1950, 6, 7), 80)
    ]


def test_patient_file_is_a_lookup_table_and_not_claims(tmp_path):
    path = tmp_path / "Patient.ndjson.gz"
    path.write_bytes(gzip.compress(format_ndjson([build_patient()]).encode()))
    [member] = read_lookup_table(path).frame.to_dicts()
    assert (member["member_id"], member["sex"], len(member)) == ("p1", "female", 3)
    with pytest.raises(InputError, match=r"no claims.*--join"):
        read_claims(path)


@pytest.mark.parametrize("method_name", ["write_parquet", "write_excel"])
def test_binary_table_is_not_fhir(tmp_path, method_name):
    paths = [tmp_path / f"table-{index}.xlsx" for index in range(2)]
    for path in paths:
        getattr(pl.DataFrame({"resourceType": ["Claim"]}), method_name)(path)
    assert not is_fhir_file(paths[0], ReadOptions())
    assert group_related_files(paths, ReadOptions()) == [paths[:1], paths[1:]]
