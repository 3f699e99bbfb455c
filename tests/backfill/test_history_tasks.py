import numpy as np
import polars as pl
import pytest

from claimsift.backfill import scoring_tasks
from claimsift.backfill.history_tasks import gather_history_output
from claimsift.backfill.partition_scorer import PartitionScorer
from claimsift.signals.base import ComputeMode
from claimsift.signals.history._log_kernels import IS_LIVE, get_net_totals
from claimsift.workspace.record_ids import set_id_suffixes
from claimsift.workspace.writer import WorkspaceWriter
from tests.adjusted_claims import FIELDS, ROLES, make_adjusted_lines
from tests.backfill.harness import copy_row, get_reasons
from tests.claim_factory import get_date, make_claims


def make_claim_lines(row_count, seed, first_day):
    """Return multi-line claims with reversals, missing members, corrections and duplicates."""
    rng = np.random.default_rng(seed)
    frame = make_claims(row_count, seed, first_day=first_day, days=100)
    frame = frame.with_columns(
        ClaimID=pl.Series([f"C{seed}-{row // 3}" for row in range(row_count)]),
        Line=pl.Series(np.arange(row_count) % 3 + 1),
        Member=pl.Series([f"M{n}" if n else None for n in rng.integers(150, size=row_count)]),
        Paid=(pl.col("Paid") / 20).round()
        * 20
        * rng.choice([1, -1, 0], row_count, p=[0.9, 0.06, 0.04]),
    )
    for row in rng.choice(
        np.arange(50, row_count), row_count // 10 * bool(first_day), replace=False
    ).tolist():
        for name in ("ClaimID", "Line"):
            frame[row, name] = frame[row - int(seed + row % 45), name]
    for row in rng.choice(np.arange(50, row_count), row_count // 20, replace=False).tolist():
        for name in ("Member", "Provider", "Procedure", "Dx1", "Dx2", "Dx3", "Units", "Paid"):
            frame[row, name] = frame[row - 1 - row % 45, name]
    return frame


@pytest.mark.parametrize(
    ("seed", "partition_rows", "dropped_columns"),
    [
        (1, None, []),
        (2, 250, []),
        (3, 400, ["ClaimID", "Line"]),
        (4, 400, ["Start", "End"]),
        (5, 400, ["Member", "Provider"]),
    ],
)
def test_history_signals_equal_streaming_signals(
    harness, monkeypatch, seed, partition_rows, dropped_columns
):
    stored_claims, new_claims = make_claim_lines(900, 0, 0), make_claim_lines(1200, seed, 100)
    # Some of the stored records are corrected too.
    for name in ("ClaimID", "Line"):
        new_claims = new_claims.with_columns(
            pl.concat([stored_claims[name][-20:], new_claims[name][20:]])
        )
    stored_claims, new_claims = (
        stored_claims.drop(dropped_columns),
        new_claims.drop(dropped_columns),
    )
    id_roles = {name: "id" for name in ("ClaimID", "Line") if name not in dropped_columns}
    harness.scan_frame(stored_claims, role_overrides=id_roles)
    assert compare_with_streaming(harness, monkeypatch, new_claims, partition_rows) > 10


def test_adjustments_are_netted_as_in_a_stream(harness, monkeypatch):
    stored = make_adjusted_lines(150)
    is_late = (pl.col("Frequency") != "1") & (pl.col("Start") > get_date(60))
    harness.scan_frame(stored.filter(~is_late), role_overrides=ROLES, fields=FIELDS)
    new_lines = pl.concat([stored.filter(is_late), make_adjusted_lines(200, 1, first_day=101)])
    compare_with_streaming(harness, monkeypatch, new_lines.sort("Start", maintain_order=True), 150)

    with WorkspaceWriter(harness.workspace_path) as workspace:
        history = PartitionScorer(workspace.detector).history
        batch = workspace.detector.pipeline.scorer.extract_features(
            workspace.to_records(new_lines.sort("Start", maintain_order=True))
        )
        history.compute_signals(batch, ComputeMode.LEARN)
        expected = list_net_totals(history)
    harness.run_backfill(learn=True, batch_rows=150)
    with WorkspaceWriter(harness.workspace_path) as workspace:
        assert list_net_totals(PartitionScorer(workspace.detector).history) == expected


def list_net_totals(history):
    entries = history.log.entries
    rows = np.flatnonzero(entries[:, IS_LIVE])
    return sorted((history.log.ids[row], get_net_totals(entries, row)) for row in rows)


def compare_with_streaming(harness, monkeypatch, new_claims, partition_rows):
    """Assert that a backfill's history signals equal a stream's, and count the duplicates."""
    harness.write_input_files(*new_claims.iter_slices(500))
    monkeypatch.setenv("CLAIMSIFT_THREADS", "1")
    outputs = []

    def capture_output(*arguments):
        outputs.append(gather_history_output(*arguments))
        return outputs[-1]

    monkeypatch.setattr(scoring_tasks, "gather_history_output", capture_output)
    table = harness.run_backfill(batch_rows=partition_rows)
    suffixes = table.get_column("id_suffix", default=pl.Series([0] * len(table))).fill_null(0)

    with WorkspaceWriter(harness.workspace_path) as workspace:
        history, records = (
            PartitionScorer(workspace.detector).history,
            set_id_suffixes(workspace.to_records(new_claims), suffixes.to_numpy()),
        )
        # A backfill freezes baselines, so both sides are compared before they are subtracted.
        monkeypatch.setattr(history, "subtract_baselines", lambda *_: None)
        batch = workspace.detector.pipeline.scorer.extract_features(records)
        expected = history.compute_signals(batch, ComputeMode.LEARN)
        ids = expected.related_records.ids
    statistics = np.concatenate([output.statistics for output in outputs])
    np.testing.assert_array_equal(statistics, expected.statistics)
    duplicate_indices = np.flatnonzero(~np.isnan(statistics[:, 0]))
    original_ids = [
        output.related_records.ids[int(match_index)]
        for output in outputs
        for match_index in output.explanation_data[~np.isnan(output.statistics[:, 0]), 0]
    ]
    assert original_ids == ids[expected.explanation_data[duplicate_indices, 0].astype(int)].tolist()
    return len(duplicate_indices)


def test_duplicate_reason_names_original_in_another_file(fitted_harness, later):
    duplicate = copy_row(later, 10, ClaimID="COPY")
    fitted_harness.write_input_files(later[:300], pl.concat([later[300:], duplicate]))
    output = fitted_harness.run_backfill()
    assert get_reasons(output, "COPY")[0] == (
        f"Same Member, Provider, day, Paid and codes as {later[10, 'ClaimID']}"
    )
    assert not output[10, "flagged"]


def test_duplicate_is_later_record_regardless_of_file_order(fitted_harness, later):
    duplicate = copy_row(later, 10, ClaimID="COPY", Start=get_date(204), End=get_date(204))
    fitted_harness.write_input_files(duplicate, later)
    assert f"as {later[10, 'ClaimID']}" in get_reasons(fitted_harness.run_backfill(), "COPY")[0]


@pytest.mark.parametrize("day_offset", [0, -2])
def test_duplicate_reason_names_stored_original(fitted_harness, history, day_offset):
    start = history[700, "Start"] + (get_date(day_offset) - get_date(0))
    fitted_harness.write_input_files(copy_row(history, 700, ClaimID="COPY", Start=start, End=start))
    assert f"as {history[700, 'ClaimID']}" in get_reasons(fitted_harness.run_backfill(), "COPY")[0]


def test_correction_is_not_duplicate_of_replaced_version(fitted_harness, later):
    fitted_harness.write_input_files(later, copy_row(later, 10, Dx3="D59"))
    assert not any(
        "Same" in reason
        for reason in get_reasons(fitted_harness.run_backfill(), later[10, "ClaimID"])
    )


def test_replaced_version_is_not_matched_as_original(fitted_harness, later):
    correction = copy_row(later, 10, Member="M-other", Start=get_date(190), End=get_date(190))
    fitted_harness.write_input_files(later, correction, copy_row(later, 10, ClaimID="COPY"))
    assert not any(
        "Same" in reason
        for reason in get_reasons(fitted_harness.run_backfill(batch_rows=100), "COPY")
    )


def test_repeated_row_gets_result_of_first_occurrence(fitted_harness, later):
    fitted_harness.write_input_files(later, later[100:400].reverse())
    output = fitted_harness.run_backfill(batch_rows=170)
    assert output[600:].reverse().equals(output[100:400])


def test_output_is_independent_of_file_partition_and_bucket_sizes(fitted_harness, later):
    fitted_harness.write_input_files(later)
    expected = fitted_harness.run_backfill()
    fitted_harness.write_input_files(*later.iter_slices(220))
    assert fitted_harness.run_backfill(batch_rows=170).equals(expected)
