"""Detecting that a column of numbers has another unit than in a workspace's records."""

import numpy as np
import polars as pl

from claimsift.io.history_summary import (
    MIN_VALUES,
    HistorySummary,
    get_magnitudes,
    summarize_magnitudes,
)
from claimsift.records.records import Records
from claimsift.schema.roles import Role

_MAX_SAMPLE_ROWS = 100_000
_MIN_DISTINCT_CENTS = 3
_MAX_SCALE_RATIO = 20
_MIN_STORED_RATIOS = 3
_MIN_STORED_PRICES = 10
_MAX_PRICED_ROWS = 200
# The powers of ten that may be a number's last nonzero digit. The first stands for any finer one.
_DIGIT_EXPONENTS = np.arange(-6, 7)


def find_scale_factor(
    records: Records, name: str, summary: HistorySummary, has_cents: bool
) -> float | None:
    """Return how many times larger the column `name` is than the stored one, if its unit differs.

    A change of unit multiplies every quartile, unlike a burst of large amounts. `has_cents` is
    whether the user has declared another column of `records` to be in cents.
    """
    values = get_magnitudes(_get_column(records, name)[:: len(records) // _MAX_SAMPLE_ROWS + 1])
    if not len(values) or (stored := summary.summarize_numbers(name)) is None:
        return None
    current = summarize_magnitudes(values)
    low, middle, high = (current.quartiles / stored.quartiles).tolist()
    is_larger = min(low, middle, high) > _MAX_SCALE_RATIO
    if is_larger or max(low, middle, high) < 1 / _MAX_SCALE_RATIO:
        cents, units = (current, stored) if is_larger else (stored, current)
        # Whole numbers on one side and fractions on the other need less evidence, unless the whole
        # numbers are few and round, as large fees are. One repeated price is no evidence.
        has_cents_pattern = (
            not cents.fractional_share
            and units.fractional_share > 0.5
            and (len(values) >= MIN_VALUES // 3 or not (is_larger and _are_round(values)))
        )
        distinct_count = len(np.unique(values))
        has_enough_values = (has_cents_pattern and distinct_count >= _MIN_DISTINCT_CENTS) or (
            len(values) >= MIN_VALUES and distinct_count >= MIN_VALUES // 3
        )
        if has_enough_values and _is_unit_changed(records, name, summary, values, middle):
            return middle
    may_be_cents = (
        len(records) < MIN_VALUES
        and records.roles.by_column[name] is Role.AMOUNT
        and not current.fractional_share
        and stored.fractional_share > 0.5
        and (has_cents or not _are_round(values))
    )
    return 100 if may_be_cents and _are_rows_in_cents(records, name, summary, has_cents) else None


def _is_unit_changed(
    records: Records, name: str, summary: HistorySummary, values: np.ndarray, factor: float
) -> bool:
    """Whether `values`, which are `factor` times the stored ones, are not just extreme claims.

    A change of unit moves the last nonzero digit too, and applies to each procedure's price.
    """
    stored = get_magnitudes(summary.frame[name].to_numpy())
    exponents, stored_exponents = map(_find_last_digit_exponents, (values, stored))
    if factor < 1:
        rounded_exponents = stored_exponents[stored_exponents > _DIGIT_EXPONENTS[0]]
        return bool(exponents.min() < rounded_exponents.min(initial=_DIGIT_EXPONENTS[-1]))
    quartile_exponent = np.quantile(stored_exponents, 0.25, method="lower")
    finer_share, stored_finer_share = (
        np.mean(candidates < quartile_exponent) for candidates in (exponents - 2, stored_exponents)
    )
    if quartile_exponent > _DIGIT_EXPONENTS[0] and finer_share > stored_finer_share + 0.25:
        return False
    prices, lows, highs = _match_price_ranges(records, name, summary)
    has_prices = len(prices) >= _MIN_DISTINCT_CENTS
    # Round cents are whole dollars. Where those are common, only the prices can decide.
    if _are_round(values) and np.mean(stored_exponents < 0) > (0.9 if has_prices else 0.5):
        return False
    if not has_prices:
        return True
    written_share, *scaled_shares = (
        np.mean((lows <= prices / scale) & (prices / scale <= highs))
        for scale in ((1, 100, 1000) if factor > 500 else (1, 100))
    )
    return bool(max(scaled_shares) > max(written_share, 0.5))


def _find_last_digit_exponents(magnitudes: np.ndarray) -> np.ndarray:
    """Return the power of ten of each last nonzero digit: -2 for 12.34, and 2 for 1,200."""
    quotients = magnitudes[:, None] / 10.0 ** _DIGIT_EXPONENTS[1:]
    is_multiple = np.isclose(quotients, np.rint(quotients), rtol=1e-12, atol=0)
    return _DIGIT_EXPONENTS[is_multiple.sum(axis=1)]


def _match_price_ranges(records: Records, name: str, summary: HistorySummary) -> np.ndarray:
    """Return sampled prices for one unit, and the lower and upper limits for their procedures."""
    schema = summary.infer_schema(records.roles)
    if schema.procedure is None or records.roles.by_column[name] is not Role.AMOUNT:
        return np.zeros((3, 0))
    price = (pl.col(name) / (pl.col(schema.units) if schema.units else 1)).abs()
    sample = records.take(np.arange(0, len(records), len(records) // _MAX_PRICED_ROWS + 1))
    current, stored = (
        frame.select(code=schema.procedure, price=price).filter(
            pl.col("price").is_finite(), pl.col("price") > 0
        )
        for frame in (sample.to_frame(), summary.frame)
    )
    ranges = (
        stored.filter(pl.len().over("code") >= _MIN_STORED_PRICES)
        .group_by("code")
        .agg(low=pl.quantile("price", 0.05) / 1.5, high=pl.quantile("price", 0.95) * 1.5)
    )
    return current.join(ranges, on="code").drop("code").to_numpy().T


def _are_rows_in_cents(
    records: Records, name: str, summary: HistorySummary, has_cents: bool
) -> bool:
    """Whether each amount is 100 times what its row's other amounts or its code's price imply."""
    amount_names = list(filter(summary.has_values, records.roles.get_columns(Role.AMOUNT)))
    amounts = np.abs([_get_column(records, other) for other in amount_names])
    has_fractions = np.nan_to_num(amounts % 1).any()
    # One large amount may be a real one, so it must be an exact price to count as cents.
    is_corroborated = has_cents or (
        not has_fractions and len(np.unique(get_magnitudes(amounts))) > 1
    )
    history, schema = summary.frame, summary.infer_schema(records.roles)
    for row, amount in enumerate(amounts[amount_names.index(name)].tolist()):
        if not amount > 0 or any(
            _is_hundredfold(amount / other_amount, (history[name] / history[other]).to_numpy())
            for other, other_amount in zip(amount_names, amounts[:, row].tolist(), strict=True)
            if other != name and other_amount > 0
        ):
            continue
        if schema.procedure is None:
            return False
        lines = history.filter(pl.col(schema.procedure) == records.get_text(row, schema.procedure))
        prices = get_magnitudes(
            (lines[name] / (lines[schema.units] if schema.units else 1)).to_numpy()
        )
        units = abs(_get_column(records, schema.units)[row]) if schema.units else 1
        is_stored_price = np.count_nonzero(np.abs(100 * prices * units - amount) < 0.5) > 1
        if not (
            units > 0
            and (is_corroborated or is_stored_price)
            and _is_hundredfold(amount / units, prices)
        ):
            return False
    return True


def _is_hundredfold(ratio: float, stored_ratios: np.ndarray) -> bool:
    """Whether `ratio` is far above `stored_ratios`, and a hundredth of it is like them."""
    if len(stored_ratios := get_magnitudes(stored_ratios)) < _MIN_STORED_RATIOS:
        return False
    low, high = np.quantile(stored_ratios, [0.05, 0.95])
    return ratio > 10 * high and low / 1.5 <= ratio / 100 <= high * 1.5


def _are_round(cents: np.ndarray) -> bool:
    return int(np.count_nonzero(cents % 50)) <= len(cents) / 2


def _get_column(records: Records, name: str) -> np.ndarray:
    return records.numeric_values[:, records.roles.column_indices[name]]
