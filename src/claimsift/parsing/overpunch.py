"""COBOL's signed overpunch, as in NCPDP and Part D files: `0000168H` is 16.88.

The last character holds both the last digit and the sign, and the decimal point is implied.
"""

import re
from math import nan

import polars as pl

OVERPUNCH_FORMAT = "overpunch"

_LAST_CHARACTERS = "{ABCDEFGHI}JKLMNOPQR"
_SIGNED = r"\d*\.?\d*[{}A-R]"
# Unlike `5K` or the code `3074F`, these have no other reading.
_EVIDENT = r"\d+[{}]|0\d{3,}[A-R]|\d{6,}[A-R]"
_UNSIGNED = r"0\d+|\d{7,}"
_MIN_MATCH_FRACTION = 0.9


def is_overpunched(texts: pl.Series) -> bool:
    """Return whether `texts`, a sample without missing cells, are overpunched numbers."""
    if not texts.str.contains_any(list(_LAST_CHARACTERS)).any():
        return False
    texts = texts.str.strip_chars()
    is_signed = texts.str.contains(r"^\d+[{}A-R]$")
    # Each last digit occurs, whereas codes such as 0001F and 0042T have few suffixes.
    has_evidence = (
        texts.str.contains(r"^\d+[{}]$").any()
        or texts.filter(is_signed).str.tail(1).n_unique() >= 8
    )
    match_count = (is_signed | texts.str.contains(f"^({_UNSIGNED})$")).sum()
    return bool(has_evidence and match_count >= _MIN_MATCH_FRACTION * len(texts))


def parse_overpunch(text: str, fraction_digits: int, is_expected: bool) -> float:
    """Return the value of `text`, or NaN. Unless `is_expected`, it must have no other reading."""
    text = text.strip()
    if is_expected and re.fullmatch(_UNSIGNED, text):
        return float(f"{text}e-{fraction_digits}")
    if len(text) < 2 or not re.fullmatch(_SIGNED if is_expected else _EVIDENT, text):
        return nan
    is_negative, digit = divmod(_LAST_CHARACTERS.index(text[-1]), 10)
    exponent = 0 if "." in text else fraction_digits
    return float(f"{'-' * is_negative}{text[:-1]}{digit}e-{exponent}")
