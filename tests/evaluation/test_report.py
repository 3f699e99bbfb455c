import re

import numpy as np
import pytest
from scipy.stats import binomtest

from claimsift.evaluation.backtest import Evaluation
from claimsift.evaluation.report import compute_wilson_interval, render_report, summarize_evaluation
from claimsift.evaluation.report_chart import LineSeries, build_line_chart
from claimsift.evaluation.review_loop import BacktestResult


def make_evaluation(review_counts=(10, 10), find_counts=(2, 7), text="Outcome"):
    def make_result(find_counts):
        return BacktestResult(
            np.array(review_counts), np.array(find_counts), np.minimum(review_counts, 9)
        )

    zero_result = make_result(np.zeros(len(review_counts)))
    results = {
        "claimsift": make_result(find_counts),
        "static_forest": zero_result,
        "random": zero_result,
    }
    label_counts = {"anomalous": {text: 30}, "normal": {"ok": 970}, "unknown": {}}
    return Evaluation(1000, text, label_counts, text, {text: "code"}, 0.02, results)


def test_summary_has_finds_per_review_and_yield():
    summary = summarize_evaluation(make_evaluation())["rankers"]["claimsift"]
    assert summary == {"finds": 9, "finds_per_review": 0.45, "yield": 0.5, "finds_by_batch": [2, 7]}


def test_markup_in_names_and_values_is_escaped():
    page = render_report(make_evaluation(text='"><script>{{ 6 * 7 }}'), "<script>.csv")
    assert "<script" not in page
    assert "&lt;script&gt;{{ 6 * 7 }}" in page


def test_report_has_inline_charts_and_no_external_resources():
    page = render_report(make_evaluation(), "audits.csv")
    assert page.count("<polyline") == 8
    assert not re.search(r"https?:|src=|href=|url\(|@import", page)


@pytest.mark.parametrize(
    ("review_counts", "find_counts"), [([1], [0]), ([0, 0, 0, 0, 5], [0, 0, 0, 0, 5])]
)
def test_single_reviewed_batch_renders_one_chart(review_counts, find_counts):
    page = render_report(make_evaluation(review_counts, find_counts), "audits.csv")
    assert page.count("<svg") == 1
    assert "nan" not in page


@pytest.mark.parametrize(("find_count", "review_count"), [(0, 10), (9, 20), (360, 360)])
def test_wilson_interval_matches_scipy(find_count, review_count):
    expected = binomtest(find_count, review_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(find_count, review_count) == pytest.approx(
        tuple(expected), abs=1e-4
    )


def test_points_and_ticks_use_the_same_scale():
    chart = build_line_chart(np.array([0, 50, 100]), [LineSeries("a", "A", np.array([0, 20, 57]))])
    x_by_label, y_by_label = (
        {text: position for position, text in ticks} for ticks in (chart.x_ticks, chart.y_ticks)
    )
    assert list(y_by_label) == ["0", "10", "20", "30", "40", "50", "60"]
    assert chart.lines[0].points[1] == ((x_by_label["40"] + x_by_label["60"]) / 2, y_by_label["20"])


def test_labels_of_coincident_lines_do_not_overlap():
    chart = build_line_chart(np.arange(2), [LineSeries(name, name, np.zeros(2)) for name in "abcd"])
    label_ys = sorted(line.label_y for line in chart.lines)
    assert np.diff(label_ys).min() >= 15
    assert label_ys[-1] <= chart.plot_bounds[3]
