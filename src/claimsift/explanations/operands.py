"""Phrases for the operands of a reason.

An operand is a dict that names one thing about the record. It has one of these keys:

`column`
    A cell, whose text is in ``values["cells"]``. If counts span a set of code columns,
    `column_range` has the first and the last of them.
`feature`
    A numeric feature, with the record's `value`, or a range from `low` to `high` that contains it.
`family`
    A signal family in which the record scores high.
`finding`
    The id of a finding that the record is behind.
`period`
    A date column, in which the record lies from the first to the last of `days`.

A `column` with `code_count` is one of that many codes that other records may have instead.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from claimsift.explanations.formatting import (
    format_feature,
    format_feature_name,
    format_feature_range,
    format_list,
)
from claimsift.explanations.reason import Reason
lazy from claimsift.schema.claim_schema import ClaimSchema

Operand = Mapping[str, Any]

# Each phrase can follow "in" or "for".
_FAMILY_PHRASES = {
    "combination": "having an unusual combination of values",
    "far value": "having an extreme value",
    "missing": "having empty fields",
    "dates": "having dates out of order",
    "implausible date": "having an implausible date",
    "coverage": "being outside the member's coverage",
    "duplicate": "looking like a duplicate",
    "repeat": "repeating a recent service",
    "stay": "overlapping or continuing another stay",
    "circle": "involving many different parties in a short time",
    "member activity": "belonging to a busy member",
    "provider activity": "coming from a busy provider",
    "burst": "being part of a sudden burst",
    "high for peers": "being high for its peer group",
    "low for peers": "being low for its peer group",
    "code mix": "having a code that its provider overuses",
    "procedure share": "having a procedure that its provider uses more than its peers",
    "modifier share": "having a modifier that its provider uses more than its peers",
    "rules": "being hit by a rule",
    "prior": "having a high score",
    "rare code": "having a rare code",
    "rare pair": "having codes that seldom go together",
}


def build_column_operand(schema: ClaimSchema, column: str) -> dict[str, Any]:
    """Return the operand for a cell whose value is counted in all columns of its code group."""
    for _, columns in schema.code_groups:
        if column in columns and len(columns) > 1:
            return {"column": column, "column_range": [columns[0], columns[-1]]}
    return {"column": column}


def format_cell(reason: Reason, column: str) -> str:
    text = reason.values["cells"][column]
    return f"{column} {text}" if text else f"empty {column}"


def format_operands(reason: Reason) -> list[str]:
    return [format_operand(reason, operand) for operand in reason.values["operands"]]


def format_operand(reason: Reason, operand: Operand) -> str:
    if "column" in operand:
        text, code_count = format_cell(reason, operand["column"]), operand.get("code_count")
        return f"{text} (one of {code_count:,} values)" if code_count else text
    if "finding" in operand:
        return f"being part of {operand['finding']}"
    if "period" in operand:
        return f"{operand['period']} {' to '.join(dict.fromkeys(operand['days']))}"
    if "family" in operand:
        return _FAMILY_PHRASES.get(operand["family"]) or operand["family"]
    feature = operand["feature"]
    if "low" in operand:
        return format_feature_range(feature, operand["low"], operand["high"])
    if operand["value"] is None:
        return f"empty {format_feature_name(feature)}"
    return format_feature(feature, operand["value"])


def format_counted_columns(operands: Iterable[Operand]) -> str:
    """Return a clause that names the sets of columns that counts span, or an empty string."""
    ranges = [" to ".join(item["column_range"]) for item in operands if "column_range" in item]
    return f", counting {format_list(ranges)}" if ranges else ""
