import pytest

from claimsift.errors import InputError
from claimsift.schema.roles import Role, Roles, find_column


def test_toml_round_trip_preserves_state():
    roles = Roles({"Claim No.": "id", "总费用": "amount", "Sex": "code"}, {"总费用": ","}, ["Sex"])
    assert Roles.from_toml("\ufeff" + roles.to_toml()).to_state() == roles.to_state()


def test_column_lists_are_in_natural_sort_order():
    roles = Roles({"Dx10": "code", "dx2": "code", "Member": "entity"})
    assert roles.hashed_columns == ["dx2", "Dx10", "Member"]


def test_line_number_is_last_in_composite_id():
    assert Roles({"LineNo": "id", "TransactionID": "id"}).get_columns(Role.ID) == [
        "TransactionID",
        "LineNo",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[columns\n", "not valid TOML"),
        ('Paid = "amount"', r"\[columns\] table"),
        ('[columns]\nPaid = "money"', "'money' is not a role .column 'Paid'"),
        ('[columns]\nA = "time"\nB = "time"', "Only one column can be the time"),
        ('[columns]\nA = "date"\n[spellings]\nA = "dmy"', "spelling of 'A'"),
    ],
)
def test_invalid_toml_error_states_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        Roles.from_toml(text)


def test_find_column_ignores_case_and_whitespace():
    assert find_column(" claim id", ["Paid", "ClaimID"]) == "ClaimID"


def test_unknown_column_error_lists_the_columns():
    with pytest.raises(InputError, match=r"no column 'Payd'.*'Paid'"):
        find_column("Payd", ["Paid"])
