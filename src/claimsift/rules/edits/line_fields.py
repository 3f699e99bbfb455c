"""The fields of claim lines as arrays. Short columns are read as lists, which is much quicker."""

import re
from collections.abc import Callable
from functools import cache

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.string_conversion import to_text, to_text_column
from claimsift.rules.edits import _kernels
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.column_names import normalize_name

_MAX_LIST_ROWS = 128


def map_cells(cells: pl.Series, convert: Callable[[str], int]) -> np.ndarray:
    """Return `convert` of each cell's text, which is empty for a null."""
    if len(cells) <= _MAX_LIST_ROWS:
        return np.array([convert(to_text(cell)) for cell in cells.to_list()], np.int64)
    if not cells.count():
        return np.full(len(cells), convert(""))
    texts = to_text_column(cells).to_arrow(compat_level=pl.CompatLevel.newest())
    encoded = texts.dictionary_encode()
    values = np.array([*map(convert, encoded.dictionary.to_pylist()), convert("")], np.int64)
    return values.take(encoded.indices.fill_null(-1).to_numpy())


def number_visits(
    lines: pl.DataFrame, schema: ClaimSchema, days: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the first row with each line's member, provider, day and label, or `MISSING`."""
    first_column, *other_columns = list_provider_columns(schema)
    providers = _hash_ids(lines, schema, first_column)
    for column in other_columns:
        if not providers.all():
            providers = np.where(providers, providers, _hash_ids(lines, schema, column))
    members = _hash_ids(lines, schema, schema.member or "")
    return _kernels.number_visits(members, providers, days, labels)


def list_provider_columns(schema: ClaimSchema) -> list[str]:
    """Return the columns of which the first with a value stands for a line's provider."""
    return [name for name in (schema.provider, schema.rendering_provider, schema.claim) if name]


def find_columns(schema: ClaimSchema, pattern: str) -> list[str]:
    """Return the columns whose whole normalized name matches `pattern`."""
    return _match_names(tuple(schema.roles.by_column), pattern)


@cache
def _match_names(names: tuple[str, ...], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, normalize_name(name))]


def _hash_ids(lines: pl.DataFrame, schema: ClaimSchema, column: str) -> np.ndarray:
    cells, rule = lines.get_column(column), schema.roles.get_lookup_rule(column)
    is_short = len(cells) <= _MAX_LIST_ROWS
    return hash_values(cells.to_list(), rule) if is_short else hash_column(cells, rule)
