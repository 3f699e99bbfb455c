"""Results are deterministic and independent of later records, and memory is bounded."""

import copy
import os
import subprocess
import sys
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from claimsift import Detector
from claimsift.detector import pipeline
from claimsift.evaluation.simulator.stream import simulate_claims
from claimsift.records.lookup_join import join_frames
from tests.claim_factory import make_claims

FIT_ROWS = 2000


@pytest.fixture(scope="module")
def stream():
    """A fitted detector, later records (some late, some corrected) and their results."""
    claims, members, _ = simulate_claims(5000, seed=3, claims_per_day=5)
    table = join_frames(claims, members)
    later = table[FIT_ROWS:]
    corrections = later.sample(100, seed=0).with_columns(pl.col("Paid") + 1)
    later = pl.concat([later[200:2500], corrections, later[:200], later[2500:]])
    detector = Detector().fit(table[:FIT_ROWS])
    return detector, later, copy.deepcopy(detector).process(later)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(split_points=st.lists(st.integers(0, 3100), max_size=6), reload=st.booleans())
def test_results_are_independent_of_chunks_and_reloads(
    stream, tmp_path_factory, split_points, reload
):
    detector, later, expected = stream
    detector, chunk_results = copy.deepcopy(detector), []
    path = tmp_path_factory.mktemp("model") / "detector.npz"
    edges = [0, *sorted(split_points), len(later)]
    for start, stop in pairwise(edges):
        detector.score(later[:10])
        chunk_results.append(detector.process(later[start:stop]))
        if reload:
            detector.save(path)
            detector = Detector.load(path)
    assert_frame_equal(pl.concat(chunk_results), expected, check_exact=True)


def test_single_dict_records_match_batch_results(stream):
    detector, later, expected = stream
    detector = copy.deepcopy(detector)
    results = [detector.process([record]) for record in later[:700].to_dicts()]
    assert_frame_equal(pl.concat(results), expected[:700], check_exact=True)


@pytest.mark.parametrize("method_name", ["to_pandas", "to_arrow", "to_dicts"])
def test_results_are_independent_of_the_table_type(method_name):
    table = make_claims(1500)
    assert_frame_equal(
        Detector().fit_score(getattr(table, method_name)()),
        Detector().fit_score(table),
        check_exact=True,
    )


def test_single_threaded_subprocess_returns_the_same_results(stream, tmp_path):
    detector, later, expected = stream
    detector.save(tmp_path / "detector.npz")
    later.write_parquet(tmp_path / "later.parquet")
    program = (
        "import polars as pl, claimsift;"
        "detector = claimsift.Detector.load('detector.npz');"
        "detector.process(pl.read_parquet('later.parquet')).write_parquet('result.parquet')"
    )
    environment = {**os.environ, "CLAIMSIFT_THREADS": "1", "PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert_frame_equal(pl.read_parquet(tmp_path / "result.parquet"), expected, check_exact=True)


def test_score_is_independent_of_the_other_rows_in_the_batch(stream):
    detector, later, _ = stream
    scores = detector.score(later)["score"]
    assert detector.score(later.reverse())["score"].reverse().equals(scores)
    assert [detector.score(later[row])["score"][0] for row in range(20)] == scores[:20].to_list()


def test_score_matches_process(stream):
    detector, later, expected = stream
    detector = copy.deepcopy(detector)
    detector.process(later[:2280])
    for row in range(2280, 2450):
        assert detector.score(later[row])["score"][0] == expected["score"][row]
        detector.process(later[row])


def test_results_are_independent_of_the_prefetch_depth(monkeypatch):
    first, later = make_claims(3000), make_claims(30_000, 1, 3000, 360, days=3000)
    monkeypatch.setattr(pipeline, "prefetch_iterator", lambda blocks, *_, **__: nullcontext(blocks))
    unprefetched = Detector().fit(first).process(later)
    monkeypatch.setattr(
        pipeline, "prefetch_iterator", lambda blocks, *_, **__: nullcontext(list(blocks))
    )
    assert_frame_equal(Detector().fit(first).process(later), unprefetched, check_exact=True)


def test_model_size_is_bounded_once_the_windows_are_full(tmp_path):
    detector, sizes = Detector().fit(make_claims(8000)), []
    for year in range(1, 16):
        detector.process(make_claims(8000, year, 8000 * year, 360 * year))
        detector.save(tmp_path / "detector.npz")
        sizes.append((tmp_path / "detector.npz").stat().st_size)
    assert np.max(sizes[9:]) < 1.5 * np.max(sizes[2:6])


def test_rows_with_equal_features_score_independently_of_batch_size():
    rng = np.random.default_rng(0)
    fees = [0.0, -0.0, np.nan, 25.0, 25.5, 900.0]
    table = pl.DataFrame({"Paid": rng.choice(fees, 3000), "Units": rng.integers(1, 9, 3000)})
    detector = Detector(roles={"Paid": "amount", "Units": "number"}).fit(table[:2000])
    chunked_result = pl.concat([detector.score(chunk) for chunk in table[2000:].iter_slices(50)])
    batch_result = detector.score(table[2000:])
    assert batch_result["score"].n_unique() > 20
    assert_frame_equal(
        batch_result.select("score", "signals"),
        chunked_result.select("score", "signals"),
        check_exact=True,
    )
