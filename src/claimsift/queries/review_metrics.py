"""Review and flagging metrics over time, doubted verdicts and suspect groups."""

from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from claimsift.queries.case_rows import CaseRow, get_case_rows
from claimsift.queries.read_model import ReadModel
from claimsift.store import audit_log, review_counts
from claimsift.store.cases import ANOMALOUS, NORMAL
from claimsift.workspace.reader import WorkspaceReader

_MAX_BUCKETS = 24
_MIN_REVIEWS_PER_BUCKET = 10
# With fewer expected flags than this, a bucket's rate is mostly sampling noise.
_MIN_FLAGS_PER_BUCKET = 10
_DATE_SAMPLE_SIZE = 1000
_MAX_DOUBTED_CASES = 20


class ReviewBucket(NamedTuple):
    """Consecutive anomalous or normal verdicts. Positions are one-based and inclusive."""

    first_position: int
    last_position: int
    find_count: int
    ended_at: datetime


class FlagRateBucket(NamedTuple):
    """Consecutive records."""

    record_count: int
    flagged_count: int
    # In days since 1970; NaN if the records have no date.
    median_day: float


def compute_review_buckets(reader: WorkspaceReader) -> list[ReviewBucket]:
    """Return buckets in review order. Each case counts once, with its latest verdict."""
    with reader.database.begin_read() as connection:
        reviews = review_counts.list_reviews(connection)
        is_find, events = np.array([row[0] for row in reviews]), [row[1] for row in reviews]
        bounds = _split_range(len(reviews), _MIN_REVIEWS_PER_BUCKET)
        timestamps = audit_log.get_event_timestamps(
            connection, [events[stop - 1] for _, stop in bounds]
        )
    return [
        ReviewBucket(start + 1, stop, int(is_find[start:stop].sum()), timestamps[events[stop - 1]])
        for start, stop in bounds
    ]


def compute_flag_rate_buckets(read_model: ReadModel) -> list[FlagRateBucket]:
    """Return buckets in scoring order."""
    is_current, date_column = read_model.is_current, read_model.schema.start_date
    flagged_numbers = read_model.case_numbers[read_model.cases["flagged"].to_numpy()]
    # Retention leaves the first record numbers unused.
    offset = int(np.argmax(is_current)) if len(is_current) else 0
    min_size = round(_MIN_FLAGS_PER_BUCKET / read_model.settings["budget"])
    buckets = []
    for start, stop in _split_range(len(is_current) - offset, min_size):
        sample = slice(offset + start, offset + stop, (stop - start) // _DATE_SAMPLE_SIZE + 1)
        days = read_model.columns[date_column][sample] if date_column else np.zeros(0)
        days = days[is_current[sample][: len(days)] & np.isfinite(days)]
        low, high = np.searchsorted(flagged_numbers, [sample.start, sample.stop])
        if record_count := np.count_nonzero(is_current[sample.start : sample.stop]):
            median_day = float(np.median(days)) if len(days) else np.nan
            buckets.append(FlagRateBucket(int(record_count), int(high - low), median_day))
    return buckets


def count_cases_by_family(read_model: ReadModel) -> list[dict[str, Any]]:
    """Count the cases, reviews and finds of each signal family. A case can have several."""
    verdict = pl.col("verdict")
    counts = (
        read_model.cases.select("verdict", family="families")
        .explode("family")
        .drop_nulls("family")
        .group_by("family")
        .agg(
            case_count=pl.len(),
            review_count=verdict.is_in([ANOMALOUS, NORMAL]).sum(),
            find_count=(verdict == ANOMALOUS).sum(),
        )
    )
    return counts.sort("case_count", "family", descending=[True, False]).to_dicts()


def get_doubted_cases(
    reader: WorkspaceReader, read_model: ReadModel
) -> list[tuple[CaseRow, float]]:
    """Return the cases whose verdict is probably wrong, each with its label error probability."""
    entries = [
        entry
        for entry in read_model.settings["detector"]["second_look"]
        if read_model.has_current_record(entry["number"])
    ][:_MAX_DOUBTED_CASES]
    rows = get_case_rows(reader, read_model, [entry["number"] for entry in entries])
    return [(row, entry["doubt"]) for row, entry in zip(rows, entries, strict=True)]


def get_suspect_groups(read_model: ReadModel) -> list[dict[str, Any]]:
    """Return the detector's groups, adding a one-based `rank` and current `record_numbers`."""
    groups = []
    for rank, group in enumerate(read_model.settings["detector"]["suspect_groups"], 1):
        record_numbers = list(filter(read_model.has_current_record, group["numbers"]))
        groups.append(group | {"rank": rank, "record_numbers": record_numbers})
    return groups


def _split_range(length: int, min_size: int) -> list[tuple[int, int]]:
    """Return the start and stop of each of up to `_MAX_BUCKETS` equal parts of `range(length)`."""
    bucket_count = min(max(length // min_size, 1), _MAX_BUCKETS, length)
    return list(pairwise(np.linspace(0, length, bucket_count + 1).astype(int).tolist()))
