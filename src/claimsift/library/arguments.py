"""Conversion of the arguments of `Workspace` to those of the workspace layer."""

import os
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.memory_table import MemoryTable
from claimsift.records.dataframe_adapters import convert_dicts, convert_to_frame
from claimsift.runtime.pandas_alignment import align_rows
from claimsift.runtime.python_arguments import check_type, parse_path, rename_options_in_errors
from claimsift.schema.fields import FieldOverrides
from claimsift.schema.roles import Role, parse_role
lazy from claimsift.workspace.scan import ScanOptions

type PathArgument = str | os.PathLike[str]
VerdictFilter = Literal["open", "anomalous", "normal", "unsure", "any"]
CaseOrder = Literal["priority", "expected_loss", "amount", "received"]


class ScanArguments(TypedDict, total=False):
    """The options of a scan, which `Workspace.scan_files` documents."""

    budget: float | None
    min_amount: float | None
    rule: Literal["budget", "learner"]
    roles: Mapping[str, Role | str] | PathArgument | None
    fields: FieldOverrides | None
    join: PathArgument | Iterable[PathArgument]
    join_key: str | Iterable[str]
    source: str | None
    accept_corrections: bool
    encoding: str | None
    dates: str | None
    decimal: str | None
    sheet: str | None
    read_as: Mapping[str, str]
    missing: Mapping[str, str | Iterable[str]]


# The parameter for each command option that a message can name.
PARAMETERS = {f"--{name.replace('_', '-')}": name for name in ScanArguments.__annotations__} | {
    "--accept-corrections": "accept_corrections=True",
    "--database": "database",
    "--field": "fields",
    "--id": "id_column",
    "--out": "out",
    "--verdict": "verdict_column",
    "--workspace": "path",
}


@rename_options_in_errors(PARAMETERS)
def build_scan_options(files: list[Path], actor: str, arguments: ScanArguments) -> ScanOptions:
    if unknown := arguments.keys() - (names := ScanArguments.__annotations__.keys()):
        raise TypeError(f"The options of a scan are {list(names)}, got {min(unknown)!r}.")
    for name, value in arguments.items():
        match name:
            case "budget" | "min_amount":
                check_type(name, value, Real, "a number")
            case "accept_corrections":
                check_type(name, value, bool | np.bool_, "True or False")
            case "fields" | "read_as" | "missing":
                check_type(name, value, Mapping, "a dict")
            case "source" | "encoding" | "dates" | "decimal" | "sheet":
                check_strings(**{name: value})
    roles = arguments.get("roles") or {}
    check_type("roles", roles, Mapping | str | os.PathLike, "a dict or a path")
    overrides = roles if isinstance(roles, Mapping) else {}
    missing = arguments.get("missing") or {}
    read_options = ReadOptions(
        arguments.get("encoding"),
        arguments.get("dates"),
        arguments.get("decimal"),
        arguments.get("sheet"),
        tuple((arguments.get("read_as") or {}).items()),
        tuple((name, str(text)) for name, texts in missing.items() for text in _to_list(texts)),
    )
    return ScanOptions(
        files,
        actor,
        lookup_paths=to_paths(() if (join := arguments.get("join")) is None else join),
        role_overrides={name: parse_role(role, name) for name, role in overrides.items()},
        roles_file=None if isinstance(roles, Mapping) else to_paths(roles)[0],
        budget=arguments.get("budget"),
        min_amount=arguments.get("min_amount"),
        rule=arguments.get("rule", "budget"),
        read_options=read_options,
        source_name=arguments.get("source"),
        accept_corrections=arguments.get("accept_corrections", False),
        fields=arguments.get("fields") or {},
        join_keys=_to_list(arguments.get("join_key") or ()),
    )


def to_paths(paths: PathArgument | Iterable[PathArgument]) -> list[Path]:
    """Return one path or several as a list. Raises `InputError` if one does not exist."""
    items: list[Any] = [paths] if _is_table(paths) else _to_list(paths)
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise InputError(
                f"A path must be a str or Path, got {type(item).__name__}. For tables in memory, "
                "call scan_table and claimsift.join_frames."
            )
        if not parse_path("paths", item).exists():
            raise InputError(f"There is no file {item}.")
    return [parse_path("paths", item) for item in items]


def build_verdict_table(
    subjects: Any, verdicts: Any, id_column: str, is_entity: bool
) -> Path | MemoryTable:
    """Return the arguments of `Workspace.add_verdicts` as a file or table.

    Bare ids get the name `id_column`, and `verdicts` the name "verdict". If `is_entity`,
    `id_column` also replaces the name "value" in rows of `Workspace.rank_entities`.
    """
    if verdicts is None and isinstance(subjects, str | os.PathLike):
        return to_paths(subjects)[0]
    if verdicts is None and hasattr(subjects, "items") and not _is_table(subjects):
        pairs = list(subjects.items())
        subjects, verdicts = [key for key, _ in pairs], [value for _, value in pairs]
    # Before `subjects` loses its index.
    aligned_verdicts = align_rows(verdicts, subjects)
    if not _is_table(subjects):
        subjects = _to_list(subjects)
    if _is_table(subjects) or any(isinstance(row, Mapping) for row in subjects[:1]):
        frame = convert_to_frame(subjects)
    elif verdicts is None:
        raise InputError("With a list of ids, `verdicts` is required.")
    else:
        frame = _build_column(id_column, subjects).to_frame()
    if is_entity and id_column not in frame.columns:
        frame = frame.rename({"value": id_column}, strict=False)
    if verdicts is None:
        return MemoryTable(frame)
    values = _to_list(aligned_verdicts)
    if np.isscalar(verdicts):
        values *= frame.height
    if len(values) != frame.height:
        raise InputError(f"`verdicts` must have {frame.height:,} values, got {len(values):,}.")
    return MemoryTable(frame.with_columns(_build_column("verdict", values)))


def check_choice(name: str, value: object, literal: Any) -> None:
    if value not in (choices := get_args(literal)):
        raise InputError(f"`{name}` must be one of {choices}, got {value!r}.")


def check_strings(**arguments: object) -> None:
    for name, value in arguments.items():
        check_type(name, value, str, "a string")


def parse_limit(name: str, limit: int | None) -> slice:
    if not (limit is None or (isinstance(limit, int | np.integer) and limit >= 0)):
        raise InputError(f"`{name}` must be an integer from 0, or None, got {limit!r}.")
    return slice(limit)


def parse_date(name: str, value: date | str | None) -> date | None:
    try:
        return None if value is None else datetime.fromisoformat(str(value)).date()
    except ValueError:
        raise InputError(f"`{name}` must be a date or YYYY-MM-DD, got {value!r}.") from None


def _is_table(value: object) -> bool:
    return isinstance(value, pl.LazyFrame) or hasattr(value, "columns")


def _to_list(value: Any) -> list[Any]:
    """Return the items of a collection as Python objects, or a list of one string or scalar."""
    if hasattr(value, "notna"):
        value = value.astype(object).where(value.notna(), None)
    is_scalar = isinstance(value, str) or not isinstance(value, Iterable)
    items = [value] if is_scalar else value
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def _build_column(name: str, values: list[Any]) -> pl.Series:
    if not values:
        return pl.Series(name, dtype=pl.String)
    return convert_dicts([{name: value} for value in values]).to_series()
