"""Selection of peer groups: the code columns that best explain a numeric value."""

import numpy as np

# The fraction by which a grouping column must reduce the mean absolute deviation.
_MIN_GAIN = 0.03
# Grouping by an entity hides that entity's deviation from its peers, so an entity column needs a
# larger gain if another column qualifies.
_MIN_ENTITY_GAIN = 0.3
# A reduction in deviation, on a log scale, that is too small to be useful.
_NEGLIGIBLE_DEVIATION = 0.005
# Limits on the cost of the search.
MAX_GROUPING_COLUMNS = 250
_MAX_SECOND_CANDIDATES = 12
MAX_SEARCH_ROWS = 20_000


def factorize_codes(codes: np.ndarray) -> np.ndarray:
    """Map `codes` to consecutive group indices from 0."""
    return np.unique(codes, return_inverse=True)[1]


def select_group_columns(
    values: np.ndarray, codes: dict[str, np.ndarray], entities: dict[str, np.ndarray]
) -> tuple[list[str], float, float]:
    """Greedily select up to two columns to group `values` by.

    `codes` and `entities` map each candidate column to its group indices from `factorize_codes`.
    Returns the column names, and the mean absolute deviation before and after grouping.
    """
    finite_rows = np.flatnonzero(np.isfinite(values))
    values = values[finite_rows]
    predictions = np.full(len(values), np.median(values))
    initial_deviation = deviation = float(np.mean(np.abs(values - predictions)))
    selected: list[str] = []
    groups = np.zeros(len(values), np.int64)
    candidates = {**codes, **entities}
    while len(selected) < 2 and deviation > 0:
        trials: list[tuple[float, float, str, np.ndarray, np.ndarray]] = []
        residuals = values - predictions
        clipped_residuals = np.clip(residuals, *np.quantile(residuals, [0.01, 0.99]))
        for name, column in candidates.items():
            trial_groups = (
                factorize_codes(groups * len(column) + column[finite_rows])
                if selected
                else column[finite_rows]
            )
            group_effects = _compute_leave_one_out_means(clipped_residuals, trial_groups)
            trial_deviation = float(np.mean(np.abs(residuals - group_effects)))
            min_gain = _MIN_GAIN * (1 + 2 * len(selected))
            if name in entities:
                min_gain = (
                    _MIN_ENTITY_GAIN
                    if any(trial[0] < deviation for trial in trials)
                    else 3 * _MIN_GAIN
                )
            cost = (trial_deviation + _NEGLIGIBLE_DEVIATION) / (1 - min_gain)
            trials.append((cost, trial_deviation, name, trial_groups, group_effects))
        trials.sort(key=lambda trial: trial[0])
        if not trials or trials[0][0] >= deviation:
            break
        _, deviation, name, groups, group_effects = trials[0]
        predictions = predictions + group_effects
        selected.append(name)
        runners_up = [trial[2] for trial in trials[1:] if trial[2] in codes]
        candidates = {name: codes[name] for name in runners_up[:_MAX_SECOND_CANDIDATES]}
    return selected, initial_deviation, deviation


def _compute_leave_one_out_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean of each value's group without that value, shrunk toward 0 in small groups.

    This prevents the selection of a column that has a distinct value in every row.
    """
    return (np.bincount(groups, values)[groups] - values) / np.bincount(groups)[groups]
