"""The typed values of a rule's expression: their conversions, and how codes compare."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import polars as pl

from claimsift.parsing.letter_case import CaseRule
from claimsift.rules.sql_parser import ExpressionError
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.column_names import quote_text
from claimsift.schema.roles import Role

_NUMBER_PATTERN = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)$"


class ValueType(StrEnum):
    TEXT = "a text"
    NUMBER = "a number"
    DATE = "a date"
    BOOLEAN = "a condition"
    MONTHS = "an interval of months"
    NULL = "NULL"


DTYPES: dict[ValueType, pl.DataType] = {
    ValueType.TEXT: pl.String(),
    ValueType.NUMBER: pl.Float64(),
    ValueType.DATE: pl.Datetime("us"),
    ValueType.BOOLEAN: pl.Boolean(),
}


class Spelling(NamedTuple):
    """The differences that do not distinguish two texts of a column."""

    ignores_case: bool = True
    ignores_zeros: bool = False
    ignores_dots: bool = False

    @classmethod
    def from_column(cls, column: str, schema: ClaimSchema) -> Spelling:
        roles = schema.roles
        if roles.by_column.get(column) in (Role.ID, Role.ENTITY):
            is_sensitive = roles.get_case_rule(column) is CaseRule.SENSITIVE
            return cls(not is_sensitive, "padded" in roles.formats.get(column, ""))
        # The diagnoses 042.0 and 420 differ only in a leading zero once the dot is gone.
        is_icd = column in schema.diagnoses or "dotted" in roles.formats.get(column, "")
        return cls(ignores_zeros=not is_icd, ignores_dots=is_icd)

    def build_key(self, texts: pl.Expr) -> pl.Expr:
        """Return the texts in a form in which equal codes are equal strings."""
        if self.ignores_case:
            texts = texts.str.to_uppercase()
        if self.ignores_dots:
            return texts.str.replace_all(".", "", literal=True)
        # A spreadsheet writes the code 99213 as 99213.0.
        texts = texts.str.strip_suffix(".0")
        return texts.str.replace("^0+([0-9])", "$1") if self.ignores_zeros else texts

    def compute_keys(self, texts: Sequence[str]) -> pl.Series:
        cells = pl.lit(pl.Series("key", texts, pl.String)).str.strip_chars()
        return pl.select(self.build_key(cells)).to_series()


class Value(NamedTuple):
    """A compiled subexpression.

    `literal` is the spelling of a constant text or number, or the count of `MONTHS`. A missing
    value of an `is_optional` column, such as a modifier, is a known absence and not an unknown.
    """

    expression: pl.Expr
    type: ValueType
    position: int
    literal: Any = None
    spelling: Spelling | None = None
    is_optional: bool = False

    def convert_to(self, target: ValueType) -> Value:
        """Return this value as `target`. A cell that does not convert becomes null."""
        if self.type is target:
            return self
        expression = self.expression
        if self.type is ValueType.NULL:
            expression = pl.lit(None, DTYPES[target])
        elif self.literal is not None and target is ValueType.DATE:
            expression = pl.lit(self.parse_date(), DTYPES[target])
        elif (self.type, target) == (ValueType.TEXT, ValueType.DATE):
            expression = expression.str.head(10).str.to_date("%Y-%m-%d", strict=False)
            expression = expression.cast(DTYPES[target], strict=False)
        elif (self.type, target) == (ValueType.TEXT, ValueType.NUMBER):
            if self.literal is not None and not re.match(_NUMBER_PATTERN, self.literal):
                raise self.build_error(target)
            # A plain cast would read the code 1E5 as 100,000.
            expression = expression.str.extract(_NUMBER_PATTERN, 0).cast(pl.Float64, strict=False)
        elif (self.type, target) == (ValueType.NUMBER, ValueType.TEXT):
            if self.literal is not None:
                return Value(pl.lit(self.literal), target, self.position, self.literal)
            expression = expression.cast(pl.String).str.strip_suffix(".0")
        elif (self.type, target) == (ValueType.DATE, ValueType.TEXT):
            expression = expression.dt.date().cast(pl.String)
        elif (self.type, target) == (ValueType.BOOLEAN, ValueType.NUMBER):
            expression = expression.cast(pl.Float64)
        else:
            raise self.build_error(target)
        return Value(expression, target, self.position)

    def parse_date(self) -> datetime:
        with suppress(ValueError):
            return datetime.fromisoformat(str(self.literal)).replace(tzinfo=None)
        raise self.build_error("a date in quotes, such as '2026-01-31'")

    def build_error(self, expected: str) -> ExpressionError:
        found = self.type if self.literal is None else quote_text(str(self.literal))
        return ExpressionError(f"expected {expected}, got {found}", self.position)


def find_common_type(values: Sequence[Value]) -> ValueType:
    types = {value.type for value in values}
    order = (ValueType.DATE, ValueType.NUMBER, ValueType.BOOLEAN)
    return next((value_type for value_type in order if value_type in types), ValueType.TEXT)


def is_whole_number(value: Value) -> bool:
    """Whether `value` is a constant that may be a code, such as the 99213 of `hcpcs = 99213`."""
    return value.type is ValueType.NUMBER and str(value.literal).lstrip("-").isdecimal()


def get_spelling(subject: Value, others: Sequence[Value]) -> Spelling:
    """Return the spelling under which the text `subject` is compared with `others`."""
    spelling = next(filter(None, (value.spelling for value in (subject, *others))), Spelling())
    has_numbers = any(value.type is ValueType.NUMBER for value in others)
    return spelling._replace(ignores_zeros=True) if has_numbers else spelling


def build_text_key(value: Value, spelling: Spelling, fills_nulls: bool = False) -> pl.Expr:
    value = value.convert_to(ValueType.TEXT)
    if value.literal is not None:
        return pl.lit(spelling.compute_keys([value.literal]).item())
    key = spelling.build_key(value.expression)
    return key.fill_null("") if fills_nulls or value.is_optional else key


def align_operands(left: Value, right: Value, is_equality: bool) -> tuple[pl.Expr, pl.Expr]:
    """Return expressions of one type that compare as an analyst expects."""
    for text, other in ((left, right), (right, left)):
        # `flag = TRUE`, where the cells are texts.
        if (text.type, other.type) == (ValueType.TEXT, ValueType.BOOLEAN):
            return text.expression.str.contains("(?i)^(true|t|yes|y|1)$"), other.expression
        if text.type is ValueType.TEXT and (
            other.type is ValueType.TEXT
            or (is_equality and text.literal is None and is_whole_number(other))
        ):
            spelling = get_spelling(text, [other])
            if not is_equality:
                return _build_sort_key(left, spelling), _build_sort_key(right, spelling)
            has_blank = "" in (left.literal, right.literal)
            return (
                build_text_key(left, spelling, has_blank),
                build_text_key(right, spelling, has_blank),
            )
    common_type = find_common_type([left, right])
    first, second = (value.convert_to(common_type).expression for value in (left, right))
    literals = [value.literal for value in (left, right) if value.literal is not None]
    # A date without a time of day stands for the whole day.
    if common_type is ValueType.DATE and any(":" not in str(text) for text in literals):
        return first.dt.date(), second.dt.date()
    return first, second


def _build_sort_key(value: Value, spelling: Spelling) -> pl.Expr:
    """Leading zeros stay, so that `BETWEEN '00100' AND '01999'` is a range of codes."""
    return build_text_key(value._replace(is_optional=False), spelling._replace(ignores_zeros=False))
