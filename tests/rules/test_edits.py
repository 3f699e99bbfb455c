import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

from benchmarks.edits_sql import build_queries, build_sql_lines, invent_tables
from claimsift import simulate_claim_lines
from claimsift.explanations.templates import render_reason
from claimsift.rules.edits import build_edit_checks
from claimsift.rules.edits.required_fields import describe_missing_fields
from claimsift.schema.roles import Role, Roles
from tests.rules.edit_lines import SCHEMA, build_random_edits

ENTRY = {"setting": "all", "start": date(2024, 1, 1), "end": date(2024, 6, 30), "rationale": "Why"}
PAIR = ENTRY | {"code": "00100", "second_code": "G0002", "indicator": 1}
LIMIT = ENTRY | {"code": "G0002", "limit": 2, "indicator": 2}
LINE = dict.fromkeys(SCHEMA.roles.by_column) | {
    "member": "M1",
    "billing_npi": "1000000001",
    "day": datetime(2024, 6, 30, 23),
    "code": "G0002",
    "units": 1.0,
    "paid": 10.0,
}


def list_sentences(kind, entries, changes, schema=SCHEMA):
    """Return the reason of each hit line by its row. Each of `changes` to `LINE` is a line."""
    [check] = build_edit_checks({kind: pl.DataFrame(entries)})
    lines = pl.DataFrame([LINE | change for change in changes])
    return {
        hit["row"]: render_reason(
            check.build_reason(hit, lines.row(hit["row"], named=True), f"L{hit['related_row']}")
        )
        for hit in check.find_hits(lines, schema).iter_rows(named=True)
    }


def assert_hits_equal_sql(lines, schema, tables):
    with closing(sqlite3.connect(":memory:")) as connection:
        for name, frame in (tables | {"lines": build_sql_lines(lines, schema)}).items():
            name, columns = name.replace("-", "_"), ", ".join(f'"{c}"' for c in frame.columns)
            connection.execute(f"CREATE TABLE {name} ({columns})")
            rows = frame.cast({pl.Date: pl.String}).rows()
            connection.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * frame.width)})", rows
            )
        for check in build_edit_checks(tables):
            query = build_queries(len(schema.modifiers))[check.name]
            expected = sorted(line for (line,) in connection.execute(query))
            hits = check.find_hits(lines[check.list_columns(schema)], schema)
            assert expected, check.name
            assert hits["row"].to_list() == expected, check.name
            assert hits["amount"].equals(lines[schema.paid_amount][expected])


@pytest.mark.parametrize("seed", range(3))
def test_hits_on_crowded_visits_equal_those_of_sql(seed):
    lines, tables = build_random_edits(seed)
    assert_hits_equal_sql(lines, SCHEMA, tables)


def test_hits_on_simulated_lines_equal_those_of_sql():
    lines = simulate_claim_lines(4000, seed=1).lines
    schema = replace(
        SCHEMA,
        roles=Roles(dict.fromkeys(lines.columns, Role.CODE)),
        **{"claim": "ClaimID", "member": "MemberID", "provider": "ProviderID", "units": "Units"},
        **{"start_date": "ServiceDate", "paid_amount": "Paid", "procedure": "Procedure"},
        rendering_provider=None,
        modifiers=["Modifier1", "Modifier2"],
    )
    assert_hits_equal_sql(lines, schema, invent_tables(build_sql_lines(lines, schema), 600, 0))


def test_hits_are_the_same_for_the_shuffled_candidates_of_each_day():
    lines, tables = build_random_edits(line_count=800)
    lines = lines.with_row_index()

    def list_hits(check, frame):
        hits = check.find_hits(frame, SCHEMA)
        return list(zip(frame["index"][hits["row"]], hits["detail"], strict=True))

    for check in build_edit_checks(tables):
        shuffled = lines.sample(fraction=1, shuffle=True, seed=0)
        days = shuffled.filter(check.select_candidates(shuffled, SCHEMA)).partition_by("day")
        assert sorted(hit for day in days for hit in list_hits(check, day)) == list_hits(
            check, lines
        )


@pytest.mark.parametrize(
    ("first", "second", "is_hit"),
    [
        ({"code": "100.0"}, {"code": " g0002"}, True),
        ({"code": "0100"}, {}, False),
        ({"member": "m1", "day": datetime(2024, 6, 30)}, {}, True),
        ({"day": datetime(2024, 7, 1)}, {"day": datetime(2024, 7, 1)}, False),
        ({"billing_npi": "1000000002"}, {}, False),
        ({"modifier_2": "25"}, {}, False),
        ({}, {"modifier_1": "gp,xs"}, False),
        ({}, {"modifier_1": "GP59"}, False),
        ({"modifier_1": "22"}, {"modifier_1": "7677"}, True),
        ({"modifier_1": "LT"}, {"modifier_2": "gp lt"}, True),
        ({"modifier_1": "LT"}, {"modifier_1": "LT", "modifier_2": "91"}, True),
        ({"modifier_1": "LT"}, {"modifier_1": "LT", "modifier_2": "XE"}, False),
        ({"modifier_1": "LT"}, {"modifier_1": "RT"}, False),
        ({"modifier_1": "LTF1"}, {"modifier_1": "LTF2"}, False),
        ({"modifier_1": "LT"}, {}, False),
    ],
)
@pytest.mark.parametrize("padding", [0, 200])
def test_pair_conditions(first, second, is_hit, padding):
    changes = [{"code": "00100"} | first, second, *[{"code": "OTHER"}] * padding]
    assert list(list_sentences("ptp", [PAIR], changes)) == [1] * is_hit


@pytest.mark.parametrize(
    ("settings", "expected_limits"),
    [
        (["hospital", "practitioner", "dme"], [1, 0, 2, 1]),
        (["hospital", "all"], [1, 0, 1, 1]),
        (["hospital"], [None, 0, None, 0]),
    ],
)
def test_each_line_meets_the_table_of_its_setting(settings, expected_limits):
    entries = [LIMIT | {"setting": setting, "limit": n} for n, setting in enumerate(settings)]
    claim_types = ["Professional", "institutional", "dme", None]
    changes = [{"claim_type": text, "member": f"M{text}", "units": 9.0} for text in claim_types]
    sentences = list_sentences("mue", entries, changes)
    limits = {row: int(text.split("limit is ")[1][0]) for row, text in sentences.items()}
    assert list(map(limits.get, range(4))) == expected_limits


def test_sentences():
    assert list_sentences("ptp", [PAIR], [{}, {"code": "00100"}]) == {
        0: "code G0002 is not payable with 00100 on L1, for the same member, provider and day, and "
        "neither line has a modifier that bypasses the edit (PTP effective 2024-01-01: Why)"
    }
    same_site = [{"modifier_1": "RT"}, {"code": "00100", "modifier_1": "RT"}]
    assert "have the same anatomic modifier" in list_sentences("ptp", [PAIR], same_site)[0]
    assert list_sentences("mue", [LIMIT], [{}, {"units": 2.0}])[0] == (
        "code G0002 has 3 units over 2 lines of the same member, provider and day; "
        "the limit is 2 a day (MUE effective 2024-01-01: Why)"
    )
    assert list_sentences("add-on", [PAIR], [{"code": "00100"}]) == {
        0: "code 00100 is an add-on code, and no line of the same member, provider and day has "
        "its primary code G0002"
    }
    exclusion = ENTRY | {"code": "1000000002", "exclusion_type": "1128a1"}
    assert list_sentences("exclusions", [exclusion], [{}, {"rendering_npi": "1000000002"}]) == {
        1: "rendering_npi 1000000002 is on the exclusion list from 2024-01-01 to 2024-06-30 "
        "(exclusion type 1128a1)"
    }


def test_an_edit_says_which_field_it_lacks():
    lines, tables = build_random_edits()
    schema = replace(SCHEMA, member=None, procedure="ms_drg_code")
    for check in build_edit_checks(tables)[:3]:
        assert not np.any(check.select_candidates(lines, schema))
        assert check.find_hits(lines, schema).is_empty()
        assert "no member and procedure field" in describe_missing_fields(check.name, schema)
    assert describe_missing_fields("exclusions", schema) is None
    assert "as one unit" in describe_missing_fields("mue", replace(SCHEMA, units=None))


def test_reason_names_a_later_edition_that_applies_for_lack_of_an_earlier_one():
    entry = LIMIT | {"start": None, "edition": date(2026, 10, 1)}
    [sentence] = list_sentences(
        "mue", [entry, LIMIT | {"code": "X", "edition": None}], [{"units": 3.0}]
    ).values()
    assert sentence.endswith("(MUE of 2026-10-01, the earliest edition loaded: Why)")


def build_dated_schema(start, end, *other_columns):
    dates = dict.fromkeys([start, end, *other_columns], Role.DATE)
    roles = Roles(SCHEMA.roles.by_column | dates)
    return replace(SCHEMA, roles=roles, start_date=start, end_date=end)


@pytest.mark.parametrize(
    ("end_column", "indicator", "expected_rows"),
    [("to_date", 2, [1]), ("to_date", 1, [0, 1]), ("claim_end_date", 2, [0, 1])],
)
def test_daily_limit_applies_to_the_average_over_a_lines_own_days(
    end_column, indicator, expected_rows
):
    last_day = {end_column: datetime(2024, 7, 2)}
    changes = [last_day | {"units": units, "member": f"M{units}"} for units in (6.0, 9.0)]
    schema = build_dated_schema("day", end_column)
    sentences = list_sentences("mue", [LIMIT | {"indicator": indicator}], changes, schema)
    assert list(sentences) == expected_rows
    expected = "3 units, with this line's units averaged over its 3 days"
    assert (expected in sentences[1]) == (expected_rows == [1])


@pytest.mark.parametrize(
    ("primary_day", "expected_rows"), [(9, [1]), (10, []), (20, []), (21, [1])]
)
@pytest.mark.parametrize("spanning_code", ["00100", "G0002"])
def test_add_on_line_needs_a_primary_on_any_shared_day(primary_day, expected_rows, spanning_code):
    span = {"day": datetime(2024, 6, 10), "to_date": datetime(2024, 6, 20)}
    one_day = {"day": datetime(2024, 6, primary_day), "to_date": None}
    changes = [
        {"code": code} | (span if code == spanning_code else one_day) for code in ("G0002", "00100")
    ]
    schema = build_dated_schema("day", "to_date")
    assert list(list_sentences("add-on", [PAIR], changes, schema)) == expected_rows


@pytest.mark.parametrize("field", ["claim_start_date", "claim_line_start_date"])
def test_line_has_its_own_date_or_else_that_of_its_claim(field):
    schema = build_dated_schema(field, "day", "claim_start_date", "claim_line_start_date")
    first_day = datetime(2024, 3, 1)
    changes = [
        {"claim_start_date": first_day, "claim_line_start_date": day, "code": code}
        for day, code in [(first_day, "00100"), (datetime(2024, 3, 2), "G0002"), (None, "G0002")]
    ]
    assert list(list_sentences("ptp", [PAIR], changes, schema)) == [2]
