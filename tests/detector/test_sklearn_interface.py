import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_outlier_detector
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from claimsift import Detector, InputError

ROWS = np.random.default_rng(0).normal(50, 5, (600, 4))
OUTLIER = np.full((1, 4), 90.0)


def test_clone_keeps_the_parameters_and_output_type_but_not_the_fit():
    detector = Detector(1, roles={"column_0": "ignored"}).set_output(transform="pandas").fit(ROWS)
    cloned = clone(pickle.loads(pickle.dumps(detector)))
    assert repr(cloned) == "Detector(budget=1.0, roles={'column_0': 'ignored'})"
    with pytest.raises(NotFittedError):
        check_is_fitted(cloned)
    assert isinstance(pickle.loads(pickle.dumps(cloned)).fit_score(ROWS), pd.DataFrame)


def test_unfitted_pickle_and_clone_keep_the_minimum_amount():
    assert clone(pickle.loads(pickle.dumps(Detector(min_amount=25)))).min_amount == 25


def test_pipeline_predicts_like_an_outlier_detector():
    pipeline = make_pipeline(StandardScaler(), Detector()).set_params(detector__budget=0.1)
    assert is_outlier_detector(pipeline)
    assert (pipeline.fit_predict(ROWS) == -1).mean() == pytest.approx(0.1, abs=0.01)
    rows = np.vstack([ROWS[:200] + 1, OUTLIER])
    result = pipeline.score(rows)
    assert np.array_equal(pipeline.score_samples(rows), -result["score"])
    assert np.array_equal(pipeline.predict(rows) == -1, result["flagged"])
    assert np.array_equal(pipeline.decision_function(rows) < 0, result["flagged"])
    assert pipeline.decision_function(rows).argmin() == 200
    assert "Detector(budget=0.1)" in estimator_html_repr(pipeline)


def test_decision_function_is_negative_for_flagged_ties():
    rows = np.full((500, 2), 1.5)
    detector = Detector(0.1).fit(rows)
    is_negative = detector.decision_function(rows) < 0
    assert is_negative.any() and np.array_equal(is_negative, detector.predict(rows) == -1)


def test_grid_search_selects_a_budget():
    def score_flag_rate(detector, rows):
        return -abs((detector.predict(rows) == -1).mean() - 0.3)

    grid = {"budget": np.array([0.02, 0.3])}
    search = GridSearchCV(Detector(), grid, scoring=score_flag_rate, cv=2, error_score="raise")
    assert search.fit(ROWS).best_estimator_.budget == 0.3


@pytest.mark.parametrize("params", [{"budgit": 0.1}, {"random_state": -1}])
def test_invalid_parameter_changes_nothing(params):
    detector = Detector()
    with pytest.raises(InputError):
        detector.set_params(budget=0.5, **params)
    assert repr(detector) == "Detector()"


def test_detector_imports_no_optional_or_slow_library():
    code = (
        "import sys, claimsift; repr(claimsift.Detector().set_params(budget=0.1));"
        "print({'sklearn', 'pandas', 'river'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_output_type_of_a_pipeline_reaches_the_detector():
    frame = pd.DataFrame(ROWS, np.arange(len(ROWS))[::-1], list("abcd"))
    pipeline = make_pipeline(StandardScaler(), Detector()).set_output(transform="pandas")
    assert pipeline.fit_transform(frame).index.equals(frame.index)
    assert pipeline.transform(frame)["score"].equals(pipeline.score(frame)["score"])


def test_one_verdict_applies_to_every_row():
    detector = Detector()
    results = detector.fit_score(ROWS)
    for verdict, expected_counts in ((True, [3, 0]), (0, [0, 3]), (None, [0, 0])):
        detector.teach(results[:3], verdict)
        assert list(detector.status()["verdicts"].values()) == expected_counts
    with pytest.raises(InputError, match="3 records and 1 verdicts"):
        detector.teach(results[:3], [1])


def test_feature_names_are_the_columns_of_transform():
    pipeline = make_pipeline(StandardScaler(), Detector()).fit(ROWS)
    assert pipeline.get_feature_names_out().tolist() == pipeline.transform(ROWS).columns
