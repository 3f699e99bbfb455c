"""The values that source systems write in place of a missing date, number or identifier."""

import re

import numpy as np
import polars as pl

from claimsift.parsing.dates import MAX_TIMESTAMP, SECONDS_PER_DAY, parse_date
from claimsift.parsing.numbers import is_blank

# SAS writes a point, and CMS files a tilde.
CODE_PLACEHOLDERS = frozenset(("~", "."))
_UNKNOWN_WORDS = (
    *("unknown", "unk", "none", "missing", "not available", "not applicable", "not provided"),
    *("unassigned", "undefined", "(blank)", "(null)", "tbd", "未知", "不详", "无", "-", "--"),
)
ENTITY_PLACEHOLDERS = CODE_PLACEHOLDERS.union(
    (spell(word) for word in _UNKNOWN_WORDS for spell in (str.lower, str.upper, str.title)),
    (character * length for character in "09X" for length in range(8, 16)),
)

_PLACEHOLDER_DAYS = (
    *("1000-01-01", "1111-11-11", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31"),
    *("1900-01-01", "2099-12-31", "2199-12-31", "2999-12-31", "3000-01-01", "4712-12-31"),
    *("9999-01-01", "9999-09-09", "9999-12-31"),
)
_PLACEHOLDER_TIMESTAMPS = frozenset(
    np.array(_PLACEHOLDER_DAYS, "datetime64[s]").astype(float).tolist()
)
# No placeholder is between these, which are in 1900 and 2099.
_MIN_VALID_TIMESTAMP, _MAX_VALID_TIMESTAMP = -2_208_988_799.0, 4.1e9
# Placeholders that are not valid dates.
_INVALID_DATE = re.compile(
    r"(0001-?01-?01|0?1/0?1/0001|01-?jan-?0001|10000101|99999999|[0/.-]+)([ t][0:.+z]+)?"
)


def is_placeholder_timestamp(seconds: float) -> bool:
    return seconds in _PLACEHOLDER_TIMESTAMPS or seconds > MAX_TIMESTAMP - SECONDS_PER_DAY


def mask_placeholder_dates(seconds: np.ndarray) -> np.ndarray:
    """Return `seconds` with NaN for dates such as 1900-01-01 and 9999-12-31."""
    extremes = seconds[(seconds < _MIN_VALID_TIMESTAMP) | (seconds > _MAX_VALID_TIMESTAMP)]
    placeholders = list(filter(is_placeholder_timestamp, np.unique(extremes).tolist()))
    return np.where(np.isin(seconds, placeholders), np.nan, seconds) if placeholders else seconds


def is_missing_date(text: str) -> bool:
    """Return whether `text` is blank or a placeholder date."""
    return (
        is_blank(text)
        or bool(_INVALID_DATE.fullmatch(text.strip().lower()))
        or any(map(is_placeholder_timestamp, parse_date(text)))
    )


def find_missing_dates(texts: pl.Series) -> list[str]:
    """Return the distinct `texts` that are placeholder dates."""
    years = "|".join({day[:4] for day in _PLACEHOLDER_DAYS})
    candidates = texts.filter(texts.str.contains(rf"{years}|0001|^[0/.-]+$")).unique()
    return list(filter(is_missing_date, candidates))


def is_negative_nines(number: float, min_digits: int) -> bool:
    """Match -999 or -99999.99, with at least `min_digits` nines before the point.

    With a fraction it takes five, because -999.99 is also the reversal of a price.
    """
    pattern = rf"-(9{{{min_digits},}}(\.0)?|9{{5,}}\.9+)"
    return number < 0 and bool(re.fullmatch(pattern, str(number)))


def mask_negative_nines(numbers: np.ndarray, min_digits: int) -> np.ndarray:
    """Return `numbers` with NaN where `is_negative_nines` holds."""
    negatives = numbers[(numbers <= 1 - 10**min_digits) & (numbers > -np.inf)]
    # One more than a run of nines is a power of ten.
    negatives = np.unique(negatives[np.log10(1 - np.ceil(negatives)) % 1 < 1e-9]).tolist()
    placeholders = [number for number in negatives if is_negative_nines(number, min_digits)]
    return np.where(np.isin(numbers, placeholders), np.nan, numbers) if placeholders else numbers
