import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score

from claimsift import Detector
from claimsift.signals.multivariate import _kernels as kernels


def test_landmark_distance_matches_numpy():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 5))
    landmarks = rng.normal(size=(5, kernels.LANDMARK_COUNT)).astype(np.float32)
    components = np.empty((40, kernels.COMPONENT_COUNT), np.float32)
    kernels.compute_distances(points.astype(np.float32), landmarks, components)
    distances = np.linalg.norm(points[:, :, None] - landmarks, axis=1)
    distances = distances.reshape(40, kernels.LANDMARKS_PER_LANE, kernels.LANE_COUNT)
    stride = kernels.LANDMARKS_PER_LANE // kernels.COARSE_LANDMARKS_PER_LANE
    minima_sums = distances.min(axis=1) + distances[:, ::stride].min(axis=1)
    expected = np.log(minima_sums.mean(axis=1) / 2 + 1e-3)
    assert components[:, kernels.DISTANCE] == pytest.approx(expected, abs=1e-4)


def test_marginal_surprise_matches_empirical_tail_fractions():
    sample = np.random.default_rng(0).exponential(size=(5000, 4)).astype(np.float32)
    knots = np.ascontiguousarray(np.quantile(sample, kernels.KNOT_QUANTILES, axis=0).T, np.float32)
    components = np.empty((200, kernels.COMPONENT_COUNT), np.float32)
    kernels.compute_marginal_surprise(sample[:200], knots, np.ones((4, 4)), components)
    right = -np.log((sample >= sample[:200, None]).mean(axis=1))
    left = -np.log((sample <= sample[:200, None]).mean(axis=1))
    expected = np.maximum(right, (left + right) / 2).sum(axis=1)
    assert components[:, kernels.MARGINAL_SURPRISE] == pytest.approx(expected, rel=0.12)


def test_one_skewed_column_ranks_above_edges_of_bell_shaped_columns():
    rng = np.random.default_rng(0)
    labels = rng.random(3000) < 0.04
    skewed = np.exp(0.8 * rng.normal(size=3000) + labels * (2 + rng.exponential(size=3000)))
    values = np.column_stack([rng.normal(size=(3000, 6)), skewed])
    scores = Detector().fit_score(pl.DataFrame(values, orient="row"))["score"]
    forest_scores = -IsolationForest(random_state=0).fit(values).score_samples(values)
    assert average_precision_score(labels, scores) > average_precision_score(labels, forest_scores)
