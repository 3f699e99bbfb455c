"""`save` and `load` for the scikit-learn estimators."""

import os
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from claimsift.errors import InputError
from claimsift.serialization import model_file
from claimsift.serialization.state import State


class PersistenceMixin:
    """Stores constructor parameters and feature names. Subclasses supply the fitted state."""

    def _get_fitted_state(self) -> State:
        raise NotImplementedError

    def _set_fitted_state(self, state: State) -> None:
        raise NotImplementedError

    def save(self: Any, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to a model file, atomically and readable only by its owner.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace.
        """
        check_is_fitted(self)
        feature_names = getattr(self, "feature_names_in_", None)
        state = {
            "parameters": {
                name: _pack_parameter(name, value)
                for name, value in self.get_params(deep=False).items()
            },
            "n_features_in": getattr(self, "n_features_in_", None),
            "feature_names_in": None if feature_names is None else list(feature_names),
            "fitted": self._get_fitted_state(),
        }
        model_file.save(path, type(self).__name__, state)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the estimator in a model file. It scores and learns exactly as the saved one.

        Parameters
        ----------
        path : str or path-like
            A file that `save` wrote, in this release or an earlier one.

        Raises
        ------
        ModelFileError
            If the file is corrupt, has a newer format or holds an estimator of another class.
        """
        state = model_file.load(path, cls.__name__)
        parameters = {name: _unpack_parameter(value) for name, value in state["parameters"].items()}
        estimator: Any = cls(**parameters)
        if state["n_features_in"] is not None:
            estimator.n_features_in_ = state["n_features_in"]
        if state["feature_names_in"] is not None:
            estimator.feature_names_in_ = np.array(state["feature_names_in"], dtype=object)
        estimator._set_fitted_state(state["fitted"])
        return estimator


def pack_labels(labels: np.ndarray) -> Any:
    """Convert class labels for a model file. An object array would need pickle, so use a list."""
    return labels.tolist() if labels.dtype == object else labels


def unpack_labels(packed: Any) -> np.ndarray:
    return np.array(packed, dtype=object) if isinstance(packed, list) else packed


def _pack_parameter(name: str, value: Any) -> Any:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        # Seeds drawn from it are part of the fitted state.
        return None
    if isinstance(value, dict):
        # JSON would turn keys such as class labels into strings.
        return {"items": list(value.items())}
    if isinstance(value, tuple):
        return {"tuple": value}
    if callable(value):
        raise InputError(f"A model file cannot hold the function given as `{name}`.")
    return value


def _unpack_parameter(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    return dict(packed["items"]) if "items" in packed else tuple(packed["tuple"])
