"""The maturity metric, which says when a classifier may flag records alone, and early stopping."""

import math
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from claimsift.errors import InputError
from claimsift.estimators.ftrl.holdout import HoldoutSplit, split_at_random
from claimsift.serialization.state import State

_STEPS_PER_PASS = 20
_MIN_BATCH_SIZE = 100


class MaturityMetric:
    """`e * balanced_accuracy + (1 - e) * exp(-balanced_log_loss)`, on out-of-sample predictions.

    Parameters
    ----------
    e : float, default=0.5
        Weight of the accuracy term, from 0 to 1.
    level : float, default=0.8
        The value from which `is_mature` is True, in (0, 1].
    loss_term : bool, default=True
        False selects the base form, `e * balanced_accuracy`, which requires `e >= level`.
    window : int, default=250
        The metric uses this many of the latest records of each class.
    min_per_class : int, default=20
        The value is 0 until each class has this many records.
    from_screen : bool, default=False
        Whether the labels come from the density screen. If so, `describe_status` reports
        agreement and not accuracy.

    Examples
    --------
    >>> maturity = MaturityMetric()
    >>> maturity.update(np.tile([0.1, 0.9], 50), np.tile([0, 1], 50))
    >>> round(maturity.value, 2), maturity.is_mature
    (0.95, True)
    """

    def __init__(
        self,
        e: float = 0.5,
        level: float = 0.8,
        loss_term: bool = True,
        window: int = 250,
        min_per_class: int = 20,
        from_screen: bool = False,
    ) -> None:
        if not (0 <= e <= 1 and 0 < level <= 1):
            raise InputError(
                "Maturity's rate weight `e` must be from 0 to 1, and its level above 0 up to 1."
            )
        if not loss_term and e < level:
            raise InputError(f"Without the loss term, maturity cannot pass e={e} to reach {level}.")
        if not 1 <= min_per_class <= window:
            raise InputError(
                f"`min_per_class` must be from 1 to `window` ({window}), got {min_per_class}."
            )
        self.e, self.level, self.loss_term = e, level, loss_term
        self.window, self.min_per_class, self.from_screen = window, min_per_class, from_screen
        self.clear_window()

    def update(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        """Add probabilities of class 1 that were predicted before the 0/1 `labels` were learned."""
        for label in (0, 1):
            added = np.asarray(probabilities)[np.asarray(labels) == label]
            if len(added):
                combined = np.concatenate([self._probabilities[label], added])
                self._probabilities[label] = combined[-self.window :]

    def clear_window(self) -> None:
        # The predicted probabilities of class 1, indexed by true class.
        self._probabilities = [np.empty(0), np.empty(0)]

    @property
    def class_counts(self) -> tuple[int, int]:
        """The numbers of normal and of anomalous records in the window."""
        return len(self._probabilities[0]), len(self._probabilities[1])

    @property
    def balanced_accuracy(self) -> float:
        """At a threshold of 0.5; NaN until both classes have a record."""
        normal, anomalous = self._probabilities
        if not min(self.class_counts):
            return math.nan
        return float(np.mean(normal <= 0.5) + np.mean(anomalous > 0.5)) / 2

    @property
    def balanced_log_loss(self) -> float:
        """The mean of the two classes' log losses; NaN until both classes have a record."""
        if not min(self.class_counts):
            return math.nan
        likelihoods = (1 - self._probabilities[0], self._probabilities[1])
        return -sum(float(np.log(np.maximum(p, 1e-7)).mean()) for p in likelihoods) / 2

    @property
    def value(self) -> float:
        if min(self.class_counts) < self.min_per_class:
            return 0.0
        loss_score = (1 - self.e) * math.exp(-self.balanced_log_loss) * self.loss_term
        return self.e * self.balanced_accuracy + loss_score

    @property
    def is_mature(self) -> bool:
        return self.value >= self.level

    def describe_status(self) -> str:
        """Return a sentence for users: mature or not, and the figures behind that."""
        normal_count, anomalous_count = self.class_counts
        records = f"{anomalous_count} anomalous and {normal_count} normal records"
        if min(self.class_counts) < self.min_per_class:
            return f"Not mature: tested on {records}; {self.min_per_class} of each are needed."
        status = "Mature" if self.is_mature else "Not mature"
        metric_name = "agreement with the screen's labels" if self.from_screen else "accuracy"
        # Rounded down, so that a value just below the level is not displayed as the level.
        value = math.floor(self.value * 1000) / 1000
        return (
            f"{status}: {value:.3f} where {self.level:g} is needed, from balanced {metric_name} "
            f"{self.balanced_accuracy:.2f} and log loss {self.balanced_log_loss:.2f} "
            f"on {records} not yet learned."
        )

    def to_state(self) -> State:
        return {
            # The detector hashes this dict's repr to resume training: keep its keys and order.
            "settings": {
                "e": self.e,
                "level": self.level,
                "loss_term": self.loss_term,
                "window": self.window,
                "min_per_class": self.min_per_class,
                "from_screen": self.from_screen,
            },
            "probabilities": list(self._probabilities),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        settings = state["settings"]
        maturity = cls(
            e=settings["e"],
            level=settings["level"],
            loss_term=settings["loss_term"],
            window=settings["window"],
            min_per_class=settings["min_per_class"],
            from_screen=settings["from_screen"],
        )
        maturity._probabilities = list(state["probabilities"])
        return maturity


def train_until_mature(
    labels: np.ndarray,
    learn_rows: Callable[[np.ndarray, np.ndarray], object],
    predict_rows: Callable[[np.ndarray], np.ndarray],
    maturity: MaturityMetric,
    max_passes: int = 5,
    seed: int = 0,
    completed_steps: int = 0,
    split: HoldoutSplit | None = None,
) -> Iterator[int]:
    """Train on shuffled mini-batches until `maturity` reaches its level or the passes end.

    The test rows of `split` are evaluated after each step. The step that reaches the level then
    learns its deferred rows.

    Parameters
    ----------
    labels : array of shape (n_records,)
        0 or 1.
    learn_rows : callable
        Takes row indices and sample weights. The weights balance the classes, as the metric does.
    predict_rows : callable
        Takes row indices, and returns their probabilities of class 1.
    maturity : MaturityMetric
        Updated in place.
    completed_steps : int
        The last value yielded by an interrupted run with the same `labels` and `seed`.
    split : HoldoutSplit, optional
        By default, a random quarter of each class, up to `maturity.window` rows, is held out.

    Yields
    ------
    int
        The number of steps completed. The model may be saved at this point.
    """
    rng = np.random.default_rng(seed)
    training_rows, test_rows, deferred_rows = split or split_at_random(labels, maturity.window, rng)
    class_weights = _compute_class_weights(labels[training_rows])
    batch_size = max(_MIN_BATCH_SIZE, math.ceil(len(training_rows) / _STEPS_PER_PASS))
    step = 0
    for _ in range(max_passes):
        shuffled_rows = rng.permutation(training_rows)
        for start in range(0, len(shuffled_rows), batch_size):
            step += 1
            if step <= completed_steps:
                continue
            if step > 1 and maturity.is_mature:
                return
            rows = shuffled_rows[start : start + batch_size]
            learn_rows(rows, class_weights[labels[rows].astype(int)])
            maturity.clear_window()
            maturity.update(predict_rows(test_rows), labels[test_rows])
            if maturity.is_mature and len(deferred_rows):
                rows = rng.permutation(deferred_rows)
                learn_rows(rows, _compute_class_weights(labels[rows])[labels[rows].astype(int)])
            yield step


def _compute_class_weights(labels: np.ndarray) -> np.ndarray:
    """Return the weights of classes 0 and 1 that make their totals equal."""
    return len(labels) / (2 * np.bincount(labels.astype(int), minlength=2).clip(1))
