import polars as pl
import pytest

from claimsift import Detector
from claimsift.explanations.templates import render_reason
from claimsift.signals.peer_shares import source
from tests.profiles.line_factory import LineFactory, build_claim_table, build_schema
from tests.signals.peer_share_harness import build_share_reasons


@pytest.fixture(scope="module")
def lines():
    """P0 overuses modifier 25. P20 to P39 use it as often, as is normal in their specialty."""
    factory = LineFactory(3).add_legitimate_providers(excluded=[0])
    factory.add_visits(0, 300, modifier_rate=0.5)
    return factory.to_frame().sort("date", maintain_order=True)


def select_modifier_hits(lines, schema):
    reasons = build_share_reasons(lines, schema)
    return lines[[row for row, reason in reasons if reason.family == source.MODIFIER_FAMILY]]


def test_signal_marks_overuse_but_not_a_specialty_that_uses_the_modifier(lines):
    hits, uses = select_modifier_hits(lines, build_schema()), lines.drop_nulls("modifier")
    is_scheme = pl.col("provider") == "P0"
    assert len(hits.filter(is_scheme)) > 0.8 * len(uses.filter(is_scheme))
    assert len(hits.filter(~is_scheme)) < 0.02 * len(uses.filter(~is_scheme))


def test_repeated_modifier_counts_once(lines):
    lines = lines.with_columns(specialty="modifier")
    one_column = build_schema(specialty=None)
    two_columns = build_schema(specialty=None, modifiers=["modifier", "specialty"])
    assert (expected := build_share_reasons(lines, one_column))
    assert build_share_reasons(lines, two_columns) == expected
    assert " has modifier 25 on " in render_reason(expected[0][1])


@pytest.mark.parametrize("column", ["provider_id", "modifier"])
def test_source_is_absent_without_its_column(column):
    table = build_claim_table().sample(600, seed=0)
    assert "peer_shares" in Detector().fit(table).pipeline.scorer.sources
    assert "peer_shares" not in Detector().fit(table.drop(column)).pipeline.scorer.sources


def test_table_is_bounded(monkeypatch):
    monkeypatch.setattr(source, "MAX_KEYS", 100)
    table = build_claim_table().sample(3000, seed=0)
    shares = Detector().fit(table).pipeline.scorer.sources["peer_shares"]
    key_count = len(shares.to_state()["table"]["keys"])
    shares.end_period()
    assert len(shares.to_state()["table"]["keys"]) <= key_count / 2
