"""Probabilities and expected losses of stored cases. They are derived on reading, not stored."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
from sqlalchemy import Connection, select

from claimsift.scoring.case_probability import (
    CaseCalibration,
    build_reliability_table,
    compute_calibration_error,
    predict_from_earlier_reviews,
    sort_by_expected_loss,
)
from claimsift.store import schema
from claimsift.store.decisions import read_latest_reviews
from claimsift.store.subjects import SUBJECT_NUMBER, match_subjects

# The curve follows the models as they improve, and its cost does not grow with the history.
_MAX_REVIEWS = 2000
_CASE_TYPES = {
    "subject_number": pl.Int64,
    "priority": pl.Float64,
    "amount": pl.Float64,
    "origin": pl.String,
}


class CalibrationReport(NamedTuple):
    """`bins` are the rows of `build_reliability_table`. `error` is None without reviews."""

    calibration: CaseCalibration
    bins: list[dict]
    error: float | None


def load_calibration(connection: Connection) -> CaseCalibration:
    return CaseCalibration.fit(read_latest_reviews(connection, _MAX_REVIEWS))


def estimate_losses(
    connection: Connection, calibration: CaseCalibration, subject_numbers: Sequence[int]
) -> pl.DataFrame:
    """Return the cases of `subject_numbers` with `add_estimates`, by descending expected loss."""
    query = select(SUBJECT_NUMBER, *schema.cases.c["priority", "amount", "origin"])
    rows = connection.execute(query.where(match_subjects(subject_numbers))).all()
    stored_cases = pl.DataFrame(list(zip(*rows, strict=True)) or None, _CASE_TYPES, orient="col")
    return sort_by_expected_loss(calibration.add_estimates(stored_cases.sort("subject_number")))


def read_estimates(
    connection: Connection, subject_numbers: Sequence[int]
) -> tuple[CaseCalibration, dict[int, dict]]:
    """Return the calibration, and the rows of `estimate_losses` by subject number."""
    calibration = load_calibration(connection)
    rows = estimate_losses(connection, calibration, subject_numbers).to_dicts()
    return calibration, {row["subject_number"]: row for row in rows}


def build_calibration_report(connection: Connection) -> CalibrationReport:
    """Compare the latest reviews with what the reviews before each had predicted for it."""
    reviews = read_latest_reviews(connection, _MAX_REVIEWS)
    probabilities = predict_from_earlier_reviews(reviews)
    table = build_reliability_table(probabilities, reviews["is_find"].to_numpy())
    error = compute_calibration_error(table) if len(table) else None
    return CalibrationReport(CaseCalibration.fit(reviews), table.to_dicts(), error)
