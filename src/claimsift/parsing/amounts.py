"""Amounts of money that a reviewer typed, such as $1,234.50 and (12.00)."""

import numpy as np
import polars as pl

from claimsift.parsing.numbers import is_blank, parse_numbers
from claimsift.parsing.string_conversion import to_text_column

# `parse_numbers` would read these as numbers.
_NON_AMOUNT_PATTERN = r"(?i)[%％]|true|false"
# A spreadsheet's accounting format shows zero as a currency symbol and a dash.
_ACCOUNTING_ZERO_PATTERN = r"^\s*(\p{Sc}\s*-\s*|-\s*\p{Sc})\s*$"


def parse_amounts(cells: pl.Series) -> tuple[list[float | None], np.ndarray]:
    """Return each cell's amount, or None, and a mask of the cells that are not blank yet invalid.

    An ambiguous cell such as 1,234 has a decimal point, unless the others have decimal commas.
    """
    texts = to_text_column(cells).fill_null("").str.replace(_ACCOUNTING_ZERO_PATTERN, "0")
    candidates = parse_numbers(texts)
    preferred, fallback = candidates.first, candidates.second
    if np.isnan(preferred).sum() > np.isnan(fallback).sum():
        preferred, fallback = fallback, preferred
    amounts = np.where(np.isnan(preferred), fallback, preferred)
    is_valid = np.isfinite(amounts) & ~texts.str.contains(_NON_AMOUNT_PATTERN).to_numpy()
    is_filled = np.array([not is_blank(text) for text in texts], bool)
    return pl.Series(np.where(is_valid, amounts, np.nan)).fill_nan(
        None
    ).to_list(), is_filled & ~is_valid
