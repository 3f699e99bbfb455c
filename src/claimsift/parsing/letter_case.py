"""When letter case distinguishes two values of a column."""

from enum import IntEnum

import polars as pl

from claimsift.parsing.string_conversion import to_text_column

_SAMPLE_ROWS = 1_000
# About 17% of two-character base-62 ids are mixed-case, and more of any longer ones.
_MIN_MIXED_FRACTION = 0.1


class CaseRule(IntEnum):
    """The values in which letter case is significant, from none to all.

    A mixed-case value is one ASCII word that has a lowercase letter, and an uppercase letter after
    a letter or digit. `a0B5e` is one; `prv001`, `Prv-A1`, `PRV001` and `Mercy Hospital` are not.
    """

    INSENSITIVE = 0
    MIXED_ONLY = 1
    SENSITIVE = 2


def infer_case_rule(identifiers: pl.Series) -> CaseRule:
    """Return `SENSITIVE` if mixed-case values are common, and otherwise `MIXED_ONLY`.

    In such a column, as with base-62 ids, `ab1` and `AB1` are also likely to be different ids.
    """
    if identifiers.dtype.is_numeric():
        return CaseRule.MIXED_ONLY
    texts = to_text_column(identifiers.gather_every(len(identifiers) // _SAMPLE_ROWS + 1))
    texts = texts.drop_nulls().unique().str.strip_chars()
    is_mixed = (
        texts.str.contains("^[!-~]+$")
        & texts.str.contains("[a-z]")
        & texts.str.contains("[0-9A-Za-z][A-Z]")
    )
    # A constant prefix, as in `memberID17`, is no evidence that case varies between the ids.
    pattern_count = texts.filter(is_mixed).str.replace_all("[^A-Za-z]", "").n_unique()
    is_common = pattern_count > 1 and is_mixed.sum() > _MIN_MIXED_FRACTION * len(texts)
    return CaseRule.SENSITIVE if is_common else CaseRule.MIXED_ONLY
