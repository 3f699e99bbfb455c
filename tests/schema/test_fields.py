"""Claim fields: inferred, taken from a known layout, and set by the user."""

import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from claimsift.errors import InputError
from claimsift.records.raw_cells import restore_raw_cells
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.claim_schema_inference import infer_claim_schema
from claimsift.schema.fields import FIELDS
from claimsift.schema.known_layouts import find_layout, load_layouts
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Role, Roles
from tests.claim_factory import make_claims

CLAIMS = make_claims(600)
# Claims of three lines each, with the claim's total on every line.
LINES = CLAIMS.select(
    "Procedure",
    "Paid",
    ClaimID=pl.format("C{}", pl.row_index() // 3),
    LineNo=pl.row_index() % 3 + 1,
).with_columns(
    CLAIMS.select("Member", "Provider", "Start")[np.arange(600) // 3 * 3].get_columns()
).with_columns(TotalPaid=pl.col("Paid").sum().over("ClaimID").round(2))  # fmt: skip


def infer_schema(frame, roles=None, **fields):
    records = to_records(frame, infer_roles(frame, roles, fields=fields))
    return infer_claim_schema(records.roles, records.numeric_values, records.codes)


def cycle_values(*values):
    return pl.Series(np.resize(values, len(CLAIMS)))


def test_line_numbers_of_a_single_claim_are_not_its_claim_id():
    schema = infer_schema(LINES[:3], {"ClaimID": Role.ID, "LineNo": Role.ID})
    assert (schema.claim, schema.line) == ("ClaimID", "LineNo")


def test_every_field_is_inferred_from_names():
    frame = LINES.drop("TotalPaid", "Provider").with_columns(
        OriginalClaimID=pl.when(pl.row_index() % 50 == 49).then(pl.lit("C1")),
        PayerClaimNo=pl.format("X{}", "ClaimID"),
        FrequencyCode=cycle_values(1, 1, 1, 7),
        ClaimStatus=cycle_values("paid", "denied"),
        BillingNPI=cycle_values(*range(1000000001, 1000000041)),
        RenderingNPI=cycle_values(*range(1100000001, 1100000031)),
        ReferringProviderID=cycle_values("R1", "R2", "R3"),
        Specialty=cycle_values("cardiology", "surgery"),
        End=pl.col("Start") + pl.duration(days=2),
        PaidDate=pl.col("Start") + pl.duration(days=1),
        Mod1=cycle_values("25", "LT"),
        Mod2=cycle_values("59", ""),
        Dx1=CLAIMS["Dx1"],
        Units=CLAIMS["Units"],
        POS=cycle_values(11, 22),
        BilledAmount=pl.col("Paid") * 3,
        AllowedCharge=pl.col("Paid") * 2,
    )
    schema = infer_schema(frame)
    assert schema.describe_fields() == {
        "claim": "ClaimID",
        "line": "LineNo",
        "original_claim": "OriginalClaimID",
        "payer_claim": "PayerClaimNo",
        "frequency_code": "FrequencyCode",
        "status": "ClaimStatus",
        "member": "Member",
        "billing_provider": "BillingNPI",
        "rendering_provider": "RenderingNPI",
        "specialty": "Specialty",
        "service_date": "Start",
        "end_date": "End",
        "paid_date": "PaidDate",
        "procedure": "Procedure",
        "modifiers": ["Mod1", "Mod2"],
        "diagnoses": ["Dx1"],
        "units": "Units",
        "place_of_service": "POS",
        "billed_amount": "BilledAmount",
        "allowed_amount": "AllowedCharge",
        "paid_amount": "Paid",
    }
    assert ClaimSchema.from_state(schema.to_state()) == schema


def test_fields_are_inferred_from_well_known_values():
    frame = CLAIMS.drop("Dx1", "Dx2", "Dx3").with_columns(
        Outcome=cycle_values("PAID", "DENIED", "REVERSED"),
        Qualifier=cycle_values("25", "LT", "RT", "59"),
        Condition=cycle_values("I10", "E11.9", "J06.9", "A01.0"),
    )
    schema = infer_schema(frame)
    assert (schema.status, schema.modifiers) == ("Outcome", ["Qualifier"])
    assert schema.diagnoses == ["Condition"]


def test_negative_integers_are_ids():
    frame = CLAIMS.with_columns(
        -pl.col("ClaimID", "Member", "Provider").str.slice(1).cast(int) - 1000
    ).rename({"Member": "MemberID"})
    schema = infer_schema(frame)
    assert (schema.claim, schema.member, schema.provider) == ("ClaimID", "MemberID", "Provider")


def test_a_column_with_few_members_outranks_an_empty_one():
    frame = CLAIMS.drop("Member", "Provider").with_columns(
        MBR_ALT_ID=cycle_values("9AB1", "8CD2", "7EF3"), MemberNo=pl.lit(None, pl.String)
    )
    assert infer_schema(frame).entities == ["MBR_ALT_ID"]


@pytest.mark.parametrize("name", ["PTNT_PAY_AMT", "MemberPaid", "OtherPayerPaid"])
def test_what_others_pay_is_not_the_paid_amount(name):
    frame = CLAIMS.rename({"Paid": "TotalCost"}).with_columns(cycle_values(5.0, 20).alias(name))
    assert infer_schema(frame).paid_amount == "TotalCost"


def test_a_header_amount_is_ignored_beside_a_line_amount():
    schema = infer_schema(LINES)
    assert (schema.paid_amount, schema.roles.by_column["TotalPaid"]) == ("Paid", Role.IGNORED)


@pytest.mark.parametrize("as_dicts", [False, True])
def test_a_header_amount_alone_counts_once_and_keeps_its_text(as_dicts):
    frame = LINES.drop("Paid").with_columns(
        pl.col("TotalPaid").cast(pl.String).str.strip_suffix(".0")
    )
    roles = Roles.from_toml(infer_roles(frame).to_toml())
    records = to_records(frame[:90].to_dicts() if as_dicts else frame[:90], roles)
    assert records.to_frame()["TotalPaid"].sum() == pytest.approx(LINES["Paid"][:90].sum())
    raw = restore_raw_cells(records.to_frame(), records.get_lossy_cells())
    assert raw["TotalPaid"].equals(frame["TotalPaid"][:90])


def test_a_total_on_one_claim_type_leaves_the_other_types_alone():
    is_facility = pl.col("ClaimID").str.ends_with("7")
    frame = LINES.with_columns(
        ClaimType=pl.when(is_facility).then(pl.lit("I")).otherwise(pl.lit("P")),
        Paid=pl.when(is_facility).then("TotalPaid").otherwise("Paid"),
    ).drop("TotalPaid")
    paid = to_records(frame, infer_roles(frame)).to_frame()["Paid"]
    assert paid.sum() == pytest.approx(LINES["Paid"].sum())
    results = Detector(budget=0.2).fit_score(frame).filter(frame["ClaimType"] == "I")
    assert not any("for Procedure" in text for texts in results["reasons"] for text in texts)


@pytest.mark.parametrize(
    "columns",
    [
        {"Paid": pl.lit(25.0)},
        {name: pl.col(name).first().over("ClaimID") for name in ("Paid", "Procedure")},
    ],
    ids=["flat fee", "repeated service"],
)
def test_equal_line_amounts_are_not_a_total(columns):
    assert infer_roles(LINES.drop("TotalPaid").with_columns(**columns)).claim_totals is None


@pytest.mark.parametrize("layout", load_layouts(), ids=lambda layout: layout.name)
def test_a_layout_sets_its_preferred_columns(layout):
    assert layout.fields.keys() <= FIELDS.keys()
    assert set(layout.roles) <= set(Role)
    sources = {
        "claim": "ClaimID",
        "line": "LineNo",
        "member": "Provider",  # Inference would swap these two.
        "billing_provider": "Member",
        "service_date": "Start",
        "procedure": "Procedure",
        "paid_amount": "Paid",
    }
    expected = {name: layout.fields[name][0] for name in sources}
    columns = dict.fromkeys(layout.required[0], pl.lit(None, pl.String))
    frame = LINES.select(**columns | {expected[name]: sources[name] for name in sources})
    assert find_layout(map(str.swapcase, frame.columns)) is layout
    assert infer_schema(frame).describe_fields().items() >= expected.items()


def test_a_layout_skips_sparse_candidates_and_yields_to_the_user():
    frame = LINES.select(
        claim_id="ClaimID",
        claim_line_number="LineNo",
        claim_start_date="Start",
        member_id="Member",
        billing_npi=pl.when(pl.row_index() < 30).then("Provider"),
        rendering_npi="Provider",
        paid_amount=pl.lit(None, pl.Float64),
        charge_amount="Paid",
        race_code=pl.lit("2"),
    )
    schema = infer_schema(frame)
    assert (schema.provider, schema.paid_amount) == ("rendering_npi", "charge_amount")
    assert infer_schema(frame, provider="billing_npi").provider == "billing_npi"
    assert infer_schema(frame, {"rendering_npi": "ignored"}).provider == "billing_npi"
    assert schema.roles.by_column["race_code"] is Role.IGNORED


def test_a_field_gives_its_column_the_role_that_it_needs():
    frame = LINES.rename({"ClaimID": "Batch"}).with_columns(
        Fee=pl.row_index(), Day=pl.col("Start") + pl.duration(days=3)
    )
    schema = infer_schema(
        frame, claim="batch", member="Procedure", paid_amount="Fee", service_date="Day"
    )
    assert (schema.claim, schema.line, schema.start_date) == ("Batch", "LineNo", "Day")
    assert (schema.parties, schema.paid_amount) == (["Procedure", "Provider"], "Fee")
    assert schema.roles.by_column["Start"] is Role.DATE
    assert Roles.from_toml(schema.roles.to_toml()).fields == schema.roles.fields


@pytest.mark.parametrize(
    ("roles", "fields", "message"),
    [
        ({}, {"patient": "Member"}, "'patient' is not a field"),
        ({}, {"member": "Absent"}, "no column 'Absent' for the field member"),
        ({}, {"member": 3}, "takes column names"),
        ({}, {"member": ["Member", "Sex"]}, "more than one column"),
        ({}, {"member": "Member", "provider": "Member"}, "cannot be both"),
        ({}, {"member": "Paid", "paid_amount": "Paid"}, "needs the role amount"),
        ({"Member": "ignored"}, {"member": "Member"}, "needs the role entity"),
    ],
)
def test_invalid_fields_are_rejected(roles, fields, message):
    with pytest.raises(InputError, match=message):
        Detector(roles=roles, fields=fields).fit(CLAIMS)


def test_a_lone_provider_is_not_the_member():
    frame = CLAIMS.drop("Member")
    detector = Detector(budget=1).fit(frame)
    assert (detector.schema_.member, detector.schema_.provider) == (None, "Provider")
    copy = frame[-1].with_columns(ClaimID=pl.lit("COPY"))
    reasons = detector.process(copy)["reasons"][0]
    assert "Provider" in next(reason for reason in reasons if frame["ClaimID"][-1] in reason)


def test_detector_fields_survive_a_save(tmp_path):
    detector = Detector(fields={"member": None, "provider": "Member"}).fit(CLAIMS)
    detector.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model")
    assert loaded.schema_.parties == ["Member"]
    assert loaded.fit(CLAIMS).schema_.provider == "Member"
