"""The peers of the review-loop benchmark, each a ranker over a numeric matrix."""

from collections.abc import Callable

import numpy as np
import polars as pl
from coniferest.label import Label
from coniferest.pineforest import PineForest
from lightgbm import LGBMClassifier
from sklearn.ensemble import IsolationForest

from benchmarks.sklearn_forest import build_numeric_matrix
from claimsift.evaluation.rankers import StaticRanker
from claimsift.evaluation.review_loop import Ranker


def build_count_encoded_matrix(table: pl.DataFrame) -> np.ndarray:
    """Count-encode string columns, which gives LightGBM better results than rank encoding."""
    string_columns = table.select(pl.col(pl.String)).columns
    return build_numeric_matrix(
        table.with_columns(pl.len().over(name).alias(name) for name in string_columns)
    )


def build_static_forest(features: np.ndarray, seed: int) -> StaticRanker:
    forest = IsolationForest(random_state=seed)
    return StaticRanker(lambda history: -forest.fit(features[history]).score_samples(features))


class _RefittingRanker:
    """Accumulates the verdicts for a model that is refitted on them before each batch."""

    def __init__(self, features: np.ndarray, seed: int) -> None:
        self.features, self.seed = features, seed
        self.reviewed_rows = self.verdicts = np.zeros(0, int)

    def learn_verdicts(self, batch: slice, indices: np.ndarray, verdicts: np.ndarray) -> None:
        self.reviewed_rows = np.r_[self.reviewed_rows, batch.start + indices]
        self.verdicts = np.r_[self.verdicts, verdicts.astype(int)]


class PineForestRanker(_RefittingRanker):
    """coniferest's PineForest, which keeps the trees that agree best with the verdicts."""

    def fit_history(self, history: slice) -> None:
        self.forest = PineForest(random_seed=self.seed, n_jobs=1)

    def score_batch(self, batch: slice) -> np.ndarray:
        labels = np.where(self.verdicts == 1, Label.ANOMALY, Label.REGULAR)
        self.forest.fit_known(
            self.features[: batch.start], self.features[self.reviewed_rows], labels
        )
        return -self.forest.score_samples(self.features[batch])


class LightGBMRanker(_RefittingRanker):
    """LightGBM, falling back to the static forest until each class has three verdicts."""

    def fit_history(self, history: slice) -> None:
        self.forest = build_static_forest(self.features, self.seed)
        self.forest.fit_history(history)

    def score_batch(self, batch: slice) -> np.ndarray:
        if np.bincount(self.verdicts, minlength=2).min() < 3:
            return self.forest.score_batch(batch)
        model = LGBMClassifier(
            n_estimators=60, min_child_samples=3, random_state=self.seed, n_jobs=1, verbose=-1
        )
        model.fit(self.features[self.reviewed_rows], self.verdicts)
        return model.booster_.predict(self.features[batch], raw_score=True, num_threads=1)


PEERS: dict[str, Callable[[np.ndarray, int], Ranker]] = {
    "scikit-learn forest": build_static_forest,
    "PineForest": PineForestRanker,
    "LightGBM": LightGBMRanker,
}
