"""What River requires of an estimator, without importing River, which is optional."""

import copy
import pickle
import sys
from collections.abc import Mapping
from typing import Any, ClassVar, Self

lazy from river.compose import Pipeline


class RiverMixin:
    """Makes a scikit-learn estimator a virtual subclass of `river.base.<_river_base_name>`.

    A virtual subclass inherits nothing, so this has the members that River's tools read.
    """

    _river_base_name: ClassVar[str]
    _supervised: ClassVar[bool] = False

    @property  # type: ignore[misc]
    def __class__(self) -> type[Self]:
        # `isinstance` reads this attribute, so River may be imported after the estimator is built.
        if river_base := getattr(sys.modules.get("river.base"), self._river_base_name, None):
            river_base.register(type(self))
        return type(self)

    def clone(
        self: Any, new_params: Mapping[str, Any] | None = None, include_attributes: bool = False
    ) -> Any:
        """Return a copy with `new_params`, as in River. It is fitted if `include_attributes`."""
        if include_attributes:
            return copy.deepcopy(self).set_params(**new_params or {})
        return type(self)(**copy.deepcopy(self.get_params()) | dict(new_params or {}))

    def __ror__(self, step: Any) -> Any:
        return Pipeline(step, self)

    def _get_params(self: Any) -> dict[str, Any]:
        return self.get_params()

    @property
    def _raw_memory_usage(self) -> int:
        return len(pickle.dumps(self))


class RiverClassifierMixin(RiverMixin):
    """For a binary classifier with `learn_one` and `predict_proba_one`."""

    _river_base_name = "Classifier"
    _supervised = True
    _multiclass = False

    def predict_one(self: Any, x: Mapping[Any, Any]) -> Any:
        """Return the more probable class for the record `x`, as in River; False if not fitted."""
        probabilities = self.predict_proba_one(x)
        return max(probabilities, key=probabilities.get)
