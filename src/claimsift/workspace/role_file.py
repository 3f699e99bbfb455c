"""Resolving a scan's column roles from the fitted workspace, a roles file and overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from claimsift.errors import InputError, WorkspaceError
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.fields import FieldColumns, FieldOverrides, parse_fields
from claimsift.schema.roles import ClaimTotals, Role, Roles, find_column
from claimsift.workspace.directory import WorkspaceDirectory, write_private_file

_NO_CLAIM_TOTALS = ClaimTotals([], "", "", "", [])


class RoleChanges(NamedTuple):
    """The roles and formats that a roles file changes, and all of its fields and claim totals."""

    roles: dict[str, Role]
    formats: dict[str, str]
    fields: FieldColumns
    claim_totals: ClaimTotals | None  # None if unchanged, and without columns if deleted


def resolve_roles(
    directory: WorkspaceDirectory,
    fitted: Roles | None,
    roles_file: Path | None,
    overrides: Mapping[str, Role],
    fields: FieldOverrides | None = None,
) -> Roles | Mapping[str, Role]:
    """Return the complete roles if the fit or a file defines them, otherwise `overrides`.

    `fitted` is None before the first fit. `roles_file` defaults to the workspace's `roles.toml`.
    It is an error for the fit, the file and `overrides` to disagree. `fields` apply to a file's
    roles. `check_fields` compares them with the fit.
    """
    path = roles_file or (directory.roles_path if directory.roles_path.exists() else None)
    file_roles = None if path is None else _read_roles(path, directory)
    if file_roles and fields and (fitted is None or roles_file):
        file_roles = file_roles.override_fields(fields)
    if fitted and file_roles and (differences := _format_differences(fitted, file_roles)):
        raise WorkspaceError(
            f"{path} differs from the roles that this workspace was fitted with "
            f"({differences}), and its scores rest on those. "
            f"To use the new roles, run `claimsift refit --roles {path}`. "
            f"To go on as before, {'leave out --roles' if roles_file else 'delete the file'}."
        )
    resolved = fitted or file_roles
    if fitted is not None and file_roles is not None:
        formats = fitted.formats | file_roles.formats
        resolved = Roles.from_state(fitted.to_state() | {"spellings": formats})
        if resolved.case_rules != fitted.case_rules:
            raise WorkspaceError(
                f"{path} changes whether letter case counts in an id or entity column, which "
                f"changes the stored hashes. Undo that, or run: claimsift refit --roles {path}"
            )
    if resolved is None:
        return overrides
    for name, role in overrides.items():
        column = find_column(name, list(resolved.by_column))
        if resolved.by_column[column] is not role:
            source, remedy = (
                ("this workspace", "Give that option to `claimsift refit` to change it.")
                if fitted
                else (path, "Change it there.")
            )
            raise InputError(
                f"{column} has the role {resolved.by_column[column]} in {source}, not {role}. "
                f"{remedy}"
            )
    return resolved


def check_fields(schema: ClaimSchema, fields: FieldOverrides) -> None:
    """Raise InputError unless the fitted `schema` has these `fields`."""
    fitted_fields = schema.get_fields()
    for name, columns in parse_fields(fields, schema.roles.by_column).items():
        if columns != fitted_fields[name]:
            raise InputError(
                f"The field {name} is {_format_columns(fitted_fields[name])} in this workspace, "
                f"not {_format_columns(columns)}. Give that option to `claimsift refit` to "
                "change it."
            )


def read_role_changes(
    directory: WorkspaceDirectory, fitted: Roles, roles_file: Path | None
) -> RoleChanges:
    """Compare a roles file with `fitted`.

    `roles_file` defaults to the workspace's `roles.toml`. A column that it omits is ignored.
    """
    if not (path := roles_file or directory.roles_path).exists():
        return RoleChanges({}, {}, fitted.fields, None)
    file_roles = _read_roles(path, directory)
    omitted = [name for name in fitted.by_column if name not in fitted.optional_columns]
    by_column = dict.fromkeys(omitted, Role.IGNORED) | file_roles.by_column
    changes = {
        name: role for name, role in by_column.items() if fitted.by_column.get(name) is not role
    }
    if Role.ID in changes.values():
        # New id columns replace all the old ones, so those that remain are named too.
        changes |= dict.fromkeys(file_roles.id_columns, Role.ID)
    formats = dict(file_roles.formats.items() - fitted.formats.items())
    totals = file_roles.claim_totals
    changed_totals = None if totals == fitted.claim_totals else totals or _NO_CLAIM_TOTALS
    return RoleChanges(changes, formats, file_roles.fields, changed_totals)


def write_roles(directory: WorkspaceDirectory, roles: Roles) -> None:
    """Write `roles.toml`, unless it already has these roles, so that its comments survive."""
    path = directory.roles_path
    if not path.exists() or _read_roles(path, directory).to_state() != roles.to_state():
        write_private_file(path, roles.to_toml())


def replace_roles_file(directory: WorkspaceDirectory, roles: Roles | None) -> None:
    """Overwrite `roles.toml` with `roles`, or delete it if they are None."""
    if roles is None:
        directory.roles_path.unlink(missing_ok=True)
    else:
        write_private_file(directory.roles_path, roles.to_toml())


def _read_roles(path: Path, directory: WorkspaceDirectory) -> Roles:
    try:
        return Roles.from_toml(path.read_text(encoding="utf-8-sig"))
    except (InputError, UnicodeDecodeError) as error:
        # An error in the workspace's own file can reach HTTP clients, which must not see its path.
        source = f"The workspace's {path.name}" if path == directory.roles_path else path
        raise InputError(f"{source}: {error}") from error


def _format_differences(old: Roles, new: Roles) -> str:
    """Describe the changed roles. `new` may omit the optional and the ignored columns."""
    differences = [
        f"{column}: {old_role} to {new_role}"
        for column in old.by_column | new.by_column
        if (old_role := old.by_column.get(column, "absent"))
        != (new_role := new.by_column.get(column, "absent"))
        and (
            column in new.by_column or not (column in old.optional_columns or old_role == "ignored")
        )
    ]
    differences += [
        f"{name}: {_format_columns(before)} to {_format_columns(after)}"
        for name in old.fields | new.fields
        if (before := old.fields.get(name)) != (after := new.fields.get(name))
    ]
    if old.claim_totals != new.claim_totals:
        differences.append("[claim_totals]")
    return "; ".join(differences)


def _format_columns(columns: list[str] | None) -> str:
    return "inferred" if columns is None else ", ".join(columns) or "none"
