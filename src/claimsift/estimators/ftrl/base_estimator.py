"""The base class of the FTRL-FM classifier: its parameters, input schema and state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state

from claimsift.errors import InputError
from claimsift.estimators.ftrl.default_params import MAX_AUTO_CROSSED_COLUMNS, resolve_params
from claimsift.estimators.ftrl.drift_correction import DriftCorrectedFTRL
from claimsift.estimators.ftrl.label_validation import (
    encode_targets,
    resolve_stream_classes,
    validate_labels,
    validate_weights,
)
from claimsift.estimators.ftrl.maturity import MaturityMetric
from claimsift.estimators.ftrl.model import sigmoid
from claimsift.estimators.ftrl.tokenizer import Tokenizer
from claimsift.estimators.input_validation import (
    CODE,
    EMPTY,
    ColumnarInput,
    InputSchema,
    set_feature_attributes,
)
from claimsift.estimators.persistence import PersistenceMixin, pack_labels, unpack_labels
from claimsift.estimators.river_interface import RiverClassifierMixin
from claimsift.serialization.state import State


class BaseFTRLFM(PersistenceMixin, RiverClassifierMixin, ClassifierMixin, BaseEstimator):
    """The base of `FTRLFMClassifier`, which documents the parameters and adds the methods."""

    # From `fit_until_mature`: the "digest" of its records, and the "steps" that it completed.
    _checkpoint: dict[str, int]

    def __init__(
        self,
        *,
        interactions: str = "auto",
        update: str = "ftrl",
        rank: int = 4,
        bits: int = 21,
        alpha: float | None = None,
        pair_alpha: float | None = None,
        gain_alpha: float = 0.5,
        beta: float = 0.15,
        l1: float = 0.001,
        l2: float = 0.0,
        n_bins: int = 8,
        categorical: Sequence[str | int] | None = None,
        follow_drift: bool = True,
        maturity_e: float = 0.5,
        maturity_level: float = 0.8,
        maturity_loss: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.interactions = interactions
        self.update = update
        self.rank = rank
        self.bits = bits
        self.alpha = alpha
        self.pair_alpha = pair_alpha
        self.gain_alpha = gain_alpha
        self.beta = beta
        self.l1 = l1
        self.l2 = l2
        self.n_bins = n_bins
        self.categorical = categorical
        self.follow_drift = follow_drift
        self.maturity_e = maturity_e
        self.maturity_level = maturity_level
        self.maturity_loss = maturity_loss
        self.random_state = random_state

    @property
    def maturity_(self) -> float:
        return self._maturity.value

    @property
    def mature_(self) -> bool:
        return self._maturity.is_mature

    @property
    def maturity_reason_(self) -> str:
        return self._maturity.describe_status()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learner")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _learn_table(
        self, table: ColumnarInput, y: Any, classes: Any, sample_weight: Any
    ) -> np.ndarray:
        labels = validate_labels(y, len(table))
        weights = validate_weights(sample_weight, len(table))
        is_fitted = self.__sklearn_is_fitted__()
        classes = resolve_stream_classes(labels, classes, self.classes_ if is_fitted else None)
        targets = encode_targets(labels, classes)
        if not is_fitted:
            self._reset_model(table, classes)
        cells = self._encode_for_learning(table)
        logits, corrected = self._learner.learn_batch(cells, targets, weights, self.follow_drift)
        # Uncorrected: on a file sorted by label, the correction would pass by copying the last one.
        self._maturity.update(sigmoid(logits[weights > 0]), targets[weights > 0])
        return sigmoid(corrected)

    def _predict_logits(self, table: ColumnarInput) -> np.ndarray:
        columns = self._schema.align_columns(table, type(self).__name__)
        return self._learner.predict_logits(self._schema.encode_columns(columns))

    def _record_to_table(self, x: Mapping[Any, Any]) -> ColumnarInput:
        record, names = {str(key): value for key, value in x.items()}, self._schema.column_labels
        return ColumnarInput(names, [[record.get(name)] for name in names])

    def _add_columns(self, names: list[str]) -> None:
        default_kind = EMPTY if self.n_bins else CODE
        kinds = [CODE if name in (self.categorical or ()) else default_kind for name in names]
        schema = InputSchema(self._schema.column_labels + names, self._schema.kinds + kinds)
        self._learner.add_columns(names, min(len(schema.kinds), MAX_AUTO_CROSSED_COLUMNS))
        self._set_schema(schema)

    def _set_schema(self, schema: InputSchema) -> None:
        self._schema = schema
        self._learner.tokenizer.mark_code_columns(np.array(schema.kinds) == CODE)
        set_feature_attributes(self, schema)

    def _encode_for_learning(self, table: ColumnarInput) -> np.ndarray:
        """Encode `table`, fixing the kind of each column that receives its first values."""
        columns = self._schema.align_columns(table, type(self).__name__)
        if EMPTY not in self._schema.kinds:
            return self._schema.encode_columns(columns)
        schema = self._schema.resolve_empty_columns(columns)
        cells = schema.encode_columns(columns)
        self._set_schema(schema)
        return cells

    def _infer_schema(self, table: ColumnarInput) -> InputSchema:
        if self.n_bins not in range(1025):
            raise InputError(f"`n_bins` must be a whole number up to 1024, not {self.n_bins!r}.")
        categorical = self.categorical if self.n_bins else range(len(table.columns))
        return InputSchema.from_input(table, categorical)

    def _reset_model(self, table: ColumnarInput, classes: np.ndarray) -> None:
        schema = self._infer_schema(table)
        params = resolve_params(self, len(schema.kinds))
        self._maturity = MaturityMetric(self.maturity_e, self.maturity_level, self.maturity_loss)
        seed = int(check_random_state(self.random_state).randint(2**31))
        is_code = np.array(schema.kinds) == CODE
        tokenizer = Tokenizer.from_columns(schema.column_labels, is_code, int(self.n_bins), seed)
        self._learner = DriftCorrectedFTRL.from_params(tokenizer, params)
        self.classes_ = classes
        self._checkpoint = {}
        self._set_schema(schema)

    def _get_fitted_state(self) -> State:
        return {
            "classes": pack_labels(self.classes_),
            "columns": {"names": self._schema.names, "kinds": self._schema.kinds},
            "learner": self._learner.to_state(),
            "maturity": self._maturity.to_state(),
            "checkpoint": self._checkpoint,
        }

    def _set_fitted_state(self, state: State) -> None:
        self.classes_ = unpack_labels(state["classes"])
        self._schema = InputSchema(state["columns"]["names"], state["columns"]["kinds"])
        self._learner = DriftCorrectedFTRL.from_state(state["learner"])
        self._maturity = MaturityMetric.from_state(state["maturity"])
        self._checkpoint = state["checkpoint"]
