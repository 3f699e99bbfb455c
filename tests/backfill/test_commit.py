import numpy as np
import polars as pl
import pytest

from claimsift.backfill import id_suffixes
from claimsift.errors import IdConflictError
from claimsift.workspace.submitted_files import revert_file
from claimsift.workspace.transfer_log import list_transfers
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.backfill.harness import copy_row, get_reasons
from tests.claim_factory import make_claims


def load_forest_state(harness):
    with WorkspaceWriter(harness.workspace_path) as workspace:
        return workspace.detector.pipeline.scorer.sources["multivariate"].to_state()["forest"]


def test_learn_does_not_change_output(fitted_harness):
    assert fitted_harness.run_backfill().equals(fitted_harness.run_backfill(learn=True))


def test_learn_creates_workspace_on_each_database(harness, history, later, database_url):
    harness.write_input_files(history)
    harness.run_backfill(learn=True, database_url=database_url)
    harness.write_input_files(history, later)
    harness.run_backfill(learn=True)
    assert (harness.report.previously_stored_count, harness.get_status()["records"]) == (1500, 2100)


def test_learned_files_are_audited_once_and_can_be_reverted(harness, history, later):
    harness.write_input_files(history)
    harness.run_backfill(learn=True)
    harness.write_input_files(history, pl.concat([history.tail(100), later]))
    harness.run_backfill(learn=True)
    with WorkspaceWriter(harness.workspace_path) as workspace:
        transfers = list_transfers(workspace.reader)
        assert [(entry["actor"], entry["rows"]) for entry in transfers] == [
            ("analyst", 1500),
            ("analyst", 700),
        ]
        assert revert_file(workspace, transfers[1]["submission"], "admin").removed_count == 600
        assert revert_file(workspace, transfers[0]["submission"], "admin").empties_workspace


def test_stored_cases_match_output_and_accept_verdicts(fitted_harness):
    flagged = fitted_harness.run_backfill(learn=True).filter("flagged")
    with WorkspaceWriter(fitted_harness.workspace_path) as workspace:
        cases = workspace.reader.get_cases().filter(pl.col("record_number") >= 1500).sort("id")
        assert cases.select("id", "reasons").rows() == flagged.select("ClaimID", "reasons").rows()
        workspace.add_verdicts([Verdict(flagged[0, "ClaimID"], "anomalous")], "reviewer")
        status = workspace.detector.status()
    assert (status["records"], status["verdicts"]["anomalous"]) == (2100, 1)


def test_verdicts_affect_backfill_scores(fitted_harness, history):
    def make_ring_claims(first_id, first_day):
        claims = make_claims(40, seed=first_id, first_id=first_id, first_day=first_day, days=30)
        return claims.with_columns(Provider=pl.lit("P-ring"), Dx1=pl.lit("D-ring"), Units=9.0)

    fitted_harness.scan_frame(make_ring_claims(10_000, 170))
    fitted_harness.write_input_files(
        make_claims(6000, 2, 2000, 200, 700), make_ring_claims(11_000, 300)
    )
    scores_before_verdicts = fitted_harness.run_backfill()["score"][6000:]
    with WorkspaceWriter(fitted_harness.workspace_path) as workspace:
        verdicts = [
            Verdict(claim_id, "anomalous")
            for claim_id in make_ring_claims(10_000, 170)["ClaimID"][:8]
        ]
        verdicts += [Verdict(claim_id, "normal") for claim_id in history["ClaimID"][:20]]
        workspace.add_verdicts(verdicts, "reviewer")
    output = fitted_harness.run_backfill(learn=True)
    assert output["flagged"][6000:].all()
    assert output["score"][6000:].mean() > scores_before_verdicts.mean()
    assert output["flagged"][:6000].mean() < 0.03


def test_learn_merges_forest_counts_of_all_partitions(fitted_harness, later):
    before = load_forest_state(fitted_harness)
    output = fitted_harness.run_backfill(learn=True)
    after = load_forest_state(fitted_harness)
    # Counts are in units of the first fit's sample, and decay by 4% over these records.
    total_weights = [
        state["counts"].sum() / state["counters"][0] / 100 for state in (before, after)
    ]
    added_weight = 600 - 0.8 * output["flagged"].sum()
    np.testing.assert_allclose(total_weights[1], 0.959 * total_weights[0] + added_weight, rtol=0.01)


def test_scan_detects_duplicate_of_backfilled_record(fitted_harness, later):
    fitted_harness.run_backfill(learn=True)
    output = fitted_harness.scan_frame(copy_row(later, 590, ClaimID="COPY"))
    assert later[590, "ClaimID"] in get_reasons(output, "COPY")[0]


def test_learn_is_idempotent(fitted_harness):
    first_output = fitted_harness.run_backfill(learn=True)
    status, forest = fitted_harness.get_status(), load_forest_state(fitted_harness)
    assert fitted_harness.run_backfill(learn=True).equals(first_output)
    assert (fitted_harness.get_status(), fitted_harness.report.stored_count) == (status, 0)
    np.testing.assert_array_equal(load_forest_state(fitted_harness)["counts"], forest["counts"])


def test_correction_replaces_stored_record(fitted_harness, history, later):
    fitted_harness.write_input_files(
        later, copy_row(history, 5, Dx1="D58"), copy_row(later, 5, Dx1="D58"), later[:5]
    )
    fitted_harness.run_backfill(learn=True)
    status = fitted_harness.get_status()
    assert (status["records"], status["corrections"]) == (2102, 2)
    with WorkspaceWriter(fitted_harness.workspace_path) as workspace:
        record_numbers = workspace.find_numbers([history[5, "ClaimID"], later[5, "ClaimID"]])
        assert workspace.reader.get_records(record_numbers)["Dx1"].to_list() == ["D58", "D58"]


def test_without_ids_only_identical_files_are_deduplicated(harness, history, later):
    harness.scan_frame(history.drop("ClaimID"))
    later = later.drop("ClaimID").reverse()
    harness.write_input_files(later, later, later[:10])
    assert harness.run_backfill()["record_id"].null_count() == 1210
    output = harness.run_backfill(learn=True, batch_rows=250)
    assert output[:600].equals(output[600:1200])
    assert (output["record_id"].n_unique(), harness.report.stored_count) == (610, 610)
    with WorkspaceWriter(harness.workspace_path) as workspace:
        stored = workspace.reader.get_records(workspace.find_numbers(output["record_id"].to_list()))
    assert stored["Paid"].equals(output["Paid"])
    assert (
        harness.scan_frame(later)
        .select("record_id", "score")
        .equals(output[:600]["record_id", "score"])
    )


def test_unrelated_records_need_a_source(fitted_harness, history):
    fitted_harness.write_input_files(history.head(50).with_columns(Member="S" + pl.col("Member")))
    with pytest.raises(IdConflictError, match="50 rows"):
        fitted_harness.run_backfill(learn=True)
    output = fitted_harness.run_backfill(learn=True, source_name="south")
    assert output["ClaimID"][0] == "south:C0000000"
    status = fitted_harness.get_status()
    assert (status["records"], status["corrections"]) == (1550, 0)


def test_provider_as_the_id_is_refused_before_the_fit(harness, history):
    harness.write_input_files(history)
    with pytest.raises(IdConflictError, match="'Provider'"):
        harness.run_backfill(learn=True, role_overrides={"Provider": "id"})
    harness.run_backfill(learn=True)
    assert harness.get_status()["records"] == 1500


def test_last_version_in_the_input_is_current(fitted_harness, history):
    fitted_harness.write_input_files(copy_row(history, 5, Paid=1.0), history[5:7])
    for _ in range(2):
        fitted_harness.run_backfill(learn=True)
        with WorkspaceWriter(fitted_harness.workspace_path) as workspace:
            assert workspace.find_numbers([history[5, "ClaimID"]]).tolist() == [1501]


def test_reversal_is_kept_beside_its_claim(harness, history):
    rows = pl.concat([history, copy_row(history, 5, Paid=-history[5, "Paid"])])
    for frame in (rows, rows[1:]):
        harness.write_input_files(frame)
        harness.run_backfill(learn=True)
        status = harness.get_status()
        assert (status["records"], status["corrections"]) == (1501, 0)


@pytest.mark.parametrize("has_new_file", [False, True])
def test_rerun_of_repeats_keeps_a_later_correction(fitted_harness, history, later, has_new_file):
    fitted_harness.write_input_files(history[:10], later[: 10 * has_new_file])
    fitted_harness.run_backfill(learn=True)
    fitted_harness.scan_frame(copy_row(history, 5, Paid=1.0))
    fitted_harness.run_backfill(learn=True)
    with WorkspaceWriter(fitted_harness.workspace_path) as workspace:
        record_numbers = workspace.find_numbers([history[5, "ClaimID"]])
        assert workspace.reader.get_records(record_numbers)["Paid"].to_list() == [1.0]
        assert len(list_transfers(workspace.reader)) == 3 + has_new_file


def test_conflict_count_is_a_lower_bound(fitted_harness, history):
    unrelated = history.head(50).with_columns(Member="S" + pl.col("Member"))
    fitted_harness.write_input_files(unrelated[:20], unrelated[20:])
    with pytest.raises(IdConflictError, match=r"claims-0\.csv: at least 20 rows have"):
        fitted_harness.run_backfill(learn=True)


def test_output_has_the_id_suffixes_of_a_scan(fitted_harness, later):
    reversal = copy_row(later, 5, Paid=-later[5, "Paid"])
    rows = pl.concat([later[:10].reverse(), reversal, copy_row(later, 5, Paid=1.0)])
    expected = [None] * 10 + [2, 3]
    fitted_harness.write_input_files(later[10:20], rows, rows)
    # The rows are new, then stored by the run, then part of a stored file.
    for learn in (False, True, False):
        output = fitted_harness.run_backfill(learn=learn)
        assert output["id_suffix"].to_list() == [None] * 10 + expected * 2
    assert fitted_harness.scan_frame(rows)["id_suffix"].to_list() == expected
    fitted_harness.write_input_files(reversal)
    for learn in (False, True):
        assert fitted_harness.run_backfill(learn=learn)["id_suffix"].to_list() == [2]


@pytest.mark.parametrize("learn", [False, True])
def test_lines_in_several_partitions_and_files_are_numbered_as_by_a_scan(
    fitted_harness, later, learn, monkeypatch
):
    monkeypatch.setattr(id_suffixes, "_MAX_CLAIMS", 1 + learn)
    original, second_line = later[0], copy_row(later, 1, Procedure="J1100")
    reversal, rebill = (copy_row(later, 0, Paid=paid) for paid in (-later[0, "Paid"], 9e5))
    third_line = copy_row(later, 1, Procedure="J2200")
    first_file = pl.concat(
        [later[:20], reversal, second_line, later[20:40], original, rebill, rebill]
    )
    fitted_harness.write_input_files(first_file, third_line)
    output = fitted_harness.run_backfill(learn=learn, batch_rows=20)
    assert output["id_suffix"].drop_nulls().to_list() == [2, 2, 3, 4, 5, 3]
    assert fitted_harness.get_status()["records"] == 1500 + 46 * learn
    scanned = fitted_harness.scan_frame(first_file)
    assert scanned["id_suffix"].equals(output["id_suffix"][:45])
    assert scanned.filter(Paid=9e5)["flagged"].to_list() == [True, True]
    if learn:
        assert scanned["score"].equals(output["score"][:45])


def test_ids_that_differ_in_case_are_separate_records(fitted_harness, later):
    ids = ["cLmX1", "cLmx1"]
    fitted_harness.write_input_files(*(copy_row(later, n, ClaimID=ids[n]) for n in range(2)))
    fitted_harness.run_backfill(learn=True)
    with WorkspaceWriter(fitted_harness.workspace_path) as workspace:
        assert workspace.find_numbers(ids).tolist() == [1500, 1501]


@pytest.mark.parametrize("is_fitted", [False, True])
def test_rebill_that_equals_a_stored_claim_is_kept(request, history, is_fitted):
    harness = request.getfixturevalue("fitted_harness" if is_fitted else "harness")
    reversal = copy_row(history, 5, Paid=-history[5, "Paid"])
    harness.write_input_files(pl.concat([history, reversal, history[5]]))
    for learn in (False, True, True):
        output = harness.run_backfill(learn=learn)
        assert output["id_suffix"].to_list() == [None] * 1500 + [2, 3]
    status = harness.get_status()
    assert (status["records"], status["corrections"]) == (1502, 0)
