"""The one path by which records enter a workspace: from a file, a request or a backfill."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from importlib.metadata import version
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.detector.detector import Detector
from claimsift.detector.initial_fit import get_fit_row_limit
from claimsift.errors import InputError
from claimsift.records.records import Records
from claimsift.runtime.parallel import prefetch_iterator
from claimsift.schema.roles import Roles
from claimsift.scoring.signal_vector import SignalVector
from claimsift.store import batches, stored_settings, submitted_files
from claimsift.store import submissions as stored_submissions
from claimsift.store.results import RecordResults
from claimsift.store.submissions import StoredSubmission
from claimsift.workspace.checkpoints import MIN_AMOUNT_EVENT
from claimsift.workspace.deduplication import Fingerprint, hash_idempotency_key
from claimsift.workspace.external_sort import InMemoryRecords, RecordSource, RepeatedTotalRecords
from claimsift.workspace.id_conflicts import check_rounded_ids
from claimsift.workspace.identity import IdentityOptions, IdentityPlan, IdentityResolver
from claimsift.workspace.line_prefetch import LinePrefetch, start_line_prefetch
from claimsift.workspace.profiling import can_retain_lines, has_profile_fields
from claimsift.workspace.record_writer import write_records
from claimsift.workspace.reopenings import log_reopenings
from claimsift.workspace.writer_state import WriterState

_ID_SAMPLE_ROWS = 5000

_ScoredChunk = tuple[Records, RecordResults, SignalVector]


class Submission(NamedTuple):
    """A file or a request: the next `row_count` rows of the records being ingested.

    A file is recognized by its records, whatever its name or format, and a request by its
    sender's `idempotency_key`. With `accept_corrections`, its rows replace even unrelated records
    that have their ids. With `is_partition`, the rows are only a part of a file, and its further
    lines have their id suffixes already. With `prefetch_profiles`, no other records follow before
    the profiles are updated, so they may be computed while these are scored.
    """

    row_count: int
    idempotency_key: str | None = None
    file_name: str | None = None
    accept_corrections: bool = False
    is_partition: bool = False
    prefetch_profiles: bool = False


class IngestResult(NamedTuple):
    """The record number and result of each row, in the order given."""

    record_numbers: np.ndarray
    results: RecordResults
    new_count: int
    correction_count: int
    # The line number appended to each row's id, or 0. It is None if no row has one.
    id_suffixes: np.ndarray | None
    line_prefetch: LinePrefetch | None = None


def ingest_records(
    connection: Connection,
    state: WriterState,
    source: RecordSource,
    actor: str,
    submissions: Sequence[Submission] = (),
    precomputed: tuple[RecordResults, SignalVector] | None = None,
    on_progress: Callable[[int], object] = lambda count: None,
) -> IngestResult:
    """Score and store the new rows of `source`. Retries and repeats get their stored results.

    Parameters
    ----------
    source
        The rows. Those of a file or of the first fit are taken in time order, others as given.
    submissions
        Where the rows came from, so that a retry is recognized even without record ids.
    precomputed
        Results to store instead of scoring, one for each row of `source`.
    on_progress
        Called after each chunk with the number of records in it.
    """
    if not (row_count := len(source.keys)):
        raise InputError("There are no records to score.")
    first_number, is_fit = state.record_count, state.roles is None
    is_file = any(submission.file_name for submission in submissions)
    numbers = np.full(row_count, -1)
    keyed_submissions = _index_submissions(submissions, source, numbers, actor)
    retried_keys = _fill_retried_numbers(connection, keyed_submissions)

    # A retried request gets its first response again, even after a refit.
    first_result_rows = np.flatnonzero(numbers >= 0) if retried_keys and not is_file else None

    order = source.get_time_order() if is_file or is_fit else np.arange(row_count)
    if is_fit and not source.roles.id_columns:
        explicit_columns = stored_settings.read_setting(connection, "explicit_columns") or ()
        check_rounded_ids(source.take(order[:_ID_SAMPLE_ROWS]), explicit_columns)
    options = IdentityOptions(
        bool(submissions) and all(submission.accept_corrections for submission in submissions),
        is_file,
        len(submissions) > 1,
        any(submission.is_partition for submission in submissions),
    )
    resolver = IdentityResolver(connection, state, source, options)
    plan = resolver.assign_numbers(order, numbers)
    has_other_ids = bool(retried_keys) or plan.source is not source
    original_source, source, new_rows = source, plan.source, plan.new_rows

    results, prefetch = [], None
    if len(new_rows):
        detector = _prepare_detector(connection, state, source.roles, actor)
        with (
            log_reopenings(connection, state, plan.replaced_numbers, actor),
            closing(_score_chunks(detector, source, new_rows, is_fit, precomputed)) as chunks,
        ):
            # A first fit chooses the schema as it scores the first chunk.
            all_chunks = chain([next(chunks)], chunks)
            if any(submission.prefetch_profiles for submission in submissions):
                prefetch = _prefetch_lines(connection, state, original_source, plan, is_fit)
            results = _store_chunks(connection, state, all_chunks, plan, actor, on_progress)
        lines = prefetch.lines.result() if prefetch else None
        if lines and lines.links:
            state.life_cycle.set_links(
                connection, lines.current.numbers, lines.links, state.record_count
            )
        state.life_cycle.update_cases(connection, detector.schema_, state.record_count)
        if is_fit or is_file:
            # The next file is parsed with the date and decimal formats detected in this one.
            stored_settings.write_settings(connection, roles=source.roles.to_state())
            state.roles = source.roles
        if is_fit:
            write_detector_settings(connection, detector)
            state.update_all_hits(connection, lines and lines.in_force)
        elif not any(submission.is_partition for submission in submissions):
            state.load_hit_tracker(connection).update_new_lines(connection, state.record_count)
    if is_file:
        for submission in keyed_submissions.values():
            submitted_files.save_file(connection, submission, first_number, actor)
    elif keyed_submissions:
        stored_submissions.delete_submissions(connection, retried_keys)
        stored_submissions.add_submissions(connection, keyed_submissions, actor)
    is_unrecorded = len(keyed_submissions) < len(submissions) and not options.has_id_suffixes
    if is_unrecorded and len(new_rows) < row_count:
        stored_submissions.add_repeats(connection, numbers[numbers < first_number], actor)

    correction_count = int(np.count_nonzero(plan.replaced_numbers >= 0))
    row_results = _collect_results(connection, numbers, first_number, results)
    if first_result_rows is not None and len(first_result_rows):
        _restore_first_results(connection, numbers, first_result_rows, row_results)
    id_suffixes = resolver.read_id_suffixes(numbers) if has_other_ids else None
    new_count = len(new_rows) - correction_count
    return IngestResult(numbers, row_results, new_count, correction_count, id_suffixes, prefetch)


def write_detector_settings(connection: Connection, detector: Detector) -> None:
    """Store what readers need to know about the fit without loading the detector."""
    stored_settings.write_settings(
        connection,
        budget=detector.budget,
        claim_schema=detector.schema_.to_state(),
        peer_groups=detector.pipeline.scorer.get_peer_groups(),
    )


def _index_submissions(
    submissions: Sequence[Submission], source: RecordSource, numbers: np.ndarray, actor: str
) -> dict[str, StoredSubmission]:
    """Return the recognizable submissions by key. Their record numbers are views of `numbers`."""
    keyed, start = {}, 0
    for row_count, idempotency_key, file_name, *_ in submissions:
        rows = slice(start, start := start + row_count)
        if idempotency_key is None and file_name is None:
            continue
        key = Fingerprint().update(source.keys[rows], source.digests[rows]).get_hexdigest()
        submission = StoredSubmission(key, numbers[rows], file_name)
        if idempotency_key is not None:
            key = hash_idempotency_key(actor, idempotency_key)
        if key in keyed:
            raise InputError("Requests with the same idempotency key must come one by one.")
        keyed[key] = submission
    return keyed


def _fill_retried_numbers(connection: Connection, keyed: dict[str, StoredSubmission]) -> list[str]:
    """Copy the record numbers of the submissions that are stored already, and return their keys."""
    stored = stored_submissions.find_submissions(connection, list(keyed))
    for key, earlier in stored.items():
        if earlier.fingerprint != keyed[key].fingerprint:
            raise InputError("This idempotency key has been used for other records.")
        keyed[key].record_numbers[:] = batches.mask_deleted(connection, earlier.record_numbers)
    return list(stored)


def _prepare_detector(
    connection: Connection, state: WriterState, roles: Roles, actor: str
) -> Detector:
    """Return the detector and mark the state as mutated. Log any change of claimsift version."""
    if state.roles is None:
        detector, event_kind = Detector(roles=roles), "fit"
        detector.budget = state.budget or detector.budget
        detector.min_amount = stored_settings.read_setting(connection, "min_amount")
    else:
        detector, event_kind = state.load_detector(connection), "upgrade"
    state.change_count += 1
    state.roles = state.roles or roles
    state.detector, state.budget = detector, detector.budget
    if state.software_version != _get_software_version():
        state.software_version = _get_software_version()
        state.log_event(connection, event_kind, state.software_version, actor)
        stored_settings.write_settings(connection, software=state.software_version)
    if event_kind == "fit" and detector.min_amount:
        state.log_event(connection, MIN_AMOUNT_EVENT, detector.min_amount, actor)
    return detector


def _score_chunks(
    detector: Detector,
    source: RecordSource,
    rows: np.ndarray,
    is_fit: bool,
    precomputed: tuple[RecordResults, SignalVector] | None,
) -> Generator[_ScoredChunk]:
    """Yield scored chunks of `rows`, prefetching the next. The first includes all the fit rows."""
    if precomputed:
        yield source.take(rows), precomputed[0].take(rows), precomputed[1].take(rows)
        return
    first_size = max(source.chunk_rows, get_fit_row_limit(source.roles) if is_fit else 0)
    boundaries = [0, *range(first_size, len(rows), source.chunk_rows), len(rows)]
    prefetch = len(boundaries) > 2
    unscored: deque[Records] = deque()

    def fetch_chunk(bounds: tuple[int, int]) -> Records:
        unscored.append(records := source.take(rows[slice(*bounds)]))
        return records

    with (
        prefetch_iterator(map(fetch_chunk, pairwise(boundaries)), int(prefetch)) as chunks,
        closing(detector.process_batches(chunks, prefetch)) as results,
    ):
        for result in results:
            yield unscored.popleft(), RecordResults.from_scoring_result(result), result.signals


def _prefetch_lines(
    connection: Connection,
    state: WriterState,
    source: RecordSource,
    plan: IdentityPlan,
    is_fit: bool,
) -> LinePrefetch | None:
    """Start the prefetch, unless the lines are too many for it or have no profiles."""
    schema, is_small = state.read_schema(connection), can_retain_lines(state.record_count)
    if not (is_small and isinstance(source, InMemoryRecords) and has_profile_fields(schema)):
        return None
    # The prefetch reads `source`, which still has the totals that the plan counts as 0.
    if isinstance(plan.source, RepeatedTotalRecords):
        return None
    # Only after a first fit do the checks run on all the lines.
    check_columns = state.load_hit_tracker(connection).columns if is_fit else []
    return start_line_prefetch(connection, schema, source, plan, state.record_count, check_columns)


def _store_chunks(
    connection: Connection,
    state: WriterState,
    chunks: Iterable[_ScoredChunk],
    plan: IdentityPlan,
    actor: str,
    on_progress: Callable[[int], object],
) -> list[RecordResults]:
    """Write each chunk while the next is scored, and return the chunks' results."""
    chunk_results, stop = [], 0
    previous_write: Future[None] | None = None
    with ThreadPoolExecutor(1) as executor:
        for records, results, signals in chunks:
            rows = slice(stop, stop := stop + len(records))
            version_hashes = plan.version_hashes[rows]
            schema = state.load_detector(connection).schema_
            state.life_cycle.observe_records(
                records, schema, results.flagged, plan.replaced_numbers[rows] >= 0
            )
            state.observe_lines(records, plan.replaced_numbers[rows])
            write = partial(
                write_records,
                connection,
                state.allocate_numbers(records.keys, version_hashes),
                records,
                results,
                signals,
                version_hashes,
                plan.replaced_numbers[rows],
                actor,
                state.last_event,
                schema,
                plan.is_reassigned[rows],
            )
            # After a failure that ends the transaction, no further statement may be sent.
            if previous_write:
                previous_write.result()
            if stop < len(plan.new_rows):
                previous_write = executor.submit(write)
            else:
                write()
            chunk_results.append(results)
            on_progress(len(records))
    return chunk_results


def _collect_results(
    connection: Connection, numbers: np.ndarray, first_number: int, new_results: list[RecordResults]
) -> RecordResults:
    """Return the result of each of `numbers`. `new` has those from `first_number` on."""
    indices, chunks = numbers - first_number, list(new_results)
    if len(stored_rows := np.flatnonzero(indices < 0)):
        indices[stored_rows] = sum(len(chunk.scores) for chunk in new_results) + np.arange(
            len(stored_rows)
        )
        stored = batches.fetch_records(connection, numbers[stored_rows], ("results",))
        chunks.append(RecordResults.from_frame(stored["results"]))
    return RecordResults.concat(chunks).take(indices)


def _restore_first_results(
    connection: Connection, numbers: np.ndarray, rows: np.ndarray, results: RecordResults
) -> None:
    stored = batches.fetch_records(
        connection, numbers[rows], ("results",), generation=batches.FIRST_GENERATION
    )
    for values, first_values in zip(
        results, RecordResults.from_frame(stored["results"]), strict=True
    ):
        values[rows] = first_values


@cache
def _get_software_version() -> str:
    return version("claimsift")
