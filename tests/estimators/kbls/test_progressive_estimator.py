import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from claimsift import KBLSClassifier, ProgressiveKBLSClassifier
from claimsift.estimators.kbls import base_learner


def make_wide_table(row_count, seed, shift=0.45, column_count=3000):
    """Return two classes that differ in their first 150 columns."""
    X = np.random.default_rng(seed).normal(size=(row_count, column_count))
    y = np.arange(row_count) % 2
    X[:, :150] += shift * (2 * y[:, None] - 1)
    return X, y


def make_product_table(row_count, seed, column_count=20):
    X = np.random.default_rng(seed).normal(size=(row_count, column_count))
    return X, X[:, 0] * X[:, 1] > 0.3


@pytest.mark.parametrize("variant", ["default", "described"])
def test_ensemble_is_more_accurate_than_one_base_learner(variant):
    train, test = (
        make_wide_table(80, 0, shift=0.25, column_count=6000),
        make_wide_table(500, 1, shift=0.25, column_count=6000),
    )
    single_accuracy, ensemble_accuracy = (
        (estimator_class() if variant == "default" else estimator_class.as_described())
        .fit(*train)
        .score(*test)
        for estimator_class in (KBLSClassifier, ProgressiveKBLSClassifier)
    )
    assert ensemble_accuracy > single_accuracy + 0.05


def test_first_stage_matches_single_kbls_and_last_matches_predict_proba():
    X, y = make_product_table(150, 0)
    model = ProgressiveKBLSClassifier().fit(X, y)
    stages = list(model.staged_predict_proba(X))
    assert len(stages) == len(model.loss_curve_) < model.max_members
    np.testing.assert_allclose(stages[0], KBLSClassifier().fit(X, y).predict_proba(X))
    np.testing.assert_array_equal(stages[-1], model.predict_proba(X))


def test_interaction_of_two_among_many_columns_is_learned():
    model = ProgressiveKBLSClassifier().fit(*make_product_table(400, 0))
    assert model.score(*make_product_table(1000, 1)) > 0.9
    assert model.feature_importances_[:2].sum() > 0.6


def test_boosting_improves_accuracy_with_few_landmarks():
    X = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    y = np.sin(7 * X[:, 0]) * np.sin(7 * X[:, 1]) > 0
    model = ProgressiveKBLSClassifier(n_landmarks=15).fit(X[:3000], y[:3000])
    accuracies = [
        np.mean(p.argmax(axis=1) == y[3000:]) for p in model.staged_predict_proba(X[3000:])
    ]
    assert model._ensemble.landmark_rows.shape[0] <= 15 * len(accuracies)
    assert np.all(np.diff(model.loss_curve_[-3:]) < 0)
    assert accuracies[-1] > max(accuracies[:6]) + 0.05


def test_rows_outside_the_training_sample_get_held_out_outputs(monkeypatch):
    monkeypatch.setattr(base_learner, "_MAX_TRAINING_ROWS", 300)
    X, y = make_product_table(900, 0, column_count=4)
    model = ProgressiveKBLSClassifier(n_landmarks=60).fit(X, y)
    assert np.mean(model.held_out_proba_.argmax(axis=1) == y) > 0.93
    assert model.score(*make_product_table(500, 1, column_count=4)) > 0.93


@pytest.mark.parametrize("flipped_rows", [[], [17], list(range(10))])
def test_probably_wrong_labels_returns_the_flipped_rows(flipped_rows):
    X, y = make_wide_table(100, 0, shift=0.6)
    y[flipped_rows] = 1 - y[flipped_rows]
    assert sorted(ProgressiveKBLSClassifier().fit(X, y).probably_wrong_labels()) == flipped_rows


def test_wrong_labels_affect_the_ensemble_less_than_single_kbls():
    X, y = make_wide_table(100, 0, shift=0.6)
    noisy_labels = np.r_[1 - y[:15], y[15:]]
    single_probability, ensemble_probability = (
        estimator_class().fit(X, noisy_labels).predict_proba(X)[np.arange(15), y[:15]].mean()
        for estimator_class in (KBLSClassifier, ProgressiveKBLSClassifier)
    )
    assert ensemble_probability > single_probability + 0.2


def test_rare_class_is_not_reported_as_mislabeled():
    X = np.random.default_rng(0).normal(size=(300, 5))
    model = ProgressiveKBLSClassifier().fit(X, np.arange(300) < 9)
    assert model.probably_wrong_labels().size == 0


@pytest.mark.parametrize("column_count", [30, 3000])
def test_held_out_loss_is_near_chance_for_random_labels(column_count):
    tables = [make_wide_table(80, seed, shift=0, column_count=column_count) for seed in range(5)]
    losses = [ProgressiveKBLSClassifier().fit(*table).loss_curve_[-1] for table in tables]
    assert np.mean(losses) > 0.9 * np.log(2)


def test_probabilities_approximate_the_true_probabilities():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 4))
    true_probabilities = 1 / (1 + np.exp(1.5 - 2 * X[:, 0]))
    model = ProgressiveKBLSClassifier().fit(X[:600], rng.random(600) < true_probabilities[:600])
    assert np.abs(model.predict_proba(X[600:])[:, 1] - true_probabilities[600:]).mean() < 0.05


def test_predictions_are_independent_of_blas_thread_count():
    X, y = make_wide_table(120, 0)

    def fit_predict_proba(thread_count):
        with threadpool_limits(thread_count):
            return ProgressiveKBLSClassifier().fit(X, y).predict_proba(X)

    np.testing.assert_array_equal(fit_predict_proba(1), fit_predict_proba(2))
