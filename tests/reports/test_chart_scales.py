import numpy as np
import pytest

from claimsift.reports.chart_scales import Scale


def get_labels(ticks):
    return [tick.label for tick in sorted(ticks)]


def test_skewed_values_get_logarithmic_axis_that_includes_zero():
    scale = Scale.fit_magnitudes(np.array([0, 10, 12, 15, 20, 10_000]))
    assert get_labels(scale.compute_ticks(5)) == ["0", "100", "1k", "10k"]


def test_unskewed_values_get_round_linear_ticks():
    scale = Scale.fit_magnitudes(np.array([83.0, 100, 127]))
    assert get_labels(scale.compute_ticks(5)) == ["90", "100", "110", "120"]


def test_date_ticks_are_at_period_starts():
    year = Scale(19_720, 20_080)
    assert get_labels(year.compute_date_ticks(5)) == ["2024-01", "2024-04", "2024-07", "2024-10"]


@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [-1e300, 1e300], [1e-300, 1.0, 1e300]])
def test_positions_are_within_axis_for_extreme_values(values):
    scale = Scale.fit_magnitudes(np.array(values))
    positions = [
        *scale.to_positions(np.array(values)),
        *(tick.position for tick in scale.compute_ticks(5)),
    ]
    assert all(0 <= position <= 100 for position in positions)
