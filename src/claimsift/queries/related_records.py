"""Records to compare a case with: its peers, the record that it matches, and similar cases."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from claimsift.explanations.reason import Reason
from claimsift.queries.read_model import ReadModel
from claimsift.schema.roles import Role
from claimsift.workspace.reader import WorkspaceReader

_MIN_PEER_COUNT = 5
# The number of adjacent records to read when no column narrows the selection.
_WINDOW_SIZE = 4096
_MAX_MATCH_CANDIDATES = 12
_MAX_SIMILAR_CASES = 6
# Terms added to the cosine similarity of two cases' signals, which is between 0 and 1.
_SAME_TOPIC_BONUS, _SAME_ENTITY_BONUS, _SAME_PROCEDURE_BONUS = 0.3, 0.25, 0.15
_PENALTY_PER_AMOUNT_DECADE = 0.2
_MIN_SIMILARITY = 0.95


class PeerGroup(NamedTuple):
    # The compared column, or "A per B" for a ratio.
    quantity: str
    # The columns in which the peers equal the record.
    key_columns: list[str]
    exact_value: float
    # `exact_value` at the precision of `peer_values`, for comparisons with them.
    rounded_value: float
    peer_values: np.ndarray


def find_peer_group(
    reader: WorkspaceReader,
    read_model: ReadModel,
    record_number: int,
    record: dict[str, Any],
    reasons: list[Reason],
) -> PeerGroup | None:
    """Return the peers for the first quantity that has enough of them, or None.

    The quantities that `reasons` cite are tried first, then those that the detector compares.
    """
    specs = {
        _format_quantity(spec["column"], spec["per"]): spec
        for spec in read_model.settings["peer_groups"]
    }
    quantities = [*specs, *read_model.roles.get_columns(Role.AMOUNT, Role.NUMBER)]
    cited_quantities = (
        name for reason in reasons for name in _get_cited_quantities(reason) if name in quantities
    )
    for name in dict.fromkeys([*cited_quantities, *specs]):
        if name in specs:
            group = _select_peers_by_key(read_model, record_number, record, specs[name])
        else:
            group = _select_adjacent_peers(reader, read_model, record_number, name, record[name])
        if np.isfinite(group.rounded_value) and len(group.peer_values) >= _MIN_PEER_COUNT:
            return group
    return None


def find_matched_record(
    reader: WorkspaceReader,
    read_model: ReadModel,
    record_number: int,
    record: dict[str, Any],
    reasons: list[Reason],
) -> int | None:
    """Return the number of the record that `reasons` say is repeated, overlapped or continued."""
    related_ids = [related_id for reason in reasons for related_id in reason.related_record_ids]
    if not related_ids:
        return None
    related_number = int(reader.find_numbers(related_ids[:1])[0])
    if related_number >= 0:
        return related_number if read_model.has_current_record(related_number) else None
    # Without an id, fall back to the earlier record with the most equal cells.
    schema, roles = read_model.schema, read_model.roles
    is_candidate = read_model.is_current[:record_number].copy()
    for column in filter(None, (schema.member, schema.paid_amount)):
        values = read_model.columns[column]
        narrowed = is_candidate & (values[:record_number] == values[record_number])
        is_candidate = narrowed if narrowed.any() else is_candidate
    limit = _MAX_MATCH_CANDIDATES if schema.entities or schema.paid_amount else _WINDOW_SIZE
    candidate_numbers = np.flatnonzero(is_candidate)[::-1][:limit]
    if not len(candidate_numbers):
        return None
    candidates = reader.get_records(candidate_numbers)
    columns = [name for name in roles.column_indices if name not in roles.id_columns]
    equal_counts = candidates.select(
        pl.sum_horizontal(candidates[name].eq_missing(record[name]) for name in columns)
    ).to_series()
    best_index = equal_counts.arg_max() or 0
    if 2 * equal_counts[best_index] < len(columns):
        return None
    return int(candidate_numbers[best_index])


def find_similar_cases(read_model: ReadModel, record_number: int) -> list[int]:
    """Return the record numbers of the cases with similar signals, the most similar first.

    An equal member, provider, procedure or reason topic, or a close amount, ranks a case higher.
    """
    case_numbers, schema = read_model.case_numbers, read_model.schema
    index = np.searchsorted(case_numbers, record_number)
    if index == len(case_numbers) or case_numbers[index] != record_number:
        return []
    vectors = np.square(read_model.cases["family_scores"].to_numpy())
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    dot_products = np.einsum("ij,j->i", vectors, vectors[index])
    similarity = dot_products / np.maximum(norms * norms[index], 1e-9)
    bonuses = dict.fromkeys(schema.parties, _SAME_ENTITY_BONUS)
    for column, bonus in (bonuses | {schema.procedure: _SAME_PROCEDURE_BONUS}).items():
        if column and (value_hash := read_model.columns[column][record_number]):
            similarity += bonus * (read_model.columns[column][case_numbers] == value_hash)
    topic_hashes = read_model.cases["topic_hash"].to_numpy()
    similarity += _SAME_TOPIC_BONUS * (topic_hashes == topic_hashes[index])
    log_amounts = np.log10(1 + np.abs(read_model.cases["amount"].to_numpy()))
    decade_distances = np.nan_to_num(np.abs(log_amounts - log_amounts[index]))
    similarity -= _PENALTY_PER_AMOUNT_DECADE * decade_distances
    similarity[index] = 0
    similar_indices = np.flatnonzero(similarity >= _MIN_SIMILARITY)
    order = np.argsort(-similarity[similar_indices])[:_MAX_SIMILAR_CASES]
    return case_numbers[similar_indices[order]].tolist()


def _get_cited_quantities(reason: Reason) -> list[str]:
    """Return the columns that `reason` is about, preceded by their ratio if it compares one."""
    if denominator := reason.values.get("per"):
        return [_format_quantity(reason.columns[0], denominator), *reason.columns]
    return reason.columns


def _format_quantity(column: str, denominator: str | None) -> str:
    return f"{column} per {denominator}" if denominator else column


def _select_peers_by_key(
    read_model: ReadModel, record_number: int, record: dict[str, Any], spec: dict[str, Any]
) -> PeerGroup:
    """Narrow by each key column in turn, stopping before too few remain, as the detector does."""
    columns, numerator, denominator = read_model.columns, spec["column"], spec["per"]
    is_peer = read_model.is_current
    key_columns: list[str] = []
    for name in spec["by"]:
        narrowed = is_peer & (columns[name] == columns[name][record_number])
        if not columns[name][record_number] or np.count_nonzero(narrowed) <= _MIN_PEER_COUNT:
            break
        is_peer = narrowed
        key_columns.append(name)
    numbers = np.flatnonzero(is_peer)
    numbers = np.append(numbers[numbers != record_number], record_number)
    values = columns[numerator][numbers]
    exact_value = np.float64(record[numerator])
    if denominator:
        with np.errstate(all="ignore"):
            values = values / columns[denominator][numbers]
            exact_value /= np.float64(record[denominator])
    rounded_value, peer_values = float(values[-1]), values[:-1]
    # Denials and reversals (zero or negative) are not comparable with a positive payment.
    is_comparable = np.isfinite(peer_values) & ((peer_values > 0) | (rounded_value <= 0))
    quantity = _format_quantity(numerator, denominator)
    return PeerGroup(
        quantity, key_columns, float(exact_value), rounded_value, peer_values[is_comparable]
    )


def _select_adjacent_peers(
    reader: WorkspaceReader,
    read_model: ReadModel,
    record_number: int,
    column: str,
    value: float | None,
) -> PeerGroup:
    """Use the records received just before and after this one as its peers."""
    start = max(record_number - _WINDOW_SIZE // 2, 0)
    numbers = start + np.flatnonzero(read_model.is_current[start : start + _WINDOW_SIZE])
    numbers = numbers[numbers != record_number]
    peer_values = reader.get_records(numbers, [column])[column].cast(pl.Float64).to_numpy()
    record_value = np.nan if value is None else value
    return PeerGroup(column, [], record_value, record_value, peer_values[np.isfinite(peer_values)])
