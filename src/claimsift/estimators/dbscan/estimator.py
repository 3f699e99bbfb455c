"""The density screen as a scikit-learn outlier detector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from claimsift.errors import InputError
from claimsift.estimators.dbscan.cluster_description import describe_cluster, subsample_rows
from claimsift.estimators.dbscan.model import BULK, ClusterAssignment, DBSCANModel, sample_indices
from claimsift.estimators.input_validation import (
    CODE,
    ColumnarInput,
    InputSchema,
    set_feature_attributes,
)
from claimsift.estimators.persistence import PersistenceMixin
from claimsift.parsing.string_conversion import to_text
from claimsift.serialization.state import State

# The sample's distance matrix takes 1 GB at this size.
_MAX_SAMPLES = 16_384
# More rows would add nothing, because the sample of suspects is bounded too.
_MAX_FIT_ROWS = 200_000
_CHUNK_SIZE = 25_000


@dataclass(frozen=True)
class SuspectGroup:
    """A dense cluster of records outside the bulk.

    Attributes
    ----------
    label : int
        The value of its records in `DensityScreen.labels_`.
    size : int
        The number of fitted records in the group.
    description : str
        Up to three columns that distinguish it from the other records, in English.
    """

    label: int
    size: int
    description: str


class DensityScreen(PersistenceMixin, OutlierMixin, BaseEstimator):
    """DBSCAN that separates suspect records (noise and small clusters) from the bulk.

    In every method, `X` is a Polars, pandas or Arrow table, a list of dicts or an array, of shape
    (n_samples, n_features) and any length. Text columns are categorical, and dates are numeric.

    The screen uses only the values within a record, and misses one anomalous column among hundreds.
    `docs/methods/screen.md` describes the method.

    Parameters
    ----------
    eps : float or None, default=None
        The radius of a neighborhood, in robust standard deviations. None estimates it from `X`.
    min_samples : int, default=5
        The number of neighbors, including the point itself, that makes a point a core point.
    small_share : float, default=0.05
        A cluster with a smaller fraction of the records can be suspect.
    max_samples : int or None, default=None
        The number of distinct records to cluster, from 2 to 16,384. None means 2,048, or down to
        512 for wide tables.
    categorical : sequence of str or int, default=None
        The names or indices of numeric columns to treat as categorical.
    random_state : int, RandomState or None, default=0
        The seed of the samples.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        For each fitted record: -2 in the bulk, -1 for an isolated suspect, or its group's label.
    groups_ : list of SuspectGroup
        In descending order of size.
    eps_ : float
        The radius used.
    offset_ : float
        -1, so that `decision_function` is `score_samples - offset_`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if `X` has column names.

    Examples
    --------
    >>> import polars as pl
    >>> ages = [30 + n % 40 for n in range(980)] + [19] * 20
    >>> table = pl.DataFrame({"age": ages, "plan": ["Full"] * 980 + ["Student"] * 20})
    >>> DensityScreen().fit(table).groups_[0].description
    'age is 19 (usually 31 to 67); plan is Student (under 1% of others)'
    """

    def __init__(
        self,
        *,
        eps: float | None = None,
        min_samples: int = 5,
        small_share: float = 0.05,
        max_samples: int | None = None,
        categorical: Sequence[str | int] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.small_share = small_share
        self.max_samples = max_samples
        self.categorical = categorical
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster a sample of `X`, label all of its records, and return self. `y` is ignored."""
        self._check_parameters()
        table = ColumnarInput.from_table(X, self)
        schema = InputSchema.from_input(table, self.categorical)
        seed = check_random_state(self.random_state).randint(2**31)
        rows = sample_indices(len(table), _MAX_FIT_ROWS, np.random.default_rng(seed))
        self._model = DBSCANModel.fit(
            *_encode_rows(schema, table, rows),
            seed=seed,
            eps=self.eps,
            min_samples=self.min_samples,
            small_share=self.small_share,
            max_samples=self.max_samples,
            max_rows=_MAX_FIT_ROWS,
        )
        self._schema = schema
        set_feature_attributes(self, schema)
        self.labels_ = self._assign_clusters(table).cluster_labels
        self.groups_ = self._describe_groups(table)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit on `X` and return `predict(X)`. `y` is ignored."""
        return np.where(self.fit(X).labels_ == BULK, 1, -1)

    def predict(self, X: Any) -> np.ndarray:
        """Return -1 for each suspect record and 1 for each in the bulk, of shape (n_samples,)."""
        return np.where(self.predict_group(X) == BULK, 1, -1)

    def predict_group(self, X: Any) -> np.ndarray:
        """Return each record's cluster label, as in `labels_`, of shape (n_samples,)."""
        return self._assign_clusters(self._align_input(X)).cluster_labels

    def score_samples(self, X: Any) -> np.ndarray:
        """Return minus each record's distance to the bulk's nearest core point, in `eps_` units."""
        return -self._assign_clusters(self._align_input(X), exact=True).distances

    def decision_function(self, X: Any) -> np.ndarray:
        """Return `score_samples(X) + 1`, which is negative for suspect records."""
        return self.score_samples(X) - self.offset_

    @property
    def eps_(self) -> float:
        return self._model.eps

    @property
    def offset_(self) -> float:
        check_is_fitted(self)
        return -1.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _check_parameters(self) -> None:
        if self.eps is not None and not 0 < self.eps < math.inf:
            raise InputError(f"`eps` must be above 0, not {self.eps!r}.")
        if not isinstance(self.min_samples, Integral) or self.min_samples < 1:
            raise InputError(f"`min_samples` must be 1 or more, not {self.min_samples!r}.")
        if not 0 <= self.small_share <= 1:
            raise InputError(f"`small_share` must be from 0 to 1, not {self.small_share!r}.")
        if self.max_samples is not None and self.max_samples not in range(2, _MAX_SAMPLES + 1):
            raise InputError(
                f"`max_samples` must be from 2 to {_MAX_SAMPLES:,}, not {self.max_samples!r}."
            )

    def _align_input(self, X: Any) -> ColumnarInput:
        check_is_fitted(self)
        columns = self._schema.align_columns(ColumnarInput.from_table(X, self), "DensityScreen")
        return ColumnarInput(self._schema.names, columns)

    def _assign_clusters(self, table: ColumnarInput, exact: bool = False) -> ClusterAssignment:
        labels, distances = np.empty(len(table), np.int64), np.empty(len(table))
        for start in range(0, len(table), _CHUNK_SIZE):
            rows = np.arange(start, min(start + _CHUNK_SIZE, len(table)))
            numeric_values, codes = _encode_rows(self._schema, table, rows)
            labels[rows], distances[rows] = self._model.assign_clusters(
                numeric_values, codes, exact
            )
        return ClusterAssignment(labels, distances)

    def _describe_groups(self, table: ColumnarInput) -> list[SuspectGroup]:
        grouped_rows = np.flatnonzero(self.labels_ >= 0)
        labels, sizes = np.unique(self.labels_[grouped_rows], return_counts=True)
        sorted_rows = grouped_rows[np.argsort(self.labels_[grouped_rows])]
        rows_by_group = np.split(sorted_rows, np.cumsum(sizes)[:-1])
        # Only a sample of the whole table is encoded, followed by a sample of each group.
        samples = [
            subsample_rows(np.sort(rows)) for rows in [np.arange(len(table)), *rows_by_group]
        ]
        sampled_rows = np.concatenate(samples)
        numeric_values, codes = _encode_rows(self._schema, table, sampled_rows)
        names = table.names or [f"column {label}" for label in self._schema.column_labels]
        columns_by_name = dict(zip(names, table.columns, strict=True))
        names = [names[index] for index in _order_numeric_first(self._schema)]

        def format_cell(row: int, name: str) -> str:
            value: Any = columns_by_name[name][int(sampled_rows[row])]
            if isinstance(value, float | np.floating) and abs(float(value)) < 1e4:
                return f"{value:.6g}"
            return to_text(value)

        groups, offsets = [], np.cumsum([len(rows) for rows in samples])
        for label, size, start, stop in zip(labels, sizes, offsets, offsets[1:], strict=False):
            other_rows = np.flatnonzero(self.labels_[samples[0]] != label)
            description = describe_cluster(
                numeric_values, codes, np.arange(start, stop), other_rows, names, format_cell
            )
            groups.append(SuspectGroup(int(label), int(size), description))
        return sorted(groups, key=lambda group: -group.size)

    def _get_fitted_state(self) -> State:
        return {
            "columns": self._schema.to_state(),
            "model": self._model.to_state(),
            "labels": self.labels_.astype(np.int16),
            "groups": [
                {"label": group.label, "size": group.size, "description": group.description}
                for group in self.groups_
            ],
        }

    def _set_fitted_state(self, state: State) -> None:
        self._schema = InputSchema.from_state(state["columns"])
        self._model = DBSCANModel.from_state(state["model"])
        self.labels_ = state["labels"].astype(np.int64)
        self.groups_ = [
            SuspectGroup(group["label"], group["size"], group["description"])
            for group in state["groups"]
        ]


def _order_numeric_first(schema: InputSchema) -> list[int]:
    """Return the indices of the numeric columns, followed by those of the categorical ones."""
    return sorted(range(len(schema.kinds)), key=lambda index: schema.kinds[index] == CODE)


def _encode_rows(
    schema: InputSchema, table: ColumnarInput, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numeric values and the codes of `rows`, as `DBSCANModel` takes them."""
    order = _order_numeric_first(schema)
    cells = np.empty((len(order), len(rows)), np.uint64)
    for start in range(0, len(rows), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        cells[:, chunk] = schema.encode_columns(table.take(rows[chunk]).columns, rows[chunk])[order]
    n_numeric = len(order) - schema.kinds.count(CODE)
    return cells[:n_numeric].view(np.float64).T, cells[n_numeric:].T
