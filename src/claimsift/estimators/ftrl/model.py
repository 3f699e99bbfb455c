"""The FTRL-FM model over hashed tokens. It does not import scikit-learn."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from claimsift.errors import InputError
from claimsift.estimators.array_layout import as_kernel_array
from claimsift.estimators.ftrl import _kernels
from claimsift.runtime.parallel import run_ranges
from claimsift.serialization.state import State

INTERACTIONS = {
    "none": _kernels.NONE,
    "adjacent": _kernels.ADJACENT,
    "all_pairs": _kernels.ALL_PAIRS,
    "crosses": _kernels.CROSSES,
}
UPDATES = ("ftrl", "plain")

_INITIAL_PAIR_GAIN = 0.5
_PAIRED_COUNT_INDEX = 5  # in the kernel's `layout`
_EMPTY_VECTOR = np.empty(0)
_EMPTY_MATRIX = np.empty((0, 0))
_EMPTY_VALUES = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class FTRLParams:
    """Hyperparameters of `FTRLModel`. `FTRLFMClassifier` documents those not listed here.

    Parameters
    ----------
    paired_count : int or None
        Only this many leading tokens of a record interact. None means all of them.
    intercept_alpha : float
        Learning rate of the intercept.
    """

    interactions: str = "none"
    update: str = "ftrl"
    paired_count: int | None = None
    rank: int = 4
    bits: int = 18
    alpha: float = 0.1
    pair_alpha: float = 0.1
    intercept_alpha: float = 0.1
    gain_alpha: float = 0.0
    beta: float = 0.5
    l1: float = 0.0
    l2: float = 0.0

    def __post_init__(self) -> None:
        constraints = {
            "interactions": (self.interactions in INTERACTIONS, f"one of {list(INTERACTIONS)}"),
            "update": (self.update in UPDATES, f"one of {list(UPDATES)}"),
            "rank": (self.rank in range(1, 65), "a whole number from 1 to 64"),
            "bits": (self.bits in range(4, 29), "a whole number from 4 to 28"),
        }
        for name in ("alpha", "pair_alpha", "intercept_alpha", "beta"):
            constraints[name] = (0 < getattr(self, name) < math.inf, "above 0")
        for name in ("gain_alpha", "l1", "l2"):
            constraints[name] = (0 <= getattr(self, name) < math.inf, "0 or more")
        for name, (is_valid, expected) in constraints.items():
            if not is_valid:
                raise InputError(f"`{name}` must be {expected}, not {getattr(self, name)!r}.")

    def to_state(self) -> State:
        return {
            "interactions": self.interactions,
            "update": self.update,
            "paired_count": self.paired_count,
            "rank": self.rank,
            "bits": self.bits,
            "alpha": self.alpha,
            "pair_alpha": self.pair_alpha,
            "intercept_alpha": self.intercept_alpha,
            "gain_alpha": self.gain_alpha,
            "beta": self.beta,
            "l1": self.l1,
            "l2": self.l2,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            interactions=state["interactions"],
            update=state["update"],
            paired_count=state["paired_count"],
            rank=state["rank"],
            bits=state["bits"],
            alpha=state["alpha"],
            pair_alpha=state["pair_alpha"],
            intercept_alpha=state["intercept_alpha"],
            gain_alpha=state["gain_alpha"],
            beta=state["beta"],
            l1=state["l1"],
            l2=state["l2"],
        )


class FTRLModel:
    """Logistic regression with pairwise interactions, learned one record at a time.

    The methods take these arrays:

    tokens : uint64 array of shape (n_records, n_tokens)
        Feature hashes; 0 means absent. Equal tokens use the same weight, whatever their column.
    values : array of shape (n_records, n_tokens) or None
        Each token's multiplier, which should be of order 1. None means all 1.
    offsets : array of shape (n_records,) or None
        Prior log-odds, added to the model's. None means all 0.
    """

    def __init__(self, params: FTRLParams | None = None) -> None:
        self.params = params = params or FTRLParams()
        self.learned_count = 0
        rank = params.rank if params.interactions in ("adjacent", "all_pairs") else 0
        factor_bits = max(1, params.bits - (rank - 1).bit_length())
        paired_count = 2**31 if params.paired_count is None else params.paired_count
        mode, use_sgd = INTERACTIONS[params.interactions], params.update == "plain"
        self._layout = np.array(
            [params.bits, factor_bits, mode, rank, use_sgd, paired_count], np.int64
        )
        alphas = [params.alpha, params.pair_alpha, params.intercept_alpha, params.gain_alpha]
        self._rates = np.array([*alphas, params.beta, params.l1, params.l2], np.float32)
        self._accumulators = np.zeros((2**params.bits + rank * 2**factor_bits + 1, 2), np.float32)
        # Row 0: a multiplier for each token column and crossed pair. Row 1: its AdaGrad sum.
        self._gains = np.empty((2, 0), np.float32)

    def predict_logits(
        self,
        tokens: np.ndarray,
        values: np.ndarray | None = None,
        offsets: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return each record's log-odds, including its offset. The model does not change."""
        tokens, values, logits = _prepare_inputs(tokens, values, offsets)

        def score_range(start: int, stop: int) -> None:
            self._run_kernel(tokens[start:stop], values[start:stop], logits[start:stop])

        run_ranges(score_range, len(tokens), min_chunk_size=4096)
        return logits

    def add_logits(self, tokens: np.ndarray, offsets: np.ndarray) -> None:
        """Like `predict_logits`, but add to the float64 `offsets` in place, on this thread."""
        self._run_kernel(tokens, _EMPTY_VALUES, offsets)

    def learn_batch(
        self,
        tokens: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        values: np.ndarray | None = None,
        offsets: np.ndarray | None = None,
    ) -> np.ndarray:
        """Learn the records in order, and return each one's log-odds from before it was learned.

        `labels` are in [0, 1] and may be fractional. `weights` are non-negative sample weights;
        None means all 1. A record of weight 0 is scored but not learned.
        """
        tokens, values, logits = _prepare_inputs(tokens, values, offsets)
        labels = np.array(labels, np.float64)
        weights = np.ones(len(tokens)) if weights is None else np.array(weights, np.float64)
        if not labels.shape == weights.shape == logits.shape:
            raise InputError(
                f"`labels` and `weights` must have shape {logits.shape}, "
                f"got {labels.shape} and {weights.shape}."
            )
        # One NaN would corrupt the accumulators permanently.
        is_valid = (labels >= 0) & (labels <= 1) & (weights >= 0) & ~np.isnan(logits)
        if not is_valid.all():
            row = is_valid.argmin()
            raise InputError(
                "`labels` must be in [0, 1], `weights` non-negative and `offsets` not NaN, "
                f"got {labels[row]}, {weights[row]} and {logits[row]} in row {row}."
            )
        if self.params.gain_alpha and not self._gains.size:
            self._gains = self._create_gains(tokens.shape[1])
        self.learned_count = self._run_kernel(tokens, values, logits, labels, weights)
        return logits

    def compute_contributions(
        self, tokens: np.ndarray, values: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each token's additive contribution to the logit, in the shape of `tokens`.

        An interaction term is split equally between its two tokens. The intercept is excluded.
        """
        tokens, values, logits = _prepare_inputs(tokens, values, None)
        contributions = np.zeros(tokens.shape)
        self._run_kernel(tokens, values, logits, contributions=contributions)
        return contributions

    def resize_tokens(self, new_indices: np.ndarray, token_count: int, paired_count: int) -> None:
        """Grow to `token_count` token columns, moving the existing ones to `new_indices`."""
        self.params = replace(self.params, paired_count=paired_count)
        self._layout[_PAIRED_COUNT_INDEX] = paired_count
        if self._gains.size:
            old_gains, self._gains = self._gains, self._create_gains(token_count)
            pair_indices = token_count + np.arange(old_gains.shape[1] - len(new_indices))
            self._gains[:, np.append(new_indices, pair_indices)] = old_gains

    def to_state(self) -> State:
        used_slots = np.flatnonzero(self._accumulators.view(np.uint64)[:, 0] != 0)
        return {
            "params": self.params.to_state(),
            "learned_count": self.learned_count,
            "slots": used_slots.astype(np.uint32),
            "accumulators": self._accumulators[used_slots],
            "gains": self._gains.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls(FTRLParams.from_state(state["params"]))
        model.learned_count = state["learned_count"]
        model._accumulators[state["slots"]] = state["accumulators"]
        model._gains = np.array(state["gains"])
        return model

    def __reduce__(self) -> tuple:
        return self.from_state, (self.to_state(),)

    def _create_gains(self, token_count: int) -> np.ndarray:
        gains = np.zeros((2, self._count_gains(token_count)), np.float32)
        gains[0, :token_count], gains[0, token_count:] = 1, _INITIAL_PAIR_GAIN
        return gains

    def _count_gains(self, token_count: int) -> int:
        if self.params.interactions != "crosses":
            return token_count
        paired_count = min(token_count, int(self._layout[_PAIRED_COUNT_INDEX]))
        return token_count + math.comb(paired_count, 2)

    def _run_kernel(
        self,
        tokens: np.ndarray,
        values: np.ndarray,
        logits: np.ndarray,
        labels: np.ndarray = _EMPTY_VECTOR,
        weights: np.ndarray = _EMPTY_VECTOR,
        contributions: np.ndarray = _EMPTY_MATRIX,
    ) -> int:
        if self._gains.size and self._gains.shape[1] != self._count_gains(tokens.shape[1]):
            raise InputError(
                "With `gain_alpha` above 0, `tokens` must have the same token columns in every "
                f"call, got {tokens.shape[1]} columns."
            )
        model = self._accumulators, self._gains, self._layout, self._rates, self.learned_count
        return _kernels.process_records(
            tokens, values, labels, weights, *model, logits, contributions
        )


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-logits, 700)))


def _prepare_inputs(
    tokens: np.ndarray, values: np.ndarray | None, offsets: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `tokens` and `values` in the kernel's layout, and logits initialized to `offsets`."""
    logits = np.empty(len(tokens))
    logits[:] = 0 if offsets is None else offsets
    if values is not None and values.shape != tokens.shape:
        raise InputError(f"`values` must have shape {tokens.shape}, got {values.shape}.")
    values = _EMPTY_VALUES if values is None else as_kernel_array(values, np.float32)
    return as_kernel_array(tokens, np.uint64), values, logits
