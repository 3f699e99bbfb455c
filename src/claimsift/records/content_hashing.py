"""The digest of a record's content, which distinguishes a resubmission from a correction.

Workspaces store the digests, so their values must never change.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from claimsift.parsing.code_hashing import hash_values
from claimsift.runtime.hashing import combine_hashes
from claimsift.runtime.jit import jit_inline, jit_no_alloc
from claimsift.runtime.parallel import run_ranges
from claimsift.schema.column_names import normalize_name
from claimsift.schema.name_heuristics import is_row_number
from claimsift.schema.roles import Role, Roles

_MIN_CHUNK_ROWS = 65_536


def compute_content_digests(
    roles: Roles,
    numeric_values: np.ndarray,
    codes: np.ndarray,
    get_column_hashes: Callable[[str], np.ndarray],
) -> np.ndarray:
    """Return the uint64 digest of each record.

    Row numbers and joined columns are excluded: they can change while the record stays the same.
    `get_column_hashes(name)` returns the code hashes of a label or ignored column.
    """
    other_columns, salts = _compute_column_salts(
        tuple(roles.by_column.items()), tuple(roles.joined_columns)
    )
    other_hashes = np.empty((len(numeric_values), len(other_columns)), np.uint64)
    for column, name in enumerate(other_columns):
        other_hashes[:, column] = get_column_hashes(name)
    digests = np.empty(len(numeric_values), np.uint64)
    run_ranges(
        partial(_compute_digests, numeric_values, codes, other_hashes, *salts, digests),
        len(digests),
        _MIN_CHUNK_ROWS,
    )
    return digests


@lru_cache(16)
def _compute_column_salts(
    columns: tuple[tuple[str, Role], ...], joined: tuple[str, ...]
) -> tuple[list[str], list[np.ndarray]]:
    """Return the names of the other columns, and the salts of numeric, coded and other columns.

    A joined column has salt 0, which excludes it from the digest.
    """
    roles = Roles(dict(columns))
    other_columns = [
        name for name in roles.get_columns(Role.LABEL, Role.IGNORED) if not is_row_number(name)
    ]
    return other_columns, [
        hash_values(
            [None if name in joined else f"column {normalize_name(name)}" for name in names]
        )
        for names in (roles.numeric_columns, roles.hashed_columns, other_columns)
    ]


@jit_no_alloc
def _compute_digests(
    numeric_values: np.ndarray,
    codes: np.ndarray,
    other_hashes: np.ndarray,
    number_salts: np.ndarray,
    code_salts: np.ndarray,
    other_salts: np.ndarray,
    digests: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Sum the cell hashes, so that a digest is independent of column order and empty columns."""
    bits = numeric_values.view(np.uint64)
    for row in range(start, stop):
        digest = np.uint64(1)
        for column in range(len(number_salts)):
            # Skip NaN and normalize -0.0, so that equal values have equal bits.
            if not np.isnan(numeric_values[row, column]):
                value_bits = bits[row, column] if numeric_values[row, column] != 0 else np.uint64(0)
                digest += _hash_cell(number_salts[column], ~value_bits)
        for column in range(len(code_salts)):
            digest += _hash_cell(code_salts[column], codes[row, column])
        for column in range(len(other_salts)):
            digest += _hash_cell(other_salts[column], other_hashes[row, column])
        digests[row] = digest


@jit_inline
def _hash_cell(salt: np.uint64, value: np.uint64) -> np.uint64:
    return combine_hashes(salt, value) * np.uint64((salt != 0) & (value != 0))
