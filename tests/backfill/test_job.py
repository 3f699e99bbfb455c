import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from filelock import FileLock

from claimsift.backfill import commit
from claimsift.errors import InputError, WorkspaceError
from claimsift.io.input_file import ReadOptions
from claimsift.store.submitted_files import list_files
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.writer import WorkspaceWriter
from tests.backfill.harness import BackfillHarness, copy_row, get_reasons
from tests.claim_factory import make_claims

STAGES = ["Reading", "Finding corrections", "Following history", "Scoring"]


def make_interrupting_callback(target_stage):
    def report_progress(stage, fraction):
        if stage == target_stage and fraction > 0:
            raise KeyboardInterrupt

    return report_progress


def test_output_schema_and_row_order_match_scan(fitted_harness, later):
    shuffled = later.sample(fraction=1, shuffle=True, seed=0).cast({"Units": int})
    fitted_harness.write_input_files(*shuffled.iter_slices(200))
    output, scanned = (
        fitted_harness.run_backfill(batch_rows=150),
        fitted_harness.scan_frame(shuffled),
    )
    assert output.schema == scanned.schema
    assert output.select(later.columns).equals(scanned.select(later.columns))
    assert all(path.suffix == ".parquet" for path in fitted_harness.output_directory.iterdir())


def test_scores_without_history_equal_detector_score(harness):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(size=(9000, 3)).round(4), ["a", "b", "c"])
    harness.scan_frame(table[:3000])
    harness.write_input_files(*table[3000:].iter_slices(2500))
    output = harness.run_backfill()
    with WorkspaceWriter(harness.workspace_path) as workspace:
        expected = workspace.detector.score(table[3000:])
    columns = ["score", "flagged", "reasons"]
    assert output.select(columns).equals(expected.select(columns))


def test_read_only_backfill_runs_while_workspace_is_locked(fitted_harness):
    initial_status = fitted_harness.get_status()
    with WorkspaceWriter(fitted_harness.workspace_path):
        assert len(fitted_harness.run_backfill()) == 600
    assert fitted_harness.get_status() == initial_status


def test_stored_records_get_stored_results(fitted_harness, history, later, initial_scan):
    fitted_harness.write_input_files(pl.concat([history[1000:], later]))
    assert fitted_harness.run_backfill()[:500].equals(initial_scan.output[1000:])
    assert fitted_harness.report.previously_stored_count == 500


def test_small_input_without_workspace_matches_single_scan(harness, history, initial_scan):
    harness.write_input_files(*history.iter_slices(30))
    assert harness.run_backfill().equals(initial_scan.output)
    assert not harness.workspace_path.exists()


def test_new_detector_is_fitted_on_earliest_records(harness, history, monkeypatch):
    monkeypatch.setattr(commit, "get_fit_row_limit", lambda roles: 1000)
    harness.write_input_files(history[700:], history[:700])
    output = harness.run_backfill(learn=True)
    with WorkspaceWriter(harness.workspace_path) as workspace:
        fitted = workspace.reader.get_records(np.arange(1000))
    assert fitted["Start"].max().date() == history[999, "Start"]
    assert (harness.report.fitted_count, harness.report.stored_count, len(output)) == (
        1000,
        1500,
        1500,
    )


def test_adaptation_to_new_code_keeps_duplicate_in_top_scores(fitted_harness):
    claims = make_claims(6000, seed=2, first_id=5000, first_day=200, days=700)
    claims = claims.with_columns(pl.col("Procedure").replace("99200", "NEW"))
    fitted_harness.write_input_files(
        claims[:3000], pl.concat([claims[3000:], copy_row(claims, 10, ClaimID="COPY")])
    )
    output = fitted_harness.run_backfill(learn=True)
    assert fitted_harness.report.unadapted_rate > 0.06
    assert 0.015 < output["flagged"].mean() < 0.025
    assert "COPY" in output.top_k(10, by="score")["ClaimID"]
    next_claims = make_claims(300, seed=3, first_id=20_000, first_day=900, days=30)
    next_claims = next_claims.with_columns(pl.col("Procedure").replace("99200", "NEW"))
    assert fitted_harness.scan_frame(next_claims)["flagged"].mean() < 0.05


def test_detector_adapts_without_ids_or_history(harness):
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(9000, 3)), ["a", "b", "c"])
    harness.scan_frame(table[:2000])
    harness.write_input_files(table[2000:2001], table[2001:] + 3)
    assert 0.015 < harness.run_backfill(learn=True)["flagged"].mean() < 0.025
    assert harness.report.unadapted_rate > 0.5


def test_budget_override_is_not_persisted(fitted_harness):
    assert 0.1 < fitted_harness.run_backfill(budget=0.15)["flagged"].mean() < 0.25
    assert fitted_harness.get_status()["budget"] == 0.02


def test_stored_lookup_table_is_joined(harness, history, later):
    members = harness.directory / "members.csv"
    pl.concat([history, later]).select("Member", "Sex").unique().write_csv(members)
    harness.scan_frame(history.drop("Sex"), lookup_paths=[members])
    members.unlink()
    harness.write_input_files(later.drop("Sex"))
    assert "Sex" not in harness.run_backfill(learn=True).columns
    with WorkspaceWriter(harness.workspace_path) as workspace:
        assert workspace.reader.get_records(np.arange(1500, 2100))["Sex"].equals(later["Sex"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("Paid") * 100, "claims-1.parquet: Column 'Paid'.*Paid=cents"),
        (pl.col("Start").dt.offset_by("10y"), "Column 'Start' has 300 dates"),
    ],
)
def test_file_that_contradicts_the_history_stops_the_run(fitted_harness, later, change, message):
    fitted_harness.write_input_files(later[:300], later[300:600].with_columns(change))
    with pytest.raises(InputError, match=message):
        fitted_harness.run_backfill(learn=True)


def test_differing_file_schemas_are_unified(fitted_harness, later):
    fitted_harness.write_input_files(
        later[:200].with_columns(pl.col("Paid").round()),
        later[200:400].rename({"Paid": "PAID"}).with_columns(Note=pl.lit("late")),
        later[400:].select(reversed(later.columns)).with_columns(Units=pl.lit("two")),
    )
    options = ReadOptions(column_formats=(("Units", "written"),))
    output = fitted_harness.run_backfill(read_options=options)
    assert output["Paid"][200:].to_list() == later["Paid"][200:].to_list()
    assert (output["Note"].count(), output["unread_cells"].count()) == (200, 200)


def test_date_format_is_inferred_across_files(harness, history):
    formatted = history.with_columns(pl.col("Start", "End").dt.to_string("%d/%m/%Y"))
    harness.write_input_files(formatted[:20], formatted[20:])
    assert harness.run_backfill()["Start"].equals(history["Start"])


def test_empty_and_unsupported_files_are_skipped_with_note(fitted_harness, later):
    fitted_harness.write_input_files(later.clear(), later.clear(), later)
    (fitted_harness.input_directory / "_SUCCESS").touch()
    (fitted_harness.input_directory / "readme.md").write_text("Claims")
    assert len(fitted_harness.run_backfill()) == 600
    notes = " ".join(fitted_harness.report.notes)
    assert notes.count("no records") == 2
    assert "readme.md" in notes


def test_subdirectories_are_read_except_backfill_output(fitted_harness, later):
    (fitted_harness.input_directory / "year=2025").mkdir()
    copy_row(later, 0, ClaimID="DEEP").write_csv(
        fitted_harness.input_directory / "year=2025" / "claims.csv"
    )
    for name in ("scored", "scored", "again"):
        fitted_harness.output_directory = fitted_harness.input_directory / name
        assert len(fitted_harness.run_backfill()) == 601


def test_output_directory_equal_to_input_is_rejected(fitted_harness):
    fitted_harness.run_backfill()
    fitted_harness.input_directory = fitted_harness.output_directory
    with pytest.raises(InputError, match="its own directory"):
        fitted_harness.run_backfill()


def test_file_names_need_not_be_utf8(fitted_harness):
    expected = fitted_harness.run_backfill()
    for path in list(fitted_harness.input_directory.iterdir()):
        path.rename(path.with_stem(path.stem + os.fsdecode(b"\xe9")))
    assert fitted_harness.run_backfill(learn=True).equals(expected)
    with (
        WorkspaceWriter(fitted_harness.workspace_path) as workspace,
        workspace.database.begin_read() as connection,
    ):
        assert list_files(connection)[-1].file_name.endswith("claims-2\ufffd.csv")


def test_claim_totals_are_reported_and_written_unchanged(harness):
    lines = make_claims(600).with_columns(
        ClaimID=pl.format("C{}", pl.row_index() // 2), LineNo=pl.row_index() % 2 + 1
    )
    lines = lines.with_columns(pl.col("Paid", "Member").first().over("ClaimID"))
    harness.write_input_files(lines[:301], lines[301:])
    assert harness.run_backfill()["Paid"].equals(lines["Paid"])
    assert sum("repeats its claim's total in 'Paid'" in note for note in harness.report.notes) == 1


def test_previous_output_is_fully_replaced(fitted_harness, later):
    fitted_harness.run_backfill()
    fitted_harness.write_input_files(later[:50])
    assert len(fitted_harness.run_backfill()) == 50


def test_unrelated_parquet_file_is_not_overwritten(fitted_harness, later):
    fitted_harness.output_directory.mkdir()
    later.write_parquet(fitted_harness.output_directory / "part-00000.parquet")
    with pytest.raises(InputError, match="holds other files"):
        fitted_harness.run_backfill()
    assert pl.read_parquet(fitted_harness.output_directory).equals(later)


def test_concurrent_backfill_to_same_directory_is_rejected(fitted_harness):
    def start_second_backfill(stage, fraction):
        if stage == "Preparing":
            with pytest.raises(InputError, match="Another backfill"):
                fitted_harness.run_backfill()

    assert len(fitted_harness.run_backfill(progress=start_second_backfill)) == 600


def test_invalid_file_is_named_and_nothing_is_stored(fitted_harness, later):
    initial_status = fitted_harness.get_status()
    fitted_harness.write_input_files(later[:300], later[300:].drop("Paid"))
    with pytest.raises(InputError, match=r"claims-1\.parquet.*'Paid'"):
        fitted_harness.run_backfill(learn=True, budget=0.1)
    assert fitted_harness.get_status() == initial_status


def test_failed_run_deletes_only_the_empty_directories_that_it_created(harness):
    parent = harness.directory / "existing"
    parent.mkdir()
    harness.output_directory = parent / "new" / "output"
    with pytest.raises(InputError):
        harness.run_backfill()
    assert list(parent.iterdir()) == []


@pytest.fixture(scope="module")
def uninterrupted_output(tmp_path_factory, initial_scan, later):
    harness = BackfillHarness(tmp_path_factory.mktemp("uninterrupted"))
    harness.workspace_path = initial_scan.workspace_path
    harness.write_input_files(*later.iter_slices(200))
    return harness.run_backfill(batch_rows=500)


@pytest.mark.parametrize("stage", [*STAGES, "Storing", "Writing"])
def test_interrupted_run_resumes(fitted_harness, uninterrupted_output, stage):
    with pytest.raises(KeyboardInterrupt):
        fitted_harness.run_backfill(
            progress=make_interrupting_callback(stage), learn=True, batch_rows=500
        )
    assert fitted_harness.run_backfill(learn=True, batch_rows=500).equals(uninterrupted_output)
    assert fitted_harness.report.resumed_task_count > (
        STAGES.index(stage) if stage in STAGES else 0
    )
    assert fitted_harness.get_status()["records"] == 2100


def test_resume_rereads_modified_file(fitted_harness, later):
    with pytest.raises(KeyboardInterrupt):
        fitted_harness.run_backfill(progress=make_interrupting_callback("Writing"))
    copy_row(later, 300, ClaimID="COPY").write_csv(fitted_harness.input_directory / "claims-2.csv")
    output = fitted_harness.run_backfill()
    assert (len(output), fitted_harness.report.resumed_task_count) == (401, 2)
    assert later[300, "ClaimID"] in get_reasons(output, "COPY")[0]


def test_resume_uses_modified_workspace(fitted_harness, later):
    with pytest.raises(KeyboardInterrupt):
        fitted_harness.run_backfill(progress=make_interrupting_callback("Writing"))
    scanned = fitted_harness.scan_frame(later)
    assert fitted_harness.run_backfill().equals(scanned)


def test_erasure_deletes_the_scratch_files_of_an_interrupted_run(fitted_harness, later):
    with pytest.raises(KeyboardInterrupt):
        fitted_harness.run_backfill(progress=make_interrupting_callback("Writing"))
    scratch_root = fitted_harness.output_directory / ".claimsift-work"
    with WorkspaceWriter(fitted_harness.workspace_path) as workspace:
        with FileLock(scratch_root / "lock"), pytest.raises(WorkspaceError, match="not complete"):
            erase_records(workspace, "Member", [later["Member"][0]], "admin")
        assert any(scratch_root.rglob("summary.json"))
        erase_records(workspace, "Member", [later["Member"][0]], "admin")
    assert not scratch_root.exists()


def test_scratch_files_of_release_0_2_0_are_ignored_and_deleted(fitted_harness):
    expected = fitted_harness.run_backfill()
    with pytest.raises(KeyboardInterrupt):
        fitted_harness.run_backfill(progress=make_interrupting_callback("Writing"))
    # Release 0.2.0 named the directory after its version alone, and wrote summaries as lists.
    scratch_root = fitted_harness.output_directory / ".claimsift-work"
    [scratch_directory] = filter(Path.is_dir, scratch_root.iterdir())
    summary_paths = list(scratch_directory.rename(scratch_root / "0.2.0").rglob("summary.json"))
    assert len(summary_paths) == 3
    for path in summary_paths:
        path.write_text('[[200], "0123", false, []]')
    assert fitted_harness.run_backfill().equals(expected)
    assert fitted_harness.report.resumed_task_count == 0
    assert not scratch_root.exists()
