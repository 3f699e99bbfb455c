"""Comparing a file's dates with the dates of a workspace's records."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.history_summary import HistorySummary
from claimsift.io.input_file import InputFile
from claimsift.parsing.dates import SECONDS_PER_DAY, format_timestamp, parse_dates
from claimsift.records.records import Records
from claimsift.schema.column_names import quote_text
from claimsift.schema.roles import DATE_ORDERS, SECONDS_FORMAT, Role, Roles

# The limit for a gap after the history. Annual data has gaps of a year.
_MAX_FORWARD_GAP_DAYS = 450
# The limit for a gap before the history, and for any gap in a first file.
_MAX_OTHER_GAP_DAYS = 5 * 365
# Fewer rows are typos, which scoring flags.
_MIN_MISDATED_ROWS = 100
_MIN_SHIFTED_ROWS = 10
_MIN_SHIFTED_ENTITIES = 3
_MAX_DELAY_DAYS = 14
_DAYS_PER_YEAR = 365.25
_MAX_SHIFT_YEARS = 5
# Days after the history: those in which a file with the next year's number starts, and before
# them those that it leaves empty despite its late claims.
_NEXT_YEAR_DAYS, _SKIPPED_DAYS = (366, 450), (31, 270)


def resolve_date_order(
    columns: Mapping[str, pl.Series], history: pl.DataFrame, roles: Roles, input_file: InputFile
) -> dict[str, str]:
    """Return the order of each date column if all are ambiguous and the history shows another.

    Raise InputError if the history casts doubt on the order of the earlier files.
    """
    name = next(iter(roles.get_columns(Role.TIME)), "")
    if name not in columns or roles.formats.get(name) == SECONDS_FORMAT:
        return {}
    # Any unambiguous date settles the order.
    parsed = {}
    for column in sorted(roles.date_columns.intersection(columns), key=name.__ne__):
        parsed[column] = candidates = parse_dates(columns[column].unique())
        if (np.isnan(candidates.first) != np.isnan(candidates.second)).any():
            return {}
        if not np.nan_to_num(parsed[name].first - parsed[name].second).any():
            return {}
    readings = [
        np.unique(seconds[~np.isnan(seconds)] // SECONDS_PER_DAY)
        for seconds in (parsed[name].first, parsed[name].second)
    ]
    stored = history[name].drop_nulls()
    earlier_orders = {roles.formats.get(column) for column in parsed}.intersection(DATE_ORDERS)
    if len(earlier_orders) != 1 or stored.is_empty():
        return {}
    index = DATE_ORDERS.index(earlier_orders.pop())
    days, other_days, other_order = readings[index], readings[1 - index], DATE_ORDERS[1 - index]
    last_day = np.quantile(parse_dates(stored).first, 0.995) // SECONDS_PER_DAY
    delay, other_delay = (abs(np.median(values) - last_day) for values in (days, other_days))
    # Swapping the fields turns days of one month into the same day of several months.
    is_daily = stored.dt.day().n_unique() > 3
    if is_daily and np.ptp(days) < 12 < np.ptp(other_days):
        return {}
    is_other_compact = is_daily and np.ptp(other_days) < 12 < np.ptp(days)
    if is_other_compact and (other_delay < delay or other_delay <= 31):
        input_file.add_note(
            f"column {quote_text(name)} is read {other_order}, unlike in earlier files: "
            f"{_format_range(other_days)}, not {_format_range(days)}. Override that with --dates."
        )
        return dict.fromkeys(parsed, other_order)
    if is_other_compact or (delay > _MAX_DELAY_DAYS and other_delay < min(delay, 31) and is_daily):
        raise InputError(
            f"Column {quote_text(name)} could be {_format_range(days)}, in the order of earlier "
            f"files, or {_format_range(other_days)}. Settle it with --dates day-first or "
            "--dates month-first."
        )
    return {}


def count_days(seconds: np.ndarray) -> np.ndarray:
    """Return shape (2, n_days): the distinct days since 1970 in `seconds`, and their counts."""
    return np.array(np.unique(seconds[np.isfinite(seconds)] // SECONDS_PER_DAY, return_counts=True))


def find_time_gap(day_counts: Sequence[np.ndarray], stored_times: pl.Series) -> str | None:
    """Describe the days that a long gap separates from `stored_times`, or return None.

    `day_counts` has results of `count_days`. If no time is stored, their median is the reference.
    """
    days, counts = np.hstack(day_counts)
    if not len(days):
        return None
    if stored_times.count():
        first, last = _compute_day_range(stored_times)
        limits = [(1, last, _MAX_FORWARD_GAP_DAYS, 0.1), (-1, first, _MAX_OTHER_GAP_DAYS, 0.5)]
    else:
        median = np.quantile(days, 0.5, weights=counts, method="inverted_cdf")
        limits = [(1, median, _MAX_OTHER_GAP_DAYS, 0.5)]
    for sign, reference, limit, min_fraction in limits:
        offsets = sign * (days - reference)
        steps = np.unique(np.append(offsets[offsets > 0], 0))
        for index in np.flatnonzero(np.diff(steps) > limit)[:1]:
            is_misdated = offsets > steps[index]
            count = int(counts[is_misdated].sum())
            if count >= min(_MIN_MISDATED_ROWS, max(10, min_fraction * counts.sum())):
                return (
                    f"has {count:,} dates, {_format_range(days[is_misdated])}, that are more than "
                    f"{limit:,} days {'after' if sign > 0 else 'before'} those of the "
                    f"{'workspace' if stored_times.count() else 'other rows'}"
                )
    return None


def find_skipped_year(day_counts: Sequence[np.ndarray], stored_times: pl.Series) -> str | None:
    """Like `find_time_gap`, for days that would directly follow the stored ones a year earlier.

    The next year's file has no such gap, and the same months of the next year end before them.
    """
    days, counts = np.hstack(day_counts)
    if not stored_times.count():
        return None
    last = _compute_day_range(stored_times)[1]
    next_year_count, skipped_count = (
        counts[(days > last + start) & (days <= last + stop)].sum()
        for start, stop in (_NEXT_YEAR_DAYS, _SKIPPED_DAYS)
    )
    if next_year_count < max(_MIN_SHIFTED_ROWS, counts.sum() / 20, 4 * skipped_count):
        return None
    is_misdated = days > last + _SKIPPED_DAYS[1]
    return (
        f"has {int(counts[is_misdated].sum()):,} dates, {_format_range(days[is_misdated])}, that "
        f"skip a year after those of the workspace, which end about {_format_range(last)}"
    )


def find_shifted_lags(
    records: Records, name: str, summary: HistorySummary
) -> tuple[str, str] | None:
    """Return the time column and its problem, if it has moved by years against the date `name`."""
    roles = records.roles
    time_name = next(iter(roles.get_columns(Role.TIME)), name)
    if len(records) < _MIN_SHIFTED_ROWS or time_name == name or not summary.has_values(time_name):
        return None
    if (lag_range := summary.compute_lag_range(name, time_name)) is None:
        return None
    dates, times = (records.numeric_values[:, roles.column_indices[n]] for n in (name, time_name))
    deviations = (dates - times) / SECONDS_PER_DAY - sum(lag_range) / 2
    has_dates = np.isfinite(deviations)
    deviations = deviations[has_dates]
    years = np.rint(deviations / _DAYS_PER_YEAR)
    tolerance = (lag_range[1] - lag_range[0]) / 2 + 2
    is_shifted = (years != 0) & (np.abs(years) <= _MAX_SHIFT_YEARS)
    is_shifted &= np.abs(deviations - years * _DAYS_PER_YEAR) <= tolerance
    if (count := np.count_nonzero(is_shifted)) < max(_MIN_SHIFTED_ROWS, len(deviations) / 2):
        return None
    # The lines of one late claim, or of one member, are a single observation.
    shifted_codes = records.codes[has_dates][is_shifted]
    entity_counts = [
        len(np.unique(shifted_codes[:, roles.column_indices[entity]]))
        for entity in roles.get_columns(Role.ENTITY)
    ]
    if max(entity_counts, default=count) < _MIN_SHIFTED_ENTITIES:
        return None
    shift = int(np.quantile(years[is_shifted], 0.5, method="nearest"))
    return time_name, (
        f"has {count:,} dates that are about {round(abs(shift) * _DAYS_PER_YEAR):,} days "
        f"{'earlier' if shift > 0 else 'later'}, relative to {quote_text(name)}, than in the "
        "workspace"
    )


def _compute_day_range(stored_times: pl.Series) -> np.ndarray:
    """Return the first and the last day of `stored_times`, apart from stray ones."""
    stored_days = parse_dates(stored_times.drop_nulls()).first // SECONDS_PER_DAY
    return np.quantile(stored_days, [0.005, 0.995], method="nearest")


def _format_range(days: np.ndarray) -> str:
    first, last = (format_timestamp(day * SECONDS_PER_DAY) for day in (days.min(), days.max()))
    return first if first == last else f"{first} to {last}"
