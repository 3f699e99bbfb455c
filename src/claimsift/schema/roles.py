"""Column roles, and their serialization to the user-editable roles.toml."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cached_property
from textwrap import fill
from typing import Any, NamedTuple

import tomli_w

from claimsift.errors import InputError
from claimsift.parsing.code_spelling import CODE_FORMATS, ZERO_PADDED_WIDTHS
from claimsift.parsing.day_numbers import DAY_ORIGINS
from claimsift.parsing.letter_case import CaseRule
from claimsift.parsing.overpunch import OVERPUNCH_FORMAT
from claimsift.schema.column_names import (
    format_names,
    get_name_sort_key,
    match_columns,
    normalize_name,
    quote_text,
)
from claimsift.schema.fields import (
    FIELDS,
    FieldOverrides,
    format_fields,
    get_required_roles,
    parse_fields,
    retain_fields,
)
from claimsift.serialization.state import State
lazy from claimsift.schema.code_formats import CodeRule, build_code_rules
lazy from claimsift.schema.dict_parser import DictParser


class Role(StrEnum):
    """How the detector uses a column."""

    ID = "id"
    TIME = "time"
    DATE = "date"
    ENTITY = "entity"
    CODE = "code"
    AMOUNT = "amount"
    NUMBER = "number"
    LABEL = "label"
    IGNORED = "ignored"


DATE_ORDERS = ("day-first", "month-first")
DECIMAL_MARKS = (".", ",")
# The format of a time column that is a counter with an arbitrary origin.
SECONDS_FORMAT = "seconds"
# The formats of an id or entity column that override `CaseRule.MIXED_ONLY`.
CASE_SENSITIVE, CASE_INSENSITIVE = "case-sensitive", "case-insensitive"
_CASE_RULES = {CASE_SENSITIVE: CaseRule.SENSITIVE, CASE_INSENSITIVE: CaseRule.INSENSITIVE}
_FORMATS = (
    *(*DATE_ORDERS, *DAY_ORIGINS, SECONDS_FORMAT),
    *(*DECIMAL_MARKS, OVERPUNCH_FORMAT, *CODE_FORMATS, *_CASE_RULES),
)

LINE_NAME_PATTERN = re.compile(
    r"(line|lineitem|ln|seq|sequence|segment|item|detail|dtl)(no|nr|num|nbr|number|id|seq)$"
    r"|^(claim|clm|service)?(line|ln|seq)$|行号|(明细|项目)序号"
)

_TOML_HEADER = f"""\
# Roles: {", ".join(Role)}.
# joined lists the columns that come from --join, and optional any that a file may lack.
# [spellings] settles cells that can be read in two ways, such as 03/04/2024 and 1.234.
# [fields] overrides the inferred claim fields, with lines such as member = "PatientID":
{fill(", ".join(FIELDS), 98, initial_indent="#   ", subsequent_indent="#   ")}

"""


class ClaimTotals(NamedTuple):
    """Amounts that each line of a claim repeats. They are 0 except on the line `first_line`.

    With a `type_column`, that holds only for the claims that have one of `claim_types` in it.
    Without a `line_column`, the first line is the first row of an input with its amounts and its
    values of `claim_columns`: the claim id, then the columns that distinguish a claim's versions.
    """

    columns: list[str]
    line_column: str
    first_line: str
    type_column: str
    claim_types: list[str]
    claim_columns: tuple[str, ...] = ()

    def to_state(self) -> State:
        return {
            "columns": self.columns,
            "line_column": self.line_column,
            "first_line": self.first_line,
            "type_column": self.type_column,
            "claim_types": self.claim_types,
            "claim_columns": list(self.claim_columns),
        }

    @classmethod
    def from_state(cls, state: State) -> ClaimTotals:
        match {"claim_columns": []} | state:
            case {
                "columns": [*columns],
                "line_column": str(line_column),
                "first_line": str(first_line),
                "type_column": str(type_column),
                "claim_types": [*claim_types],
                "claim_columns": [*claim_columns],
            }:
                names, types = list(map(str, columns)), list(map(str, claim_types))
                return cls(
                    names,
                    line_column,
                    first_line,
                    type_column,
                    types,
                    tuple(map(str, claim_columns)),
                )
        raise InputError(f"[claim_totals] must have the keys {', '.join(cls._fields)}.")


class Roles:
    """The role and format of each column of a table.

    Parameters
    ----------
    by_column : mapping of str to Role or str
        The role of each column, in table order.
    formats : mapping of str to str, optional
        For each column whose format is resolved, its name, such as one of `DATE_ORDERS`,
        `DECIMAL_MARKS` or `CODE_FORMATS`. Stored under the key "spellings".
    joined : iterable of str
        The columns that come from a lookup table.
    optional : iterable of str
        The columns that a table may lack, because the first tables did. They count as missing.
    fields : mapping of str to str or list of str, optional
        The claim fields that the user set. Their columns must have the roles that they need.
    claim_totals : ClaimTotals, optional
        It is dropped where its columns no longer have the roles that it needs.

    Attributes
    ----------
    numeric : list of str
        The time, date, amount and number columns. Like `coded` and `ids`, it is sorted by name, so
        that scores are independent of the table's column order.
    coded : list of str
        The id, entity and code columns.
    ids : list of str
        The id columns, with a line number last.
    dated : frozenset of str
        The time and date columns.
    column_indices : dict of str to int
        The index of each column in `numeric` or in `coded`.
    """

    def __init__(
        self,
        by_column: Mapping[str, Role | str],
        formats: Mapping[str, str] | None = None,
        joined: Iterable[str] = (),
        optional: Iterable[str] = (),
        fields: FieldOverrides | None = None,
        claim_totals: ClaimTotals | None = None,
    ) -> None:
        self.by_column = {name: parse_role(role, name) for name, role in by_column.items()}
        self.formats = dict(formats or {})
        self.joined_columns = [str(name) for name in joined]
        self.optional_columns = [str(name) for name in optional]
        self.fields = parse_fields(fields, self.by_column)
        self._sorted_names = sorted(self.by_column, key=self._get_sort_key)
        self.numeric_columns = self.get_columns(Role.TIME, Role.DATE, Role.AMOUNT, Role.NUMBER)
        self.hashed_columns = self.get_columns(Role.ID, Role.ENTITY, Role.CODE)
        self.id_columns = self.get_columns(Role.ID)
        self.date_columns = frozenset(self.get_columns(Role.TIME, Role.DATE))
        self.column_indices = {
            name: index
            for names in (self.numeric_columns, self.hashed_columns)
            for index, name in enumerate(names)
        }
        self.claim_totals = claim_totals and self._restrict_totals(claim_totals)
        self._check_consistency()

    def replace(self, **changes: Any) -> Roles:
        """Return a copy in which the constructor's parameters named in `changes` differ."""
        parameters: dict[str, Any] = {
            "by_column": self.by_column,
            "formats": self.formats,
            "joined": self.joined_columns,
            "optional": self.optional_columns,
            "fields": self.fields,
            "claim_totals": self.claim_totals,
        }
        return Roles(**parameters | changes)

    def override_fields(self, overrides: FieldOverrides) -> Roles:
        """Return a copy with these fields set, in which their columns have the roles needed."""
        fields = parse_fields(overrides, self.by_column)
        by_column: dict[str, str] = dict(self.by_column)
        for name, columns in fields.items():
            if name == "service_date":
                by_column |= dict.fromkeys(self.get_columns(Role.TIME), Role.DATE)
            elif name in ("claim", "line"):
                ids = self.id_columns if (name, columns) == ("claim", []) else self._get_ids(name)
                by_column |= dict.fromkeys(ids, Role.IGNORED)
        is_valid = {
            column: by_column[column] in FIELDS[name].roles
            for name, columns in fields.items()
            for column in columns
        }
        valid_roles = {column: by_column[column] for column in is_valid if is_valid[column]}
        by_column |= get_required_roles(fields, valid_roles)
        fields = retain_fields(self.fields, by_column) | fields
        return self.replace(by_column=by_column, fields=fields)

    def get_columns(self, *roles: Role) -> list[str]:
        """Return the sorted names of the columns that have one of `roles`."""
        return [name for name in self._sorted_names if self.by_column[name] in roles]

    def get_case_rule(self, column: str) -> CaseRule:
        """Return the rule that `column` is hashed with for scoring. Codes ignore letter case."""
        if self.by_column.get(column) not in (Role.ID, Role.ENTITY):
            return CaseRule.INSENSITIVE
        return _CASE_RULES.get(self.formats.get(column, ""), CaseRule.MIXED_ONLY)

    def get_lookup_rule(self, column: str) -> CaseRule:
        """Return the rule for finding an identifier in `column`; mixed case always counts."""
        return max(self.get_case_rule(column), CaseRule.MIXED_ONLY)

    @cached_property
    def case_rules(self) -> list[CaseRule]:
        """The case rule of each of `hashed_columns`."""
        return list(map(self.get_case_rule, self.hashed_columns))

    @cached_property
    def key_case_rule(self) -> CaseRule:
        """The case rule of a record's id: the strictest among `id_columns`."""
        return max(map(self.get_case_rule, self.id_columns), default=CaseRule.MIXED_ONLY)

    @cached_property
    def code_rules(self) -> dict[str, CodeRule]:
        """The rule of each entity and code column."""
        return build_code_rules(self)

    @cached_property
    def dict_parser(self) -> DictParser:
        return DictParser(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Roles) and self.by_column == other.by_column

    def __repr__(self) -> str:
        return f"Roles({self.to_state()['columns']})"

    def to_state(self) -> State:
        columns = {name: str(role) for name, role in self.by_column.items()}
        state = {"columns": columns, "spellings": dict(self.formats), "joined": self.joined_columns}
        optional_state = {
            "optional": self.optional_columns,
            "fields": format_fields(self.fields),
            "claim_totals": self.claim_totals and self.claim_totals.to_state(),
        }
        return state | {key: value for key, value in optional_state.items() if value}

    @classmethod
    def from_state(cls, state: State) -> Roles:
        joined, optional = state.get("joined", ()), state.get("optional", ())
        totals = ClaimTotals.from_state(state["claim_totals"]) if "claim_totals" in state else None
        formats, fields = state.get("spellings"), state.get("fields")
        return cls(state["columns"], formats, joined, optional, fields, totals)

    def to_toml(self) -> str:
        return _TOML_HEADER + tomli_w.dumps(self.to_state())

    @classmethod
    def from_toml(cls, text: str) -> Roles:
        try:
            state = tomllib.loads(text.removeprefix("\ufeff"))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"The roles file is not valid TOML: {error}.") from error
        expected_types = {"columns": dict, "spellings": dict, "joined": list, "optional": list}
        expected_types |= {"fields": dict, "claim_totals": dict}
        if "columns" not in state or any(
            type(state[key]) is not expected_types.get(key) for key in state
        ):
            raise InputError(
                'A roles file has a [columns] table, with lines such as Paid = "amount", '
                "and may have [fields], [claim_totals] and [spellings] tables and lists named "
                "joined and optional."
            )
        fields = state.pop("fields", {})
        return cls.from_state(state).override_fields(fields)

    def _get_ids(self, field_name: str) -> list[str]:
        """Return the id columns that are the field `claim`, or else those that are `line`."""
        claim_count = max(len(self.id_columns) - 1, 1)
        is_claim = field_name == "claim"
        return self.id_columns[:claim_count] if is_claim else self.id_columns[claim_count:]

    def _restrict_totals(self, totals: ClaimTotals) -> ClaimTotals | None:
        columns = [name for name in totals.columns if self.by_column.get(name) is Role.AMOUNT]
        key_columns = filter(None, (totals.line_column, totals.type_column))
        has_keys = (totals.line_column or totals.claim_columns) and set(key_columns).issubset(
            self.hashed_columns
        )
        is_usable = columns and has_keys and self.by_column.keys() >= set(totals.claim_columns)
        return totals._replace(columns=columns) if is_usable else None

    def _get_sort_key(self, name: str) -> tuple[bool, tuple[str, str]]:
        is_line = self.by_column[name] is Role.ID and bool(
            name in self.fields["line"]
            if "line" in self.fields
            else LINE_NAME_PATTERN.search(normalize_name(name))
        )
        return is_line, get_name_sort_key(name)

    def _check_consistency(self) -> None:
        for role in (Role.TIME, Role.LABEL):
            if len(names := self.get_columns(role)) > 1:
                raise InputError(f"Only one column can be the {role}, not {format_names(names)}.")
        get_required_roles(self.fields, self.by_column)
        for name, column_format in self.formats.items():
            if column_format not in _FORMATS and column_format not in ZERO_PADDED_WIDTHS:
                raise InputError(
                    f"The spelling of {quote_text(name)} must be one of "
                    f"{', '.join(map(repr, _FORMATS))} or 'zero-padded-WIDTH'."
                )


def parse_role(role: Role | str, column: str) -> Role:
    """Parse a role name, ignoring case. `column` appears in the error message."""
    try:
        return Role(str(role).strip().lower())
    except ValueError:
        raise InputError(
            f"{quote_text(str(role))} is not a role (column {quote_text(column)}). "
            f"The roles are {', '.join(Role)}."
        ) from None


def find_column(name: str, columns: Iterable[str]) -> str:
    """Return the column that matches `name`, ignoring case and punctuation, or raise InputError."""
    columns = list(columns)
    for column in match_columns([name], columns):
        return column
    raise InputError(
        f"There is no column {quote_text(name)}. The columns are {format_names(columns)}."
    )
