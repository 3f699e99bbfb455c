"""The KBLS models against a direct NumPy implementation of their formulas."""

import numpy as np
import pytest

from claimsift import InputError, KBLSClassifier, ProgressiveKBLSClassifier
from claimsift.estimators.kbls.base_learner import FeatureNodes, fit_base_learner, sample_rows
from claimsift.estimators.kbls.params import KBLSParams
from claimsift.estimators.kbls.ridge import RidgeProblem

C, SIGMA = 5.0, 2.5


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def dataset(rng):
    X = rng.normal(size=(90, 12))
    y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0.5)
    return X[:60], y[:60], X[60:]


def softmax(F):
    return np.exp(F) / np.exp(F).sum(axis=1, keepdims=True)


def solve_ridge(A, Y):
    return np.linalg.inv(A.T @ A + np.eye(A.shape[1]) / C) @ A.T @ Y


def compute_rbf_kernel(A, B):
    return np.exp(-((A[:, None] - B) ** 2).sum(axis=2) / (2 * SIGMA**2))


def compute_reference_outputs(X, targets, X_new, nodes, is_projected=False):
    """Return the outputs for the training rows `X` and for `X_new`."""
    Z, Z_new = X @ nodes.weights + nodes.bias, X_new @ nodes.weights + nodes.bias
    K = compute_rbf_kernel(Z, Z)
    K_new = Z_new @ solve_ridge(Z, K) if is_projected else compute_rbf_kernel(Z_new, Z)
    weights = solve_ridge(np.hstack([Z, K]), targets)
    return np.hstack([Z, K]) @ weights, np.hstack([Z_new, K_new]) @ weights


@pytest.mark.parametrize("enhancement", ["kernel", "projected"])
def test_published_single_kbls_matches_the_formulas(dataset, enhancement):
    X, y, X_new = dataset
    model = KBLSClassifier.as_described(C=C, sigma=SIGMA, enhancement=enhancement).fit(X, y)
    preprocessor, (learner,) = model._preprocessor, model._ensemble.base_learners
    _, expected = compute_reference_outputs(
        preprocessor.transform(X),
        np.eye(3)[y],
        preprocessor.transform(X_new),
        learner.nodes,
        enhancement == "projected",
    )
    np.testing.assert_allclose(model.predict_proba(X_new), softmax(expected), atol=1e-9)


def test_published_kbls_uses_the_full_kernel_beyond_the_default_landmark_count(rng):
    X = rng.normal(size=(500, 4))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    model = KBLSClassifier.as_described(C=C, sigma=SIGMA, n_groups=1).fit(X, y)
    features, (learner,) = model._preprocessor.transform(X), model._ensemble.base_learners
    expected, _ = compute_reference_outputs(features, np.eye(2)[y], features, learner.nodes)
    np.testing.assert_allclose(model.predict_proba(X), softmax(expected), atol=1e-7)


@pytest.mark.parametrize("estimator_class", [KBLSClassifier, ProgressiveKBLSClassifier])
def test_full_kernel_is_rejected_past_the_row_limit(rng, estimator_class):
    with pytest.raises(InputError, match=r"5,000 rows, got 5,001\. Set `n_landmarks`"):
        estimator_class.as_described().fit(rng.normal(size=(5001, 2)), np.arange(5001) % 2)


@pytest.mark.parametrize("combine", ["probabilities", "outputs"])
def test_published_ensemble_matches_the_formulas(dataset, combine):
    X, y, X_new = dataset
    model = ProgressiveKBLSClassifier.as_described(
        C=C, sigma=SIGMA, max_members=5, combine=combine
    ).fit(X, y)
    Y, preprocessor = np.eye(3)[y], model._preprocessor
    F, targets, outputs, losses = 0, Y, [], []
    for learner in model._ensemble.base_learners:
        fitted, output = compute_reference_outputs(
            preprocessor.transform(X), targets, preprocessor.transform(X_new), learner.nodes
        )
        F = F + fitted
        p = softmax(F)[np.arange(len(y)), y]
        gradient, curvature = p - 1, p - p**2
        targets = Y * (-gradient / curvature)[:, None]
        outputs.append(output)
        losses.append(-np.log(p).mean())

    expected = (
        sum(map(softmax, outputs)) / 5 if combine == "probabilities" else softmax(sum(outputs))
    )
    assert len(outputs) == 5
    np.testing.assert_allclose(model.loss_curve_, losses, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X_new), expected, atol=1e-9)


def test_published_ensemble_stops_when_the_loss_decrease_is_below_tol(dataset):
    X, y, _ = dataset
    make_estimator = ProgressiveKBLSClassifier.as_described
    losses = make_estimator(C=0.001, tol=0, max_members=12).fit(X, y).loss_curve_
    decreases = 1 - losses[1:] / losses[:-1]
    tol = np.median(decreases)
    early_stopped_losses = make_estimator(C=0.001, tol=tol, max_members=12).fit(X, y).loss_curve_
    np.testing.assert_array_equal(early_stopped_losses, losses[: 1 + np.argmax(decreases <= tol)])


@pytest.mark.parametrize("column_count", [4, 40], ids=["primal", "dual"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_closed_form_leave_one_out_matches_refitting(rng, column_count, fit_intercept):
    A, T, w = rng.normal(size=(15, column_count)), rng.normal(size=(15, 2)), rng.uniform(0.2, 3, 15)
    design = np.column_stack([A, np.full(15, float(fit_intercept))])
    penalty = np.diag([*[0.7] * column_count, 0 if fit_intercept else 1])

    def fit_rows(rows):
        weighted = design[rows].T * w[rows]
        return np.linalg.solve(weighted @ design[rows] + penalty, weighted @ T[rows])

    fit = RidgeProblem(T, w, 0.7, fit_intercept).fit_features(A)
    refitted = [design[row] @ fit_rows(np.arange(15) != row) for row in range(15)]
    np.testing.assert_allclose(fit.held_out_outputs, refitted, atol=1e-9)
    coefficients = np.vstack([fit.coefficients, fit.intercept])
    np.testing.assert_allclose(coefficients, fit_rows(np.arange(15)), atol=1e-9)


def fit_learner(X, landmark_indices, rng):
    nodes = FeatureNodes(np.arange(X.shape[1]), rng.uniform(0.5, 2, X.shape[1]), np.empty(0))
    targets = np.column_stack([np.sin(X[:, 0]), X[:, 0] * X[:, 1]])
    params = KBLSParams(C=C, sigma=SIGMA)
    return fit_base_learner(
        X, targets, np.ones(len(X)), nodes, landmark_indices, (), params, rng
    ).learner


def test_landmarks_that_span_the_rows_match_the_exact_kernel():
    X = np.tile(np.random.default_rng(1).normal(size=(25, 6)), (2, 1))
    exact = fit_learner(X, np.arange(50), np.random.default_rng(2))
    approximate = fit_learner(X, np.arange(25), np.random.default_rng(2))
    np.testing.assert_allclose(
        approximate.predict_outputs(X / 2, X), exact.predict_outputs(X / 2, X), atol=1e-4
    )


def test_sensitivities_match_the_mean_squared_numerical_gradient(rng):
    X = rng.normal(size=(40, 3))
    learner = fit_learner(X, np.arange(20), rng)
    gradients = [
        (learner.predict_outputs(X + h, X) - learner.predict_outputs(X - h, X)) / 2e-5
        for h in 1e-5 * np.eye(3)
    ]
    expected = np.square(gradients).sum(axis=2).mean(axis=1)
    np.testing.assert_allclose(learner.compute_sensitivities(X, X), expected, rtol=1e-5)


def test_sampled_rows_keep_weighted_sums_unbiased(rng):
    weights, values = rng.lognormal(size=200), rng.uniform(size=200)
    samples = [sample_rows(weights, 40, rng) for _ in range(500)]
    assert all(len(rows) == 40 for rows, _ in samples)
    estimates = [values[rows] @ sample_weights for rows, sample_weights in samples]
    assert np.mean(estimates) == pytest.approx(values @ weights, rel=0.02)
