import re

import pytest

from claimsift.explanations.templates import render_reason
from claimsift.rules.rule_file import RuleError, parse_rule_set
from claimsift.rules.sql_functions import FUNCTIONS
from tests.rules.rule_lines import LINES, SCHEMA, compile_rule, find_rows

EXPECTED_ROWS = {
    "hcpcs = '99213'": [0],
    "HCPCS == 99213": [0],
    "procedure = 'J1745'": [1],
    "hcpcs = 100": [2],
    "hcpcs <> 99213": [1, 2],
    "hcpcs IN (99213, 'j1745')": [0, 1],
    "hcpcs NOT IN ('99213')": [1, 2],
    "hcpcs BETWEEN '00001' AND '01999'": [2],
    "hcpcs BETWEEN 99211 AND 99215": [0],
    "hcpcs LIKE 'J%' OR hcpcs ~ '^0+1'": [1, 2],
    "LEFT(hcpcs, 2) = '00' OR STARTS_WITH(hcpcs, 'j1')": [1, 2],
    "pos = '02'": [0, 2],
    "pos = 11": [1],
    "member = '7'": [],
    "member = 7": [2],
    "dx1 = 'E11.9'": [0],
    "dx1 = '420'": [],
    "diagnoses LIKE 'E11.6%'": [1],
    "mod1 <> '25'": [1, 2, 3],
    "mod1 = ''": [1, 3],
    "modifiers = 25": [0, 2],
    "'59' IN modifiers": [2],
    "modifiers NOT IN ('59', 'XU')": [0, 1, 3],
    "modifiers <> '25'": [1, 3],
    "modifiers IS NULL": [1, 3],
    "COALESCE(mod1, '') NOT IN ('25', '59')": [1, 3],
    "hcpcs IS DISTINCT FROM '99213'": [1, 2, 3],
    "dos = '2024-03-31'": [1],
    "service_date <= DATE '2024-03-31'": [0, 1],
    "dos > '2024-03-31 12:00'": [1, 2],
    "dos IN ('2024-03-01', '2025-02-28')": [0, 2],
    "dos - '2024-03-01' = 30": [1],
    "dos + INTERVAL '1 month' = '2024-04-30'": [1],
    "dos - INTERVAL 2 DAYS = '2024-02-28' OR dos + qty = '2025-03-03'": [0, 2],
    "EXTRACT(year FROM dos) = 2025 AND MONTH(dos) = 2": [2],
    "\"Birth Date\" + INTERVAL '18 years' > dos": [1],
    "age < 18": [1],
    "age IN (18, 64)": [0, 2],
    "paid + 0.2 = 0.3": [0],
    "paid / units > 10": [2],
    "-paid < -100 OR units = '3'": [1, 2],
    "CASE hcpcs WHEN 99213 THEN 1 WHEN '00100' THEN 2 END < qty": [2],
    "CAST(hcpcs AS INTEGER) > 0": [0, 2],
    "`*`::DOUBLE > 0": [],
    "CAST(`*` AS DATE) > dos OR `*` > dos - 400": [2],
    "`*` = 'IT''S' -- select": [0],
    "hcpcs || '-' || mod1 = '99213-25'": [0],
    "provider IN watch": [1],
    "hcpcs NOT IN (codes)": [0],
    "hcpcs IN empty": [],
    "hcpcs = 'J1745' OR pos = 2 AND NOT paid > 1": [0, 1],
    "IF(qty > 1, paid, 0) > 1e1": [2],
    "CASE LEFT(hcpcs, 1) WHEN 'J' THEN TRUE WHEN '9' THEN qty::BOOLEAN END": [0, 1],
    "DATEDIFF('day', '2024-03-01', dos) = 30 OR DATEDIFF(month, '2024-03-01', dos) > 9": [1, 2],
    "DATE_TRUNC('month', dos) = '2024-03-01' AND DAYOFWEEK(dos) = 5": [0],
    "STRFTIME(dos, '%Y-%m') = '2025-02' AND QUARTER(dos) = 1": [2],
    "DATE(`*`, '%Y-%m-%d') = '2024-05-06' AND STRPTIME(`*`, '%Y-%d-%m') = '2024-06-05'": [2],
    "INTERVAL '1 day' + dos = '2024-04-01'": [1],
    "SUBSTRING(hcpcs FROM 2 FOR 2) = '17' OR POSITION('21' IN hcpcs) = 3": [0, 1],
    "TRIM(LEADING '0' FROM hcpcs) = '100' AND TRIM(BOTH '0' FROM hcpcs) = '1'": [2],
    "LPAD(pos, 3, '0') = '002' AND REVERSE(hcpcs) RLIKE '^31'": [0],
    "CONCAT_WS('-', hcpcs, mod1) = '99213-25'": [0],
    "REGEXP_EXTRACT(hcpcs, '([a-z])1', 1) = 'j' OR REGEXP_REPLACE(pos, '0', '', 'g') = 'x'": [1],
    "REPLACE(mod1, '2', 'two') = 'two5'": [0],
    "STARTS_WITH(dx1, 'E11.9') OR hcpcs ^@ 'J' OR ENDS_WITH(claim, qty)": [0, 1, 2],
    "paid // 10 = 3 OR hcpcs <=> NULL": [2, 3],
    "TRUE": [0, 1, 2, 3],
}


@pytest.mark.parametrize(("when", "expected"), EXPECTED_ROWS.items())
def test_condition_selects_the_expected_rows_in_any_chunking(when, expected):
    check = compile_rule(when)
    assert find_rows(check) == expected
    assert [row for row in range(4) if find_rows(check, LINES[row])] == expected
    assert check.select_candidates(LINES, SCHEMA)[expected].all()
    assert not find_rows(check, LINES.clear())


@pytest.mark.parametrize(("name", "parameters"), FUNCTIONS.items())
def test_every_function_runs_on_missing_and_extreme_values(name, parameters):
    arguments = {"t": "`*`", "n": "EXP(paid) * paid", "d": "dos", "T": "'day'", "I": "2"}
    keys = parameters.partition("|")[0].replace("*", "Tt")
    call = ", ".join(arguments[key] for key in keys)
    assert find_rows(compile_rule(f"{name}({call}) IS NOT NULL OR claim = 'C4'"))[-1] == 3


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("hcpc = 1", "character 1: there is no column 'hcpc'; the nearest is 'hcpcs'"),
        ("paid > 1\n AND AND", "line 2, character 6: expected a value or a column, got 'AND'"),
        ("hcpcs = 'a", "character 9: this quote is never closed"),
        ("hcpcs IN (/**/SeLeCt 1 FROM read_csv('x'))", "character 15: a rule cannot have a subq"),
        ("hcpcs IN (FROM x)", "expected a value"),
        ("`read_csv`/**/('x') = 1", "'read_csv' is not allowed"),
        ("SUM(paid) OVER () > 1", "[rule.related.NAME]"),
        ("ABS(paid) OVER () > 1", "got 'OVER'"),
        ("RANDOM() > 0.5", "'random' is not allowed"),
        ("dos > CURRENT_DATE", "the current time"),
        ("LPAD(hcpcs, 999999999) = ''", "a whole number below 1,000"),
        ("REPLACE(" * 7 + "hcpcs" + ", '9', '99')" * 7 + " = ''", "over 100 times as long"),
        ("CASE " * 9 + "qty" + " WHEN 1 THEN 1 WHEN 2 THEN 2 END" * 9, "over 200 operations"),
        ("DATE_TRUNC('moon', dos) = dos", "character 12: expected one of 'day'"),
        ("STRFTIME(dos, '%Q') = ''", "character 1: cannot format"),
        ("(" * 99 + "TRUE" + ")" * 99, "nested"),
        (" OR ".join(["paid > 1"] * 200), "over 200 operations"),
        ("paid", "expected a condition, got a number"),
        ("paid > 'high'", "character 8: expected a number, got 'high'"),
        ("dos > '03/04/2024'", "expected a date in quotes"),
        ("dos > 2024-01-01", "expected a date"),
        ("hcpcs ~ '('", "character 9: unclosed group"),
        ("hcpcs = NULL", "use IS NULL"),
        ("npi IN wach", "there is no list 'wach'; the nearest is 'watch'"),
        ("specialty = 1", "no column is the field 'specialty'"),
    ],
)
def test_invalid_condition_is_refused_with_position_and_cause(when, expected):
    with pytest.raises(RuleError, match=f"^rule 'r', when, .*{re.escape(expected)}"):
        compile_rule(when)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[[rule]\n", "not valid TOML: .*line 1"),
        ("[rule]\nname = 'a'", r"\[\[rule\]\]"),
        (
            "[[rules]]\nname = 'a'\nif = 'TRUE'",
            "rule 'a': unknown key 'if'. The keys are name, when",
        ),
        ("[[rule]]\nwhen = 'TRUE'", "rule 1: name is missing"),
        ("[[rule]]\nname = 'Add_On'\nwhen = 'TRUE'", "belongs to the edit"),
        ("[[rule]]\nname = 'a'\nwhen = 'TRUE'\n" * 2, "the same name"),
        ("[[rule]]\nname = 'a'\nwhen = 'TRUE'\naction = 'deny'", "one of flag, suppress"),
        ("[[rule]]\nname = 'a'\nwhen = 'TRUE'\nfrom = 'May'", "start_date must be a date"),
        ("[[rule]]\nname = 'a'\nwhen = 'TRUE'\nrelated.n.scope = 'day'", "visit, claim, member"),
        ("[lists]\nfile = 'codes.csv'", "must be an array"),
    ],
)
def test_invalid_file_is_refused(text, expected):
    with pytest.raises(RuleError, match=expected):
        parse_rule_set(text, {})


def test_dates_include_both_ends():
    check = compile_rule("TRUE", "start_date = 2024-03-02\nuntil = '2024-03-31'")
    assert find_rows(check) == [1]


def test_absent_column_is_missing():
    assert find_rows(compile_rule("modifiers <> '25'"), LINES.drop("mod2")) == [1, 2, 3]


def test_candidates_are_the_lines_with_a_required_code():
    check = compile_rule("paid > 1 AND hcpcs IN codes")
    for lines in (LINES, LINES[[0, 1, 2, 3] * 50]):
        assert check.select_candidates(lines, SCHEMA)[:4].tolist() == [False, True, True, False]


def test_reason_quotes_the_message_and_the_cells():
    check = compile_rule("hcpcs = 99213 AND age < 21", "message = 'Adults only.'")
    [hit] = check.find_hits(LINES, SCHEMA).to_dicts()
    assert hit["amount"] == 0.1
    assert render_reason(check.build_reason(hit, LINES.row(0, named=True), None)) == (
        "Rule r: Adults only (hcpcs 99213, dos 2024-03-01, Birth Date 2006-03-01)"
    )
