"""Selecting the claims of a new investigation: by a finding, a rule, a similar case or filters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from math import isnan
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.code_spelling import respell_code
from claimsift.parsing.numbers import parse_number
from claimsift.rules.check import CheckAction
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.column_names import format_names, quote_text
from claimsift.schema.roles import Role, Roles, find_column
from claimsift.store import batches, profiles, rule_hits
from claimsift.store import schema as tables
from claimsift.store.subjects import parse_finding_id
from claimsift.store.versions import VersionLinks
from claimsift.workspace.investigations.frames import build_frame
from claimsift.workspace.investigations.investigation import SourceKind
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.stored_lines import iter_lines, list_line_columns
lazy from claimsift.workspace.rescoring.similar_records import find_similar_records


@dataclass(frozen=True)
class ClaimSelection:
    """The lines in scope: those of at most one source that also pass every filter.

    Attributes
    ----------
    finding, rule, like : str or None
        The source: a finding's id, a rule's name, or the id of the record to find lines like.
    providers, codes : sequence of str
        Billing providers and procedure codes. A line needs one of each.
    since, until : date or None
        The first and last service date.
    values_by_column : mapping
        For any other column, the values of which a line needs one.
    """

    finding: str | None = None
    rule: str | None = None
    like: str | None = None
    providers: Sequence[str] = ()
    codes: Sequence[str] = ()
    since: date | None = None
    until: date | None = None
    values_by_column: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not any(vars(self).values())


class Source(NamedTuple):
    kind: SourceKind
    id: str | None
    description: str
    record_numbers: np.ndarray | None  # None for all records


class SelectedClaims(NamedTuple):
    source: Source
    description: str
    frame: pl.DataFrame
    amount_column: str
    has_payments: bool


def select_claims(reader: WorkspaceReader, selection: ClaimSelection) -> SelectedClaims:
    """Return the frame of `selection`, or raise an `InputError` if it has no paid claim."""
    if selection.is_empty:
        raise InputError("Choose the claims by a finding, a rule, a similar case or a filter.")
    schema = reader.get_claim_schema()
    if schema.paid_amount is None:
        raise InputError("An investigation needs paid amounts, and the records have no amount.")
    conditions = _resolve_conditions(selection, schema)
    source = _find_source(reader, selection)
    parts = [source.description, *(f"{name} {' or '.join(values)}" for name, values in conditions)]
    parts.append(_describe_period(selection, schema))
    description = ", ".join(filter(None, parts))
    with reader.database.begin_read() as connection:
        numbers = _match_records(connection, schema, conditions, selection)
        links = VersionLinks.read(connection)
        numbers = numbers[links.next[numbers] < 0]
        if source.record_numbers is not None:
            source_numbers = source.record_numbers[source.record_numbers < len(links.next)]
            numbers = np.intersect1d(numbers, links.get_latest(source_numbers))
        if not len(numbers):
            raise InputError(f"No record matches {description}.")
        frame = build_frame(connection, schema, numbers)
    if not len(frame):
        raise InputError(
            f"No paid claim matches {description}: those that do are denied, unpaid or reversed."
        )
    has_payments = schema.paid_amount not in (schema.billed_amount, schema.allowed_amount)
    return SelectedClaims(source, description, frame, schema.paid_amount, has_payments)


def list_flagging_rules(reader: WorkspaceReader) -> list[str]:
    """Return the names of the active rules and edits whose hits can be investigated."""
    with reader.database.begin_read() as connection:
        actions = rule_hits.read_rule_actions(connection)
    return [name for name, action in actions.items() if action == CheckAction.FLAG]


def _find_source(reader: WorkspaceReader, selection: ClaimSelection) -> Source:
    if sum(map(bool, (selection.finding, selection.rule, selection.like))) > 1:
        raise InputError("Give only one of a finding, a rule and a similar case.")
    if selection.finding:
        return _find_finding_source(reader, selection.finding)
    if selection.rule:
        return _find_rule_source(reader, selection.rule)
    if selection.like:
        similar = find_similar_records(reader, selection.like)
        description = f"lines like claim {selection.like} ({similar.description})"
        return Source(SourceKind.SIMILAR, selection.like, description, similar.record_numbers)
    return Source(SourceKind.FILTER, None, "", None)


def _find_rule_source(reader: WorkspaceReader, name: str) -> Source:
    if name not in (names := list_flagging_rules(reader)):
        raise InputError(
            f"No active rule that flags is named {quote_text(name)}. Those are: "
            f"{format_names(names) or 'none'}."
        )
    with reader.database.begin_read() as connection:
        numbers = rule_hits.list_hit_numbers(connection, name)
    return Source(SourceKind.RULE, name, f"the rule {name}", numbers)


def _find_finding_source(reader: WorkspaceReader, finding_id: str) -> Source:
    number = parse_finding_id(finding_id) or parse_finding_id(f"finding-{finding_id}")
    with reader.database.begin_read() as connection:
        matches = profiles.read_findings(connection, tables.findings.c.number == (number or 0))
    if not matches:
        raise InputError(f"There is no finding {quote_text(finding_id)}.")
    stored, finding = matches[0], matches[0].finding
    description = stored.id + f" of the rule {stored.rule}" * bool(stored.rule)
    if finding.value:
        description += f" on {finding.column} {finding.value}"
    return Source(SourceKind.FINDING, stored.id, description, finding.record_numbers)


def _resolve_conditions(
    selection: ClaimSelection, schema: ClaimSchema
) -> list[tuple[str, list[str]]]:
    """Return each filtered column with its accepted values."""
    conditions = []
    for noun, column, values in (
        ("provider", schema.provider, selection.providers),
        ("procedure", schema.procedure, selection.codes),
    ):
        if values and column is None:
            raise InputError(f"The records have no {noun} column. Filter by a column's name.")
        if values and column:
            conditions.append((column, values))
    for name, values in selection.values_by_column.items():
        conditions.append((find_column(name, schema.roles.by_column), values))
    for column, values in conditions:
        if not (values and hash_values(values).all()):
            raise InputError(f"The filter on {quote_text(column)} needs a value.")
    return [(column, [value.strip() for value in values]) for column, values in conditions]


def _describe_period(selection: ClaimSelection, schema: ClaimSchema) -> str:
    limits = {"from": selection.since, "to": selection.until}
    if not any(limits.values()):
        return ""
    if schema.start_date is None:
        raise InputError("The records have no service date to filter by.")
    return " ".join([schema.start_date, *(f"{word} {day}" for word, day in limits.items() if day)])


def _match_records(
    connection: Connection,
    schema: ClaimSchema,
    conditions: list[tuple[str, list[str]]],
    selection: ClaimSelection,
) -> np.ndarray:
    """Return the numbers of all versions that meet `conditions` and are in the period."""
    columns = list_line_columns(schema, [column for column, _ in conditions])
    stop, matches = batches.get_next_record_number(connection), [np.zeros(0, np.int64)]
    for records, numbers in iter_lines(connection, columns, 0, stop):
        is_match = np.ones(len(numbers), bool)
        for column, values in conditions:
            is_match &= _match_cells(records[column], values, schema.roles)
        if schema.start_date and (selection.since or selection.until):
            days = records[schema.start_date].cast(pl.Date)
            is_in_period = days.is_between(selection.since or date.min, selection.until or date.max)
            is_match &= is_in_period.fill_null(False).to_numpy()
        matches.append(numbers[is_match])
    return np.concatenate(matches)


def _match_cells(cells: pl.Series, values: list[str], roles: Roles) -> np.ndarray:
    if cells.name in roles.numeric_columns:
        is_date = roles.by_column[cells.name] in (Role.TIME, Role.DATE)
        typed_values = [_parse_value(text, cells.name, is_date) for text in values]
        is_match = cells.cast(pl.Date if is_date else pl.Float64).is_in(typed_values)
        return is_match.fill_null(False).to_numpy()
    case_rule = roles.get_lookup_rule(cells.name)
    stored_values = [respell_code(value, roles.formats.get(cells.name)) for value in values]
    return np.isin(hash_column(cells, case_rule), hash_values(values + stored_values, case_rule))


def _parse_value(text: str, column: str, is_date: bool) -> date | float:
    if is_date:
        return parse_iso_date(text, f"filter on {quote_text(column)}")
    if isnan(number := parse_number(text)[0]):
        raise InputError(f"The filter on {quote_text(column)} needs a number, not {text!r}.")
    return number


def parse_iso_date(text: str, name: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError(f"The {name} needs a date such as 2025-03-31, not {text!r}.") from None
