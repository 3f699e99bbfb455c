"""Reading and validating a TOML file of rules. No check here needs a table's columns."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import starmap
from typing import Any

from claimsift.errors import InputError
from claimsift.rules.check import CheckAction
from claimsift.rules.sql_parser import ExpressionError, parse_expression, suggest_name
from claimsift.schema.column_names import normalize_name, quote_text

MAX_FILE_CHARACTERS, MAX_RULES, MAX_RELATED, MAX_DAYS = 1_000_000, 500, 10, 36_600
SCOPES = ("visit", "claim", "member")

_EDIT_NAMES = ("ptp", "mue", "addon", "exclusions", "codedescriptions", "procedureminutes")
_RULE_KEYS = ("name", "when", "action", "message", "start_date", "end_date", "related")
_RELATED_KEYS = ("scope", "where", "sum", "days", "days_after", "same")
_KEY_SYNONYMS = {
    "rules": "rule",
    "list": "lists",
    **dict.fromkeys(["from", "start", "effective_from", "valid_from"], "start_date"),
    **dict.fromkeys(["to", "until", "end", "effective_to", "valid_to"], "end_date"),
}

# The values of each list, by its lower-case name.
Lists = Mapping[str, Sequence[str]]


class RuleError(InputError):
    """An invalid rule or list. The message names the rule, but not its file."""


@dataclass(frozen=True)
class RelatedLines:
    """The count of the lines in a line's `scope` that pass `where`, or their `sum`.

    `days` counts back from the service date, which is its first day. `same` has the further
    columns that the lines must share.
    """

    scope: str
    where: str = "TRUE"
    sum: str = "1"
    days: int | None = None
    days_after: int | None = None
    same: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rule:
    """`start_date` and `end_date` are the first and last service dates to which it applies."""

    name: str
    when: str
    action: CheckAction = CheckAction.FLAG
    message: str = ""
    start_date: date | None = None
    end_date: date | None = None
    related: dict[str, RelatedLines] = field(default_factory=dict)

    def iter_expressions(self) -> Iterator[tuple[str, str]]:
        """Yield the key and the text of each SQL expression."""
        yield "when", self.when
        for name, related in self.related.items():
            yield f"related.{name}.where", related.where
            yield f"related.{name}.sum", related.sum


@dataclass(frozen=True)
class RuleSet:
    """The `rules` of the TOML `text`, and the `lists` that it defines or that were uploaded."""

    text: str
    rules: list[Rule]
    lists: Lists
    uploaded_lists: Lists


def parse_rule_set(text: str, uploaded_lists: Lists) -> RuleSet:
    """Return the rules of `text`, or raise `RuleError`."""
    document = parse_document(text)
    tables, inline_lists = document.get("rule", []), document.get("lists", {})
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise RuleError("each rule must start with the line [[rule]].")
    if len(tables) > MAX_RULES:
        raise RuleError(f"expected at most {MAX_RULES} rules, got {len(tables):,}.")
    if not isinstance(inline_lists, dict):
        raise RuleError("lists must be a table that starts with the line [lists].")
    lists = {**uploaded_lists, **dict(starmap(_parse_list, inline_lists.items()))}
    if len(lists) < len(uploaded_lists) + len(inline_lists):
        name = next(name for name in inline_lists if name.lower() in lists)
        raise RuleError(f"two lists, uploaded or in [lists], are named {quote_text(name)}.")
    rules: dict[str, Rule] = {}
    for number, table in enumerate(tables, 1):
        name = table.get("name")
        with locate_errors(name if isinstance(name, str) and name.strip() else number):
            rule = _parse_rule(table)
            if rules.setdefault(rule.name.lower(), rule) is not rule:
                raise RuleError("an earlier rule has the same name.")
        for key, sql in rule.iter_expressions():
            with locate_errors(rule.name, key, sql):
                _check_list_names(sql, lists)
    return RuleSet(text, list(rules.values()), lists, uploaded_lists)


def parse_document(text: str) -> dict[str, Any]:
    if len(text) > MAX_FILE_CHARACTERS:
        raise RuleError(f"it has over {MAX_FILE_CHARACTERS:,} characters. Upload long lists apart.")
    try:
        return _normalize_keys(tomllib.loads(text), ("rule", "lists"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RuleError(f"it is not valid TOML: {error}.") from None


def parse_identifier(name: str, noun: str) -> str:
    """Return `name` in lower case, if an expression can refer to it."""
    if not re.fullmatch(r"[^\W\d]\w{0,63}", name):
        raise RuleError(
            f"the name of {noun} must be a letter and up to 63 letters, digits or underscores, "
            f"got {quote_text(name)}."
        )
    return name.lower()


@contextmanager
def locate_errors(rule_name: str | int, key: str = "", sql: str = "") -> Iterator[None]:
    """Add the rule's name to an error, and the position in the expression `sql` of `key`."""
    label = f"rule {quote_text(rule_name) if isinstance(rule_name, str) else rule_name}"
    try:
        yield
    except RuleError as error:
        raise RuleError(f"{label}: {error}") from None
    except ExpressionError as error:
        line_number = sql.count("\n", 0, error.position) + 1
        column = error.position - sql.rfind("\n", 0, error.position)
        line = f"line {line_number}, " if "\n" in sql.strip() else ""
        raise RuleError(f"{label}, {key}, {line}character {column}: {error}.") from None


def _check_list_names(sql: str, lists: Lists) -> None:
    for node in parse_expression(sql).iter_nodes():
        # `'25' IN modifiers` tests columns.
        if node.kind == "IN" and node.children[0].kind not in ("text", "number"):
            member = node.children[1]
            if member.kind == "list" and member.value.lower() not in lists:
                advice = suggest_name(member.value, lists) or "; upload it, or add it to [lists]"
                cause = f"there is no list {quote_text(member.value)}{advice}"
                raise ExpressionError(cause, member.position)


def _normalize_keys(table: dict[str, Any], valid_keys: Sequence[str]) -> dict[str, Any]:
    normalized = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if (name := _KEY_SYNONYMS.get(name, name)) not in valid_keys:
            raise RuleError(f"unknown key {quote_text(key)}. The keys are {', '.join(valid_keys)}.")
        if name in normalized:
            raise RuleError(f"the key {quote_text(key)} repeats {name}.")
        normalized[name] = value
    return normalized


def _parse_list(name: str, values: Any) -> tuple[str, list[str]]:
    if not isinstance(values, list) or any(type(value) not in (str, int) for value in values):
        raise RuleError(f'the list {quote_text(name)} must be an array such as ["A1", "B2"].')
    return parse_identifier(name, "a list"), [text for v in values if (text := str(v).strip())]


def _parse_rule(table: dict[str, Any]) -> Rule:
    table = _normalize_keys(table, _RULE_KEYS)
    name = _get_text(table, "name")
    if not re.fullmatch(r"\w[\w .:/()+-]{0,79}", name):
        raise RuleError("name must be up to 80 letters, digits, spaces or any of _ . : / ( ) + -.")
    if normalize_name(name) in _EDIT_NAMES:
        raise RuleError("that name belongs to the edit of a reference table.")
    start_date, end_date = (_get_date(table, key) for key in ("start_date", "end_date"))
    if start_date and end_date and end_date < start_date:
        raise RuleError(f"end_date {end_date} precedes start_date {start_date}.")
    related = table.get("related", {})
    if not isinstance(related, dict) or not all(isinstance(t, dict) for t in related.values()):
        raise RuleError("related lines must be a table that starts with [rule.related.NAME].")
    if len(related) > MAX_RELATED:
        raise RuleError(f"expected at most {MAX_RELATED} related tables, got {len(related)}.")
    if len(message := _get_text(table, "message", "")) > 500:
        raise RuleError(f"message must have at most 500 characters, got {len(message):,}.")
    return Rule(
        name,
        _get_text(table, "when"),
        CheckAction(_get_choice(table, "action", list(CheckAction), CheckAction.FLAG)),
        " ".join(message.split()),
        start_date,
        end_date,
        {parse_identifier(key, "related lines"): _parse_related(related[key]) for key in related},
    )


def _parse_related(table: dict[str, Any]) -> RelatedLines:
    table = _normalize_keys(table, _RELATED_KEYS)
    same = [same] if isinstance(same := table.get("same", []), str) else same
    if not isinstance(same, list) or not all(isinstance(name, str) for name in same):
        raise RuleError('same must be an array of columns, such as ["procedure"].')
    for key, minimum in (("days", 1), ("days_after", 0)):
        if type(count := table.get(key, minimum)) is not int or not minimum <= count <= MAX_DAYS:
            raise RuleError(f"{key} must be a whole number from {minimum} to {MAX_DAYS:,}.")
    return RelatedLines(
        _get_choice(table, "scope", SCOPES),
        _get_text(table, "where", "TRUE"),
        _get_text(table, "sum", "1"),
        table.get("days"),
        table.get("days_after"),
        tuple(same),
    )


def _get_text(table: dict[str, Any], key: str, default: str | None = None) -> str:
    if not isinstance(value := table.get(key, default), str | None):
        raise RuleError(f"{key} must be a text in quotes.")
    if text := (value or "").strip() or default:
        return text
    if default is None:
        raise RuleError(f"{key} is missing.")
    return default


def _get_choice(
    table: dict[str, Any], key: str, choices: Sequence[str], default: str | None = None
) -> str:
    if (choice := _get_text(table, key, default).lower()) not in choices:
        raise RuleError(f"{key} must be one of {', '.join(choices)}, got {quote_text(choice)}.")
    return choice


def _get_date(table: dict[str, Any], key: str) -> date | None:
    if key not in table:
        return None
    with suppress(ValueError):
        return date.fromisoformat(str(table[key]))
    raise RuleError(f"{key} must be a date such as 2026-01-31, got {quote_text(str(table[key]))}.")
