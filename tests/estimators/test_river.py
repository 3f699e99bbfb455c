import subprocess
import sys

import numpy as np
import pytest
from river import anomaly, compose, ensemble, evaluate, metrics, preprocessing

from claimsift import AdaptiveIsolationForest, FTRLFMClassifier

ESTIMATORS = [AdaptiveIsolationForest(20), FTRLFMClassifier(bits=12)]
parametrize_estimators = pytest.mark.parametrize("estimator", ESTIMATORS, ids=["forest", "ftrl"])


@pytest.fixture(scope="module")
def stream():
    rng = np.random.default_rng(0)
    labels = rng.random(600) < 0.05
    rows = rng.normal(size=(600, 3)) + 5 * labels[:, None]
    return [
        (dict(zip("abc", row, strict=True)), label)
        for row, label in zip(rows.tolist(), labels.tolist(), strict=True)
    ]


@parametrize_estimators
@pytest.mark.parametrize("is_scaled", [False, True])
def test_progressive_validation(stream, estimator, is_scaled):
    model = preprocessing.StandardScaler() | estimator if is_scaled else estimator
    metric = evaluate.progressive_val_score(stream, model.clone(), metrics.ROCAUC())
    assert metric.get() > 0.85


def test_label_metric_equals_that_of_a_manual_loop(stream):
    model, correct_count = FTRLFMClassifier(bits=12), 0
    metric = evaluate.progressive_val_score(stream, model.clone(), metrics.Accuracy())
    for x, y in stream:
        correct_count += (model.predict_proba_one(x)[True] > 0.5) == y
        model.learn_one(x, y)
    assert metric.get() == correct_count / len(stream)


@parametrize_estimators
def test_pipeline_is_measured_displayed_and_cloned(stream, estimator):
    model = compose.Select("a", "b") | ((lambda x: x) | estimator.clone())[1]
    [report] = evaluate.iter_progressive_val_score(
        stream[:20], model, metrics.ROCAUC(), step=20, measure_memory=True
    )
    assert report["Memory"] > 0
    assert type(estimator).__name__ in model._repr_html_()
    assert model.clone(include_attributes=True)[1].n_features_in_ == 2
    cloned = model.clone({type(estimator).__name__: {"random_state": 3}})[1]
    assert cloned.random_state == 3 and not hasattr(cloned, "n_features_in_")


def test_river_wrappers_accept_the_estimators(stream):
    bagging = ensemble.BaggingClassifier(FTRLFMClassifier(bits=12), n_models=2, seed=0)
    forest = AdaptiveIsolationForest(20).fit([list(x.values()) for x, _ in stream[:200]])
    quantile_filter = anomaly.QuantileFilter(forest, q=0.9)
    for model in (bagging, quantile_filter):
        assert evaluate.progressive_val_score(stream, model, metrics.ROCAUC()).get() > 0.7


@pytest.mark.parametrize("repeat_count", [0, 40])
def test_unfitted_forest_learns_behind_a_quantile_filter(stream, repeat_count):
    forest = AdaptiveIsolationForest(20)
    model = anomaly.QuantileFilter(forest, q=0.9)
    records = [stream[0]] * repeat_count + stream
    assert evaluate.progressive_val_score(records, model, metrics.ROCAUC()).get() > 0.7
    assert forest.forest_.record_count > 300


def test_river_may_be_imported_after_the_estimator_is_built():
    code = (
        "import sys, claimsift; model = claimsift.FTRLFMClassifier(); repr(model);"
        "assert 'river' not in sys.modules;"
        "from river import compose; compose.Select('a') | model"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
