"""Parsing a rule's SQL expression into a tree.

The grammar has no query, table or window, and only the functions of `FUNCTIONS`. Polars never
receives a rule's text, so no quoting or comment can make it read a file.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from claimsift.rules.sql_functions import FUNCTIONS
from claimsift.schema.column_names import quote_text

# These bound the recursion depth and the intermediate columns.
MAX_OPERATIONS, MAX_DEPTH, MAX_TEXT_LENGTH = 200, 40, 200

COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|/\*.*?\*/)
    |(?P<text>'(?:[^']|'')*')
    |(?P<quoted>"(?:[^"]|"")*"|`[^`]*`)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?(?![\w.]))
    |(?P<word>\w+)
    |(?P<symbol><=>|<>|//|\^@|!=|<=|>=|==|::|\|\||!?~\*?|/(?!\*)|[-+*%=<>(),])""",
    re.VERBOSE | re.DOTALL,
)
_SYNONYMS = {
    **{"!=": "<>", "==": "=", "ILIKE": "LIKE", "!~*": "!~"},
    **dict.fromkeys(["~*", "REGEXP", "RLIKE"], "~"),
}
_PREDICATES = ("IN", "BETWEEN", "LIKE", "~")
_PRECEDENCE = {
    "OR": 1,
    "AND": 2,
    **dict.fromkeys([*COMPARISONS, *_PREDICATES, "!~", "<=>", "^@", "IS", "NOT"], 4),
    "||": 5,
    **dict.fromkeys("+-", 6),
    **dict.fromkeys(["*", "/", "//", "%"], 7),
    "::": 9,
}
_NOT_PRECEDENCE, _SIGN_PRECEDENCE = 3, 8
_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None}
_KEYWORDS = {*_PRECEDENCE, "AS", "ELSE", "END", "FROM", "THEN", "WHEN"}
_TRIM_FUNCTIONS = {"BOTH": "TRIM", "LEADING": "LTRIM", "TRAILING": "RTRIM"}
_AGGREGATES = {"AVG", "COUNT", "FIRST", "LAG", "LAST", "LEAD", "MAX", "MIN", "ROW_NUMBER", "SUM"}


class ExpressionError(Exception):
    """An invalid expression. `position` is the index of the offending character."""

    def __init__(self, cause: str, position: int) -> None:
        super().__init__(cause)
        self.position = position


class Node(NamedTuple):
    """An operator, or one of "text", "number", "constant", "name", "list" and "call".

    `value` is the literal, or the name of the column, list, function or type. A number keeps its
    spelling, because it may be a code.
    """

    kind: str
    position: int
    value: Any = None
    children: tuple[Node, ...] = ()

    def iter_nodes(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.iter_nodes()


class Token(NamedTuple):
    """`keyword` is the canonical spelling of a word or symbol, and empty for any other token."""

    kind: str
    text: str
    keyword: str
    position: int


def parse_expression(sql: str) -> Node:
    """Return the tree of `sql`, or raise `ExpressionError`."""
    parser = _Parser(list(iter_tokens(sql)))
    root = parser.parse_operation(0)
    if parser.token.kind != "end":
        raise parser.build_error("an operator such as AND")
    return root


def iter_tokens(sql: str) -> Iterator[Token]:
    position = 0
    while position < len(sql):
        if not (match := _TOKEN.match(sql, position)):
            character = sql[position]
            causes = dict.fromkeys("'\"`", "this quote is never closed")
            causes["/"] = "this comment is never closed"
            cause = causes.get(character, f"unexpected character {character!r}")
            raise ExpressionError(cause, position)
        kind, text = match.lastgroup or "", match[0]
        keyword = text.upper() if kind in ("word", "symbol") else ""
        if keyword == "SELECT":
            raise ExpressionError("a rule cannot have a subquery; use a list", position)
        if kind != "space":
            yield Token(kind, text, _SYNONYMS.get(keyword, keyword), position)
        position = match.end()
    yield Token("end", "", "", position)


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a clause that names the nearest of `known_names`, or "" if none is similar."""
    spellings = {known.lower(): known for known in known_names}
    matches = get_close_matches(name.lower(), spellings, 1) or [
        known for known in spellings if name.lower() in known
    ]
    return f"; the nearest is {quote_text(spellings[matches[0]])}" if matches else ""


def _strip_quotes(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0])


class _Parser:
    """A precedence-climbing parser."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens, self._index = tokens, 0
        self._depth = self._operation_count = 0

    @property
    def token(self) -> Token:
        return self._tokens[self._index]

    def build_error(self, expected: str) -> ExpressionError:
        found = quote_text(self.token.text) if self.token.text else "the end"
        return ExpressionError(f"expected {expected}, got {found}", self.token.position)

    def parse_operation(self, min_precedence: int) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ExpressionError(f"it is nested over {MAX_DEPTH} levels", self.token.position)
        node = self._parse_operand()
        while _PRECEDENCE.get(self.token.keyword, 0) > min_precedence:
            node = self._parse_infix(node)
        self._depth -= 1
        return node

    def _take_token(self) -> Token:
        token = self.token
        self._index += token.kind != "end"
        return token

    def _accept_keyword(self, keyword: str) -> bool:
        return self.token.keyword == keyword and bool(self._take_token())

    def _expect_keyword(self, keyword: str) -> None:
        if not self._accept_keyword(keyword):
            raise self.build_error(quote_text(keyword))

    def _build_node(self, kind: str, token: Token, *children: Node, value: Any = None) -> Node:
        self._operation_count += 1
        if self._operation_count > MAX_OPERATIONS:
            cause = f"it has over {MAX_OPERATIONS} operations; put many codes in IN (...) or a list"
            raise ExpressionError(cause, token.position)
        return Node(kind, token.position, value, children)

    def _parse_infix(self, left: Node) -> Node:
        token = self._take_token()
        operator, precedence = token.keyword, _PRECEDENCE[token.keyword]
        if operator == "NOT":
            if self.token.keyword not in _PREDICATES:
                raise self.build_error("IN, BETWEEN or LIKE")
            return self._build_node("NOT", token, self._parse_infix(left))
        if operator == "IS":
            return self._parse_is(token, left)
        if operator == "::":
            return self._build_node("CAST", token, left, value=self._parse_type())
        if operator == "IN":
            return self._build_node("IN", token, left, *self._parse_members())
        operands = [left, self.parse_operation(precedence)]
        if operator == "BETWEEN":
            self._expect_keyword("AND")
            operands.append(self.parse_operation(precedence))
        if operator == "!~":
            return self._build_node("NOT", token, self._build_node("~", token, *operands))
        if operator == "^@":
            return self._build_node("call", token, *operands, value="STARTS_WITH")
        return self._build_node("IS" if operator == "<=>" else operator, token, *operands)

    def _parse_is(self, token: Token, left: Node) -> Node:
        is_negated = self._accept_keyword("NOT")
        if self._accept_keyword("DISTINCT"):
            self._expect_keyword("FROM")
            is_negated = not is_negated
        elif self.token.keyword not in _CONSTANTS:
            raise self.build_error("NULL, TRUE, FALSE or DISTINCT FROM")
        node = self._build_node("IS", token, left, self.parse_operation(_PRECEDENCE["IS"]))
        return self._build_node("NOT", token, node) if is_negated else node

    def _parse_members(self) -> list[Node]:
        """Parse the values in parentheses, or the name of a list."""
        if self._accept_keyword("("):
            return self._parse_arguments()
        if self.token.kind not in ("word", "quoted"):
            raise self.build_error("values in parentheses, or the name of a list")
        position = self.token.position
        if (node := self._parse_operand()).kind != "name":
            raise ExpressionError("expected the name of a list", position)
        return [node._replace(kind="list")]

    def _parse_arguments(self) -> list[Node]:
        arguments = [self.parse_operation(0)]
        while self._accept_keyword(","):
            arguments.append(self.parse_operation(0))
        self._expect_keyword(")")
        return arguments

    def _parse_type(self) -> str:
        if self.token.kind != "word":
            raise self.build_error("a type")
        name = self._take_token().keyword
        self._accept_keyword("PRECISION")
        if self._accept_keyword("("):
            self._parse_arguments()
        return name

    def _parse_operand(self) -> Node:
        token = self.token
        is_prefix = token.keyword in ("(", "-", "+", "NOT")
        if not is_prefix and (token.kind in ("end", "symbol") or token.keyword in _KEYWORDS):
            raise self.build_error("a value or a column")
        self._take_token()
        if token.kind != "quoted" and len(token.text) > MAX_TEXT_LENGTH:
            raise ExpressionError(
                f"this value is over {MAX_TEXT_LENGTH} characters", token.position
            )
        match token.kind, token.keyword:
            case "number", _:
                return Node("number", token.position, token.text)
            case "text", _:
                return Node("text", token.position, _strip_quotes(token.text))
            case _, "(":
                node = self.parse_operation(0)
                self._expect_keyword(")")
                return node
            case _, "NOT":
                return self._build_node("NOT", token, self.parse_operation(_NOT_PRECEDENCE))
            case _, "-" | "+":
                if self.token.kind == "number":
                    return Node("number", token.position, token.text + self._take_token().text)
                zero, operand = (
                    Node("number", token.position, "0"),
                    self.parse_operation(_SIGN_PRECEDENCE),
                )
                return self._build_node(token.keyword, token, zero, operand)
            case _, "CASE":
                return self._parse_case(token)
            case _, "DATE" | "TIMESTAMP" if self.token.kind == "text":
                return self._build_node("CAST", token, self._parse_operand(), value="TIMESTAMP")
            case _, "INTERVAL" if self.token.kind in ("text", "number"):
                text = self._parse_operand().value
                if text.isdecimal() and self.token.kind == "word":
                    text += " " + self._take_token().text
                return self._build_node("INTERVAL", token, value=text)
            case _, keyword if keyword in _CONSTANTS:
                return Node("constant", token.position, _CONSTANTS[keyword])
            case _, "CURRENT_DATE" | "CURRENT_TIMESTAMP":
                raise ExpressionError("a rule cannot depend on the current time", token.position)
        name = _strip_quotes(token.text) if token.kind == "quoted" else token.text
        if self._accept_keyword("("):
            return self._parse_call(token, name.upper())
        return Node("name", token.position, name)

    def _parse_case(self, token: Token) -> Node:
        """Return a node with the children: condition, result, condition, result, ..., default."""
        subject = None if self.token.keyword == "WHEN" else self.parse_operation(0)
        children: list[Node] = []
        while not children or self.token.keyword == "WHEN":
            self._expect_keyword("WHEN")
            condition = self.parse_operation(0)
            self._expect_keyword("THEN")
            if subject:
                # Each branch has its own copy of the subject's operations.
                self._operation_count += sum(bool(n.children) for n in subject.iter_nodes())
                condition = self._build_node("=", token, subject, condition)
            children += [condition, self.parse_operation(0)]
            self._operation_count += 1
        has_default = self._accept_keyword("ELSE")
        children.append(self.parse_operation(0) if has_default else Node("constant", 0))
        self._expect_keyword("END")
        return self._build_node("CASE", token, *children)

    def _parse_call(self, token: Token, name: str) -> Node:
        if name in ("CAST", "TRY_CAST"):
            operand = self.parse_operation(0)
            self._expect_keyword("AS")
            node = self._build_node("CAST", token, operand, value=self._parse_type())
            self._expect_keyword(")")
            return node
        if name == "IF":
            if len(arguments := self._parse_arguments()) != 3:
                raise ExpressionError(f"IF takes 3 arguments, got {len(arguments)}", token.position)
            return self._build_node("CASE", token, *arguments)
        if name not in (names := [*FUNCTIONS, "CAST", "EXTRACT", "IF", "POSITION"]):
            advice = f"The functions are {', '.join(sorted(names))}"
            if name in _AGGREGATES:
                advice = "To count or sum other lines, add a [rule.related.NAME] table"
            cause = f"the function {quote_text(name.lower())} is not allowed in a rule. {advice}"
            raise ExpressionError(cause, token.position)
        name, arguments = self._parse_call_arguments(name)
        required, _, optional = FUNCTIONS[name].partition("|")
        low, high = len(required), len(required + optional)
        if required == "*":
            low, high = 2, 2 if name == "NULLIF" else 20
        if not low <= len(arguments) <= high:
            expected = f"{low} to {high}" if low < high else low
            cause = f"{name} takes {expected} argument(s), got {len(arguments)}"
            raise ExpressionError(cause, token.position)
        return self._build_node("call", token, *arguments, value=name)

    def _parse_call_arguments(self, name: str) -> tuple[str, list[Node]]:
        """Return the equivalent plain call, since SQL separates some arguments with keywords."""
        if name in ("EXTRACT", "DATE_DIFF", "DATEDIFF"):
            part = Node("text", self.token.position, self._take_token().text.strip("'"))
            self._expect_keyword("FROM" if name == "EXTRACT" else ",")
            return name.replace("EXTRACT", "DATE_PART"), [part, *self._parse_arguments()]
        if name == "POSITION":
            searched = self.parse_operation(_PRECEDENCE["IN"])
            self._expect_keyword("IN")
            return "STRPOS", [*self._parse_arguments(), searched]
        if name == "TRIM" and self.token.keyword in _TRIM_FUNCTIONS:
            name = _TRIM_FUNCTIONS[self._take_token().keyword]
            if self._accept_keyword("FROM"):
                return name, self._parse_arguments()
        arguments = [self.parse_operation(0)]
        if name.endswith("TRIM") and self._accept_keyword("FROM"):
            return name, [*self._parse_arguments(), *arguments]
        while any(map(self._accept_keyword, (",", "FROM", "FOR") if "SUBSTR" in name else ",")):
            arguments.append(self.parse_operation(0))
        self._expect_keyword(")")
        return name, arguments
