"""The stored records with which a later file is compared."""

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.store import batches

_FIRST_RECORD_COUNT, _LAST_RECORD_COUNT = 5_000, 10_000


def read_history_sample(connection: Connection) -> pl.DataFrame:
    """Return the typed cells of the first and the last stored records, if there are any."""
    stop = batches.get_next_record_number(connection)
    numbers = np.union1d(
        np.arange(min(_FIRST_RECORD_COUNT, stop)),
        np.arange(max(stop - _LAST_RECORD_COUNT, 0), stop),
    )
    numbers = numbers[batches.get_stored_mask(connection, numbers)]
    if not len(numbers):
        return pl.DataFrame()
    return batches.fetch_records(connection, numbers, ("records",))["records"]
