"""Typed claim lines encoded as compact arrays, from which each `ProfileLines` is sorted."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.letter_case import CaseRule
from claimsift.profiles.grouping import argsort_keys, factorize_keys, mark_run_starts
from claimsift.profiles.lines import MISSING, EncodedColumn, ProfileLines
from claimsift.runtime.parallel import run_parallel
from claimsift.schema.claim_schema import ClaimSchema


class LineTable(NamedTuple):
    """Lines in any order, with the fields of `ProfileLines`, and `providers` by column.

    Indices and days are int32, and a field that the table lacks is a broadcast constant.
    """

    schema: ClaimSchema
    record_numbers: np.ndarray
    providers: dict[str, EncodedColumn]
    members: EncodedColumn
    procedures: EncodedColumn
    modifiers: EncodedColumn
    specialties: EncodedColumn
    has_date: np.ndarray
    days: np.ndarray
    durations: np.ndarray
    units: np.ndarray
    paid: np.ndarray

    def sort_lines(self, provider_column: str) -> ProfileLines | None:
        """Return the lines that have `provider_column`, a member and a date, if there are any."""
        providers = self.providers[provider_column]
        has_keys = self.has_date & (self.members.indices != MISSING)
        if not len(rows := np.flatnonzero(has_keys & (providers.indices != MISSING))):
            return None
        keys = providers.indices, self.members.indices, self.days, self.procedures.indices
        rows = rows[_argsort_lines(*(key[rows] for key in keys))]

        def take_rows(values: np.ndarray) -> np.ndarray:
            return values.take(rows, axis=0) if values.strides[0] else values[: len(rows)]

        def take_codes(column: EncodedColumn, dtype: type = np.int64) -> EncodedColumn:
            return column._replace(indices=take_rows(column.indices).astype(dtype, copy=False))

        # The first three are multiplied to form keys, which would overflow in int32.
        return ProfileLines(
            self.schema,
            provider_column,
            self.record_numbers[rows],
            take_codes(providers),
            take_codes(self.members),
            take_codes(self.procedures),
            take_codes(self.modifiers, np.int32),
            take_codes(self.specialties, np.int32),
            *map(take_rows, (self.days, self.durations, self.units, self.paid)),
        )


def list_profile_columns(schema: ClaimSchema) -> list[str]:
    """Return the columns that `encode_lines` reads."""
    columns = [schema.provider, schema.rendering_provider, schema.member, schema.specialty]
    columns += [schema.start_date, schema.end_date, schema.procedure]
    columns += [schema.units, schema.paid_amount, *schema.modifiers]
    return [column for column in dict.fromkeys(columns) if column]


def encode_lines(frame: pl.DataFrame, record_numbers: np.ndarray, schema: ClaimSchema) -> LineTable:
    """Encode the typed lines in `frame`. Findings refer to each by its `record_numbers` element."""

    def encode_column(name: str | None, is_entity: bool = False) -> EncodedColumn:
        rule = schema.roles.get_lookup_rule(name) if name and is_entity else CaseRule.INSENSITIVE
        indices, texts = _encode_columns([frame[name]] if name else [], len(frame), rule)
        return EncodedColumn(indices[:, 0], texts)

    provider_columns = [*dict.fromkeys(filter(None, [schema.provider, schema.rendering_provider]))]
    modifier_cells = [frame[name] for name in schema.modifiers]
    members, procedures, specialties, modifiers, *all_providers = run_parallel(
        [
            partial(encode_column, schema.member, is_entity=True),
            partial(encode_column, schema.procedure),
            partial(encode_column, schema.specialty),
            partial(_encode_columns, modifier_cells, len(frame), CaseRule.INSENSITIVE),
            *(partial(encode_column, name, is_entity=True) for name in provider_columns),
        ]
    )
    days, end_days = (_read_days(frame, name) for name in (schema.start_date, schema.end_date))
    return LineTable(
        schema,
        record_numbers,
        dict(zip(provider_columns, all_providers, strict=True)),
        members,
        procedures,
        modifiers,
        specialties,
        days.is_not_null().to_numpy(),
        days.fill_null(0).to_numpy(),
        (end_days - days).fill_null(0).clip(0).to_numpy(),
        _read_numbers(frame, schema.units),
        np.nan_to_num(_read_numbers(frame, schema.paid_amount)),
    )


def _argsort_lines(
    providers: np.ndarray, members: np.ndarray, days: np.ndarray, procedures: np.ndarray
) -> np.ndarray:
    distinct_days, day_indices = factorize_keys(days - days.min())
    keys = (providers.astype(np.int64) * (members.max() + 1) + members) * len(
        distinct_days
    ) + day_indices
    order = argsort_keys(keys)
    # The four keys together could overflow, so the visits are numbered first.
    visits = np.cumsum(mark_run_starts(keys[order]))
    return order[argsort_keys(visits * (procedures.max() + 2) + procedures[order])]


def _encode_columns(columns: list[pl.Series], row_count: int, rule: CaseRule) -> EncodedColumn:
    """Number the values in text order, so that the result does not depend on the row order."""
    if not (columns := [column for column in columns if column.count()]):
        return EncodedColumn(np.broadcast_to(np.int32(MISSING), (row_count, 1)), [])
    cells = pl.concat([column.cast(pl.String) for column in columns]).to_arrow().dictionary_encode()
    texts = pl.Series(cells.dictionary)
    order = texts.arg_sort().to_numpy()
    hashes = hash_column(texts, rule)[order]
    _, first_spellings, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    canonical = np.sort(first_spellings[hashes[first_spellings] != 0])
    index_by_category = np.full(len(texts) + 1, MISSING, np.int32)
    index_by_category[order] = np.where(
        hashes, canonical.searchsorted(first_spellings[inverse]), MISSING
    )
    indices = index_by_category[pl.Series(cells.indices).fill_null(-1).to_numpy()]
    return EncodedColumn(
        indices.reshape(len(columns), -1).T, texts.gather(order[canonical]).to_list()
    )


def _read_numbers(frame: pl.DataFrame, name: str | None) -> np.ndarray:
    """Return the column `name` with NaN for each missing or infinite value."""
    if name is None:
        return np.broadcast_to(np.nan, len(frame))
    values = frame[name].cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.abs(values) < 1e15, values, np.nan)


def _read_days(frame: pl.DataFrame, name: str | None) -> pl.Series:
    """Return the column `name` in days since 1970, or nulls."""
    dates = frame[name] if name else pl.Series(dtype=pl.Date).clear(len(frame))
    return dates.cast(pl.Date).to_physical()
