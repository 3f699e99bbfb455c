"""Testing the detector's flag rate on a sample of the input, and adapting a copy if it drifted.

Streaming models adapt to a new code or price. Frozen models never would: they would flag it in
every partition, and rank it above real abuse.
"""

import numpy as np

from claimsift.backfill import scratch_files
from claimsift.backfill.history_tasks import gather_history_output
from claimsift.backfill.locations import Location
from claimsift.backfill.partition_scorer import AdaptationSample
from claimsift.backfill.plan import (
    ADAPTED_DETECTOR_FILE,
    BASE_DETECTOR_FILE,
    BackfillPlan,
    load_plan,
)
from claimsift.detector.initial_fit import get_fit_row_limit
from claimsift.records.table_parsing import to_records
from claimsift.store.arrow_codec import compact_frame, concat_frames

# The detector is adapted if its flag rate is outside these multiples of the budget.
_MIN_RATE_RATIO, _MAX_RATE_RATIO = 0.5, 1.5
# The expected flags in the input below which the rate is too noisy to test.
_MIN_FLAG_COUNT = 100
# The expected flags in the calibration sample, which determine its size.
_TARGET_FLAG_COUNT = 330

_RESULT_FILE = "drift_check.json"
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def has_enough_rows(plan: BackfillPlan) -> bool:
    return plan.new_row_count * plan.budget >= _MIN_FLAG_COUNT


def sample_partition(plan_directory: Location, partition_index: int) -> None:
    """Task: sample rows by content hash, so that the split into files does not change the sample.

    Each row of the "draws" file has a uniform variate for the training sample and one for the
    calibration sample (NaN if the row is not in that sample), then the row's history statistics.
    """
    plan = load_plan(plan_directory)
    partition = plan.partitions[partition_index]
    row_indices = plan.find_rows_to_score(partition_index)
    hashes = partition.load_row_metadata()["content_hash"][row_indices]
    serials = (partition.first_serial + row_indices).astype(np.uint64)
    hashes = np.where(hashes != 0, hashes, (serials * _HASH_MULTIPLIER) ^ (serials * serials))
    # Each 32-bit half of a hash is one variate in [0, 1).
    draws = (hashes * _HASH_MULTIPLIER).view(np.uint32).reshape(-1, 2) / 2**32
    max_size = get_fit_row_limit(plan.base_scorer.detector.roles_) // 4
    sample_sizes = np.array([max_size, min(max_size, _TARGET_FLAG_COUNT / plan.budget)])
    draws[draws >= sample_sizes / plan.new_row_count] = np.nan
    is_sampled = ~np.isnan(draws).all(axis=1)
    row_indices, draws = row_indices[is_sampled], draws[is_sampled]
    scratch_files.save_frame(
        plan.get_path("sample", partition_index),
        compact_frame(scratch_files.load_frame(partition.get_path("records"))[row_indices]),
    )
    history_output = gather_history_output(plan, plan.base_scorer, partition_index, row_indices)
    scratch_files.save_rows(
        plan.get_path("draws", partition_index),
        np.hstack([draws, history_output.statistics]) if history_output else draws,
    )


def adapt_if_drifted(plan: BackfillPlan) -> float | None:
    """Return None if the flag rate is acceptable; else save an adapted copy and return the rate."""
    if not (path := plan.directory / _RESULT_FILE).exists():
        # A separate copy, because adapting modifies it and `plan.base_scorer` is shared.
        scorer = plan.load_scorer(BASE_DETECTOR_FILE)
        sample, unadapted_rate = load_sample(plan), None
        if len(sample.calibration_records) * plan.budget >= _MIN_FLAG_COUNT / 2:
            flag_rate = scorer.compute_flag_rate(sample)
            if not _MIN_RATE_RATIO <= flag_rate / plan.budget <= _MAX_RATE_RATIO:
                unadapted_rate = flag_rate
                scorer.adapt_to_sample(sample)
                state = scorer.detector.to_state()
                scratch_files.save_model(plan.directory / ADAPTED_DETECTOR_FILE, state)
        scratch_files.save_json(path, {"unadapted_rate": unadapted_rate})
    return scratch_files.load_json(path)["unadapted_rate"]


def load_sample(plan: BackfillPlan) -> AdaptationSample:
    indices = plan.new_partition_indices
    frame = concat_frames([scratch_files.load_frame(plan.get_path("sample", i)) for i in indices])
    records = to_records(frame, plan.base_scorer.detector.roles_)
    history = plan.base_scorer.history
    table = np.concatenate(
        [scratch_files.load_rows(plan.get_path("draws", i), np.float64) for i in indices]
    ).reshape(-1, 2 + (len(history.signals) if history else 0))
    training_rows, calibration_rows = (
        np.argsort(draws, kind="stable")[: np.count_nonzero(~np.isnan(draws))]
        for draws in table.T[:2]
    )
    statistics = np.array(table[calibration_rows, 2:], np.float32, order="C")
    return AdaptationSample(records.take(training_rows), records.take(calibration_rows), statistics)
