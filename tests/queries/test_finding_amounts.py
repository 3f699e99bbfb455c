"""Totals over findings count each line's money once."""

import numpy as np
import polars as pl
import pytest

from claimsift.profiles.results import Finding, Timeline
from claimsift.queries.entity_detail import get_ranking
from claimsift.queries.entity_ranking import load_ranking
from claimsift.queries.finding_amounts import sum_entity_excess
from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.workspace.reader import WorkspaceReader
from tests.profiles.line_factory import LineFactory

PAID_AMOUNTS = np.array([10.0, 1000.0, 10.0, 200.0])
VALUE_HASHES = np.array([1, 1, 1, 2], np.uint64)


def make_finding(numbers, excess_amount, partner_values=()):
    timeline = Timeline([], [], [], [])
    return Finding("P", "1", 2, [], np.array(numbers), excess_amount, timeline, [*partner_values])


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ([], 0),
        ([make_finding([0], 5), make_finding([1, 2], 505)], 510),
        ([make_finding([0, 1], 909), make_finding([1, 2], 808)], 9 + 900 + 8),
        ([make_finding([0, 1, 2], 102), make_finding([1], 500)], 1 + 500 + 1),
    ],
)
def test_line_counts_with_its_largest_share(findings, expected):
    totals = sum_entity_excess({1: findings}, VALUE_HASHES, PAID_AMOUNTS.take)
    assert totals == {1: pytest.approx(expected)}


def test_provider_in_a_ring_has_the_excess_of_its_own_lines():
    ring = [make_finding([0, 3], 105, ["2"])]
    totals = sum_entity_excess({1: ring, 2: ring}, VALUE_HASHES, PAID_AMOUNTS.take)
    assert totals == pytest.approx({1: 5, 2: 100})


def test_ranking_divides_the_excess_of_a_ring(scan_tables, workspace_directory):
    factory = LineFactory(1).add_legitimate_providers()
    for member in range(100, 140):
        day = factory.rng.integers(350)
        for provider in (7, 8, 21, 22):
            factory.add_visit(provider, member, day + factory.rng.integers(5))
    scan_tables(factory.to_frame().with_columns(claim_id=pl.format("C{}", pl.row_index())))
    with WorkspaceReader.open(workspace_directory) as reader:
        ranking = load_ranking(reader, "provider", "excess")
        read_model = ReadModelCache(reader).get_snapshot()
        page_ranking = get_ranking(reader, read_model, "provider", "excess")
    amounts = ranking.rows["excess_amount"]
    assert amounts.equals(page_ranking.rows["excess_amount"])
    [ring] = ranking.findings[ranking.rows["value_hash"][0]]
    assert (amounts > 0).sum() == 4
    assert amounts.sum() == pytest.approx(ring.finding.excess_amount, abs=0.02)
