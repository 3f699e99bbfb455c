"""Small clusters that the density screen finds among the first records. Each gets a case."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from claimsift.estimators.dbscan.cluster_description import describe_cluster
from claimsift.estimators.dbscan.model import BULK, ClusterAssignment, DBSCANModel
from claimsift.explanations.formatting import format_feature_name, format_feature_value
from claimsift.explanations.reason import SELECTION_FAMILY, Reason
from claimsift.records.adjustments import Adjustment, classify_records
from claimsift.records.records import Records
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.serialization.state import State
from claimsift.signals.numeric_features import NumericFeatureExtractor

_MAX_SCREENED_ROWS = 20_000
_MAX_CLUSTERS, _MIN_CLUSTER_SIZE = 10, 5
# At most this fraction of the first fit's budget goes to the clusters' cases.
_BUDGET_FRACTION = 0.1
# This many rows describe a set of records as well as all of them.
_MAX_DESCRIBED_ROWS = 500


@dataclass
class OutlierCluster:
    """A cluster of `record_count` records.

    `cells` holds the codes that `description` quotes, by column. `positions` are those of its
    records in the stream, the highest-scoring first. A model fitted by version 0.2.0 has only 200.
    """

    description: str
    cells: dict[str, str]
    record_count: int
    positions: list[int]

    def get_status(self) -> dict[str, Any]:
        """Return its entry in the `suspect_groups` of `Detector.status`."""
        numbers = list(self.positions)
        return {"description": self.description, "records": self.record_count, "numbers": numbers}

    def build_reason(self) -> Reason:
        values = {
            "record_count": self.record_count,
            "description": self.description,
            "cells": self.cells,
        }
        return Reason("outlier_cluster", SELECTION_FAMILY, list(self.cells), values)

    def to_state(self) -> State:
        return {
            "description": self.description,
            "cells": self.cells,
            "record_count": self.record_count,
            "positions": self.positions,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["description"], state["cells"], state["record_count"], state["positions"])


def screen_records(
    batch: ScoredBatch, extractor: NumericFeatureExtractor, seed: int
) -> ClusterAssignment:
    columns = _extract_columns(batch, extractor)
    return DBSCANModel.fit(*columns, seed=seed).assign_clusters(*columns)


def find_outlier_clusters(
    batch: ScoredBatch, records: Records, extractor: NumericFeatureExtractor, seed: int
) -> list[OutlierCluster]:
    """Return the largest clusters in the last rows of `batch`, whose positions index `records`.

    Voids and reversals are left out: their sign sets them apart, and is not suspicious.
    """
    batch = batch.take(slice(-_MAX_SCREENED_ROWS, None))
    if extractor.schema.has_life_cycle:
        kinds = classify_records(records.take(batch.positions), extractor.schema)
        if (is_cancellation := kinds >= Adjustment.REVERSAL).all():
            return []
        batch = batch.take(np.flatnonzero(~is_cancellation))
    labels = screen_records(batch, extractor, seed).cluster_labels
    bulk_rows = np.flatnonzero(labels == BULK)

    def build_cluster(rows: np.ndarray) -> OutlierCluster:
        cells: dict[str, str] = {}

        def quote_cell(row: int, column: str) -> str:
            return cells.setdefault(column, records.get_text(batch.positions[row], column))

        description = describe_rows(batch, extractor, rows, bulk_rows, quote_cell)
        order = np.argsort(-batch.signals.prior_logits[rows], kind="stable")
        positions = batch.positions[rows[order]].tolist()
        return OutlierCluster(description, cells, len(rows), positions)

    cluster_rows = (np.flatnonzero(labels == label) for label in range(_MAX_CLUSTERS))
    return [build_cluster(rows) for rows in cluster_rows if len(rows) >= _MIN_CLUSTER_SIZE]


def select_cluster_cases(
    clusters: list[OutlierCluster], logits: np.ndarray, level: float, budget: float
) -> dict[int, Reason]:
    """Return the position of each cluster's top record that is below `level`, with its reason."""
    unflagged = [cluster for cluster in clusters if logits[cluster.positions[0]] < level]
    limit = int(_BUDGET_FRACTION * budget * len(logits))
    return {cluster.positions[0]: cluster.build_reason() for cluster in unflagged[:limit]}


def describe_rows(
    batch: ScoredBatch,
    extractor: NumericFeatureExtractor,
    rows: np.ndarray,
    other_rows: np.ndarray,
    get_code_text: Callable[[int, str], str],
) -> str:
    """Describe how `rows` of `batch` differ from `other_rows`.

    `get_code_text(row, column)` returns the text of a code.
    """
    rows, other_rows = (r[:: 1 + len(r) // _MAX_DESCRIBED_ROWS] for r in (rows, other_rows))
    sampled_rows = np.concatenate([rows, other_rows])
    values, codes = _extract_columns(batch.take(sampled_rows), extractor)
    features = [feature.to_state() for feature in extractor.features]
    feature_names = list(map(format_feature_name, features))
    feature_indices = {name: index for index, name in enumerate(feature_names)}

    def format_cell(row: int, name: str) -> str:
        if (index := feature_indices.get(name)) is None:
            return get_code_text(int(sampled_rows[row]), name)
        return format_feature_value(features[index], values[row, index])

    inside, outside = np.split(np.arange(len(sampled_rows)), [len(rows)])
    names = feature_names + extractor.schema.categorical_columns
    return describe_cluster(values, codes, inside, outside, names, format_cell)


def _extract_columns(
    batch: ScoredBatch, extractor: NumericFeatureExtractor
) -> tuple[np.ndarray, np.ndarray]:
    codes = np.ascontiguousarray(batch.codes[:, extractor.schema.categorical_indices])
    return extractor.transform(batch.numeric_values), codes
