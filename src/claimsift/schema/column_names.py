"""Matching, sorting and formatting of column names."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

from claimsift.errors import InputError

# A name is part of an indexed key, which PostgreSQL limits to about 2,700 bytes.
MAX_NAME_CHARACTERS = 500

_UNENCODABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")
_MAX_DISPLAYED_NAMES = 12
_MAX_DISPLAYED_CHARACTERS = 40


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Remove case and punctuation: `ClaimID`, `claim_id` and ` Claim Id ` become `claimid`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def get_name_sort_key(name: str) -> tuple[str, str]:
    """Return a natural sort key, which puts `Dx2` before `Dx10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), normalize_name(name)), name


def get_placeholder_name(index: int) -> str:
    """Return the name for a column with a blank header, the same as in pandas."""
    return f"Unnamed: {index}"


def escape_names(names: Collection[str]) -> list[str]:
    """Return `names`, with a unique replacement for each that Polars, Arrow or SQL cannot use.

    Polars interprets `^a$` as a regular expression, so it becomes `^a$_`. NUL and lone surrogates
    become U+FFFD. Only punctuation changes, so `match_columns` still matches the original name.
    """
    joined_names = "".join(names)
    if "^" not in joined_names and not _UNENCODABLE_CHARACTER.search(joined_names):
        return list(names)
    replacements: dict[str, str] = {}
    used_names = set(names)
    for name in names:
        is_pattern = name.startswith("^") and name.endswith("$")
        if is_pattern or _UNENCODABLE_CHARACTER.search(name):
            escaped = _UNENCODABLE_CHARACTER.sub("\ufffd", name) + "_" * is_pattern
            while escaped in used_names:
                escaped += "_"
            used_names.add(escaped)
            replacements[name] = escaped
    return [replacements.get(name, name) for name in names]


def check_name_lengths(names: Iterable[str]) -> None:
    if len(name := max(names, key=len, default="")) > MAX_NAME_CHARACTERS:
        raise InputError(
            f"The column name {quote_text(name)} is longer than the limit of "
            f"{MAX_NAME_CHARACTERS} characters."
        )


def match_columns(expected_names: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """Return a mapping from each of `columns` to the expected name that it matches, if any.

    Exact matches take precedence; the other names are compared after `normalize_name`.
    """
    expected_names, columns = list(expected_names), list(columns)
    matches = {name: name for name in set(expected_names).intersection(columns)}
    unmatched_names = {normalize_name(name): name for name in expected_names if name not in matches}
    column_by_name: dict[str, str] = {}
    for column in columns:
        if (
            column not in matches
            and (name := unmatched_names.get(normalize_name(column))) is not None
        ):
            if name in column_by_name:
                raise InputError(
                    f"Both {quote_text(column_by_name[name])} and {quote_text(column)} "
                    f"could be the column {quote_text(name)}. Rename one of them."
                )
            column_by_name[name], matches[column] = column, name
    return matches


def quote_text(text: str) -> str:
    """Quote user input for a message, truncated and with control characters escaped."""
    return repr(
        text if len(text) <= _MAX_DISPLAYED_CHARACTERS else text[:_MAX_DISPLAYED_CHARACTERS] + "..."
    )


def format_names(names: Iterable[str]) -> str:
    """Format `names` as a quoted, comma-separated list, truncated if it is long."""
    names = list(names)
    omitted_count = len(names) - _MAX_DISPLAYED_NAMES
    return ", ".join(map(quote_text, names[:_MAX_DISPLAYED_NAMES])) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )
