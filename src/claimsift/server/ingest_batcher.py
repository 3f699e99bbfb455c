"""Parsing, ingesting and responding to a batch of `POST /v1/records` requests.

Everything here runs on the writer thread.
"""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic_core import to_json

from claimsift.errors import InputError
from claimsift.explanations.code_descriptions import NO_DESCRIPTIONS, CodeDescriptions
from claimsift.io.column_options import apply_column_options
from claimsift.io.input_file import InputFile, ReadOptions
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.records.records import Records
from claimsift.records.repeated_totals import RepeatMarker
from claimsift.records.table_parsing import MAX_DICT_ROWS, to_records
from claimsift.schema.column_names import format_names, match_columns, quote_text
from claimsift.schema.format_resolution import AmbiguousCellError
from claimsift.schema.role_inference import MAX_COLUMNS, infer_roles
from claimsift.schema.roles import Roles
from claimsift.schema.slot_names import reject_wide_record
from claimsift.server import limits
from claimsift.server.api.arrow_body import read_arrow
from claimsift.server.api.claims_body import (
    READERS_BY_MEDIA_TYPE,
    list_line_notes,
    read_claims_body,
)
from claimsift.server.api.json_body import read_json
from claimsift.server.errors import HttpError, is_outage, make_field_error, make_limit_error
from claimsift.server.metrics import Metrics
from claimsift.server.request_check import RequestCheck
from claimsift.store.results import RecordResults
from claimsift.workspace.code_descriptions import load_writer_descriptions
from claimsift.workspace.deduplication import fill_generated_ids
from claimsift.workspace.ingestion import Submission
from claimsift.workspace.maintenance import MaintenanceScheduler
from claimsift.workspace.reason_text import render_encoded_reasons, render_result_reasons
from claimsift.workspace.record_ids import qualify_ids, set_id_suffixes
from claimsift.workspace.role_file import resolve_roles, write_roles
from claimsift.workspace.rule_hits.results import NO_HITS, RecordHits
from claimsift.workspace.writer import WorkspaceWriter

# The id is inferred only once, and fewer records cannot distinguish an id column from a code.
MIN_FIT_RECORDS = 100
ARROW_MEDIA_TYPE = "application/vnd.apache.arrow.stream"


_Table = list[dict[str, Any]] | pl.DataFrame


class IngestRequest(NamedTuple):
    body: bytes
    actor: str
    idempotency_key: str | None = None
    media_type: str = "application/json"
    accepts_arrow: bool = False
    source_name: str | None = None
    accept_corrections: bool = False
    read_options: ReadOptions | None = None


class _ParsedRequest(NamedTuple):
    request_index: int
    request: IngestRequest
    table: _Table


class _Reply(NamedTuple):
    """The id, record number and result of each record, and the hits of at least these records."""

    ids: list[str]
    numbers: np.ndarray
    results: RecordResults
    hits: RecordHits
    descriptions: CodeDescriptions = NO_DESCRIPTIONS

    def take(self, rows: slice) -> _Reply:
        return self._replace(
            ids=self.ids[rows], numbers=self.numbers[rows], results=self.results.take(rows)
        )


_EMPTY_RESULTS = RecordResults(np.zeros(0), np.zeros(0, bool), np.zeros(0, object))
_EMPTY_REPLY = _Reply([], np.zeros(0, np.int64), _EMPTY_RESULTS, NO_HITS)


class IngestBatcher:
    def __init__(
        self, workspace: WorkspaceWriter, maintenance: MaintenanceScheduler, metrics: Metrics
    ) -> None:
        self._workspace, self._maintenance, self._metrics = workspace, maintenance, metrics
        self._request_check = RequestCheck(workspace)
        # The field names received so far that match no column of the workspace.
        self._extra_fields: set[str] = set()
        # An unparsable cell is reported as a 422 instead.
        warnings.filterwarnings("ignore", "Column .* cannot be read as its role")

    def process_requests(self, requests: Sequence[IngestRequest]) -> list[bytes | Exception]:
        """Ingest `requests` in one commit, and return each one's response body or exception.

        If one fails during ingestion, each is retried in a separate commit. An outage is raised,
        because it affects all of them.
        """
        roles = self._workspace.roles
        # A claim file is matched with the store, which must have the requests before it.
        has_claims = any(request.media_type in READERS_BY_MEDIA_TYPE for request in requests)
        if (roles is None or has_claims) and len(requests) > 1:
            return self._process_separately(requests)
        responses: dict[int, bytes | Exception] = {}
        parsed_requests = []
        for index, request in enumerate(requests):
            try:
                if len(table := self._parse_body(request, roles)):
                    parsed_requests.append(_ParsedRequest(index, request, table))
                else:
                    responses[index] = (
                        _encode_arrow(_EMPTY_REPLY, {}) if request.accepts_arrow else b"[]"
                    )
            except Exception as error:
                responses[index] = error
        groups = _group_requests(parsed_requests)
        try:
            with self._workspace.begin_transaction():
                group_results = list(map(self._ingest_group, groups))
        except Exception as error:
            if is_outage(error):
                raise
            return self._process_separately(requests) if len(requests) > 1 else [error]
        if roles is None and (fitted_roles := self._workspace.roles):
            write_roles(self._workspace.directory, fitted_roles)
        self._metrics.commits.inc(bool(groups))
        for group, reply in zip(groups, group_results, strict=True):
            self._maintenance.record_change(len(reply.ids))
            self._metrics.records.inc(len(reply.ids))
            self._metrics.flagged.inc(
                reply.hits.count_flagged(reply.results.flagged, reply.numbers)
            )
            responses.update(_encode_responses(group, reply, has_claims))
        return [responses[index] for index in range(len(requests))]

    def _process_separately(self, requests: Sequence[IngestRequest]) -> list[bytes | Exception]:
        """Commit each request alone. An outage is returned, so earlier responses are not lost."""
        responses: list[bytes | Exception] = []
        for request in requests:
            try:
                responses += self.process_requests([request])
            except Exception as error:
                responses.append(error)
        return responses

    def _parse_body(self, request: IngestRequest, roles: Roles | None) -> _Table:
        body = request.body
        table: _Table
        may_be_nested = False
        if request.media_type in READERS_BY_MEDIA_TYPE:
            with self._workspace.reader.database.begin_read() as connection:
                stored_claims = self._workspace.get_stored_claims(connection, request.source_name)
                table = read_claims_body(body, request.media_type, stored_claims)
        elif request.media_type == ARROW_MEDIA_TYPE:
            table = read_arrow(body)
        else:
            table, may_be_nested = read_json(body)
        self._validate_fields(table, roles)
        if roles and may_be_nested and isinstance(table, list):
            _reject_nested_values(table, roles)
        if request.read_options and len(table):
            input_file = InputFile(Path(), request.read_options)
            table = apply_column_options(convert_to_frame(table), input_file)
        if roles and roles.claim_totals:
            # Marked before requests are grouped, so that the grouping changes no amount.
            return RepeatMarker().mark_table(table, roles)
        return table

    def _ingest_group(self, group: list[_ParsedRequest]) -> _Reply:
        """Ingest the requests together."""
        workspace = self._workspace
        table = group[0].table
        if isinstance(table, list):
            table = [row for item in group if isinstance(item.table, list) for row in item.table]
        try:
            records = (
                workspace.to_records(table) if workspace.roles else self._build_fit_records(table)
            )
        except AmbiguousCellError as error:
            problem = "can be read in two ways. Send dates as YYYY-MM-DD and numbers as numbers"
            raise make_field_error(error.row, error.column, problem) from None
        _reject_unparsable_cells(records)
        if len(records) > len(group):
            self._check_requests(group, records)
        request = group[0].request
        records = qualify_ids(records, request.source_name)
        submissions = [
            Submission(
                len(item.table), item.request.idempotency_key, None, request.accept_corrections
            )
            for item in group
        ]
        ingested = workspace.ingest_records(records, request.actor, submissions)
        if ingested.id_suffixes is not None:
            records = set_id_suffixes(records, ingested.id_suffixes)
        numbers = ingested.record_numbers
        ids = fill_generated_ids(records.get_ids(), numbers)
        reply = _Reply(ids, numbers, ingested.results, workspace.get_record_hits(numbers))
        # Most requests have no reason to render, and are spared the query.
        if ingested.results.flagged.any():
            return reply._replace(descriptions=load_writer_descriptions(workspace))
        return reply

    def _check_requests(self, group: list[_ParsedRequest], records: Records) -> None:
        """Compare each request of several records with the workspace's."""
        stop = 0
        for _, request, table in group:
            start, stop = stop, stop + len(table)
            if len(table) == 1:
                continue
            request_records = records.take(slice(start, stop))
            try:
                self._request_check.check_records(
                    request_records, request.read_options or ReadOptions()
                )
            except InputError:
                # The history may have changed since the first attempt was accepted.
                request_records = qualify_ids(request_records, request.source_name)
                if not self._workspace.is_retry(
                    request_records, request.actor, request.idempotency_key
                ):
                    raise

    def _build_fit_records(self, table: _Table) -> Records:
        """Convert a new workspace's first records, with the roles file's or inferred roles."""
        if len(table) < MIN_FIT_RECORDS:
            raise HttpError(
                409,
                "The workspace is new, and learns what is ordinary from its first records. Send "
                f"at least {MIN_FIT_RECORDS} past records in one request (thousands are better), "
                "or upload a file of them. Nothing was stored.",
            )
        frame = convert_to_frame(table)
        roles = resolve_roles(self._workspace.directory, None, None, {})
        return to_records(frame, roles if isinstance(roles, Roles) else infer_roles(frame))

    def _validate_fields(self, table: _Table, roles: Roles | None) -> None:
        names = set(table.columns) if isinstance(table, pl.DataFrame) else set().union(*table)
        if len(names) > MAX_COLUMNS + limits.MAX_EXTRA_FIELDS:
            raise make_limit_error("field names", MAX_COLUMNS + limits.MAX_EXTRA_FIELDS)
        if len(table) * max(len(names), len(roles.by_column) if roles else 0) > limits.MAX_CELLS:
            raise make_limit_error("cells", limits.MAX_CELLS)
        if roles is None:
            return
        extra_fields = names.difference(roles.by_column)
        if extra_fields:
            reject_wide_record(names, roles)
            extra_fields = {
                name for name in extra_fields if not match_columns(roles.by_column, [name])
            }
            if len(self._extra_fields | extra_fields) > limits.MAX_EXTRA_FIELDS:
                new_fields = sorted(extra_fields - self._extra_fields)
                raise HttpError(
                    422,
                    f"More than the limit of {limits.MAX_EXTRA_FIELDS} fields are not columns of "
                    f"this workspace, among them {format_names(new_fields)}.",
                )
        for index, row in enumerate(table if isinstance(table, list) else ()):
            if row.keys() <= extra_fields:
                message = f"Record {index} has none of the columns {format_names(roles.by_column)}."
                raise HttpError(422, message, record=index)
        self._extra_fields |= extra_fields


def _group_requests(parsed_requests: list[_ParsedRequest]) -> list[list[_ParsedRequest]]:
    """Group the requests that can be converted and scored in one call: equal actor and options.

    A shared group has at most `MAX_DICT_ROWS` rows. Those are parsed cell by cell, so the dates of
    one request cannot affect the format inferred for another's.
    """
    groups: list[list[_ParsedRequest]] = []
    remaining_capacity, group_key = 0, None
    for item in sorted(parsed_requests, key=lambda item: item.request.actor):
        row_count = len(item.table) if isinstance(item.table, list) else MAX_DICT_ROWS + 1
        key = item.request.actor, item.request.source_name, item.request.accept_corrections
        if row_count > remaining_capacity or key != group_key:
            groups.append([])
            remaining_capacity, group_key = MAX_DICT_ROWS, key
        groups[-1].append(item)
        remaining_capacity -= row_count
    return groups


def _reject_nested_values(rows: list[dict[str, Any]], roles: Roles) -> None:
    for index, row in enumerate(rows):
        nested_fields = [name for name, value in row.items() if isinstance(value, list | dict)]
        for name in match_columns(roles.column_indices, nested_fields) if nested_fields else ():
            raise make_field_error(index, name, "must be one value, not a list or an object")


def _reject_unparsable_cells(records: Records) -> None:
    roles = records.roles
    # Joined columns are skipped because their cells do not come from the request.
    first_bad_cells = [
        (cells["row"][0], name, cells["text"][0])
        for name, cells in records.unparsed_cells.items()
        if name not in roles.joined_columns
    ]
    if first_bad_cells:
        index, name, text = min(first_bad_cells)
        expected_type = "date" if name in roles.date_columns else "number"
        raise make_field_error(index, name, f"must be a {expected_type}, not {quote_text(text)}")


def _encode_responses(
    group: list[_ParsedRequest], reply: _Reply, has_claims: bool
) -> Iterator[tuple[int, bytes]]:
    """Yield the index and the response body of each request."""
    items = [] if all(item.request.accepts_arrow for item in group) else _build_items(reply)
    stop = 0
    for index, request, table in group:
        start, stop = stop, stop + len(table)
        notes = list_line_notes(table) if has_claims and isinstance(table, pl.DataFrame) else {}
        if request.accepts_arrow:
            yield index, _encode_arrow(reply.take(slice(start, stop)), notes)
        else:
            for row, note in notes.items():
                items[start + row]["note"] = note
            yield index, to_json(items[start:stop])


def _encode_arrow(reply: _Reply, notes: dict[int, str]) -> bytes:
    ids, numbers, results, hits, descriptions = reply
    frame = hits.apply_to_frame(render_result_reasons(results.to_frame(), descriptions), numbers)
    frame.insert_column(0, pl.Series("id", ids, pl.String))
    if notes:
        frame = frame.with_columns(note=pl.Series(map(notes.get, range(len(ids)))))
    # Every Arrow library reads the oldest string layout.
    return frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()


def _build_items(reply: _Reply) -> list[dict[str, Any]]:
    ids, numbers, results, hits, descriptions = reply
    rows = zip(ids, *(column.tolist() for column in results), strict=True)
    items = [
        {
            "id": record_id,
            "score": score,
            "flagged": flagged,
            "reasons": render_encoded_reasons(reasons, descriptions) if reasons else [],
        }
        for record_id, score, flagged, reasons in rows
    ]
    if hits.actions:
        return list(map(hits.apply_to_result, items, numbers.tolist(), strict=True))
    return items
