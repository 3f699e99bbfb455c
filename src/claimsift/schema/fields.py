"""The claim fields by the names that users give them, and the roles that their columns need."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from claimsift.errors import InputError
from claimsift.schema.column_names import format_names, match_columns, normalize_name, quote_text

# The columns of each field that is set, by field name. No columns: the table has no such field.
FieldColumns = dict[str, list[str]]
# The same as a user writes it: a column, a list of columns, or None.
FieldOverrides = Mapping[str, str | Sequence[str] | None]


class Field(NamedTuple):
    """A `ClaimSchema` attribute, and the roles that its column may have, the default first."""

    attribute: str
    roles: tuple[str, ...]
    is_list: bool = False


# Other claims' ids are of no use as features.
_REFERENCE_ROLES = ("ignored", "id", "code", "entity")

FIELDS = {
    "claim": Field("claim", ("id",)),
    "line": Field("line", ("id",)),
    "original_claim": Field("original_claim", _REFERENCE_ROLES),
    "payer_claim": Field("payer_claim", _REFERENCE_ROLES),
    "frequency_code": Field("frequency_code", ("code", "ignored")),
    "status": Field("status", ("code", "ignored")),
    "member": Field("member", ("entity",)),
    "billing_provider": Field("provider", ("entity",)),
    "rendering_provider": Field("rendering_provider", ("entity",)),
    "specialty": Field("specialty", ("code",)),
    "service_date": Field("start_date", ("time",)),
    "end_date": Field("end_date", ("date",)),
    "paid_date": Field("paid_date", ("date", "time")),
    "procedure": Field("procedure", ("code",)),
    "modifiers": Field("modifiers", ("code",), is_list=True),
    "diagnoses": Field("diagnoses", ("code",), is_list=True),
    "units": Field("units", ("number",)),
    "place_of_service": Field("place_of_service", ("code",)),
    "billed_amount": Field("billed_amount", ("amount",)),
    "allowed_amount": Field("allowed_amount", ("amount",)),
    "paid_amount": Field("paid_amount", ("amount",)),
}
_NAMES = {normalize_name(name): name for name in FIELDS} | {"provider": "billing_provider"}
_EXCLUSIVE_PAIRS = (
    ("claim", "line"),
    ("claim", "original_claim"),
    ("member", "billing_provider"),
    ("member", "rendering_provider"),
)


def parse_field_name(name: str) -> str:
    """Return the key of `FIELDS` that `name` spells, or raise InputError."""
    if field_name := _NAMES.get(normalize_name(str(name))):
        return field_name
    raise InputError(f"{quote_text(str(name))} is not a field. The fields are {', '.join(FIELDS)}.")


def split_columns(field_name: str, text: str) -> list[str]:
    """Return the columns that `text` names. Only a list field separates them with commas."""
    names = map(str.strip, text.split(",")) if FIELDS[field_name].is_list else [text]
    return list(filter(None, names))


def parse_fields(overrides: FieldOverrides | None, columns: Iterable[str]) -> FieldColumns:
    """Validate `overrides`, and spell their fields as `FIELDS` and their columns as `columns`."""
    columns = list(columns)
    fields: FieldColumns = {}
    for spelling, value in (overrides or {}).items():
        name = parse_field_name(spelling)
        names: Sequence[Any] = (
            value if isinstance(value, list | tuple) else [] if value in (None, "") else [value]
        )
        if not all(isinstance(column, str) for column in names):
            raise InputError(f"The field {name} takes column names, not {value!r}.")
        matches = list(dict.fromkeys(_match_column(name, column, columns) for column in names))
        is_too_long = len(matches) > 1 and not FIELDS[name].is_list
        if is_too_long or fields.setdefault(name, matches) != matches:
            raise InputError(f"The field {name} is set to more than one column.")
    for first, second in _EXCLUSIVE_PAIRS:
        if fields.get(first) and fields.get(first) == fields.get(second):
            column = quote_text(fields[first][0])
            raise InputError(f"{column} cannot be both the {first} and the {second}.")
    return fields


def _match_column(field_name: str, column: str, columns: list[str]) -> str:
    for match in match_columns([column], columns):
        return match
    raise InputError(
        f"There is no column {quote_text(column)} for the field {field_name}. "
        f"The columns are {format_names(columns)}."
    )


def get_required_roles(fields: FieldColumns, fixed_roles: Mapping[str, str]) -> dict[str, str]:
    """Return a role for each column of `fields`. It is an error to contradict `fixed_roles`."""
    roles: dict[str, str] = {}
    for name in sorted(fields, key=lambda name: len(FIELDS[name].roles)):
        allowed_roles = FIELDS[name].roles
        for column in fields[name]:
            role = roles.setdefault(column, fixed_roles.get(column, allowed_roles[0]))
            if role not in allowed_roles:
                raise InputError(
                    f"{quote_text(column)} cannot have the role {role}: as the field {name}, it "
                    f"needs the role {allowed_roles[0]}."
                )
    return roles


def retain_fields(fields: FieldColumns, roles: Mapping[str, str]) -> FieldColumns:
    """Return the `fields` whose columns have, in `roles`, a role that suits them."""
    return {
        name: columns
        for name, columns in fields.items()
        if all(roles.get(column) in FIELDS[name].roles for column in columns)
    }


def format_fields(fields: FieldColumns) -> dict[str, str | list[str]]:
    """Return `fields` as roles.toml and JSON have them: a list only where a field takes several."""
    return {
        name: fields[name] if field.is_list else "".join(fields[name])
        for name, field in FIELDS.items()
        if name in fields
    }
