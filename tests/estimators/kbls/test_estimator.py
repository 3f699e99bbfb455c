"""Behavior common to KBLSClassifier and ProgressiveKBLSClassifier."""

import doctest
import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from claimsift import InputError, KBLSClassifier, ProgressiveKBLSClassifier


@pytest.fixture(params=[KBLSClassifier, ProgressiveKBLSClassifier])
def estimator_class(request):
    return request.param


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(120, 5))


@pytest.fixture
def y(X):
    return (X[:, 0] + X[:, 1] > 0).astype(int)


def test_docstring_example_passes(estimator_class):
    assert doctest.testmod(inspect.getmodule(estimator_class)) == (
        0,
        3 + (estimator_class is not KBLSClassifier),
    )


@pytest.mark.parametrize(
    "classes",
    [np.array(["no", "yes"]), np.array(["否", "是"], object), np.array([False, True]), [-3.0, 7.0]],
)
def test_labels_of_any_type_round_trip_through_a_model_file(
    estimator_class, X, y, classes, tmp_path
):
    labels = np.asarray(classes)[y]
    estimator_class().fit(X, labels).save(tmp_path / "model")
    loaded = estimator_class.load(tmp_path / "model")
    assert loaded.predict(X).dtype == labels.dtype
    assert loaded.score(X, labels) > 0.95


DEGENERATE_TABLES = {
    "repeated rows with opposite labels": lambda X, y: (np.r_[X, X], np.r_[y, 1 - y]),
    "a class of one sample": lambda X, y: (X, np.r_[2, y[1:]]),
    "two samples": lambda X, y: (X[:2], [0, 1]),
    "every column constant": lambda X, y: (np.ones_like(X), y),
    "few distinct rows, more rows than landmarks": lambda X, y: (
        np.tile(X[:4], (90, 1)),
        np.tile(y, 3),
    ),
    "huge values": lambda X, y: (X * 1e300, y),
    "tiny values": lambda X, y: (X * 1e-300, y),
    "infinities": lambda X, y: (np.where(X > 2, np.inf, X), y),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("use_published_params", [False, True])
@pytest.mark.parametrize("case", DEGENERATE_TABLES)
def test_degenerate_tables_produce_valid_probabilities(
    estimator_class, X, y, case, use_published_params
):
    rows, labels = DEGENERATE_TABLES[case](X, y)
    model = (estimator_class.as_described() if use_published_params else estimator_class()).fit(
        rows, labels
    )
    probabilities = model.predict_proba(np.r_[rows, X])
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.isfinite([*model.loss_curve_, *model.label_doubt_, *model.feature_importances_]).all()


def test_constant_columns_predict_the_class_priors(estimator_class):
    model = estimator_class().fit(np.ones((200, 3)), np.arange(200) < 40)
    assert model.predict_proba(np.ones((1, 3)))[0, 1] == pytest.approx(0.2, abs=0.03)


def test_single_class_is_rejected(estimator_class, X):
    with pytest.raises(InputError, match="only one class"):
        estimator_class().fit(X, ["a"] * len(X))


def test_all_missing_table_is_rejected(estimator_class, y):
    with pytest.raises(InputError, match="mostly empty"):
        estimator_class().fit(np.full((len(y), 2), np.nan), y)


@pytest.mark.parametrize("params", [{"C": 0}, {"n_groups": 1.5}, {"enhancement": "rbf"}])
def test_invalid_parameter_is_named_in_the_error(estimator_class, X, y, params):
    with pytest.raises(InputError, match=f"`{next(iter(params))}` must be"):
        estimator_class(**params).fit(X, y)


def test_constant_and_mostly_missing_columns_are_ignored(estimator_class, X, y):
    padded = np.column_stack([X, np.full(len(X), 0.1), np.where(X[:, 0] > 1, y, np.nan)])
    model = estimator_class().fit(padded, y)
    np.testing.assert_array_equal(
        model.predict_proba(padded), estimator_class().fit(X, y).predict_proba(X)
    )
    assert model.feature_importances_[5:].tolist() == [0, 0]


def test_missing_value_is_imputed_with_the_median(estimator_class, X, y):
    model = estimator_class().fit(X, y)
    expected = model.predict_proba([np.median(X, axis=0)])
    np.testing.assert_allclose(model.predict_proba(np.full((1, 5), np.nan)), expected)


def test_predictions_are_invariant_to_column_scale_and_shift(estimator_class, X, y):
    rescaled = X * [1e-8, 1, 30, 1e9, 1] + [0, 0, 1.7e9, 0, 0]
    expected = estimator_class().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(
        estimator_class().fit(rescaled, y).predict_proba(rescaled), expected, atol=1e-5
    )


def test_single_outlier_does_not_reduce_accuracy(estimator_class, X, y):
    with_outlier = X.copy()
    with_outlier[0, 0] = 1e12
    outlier_accuracy, baseline_accuracy = (
        estimator_class().fit(rows[:80], y[:80]).score(X[80:], y[80:]) for rows in (with_outlier, X)
    )
    assert outlier_accuracy >= baseline_accuracy - 0.06


def test_numeric_text_is_parsed(estimator_class, X, y):
    X[3, 2] = np.nan
    texts = pd.DataFrame(X).map(str).replace("nan", "?")
    expected = estimator_class().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(estimator_class().fit(texts, y).predict_proba(texts), expected)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_repeated_text_is_encoded_and_unique_text_is_ignored(
    estimator_class, X, y, frame_class, tmp_path
):
    def make_table(site):
        return frame_class(
            {"name": [f"s{i}" for i in range(len(site))], "site": site, "x": X[: len(site), 4]}
        )

    estimator_class().fit(make_table([None, *np.where(y, "Lung", "Skin").tolist()[1:]]), y).save(
        tmp_path / "model"
    )
    model = estimator_class.load(tmp_path / "model")
    assert model.predict(make_table([" lung", "SKIN", "unseen"]))[:2].tolist() == [1, 0]
    assert model.feature_importances_[0] == 0
    assert model.feature_importances_[1] > 0.9


def test_zero_weight_rows_are_ignored(estimator_class, X, y):
    weighted = estimator_class().fit(X, np.r_[y[:80], [2] * 40], sample_weight=np.arange(120) < 80)
    probabilities = weighted.predict_proba(X)
    np.testing.assert_allclose(
        probabilities[:, :2], estimator_class().fit(X[:80], y[:80]).predict_proba(X)
    )
    assert not probabilities[:, 2].any()


@pytest.mark.parametrize("weight", [0.001, 2, 5000])
def test_predictions_are_invariant_to_weight_scale(estimator_class, X, y, weight):
    weighted = estimator_class().fit(X, y, sample_weight=np.full(len(y), weight))
    expected = estimator_class().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(weighted.predict_proba(X), expected, atol=1e-6)


def test_balanced_class_weights_increase_minority_recall(estimator_class):
    rng = np.random.default_rng(0)
    y = rng.random(1200) < 0.08
    X = rng.normal(size=(1200, 3)) + y[:, None] * 0.7
    unweighted, balanced = (
        estimator_class(class_weight=w).fit(X[:300], y[:300]) for w in (None, "balanced")
    )
    minority_rows = X[300:][y[300:]]
    assert balanced.predict(minority_rows).mean() > unweighted.predict(minority_rows).mean() + 0.3


def test_works_in_a_pipeline_under_grid_search(estimator_class, X, y):
    pipeline = make_pipeline(SelectKBest(), estimator_class())
    search = GridSearchCV(pipeline, {"selectkbest__k": [1, 2]}, cv=3).fit(X, y)
    assert search.best_params_ == {"selectkbest__k": 2}
