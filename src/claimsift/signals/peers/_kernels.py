"""Kernels for the running medians of peer groups, and each record's distance from its group's."""

import numpy as np

from claimsift.runtime.hash_table import HashIndex, compute_joint_keys, lookup_rows
from claimsift.runtime.jit import jit_inline, jit_kernel

# Columns of a group. Its first MIN_PEERS values are buffered, sorted, from the column BUFFER on.
COUNT, MEDIAN, SCALE, BUFFER = range(4)
MIN_PEERS = 5
GROUP_WIDTH = BUFFER + MIN_PEERS
# A comparison has a group at each level: all records, by its first column, and by both columns.
LEVEL_COUNT = 3
# Columns of a comparison's explanation data.
LEVEL, PEER_COUNT, LOG_MEDIAN, LOG_VALUE, DATA_WIDTH = range(5)
# Columns of a comparison's drift: the shift of all its medians, the recent fractions of records
# above and below their medians, and the slot of the group that last updated them.
SHIFT, FRACTION_ABOVE, FRACTION_BELOW, LAST_SLOT, DRIFT_WIDTH = range(5)
# A group's scale is this quantile of the absolute deviations from its median.
SCALE_QUANTILE = 0.9

# Scales and distances are logarithmic. This is added to every scale, which is 0 for a fixed price.
_MIN_SCALE = 0.15
# A shortfall must be larger than an excess to be evidence, as partial payments are common.
_MIN_EXCESS, _MIN_SHORTFALL = 0.1, 0.8
# A median is that of about this many of the latest records: in a group, and over all records.
_GROUP_WINDOW, _OVERALL_WINDOW = 256, 8192
# The weight of a large group's scale against the pooled one, so that the raw ratio counts too.
_MAX_GROUP_SCALE_WEIGHT = 0.5


@jit_kernel
def compute_log_values(features: np.ndarray, value_specs: np.ndarray) -> np.ndarray:
    """Return the log of each ratio in `value_specs`, or NaN unless both terms are positive.

    `value_specs` comes from `build_value_specs`. A duration gets 1 added, to count both end days.
    """
    values = np.empty((len(features), len(value_specs)))
    for row in range(len(values)):
        for index in range(len(value_specs)):
            numerator = features[row, value_specs[index, 0]] + value_specs[index, 1]
            denominator = 1.0
            if value_specs[index, 2] >= 0:
                denominator = features[row, value_specs[index, 2]] + value_specs[index, 3]
            values[row, index] = np.nan
            if numerator > 0 and denominator > 0:
                values[row, index] = np.log(min(max(numerator / denominator, 1e-100), 1e100))
    return values


@jit_kernel
def compute_peer_signals(
    hash_index: HashIndex,
    groups: np.ndarray,
    codes: np.ndarray,
    key_specs: np.ndarray,
    features: np.ndarray,
    value_specs: np.ndarray,
    pooled_scales: np.ndarray,
    drift: np.ndarray,
    update_medians: bool,
    update_counts: bool,
    statistics: np.ndarray,
    explanation_data: np.ndarray,
) -> None:
    """Fill two statistics for each comparison: the distance above the median, and below, in scales.

    The median is that of the record's narrowest group with enough peers. `drift` is a shift common
    to all groups, so that each need not learn a general price increase separately.
    """
    slots = lookup_rows(hash_index, compute_joint_keys(codes, key_specs), update_counts)
    values = compute_log_values(features, value_specs)
    for row in range(len(values)):
        for comparison in range(values.shape[1]):
            value = values[row, comparison] - drift[comparison, SHIFT]
            statistics[row, 2 * comparison] = statistics[row, 2 * comparison + 1] = np.nan
            if np.isnan(value):
                continue
            level = LEVEL_COUNT - 1
            while level >= 0:
                slot = slots[row, comparison * LEVEL_COUNT + level]
                if slot >= 0 and groups[slot, COUNT] >= MIN_PEERS * max(1, level):
                    break
                level -= 1
            if level >= 0:
                slot = slots[row, comparison * LEVEL_COUNT + level]
                peer_count = min(groups[slot, COUNT], _GROUP_WINDOW)
                weight = _MAX_GROUP_SCALE_WEIGHT * peer_count / (peer_count + MIN_PEERS)
                scale = weight * groups[slot, SCALE] + (1 - weight) * 2 * pooled_scales[comparison]
                scale = (scale + _MIN_SCALE) * (1 + 1 / peer_count)
                distance = value - groups[slot, MEDIAN]
                if distance > _MIN_EXCESS or distance < -_MIN_SHORTFALL:
                    statistics[row, 2 * comparison + (distance < 0)] = abs(distance) / scale
                log_median = groups[slot, MEDIAN] + drift[comparison, SHIFT]
                explanation_data[row, comparison, LEVEL] = level
                explanation_data[row, comparison, PEER_COUNT] = groups[slot, COUNT]
                explanation_data[row, comparison, LOG_MEDIAN] = log_median
                explanation_data[row, comparison, LOG_VALUE] = values[row, comparison]
                # Consecutive records of one group are no evidence about the other groups.
                if update_medians and level > 0 and slot != drift[comparison, LAST_SLOT]:
                    drift[comparison, LAST_SLOT] = slot
                    _update_drift(drift, comparison, distance)
            if update_medians:
                for level in range(LEVEL_COUNT):
                    slot = slots[row, comparison * LEVEL_COUNT + level]
                    if slot >= 0:
                        window = _GROUP_WINDOW if level else _OVERALL_WINDOW
                        _update_group(groups, slot, value, window, update_counts)


@jit_inline
def _update_drift(drift: np.ndarray, comparison: int, distance: float) -> None:
    """Shift all medians while far more than half of the recent records are on one side of them."""
    for side, sign in ((FRACTION_ABOVE, 1.0), (FRACTION_BELOW, -1.0)):
        drift[comparison, side] += ((sign * distance > 0.02) - drift[comparison, side]) / 200
        if drift[comparison, side] > 0.7:
            drift[comparison, SHIFT] += 0.01 * sign
            drift[comparison, side] -= 0.01


@jit_inline
def _update_group(
    groups: np.ndarray, slot: int, value: float, window: int, update_count: bool
) -> None:
    count = int(groups[slot, COUNT])
    if count >= MIN_PEERS:
        rate = 1 / min(count, window)
        distance, scale = value - groups[slot, MEDIAN], groups[slot, SCALE] + _MIN_SCALE
        # Bounded steps converge on the median, whatever the magnitude of the outliers.
        groups[slot, MEDIAN] += min(max(distance, -scale * rate / 2), scale * rate / 2)
        step = 2 * scale * rate * ((abs(distance) > groups[slot, SCALE]) - (1 - SCALE_QUANTILE))
        groups[slot, SCALE] = max(groups[slot, SCALE] + step, 0.0)
    elif update_count:
        column = BUFFER + count
        while column > BUFFER and groups[slot, column - 1] > value:
            groups[slot, column] = groups[slot, column - 1]
            column -= 1
        groups[slot, column] = value
        if count + 1 == MIN_PEERS:
            groups[slot, MEDIAN] = groups[slot, BUFFER + 2]
            groups[slot, SCALE] = 1.5 * (groups[slot, BUFFER + 3] - groups[slot, BUFFER + 1])
    if update_count:
        groups[slot, COUNT] += 1


@jit_kernel
def sample_earliest_values(
    slots: np.ndarray, values: np.ndarray, strides: np.ndarray, samples: np.ndarray
) -> None:
    """Fill each group's row of `samples` from its earliest `values`, one for each stride."""
    counts = np.zeros(len(samples), np.int64)
    for row in range(len(values)):
        for column in range(slots.shape[1]):
            slot, value = slots[row, column], values[row, column // LEVEL_COUNT]
            if slot >= 0 and not np.isnan(value):
                if counts[slot] < samples.shape[1] * strides[slot]:
                    samples[slot, counts[slot] // strides[slot]] = value
                counts[slot] += 1
