"""How far patterns generalize on simulated schemes."""

import numpy as np
import polars as pl
import pytest

from benchmarks.rescore import measure_yield
from claimsift import Detector
from claimsift.detector.result_frame import parse_result_frame
from claimsift.feedback.confirmed_patterns import find_patterns
from claimsift.feedback.pattern_table import PatternTable


def test_ten_confirmed_lines_find_most_of_each_scheme():
    results = pl.DataFrame(list(measure_yield("lines", 12_000, 5, "random")))
    assert results["before"].mean() < 0.3 < 0.75 < results["after"].mean()
    assert results["true"].sum() > 0.5 * results["opened"].sum()


def test_cluster_of_numbers_is_found_in_a_table_without_codes_or_dates():
    rng = np.random.default_rng(0)
    values = np.vstack([rng.normal(0, 1, (3000, 3)), rng.normal(1.2, 0.02, (80, 3))])
    detector = Detector()
    results = detector.fit_score(pl.DataFrame(values, ["a", "b", "c"], orient="row"))
    scorer = detector.pipeline.scorer
    batch = parse_result_frame(results, detector.roles_, scorer.family_names)
    table = PatternTable.from_batch(batch, scorer.extractor)
    [pattern] = find_patterns(table, [], np.arange(3000, 3015), np.arange(0))
    assert np.sum(pattern.rows >= 3000) > 55
    assert np.sum(pattern.rows < 3000) < 20


@pytest.mark.filterwarnings("error")
def test_values_beyond_float32_keep_their_size():
    detector = Detector()
    results = detector.fit_score(np.random.default_rng(0).normal(size=(300, 2)))
    scorer = detector.pipeline.scorer
    batch = parse_result_frame(results, detector.roles_, scorer.family_names)
    batch.numeric_values[:3, 0] = expected = [1e40, -1e60, 0.5]
    chunks = [batch.take(rows) for rows in (slice(2), slice(2, None))]
    table = PatternTable.concat([PatternTable.from_batch(c, scorer.extractor) for c in chunks])
    assert table.values[scorer.extractor.features[0]][:3].tolist() == expected
