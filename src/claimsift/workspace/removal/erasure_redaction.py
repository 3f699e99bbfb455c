"""Removing an erased subject's identifiers from what remains: cells, reasons, notes and names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, compress

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.explanations.reason import Reason
from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.lookup_table import LookupTable
from claimsift.records.records import ID_SEPARATOR
from claimsift.records.table_parsing import to_records
from claimsift.schema.column_names import match_columns, normalize_name
from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name
from claimsift.store import batches, cases, hash_index, removal, schema
from claimsift.store.arrow_codec import compact_frame, concat_frames
from claimsift.store.batch_writer import BatchContents
from claimsift.store.versions import VersionLinks
from claimsift.workspace.case_restoration import restore_cases
from claimsift.workspace.investigations import removal as investigation_removal
from claimsift.workspace.removal.erasure_scope import ErasureScope
from claimsift.workspace.removal.personal_identifiers import (
    extract_identifiers,
    find_containing_identifiers,
)
from claimsift.workspace.removal.rule_redaction import RuleRedactor
from claimsift.workspace.removal.text_redaction import MEMBER_WORDS, TextRedactor, is_ambiguous

_MEMBER_NAME_PATTERN = re.compile(
    r"member|mbr|bene|patient|subscriber|insured|enrollee|claimant|holder|guarantor|sponsor|spouse"
    r"|parent|mother|father|depend[ae]nt|family|household|employee|person|customer|client"
    r"|患者|参保人|会员|户主"
)
_KEY_CATEGORIES = (
    ColumnNameCategory.PARTY_KEY,
    ColumnNameCategory.PARTY,
    ColumnNameCategory.KEY,
    ColumnNameCategory.PRIVATE,
    ColumnNameCategory.NONE,
)
# Two columns number the same people if they are equal in this fraction of the sampled records.
_MIN_EQUAL_FRACTION, _SAMPLE_ROWS = 0.05, 2 * batches.BATCH_ROWS
# In a column of unknown meaning, a shorter text may be an unrelated code, such as diagnosis M17.
_MIN_DISTINCTIVE_LENGTH = 6
# A file name has no procedure codes, and a year has fewer digits.
_MIN_FILE_NAME_DIGITS = 5


class ErasureRedactor:
    """Redacts the identifiers of `scope`. Create it before the records are deleted.

    A *reference column* is one in which a record names another member, such as a dependant's
    SubscriberID. An erased member's id becomes null there.
    """

    def __init__(
        self, connection: Connection, scope: ErasureScope, tables: Sequence[LookupTable]
    ) -> None:
        self._scope, self._roles = scope, scope.roles
        self._values = {value for values in scope.values_by_column.values() for value in values}
        self._hash_column = partial(hash_column, case_rule=scope.case_rule)
        self._hash_values = partial(hash_values, case_rule=scope.case_rule)
        self._record_ids: set[str] = set()
        erased_frames = []
        samples = _read_first_batches(connection)
        if len(scope.record_numbers):
            erased = batches.fetch_records(connection, scope.record_numbers, ("records",))
            self._collect_identifiers(erased["records"])
            erased_frames.append(erased["records"])
        samples += erased_frames
        self._sample = concat_frames(samples) if samples else pl.DataFrame()
        self._member_keys = [
            column
            for column in scope.values_by_column
            if column == scope.member_column or _is_member_key(column)
        ]
        self._get_erased_hashes = cache(self._compute_erased_hashes)
        self._is_erased_quotation = cache(self._match_quotation)
        # A case and its record's results have the same encoded reasons.
        self._redact_reasons = cache(
            partial(removal.redact_encoded_reasons, redact=self._redact_reason)
        )
        self._personal_values: set[str] = set()
        self._retained_texts: set[str] = set()
        if self._member_keys:
            self._collect_personal_values(connection, erased_frames, tables)
        self._text_redactor = self._build_text_redactor(min_length=1)
        self._cell_redactor = self._build_text_redactor(_MIN_DISTINCTIVE_LENGTH)
        self._rule_redactor = RuleRedactor(connection, scope, self._text_redactor)

    def has_references(self, connection: Connection, tables: Iterable[LookupTable]) -> bool:
        """Whether a rule, or a reference column of a record or lookup row, names the subject."""
        if self._rule_redactor.find_redacted_versions(connection):
            return True
        stop = batches.get_next_record_number(connection)
        stored = batches.iter_numbered_batches(connection, 0, stop, ("records",))
        frames = chain((table.frame for table in tables), (parts["records"] for _, parts in stored))
        return any(map(self._find_references, frames))

    def redact_store(self, connection: Connection) -> None:
        """Delete the records of the scope, and redact everything else but the lookup tables."""
        numbers, old_links = self._scope.record_numbers, VersionLinks.read(connection)
        links = old_links.drop_versions(numbers)
        removal.remove_records(connection, numbers, partial(self._redact_batch, links))
        # Another member's version is current again if only erased versions followed it.
        restored_numbers = np.flatnonzero((old_links.next >= 0) & (links.next < 0))
        restore_cases(connection, links, np.setdiff1d(restored_numbers, numbers))
        removal.redact_case_reasons(connection, self._redact_reasons)
        for column in self._roles.hashed_columns:
            entity_cases = cases.find_entity_cases(connection, column)
            is_erased = np.isin(
                self._hash_column(entity_cases["id"]), self._get_erased_hashes(column)
            )
            removal.remove_cases(connection, entity_cases["case_key"].filter(is_erased).to_list())
        for text_column in schema.verdicts.c["note", "scheme"]:
            removal.redact_column(connection, text_column, self._text_redactor.redact_text)
        investigation_removal.redact_deleted_claims(connection)
        investigation_removal.redact_investigation_text(connection, self._text_redactor.redact_text)
        self._rule_redactor.redact_store(connection)
        for table in (schema.submissions, schema.transfers):
            removal.redact_column(connection, table.c.file_name, self._redact_file_name)

    def redact_lookup_table(self, table: LookupTable) -> LookupTable:
        """Return `table` without the subject's rows and identifiers."""
        frame = table.frame.filter(~self._find_erased_rows(table.frame))
        frame = self._redact_free_text(_clear_cells(frame, self._find_references(frame)))
        name, settings = self._redact_file_name(table.name), table.to_stored()[2]
        return LookupTable.from_stored(name, compact_frame(frame), settings)

    def _find_erased_rows(self, frame: pl.DataFrame) -> np.ndarray:
        is_erased = np.zeros(len(frame), bool)
        for name, column in match_columns(self._scope.values_by_column, frame.columns).items():
            is_erased |= np.isin(self._hash_column(frame[name]), self._get_erased_hashes(column))
        return is_erased

    def _collect_personal_values(
        self,
        connection: Connection,
        erased_frames: list[pl.DataFrame],
        tables: Sequence[LookupTable],
    ) -> None:
        """Find the members' names and contact details, and other people's that contain one."""
        member_column = self._scope.member_column
        masked_frames = [(table.frame, self._find_erased_rows(table.frame)) for table in tables]
        for frame in (*erased_frames, *(frame.filter(mask) for frame, mask in masked_frames)):
            self._personal_values.update(extract_identifiers(frame, member_column))
        if self._personal_values:
            retained_frames = chain(
                (frame.filter(~mask) for frame, mask in masked_frames),
                _iter_other_records(connection, self._scope.record_numbers),
            )
            self._retained_texts = find_containing_identifiers(
                retained_frames, member_column, self._personal_values
            )

    def _collect_identifiers(self, erased: pl.DataFrame) -> None:
        """Add the erased records' ids, and their own spellings of the requested values."""
        records = to_records(erased, self._roles)
        # An id is retained if a later version of its record belongs to another member.
        is_erased = ~np.isin(records.keys, self._scope.retained_keys)
        self._record_ids.update(filter(None, compress(records.get_ids(), is_erased)))
        for name, column in match_columns(self._scope.values_by_column, erased.columns).items():
            hashes = self._hash_values(self._scope.values_by_column[column])
            cells = erased[name].filter(np.isin(self._hash_column(erased[name]), hashes))
            self._values.update(to_text_column(cells))

    def _build_text_redactor(self, min_length: int) -> TextRedactor:
        scope, values, record_ids = self._scope, self._values, self._record_ids
        if scope.column in self._roles.id_columns:
            record_ids = record_ids | values
        # People write a claim's id without its line number or its source.
        claim_ids = {text.partition(ID_SEPARATOR)[0] for text in record_ids}
        short_ids = claim_ids | {text.rpartition(":")[2] for text in claim_ids}
        record_ids = record_ids | {
            text for text in short_ids - record_ids if not scope.is_retained(text)
        }

        return TextRedactor(
            values | self._personal_values,
            record_ids,
            [*scope.values_by_column, *(MEMBER_WORDS if self._member_keys else ())],
            self._roles.id_columns,
            scope.is_retained,
            self._retained_texts,
            min_length,
        )

    def _redact_batch(self, links: VersionLinks, contents: BatchContents) -> BatchContents:
        references = self._find_references(contents.record_frames["records"])
        hashes = dict(contents.hashes)
        hashes[hash_index.REPLACES] = (links.previous[contents.numbers] + 1).astype(np.uint64)
        for name, mask in references.items():
            if (field := hash_index.get_entity_field(name)) in hashes:
                hashes[field] = np.where(mask, 0, hashes[field])
        record_frames = {
            part: self._redact_free_text(_clear_cells(frame, references))
            for part, frame in contents.record_frames.items()
        }
        result_frames: dict[int, batches.BatchFrames] = {
            generation: frames
            | {"results": removal.redact_result_reasons(frames["results"], self._redact_reasons)}
            for generation, frames in contents.result_frames.items()
        }
        return BatchContents(contents.numbers, record_frames, result_frames, hashes)

    def _find_references(self, frame: pl.DataFrame) -> dict[str, np.ndarray]:
        """Return the mask of the cells that name an erased member, for each column with any."""
        masks = {
            name: np.isin(self._hash_column(frame[name]), hashes)
            for name in frame.columns
            if name not in self._scope.values_by_column
            and len(hashes := self._get_erased_hashes(name))
        }
        return {name: mask for name, mask in masks.items() if mask.any()}

    def _compute_erased_hashes(self, column: str) -> np.ndarray:
        """Return the hashes of the erased values of a key or reference column; none otherwise."""
        if column in self._scope.values_by_column:
            return self._hash_values(self._scope.values_by_column[column])
        values = []
        if column not in self._roles.id_columns and _is_member_key(column):
            for key in self._member_keys:
                is_shared = self._shares_identifiers(column, key)
                key_values = self._scope.values_by_column[key]
                values += [text for text in key_values if is_shared or not is_ambiguous(text)]
        return self._hash_values(values)

    def _shares_identifiers(self, column: str, key: str) -> bool:
        if column not in self._sample or key not in self._sample:
            return False
        references, keys = (
            self._hash_column(self._sample[column]),
            self._hash_column(self._sample[key]),
        )
        is_equal = (references == keys)[references != 0]
        return bool(is_equal.sum() > _MIN_EQUAL_FRACTION * len(is_equal))

    def _redact_free_text(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Redact the text columns that are not scored, such as a remark or an adjusted claim."""
        names_by_redactor = defaultdict(list)
        for name, dtype in frame.schema.items():
            if dtype == pl.String and name not in self._roles.column_indices:
                is_note = categorize_name(name) is ColumnNameCategory.NOTE
                names_by_redactor[self._text_redactor if is_note else self._cell_redactor].append(
                    name
                )
        for redactor, names in names_by_redactor.items():
            if replacements := redactor.find_replacements(pl.concat(map(frame.get_column, names))):
                frame = frame.with_columns(frame[name].replace(replacements) for name in names)
        return frame

    def _redact_reason(self, reason: Reason) -> Reason:
        if rule := reason.values.get("rule"):
            values = reason.values | {"rule": self._rule_redactor.redact_name(rule)}
            reason = replace(reason, values=values)
        return reason.redact_identifiers(self._is_erased_quotation)

    def _match_quotation(self, column: str | None, text: str) -> bool:
        if column is None:
            # The related record may have expired, so that only the requested value still names it.
            is_requested = self._scope.column in self._roles.id_columns and (
                self._is_erased_quotation(self._scope.column, text.partition(ID_SEPARATOR)[0])
            )
            return is_requested or text in self._record_ids
        hashes = self._get_erased_hashes(column)
        return len(hashes) > 0 and self._hash_values([text])[0] in hashes

    def _redact_file_name(self, name: str) -> str:
        return self._text_redactor.redact_text(name, _MIN_FILE_NAME_DIGITS)


def _read_first_batches(connection: Connection) -> list[pl.DataFrame]:
    frames, row_count, stop = [], 0, batches.get_next_record_number(connection)
    for numbers, parts in batches.iter_numbered_batches(connection, 0, stop, ("records",)):
        frames.append(parts["records"])
        if (row_count := row_count + len(numbers)) >= _SAMPLE_ROWS:
            break
    return frames


def _iter_other_records(connection: Connection, excluded: np.ndarray) -> Iterator[pl.DataFrame]:
    stop = batches.get_next_record_number(connection)
    for numbers, parts in batches.iter_numbered_batches(connection, 0, stop, ("records",)):
        yield parts["records"].filter(~np.isin(numbers, excluded))


def _is_member_key(column: str) -> bool:
    is_member = _MEMBER_NAME_PATTERN.search(normalize_name(column))
    return bool(is_member) and categorize_name(column) in _KEY_CATEGORIES


def _clear_cells(frame: pl.DataFrame, masks: dict[str, np.ndarray]) -> pl.DataFrame:
    """Set the cells in `masks` to null, and overwrite the text that any null cell hides."""
    if names := [name for name in masks if name in frame]:
        frame = frame.with_columns(frame[name].set(pl.Series(masks[name]), None) for name in names)
    # Arrow marks a null in a bitmap, and may keep the cell's former bytes.
    # Columns are selected by index, because `pl.col` interprets the name `*` as a wildcard.
    validity_masks = {
        index: cells.is_not_null()
        for index, cells in enumerate(frame)
        if cells.dtype == pl.String and cells.null_count()
    }
    # These must be two queries, or the optimizer skips the filling.
    frame = frame.with_columns(pl.nth(index).fill_null("") for index in validity_masks)
    return frame.with_columns(
        pl.when(is_valid).then(pl.nth(index)) for index, is_valid in validity_masks.items()
    )
