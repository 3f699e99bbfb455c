"""Replays the review loop on a user's labelled records, for the detector and two baselines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from claimsift.detector.detector import Detector
from claimsift.errors import InputError
from claimsift.estimators.forest.model import ForestModel
from claimsift.evaluation.label_parsing import parse_label_column
from claimsift.evaluation.rankers import DetectorRanker, StaticRanker
from claimsift.evaluation.review_loop import (
    BacktestResult,
    Ranker,
    compute_random_baseline,
    get_history_length,
    run_review_loop,
)
from claimsift.records.records import Records
from claimsift.schema.roles import Role

_MIN_RECORD_COUNT = 100


@dataclass(frozen=True)
class Evaluation:
    """The settings of a backtest and the result of each ranker."""

    record_count: int
    label_column: str
    label_counts: dict[str, dict[str, int]]  # record counts by class name, then by value
    time_column: str | None
    roles: dict[str, str]
    budget: float
    results: dict[str, BacktestResult]


def evaluate_records(
    records: Records,
    anomalous: Sequence[str] = (),
    normal: Sequence[str] = (),
    budget: float = 0.02,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> Evaluation:
    """Backtest the detector, a static isolation forest and random review on `records`.

    Parameters
    ----------
    records : Records
        At least 100 records, with exactly one column in the label role.
    anomalous, normal : sequence of str
        The label values of each class. See `parse_label_column` for the defaults.
    budget : float
        The fraction of labelled records to review.
    on_progress : callable
        Called with the fraction of the records that the detector has processed.
    """
    detector = Detector(budget)
    if len(records) < _MIN_RECORD_COUNT:
        raise InputError(
            f"A replay needs at least {_MIN_RECORD_COUNT} records, and there are {len(records)}."
        )
    (label_column,) = records.roles.get_columns(Role.LABEL)
    time_column = next(iter(records.roles.get_columns(Role.TIME)), None)
    labels, label_counts = parse_label_column(records.to_frame()[label_column], anomalous, normal)
    # Files without a time are often sorted by outcome.
    order = (
        records.get_time_order()
        if time_column
        else np.random.default_rng(0).permutation(len(labels))
    )
    records, labels = _drop_label_column(records, label_column).take(order), labels[order]
    if not (labels[get_history_length(len(labels)) :] == 1).any():
        raise InputError(
            "Every anomalous record is in the first tenth, which a replay takes as unlabelled "
            "history, so there is nothing to find."
        )

    def get_rows(rows: slice) -> Records:
        on_progress(rows.start / len(records))
        return records.take(rows)

    rankers: dict[str, Ranker] = {
        "claimsift": DetectorRanker(detector, get_rows),
        "static_forest": StaticRanker(lambda history: _compute_forest_scores(records, history)),
    }
    results = {name: run_review_loop(ranker, labels, budget) for name, ranker in rankers.items()}
    results["random"] = compute_random_baseline(labels, budget)
    roles = {name: role.value for name, role in records.roles.by_column.items()}
    return Evaluation(len(records), label_column, label_counts, time_column, roles, budget, results)


def _drop_label_column(records: Records, label_column: str) -> Records:
    """Remove the labels, so that they cannot leak however the detector treats their role."""
    by_column = {
        name: role for name, role in records.roles.by_column.items() if name != label_column
    }
    roles = records.roles.replace(by_column=by_column)
    return Records(
        roles, records.numeric_values, records.codes, records.to_frame().drop(label_column)
    )


def _compute_forest_scores(records: Records, history: slice) -> np.ndarray:
    """Score all records with a forest fitted on `history`, with count-encoded codes."""
    roles = records.roles
    # The time column is excluded: all later values are outside the history's range.
    numeric_columns = roles.get_columns(Role.DATE, Role.AMOUNT, Role.NUMBER)
    columns = [records.numeric_values[:, roles.column_indices[name]] for name in numeric_columns]
    for name in roles.get_columns(Role.ENTITY, Role.CODE):
        codes = pl.Series(records.codes[:, roles.column_indices[name]])
        history_codes, counts = codes[history].value_counts().get_columns()
        columns.append(codes.replace_strict(history_codes, counts, default=0).to_numpy())
    features = np.column_stack(columns).astype(float)
    return ForestModel.fit(features[history]).score(features)
