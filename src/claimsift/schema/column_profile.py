"""Statistics of a column sample for role inference, independent of the file format."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.dates import SECONDS_PER_DAY, parse_dates
from claimsift.parsing.day_numbers import SAS_DAYS, convert_day_numbers
from claimsift.parsing.letter_case import CaseRule, infer_case_rule
from claimsift.parsing.numbers import ParseCandidates, is_blank, parse_numbers
from claimsift.parsing.overpunch import OVERPUNCH_FORMAT, is_overpunched
from claimsift.parsing.placeholders import CODE_PLACEHOLDERS, find_missing_dates
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.cell_parsing import parse_column_candidates
from claimsift.schema.name_heuristics import (
    ColumnNameCategory,
    categorize_name,
    is_possible_date_name,
)
from claimsift.schema.roles import Role

_SAMPLE_ROWS = 10_000
# Distinguishing dates and numbers from text can take one Python call per cell.
_MAX_PARSED_CELLS = 1_000
_MIN_SAMPLE_CELLS = 20
# More unparsable cells are tolerated if the column name implies numbers or dates.
_MAX_INVALID_FRACTIONS = {
    ColumnNameCategory.AMOUNT: 0.3,
    ColumnNameCategory.DATE: 0.3,
    ColumnNameCategory.NUMBER: 0.1,
}

_YEAR_LAST = r"^\d{3,4}(19|20)\d\d$"
_OVERPUNCH_CATEGORIES = (
    ColumnNameCategory.AMOUNT,
    ColumnNameCategory.NUMBER,
    ColumnNameCategory.NONE,
)


def sample_row_indices(row_count: int) -> np.ndarray:
    """Return a deterministic sample of row indices, one from each of equal ranges.

    The offset in each range is pseudorandom: a fixed stride could alias with a periodic pattern.
    """
    if row_count <= _SAMPLE_ROWS:
        return np.arange(row_count)
    boundaries = np.arange(_SAMPLE_ROWS + 1) * row_count // _SAMPLE_ROWS
    return (
        boundaries[:-1]
        + np.arange(_SAMPLE_ROWS) * 2_654_435_761 % 2**32 * np.diff(boundaries) // 2**32
    )


class ColumnProfile:
    """Lazily computed statistics of the column `cells`, sampled at the indices `rows`.

    Attributes
    ----------
    category : ColumnNameCategory
        The category of the column's name.
    sample : polars.Series
        The non-missing cells at `rows`, or from the whole column if too few of those exist.
    sample_size : int
        The length of `sample`.
    fill_fraction : float
        The fraction of the cells at `rows` that are not missing.
    """

    def __init__(self, cells: pl.Series, rows: np.ndarray) -> None:
        self.cells, self.name = cells, cells.name
        self.category = categorize_name(self.name)
        self.sample = self._drop_missing(cells.gather(rows))
        self.fill_fraction = len(self.sample) / max(len(rows), 1)
        if len(self.sample) < _MIN_SAMPLE_CELLS and len(rows) < len(cells):
            # Filtering out the missing-value placeholder first avoids hashing it in every row.
            placeholder = cells.gather(rows).drop_nulls().head(1)
            if (
                cells.dtype == pl.String
                and len(placeholder)
                and self._drop_missing(placeholder).is_empty()
            ):
                cells = cells.filter(cells != placeholder[0])
            self.sample = self._drop_missing(cells).head(_SAMPLE_ROWS)
        self.sample_size = len(self.sample)
        self._subsample = self.sample.gather_every(self.sample_size // _MAX_PARSED_CELLS + 1)

    def _drop_missing(self, cells: pl.Series) -> pl.Series:
        cells = cells.drop_nans().drop_nulls() if cells.dtype.is_float() else cells.drop_nulls()
        if not (cells.dtype.is_numeric() or cells.dtype.is_temporal()):
            cells = to_text_column(cells).drop_nulls()
            is_placeholder = cells.str.strip_chars().is_in(CODE_PLACEHOLDERS).to_numpy()
            cells = cells.filter((hash_column(cells) != 0) & ~is_placeholder)
        if self.category is ColumnNameCategory.DATE:
            texts = to_text_column(cells)
            return cells.filter(~texts.is_in(find_missing_dates(texts)))
        return cells

    @cached_property
    def texts(self) -> pl.Series:
        return to_text_column(self._subsample).str.strip_chars().str.to_lowercase()

    def get_match_fraction(self, pattern: str) -> float:
        return int(self.texts.str.contains(pattern).sum()) / max(len(self.texts), 1)

    @cached_property
    def case_rule(self) -> CaseRule:
        """The rule for this column if it is an id or an entity."""
        return infer_case_rule(self._subsample)

    @cached_property
    def distinct_count(self) -> int:
        if self.sample.dtype.is_numeric():
            return self.sample.n_unique()
        return pl.Series(hash_column(self.sample, self.case_rule)).n_unique()

    @cached_property
    def hashes(self) -> np.ndarray:
        """The code hashes of the whole column, not only of the sample."""
        return hash_column(self.cells, self.case_rule)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The sample's finite values, or None if the column is not numeric."""
        if self._is_overpunched():
            numbers = parse_column_candidates(self.sample, Role.AMOUNT, OVERPUNCH_FORMAT).first
            return numbers[np.isfinite(numbers)]
        if not self.sample.dtype.is_numeric():
            if (
                self.sample.dtype in (pl.Date, pl.Datetime)
                or self.get_match_fraction(r"^\p{L}+\d+$") > 0.5
            ):
                return None
            if not self._is_mostly_parsed(_merge_candidates(parse_numbers(self._subsample))):
                return None
        numbers = _merge_candidates(parse_numbers(self.sample))
        return numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else None

    @cached_property
    def is_integral(self) -> bool:
        """Whether the values are non-negative integers, with one exception in a large sample."""
        numbers = self.numbers
        if numbers is None:
            return False
        return bool(
            ((numbers % 1 != 0) | (numbers < 0)).sum() <= (self.sample_size >= _MIN_SAMPLE_CELLS)
        )

    @cached_property
    def dates(self) -> np.ndarray | None:
        """The sampled dates in seconds since 1970, or None if this is not a date column."""
        if self.numbers is not None and not self._is_in_date_range(self.numbers):
            return None
        if self.numbers is None and self.get_match_fraction(r"\d[-/.年 ]|\d[a-z]{3}\d") < 0.5:
            return None
        seconds = _merge_candidates(parse_dates(self._subsample))
        if self.numbers is not None and self.category is ColumnNameCategory.DATE:
            # SAS's day numbers are negative before 1960.
            day_seconds = convert_day_numbers(parse_numbers(self._subsample).first, SAS_DAYS)
            seconds = np.where(np.isnan(seconds), day_seconds, seconds)
        is_placeholder = self.texts.is_in(find_missing_dates(self.texts)).to_numpy()
        if not self._is_mostly_parsed(np.where(is_placeholder, 0, seconds)):
            return None
        seconds = seconds[~np.isnan(seconds) & ~is_placeholder]
        return seconds if len(seconds) else None

    def _is_overpunched(self) -> bool:
        return (
            self.sample.dtype == pl.String
            and self.category in _OVERPUNCH_CATEGORIES
            and is_overpunched(self._subsample)
            and (
                self.category is not ColumnNameCategory.NONE or self.get_match_fraction("[{}]") > 0
            )
        )

    def _is_in_date_range(self, numbers: np.ndarray) -> bool:
        low, high = np.quantile(numbers[numbers != 0] if numbers.any() else numbers, [0.05, 0.95])
        if self.category is ColumnNameCategory.DATE:
            return bool(high > 3_000 or low < -1_000)
        if self.category is ColumnNameCategory.TIME:
            return bool(low > 30_000 and (high < 60_000 or low > 1e6))
        if self.category is ColumnNameCategory.NONE and self._is_excel_serial_range(low, high):
            return True
        is_compact_date = 19e6 < low <= high < 21e6 or 19e12 < low <= high < 21e12
        # MMDDYYYY or DDMMYYYY
        is_compact_date |= 1e6 < low <= high < 32e6 and self.get_match_fraction(_YEAR_LAST) > 0.9
        return is_compact_date and self.category in (
            ColumnNameCategory.NONE,
            ColumnNameCategory.AMOUNT,
            ColumnNameCategory.CATEGORY,
        )

    def _is_excel_serial_range(self, low: float, high: float) -> bool:
        """Accept 1982 to 2064 under a date-like name, else only a dense range of recent days."""
        if is_possible_date_name(self.name):
            return 30_000 < low <= high < 60_000
        is_recent = 40_000 < low < high - 20 and high < 50_000
        return (
            is_recent
            and self.is_integral
            and (high - low) / 2 < self.distinct_count < self.sample_size
        )

    def _is_mostly_parsed(self, values: np.ndarray) -> bool:
        """Return whether the unparsable cells are few enough to be data entry errors."""
        invalid_texts = [text for text in self.texts.filter(np.isnan(values)) if not is_blank(text)]
        parsed_count = int((~np.isnan(values)).sum())
        has_typed_name = self.category in _MAX_INVALID_FRACTIONS
        if (
            not has_typed_name
            and len({text for text in invalid_texts if re.match(r"[a-z]\d\d", text)}) > 1
        ):
            return False  # Diagnosis codes, most of which are numeric.
        max_invalid_count = max(
            1, _MAX_INVALID_FRACTIONS.get(self.category, 0.05) * (parsed_count + len(invalid_texts))
        )
        return parsed_count > 0 and len(invalid_texts) <= min(max_invalid_count, parsed_count)

    def has_leading_zeros(self) -> bool:
        return (
            self.sample.dtype == pl.String and self.sample.str.contains(r"^\s*0\d+\s*$").sum() > 1
        )

    def has_code_frequencies(self) -> bool:
        """Detect large, non-round integers, some far more frequent than the adjacent values."""
        if self.numbers is None or not self.is_integral or np.median(self.numbers) < 1_000:
            return False
        values, counts = np.unique(self.numbers, return_counts=True)
        if len(values) < 10 or (values % 5 == 0).mean() > 0.5:
            return False
        # Adjacent values of a measurement have similar frequencies; those of a code do not.
        chi_squared = np.diff(counts) ** 2 / (counts[1:] + counts[:-1])
        return bool(chi_squared.mean() > 2)

    def has_key_frequencies(self) -> bool:
        """Detect many large, non-round integers that repeat although their range is sparse."""
        if self.numbers is None or not self.is_integral or np.median(self.numbers) < 10_000:
            return False
        values, counts = np.unique(self.numbers, return_counts=True)
        if len(values) < 100 or (values % 5 == 0).mean() > 0.5:
            return False
        chance_repeat_rate = len(self.numbers) / np.median(np.diff(values)) / len(values)
        # Unlike codes, keys have no dominant values.
        is_uniform = counts.max() < 0.02 * len(self.numbers)
        is_sparse = np.median(np.diff(values)) > 3 and counts.mean() > 1.2 + chance_repeat_rate
        return bool(is_uniform and (is_sparse or self.has_leading_zeros()))

    def is_unique_beyond_chance(self) -> bool:
        """Detect unique integers in a range so narrow that measurements would have collided."""
        if self.numbers is None or not self.is_integral or self.distinct_count < self.sample_size:
            return False
        expected_collisions = self.sample_size**2 / (2 * np.ptp(self.numbers) + 1)
        return bool(self.sample_size >= 50 and expected_collisions > 10)

    def has_constant_width(self, min_digits: int) -> bool:
        """Return whether nearly all values have the same digit count, at least `min_digits`."""
        if self.numbers is None or not self.is_integral:
            return False
        low, high = np.log10(np.quantile(self.numbers, [0.1, 0.95]).clip(1)).astype(int) + 1
        return bool(low == high >= min_digits)

    def is_monetary(self) -> bool:
        """Detect right-skewed values that are in cents or are mostly multiples of 5."""
        numbers = self.numbers
        if numbers is None or self.distinct_count < 20:
            return False
        median, upper_quantile = np.quantile(numbers, [0.5, 0.99])
        is_in_cents = np.allclose(numbers * 100, np.round(numbers * 100), rtol=1e-12, atol=1e-6)
        has_price_precision = (numbers % 5 == 0).mean() > 0.6 if self.is_integral else is_in_cents
        return bool(has_price_precision and median >= 5 and upper_quantile > 3 * median)

    def has_key_format(self) -> bool:
        """Detect a common prefix and a serial number (PRV51001), or long digit or hex strings."""
        if self.numbers is not None:
            return self.has_constant_width(7) or self.has_key_frequencies()
        prefixes = self.texts.str.extract(r"^(\D+)\d[\d-]*$").drop_nulls()
        prefix_fraction = prefixes.unique_counts().to_numpy().max(initial=0) / len(self.texts)
        return bool(prefix_fraction > 0.95 or self.get_match_fraction(r"^[0-9a-f-]{12,}$") > 0.95)

    def is_free_text(self) -> bool:
        return (
            self.distinct_count > max(20, self.sample_size / 2)
            and self.get_match_fraction(r"(\S+\s+){3}|\p{Han}{12}") > 0.5
        )

    def get_span_days(self) -> float:
        """Return the days between the 5th and 95th percentiles of `dates`."""
        assert self.dates is not None
        return float(np.ptp(np.quantile(self.dates, [0.05, 0.95]))) / SECONDS_PER_DAY


def _merge_candidates(candidates: ParseCandidates) -> np.ndarray:
    """Return the candidate with fewer NaNs, with those filled from the other candidate."""
    best, fallback = sorted(
        (candidates.first, candidates.second), key=lambda values: np.isnan(values).sum()
    )
    return np.where(np.isnan(best), fallback, best)
