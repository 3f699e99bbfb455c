"""The columns of each kind of reference table, and the parsers of their cells."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

import polars as pl

from claimsift.parsing.code_spelling import normalize_table_code
from claimsift.schema.column_names import normalize_name
from claimsift.schema.reference_kinds import ReferenceKind

ANY_TEXT = "text"
_DATE_FORMATS = {
    r"\d{8}": "%Y%m%d",
    r"\d{7}": "%Y%j",
    r"\d{4}-\d\d-\d\d": "%Y-%m-%d",
    r"\d\d?/\d\d?/\d{4}": "%m/%d/%Y",
}


class CellType(NamedTuple):
    """`parse` takes a trimmed cell, and raises ValueError if it is not what `expected` says."""

    parse: Callable[[str], object]
    dtype: type[pl.DataType]
    expected: str


class Column(NamedTuple):
    """`patterns` match a whole normalized header cell, in order of preference."""

    name: str
    title: str
    patterns: Sequence[str]
    cell_type: CellType
    is_required: bool = True


class Layout(NamedTuple):
    """The first column has a value in each data row.

    A file without a header is read by the first of `line_patterns` that matches a line. Their
    groups are named after columns.
    """

    columns: Sequence[Column]
    line_patterns: Sequence[str] = ()

    def match_header(self, cells: Sequence[str]) -> dict[str, int] | None:
        """Return the index of each column that `cells` name, or None without a required one."""
        names, indices = list(map(normalize_name, cells)), {}
        for column in self.columns:
            matches = (
                index
                for pattern in column.patterns
                for index, name in enumerate(names)
                if re.fullmatch(pattern, name)
            )
            if (index := next(matches, None)) is not None:
                indices[column.name] = index
            elif column.is_required:
                return None
        return indices


def _match_group(pattern: str, text: str) -> str:
    if match := re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
        return match[1]
    raise ValueError(text)


def _parse_code(text: str) -> str:
    return _match_group(r"([\w.-]{1,20})", normalize_table_code(text))


def _parse_provider_id(text: str) -> str | None:
    code = normalize_table_code(text)
    return _match_group(r"(?=\D*\d)([\w-]{1,30})", code) if code.strip("0") else None


def _parse_date(text: str) -> date:
    text = text.removesuffix(".0")
    for pattern, date_format in _DATE_FORMATS.items():
        if re.fullmatch(pattern, text):
            with suppress(ValueError):
                if (day := datetime.strptime(text, date_format).date()).year >= 1900:
                    return day
    raise ValueError(text)


def _parse_end_date(text: str) -> date | None:
    return _parse_date(text) if text.strip("*0") else None


def _define_integer(pattern: str, expected: str) -> CellType:
    return CellType(lambda text: int(_match_group(pattern, text)), pl.Int32, expected)


_CODE = CellType(_parse_code, pl.Enum, "a code")
_OPTIONAL_CODE = CellType(lambda text: _parse_code(text or "CCCCC"), pl.Enum, "a code")
_PROVIDER_ID = CellType(_parse_provider_id, pl.Enum, "an NPI")
_TEXT = CellType(lambda text: " ".join(text.split()) or None, pl.Enum, ANY_TEXT)
_DATE = CellType(_parse_date, pl.Date, "a date, such as 20240131")
_END_DATE = _DATE._replace(parse=_parse_end_date)
_ORDINAL_DATE = _DATE._replace(expected="a year and a day of the year, such as 2024031")
_ORDINAL_END_DATE = _ORDINAL_DATE._replace(parse=_parse_end_date)
_MODIFIER_INDICATOR = _define_integer(r"([019])(?:\.0)?", "0, 1 or 9")
_LIMIT = _define_integer(r"(\d{1,9})(?:\.0)?", "a whole number of units")
_ADJUDICATION_INDICATOR = _define_integer(r"([123])(?:\D.*)?", "1, 2 or 3")
_ADD_ON_TYPE = _define_integer(r"([123])(?:\.0)?", "1, 2 or 3")
_PROCEDURE_PATTERNS = [r"(hcpcs?|cpt|proc|procedure)+(code|cd)?", "code"]
_RATIONALE = Column("rationale", "Rationale", [".*rationale"], _TEXT, is_required=False)
_PAIR_LINE = (
    r"(?P<code>\w+)[\t,](?P<second_code>\w+)[\t,](?:\*?[\t,])?(?P<start>\d+)[\t,](?P<end>[^\t,]*)[\t,]"
    r'(?P<indicator>\d)(?:[\t,]"?(?P<rationale>[^\t"]*).*)?'
)
_ADD_ON_LINE = (
    r"(?P<indicator>[123])(?P<code>\w{5})(?P<code_end>[\d ]{7})(?P<second_code>\w{5})"
    r"(?P<second_code_end>[\d ]{7})(?P<start>\d{7})(?P<end>[\d ]{0,7}).*"
)
_ICD_LINES = (
    r"\d{5} (?P<code>[A-Z]\d\w{1,5}) +[01] (?P<description>.{1,60}).*",
    r"(?P<code>[A-Z]\d\w{1,5}) +(?P<description>\S.*)",
)

LAYOUTS = {
    ReferenceKind.PTP: Layout(
        [
            Column("code", "Column 1", [r"col(umn)?(1|one)(code)?"], _CODE),
            Column("second_code", "Column 2", [r"col(umn)?(2|two)(code)?"], _CODE),
            Column("start", "Effective Date", [r"eff(ective)?(date|dt)?"], _DATE),
            Column("end", "Deletion Date", [r"del(etion)?(date|dt)?(nodata)?"], _END_DATE),
            Column("indicator", "Modifier", [r"mod(ifier|ind).*|ccmi"], _MODIFIER_INDICATOR),
            _RATIONALE,
        ],
        [_PAIR_LINE],
    ),
    ReferenceKind.MUE: Layout(
        [
            Column("code", "HCPCS/CPT Code", _PROCEDURE_PATTERNS, _CODE),
            Column("limit", "MUE Values", [r".*mue(values?|limit)?"], _LIMIT),
            Column(
                "indicator",
                "",
                [".*adjudication.*|mai|.*indicator"],
                _ADJUDICATION_INDICATOR,
                False,
            ),
            _RATIONALE,
        ]
    ),
    ReferenceKind.ADD_ON: Layout(
        [
            Column("code", "Add-On_Code", [r"addon(code)?"], _CODE),
            Column("second_code", "Primary_Code", [r"primary(code)?"], _OPTIONAL_CODE),
            Column("indicator", "AOC_Edit_Type", [r"(aoc)?(edit)?type"], _ADD_ON_TYPE),
            Column("start", "AOC_Edit_EffDT", [r".*eff(ective)?(dt|date)"], _ORDINAL_DATE),
            Column("end", "", [r"(aocedit)?del(etion)?(dt|date)"], _ORDINAL_END_DATE, False),
            Column("code_end", "", ["aocdeldt"], _ORDINAL_END_DATE, False),
            Column("second_code_end", "", ["primarycodedeldt"], _ORDINAL_END_DATE, False),
        ],
        [_ADD_ON_LINE],
    ),
    ReferenceKind.EXCLUSIONS: Layout(
        [
            Column("start", "EXCLDATE", [r"excl(usion)?date"], _DATE),
            Column("code", "NPI", [r".*npi", r"provider(id)?"], _PROVIDER_ID),
            Column("end", "", [r"rein(statement)?date"], _END_DATE, False),
            Column("exclusion_type", "", [r"excl(usion)?type"], _TEXT, False),
        ]
    ),
    ReferenceKind.CODE_DESCRIPTIONS: Layout(
        [
            Column(
                "code",
                "code",
                [*_PROCEDURE_PATTERNS, r"(icd|dx|diag|modifier)(?!.*desc).*", r".*code"],
                CellType(lambda text: _match_group(r"([\w.-]{1,20})", text), pl.String, "a code"),
            ),
            Column(
                "description",
                "description",
                [r".*shortdesc.*", r".*desc(r|ription|riptor)?|.*description.*", "name|title"],
                _TEXT._replace(dtype=pl.String),
            ),
        ],
        _ICD_LINES,
    ),
}
