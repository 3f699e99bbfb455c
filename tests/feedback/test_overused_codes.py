import copy

import numpy as np
import polars as pl
import pytest

from claimsift import Detector, simulate_claim_lines

FIT_LINES = 14_000


@pytest.fixture(scope="module")
def scenario():
    """A fitted detector, its results for a modifier-25 scheme, and the later modifier-25 lines."""
    simulation = simulate_claim_lines(20_000, seed=10)
    lines = simulation.lines
    is_scheme = (simulation.line_truth["scheme"] == "modifier 25").fill_null(False)
    detector = Detector()
    results = detector.fit_score(lines[:FIT_LINES]).filter(is_scheme[:FIT_LINES])
    schemes = lines[FIT_LINES:].join(
        simulation.provider_truth, "ProviderID", maintain_order="left"
    )["scheme"]
    has_modifier = pl.any_horizontal(pl.col("^Modifier.*$") == "25").fill_null(False)
    uses = lines[FIT_LINES:].select(has_modifier).to_series()
    return detector, results, lines[FIT_LINES:], uses, schemes


@pytest.mark.parametrize("confirmed", [slice(0, 10), slice(-10, None)], ids=["first", "latest"])
def test_confirmed_modifier_abuse_spares_the_providers_that_bill_it_like_their_peers(
    scenario, confirmed
):
    detector, results, later_lines, uses, schemes = scenario
    detector = copy.deepcopy(detector)
    detector.teach(results[confirmed], np.ones(10))
    flagged = detector.process(later_lines)["flagged"]
    assert flagged.filter(uses & (schemes == "modifier 25")).mean() > 0.9
    assert flagged.filter(uses & schemes.is_null()).mean() < 0.12
