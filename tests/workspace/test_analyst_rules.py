import numpy as np
import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.queries.rule_metrics import count_hits_by_rule
from claimsift.schema.roles import Role
from claimsift.store import profiles
from claimsift.workspace.analyst_rules.backtest import backtest_rules
from claimsift.workspace.analyst_rules.versions import (
    RuleSetUpdate,
    VersionConflictError,
    apply_rules,
    describe_rules,
    get_rule_version,
    list_inactive_rules,
)
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim
from tests.workspace.residual_data import find_residual_texts


def build_rule(name, when, extra=""):
    return f'[[rule]]\nname = "{name}"\nwhen = "{when}"\n{extra}\n'


def get_rule_hits(workspace, *claims):
    numbers = workspace.add_records(list(claims), "feed")["number"].to_numpy()
    hits = workspace.get_record_hits(numbers).by_record
    return [[hit.rule for hit in hits.get(number, ())] for number in numbers]


def test_backtest_figures_equal_those_of_the_file(workspace, history):
    expected = history.filter(Procedure="99211", Units=3)
    ids = expected["ClaimID"]
    verdicts = [Verdict(ids[0], "anomalous"), Verdict(ids[1], "normal"), Verdict(ids[2], "normal")]
    workspace.add_verdicts([*verdicts, Verdict(ids[3], "unsure")], "ana")
    text = build_rule("three", "procedure = 99211 AND units = 3")
    text += build_rule("all", "TRUE", "action = 'suppress'")
    status = workspace.reader.get_status()

    flag, suppression = backtest_rules(workspace.reader, RuleSetUpdate(text))["rules"]

    assert (flag["hits"], flag["providers"]) == (len(expected), expected["Provider"].n_unique())
    assert flag["net_paid"] == round(expected["Paid"].sum(), 2)
    assert flag["precision"] == 1 / 3
    assert flag["examples"][0]["id"] == ids[expected["Paid"].arg_max()]
    assert suppression["open_cases"] == workspace.reader.get_cases()["verdict"].null_count() > 0
    assert (suppression["confirmed"], suppression["precision"]) == (1, None)
    assert workspace.reader.get_status() == status


def test_backtest_counts_the_verdict_on_a_group_of_hits(workspace, history):
    update = RuleSetUpdate(build_rule("three", "provider = 'P1' AND units = 3"))
    apply_rules(workspace, update, "ana")
    workspace.add_verdicts([Verdict("finding-1", "anomalous")], "ana")
    [result] = backtest_rules(workspace.reader, update)["rules"]
    assert result["confirmed"] == len(history.filter(Provider="P1", Units=3)) > 0


def test_versions_record_who_changed_what(workspace):
    first = build_rule("a", "provider IN watch") + build_rule("b", "paid > 10000")
    assert apply_rules(workspace, RuleSetUpdate(first, {"Watch": ["P1"]}), "ana")["version"] == 1
    assert apply_rules(workspace, RuleSetUpdate(first), "ana") == {"version": 1, "changes": None}
    second = RuleSetUpdate(
        build_rule("a", "provider IN watch AND units > 2") + build_rule("c", "FALSE")
    )
    with pytest.raises(VersionConflictError):
        apply_rules(workspace, second, "bo", base_version=0)
    with pytest.raises(InputError, match=r"^r\.toml: rule 'a', when, character 1: .*'Units'"):
        apply_rules(workspace, RuleSetUpdate(build_rule("a", "Unit > 2"), source="r.toml"), "bo")
    apply_rules(workspace, second, "bo", base_version=1)

    latest, earliest = describe_rules(workspace.reader)["versions"]
    assert (latest["actor"], earliest["actor"]) == ("bo", "ana")
    assert latest["changes"] == {"added": ["c"], "changed": ["a"], "removed": ["b"], "lists": []}
    assert get_rule_version(workspace.reader, 1) == (1, first, {"watch": ["P1"]})


def test_rules_applied_before_the_first_scan_run_once_they_fit(
    workspace_directory, database_url, scan_tables, history
):
    text = build_rule("late", "end_date - service_date > 2") + build_rule("typo", "Payd > 1")
    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        apply_rules(workspace, RuleSetUpdate(text), "ana")
    scan_tables(history)
    with WorkspaceWriter(workspace_directory) as workspace:
        first_hits = workspace.get_record_hits(np.arange(len(history))).by_record
        assert (
            len(first_hits) == ((history["End"] - history["Start"]).dt.total_days() > 2).sum() > 0
        )
        [sentence] = list_inactive_rules(workspace.reader)
        assert "no column 'Payd'; the nearest is 'Paid'" in sentence
        assert [row["problem"] for row in count_hits_by_rule(workspace.reader)] == [None, sentence]
        assert get_rule_hits(workspace, make_claim("N1", 210, End="2024-12-31")) == [["late"]]

        refit_workspace(workspace, "ana", role_overrides={"End": Role.IGNORED})
        assert "no column is the field 'end_date'" in list_inactive_rules(workspace.reader)[0]
        assert get_rule_hits(workspace, make_claim("N2", 210, End="2024-12-31")) == [[]]


def test_erasure_redacts_every_version_and_keeps_the_rules_running(
    workspace_directory, database_url, scan_tables, history
):
    members = ["ZQ48151623", "17"]
    scan_tables(
        pl.concat([history, pl.DataFrame([make_claim(f"E{m}", 200, Member=m) for m in members])]),
        url=database_url,
    )
    text = (
        "# Asked for by ZQ48151623\n[lists]\nallowed = ['zq48151623', 17, 'M5']\ncodes = [17]\n"
        + build_rule("not-ZQ48151623", "member IN ('ZQ48151623', 17, 'M-new') AND units < 17")
        + build_rule("listed", "member IN allowed OR Member IN watch OR Dx1 IN codes OR n > 17")
        + "message = 'See ZQ48151623'\n[rule.related.n]\nscope = 'member'\nsame = ['Dx1']"
    )
    with WorkspaceWriter(workspace_directory) as workspace:
        apply_rules(workspace, RuleSetUpdate(text, {"watch": [*members, "M7"]}), "ana")
        apply_rules(workspace, RuleSetUpdate(text, {"watch": ["M7", "ZQ00000001"]}), "ana")
        assert get_rule_hits(workspace, make_claim("N0", 210, Member="M7")) == [["listed"]]
        assert get_rule_hits(workspace, make_claim("N2", 205)) == [["not-ZQ48151623"]]
        erase_records(workspace, "Member", members, "ana")
        erase_records(workspace, "Member", ["ZQ00000001"], "ana")

        assert not find_residual_texts(workspace, "ZQ48151623", "zq48151623", "ZQ00000001")
        assert get_rule_version(workspace.reader, 1).lists == {"watch": ["M7"]}
        active = describe_rules(workspace.reader)
        assert active["lists"] == {"watch": 1, "allowed": 1, "codes": 1}
        assert active["rules"][0]["when"] == (
            "member IN ('[erased]', '[erased]', 'M-new') AND units < 17"
        )
        assert get_rule_hits(workspace, make_claim("N1", 210)) == [["not-erased"]]


def test_erasure_redacts_the_names_of_lists_and_of_decided_groups(
    workspace_directory, database_url, scan_tables, history
):
    erased = pl.DataFrame([make_claim("E1", 200, Member="ZQ48151623")])
    scan_tables(pl.concat([history, erased]), url=database_url)
    text = build_rule("near-ZQ48151623", "provider IN seen_by_ZQ48151623")
    with WorkspaceWriter(workspace_directory) as workspace:
        apply_rules(workspace, RuleSetUpdate(text, {"seen_by_ZQ48151623": ["P1"]}), "ana")
        assert get_rule_hits(workspace, make_claim("N1", 210)) == [["near-ZQ48151623"]]
        with workspace.database.begin_read() as connection:
            [group] = [stored for stored in profiles.read_findings(connection) if stored.rule]
        workspace.add_verdicts([Verdict("N1", "normal"), Verdict(group.id, "anomalous")], "ana")
        erase_records(workspace, "Member", ["ZQ48151623"], "ana")
        assert not find_residual_texts(workspace, "ZQ48151623", "zq48151623")
        [counts] = count_hits_by_rule(workspace.reader)
        assert counts["rule"] == "near-erased"
        assert counts["find_count"] == counts["hit_count"] - 1 > 0


def test_suppression_covers_a_denied_line_that_counts_in_no_total(
    workspace_directory, scan_tables, history
):
    def make_line(claim_id, status):
        return make_claim(claim_id, 210, Member="M-new", Procedure="J1745", ClaimStatus=status)

    statuses = pl.Series("ClaimStatus", ["denied", *["paid"] * (len(history) - 1)])
    scan_tables(history.with_columns(statuses))
    text = (
        build_rule("any", "procedure = 'J1745'")
        + build_rule("first", "procedure = 'J1745' AND n <= 1")
        + "action = 'suppress'\n[rule.related.n]\nscope = 'member'"
    )
    with WorkspaceWriter(workspace_directory) as workspace:
        workspace.add_records([make_line("D1", "denied")], "ana")
        apply_rules(workspace, RuleSetUpdate(text), "ana")
        lines = [make_line("D1", "denied"), make_line("D2", "denied"), make_line("P", "paid")]
        replies = workspace.add_records(lines, "ana")
    assert replies["suppressed_by"].to_list() == [["first"]] * 3
    assert replies["rule_hits"].to_list() == [[], [], ["any"]]
