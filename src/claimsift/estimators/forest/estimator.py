"""The adaptive isolation forest as a scikit-learn outlier detector, with River's interface."""

from collections.abc import Hashable, Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from claimsift.errors import InputError
from claimsift.estimators.forest.model import ForestModel
from claimsift.estimators.forest.params import ForestParams
from claimsift.estimators.forest.record_packer import RecordPacker
from claimsift.estimators.forest.validation import validate_params
from claimsift.estimators.persistence import PersistenceMixin
from claimsift.estimators.river_interface import RiverMixin
from claimsift.serialization.state import State


class AdaptiveIsolationForest(PersistenceMixin, RiverMixin, OutlierMixin, BaseEstimator):
    """An isolation forest that adds the records that arrive after the fit to its leaf counts.

    A new kind of record is anomalous at first, and normal once it is common. Without updates this
    is the standard isolation forest. In every method, `X` is array-like of shape (n_samples,
    n_features), in which NaN is a missing value and infinities are extreme values.

    Like any forest, it scores a value far beyond the training range like the largest one in it, and
    ignores a column that was constant until its trees regrow. `Detector` detects both. Scoring is
    thread-safe, except while another thread learns.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_samples : int, default=256
        The number of rows that each tree is grown on, at most 65,536.
    max_depth : int, "auto" or None, default="auto"
        "auto" is log2 of the sample size. None grows a tree until every sample is isolated.
    half_life : float or None, default=10_000
        The number of records after which a count has decayed to half. Counts are also rescaled to
        sum to the sample size. With None, they accumulate without decay or rescaling.
    regrow_every : int or None, default=4096
        The number of learned records between regrowths. None never replaces a tree.
    regrow_trees : int, default=10
        The number of oldest trees that each regrowth replaces by trees grown on recent records.
    threshold : float, default=0.6
        Scores above it are anomalous.
    undecided_band : float, default=0
        The width of the interval, centered on `threshold`, in which `decide` returns 0.
    flagged_weight : float, default=0.25
        The default weight of a record that scores above `threshold`. Other records weigh 1.
    add_first : bool, default=False
        Whether a record is added to the counts before it is scored, instead of after.
    n_jobs : int or None, default=None
        The number of threads; None uses all cores. Scores do not depend on it.
    random_state : int, RandomState or None, default=0
        The seed of the samples, the splits and the reservoir.

    Attributes
    ----------
    offset_ : float
        `-threshold`, so that `decision_function` is `score_samples - offset_`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if all column names are strings.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> applicants = rng.normal([45, 60_000], [8, 9_000], size=(300, 2))
    >>> students = rng.normal([20, 9_000], [1, 1_000], size=(1000, 2))
    >>> forest = AdaptiveIsolationForest().fit(applicants)
    >>> forest.decide(students[:3])
    array([-1, -1, -1])
    >>> forest.partial_fit(students).decide(students[:3])
    array([1, 1, 1])
    """

    _river_base_name = "AnomalyDetector"

    def __init__(
        self,
        n_estimators: int = ForestParams.n_estimators,
        max_samples: int = ForestParams.max_samples,
        *,
        max_depth: int | str | None = ForestParams.max_depth,
        half_life: float | None = ForestParams.half_life,
        regrow_every: int | None = ForestParams.regrow_every,
        regrow_trees: int = ForestParams.regrow_trees,
        threshold: float = ForestParams.threshold,
        undecided_band: float = 0.0,
        flagged_weight: float = ForestParams.flagged_weight,
        add_first: bool = ForestParams.add_first,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_depth = max_depth
        self.half_life = half_life
        self.regrow_every = regrow_every
        self.regrow_trees = regrow_trees
        self.threshold = threshold
        self.undecided_band = undecided_band
        self.flagged_weight = flagged_weight
        self.add_first = add_first
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def as_described(cls, **parameters: Any) -> Self:
        """Return the published variant, with any constructor `parameters` overridden.

        Trees are fully grown and never replaced, and every record is added with weight 1 before it
        is scored, without decay.
        """
        published_defaults: dict[str, Any] = {
            "max_depth": None,
            "half_life": None,
            "regrow_every": None,
            "flagged_weight": 1.0,
            "add_first": True,
        }
        return cls(**published_defaults | parameters)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Grow new trees on `X`, discarding any earlier state, and return self. `y` is ignored."""
        validate_params(self.get_params(deep=False))
        rows = self._validate_array(X, reset=True)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        params = {field.name: getattr(self, field.name) for field in fields(ForestParams)}
        self._set_model(ForestModel.fit(rows, int(seed), **params), keys=None)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None, weights: ArrayLike | None = None) -> Self:
        """Learn `X` as `score_and_update` does, and return self. `y` is ignored.

        An unfitted forest is fitted on `X` instead, and accepts no `weights`.
        """
        if hasattr(self, "forest_"):
            self.score_and_update(X, weights)
            return self
        if weights is not None:
            raise InputError("`weights` apply to rows that arrive after the fit: call `fit` first.")
        return self.fit(X)

    def anomaly_score(self, X: ArrayLike) -> np.ndarray:
        """Return scores from 0 to 1, of shape (n_samples,), without learning. High is anomalous."""
        rows = self._validate_rows(X)
        return self.forest_.score(rows)

    def tree_scores(self, X: ArrayLike) -> np.ndarray:
        """Return each tree's score, of shape (n_samples, n_estimators).

        The geometric mean of a row's scores is its `anomaly_score`.
        """
        rows = self._validate_rows(X)
        return self.forest_.score_per_tree(rows)

    def score_and_update(self, X: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
        """Score and learn each row in order, so that each score reflects all earlier rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        weights : float or array-like of shape (n_samples,), default=None
            0 for a confirmed anomaly and 1 for a cleared record. With None, a row that scores
            above `threshold` weighs `flagged_weight`, and any other row 1.

        Returns
        -------
        ndarray of shape (n_samples,)
            Anomaly scores, from 0 to 1.
        """
        rows = self._validate_rows(X)
        return self.forest_.score_and_update(rows, weights)

    def reweigh(self, X: ArrayLike, delta: ArrayLike, age: ArrayLike = 0) -> Self:
        """Correct the weights of learned rows when their verdicts arrive, and return self.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        delta : float or array-like of shape (n_samples,)
            The change of weight. For a flagged row it is `1 - flagged_weight` if the row is
            cleared, and `-flagged_weight` if it is confirmed.
        age : float or array-like of shape (n_samples,), default=0
            The number of records learned since each row.
        """
        rows = self._validate_rows(X)
        self.forest_.reweigh(rows, delta, age)
        return self

    def merge(self, other: Self, base: Self | None = None) -> Self:
        """Add the counts that another forest has learned, and return self.

        Parameters
        ----------
        other : AdaptiveIsolationForest
            A forest with the same trees and `half_life`.
        base : AdaptiveIsolationForest, default=None
            The forest that both were copied from, whose counts are not added again. With None,
            everything that `other` has learned since the fit is added.
        """
        for forest in (self, other, base or self):
            check_is_fitted(forest)
        self.forest_.merge(other.forest_, base.forest_ if base else None)
        return self

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return `-anomaly_score(X)`: in scikit-learn, lower is more anomalous."""
        return -self.anomaly_score(X)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return `threshold - anomaly_score(X)`, which is negative for anomalous rows."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return -1 for each row that scores above `threshold`, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def decide(self, X: ArrayLike) -> np.ndarray:
        """Return `predict(X)`, with 0 for scores within `undecided_band / 2` of `threshold`."""
        margins = self.decision_function(X)
        return np.where(abs(margins) <= self.undecided_band / 2, 0, np.sign(margins)).astype(int)

    def score_one(self, x: Mapping[Any, Any]) -> float:
        """Return the anomaly score of one record, as in River.

        `x` maps columns to numbers. An absent key or None is missing; unknown keys are ignored.

        The score is 0 until the trees can rank records, as with River's detectors. Any other
        constant would be its own quantile, and a `QuantileFilter` would withhold every record.
        """
        if not hasattr(self, "forest_"):
            return 0.0
        packed_row = self._pack_record(x)
        return 0.0 if self.forest_.is_degenerate else self.forest_.score_packed(packed_row)

    def learn_one(self, x: Mapping[Any, Any]) -> None:
        """Learn one record, as in River. If the forest is unfitted, its keys become the columns."""
        if hasattr(self, "forest_"):
            self.forest_.learn_packed(self._pack_record(x))
            return
        packer = RecordPacker(list(x))
        self.fit(np.frombuffer(packer.pack_record(x))[None])
        self._packer: RecordPacker | None = packer
        if all(isinstance(key, str) for key in x):
            self.feature_names_in_ = np.array(packer.keys, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _set_model(self, model: ForestModel, keys: list[Hashable] | None) -> None:
        self.forest_ = model
        self.offset_ = -model.params.threshold
        self._packer = None if keys is None else RecordPacker(keys)

    def _get_fitted_state(self) -> State:
        keys = self._packer.keys if self._packer else None
        return {"forest": self.forest_.to_state(), "keys": keys}

    def _set_fitted_state(self, state: State) -> None:
        self._set_model(ForestModel.from_state(state["forest"]), state["keys"])

    def _validate_array(self, X: ArrayLike, reset: bool) -> np.ndarray:
        return validate_data(
            self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=False
        )

    def _validate_rows(self, X: ArrayLike) -> np.ndarray:
        # scikit-learn's checks take longer than scoring a small batch, and this input needs none.
        if (
            type(X) is np.ndarray
            and X.dtype == np.float64
            and hasattr(self, "forest_")
            and X.shape[1:] == (self.n_features_in_,)
            and not hasattr(self, "feature_names_in_")
        ):
            return X
        check_is_fitted(self, "forest_")
        return self._validate_array(X, reset=False)

    def _pack_record(self, x: Mapping[Any, Any]) -> bytes:
        if self._packer is None:
            self._packer = RecordPacker(self._infer_keys(x))
        return self._packer.pack_record(x)

    def _infer_keys(self, x: Mapping[Any, Any]) -> list[Hashable]:
        """Return the key of each column: its fitted name, its index, or else the key in `x`."""
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        if x.keys() <= set(range(self.n_features_in_)):
            return list(range(self.n_features_in_))
        if len(x) != self.n_features_in_:
            raise InputError(
                f"The forest was fitted on {self.n_features_in_} unnamed columns, so the first "
                f"record must name them all, in order; it has {len(x)} keys."
            )
        return list(x)
