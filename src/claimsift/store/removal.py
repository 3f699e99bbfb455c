"""Deleting records. Record numbers are never reused, and the audit trail retains its rows."""

from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np
import polars as pl
from sqlalchemy import Column, Connection, select

from claimsift.explanations.reason import ERASED, Reason
from claimsift.store import batch_writer, batches, cases, schema, submissions
from claimsift.store.batch_writer import BatchContents
from claimsift.store.database import iter_chunks
from claimsift.store.results import decode_reasons, encode_reasons

_CASES, _VERDICTS, _SUBMISSIONS = schema.cases, schema.verdicts, schema.submissions
_ERASE_VERDICT_TEXT = _VERDICTS.update().values(id=ERASED, note=None, overpayment=None, scheme=None)


def remove_records_before(
    connection: Connection, stop: int, cutoff_time: datetime, held_numbers: Sequence[int] = ()
) -> None:
    """Delete the records below `stop` but `held_numbers`, and submissions before `cutoff_time`."""
    if len(held_numbers):
        numbers = np.setdiff1d(np.arange(min(held_numbers), stop), held_numbers)
        remove_records(connection, numbers[batches.get_stored_mask(connection, numbers)])
        stop = min(held_numbers)
    for start, batch_stop in batches.get_batch_ranges(connection, stop - 1, stop - 1):
        contents = batch_writer.pop_batches(connection, start, batch_stop)
        batch_writer.write_batches(connection, contents.copy_rows(contents.numbers >= stop))
    batch_writer.delete_batches(connection, 0, stop)
    connection.execute(_CASES.delete().where(_CASES.c.record_number < stop))
    connection.execute(
        _ERASE_VERDICT_TEXT.where(_VERDICTS.c.record_number < stop, _VERDICTS.c.id != ERASED)
    )
    connection.execute(_SUBMISSIONS.delete().where(_SUBMISSIONS.c.at < cutoff_time))


def remove_records(
    connection: Connection,
    record_numbers: np.ndarray,
    redact_batch: Callable[[BatchContents], BatchContents] | None = None,
) -> None:
    """Delete the records in `record_numbers` (ascending), with their cases.

    With `redact_batch`, every batch is replaced by its result, even one that loses no record.
    """
    stop = batches.get_next_record_number(connection)
    for span in batches.get_batch_ranges(connection, 0, stop):
        removed_numbers = record_numbers[slice(*np.searchsorted(record_numbers, span))]
        if redact_batch or len(removed_numbers):
            contents = batch_writer.pop_batches(connection, *span)
            contents = redact_batch(contents) if redact_batch else contents
            is_retained = ~np.isin(contents.numbers, removed_numbers)
            batch_writer.write_batches(connection, contents.copy_rows(is_retained))
    cases.delete_cases(connection, record_numbers.tolist())
    for chunk in iter_chunks(record_numbers.tolist()):
        connection.execute(_ERASE_VERDICT_TEXT.where(_VERDICTS.c.record_number.in_(chunk)))
    _remove_emptied_submissions(connection, set(record_numbers.tolist()))


def remove_cases(connection: Connection, case_keys: Sequence[int]) -> None:
    """Delete these cases, and erase the ids, notes and details of their verdicts."""
    for chunk in iter_chunks(case_keys):
        connection.execute(_CASES.delete().where(_CASES.c.case_key.in_(chunk)))
        connection.execute(_ERASE_VERDICT_TEXT.where(_VERDICTS.c.case_key.in_(chunk)))


def redact_column(connection: Connection, column: Column, redact: Callable[[str], str]) -> None:
    """Replace each non-null text of `column` by the result of `redact`."""
    keys = list(column.table.primary_key)
    rows = connection.execute(select(column, *keys).where(column.is_not(None))).all()
    for text, *key_values in rows:
        if (redacted := redact(text)) != text:
            conditions = (key == value for key, value in zip(keys, key_values, strict=True))
            connection.execute(column.table.update().where(*conditions).values({column: redacted}))


def redact_case_reasons(connection: Connection, redact: Callable[[str], str]) -> None:
    """Replace each case's encoded reasons by the result of `redact`."""
    for column in _CASES.c["reasons", "learned_reasons"]:
        redact_column(connection, column, redact)


def redact_result_reasons(results: pl.DataFrame, redact: Callable[[str], str]) -> pl.DataFrame:
    reasons = results["reasons"]
    rows = reasons.is_not_null().arg_true()
    texts = list(map(redact, reasons.drop_nulls()))
    return results.with_columns(reasons.scatter(rows, pl.Series(texts, dtype=pl.String)))


def redact_encoded_reasons(encoded: str, redact: Callable[[Reason], Reason]) -> str:
    reasons = decode_reasons(encoded)
    redacted = list(map(redact, reasons))
    return (redacted != reasons and encode_reasons(redacted)) or encoded


def _remove_emptied_submissions(connection: Connection, removed_numbers: set[int]) -> None:
    """Delete the submissions whose record numbers are all in `removed_numbers`."""
    query = select(_SUBMISSIONS.c.key).where(_SUBMISSIONS.c.row_count <= len(removed_numbers))
    for keys in iter_chunks(connection.scalars(query).all()):
        emptied_keys = [
            key
            for key, submission in submissions.find_submissions(connection, keys).items()
            if removed_numbers.issuperset(submission.record_numbers.tolist())
        ]
        submissions.delete_submissions(connection, emptied_keys)
