"""The `SignalSource` contract, checked on every registered source and on the toy source."""

import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from claimsift import Detector, ModelFileError, join_frames, simulate_claims
from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import render_reason
from claimsift.records.table_parsing import to_records
from claimsift.serialization import model_file
from claimsift.signals.base import ComputeMode, FeatureBatch, FitData, PeriodSample, SignalHit
from claimsift.signals.registry import load_source_types
from tests.signals.toy_source import RoundAmountSource

SOURCE_TYPES = [*load_source_types().values(), RoundAmountSource]
FIT_ROWS = 3000

pytestmark = pytest.mark.parametrize("source_type", SOURCE_TYPES, ids=lambda source: source.name)


@pytest.fixture(scope="module")
def table():
    claims, members, _ = simulate_claims(6000, seed=5, claims_per_day=20)
    paid = pl.when(pl.int_range(pl.len()) % 97 == 0).then(300.0).otherwise("Paid")
    is_mistyped = pl.int_range(pl.len()) % 997 == 500
    start_date = pl.when(is_mistyped).then(pl.date(2099, 1, 1)).otherwise("StartDate")
    gap = (pl.int_range(pl.len()) % 300 - 1).replace_strict({-1: -1, 5: 5}, default=0)
    is_modified = pl.col("ProviderID").str.ends_with("7") | (pl.int_range(pl.len()) % 23 == 0)
    return join_frames(claims, members).with_columns(
        Modifier=pl.when(is_modified).then(pl.lit("GT")),
        Paid=paid,
        StartDate=start_date,
        days_outside_coverage=gap,
        coverage_span=pl.lit("to 2020-01-01"),
    )


@pytest.fixture(scope="module")
def extractor(table):
    return Detector().fit(table[:FIT_ROWS]).pipeline.scorer.extractor


@pytest.fixture(scope="module")
def batches(table, extractor):
    """The records of the fit, and those that follow."""
    records = to_records(table, extractor.schema.roles)
    batch = FeatureBatch(records, extractor.transform(records.numeric_values))
    return batch.take(slice(0, FIT_ROWS)), batch.take(slice(FIT_ROWS, None))


@pytest.fixture
def later(batches):
    return batches[1]


@pytest.fixture
def fit_source(source_type, batches, extractor):
    def fit():
        first, rng = batches[0], np.random.default_rng(0)
        source = source_type.fit(
            FitData(first, first.take(rng.permutation(FIT_ROWS)), extractor, rng)
        )
        source.compute_signals(first, ComputeMode.FIT)
        return source

    return fit


def learn_statistics(source, batch):
    return source.compute_signals(batch, ComputeMode.LEARN).statistics


def finish_period(source, batch):
    if source.is_sequential:
        source.end_period()
    else:
        weights, rng = np.ones(len(batch)), np.random.default_rng(1)
        source.update_from_sample(PeriodSample(batch, weights, batch, weights, len(batch), rng))


def build_top_reasons(source, batch, output):
    """Return the reasons for the 20 highest statistics of every enabled signal."""
    reasons = []
    for index, spec in enumerate(source.signals):
        statistics = output.statistics[:, index]
        for row in np.argsort(-statistics, kind="stable")[:20].tolist():
            if spec.weight and not np.isnan(statistics[row]):
                statistic, data = statistics.item(row), output.explanation_data[row]
                hit = SignalHit(
                    batch, row, index, spec.family, statistic, np.nan, data, output.related_records
                )
                reasons.append(source.build_reason(hit))
    return reasons


def test_name_and_families_are_unique(source_type):
    others = [other for other in SOURCE_TYPES if other is not source_type]
    assert source_type.name not in {other.name for other in others}
    other_families = {family.name for other in others for family in other.families}
    assert other_families.isdisjoint(family.name for family in source_type.families)


def test_output_matches_signal_specs(fit_source, later):
    source = fit_source()
    output = source.compute_signals(later, ComputeMode.LEARN)
    assert output.statistics.shape == (len(later), len(source.signals))
    assert output.statistics.dtype == np.float32
    assert len(output.explanation_data) == len(later)
    assert np.isfinite(output.statistics).any() and not np.isinf(output.statistics).any()
    assert {spec.family for spec in source.signals} <= {f.name for f in source.families}


def test_empty_batch_gives_empty_output(fit_source, later):
    source = fit_source()
    output = source.compute_signals(later.take(slice(0, 0)), ComputeMode.SCORE)
    assert output.statistics.shape == (0, len(source.signals))


@pytest.mark.parametrize("seed", range(3))
def test_statistics_are_independent_of_batching(fit_source, later, seed):
    edges = [0, 1, 2, *np.sort(np.random.default_rng(seed).integers(3, len(later), 8)), len(later)]
    source = fit_source()
    chunks = [learn_statistics(source, later.take(slice(a, b))) for a, b in pairwise(edges)]
    np.testing.assert_array_equal(np.concatenate(chunks), learn_statistics(fit_source(), later))


def test_score_mode_leaves_the_source_unchanged(fit_source, later):
    source = fit_source()
    source.compute_signals(later, ComputeMode.SCORE)
    expected = learn_statistics(fit_source(), later)
    np.testing.assert_array_equal(learn_statistics(source, later), expected)


def test_only_a_sequential_source_learns_from_batches(fit_source, later):
    source = fit_source()
    before = source.compute_signals(later, ComputeMode.SCORE).statistics
    learn_statistics(source, later)
    after = source.compute_signals(later, ComputeMode.SCORE).statistics
    assert np.array_equal(before, after, equal_nan=True) != source.is_sequential


def test_state_round_trip_continues_exactly(source_type, fit_source, later, extractor, tmp_path):
    source, (first, second) = (
        fit_source(),
        (later.take(slice(0, 1500)), later.take(slice(1500, None))),
    )
    learn_statistics(source, first)
    model_file.save(tmp_path / "source.npz", source.name, source.to_state())
    restored = source_type.from_state(
        model_file.load(tmp_path / "source.npz", source.name), extractor
    )
    finish_period(source, first)
    finish_period(restored, first)
    assert len(restored.signals) == len(source.signals)
    np.testing.assert_array_equal(
        learn_statistics(restored, second), learn_statistics(source, second)
    )


def test_newer_state_version_is_rejected(source_type, fit_source):
    with pytest.raises(ModelFileError, match="Upgrade claimsift"):
        source_type.migrate_state(fit_source().to_state(), source_type.state_version + 1)


def test_reasons_are_json_and_cite_real_columns_and_ids(fit_source, later, table):
    source = fit_source()
    reasons = build_top_reasons(source, later, source.compute_signals(later, ComputeMode.LEARN))
    assert reasons
    for reason in reasons:
        restored = Reason.from_state(json.loads(json.dumps(reason.to_state(), allow_nan=False)))
        assert restored == reason
        assert render_reason(restored)
        assert {*reason.columns, *reason.values.get("cells", ())} <= set(table.columns)
        assert table["ClaimID"].is_in(reason.related_record_ids).sum() == len(
            reason.related_record_ids
        )


def test_redaction_removes_every_identifier_from_the_text(fit_source, later, table):
    source = fit_source()
    identifiers = {*table["ClaimID"], *table["MemberID"], *table["ProviderID"]}
    for reason in build_top_reasons(
        source, later, source.compute_signals(later, ComputeMode.LEARN)
    ):
        text = render_reason(reason.redact_identifiers(lambda _, text: text in identifiers))
        assert identifiers.isdisjoint(text.replace(",", " ").split())


def test_output_explains_the_same_after_the_source_has_learned_more(fit_source, later):
    source, first = fit_source(), later.take(slice(0, 1500))
    output = source.compute_signals(first, ComputeMode.LEARN)
    expected = build_top_reasons(source, first, output)
    learn_statistics(source, later.take(slice(1500, None)))
    source.end_period()
    assert build_top_reasons(source, first, output) == expected


def test_source_without_partition_keys_scores_partitions_alone(fit_source, later, table):
    source = fit_source()
    assert set(source.partition_keys) <= set(table.columns)
    rows = np.random.default_rng(0).permutation(len(later))[:500]
    whole = source.compute_signals(later, ComputeMode.SCORE).statistics
    partition = source.compute_signals(later.take(rows), ComputeMode.SCORE).statistics
    assert source.partition_keys or np.array_equal(partition, whole[rows], equal_nan=True)
