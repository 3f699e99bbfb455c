"""The stored hits, their groups in the queue, and suppressions."""

import shutil
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift.queries.case_queue import CaseFilter, list_all_matches
from claimsift.queries.case_rows import get_case_results
from claimsift.queries.claim_detail import describe_claim_lines
from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.queries.rule_metrics import count_hits_by_rule
from claimsift.records.adjustments import hash_claim_ids
from claimsift.store import profiles, rule_hits
from claimsift.workspace.backups import create_backup, restore_backup
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.export import build_case_table, iter_record_tables
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.removal.retention import set_retention_days
from claimsift.workspace.rule_hits.active_checks import CheckLoader
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.submitted_files import list_files, revert_file
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from claimsift.workspace.writer_state import WriterState
from tests.backfill.harness import BackfillHarness
from tests.claim_factory import get_date, make_claim, make_claims
from tests.workspace.toy_checks import ALL_CHECKS, ALLOWED, COMPANION, EXCLUDED, PAIR, ToyCheck

HISTORY = make_claims(600, days=200).with_columns(
    FrequencyCode=pl.lit("1"), OriginalClaimID=pl.lit(None, pl.String)
)


def make_line(claim_id, procedure="99203", code="1", original=None, **cells):
    cells |= {"Procedure": procedure, "FrequencyCode": code, "OriginalClaimID": original}
    return make_claim(claim_id, **cells)


@pytest.fixture
def checks(monkeypatch):
    """The list of active checks."""
    active = []
    monkeypatch.setattr(CheckLoader, "load_checks", lambda *_: list(active))
    return active


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    harness = BackfillHarness(tmp_path_factory.mktemp("rule_hits"))
    harness.scan_frame(HISTORY)
    return harness.workspace_path


@pytest.fixture
def workspace(template_path, tmp_path, checks):
    with WorkspaceWriter(shutil.copytree(template_path, tmp_path / "workspace")) as workspace:
        yield workspace


@pytest.fixture
def activate(workspace, checks):
    def activate_checks(*active):
        checks[:] = active
        workspace.reload_checks()

    return activate_checks


def get_hits(workspace):
    """Return the rules and sentences of each current line with a hit, by claim id."""
    records = pl.concat(iter_record_tables(workspace.reader))
    return {
        claim_id: (rules, [reason for reason in reasons if " hits " in reason])
        for claim_id, rules, reasons in records["ClaimID", "rule_hits", "reasons"].iter_rows()
        if rules
    }


def list_queue(workspace, **filters):
    read_model = ReadModelCache(workspace.reader).get_snapshot()
    numbers = list_all_matches(workspace.reader, read_model, CaseFilter(**filters))
    return get_case_results(workspace.reader, numbers)


def list_groups(workspace, **filters):
    return [case for case in list_queue(workspace, **filters) if case["origin"] == "rule"]


def make_random_lines(seed, count=40):
    """Return lines of few visits, with a void or a replacement of some of them."""
    rng = np.random.default_rng(seed)
    lines = [
        make_line(
            f"L{index:02}",
            "ABCD"[rng.integers(4)],
            Member=f"N{rng.integers(5)}",
            Provider=f"P{rng.integers(6, 8)}",
            day_offset=300 + int(rng.integers(3)),
            Paid=100.0 + index,
        )
        for index in range(count)
    ]
    for index, line in enumerate(lines[: count // 4]):
        code = "78"[index % 2]
        cells = {"FrequencyCode": code, "OriginalClaimID": line["ClaimID"]}
        # An id links the two lines even where their dates differ.
        cells["Start"] = cells["End"] = get_date(310 + index) if index > 4 else line["Start"]
        procedure = "B" if code == "7" else line["Procedure"]
        lines.append(line | cells | {"ClaimID": f"X{index:02}", "Procedure": procedure})
    return lines


@pytest.mark.parametrize("first_code", "AB")
def test_pair_is_found_whichever_line_arrives_first(workspace, activate, first_code):
    activate(PAIR)
    for code in (first_code, "AB".replace(first_code, "")):
        reply = workspace.add_records([make_line(code, code)], "test")
    assert reply["rule_hits"].to_list() == [["pair"] if first_code == "A" else []]
    assert get_hits(workspace) == {"B": (["pair"], ["pair hits B beside A"])}
    [group] = list_groups(workspace)
    assert (group["finding"]["value"], group["amount"]) == ("P1", make_line("B")["Paid"])


@pytest.mark.parametrize(
    "cure",
    [
        make_line("V", "A", "8", "A"),
        make_line("V", "B", "8", "B"),
        make_line("R", "99204", "7", "A"),
        make_line("A", "99204"),
        make_line("A", "A", Member="M-other"),
    ],
    ids=["cause voided", "line voided", "cause replaced", "corrected", "other member"],
)
def test_hit_goes_away_with_its_line_or_cause(workspace, activate, cure):
    activate(PAIR)
    workspace.prepare_checks()
    workspace.add_records([make_line("A", "A"), make_line("B", "B")], "test")
    workspace.add_records([cure], "test", accept_corrections=True)
    assert get_hits(workspace) == {}
    assert list_groups(workspace) == []


@pytest.mark.parametrize("seed", range(2))
def test_any_order_and_chunking_give_the_hits_of_one_evaluation(
    template_path, tmp_path, checks, monkeypatch, seed
):
    lines, rng = make_random_lines(seed), np.random.default_rng(seed)
    module = "claimsift.workspace.rule_hits"
    monkeypatch.setattr(f"{module}.line_cache.MAX_CACHED_CELLS", 200 if seed else 10**6)
    monkeypatch.setattr(f"{module}.line_index._MAX_UNSORTED_COUNT", 128)
    with WorkspaceWriter(shutil.copytree(template_path, tmp_path / "once")) as workspace:
        workspace.add_records(lines, "test")
        checks[:] = ALL_CHECKS
        workspace.reload_checks()
        expected = get_hits(workspace)
        expected_groups = {(g["reasons"][0], g["amount"]) for g in list_groups(workspace)}
    assert {rule for rules, _ in expected.values() for rule in rules} == {
        *("pair", "companion", "excluded")
    }
    chunks = np.split(rng.permutation(lines), np.sort(rng.choice(range(1, 50), 20, replace=False)))
    path = shutil.copytree(template_path, tmp_path / "chunked")
    for is_restarted, some_chunks in enumerate([chunks[:14], chunks[14:]]):
        with WorkspaceWriter(path) as workspace:
            if not is_restarted:
                workspace.reload_checks()
            for chunk in some_chunks:
                workspace.add_records(chunk.tolist(), "test")
            hits, groups = get_hits(workspace), list_groups(workspace)
    assert hits == expected
    assert {(group["reasons"][0], group["amount"]) for group in groups} == expected_groups


@pytest.mark.parametrize("learn", [False, True])
def test_backfill_gives_the_hits_of_a_scan(template_path, tmp_path, checks, learn):
    checks[:] = ALL_CHECKS
    frame, outputs = pl.DataFrame(make_random_lines(0), infer_schema_length=None), []
    for name in ("scan", "backfill"):
        (tmp_path / name).mkdir()
        harness = BackfillHarness(tmp_path / name)
        shutil.copytree(template_path, harness.workspace_path)
        harness.scan_frame(frame[:10])
        harness.write_input_files(frame[10:30], frame[25:])
        output = (
            harness.scan_frame(frame[10:])
            if name == "scan"
            else harness.run_backfill(learn=learn, batch_rows=10)
        )
        sentences = pl.col("reasons").list.filter(pl.element().str.contains(" hits "))
        outputs.append(output.select("ClaimID", "rule_hits", sentences).unique().sort("ClaimID"))
    assert outputs[0]["rule_hits"].list.contains("pair").any()
    assert outputs[1].rows() == outputs[0].rows()


def test_hits_are_one_case_and_change_no_score(workspace, activate):
    before = pl.concat(iter_record_tables(workspace.reader))
    queue = list_queue(workspace)
    activate(EXCLUDED)
    after = pl.concat(iter_record_tables(workspace.reader))
    assert "rule_hits" not in before
    assert after["score", "flagged"].equals(before["score", "flagged"])
    lines = HISTORY.filter(Provider="P7")
    [group] = list_groups(workspace, rule="excluded")
    assert len(list_queue(workspace)) == len(queue) + 1
    assert group["reasons"] == [f"{len(lines)} lines hit the rule excluded"]
    assert group["amount"] == pytest.approx(lines["Paid"].sum())
    exported = build_case_table(workspace.reader).filter(pl.col("rule_hits").list.len() > 0)
    assert sorted(exported["ClaimID"]) == lines["ClaimID"].to_list()


def test_group_verdict_covers_its_lines_and_later_hits_form_a_new_group(workspace, activate):
    activate(EXCLUDED)
    [group] = list_groups(workspace)
    workspace.add_verdicts([Verdict(group["id"], "anomalous")], "test")
    workspace.add_records([make_line("NEW", Provider="p7")], "test")
    workspace.add_records([make_line("NEW2", Provider="P7")], "test")
    [new_group] = list_groups(workspace)
    assert new_group["finding"]["line_count"] == 1
    assert new_group["priority"] > new_group["score"]
    assert list_groups(workspace, state="anomalous")[0]["priority"] == group["priority"]
    line_count = group["finding"]["line_count"]
    [counts] = count_hits_by_rule(workspace.reader)
    assert (counts["hit_count"], counts["find_count"]) == (line_count + 1, line_count)

    activate()
    assert [case["id"] for case in list_groups(workspace, state="all")] == [group["id"]]
    activate(EXCLUDED)
    assert count_hits_by_rule(workspace.reader) == [counts]


def test_group_leaves_the_queue_when_each_line_is_decided_knowing_its_hit(workspace, activate):
    activate(PAIR)
    workspace.add_records([make_line("B1", "B"), make_line("B2", "B", Paid=70.0)], "test")
    workspace.add_verdicts([Verdict("B1", "normal")], "test")
    workspace.add_records([make_line("A", "A")], "test")
    workspace.add_verdicts([Verdict("B2", "normal")], "test")
    assert len(list_groups(workspace)) == 1
    workspace.add_verdicts([Verdict("B1", "anomalous")], "test")
    assert list_groups(workspace) == []
    workspace.add_verdicts([Verdict("B2", None)], "test")
    assert len(list_groups(workspace)) == 1


def test_suppression_withdraws_the_flag_but_no_other_hit(workspace, activate):
    activate(ALLOWED, COMPANION)
    before = workspace.reader.get_status()
    line = make_line("HIGH", "D", Paid=95_000.0)
    [reply] = workspace.add_records([line], "test").to_dicts()
    assert (reply["flagged"], reply["reasons"]) == (False, ["companion hits D"])
    assert (reply["rule_hits"], reply["suppressed_by"]) == (["companion"], ["allowed"])
    status = workspace.reader.get_status()
    assert (status["flagged"], status["suppressed"]) == (before["flagged"], 1)
    assert status["cases"]["open"] == before["cases"]["open"] + 1 == len(list_queue(workspace))
    assert "HIGH" not in [case["id"] for case in list_queue(workspace)]
    [claim_line] = describe_claim_lines(workspace.reader, len(HISTORY))
    assert not (claim_line["flagged"] or claim_line["is_case"])
    assert claim_line["reasons"] == reply["reasons"]
    assert [case["id"] for case in list_queue(workspace, rule="allowed")] == ["HIGH"]
    activate()
    assert "HIGH" in [case["id"] for case in list_queue(workspace)]
    assert workspace.add_records([line], "test")["flagged"].item()


def test_removals_and_refits_keep_hits_right(tmp_path, database_url, checks, monkeypatch):
    checks[:] = [PAIR, EXCLUDED]
    frames = {
        "first": HISTORY[:200].filter(pl.col("Provider") != "P7"),
        "second": pl.DataFrame([make_line("B", "B"), make_line("E", Member="M-e", Provider="P7")]),
        "third": pl.DataFrame([make_line("A", "A")]),
    }
    with WorkspaceWriter(tmp_path / "workspace", database_url) as workspace:
        for name, frame in frames.items():
            frame.write_csv(path := tmp_path / f"{name}.csv")
            scan_files(workspace, ScanOptions([path], "test"))
        groups = list_groups(workspace)
        refit_workspace(workspace, "test")
        assert list(get_hits(workspace)) == ["B", "E"]
        assert list_groups(workspace) == groups
        workspace.add_verdicts([Verdict(group["id"], "anomalous") for group in groups], "test")
        create_backup(workspace.reader, tmp_path / "backup.zip")
        restore_backup(tmp_path / "backup.zip", WorkspaceDirectory(tmp_path / "restored"), None)
        with WorkspaceWriter(tmp_path / "restored") as restored:
            assert get_hits(restored) == get_hits(workspace)
            assert count_hits_by_rule(restored.reader) == count_hits_by_rule(workspace.reader)
        revert_file(workspace, list_files(workspace.reader)[-1].id, "test")
        assert list(get_hits(workspace)) == ["E"]
        erase_records(workspace, "Member", ["M-e"], "test")
        assert [g["finding"]["value"] for g in list_groups(workspace, state="all")] == ["P1"]

        workspace.add_records([make_line("E2", Provider="P7")], "test")
        module = "claimsift.workspace.removal.retention"
        monkeypatch.setattr(f"{module}._compute_cutoff", lambda _: datetime(2100, 1, 1))
        set_retention_days(workspace, 1, "test")
        with workspace.begin_transaction() as connection:
            assert rule_hits.read_hits(connection) == profiles.read_findings(connection) == []


def test_verdicts_on_lines_that_only_a_rule_raised_spare_their_lookalikes(workspace, activate):
    activate(EXCLUDED)
    expected = workspace.detector.score(HISTORY[:50])
    records = pl.concat(iter_record_tables(workspace.reader))
    ids = records.filter(Provider="P7", flagged=False)["ClaimID"]
    workspace.add_verdicts([Verdict(claim_id, "anomalous") for claim_id in ids], "test")
    assert workspace.detector.score(HISTORY[:50]).equals(expected)


def test_hit_is_a_feature_that_a_replay_reproduces(workspace, activate):
    activate(ToyCheck("listed", pl.col("ClaimID").str.starts_with("HIT")))
    ids = [f"{prefix}{n}" for n in range(8) for prefix in ("HIT", "MISS")]
    lines = [make_line(text, Member=text, Paid=9000.0 + n // 2) for n, text in enumerate(ids)]
    assert workspace.add_records(lines, "test")["flagged"].all()
    workspace.save_checkpoint()
    verdicts = [Verdict(text, "anomalous" if "HIT" in text else "normal") for text in ids[:-2]]
    workspace.add_verdicts(verdicts, "test")
    workspace.rerank_cases()
    priorities = {case["id"]: case["priority"] for case in list_queue(workspace)}
    assert priorities["HIT7"] > priorities["MISS7"] + 0.01

    activate()
    with workspace.begin_transaction() as connection:
        replayed = WriterState(workspace.directory, connection).load_detector(connection)
    assert replayed.score(lines).equals(workspace.detector.score(lines))


def test_posted_lines_have_the_columns_and_id_hashes_of_stored_ones(workspace):
    ids = ["south:007", "0", "-a0B", None, " 17.0", "_01"]
    lines = [make_line(text, Paid=None if text else 1.5, End=None) for text in ids]
    records = workspace.to_records(lines)
    frame = records.to_frame()
    assert_frame_equal(records.select_columns(frame.columns), frame)
    assert [*hash_claim_ids(pl.Series(ids))] == [*hash_claim_ids(pl.Series(ids * 30))[: len(ids)]]


def test_table_without_ids_or_providers_has_one_group_for_each_rule(tmp_path, checks, monkeypatch):
    check = ToyCheck("large", pl.col("Paid") > 500)
    monkeypatch.setattr(check, "list_columns", lambda schema: ["Paid"])
    hits = {"row": pl.arg_where(pl.col("Paid") > 500), "related_row": None, "amount": None}
    monkeypatch.setattr(check, "find_hits", lambda lines, _: lines.select(**hits, detail=0))
    checks.append(check)
    harness = BackfillHarness(tmp_path)
    harness.scan_frame(HISTORY[:200].select("Paid", "Units"))
    with WorkspaceWriter(harness.workspace_path) as workspace:
        exported = build_case_table(workspace.reader)
    assert exported["line_count"].drop_nulls().to_list() == [(HISTORY["Paid"][:200] > 500).sum()]
