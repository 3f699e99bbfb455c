"""The contract that every estimator satisfies. To cover a new one, add it to `ESTIMATORS`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import claimsift
from claimsift import ModelFileError
from claimsift.serialization import model_file

# Each estimator, and the method that returns its continuous output.
ESTIMATORS = [
    (claimsift.AdaptiveIsolationForest(), "anomaly_score"),
    (claimsift.AdaptiveIsolationForest.as_described(), "anomaly_score"),
    (claimsift.KBLSClassifier(), "predict_proba"),
    (claimsift.ProgressiveKBLSClassifier(), "predict_proba"),
    (claimsift.DensityScreen(), "score_samples"),
    (claimsift.FTRLFMClassifier(), "predict_proba"),
]

COLUMNS = ["paid", "days", "age", "visits"]


@pytest.fixture(params=ESTIMATORS, ids=lambda pair: type(pair[0]).__name__)
def estimator_and_method(request):
    return request.param


@pytest.fixture
def estimator(estimator_and_method):
    return clone(estimator_and_method[0]).set_params(random_state=0)


@pytest.fixture
def compute_output(estimator_and_method):
    return lambda fitted, X: getattr(fitted, estimator_and_method[1])(X)


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(150, len(COLUMNS)))


@pytest.fixture
def y(X):
    return (X[:, 0] + X[:, 1] > 0.5).astype(int)


@parametrize_with_checks([estimator for estimator, _ in ESTIMATORS])
def test_passes_sklearn_checks(estimator, check):
    check(estimator)


def test_same_seed_returns_identical_output(estimator, compute_output, X, y):
    first, second = (compute_output(clone(estimator).fit(X, y), X) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_refit_discards_previous_state(estimator, compute_output, X, y):
    expected = compute_output(clone(estimator).fit(X, y), X)
    estimator.fit(X[:80, :2] + 5, y[:80])
    np.testing.assert_array_equal(compute_output(estimator.fit(X, y), X), expected)


def test_batch_output_equals_per_row_output(estimator, compute_output, X, y):
    estimator.fit(X, y)
    per_row = np.concatenate([compute_output(estimator, row[None]) for row in X[:40]])
    np.testing.assert_allclose(compute_output(estimator, X)[:40], per_row, rtol=1e-9, atol=1e-12)


def test_input_is_not_modified(estimator, compute_output, X, y):
    before = X.copy()
    compute_output(estimator.fit(X, y), X)
    np.testing.assert_array_equal(X, before)


def test_pandas_and_polars_return_identical_output(estimator, compute_output, X, y):
    frames = pd.DataFrame(X, columns=COLUMNS), pl.DataFrame(X, schema=COLUMNS, orient="row")
    first, second = (compute_output(clone(estimator).fit(frame, y), frame) for frame in frames)
    np.testing.assert_array_equal(first, second)


def test_reordered_columns_are_matched_by_name_or_rejected(estimator, compute_output, X, y):
    frame = pd.DataFrame(X, columns=COLUMNS)
    expected = compute_output(estimator.fit(frame, y), frame)
    try:
        reordered = compute_output(estimator, frame[COLUMNS[::-1]])
    except ValueError as error:
        assert "order" in str(error)
    else:
        np.testing.assert_array_equal(reordered, expected)


def test_loaded_estimator_returns_identical_output(estimator, compute_output, X, y, tmp_path):
    estimator.fit(X, y).save(tmp_path / "model")
    loaded = type(estimator).load(tmp_path / "model")
    assert loaded.get_params() == estimator.get_params()
    np.testing.assert_array_equal(compute_output(loaded, X), compute_output(estimator, X))


def test_unpickled_estimator_returns_identical_output(estimator, compute_output, X, y):
    copy = pickle.loads(pickle.dumps(estimator.fit(X, y)))
    np.testing.assert_array_equal(compute_output(copy, X), compute_output(estimator, X))


def test_save_requires_fitted_estimator(estimator, tmp_path):
    with pytest.raises(NotFittedError):
        estimator.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_load_rejects_other_model_kind(estimator, tmp_path):
    model_file.save(tmp_path / "model", "Detector", {})
    with pytest.raises(ModelFileError, match="holds a Detector"):
        type(estimator).load(tmp_path / "model")
