from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.records.table_parsing import to_records
from claimsift.schema.role_inference import MAX_COLUMNS, infer_roles
from claimsift.schema.roles import Role

EXPECTED_ROLES = ["id", "entity", "time", "code", "code", "number", "amount"]


def infer_added_column_role(claims, name, cells):
    cells = (list(cells) * claims.height)[: claims.height]
    return infer_roles(claims.with_columns(pl.Series(name, cells))).by_column[name]


def infer_role_list(frame, overrides=None):
    return list(infer_roles(frame, overrides).by_column.values())


@pytest.mark.parametrize(
    "names",
    [
        ["ClaimID", "MemberID", "ServiceDate", "Procedure", "DiagnosisCode", "Units", "Paid"],
        ["CLM_ID", "BENEID", "CLM_FROM_DT", "HCPCS_CD", "ICD9_DGNS_CD_1", "QTY", "CLM_PMT_AMT"],
        ["结算单号", "个人编码", "就诊日期", "项目", "诊断编码", "数量", "费用（元）"],
    ],
)
def test_claim_roles_are_inferred_for_each_naming_convention(claims, names):
    assert (
        infer_role_list(claims.rename(dict(zip(claims.columns, names, strict=True))))
        == EXPECTED_ROLES
    )


def test_roles_are_inferred_from_values_without_names(claims):
    frame = claims.drop("DiagnosisCode")
    frame.columns = list("abcdef")
    assert infer_role_list(frame) == ["id", "entity", "time", "code", "number", "amount"]


def test_string_columns_have_the_same_roles_as_typed_columns(claims):
    assert infer_role_list(claims.cast(pl.String).fill_null("NA")) == EXPECTED_ROLES


@pytest.mark.parametrize("column", ["Paid", "Units", "ServiceDate"])
@pytest.mark.parametrize("row_count", [3, 300])
def test_one_invalid_cell_does_not_change_the_role(claims, column, row_count):
    texts = claims.head(row_count).cast(pl.String)
    texts[1, column] = "see note"
    assert infer_role_list(texts) == EXPECTED_ROLES


def test_numeric_array_columns_have_the_number_role():
    rng = np.random.default_rng(0)
    columns = [
        rng.normal(size=500),
        rng.integers(0, 2, 500),
        rng.integers(10**7, 10**9, 500),
        rng.choice(rng.integers(1000, 9000, 30), 500, p=rng.dirichlet([0.3] * 30)),
        np.round(rng.lognormal(5, 1, 500), 2),
        np.full(500, np.nan),
    ]
    assert set(infer_role_list(convert_to_frame(np.column_stack(columns)))) == {Role.NUMBER}


def test_repeated_large_integer_columns_have_the_code_role():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.3] * 50)
    table = np.column_stack(
        [rng.choice(rng.integers(1e5, 3e5, 50), 2000, p=probabilities) for _ in "abc"]
    )
    assert set(infer_role_list(convert_to_frame(table))) == {Role.CODE}


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("AgentID", range(500, 530), "entity"),
        ("AttendingPhysician", ["PHY1", "PHY2"], "entity"),
        ("HospitalName", ["St Mary", "County General"], "entity"),
        ("ProviderType", [1, 2, 3], "code"),
        ("DrugName", ["Aspirin", "Metformin HCl"], "code"),
        ("AddressChange", ["no change", "1 year"], "code"),
        ("x", ["0450", "0636", "1200"], "code"),
        ("x", ["V5861", "E9174", *map(str, range(4000, 4050))], "code"),
        ("ICD9", [401.9, 250.01], "code"),
        ("DRG_payment", [5200, 7100], "amount"),
        ("Copay", ["$5.00", "$1,010.50"], "amount"),
        ("NumberOfVisits", [1, 2], "number"),
        ("x", [20240105, 20241130], "date"),
        ("PaidDate", [45300, 45400], "date"),
        ("FraudFound", ["Yes", "No"], "label"),
        ("x", ["ok", "fraud", "unkn"], "label"),
        ("class", ["economy", "business", "first"], "code"),
        ("FraudScore", np.linspace(0, 1, 50), "ignored"),
        ("Unnamed: 0", range(900, 0, -3), "ignored"),
        ("x", range(1, 301), "ignored"),
        ("x", [f"called the office about visit {n} today" for n in range(300)], "ignored"),
    ],
)
def test_additional_column_has_expected_role(claims, name, cells, role):
    assert infer_added_column_role(claims, name, cells) == role


@pytest.mark.parametrize(
    "name",
    [
        *("Name", "PatientName", "LAST_NAME", "BENE_RACE_CD", "Race", "Ethnicity", "Religion"),
        *("ApplicantRace", "MemberNameFirst", "first"),
        *("E-mail", "HomePhone", "Address Line 1", "SSN", "NationalID", "PassportNo"),
        *("姓名", "身份证号", "联系电话", "家庭住址", "民族", "宗教信仰"),
    ],
)
def test_private_columns_are_ignored_by_name(claims, name):
    assert infer_added_column_role(claims, name, [1, 2, 3]) == "ignored"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", ["a@example.org", "b@example.org"]),
        ("x", ["900-12-3456", "900-65-4321"]),
        ("x", ["(202) 555-0101", "202-555-0102"]),
        ("x", [13800000001, 13900000002]),
        ("编号", ["110101199003070001", "11010119900307002X"]),
        ("x", ["White", "Black", "Asian", "Hispanic"]),
        ("x", ["12 High Street", "7 Elm Rd"]),
        ("Patient", ["Jane Doe", "Roe, Richard"]),
        ("患者", ["张三", "李四"]),
    ],
)
def test_private_columns_are_ignored_by_value(claims, name, cells):
    assert infer_added_column_role(claims, name, cells) == "ignored"


def test_override_enables_a_private_column(claims):
    frame = claims.with_columns(SSN=pl.lit("900-12-3456"))
    assert infer_role_list(frame, {"ssn": "entity"})[-1] == "entity"


def test_override_replaces_inferred_time_and_label_columns(claims):
    frame = claims.with_columns(Start=date(2024, 1, 1), label=0, Audit=1)
    roles = infer_roles(frame, {"Start": Role.TIME, "Audit": Role.LABEL}).by_column
    assert [roles[name] for name in ("ServiceDate", "label")] == ["date", "ignored"]


@pytest.mark.parametrize("name", ["DOB", "出生日期", "x"])
def test_birth_date_is_not_the_time_column(claims, name):
    births = [date(1930, 1, 1) + timedelta(80 * row) for row in range(300)]
    assert infer_added_column_role(claims.drop("ServiceDate"), name, births) == "date"


def test_earliest_date_is_the_time_column_regardless_of_column_order(claims):
    start = pl.col("ServiceDate")
    frame = claims.select(a=start + timedelta(3), b=start, c=start + timedelta(30))
    assert infer_roles(frame).get_columns(Role.TIME) == ["b"]


def test_counter_as_time_column_preserves_order(claims):
    frame = claims.with_columns(step=pl.int_range(300).reverse() * 1000)
    records = to_records(frame, infer_roles(frame, {"step": Role.TIME}))
    assert records.get_time_order().tolist() == list(range(299, -1, -1))


def test_empty_column_role_is_inferred_from_name_and_siblings(claims):
    frame = claims.with_columns(Slot1=pl.col("Units") / 3, Slot2=None, DeathDate=None, Other=None)
    assert infer_role_list(frame)[-3:] == ["number", "date", "code"]


@pytest.mark.parametrize("names", [("ClaimID", "LineNo"), ("a", "b")])
def test_claim_and_line_number_form_a_composite_id(claims, names):
    row = pl.int_range(300)
    frame = claims.drop("ClaimID").with_columns(
        ("C" + (row // 3).cast(pl.String)).alias(names[0]), (row % 3 + 1).alias(names[1])
    )
    assert infer_roles(frame).id_columns == list(names)


def test_exact_duplicate_rows_do_not_disqualify_the_id(claims):
    assert infer_roles(claims.vstack(claims.head(2))).id_columns == ["ClaimID"]


@pytest.mark.parametrize("column_selector", [pl.all(), pl.col("ClaimID", "ServiceDate", "Paid")])
def test_reversal_with_the_same_claim_number_keeps_the_id(claims, column_selector):
    frame = claims.vstack(claims.head(12).with_columns(-pl.col("Paid")))
    assert infer_roles(frame.select(column_selector)).id_columns == ["ClaimID"]


def test_claim_number_shared_by_two_members_is_not_the_id(claims):
    frame = claims.vstack(claims.head(2).with_columns(MemberID=pl.lit("M-other")))
    assert infer_roles(frame).by_column["ClaimID"] == "ignored"


def test_unique_member_ids_and_amounts_are_not_the_id(claims):
    frame = claims.drop("MemberID").rename({"ClaimID": "MemberID"})
    assert infer_roles(frame).id_columns == []


def test_joined_columns_are_not_the_time_or_amount(claims):
    roles = infer_roles(claims, None, ["ServiceDate", "Paid"]).by_column
    assert [roles["ServiceDate"], roles["Paid"]] == ["date", "number"]


def test_too_many_columns_are_rejected():
    with pytest.raises(InputError, match="classify"):
        infer_roles(convert_to_frame(np.zeros((2, MAX_COLUMNS + 1))))


@pytest.mark.parametrize("names", [("Start", "End"), ("From", "To"), ("Admitted", "Discharged")])
def test_excel_serials_are_dates_without_a_date_suffix(claims, names):
    serials = (claims["ServiceDate"] - date(1899, 12, 30)).dt.total_days().head(12)
    frame = claims.head(12).drop("ServiceDate")
    frame = frame.with_columns(serials.alias(names[0]), (serials + 2).alias(names[1]))
    assert infer_role_list(frame)[-2:] == ["time", "date"]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("c7", [45_300 + day % 90 for day in range(300)], "date"),
        ("c7", [41_000 + 25 * (step % 90) for step in range(300)], "number"),
        ("Start", [1_200_000 + step**2 * 10 for step in range(300)], "number"),
        ("c7", [f"{100_000 + 37 * (row % 140):09}" for row in range(300)], "entity"),
        ("c7", [100_000 + 37 * (row % 140) for row in range(300)], "entity"),
        ("Diagnosis", ["401.9", "250.00", "486"], "code"),
        ("mcc", ["5.411", "5.812"], "code"),
        ("MOD1", [25, 59, None], "code"),
        ("cost_center", [410, 420, 955], "code"),
        ("tot_chg", [120, 75, 31], "amount"),
        ("patient_first", ["Ann", "Bo"], "ignored"),
        ("ssn_last4", [1234, 8812], "ignored"),
        ("member_tax_id", [123456789, 987654321], "ignored"),
        ("Nationality", ["FR", "PL"], "ignored"),
    ],
)
def test_abbreviated_and_generic_names_have_expected_roles(claims, name, cells, role):
    assert infer_added_column_role(claims, name, cells) == role


@pytest.mark.parametrize("name", ["c1", "sub_id", "rx_number"])
def test_unique_key_in_a_small_sample_is_not_the_id(claims, name):
    keys = [f"W{key}" for key in np.random.default_rng(0).choice(90_000, 60, replace=False)]
    frame = claims.head(60).drop("ClaimID", "MemberID").with_columns(pl.Series(name, keys))
    assert infer_roles(frame).id_columns == []


def test_dense_unique_integers_are_the_id(claims):
    numbers = 700_000 + np.random.default_rng(0).choice(600, 300, replace=False)
    assert infer_roles(claims.drop("ClaimID").with_columns(c0=numbers)).id_columns == ["c0"]


@pytest.fixture
def unnamed_lines(claims):
    row = pl.int_range(300)
    frame = claims.drop("ClaimID").with_columns(a="C" + (row // 3).cast(pl.String), b=row % 3 + 1)
    return frame.with_columns(pl.col("ServiceDate").first().over("a"))


def test_line_adjustments_do_not_disqualify_the_composite_id(unnamed_lines):
    adjusted = unnamed_lines.filter(b=2).head(10).with_columns(a=pl.col("a") + "000")
    assert infer_roles(unnamed_lines.vstack(adjusted)).id_columns == ["a", "b"]


def test_unnamed_claim_number_is_not_an_entity(unnamed_lines):
    assert infer_roles(unnamed_lines.drop("b")).get_columns(Role.ENTITY) == ["MemberID"]


def test_result_columns_of_an_earlier_scan_are_ignored(claims):
    scored = claims.with_columns(score=pl.col("Paid") / 1e6, flagged=False, reasons=None)
    assert infer_role_list(scored) == EXPECTED_ROLES + ["ignored"] * 3
