"""The roles of a refit: the user's choices, then the fitted roles, then inferred ones."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.records.lookup_table import LookupTable
from claimsift.schema.column_names import normalize_name
from claimsift.schema.fields import (
    FieldColumns,
    FieldOverrides,
    get_required_roles,
    parse_fields,
    retain_fields,
)
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Role, Roles, find_column
from claimsift.store import batches
from claimsift.store.arrow_codec import concat_frames
from claimsift.workspace.growth import GENERATED_COLUMNS
from claimsift.workspace.refit.conversion import create_absent_columns, restore_table
from claimsift.workspace.refit.windows import split_windows

_SAMPLE_ROWS = 20_000
# The role of a column that loses its role to one that the user names.
_DISPLACED_ROLES = {Role.ID: Role.IGNORED, Role.TIME: Role.DATE, Role.LABEL: Role.IGNORED}


def sample_table(
    connection: Connection, roles: Roles, joins: Sequence[LookupTable], stop: int
) -> tuple[pl.DataFrame, list[str]]:
    """Return `restore_table` for an even sample of the records numbered below `stop`.

    The sample includes values of every column, and has no column that is empty and has no role.
    """
    step = 1 + min(batches.count_records(connection)[0], stop) // (_SAMPLE_ROWS + 1)
    samples: dict[batches.Part, list[pl.DataFrame]] = {part: [] for part in batches.RECORD_PARTS}
    seen_names = set(roles.by_column)
    for window in split_windows(connection, _SAMPLE_ROWS):
        if window.spans[0][0] >= stop:
            break
        frames, numbers = window.read_parts(connection, batches.RECORD_PARTS), window.numbers
        is_sampled = np.random.default_rng(numbers[0]).integers(step, size=len(numbers)) == 0
        for cells in frames["records"]:
            if cells.name not in seen_names:
                seen_names.add(cells.name)
                is_sampled[cells.is_not_null().arg_true().head(500).to_numpy()] = True
        for part, frame in frames.items():
            samples[part].append(frame.filter(is_sampled & (numbers < stop)))
    frames = {part: concat_frames(chunks).rechunk() for part, chunks in samples.items()}
    table, joined_names = restore_table(frames, roles, joins)
    named_columns = {*roles.by_column, *joined_names}
    columns = [cells for cells in table if cells.count() or cells.name in named_columns]
    absent_columns = create_absent_columns(table, roles.by_column)
    return pl.DataFrame([*columns, *absent_columns]), joined_names


def select_roles(
    table: pl.DataFrame,
    joined_names: Sequence[str],
    fitted: Roles,
    overrides: Mapping[str, Role],
    inferred_names: Collection[str],
    fields: FieldColumns,
) -> Roles:
    """Return roles for the `fitted` columns and for those that the other parameters name.

    `table` is the result of `sample_table`. The keys of `overrides` are columns of it. Columns in
    `inferred_names` or without any role are inferred, but never as the id: that changes which
    records are the same, so it takes an override. `fields` is a result of `resolve_fields`; a field
    is dropped if its column loses the role that it needs.
    """
    field_columns = {column for columns in fields.values() for column in columns}
    retained = {
        name: _DISPLACED_ROLES.get(role, role) if role in overrides.values() else role
        for name, role in fitted.by_column.items()
        if name not in inferred_names or role is Role.ID or name in field_columns
    }
    # A request's lists and objects are stored as JSON, and a scored column would reject them.
    nested = {
        name: Role.IGNORED
        for name in inferred_names
        if name not in fitted.column_indices and table[name].str.contains(r"^[\[{]").any()
    }
    fixed = nested | retained | dict(overrides)
    names = list(dict.fromkeys([*fitted.by_column, *joined_names, *overrides, *inferred_names]))
    joined = list(dict.fromkeys([*fitted.joined_columns, *joined_names]))
    fields = retain_fields(fields, fixed)
    inferred = infer_roles(pl.DataFrame([table[name] for name in names]), fixed, joined, fields)
    by_column = {
        name: fixed.get(name, Role.IGNORED if role is Role.ID else role)
        for name, role in inferred.by_column.items()
    }
    formats = {
        name: column_format
        for name in names
        if (
            column_format := fitted.formats.get(name)
            if _get_cell_type(fitted.by_column.get(name)) == _get_cell_type(by_column[name])
            else inferred.formats.get(name)
        )
    }
    added_names = [name for name in names if name not in fitted.by_column and name not in joined]
    totals = fitted.claim_totals
    if inferred.claim_totals and not set(inferred.claim_totals.columns).isdisjoint(
        [*overrides, *inferred_names]
    ):
        totals = inferred.claim_totals
    optional = [*fitted.optional_columns, *added_names]
    return Roles(by_column, formats, joined, optional, fields, totals)


def resolve_fields(
    fields: FieldOverrides, overrides: Mapping[str, Role], fitted: Roles, names: Sequence[str]
) -> tuple[FieldColumns, dict[str, Role]]:
    """Return `fields` matched with `names`, and `overrides` with the roles that they need."""
    parsed = parse_fields(fields, names)
    changed = {
        name: columns for name, columns in parsed.items() if columns != fitted.fields.get(name)
    }
    get_required_roles(changed, overrides)
    by_column = dict.fromkeys(names, Role.IGNORED) | fitted.by_column
    target = fitted.replace(by_column=by_column).override_fields(changed)
    changes = {name: role for name, role in target.by_column.items() if role is not by_column[name]}
    changes |= {name: target.by_column[name] for columns in changed.values() for name in columns}
    if Role.ID in changes.values():
        changes |= dict.fromkeys(target.id_columns, Role.ID)
    return parsed, changes | dict(overrides)


def match_overrides(overrides: Mapping[str, Role], names: Sequence[str]) -> dict[str, Role]:
    """Return `overrides` keyed by the matching one of `names`, or raise InputError."""
    return {find_column(name, names): role for name, role in overrides.items()}


def find_new_columns(names: Collection[str], excluded_names: Collection[str]) -> list[str]:
    """Return the `names` that match none of `excluded_names` and that claimsift did not add."""
    known_names = set(map(normalize_name, [*excluded_names, *GENERATED_COLUMNS]))
    return [name for name in names if normalize_name(name) not in known_names]


def _get_cell_type(role: Role | None) -> str:
    if role in (Role.TIME, Role.DATE):
        return "date"
    return "number" if role in (Role.AMOUNT, Role.NUMBER) else "text"
