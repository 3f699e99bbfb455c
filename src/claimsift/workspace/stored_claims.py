"""The X12 and FHIR claim lines in a store, for matching later claims and payments with them."""

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.io.formats.claim_lines import CLAIM_LINE_SCHEMA, CONTROL_NUMBER
from claimsift.store import batches
from claimsift.store.hash_index import RecordHashIndex
from claimsift.workspace.record_ids import parse_source_name


class StoredClaimLines:
    """Implements `StoredClaims` for the records of one source. It reads only when first used.

    `index` caches the hashes of the control numbers, so that only newer records are read.
    """

    def __init__(
        self, connection: Connection, source_name: str | None, index: RecordHashIndex | None = None
    ) -> None:
        self._connection, self._index = connection, index or RecordHashIndex(CONTROL_NUMBER)
        self._prefix = "" if source_name is None else f"{parse_source_name(source_name)}:"

    def find_hashes(self, hashes: pl.Series) -> pl.Series:
        stored_hashes = self._load_hashes()
        return stored_hashes.filter(stored_hashes.is_in(hashes.implode()))

    def fetch_lines(self, control_numbers: pl.Series) -> pl.DataFrame:
        numbers = self._load_hashes().is_in(control_numbers.hash().implode()).arg_true()
        if numbers.is_empty():
            return pl.DataFrame()
        cells = batches.fetch_raw_cells(self._connection, numbers.cast(pl.Int64).to_numpy())
        lines = cells.select(
            _parse_cells(name, dtype) for name, dtype in CLAIM_LINE_SCHEMA.items() if name in cells
        )
        claim_ids = pl.col("claim_id")
        return lines.filter(
            claim_ids.str.starts_with(self._prefix + pl.col(CONTROL_NUMBER))
        ).with_columns(claim_ids.str.strip_prefix(self._prefix))

    def _load_hashes(self) -> pl.Series:
        """Return the hash of the control number for each record number; 0 where absent."""
        start, stop = len(self._index.hashes), batches.get_next_record_number(self._connection)
        hashes = np.zeros(max(stop - start, 0), np.uint64)
        for numbers, frames in batches.iter_numbered_batches(
            self._connection, start, stop, ("records",), [CONTROL_NUMBER]
        ):
            if CONTROL_NUMBER in frames["records"]:
                cells = frames["records"][CONTROL_NUMBER].cast(pl.String)
                hashes[numbers - start] = cells.hash().set(cells.is_null(), 0).to_numpy()
        self._index.append_hashes(hashes)
        return pl.Series(self._index.hashes[:stop])


def _parse_cells(name: str, dtype: pl.DataType) -> pl.Expr:
    text = pl.col(name).cast(pl.String)
    if dtype == pl.Date:
        return text.str.head(len("YYYY-MM-DD")).str.to_date("%Y-%m-%d", strict=False)
    return text if dtype == pl.String else text.cast(pl.Float64, strict=False).cast(dtype)
