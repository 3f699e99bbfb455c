"""Sampled DBSCAN over numeric and categorical columns, without scikit-learn."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from claimsift.errors import InputError
from claimsift.estimators.dbscan.metric import MixedTypeMetric
from claimsift.serialization.state import State

# Cluster labels. Suspect groups have labels from 0 up.
BULK, NOISE = -2, -1

# Rows drawn for each point of the sample, to estimate the scales and count duplicate rows.
_ROWS_PER_POINT = 4
_EPS_QUANTILE = 0.95
# In robust standard deviations. With one or two columns, neighbors are so close that random gaps
# between them would split the bulk.
_MIN_EPS = 0.25
_MIN_LINK_DISTANCE = 0.5
# Small clusters that together exceed this fraction of the records are structure, not outliers.
_MAX_SMALL_CLUSTER_FRACTION = 0.1
_VALUES_PER_CHUNK = 2**21


class ClusterAssignment(NamedTuple):
    """Each record's cluster, and its distance from the bulk."""

    cluster_labels: np.ndarray  # BULK, NOISE or the label of a suspect group
    distances: np.ndarray  # to the nearest core point of the bulk, in units of eps

    @property
    def is_suspect(self) -> np.ndarray:
        return self.cluster_labels != BULK


@dataclass
class DBSCANModel:
    """The core points of the bulk, which is all large clusters, and of each suspect group.

    `numeric_values` is always float64[n_rows, n_numeric] with NaN for missing values, and `codes`
    is uint64[n_rows, n_categorical] with 0 for missing values.
    """

    metric: MixedTypeMetric
    eps: float
    bulk_cores: np.ndarray
    group_cores: np.ndarray
    group_core_labels: np.ndarray

    @classmethod
    def fit(
        cls,
        numeric_values: np.ndarray,
        codes: np.ndarray,
        seed: int = 0,
        eps: float | None = None,
        min_samples: int = 5,
        small_share: float = 0.05,
        max_samples: int | None = None,
        max_rows: int = 50_000,
    ) -> Self:
        """Find the bulk on a sample, then cluster the suspects among at most `max_rows` rows.

        `DensityScreen` documents `eps`, `min_samples`, `small_share` and `max_samples`.
        """
        n_rows, n_columns = len(numeric_values), numeric_values.shape[1] + codes.shape[1]
        if not n_rows or not n_columns:
            raise InputError("The screen needs at least one record and one column.")
        max_samples = max_samples or int(np.clip((2e8 / n_columns) ** 0.5, 512, 2048))
        rng = np.random.default_rng(seed)
        rows = sample_indices(n_rows, _ROWS_PER_POINT * max_samples, rng)
        metric = MixedTypeMetric.fit(numeric_values[rows], codes[rows])
        points, weights = sample_distinct_points(
            metric.transform(numeric_values[rows], codes[rows]), max_samples, rng
        )
        squared_distances = metric.compute_squared_distances(points)
        min_weight = min(min_samples, weights.sum())
        link_distance = eps or _MIN_LINK_DISTANCE
        eps = eps or _estimate_eps(squared_distances, weights, min_weight)
        is_core = find_core_points(squared_distances <= eps**2, weights, min_weight)
        labels = label_core_points(squared_distances <= max(eps, link_distance) ** 2, is_core)
        if labels.max() == NOISE:
            raise InputError(f"No record has {min_samples} neighbours within eps={eps}. Raise eps.")
        bulk = np.flatnonzero(np.isin(labels, _select_large_clusters(labels, weights, small_share)))
        # In descending order of weight, so that most searches stop in the first block.
        bulk_cores = points[bulk[np.argsort(-weights[bulk], kind="stable")]]
        model = cls(metric, float(eps), bulk_cores, points[:0], np.empty(0, np.int64))

        # A group too small to appear in the first sample is still dense among the suspects.
        if n_rows > max_rows:
            rows = sample_indices(n_rows, max_rows, rng)
            numeric_values, codes = numeric_values[rows], codes[rows]
        suspects = np.flatnonzero(model.assign_clusters(numeric_values, codes).is_suspect)
        suspects = suspects[sample_indices(len(suspects), _ROWS_PER_POINT * max_samples, rng)]
        if len(suspects):
            points = metric.transform(numeric_values[suspects], codes[suspects])
            model._fit_groups(*sample_distinct_points(points, max_samples, rng), min_samples)
        return model

    def assign_clusters(
        self, numeric_values: np.ndarray, codes: np.ndarray, exact: bool = False
    ) -> ClusterAssignment:
        """Label each record. Distances up to 1 are upper bounds unless `exact`, which is slower."""
        labels, distances = np.full(len(numeric_values), BULK), np.empty(len(numeric_values))
        chunk_size = max(1, _VALUES_PER_CHUNK // self.bulk_cores.shape[1])
        stop_distance = 0.0 if exact else self.eps
        for start in range(0, len(numeric_values), chunk_size):
            rows = slice(start, start + chunk_size)
            points = self.metric.transform(numeric_values[rows], codes[rows])
            _, bulk_distances = self.metric.find_nearest(points, self.bulk_cores, stop_distance)
            distances[rows] = bulk_distances / self.eps
            suspects = np.flatnonzero(distances[rows] > 1)
            cores, core_distances = self.metric.find_nearest(points[suspects], self.group_cores)
            labels[start + suspects] = NOISE
            is_in_group = core_distances <= self.eps
            labels[start + suspects[is_in_group]] = self.group_core_labels[cores[is_in_group]]
        return ClusterAssignment(labels, distances)

    def to_state(self) -> State:
        return {
            "metric": self.metric.to_state(),
            "eps": self.eps,
            "bulk_cores": self.bulk_cores,
            "group_cores": self.group_cores,
            "group_core_labels": self.group_core_labels,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            metric=MixedTypeMetric.from_state(state["metric"]),
            eps=state["eps"],
            bulk_cores=state["bulk_cores"],
            group_cores=state["group_cores"],
            group_core_labels=state["group_core_labels"],
        )

    def _fit_groups(self, points: np.ndarray, weights: np.ndarray, min_samples: int) -> None:
        """Cluster the suspect `points`, and label the clusters in descending order of weight."""
        adjacency = self.metric.compute_squared_distances(points) <= self.eps**2
        is_core = find_core_points(adjacency, weights, min_samples)
        labels = label_core_points(adjacency, is_core)[is_core]
        descending_order = np.argsort(-np.bincount(labels, weights[is_core]), kind="stable")
        self.group_cores = points[is_core]
        self.group_core_labels = np.argsort(descending_order)[labels]


def sample_indices(n_rows: int, max_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return at most `max_size` distinct row indices, in ascending order."""
    if n_rows <= max_size:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, max_size, replace=False))


def sample_distinct_points(
    points: np.ndarray, max_size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `max_size` distinct points, and their weights, which are at least 1.

    This is priority sampling: a point with many duplicates is always selected, and the weights are
    unbiased up to a common factor.
    """
    point_bytes = points.view(np.dtype((np.void, points.strides[0])))[:, 0]
    _, first_indices, counts = np.unique(point_bytes, return_index=True, return_counts=True)
    priorities = counts / (1 - rng.random(len(counts)))
    order = np.argsort(-priorities, kind="stable")
    priority_threshold = priorities[order[max_size]] if len(order) > max_size else 1.0
    selected = order[:max_size]
    return points[first_indices[selected]], np.maximum(counts[selected] / priority_threshold, 1.0)


def find_core_points(adjacency: np.ndarray, weights: np.ndarray, min_weight: float) -> np.ndarray:
    """Return a mask of the points whose neighbors, themselves included, weigh `min_weight`."""
    return np.einsum("ij,j->i", adjacency, weights) >= min_weight


def label_core_points(adjacency: np.ndarray, is_core: np.ndarray) -> np.ndarray:
    """Label the connected components of the core points. Other points get NOISE."""
    is_unvisited = is_core.copy()
    labels = np.full(len(adjacency), NOISE)
    label = 0
    while is_unvisited.any():
        frontier = np.flatnonzero(is_unvisited)[:1]
        while len(frontier):
            labels[frontier], is_unvisited[frontier] = label, False
            frontier = np.flatnonzero(adjacency[frontier].any(axis=0) & is_unvisited)
        label += 1
    return labels


def _estimate_eps(squared_distances: np.ndarray, weights: np.ndarray, min_weight: float) -> float:
    """Return the radius at which `_EPS_QUANTILE` of the points are core points."""
    subsample = slice(None, None, max(1, len(squared_distances) // 500))
    distances = squared_distances[subsample]
    n_neighbors = min(int(np.ceil(min_weight)), len(squared_distances))
    neighbors = np.argpartition(distances, n_neighbors - 1, axis=1)[:, :n_neighbors]
    neighbor_distances = np.take_along_axis(distances, neighbors, axis=1)
    order = np.argsort(neighbor_distances, axis=1)
    cumulative_weights = np.cumsum(weights[np.take_along_axis(neighbors, order, axis=1)], axis=1)
    core_distances = np.where(
        cumulative_weights >= min_weight, np.sort(neighbor_distances, axis=1), np.inf
    ).min(axis=1)
    # Unweighted, the outliers would set the quantile when there are few distinct points. Uncapped,
    # a point with many duplicates would.
    capped_weights = np.minimum(weights[subsample], min_weight)
    squared_eps = np.quantile(
        core_distances, _EPS_QUANTILE, weights=capped_weights, method="inverted_cdf"
    )
    return max(float(squared_eps) ** 0.5 * (1 + 1e-6), _MIN_EPS)


def _select_large_clusters(
    labels: np.ndarray, weights: np.ndarray, small_share: float
) -> np.ndarray:
    """Return the labels of the clusters that form the bulk."""
    is_core = labels != NOISE
    fractions = np.bincount(labels[is_core], weights[is_core]) / weights.sum()
    order = np.argsort(fractions, kind="stable")
    sorted_fractions, cumulative = fractions[order], np.cumsum(fractions[order])
    # Compare with the median record's cluster: among many of similar size, none is an outlier.
    median_fraction = sorted_fractions[np.searchsorted(cumulative, cumulative[-1] / 2)]
    is_small = sorted_fractions < min(small_share, median_fraction / 4)
    return order[~(is_small & (cumulative <= _MAX_SMALL_CLUSTER_FRACTION))]
