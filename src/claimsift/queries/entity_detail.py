"""Timelines and rankings of members and providers, computed from the read model."""

from typing import Any, NamedTuple

import numpy as np

from claimsift.queries.case_rows import CaseRow, get_case_rows
from claimsift.queries.entity_ranking import EntityRanking, RankOrder, build_ranking
from claimsift.queries.read_model import ReadModel
from claimsift.store import cases, profiles
from claimsift.workspace.reader import WorkspaceReader

_MAX_PLOTTED_RECORDS = 200
_CENTERED_ROW_COUNT, _LATEST_ROW_COUNT = 7, 15


class Timeline(NamedTuple):
    """All current records of one entity, in time order."""

    column: str
    value: str
    record_numbers: np.ndarray
    # Days since 1970, or one-based record numbers if there is no date column.
    times: np.ndarray
    is_case: np.ndarray
    # The slice of the arrays above to plot, and the case state of each record in it.
    plotted_slice: slice
    plotted_states: list[str | None]
    # The few records to list in a table.
    rows: list[CaseRow]


def build_timeline(
    reader: WorkspaceReader,
    read_model: ReadModel,
    column: str,
    value: str | None,
    center_number: int | None = None,
) -> Timeline | None:
    """Return the timeline of the entity `value`, or None if it has no current record.

    The plotted and listed records surround the record `center_number`; by default they are the
    latest ones.
    """
    numbers = read_model.find_records(column, read_model.hash_value(column, value)[0])
    if value is None or not len(numbers):
        return None
    date_column = read_model.schema.start_date
    times = read_model.columns[date_column][numbers] if date_column else numbers + 1.0
    order = np.argsort(times, kind="stable")
    numbers, times = numbers[order], times[order]
    center_index = next(iter(np.flatnonzero(numbers == center_number)), len(numbers))

    def get_window(size: int) -> slice:
        start = max(min(center_index - size // 2, len(numbers) - size), 0)
        return slice(start, start + size)

    plotted_slice = get_window(_MAX_PLOTTED_RECORDS)
    row_slice = get_window(_LATEST_ROW_COUNT if center_number is None else _CENTERED_ROW_COUNT)
    is_case = np.zeros(len(read_model.is_current), bool)
    is_case[read_model.case_numbers] = True
    return Timeline(
        column,
        value,
        numbers,
        times,
        is_case[numbers],
        plotted_slice,
        read_model.get_case_states(numbers[plotted_slice]),
        get_case_rows(reader, read_model, numbers[row_slice]),
    )


def get_ranking(
    reader: WorkspaceReader, read_model: ReadModel, column: str, by: RankOrder = "score"
) -> EntityRanking:
    """Return `build_ranking` of an entity column, from the read model and the stored profiles."""
    all_cases = read_model.cases.select("record_number", "amount", "verdict")
    with reader.database.begin_read() as connection:
        stored_profiles = profiles.read_profiles(connection, column)
    value_counts = read_model.entity_counts[column]
    hashes, read_amounts = read_model.columns[column], read_model.get_paid_amounts
    return build_ranking(
        reader, column, all_cases, hashes, read_amounts, value_counts, stored_profiles, by
    )


def get_ranking_page(
    reader: WorkspaceReader,
    read_model: ReadModel,
    column: str,
    row_slice: slice,
    by: RankOrder = "score",
) -> tuple[list[dict[str, Any]], EntityRanking]:
    """Return `row_slice` of the rows that `rank_entities` would return, and the whole ranking."""
    ranking = get_ranking(reader, read_model, column, by)
    return ranking.describe_rows(row_slice).to_dicts(), ranking


def get_ranking_entry(
    reader: WorkspaceReader, read_model: ReadModel, column: str, value: str
) -> dict[str, Any] | None:
    """Return the entity's ranking row, or None if it is not ranked.

    It also has its one-based `rank`, the ranking's `entity_count` and its `outcome_history`.
    """
    ranking = get_ranking(reader, read_model, column)
    is_entity = ranking.rows["value_hash"].to_numpy() == read_model.hash_value(column, value)
    if not is_entity.any():
        return None
    index = int(is_entity.argmax())
    entry = ranking.describe_rows(slice(index, index + 1)).row(0, named=True)
    with reader.database.begin_read() as connection:
        case_key = ranking.rows["outcome_key"][index]
        history = cases.get_case_verdicts(connection, case_key) if case_key else []
    return entry | {
        "rank": index + 1,
        "entity_count": len(ranking.rows),
        "outcome_history": history,
    }


def find_entity_columns(read_model: ReadModel, value: str) -> list[str]:
    """Return the entity columns that contain `value`."""
    columns = []
    for column, (hashes, _) in read_model.entity_counts.items():
        value_hash = read_model.hash_value(column, value)
        if len(hashes) and hashes.take(hashes.searchsorted(value_hash), mode="clip") == value_hash:
            columns.append(column)
    return columns
