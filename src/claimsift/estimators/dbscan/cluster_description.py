"""English descriptions of the features that distinguish a cluster from the other records."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

_MAX_ROWS = 2000
_MAX_FEATURES = 3

type _CellFormatter = Callable[[int, str], str]


class _DistinguishingFeature(NamedTuple):
    """A condition on one column, and the fraction of each set of rows that satisfies it."""

    cluster_fraction: float
    other_fraction: float
    format_text: Callable[[], str]

    @property
    def strength(self) -> float:
        if self.cluster_fraction < 0.5 or self.cluster_fraction < 1.5 * self.other_fraction:
            return 0.0
        lift = (self.cluster_fraction + 1e-3) / (self.other_fraction + 1e-3)
        return self.cluster_fraction * float(np.log(lift))


def describe_cluster(
    numeric_values: np.ndarray,
    codes: np.ndarray,
    cluster_rows: np.ndarray,
    other_rows: np.ndarray,
    column_names: Sequence[str],
    format_cell: _CellFormatter,
) -> str:
    """Return a text such as "Age is 18 to 21 (usually 34 to 71); Plan is Student (2% of others)".

    Parameters
    ----------
    numeric_values, codes : ndarray
        The records, as `DBSCANModel` takes them.
    cluster_rows, other_rows : ndarray of int
        The row indices of the cluster, and of the records to compare it with.
    column_names : sequence of str
        The names of the numeric columns, followed by those of the code columns.
    format_cell : callable
        `format_cell(row, column_name)` returns a cell's text, so that dates and codes appear as
        they do in the user's file.
    """
    cluster_rows, other_rows = subsample_rows(cluster_rows), subsample_rows(other_rows)
    get_strength = attrgetter("strength")
    features: list[_DistinguishingFeature] = []
    if len(cluster_rows) and len(other_rows):
        for name, column in zip(column_names, [*numeric_values.T, *codes.T], strict=True):
            find_features = (
                _find_numeric_features if column.dtype.kind == "f" else _find_code_features
            )
            candidates = find_features(name, column, cluster_rows, other_rows, format_cell)
            features.append(max(candidates, key=get_strength))
    ranked = sorted(filter(get_strength, features), key=get_strength, reverse=True)[:_MAX_FEATURES]
    texts = [item.format_text() for item in ranked if item.strength > ranked[0].strength / 5]
    return "; ".join(texts) or "An unusual combination of ordinary values"


def subsample_rows(rows: np.ndarray) -> np.ndarray:
    """Return a deterministic sample of `rows` that is large enough for a description."""
    if len(rows) <= _MAX_ROWS:
        return rows
    return np.random.default_rng(0).choice(rows, _MAX_ROWS, replace=False)


def _find_numeric_features(
    name: str,
    column: np.ndarray,
    cluster_rows: np.ndarray,
    other_rows: np.ndarray,
    format_cell: _CellFormatter,
) -> Iterator[_DistinguishingFeature]:
    cluster_values, other_values = column[cluster_rows], column[other_rows]
    yield _build_feature(name, lambda: "empty", np.isnan(cluster_values), np.isnan(other_values))
    if np.isnan(cluster_values).all():
        return

    def format_range(rows: np.ndarray) -> str:
        endpoints = _find_percentile_rows(column, rows)
        return " to ".join(dict.fromkeys(format_cell(row, name) for row in endpoints)) or "empty"

    low, high = column[list(_find_percentile_rows(column, cluster_rows))]
    cluster_fraction, other_fraction = (
        float(np.mean((values >= low) & (values <= high)))
        for values in (cluster_values, other_values)
    )
    # Any narrow range contains few other records; it is distinctive only in a tail of theirs.
    tail_fraction = min(np.mean(other_values >= low), np.mean(other_values <= high))
    yield _DistinguishingFeature(
        cluster_fraction,
        max(other_fraction, float(tail_fraction)),
        lambda: f"{name} is {format_range(cluster_rows)} (usually {format_range(other_rows)})",
    )


def _find_code_features(
    name: str,
    column: np.ndarray,
    cluster_rows: np.ndarray,
    other_rows: np.ndarray,
    format_cell: _CellFormatter,
) -> Iterator[_DistinguishingFeature]:
    cluster_codes, other_codes = column[cluster_rows], column[other_rows]
    codes, first_indices, counts = np.unique(cluster_codes, return_index=True, return_counts=True)
    mode, mode_row = codes[counts.argmax()], int(cluster_rows[first_indices[counts.argmax()]])
    format_mode = partial(format_cell, mode_row, name) if mode else lambda: "empty"
    yield _build_feature(name, format_mode, cluster_codes == mode, other_codes == mode)
    yield _build_feature(name, lambda: "filled in", cluster_codes != 0, other_codes != 0)


def _build_feature(
    name: str, format_value: Callable[[], str], cluster_mask: np.ndarray, other_mask: np.ndarray
) -> _DistinguishingFeature:
    cluster_fraction, other_fraction = float(cluster_mask.mean()), float(other_mask.mean())
    cluster_text = "" if cluster_fraction == 1 else f" for {min(cluster_fraction, 0.99):.0%}"
    other_text = f"{other_fraction:.0%}" if other_fraction >= 0.01 else "under 1%"
    return _DistinguishingFeature(
        cluster_fraction,
        other_fraction,
        lambda: f"{name} is {format_value()}{cluster_text} ({other_text} of others)",
    )


def _find_percentile_rows(column: np.ndarray, rows: np.ndarray) -> tuple[int, ...]:
    """Return the rows at the 5th and 95th percentiles, or () if all values are missing."""
    present_rows = rows[~np.isnan(column[rows])]
    sorted_rows = present_rows[np.argsort(column[present_rows], kind="stable")]
    n_trimmed = len(sorted_rows) // 20
    if not len(sorted_rows):
        return ()
    return int(sorted_rows[n_trimmed]), int(sorted_rows[-1 - n_trimmed])
