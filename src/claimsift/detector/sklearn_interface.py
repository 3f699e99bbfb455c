"""scikit-learn's protocol for parameters and tags, without the time that importing it takes."""

import inspect
from typing import Any, Self

lazy from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

from claimsift.errors import InputError


class EstimatorMixin:
    """For an outlier detector that has an attribute for each parameter of its constructor."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters. None is an estimator, so `deep` has no effect."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Set the constructor's parameters, or none if one is invalid, and return self."""
        current = self.get_params()
        if unknown := params.keys() - current.keys():
            raise InputError(f"The parameters are {list(current)}, got {min(unknown)!r}.")
        type(self)(**current | params)  # The constructor validates them.
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        parameters = inspect.signature(type(self)).parameters
        arguments = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if value != parameters[name].default
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __sklearn_tags__(self) -> Tags:
        return Tags(
            estimator_type="outlier_detector",
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=[]),
            input_tags=InputTags(allow_nan=True, categorical=True, string=True, dict=True),
        )
