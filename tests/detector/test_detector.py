import numpy as np
import polars as pl
import pytest

from claimsift import Detector, InputError, ModelFileError
from tests.claim_factory import DAY_COUNT, make_claim, make_claims


def make_numeric_table(row_count, seed=0):
    values = np.random.default_rng(seed).normal(size=(row_count, 4))
    return pl.DataFrame(values, schema=list("abcd"))


def make_tied_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "size": rng.choice([1.5, 2.5, 9.5], row_count, p=[0.5, 0.35, 0.15]),
            "kind": rng.choice(["x", "y"], row_count),
        }
    )


def make_claim_table(row_count, seed=0):
    return make_claims(row_count, seed, 10**6 * seed, DAY_COUNT * seed, days=row_count // 20)


@pytest.mark.parametrize("budget", [0.001, 0.02, 0.1])
@pytest.mark.parametrize("make_table", [make_numeric_table, make_tied_table, make_claim_table])
def test_flag_rate_stays_near_the_budget(make_table, budget):
    detector = Detector(budget=budget)
    first_flags = detector.fit_score(make_table(7200))["flagged"]
    assert first_flags.sum() == pytest.approx(budget * 7200, rel=0.1, abs=5)
    later_flags = detector.process(make_table(80_000, 1))["flagged"]
    assert later_flags.mean() == pytest.approx(budget, rel=0.3)


def test_identical_rows_are_flagged_at_the_budget_rate():
    table = pl.DataFrame({"a": [1.5] * 5000, "b": ["x"] * 5000})
    assert Detector().fit_score(table)["flagged"].mean() == pytest.approx(0.02, abs=0.002)


def test_budget_change_takes_effect_immediately():
    detector = Detector().fit(make_numeric_table(5000))
    detector.budget = 0.1
    flagged = detector.score(make_numeric_table(5000, 1))["flagged"]
    assert flagged.mean() == pytest.approx(0.1, rel=0.2)


def test_one_percent_of_inliers_score_above_0_5():
    detector = Detector().fit(make_numeric_table(20_000))
    scores = detector.score(make_numeric_table(50_000, 1))["score"]
    assert (scores > 0.5).mean() == pytest.approx(0.01, rel=0.3)


def test_fit_score_processes_in_time_order_and_returns_input_order():
    table = make_claims(3000).unique("Start", keep="first", maintain_order=True)
    assert (
        Detector()
        .fit_score(table.reverse())["score"]
        .reverse()
        .equals(Detector().fit_score(table)["score"])
    )


def test_only_flagged_rows_have_reasons():
    result = Detector().fit_score(make_claims())
    assert (result["reasons"].list.len() > 0).equals(result["flagged"])


@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_fit_on_a_few_rows_converges_to_the_budget(row_count):
    table = make_claims()
    detector = Detector().fit(table[:row_count])
    result = detector.process(table[row_count:])
    assert result["score"].is_between(0, 1).all()
    assert result["flagged"][-3000:].mean() == pytest.approx(0.02, rel=0.5)


def test_label_column_is_not_a_feature():
    table = make_claims(2000)
    labeled = table.with_columns(fraud=pl.int_range(2000) % 97 == 0)
    assert Detector().fit_score(labeled)["score"].equals(Detector().fit_score(table)["score"])


def test_columns_are_matched_by_name():
    table = make_claims(2000)
    detector = Detector().fit(table)
    assert detector.score(table.select(reversed(table.columns))).equals(detector.score(table))
    with pytest.raises(InputError, match="Paid"):
        detector.score(table.drop("Paid"))


def test_column_that_was_empty_at_the_fit_is_scored_later():
    detector = Detector().fit(make_claims(2000).with_columns(Dx3=None, Units=None))
    later = detector.process(make_claims(6000, 1, 10_000, DAY_COUNT))
    assert later["flagged"][-3000:].mean() < 0.04
    assert detector.score([make_claim("A", day_offset=2 * DAY_COUNT, Dx3="D-unseen")])["flagged"][0]


def test_empty_batch_returns_an_empty_result():
    table = make_numeric_table(100)
    detector = Detector().fit(table)
    assert detector.process(table[:0]).schema == detector.score(table).schema


def test_invalid_usage_raises_a_descriptive_error(tmp_path):
    with pytest.raises(InputError, match="not fitted"):
        Detector().score(make_numeric_table(3))
    with pytest.raises(InputError, match="budget"):
        Detector(budget=2)
    with pytest.raises(InputError, match="no records"):
        Detector().fit(make_numeric_table(0))
    Detector().fit(make_numeric_table(50)).save(tmp_path / "model")
    (tmp_path / "truncated").write_bytes((tmp_path / "model").read_bytes()[:-40])
    with pytest.raises(ModelFileError, match="truncated"):
        Detector.load(tmp_path / "truncated")


@pytest.mark.parametrize("seed", [-1, 0.5, "0", np.random.RandomState(0)])
def test_unserializable_seed_is_rejected_by_the_constructor(seed):
    with pytest.raises(InputError, match="seed"):
        Detector(random_state=seed)
