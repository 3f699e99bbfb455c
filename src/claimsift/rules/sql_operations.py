"""The operations of a rule's expression on values that are already compiled."""

import operator
import re
from collections.abc import Callable
from datetime import datetime

import polars as pl

from claimsift.rules.sql_parser import ExpressionError, Node
from claimsift.rules.sql_values import (
    DTYPES,
    Value,
    ValueType,
    align_operands,
    find_common_type,
)

_TEXT, _NUMBER, _DATE, _BOOLEAN = DTYPES
OPERATORS: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    **{"=": operator.eq, "<>": operator.ne, "IS": pl.Expr.eq_missing},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"//": operator.floordiv, "%": operator.mod, "AND": operator.and_, "OR": operator.or_},
}
_CAST_PATTERNS = {
    _TEXT: "TEXT|STRING|(VAR)?CHAR",
    _NUMBER: r"(BIG|SMALL)?INT(EGER|\d)?|FLOAT\d?|DOUBLE|REAL|DECIMAL|NUMERIC",
    _DATE: "DATE(TIME)?|TIMESTAMP",
}
_PERIODS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_SAMPLE_VALUES = {_TEXT: "A", _NUMBER: 1.0, _DATE: datetime(2000, 1, 1), _BOOLEAN: True}
# These keep a date within the range that Polars can compute with.
_MAX_DAYS, _MAX_MONTHS = 100_000, 1_800


def quote_literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def compile_sql(sql: str, types: dict[str, ValueType], source: Value) -> tuple[pl.Expr, ValueType]:
    """Compile one call of Polars SQL, and try it on a sample row so that its errors occur now."""
    sample = pl.DataFrame({name: [_SAMPLE_VALUES[types[name]]] for name in types})
    try:
        expression = pl.sql_expr(sql)
        dtype = sample.select(expression).dtypes[0]
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n\n")[0].splitlines()[-1].removeprefix("error: ")
        raise ExpressionError(cause, source.position) from None
    if dtype.is_numeric():
        return expression.cast(pl.Float64).fill_nan(None), _NUMBER
    if dtype in (pl.String, pl.Boolean):
        return expression, _TEXT if dtype == pl.String else _BOOLEAN
    if dtype != pl.Datetime:
        raise ExpressionError(f"a rule cannot use a value of type {dtype}", source.position)
    return expression, _DATE


def compare_values(symbol: str, left: Value, right: Value) -> pl.Expr:
    if right.type is ValueType.NULL:
        if symbol != "IS":
            raise ExpressionError("nothing equals NULL; use IS NULL", right.position)
        return left.expression.is_null()
    return OPERATORS[symbol](*align_operands(left, right, symbol in ("=", "<>", "IS")))


def find_result_type(values: list[Value]) -> ValueType:
    """Return the common type, in which the constants yield to the other values."""
    return find_common_type([value for value in values if value.literal is None] or values)


def compile_case(node: Node, values: list[Value]) -> Value:
    results = [*values[1::2], values[-1]]
    result_type = find_common_type(results)
    expression = values[-1].convert_to(result_type).expression
    for condition, result in reversed(list(zip(values[::2], values[1::2], strict=False))):
        branch = pl.when(condition.convert_to(_BOOLEAN).expression)
        expression = branch.then(result.convert_to(result_type).expression).otherwise(expression)
    return Value(expression, result_type, node.position)


def compile_cast(node: Node, value: Value) -> Value:
    if node.value in ("BOOL", "BOOLEAN"):
        if value.type is _NUMBER:
            return Value(value.expression != 0, _BOOLEAN, node.position)
        is_true = compare_values("=", value, Value(pl.lit(True), _BOOLEAN, node.position))
        return Value(is_true, _BOOLEAN, node.position)
    for target, pattern in _CAST_PATTERNS.items():
        if re.fullmatch(pattern, node.value):
            converted = value.convert_to(target)
            if "INT" in node.value:
                integers = converted.expression.cast(pl.Int64, strict=False)
                return Value(integers.cast(pl.Float64), target, node.position)
            if node.value == "DATE":
                return Value(converted.expression.dt.truncate("1d"), target, node.position)
            return converted._replace(literal=value.literal) if target is _DATE else converted
    cause = f"expected the type TEXT, INTEGER, DOUBLE, DATE or BOOLEAN, got {node.value}"
    raise ExpressionError(cause, node.position)


def compile_date_parsing(node: Node, text: Value, date_format: Value) -> Value:
    if date_format.literal is None:
        raise date_format.build_error("a date format in quotes")
    # A column that the scan has read as dates needs no format.
    if text.type is not _DATE:
        sample = pl.lit("").str.to_datetime(date_format.literal, strict=False)
        try:
            pl.select(sample)
        except pl.exceptions.PolarsError:
            raise date_format.build_error("a date format, such as '%Y%m%d'") from None
        dates = text.convert_to(_TEXT).expression.str.to_datetime(date_format.literal, strict=False)
        text = Value(dates.dt.replace_time_zone(None).cast(DTYPES[_DATE]), _DATE, node.position)
    return compile_cast(node, text) if node.value == "DATE" else text


def compile_date_truncation(part: Value, dates: Value) -> Value:
    if (period := _PERIODS.get(str(part.literal).lower())) is None:
        raise part.build_error(f"one of {', '.join(map(quote_literal, _PERIODS))}")
    return Value(dates.convert_to(_DATE).expression.dt.truncate(period), _DATE, part.position)


def compile_interval(node: Node) -> Value:
    if not (match := re.fullmatch(r"([0-9]{1,4}) *(day|week|month|year)s?", node.value.lower())):
        cause = "expected an interval of days, weeks, months or years, such as '30 days'"
        raise ExpressionError(cause, node.position)
    count = int(match[1]) * {"week": 7, "year": 12}.get(match[2], 1)
    if match[2] in ("day", "week"):
        return Value(pl.lit(float(count)), _NUMBER, node.position)
    if count > _MAX_MONTHS:
        raise ExpressionError(f"an interval is at most {_MAX_MONTHS // 12} years", node.position)
    return Value(pl.lit(None), ValueType.MONTHS, node.position, literal=count)


def compile_arithmetic(node: Node, left: Value, right: Value) -> Value:
    """A date minus a date is a count of calendar days, and a number added to a date is one too."""
    symbol = node.kind
    if symbol == "-" and _DATE in (left.type, right.type) and right.type in (_DATE, _TEXT):
        first, second = (
            v.convert_to(_DATE).expression.dt.date().to_physical() for v in (left, right)
        )
        return Value((first - second).cast(pl.Float64), _NUMBER, node.position)
    if symbol == "+" and right.type is _DATE:
        left, right = right, left
    if symbol in "+-" and left.type is _DATE:
        if right.type is ValueType.MONTHS:
            dates = left.expression.dt.offset_by(f"{symbol.strip('+')}{right.literal}mo")
        else:
            days = right.convert_to(_NUMBER).expression.clip(-_MAX_DAYS, _MAX_DAYS)
            duration = pl.duration(days=days.cast(pl.Int64, strict=False))
            dates = OPERATORS[symbol](left.expression, duration)
        return Value(dates, _DATE, node.position)
    first, second = (value.convert_to(_NUMBER).expression for value in (left, right))
    if symbol in ("/", "//", "%"):
        second = second.replace(0, None)
    # Without rounding, 0.1 + 0.2 would exceed 0.3.
    return Value(OPERATORS[symbol](first, second).round(9), _NUMBER, node.position)
