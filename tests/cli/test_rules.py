import re
from pathlib import Path

import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.io.list_files import read_list_file
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.transfer_log import list_transfers
from tests.claim_factory import make_claim, make_claims

MANUAL = (Path(__file__).parents[2] / "docs" / "rules.md").read_text()
RULES = '[[rules]]\nname = "watched"\nwhen = "provider IN watch AND units = 3"\n'


def test_rules_are_tested_applied_and_restored(run_cli, claims):
    Path("rules.toml").write_text(RULES)
    Path("watch.txt").write_text("provider\np1\nP2\n")
    assert "no records" in run_cli("rules test rules.toml --list watch.txt").stdout
    assert "no rules" in run_cli("rules list").stdout
    assert not Path("claimsift-data").exists()
    run_cli("scan claims.csv")

    refused = run_cli("rules apply rules.toml")
    assert refused.exit_code == 1
    assert "rules.toml: rule 'watched', when, character 13: there is no list" in refused.stderr
    hit_count = len(claims.filter(pl.col("Provider").is_in(["P1", "P2"]), Units=3))
    output = run_cli("rules test rules.toml --list watch=watch.txt").stdout
    assert f"{hit_count} hits, 2 providers" in output
    assert "version 1: added watched" in run_cli("rules apply rules.toml --list watch.txt").stdout

    run_cli("backup backup.zip")
    run_cli("restore backup.zip --workspace copy")
    assert run_cli("rules list --json --workspace copy").json == run_cli("rules list --json").json
    assert "watch  2 values" in run_cli("rules list --workspace copy").stdout
    assert run_cli("rules list --show 1").stdout == RULES


def test_scan_names_a_rule_that_does_not_fit(run_cli):
    Path("rules.toml").write_text('[[rule]]\nname = "a"\nwhen = "payd > 5"')
    assert run_cli("rules apply rules.toml").exit_code == 0
    assert "Not running: rule 'a'" in run_cli("scan claims.csv").stderr


def test_examples_of_the_manual_hit_the_expected_lines(run_cli):
    cases = {
        "child": ("99396", 0, 1),
        "panel": ("80053", 1, 1),
        "component": ("82565", 1, 1),
        "component-alone": ("82565", 2, 1),
        "therapy": ("97110", 3, 20),
        "therapy-over": ("97110", 32, 5),
        "therapy-later": ("97110", 33, 5),
        "add-on-alone": ("11201", 40, 1),
        "add-on": ("11201", 41, 1),
        "primary": ("11200", 41, 1),
        "infusion": ("J1745", 50, 1),
    }
    rows = [
        make_claim(name, day, Procedure=code, Units=float(units))
        for name, (code, day, units) in cases.items()
    ]
    lines = pl.concat([make_claims(600), pl.DataFrame(rows)])
    lines.write_csv("lines.csv")
    lines.select("Member", BirthDate=pl.lit("2015-06-01")).unique().write_csv("members.csv")
    Path("rules.toml").write_text("\n".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.S)))
    Path("centers.txt").write_text("P1\n")
    run_cli("scan lines.csv --join members.csv")
    results = run_cli("rules test rules.toml --list infusion_centers=centers.txt --json").json
    assert [[example["id"] for example in rule["examples"]] for rule in results["rules"]] == [
        ["child"],
        ["component"],
        ["therapy-over"],
        ["add-on-alone"],
        ["infusion"],
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\ufeff0123456789\r\n\r\n1234567893", ["0123456789", "1234567893"]),
        ('"NPI"\n"0123456789"\n', ["0123456789"]),
        ("LT\n25\n", ["LT", "25"]),
        ("Codes to watch\nwatch,name\n00100,Anesthesia\n", ["00100"]),
        ("name;Watch\nAnn;P1\nBo;P2\n", ["P1", "P2"]),
    ],
)
def test_list_file_keeps_every_value(tmp_path, content, expected):
    (tmp_path / "list.csv").write_text(content, newline="")
    assert read_list_file(tmp_path / "list.csv", "watch") == expected


@pytest.mark.parametrize(("content", "expected"), [("", "empty"), ("a,b\nx,y\n", "'a', 'b'")])
def test_empty_or_ambiguous_list_file_is_refused(tmp_path, content, expected):
    (tmp_path / "list.csv").write_text(content)
    with pytest.raises(InputError, match=expected):
        read_list_file(tmp_path / "list.csv", "watch")


def test_export_counts_cases_and_lines_of_rule_hits_separately(run_cli):
    Path("rules.toml").write_text('[[rules]]\nname = "units"\nwhen = "units = 3"')
    run_cli("scan claims.csv")
    run_cli("rules apply rules.toml")
    output = run_cli("export cases.parquet").stdout
    exported = pl.read_parquet("cases.parquet")
    case_count = exported["priority"].count()
    assert f"Wrote {case_count} cases and {len(exported) - case_count} lines of rule hits" in output
    with WorkspaceReader.open("claimsift-data") as reader:
        entry = list_transfers(reader)[-1]
    assert (entry["name"], entry["rows"]) == ("cases and lines of rule hits", len(exported))
