"""The data of an entity's profile, and of a finding's page."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from claimsift.queries.case_rows import CaseRow, get_case_rows
from claimsift.queries.read_model import ReadModel
from claimsift.store import cases, profiles
from claimsift.store.profiles import StoredFinding
from claimsift.workspace.profiling import are_profiles_current
from claimsift.workspace.reader import WorkspaceReader

_MAX_NEIGHBOR_COUNT = 8


class Network(NamedTuple):
    """The providers who share most members with one.

    Attributes
    ----------
    values : list of str
        That provider, its partners in findings, then its other neighbors.
    partner_values : set of str
        All its partners in findings, including any for which `values` has no room.
    links : DataFrame
        The links among `values`, as in `ColumnProfiles`, but each only once.
    neighbor_count : int
        The number of providers with which it shares at least two members.
    """

    values: list[str]
    partner_values: set[str]
    links: pl.DataFrame
    neighbor_count: int


class EntityProfile(NamedTuple):
    """`summary` and `code_mix` are the entity's rows in `ColumnProfiles`."""

    summary: dict[str, Any]
    code_mix: list[dict[str, Any]]
    network: Network | None
    findings: list[StoredFinding]
    # The codes that `findings` name.
    cited_codes: set[str]


class FindingDetail(NamedTuple):
    stored: StoredFinding
    verdict_history: list[dict[str, Any]]
    note: str | None
    profile: EntityProfile | None
    # One page of the lines behind the finding, and counts over all of them.
    rows: list[CaseRow]
    # The modifier and unit columns, which `rows` have besides the usual ones.
    extra_columns: list[str]
    line_count: int
    folded_count: int


def get_entity_profile(
    reader: WorkspaceReader, read_model: ReadModel, column: str, value: str
) -> EntityProfile | None:
    """Return the stored profile of the entity `value`, or None if it has none."""
    with reader.database.begin_read() as connection:
        if (stored_profiles := profiles.read_profiles(connection, column)) is None:
            return None
    entities, code_mix, links, _ = stored_profiles
    hashes = entities["value_hash"].to_numpy()
    if not len(rows := np.flatnonzero(hashes == read_model.hash_value(column, value))):
        return None
    summary = entities.row(int(rows[0]), named=True)
    findings = [
        stored
        for stored in read_model.findings.by_subject.values()
        if not stored.rule and read_model.is_finding_about(stored.finding, column, value)
    ]
    reasons = [reason for stored in findings for reason in stored.finding.reasons]
    return EntityProfile(
        summary,
        code_mix.filter(value=summary["value"]).to_dicts() if len(code_mix) else [],
        _select_network(links, summary["value"], findings) if len(links) else None,
        findings,
        {code for reason in reasons for code in reason.values.get("codes", ())},
    )


def get_finding_detail(
    reader: WorkspaceReader, read_model: ReadModel, stored: StoredFinding, row_slice: slice
) -> FindingDetail:
    numbers = sort_finding_lines(read_model, stored)
    with reader.database.begin_read() as connection:
        history = cases.get_case_verdicts(connection, stored.case_key)
    columns = list(filter(None, [*read_model.schema.modifiers, read_model.schema.units]))
    rows = get_case_rows(reader, read_model, numbers[row_slice], columns)
    return FindingDetail(
        stored,
        history,
        next((entry["note"] for entry in reversed(history) if entry["note"]), None),
        get_entity_profile(reader, read_model, stored.finding.column, stored.finding.value),
        rows,
        [name for name in columns if any(row.cells.get(name) for row in rows)],
        len(numbers),
        sum(number == stored.number for number in read_model.folded_cases.values()),
    )


def sort_finding_lines(read_model: ReadModel, stored: StoredFinding) -> np.ndarray:
    """Return the numbers of the current records behind a finding, by date."""
    numbers = read_model.select_current_records(stored.finding.record_numbers)
    if date_column := read_model.schema.start_date:
        return numbers[np.argsort(read_model.columns[date_column][numbers], kind="stable")]
    return numbers


def has_unprofiled_changes(reader: WorkspaceReader) -> bool:
    with reader.database.begin_read() as connection:
        return not are_profiles_current(connection)


def _select_network(
    links: pl.DataFrame, value: str, findings: list[StoredFinding]
) -> Network | None:
    partners = {
        partner
        for stored in findings
        if stored.finding.partner_values and stored.verdict != cases.NORMAL
        for partner in (stored.finding.value, *stored.finding.partner_values)
    } - {value}
    first, second = pl.col("value"), pl.col("other_value")
    neighbors = links.filter(first == value).sort(
        second.is_in(partners), "member_count", second, descending=[True, True, False]
    )["other_value"]
    if neighbors.is_empty():
        return None
    values = [value, *neighbors.head(_MAX_NEIGHBOR_COUNT)]
    # Each link is stored both ways round. One is drawn: that from `value`, if there is one.
    is_drawn = (first == value) | ((first < second) & (second != value))
    drawn = links.filter(first.is_in(values), second.is_in(values), is_drawn)
    return Network(values, partners, drawn, len(neighbors))
