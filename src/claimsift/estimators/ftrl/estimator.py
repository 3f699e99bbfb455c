"""The FTRL-FM model as a scikit-learn and River classifier."""

import os
import zlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from claimsift.errors import InputError
from claimsift.estimators.ftrl.base_estimator import BaseFTRLFM
from claimsift.estimators.ftrl.epoch_schedule import build_epoch_schedule
from claimsift.estimators.ftrl.holdout import split_by_entity_and_time
from claimsift.estimators.ftrl.holdout_arguments import encode_groups, encode_times
from claimsift.estimators.ftrl.label_validation import (
    encode_targets,
    find_binary_classes,
    validate_labels,
    validate_weights,
)
from claimsift.estimators.ftrl.maturity import train_until_mature
from claimsift.estimators.ftrl.model import sigmoid
from claimsift.estimators.input_validation import (
    ColumnarInput,
)


class FTRLFMClassifier(BaseFTRLFM):
    """A binary classifier that learns one record at a time, from raw numbers, codes and dates.

    It suits long streams and high-cardinality codes. On a few hundred numeric records, a batch
    method is more accurate. `docs/methods/learner.md` has the formulas.

    Parameters
    ----------
    interactions : {"auto", "crosses", "all_pairs", "adjacent", "none"}, default="auto"
        "crosses" has a weight for each pair of values. "all_pairs" and "adjacent" use products of
        `rank` factors. "auto" is "crosses" up to 64 columns and "none" beyond.
    update : {"ftrl", "plain"}, default="ftrl"
        FTRL-Proximal, or stochastic gradient descent with a decaying rate.
    rank : int, default=4
        Factors for each value, from 1 to 64.
    bits : int, default=21
        The hash table has `2**bits` weights. From 4 to 28.
    alpha, pair_alpha : float or None, default=None
        Learning rates of single values and of pairs. None derives them from the column count.
    gain_alpha : float, default=0.5
        Learning rate of each column's and each crossed pair's multiplier; 0 disables them.
    beta, l1, l2 : float, default=0.15, 0.001, 0.0
        FTRL's learning-rate smoothing, and its L1 and L2 penalties.
    n_bins : int, default=8
        Quantile bins for a numeric column, up to 1024; 0 hashes each exact value.
    categorical : sequence of str or int, default=None
        Names or indices of numeric columns to read as codes.
    follow_drift : bool, default=True
        Whether `partial_fit` may treat the order of the records as informative.
    maturity_e, maturity_level, maturity_loss : float, float, bool, default=0.5, 0.8, True
        `e`, `level` and `loss_term` of `MaturityMetric`.
    random_state : int, RandomState or None, default=0
        Seeds the shuffles and the sample from which quantiles are taken.

    Attributes
    ----------
    classes_ : array of shape (2,)
        The sorted labels. The second is the positive class.
    maturity_, mature_, maturity_reason_ : float, bool, str
        The maturity metric, whether it reaches `maturity_level`, and a sentence that explains it.

    Examples
    --------
    >>> import polars as pl
    >>> claims = pl.DataFrame({"provider": ["A", "B"] * 100, "paid": range(200)})
    >>> model = FTRLFMClassifier().partial_fit(claims, claims["provider"] == "B")
    >>> model.predict_proba_one({"provider": "B", "paid": 80})[True] > 0.5, model.mature_
    (True, True)
    """

    @classmethod
    def as_described(cls, **parameters: Any) -> Self:
        """Return the published variant, with any constructor `parameters` overridden.

        Exact values are hashed, adjacent columns interact at rank 1, and there are no gains and no
        drift correction.
        """
        published_defaults: dict[str, Any] = {
            "interactions": "adjacent",
            "rank": 1,
            "n_bins": 0,
            "gain_alpha": 0.0,
            "follow_drift": False,
        }
        return cls(**(published_defaults | parameters))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Reset the model and learn the records once, shuffled: their order has no effect.

        Parameters
        ----------
        X : Polars, pandas or Arrow table, list of dicts, or array of shape (n_samples, n_features)
            Raw values, which may be missing. Later calls match named columns by name.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Finite and non-negative. None means all 1.
        """
        table = ColumnarInput.from_table(X, self)
        labels = validate_labels(y, len(table))
        weights = validate_weights(sample_weight, len(table))
        classes = find_binary_classes(labels)
        if not weights.any():
            raise InputError("Every sample weight is zero.")
        self._reset_model(table, classes)
        cells, targets = self._encode_for_learning(table), encode_targets(labels, classes)
        tokenizer = self._learner.tokenizer
        rows, weights, is_first_visit = build_epoch_schedule(
            cells, tokenizer.salts, targets, weights, tokenizer.seed
        )
        logits, _ = self._learner.learn_batch(cells.take(rows, axis=1), targets[rows], weights)
        self._maturity.update(sigmoid(logits[is_first_visit]), targets[rows[is_first_visit]])
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn the records in order. Any split of a stream into calls produces the same model.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        classes : array-like of shape (2,), default=None
            Required only if the first call has one class and the labels are not 0 and 1.
        """
        self.progressive_proba(X, y, classes, sample_weight)
        return self

    def progressive_proba(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> np.ndarray:
        """Predict each record, then learn it. The parameters are those of `partial_fit`.

        Returns
        -------
        array of shape (n_samples,)
            Each record's probability of `classes_[1]` from before it was learned.
        """
        return self._learn_table(ColumnarInput.from_table(X, self), y, classes, sample_weight)

    def fit_until_mature(
        self,
        X: Any,
        y: Any,
        path: str | os.PathLike[str] | None = None,
        max_passes: int = 5,
        *,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Train with balanced class weights until `mature_` is True or the passes end.

        Parameters
        ----------
        X, y
            As in `fit`. By default, a random quarter of each class, up to 250 records, is held out.
        path : str or path-like, default=None
            Where to save the model after each step. A model loaded from it resumes training if
            it receives the same records; any other model is reset.
        max_passes : int, default=5
            The maximum number of epochs.
        groups, times : array-like of shape (n_samples,), default=None
            Each record's provider or the like, and its date or number. With either, maturity is
            measured on the later records of held-out groups, which are learned once it is reached.
        """
        table = ColumnarInput.from_table(X, self)
        labels = validate_labels(y, len(table))
        classes = find_binary_classes(labels)
        targets = encode_targets(labels, classes)
        cells = self._infer_schema(table).encode_columns(table.columns)
        digest = zlib.crc32(cells.data, zlib.crc32(targets.data))
        holdout_keys = None
        if groups is not None or times is not None:
            holdout_keys = encode_groups(groups, len(table)), encode_times(times, len(table))
            digest = zlib.crc32(b"".join(keys.tobytes() for keys in holdout_keys), digest)
        if not self.__sklearn_is_fitted__() or self._checkpoint.get("digest") != digest:
            self._reset_model(table, classes)
        learner, maturity = self._learner, self._maturity
        rng = np.random.default_rng(learner.tokenizer.seed)
        split = holdout_keys and split_by_entity_and_time(
            targets, *holdout_keys, maturity.min_per_class, maturity.window, rng
        )
        for completed_steps in train_until_mature(
            targets,
            lambda rows, weights: learner.learn_batch(cells.take(rows, 1), targets[rows], weights),
            lambda rows: sigmoid(learner.predict_logits(cells.take(rows, 1))),
            maturity,
            max_passes,
            learner.tokenizer.seed,
            self._checkpoint.get("steps", 0),
            split,
        ):
            self._checkpoint = {"digest": digest, "steps": completed_steps}
            if path is not None:
                self.save(path)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of `classes_[1]`, of shape (n_samples,). `X` is as in `fit`."""
        check_is_fitted(self)
        return self._predict_logits(ColumnarInput.from_table(X, self))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities of `classes_`, of shape (n_samples, 2)."""
        logits = self.decision_function(X)
        return np.column_stack([sigmoid(-logits), sigmoid(logits)])

    def predict(self, X: Any) -> np.ndarray:
        """Return each record's more probable class, of shape (n_samples,)."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Learn the record `x` with label `y` and sample weight `w`, as in River.

        A key that `x` lacks is a missing value, and a new key adds a column.
        """
        if not self.__sklearn_is_fitted__():
            self._learn_table(ColumnarInput.from_table([x]), [y], None, w)
            return
        existing_names = set(self._schema.column_labels)
        if new_names := [str(key) for key in x if str(key) not in existing_names]:
            self._add_columns(new_names)
        self._learn_table(self._record_to_table(x), [y], None, w)

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        """Return each class's probability for the record `x`, as in River; 0.5 if not fitted."""
        if not self.__sklearn_is_fitted__():
            return {False: 0.5, True: 0.5}
        probability = float(sigmoid(self._predict_logits(self._record_to_table(x)))[0])
        return dict(zip(self.classes_.tolist(), (1 - probability, probability), strict=True))
