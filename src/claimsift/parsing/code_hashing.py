"""Stable 64-bit hashes of categorical codes. Stored models depend on these exact values.

99213, "99213", 99213.0, "99,213" and " 99213 " hash equally, but 0450 differs from 450. A
`CaseRule` says where letter case counts; a value without lowercase letters has the same hash under
every rule. A hash is 0 if and only if the code is missing.
"""

import re
import string
import unicodedata
from collections.abc import Sequence
from itertools import cycle

import numpy as np
import polars as pl

from claimsift.parsing.letter_case import CaseRule
from claimsift.parsing.string_conversion import MISSING_WORDS, to_text, to_text_column
from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.jit import jit_inline, jit_no_alloc

# `MISSING_WORDS` packed into integers in the same way as in `_hash_text`.
_PACKED_MISSING_WORDS = np.array(
    [int.from_bytes(word.encode(), "big") for word in MISSING_WORDS], np.uint64
)
_SEPARATOR = "\0"
# Up to this length, Polars' overhead per call exceeds the time to process a column.
_MAX_CONCATENATED_ROWS = 4096
# For shorter chunks, reading Arrow's buffers saves less time than importing PyArrow takes.
_MIN_ARROW_ROWS = 16_384
# An Arrow string view has 16 bytes: a 4-byte length, then the text inline if it fits.
_VIEW_BYTES, _LENGTH_BYTES = 16, 4
_CACHE_SIZE = 16_384
_LOWERCASE_LETTER = re.compile("[a-z]")
_INSENSITIVE, _SENSITIVE = CaseRule.INSENSITIVE.value, CaseRule.SENSITIVE.value


def hash_values(
    values: Sequence[object], case_rule: CaseRule | Sequence[CaseRule] = CaseRule.MIXED_ONLY
) -> np.ndarray:
    """Return the uint64 hash of each value. Several case rules apply to the values cyclically."""
    case_rules = bytes([case_rule] if isinstance(case_rule, int) else case_rule)
    texts = [v if type(v) is str else "" if v is None else to_text(v) for v in values]
    return hash_texts(texts, case_rules)


def hash_texts(texts: list[str], case_rules: bytes) -> np.ndarray:
    """Like `hash_values`, for strings alone, with a byte for each `CaseRule`."""
    hashes = np.zeros(len(texts), np.uint64)
    if not _hash_joined_text(_SEPARATOR.join(texts), case_rules, hashes):
        return hash_texts([text.replace(_SEPARATOR, " ") for text in texts], case_rules)
    return hashes


def hash_column(series: pl.Series, case_rule: CaseRule = CaseRule.MIXED_ONLY) -> np.ndarray:
    """Return the same hashes as `hash_values`, for a column."""
    hashes = np.zeros(len(series), np.uint64)
    _hash_text_column(to_text_column(series), case_rule, hashes)
    return hashes


def parse_codes(
    series: pl.Series, hashes: np.ndarray | None = None, case_rule: CaseRule = CaseRule.MIXED_ONLY
) -> pl.Series:
    """Return a column as trimmed strings, with null for each missing code.

    If `hashes` is passed, it must be zero-filled, and receives the hash of each row.
    """
    texts = to_text_column(series)
    hashes = np.zeros(len(texts), np.uint64) if hashes is None else hashes
    count, is_padded = _hash_text_column(texts, case_rule, hashes)
    if count < texts.count():
        texts = texts.set(pl.Series(hashes == 0), None)
    # Trimming costs more than hashing, and few columns need it.
    return texts.str.strip_chars() if count and is_padded else texts


def parse_code_columns(
    columns: Sequence[pl.Series], hashes: np.ndarray, case_rules: Sequence[CaseRule]
) -> list[pl.Series]:
    """Apply `parse_codes` to string columns; `hashes` has shape (n_rows, n_columns)."""
    row_count, parsed = len(hashes), list(columns)
    if row_count > _MAX_CONCATENATED_ROWS:
        return list(map(parse_codes, columns, hashes.T, case_rules, strict=True))
    for case_rule in set(case_rules):
        indices = [index for index, rule in enumerate(case_rules) if rule is case_rule]
        concatenated = pl.concat([columns[index] for index in indices], rechunk=False)
        flat_hashes = np.zeros(len(concatenated), np.uint64)
        texts = parse_codes(concatenated, flat_hashes, case_rule)
        hashes[:, indices] = flat_hashes.reshape(len(indices), row_count).T
        if texts is not concatenated:
            for offset, index in enumerate(indices):
                cells = texts.slice(offset * row_count, row_count)
                # Callers take a new object to mean that the raw text must be retained.
                if not cells.equals(columns[index]):
                    parsed[index] = cells.alias(columns[index].name)
    return parsed


def _hash_text_column(
    texts: pl.Series, case_rule: CaseRule, hashes: np.ndarray
) -> tuple[int, bool]:
    """Fill `hashes`; return the count of non-missing codes and whether any may need trimming."""
    if not texts.count():
        return 0, False
    if len(texts) < _MIN_ARROW_ROWS * texts.n_chunks():
        return _hash_selected_rows(texts, texts.is_not_null().to_numpy(), case_rule, hashes)
    views, pending_mask = _get_string_views(texts)
    cache = np.zeros((_CACHE_SIZE, 3), np.uint64)
    count = _hash_string_views(
        views, views.view(np.uint64), cache, pending_mask, case_rule.value, hashes
    )
    remaining_count, is_padded = _hash_selected_rows(texts, pending_mask, case_rule, hashes)
    return count + remaining_count, is_padded


def _get_string_views(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of the column's Arrow string views, uncopied, and its non-null mask."""
    array = texts.to_arrow(compat_level=pl.CompatLevel.newest())
    (validity_bitmap, views, *_), stop = array.buffers(), array.offset + len(array)
    is_valid = np.ones(stop, np.uint8)
    if array.null_count:
        is_valid = np.unpackbits(
            np.frombuffer(validity_bitmap, np.uint8), count=stop, bitorder="little"
        )
    data = np.frombuffer(views, np.uint8)[_VIEW_BYTES * array.offset : _VIEW_BYTES * stop]
    return data, is_valid[array.offset :].view(bool)


def _hash_selected_rows(
    texts: pl.Series, row_mask: np.ndarray, case_rule: CaseRule, hashes: np.ndarray
) -> tuple[int, bool]:
    """Like `_hash_text_column`, for the rows in `row_mask`. Accepts long and non-ASCII text."""
    if not (count := int(np.count_nonzero(row_mask))):
        return 0, False
    is_all_selected = count == len(texts)
    selected_hashes = np.zeros(count, np.uint64)
    selected = texts if is_all_selected else texts.filter(pl.Series(row_mask))
    joined = selected.str.join(_SEPARATOR).item()
    if not _hash_joined_text(joined, bytes([case_rule]), selected_hashes):
        texts = texts.str.replace_all(_SEPARATOR, " ", literal=True)
        return _hash_selected_rows(texts, row_mask, case_rule, hashes)
    hashes[slice(None) if is_all_selected else row_mask.nonzero()[0]] = selected_hashes
    is_padded = not joined.isascii() or any(space in joined for space in string.whitespace)
    return int(np.count_nonzero(selected_hashes)), is_padded


def _hash_joined_text(joined: str, case_rules: bytes, hashes: np.ndarray) -> bool:
    """Fill `hashes`; return False if one of the joined texts contains `_SEPARATOR`."""
    if not joined.isascii():
        joined = _fold_non_ascii(unicodedata.normalize("NFKC", joined), case_rules)
    data = joined.encode(errors="replace")
    return not joined or _hash_texts(data, case_rules, hashes) == len(data)


def _fold_non_ascii(joined: str, case_rules: bytes) -> str:
    """Case-fold the non-ASCII texts, unless case-sensitive. The kernel folds only ASCII letters."""
    if not any(case_rules) or not (_SENSITIVE in case_rules or _LOWERCASE_LETTER.search(joined)):
        return joined.casefold()
    return _SEPARATOR.join(
        [
            text if case_rule == _SENSITIVE or text.isascii() else text.casefold()
            for text, case_rule in zip(joined.split(_SEPARATOR), cycle(case_rules))
        ]
    )


@jit_no_alloc
def _hash_texts(data: bytes, case_rules: bytes, hashes: np.ndarray) -> int:
    """Hash NUL-separated texts into `hashes`; return the end offset of the last one."""
    end, rule_index = -1, 0
    for row in range(len(hashes)):
        start = end = end + 1
        while end < len(data) and data[end] != 0:
            end += 1
        hashes[row] = _hash_text(data, start, end, case_rules[rule_index])
        rule_index = rule_index + 1 if rule_index + 1 < len(case_rules) else 0
    return end


@jit_no_alloc
def _hash_string_views(
    data: np.ndarray,
    words: np.ndarray,
    cache: np.ndarray,
    pending_mask: np.ndarray,
    case_rule: int,
    hashes: np.ndarray,
) -> int:
    """Hash the inline, trimmed ASCII texts, and clear their rows in `pending_mask`.

    `words` is `data` viewed as uint64. Codes repeat, so the direct-mapped `cache` stores a view's
    two words with their hash. Returns the count of nonzero hashes.
    """
    count = 0
    for row in range(len(hashes)):
        if not pending_mask[row]:
            continue
        first, second = words[2 * row], words[2 * row + 1]
        slot = combine_hashes(first, second) & np.uint64(_CACHE_SIZE - 1)
        if cache[slot, 0] != first or cache[slot, 1] != second:
            start = _VIEW_BYTES * row + _LENGTH_BYTES
            stop = start + np.int64(first & np.uint64(0xFFFF_FFFF))
            if stop > _VIEW_BYTES * (row + 1) or not _is_trimmed_ascii(data, start, stop):
                continue
            cache[slot, 0], cache[slot, 1] = first, second
            cache[slot, 2] = _hash_text(data, start, stop, case_rule)
        hashes[row], pending_mask[row] = cache[slot, 2], False
        count += cache[slot, 2] != 0
    return count


@jit_inline
def _is_trimmed_ascii(data: np.ndarray, start: int, stop: int) -> bool:
    """Return whether the bytes are printable ASCII with no leading or trailing space."""
    is_trimmed_ascii = start < stop and data[start] != 32 and data[stop - 1] != 32
    for index in range(start, stop):
        is_trimmed_ascii &= (data[np.uint64(index)] >= 32) & (data[np.uint64(index)] < 128)
    return is_trimmed_ascii


@jit_inline
def _is_mixed_case_word(data: bytes | np.ndarray, start: int, stop: int) -> bool:
    """Return whether the bytes are one word with an uppercase letter after a letter or digit."""
    has_inner_uppercase = False
    for index in range(start + 1, stop):
        if data[index] <= 32:
            return False
        if 65 <= data[index] <= 90:
            previous = data[index - 1]
            has_inner_uppercase |= 48 <= previous <= 57 or 97 <= previous | 32 <= 122
    return has_inner_uppercase


@jit_inline
def _hash_text(data: bytes | np.ndarray, start: int, stop: int, case_rule: int) -> np.uint64:
    while start < stop and data[start] <= 32:
        start += 1
    while start < stop and data[stop - 1] <= 32:
        stop -= 1

    # Drop the ".0" of an integer that was converted to a float.
    if stop - start > 2 and data[stop - 2] == 46 and data[stop - 1] == 48:
        index = start + (data[start] == 45)
        while 48 <= data[index] <= 57:
            index += 1
        if index == stop - 2:
            stop = index

    # Skip the apostrophe that escapes an exported "=x" so that it is not a formula.
    if stop - start > 1 and data[start] == 39:
        next_byte = data[start + 1]
        start += next_byte == 43 or next_byte == 45 or next_byte == 61 or next_byte == 64

    # Skip the thousands separators that a spreadsheet adds to a numeric code: 99,213.
    separator = data[stop - 4] if stop - start > 4 else 0
    is_separator = separator == 32 or separator == 44 or separator == 46
    is_grouped = is_separator and 49 <= data[start] <= 57
    if is_grouped:
        for index in range(start, stop):
            expects_separator = (stop - index) & 3 == 0
            is_grouped &= data[index] == separator if expects_separator else 48 <= data[index] <= 57

    state = np.uint64(stop - start - is_grouped * ((stop - start) >> 2))
    word = np.uint64(0)
    packed_count = 0
    has_uppercase = has_lowercase = False
    for index in range(start, stop):
        if is_grouped and data[index] == separator:
            continue
        if packed_count == 8:
            state, word, packed_count = combine_hashes(state, word), np.uint64(0), 0
        packed_count += 1
        byte = np.int64(data[index])
        is_uppercase = bool((byte >= 65) & (byte <= 90))
        has_uppercase |= is_uppercase
        has_lowercase |= bool((byte >= 97) & (byte <= 122))
        word = word << np.uint64(8) | np.uint64(byte + 32 * is_uppercase)

    if (
        has_lowercase
        and case_rule != _INSENSITIVE
        and (case_rule == _SENSITIVE or (has_uppercase and _is_mixed_case_word(data, start, stop)))
    ):
        for index in range(start, stop):
            if 97 <= data[index] <= 122:
                state = combine_hashes(state, np.uint64(index - start))

    is_missing = False
    if stop - start <= 4:
        for index in range(len(_PACKED_MISSING_WORDS)):
            is_missing |= word == _PACKED_MISSING_WORDS[index]
    return np.uint64(0) if is_missing else max(combine_hashes(state, word), np.uint64(1))
