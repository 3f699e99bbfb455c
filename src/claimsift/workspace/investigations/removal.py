"""What erasure, retention and a revert do to investigations."""

from collections.abc import Callable

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.explanations.reason import ERASED
from claimsift.store import batches, removal, schema
from claimsift.store import investigations as stored_investigations
from claimsift.store.investigations import EntryKind
from claimsift.workspace.investigations import frames
from claimsift.workspace.investigations.investigation import (
    Investigation,
    SourceKind,
    Status,
    read_investigations,
)

_ENTRIES = schema.investigation_entries
_KIND = _ENTRIES.c.kind
_IS_FREE_TEXT = _KIND.in_(
    [EntryKind.NAME, EntryKind.ALLEGATION, EntryKind.NOTE, EntryKind.REVIEW, EntryKind.RECOVERY]
)


def find_held_records(connection: Connection) -> np.ndarray:
    """Return the numbers of the records of every claim in an investigation that is not closed."""
    numbers = list(map(_list_record_numbers, _read_unclosed(connection)))
    return frames.find_claim_records(connection, np.concatenate([np.zeros(0, int), *numbers]))


def check_not_investigated(connection: Connection, numbers: np.ndarray) -> None:
    """Raise an `InputError` if an investigation that is not closed has one of these records."""
    for investigation in _read_unclosed(connection):
        if count := np.isin(_list_record_numbers(investigation), numbers).sum():
            raise InputError(
                f"This would delete {count:,} of the lines in investigation "
                f"{investigation.number}, so nothing was changed. Close it first: claimsift "
                f"investigation update {investigation.number} --status closed"
            )


def redact_investigation_text(connection: Connection, redact: Callable[[str], str]) -> None:
    """Replace all the text that users wrote by the result of `redact`."""
    columns = schema.investigations.c["name", "allegation", "scheme", "source_id", "selection"]
    for column in (*columns, _ENTRIES.c.text):
        removal.redact_column(connection, column, redact)


def redact_deleted_claims(connection: Connection) -> None:
    """Remove all but the figures of each claim that has lost a record.

    Its position and amounts remain, so the sample and the estimate can still be reproduced. So do
    its record numbers, so that overlapping investigations are still counted once.
    """
    for investigation in read_investigations(connection):
        lines = frames.list_unit_lines(investigation.frame)
        is_stored = batches.get_stored_mask(connection, lines["record_number"].to_numpy())
        if not is_stored.all():
            _redact_units(connection, investigation, lines["unit"].filter(~is_stored))


def _redact_units(connection: Connection, investigation: Investigation, units: pl.Series) -> None:
    number, is_deleted = investigation.number, pl.col("is_deleted")
    frame = (
        investigation.frame.with_columns(is_deleted | pl.col("unit").is_in(units.implode()))
        .with_columns(pl.when(~is_deleted).then(pl.col(frames.IDENTIFYING_COLUMNS)))
        .with_columns(pl.col("claim").fill_null(ERASED))
    )
    # Rebuilding the rows drops the values that the null cells hide.
    frame = pl.DataFrame(frame.to_dict(as_series=False), frame.schema)
    stored_investigations.write_frame(connection, number, frame)
    for unit in investigation.reviews.keys() & set(units):
        is_review = (_KIND == EntryKind.REVIEW) & (_ENTRIES.c.item == unit)
        stored_investigations.replace_entry_text(connection, number, None, is_review)
    if frame["is_deleted"].all():
        # Its text may be about one member, who is no longer known.
        texts = {"name": ERASED, "selection": ERASED, "allegation": None}
        if investigation.source_kind == SourceKind.SIMILAR:
            texts["source_id"] = None
        stored_investigations.update_investigation(connection, number, texts)
        stored_investigations.replace_entry_text(connection, number, ERASED, _IS_FREE_TEXT)


def _read_unclosed(connection: Connection) -> list[Investigation]:
    return read_investigations(connection, Status.OPEN, Status.REFERRED)


def _list_record_numbers(investigation: Investigation) -> np.ndarray:
    return frames.list_unit_lines(investigation.frame)["record_number"].to_numpy()
