"""Parsing of formatted numbers: currency symbols, digit grouping, signs and percentages.

The value of 1.234 depends on whether the decimal mark is a point or a comma, so each parser returns
both candidates. `schema.format_resolution` selects one from the other cells of the file.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from math import inf, nan

import numpy as np
import polars as pl

from claimsift.parsing.string_conversion import MISSING_WORDS, to_text_column

# "None" and "-" can be categories, but not numbers or dates.
_BLANK_WORDS = frozenset((*MISSING_WORDS, "none", "-", "--", "—", ".", "~"))

_CURRENCY = r"(?:(?:us|hk|[rca])?\$|[€£¥₹₩₽元]|usd|eur|gbp|cny|rmb|chf|cad|aud|inr|jpy)"
_FORMATTED_NUMBER = re.compile(
    rf"(?P<prefix>[-+( ]*(?:{_CURRENCY}[-+( ]*)?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?[.,]?)(?P<exponent>e[-+]?\d+)?"
    rf"(?P<suffix>[-)% ]*(?:{_CURRENCY}[-) ]*)?)",
    re.ASCII,
)
_POINT_DECIMAL = re.compile(r"(?:[1-9]\d{0,2}(?:[,' ]\d{2,3})*[,' ]\d{3}|\d*)(?:\.\d*)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_ASCII_PUNCTUATION = str.maketrans("−–’", "--'", "\0")
_NUMERIC_WORDS = {
    "true": 1.0,
    "false": 0.0,
    "inf": inf,
    "-inf": -inf,
    "infinity": inf,
    "-infinity": -inf,
}


@dataclass
class ParseCandidates:
    """A column parsed under two formats, with NaN where a cell is invalid under that format.

    `first` assumes a decimal point, or day first; `second` a decimal comma, or month first. If they
    are the same array object, the column is unambiguous.
    """

    first: np.ndarray
    second: np.ndarray


def normalize_text(text: str) -> str:
    """Trim, lowercase and NFKC-normalize `text` (full-width digits, no-break spaces)."""
    return unicodedata.normalize("NFKC", text).translate(_ASCII_PUNCTUATION).strip().lower()


def is_blank(text: str) -> bool:
    """Return whether `text` is a placeholder for a missing number or date."""
    return normalize_text(text) in _BLANK_WORDS


def parse_number(value: object) -> tuple[float, float]:
    """Return a cell's value with a decimal point and with a decimal comma, each NaN if invalid."""
    if isinstance(value, str):
        return _parse_number_text(normalize_text(value))
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, float | int | np.floating | np.integer | np.bool_ | Decimal):
        return nan, nan
    try:
        return float(value), float(value)
    except OverflowError:
        return (inf, inf) if value > 0 else (-inf, -inf)


def _parse_number_text(text: str) -> tuple[float, float]:
    match = _FORMATTED_NUMBER.fullmatch(text)
    if match is None:
        return _NUMERIC_WORDS.get(text, nan), _NUMERIC_WORDS.get(text, nan)
    prefix, digits, exponent, suffix = match.groups("")
    affixes = prefix + suffix
    if affixes.count("(") != affixes.count(")") or affixes.count("-") + affixes.count("(") > 1:
        return nan, nan
    sign = "-" if "-" in affixes or "(" in affixes else ""
    if "%" in suffix and not exponent:
        exponent = "e-2"

    def parse_point_decimal(digits: str) -> float:
        if not _POINT_DECIMAL.fullmatch(digits):
            return nan
        return float(sign + digits.replace(",", "").replace(" ", "").replace("'", "") + exponent)

    return parse_point_decimal(digits), parse_point_decimal(digits.translate(_SWAP_MARKS))


def parse_numbers(cells: pl.Series) -> ParseCandidates:
    """Apply `parse_number` to a column. Unformatted numbers are vectorized."""
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6
    if cells.dtype.is_float() or cells.dtype.is_integer() or cells.dtype == pl.Boolean:
        numbers = cells.cast(pl.Float64).to_numpy()
        return ParseCandidates(numbers, numbers)
    texts = to_text_column(cells)
    cast_values = texts.cast(pl.Float64, strict=False)
    first = second = cast_values.to_numpy()
    has_point = texts.str.contains(".", literal=True)
    if cells.dtype == pl.String and has_point.any():
        is_grouped = texts.str.contains(r"^[-+]?[1-9]\d{0,2}\.\d{3}$").fill_null(False).to_numpy()
        second = np.where(has_point.fill_null(False).to_numpy(), nan, first)
        second[is_grouped] = np.round(first[is_grouped] * 1000)
    return parse_remaining_cells(
        ParseCandidates(first, second), texts, cast_values.is_null(), parse_number
    )


def parse_remaining_cells(
    candidates: ParseCandidates,
    cells: pl.Series,
    unparsed_mask: pl.Series,
    parse_value: Callable[[object], tuple[float, float]],
) -> ParseCandidates:
    """Fill the rows in `unparsed_mask`, calling `parse_value` once for each distinct cell."""
    rows = (unparsed_mask & cells.is_not_null()).arg_true()
    if rows.is_empty():
        return candidates
    unparsed_cells = cells.gather(rows)
    distinct = unparsed_cells.unique()
    distinct_candidates = np.array([parse_value(value) for value in distinct.to_list()])
    distinct_indices = unparsed_cells.replace_strict(
        distinct, pl.int_range(len(distinct), eager=True)
    ).to_numpy()
    first, second = candidates.first.copy(), candidates.second.copy()
    first[rows.to_numpy()], second[rows.to_numpy()] = distinct_candidates[distinct_indices].T
    return ParseCandidates(first, second)
