"""The loops over a measure's observations and over the months of its series."""

import numpy as np

from claimsift.runtime.jit import jit_kernel

# A window that ends before the last period is one of many more, so it must fit this much better.
_CLOSED_WINDOW_PENALTY = 3.0


@jit_kernel
def sum_member_residuals(
    series: np.ndarray,
    relations: np.ndarray,
    values: np.ndarray,
    centers: np.ndarray,
    visit_counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each series, two sums over its members: of r * r, and of r * `visit_counts`.

    r is the sum of a member's `values`, each less the series' element of `centers`. Each
    observation has an element of `series`, of `values` and of the ascending `relations`.
    """
    squares, products = np.zeros(len(centers)), np.zeros(len(centers))
    member_sums, last_relations = np.zeros(len(centers)), np.full(len(centers), -1)
    for row in range(len(series)):
        index, residual = series[row], values[row] - centers[series[row]]
        if last_relations[index] != relations[row]:
            squares[index] += member_sums[index] ** 2
            member_sums[index], last_relations[index] = 0.0, relations[row]
        member_sums[index] += residual
        products[index] += residual * visit_counts[relations[row]]
    return squares + member_sums**2, products


@jit_kernel
def find_elevated_windows(residuals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the start and stop period of each row's most elevated window; (0, 0) for none.

    `residuals` are observed less expected totals, in units of one observation's standard
    deviation, and `counts` the numbers of observations. Both have shape (n_series, n_periods).
    """
    series_count, period_count = counts.shape
    windows = np.zeros((series_count, 2), np.int64)
    for series in range(series_count):
        total_count, total_residual, best = counts[series].sum(), residuals[series].sum(), 0.0
        for start in range(period_count):
            count, residual = 0.0, 0.0
            for period in range(start, period_count):
                count += counts[series, period]
                residual += residuals[series, period]
                excess = residual - total_residual * count / total_count
                if excess <= 0 or counts[series, start] == 0 or not 0 < count < 0.95 * total_count:
                    continue
                statistic = excess * excess * total_count / (count * (total_count - count))
                statistic -= _CLOSED_WINDOW_PENALTY * (period < period_count - 1)
                if statistic > best:
                    best, windows[series, 0], windows[series, 1] = statistic, start, period + 1
    return windows
