"""AdaptiveIsolationForest: fitting, the published variant, and River's interface."""

import doctest
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest

from claimsift import AdaptiveIsolationForest, InputError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    return rng.normal(size=(600, 3))


def to_records(X, keys=("a", "b", "c")):
    return [dict(zip(keys, row, strict=True)) for row in X.tolist()]


def test_fitted_scores_match_sklearn_isolation_forest(X):
    actual = AdaptiveIsolationForest(1000).fit(X).score_samples(X)
    expected = IsolationForest(n_estimators=300, random_state=0).fit(X).score_samples(X)
    assert np.corrcoef(actual, expected)[0, 1] > 0.98
    # scikit-learn's approximation of c(n) is low on small leaves, which raises its scores slightly.
    assert np.abs(actual - expected).mean() < 0.01


def test_single_tree_reproduces_worked_example():
    applicants = np.append(np.linspace(40, 41, 299), 20)[:, None]
    tree = AdaptiveIsolationForest.as_described(n_estimators=1, max_samples=300).fit(applicants)
    assert tree.anomaly_score([[20]]) == pytest.approx(0.9365, abs=1e-4)
    scores = tree.score_and_update(np.full((200, 1), 19.0))
    assert scores[-1] == pytest.approx(0.525, abs=5e-4)
    assert tree.anomaly_score([[20]]) == scores[-1]


@pytest.mark.parametrize(
    "create_forest", [AdaptiveIsolationForest, AdaptiveIsolationForest.as_described]
)
def test_new_cluster_becomes_normal_after_200_records(create_forest, rng):
    forest = create_forest().fit(rng.normal([45, 60_000], [8, 9000], size=(300, 2)))
    students = rng.normal([20, 9000], [1, 1000], size=(200, 2))
    assert (forest.predict(students) == -1).all()
    assert (forest.partial_fit(students).predict(students) == 1).all()


def test_score_is_geometric_mean_of_tree_scores(X):
    forest = AdaptiveIsolationForest(20).fit(X).partial_fit(X + 1)
    by_tree = forest.tree_scores(X)
    assert by_tree.shape == (len(X), 20)
    np.testing.assert_allclose(np.exp(np.log(by_tree).mean(axis=1)), forest.anomaly_score(X))


def test_score_equal_to_threshold_is_undecided(X):
    scores = AdaptiveIsolationForest().fit(X).anomaly_score(X)
    decisions = AdaptiveIsolationForest(threshold=scores[0]).fit(X).decide(X)
    np.testing.assert_array_equal(decisions, np.sign(scores[0] - scores))
    assert decisions[0] == 0


def test_undecided_band_is_centered_on_threshold(X):
    forest = AdaptiveIsolationForest(threshold=0.5, undecided_band=0.1).fit(X)
    scores = forest.anomaly_score(X)
    expected = np.select([scores > 0.55, scores < 0.45], [-1, 1], 0)
    assert set(expected) == {-1, 0, 1}
    np.testing.assert_array_equal(forest.decide(X), expected)


def test_splits_have_float64_precision_on_timestamps(rng):
    times = 1.7e9 + np.append(rng.integers(3, size=255), 32)[:, None]
    scores = AdaptiveIsolationForest().fit(times).anomaly_score(times)
    assert scores[-1] > 0.85 > 0.55 > scores[:-1].max()


@pytest.mark.parametrize("factor", [1e-8, 1e-300, 1e300])
def test_scores_are_invariant_to_column_scale(X, factor):
    scaled = X * [1, factor, 1]
    np.testing.assert_array_equal(
        AdaptiveIsolationForest().fit(scaled).anomaly_score(scaled),
        AdaptiveIsolationForest().fit(X).anomaly_score(X),
    )


@pytest.mark.parametrize("value", [3.0, np.nan, np.inf])
def test_identical_rows_get_neutral_score(value):
    X = np.full((500, 2), value)
    np.testing.assert_allclose(AdaptiveIsolationForest().fit(X).score_and_update(X), 0.5)


@pytest.mark.parametrize(
    "create_forest", [AdaptiveIsolationForest, AdaptiveIsolationForest.as_described]
)
@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_fit_on_few_rows_returns_scores_in_range(create_forest, n_rows, X):
    forest = create_forest().fit(X[:n_rows])
    for scores in (forest.anomaly_score(X), forest.tree_scores(X), forest.score_and_update(X)):
        assert ((scores > 0) & (scores < 1)).all()


@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_fit_on_few_rows_regrows_to_full_sample_size(n_rows, X):
    forest = AdaptiveIsolationForest().fit(X[:n_rows]).partial_fit(X)
    assert forest.forest_.sample_size == 256
    assert forest.predict([[6, 6, 6], [0, 0, 0]]).tolist() == [-1, 1]


def test_missing_value_is_anomalous_if_absent_from_training(X):
    complete, one_missing, all_missing = (
        AdaptiveIsolationForest().fit(X).anomaly_score([[0, 0, 0], [0, np.nan, 0], [np.nan] * 3])
    )
    assert complete + 0.05 < one_missing < all_missing


def test_frequent_missing_values_are_normal_and_mask_no_outlier(X):
    X[::2, 1] = np.nan
    X[1, 1] = 9
    forest = AdaptiveIsolationForest().fit(X)
    complete, one_missing, outlier = forest.anomaly_score([[0, 0, 0], [0, np.nan, 0], [0, 9, 0]])
    assert max(complete, one_missing) < 0.46
    assert outlier > 0.55


def test_constant_column_is_split_on_missingness():
    X = np.append(np.ones(255), np.nan)[:, None]
    assert AdaptiveIsolationForest().fit(X).predict([[1], [np.nan]]).tolist() == [1, -1]


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.float32, np.int32, np.ndarray.tolist, lambda X: X.repeat(2, 1)[:, ::2]],
)
def test_scores_are_independent_of_dtype_and_memory_layout(X, convert):
    X = (100 * X).round()
    expected = AdaptiveIsolationForest().fit(X).score_and_update(X)
    scores = AdaptiveIsolationForest().fit(convert(X)).score_and_update(convert(X))
    np.testing.assert_array_equal(scores, expected)


def test_different_seeds_produce_different_scores(X):
    first, second = (AdaptiveIsolationForest(random_state=n).fit(X) for n in (0, 1))
    assert (first.anomaly_score(X) != second.anomaly_score(X)).all()


@pytest.mark.parametrize(
    "params",
    [
        {"n_estimators": 0},
        {"max_samples": 10**6},
        {"max_depth": "deep"},
        {"half_life": 0},
        {"half_life": np.inf},
        {"regrow_every": 1.5},
        {"regrow_trees": None},
        {"threshold": np.nan},
        {"undecided_band": -0.1},
        {"flagged_weight": "1"},
        {"add_first": 1},
        {"n_jobs": 1.0},
        {"random_state": -1},
    ],
)
def test_invalid_parameter_error_names_parameter(X, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        AdaptiveIsolationForest(**params).fit(X)


def test_score_one_and_learn_one_equal_batch_update(X):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    incremental, batch = (AdaptiveIsolationForest(regrow_every=100).fit(frame) for _ in range(2))
    scores = []
    for record in to_records(X[:, ::-1], keys="cba"):
        scores.append(incremental.score_one(record))
        incremental.learn_one(record)
    np.testing.assert_array_equal(scores, batch.score_and_update(frame))


def test_learn_one_fits_unfitted_forest(X):
    forest = AdaptiveIsolationForest()
    assert forest.score_one({"a": 1}) == 0
    for record in to_records(X):
        forest.learn_one(record)
    assert list(forest.feature_names_in_) == ["a", "b", "c"]
    assert forest.score_one({"a": 6, "b": 6, "c": 6}) > 0.6 > forest.score_one(to_records(0 * X)[0])


def test_absent_key_and_none_are_missing_and_unknown_key_is_ignored(X):
    forest = AdaptiveIsolationForest().fit(X)
    expected = forest.anomaly_score([[1, np.nan, 2]])[0]
    assert forest.score_one({2: 2, 0: 1}) == expected
    assert forest.score_one({0: 1, 1: None, 2: 2, "note": "text"}) == expected


def test_non_numeric_value_raises_with_key_before_learning(X):
    forest = AdaptiveIsolationForest().fit(X)
    with pytest.raises(InputError, match="'b' must be a number"):
        forest.learn_one({"a": 1, "b": "high", "c": 2})
    assert forest.forest_.record_count == 0


def test_first_record_after_unnamed_fit_requires_all_keys(X):
    with pytest.raises(InputError, match="3 unnamed columns"):
        AdaptiveIsolationForest().fit(X).score_one({"a": 1})


def test_record_keys_survive_save_and_load(X, tmp_path):
    forest = AdaptiveIsolationForest().fit(X)
    score = forest.score_one({"a": 1, "b": 2, "c": 3})
    forest.save(tmp_path / "forest")
    loaded = AdaptiveIsolationForest.load(tmp_path / "forest")
    assert loaded.score_one({"c": 3, "a": 1, "b": 2}) == score


def test_docstring_example_passes():
    result = doctest.testmod(sys.modules[AdaptiveIsolationForest.__module__])
    assert result.attempted and not result.failed
