"""Replacing erased identifiers in free text, without touching quantities or other identifiers."""

import re
from collections.abc import Callable, Collection, Iterable

import polars as pl

from claimsift.explanations.reason import ERASED

# A shorter number may as well be a quantity, an amount, a year or a procedure code.
MIN_UNLABELED_DIGITS = 6
MEMBER_WORDS = (
    *("member", "mbr", "bene", "beneficiary", "patient", "pt", "subscriber", "insured"),
    *("enrollee", "claimant", "customer", "client", "会员", "患者", "参保人"),
)
_RECORD_WORDS = ("claim", "clm", "record", "case", "duplicate of", "dup of", "same as", "单号")

_TOKEN_START = re.compile(r"(?<![0-9A-Za-z])\S")
_TOKEN_END = re.compile(r"(?![0-9A-Za-z])")
_TOKEN_SUFFIX = re.compile(r"(?:[-_#][0-9A-Za-z]+)+")
_QUANTITY_PREFIX = re.compile(r"(?:[$€£¥] ?|\d[.,])$")
_QUANTITY_SUFFIX = re.compile(r"[.,/:]\d| ?(?:%|元|(?:units?|days?|times|dollars|usd)\b)", re.I)
# What may separate a label from its number: "claim no. 12", "members 7, 9 and 12".
_LABEL_SUFFIX = r"s?[ _-]?(?:(?:id|no|nr|number)s?)?[\s#:=._-]*(?:\d+(?:, |,? and | or )#?)*$"
# These bound the work per token, so that redaction is linear in the length of the text.
_MAX_LABEL_DISTANCE, _MAX_SUFFIX_LENGTH = 120, 120


def is_ambiguous(identifier: str, min_digits: int = MIN_UNLABELED_DIGITS) -> bool:
    """Whether `identifier` is likely to occur by chance, as a number or a short word."""
    if identifier.isdecimal():
        return len(identifier) < min_digits
    return identifier.isascii() and identifier.isalpha() and len(identifier) < 4


class TextRedactor:
    """Replaces whole identifiers by `ERASED`. An ambiguous one must follow a label: "claim 12".

    Parameters
    ----------
    values, record_ids : collection of str
        The erased values of the key columns, and the ids of the erased records.
    value_labels, record_labels : iterable of str
        Words that introduce each kind of identifier, such as its column's name.
    is_retained : callable
        Whether a text is the id of a record or entity that is not erased.
    retained_texts : collection of str
        Other people's names and details, in lower case. Nothing within one of them is replaced.
    min_length : int
        A shorter identifier is ambiguous.
    """

    def __init__(
        self,
        values: Collection[str],
        record_ids: Collection[str],
        value_labels: Iterable[str],
        record_labels: Iterable[str],
        is_retained: Callable[[str], bool],
        retained_texts: Collection[str] = (),
        min_length: int = 1,
    ) -> None:
        self._identifiers = {*values, *record_ids}
        self._retained_texts, self._min_length = set(retained_texts), min_length
        self._lengths = sorted(set(map(len, [*self._identifiers, *retained_texts])), reverse=True)
        self._patterns = [text.lower() for text in self._identifiers]
        self._kinds = [
            ({text.lower() for text in values}, _compile_labels(value_labels)),
            (
                {text.lower() for text in record_ids},
                _compile_labels([*record_labels, *_RECORD_WORDS]),
            ),
        ]
        self._is_retained = is_retained

    def redact_text(self, text: str, min_digits: int = MIN_UNLABELED_DIGITS) -> str:
        """Return `text` redacted. A number of fewer than `min_digits` digits needs a label."""
        segments, position, retained_stop = [], 0, 0
        for token in _TOKEN_START.finditer(text):
            if (start := token.start()) < max(position, retained_stop):
                continue
            for length in self._lengths:
                stop = start + length
                if text[start:stop].lower() in self._retained_texts and _TOKEN_END.match(
                    text, stop
                ):
                    retained_stop = stop
                    break
                if self._is_erased(text, start, stop, min_digits):
                    segments += [text[position:start], ERASED]
                    position = stop
                    break
        return "".join(segments) + text[position:]

    def find_replacements(self, texts: pl.Series) -> dict[str, str]:
        """Return the result of `redact_text` for each of `texts` that it changes."""
        texts = texts.drop_nulls().unique()
        texts = texts.filter(texts.str.len_chars() >= min(self._lengths, default=2**31))
        if len(texts):
            texts = texts.filter(texts.str.to_lowercase().str.contains_any(self._patterns))
        return {text: redacted for text in texts if (redacted := self.redact_text(text)) != text}

    def _is_erased(self, text: str, start: int, stop: int, min_digits: int) -> bool:
        token = text[start:stop]
        labels = [pattern for names, pattern in self._kinds if token.lower() in names]
        if not labels or stop > len(text) or not _TOKEN_END.match(text, stop):
            return False
        if token not in self._identifiers and self._is_retained(token):
            return False
        suffix = _TOKEN_SUFFIX.match(text, stop, stop + _MAX_SUFFIX_LENGTH)
        if suffix and self._is_retained(token + suffix[0]):
            return False
        context = text, max(start - _MAX_LABEL_DISTANCE, 0), start
        if token.isdecimal() and (
            _QUANTITY_PREFIX.search(*context) or _QUANTITY_SUFFIX.match(text, stop)
        ):
            return False
        is_distinctive = len(token) >= self._min_length and not is_ambiguous(token, min_digits)
        return is_distinctive or any(p.search(*context) for p in labels)


def _compile_labels(labels: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(map(re.escape, labels))}){_LABEL_SUFFIX}", re.I)
