"""Renders an evaluation as a JSON summary and as a self-contained HTML page."""

import math
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from claimsift.evaluation.backtest import Evaluation
from claimsift.evaluation.report_chart import LineChart, LineSeries, build_line_chart
from claimsift.evaluation.review_loop import BacktestResult, get_history_length

RANKER_TITLES = {
    "claimsift": "claimsift",
    "static_forest": "Static forest",
    "random": "Random review",
}
_WINDOW_BATCH_COUNT = 3


def summarize_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """Return the summary that `evaluate --json` prints. Its keys are a public format."""
    detector_result = evaluation.results["claimsift"]
    return {
        "records": evaluation.record_count,
        "history": get_history_length(evaluation.record_count),
        "label": evaluation.label_column,
        "label_values": evaluation.label_counts,
        "time_column": evaluation.time_column,
        "roles": evaluation.roles,
        "budget": evaluation.budget,
        "reviews": int(detector_result.review_counts.sum()),
        "reviews_by_batch": detector_result.review_counts.tolist(),
        "possible_finds": int(detector_result.max_find_counts.sum()),
        "rankers": {name: _summarize_result(result) for name, result in evaluation.results.items()},
    }


def render_report(evaluation: Evaluation, file_name: str) -> str:
    """Return the HTML report. `file_name` names the evaluated file in its title."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["format_count"] = "{:,.0f}".format
    environment.filters["format_percent"] = "{:.1%}".format
    source = files("claimsift.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    summary = summarize_evaluation(evaluation)
    find_count = summary["rankers"]["claimsift"]["finds"]
    return environment.from_string(source).render(
        summary,
        file_name=file_name,
        titles=RANKER_TITLES,
        confidence_interval=compute_wilson_interval(find_count, summary["reviews"]),
        window_batch_count=_WINDOW_BATCH_COUNT,
        cumulative_chart=_build_cumulative_chart(evaluation.results),
        precision_chart=_build_precision_chart(evaluation.results),
    )


def compute_wilson_interval(find_count: int, review_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of finds per review."""
    z = 1.96
    margin = z * math.sqrt(find_count * (review_count - find_count) / review_count + z**2 / 4)
    center, denominator = find_count + z**2 / 2, review_count + z**2
    return max(center - margin, 0) / denominator, min((center + margin) / denominator, 1)


def _summarize_result(result: BacktestResult) -> dict[str, Any]:
    return {
        "finds": result.find_counts.sum().item(),
        "finds_per_review": float(result.find_counts.sum() / result.review_counts.sum()),
        "yield": result.review_yield,
        "finds_by_batch": result.find_counts.tolist(),
    }


def _build_cumulative_chart(results: dict[str, BacktestResult]) -> LineChart:
    def accumulate_counts(counts: np.ndarray) -> np.ndarray:
        return np.r_[0, counts.cumsum()]

    series = _build_series(results, accumulate_counts, "{:,.0f}")
    return build_line_chart(accumulate_counts(results["claimsift"].review_counts), series)


def _build_precision_chart(results: dict[str, BacktestResult]) -> LineChart:
    review_counts = results["claimsift"].review_counts
    has_reviews = review_counts > 0

    def sum_windows(counts: np.ndarray) -> np.ndarray:
        sums = np.convolve(counts[has_reviews], np.ones(_WINDOW_BATCH_COUNT))
        return sums[: 1 - _WINDOW_BATCH_COUNT]

    series = _build_series(
        results, lambda counts: sum_windows(counts) / sum_windows(review_counts), "{:.0%}"
    )
    return build_line_chart(review_counts[has_reviews].cumsum(), series, as_percent=True)


def _build_series(
    results: dict[str, BacktestResult],
    compute_curve: Callable[[np.ndarray], np.ndarray],
    value_format: str,
) -> list[LineSeries]:
    """Return a series for the upper bound and each ranker, labelled with its last value."""
    find_counts = {"possible": results["claimsift"].max_find_counts}
    find_counts |= {name: result.find_counts for name, result in results.items()}
    titles = RANKER_TITLES | {"possible": "Most possible"}
    curves = {name: compute_curve(counts) for name, counts in find_counts.items()}
    return [
        LineSeries(name, f"{titles[name]} {value_format.format(values[-1])}", values)
        for name, values in curves.items()
    ]
