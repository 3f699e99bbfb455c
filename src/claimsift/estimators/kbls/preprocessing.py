"""Imputes missing values and scales columns, robustly to skew and outliers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from claimsift.errors import InputError
from claimsift.serialization.state import State

_CLIP_LIMIT = 4.0


@dataclass(frozen=True)
class RobustPreprocessor:
    """Standardizes and clips `asinh((x - median) / scale)`, which is logarithmic for outliers."""

    columns: np.ndarray  # the indices of the columns that are at least half filled and not constant
    median: np.ndarray
    scale: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        is_finite = np.isfinite(X)
        counts = is_finite.sum(axis=0)
        is_usable = 2 * counts >= len(X)
        if not is_usable.any():
            raise InputError("Every column is mostly empty, so there is nothing to learn from.")
        # Sorting puts NaN last, and is several times faster than `nanmedian`.
        sorted_values = np.ascontiguousarray(np.where(is_finite, X, np.nan).T)
        sorted_values.sort()
        maxima = sorted_values[np.arange(X.shape[1]), counts - 1]
        columns = np.flatnonzero(is_usable & (sorted_values[:, 0] < maxima))
        if not len(columns):
            # One constant column still lets the model learn the class priors.
            columns = np.flatnonzero(is_usable)[:1]
        counts = counts[columns]
        lower_median = sorted_values[columns, (counts - 1) // 2]
        median = lower_median / 2 + sorted_values[columns, counts // 2] / 2
        iqr = sorted_values[columns, 3 * counts // 4] - sorted_values[columns, counts // 4]

        centered = _center_columns(X, columns, median)
        # One outlier dominates the mean absolute deviation, but a sparse column's IQR is 0.
        scale = np.where(iqr > 0, 1.5 * iqr, 2 * np.abs(centered).mean(axis=0))
        scale[scale == 0] = 1
        transformed = np.clip(np.arcsinh(centered / scale), -_CLIP_LIMIT, _CLIP_LIMIT)
        std = transformed.std(axis=0)
        return cls(columns, median, scale, transformed.mean(axis=0), np.where(std, std, 1))

    def transform(self, X: np.ndarray) -> np.ndarray:
        values = np.arcsinh(_center_columns(X, self.columns, self.median) / self.scale)
        values -= self.mean
        values /= self.std
        return np.clip(values, -_CLIP_LIMIT, _CLIP_LIMIT, out=values)

    def to_state(self) -> State:
        return {
            "columns": self.columns,
            "median": self.median,
            "scale": self.scale,
            "mean": self.mean,
            "std": self.std,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            columns=state["columns"],
            median=state["median"],
            scale=state["scale"],
            mean=state["mean"],
            std=state["std"],
        )


def _center_columns(X: np.ndarray, columns: np.ndarray, median: np.ndarray) -> np.ndarray:
    """Subtract `median` from `X[:, columns]`. NaN and infinities become 0."""
    centered = X.take(columns, axis=1) - median
    centered[~np.isfinite(centered)] = 0
    return centered
