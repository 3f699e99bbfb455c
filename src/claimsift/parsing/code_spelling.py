"""Rewriting a code in its column's spelling: ICD codes with or without the dot, and leading zeros.

The text is rewritten before it is hashed, so a code in the column's own spelling keeps its hash.
"""

import re

import polars as pl

ICD_UNDOTTED, ICD9_DOTTED, ICD10_DOTTED = ICD_FORMATS = ("undotted", "icd9-dotted", "icd10-dotted")
UNPADDED = "unpadded"
ZERO_PADDED_WIDTHS = {f"zero-padded-{width}": width for width in range(2, 21)}
CODE_FORMATS = (*ICD_FORMATS, UNPADDED)

_DOTTED_ICD = r"([A-Za-z]\d[0-9A-Za-z]\.[0-9A-Za-z]{1,4}|\d{3}\.\d\d?|[Ee]\d{3}\.\d)"
_ICD10 = r"([A-Za-z]\d[0-9A-Za-z])([0-9A-Za-z]{1,4})"
_UNDOTTED_PATTERNS = {
    ICD10_DOTTED: [re.compile(_ICD10)],
    ICD9_DOTTED: list(map(re.compile, (r"([Ee][089]\d\d)(\d?)", r"(\d{3})(\d\d?)", _ICD10))),
}
_MIN_MATCH_FRACTION = 0.8
_MIN_SPELLING_PAIRS = 3


def respell_code(text: str, code_format: str | None) -> str:
    """Return the trimmed code `text` in `code_format`. Any other kind of format leaves it as is."""
    if code_format == ICD_UNDOTTED:
        return text.replace(".", "") if "." in text and re.fullmatch(_DOTTED_ICD, text) else text
    if code_format in _UNDOTTED_PATTERNS:
        for pattern in _UNDOTTED_PATTERNS[code_format]:
            if match := pattern.fullmatch(text):
                return ".".join(filter(None, match.groups()))
    elif (digits := text.removesuffix(".0")).isdecimal():
        if code_format == UNPADDED:
            return digits.lstrip("0") or "0"
        if len(digits) < (width := ZERO_PADDED_WIDTHS.get(code_format or "", 0)):
            return digits.zfill(width)
    return text


def build_candidate_mask(cells: pl.Expr, code_format: str | None) -> pl.Expr | None:
    """Return a quick test that holds for each cell that `respell_code` may change."""
    if code_format == ICD_UNDOTTED:
        return cells.str.contains(".", literal=True)
    if code_format in ICD_FORMATS:
        return (cells.str.len_bytes() > 3) & ~cells.str.contains(".", literal=True)
    if code_format == UNPADDED:
        return cells.str.starts_with("0")
    if code_format in ZERO_PADDED_WIDTHS:
        width = ZERO_PADDED_WIDTHS[code_format]
        return (cells.str.len_bytes() < width) | cells.str.ends_with(".0")
    return None


def infer_icd_format(texts: pl.Series) -> str | None:
    """Return the majority spelling of the trimmed `texts`, or None unless they are ICD codes."""
    dotted_count = int(texts.str.contains(f"^{_DOTTED_ICD}$").sum())
    undotted_count = int(texts.str.contains(rf"^({_ICD10}|\d{{4,5}})$").sum())
    short_count = int(texts.str.contains(r"^[0-9A-Za-z]\d[0-9A-Za-z]$").sum())
    long_count = dotted_count + undotted_count
    if not long_count or long_count + short_count < _MIN_MATCH_FRACTION * len(texts):
        return None
    if undotted_count > dotted_count:
        return ICD_UNDOTTED
    return ICD9_DOTTED if texts.str.contains(r"^\d").sum() > len(texts) / 2 else ICD10_DOTTED


def infer_padded_format(texts: pl.Series) -> str | None:
    """Return a zero-padded format if the numeric codes among `texts` have one width.

    Shorter codes are allowed if they are mostly other spellings of padded ones.
    """
    codes = texts.filter(texts.str.contains("^[0-9]+$")).unique()
    widths = codes.filter(codes.str.contains("^0.")).str.len_bytes().unique()
    if len(widths) != 1 or (codes.str.len_bytes() > (width := widths[0])).any():
        return None
    short_codes = codes.filter(codes.str.len_bytes() < width)
    pair_count = short_codes.str.zfill(width).is_in(codes.implode()).sum()
    if len(short_codes) and pair_count < max(_MIN_SPELLING_PAIRS, len(short_codes) / 2):
        return None
    return get_padded_format(width)


def get_padded_format(width: int) -> str | None:
    return name if (name := f"zero-padded-{width}") in ZERO_PADDED_WIDTHS else None


def normalize_table_code(text: str) -> str:
    """Return a cell as reference tables spell a procedure code or a provider's id.

    A spreadsheet turns the procedure 00100 into 100 or 100.0. Four digits that start with 0 are a
    revenue code, and stay as they are.
    """
    code = text.strip().upper().removesuffix(".0")
    is_unpadded = len(code) < 5 and code.isdecimal() and not code.startswith("0")
    return code.zfill(5) if is_unpadded else code
