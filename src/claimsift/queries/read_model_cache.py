"""Loading a `ReadModel` from the store, and applying later changes to it."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.explanations.reason import VERDICTS_FAMILY
from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.letter_case import CaseRule
from claimsift.queries.entity_ranking import ValueCounts, count_values, get_reason_topic
from claimsift.queries.finding_index import update_finding_index
from claimsift.queries.read_model import ReadModel, build_search_text
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.scoring.signal_vector import SignalVector
from claimsift.signals.registry import load_families
from claimsift.store import audit_log, batches, cases, events, hash_index, schema, stored_settings
from claimsift.store.results import decode_reasons
from claimsift.workspace.reader import EmptyWorkspaceError, WorkspaceReader

_MICROSECONDS_PER_DAY = 86_400_000_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class ReadModelCache:
    """Updates a `ReadModel` incrementally from the store. Thread-safe."""

    def __init__(self, reader: WorkspaceReader) -> None:
        self._reader = reader
        self._lock = threading.Lock()
        self._snapshot = ReadModel({})
        # Over-allocated arrays behind the snapshot's, by column. The key None is `is_current`.
        self._buffers: dict[str | None, np.ndarray] = {}

    def get_snapshot(self) -> ReadModel:
        """Return an up-to-date read model. Raises `EmptyWorkspaceError` before the first fit."""
        with self._lock, self._reader.database.begin_read() as connection:
            settings = stored_settings.read_settings(connection)
            if "roles" not in settings:
                raise EmptyWorkspaceError(self._reader.directory)
            if settings.get("last_removal") != self._snapshot.settings.get("last_removal"):
                self._snapshot, self._buffers = ReadModel({}), {}
            self._snapshot = self._apply_changes(connection, settings)
            return self._snapshot

    def _apply_changes(self, connection: Connection, settings: dict[str, Any]) -> ReadModel:
        previous = self._snapshot
        start, last_event = len(previous.is_current), events.get_last_event_number(connection)
        end = max(batches.get_next_record_number(connection), start)
        if (start, previous.last_event, previous.settings) == (end, last_event, settings):
            return previous
        updated = replace(previous, settings=settings, last_event=last_event)
        replaced_numbers = hash_index.read_replaced_numbers(connection, start, end)
        if end > start or not previous.settings:
            updated = self._append_records(connection, updated, end, replaced_numbers)
        updated_cases = _update_cases(connection, updated.schema, previous, replaced_numbers)
        known = previous.settings or settings
        if known.get("case_revision") != settings.get("case_revision"):
            updated_cases = _apply_adjustments(connection, updated.schema, updated_cases)
        elif known.get("rescore_revision") != settings.get("rescore_revision"):
            numbers = cases.list_case_numbers(connection, schema.cases.c.basis.is_not(None))
            updated_cases = _add_missing_cases(connection, updated.schema, updated_cases, numbers)
        findings = update_finding_index(connection, previous.findings, settings)
        return replace(updated, findings=findings, cases=updated_cases)

    def _append_records(
        self, connection: Connection, previous: ReadModel, end: int, replaced_numbers: np.ndarray
    ) -> ReadModel:
        start, names, roles = len(previous.is_current), _select_columns(previous), previous.roles
        is_current = self._reserve_array(None, bool, end)
        columns = {
            name: self._reserve_array(name, _get_dtype(previous, name), end) for name in names
        }
        new_batches = batches.iter_merged_batches(
            connection, start, end, ("records",), names or [*roles.column_indices][:1]
        )
        for record_numbers, frames in new_batches:
            is_current[record_numbers] = True
            for name, values in columns.items():
                values[record_numbers] = _encode_column(frames["records"][name])
        is_current[replaced_numbers] = False
        entity_counts = {}
        for name in previous.schema.entities:
            hashes = columns[name] = self._reader.get_column_hashes(connection, name)
            entity_counts[name] = _update_counts(
                previous.entity_counts.get(name), hashes[start:], hashes[replaced_numbers]
            )
        return replace(
            previous, is_current=is_current, columns=columns, entity_counts=entity_counts
        )

    def _reserve_array(self, name: str | None, dtype: type, size: int) -> np.ndarray:
        """Return a view of the first `size` elements of a buffer, which grows if necessary."""
        buffer = self._buffers.get(name, np.zeros(0, dtype))
        if size > len(buffer):
            self._buffers[name] = np.zeros(size + size // 4, dtype)
            self._buffers[name][: len(buffer)] = buffer
        return self._buffers.get(name, buffer)[:size]


def _select_columns(read_model: ReadModel) -> list[str]:
    """Return the columns to load, except the entities, whose hashes the reader caches."""
    claim_schema = read_model.schema
    names = [claim_schema.start_date, claim_schema.paid_amount, claim_schema.procedure]
    for group in read_model.settings["peer_groups"]:
        names += [group["column"], group["per"], *group["by"]]
    return [name for name in dict.fromkeys(names) if name and name not in claim_schema.entities]


def _get_dtype(read_model: ReadModel, column: str) -> type:
    if column in read_model.roles.hashed_columns:
        return np.uint32
    # Float32 days round the last minute or two of a day into the next day.
    return np.float64 if column == read_model.schema.start_date else np.float32


def _encode_column(values: pl.Series) -> np.ndarray:
    if values.dtype == pl.Datetime:
        return values.dt.epoch("us").to_numpy() / _MICROSECONDS_PER_DAY
    if values.dtype.is_float():
        return values.to_numpy().clip(-_FLOAT32_MAX, _FLOAT32_MAX)
    return hash_column(values, CaseRule.INSENSITIVE).astype(np.uint32)


def _update_counts(
    previous: ValueCounts | None, added_hashes: np.ndarray, removed_hashes: np.ndarray
) -> ValueCounts:
    hashes, counts = count_values(added_hashes, np.zeros(0, int))
    if previous is not None and len(previous.hashes):
        indices = np.searchsorted(previous.hashes, hashes)
        is_new = previous.hashes.take(indices, mode="clip") != hashes
        existing_counts = previous.counts.copy()
        existing_counts[indices[~is_new]] += counts[~is_new]
        counts = np.insert(existing_counts, indices[is_new], counts[is_new])
        hashes = np.insert(previous.hashes, indices[is_new], hashes[is_new])
    np.subtract.at(counts, np.searchsorted(hashes, removed_hashes[removed_hashes != 0]), 1)
    return ValueCounts(hashes, counts)


def _update_cases(
    connection: Connection,
    claim_schema: ClaimSchema,
    previous: ReadModel,
    replaced_numbers: np.ndarray,
) -> pl.DataFrame:
    """Add new cases to `previous.cases`, reload changed ones and remove replaced ones."""
    start = len(previous.is_current)
    verdict_events = audit_log.get_verdict_events_after(connection, previous.last_event)
    changed_numbers = [number for number in verdict_events["record_number"] if number < start]
    stored_cases = pl.concat(
        [
            cases.find_cases_by_record(connection, changed_numbers),
            cases.find_cases(connection, schema.cases.c.record_number >= start, order=()),
        ]
    )
    if previous.settings and not (len(stored_cases) or changed_numbers or len(replaced_numbers)):
        return previous.cases
    updated_cases = _build_case_frame(connection, claim_schema, stored_cases).join(
        verdict_events, "record_number", "left"
    )
    if previous.settings:
        stale_numbers = pl.Series([*changed_numbers, *replaced_numbers.tolist()], dtype=pl.Int64)
        is_stale = pl.col("record_number").is_in(stale_numbers.implode())
        updated_cases = pl.concat([previous.cases.filter(~is_stale), updated_cases])
    return updated_cases.sort("record_number").rechunk()


def _apply_adjustments(
    connection: Connection, claim_schema: ClaimSchema, cached_cases: pl.DataFrame
) -> pl.DataFrame:
    """Open, close and revalue `cached_cases` as voids and replacements have the stored ones."""
    amounts = cases.get_case_summaries(connection).select("record_number", "amount")
    numbers = amounts["record_number"].to_numpy()
    all_cases = _add_missing_cases(connection, claim_schema, cached_cases, numbers)
    all_cases = all_cases.drop("amount").join(amounts, "record_number", maintain_order="left")
    return all_cases.select(cached_cases.columns).rechunk()


def _add_missing_cases(
    connection: Connection,
    claim_schema: ClaimSchema,
    cached_cases: pl.DataFrame,
    numbers: np.ndarray,
) -> pl.DataFrame:
    """Return `cached_cases` with the stored cases of the records `numbers` that it lacks."""
    missing = numbers[~np.isin(numbers, cached_cases["record_number"].to_numpy())].tolist()
    stored_cases = cases.find_cases_by_record(connection, missing)
    new_cases = _build_case_frame(connection, claim_schema, stored_cases)
    all_cases = pl.concat([cached_cases, new_cases], how="diagonal_relaxed")
    return all_cases.sort("record_number").rechunk()


def _hash_claims(
    connection: Connection, claim_schema: ClaimSchema, numbers: pl.Series
) -> pl.Series:
    """Hash the claim id and member of each record. A record without a claim id gets null."""
    if claim_schema.claim is None or numbers.is_empty():
        return pl.Series(dtype=pl.UInt64).clear(len(numbers))
    names = list(filter(None, (claim_schema.claim, claim_schema.member)))
    records = batches.fetch_records(connection, numbers.to_numpy(), ("records",), names)["records"]
    get_rule = claim_schema.roles.get_case_rule
    hashes = pl.DataFrame({name: hash_column(records[name], get_rule(name)) for name in names})
    return hashes.hash_rows().set(hashes[claim_schema.claim] == 0, None)


def _build_case_frame(
    connection: Connection, claim_schema: ClaimSchema, stored_cases: pl.DataFrame
) -> pl.DataFrame:
    families = load_families()
    family_scores = np.zeros((0, len(families)), np.float32)
    if len(stored_cases):
        record_numbers = stored_cases["record_number"].to_numpy()
        frames = batches.fetch_records(connection, record_numbers, ("signals",))
        signals = SignalVector.from_frame(frames["signals"])
        family_scores = signals.select_families(tuple(families)).family_scores
    case_reasons = list(map(decode_reasons, stored_cases["reasons"]))
    signal_reasons = [
        [r for r in reasons if r.family != VERDICTS_FAMILY] for reasons in case_reasons
    ]
    learned_reasons = [
        [r for r in reasons if r.family == VERDICTS_FAMILY] for reasons in case_reasons
    ]
    signal_texts = pl.Series(map(build_search_text, signal_reasons), dtype=pl.String)
    # Polars splits strings far faster than it converts Python lists.
    family_names = [
        "\0".join(sorted(families.keys() & {reason.family for reason in reasons})) or None
        for reasons in signal_reasons
    ]
    topics = [
        hash(get_reason_topic(reasons[0])) if (reasons := signal + learned) else None
        for signal, learned in zip(signal_reasons, learned_reasons, strict=True)
    ]
    return stored_cases.select(
        *("record_number", "score", "flagged", "amount", "verdict"),
        search_text=stored_cases["id"].str.to_lowercase() + "\n" + signal_texts,
        learned_text=pl.Series(map(build_search_text, learned_reasons), dtype=pl.String),
        topic_hash=pl.Series(topics, dtype=pl.Int64),
        claim_hash=_hash_claims(connection, claim_schema, stored_cases["record_number"]),
        family_scores=pl.Series(family_scores),
        families=pl.Series(family_names, dtype=pl.String).str.split("\0").fill_null([]),
    )
