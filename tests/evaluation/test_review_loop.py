import numpy as np
import pytest

from claimsift.evaluation.rankers import StaticRanker
from claimsift.evaluation.review_loop import compute_random_baseline, run_review_loop


class RecordingRanker(StaticRanker):
    """Returns fixed scores and records the batches and verdicts that it receives."""

    def __init__(self, scores):
        super().__init__(lambda _: scores)
        self.batches, self.verdicts = [], {}

    def fit_history(self, history):
        super().fit_history(history)
        self.batches.append(history)

    def score_batch(self, batch):
        self.batches.append(batch)
        return super().score_batch(batch)

    def learn_verdicts(self, batch, indices, verdicts):
        assert batch == self.batches[-1]
        self.verdicts.update(zip(batch.start + indices, verdicts, strict=True))


@pytest.fixture
def labels():
    return (np.random.default_rng(0).random(20_000) < 0.1).astype(float)


def test_splits_records_into_ten_percent_history_and_twenty_batches(labels):
    ranker = RecordingRanker(labels)
    result = run_review_loop(ranker, labels)
    expected_batches = [slice(start, start + 900) for start in range(2000, 20_000, 900)]
    assert ranker.batches == [slice(0, 2000), *expected_batches]
    assert result.review_counts.tolist() == [18] * 20
    assert len(ranker.verdicts) == 360


def test_yield_is_one_for_a_perfect_ranking_and_zero_for_its_reverse(labels):
    assert run_review_loop(RecordingRanker(labels), labels).review_yield == 1
    assert run_review_loop(RecordingRanker(-labels), labels).review_yield == 0


def test_yield_is_relative_to_the_maximum_find_count():
    labels = np.zeros(10_000)
    labels[[5, 2000, 9000]] = 1
    result = run_review_loop(RecordingRanker(labels), labels)
    assert (result.find_counts.sum(), result.max_find_counts.sum(), result.review_yield) == (
        2,
        2,
        1,
    )


def test_random_baseline_matches_the_base_rate(labels):
    expected = compute_random_baseline(labels, budget=0.2)
    sampled = run_review_loop(RecordingRanker(np.zeros(len(labels))), labels, budget=0.2)
    assert expected.find_counts.sum() == pytest.approx(3600 * labels[2000:].mean())
    assert sampled.review_yield == pytest.approx(expected.review_yield, abs=0.03)


def test_ties_are_broken_independently_of_row_order():
    labels = (np.arange(20_000) % 900 // 20 == 10).astype(float)  # the start of every batch
    assert run_review_loop(RecordingRanker(np.zeros(20_000)), labels).review_yield < 0.1


def test_label_noise_affects_verdicts_but_not_find_counts(labels):
    ranker = RecordingRanker(labels)
    assert run_review_loop(ranker, labels, label_noise_rate=0.1).review_yield == 1
    assert np.mean(list(ranker.verdicts.values())) == pytest.approx(0.9, abs=0.04)


def test_unknown_labels_are_neither_reviewed_nor_normal(labels):
    ranker = RecordingRanker(labels.copy())
    labels[::2] = np.nan
    result = run_review_loop(ranker, labels)
    assert all(row % 2 for row in ranker.verdicts)
    assert result.find_counts.sum() == result.review_counts.sum() == 180


def test_unlabeled_batch_is_scored_but_not_reviewed(labels):
    labels[:11_000] = np.nan
    ranker = RecordingRanker(np.zeros(len(labels)))
    assert run_review_loop(ranker, labels).review_counts.tolist() == [0] * 10 + [18] * 10
    assert len(ranker.batches) == 21


def test_short_table_uses_fewer_batches_to_meet_the_budget():
    assert (
        run_review_loop(RecordingRanker(np.ones(500)), np.ones(500)).review_counts.tolist()
        == [1] * 9
    )
