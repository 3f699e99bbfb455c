"""Role inference for a table: base roles, then overrides, then the label, time and id columns."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.labels import parse_labels
from claimsift.parsing.letter_case import CaseRule
from claimsift.schema.base_roles import infer_base_roles
from claimsift.schema.claim_totals import infer_claim_totals
from claimsift.schema.code_formats import infer_code_formats
from claimsift.schema.column_names import get_name_sort_key
from claimsift.schema.column_profile import ColumnProfile, sample_row_indices
from claimsift.schema.fields import (
    FIELDS,
    FieldColumns,
    FieldOverrides,
    get_required_roles,
    parse_fields,
)
from claimsift.schema.format_resolution import detect_formats
from claimsift.schema.known_layouts import find_layout
from claimsift.schema.name_heuristics import ColumnNameCategory, get_name_stem, get_time_rank
from claimsift.schema.period_columns import (
    COVERAGE_GAP_COLUMN,
    COVERAGE_SPAN_COLUMN,
    find_span_columns,
    is_snapshot_name,
)
from claimsift.schema.primary_key_inference import find_line_column, infer_primary_key
from claimsift.schema.roles import (
    CASE_SENSITIVE,
    SECONDS_FORMAT,
    Role,
    Roles,
    find_column,
    parse_role,
)

# The result columns of `--out` and `export` that could be taken for features.
OUTPUT_COLUMNS = (
    *("score", "flagged", "priority", "probability", "expected_loss"),
    *("overpayment", "scheme_label", "verdict_author", "verdict_date"),
    *("origin", "rescored_at"),
)
MAX_COLUMNS = 5_000

# Records span a few years; birth dates span a lifetime.
_LIFETIME_DAYS = 30 * 365
_MAX_CLAIM_CHECK_ROWS = 200_000


def infer_roles(
    frame: pl.DataFrame,
    overrides: Mapping[str, Role | str] | None = None,
    joined_columns: Collection[str] = (),
    fields: FieldOverrides | None = None,
) -> Roles:
    """Infer the role and format of each column of `frame`.

    `overrides` sets roles explicitly, by column name. `joined_columns` come from a lookup table:
    they describe a member or a provider, so none is inferred as the record's id, time or amount.
    `fields` sets claim fields, whose columns get the roles that they need. A known layout ranks
    below both, and above inference.
    """
    if frame.width > MAX_COLUMNS:
        raise InputError(
            f"The table has {frame.width:,} columns, and the detector takes up to {MAX_COLUMNS:,}. "
            "For wide tables such as gene expression, use `claimsift classify`."
        )
    explicit_roles = {
        find_column(name, frame.columns): parse_role(role, name)
        for name, role in (overrides or {}).items()
    }
    user_fields = parse_fields(fields, frame.columns)
    required_roles = get_required_roles(user_fields, explicit_roles)
    explicit_roles |= {name: Role(role) for name, role in required_roles.items()}
    rows = sample_row_indices(frame.height)
    columns = [
        ColumnProfile(frame[name], rows) for name in sorted(frame.columns, key=get_name_sort_key)
    ]
    unassigned = [column for column in columns if column.name not in explicit_roles]
    record_columns = [column for column in unassigned if column.name not in joined_columns]

    roles = infer_base_roles(columns)
    _propagate_sibling_roles(columns, roles)
    if {"score", "flagged", "reasons"} <= roles.keys():
        # When claimsift's output is scanned again, its result columns must not become features.
        roles |= dict.fromkeys(roles.keys() & OUTPUT_COLUMNS, Role.IGNORED)
    for column in unassigned:
        if column.name in joined_columns and roles[column.name] is Role.AMOUNT:
            roles[column.name] = Role.NUMBER
    roles |= _select_period_roles(roles, joined_columns)
    label_columns = [column for column in unassigned if roles[column.name] is Role.LABEL]
    label_columns.sort(key=lambda column: -np.isfinite(parse_labels(column.sample)).sum())
    inferred_label_count = 0 if Role.LABEL in explicit_roles.values() else 1
    for column in label_columns[inferred_label_count:]:
        roles[column.name] = Role.IGNORED
    layout_roles, layout_fields = _apply_layout(
        record_columns, frame.columns, explicit_roles, user_fields
    )
    roles |= layout_roles | explicit_roles
    record_columns = [
        column for column in record_columns if layout_roles.get(column.name) in (None, Role.DATE)
    ]
    if Role.TIME not in roles.values() and "service_date" not in user_fields:
        dates = [column for column in record_columns if roles[column.name] is Role.DATE]
        roles |= dict.fromkeys(_select_time_column(dates), Role.TIME)
    coded = [column for column in record_columns if roles[column.name] in (Role.CODE, Role.ENTITY)]
    if Role.ID in roles.values():
        roles |= dict.fromkeys(_complete_id(columns, record_columns, roles, user_fields), Role.ID)
    elif "claim" not in user_fields:
        key_names = infer_primary_key(coded, record_columns, Role.TIME in roles.values())
        roles |= dict.fromkeys(key_names[: 1 if "line" in user_fields else None], Role.ID)
    time_column = next((column for column in columns if roles[column.name] is Role.TIME), None)
    for column in coded:
        role = roles[column.name]
        is_claim = (
            role is Role.ENTITY
            and time_column is not None
            and _is_claim_number(column, time_column)
        )
        if role is not Role.ID and (is_claim or _is_serial_number(column)):
            roles[column.name] = Role.IGNORED

    field_columns = {
        name: names[0] for name, names in (layout_fields | user_fields).items() if names
    }
    header_amounts, claim_totals = infer_claim_totals(
        [column for column in columns if column.name not in joined_columns],
        roles,
        field_columns,
        explicit_roles,
    )
    roles |= dict.fromkeys(header_amounts, Role.IGNORED)

    counter_formats = {
        column.name: SECONDS_FORMAT
        for column in columns
        if explicit_roles.get(column.name) is Role.TIME and _is_counter(column)
    }
    case_formats = {
        column.name: CASE_SENSITIVE
        for column in columns
        if roles[column.name] in (Role.ID, Role.ENTITY) and column.case_rule is CaseRule.SENSITIVE
    }
    inferred = Roles(
        {name: roles[name] for name in frame.columns},
        counter_formats | case_formats,
        joined_columns,
        fields=user_fields,
        claim_totals=claim_totals,
    )
    samples = {column.name: column.sample for column in columns}
    inferred.formats |= detect_formats(
        {name: samples[name] for name in inferred.numeric_columns}, inferred
    )
    inferred.formats |= infer_code_formats(samples, inferred)
    return inferred


def _select_period_roles(
    roles: Mapping[str, Role], joined_columns: Collection[str]
) -> dict[str, Role]:
    """Ignore the dates on which a joined row is in force: they say nothing about the record."""
    dates = [name for name in joined_columns if roles.get(name) is Role.DATE]
    ignored = [*find_span_columns(joined_columns), *filter(is_snapshot_name, dates)]
    if not roles.keys() >= {COVERAGE_GAP_COLUMN, COVERAGE_SPAN_COLUMN}:
        return dict.fromkeys(ignored, Role.IGNORED)
    # After `join_frames`, only its name shows that a column was joined.
    ignored = ignored or find_span_columns(roles, require_coverage_name=True)
    ignored.append(COVERAGE_SPAN_COLUMN)
    return dict.fromkeys(ignored, Role.IGNORED) | {COVERAGE_GAP_COLUMN: Role.NUMBER}


def _apply_layout(
    unassigned: list[ColumnProfile],
    names: list[str],
    explicit_roles: Mapping[str, Role],
    user_fields: FieldColumns,
) -> tuple[dict[str, Role], FieldColumns]:
    """Return the roles and the fields that a known layout gives to the `unassigned` columns."""
    if (layout := find_layout(names)) is None:
        return {}, {}
    fill_fractions = {column.name: column.fill_fraction for column in unassigned}
    displaced_fields = set(user_fields)
    if Role.TIME in explicit_roles.values():
        displaced_fields.add("service_date")
    has_explicit_id = Role.ID in explicit_roles.values() and not user_fields.get("line")
    if has_explicit_id or "claim" in user_fields:
        displaced_fields |= {"claim", "line"}

    def get_fill_fraction(field_name: str, column: str) -> float | None:
        if field_name in displaced_fields:
            return None
        if explicit_roles.get(column) in FIELDS[field_name].roles:
            return 1.0
        return fill_fractions.get(column)

    fields = layout.select_fields(names, get_fill_fraction)
    if "claim" not in fields:
        fields.pop("line", None)
    roles = layout.select_roles(
        [column.name for column in unassigned if column.category is not ColumnNameCategory.PRIVATE]
    )
    # Where a column is a candidate for two fields, the earlier field determines its role.
    for name in reversed(FIELDS):
        roles |= dict.fromkeys(fields.get(name, ()), FIELDS[name].roles[0])
    return {name: Role(role) for name, role in roles.items()}, fields


def _complete_id(
    columns: list[ColumnProfile],
    candidates: list[ColumnProfile],
    roles: Mapping[str, Role],
    user_fields: FieldColumns,
) -> list[str]:
    """Return the other id column, where the user set only one of the fields claim and line."""
    ids = [column for column in columns if roles[column.name] is Role.ID]
    if len(ids) > 1 or ("claim" in user_fields) == ("line" in user_fields):
        return []
    if user_fields.get("claim"):
        return find_line_column(ids[0], candidates)
    claims = [column.name for column in candidates if column.category is ColumnNameCategory.RECORD]
    return claims[:1] if user_fields.get("line") else []


def _is_counter(column: ColumnProfile) -> bool:
    """Return whether a time column holds numbers that do not encode dates."""
    if column.numbers is None or column.dates is not None:
        return False
    low, high = np.quantile(column.numbers, [0.05, 0.95])
    return not (30_000 < low <= high < 60_000 or 190_000 < low <= high < 210_000 or low > 1e8)


def _propagate_sibling_roles(columns: list[ColumnProfile], roles: dict[str, Role]) -> None:
    """Assign an empty column such as `Dx_9` the role inferred for `Dx_1` to `Dx_8`."""
    role_counts: dict[str, Counter[Role]] = defaultdict(Counter)
    for column in columns:
        if column.sample_size and roles[column.name] not in (Role.IGNORED, Role.LABEL):
            role_counts[get_name_stem(column.name)][roles[column.name]] += 1
    for column in columns:
        siblings = role_counts[get_name_stem(column.name)]
        if not column.sample_size and siblings and roles[column.name] is not Role.IGNORED:
            # Columns named 1, 2, 3 ... have mixed roles, and only the code role accepts any value.
            roles[column.name] = next(iter(siblings)) if len(siblings) == 1 else Role.CODE


def _select_time_column(dates: list[ColumnProfile]) -> list[str]:
    """Return at most one name: the mostly filled date column with the best name rank.

    Ties go to the earliest mean date among the columns with a short span.
    """
    ranked = [
        (rank, column)
        for column in dates
        if (rank := get_time_rank(column.name)) is not None
        and column.fill_fraction > 0.5
        and column.dates is not None
        and (
            column.category is not ColumnNameCategory.NONE
            or column.get_span_days() < _LIFETIME_DAYS
        )
    ]
    if not ranked:
        return []
    best = min((column.fill_fraction < 0.9, rank) for rank, column in ranked)
    tied_columns = [column for rank, column in ranked if (column.fill_fraction < 0.9, rank) == best]
    min_span = min(column.get_span_days() for column in tied_columns)
    means = {
        column.name: column.dates.mean()
        for column in tied_columns
        if column.dates is not None and column.get_span_days() <= 2 * min_span + 30
    }
    return [min(means, key=means.__getitem__)]


def _is_serial_number(column: ColumnProfile) -> bool:
    """Detect a near-unique column, which as a feature would prevent duplicate detection."""
    if column.category in (ColumnNameCategory.RECORD, ColumnNameCategory.ROW_NUMBER):
        return True
    is_serial = column.sample_size >= 200 and column.distinct_count > 0.95 * column.sample_size
    if not is_serial or column.category not in (ColumnNameCategory.NONE, ColumnNameCategory.KEY):
        return False
    present = column.hashes[column.hashes != 0]
    return len(np.unique(present)) > 0.95 * len(present)


def _is_claim_number(column: ColumnProfile, time_column: ColumnProfile) -> bool:
    """Detect a key that repeats only at the same time: it groups lines and has no history."""
    if (
        column.category not in (ColumnNameCategory.NONE, ColumnNameCategory.KEY)
        or time_column.distinct_count < 20
    ):
        return False
    keys, times = (
        hash_column(profile.cells.head(_MAX_CLAIM_CHECK_ROWS)) for profile in (column, time_column)
    )
    order = np.flatnonzero(keys)[np.argsort(keys[keys != 0])]
    is_same_key = keys[order[1:]] == keys[order[:-1]]
    is_same_time = times[order[1:]] == times[order[:-1]]
    return bool(is_same_key.sum() >= 50 and is_same_time[is_same_key].mean() > 0.95)
