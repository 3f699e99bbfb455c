"""Reading a reference table's file into the fixed column names and types of its kind."""

import re
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import polars as pl

from claimsift.errors import InputError
from claimsift.io.input_file import InputFile, ReadOptions
from claimsift.io.reference.archives import NamedFile, iter_table_files
from claimsift.io.reference.cells import Cells, parse_cells, read_cells
from claimsift.io.reference.editions import NEVER_ACTIVE_INDICATOR, Edition, concat_tables
from claimsift.io.reference.labels import find_effective_date, find_setting
from claimsift.io.reference.layouts import LAYOUTS
from claimsift.io.reference.procedure_minutes import read_procedure_minutes
from claimsift.parsing.code_spelling import normalize_table_code
from claimsift.schema.column_names import quote_text
from claimsift.schema.reference_kinds import CareSetting, ReferenceKind

_KINDS_WITH_SETTINGS = (ReferenceKind.PTP, ReferenceKind.MUE)
_UNDATED_KINDS = (ReferenceKind.CODE_DESCRIPTIONS, ReferenceKind.PROCEDURE_MINUTES)
_MAX_DESCRIPTION_LENGTH = 120


class ReferenceTable(NamedTuple):
    """A parsed table, with the name of its file and the reader's notes on it."""

    kind: ReferenceKind
    name: str
    frame: pl.DataFrame
    notes: list[str]
    setting: CareSetting = CareSetting.ALL
    effective_date: date | None = None


def read_reference_file(
    kind: ReferenceKind,
    path: Path,
    options: ReadOptions,
    *,
    setting: CareSetting | None = None,
    effective_date: date | None = None,
) -> ReferenceTable:
    """Read and validate a table of `kind`. An `InputError` names the first invalid cell.

    `setting` and `effective_date` override those that the file states.
    """
    if setting and kind not in _KINDS_WITH_SETTINGS:
        raise InputError(f"A table of kind {kind} takes no setting: it applies to all lines.")
    if effective_date and kind in _UNDATED_KINDS:
        raise InputError(f"A table of kind {kind} takes no effective date.")
    if effective_date and effective_date.year < 1900:
        raise InputError(f"The effective date must be in 1900 or later, got {effective_date}.")
    file = NamedFile(path, options, names=(name := str(path),))
    if kind == ReferenceKind.PROCEDURE_MINUTES:
        return ReferenceTable(kind, name, read_procedure_minutes(file), file.notes)
    parts = [_read_part(kind, member) for member in iter_table_files(file)]
    labels = {(setting or part.setting, effective_date or part.effective_date) for part in parts}
    if len(labels) > 1:
        raise file.build_error("its tables differ in setting or date. Unpack it, and add them all.")
    frame = concat_tables([part.frame for part in parts])
    if kind == ReferenceKind.MUE:
        frame = frame.with_columns(has_fixed_start=effective_date is not None)
    return ReferenceTable(kind, name, frame, file.notes, *labels.pop())


def _read_part(kind: ReferenceKind, file: NamedFile) -> Edition:
    cells = read_cells(kind, file)
    rows = parse_cells(file, cells, LAYOUTS[kind])
    names = [Path(name).name for name in reversed(file.names)]
    setting, effective_date = CareSetting.ALL, None
    if kind in _KINDS_WITH_SETTINGS:
        setting = find_setting([cells.header.get("limit", ""), *names, *cells.titles])
    if kind not in _UNDATED_KINDS:
        effective_date = find_effective_date(cells.titles, names)
    if kind == ReferenceKind.EXCLUSIONS:
        effective_date = effective_date or rows.select(pl.col("start").max()).item()
    return Edition(_FINISHERS[kind](file, cells, rows).drop("line_number"), setting, effective_date)


def _finish_pairs(file: InputFile, cells: Cells, rows: pl.DataFrame) -> pl.DataFrame:
    """Sort the rows. Of those with the same codes and start, keep the longest that is active."""
    keys, is_active = (
        ["code", "second_code", "start"],
        pl.col("indicator") != NEVER_ACTIVE_INDICATOR,
    )
    rows = rows.sort(*keys, is_active, "end", nulls_last=True, maintain_order=True)
    return rows.filter(pl.any_horizontal(pl.col(keys).ne_missing(pl.col(keys).shift(-1))))


def _finish_add_ons(file: InputFile, cells: Cells, rows: pl.DataFrame) -> pl.DataFrame:
    ends = ["code_end", "second_code_end"]
    return _finish_pairs(
        file, cells, rows.with_columns(end=pl.min_horizontal("end", *ends)).drop(ends)
    )


def _finish_limits(file: InputFile, cells: Cells, rows: pl.DataFrame) -> pl.DataFrame:
    # Medicaid's tables have no indicator, and are line edits.
    rows = rows.with_columns(pl.col("indicator").fill_null(1))
    rows = rows.unique(["code", "limit", "indicator"], keep="first", maintain_order=True)
    for code, line_number in rows.filter(~pl.col("code").is_first_distinct())[
        "code", "line_number"
    ].rows():
        raise file.build_error(
            f"code {quote_text(code)} has another limit in an earlier row.", line_number
        )
    return rows.sort("code")


def _finish_exclusions(file: InputFile, cells: Cells, rows: pl.DataFrame) -> pl.DataFrame:
    """A provider may be paid again from the day of reinstatement."""
    if skipped_count := rows["code"].null_count():
        file.add_note(f"skipped {skipped_count:,} row(s) without an NPI, which match no line.")
    return rows.drop_nulls("code").with_columns(pl.col("end") - timedelta(1))


def _finish_descriptions(file: InputFile, cells: Cells, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the `field` that each code is of, or "" for any: J1100 is a drug and a diagnosis."""
    codes, title = pl.col("code"), cells.header.get("code", "icd")
    if re.search("icd|diag|dx", title, re.IGNORECASE) and not re.search("pcs|proc", title, re.I):
        field = "diagnosis"
    elif re.search("hcpc|cpt|proc|modifier", title, re.IGNORECASE):
        field = "procedure"
    else:
        field = "procedure" if rows["code"].str.contains(r"^\w\w(\w{3})?$").all() else ""
    description = pl.col("description")
    shortened = description.str.slice(0, _MAX_DESCRIPTION_LENGTH - 1) + "…"
    rows = rows.drop_nulls("description").with_columns(
        description=pl.when(description.str.len_chars() > _MAX_DESCRIPTION_LENGTH)
        .then(shortened)
        .otherwise(description),
        field=pl.when(codes.str.contains(r"^\w{3,4}\.\w+$"))
        .then(pl.lit("diagnosis"))
        .otherwise(pl.lit(field)),
    )
    keys = [normalize_table_code(code.replace(".", "")) for code in rows["code"]]
    rows = rows.with_columns(code=pl.Series(keys, dtype=pl.String))
    return rows.unique(["field", "code"], keep="first", maintain_order=True)


_FINISHERS: dict[ReferenceKind, Callable[[InputFile, Cells, pl.DataFrame], pl.DataFrame]] = {
    ReferenceKind.PTP: _finish_pairs,
    ReferenceKind.MUE: _finish_limits,
    ReferenceKind.ADD_ON: _finish_add_ons,
    ReferenceKind.EXCLUSIONS: _finish_exclusions,
    ReferenceKind.CODE_DESCRIPTIONS: _finish_descriptions,
}
