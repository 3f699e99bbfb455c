"""The base class of both KBLS estimators: validation, preprocessing, weighting and state."""

from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from claimsift.errors import InputError
from claimsift.estimators.kbls.calibration import softmax
from claimsift.estimators.kbls.model import KBLSEnsemble
from claimsift.estimators.kbls.one_hot_encoding import CategoricalEncoder
from claimsift.estimators.kbls.params import KBLSParams
from claimsift.estimators.kbls.preprocessing import RobustPreprocessor
from claimsift.estimators.kbls.training import train_ensemble
from claimsift.estimators.persistence import PersistenceMixin, pack_labels, unpack_labels
from claimsift.serialization.state import State

_MAX_CLASSES = 200
# Integer sample weights count as repeated rows while their mean is at most this.
_MAX_MEAN_REPEATS = 5


class BaseKBLS(PersistenceMixin, ClassifierMixin, BaseEstimator):
    _PUBLISHED_PARAMS: ClassVar[dict[str, Any]] = {
        "group_size": 10,
        "feature_nodes": "dense",
        "enhancement": "kernel",
        "C": 100.0,
        "n_landmarks": None,
        "leave_one_out": False,
    }

    class_weight: dict[Any, float] | str | None
    random_state: Any

    @classmethod
    def as_described(cls, **parameters: Any) -> Self:
        """Return an estimator with the published method's parameters.

        Its kernel is the full N x N matrix, so `fit` accepts at most 5,000 rows.

        Parameters
        ----------
        **parameters
            Constructor parameters that override the published ones.
        """
        return cls(**(cls._PUBLISHED_PARAMS | parameters))

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the preprocessing and the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers or text. Missing values are allowed.
        y : array-like of shape (n_samples,)
            Labels of any type, in 2 to 200 classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Finite and non-negative; their scale has no effect. Integer weights whose mean is at
            most 5, after division by their greatest common divisor, count as repeated rows.
            Other weights scale each row's loss.
        """
        parameters = self.get_params()
        del parameters["class_weight"], parameters["random_state"]
        params = KBLSParams(**parameters)
        table, y = validate_data(self, X, y, dtype=None, ensure_all_finite=False)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        rows, weights = self._select_weighted_rows(y, labels, sample_weight)
        self._fitted_class_indices, fitted_labels = np.unique(labels[rows], return_inverse=True)
        class_count = len(self._fitted_class_indices)
        if class_count < 2:
            raise InputError("The labels hold only one class; a classifier needs at least two.")
        if class_count > _MAX_CLASSES:
            raise InputError(
                f"The labels hold {class_count:,} classes; the limit is {_MAX_CLASSES}."
            )

        self._encoder = CategoricalEncoder.fit(table[rows])
        encoded = self._encoder.transform(table)[rows]
        self._preprocessor = RobustPreprocessor.fit(encoded)
        seed = check_random_state(self.random_state).randint(2**31)
        features = self._preprocessor.transform(encoded)
        result = train_ensemble(features, fitted_labels, weights, params, seed)

        self._ensemble = result.ensemble
        self.loss_curve_ = np.array(result.losses)
        column_count = table.shape[1]
        source_columns = self._encoder.get_source_columns(column_count)[self._preprocessor.columns]
        self.feature_importances_ = np.bincount(source_columns, result.importances, column_count)
        self.label_doubt_ = np.zeros(len(labels))
        self.label_doubt_[rows] = result.label_error_probabilities
        self.held_out_proba_ = np.full((len(labels), len(self.classes_)), np.nan)
        self.held_out_proba_[rows] = self._expand_to_all_classes(softmax(result.held_out_logits))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable class, of shape (n_samples,). `X` is as in `fit`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probabilities of `classes_`, of shape (n_samples, n_classes)."""
        return deque(self.staged_predict_proba(X), maxlen=1).pop()

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """Iterate over the class probabilities after each base learner is added.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        iterator of arrays of shape (n_samples, n_classes)
            One array for each value of `loss_curve_`. The last equals `predict_proba(X)`.
        """
        check_is_fitted(self, "loss_curve_")
        table = validate_data(self, X, dtype=None, ensure_all_finite=False, reset=False)
        features = self._preprocessor.transform(self._encoder.transform(table))
        return map(self._expand_to_all_classes, self._ensemble.staged_predict_proba(features))

    def probably_wrong_labels(self) -> np.ndarray:
        """Return the indices of the training rows with `label_doubt_` above 0.5, highest first."""
        check_is_fitted(self, "loss_curve_")
        order = np.argsort(-self.label_doubt_, kind="stable")
        return order[self.label_doubt_[order] > 0.5]

    def _select_weighted_rows(
        self, y: Any, labels: np.ndarray, sample_weight: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the rows to train on, with repeats, and their positive weights."""
        weights = np.ones(len(y)) if sample_weight is None else np.array(sample_weight, float)
        if weights.shape != (len(y),) or not np.all(np.isfinite(weights) & (weights >= 0)):
            raise InputError(
                "`sample_weight` must hold one finite weight, 0 or more, for each row."
            )
        if not weights.any():
            raise InputError("Every sample weight is zero, so there is nothing to learn from.")
        with np.errstate(divide="ignore"):
            class_weights = compute_class_weight(
                self.class_weight, classes=self.classes_, y=y, sample_weight=weights
            )
        rows = np.flatnonzero((weights > 0) & (class_weights[labels] > 0))
        if weights.max() < 2**31 and np.all(weights % 1 == 0):
            repeats = weights.astype(int) // np.gcd.reduce(weights.astype(int))
            if repeats.mean() <= _MAX_MEAN_REPEATS:
                weights /= np.maximum(repeats, 1)
                rows = np.repeat(rows, repeats[rows])
        return rows, weights[rows] * class_weights[labels[rows]]

    def _expand_to_all_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Insert a zero column for each class that was not fitted because its weight was 0."""
        expanded = np.zeros((len(probabilities), len(self.classes_)))
        expanded[:, self._fitted_class_indices] = probabilities
        return expanded

    def _get_fitted_state(self) -> State:
        return {
            "classes": pack_labels(self.classes_),
            "fitted_class_indices": self._fitted_class_indices,
            "encoder": self._encoder.to_state(),
            "preprocessor": self._preprocessor.to_state(),
            "ensemble": self._ensemble.to_state(),
            "diagnostics": {
                "loss_curve_": self.loss_curve_,
                "feature_importances_": self.feature_importances_,
                "label_doubt_": self.label_doubt_,
                "held_out_proba_": self.held_out_proba_,
            },
        }

    def _set_fitted_state(self, state: State) -> None:
        self.classes_ = unpack_labels(state["classes"])
        self._fitted_class_indices = state["fitted_class_indices"]
        self._encoder = CategoricalEncoder.from_state(state["encoder"])
        self._preprocessor = RobustPreprocessor.from_state(state["preprocessor"])
        self._ensemble = KBLSEnsemble.from_state(state["ensemble"])
        diagnostics = state["diagnostics"]
        self.loss_curve_ = diagnostics["loss_curve_"]
        self.feature_importances_ = diagnostics["feature_importances_"]
        self.label_doubt_ = diagnostics["label_doubt_"]
        self.held_out_proba_ = diagnostics["held_out_proba_"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
