"""The options that several commands share."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from claimsift.errors import InputError
from claimsift.runtime.user_name import get_user_name
lazy from claimsift.io.input_file import ReadOptions, parse_column_settings
lazy from claimsift.schema.fields import FieldColumns, parse_field_name, split_columns
lazy from claimsift.schema.roles import Role

DEFAULT_WORKSPACE = Path("claimsift-data")


class DateFormat(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"
    EXCEL_DAYS = "excel-days"
    SAS_DAYS = "sas-days"
    UNIX_DAYS = "unix-days"


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


def _build_column_option(flag: str, help_text: str) -> Any:
    return typer.Option(flag, metavar="COLUMN", help=help_text)


WorkspaceOption = Annotated[
    Path, typer.Option(metavar="DIR", help="The folder that holds the detector and its store.")
]
DatabaseOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Keep the store in PostgreSQL. The workspace remembers it."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
TopOption = Annotated[int, typer.Option(metavar="N", min=0, max=10**9, help="How many to print.")]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The text encoding, if it is guessed wrongly.")
]
DatesOption = Annotated[
    DateFormat | None,
    typer.Option(
        metavar="FORMAT",
        help="How to read 03/04/2024 (day-first, month-first) or 19723 (excel-days, sas-days, "
        "unix-days).",
    ),
]
ReadAsOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN=FORMAT",
        help="cents, times-100, or written to accept values unlike the workspace's; repeatable.",
    ),
]
MissingOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=TEXT", help="A text that stands for no value; repeatable."),
]
DecimalOption = Annotated[DecimalMark | None, typer.Option(help="The decimal mark.")]
SheetOption = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")]
IdOption = Annotated[list[str] | None, _build_column_option("--id", "The record id; repeatable.")]
TimeOption = Annotated[str | None, _build_column_option("--time", "When each record happened.")]
EntityOption = Annotated[
    list[str] | None, _build_column_option("--entity", "A member or provider; repeatable.")
]
LabelOption = Annotated[str | None, _build_column_option("--label", "An outcome, never scored.")]
IgnoreOption = Annotated[
    list[str] | None, _build_column_option("--ignore", "Not scored; repeatable.")
]
FieldOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=COLUMN", help="A claim field, such as member or paid_amount; repeatable."
    ),
]
RolesOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Take every role from a roles.toml.")
]
SourceOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Where the files come from. Ids are unique within a source."),
]
JoinKeyOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN[=COLUMN]",
        help="The key of a --join: the records' column, then the table's.",
    ),
]
AcceptCorrectionsOption = Annotated[
    bool,
    typer.Option("--accept-corrections", help="Let rows replace unrelated records with their ids."),
]


def build_read_options(
    encoding: str | None,
    dates: DateFormat | None,
    decimal: DecimalMark | None,
    sheet: str | None,
    read_as: list[str] | None = None,
    missing: list[str] | None = None,
) -> ReadOptions:
    return ReadOptions(
        encoding,
        dates and dates.value,
        decimal and decimal.value,
        sheet,
        parse_column_settings(read_as or (), "--read-as"),
        parse_column_settings(missing or (), "--missing"),
    )


def require_files(*paths: Path | None) -> None:
    for path in filter(None, paths):
        if not path.exists():
            raise InputError(f"There is no file {path}.")


def parse_role_overrides(
    ids: list[str] | None,
    time: str | None,
    entity: list[str] | None,
    label: str | None,
    ignore: list[str] | None,
) -> dict[str, Role]:
    """Map each column named in a role option to its role."""
    columns_by_role: Mapping[str, Sequence[str | None] | None]
    columns_by_role = {
        "id": ids,
        "time": [time],
        "entity": entity,
        "label": [label],
        "ignored": ignore,
    }
    roles_by_column: dict[str, Role] = {}
    for role, columns in columns_by_role.items():
        for column in filter(None, columns or ()):
            if roles_by_column.setdefault(column, Role(role)) != role:
                raise InputError(f"{column} cannot be both {roles_by_column[column]} and {role}.")
    return roles_by_column


def parse_field_overrides(assignments: list[str] | None) -> FieldColumns:
    """Parse each `--field`. A list field takes columns separated by commas, and `NAME=` none."""
    fields: FieldColumns = {}
    for assignment in assignments or ():
        spelling, separator, text = assignment.partition("=")
        if not separator:
            raise InputError(
                f"--field takes NAME=COLUMN, such as member=MemberID, not {assignment!r}."
            )
        name = parse_field_name(spelling)
        fields.setdefault(name, []).extend(split_columns(name, text))
    return fields


def parse_budget(text: str) -> float:
    return parse_share(text, "--budget")


def parse_share(text: str, option: str) -> float:
    """Parse "0.02" or "2%" as a fraction."""
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"{option} takes a share such as 0.02 or 2%, not {text!r}.") from None


def get_actor() -> str:
    """Return the user name that the audit trail records for a command."""
    return get_user_name("command line")
