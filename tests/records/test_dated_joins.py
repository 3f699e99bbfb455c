from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from claimsift.errors import InputError
from claimsift.records.lookup_join import join_dicts, join_frames, join_tables
from claimsift.records.lookup_table import LookupTable
from claimsift.records.period_index import PeriodIndex
from claimsift.records.table_parsing import to_records
from claimsift.schema.role_inference import infer_roles
from tests.coverage_tables import make_coverage_tables

GAP = "days_outside_coverage"


def build_claims(*dates):
    return pl.DataFrame({"MemberID": "M1", "ServiceDate": dates})


def test_gap_is_the_distance_to_the_nearest_of_overlapping_spans():
    rng = np.random.default_rng(0)
    keys, starts = np.arange(120) % 30, rng.integers(0, 300, 120).astype(float)
    ends = starts + rng.integers(0, 90, 120)
    record_keys, days = rng.integers(0, 30, 2000), rng.integers(-20, 420, 2000).astype(float)
    rows, gaps = PeriodIndex(keys, starts, ends).find_rows(record_keys, days)
    distances = np.maximum(starts - days[:, None], days[:, None] - ends).clip(min=0)
    distances[keys != record_keys[:, None]] = np.inf
    assert (gaps == distances.min(axis=1)).all()
    assert (gaps == distances[np.arange(2000), rows]).all()


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        (("EffectiveDate", "TermDate"), ("01/01/2024", "02/29/2024", "04/01/2024", None)),
        (("ELIG_BEGIN_DT", "ELIG_END_DT"), (20240101, 20240229, 20240401, 99991231)),
        (("start_month", "end_month"), ("2024-01", "2024-02", "2024-04", "2024-12")),
    ],
)
def test_span_includes_both_of_its_ends(names, cells):
    spans = {"MemberID": "M1", "Plan": ["A", "B"], names[0]: cells[::2], names[1]: cells[1::2]}
    claims = build_claims("2024-02-29 23:00:00", "2024-04-01", "2024-12-31")
    joined = join_frames(claims, pl.DataFrame(spans))
    assert joined.select("Plan", GAP).rows() == [("A", 0), ("B", 0), ("B", 0)]


@pytest.mark.parametrize(
    ("name", "cells"),
    [("snapshot_date", ["2024-01-01", "2023-01-01"]), ("Year", [2024, 2023])],
)
def test_record_gets_the_latest_snapshot_up_to_its_date(name, cells):
    snapshots = pl.DataFrame({"MemberID": "M1", name: cells, "Plan": ["new", "old"]})
    claims = build_claims("2022-06-01", "2023-12-31", "2024-01-01")
    assert join_frames(claims, snapshots)["Plan"].to_list() == ["old", "old", "new"]
    with pytest.raises(InputError, match="more than one row"):
        join_frames(claims, snapshots.vstack(snapshots.with_columns(Plan=pl.lit("other"))))


def test_death_date_applies_outside_the_span_that_has_it():
    spans = {
        "MemberID": "M1",
        "coverage_start": ["2023-01-01", "2024-01-01"],
        "coverage_end": ["2023-06-30", "2024-01-31"],
        "death_date": ["2023-06-15", None],
    }
    joined = join_frames(build_claims("2024-05-01"), pl.DataFrame(spans))
    assert joined["death_date"].to_list() == ["2023-06-15"]


def test_gap_is_missing_where_the_table_does_not_show_coverage():
    claims, spans = make_coverage_tables(1000)
    assert {-1, 0} < set(join_frames(claims, spans)[GAP])
    later_claims = claims.with_columns(pl.col("ServiceDate") + timedelta(366))
    assert join_frames(later_claims, spans)[GAP].count() == 0
    assert join_frames(claims, spans.head(200))[GAP].min() == 0


def test_single_dicts_and_batches_join_as_a_frame_does():
    claims, spans = make_coverage_tables(600)
    claims[5, "ServiceDate"], claims[6, "MemberID"] = None, None
    joins = [LookupTable("spans", spans)]
    frame = join_tables(claims, joins, lambda: infer_roles(claims))[0]
    roles = infer_roles(frame, None, frame.columns[claims.width :])
    expected = to_records(frame, roles).to_frame()
    stored = [LookupTable.from_stored(*joins[0].to_stored())]
    for size in (100, 600):
        chunks = (join_dicts(rows.to_dicts(), stored, roles) for rows in claims.iter_slices(size))
        assert pl.concat(to_records(rows, roles).to_frame() for rows in chunks).equals(expected)


def test_serial_claim_id_is_not_joined_to_the_members_id():
    claims = pl.DataFrame({"Id": [1, 2, 3], "PROVIDER": [1, 2, 3], "PATIENT": [3, 3, 1]})
    members = pl.DataFrame({"Id": [1, 2, 3], "BIRTHDATE": [date(1950 + n, 1, 1) for n in range(3)]})
    assert join_frames(claims, members)["BIRTHDATE"].dt.year().to_list() == [1952, 1952, 1950]
    assert join_frames(claims, members, "id")["BIRTHDATE"].equals(members["BIRTHDATE"])
    with pytest.raises(InputError, match="key='COLUMN=COLUMN'"):
        join_frames(claims.with_columns(PATIENT=9), members)
    # Version 0.2.0 stored no settings.
    stored = LookupTable.from_stored("members", members, None)
    assert join_tables(claims, [stored], None)[0]["BIRTHDATE"].equals(members["BIRTHDATE"])


def test_rare_lines_without_coverage_are_flagged():
    joined = join_frames(*make_coverage_tables(1000))
    reasons = Detector(budget=0.03).fit_score(joined)["reasons"].filter(joined[GAP] != 0)
    assert len(reasons) > 10 and all("coverage" in texts[0] for texts in reasons)
