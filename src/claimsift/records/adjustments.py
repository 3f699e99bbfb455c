"""What a line's own cells say about it: whether it replaces or cancels another, or was denied."""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.letter_case import CaseRule
from claimsift.parsing.string_conversion import to_text, to_text_column
from claimsift.records.records import Cells, Records
from claimsift.records.repeated_totals import REPEAT_COLUMN, REVERSED, find_marks
from claimsift.schema.claim_schema import ClaimSchema


class Adjustment(IntEnum):
    """The kind of a line. Where its cells give several kinds, the highest applies."""

    NONE = 0
    LINE_REPLACEMENT = 1  # replaces the line with the same service
    CLAIM_REPLACEMENT = 2  # replaces every line of a claim
    REPLACED = 3  # its status says that another line has replaced it
    DENIED = 4
    VOIDED = 5  # has the status of a void but an amount of 0, so it cancels no other line
    REVERSAL = 6  # has a negative amount and no code, so it may take back only part of a payment
    LINE_VOID = 7
    CLAIM_VOID = 8


REPLACEMENTS = (Adjustment.LINE_REPLACEMENT, Adjustment.CLAIM_REPLACEMENT)
# The kinds that only a status gives, and that say nothing about other lines.
OUTCOMES = (Adjustment.REPLACED, Adjustment.DENIED, Adjustment.VOIDED)

_ID_PREFIX = re.compile(r"^(.*:)?[0\W]*")
_MAX_LIST_ROWS = 128
_VOID_WORDS, _REPLACEMENT_WORDS = "v$|void|cancel|revers", "replac|correct|adjust|rebill"
# Patterns for the start of a cell's text, of which the first match applies. A bill type, such as
# 0137, ends with the frequency code.
_FREQUENCY_CODES = (
    (r"(0*\d\d|0*)8\b", Adjustment.CLAIM_VOID),
    (_VOID_WORDS, Adjustment.LINE_VOID),
    (rf"(0*\d\d|0*)7\b|r$|{_REPLACEMENT_WORDS}", Adjustment.CLAIM_REPLACEMENT),
)
_ADJUSTMENT_TYPE_NAME = re.compile(r"adj(smt|(ust(ment)?)?[ _]?type)", re.IGNORECASE)
_ADJUSTMENT_TYPES = (
    (r"0*1\b", Adjustment.LINE_VOID),
    (r"0*2\b", Adjustment.CLAIM_REPLACEMENT),
    *_FREQUENCY_CODES,
)
# 22 and 4 are the codes of an 835's CLP02, and `entered-in-error` is FHIR's.
_STATUSES = (
    (rf"22\b|entered.in.error|{_VOID_WORDS}", Adjustment.LINE_VOID),
    (r"0*4\b|d$|den(ied|ial|y)|reject", Adjustment.DENIED),
    ("replaced|supersed", Adjustment.REPLACED),
    (_REPLACEMENT_WORDS, Adjustment.LINE_REPLACEMENT),
)


def classify_records(records: Records, schema: ClaimSchema) -> np.ndarray:
    """Return the `Adjustment` of each record, as int8."""
    if schema.paid_amount is None:
        return classify_lines(records.get_cells, np.full(len(records), np.nan), schema)
    amounts = records.numeric_values[:, records.roles.column_indices[schema.paid_amount]]
    return classify_lines(records.get_cells, amounts, schema)


def classify_lines(
    get_cells: Callable[[str], Cells], amounts: np.ndarray, schema: ClaimSchema
) -> np.ndarray:
    """Return the `Adjustment` of each line, given its paid amount and a getter for its columns."""
    kinds = np.zeros(len(amounts), np.int8)
    if schema.frequency_code:
        kinds = _classify_codes(
            get_cells(schema.frequency_code), schema.frequency_code, _FREQUENCY_CODES
        )
    names_other_claim = hash_original_claims(get_cells, schema, len(amounts)).astype(bool)
    if schema.status and np.count_nonzero(
        statuses := _classify_codes(get_cells(schema.status), schema.status, _STATUSES)
    ):
        if np.count_nonzero(is_void := statuses == Adjustment.LINE_VOID.value):
            cancels_nothing = (amounts == 0) & ~(
                names_other_claim & (kinds == Adjustment.NONE.value)
            )
            statuses[is_void & cancels_nothing] = Adjustment.VOIDED
        kinds = np.maximum(kinds, statuses)
    if np.count_nonzero(names_other_claim):
        np.maximum(kinds, Adjustment.CLAIM_REPLACEMENT.value, out=kinds, where=names_other_claim)
    if np.count_nonzero(is_negative := amounts < 0):
        lowest, highest = Adjustment.REVERSAL.value, Adjustment.LINE_VOID.value
        kinds[is_negative] = np.minimum(np.maximum(kinds[is_negative], lowest), highest)
    if is_paid_by_claim(schema):
        kinds[find_marks(get_cells(REPEAT_COLUMN), REVERSED)] = Adjustment.REVERSAL
    return kinds


def is_paid_by_claim(schema: ClaimSchema) -> bool:
    """Whether the paid amount is a claim's total, which is 0 on the lines that repeat it."""
    totals = schema.roles.claim_totals
    return totals is not None and schema.paid_amount in totals.columns


def hash_original_claims(
    get_cells: Callable[[str], Cells], schema: ClaimSchema, row_count: int
) -> np.ndarray:
    """Return the hash of the id of the other claim that each line names, or 0."""
    cells = get_cells(schema.original_claim) if schema.original_claim else []
    all_hashes = np.zeros(row_count, np.uint64)
    if not (any(cells) if isinstance(cells, list) else cells.count()):
        return all_hashes
    # Few lines name a claim, so only their ids are hashed.
    rows: Any = (
        slice(None) if isinstance(cells, list) else cells.is_not_null().arg_true().to_numpy()
    )
    hashes = hash_claim_ids(cells[rows])
    for column in filter(None, (schema.claim, schema.payer_claim)):
        hashes[hashes == hash_claim_ids(get_cells(column)[rows])] = 0
    all_hashes[rows] = hashes
    return all_hashes


def hash_claim_ids(ids: Cells) -> np.ndarray:
    """Hash `ids` without a source's prefix or leading zeros. A placeholder, such as 0, gives 0."""
    # Polars compiles the pattern in each call, and agrees with `re` on ASCII text.
    texts = [text or "" for text in _list_texts(ids)] if len(ids) <= _MAX_LIST_ROWS else []
    if texts and "".join(texts).isascii():
        return hash_values([_ID_PREFIX.sub("", text) for text in texts], CaseRule.MIXED_ONLY)
    column = to_text_column(pl.Series(ids))
    return hash_column(column.str.replace(_ID_PREFIX.pattern, ""), CaseRule.MIXED_ONLY)


def hash_cells(cells: Cells, case_rule: CaseRule) -> np.ndarray:
    if len(cells) <= _MAX_LIST_ROWS or isinstance(cells, list):
        return hash_values(_list_texts(cells), case_rule)
    return hash_column(cells, case_rule)


def list_few_cells(cells: pl.Series) -> Cells:
    """Return a short column as a list of texts, for which Python is quicker than Polars."""
    return _list_texts(cells) if len(cells) <= _MAX_LIST_ROWS else cells


def _list_texts(cells: Cells) -> list[str | None]:
    return cells if isinstance(cells, list) else to_text_column(cells).to_list()


def _classify_codes(
    cells: Cells, column: str, patterns: tuple[tuple[str, Adjustment], ...]
) -> np.ndarray:
    if _ADJUSTMENT_TYPE_NAME.search(column):
        patterns = _ADJUSTMENT_TYPES
    if len(cells) <= _MAX_LIST_ROWS or isinstance(cells, list):
        return np.array([_classify_code(cell, patterns) for cell in cells], np.int8)
    distinct = cells.unique()
    kinds = pl.Series([_classify_code(cell, patterns).value for cell in distinct], dtype=pl.Int8)
    return cells.replace_strict(distinct, kinds).to_numpy(writable=True)


@lru_cache(1024)
def _classify_code(cell: object, patterns: tuple[tuple[str, Adjustment], ...]) -> Adjustment:
    text = "" if cell is None else to_text(cell).strip().lower()
    return next((kind for pattern, kind in patterns if re.match(pattern, text)), Adjustment.NONE)
