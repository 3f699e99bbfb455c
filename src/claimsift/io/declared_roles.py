"""Combining the roles that a file's format declares with the user's roles and fields."""

from collections.abc import Callable, Mapping
from functools import cache

import polars as pl

from claimsift.schema.column_names import match_columns
from claimsift.schema.fields import FieldOverrides, get_required_roles, parse_fields
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Role, Roles, parse_role

# What a declared role becomes when the user assigns that role to other columns. None is inferred.
_DISPLACED_ROLES = {Role.ID: None, Role.TIME: Role.DATE, Role.LABEL: Role.IGNORED}


def defer_record_roles(
    frame: pl.DataFrame,
    declared_roles: Mapping[str, Role],
    roles: Roles | Mapping[str, Role | str],
    fields: FieldOverrides | None,
) -> Callable[[], Roles]:
    """Return a function for the roles of `frame` before any join, which show its service date."""

    @cache
    def get_roles() -> Roles:
        if isinstance(roles, Roles):
            return roles
        # The user's other roles and fields may name joined columns.
        names = frame.columns
        overrides = {name: roles[name] for name in match_columns(roles, names).values()}
        date_field = {key: value for key, value in (fields or {}).items() if key == "service_date"}
        fixed_roles = merge_roles(declared_roles, overrides, names, date_field, names)
        return infer_roles(frame, fixed_roles, (), date_field)

    return get_roles


def merge_roles(
    declared_roles: Mapping[str, Role],
    role_overrides: Mapping[str, Role | str],
    names: list[str],
    fields: FieldOverrides | None,
    joined_table_names: list[str],
) -> dict[str, Role | str]:
    """Combine the roles declared for the columns in `names` with the user's, which win."""
    user_roles = {parse_role(role, name) for name, role in role_overrides.items()}
    field_roles = get_required_roles(parse_fields(fields, joined_table_names), {})
    user_roles.update(map(Role, field_roles.values()))
    merged_roles: dict[str, Role | str] = {}
    for column, declared_name in match_columns(declared_roles, names).items():
        declared_role = declared_roles[declared_name]
        is_displaced = declared_role in user_roles and declared_role in _DISPLACED_ROLES
        role = _DISPLACED_ROLES[declared_role] if is_displaced else declared_role
        if role is not None and column not in field_roles:
            merged_roles[column] = role
    # If an override spells its column differently, `infer_roles` keeps the later entry.
    return {**merged_roles, **role_overrides}
