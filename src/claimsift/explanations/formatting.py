"""Number and list formats for reasons and case tables."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

# Infinite feature values are clipped to this, so that they stay extreme and sums stay finite.
MAX_FEATURE_VALUE = 1e100


def format_number(value: float) -> str:
    """Format a value from a record at its full precision."""
    if 1 <= value < 1e15 and value % 1 == 0:
        return f"{int(value):,}"
    if value != 0 and not 0.01 <= abs(value) < 1e15:
        return f"{value:.3g}"
    decimals = 4 if abs(value) < 1 else 2
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals == 4 else text.removesuffix(".00")


def format_money(amount: float | None) -> str:
    if amount is None or math.isnan(amount):
        return ""
    return f"{amount:,.2f}" if abs(amount) < 1e15 else f"{amount:.3g}"


def format_rounded(value: float, digits: int = 3) -> str:
    """Format an estimate to this many significant `digits`."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:g}" if 0.01 <= abs(rounded) < 1000 else format_number(rounded)


def format_ratio(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio < 9.95 else f"{format_number(round(ratio, 0))}x"


def format_count(count: float, noun: str) -> str:
    rounded = round(count)
    return f"{rounded:,} {noun}" if abs(rounded) == 1 else f"{rounded:,} {noun}s"


def format_compact(value: float) -> str:
    """Abbreviate `value` with a magnitude suffix, for an axis label."""
    for magnitude, suffix in ((1e9, "bn"), (1e6, "M"), (1e3, "k")):
        if magnitude <= abs(value) < 1e12:
            return f"{value / magnitude:.4g}{suffix}"
    return f"{value:.4g}"


def format_timestamp(timestamp: datetime | str) -> str:
    return f"{str(timestamp)[:16].replace('T', ' ')} UTC"


def format_list(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def format_feature_name(feature: Mapping[str, Any]) -> str:
    """Format the name of a numeric feature, given as `NumericFeature.to_state()`."""
    if (since := feature["since"]) is None:
        return feature["column"]
    return f"age from {since}" if feature["is_age"] else f"{since} to {feature['column']}"


def format_feature_value(feature: Mapping[str, Any], value: float) -> str:
    if abs(value) >= MAX_FEATURE_VALUE:
        return "infinity" if value > 0 else "-infinity"
    if feature["since"] is None:
        return format_number(value)
    if feature["is_age"]:
        return format_count(math.floor(value), "year")
    return format_count(value, "day")


def format_feature(feature: Mapping[str, Any], value: float) -> str:
    """Format a numeric feature's name with its value."""
    separator = " of " if feature["since"] else " "
    return format_feature_name(feature) + separator + format_feature_value(feature, value)


def format_feature_range(feature: Mapping[str, Any], low: float, high: float) -> str:
    """Format a numeric feature's name with an inclusive range of values."""
    first, last = (format_feature_value(feature, bound) for bound in (low, high))
    if first == last:
        return format_feature(feature, low)
    if feature["since"]:
        # The unit follows the upper bound alone.
        return f"{format_feature_name(feature)} of {first.split()[0]} to {last}"
    return f"{format_feature_name(feature)} {first} to {last}"


def format_fraction(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"
