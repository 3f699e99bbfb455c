"""Kernels that count codes and pairs of codes, and compute how rare a record's are."""

import numpy as np

from claimsift.runtime.hash_table import HashIndex, compute_joint_keys, lookup_rows
from claimsift.runtime.jit import jit_inline, jit_kernel

# Columns of a signal's explanation data: the key columns of its one or two codes, then the number
# of other records with the first code, with the second, with both, and in total.
FIRST_COLUMN, SECOND_COLUMN = range(2)
FIRST_COUNT, SECOND_COUNT, JOINT_COUNT, TOTAL_COUNT, DATA_WIDTH = range(2, 7)
# Columns of `pair_specs`: each group's range of key columns, and the first of their joint keys.
FIRST_START, FIRST_STOP, SECOND_START, SECOND_STOP, JOINT_START = range(5)
AGE_BAND_YEARS = 10


@jit_kernel
def compute_keys(
    codes: np.ndarray,
    features: np.ndarray,
    age_index: int,
    previous_columns: np.ndarray,
    key_specs: np.ndarray,
) -> np.ndarray:
    """Return the joint keys of `codes`, with the age band as a last column if `age_index` >= 0.

    `previous_columns` links each column to the one before it in its group, or to -1. A code that
    recurs within a group is dropped, so that counts are of records.
    """
    extended_codes = np.empty((len(codes), codes.shape[1] + 1), np.uint64)
    for row in range(len(codes)):
        for column in range(codes.shape[1]):
            code, previous = codes[row, column], previous_columns[column]
            while code != 0 and previous >= 0 and codes[row, previous] != code:
                previous = previous_columns[previous]
            extended_codes[row, column] = code if previous < 0 else np.uint64(0)
        years = features[row, age_index] if age_index >= 0 else np.nan
        extended_codes[row, -1] = min(years, 200) // AGE_BAND_YEARS + 1 if years >= 0 else 0
    return compute_joint_keys(extended_codes, key_specs)


@jit_inline
def add_counts(counts: np.ndarray, slots: np.ndarray, start: int, stop: int) -> None:
    for row in range(start, stop):
        for column in range(slots.shape[1]):
            if slots[row, column] >= 0:
                counts[slots[row, column], 0] += 1


@jit_kernel
def compute_frequency_signals(
    hash_index: HashIndex,
    counts: np.ndarray,
    codes: np.ndarray,
    features: np.ndarray,
    age_index: int,
    previous_columns: np.ndarray,
    key_specs: np.ndarray,
    group_ranges: np.ndarray,
    pair_specs: np.ndarray,
    total_count: float,
    self_count: float,
    learn: bool,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Fill a statistic for each code group's rarest code, then one for each pair of groups.

    `self_count` is subtracted from every count: 1 if `counts` includes these records, else 0.
    """
    keys = compute_keys(codes, features, age_index, previous_columns, key_specs)
    slots = lookup_rows(hash_index, keys, learn)
    key_counts = np.empty(slots.shape[1])
    for row in range(len(slots)):
        for column in range(slots.shape[1]):
            slot = slots[row, column]
            count = counts[slot, 0] - self_count if slot >= 0 else 0.0
            key_counts[column] = count if keys[row, column] != 0 else np.inf
        other_count = total_count - self_count

        for signal in range(len(group_ranges)):
            rarest = group_ranges[signal, 0]
            for column in range(rarest + 1, group_ranges[signal, 1]):
                if key_counts[column] < key_counts[rarest]:
                    rarest = column
            statistics[row, signal] = np.nan
            if key_counts[rarest] < 0.2 * other_count:
                # Rounded to quarters, so that records with one code stay tied as counts change.
                log_rarity = np.log(np.float32(other_count / (key_counts[rarest] + 0.5)))
                statistics[row, signal] = np.rint(4 * log_rarity) / 4
                explanation_data[row, signal, FIRST_COLUMN] = rarest
                explanation_data[row, signal, FIRST_COUNT] = key_counts[rarest]
                explanation_data[row, signal, TOTAL_COUNT] = other_count

        for pair in range(len(pair_specs)):
            signal, spec = len(group_ranges) + pair, pair_specs[pair]
            column, max_ratio = spec[JOINT_START], 1.0
            # Each code of the first group needs one compatible code in the second, so the statistic
            # is the maximum over the first of the minimum ratio of expected to observed count.
            for first in range(spec[FIRST_START], spec[FIRST_STOP]):
                min_ratio, best_second, joint_count = np.inf, 0, 0.0
                for second in range(spec[SECOND_START], spec[SECOND_STOP]):
                    if keys[row, column] != 0:
                        expected = key_counts[first] * key_counts[second] / max(other_count, 1.0)
                        ratio = (expected + 1) / (key_counts[column] + 1)
                        if ratio < min_ratio:
                            min_ratio, best_second, joint_count = ratio, second, key_counts[column]
                    column += 1
                if max_ratio < min_ratio < np.inf:
                    max_ratio = min_ratio
                    explanation_data[row, signal, FIRST_COLUMN] = first
                    explanation_data[row, signal, SECOND_COLUMN] = best_second
                    explanation_data[row, signal, FIRST_COUNT] = key_counts[first]
                    explanation_data[row, signal, SECOND_COUNT] = key_counts[best_second]
                    explanation_data[row, signal, JOINT_COUNT] = joint_count
                    explanation_data[row, signal, TOTAL_COUNT] = other_count
            statistics[row, signal] = np.log(np.float32(max_ratio)) if max_ratio > 2 else np.nan

        if learn:
            add_counts(counts, slots, row, row + 1)
            total_count += 1
