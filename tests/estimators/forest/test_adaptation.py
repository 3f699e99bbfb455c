"""The forest on long streams: determinism, decay, weights, regrowth and merging."""

import copy
import pickle

import numpy as np
import pytest

from claimsift import AdaptiveIsolationForest, InputError
from claimsift.estimators.forest.model import ForestModel

OUTLIER = np.array([[5.0, 5.0, 5.0]])


@pytest.fixture
def draw_rows():
    rng = np.random.default_rng(0)
    return lambda n_rows: rng.normal(size=(n_rows, 3))


@pytest.fixture
def forest(draw_rows):
    return AdaptiveIsolationForest().fit(draw_rows(5000))


def inject_cluster(X, interval):
    """Move one row in `interval` to a tight cluster at OUTLIER. Return X and the mask."""
    X[::interval] = OUTLIER + 0.01 * X[::interval]
    return X, np.arange(len(X)) % interval == 0


@pytest.mark.parametrize("n_history", [3, 2000])
@pytest.mark.parametrize("n_jobs", [1, 2, 5])
def test_scores_are_independent_of_chunk_size_and_thread_count(draw_rows, n_history, n_jobs):
    history, X = draw_rows(n_history), draw_rows(12_000)
    X[::17, 1] = np.nan
    single_batch = ForestModel.fit(history, n_jobs=1)
    chunked = ForestModel.fit(history, n_jobs=n_jobs)
    chunks = np.split(X, np.cumsum([1, 1, 0, 31, 32, 224, 225, 3581, 1, 5000]))
    scores = np.concatenate([chunked.score_and_update(chunk) for chunk in chunks])
    np.testing.assert_array_equal(scores, single_batch.score_and_update(X))
    scores = np.concatenate([chunked.score(chunk) for chunk in chunks])
    np.testing.assert_array_equal(scores, single_batch.score(X))


def test_record_is_scored_before_it_is_learned(forest, draw_rows):
    X = draw_rows(300)
    assert forest.anomaly_score(X)[0] == forest.score_and_update(X)[0]


def test_scoring_does_not_modify_state(forest, draw_rows):
    before = pickle.dumps(forest)
    forest.anomaly_score(draw_rows(3000))
    assert pickle.dumps(forest) == before


def test_loaded_forest_continues_with_identical_scores(forest, draw_rows, tmp_path):
    forest.partial_fit(draw_rows(5000)).save(tmp_path / "forest")
    loaded, X = AdaptiveIsolationForest.load(tmp_path / "forest"), draw_rows(9000)
    np.testing.assert_array_equal(loaded.score_and_update(X), forest.score_and_update(X))


def test_state_size_is_bounded(forest, draw_rows):
    sizes = [len(pickle.dumps(forest.partial_fit(draw_rows(n)))) for n in (5000, 200_000)]
    assert sizes[1] < 1.1 * sizes[0]


def test_score_range_is_stable_by_default_and_shrinks_as_described(draw_rows):
    history, X, probe = (np.exp(draw_rows(n)) for n in (5000, 200_000, 5000))

    def measure_quantile_drop(forest):
        before = np.quantile(forest.fit(history).anomaly_score(probe), 0.99)
        return before - np.quantile(forest.partial_fit(X).anomaly_score(probe), 0.99)

    assert abs(measure_quantile_drop(AdaptiveIsolationForest())) < 0.02
    assert measure_quantile_drop(AdaptiveIsolationForest.as_described()) > 0.04


def test_absent_cluster_decays_to_anomalous(draw_rows):
    forest = AdaptiveIsolationForest().fit(inject_cluster(draw_rows(5000), interval=3)[0])
    assert forest.predict(OUTLIER) == 1
    assert forest.partial_fit(draw_rows(120_000)).predict(OUTLIER) == -1


def test_new_cluster_becomes_normal_without_verdicts(forest, draw_rows):
    X, in_cluster = inject_cluster(draw_rows(20_000), interval=4)
    flagged = forest.score_and_update(X)[in_cluster] > forest.threshold
    assert flagged[:100].all() and not flagged[-100:].any()


def test_low_flagged_weight_delays_adaptation(draw_rows):
    history, (X, in_cluster) = draw_rows(5000), inject_cluster(draw_rows(4000), interval=4)
    flags_at_low_weight, flags_at_full_weight = (
        (
            AdaptiveIsolationForest(flagged_weight=weight)
            .fit(history)
            .score_and_update(X)[in_cluster]
            > 0.6
        )
        for weight in (0.1, 1)
    )
    assert flags_at_low_weight.sum() > 5 * flags_at_full_weight.sum()


def test_zero_weight_records_remain_anomalous(forest, draw_rows):
    X, in_cluster = inject_cluster(draw_rows(60_000), interval=4)
    assert forest.score_and_update(X, weights=~in_cluster)[in_cluster].min() > 0.65


def test_regrown_trees_detect_outliers_after_distribution_shift(draw_rows):
    history, shifted = draw_rows(5000), draw_rows(100_000) + 20
    probes = [[20, 20, 20], [24, 24, 24]]
    regrown = AdaptiveIsolationForest().fit(history).partial_fit(shifted)
    stale = AdaptiveIsolationForest(regrow_every=None).fit(history).partial_fit(shifted)
    assert regrown.predict(probes).tolist() == [1, -1]
    assert np.ptp(stale.anomaly_score(probes)) == 0


def test_only_oldest_trees_are_regrown(draw_rows):
    forest = ForestModel.fit(draw_rows(1000), regrow_every=100, regrow_trees=3)
    X = draw_rows(100)
    before = forest.find_leaves(X)
    forest.score_and_update(X[:99])
    np.testing.assert_array_equal(forest.find_leaves(X), before)
    forest.score_and_update(X[99:])
    np.testing.assert_array_equal(forest.find_leaves(X)[:-3], before[3:])


def test_median_reservoir_age_equals_half_life():
    positions = np.arange(100_000.0)[:, None]
    forest = ForestModel.fit(positions[:1000], flagged_weight=1.0)
    forest.score_and_update(positions[1000:])
    ages = len(positions) - forest.to_state()["reservoir"]
    assert np.median(ages) == pytest.approx(forest.params.half_life, rel=0.15)


@pytest.mark.parametrize(("weight", "verdict"), [(1.0, 0.0), (0.1, 1.0)])
def test_delayed_reweigh_equals_immediate_weight(forest, draw_rows, weight, verdict):
    reference = copy.deepcopy(forest)
    X, in_cluster = inject_cluster(draw_rows(3000), interval=10)
    reference.partial_fit(X, weights=np.where(in_cluster, verdict, 1))
    forest.partial_fit(X, weights=np.where(in_cluster, weight, 1))
    forest.reweigh(X[in_cluster], verdict - weight, age=len(X) - 1 - np.flatnonzero(in_cluster))
    np.testing.assert_allclose(forest.anomaly_score(X), reference.anomaly_score(X))


def test_negative_delta_removes_rows_from_reservoir(forest, draw_rows):
    X, in_cluster = inject_cluster(draw_rows(3000), interval=10)
    X[in_cluster, 0] = np.nan
    forest.partial_fit(X, weights=1)
    assert np.isnan(forest.forest_.to_state()["reservoir"]).any()
    forest.reweigh(X[in_cluster], -1, age=1500)
    assert not np.isnan(forest.forest_.to_state()["reservoir"]).any()


def test_excessive_negative_delta_keeps_scores_in_range(forest, draw_rows):
    X = draw_rows(5000)
    scores = forest.reweigh(X, -1e9).score_and_update(X)
    assert ((scores > 0) & (scores < 1)).all()


def test_long_zero_weight_stream_leaves_scores_unchanged(draw_rows):
    forest = AdaptiveIsolationForest(half_life=1, regrow_every=None).fit(draw_rows(300))
    X = draw_rows(3000)
    before = forest.anomaly_score(X)
    np.testing.assert_allclose(forest.score_and_update(X, weights=0), before)


@pytest.mark.parametrize("weights", [[1, 1], [1, -1, 1], [1, np.nan, 1], [1, 1e300, 1]])
def test_invalid_weights_raise_before_learning(forest, draw_rows, weights):
    with pytest.raises(InputError, match="weights"):
        forest.score_and_update(draw_rows(3), weights)
    assert forest.forest_.record_count == 0


def test_weighted_period_sample_approximates_record_updates(draw_rows):
    history, (X, _) = draw_rows(5000), inject_cluster(draw_rows(4000), interval=5)
    by_record, by_period = ForestModel.fit(history), ForestModel.fit(history)
    by_record.score_and_update(X, weights=1)
    by_period.absorb_period(X[::4], np.full(1000, 4.0), period_length=4000)
    assert by_period.record_count == 4000
    np.testing.assert_allclose(by_period.score(X), by_record.score(X), atol=0.02)


def test_long_period_regrows_trees_for_each_interval(draw_rows):
    forest, X = ForestModel.fit(draw_rows(5000)), draw_rows(100)
    before = forest.find_leaves(X)
    forest.absorb_period(X, np.ones(100), period_length=3 * 4096)
    np.testing.assert_array_equal(forest.find_leaves(X)[:70], before[30:])


def test_wrong_column_count_raises(draw_rows):
    with pytest.raises(InputError, match="3 columns"):
        ForestModel.fit(draw_rows(10)).score(np.zeros((500, 2)))


@pytest.mark.parametrize("half_life", [None, 500])
def test_merge_equals_sequential_learning(draw_rows, half_life):
    history, first, second = draw_rows(1000), draw_rows(700) + 1, draw_rows(900) - 1
    merged, other, sequential = (
        AdaptiveIsolationForest(half_life=half_life, regrow_every=None, flagged_weight=1).fit(
            history
        )
        for _ in range(3)
    )
    merged.partial_fit(first).merge(other.partial_fit(second))
    sequential.partial_fit(first).partial_fit(second)
    np.testing.assert_allclose(
        merged.score_and_update(history), sequential.score_and_update(history)
    )


def test_merge_with_base_counts_shared_history_once(draw_rows):
    forest = ForestModel.fit(draw_rows(1000))
    forest.score_and_update(draw_rows(5000))
    base, expected = forest.copy_for_merge(), forest.copy_for_merge()
    for shift in (2, 4):
        fork, X = base.copy_for_merge(), draw_rows(5000) + shift
        fork.score_and_update(X, weights=1)
        expected.score_and_update(X, weights=1)
        forest.merge(fork, base)
    np.testing.assert_allclose(forest.score(X), expected.score(X))
    assert forest.to_state()["reservoir"].mean() > 1.5


def test_merge_rejects_different_trees(forest, draw_rows):
    with pytest.raises(InputError, match="same trees"):
        forest.merge(AdaptiveIsolationForest().fit(draw_rows(5000)))


def test_merge_requires_base_after_regrowth(forest, draw_rows):
    forest.partial_fit(draw_rows(5000))
    with pytest.raises(InputError, match="base"):
        forest.merge(copy.deepcopy(forest))
