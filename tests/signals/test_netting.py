"""History counts and totals are those of the lines in force when each record arrived."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from claimsift.records.life_cycle import resolve_life_cycle
from claimsift.records.table_parsing import to_records
from claimsift.signals.base import ComputeMode
from claimsift.signals.history._activity_kernels import (
    ACTIVITY_DATA_WIDTH,
    COUNT,
    TOTAL,
    WINDOW_DAYS,
)
from claimsift.signals.history.source import EntityHistorySource, HistoryLog
from tests.adjusted_claims import FIELDS, ROLES, make_adjusted_lines


@cache
def fit_scorer():
    return Detector(roles=ROLES, fields=FIELDS).fit(make_adjusted_lines(150)).pipeline.scorer


def compute_activity(table, chunk_rows, reload=False):
    """Return the activity data of the member and the provider, from an empty history."""
    scorer = fit_scorer()
    history = scorer.sources["history"]
    history = history.copy_with_log(HistoryLog(*(array[:0] for array in history.log)))
    outputs = []
    for chunk in table.iter_slices(chunk_rows):
        rows = chunk.to_dicts() if chunk_rows == 1 else chunk
        batch = scorer.extract_features(to_records(rows, scorer.extractor.schema.roles))
        statistics, data, _ = history.compute_signals(batch, ComputeMode.LEARN)
        data = data[:, -2 * ACTIVITY_DATA_WIDTH :].reshape(len(chunk), 2, -1)[..., : 2 * TOTAL]
        outputs.append((statistics, data))
        if reload:
            history = EntityHistorySource.from_state(history.to_state(), scorer.extractor)
    return [np.concatenate(arrays) for arrays in zip(*outputs, strict=True)]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_window_totals_are_those_of_the_lines_in_force(is_shuffled):
    table = make_adjusted_lines(60, seed=1).sample(fraction=1, shuffle=is_shuffled, seed=0)
    schema = fit_scorer().extractor.schema
    lines = to_records(table, schema.roles).to_frame()
    _, activity = compute_activity(table, len(table))
    check_count = 0
    for index, row in enumerate(lines.iter_rows(named=True)):
        if row["Frequency"] != "1" or row["Paid"] < 0:
            continue
        current = lines[: index + 1].unique(["ClaimID", "Line"], keep="last", maintain_order=True)
        in_force = current.hstack(resolve_life_cycle(current, schema)).filter("is_in_force")
        for entity, actual in zip(schema.parties, activity[index], strict=True):
            if row[entity] not in current[entity][:-1]:
                continue
            age = (row["Start"] - pl.col("Start")).dt.total_days()
            for window, days in enumerate(WINDOW_DAYS):
                selected = in_force.filter(age >= 0, age < days, **{entity: row[entity]})
                assert actual[COUNT + window] == selected["ClaimID"].n_unique(), (index, entity)
                assert actual[TOTAL + window] == pytest.approx(selected["net_paid"].sum())
                check_count += 1
    assert check_count > 600


def test_netting_is_independent_of_chunks_and_of_saving():
    table = make_adjusted_lines(60, seed=2).sample(fraction=1, shuffle=True, seed=0)
    expected, _ = compute_activity(table, len(table))
    np.testing.assert_array_equal(compute_activity(table, 1)[0], expected)
    np.testing.assert_array_equal(compute_activity(table, 37, reload=True)[0], expected)
