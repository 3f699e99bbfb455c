"""Converts table cells to hashed tokens, binning each number by its rank among earlier records.

A code produces one token. A number produces four: a coarse bin of its rank, a fine bin, the rank
as a value, and the rank minus its moving average. Ranks come from a reservoir sample of earlier
records, whose quantiles are refreshed at fixed stream positions, so chunking cannot change them.
In a column whose values repeat, the exact value replaces one of the two bins.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from claimsift.parsing.code_hashing import hash_values
from claimsift.runtime.hashing import combine_hashes, hash_to_uniform, mix_bits
from claimsift.runtime.jit import jit_kernel
from claimsift.serialization.state import State

_SAMPLE_SIZE = 512
_KNOT_COUNT = 64
_MAX_REFRESH_INTERVAL = 2**14
_RANK_SCALE = 6.0
_FINE_BINS_PER_BIN = 4

# Column kinds. DISCRETE is a quantity with few distinct values; INTEGER_CODE is a categorical
# value that is written as an integer.
_CODE, _CONTINUOUS, _DISCRETE, _INTEGER_CODE = range(4)


@dataclass
class Tokenizer:
    """`cells` is a uint64 array of shape (n_columns, n_records): code hashes or float64 bits."""

    salts: np.ndarray
    kinds: np.ndarray
    token_offsets: np.ndarray  # the index of each column's extra tokens, then the token count
    n_bins: int
    seed: int
    sample: np.ndarray
    knots: np.ndarray  # (n_columns, 2, _KNOT_COUNT): the quantiles, and the midrank of each
    mean_ranks: np.ndarray  # each column's exponential moving average
    seen_count: int = 0

    @classmethod
    def from_columns(cls, names: list[str], is_code: np.ndarray, n_bins: int, seed: int) -> Self:
        column_count = len(names)
        return cls(
            # Hex-encoded, so that names that differ only in case or mean "missing" stay distinct.
            salts=hash_values([f"x{name.encode().hex()}" for name in names]),
            kinds=np.where(is_code, _CODE, _CONTINUOUS),
            token_offsets=column_count + 3 * np.append(0, np.cumsum(~is_code)),
            n_bins=n_bins,
            seed=seed,
            sample=np.full((column_count, _SAMPLE_SIZE), np.nan),
            knots=np.full((column_count, 2, _KNOT_COUNT), np.nan),
            mean_ranks=np.full(column_count, 0.5),
        )

    @property
    def token_count(self) -> int:
        return int(self.token_offsets[-1])

    def append_columns(self, names: list[str]) -> Self:
        """Return a tokenizer with these numeric columns appended, empty so far."""
        added = self.from_columns(names, np.zeros(len(names), bool), self.n_bins, self.seed)
        return replace(
            self,
            salts=np.concatenate([self.salts, added.salts]),
            kinds=np.concatenate([self.kinds, added.kinds]),
            token_offsets=np.append(
                self.token_offsets[:-1] + len(names), added.token_offsets + self.token_count
            ),
            sample=np.concatenate([self.sample, added.sample]),
            knots=np.concatenate([self.knots, added.knots]),
            mean_ranks=np.concatenate([self.mean_ranks, added.mean_ranks]),
        )

    def mark_code_columns(self, is_code: np.ndarray) -> None:
        """Read these columns as codes. A numeric column may change only while it has been empty."""
        self.kinds[is_code] = _CODE

    def tokenize_rows(
        self, cells: np.ndarray, start: int, stop: int, mean_update_rate: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the tokens and values of rows `start:stop`; token `i` is column `i`'s first.

        `mean_update_rate` is each record's weight in `mean_ranks`; 0 leaves them unchanged.
        """
        tokens = np.zeros((stop - start, self.token_count), np.uint64)
        values = np.ones(tokens.shape, np.float32)
        state = self.salts, self.kinds, self.token_offsets, self.knots, self.n_bins, self.mean_ranks
        _fill_tokens(cells, cells.view(np.float64), start, *state, mean_update_rate, tokens, values)
        return tokens, values

    def iter_learning_ranges(self, cells: np.ndarray, max_rows: int) -> Iterator[tuple[int, int]]:
        """Yield row ranges to tokenize. Each enters the sample when the caller resumes."""
        start, row_count = 0, cells.shape[1]
        while start < row_count:
            interval = min(1 << self.seen_count.bit_length(), _MAX_REFRESH_INTERVAL)
            stop = min(row_count, start + max_rows, start + interval - self.seen_count % interval)
            yield start, stop
            numeric_values = cells.view(np.float64)
            _update_reservoir(
                numeric_values, start, stop, self.kinds, self.sample, self.seen_count, self.seed
            )
            self.seen_count += stop - start
            if self.seen_count % interval == 0:
                sorted_sample = np.sort(self.sample[:, : self.seen_count], axis=1)
                _refresh_knots_and_kinds(sorted_sample, self.kinds, self.knots)
            start = stop

    def to_state(self) -> State:
        return {
            "salts": self.salts.copy(),
            "kinds": self.kinds.copy(),
            "token_offsets": self.token_offsets.copy(),
            "n_bins": self.n_bins,
            "seed": self.seed,
            "sample": self.sample.copy(),
            "knots": self.knots.copy(),
            "mean_ranks": self.mean_ranks.copy(),
            "seen_count": self.seen_count,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            salts=state["salts"].copy(),
            kinds=state["kinds"].copy(),
            token_offsets=state["token_offsets"].copy(),
            n_bins=state["n_bins"],
            seed=state["seed"],
            sample=state["sample"].copy(),
            knots=state["knots"].copy(),
            mean_ranks=state["mean_ranks"].copy(),
            seen_count=state["seen_count"],
        )


@jit_kernel
def _fill_tokens(
    cells: np.ndarray,
    numeric_values: np.ndarray,
    start: int,
    salts: np.ndarray,
    kinds: np.ndarray,
    token_offsets: np.ndarray,
    knots: np.ndarray,
    n_bins: int,
    mean_ranks: np.ndarray,
    mean_update_rate: float,
    tokens: np.ndarray,
    values: np.ndarray,
) -> None:
    for column in range(len(kinds)):
        salt, kind, offset = salts[column], kinds[column], token_offsets[column]
        if kind == _CODE:
            for row in range(len(tokens)):
                tokens[row, column] = salt ^ cells[column, start + row]
            continue
        coarse_salt = combine_hashes(salt, np.uint64(1))
        fine_salt = combine_hashes(salt, np.uint64(2))
        rank_token = combine_hashes(salt, np.uint64(3))
        trend_token = combine_hashes(salt, np.uint64(4))
        for row in range(len(tokens)):
            x = numeric_values[column, start + row]
            if x != x:
                tokens[row, column] = salt
                continue
            # Branchless binary search for the last knot that is at most x.
            knot, step = 0, _KNOT_COUNT // 2
            while step:
                knot += step * (knots[column, 0, np.uint64(knot + step)] <= x)
                step >>= 1
            lower = knots[column, 0, knot]
            if x == lower:
                rank = knots[column, 1, knot]
            elif x < lower:
                rank = 0.0
            elif x > lower and knot == _KNOT_COUNT - 1:
                rank = 1.0
            else:
                fraction = (x - lower) / (knots[column, 0, knot + 1] - lower)
                rank = (knot + fraction) / (_KNOT_COUNT - 1) if fraction == fraction else 0.5
            fine_bin = min(int(rank * n_bins * _FINE_BINS_PER_BIN), n_bins * _FINE_BINS_PER_BIN - 1)
            coarse_token = coarse_salt + np.uint64(fine_bin // _FINE_BINS_PER_BIN)
            fine_token = fine_salt + np.uint64(fine_bin)
            exact_token = mix_bits(salt + np.uint64(1)) ^ cells[column, start + row]
            tokens[row, column] = exact_token if kind == _INTEGER_CODE else coarse_token
            tokens[row, offset] = exact_token if kind == _DISCRETE else fine_token
            tokens[row, offset + 1] = rank_token
            values[row, offset + 1] = _RANK_SCALE * (rank - 0.5)
            tokens[row, offset + 2] = trend_token
            values[row, offset + 2] = _RANK_SCALE * (rank - mean_ranks[column])
            if mean_update_rate:
                mean_ranks[column] += mean_update_rate * (rank - mean_ranks[column])


@jit_kernel
def _update_reservoir(
    numeric_values: np.ndarray,
    start: int,
    stop: int,
    kinds: np.ndarray,
    sample: np.ndarray,
    seen_count: int,
    seed: int,
) -> None:
    for row in range(start, stop):
        slot = seen_count + row - start
        if slot >= _SAMPLE_SIZE:
            slot = int(hash_to_uniform(np.uint64(seed), np.uint64(slot)) * (slot + 1))
        if slot < _SAMPLE_SIZE:
            for column in range(len(kinds)):
                is_code = kinds[column] == _CODE
                sample[column, slot] = np.nan if is_code else numeric_values[column, row]


@jit_kernel
def _refresh_knots_and_kinds(
    sorted_sample: np.ndarray, kinds: np.ndarray, knots: np.ndarray
) -> None:
    for column in range(len(kinds)):
        values = sorted_sample[column]
        # NaN sorts last.
        value_count = len(values)
        while value_count and values[value_count - 1] != values[value_count - 1]:
            value_count -= 1
        if kinds[column] == _CODE or not value_count:
            continue
        first_tied = 0
        for knot in range(_KNOT_COUNT):
            index = (knot * (value_count - 1) + _KNOT_COUNT // 2) // (_KNOT_COUNT - 1)
            knots[column, 0, knot] = values[index]
            if knots[column, 0, knot] != knots[column, 0, first_tied]:
                first_tied = knot
            for tied in range(first_tied, knot + 1):
                knots[column, 1, tied] = (first_tied + knot) / (2 * (_KNOT_COUNT - 1))
        kinds[column] = _infer_numeric_kind(values[:value_count])


@jit_kernel
def _infer_numeric_kind(values: np.ndarray) -> int:
    """Classify a column from its sorted sample, which holds no NaN.

    A quantity has about as many pairs of equal values as pairs that differ by 1; a code has many
    more. The most frequent value is excluded, because it may only mean "none".
    """
    equal_pairs = adjacent_pairs = distinct_count = 0
    run_length = previous_run_length = max_run_length = 0
    all_integers = True
    for i in range(len(values)):
        run_length += 1
        all_integers &= values[i] == np.floor(values[i])
        if i + 1 == len(values) or values[i + 1] != values[i]:
            equal_pairs += run_length * (run_length - 1)
            adjacent_pairs += run_length * previous_run_length
            max_run_length = max(max_run_length, run_length)
            distinct_count += 1
            next_is_adjacent = i + 1 < len(values) and values[i + 1] == values[i] + 1
            previous_run_length = run_length if next_is_adjacent else 0
            run_length = 0
    equal_pairs -= max_run_length * (max_run_length - 1)
    if all_integers and equal_pairs > 3 * adjacent_pairs + len(values) // 16:
        return _INTEGER_CODE
    return _DISCRETE if 4 * distinct_count <= len(values) else _CONTINUOUS
