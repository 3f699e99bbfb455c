"""Detection of header amounts: a claim's total, which each of its lines repeats."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.numbers import parse_numbers
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.column_profile import ColumnProfile
from claimsift.schema.field_names import has_field_name
from claimsift.schema.name_heuristics import (
    COST_SHARING_NAME,
    SERVICE_CODE_PATTERN,
    ColumnNameCategory,
    get_name_stem,
)
from claimsift.schema.roles import ClaimTotals, Role

_MAX_ROWS = 50_000
# A column is a total if it is constant in nearly all claims whose lines have different services,
# and takes this many values among them. A flat fee for each line has fewer.
_MIN_DISTINCT_TOTALS = 5
_MIN_CONSTANT_FRACTION = 0.98
_CLAIM_TYPE_NAME = re.compile(r"^(nch)?(claim|clm|form)(form)?type(code|cd)?$")


def infer_claim_totals(
    columns: Sequence[ColumnProfile],
    roles: Mapping[str, Role],
    field_columns: Mapping[str, str],
    explicit_names: Collection[str],
) -> tuple[list[str], ClaimTotals | None]:
    """Return the header amounts to ignore, and those to count on a claim's first line only.

    A header amount is ignored if the table has line amounts, unless it is in `explicit_names` or
    `field_columns`, which has the column of each field that the user or a layout sets.
    """

    def select_role(role: Role) -> list[ColumnProfile]:
        return [column for column in columns if roles[column.name] is role]

    ids = sorted(select_role(Role.ID), key=lambda column: -column.distinct_count)
    claim = next(iter(ids or [c for c in columns if c.category is ColumnNameCategory.RECORD]), None)
    services = [
        column
        for column in select_role(Role.CODE)
        if re.search(SERVICE_CODE_PATTERN, get_name_stem(column.name))
        or column.name == field_columns.get("procedure")
    ]
    amounts = [column for column in select_role(Role.AMOUNT) if column.sample_size]
    if not (claim and services and amounts):
        return [], None
    ids.sort(key=lambda column: column.name == field_columns.get("line"))
    claim, line = ids if len(ids) == 2 else (claim, None)
    type_column = next((c for c in columns if _is_claim_type(c, roles[c.name])), None)
    claims = _summarize_claims(claim, services, amounts, type_column)

    totals = _find_totals(claims, amounts)
    has_line_amount = any(
        column.name not in totals and not COST_SHARING_NAME.search(column.name)
        for column in amounts
    )
    retained_names = {*explicit_names, *field_columns.values()}
    ignored = [name for name in totals if has_line_amount and name not in retained_names]
    totals, claim_types = [name for name in totals if name not in ignored], []
    if type_column and not totals:
        remaining = [column for column in amounts if column.name not in ignored]
        by_type = {
            claim_type: names
            for (claim_type,), group in claims.drop_nulls("type").group_by("type")
            if (names := _find_totals(group, remaining))
        }
        claim_types = sorted(by_type)
        totals = [
            c.name for c in remaining if by_type and all(c.name in n for n in by_type.values())
        ]
    if not totals:
        return ignored, None
    type_name = type_column.name if type_column and claim_types else ""
    if line and (first_line := _find_first_line(claim, line)):
        return ignored, ClaimTotals(totals, line.name, first_line, type_name, claim_types)
    version_names = [
        column.name
        for column in select_role(Role.CODE)
        for field in ("frequency_code", "status")
        if column.name == field_columns.get(field) or has_field_name(column.name, field)
    ]
    return ignored, ClaimTotals(
        totals, "", "", type_name, claim_types, (claim.name, *version_names)
    )


def _find_first_line(claim: ColumnProfile, line: ColumnProfile) -> str | None:
    """Return the text of line number 1, or None if claims do not number their lines from 1."""
    line_texts = to_text_column(line.cells.head(_MAX_ROWS))
    first_lines = line_texts.filter(parse_numbers(line_texts).first == 1)
    claim_count = len(np.unique(claim.hashes[:_MAX_ROWS]))
    if len(first_lines) < 0.5 * claim_count or (line.numbers is not None and 0 in line.numbers):
        return None
    return first_lines[0]


def _is_claim_type(column: ColumnProfile, role: Role) -> bool:
    return role is Role.CODE and bool(_CLAIM_TYPE_NAME.search(get_name_stem(column.name)))


def _summarize_claims(
    claim: ColumnProfile,
    services: list[ColumnProfile],
    amounts: list[ColumnProfile],
    type_column: ColumnProfile | None,
) -> pl.DataFrame:
    """Return each claim with several services: its type, and each amount's min and max."""
    keys = pl.Series("claim", claim.hashes[:_MAX_ROWS])
    rows = (keys.is_duplicated() & (keys != 0)).arg_true()
    frame = pl.DataFrame(
        {
            "claim": keys[rows],
            "type": to_text_column((type_column or claim).cells[rows]),
            "service": sum(hash_column(column.cells[rows]) for column in services),
            **{
                f" {column.name}": np.nan_to_num(parse_numbers(column.cells[rows]).first)
                for column in amounts
            },
        }
    )
    values = pl.exclude("claim", "type", "service").abs()
    return (
        frame.group_by("claim")
        .agg(
            pl.col("type").first(),
            pl.col("service").n_unique(),
            values.min().name.prefix("min"),
            values.max().name.prefix("max"),
        )
        .filter(pl.col("service") > 1)
    )


def _find_totals(claims: pl.DataFrame, amounts: list[ColumnProfile]) -> list[str]:
    totals = []
    for column in amounts:
        low, high = (claims[prefix + column.name].to_numpy() for prefix in ("min ", "max "))
        constants = high[(low == high) & (high > 0)]
        is_constant = len(constants) >= _MIN_CONSTANT_FRACTION * np.count_nonzero(high)
        if is_constant and len(np.unique(constants)) >= _MIN_DISTINCT_TOTALS:
            totals.append(column.name)
    return totals
