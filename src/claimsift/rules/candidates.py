"""A cheap test for the lines on which an expression can hold, from the codes that it requires."""

import re

import numpy as np
import polars as pl

from claimsift.rules.column_scope import ColumnScope
from claimsift.rules.rule_file import Lists
from claimsift.rules.sql_compiler import get_list_name
from claimsift.rules.sql_parser import Node
from claimsift.rules.sql_values import ValueType

# A line passes if, in any of these columns, it has one of these coarse keys. None passes all.
RequiredCodes = list[tuple[str, frozenset[str]]] | None

_INSIGNIFICANT_CHARACTERS = re.compile("[^A-Z1-9]")


def find_required_codes(node: Node, scope: ColumnScope, lists: Lists) -> RequiredCodes:
    """Return codes of which every line that satisfies `node` has one."""
    if node.kind in ("AND", "OR"):
        left, right = (find_required_codes(child, scope, lists) for child in node.children)
        if node.kind == "OR":
            return left and right and left + right
        # A procedure is more selective than an attribute such as the sex.
        return right if right and right[0][0] == scope.schema.procedure else left or right
    if node.kind not in ("=", "IN") or node.children[0].kind != "name":
        return None
    subject, *members = node.children
    if node.kind == "IN" and (list_name := get_list_name(node, lists)):
        texts = lists[list_name]
    elif all(m.kind == "text" or (m.kind == "number" and m.value.isdecimal()) for m in members):
        texts = [member.value for member in members]
    else:
        return None
    columns, keys = scope.find_columns(subject.value), frozenset(map(_compute_coarse_key, texts))
    if not columns or scope.get_type(columns[0]) is not ValueType.TEXT:
        return None
    return [(column, keys) for column in columns]


def match_required_codes(
    codes: list[tuple[str, frozenset[str]]], lines: pl.DataFrame
) -> np.ndarray:
    is_match = np.zeros(len(lines), bool)
    for column, keys in codes:
        cells = lines.get_column(column, default=None)
        if cells is None or cells.dtype != pl.String:
            return np.ones(len(lines), bool)
        if len(cells) <= 100:
            is_match |= np.array(
                [_compute_coarse_key(c or "") in keys for c in cells.to_list()], bool
            )
        else:
            cells = cells.fill_null("")
            texts = [text for text in cells.unique() if _compute_coarse_key(text) in keys]
            is_match |= cells.is_in(texts).to_numpy()
    return is_match


def _compute_coarse_key(text: str) -> str:
    """Return a key that all spellings of one code share."""
    return _INSIGNIFICANT_CHARACTERS.sub("", text.upper())
