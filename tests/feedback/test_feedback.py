"""The effects of verdicts on a detector, and the invariants that they preserve."""

import copy
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift import Detector, InputError
from claimsift.feedback import label_buffer
from tests.claim_factory import DAY_COUNT, make_claim, make_claims


def make_labeled_table(row_count, seed):
    """Return a Gaussian table, and labels for the 2% on one side, which no signal distinguishes."""
    values = np.random.default_rng(seed).normal(size=(row_count, 6))
    return pl.DataFrame(values, schema=list("abcdef")), values[:, 0] - values[:, 1] > 2.9


def measure_precision(detector, seed=9):
    """Return the fraction of anomalies among the 100 highest scores of a new table."""
    table, labels = make_labeled_table(5000, seed)
    return labels[np.argsort(-detector.score(table)["score"].to_numpy())[:100]].mean()


@pytest.fixture(scope="module")
def initial_fit():
    """A detector, then the results, labels, values and positions of the records to review."""
    table, labels = make_labeled_table(3000, 0)
    detector = Detector()
    results = detector.fit_score(table)
    rows = np.concatenate([np.flatnonzero(labels)[:15], np.flatnonzero(results["flagged"])[:25]])
    rows = np.unique(rows)
    return detector, results[rows], labels[rows].astype(float), table[rows], rows


@pytest.fixture
def detector(initial_fit):
    return copy.deepcopy(initial_fit[0])


@pytest.fixture
def reviewed(initial_fit):
    """The arguments of `teach`: result rows and their labels."""
    return initial_fit[1:3]


def assert_same_later_results(first, second):
    later = make_labeled_table(1500, 5)[0]
    assert_frame_equal(first.process(later), second.process(later), check_exact=True)


def test_three_confirmed_cases_raise_precision(detector, reviewed):
    results, labels = reviewed
    baseline = measure_precision(detector)
    detector.teach(results.filter(labels == 1)[:3], [1, 1, 1])
    assert measure_precision(detector) > baseline + 0.1


def test_forty_verdicts_detect_anomalies_without_a_signal(detector, reviewed):
    assert measure_precision(detector) < 0.3
    detector.teach(*reviewed)
    assert measure_precision(detector) > 0.65
    assert detector.status()["weights"]["prior"] < 0.2


def test_fit_learns_from_labels():
    table, labels = make_labeled_table(3000, 0)
    partial_labels = [label if row % 2 else None for row, label in enumerate(labels.tolist())]
    assert measure_precision(Detector().fit(table, labels=partial_labels)) > 0.75
    assert measure_precision(Detector().fit(table[:1200], labels=labels[:1200])) > 0.65


@pytest.mark.parametrize("label_values", [(1, 0, None), (True, False, None), ("Yes", "no", "")])
def test_source_column_of_the_labels_is_not_a_feature(label_values):
    label_indices = np.random.default_rng(0).integers(3, size=600).tolist()
    labels = [(1, 0, None)[index] for index in label_indices]
    table = make_claims(600).with_columns(
        Urgent=pl.Series([int(index < 2) for index in label_indices])
    )
    audited = table.with_columns(Audit=pl.Series([label_values[index] for index in label_indices]))
    detectors = [Detector().fit(fit_table, labels=labels) for fit_table in (table, audited)]
    assert detectors[1].roles_.get_columns("label") == ["Audit"]
    assert detectors[0].score(table).equals(detectors[1].score(table))


def test_single_verdicts_with_interleaved_reads_match_a_batch(detector, reviewed):
    other, (results, labels) = copy.deepcopy(detector), reviewed
    detector.teach(results, labels)
    for row in range(len(labels)):
        other.teach(results[row], labels[row : row + 1])
        if row % 9 == 0:
            other.status(), other.score(make_labeled_table(5, 1)[0])
    assert_same_later_results(detector, other)


def test_only_the_latest_verdict_on_a_record_has_an_effect(detector, reviewed):
    other, (results, labels) = copy.deepcopy(detector), reviewed
    detector.teach(results, labels)
    for verdicts in (1 - labels, labels, labels):
        other.teach(results, verdicts)
        other.status()
    assert_same_later_results(detector, other)


def test_withdrawn_verdicts_have_no_effect(detector, reviewed):
    other, (results, labels) = copy.deepcopy(detector), reviewed
    other.teach(results, labels)
    other.status()
    other.teach(results, [None] * len(labels))
    assert_same_later_results(detector, other)


def test_recalled_records_teach_like_their_original_results(detector, initial_fit):
    other, (_, results, labels, table, positions) = copy.deepcopy(detector), initial_fit
    detector.teach(results, labels)
    other.teach(other.recall(table, results["signals"], positions), labels)
    assert_same_later_results(detector, other)


def test_results_after_verdicts_are_independent_of_chunks_and_reloads(detector, reviewed, tmp_path):
    detector.teach(*reviewed)
    later, chunk_results = make_labeled_table(1500, 5)[0], []
    expected = copy.deepcopy(detector).process(later)
    for start, stop in [(0, 1), (1, 2), (2, 700), (700, 701), (701, 1500)]:
        detector.save(tmp_path / "model")
        detector = Detector.load(tmp_path / "model")
        chunk_results.append(detector.process(later[start:stop]))
    assert_frame_equal(pl.concat(chunk_results), expected, check_exact=True)


def test_teach_accepts_rows_that_were_scored_but_not_processed(detector):
    table, labels = make_labeled_table(1000, 3)
    detector.teach(detector.score(table), labels)
    assert detector.status()["verdicts"] == {"anomalous": labels.sum(), "normal": (~labels).sum()}
    assert measure_precision(detector) > 0.65
    scores = detector.score(table)["score"]
    assert detector.score(table.reverse())["score"].reverse().equals(scores)


@pytest.mark.parametrize("container_type", [list, np.array, pl.Series, pd.Series])
@pytest.mark.parametrize("verdicts", [[1, 0, 0], [True, False, False], [True, False, None, False]])
def test_teach_accepts_lists_arrays_and_series(detector, reviewed, container_type, verdicts):
    detector.teach(reviewed[0][: len(verdicts)], container_type(verdicts))
    assert detector.status()["verdicts"] == {"anomalous": 1, "normal": 2}


def test_invalid_verdicts_raise_and_leave_the_state_unchanged(detector, reviewed):
    results = reviewed[0][:2]
    for rows, verdicts, message in [
        (results, [1], "2 records and 1 verdicts"),
        (results, [1, -1], "not -1"),
        (results, ["yes", "no"], "1 .anomalous."),
        (results.select("score"), [1, 0], "rows of a result"),
        (Detector().fit_score(make_claims(50))[:2], [1, 0], "other columns"),
    ]:
        with pytest.raises(InputError, match=message):
            detector.teach(rows, verdicts)
    detector.teach(results[:0], [])
    assert detector.status()["verdicts"] == {"anomalous": 0, "normal": 0}


@pytest.mark.parametrize("row_count", [1, 2, 7])
@pytest.mark.parametrize("label", [0, 1])
def test_tiny_table_with_one_label_class_gets_valid_scores(row_count, label):
    table = make_claims(200)
    detector = Detector().fit(table[:row_count], labels=[label] * row_count)
    assert detector.process(table[row_count:])["score"].is_between(0, 1).all()


@pytest.mark.parametrize("columns", [["Provider", "Procedure"], ["Paid"]])
def test_tables_of_only_codes_or_only_numbers_learn_from_labels(columns):
    table = make_claims(1500).select(columns)
    labels = (table[columns[-1]].rank("dense") / table[columns[-1]].n_unique() > 0.92).to_numpy()
    result = Detector().fit(table[:800], labels=labels[:800]).process(table[800:])
    assert labels[800:][np.argsort(-result["score"].to_numpy())[:30]].mean() > 0.8


def test_missing_and_infinite_values_get_finite_scores_after_verdicts(detector, reviewed):
    extreme_records = [{}, {"a": np.inf, "b": -np.inf}, {"c": 1e300}]
    detector.teach(
        pl.concat([reviewed[0], detector.process(extreme_records)]), [*reviewed[1], 1, 1, 0]
    )
    assert detector.score(extreme_records)["score"].is_between(0, 1).all()
    assert measure_precision(detector) > 0.6


def test_label_buffer_is_bounded_and_retains_confirmed_cases(detector, reviewed, monkeypatch):
    monkeypatch.setattr(label_buffer, "MAX_LABELS_PER_CLASS", 100)
    detector.teach(*reviewed)
    detector.teach(detector.process(make_labeled_table(500, 2)[0]), np.zeros(500))
    assert detector.status()["verdicts"] == {"anomalous": reviewed[1].sum(), "normal": 100}


def test_mislabeled_records_are_listed_in_second_look():
    table, labels = make_labeled_table(6000, 0)
    detector, margins = Detector(), (table["a"] - table["b"]).to_numpy()
    results = detector.fit_score(table)
    rows = np.flatnonzero(labels | results["flagged"].to_numpy())
    mislabeled_rows = [int(rows[np.argmax(margins[rows])]), int(rows[np.argmin(margins[rows])])]
    detector.teach(results[rows], labels[rows] ^ np.isin(rows, mislabeled_rows))
    status = json.loads(json.dumps(detector.status()))
    assert {entry["number"] for entry in status["second_look"][:4]} >= set(mislabeled_rows)


def test_reasons_name_the_learned_features(detector, reviewed):
    detector.teach(*reviewed)
    record = dict.fromkeys("cdef", 0.0) | {"a": 1.9, "b": -1.9}
    [reasons] = detector.score([record])["reasons"].to_list()
    assert "confirmed" in reasons[0]
    low, high = map(float, re.search(r" a (\S+) to (\S+) ", reasons[0]).groups())
    assert 0 < low <= 1.9 <= high


def test_random_flags_count_towards_the_budget_and_keep_their_scores(detector, reviewed):
    detector.teach(*reviewed)
    later = make_labeled_table(20_000, 4)[0]
    expected, results = detector.score(later[:300]), detector.process(later)
    is_random = results["reasons"].list.first().str.starts_with("Picked at random").fill_null(False)
    assert is_random.sum() == pytest.approx(20, abs=12)
    assert results.filter(is_random)["score"].max() < results["score"].quantile(0.99)
    assert results["score"][:300].equals(expected["score"])
    assert results["flagged"].mean() == pytest.approx(0.02, rel=0.35)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_wrong_verdicts_neither_raise_the_flag_rate_nor_hide_a_new_scheme(seed):
    detector = Detector()
    results = detector.fit_score(make_claims(4000, seed))
    detector.teach(pl.concat([results.filter("flagged")[:3], results[100:103]]), [1] * 6)
    later = detector.process(make_claims(4000, seed + 5, 10_000, DAY_COUNT, 240))
    assert later["flagged"].mean() < 0.035
    overpriced = detector.score([make_claim("A", day_offset=DAY_COUNT + 240, Paid=9000.0)])
    assert overpriced["score"][0] > later["score"].quantile(0.995)


@pytest.mark.parametrize(("verdict", "expected_sign"), [(1, 1), (0, -1)])
def test_verdicts_reweight_records_in_the_forest(verdict, expected_sign):
    group = pl.DataFrame(np.random.default_rng(1).normal(4, 0.1, (200, 6)), schema=list("abcdef"))
    untaught = Detector().fit(make_labeled_table(3000, 0)[0])
    results = untaught.process(group)
    taught = copy.deepcopy(untaught)
    taught.teach(results, [verdict] * 200)
    scores = []
    for detector in (taught, untaught):
        detector.process(make_labeled_table(200, 1)[0])
        forest = detector.pipeline.scorer.sources["multivariate"].forest
        scores.append(forest.score(group.to_numpy()).mean())
    assert expected_sign * (scores[0] - scores[1]) > 0.01


def test_skipped_positions_do_not_count_as_records(detector):
    detector.process(make_labeled_table(10, 1)[0])
    baseline = detector.status()
    detector.pipeline.skip_positions(5000)
    assert detector.status()["flagged_rate"] == baseline["flagged_rate"]
    detector.teach(detector.process(make_labeled_table(1, 2)[0]), [1])
    assert detector.pipeline.feedback.label_buffer.batch.positions.tolist() == [8010]
