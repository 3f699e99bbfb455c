import math

import polars as pl
import pytest

from claimsift.rules.rule_file import RuleError
from tests.reasons.recompute_rules import make_lines
from tests.rules.rule_lines import LINES, SCHEMA, compile_rule, find_rows


@pytest.mark.parametrize(
    ("settings", "keys", "first_day", "last_day"),
    [
        ("scope = 'visit'", ["member_id", "npi"], 0, 0),
        ("scope = 'visit'\ndays = 7", ["member_id", "npi"], -6, 0),
        ("scope = 'claim'", ["member_id", "claim_id"], -math.inf, math.inf),
        ("scope = 'member'\nsame = 'procedure'", ["member_id", "hcpcs"], -math.inf, math.inf),
        ("scope = 'member'\ndays = 3\ndays_after = 5", ["member_id"], -2, 5),
    ],
)
def test_totals_equal_a_comparison_of_all_pairs(settings, keys, first_day, last_day):
    related = f"[rule.related.total]\nwhere = 'hcpcs <> 99213'\nsum = 'units'\n{settings}"
    lines = make_lines(120)
    hits, rows = compile_rule("total >= 0", related).find_hits(lines, SCHEMA), lines.to_dicts()
    assert len(hits) == len(rows)
    for hit, line in zip(hits.to_dicts(), rows, strict=True):
        matches = {
            index: row["qty"]
            for index, row in enumerate(rows)
            if row["hcpcs"] != "99213"
            and all(row[key] == line[key] for key in keys)
            and first_day <= (row["dos"].date() - line["dos"].date()).days <= last_day
        }
        assert hit["detail"] == [sum(matches.values())]
        assert hit["related_row"] in (matches.keys() - {hit["row"]} or {None})


def test_hits_do_not_depend_on_order_or_on_lines_that_are_no_candidates():
    related = "related.pair = {scope = 'member', days = 9, where = \"hcpcs = '97140'\"}"
    check = compile_rule("hcpcs = 97110 AND pair > 0", related)
    lines = make_lines().with_columns(claim_id=pl.format("C{}", pl.row_index()))
    candidates = lines.filter(check.select_candidates(lines, SCHEMA)).reverse()
    assert set(candidates["hcpcs"]) == {"97110", "97140"}
    pairs = [
        {
            (frame["claim_id"][row], frame["claim_id"][related_row])
            for row, related_row, *_ in check.find_hits(frame, SCHEMA).rows()
        }
        for frame in (lines, candidates)
    ]
    assert pairs[0] == pairs[1] != set()


def test_line_without_a_member_never_lacks_a_companion():
    check = compile_rule("main = 0", "related.main = {scope = 'visit', where = 'hcpcs = 99213'}")
    assert find_rows(check) == [1, 2]
    assert find_rows(check, LINES.drop("npi")) == find_rows(check, LINES.clear()) == []


def test_error_names_the_related_table():
    with pytest.raises(RuleError, match=r"related\.n\.where, character 1: there is no column"):
        compile_rule("n > 0", "related.n = {scope = 'visit', where = 'n > 0'}")
