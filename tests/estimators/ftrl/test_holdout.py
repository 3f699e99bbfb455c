import numpy as np
import pandas as pd
import pytest

from claimsift import FTRLFMClassifier, InputError
from claimsift.estimators.ftrl.holdout import split_by_entity_and_time
from claimsift.estimators.ftrl.maturity import MaturityMetric, train_until_mature


def split_rows(labels, entities, times):
    entities, rng = entities.astype(np.uint64), np.random.default_rng(0)
    return split_by_entity_and_time(labels, entities, times, 20, 250, rng)


@pytest.mark.parametrize("has_entity_labels", [False, True])
def test_test_rows_are_later_and_of_other_entities(has_entity_labels):
    rng = np.random.default_rng(0)
    entities, times = rng.integers(1, 60, 3000), rng.random(3000)
    labels = (entities % 10 == 0 if has_entity_labels else rng.random(3000) < 0.1).astype(float)
    training_rows, test_rows, _ = split_rows(labels, entities, times)
    assert set(entities[training_rows]).isdisjoint(entities[test_rows])
    assert times[training_rows].max() <= times[test_rows].min()
    for rows in (training_rows, test_rows):
        assert np.bincount(labels[rows].astype(int), minlength=2).min() >= 20


def test_missing_entities_and_times_leave_both_classes_on_each_side():
    labels = np.repeat([0.0, 1.0], 150)
    training_rows, test_rows, _ = split_rows(labels, np.zeros(300), np.full(300, np.nan))
    assert sorted([*training_rows, *test_rows]) == list(range(300))
    assert (labels[training_rows].sum(), labels[test_rows].sum()) == (100, 50)


def test_class_dominated_by_one_entity_has_enough_test_rows():
    rng = np.random.default_rng(0)
    entities = np.r_[np.repeat(np.arange(1, 12), [70] + [4] * 10), rng.integers(12, 40, 400)]
    labels = (entities < 12).astype(float)
    training_rows, test_rows, _ = split_rows(labels, entities, rng.random(len(labels)))
    assert min(labels[training_rows].sum(), labels[test_rows].sum()) >= 20


def test_class_of_one_entity_is_not_tested():
    entities = np.arange(600) % 6 + 1
    labels = (entities == 1).astype(float)
    assert not labels[split_rows(labels, entities, np.arange(600.0)).test_rows].any()


def test_deferred_rows_are_learned_only_after_the_last_measurement():
    labels, learned_rows = np.tile([0.0, 1.0], 600), []
    split = split_rows(labels, np.zeros(1200), np.arange(1200.0))

    def predict_rows(rows):
        assert set(rows).isdisjoint(learned_rows)
        return labels[rows] if len(learned_rows) > 100 else np.full(len(rows), 0.5)

    steps = train_until_mature(
        labels,
        lambda rows, _: learned_rows.extend(rows),
        predict_rows,
        MaturityMetric(),
        split=split,
    )
    assert list(steps) == [1, 2]
    assert sorted(learned_rows[200:]) == split.deferred_rows.tolist()


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pd.Categorical])
def test_memorized_groups_are_not_mature_on_held_out_groups(convert):
    providers = np.random.default_rng(0).integers(30, size=1500)
    X, y = pd.DataFrame({"provider": [f"P{code}" for code in providers]}), providers % 2
    model = FTRLFMClassifier(bits=14)
    assert model.fit_until_mature(X, y).mature_
    assert not model.fit_until_mature(X, y, groups=convert(X["provider"])).mature_


def test_relation_that_ends_is_not_mature_on_later_records():
    y = np.random.default_rng(0).integers(2, size=2000)
    X = np.where(np.arange(2000) < 1750, y, 1 - y)[:, None]
    times = pd.date_range("2024-01-01", periods=2000, freq="h")
    model = FTRLFMClassifier(bits=14, maturity_level=0.7)
    assert model.fit_until_mature(X, y).mature_
    assert not model.fit_until_mature(X, y, times=times).mature_
    for name, values in [("times", "date"), ("times", ["May"] * 2000), ("groups", y)]:
        with pytest.raises(InputError, match=f"`{name}`"):
            model.fit_until_mature(X, y, **{name: values})
