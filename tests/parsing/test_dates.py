from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from claimsift.parsing.dates import format_timestamp, parse_date, parse_dates


def format_candidates(value):
    return {format_timestamp(seconds) for seconds in parse_date(value) if not np.isnan(seconds)}


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-14", "2024/3/14", "14.03.2024", "3/14/24", "14-Mar-24", "14MAR2024"),
        *("Thursday, March 14th, 2024", "2024年3月14日", "20240314", "45365", "2024-03-14 00:00"),
        *(20240314, 45365.0, 1710374400, 1710374400000, date(2024, 3, 14)),
        *("03142024", "14032024", 3142024),
        np.datetime64("2024-03-14", "ns"),
    ],
)
def test_date_formats_parse_to_the_same_date(value):
    assert format_candidates(value) == {"2024-03-14"}


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-14T15:30:00Z", "2024-03-14T15:30:00-08:00", "3/14/2024 3:30 PM"),
        *(
            "2024年3月14日 下午3:30",
            "2024年3月14日15时30分",
            "20240314153000",
            "14MAR2024:15:30:00",
        ),
        45365 + 15.5 / 24,
        "14-MAR-24 03.30.00.000000000 PM",
        "2024-03-14-15.30.00.000000",
        datetime(2024, 3, 14, 15, 30, tzinfo=timezone(timedelta(hours=-5))),
    ],
)
def test_datetime_formats_parse_to_the_same_timestamp(value):
    assert format_candidates(value) == {"2024-03-14 15:30:00"}


def test_ambiguous_date_has_day_first_and_month_first_candidates():
    assert [format_timestamp(seconds) for seconds in parse_date("03/04/2024")] == [
        "2024-04-03",
        "2024-03-04",
    ]


@pytest.mark.parametrize(
    "value", ["2024-02-30", "13/13/2024", "soon", "0", "2024-03-14 25:00", 7, 2024, "031424"]
)
def test_invalid_date_has_no_candidates(value):
    assert not format_candidates(value)


DATE_FORMATS = [
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%d-%m-%y",
    "%m/%d/%Y %H:%M",
]
DATETIMES = st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.builds(datetime.strftime, DATETIMES, st.sampled_from(DATE_FORMATS)) | st.text()))
def test_parse_dates_matches_parse_date(texts):
    candidates = parse_dates(pl.Series(texts, dtype=pl.String))
    expected = np.array([parse_date(text) for text in texts]).reshape(-1, 2)
    assert_array_equal(np.column_stack([candidates.first, candidates.second]), expected)


def test_timezone_aware_column_keeps_its_wall_clock_time():
    timestamp = datetime(2024, 3, 14, 15, 30, tzinfo=UTC)
    cells = pl.Series([timestamp]).dt.replace_time_zone("America/Los_Angeles")
    assert parse_dates(cells).first.tolist() == [timestamp.timestamp()]
