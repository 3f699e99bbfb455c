"""Claim lines, encoded as the numbers by which the life cycle links them."""

from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.records.adjustments import (
    classify_lines,
    hash_cells,
    hash_claim_ids,
    hash_original_claims,
    list_few_cells,
)
from claimsift.records.cell_text import create_null_column
from claimsift.records.records import Cells, Records
from claimsift.records.row_groups import hash_rows
from claimsift.schema.claim_schema import ClaimSchema

_EPOCH, _SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")


class LineLinks(NamedTuple):
    """An array for each field, with a row for each line. A missing hash or day is 0."""

    kind: np.ndarray  # an `Adjustment`
    owner: np.ndarray  # the hash of the member or, in a table without members, of the provider
    claim: np.ndarray
    payer_claim: np.ndarray
    original_claim: np.ndarray
    line: np.ndarray
    service: np.ndarray  # the hash of the owner, provider, procedure and service date
    paid_day: np.ndarray
    amount: np.ndarray  # NaN if missing

    def take(self, rows: np.ndarray) -> LineLinks:
        return LineLinks(*(values[rows] for values in self))

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(self._asdict(), nan_to_null=True)

    @staticmethod
    def from_frame(frame: pl.DataFrame) -> LineLinks:
        return LineLinks(*(frame[name].to_numpy() for name in LineLinks._fields))


def build_links(lines: pl.DataFrame | Records, schema: ClaimSchema) -> LineLinks:
    """Encode `lines`. A column that a frame lacks is missing."""
    zeros = np.zeros(len(lines), np.uint64)

    def get_cells(name: str) -> Cells:
        if isinstance(lines, Records):
            return lines.get_cells(name)
        cells = lines.get_column(name, default=None)
        return list_few_cells(create_null_column(len(lines)) if cells is None else cells)

    def get_numbers(name: str | None) -> np.ndarray:
        """Return amounts, or times in seconds since 1970, with NaN where missing."""
        if name and isinstance(lines, Records):
            return lines.numeric_values[:, lines.roles.column_indices[name]]
        if not (name and isinstance(lines, pl.DataFrame) and name in lines and lines[name].count()):
            return np.full(len(lines), np.nan)
        values = lines[name].to_numpy()
        return (values - _EPOCH) / _SECOND if values.dtype.kind == "M" else values.astype(float)

    def hash_codes(name: str | None) -> np.ndarray:
        return hash_cells(get_cells(name), schema.roles.get_case_rule(name)) if name else zeros

    def hash_ids(name: str | None) -> np.ndarray:
        return hash_claim_ids(get_cells(name)) if name else zeros

    def get_days(name: str | None) -> np.ndarray:
        days = np.floor(get_numbers(name) / SECONDS_PER_DAY)
        return np.where(np.isnan(days), 0, days).astype(np.int32)

    amounts = get_numbers(schema.paid_amount)
    owners = hash_codes(schema.member or schema.provider)
    providers, procedures = hash_codes(schema.provider), hash_codes(schema.procedure)
    return LineLinks(
        classify_lines(get_cells, amounts, schema),
        owners,
        hash_ids(schema.claim),
        hash_ids(schema.payer_claim),
        hash_original_claims(get_cells, schema, len(lines)),
        hash_codes(schema.line),
        hash_rows(owners, providers, procedures, get_days(schema.start_date)),
        get_days(schema.paid_date),
        amounts,
    )
