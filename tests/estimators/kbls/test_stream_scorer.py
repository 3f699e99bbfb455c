import subprocess
import sys

import numpy as np
import pytest

from claimsift import InputError
from claimsift.estimators.kbls.stream_scorer import SCORER_PARAMS, fit_scorer
from claimsift.estimators.kbls.training import train_ensemble


def make_training_set(row_count, column_count=7):
    X = (
        np.random.default_rng(row_count)
        .normal(size=(row_count, column_count))
        .astype(np.float32)
        .astype(float)
    )
    return X, (X[:, 0] * X[:, 1] > 0.2).astype(int), np.ones(row_count)


@pytest.fixture(scope="module")
def scorer():
    return fit_scorer(*make_training_set(300), seed=0).scorer


@pytest.mark.parametrize(("row_count", "column_count"), [(12, 5), (80, 8), (400, 30)])
def test_compiled_scorer_matches_the_ensemble(row_count, column_count):
    X_new = make_training_set(200, column_count)[0]
    *_, p = train_ensemble(
        *make_training_set(row_count, column_count), SCORER_PARAMS, 0
    ).ensemble.staged_predict_proba(X_new)
    scorer = fit_scorer(*make_training_set(row_count, column_count), seed=0).scorer
    np.testing.assert_allclose(scorer.predict_logits(X_new), np.log(p[:, 1] / p[:, 0]), atol=5e-3)


@pytest.mark.parametrize("batch_size", [1, 7, 1100])
def test_logits_are_independent_of_batch_size(scorer, batch_size):
    X = make_training_set(2200)[0]
    batch_logits = [
        scorer.predict_logits(X[start : start + batch_size])
        for start in range(0, len(X), batch_size)
    ]
    np.testing.assert_array_equal(np.concatenate(batch_logits), scorer.predict_logits(X))


def test_nan_is_read_as_zero_and_infinity_is_clipped(scorer):
    non_finite, finite = (
        np.outer(row, np.ones(7)) for row in ([np.nan, np.inf, -np.inf], [0, 8, -8])
    )
    np.testing.assert_array_equal(scorer.predict_logits(non_finite), scorer.predict_logits(finite))


def test_held_out_accuracy_estimates_test_accuracy():
    X, y, weights = make_training_set(300)
    fit, (X_new, y_new, _) = fit_scorer(X, y, weights, seed=0), make_training_set(2000)
    accuracy = np.mean((fit.scorer.predict_logits(X_new) > 0) == y_new)
    assert np.mean((fit.held_out_logits > 0) == y) == pytest.approx(accuracy, abs=0.04)


def test_single_class_is_rejected():
    with pytest.raises(InputError, match="both 0 and 1, got only 1"):
        fit_scorer(np.eye(3), np.ones(3), np.ones(3), seed=0)


def test_wrong_column_count_is_rejected(scorer):
    with pytest.raises(InputError, match="7 columns, got 8 columns"):
        scorer.predict_logits(np.zeros((1, 8)))


def test_scikit_learn_is_not_imported():
    code = "import sys, claimsift.estimators.kbls.stream_scorer; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
