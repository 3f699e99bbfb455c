"""The spelling of each code and entity column, and rewriting later cells to match it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from claimsift.parsing import code_spelling
from claimsift.parsing.code_hashing import parse_codes
from claimsift.parsing.placeholders import CODE_PLACEHOLDERS, ENTITY_PLACEHOLDERS
from claimsift.schema.name_heuristics import get_name_stem
from claimsift.schema.roles import CASE_INSENSITIVE, Role, Roles

_DIAGNOSIS_NAME = re.compile(r"(?!.*(group|drg|proc|prcdr|pcs|poa)).*(diag|dgns|dx|icd|诊断)")
# These codes have a fixed width, so a column without leading zeros may have lost them.
_FIXED_WIDTH_NAME = re.compile(r"(?<!i)ndc|zip|(?<!rn)drg|^pos(cd|code)?$|pla?ceofs")
# These are written both with and without their leading zero.
_OPTIONAL_ZERO_NAME = re.compile(r"^rev(cd|code|cntr|$)|revenue|^tob$|billtype|typeofbill")


class CodeRule(NamedTuple):
    """The texts that are missing in a column, and the column's format."""

    placeholders: frozenset[str]
    code_format: str | None

    def normalize_text(self, text: str) -> str | None:
        """Return the trimmed `text` in the column's spelling, or None for a placeholder."""
        if text in self.placeholders:
            return None
        return code_spelling.respell_code(text, self.code_format) if self.code_format else text

    def find_changes(self, texts: pl.Series) -> dict[str, str | None]:
        """Return the result of `normalize_text` for each of `texts` that it changes."""
        candidates = texts.to_frame().filter(_build_mask(0, self)).to_series()
        distinct = candidates.unique(maintain_order=True)
        return {text: new for text in distinct if (new := self.normalize_text(text)) != text}

    def normalize_column(self, texts: pl.Series) -> pl.Series:
        """Apply `normalize_text` to a column. If no cell changes, return the same object."""
        changes = self.find_changes(texts)
        return texts.replace(changes) if changes else texts


def build_code_rules(roles: Roles) -> dict[str, CodeRule]:
    """Return the rule of each entity and code column. `Roles.code_rules` caches it."""
    placeholders = {Role.ENTITY: ENTITY_PLACEHOLDERS, Role.CODE: CODE_PLACEHOLDERS}
    if CASE_INSENSITIVE in roles.formats.values():
        # Version 0.2.0 hashed placeholders as values, and its stored hashes must keep matching.
        placeholders = dict.fromkeys(placeholders, frozenset())
    return {
        name: CodeRule(placeholders[role], roles.formats.get(name))
        for name, role in roles.by_column.items()
        if role in placeholders
    }


def normalize_code_columns(columns: list[pl.Series], roles: Roles) -> list[pl.Series]:
    """Return those of the trimmed text `columns` that their rules change, with the changes."""
    rules = roles.code_rules
    columns = [texts for texts in columns if texts.name in rules and texts.count()]
    if not columns:
        return []
    # One query tests all the columns, and most have nothing to change.
    tests = [_build_mask(index, rules[texts.name]).any() for index, texts in enumerate(columns)]
    has_candidates = pl.DataFrame(columns).select(tests).row(0)
    return [
        normalized
        for texts, has_candidate in zip(columns, has_candidates, strict=True)
        if has_candidate and (normalized := rules[texts.name].normalize_column(texts)) is not texts
    ]


def infer_code_formats(samples: Mapping[str, pl.Series], roles: Roles) -> dict[str, str]:
    """Return the format of each entity and code column that has one, from `samples` by name."""
    texts = {
        name: parse_codes(samples[name]).drop_nulls()
        for name in roles.get_columns(Role.ENTITY, Role.CODE)
    }
    formats: dict[str, str | None] = {}
    for name, cells in texts.items():
        stem = get_name_stem(name)
        if _DIAGNOSIS_NAME.match(stem):
            # Numbered columns hold one set of codes, and the last ones may be empty.
            siblings = [texts[other] for other in texts if get_name_stem(other) == stem]
            is_first = siblings[0] is cells
            formats[name] = (
                code_spelling.infer_icd_format(pl.concat(siblings))
                if is_first
                else formats[siblings[0].name]
            )
        elif cells.str.contains(r"^[A-Z]\d\d\.\d").sum() > len(cells) / 2:
            formats[name] = code_spelling.infer_icd_format(cells)
        elif cells.str.contains("^0.").any():
            formats[name] = code_spelling.infer_padded_format(cells)
        elif (
            roles.by_column[name] is Role.CODE and len(cells) and cells.str.contains(r"^\d+$").all()
        ):
            widths = cells.str.len_bytes().unique()
            if _FIXED_WIDTH_NAME.search(stem) and len(widths) == 1:
                formats[name] = code_spelling.get_padded_format(widths[0])
            elif _FIXED_WIDTH_NAME.search(stem) or _OPTIONAL_ZERO_NAME.search(stem):
                formats[name] = code_spelling.UNPADDED
    return {name: value for name, value in formats.items() if value and name not in roles.formats}


@lru_cache(maxsize=4096)
def _build_mask(index: int, rule: CodeRule) -> pl.Expr:
    cells = pl.nth(index)
    is_placeholder = cells.is_in(pl.Series(sorted(rule.placeholders), dtype=pl.String).implode())
    may_change = code_spelling.build_candidate_mask(cells, rule.code_format)
    return is_placeholder if may_change is None else is_placeholder | may_change
