import itertools

import polars as pl
import pytest

from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Role

PRIVATE_NAMES = """
    MemberRaceCategory MEMBERRACECATEGORY RTI_RACE_CD SelfReportRace member_race_primary MBR_ETH_CD
    ETHNCTY_CD RacialGroup TribalAffiliation PreferredLanguage CountryOfBirth SexualOrientation
    MaritalStatus GuarantorName GUAR_NM MBR_FST_NM PatientNameText MemberMiddleInitial SpouseFirst
    MemberSSNNumber SocSecNo DriversLicenseNbr GuarantorTaxID PatientPhoneHome HomeTel MBR_ADDR_LN_1
"""
OTHER_NAMES = """
    TraceNumber EFT_TRACE_NO GracePeriod BraceType ParacetamolDose Method PaymentMethod ProviderTIN
    HospitalName DrugName GuarantorID DependentCount PhoneConsultCount AddressState Automobile
    Gender MemberAge MemberID Hotel WhiteCellCount GoodFaithEstimate ADMSSN_NO
"""
NAME_PARTS = list(itertools.product(["Ann", "José", "Wei", "Tom"], ["Lee", "O'Neil", "Diaz"]))


def infer_role(name, values):
    cells = list(itertools.islice(itertools.cycle(values), 240))
    return infer_roles(pl.DataFrame({name: cells, "Paid": 12.5})).by_column[name]


def test_private_column_names_are_recognized():
    names = PRIVATE_NAMES.split() + OTHER_NAMES.split()
    private = [name for name in names if categorize_name(name) is ColumnNameCategory.PRIVATE]
    assert private == PRIVATE_NAMES.split()


@pytest.mark.parametrize("column", ["Guarantor", "RESPONSIBLE_PARTY", "Next of kin", "Subscriber"])
@pytest.mark.parametrize("template", ["{0} {1}", "{1},{0} A", "{1}^{0}", "{0} Maria {1} Jr."])
def test_personal_names_are_ignored(column, template):
    assert infer_role(column, [template.format(*parts) for parts in NAME_PARTS]) is Role.IGNORED


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("Spouse", ["Y", "N"], Role.CODE),
        ("Guarantor", [f"G{number:05}" for number in range(60)], Role.ENTITY),
        ("Hospital", ["Mercy General", "Saint Luke"], Role.ENTITY),
    ],
)
def test_flags_ids_and_organizations_are_scored(column, values, expected):
    assert infer_role(column, values) is expected


@pytest.mark.parametrize("template", ["{0}12 {1}345", "{1}, {0} 2ND", "1042 - {0} {1}"])
def test_guarantor_names_with_digits_are_ignored(template):
    names = [template.format(*parts) for parts in NAME_PARTS]
    assert infer_role("Guarantor", names) is Role.IGNORED
