"""The state and net amount of each line, for each way in which payers mark adjustments."""

from dataclasses import replace
from datetime import date
from itertools import permutations

import polars as pl
import pytest

from claimsift.records.adjustments import classify_records
from claimsift.records.life_cycle import resolve_life_cycle
from claimsift.records.line_links import build_links
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Roles

DEFAULTS = {
    "claim": ("id", None),
    "line": ("id", None),
    "payer_claim": ("ignored", None),
    "original_claim": ("ignored", None),
    "frequency_code": ("code", None),
    "CLM_ADJSMT_TYPE_CD": ("number", None),
    "status": ("code", None),
    "member": ("entity", "M1"),
    "provider": ("entity", "P1"),
    "start_date": ("time", date(2024, 1, 1)),
    "paid_date": ("date", None),
    "procedure": ("code", "99213"),
    "paid_amount": ("amount", None),
}
SCHEMA = ClaimSchema(
    Roles({name: role for name, (role, _) in DEFAULTS.items()}),
    other_entities=[],
    end_date=None,
    code_groups=[],
    attribute_columns=[],
    **{name: name for name in DEFAULTS if name.islower()},
)
LATER = {"paid_date": date(2024, 3, 1)}
SECOND = {"line": "2", "procedure": "36415"}


def make_line(claim, amount, state, net_paid=None, *, code=None, original=None, **cells):
    """Return a record, and its expected state and net amount."""
    row = {name: default for name, (_, default) in DEFAULTS.items()}
    row |= {"claim": claim, "paid_amount": amount, "frequency_code": code}
    expected = state, amount * (state == "in force") if net_paid is None else net_paid
    return row | {"original_claim": original} | cells, expected


def make_cclf_line(claim, adjustment_type, state):
    return make_line(claim, 100, state, CLM_ADJSMT_TYPE_CD=adjustment_type)


def check_lines(lines):
    rows, expected = zip(*lines, strict=True)
    schema = SCHEMA
    if rows[0]["CLM_ADJSMT_TYPE_CD"] is not None:
        schema = replace(SCHEMA, frequency_code="CLM_ADJSMT_TYPE_CD")
    records = to_records(list(rows), schema.roles)
    result = resolve_life_cycle(records.to_frame(), schema)
    assert result.select("state", "net_paid").rows() == list(expected), rows
    assert result["is_in_force"].equals(result["state"] == "in force")
    links = build_links(records.to_frame(), schema)
    assert classify_records(records, schema).tolist() == links.kind.tolist()
    assert build_links(records, schema).to_frame().equals(links.to_frame())
    return result


UNORDERED_CASES = {
    "replacement with the same id": [
        make_line("A", 100, "replaced", code="1"),
        make_line("A", 80, "in force", code="7", procedure="99212"),
    ],
    "replacement drops a line": [
        make_line("A", 100, "replaced", line="1"),
        make_line("A", 5, "replaced", **SECOND),
        make_line("B", 100, "in force", line="1", original="A"),
    ],
    "chain by the payer's ids": [
        make_line("A", 100, "replaced", payer_claim="900"),
        make_line("A", 90, "replaced", payer_claim="901", original="0900", code="137"),
        make_line("B", 80, "in force", payer_claim="902", original="901", code="137"),
    ],
    "void with one line": [
        make_line("south:A", 100, "voided", line="1"),
        make_line("south:A", 5, "voided", **SECOND),
        make_line("south:V", 0, "void", line="1", original="A", code="8"),
    ],
    "void of a replacement": [
        make_line("A", 100, "voided"),
        make_line("B", 100, "voided", original="A", code="7"),
        make_line("V", 100, "void", original="B", code="8"),
    ],
    "reversal and replacement": [
        make_line("A", 100, "reversed"),
        make_line("V", -100, "reversal", original="A", status="22"),
        make_line("B", 100, "in force", original="A", status="1"),
    ],
    "reversal of one line": [
        make_line("A", 100, "in force", line="1"),
        make_line("A", 5, "reversed", **SECOND),
        make_line("A", -5, "reversal", **SECOND),
    ],
    "reversal with another id": [
        make_line("A", 100, "reversed"),
        make_line("V", -100, "reversal"),
        make_line("B", 100, "in force", member="M2"),
    ],
    "partial reversal": [make_line("A", 100, "in force", 79.9), make_line("A", -20.1, "reversal")],
    "reversal without its original": [
        make_line("V", -100, "reversal", -100, original="A"),
        make_line("B", 100, "in force", original="A"),
    ],
    "positive reversal by status": [
        make_line("A", 100, "voided", status="Paid"),
        make_line("A", 100, "void", status="REVERSED", **LATER),
        make_line("B", 70, "denied", status="Denied"),
    ],
    "adjustment types without a link": [
        make_cclf_line("A", 0, "voided"),
        make_cclf_line("V", 1, "void"),
        make_cclf_line("B", 2, "in force"),
    ],
    "adjustment types without the original": [
        make_cclf_line("V", 1, "void"),
        make_cclf_line("B", 2, "in force"),
    ],
    "replacement without a link": [
        make_line("A", 100, "replaced"),
        make_line("B", 90, "in force", code="7"),
        make_line("C", 5, "in force", procedure="36415"),
    ],
    "originals that name themselves or a placeholder": [
        make_line("A", 100, "in force", original="A"),
        make_line("B", 100, "in force", original="0"),
        make_line("C", 100, "in force", original="~"),
    ],
    "reversal netted into its original": [
        make_line("A", 0, "voided", payer_claim="900", status="22"),
        make_line("A", 90, "in force", original="900", code="7", status="1"),
    ],
    "reused claim id": [
        make_line("A", 100, "voided", payer_claim="900"),
        make_line("A", 100, "in force", payer_claim="901"),
        make_line("A", 100, "void", payer_claim="902", original="900", code="8"),
    ],
}
ORDERED_CASES = {
    "latest replacement": [
        make_line("A", 100, "replaced", line="1"),
        make_line("A", 90, "replaced", line="1", code="7"),
        make_line("A", 80, "in force", line="1", code="7", procedure="99212"),
    ],
    "void after a replacement": [
        make_line("A", 100, "voided"),
        make_line("A", 100, "voided", code="7"),
        make_line("A", 100, "void", code="8"),
    ],
    "duplicate beside a rebill": [
        make_cclf_line("A", 0, "voided"),
        make_cclf_line("D", 0, "in force"),
        make_cclf_line("V", 1, "void"),
        make_cclf_line("B", 2, "in force"),
    ],
    "original with an updated status": [
        make_line("A", 100, "void", status="Reversed"),
        make_line("V", -100, "reversal", status="Reversed"),
        make_line("B", 100, "in force", status="Paid"),
    ],
    "one adjusted line": [
        make_line("A", 100, "in force", line="1", status="Paid"),
        make_line("A", 5, "in force", status="Adjusted", **SECOND),
    ],
}


@pytest.mark.parametrize("name", UNORDERED_CASES)
def test_adjustments_are_linked_in_any_order(name):
    for lines in permutations(UNORDERED_CASES[name]):
        check_lines(lines)


@pytest.mark.parametrize("name", ORDERED_CASES)
def test_order_decides_where_nothing_else_does(name):
    check_lines(ORDERED_CASES[name])


def test_versions_share_a_group_and_name_their_replacement():
    unrelated = make_line("C", 5, "in force", procedure="36415")
    result = check_lines([*UNORDERED_CASES["adjustment types without a link"], unrelated])
    assert result["replaced_by"].to_list() == [2, None, None, None]
    assert result["claim_group"].rank("dense").to_list() == [1, 1, 1, None]


def test_table_without_claim_fields_is_in_force():
    schema = replace(SCHEMA, **{name: None for name in DEFAULTS if name.islower()})
    for row_count in (0, 2):
        result = resolve_life_cycle(pl.DataFrame({"x": range(row_count)}), schema)
        assert result.select("is_in_force", "net_paid").rows() == [(True, None)] * row_count


@pytest.mark.filterwarnings("error")
def test_extreme_amounts_are_paired_and_netted_exactly():
    small, large = 2.0**1020, 2.0**1022
    check_lines(
        [
            make_line("A", large, "in force", large - small),
            make_line("A", -small, "reversal"),
            make_line("B", large, "reversed", member="M2"),
            make_line("B", -large, "reversal", member="M2"),
        ]
    )
