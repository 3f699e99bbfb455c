"""The hyperparameters of a KBLS ensemble, and their validation."""

from dataclasses import dataclass
from numbers import Integral, Real

from claimsift.errors import InputError

_CHOICES = {
    "feature_nodes": ("sampled", "dense"),
    "enhancement": ("whitened", "kernel", "projected"),
    "combine": ("outputs", "probabilities"),
}
_COUNTS = ("n_groups", "group_size", "min_averaged_learners", "max_members")


@dataclass(frozen=True)
class KBLSParams:
    """`KBLSClassifier` and `ProgressiveKBLSClassifier` document the fields not listed here.

    Parameters
    ----------
    min_averaged_learners : int
        The minimum number of base learners that fit the labels before boosting starts. It is
        doubled if columns outnumber rows, and `max_members` caps it.
    """

    n_groups: int = 10
    group_size: int = 200
    feature_nodes: str = "sampled"
    enhancement: str = "whitened"
    sigma: float | None = None
    C: float | None = None
    n_landmarks: int | None = 300
    leave_one_out: bool = True
    min_averaged_learners: int = 6
    max_members: int = 1
    tol: float = 0.01
    combine: str = "outputs"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            self._check_field(name, getattr(self, name) in choices, f"one of {choices}")
        for name in _COUNTS:
            value = getattr(self, name)
            self._check_field(name, isinstance(value, Integral) and int(value) > 0, "1 or more")
        is_count = isinstance(self.n_landmarks, Integral) and int(self.n_landmarks) > 0
        self._check_field("n_landmarks", self.n_landmarks is None or is_count, "1 or more, or None")
        for name in ("sigma", "C"):
            value = getattr(self, name)
            is_positive = isinstance(value, Real) and 0 < float(value) < float("inf")
            self._check_field(name, value is None or is_positive, "a positive number or None")
        self._check_field("tol", isinstance(self.tol, Real) and self.tol >= 0, "0 or more")

    def _check_field(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise InputError(f"`{name}` must be {expected}, not {getattr(self, name)!r}.")
