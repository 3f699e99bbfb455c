"""A few typed lines with a schema, and helpers that run one rule on them."""

from dataclasses import replace
from datetime import datetime

import polars as pl

from claimsift.rules.analyst_rules import RuleCheck
from claimsift.rules.column_scope import ColumnScope
from claimsift.rules.rule_file import parse_rule_set
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role, Roles

LINES = pl.DataFrame(
    {
        "claim_id": ["C1", "C2", "C3", "C4"],
        "member_id": ["M1", "M2", "007", None],
        "npi": ["1234567893", "1999999984", "1234567893", None],
        "dos": [datetime(2024, 3, 1), datetime(2024, 3, 31, 15), datetime(2025, 2, 28), None],
        "Birth Date": [datetime(2006, 3, 1), datetime(2006, 4, 1), datetime(1960, 2, 29), None],
        "hcpcs": ["99213", "j1745", "00100", None],
        "pos": ["02", "11.0", "2", None],
        "mod1": ["25", None, "59", None],
        "mod2": [None, None, "25", None],
        "dx1": ["E119", "e11.65", "0420", None],
        "*": ["it's", "1E5", "2024-05-06", None],
        "qty": [1.0, 0.0, 3.0, None],
        "paid": [0.1, 250.0, 30.5, None],
    }
)
_ROLES = {
    **dict.fromkeys(LINES.columns, Role.CODE),
    **dict.fromkeys(["member_id", "npi"], Role.ENTITY),
    **{"claim_id": Role.ID, "dos": Role.TIME, "Birth Date": Role.DATE, "*": Role.IGNORED},
    **{"qty": Role.NUMBER, "paid": Role.AMOUNT},
}
SCHEMA = replace(
    ClaimSchema(
        Roles(_ROLES), "claim_id", None, "member_id", "npi", [], "dos", *[None] * 3, [], []
    ),
    paid_amount="paid",
    procedure="hcpcs",
    units="qty",
    modifiers=["mod1", "mod2"],
    diagnoses=["dx1"],
)
LISTS = {"watch": ["1999999984", "5"], "codes": ["100", "J1745"], "empty": []}


def compile_rule(when, extra=""):
    rule_set = parse_rule_set(f'[[rule]]\nname = "r"\nwhen = """{when}"""\n{extra}', LISTS)
    return RuleCheck(rule_set.rules[0], ColumnScope(SCHEMA), rule_set.lists)


def find_rows(check, lines=LINES):
    return check.find_hits(lines, SCHEMA)["row"].to_list()
