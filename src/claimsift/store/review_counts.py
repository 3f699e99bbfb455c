"""The definition of a review and of a find, for every interface that reports them."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from claimsift.store import schema
from claimsift.store.cases import ANOMALOUS, NORMAL
from claimsift.store.subjects import SUBJECT_NUMBER

_CASES, _VERDICTS = schema.cases, schema.verdicts
# An unsure verdict decides nothing, so it is not a review.
_REVIEW_VERDICTS = (ANOMALOUS, NORMAL)


class ReviewCounts(NamedTuple):
    find_count: int
    review_count: int

    @property
    def find_rate(self) -> float:
        return self.find_count / self.review_count


def count_reviews(case_counts: Mapping[str, int]) -> ReviewCounts:
    """Summarize the result of `cases.count_by_verdict`."""
    return ReviewCounts(case_counts[ANOMALOUS], sum(map(case_counts.__getitem__, _REVIEW_VERDICTS)))


def list_reviews(connection: Connection) -> list[tuple[bool, int]]:
    """Return whether each review is a find, and the event of its latest verdict, oldest first.

    The join is by case, because a correction carries a verdict to another record number.
    """
    event = func.max(_VERDICTS.c.event)
    query = (
        select(_CASES.c.verdict, event)
        .join_from(_CASES, _VERDICTS, _CASES.c.case_key == _VERDICTS.c.case_key)
        .where(_CASES.c.verdict.in_(_REVIEW_VERDICTS), SUBJECT_NUMBER.is_not(None))
        .group_by(_CASES.c.case_key, _CASES.c.verdict)
        .order_by(event, _CASES.c.case_key)
    )
    return [(verdict == ANOMALOUS, event) for verdict, event in connection.execute(query)]
