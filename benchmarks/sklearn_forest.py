"""scikit-learn's isolation forest on a table's raw columns: the peer of the quality benchmarks."""

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest


def build_numeric_matrix(table: pl.DataFrame) -> np.ndarray:
    """Encode strings as ranks (-1 if null) and dates as days, and fill other nulls with medians."""
    ranked = table.with_columns(pl.col(pl.String).rank("dense").cast(pl.Float64).fill_null(-1))
    numeric = ranked.select(pl.all().to_physical().cast(pl.Float64))
    return numeric.select(pl.all().fill_null(pl.all().median())).to_numpy(order="c")


def compute_forest_scores(table: pl.DataFrame, seed: int = 0) -> np.ndarray:
    features = build_numeric_matrix(table)
    return -IsolationForest(random_state=seed).fit(features).score_samples(features)
