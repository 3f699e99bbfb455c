"""Kernel that tracks how often each entity bills each code, against the code's other users."""

import numpy as np

from claimsift.runtime.hash_table import HashIndex, compute_joint_keys, lookup_rows
from claimsift.runtime.jit import jit_kernel

# An entity's distribution is that of about this many of its latest records.
_WINDOW = 150
# Columns of the table. An entity's row has its record count and mean log amount; a code's row has
# its total weight, mean log amount and mean log fraction.
WEIGHT, LOG_PRICE, LOG_FRACTION, TABLE_WIDTH = range(4)
# An (entity, code) pair's row has its decayed count, and the entity's record count at its last use.
USE_COUNT, LAST_USE = range(2)
# Columns of a signal's explanation data.
FRACTION, PEER_FRACTION, DATA_WIDTH = range(3)


@jit_kernel
def compute_distribution_signals(
    hash_index: HashIndex,
    table: np.ndarray,
    codes: np.ndarray,
    key_specs: np.ndarray,
    numeric_values: np.ndarray,
    amount_index: int,
    learn: bool,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """`key_specs` has three keys for each signal: the entity, the code and their pair."""
    slots = lookup_rows(hash_index, compute_joint_keys(codes, key_specs), learn)
    for row in range(len(slots)):
        paid = numeric_values[row, amount_index] if amount_index >= 0 else np.nan
        log_price = np.log(paid) if 0 < paid < np.inf else np.nan
        for signal in range(statistics.shape[1]):
            entity, code = slots[row, 3 * signal], slots[row, 3 * signal + 1]
            pair = slots[row, 3 * signal + 2]
            statistics[row, signal] = np.nan
            if min(entity, code, pair) < 0:
                continue
            record_count = table[entity, WEIGHT] + 1
            elapsed = max(record_count - table[pair, LAST_USE], 0.0)
            use_count = 1 + table[pair, USE_COUNT] * np.exp(-elapsed / _WINDOW)
            recent_count = (1 - np.exp(-record_count / _WINDOW)) / (1 - np.exp(-1 / _WINDOW))
            if use_count >= 5 and table[code, WEIGHT] >= 5:
                peer_fraction = np.exp(table[code, LOG_FRACTION])
                lower_bound = use_count - 1.5 * np.sqrt(use_count)
                excess = np.log(lower_bound / recent_count / peer_fraction)
                # Overusing a cheap code costs the payer little.
                is_cheap = table[code, LOG_PRICE] < table[entity, LOG_PRICE] - 0.15
                if excess > 0:
                    statistics[row, signal] = excess / 3 if is_cheap else excess
                    explanation_data[row, signal, FRACTION] = min(use_count / recent_count, 1)
                    explanation_data[row, signal, PEER_FRACTION] = peer_fraction
            if learn:
                table[pair, USE_COUNT], table[pair, LAST_USE] = use_count, record_count
                table[entity, WEIGHT] = record_count
                if not np.isnan(log_price):
                    error = log_price - table[entity, LOG_PRICE]
                    table[entity, LOG_PRICE] += error / min(record_count, _WINDOW)
                # Heavy users get less weight, or they would set their own baseline.
                weight = min(recent_count / 30, 1.0) / np.sqrt(use_count)
                table[code, WEIGHT] += weight
                rate = weight / min(table[code, WEIGHT], _WINDOW)
                log_fraction = np.log(use_count / recent_count)
                table[code, LOG_FRACTION] += (log_fraction - table[code, LOG_FRACTION]) * rate
                if not np.isnan(log_price):
                    table[code, LOG_PRICE] += (log_price - table[code, LOG_PRICE]) * rate
