"""A member's name, contact details and national id, as other people would type them."""

import re
from collections.abc import Iterable
from functools import lru_cache

import polars as pl

from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.name_heuristics import get_name_stem

_MEMBER_PREFIX = r"(?:member|mbr|mem|beneficiary|bene|patient|pat|pt|enrollee|claimant|患者|参保人)"
_FIELD_PATTERNS = {
    "first": r"(?:first|frst|fst|given|f)(?:name|nme?)|first|namefirst|forename",
    "last": r"(?:last|lst|family|l)(?:name|nme?)|last|namelast|surname",
    # The empty alternative is a column such as `Patient`.
    "full": r"(?:full)?(?:name|nme?)|姓名|",
    "key": r"(?:ssn|socialsecurity|nationalid|passport|mrn|mbi|hicn|e?mail|phone|mobile|telephone)"
    r"(?:no|num|nbr|number|address)?|身份证号?|手机号?|电话",
}
# A single name, such as May or Lee, identifies nobody and is also an ordinary word.
_FULL_NAME = r"^\p{L}[\p{L}'’.-]*([ ,^]+\p{L}[\p{L}'’.-]*)+$|^\p{Han}{2,4}$"
_KEY = r"@|(\d\D*){6}"


def extract_identifiers(frame: pl.DataFrame, member_column: str | None) -> pl.Series:
    """Return the distinct identifying values in `frame`, with each name in its usual orders."""
    columns: dict[str, list[pl.Series]] = {field: [] for field in _FIELD_PATTERNS}
    for name in frame.columns:
        if name != member_column and (field := _get_field(name, member_column)):
            columns[field].append(to_text_column(frame[name]).str.strip_chars())
    names = columns["full"]
    for first, last in zip(columns["first"], columns["last"], strict=False):
        names.append(first + " " + last)
    identifiers = [keys.filter(keys.str.contains(_KEY)) for keys in columns["key"]]
    for cells in names:
        cells = cells.filter(cells.str.contains(_FULL_NAME)).unique()
        ordered = cells.str.replace(r"^([^,^]+?) *[,^] *([^,^]+)$", "$2 $1")
        identifiers += [cells, ordered]
        for template in ("$2, $1", "$2,$1", "$2 $1"):
            identifiers.append(ordered.str.replace(r"^(.+) (\S+)$", template))
    return pl.concat([pl.Series(dtype=pl.String), *identifiers]).unique()


def find_containing_identifiers(
    frames: Iterable[pl.DataFrame], member_column: str | None, erased: set[str]
) -> set[str]:
    """Return the identifiers in `frames` that equal or contain one of `erased`, in lower case."""
    patterns, found = [text.lower() for text in erased], set[str]()
    for frame in frames:
        identifiers = extract_identifiers(frame, member_column).str.to_lowercase()
        found.update(identifiers.filter(identifiers.str.contains_any(patterns)))
    return found


@lru_cache(maxsize=4096)
def _get_field(column: str, member_column: str | None) -> str | None:
    """Return the key of `_FIELD_PATTERNS` if `column` describes the member and no other person."""
    # `SubscriberName` is the member's name only if the member's key is `SubscriberID`.
    key_prefix = re.sub(r"(id|key|no|num|nbr|number)$", "", get_name_stem(member_column or ""))
    stem = get_name_stem(column)
    for field, pattern in _FIELD_PATTERNS.items():
        if stem and re.fullmatch(
            f"(?:{_MEMBER_PREFIX}|{re.escape(key_prefix)})?(?:{pattern})", stem
        ):
            return field
    return None
