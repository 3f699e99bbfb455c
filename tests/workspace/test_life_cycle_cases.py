"""Replacements, voids and reversals: their scores, their originals' cases, and net amounts."""

import polars as pl
import pytest

from claimsift import Detector
from claimsift.queries.claim_detail import get_claim_lines
from claimsift.queries.entity_ranking import rank_entities
from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.workspace.export import build_case_table, iter_record_tables
from claimsift.workspace.refit import refit_workspace
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.submitted_files import list_files, revert_file
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.backfill.harness import BackfillHarness
from tests.claim_factory import make_claim

HIGH = 95_000.0


def add_codes(frame):
    return frame.with_columns(FrequencyCode=pl.lit("1"), OriginalClaimID=pl.lit(None, pl.String))


def make_line(claim_id, paid=HIGH, code="1", original=None, **cells):
    return make_claim(claim_id, Paid=paid, FrequencyCode=code, OriginalClaimID=original, **cells)


def get_case_amounts(reader):
    return dict(reader.get_cases().filter(pl.col("record_number") >= 1500)["id", "amount"].rows())


def add_adjustments(frame, layout):
    """Return `frame` with adjustments of every 10th claim, of which some precede their original."""
    frame = add_codes(frame).with_row_index("order")
    originals = frame[::10].with_columns(
        pl.col("order") + pl.Series([0.5, -0.5] * (len(frame) // 20))
    )
    voids, replacements = (
        originals.with_columns(
            ClaimID=pl.col("ClaimID") if layout == "same id" else prefix + pl.col("ClaimID"),
            OriginalClaimID=pl.col("ClaimID" if layout == "linked" else "OriginalClaimID"),
            FrequencyCode=pl.lit(code),
        )
        for prefix, code in (("V", "8"), ("R", "7"))
    )
    parts = [frame, voids, replacements] if layout == "unlinked" else [frame, replacements]
    return pl.concat(parts, how="vertical_relaxed").sort("order", maintain_order=True).drop("order")


@pytest.mark.parametrize("layout", ["linked", "unlinked", "same id"])
def test_adjustments_are_not_duplicates_and_spare_the_budget(scan_tables, history, layout):
    frame = add_adjustments(history[:1000], layout)
    [report], output = scan_tables(frame)
    assert report.new_count == len(frame)
    assert not output["reasons"].list.join("").str.contains("Same Member.* day,|Frequency").any()
    assert output.filter(FrequencyCode="8")["flagged"].sum() == 0
    assert output.filter(FrequencyCode="7")["flagged"].sum() <= 4


def test_library_and_backfill_flag_only_the_true_duplicate(tmp_path, history, later):
    first, second = add_codes(history), add_adjustments(later[:200], "unlinked")
    duplicate = add_codes(later[10]).with_columns(ClaimID=pl.lit("COPY"))
    second = pl.concat([second, duplicate])
    harness = BackfillHarness(tmp_path)
    harness.scan_frame(first)
    harness.write_input_files(second)
    for output in (harness.run_backfill(learn=True), Detector().fit(first).process(second)):
        is_duplicate = output["reasons"].list.join("").str.contains("Same Member.* day,")
        assert second.filter(is_duplicate)["ClaimID"].to_list() == ["COPY"]


@pytest.fixture
def workspace(scan_tables, history, workspace_directory):
    scan_tables(add_codes(history))
    with WorkspaceWriter(workspace_directory) as workspace:
        yield workspace


def test_cases_follow_the_life_cycle_in_either_order(workspace):
    cache, expected = ReadModelCache(workspace.reader), {}
    adjustments = [
        (lambda claim_id: make_line(claim_id, code="8"), None),
        (lambda claim_id: make_line("V" + claim_id, -HIGH), None),
        (lambda claim_id: make_line("R" + claim_id, 170.0, "7", claim_id), None),
        (lambda claim_id: make_line("P" + claim_id, -5000.0, original=claim_id), HIGH - 5000),
    ]
    for index, (make_adjustment, amount) in enumerate(adjustments):
        for step in (1, -1):
            claim_id = f"X{index}{step}"
            for row in [make_line(claim_id), make_adjustment(claim_id)][::step]:
                workspace.add_records([row | {"Member": "M" + claim_id}], "api")
                cache.get_snapshot()
            expected |= {claim_id: amount} if amount else {}
            amounts = get_case_amounts(workspace.reader)
            assert {key: value for key, value in amounts.items() if value > 200} == expected
    stored = workspace.reader.get_cases().sort("record_number")["record_number", "amount"]
    assert cache.get_snapshot().cases["record_number", "amount"].equals(stored)


def test_unchanged_replacement_inherits_the_case(workspace):
    copy = make_line("COPY", 175.0)
    workspace.add_records([make_line("X1", 175.0), copy], "api")
    assert "COPY" in get_case_amounts(workspace.reader)
    result = workspace.add_records([make_line("R1", 175.0, "7", "COPY")], "api")
    assert not result["flagged"].item()
    assert get_case_amounts(workspace.reader) == {"R1": 175.0}


def test_rebill_before_its_reversal_is_not_left_as_a_duplicate(workspace):
    workspace.add_records([make_line("X1", 175.0), make_line("X2", 175.0)], "api")
    assert get_case_amounts(workspace.reader) == {"X2": 175.0}
    workspace.add_records([make_line("X1", -175.0)], "api")
    assert get_case_amounts(workspace.reader) == {}


def test_reviewed_case_keeps_its_verdict_with_a_net_amount(workspace):
    workspace.add_records([make_line("X1", Provider="P-new"), make_line("X2", 175.0)], "api")
    workspace.add_verdicts([Verdict("X1", "anomalous")], "reviewer")
    voids = [make_line("V1", 0.0, "8", "X1", Provider="P-new"), make_line("V2", 175.0, "8", "X2")]
    workspace.add_records(voids, "api")
    workspace.add_verdicts([Verdict("X2", "unsure")], "reviewer")
    reader = workspace.reader
    assert get_case_amounts(reader) == {"X1": 0, "X2": 0}
    assert rank_entities(reader, "Provider", 99).filter(value="P-new")["at_stake"].item() == 0
    exported = build_case_table(reader).filter(ClaimID="X1")
    assert exported["verdict", "line_state", "net_paid"].rows() == [("anomalous", "voided", 0)]
    records = pl.concat(iter_record_tables(reader), how="diagonal_relaxed")
    assert records["net_paid"].sum() == pytest.approx(records["Paid"][:1500].sum())


def test_refit_revert_and_erasure_keep_cases_in_step(
    scan_tables, history, workspace_directory, database_url
):
    columns = add_codes(history).schema
    originals = [make_line("X1"), make_line("X2", Member="M-other")]
    scan_tables(add_codes(history), pl.DataFrame(originals, columns), url=database_url)
    for index, original in enumerate(originals):
        void = original | {"ClaimID": f"V{index}", "FrequencyCode": "8"}
        scan_tables(pl.DataFrame([void], columns))
    with WorkspaceWriter(workspace_directory) as workspace:
        assert get_case_amounts(workspace.reader) == {}
        revert_file(workspace, list_files(workspace.reader)[-1].id, "admin")
        assert get_case_amounts(workspace.reader) == {"X2": HIGH}
        refit_workspace(workspace, "admin")
        assert get_case_amounts(workspace.reader) == {"X2": HIGH}
        erase_records(workspace, "ClaimID", ["V0"], "admin")
        assert get_case_amounts(workspace.reader) == {"X1": HIGH, "X2": HIGH}


def test_claim_query_returns_every_line_and_version(workspace):
    second_line = make_line("X1", 5.0, Procedure="99200")
    workspace.add_records(
        [make_line("X1", 170.0), second_line, make_line("Y1", day_offset=9)], "api"
    )
    workspace.add_records([second_line | {"Paid": 6.0}], "api")
    workspace.add_records([make_line("R1", 160.0, "7", "X1")], "api")
    for number in (1500, 1501, 1504):
        states, records = get_claim_lines(workspace.reader, number)
        assert states["id", "state", "net_paid", "replaced_by"].rows() == [
            ("X1", "replaced", 0, 1504),
            ("X1#2", "corrected", None, None),
            ("X1#2", "replaced", 0, None),
            ("R1", "in force", 160, None),
        ]
        assert records["Paid"].to_list() == [170, 5, 6, 160]
    assert get_claim_lines(workspace.reader, 1502)[0]["id"].to_list() == ["Y1"]
