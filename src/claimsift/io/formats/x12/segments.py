"""Column-wise access to a run of X12 segments: by loop, then by element."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from operator import ior
from typing import NoReturn

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.formats.x12.delimiters import COMPONENT_SEPARATOR, ELEMENT_SEPARATOR
from claimsift.schema.column_names import quote_text

# The tag of a pseudo-segment that follows each file. Normalized text has no carriage return.
END_OF_FILE = "E\rOF"
ENVELOPE_TAGS = ("ISA", "IEA", "GS", "GE", "TA1", END_OF_FILE)
# Segments with any other tag, such as addresses, are not read.
TAGS = pl.Enum(
    [
        *ENVELOPE_TAGS,
        *("ST", "SE", "HL", "LX", "NM1", "REF", "PRV", "DMG"),
        *("SBR", "CLM", "CL1", "DTP", "HI", "SV1", "SV2", "LIN", "SVD"),
        *("BPR", "TRN", "N1", "CLP", "SVC", "DTM", "AMT", "PLB"),
    ]
)
_TAG_CODES = {tag: code for code, tag in enumerate(TAGS.categories)}
_MAX_MAGNITUDE = 1e15

# Builds the error for a segment number and a message.
ErrorBuilder = Callable[[int, str], InputError]


def find_preceding(mask: np.ndarray) -> np.ndarray:
    """Return, for each index, the last index up to and including it where `mask` is set, or -1."""
    indices = np.concatenate([[-1], np.flatnonzero(mask)], dtype=np.int32)
    return np.repeat(indices, np.diff(indices[1:], prepend=0, append=len(mask)))


def gather_values(values: pl.Series, indices: np.ndarray) -> pl.Series:
    """Return `values[indices]`, with null where the index is -1."""
    is_absent = indices < 0
    if is_absent.all():
        return pl.Series([None], dtype=values.dtype).new_from_index(0, len(indices))
    if not is_absent.any():
        return values.gather(indices)
    return values.gather(pl.Series(indices).scatter(np.flatnonzero(is_absent), None))


class Segments:
    """Segments in file order. `frame` has their `number`, `tag` (of type `TAGS`) and `text`.

    A loop is identified by the index of its first segment, and -1 stands for no loop or segment.

    Attributes
    ----------
    loops : ndarray of shape (n_segments,)
        The innermost loop of each segment.
    """

    def __init__(self, frame: pl.DataFrame, build_error: ErrorBuilder) -> None:
        self.frame, self.build_error = frame, build_error
        self.numbers = frame["number"].to_numpy()
        self._last_indices: dict[tuple[str, ...], np.ndarray] = {}
        self._codes = frame["tag"].to_physical().to_numpy()
        # After a CLM, SBR and SVD start the loops of other payers, which reuse the claim's tags.
        is_in_claim = self.find_last("CLM") > self.find_last("HL", "ST")
        starts_loop = self.has_tag(*ENVELOPE_TAGS, "ST", "SE", "HL", "CLM", "CLP", "LX", "SVC")
        self.loops = find_preceding(starts_loop | (self.has_tag("SBR", "SVD") & is_in_claim))

    def has_tag(self, *tags: str) -> np.ndarray:
        return reduce(ior, (self._codes == _TAG_CODES[tag] for tag in tags))

    def find_last(self, *tags: str) -> np.ndarray:
        """Return, for each segment, the index of the latest one with one of `tags`, or -1."""
        if tags not in self._last_indices:
            self._last_indices[tags] = find_preceding(self.has_tag(*tags))
        return self._last_indices[tags]

    def select_tag(self, tag: str, indices: np.ndarray | None = None) -> Selection:
        """Return the segments at `indices`, which default to all those with `tag`."""
        if indices is None:
            indices = np.flatnonzero(self.has_tag(tag))
        return Selection(self, tag, indices, gather_values(self.frame["text"], indices))

    def find_first(self, loops: np.ndarray, tag: str, qualifier: str = "") -> Selection:
        """Return the first segment in each of `loops` with `tag` and `qualifier` as element 1."""
        indices = np.flatnonzero(self.has_tag(tag))
        if qualifier and len(indices):
            prefix = ELEMENT_SEPARATOR.join([tag, qualifier, ""])
            indices = indices[self.frame["text"].gather(indices).str.starts_with(prefix).to_numpy()]
        # The extra entry is that of loop -1.
        first_indices = np.full(len(self.loops) + 1, -1, np.int32)
        first_indices[self.loops[indices[::-1]]] = indices[::-1]
        first_indices[-1] = -1
        return self.select_tag(tag, first_indices[loops])

    def reject_first(self, indices: np.ndarray, message: str) -> None:
        """Raise `InputError` for the first of `indices`, if there is any."""
        if len(indices):
            self.raise_error(indices[0], message)

    def raise_error(self, index: int, message: str) -> NoReturn:
        tag = self.frame["text"][int(index)].partition(ELEMENT_SEPARATOR)[0]
        raise self.build_error(self.numbers[index], f"({tag}): {message}")


class Selection:
    """Segments with one tag. An absent segment, like an empty element, gives null values."""

    def __init__(self, segments: Segments, tag: str, indices: np.ndarray, text: pl.Series) -> None:
        self._segments, self._tag, self.indices, self.text = segments, tag, indices, text
        self.is_present = indices >= 0

    @cached_property
    def _elements(self) -> pl.Series:
        return self.text.str.split(ELEMENT_SEPARATOR)

    def get_text(self, position: int, is_required: bool = False) -> pl.Series:
        """Return element `position`, counted from 1 as in CLM01."""
        if not self.is_present.any():
            return self.text
        values = _get_item(self._elements, position)
        if is_required and values.has_nulls():
            indices = self.indices[values.is_null().to_numpy() & self.is_present]
            self._segments.reject_first(
                indices, f"{self._tag}{position:02} is required, but is empty."
            )
        return values

    def get_components(self, position: int, count: int) -> Sequence[pl.Series]:
        """Return the first `count` components of a composite element of codes."""
        if not self.is_present.any():
            return [self.text] * count
        components = split_components(self.get_text(position))
        return [_get_item(components, index) for index in range(count)]

    def parse_number(self, position: int, is_required: bool = False) -> pl.Series:
        text = self.get_text(position, is_required)
        numbers = text.cast(pl.Float64, strict=False)
        self.check_values(position, text, numbers.abs() < _MAX_MAGNITUDE, "a number")
        return numbers

    def parse_dates(self, position: int) -> tuple[pl.Series, pl.Series]:
        """Return the first and last day of a date, a date with a time, or a range of dates."""
        if not self.is_present.any():
            return (self.text.cast(pl.Date),) * 2
        text = self.get_text(position, is_required=True)
        lengths = text.str.len_bytes()
        start = parse_date(text.str.head(8))
        end = parse_date(text.str.slice(9)) if (lengths > 8).any() else start.clear(len(start))
        is_valid = start.is_not_null() & (lengths.is_in([8, 12]) | end.is_not_null())
        self.check_values(position, text, is_valid, "a date (CCYYMMDD) or a range of dates")
        return start, end.fill_null(start)

    def check_values(self, position: int, text: pl.Series, is_valid: pl.Series, kind: str) -> None:
        """Raise `InputError` for the first value of `text` for which `is_valid` is not true."""
        if is_valid.sum() < text.count():
            row = (text.is_not_null() & ~is_valid.fill_null(False)).arg_true()[0]
            message = f"{self._tag}{position:02} must be {kind}, not {quote_text(text[row])}."
            self._segments.raise_error(self.indices[row], message)


def split_components(composites: pl.Series) -> pl.Series:
    """Split at `>` too: no code contains it, and files use it without declaring it in ISA16."""
    if composites.str.contains(">", literal=True).any():
        composites = composites.str.replace_all(">", COMPONENT_SEPARATOR, literal=True)
    return composites.str.split(COMPONENT_SEPARATOR)


def parse_date(text: pl.Series) -> pl.Series:
    """Parse CCYYMMDD. An invalid date is null."""
    dates = text.str.to_date("%Y%m%d", strict=False)
    return dates.set(text.str.len_bytes().ne_missing(8), None)


def _get_item(lists: pl.Series, index: int) -> pl.Series:
    values = lists.list.get(index, null_on_oob=True)
    if values.null_count() == len(values):
        return values
    values = values.str.strip_chars(" ")
    return values.set(values == "", None)
