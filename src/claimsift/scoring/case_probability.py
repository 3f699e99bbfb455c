"""The probability that a reviewer confirms a case, and the expected loss that follows from it.

It is a logistic regression on the score, the amount and the origin, whose Gaussian prior is centred
on a fixed curve. Large amounts raise the score by themselves, and the order of the queue decides
which cases are reviewed, so a curve over the score alone would not carry over to the open cases.
"""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

# The origins that have an intercept of their own.
_OFFSET_ORIGINS = ("profile", "rule", "rescore")
# Of the intercept, the score's log odds, the log amount, and each of `_OFFSET_ORIGINS`. The prior
# curve gives 0.18 at a score of 0.5, 0.44 at 0.7 and 0.86 at 0.9.
_PRIOR_MEANS = np.array([-1.5, 1.5, 0.0, 1.0, 0.0, 1.5])
_PRIOR_PRECISIONS = np.array([1.0, 1.0, 0.2, 1.5, 1.5, 1.5]) ** -2
_SLOPE_INDEX, _MIN_SLOPE = 1, 0.1
_SCORE_BOUNDS = (0.01, 0.99)
# A rescore case's evidence is its pattern, which the score of the single line does not reflect.
_MIN_RESCORE_SCORE = 0.5
_MAX_ITERATIONS, _TOLERANCE = 200, 1e-7
_MAX_RELIABILITY_BLOCKS = 40
_RELIABILITY_BREAKS = (0.05, 0.2, 0.4, 0.6, 0.8)


class CaseCalibration(NamedTuple):
    """A fitted curve. Its methods take cases with a `priority`, an `amount` and an `origin`.

    Attributes
    ----------
    log_amount_quantiles : ndarray of shape (3,)
        The least, median and greatest reviewed log amount. The curve is flat outside that range.
    """

    coefficients: np.ndarray
    log_amount_quantiles: np.ndarray
    review_count: int
    find_count: int
    # With fewer reviews than this, or with only one kind of verdict, the prior dominates.
    min_review_count: int = 30

    @classmethod
    def fit(cls, reviews: pl.DataFrame) -> Self:
        """Fit to cases that also have `is_find`, and whose `priority` predates their verdict."""
        log_amounts = _compute_log_amounts(reviews)
        log_amounts = log_amounts[np.isfinite(log_amounts)]
        quantiles = np.quantile(log_amounts, [0, 0.5, 1]) if len(log_amounts) else np.zeros(3)
        design, labels = _build_design(reviews, quantiles), reviews["is_find"].to_numpy()
        means, is_free = _PRIOR_MEANS.copy(), np.ones(len(_PRIOR_MEANS), bool)
        coefficients = _maximize_posterior(design, labels, means, is_free)
        if coefficients[_SLOPE_INDEX] < _MIN_SLOPE:
            means[_SLOPE_INDEX], is_free[_SLOPE_INDEX] = _MIN_SLOPE, False
            coefficients = _maximize_posterior(design, labels, means, is_free)
        return cls(coefficients, quantiles, len(labels), int(labels.sum()))

    @property
    def is_calibrated(self) -> bool:
        has_both_verdicts = 0 < self.find_count < self.review_count
        return has_both_verdicts and self.review_count >= self.min_review_count

    def predict_probabilities(self, cases: pl.DataFrame) -> np.ndarray:
        design = _build_design(cases, self.log_amount_quantiles)
        return _apply_sigmoid((design * self.coefficients).sum(axis=1))

    def add_estimates(self, cases: pl.DataFrame) -> pl.DataFrame:
        """Add `probability`, and `expected_loss`: that times the absolute amount, or null."""
        probabilities = pl.Series(self.predict_probabilities(cases)).round(4)
        return cases.with_columns(
            probability=probabilities,
            expected_loss=(probabilities * cases["amount"].abs()).round(2),
        )


def sort_by_expected_loss(cases: pl.DataFrame) -> pl.DataFrame:
    """Order a result of `add_estimates`. Cases without an amount come last, by probability."""
    columns = "expected_loss", "probability", "priority"
    return cases.sort(columns, descending=True, nulls_last=True, maintain_order=True)


def predict_from_earlier_reviews(reviews: pl.DataFrame) -> np.ndarray:
    """Return each review's probability under a curve fitted only to earlier values of `event`."""
    events = reviews["event"].to_numpy()
    # The curve changes fastest at first, so the early blocks are the shortest.
    fractions = np.linspace(0, 1, _MAX_RELIABILITY_BLOCKS, endpoint=False) ** 2
    first_events = events[(fractions * len(events)).astype(int)] if len(events) else events
    probabilities = np.zeros(len(events))
    for start in np.unique(np.searchsorted(events, first_events)).tolist():
        calibration = CaseCalibration.fit(reviews[:start])
        probabilities[start:] = calibration.predict_probabilities(reviews[start:])
    return probabilities


def build_reliability_table(probabilities: np.ndarray, is_find: np.ndarray) -> pl.DataFrame:
    """Return each occupied bin's `lower`, `upper`, `review_count`, `predicted` and `confirmed`."""
    bounds = np.array([0, *_RELIABILITY_BREAKS, 1])
    bins = np.digitize(probabilities, _RELIABILITY_BREAKS)
    columns = {"lower": bounds[bins], "upper": bounds[bins + 1]}
    return (
        pl.DataFrame(columns | {"predicted": probabilities, "confirmed": is_find})
        .group_by("lower", "upper")
        .agg(pl.len().alias("review_count"), pl.mean("predicted", "confirmed"))
        .sort("lower")
    )


def compute_calibration_error(table: pl.DataFrame) -> float:
    """Return the mean gap between the rates of a reliability table, weighted by `review_count`."""
    gaps = (table["predicted"] - table["confirmed"]).abs()
    return float(np.average(gaps, weights=table["review_count"]))


def _compute_log_amounts(cases: pl.DataFrame) -> np.ndarray:
    return np.log1p(cases["amount"].abs().to_numpy())


def _build_design(cases: pl.DataFrame, log_amount_quantiles: np.ndarray) -> np.ndarray:
    scores = cases["priority"].to_numpy()
    # A finding's score is 1 - 10**-evidence, where a record's is evidence / (evidence + 2).
    evidence = -np.log10(np.maximum(1 - scores, np.finfo(float).eps))
    is_finding = (cases["origin"] == "profile").to_numpy()
    scores = np.where(is_finding, evidence / (evidence + 2), scores).clip(*_SCORE_BOUNDS)
    scores = np.maximum(scores, _MIN_RESCORE_SCORE * (cases["origin"] == "rescore").to_numpy())
    least, median, greatest = log_amount_quantiles
    log_amounts = np.nan_to_num(_compute_log_amounts(cases).clip(least, greatest) - median)
    indicators = [(cases["origin"] == origin).to_numpy() for origin in _OFFSET_ORIGINS]
    log_odds = np.log(scores / (1 - scores))
    return np.column_stack([np.ones(len(cases)), log_odds, log_amounts, *indicators])


def _apply_sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _maximize_posterior(
    design: np.ndarray, labels: np.ndarray, means: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """Run Newton's method from the prior `means`, changing only the `is_free` coefficients."""

    def compute_loss(coefficients: np.ndarray) -> float:
        logits = design @ coefficients
        penalty = _PRIOR_PRECISIONS @ (coefficients - means) ** 2 / 2
        return (np.logaddexp(0, logits) - labels * logits).sum() + penalty

    coefficients, step = means.copy(), np.zeros(len(means))
    for _ in range(_MAX_ITERATIONS):
        predicted = _apply_sigmoid(design @ coefficients)
        gradient = design.T @ (predicted - labels) + _PRIOR_PRECISIONS * (coefficients - means)
        hessian = (design.T * (predicted * (1 - predicted))) @ design + np.diag(_PRIOR_PRECISIONS)
        step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        loss = compute_loss(coefficients)
        while np.abs(step).max() > _TOLERANCE and compute_loss(coefficients - step) > loss:
            step /= 2
        coefficients -= step
        if np.abs(step).max() <= _TOLERANCE:
            break
    return coefficients
