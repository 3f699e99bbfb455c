"""Kernel that counts each provider's codes in sliding windows, and compares it with its peers.

A window is the current block of lines and the block before it, so every count is exact.
"""

import numpy as np

from claimsift.runtime.hash_table import HashIndex, find_row
from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.jit import jit_inline, jit_no_alloc

PROVIDER_BLOCK_LINES, GROUP_BLOCK_LINES = 100, 5000
_MIN_LINES, _MIN_PEER_LINES = 10, 50
# The standard deviation of the log odds of a code among honest providers of one group.
_BETWEEN_PROVIDER_STD = 0.4
_MIN_Z_SCORE = 2.0
# A row has its all-time count, then a window over the provider's lines and one over the group's.
_TOTAL, _PROVIDER_WINDOW, _GROUP_WINDOW, TABLE_WIDTH = 0, 1, 4, 7
# Offsets within a window: the index of its latest block, and the counts of that and the one before.
_BLOCK, _CURRENT, _PREVIOUS = range(3)
# Columns of a signal's explanation data.
COLUMN, COUNT, LINE_COUNT, PEER_COUNT, PEER_LINE_COUNT, DATA_WIDTH = range(6)


@jit_no_alloc
def compute_share_signals(
    hash_index: HashIndex,
    table: np.ndarray,
    codes: np.ndarray,
    provider_column: int,
    group_column: int,
    code_columns: np.ndarray,
    signal_indices: np.ndarray,
    learn: bool,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Raise each of `statistics` to the largest z-score among its `code_columns`.

    `signal_indices` has the signal of each of `code_columns`; `statistics` must be NaN on entry.
    """
    for row in range(len(codes)):
        if codes[row, provider_column] == 0 or codes[row, group_column] == 0:
            continue
        group_key = codes[row, group_column]
        provider_key = combine_hashes(group_key, codes[row, provider_column])
        group = find_row(hash_index, group_key, learn)
        provider = find_row(hash_index, provider_key, learn)
        if min(group, provider) < 0:
            continue
        block = table[provider, _TOTAL] // PROVIDER_BLOCK_LINES
        group_block = table[group, _TOTAL] // GROUP_BLOCK_LINES
        line_count = _get_count(table, provider, _PROVIDER_WINDOW, block)
        peer_line_count = _get_count(table, group, _GROUP_WINDOW, group_block)
        peer_line_count -= _get_count(table, provider, _GROUP_WINDOW, group_block)
        for index in range(len(code_columns)):
            code, signal = codes[row, code_columns[index]], signal_indices[index]
            for earlier in range(index):
                if signal_indices[earlier] == signal and codes[row, code_columns[earlier]] == code:
                    code = np.uint64(0)
            if code == 0:
                continue
            code += np.uint64(1 + signal)
            group_code = find_row(hash_index, combine_hashes(code, group_key), learn)
            provider_code = find_row(hash_index, combine_hashes(code, provider_key), learn)
            if min(group_code, provider_code) < 0:
                continue
            count = _get_count(table, provider_code, _PROVIDER_WINDOW, block)
            peer_count = _get_count(table, group_code, _GROUP_WINDOW, group_block)
            peer_count -= _get_count(table, provider_code, _GROUP_WINDOW, group_block)
            z_score = _compute_z_score(count, line_count, peer_count, peer_line_count)
            if z_score >= _MIN_Z_SCORE and not statistics[row, signal] >= z_score:
                statistics[row, signal] = z_score
                explanation_data[row, signal, COLUMN] = code_columns[index]
                explanation_data[row, signal, COUNT] = count
                explanation_data[row, signal, LINE_COUNT] = line_count
                explanation_data[row, signal, PEER_COUNT] = peer_count
                explanation_data[row, signal, PEER_LINE_COUNT] = peer_line_count
            if learn:
                _count_line(table, provider_code, group_code, block, group_block)
        if learn:
            _count_line(table, provider, group, block, group_block)


@jit_inline
def _compute_z_score(count: int, line_count: int, peer_count: int, peer_line_count: int) -> float:
    """Return the log odds ratio over its standard error, or 0 unless the share exceeds the peers'.

    The variance is that of both samples, plus that between honest providers.
    """
    if line_count < _MIN_LINES or peer_line_count < _MIN_PEER_LINES:
        return 0.0
    # After an eviction, the counts of related rows can be inconsistent.
    if not (count <= line_count and peer_count >= 0):
        return 0.0
    if count * peer_line_count <= peer_count * line_count:
        return 0.0
    with_code, without_code = count + 0.5, line_count - count + 0.5
    peers_with_code, peers_without_code = peer_count + 0.5, peer_line_count - peer_count + 0.5
    log_odds_ratio = np.log(with_code * peers_without_code / (without_code * peers_with_code))
    variance = 1 / with_code + 1 / without_code + 1 / peers_with_code + 1 / peers_without_code
    return log_odds_ratio / np.sqrt(variance + _BETWEEN_PROVIDER_STD**2)


@jit_inline
def _get_count(table: np.ndarray, row: int, window: int, block: int) -> int:
    """Return the count of `row` in `block` and the block before it."""
    age = block - table[row, window + _BLOCK]
    current, previous = table[row, window + _CURRENT], table[row, window + _PREVIOUS]
    return current * (age <= 1) + previous * (age == 0)


@jit_no_alloc
def _count_line(
    table: np.ndarray, provider_row: int, group_row: int, block: int, group_block: int
) -> None:
    table[provider_row, _TOTAL] += 1
    table[group_row, _TOTAL] += 1
    _increment_window(table, provider_row, _PROVIDER_WINDOW, block)
    _increment_window(table, provider_row, _GROUP_WINDOW, group_block)
    _increment_window(table, group_row, _GROUP_WINDOW, group_block)


@jit_inline
def _increment_window(table: np.ndarray, row: int, window: int, block: int) -> None:
    age = block - table[row, window + _BLOCK]
    if age != 0:
        table[row, window + _PREVIOUS] = table[row, window + _CURRENT] * (age == 1)
        table[row, window + _BLOCK], table[row, window + _CURRENT] = block, 0
    table[row, window + _CURRENT] += 1
