"""The forest's compiled kernels, compared with reference implementations in NumPy."""

import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import digamma

from claimsift.estimators.forest.leaf_counts import (
    compute_average_path_length,
    compute_isolation_score,
)
from claimsift.estimators.forest.model import ForestModel


def compute_reference_path_length(n):
    """Return c(n) by its definition on integers, with linear interpolation between them."""
    integers = np.arange(2, int(np.max(n)) + 3)
    harmonic = np.cumsum(1 / (integers - 1))
    return np.interp(n, [1, *integers], [0, *(2 * harmonic - 2 * (integers - 1) / integers)])


def split_trees(forest):
    offsets = forest.trees.compute_offsets().astype(int)
    return [forest.trees.slice_leaves(slice(*bounds)) for bounds in pairwise(offsets)]


def find_reference_leaves(tree, X):
    leaves = np.zeros(len(X), int)
    for leaf in range(1, len(tree.split_value)):
        values = X[:, tree.column[leaf]]
        goes_right = np.where(
            np.isnan(values), tree.missing_goes_right[leaf] == 1, values > tree.split_value[leaf]
        )
        leaves[(leaves == tree.source_leaf[leaf]) & goes_right] = leaf
    return leaves


def compute_reference_scores(forest, n_history, X):
    """Yield scores by the documented formulas, which decay every count at every record."""
    params, size, trees = forest.params, forest.sample_size, split_trees(forest)
    represented_rows = min(n_history, params.half_life / np.log(2)) if params.half_life else size
    counts = [tree.sample_count * max(represented_rows, size) / size for tree in trees]

    def score_leaves(leaves):
        effective_size = size if params.half_life else counts[0].sum()
        path_lengths = [
            tree.depth[leaf]
            + compute_reference_path_length(count[leaf] * effective_size / count.sum())
            for tree, count, leaf in zip(trees, counts, leaves, strict=True)
        ]
        return 2 ** (-np.mean(path_lengths) / compute_reference_path_length(effective_size))

    for leaves in np.transpose([find_reference_leaves(tree, X) for tree in trees]):
        before = score_leaves(leaves)
        for count, leaf in zip(counts, leaves, strict=True):
            count *= 0.5 ** (1 / (params.half_life or np.inf))
            count[leaf] += params.flagged_weight if before > params.threshold else 1
        yield score_leaves(leaves) if params.add_first else before


def generate_non_finite_table(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(n_rows, n_columns)).round(2)
    for value, fraction in [(np.nan, 0.1), (np.inf, 0.005), (-np.inf, 0.005)]:
        X[rng.random(X.shape) < fraction] = value
    return X


def test_average_path_length_is_exact_on_integers():
    integers = np.arange(3000.0)
    np.testing.assert_allclose(
        [compute_average_path_length(n) for n in integers],
        compute_reference_path_length(integers),
        rtol=1e-13,
        atol=1e-14,
    )
    assert compute_average_path_length(1e12) == pytest.approx(
        2 * (digamma(1e12 + 1) + np.euler_gamma) - 2
    )


def test_average_path_length_is_monotonic_between_integers():
    assert (np.diff([compute_average_path_length(n) for n in np.arange(1, 600, 0.01)]) > 0).all()
    assert compute_average_path_length(0.5) == 0


def test_worked_example_with_exact_path_lengths():
    before, after = compute_average_path_length(300.0), compute_average_path_length(500.0)
    assert (round(before, 3), round(after, 3)) == (10.565, 11.586)
    assert compute_isolation_score(1.0, before) == pytest.approx(0.936, abs=6e-4)
    assert round(compute_isolation_score(1 + compute_average_path_length(201.0), after), 3) == 0.525
    assert round(compute_isolation_score(9.0, before), 3) == 0.554


def test_worked_example_with_published_approximation():
    scores = [
        compute_isolation_score(*pair) for pair in [(1.0, 6.27), (1 + 5.87, 6.78), (9.0, 6.27)]
    ]
    assert [int(100 * score) for score in scores] == [89, 49, 36]


@pytest.mark.parametrize("n_rows", [1, 31, 32, 224, 225, 1500])
@pytest.mark.parametrize(
    ("n_columns", "params"),
    [
        (1, {}),
        (12, {"max_depth": None}),
        (100, {}),
        (128, {}),
        (400, {"n_estimators": 20}),
        (3, {"n_estimators": 3, "max_samples": 1500, "max_depth": None}),
    ],
)
def test_traversal_matches_reference(n_columns, params, n_rows):
    forest = ForestModel.fit(generate_non_finite_table(1500, n_columns), **params)
    X = generate_non_finite_table(n_rows, n_columns, seed=1)
    splits = np.random.default_rng(2).integers(len(forest.trees.split_value), size=n_rows)
    X[np.arange(n_rows), forest.trees.column[splits]] = forest.trees.split_value[splits]
    expected = [find_reference_leaves(tree, X) for tree in split_trees(forest)[::7]]
    np.testing.assert_array_equal(forest.find_leaves(X)[::7], expected)


@pytest.mark.parametrize("n_estimators", [128, 129])
def test_traversal_matches_reference_around_max_rank(n_estimators):
    X = np.random.default_rng(0).normal(size=(300, 1))
    forest = ForestModel.fit(X, n_estimators=n_estimators, max_depth=None)
    X[0] = np.nan
    expected = [find_reference_leaves(tree, X) for tree in split_trees(forest)[::16]]
    np.testing.assert_array_equal(forest.find_leaves(X)[::16], expected)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays(np.float64, st.tuples(st.integers(1, 50), st.integers(1, 3))))
def test_training_rows_reach_leaves_that_counted_them(X):
    forest = ForestModel.fit(X, n_estimators=4, max_depth=None)
    for tree, leaves in zip(split_trees(forest), forest.find_leaves(X), strict=True):
        np.testing.assert_array_equal(np.bincount(leaves), tree.sample_count)
        assert tree.sample_count.min() >= 1
        assert np.sum(0.5**tree.depth) == 1
    scores = forest.score_and_update(X)
    assert ((scores > 0) & (scores <= 1)).all()


def test_unlimited_depth_isolates_every_sample():
    forest = ForestModel.fit(np.random.default_rng(0).normal(size=(1000, 3)), max_depth=None)
    assert (forest.trees.sample_count == 1).all()


def test_default_depth_is_log2_of_sample_size():
    assert ForestModel.fit(np.random.default_rng(0).normal(size=(1000, 3))).trees.depth.max() == 8


def test_root_splits_are_uniform_over_nonconstant_columns_and_ranges():
    X = np.array([[0.0, 7, 0], [1, 7, 1]])
    trees = ForestModel.fit(X, n_estimators=4000).trees.slice_leaves(slice(1, None, 2))
    np.testing.assert_allclose(np.bincount(trees.column) / 4000, [0.5, 0, 0.5], atol=0.03)
    np.testing.assert_allclose(np.sort(trees.split_value), np.linspace(0, 1, 4000), atol=0.03)


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": None, "half_life": None, "flagged_weight": 1.0, "add_first": True},
        {"half_life": 300.0, "threshold": 0.55},
        {"half_life": 3.0},
        {"half_life": None, "add_first": True, "threshold": 0.5},
    ],
    ids=["as described", "decay", "decay with renormalization", "added first and flagged"],
)
def test_stream_scores_match_reference(params):
    forest = ForestModel.fit(
        generate_non_finite_table(400, 3), n_estimators=5, regrow_every=None, **params
    )
    X = generate_non_finite_table(600, 3, seed=1)
    expected = list(compute_reference_scores(forest, 400, X))
    # Between large integers, the forest uses a series for c(n) and the reference interpolates.
    np.testing.assert_allclose(forest.score_and_update(X), expected, rtol=3e-7)


def test_generic_cpu_target_returns_identical_scores(tmp_path):
    X = generate_non_finite_table(500, 20)
    np.save(tmp_path / "X.npy", X)
    script = (
        "import numpy as np; from claimsift.estimators.forest.model import ForestModel; "
        "X = np.load('X.npy'); "
        "np.save('scores.npy', ForestModel.fit(X).score(X))"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), ForestModel.fit(X).score(X))
