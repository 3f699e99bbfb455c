"""Changing the ids of parsed records: a source's prefix, and the suffix of a further claim line."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.read import ParsedBatch
from claimsift.records.cell_text import create_null_column, join_id_columns
from claimsift.records.record_columns import replace_column
from claimsift.records.records import ID_SUFFIX_COLUMN, Records
from claimsift.schema.column_names import match_columns, quote_text

# Reasons quote ids of up to 16 bytes more than the longest id of the first fit.
_MAX_SOURCE_LENGTH = 15
_SOURCE_PATTERN = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{_MAX_SOURCE_LENGTH - 1}}}")


def parse_source_name(name: str) -> str:
    """Validate the name of a source, and return it in lower case."""
    if not _SOURCE_PATTERN.fullmatch(name):
        raise InputError(
            f"The source must be 1 to {_MAX_SOURCE_LENGTH} ASCII letters, digits, '_', '.' or '-', "
            f"starting with a letter or digit, not {quote_text(name)}."
        )
    return name.lower()


def qualify_ids(records: Records, source_name: str | None) -> Records:
    """Prefix the first id column, as in `south:C17`, except where it has that prefix already.

    The prefix becomes part of the stored cell, so every reader of the store derives the same id.
    """
    if source_name is None or not records.roles.id_columns:
        return records
    ids = join_id_columns([records.to_frame()[records.roles.id_columns[0]]], "")
    return replace_column(records, add_source_prefix(ids, source_name))


def add_source_prefix(ids: pl.Series, source_name: str) -> pl.Series:
    prefix = f"{parse_source_name(source_name)}:"
    return ids.zip_with(ids.str.starts_with(prefix).fill_null(True), prefix + ids)


def qualify_batch(batch: ParsedBatch, source_name: str | None) -> ParsedBatch:
    """Apply `qualify_ids` to the output cells too, so that verdicts on them find their records."""
    if (records := qualify_ids(batch.records, source_name)) is batch.records:
        return batch
    names = match_columns(records.roles.id_columns[:1], batch.raw_frame.columns)
    columns = [records.to_frame()[name].alias(file_name) for file_name, name in names.items()]
    return replace(batch, records=records, raw_frame=batch.raw_frame.with_columns(columns))


def set_id_suffixes(records: Records, suffixes: np.ndarray) -> Records:
    """Append each nonzero one of `suffixes` to its record's id, as in `C17#2`."""
    if not suffixes.any():
        return records
    existing = records.to_frame().get_column(
        ID_SUFFIX_COLUMN, default=create_null_column(len(records))
    )
    column = build_suffix_column(suffixes).cast(pl.String).fill_null(existing.cast(pl.String))
    return replace_column(records, column)


def build_suffix_column(suffixes: np.ndarray) -> pl.Series:
    return pl.Series(ID_SUFFIX_COLUMN, suffixes, pl.Int64).replace(0, None)
