"""A tokenizer and an FTRL model over raw cells, with a second model that corrects for drift."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from claimsift.estimators.ftrl.model import FTRLModel, FTRLParams, sigmoid
from claimsift.estimators.ftrl.tokenizer import Tokenizer
from claimsift.runtime.jit import jit_kernel
from claimsift.serialization.state import State

# Few enough tokens to stay in the CPU cache.
_TOKENS_PER_BLOCK = 2**17
# Each record's weight in the moving average of a numeric column's rank.
_MEAN_UPDATE_RATE = 1 / 32
# The drift model's inputs: the main model's last error, and its errors over about 3 and 20 records.
_ERROR_DECAYS = np.array([0.0, 0.7, 0.95])
_DRIFT_PARAMS = FTRLParams(bits=10, alpha=0.1, intercept_alpha=0.01, beta=2.0)


@dataclass
class DriftCorrectedFTRL:
    """Where `model`'s errors are autocorrelated, `drift_model` learns to shift its logit by them.

    `model` is trained without that shift, so long runs of one label cannot stop it from learning.
    `cells` has the layout that `Tokenizer` documents.
    """

    tokenizer: Tokenizer
    model: FTRLModel
    drift_model: FTRLModel
    error_sums: np.ndarray  # one exponentially decayed sum for each of _ERROR_DECAYS

    @classmethod
    def from_params(cls, tokenizer: Tokenizer, params: FTRLParams) -> Self:
        error_sums = np.zeros(len(_ERROR_DECAYS))
        return cls(tokenizer, FTRLModel(params), FTRLModel(_DRIFT_PARAMS), error_sums)

    def predict_logits(self, cells: np.ndarray) -> np.ndarray:
        """Return log-odds, all shifted by the correction as of the last record learned."""
        row_count = cells.shape[1]
        logits, block_rows = np.empty(row_count), 8 * self._rows_per_block
        for start in range(0, row_count, block_rows):
            stop = min(row_count, start + block_rows)
            tokens, values = self.tokenizer.tokenize_rows(cells, start, stop)
            logits[start:stop] = self.model.predict_logits(tokens, values)
        if not self.drift_model.learned_count:
            return logits
        return self.drift_model.predict_logits(
            _build_drift_tokens(row_count), np.tile(self.error_sums, (row_count, 1)), logits
        )

    def learn_batch(
        self, cells: np.ndarray, labels: np.ndarray, weights: np.ndarray, follow_drift: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each record's logit from before it was learned: uncorrected, and corrected."""
        logits = np.empty(len(labels))
        mean_update_rate = _MEAN_UPDATE_RATE * follow_drift
        for start, stop in self.tokenizer.iter_learning_ranges(cells, self._rows_per_block):
            tokens, values = self.tokenizer.tokenize_rows(cells, start, stop, mean_update_rate)
            rows = slice(start, stop)
            logits[rows] = self.model.learn_batch(tokens, labels[rows], weights[rows], values)
        if not follow_drift:
            return logits, logits
        drift_values = np.empty((len(labels), len(_ERROR_DECAYS)), np.float32)
        _accumulate_errors(labels - sigmoid(logits), weights, self.error_sums, drift_values)
        return logits, self.drift_model.learn_batch(
            _build_drift_tokens(len(labels)), labels, weights, drift_values, logits
        )

    def add_columns(self, names: list[str], paired_count: int) -> None:
        """Append columns, and let at least the first `paired_count` columns interact."""
        new_indices = np.arange(self.tokenizer.token_count)
        new_indices[len(self.tokenizer.salts) :] += len(names)
        self.tokenizer = self.tokenizer.append_columns(names)
        paired_count = max(paired_count, self.model.params.paired_count or 0)
        self.model.resize_tokens(new_indices, self.tokenizer.token_count, paired_count)

    def to_state(self) -> State:
        return {
            "tokenizer": self.tokenizer.to_state(),
            "model": self.model.to_state(),
            "drift_model": self.drift_model.to_state(),
            "error_sums": self.error_sums.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            tokenizer=Tokenizer.from_state(state["tokenizer"]),
            model=FTRLModel.from_state(state["model"]),
            drift_model=FTRLModel.from_state(state["drift_model"]),
            error_sums=np.array(state["error_sums"]),
        )

    def __reduce__(self) -> tuple:
        return self.from_state, (self.to_state(),)

    @property
    def _rows_per_block(self) -> int:
        return max(1, _TOKENS_PER_BLOCK // self.tokenizer.token_count)


def _build_drift_tokens(row_count: int) -> np.ndarray:
    tokens = np.empty((row_count, len(_ERROR_DECAYS)), np.uint64)
    tokens[:] = np.arange(1, len(_ERROR_DECAYS) + 1)
    return tokens


@jit_kernel
def _accumulate_errors(
    errors: np.ndarray, weights: np.ndarray, error_sums: np.ndarray, drift_values: np.ndarray
) -> None:
    """Fill `drift_values` with decayed sums of earlier errors, scaled to one error's variance."""
    for row in range(len(errors)):
        for i in range(len(error_sums)):
            drift_values[row, i] = error_sums[i]
            if weights[row] > 0:
                decay = _ERROR_DECAYS[i]
                error_sums[i] = decay * error_sums[i] + np.sqrt(1 - decay * decay) * errors[row]
