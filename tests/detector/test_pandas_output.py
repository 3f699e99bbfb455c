import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from claimsift import Detector, InputError
from tests.claim_factory import make_claims

INDEXES = {
    "shuffled": lambda frame: frame,
    "duplicate": lambda frame: frame.set_axis(np.arange(len(frame)) % 7),
    "multi": lambda frame: frame.set_axis(
        pd.MultiIndex.from_arrays(
            [frame.iloc[:, 0], frame.index % 7], names=[frame.columns[0], None]
        )
    ),
    "named": lambda frame: frame.set_index(frame.columns[0]),
    "partly_named": lambda frame: frame.set_index(frame.columns[0], append=True),
}


@pytest.fixture(scope="module")
def claims():
    return make_claims(900).to_pandas().sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def pickled_detector(claims):
    return pickle.dumps(Detector().set_output(transform="pandas").fit(claims[:600]))


@pytest.fixture
def detector(pickled_detector):
    return pickle.loads(pickled_detector)


@pytest.mark.parametrize("index_kind", INDEXES)
def test_results_keep_the_index_and_equal_the_polars_ones(claims, index_kind):
    table = INDEXES[index_kind](claims)
    detector, reference = Detector().set_output(transform="pandas"), Detector()
    for method, rows in [
        ("fit_score", slice(600)),
        *[(m, slice(600, None)) for m in ("score", "explain_records", "process")],
    ]:
        result = getattr(detector, method)(table.iloc[rows])
        expected = getattr(reference, method)(pl.from_pandas(claims.iloc[rows]))
        pd.testing.assert_index_equal(result.index, table.index[rows])
        assert result["score"].tolist() == expected["score"].to_list()
        assert result["reasons"].tolist() == expected["reasons"].to_list()
    assert detector.get_signals(result).index.equals(result.index)
    assert detector.recall(table.iloc[600:], result["signals"]).index.equals(result.index)
    assert detector.process(table.iloc[:0]).empty


def test_teach_takes_joined_rows_and_aligns_a_series(claims, detector, pickled_detector, tmp_path):
    reference = pickle.loads(pickled_detector).set_output(transform="default")
    claims.join(detector.process(claims[600:]), how="inner").to_parquet(tmp_path / "joined")
    cases = pd.read_parquet(tmp_path / "joined").sort_values("score").tail(40)
    verdicts = (claims["Paid"] > claims["Paid"].median()).astype("boolean").sort_index()
    verdicts[cases.index[0]] = pd.NA
    detector.teach(cases, verdicts)

    rows = claims[600:].index.get_indexer(cases.index)
    labels = [None, *verdicts[cases.index[1:]]]
    reference.teach(reference.process(claims[600:])[rows], labels)
    assert sum(detector.status()["verdicts"].values()) == 39
    assert detector.score(claims)["score"].tolist() == reference.score(claims)["score"].to_list()


def test_recall_aligns_the_signals_with_the_table(claims, detector):
    result = detector.process(claims[600:])
    recalled = detector.recall(claims[600:650].sort_index(), result["signals"])
    assert recalled["score"].tolist() == result["score"][:50].sort_index().tolist()


def test_series_without_matching_labels(claims, detector):
    cases = detector.process(claims[600:])[:3]
    with pytest.raises(InputError, match="each index label"):
        detector.teach(cases, pd.Series([1, 0, 0], index=cases.index + 10_000))
    detector.teach(cases, pd.Series([1, 0, 0]))
    assert detector.status()["verdicts"] == {"anomalous": 1, "normal": 2}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_rows_that_a_join_left_without_a_result_are_rejected(claims, detector, convert):
    joined = claims.join(detector.process(claims[600:]))
    with pytest.raises(InputError, match="After a join"):
        detector.teach(convert(joined), np.zeros(len(joined)))
    detector.teach(convert(joined[600:603]), [1, 0, 0])


def test_unknown_output_type_is_rejected():
    with pytest.raises(InputError, match="'numpy'"):
        Detector().set_output(transform="numpy")
