"""A file from a browser: saved and previewed, then scanned once its roles are confirmed."""

import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

from claimsift.errors import ClaimsiftError, IdConflictError, InputError
from claimsift.io.batching import BatchReader
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import read_batches
from claimsift.parsing.string_conversion import to_text
from claimsift.records.lookup_table import LookupTable
from claimsift.schema.claim_schema_inference import infer_claim_schema
from claimsift.schema.fields import FieldColumns
from claimsift.schema.roles import Role, Roles, parse_role
from claimsift.store import cases, lookup_tables
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.reader import EmptyWorkspaceError, WorkspaceReader
from claimsift.workspace.role_file import resolve_roles
from claimsift.workspace.scan import (
    FileReport,
    ScanOptions,
    list_lookup_replacements,
    scan_files,
    update_lookup_tables,
)
from claimsift.workspace.stored_claims import StoredClaimLines
from claimsift.workspace.verdict_import.verdict_files import is_verdict_file, read_verdicts
from claimsift.workspace.verdict_import.verdict_uploads import VerdictComparison, compare_verdicts
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter

_MAX_EXAMPLES, _SAMPLED_ROWS = 4, 200
_MAX_NAME_LENGTH = 60
_FIELD_SAMPLE_ROWS = 20_000

# A file's client-side name and its content.
UploadedFile = tuple[str, IO[bytes]]


class ColumnPreview(NamedTuple):
    name: str
    role: Role
    examples: list[str]


def sanitize_file_name(name: str) -> str:
    """Return the last component of a client's file name, without unsafe characters."""
    safe_name = re.sub(r"[^\w .()+-]", "_", re.split(r"[/\\]", name)[-1])
    return safe_name[-_MAX_NAME_LENGTH:].strip(". ")


def read_uploaded_file[T](
    directory: WorkspaceDirectory, name: str, content: IO[bytes], read_file: Callable[[Path], T]
) -> T:
    """Return `read_file` of a temporary copy of `content`. Errors name no server directory."""
    directory.uploads_path.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.uploads_path) as temporary_directory:
        path = Path(temporary_directory, sanitize_file_name(name) or "table")
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        try:
            return read_file(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), path.name)) from None


class Upload:
    """An upload is waiting, then running, and ends with a `report` or an `error_message`.

    `records` is the file to scan, and `attributes` an optional lookup table to join to it.
    If `records` has verdicts on stored records, those are saved and nothing is scanned.
    A form must send back `preview_id`, which identifies the preview that the user saw.
    """

    def __init__(
        self, reader: WorkspaceReader, records: UploadedFile, attributes: UploadedFile | None
    ) -> None:
        self._reader = reader
        reader.directory.uploads_path.mkdir(mode=0o700, exist_ok=True)
        self._directory = Path(tempfile.mkdtemp(dir=reader.directory.uploads_path)).resolve()
        self.is_waiting, self.is_running = True, False
        self.report: FileReport | None = None
        self.stage, self.progress = "Waiting for its turn", 0.0
        self.budget: float | None = None
        self.source_name: str | None = None
        self.accept_corrections = False
        self.saved_verdict_count: int | None = None
        self._selected_roles: dict[str, Role] = {}
        self._selected_fields: FieldColumns = {}
        try:
            self.path = self._save_file("records", *records)
            self.lookup_paths = [self._save_file("attributes", *attributes)] if attributes else []
            self.load_preview(ReadOptions())
        except BaseException:
            self.delete_files()
            raise

    def load_preview(self, options: ReadOptions, lookup_sheet: str | None = None) -> None:
        """Read the file with these options. This changes `preview_id`, and keeps chosen roles."""
        self.options, self.lookup_sheet, self.error_message = options, lookup_sheet, ""
        self.preview_id = secrets.token_hex(8)
        self.conflict: IdConflictError | None = None
        self.columns: list[ColumnPreview] = []
        self.fields: FieldColumns = {}  # empty unless they are editable
        self.notes: list[str] = []
        self.verdicts: list[Verdict] = []
        self.verdict_comparison: VerdictComparison | None = None
        try:
            fitted_roles = self._get_fitted_roles()
            if fitted_roles and is_verdict_file(self.path, options, fitted_roles):
                self._preview_verdicts()
            else:
                self._preview_records(fitted_roles)
        except ClaimsiftError as error:
            self.error_message = str(error)

    def choose_roles(self, roles: Sequence[str]) -> None:
        """Set one role for each of `columns`, if the roles are editable."""
        if not (self.columns and self.are_roles_editable):
            return
        if len(roles) != len(self.columns):
            raise InputError("The form needs a role for each column. Load the page again.")
        for index, (column, text) in enumerate(zip(self.columns, roles, strict=True)):
            if (role := parse_role(text, column.name)) is not column.role:
                self._selected_roles[column.name] = role
                self.columns[index] = column._replace(role=role)

    def choose_fields(self, fields: Mapping[str, list[str]]) -> None:
        """Set the `fields` that differ from the preview. The scan infers the others."""
        for name in self.fields.keys() & fields.keys():
            if fields[name] != self.fields[name]:
                self.fields[name] = self._selected_fields[name] = fields[name]

    def start_scan(self) -> bool:
        """Enter the running state. If the roles are invalid, set `error_message` instead."""
        self.conflict = None
        if not self.columns:
            return False
        if self.are_roles_editable:
            try:
                self._build_roles()
            except InputError as error:
                self.error_message = str(error)
                return False
        self.error_message, self.is_waiting, self.is_running = "", False, True
        return True

    def run_scan(self, workspace: WorkspaceWriter, actor: str) -> None:
        scan_options = self._build_scan_options(actor)
        if self.are_roles_editable:
            roles = self._build_roles()
            scan_options = replace(
                scan_options, role_overrides=roles.by_column, fields=roles.fields
            )
        previous_open_count = _count_open_cases(workspace)
        [self.report] = scan_files(workspace, scan_options, self._set_progress)
        self.open_case_counts = previous_open_count, _count_open_cases(workspace)
        self.delete_files()
        self.is_running = False

    def select_verdicts(self, replace_conflicts: bool) -> list[Verdict]:
        """Compare the file's verdicts with the store again, and return those to save."""
        additions, conflicts, _ = compare_verdicts(self._reader, self.verdicts)
        self.skipped_verdict_count = 0 if replace_conflicts else len(conflicts)
        return additions + conflicts if replace_conflicts else additions

    def record_saved_verdicts(self, saved_count: int) -> None:
        self.saved_verdict_count, self.is_waiting = saved_count, False
        self.delete_files()

    def record_failure(self, message: str) -> None:
        """Return to waiting. Nothing was stored, so the user can fix the error and retry."""
        self.error_message = message
        self.is_waiting, self.is_running = True, False

    def record_conflict(self, conflict: IdConflictError) -> None:
        """Return to waiting, for the user to name a source or to accept the corrections."""
        self.conflict = conflict
        self.record_failure(conflict.problem)

    def delete_files(self) -> None:
        """Delete the uploaded files and the preview data that quotes them."""
        self.columns, self.notes, self.verdicts, self.verdict_comparison = [], [], [], None
        shutil.rmtree(self._directory, ignore_errors=True)

    def _preview_records(self, fitted_roles: Roles | None) -> None:
        """Preview the first batch, which is also the one from which a scan infers the roles."""
        roles = resolve_roles(self._reader.directory, fitted_roles, None, {})
        self.are_roles_editable = not isinstance(roles, Roles)
        stored_joins = self._read_lookup_tables()
        joins = update_lookup_tables(
            stored_joins, self._build_scan_options(""), fitted_roles is not None
        )
        batch_reader = BatchReader(self.path, self.options, None)
        with self._reader.database.begin_read() as connection:
            batch_reader.stream.stored_claims = StoredClaimLines(connection, self.source_name)
            batch = next(read_batches(batch_reader, roles=roles, joins=joins))
        self.lookup_replacements = list_lookup_replacements(stored_joins, joins)
        self.row_count, self.is_fully_read = len(batch.records), batch.progress >= 1
        self.notes = list(batch.notes)
        sample = batch.records.take(slice(0, _SAMPLED_ROWS)).to_frame()
        selected_roles = self._selected_roles if self.are_roles_editable else {}
        for name, role in batch.records.roles.by_column.items():
            cells = batch.raw_frame[name] if name in batch.raw_frame else sample[name]
            values = cells.head(_SAMPLED_ROWS).drop_nulls().unique(maintain_order=True)
            examples = list(map(to_text, values[:_MAX_EXAMPLES]))
            self.columns.append(ColumnPreview(name, selected_roles.get(name, role), examples))
        if self.are_roles_editable:
            records = batch.records.take(slice(0, _FIELD_SAMPLE_ROWS))
            schema = infer_claim_schema(records.roles, records.numeric_values, records.codes)
            self.fields = schema.get_fields() | self._selected_fields

    def _build_roles(self) -> Roles:
        roles = Roles({column.name: column.role for column in self.columns})
        return roles.override_fields(self._selected_fields)

    def _preview_verdicts(self) -> None:
        if self.lookup_paths:
            raise InputError(f"{self.path} has verdicts. Upload it without a second file.")
        self.verdicts, _, self.notes = read_verdicts(self._reader, self.path, self.options)
        self.verdict_comparison = compare_verdicts(self._reader, self.verdicts)

    def _build_scan_options(self, actor: str) -> ScanOptions:
        return ScanOptions(
            [self.path],
            actor,
            lookup_paths=self.lookup_paths,
            budget=self.budget,
            read_options=self.options,
            source_name=self.source_name,
            accept_corrections=self.accept_corrections,
            lookup_sheet=self.lookup_sheet,
        )

    def _set_progress(self, stage: str, fraction: float) -> None:
        self.stage, self.progress = stage, fraction

    def _save_file(self, kind: str, name: str, content: IO[bytes]) -> Path:
        """Save under a sanitized `name`, which format detection and messages use."""
        path = self._directory / kind / (sanitize_file_name(name) or kind)
        path.parent.mkdir()
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        return path

    def _get_fitted_roles(self) -> Roles | None:
        try:
            return self._reader.get_roles()
        except EmptyWorkspaceError:
            return None

    def _read_lookup_tables(self) -> list[LookupTable]:
        with self._reader.database.begin_read() as connection:
            return [
                LookupTable.from_stored(*table)
                for table in lookup_tables.read_lookup_tables(connection)
            ]


def _count_open_cases(workspace: WorkspaceWriter) -> int:
    with workspace.database.begin_read() as connection:
        return cases.count_by_verdict(connection)["open"]
