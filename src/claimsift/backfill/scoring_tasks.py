"""Tasks that score each partition and write its output file."""

import numpy as np
import polars as pl

from claimsift.backfill import scratch_files
from claimsift.backfill.history_tasks import gather_history_output
from claimsift.backfill.locations import Location
from claimsift.backfill.output_directory import write_output_file
from claimsift.backfill.plan import OUTPUT_SCHEMA_FILE, BackfillPlan, load_plan
from claimsift.backfill.rule_hits import load_partition_hits
from claimsift.io.write import append_results
from claimsift.schema.column_names import match_columns
from claimsift.scoring.signal_vector import SignalVector
from claimsift.store.results import RESULT_COLUMNS, RecordResults
from claimsift.workspace.deduplication import ID_COLUMN, build_id_column
from claimsift.workspace.reason_text import render_result_reasons
from claimsift.workspace.record_ids import build_suffix_column


def score_partition(plan_directory: Location, partition_index: int) -> None:
    """Task: score the rows that are new to the workspace and do not repeat an earlier row."""
    plan = load_plan(plan_directory)
    partition, scorer = plan.partitions[partition_index], plan.scorer
    row_indices = plan.find_rows_to_score(partition_index)
    results = plan.load_stored_results(partition_index).clear().drop("record_number")
    if len(row_indices):
        records = partition.load_records(scorer.detector.roles_, row_indices)
        result = scorer.score_records(
            records, gather_history_output(plan, scorer, partition_index, row_indices)
        )
        results = RecordResults.from_scoring_result(result).to_frame()
        results = results.with_columns(row_index=row_indices)
        if plan.learn:
            signals_path = plan.get_path("signals", partition_index)
            scratch_files.save_frame(signals_path, result.signals.to_frame())
            if summaries := scorer.summarize_partition(records, result.signals.weights):
                summaries_path = plan.get_path("summaries", partition_index)
                scratch_files.save_model(summaries_path, summaries)
    scratch_files.save_frame(plan.get_path("scored", partition_index), results)


def load_scored_partition(
    plan: BackfillPlan, partition_index: int
) -> tuple[RecordResults, SignalVector] | None:
    """Return what `score_partition` saved with `plan.learn`, or None if it scored no row."""
    if (results := scratch_files.load_frame(plan.get_path("scored", partition_index))).is_empty():
        return None
    signals = scratch_files.load_frame(plan.get_path("signals", partition_index))
    return RecordResults.from_frame(results), SignalVector.from_frame(signals)


def write_partition(plan_directory: Location, partition_index: int) -> None:
    """Task: write a partition's cells and results, in file order and with the unified schema."""
    plan = load_plan(plan_directory)
    partition = plan.partitions[partition_index]
    original_index = plan.original_partition_indices[partition_index]
    metadata = partition.load_row_metadata()
    results = _gather_results(plan, original_index)
    file_order = np.empty(partition.row_count, np.int64)
    file_order[metadata["file_row"][results["row_index"].to_numpy()]] = np.arange(len(file_order))
    results = results.rechunk()[pl.Series(file_order)]
    hits = load_partition_hits(plan, original_index)
    rendered_results = hits.apply_to_frame(
        render_result_reasons(results.select(RESULT_COLUMNS), hits.descriptions),
        results["row_index"].to_numpy(),
    )
    if plan.has_missing_ids:
        ids = pl.repeat(None, partition.row_count, dtype=pl.String, eager=True).alias(ID_COLUMN)
        if not plan.is_workspace_temporary:
            row_indices = results["row_index"].to_numpy()
            record_numbers = plan.load_record_numbers(original_index)[row_indices]
            ids = build_id_column(record_numbers, metadata["key"][row_indices])
            ids = ids.set(pl.Series(record_numbers < 0), None)
        rendered_results.insert_column(0, ids)
    if any(other.suffix_prefix for other in plan.partitions):
        suffixes = partition.load_id_suffixes()
        rendered_results.insert_column(0, build_suffix_column(suffixes[results["row_index"]]))
    schema_frame = scratch_files.load_frame(plan_directory / OUTPUT_SCHEMA_FILE)
    cells = partition.load_cells(results["row_index"].to_numpy())
    cells = cells.rename(match_columns(schema_frame.columns, cells.columns))
    cells = pl.concat([schema_frame, cells], how="diagonal_relaxed")
    output_path = plan.get_path("output", partition_index)
    write_output_file(output_path, append_results(cells, rendered_results))


def _gather_results(plan: BackfillPlan, partition_index: int) -> pl.DataFrame:
    """Return each row's result, in any order: stored, newly scored, or copied from its original."""
    partition = plan.partitions[partition_index]
    frames = [plan.load_stored_results(partition_index)]
    if len(frames[0]) < partition.row_count:
        frames.append(_load_scored_results(plan, partition_index))
        all_repeats = plan.load_repeats(partition_index)
        source_indices = plan.find_partition_indices(all_repeats["original_serial"])
        for source_index in np.unique(source_indices).tolist():
            scored = _load_scored_results(plan, source_index)
            repeats = all_repeats[source_indices == source_index]
            original_rows = repeats["original_serial"] - plan.partitions[source_index].first_serial
            copies = scored[np.searchsorted(scored["row_index"].to_numpy(), original_rows)]
            frames.append(copies.with_columns(row_index=repeats["serial"] - partition.first_serial))
    return pl.concat(frames, how="diagonal")


def _load_scored_results(plan: BackfillPlan, partition_index: int) -> pl.DataFrame:
    path = plan.get_path("scored", partition_index)
    return scratch_files.load_frame(path, ["row_index", *RESULT_COLUMNS])
