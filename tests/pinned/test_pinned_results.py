"""Scores, flags and reasons equal the recorded results, through every documented interface."""

from functools import cache

import pytest

from tests.pinned.comparison import (
    BLAS_TOLERANCE,
    STRICT_TOLERANCE,
    assert_matches,
    read_results,
)
from tests.pinned.scenarios import LEARNED_PREFIX, SCENARIOS, Context, get_expected_path

EXPECTED = {name: read_results(get_expected_path(name)) for name in SCENARIOS}


@pytest.fixture(scope="module")
def run_scenario(tmp_path_factory):
    context = Context(tmp_path_factory.mktemp("pinned"))
    return cache(lambda name: SCENARIOS[name](context))


@pytest.mark.parametrize(
    ("scenario", "step"), [(name, step) for name, steps in EXPECTED.items() for step in steps]
)
def test_result_matches_recorded_result(run_scenario, scenario, step):
    tolerance = BLAS_TOLERANCE if step.startswith(LEARNED_PREFIX) else STRICT_TOLERANCE
    assert_matches(run_scenario(scenario)[step], EXPECTED[scenario][step], tolerance)


def test_idempotent_retry_returns_original_response(run_scenario):
    results = run_scenario("http")
    assert results["idempotent_retry"] == results["idempotent_request"]
