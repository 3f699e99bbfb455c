import re

import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from claimsift.records.table_parsing import to_records
from claimsift.schema.claim_schema_inference import infer_claim_schema
from claimsift.signals.base import ComputeMode, FeatureBatch, FitData
from claimsift.signals.history._activity_kernels import (
    ACTIVITY_DATA_WIDTH,
    COUNT,
    TOTAL,
    WINDOW_DAYS,
)
from claimsift.signals.history.source import RETENTION_DAYS, EntityHistorySource
from claimsift.signals.numeric_features import NumericFeatureExtractor
from tests.claim_factory import DAY_COUNT, PRICES, get_date, make_claim, make_claims


def make_fit_data(table, roles):
    records = to_records(table, roles)
    schema = infer_claim_schema(roles, records.numeric_values, records.codes)
    extractor = NumericFeatureExtractor.from_sample(records.numeric_values, schema)
    batch = FeatureBatch(records, extractor.transform(records.numeric_values))
    return FitData(batch, batch, extractor, np.random.default_rng(0))


def make_distinct_claim(id_prefix, index, **overrides):
    """Return a normal claim whose codes depend on `index`, so that it is not a duplicate."""
    procedure = list(PRICES)[index % 11]
    diagnoses = {"Dx1": f"D{index % 60}", "Dx2": f"D{(7 * index + 1) % 60}", "Dx3": "D5"}
    fields = {"Procedure": procedure, "Paid": 2 * PRICES[procedure], **diagnoses}
    return make_claim(f"{id_prefix}{index}", **fields, **overrides)


@pytest.mark.parametrize("seed", range(3))
def test_window_totals_match_brute_force_with_late_and_corrected_records(fitted_detector, seed):
    rng = np.random.default_rng(seed)
    table = make_claims(600, seed, days=500).sample(fraction=1, shuffle=True, seed=seed)
    table = table.with_columns(
        ClaimID=pl.Series([f"C{n}" for n in rng.integers(2000, size=600)]),
        Member=pl.Series([f"M{n}" for n in rng.integers(12, size=600)]),
    )
    data = make_fit_data(table, fitted_detector.roles_)
    output = EntityHistorySource.fit(data).compute_signals(data.batch, ComputeMode.LEARN)
    activity_data = output.explanation_data[:, -2 * ACTIVITY_DATA_WIDTH :]

    ids, paid = table["ClaimID"].to_numpy(), table["Paid"].to_numpy()
    days = table["Start"].cast(pl.Int64).to_numpy()
    check_count = 0
    for entity_index, entity in enumerate(fitted_detector.schema_.entities):
        entity_values = table[entity].to_numpy()
        for row in range(len(table)):
            live_rows = np.array(list({ids[n]: n for n in range(row + 1)}.values()))
            entity_rows = live_rows[entity_values[live_rows] == entity_values[row]]
            ages = days[row] - days[entity_rows]
            actual = activity_data[row, entity_index * ACTIVITY_DATA_WIDTH :]
            for window, window_days in enumerate(WINDOW_DAYS if len(entity_rows) > 1 else []):
                window_rows = entity_rows[(ages >= 0) & (ages < window_days)]
                assert actual[COUNT + window] == len(window_rows)
                assert actual[TOTAL + window] == pytest.approx(paid[window_rows].sum())
                check_count += 1
    assert check_count > 4000


def test_high_daily_claim_count_of_a_provider_is_flagged(explain_last):
    visits = [make_distinct_claim("A", n, Member=f"M-{n}") for n in range(25)]
    assert explain_last(*visits).startswith("Provider P1 has 25 claims in one day")


def test_late_claims_count_towards_their_start_date(explain_last):
    visits = [
        make_distinct_claim("A", n, Member=f"M-{n}", Provider="P-late", day_offset=100)
        for n in range(25)
    ]
    assert "has 25 claims in one day" in explain_last(*visits)
    assert "in one day" not in explain_last(make_distinct_claim("B", 3, Provider="P-late"))


def test_member_with_many_distinct_providers_is_flagged(explain_last):
    visits = [
        make_distinct_claim("A", n, Provider=f"P{n}", day_offset=DAY_COUNT + n // 3)
        for n in range(8)
    ]
    assert "Member M-new has 8 different values of Provider in 7 days" in explain_last(*visits)


def test_high_monthly_claim_count_of_a_member_is_flagged(explain_last):
    visits = [make_distinct_claim("A", n, day_offset=DAY_COUNT + 2 * n) for n in range(12)]
    assert "Member M-new has 12 claims in 30 days" in explain_last(*visits)


@pytest.mark.parametrize("gap_days", [150, 240, 300, 350])
def test_usual_volume_after_a_gap_in_dates_is_not_a_burst(gap_days):
    detector = Detector().fit(make_claims())
    later = make_claims(1500, 1, 6000, DAY_COUNT + gap_days, days=90)
    assert detector.process(later)["flagged"].mean() < 0.035


def test_burst_after_a_gap_is_compared_with_the_days_outside_the_gap():
    detector = Detector().fit(make_claims())
    day_offset = DAY_COUNT + 240
    visits = [
        make_distinct_claim("A", n, Member=f"M-{n}", day_offset=day_offset) for n in range(25)
    ]
    reason = detector.process(visits)["reasons"][-1][0]
    average = re.fullmatch(r"Provider P1 has 25 claims in one day .* average is ([\d.]+)", reason)[
        1
    ]
    earlier = make_claims().filter(
        pl.col("Provider") == "P1", pl.col("Start") > get_date(day_offset - 365)
    )
    day_count = (earlier["Start"].max() - earlier["Start"].min()).days + 1
    assert float(average) == pytest.approx(len(earlier) / day_count, abs=0.001)


def test_history_expires_by_record_time_despite_a_mistyped_year(fitted_detector):
    roles, sizes = fitted_detector.roles_, []
    history = EntityHistorySource.fit(make_fit_data(make_claims(), roles))
    for quarter in range(24):
        table = make_claims(1000, quarter, 1000 * quarter, 90 * quarter, days=90)
        table[999, "Start"] = table[999, "Start"].replace(year=2096)
        history.compute_signals(make_fit_data(table, roles).batch, ComputeMode.LEARN)
        history.end_period()
        sizes.append(len(history.log.entries))
    expected_size = RETENTION_DAYS * 1000 / 90
    assert expected_size < min(sizes[12:]) <= max(sizes) < 1.6 * expected_size


def test_baseline_count_in_a_reason_reflects_highly_active_members():
    members = "M" + (pl.int_range(pl.len()) % 50).cast(pl.String)
    detector = Detector().fit(make_claims().with_columns(Member=members))
    # The new member has no history. The others' claims have about two more in the week before.
    procedures = [{"Procedure": code, "Paid": 2 * price} for code, price in PRICES.items()][:11]
    claims = [
        make_claim(f"A{n}", DAY_COUNT + n // 4, Provider=f"P{n}", Dx1=f"D{n}", **procedures[n % 11])
        for n in range(28)
    ]
    reasons = " ".join(detector.process(claims)["reasons"].explode().drop_nulls())
    assert set(
        re.findall(r"claims in 7 days up to this one; (?:about )?([\d or]+) is usual", reasons)
    ) == {"3"}


@pytest.mark.parametrize("seed", range(3))
def test_index_after_eviction_equals_one_rebuilt_from_the_log(fitted_detector, seed):
    rng = np.random.default_rng(seed)

    def make_quarter(index):
        """Some records arrive late, and some correct those of any earlier quarter."""
        table = make_claims(500, seed + index, first_day=90 * index, days=90)
        ids = pl.Series([f"C{n}" for n in rng.integers(4000 * (index + 1), size=500)])
        table = table.with_columns(ClaimID=ids).sample(fraction=1, shuffle=True, seed=index)
        return make_fit_data(table, fitted_detector.roles_)

    history, eviction_count = EntityHistorySource.fit(make_quarter(0)), 0
    extractor = fitted_detector.pipeline.scorer.extractor
    for index in range(24):
        batch = make_quarter(index).batch
        rebuilt = EntityHistorySource.from_state(history.to_state(), extractor)
        expected = rebuilt.compute_signals(batch, ComputeMode.LEARN).statistics
        actual = history.compute_signals(batch, ComputeMode.LEARN).statistics
        np.testing.assert_array_equal(actual, expected)
        size = len(history.log.entries)
        history.end_period()
        eviction_count += len(history.log.entries) < size
    assert eviction_count >= 3


@pytest.mark.parametrize(
    ("first_day", "day_count"),
    [
        *((365 * years, days) for years in (2, 10) for days in (5, 360, 900)),
        # The latest seven months, with the next year.
        (DAY_COUNT - 210 + 365, 210),
    ],
)
def test_misdated_records_do_not_expire_the_history(fitted_detector, first_day, day_count):
    roles, table = fitted_detector.roles_, make_claims(3000)
    history = EntityHistorySource.fit(make_fit_data(table, roles))
    misdated = make_claims(5000, 1, 3000, first_day, day_count)
    for chunk in (table, *misdated.iter_slices(1000)):
        history.compute_signals(make_fit_data(chunk, roles).batch, ComputeMode.LEARN)
        history.end_period()
    assert set(table["ClaimID"]) <= set(history.log.ids.astype(str))
