"""Compiling the tree of a rule's expression to Polars expressions."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from claimsift.rules.column_scope import ColumnScope
from claimsift.rules.sql_functions import FUNCTIONS
from claimsift.rules.sql_operations import (
    OPERATORS,
    compare_values,
    compile_arithmetic,
    compile_case,
    compile_cast,
    compile_date_parsing,
    compile_date_truncation,
    compile_interval,
    compile_sql,
    find_result_type,
    quote_literal,
)
from claimsift.rules.sql_parser import COMPARISONS, ExpressionError, Node
from claimsift.rules.sql_values import (
    DTYPES,
    Spelling,
    Value,
    ValueType,
    build_text_key,
    get_spelling,
    is_whole_number,
)

_TEXT, _NUMBER, _DATE, _BOOLEAN = DTYPES
_PARAMETER_TYPES = {"t": _TEXT, "n": _NUMBER, "d": _DATE}
_MAX_CONCATENATIONS, _MAX_COMPARISONS, _MAX_TEXT_GROWTH = 20, 2_000, 100
# Rows are evaluated in slices, which bounds the memory of the intermediate columns.
_SLICE_ROWS = 65_536


class CompiledExpression(NamedTuple):
    """`inputs` has each column's internal name and type. Each of `steps` adds a column."""

    inputs: dict[str, tuple[str, pl.DataType]]
    steps: list[pl.Expr]
    result: pl.Expr

    def compute_values(self, cells: Mapping[str, pl.Series], row_count: int) -> pl.Series:
        """Return the value for each row. A column that `cells` lacks is null."""
        frame = pl.DataFrame(
            {
                alias: cells[name].cast(dtype, strict=False)
                if name in cells
                else pl.Series(dtype=dtype).extend_constant(None, row_count)
                for name, (alias, dtype) in self.inputs.items()
            }
            or {"row": range(row_count)}
        )
        results = []
        for start in range(0, row_count or 1, _SLICE_ROWS):
            rows = frame.slice(start, _SLICE_ROWS)
            for step in self.steps:
                rows = rows.with_columns(step)
            results.append(rows.with_columns(result=self.result)["result"])
        return pl.concat(results)


def compile_expression(
    root: Node,
    result_type: ValueType,
    scope: ColumnScope,
    lists: Mapping[str, Sequence[str]],
    related_names: Sequence[str] = (),
) -> CompiledExpression:
    """Compile `root`, in which `related_names` are numbers, or raise `ExpressionError`."""
    compiler = _Compiler(scope, lists, related_names)
    result = compiler.compile_node(root).convert_to(result_type).expression
    return CompiledExpression(compiler.inputs, compiler.steps, result)


def get_list_name(node: Node, lists: Mapping[str, Sequence[str]]) -> str | None:
    """Return the name of the list that the `IN` operation `node` tests, if it tests one."""
    _, member, *others = node.children
    is_list = member.kind in ("list", "name") and not others and member.value.lower() in lists
    return member.value.lower() if is_list else None


class _Compiler:
    def __init__(
        self, scope: ColumnScope, lists: Mapping[str, Sequence[str]], related_names: Sequence[str]
    ) -> None:
        self._scope, self._lists, self._related_names = scope, lists, related_names
        self.inputs: dict[str, tuple[str, pl.DataType]] = {}
        self.steps: list[pl.Expr] = []
        self._concatenation_count = self._comparison_count = 0
        self._text_growth = 1.0

    def compile_node(self, node: Node) -> Value:
        kind, build_value = node.kind, partial(Value, position=node.position)
        if kind in (*COMPARISONS, "IS", "IN", "BETWEEN", "LIKE", "~"):
            return build_value(self._compile_predicate(node), _BOOLEAN)
        values = list(map(self.compile_node, node.children))
        match kind:
            case "text":
                return build_value(pl.lit(node.value), _TEXT, literal=node.value)
            case "number":
                return build_value(pl.lit(float(node.value)), _NUMBER, literal=node.value)
            case "constant":
                value_type = ValueType.NULL if node.value is None else _BOOLEAN
                return build_value(pl.lit(node.value), value_type)
            case "name" | "list":
                value, *others = self._resolve_name(node)
                if others:
                    cause = f"{node.value} is several columns; test it with =, IN or LIKE"
                    raise ExpressionError(cause, node.position)
                return value
            case "NOT":
                return build_value(~values[0].convert_to(_BOOLEAN).expression, _BOOLEAN)
            case "AND" | "OR":
                conditions = (value.convert_to(_BOOLEAN).expression for value in values)
                return build_value(OPERATORS[kind](*conditions), _BOOLEAN)
            case "CASE":
                return compile_case(node, values)
            case "CAST":
                return compile_cast(node, values[0])
            case "INTERVAL":
                return compile_interval(node)
            case "call" | "||":
                return self._compile_call(node, values)
        return compile_arithmetic(node, *values)

    def _add_input(self, name: str, value_type: ValueType) -> pl.Expr:
        # Polars would interpret a name such as `*` or `^a.*$` as a pattern.
        default = f"input_{len(self.inputs)}", DTYPES[value_type]
        return pl.col(self.inputs.setdefault(name, default)[0])

    def _add_step(self, value: Value) -> Value:
        """Return `value` as a column, so that using it twice does not double the expression."""
        if value.literal is not None or value.type is ValueType.NULL:
            return value
        return value._replace(expression=pl.col(self._name_column(value.expression)))

    def _name_column(self, expression: pl.Expr) -> str:
        if not expression.meta.is_column():
            expression = expression.alias(f"step_{len(self.steps)}")
            self.steps.append(expression)
        return expression.meta.output_name()

    def _resolve_name(self, node: Node) -> list[Value]:
        scope, schema, name = self._scope, self._scope.schema, node.value.lower()
        if name in self._related_names:
            return [Value(self._add_input(name, _NUMBER), _NUMBER, node.position)]
        if columns := scope.find_columns(node.value):
            return [
                Value(
                    self._add_input(column, scope.get_type(column)),
                    scope.get_type(column),
                    node.position,
                    spelling=Spelling.from_column(column, schema),
                    is_optional=column in (*schema.modifiers, *schema.diagnoses[1:]),
                )
                for column in columns
            ]
        if name != "age" or not (scope.birth_column and schema.start_date):
            raise scope.build_name_error(node, self._related_names)
        service, birth = (
            dates.dt.year() * 10_000.0 + dates.dt.month() * 100.0 + dates.dt.day()
            for column in (schema.start_date, scope.birth_column)
            for dates in [self._add_input(column, _DATE)]
        )
        return [Value((service - birth) // 10_000, _NUMBER, node.position)]

    def _compile_operands(self, node: Node) -> list[Value]:
        """Return one value, or one for each column of a field such as `modifiers`."""
        if node.kind in ("name", "list"):
            return self._resolve_name(node)
        return [self._add_step(self.compile_node(node))]

    def _compile_predicate(self, node: Node) -> pl.Expr:
        """A field of several columns passes if any of them does, and `<>` if none is equal."""
        kind, subjects = node.kind, self._compile_operands(node.children[0])
        if kind == "IN" and (list_name := get_list_name(node, self._lists)):
            texts = self._lists[list_name]
            return pl.any_horizontal(self._test_membership(v, texts, []) for v in subjects)
        others = [value for child in node.children[1:] for value in self._compile_operands(child)]
        tests: list[pl.Expr] = []
        for subject in subjects:
            if kind == "IN":
                tests += self._compare_members(subject, others)
            elif kind == "BETWEEN":
                low, high = others[0], others[-1]
                tests.append(
                    compare_values(">=", subject, low) & compare_values("<=", subject, high)
                )
            elif kind in ("LIKE", "~"):
                tests.append(self._match_pattern(node, subject, others[0]))
            else:
                tests += self._compare_with_each(kind, subject, others)
        is_universal = kind == "<>" or (kind == "IS" and others[0].type is ValueType.NULL)
        return pl.all_horizontal(tests) if is_universal else pl.any_horizontal(tests)

    def _compare_with_each(self, symbol: str, subject: Value, others: list[Value]) -> list[pl.Expr]:
        self._comparison_count += len(others)
        if self._comparison_count > _MAX_COMPARISONS:
            cause = f"it has over {_MAX_COMPARISONS:,} comparisons; put the values in a list"
            raise ExpressionError(cause, subject.position)
        return [compare_values(symbol, subject, other) for other in others]

    def _compare_members(self, subject: Value, members: list[Value]) -> list[pl.Expr]:
        constants: list[Value] = []
        variables: list[Value] = []
        for member in members:
            is_code = member.literal and (member.type is _TEXT or is_whole_number(member))
            is_constant = is_code and subject.type is _TEXT
            (constants if is_constant else variables).append(member)
        tests = self._compare_with_each("=", subject, variables)
        if constants:
            tests.append(self._test_membership(subject, [c.literal for c in constants], constants))
        return tests

    def _test_membership(
        self, subject: Value, texts: Sequence[str], values: list[Value]
    ) -> pl.Expr:
        """Search the sorted `texts`, because `is_in` would hash a long list on every call."""
        spelling = get_spelling(subject, values)
        if not len(keys := spelling.compute_keys(texts).sort()):
            return pl.lit(False)
        key = pl.col(self._name_column(build_text_key(subject, spelling)))
        return pl.lit(keys).gather(pl.lit(keys).search_sorted(key).clip(0, len(keys) - 1)) == key

    def _match_pattern(self, node: Node, subject: Value, pattern: Value) -> pl.Expr:
        if pattern.literal is None:
            raise pattern.build_error("a pattern in quotes")
        subject, text = subject.convert_to(_TEXT), str(pattern.literal)
        cells = subject.expression.fill_null("") if subject.is_optional else subject.expression
        if node.kind == "LIKE" and subject.spelling and subject.spelling.ignores_dots:
            cells, text = cells.str.replace_all(".", "", literal=True), text.replace(".", "")
        sql_operator = "ILIKE" if node.kind == "LIKE" else "~*"
        name = self._name_column(cells)
        return compile_sql(f"{name} {sql_operator} {quote_literal(text)}", {name: _TEXT}, pattern)[
            0
        ]

    def _compile_call(self, node: Node, values: list[Value]) -> Value:
        name = node.value or "CONCAT"
        match name, values:
            case "DATE", [value]:
                return compile_cast(node, value)
            case "DATE" | "STRPTIME", _:
                return compile_date_parsing(node, *values)
            case "DATE_TRUNC", _:
                return compile_date_truncation(*values)
            case "REGEXP_LIKE", _:
                return Value(self._match_pattern(node, *values[:2]), _BOOLEAN, node.position)
            case "TRIM", [value, characters] if characters.literal is not None:
                cells = value.convert_to(_TEXT).expression.str.strip_chars(characters.literal)
                return Value(cells, _TEXT, node.position)
        parameters = FUNCTIONS[name].replace("|", "")
        common_type = _TEXT if name.startswith("CONCAT") else find_result_type(values)
        self._concatenation_count += len(values) * name.startswith("CONCAT")
        if self._concatenation_count > _MAX_CONCATENATIONS:
            raise ExpressionError(f"it joins over {_MAX_CONCATENATIONS} texts", node.position)
        if node.kind == "||":
            left, right = (value.convert_to(_TEXT).expression for value in values)
            return Value(left + right, _TEXT, node.position)
        arguments, types = [], {}
        is_search = name in ("STARTS_WITH", "ENDS_WITH", "STRPOS")
        for value, parameter in zip(values, parameters.replace("*", "*" * 20), strict=False):
            if parameter == "T" and value.literal is None:
                raise value.build_error("a text in quotes")
            if parameter == "I" and not (is_whole_number(value) and len(value.literal) < 4):
                raise value.build_error("a whole number below 1,000")
            if parameter in "TI":
                text = str(value.literal).upper() if is_search else value.literal
                arguments.append(quote_literal(text) if parameter == "T" else text)
                continue
            if name == "CONCAT_WS" and not arguments and value.literal is not None:
                arguments.append(quote_literal(value.literal))
                continue
            value = value.convert_to(_PARAMETER_TYPES.get(parameter, common_type))
            cells = value.expression.str.to_uppercase() if is_search else value.expression
            if is_search and (spelling := values[0].spelling) and spelling.ignores_dots:
                cells = cells.str.replace_all(".", "", literal=True) if name != "STRPOS" else cells
            arguments.append(self._name_column(cells))
            types[arguments[-1]] = value.type
        if name.endswith("REPLACE"):
            self._limit_text_growth(name, values[1], values[2])
        call = Value(pl.lit(None), common_type, node.position)
        expression, value_type = compile_sql(f"{name}({', '.join(arguments)})", types, call)
        spelling = values[0].spelling
        # A part of a code, such as its first three characters, keeps its leading zeros.
        if spelling and name not in ("COALESCE", "IFNULL", "NULLIF", "TRIM"):
            spelling = spelling._replace(ignores_zeros=False)
        return Value(expression, value_type, node.position, spelling=spelling)

    def _limit_text_growth(self, name: str, pattern: Value, replacement: Value) -> None:
        """Nested replacements would otherwise lengthen a text exponentially."""
        length = len(str(replacement.literal))
        if name == "REPLACE":
            self._text_growth *= max(1, length / max(1, len(str(pattern.literal))))
        else:
            self._text_growth *= 1 + length
        if self._text_growth > _MAX_TEXT_GROWTH:
            cause = f"its replacements could make a text over {_MAX_TEXT_GROWTH} times as long"
            raise ExpressionError(cause, replacement.position)
