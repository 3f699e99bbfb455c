"""Reading reviewers' verdicts from a spreadsheet or CSV file."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.batching import BatchReader, NoRecordsError
from claimsift.io.cell_formatting import unescape_formulas
from claimsift.io.input_file import ReadOptions
from claimsift.io.memory_table import MemoryTable
from claimsift.io.read import LoadedTable, read_column_names, read_frame
from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.labels import parse_labels
from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.table_parsing import to_records
from claimsift.schema.column_names import format_names, match_columns, quote_text
from claimsift.schema.roles import Role, Roles, find_column
from claimsift.store import cases
from claimsift.store.subjects import FINDING_OFFSET, parse_finding_id
from claimsift.workspace.deduplication import ID_COLUMN
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.record_ids import add_source_prefix
from claimsift.workspace.verdict_import.overpayment_cells import (
    OVERPAYMENT_NAMES,
    SCHEME_NAMES,
    check_amounts_have_verdicts,
    parse_overpayments,
    validate_rows,
)
from claimsift.workspace.verdict_import.verdict_lines import resolve_line_ids
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
lazy from claimsift.workspace.investigations.line_verdicts import format_sampled_claim_hint

_HEADER_BATCH_ROWS = 100
_ID_NAMES = ("id", "case", "case id", "claim", "claim id", "record", "编号")
VERDICT_NAMES = ("verdict", "decision", "outcome", "result", "label", "fraud", "结论", "审核结果")
NOTE_NAMES = ("note", "notes", "comment", "comments", "备注")
_REVIEW_NAMES = (*VERDICT_NAMES, *NOTE_NAMES, *OVERPAYMENT_NAMES, *SCHEME_NAMES)
_UNSURE_WORDS = ("unsure", "not sure", "maybe", "unclear", "uncertain", "?", "不确定")
_WITHDRAWAL_WORDS = ("withdraw", "withdrawn")


class ParsedVerdictFile(NamedTuple):
    verdicts: list[Verdict]
    blank_row_count: int  # rows with no verdict, which change nothing
    notes: list[str]  # messages for the user on how the file was parsed


def read_verdicts(
    workspace: WorkspaceWriter | WorkspaceReader,
    path: Path | MemoryTable,
    options: ReadOptions,
    id_column: str | None = None,
    verdict_column: str | None = None,
    source_name: str | None = None,
) -> ParsedVerdictFile:
    """Parse the verdicts in `path`, or raise an `InputError` that names the first invalid row.

    `id_column` and `verdict_column` are inferred from the header if they are None. `source_name`
    qualifies the ids, as in a scan.
    """
    reader = workspace.reader if isinstance(workspace, WorkspaceWriter) else workspace
    table, roles = read_frame(path, options), reader.get_roles()
    try:
        added_columns = _find_added_columns(table.frame.columns, roles)
        column = _find_verdict_column(table.frame, verdict_column, added_columns, roles)
        words, is_filled = normalize_words(table.frame[column])
        frame, line_numbers = table.frame.filter(is_filled), table.line_numbers[is_filled]
        verdicts = parse_verdicts(words.filter(is_filled), line_numbers)
        id_cells = _parse_ids(frame, roles, id_column)
        if source_name is not None and roles.id_columns:
            is_finding_id = [parse_finding_id(text or "") is not None for text in id_cells]
            id_cells = id_cells.zip_with(
                pl.Series(is_finding_id, dtype=pl.Boolean), add_source_prefix(id_cells, source_name)
            )
        numbers = workspace.find_subject_numbers(ids := id_cells.fill_null("").to_list())
        if len(unknown_rows := np.flatnonzero(numbers < 0)):
            other_count = len(unknown_rows) - 1
            others = f" (nor {other_count:,} more of its ids)" if other_count else ""
            with reader.database.begin_read() as connection:
                hint = format_sampled_claim_hint(connection, ids[unknown_rows[0]])
            raise InputError(
                f"row {line_numbers[unknown_rows[0]]}: no record in the workspace has the id "
                f"{quote_text(ids[unknown_rows[0]])}{others}.{hint}"
            )
        is_record = numbers < FINDING_OFFSET
        _check_members(reader, frame.filter(is_record), numbers[is_record], line_numbers[is_record])
        ids = resolve_line_ids(reader, frame, ids, line_numbers)
        amounts = parse_overpayments(table, find_first_column(added_columns, OVERPAYMENT_NAMES))
        check_amounts_have_verdicts(amounts, is_filled, table.line_numbers)
        notes = parse_notes(frame, find_first_column(added_columns, NOTE_NAMES))
        schemes = parse_notes(frame, find_first_column(added_columns, SCHEME_NAMES))
        columns = ids, verdicts, notes, amounts.filter(is_filled), schemes
        parsed = list(map(Verdict, *columns, strict=True))
        validate_rows(reader, parsed, line_numbers)
    except InputError as error:
        raise InputError(f"{path}: {error} No verdicts were taken.") from error
    return ParsedVerdictFile(parsed, int((~is_filled).sum()), table.notes)


def is_verdict_file(path: Path, options: ReadOptions, roles: Roles) -> bool:
    """Return whether `path` is an export with verdicts, or has only ids, verdicts and notes."""
    columns = next(BatchReader(path, options, _HEADER_BATCH_ROWS)).frame.columns
    # If the records have a `reasons` column, an export renames it to `reasons_input`.
    if "reasons" in columns and ("reasons" not in roles.by_column or "reasons_input" in columns):
        column = find_first_column(columns[columns.index("reasons") :], VERDICT_NAMES)
        return bool(column and normalize_words(read_frame(path, options).frame[column])[1].any())
    names = [*roles.id_columns, ID_COLUMN, *_ID_NAMES, *_REVIEW_NAMES]
    is_review_sheet = all(find_first_column([column], names) for column in columns)
    return is_review_sheet and find_first_column(columns, VERDICT_NAMES) is not None


def check_no_unimported_verdicts(reader: WorkspaceReader, path: Path) -> None:
    """Raise if `path` has verdicts or notes that are not in the store."""
    if path.suffix.lower() == ".parquet" or not path.stat().st_size:
        return
    try:
        columns = read_column_names(path)
        # A column named `outcome` or `note` before the result columns belongs to the input.
        columns = columns[columns.index("reasons") if "reasons" in columns else 0 :]
        if not find_first_column(columns, (*VERDICT_NAMES, *NOTE_NAMES)):
            return
        unimported = _find_unimported_rows(reader, path, read_frame(path), columns)
    except NoRecordsError:
        return
    except InputError as error:
        raise InputError(
            f"{path} may hold verdicts that the workspace lacks, so it is not replaced. Delete it "
            f"or write to another file. It could not be checked: {error}"
        ) from error
    if unimported:
        raise InputError(
            f"{path} has verdicts or notes that the workspace lacks, in {len(unimported):,} row(s) "
            f"from row {unimported[0]}, so it is not replaced. Take them in with "
            "`claimsift verdicts`, or write to another file."
        )


def _check_members(
    reader: WorkspaceReader, frame: pl.DataFrame, numbers: np.ndarray, line_numbers: np.ndarray
) -> None:
    """Raise if a row names another member than the record that has its id."""
    if (member_column := reader.get_claim_schema().member) is None:
        return
    for column in match_columns([member_column], frame.columns):
        with reader.database.begin_read() as connection:
            stored = reader.get_column_hashes(connection, member_column)
        members = hash_column(frame[column], reader.get_roles().get_lookup_rule(member_column))
        # An unknown member is more likely a cell that a spreadsheet has reformatted.
        is_other = (members != stored[numbers]) & (members != 0)
        if is_other.any():
            is_other &= np.isin(members, stored)
        if is_other.any():
            raise InputError(
                f"row {line_numbers[is_other][0]}: the record with this id has another "
                f"{member_column}. If the ids are those of a source, add --source NAME."
            )


def _find_unimported_rows(
    reader: WorkspaceReader, path: Path, table: LoadedTable, review_columns: list[str]
) -> list[int]:
    """Return the line numbers of the rows whose verdict, details or note are not in the store.

    An outdated verdict counts as stored if the store changed it after the file was saved.
    """
    verdict_column = find_first_column(review_columns, VERDICT_NAMES)
    notes = parse_notes(table.frame, find_first_column(review_columns, NOTE_NAMES))
    schemes = parse_notes(table.frame, find_first_column(review_columns, SCHEME_NAMES))
    amounts = parse_overpayments(table, find_first_column(review_columns, OVERPAYMENT_NAMES))
    words, is_filled = normalize_words(
        table.frame[verdict_column] if verdict_column else notes.clear(len(notes))
    )
    has_input = (
        is_filled | (notes.is_not_null() | schemes.is_not_null() | amounts.is_not_null()).to_numpy()
    )
    # A note without a verdict cannot be imported, but that of a withdrawn verdict is exported.
    words = words.zip_with(pl.Series(is_filled), pl.Series([_WITHDRAWAL_WORDS[0]]))
    line_numbers = table.line_numbers[has_input]
    if not len(line_numbers):
        return []
    verdicts = parse_verdicts(words.filter(has_input), line_numbers)
    frame = table.frame.filter(has_input)
    ids = _parse_ids(frame, reader.get_roles(), None).fill_null("").to_list()
    with reader.database.begin_read() as connection:
        entries = cases.read_verdicts(connection)
    modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC).replace(tzinfo=None)
    histories = defaultdict(list)
    entry_numbers = reader.find_subject_numbers([entry["id"] for entry in entries])
    for number, entry in zip(entry_numbers, entries, strict=True):
        histories[number].append(entry)
    unimported = []
    for line_number, number, verdict, note, scheme, amount in zip(
        line_numbers,
        reader.find_subject_numbers(ids),
        verdicts,
        *(column.filter(has_input) for column in (notes, schemes, amounts)),
        strict=True,
    ):
        history = histories[number] if number >= 0 else []
        candidates = history if history and history[-1]["at"] > modified_at else history[-1:]
        stored_verdicts = [entry["verdict"] for entry in candidates]
        has_verdict = verdict in stored_verdicts or not (verdict or history)
        has_texts = _has_text(history, "note", note) and _has_text(history, "scheme", scheme)
        has_amount = amount is None or round(amount, 2) in (e["overpayment"] for e in history)
        if not (has_verdict and has_texts and has_amount):
            unimported.append(int(line_number))
    return unimported


def _has_text(history: list[dict], key: str, text: str | None) -> bool:
    stored_texts = [(entry[key] or "").strip().lstrip("'").split() for entry in history]
    return text is None or text.lstrip("'").split() in stored_texts


def _find_added_columns(columns: list[str], roles: Roles) -> list[str]:
    """Return the columns that a reviewer added. The records may have a `Decision` column too."""
    input_columns = columns[: columns.index("reasons")] if "reasons" in columns else columns
    record_columns = match_columns(roles.by_column, input_columns)
    review_columns = match_columns([*roles.id_columns, *_REVIEW_NAMES], record_columns)
    # A sheet with only ids, verdicts and notes is not a copy of the records.
    if len(record_columns) <= len(review_columns):
        return columns
    return [name for name in columns if name not in record_columns]


def _find_verdict_column(
    frame: pl.DataFrame, requested: str | None, added_columns: list[str], roles: Roles
) -> str:
    """Return `requested`, else a column that a reviewer added, else the records' label column."""
    if requested is None:
        labels = list(match_columns(roles.get_columns(Role.LABEL), frame.columns))
        if column := find_first_column(added_columns, VERDICT_NAMES) or find_first_column(
            labels, VERDICT_NAMES
        ):
            return column
        if record_column := find_first_column(frame.columns, VERDICT_NAMES):
            raise InputError(
                f"{quote_text(record_column)} is a column of the records themselves. Name the "
                "column of verdicts with --verdict."
            )
    return resolve_column(frame, requested, VERDICT_NAMES, "verdict")


def normalize_words(cells: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return the cells in lower case, and a mask of the non-blank ones."""
    words = to_text_column(cells).str.strip_chars().str.to_lowercase()
    is_unsure = words.is_in(_UNSURE_WORDS).fill_null(False).to_numpy()
    return words, is_unsure | (hash_column(words) != 0)


def parse_notes(frame: pl.DataFrame, column: str | None) -> pl.Series:
    if column is None:
        return pl.Series([None] * frame.height, dtype=pl.String)
    return unescape_formulas(to_text_column(frame[column])).str.strip_chars().replace("", None)


def parse_verdicts(words: pl.Series, line_numbers: np.ndarray) -> list[str | None]:
    verdicts: list[str | None] = []
    for word, label, line_number in zip(words, parse_labels(words), line_numbers, strict=True):
        if word in _UNSURE_WORDS:
            verdicts.append(cases.UNSURE)
        elif word in _WITHDRAWAL_WORDS:
            verdicts.append(None)
        elif np.isnan(label):
            raise InputError(
                f"row {line_number}, column {quote_text(words.name)}: {quote_text(word)} is "
                "not a verdict. Write anomalous, normal, unsure or withdrawn."
            )
        else:
            verdicts.append(cases.ANOMALOUS if label else cases.NORMAL)
    return verdicts


def _parse_ids(frame: pl.DataFrame, roles: Roles, requested: str | None) -> pl.Series:
    """Return ids from the workspace's id columns, or generated ids where those are missing."""
    sources = []
    # Naming the workspace's own id column must not drop the `id_suffix` of a claim's lines.
    is_default_column = len(roles.id_columns) == 1 and match_columns(
        roles.id_columns, [requested or ""]
    )
    if requested is None or is_default_column:
        if roles.id_columns and len(match_columns(roles.id_columns, frame.columns)) == len(
            roles.id_columns
        ):
            record_ids = to_records(
                frame, Roles(dict.fromkeys(roles.id_columns, Role.ID))
            ).get_ids()
            sources.append(pl.Series(record_ids, dtype=pl.String))
        if generated := find_first_column(frame.columns, [ID_COLUMN]):
            sources.append(to_text_column(frame[generated]))
    if not sources:
        names = [*roles.id_columns[:1], ID_COLUMN, *_ID_NAMES]
        return to_text_column(
            frame[resolve_column(frame, requested, names, "id")]
        ).str.strip_chars()
    return sources[0].fill_null(sources[-1]).str.strip_chars()


def resolve_column(
    frame: pl.DataFrame, requested: str | None, default_names: Iterable[str], option_name: str
) -> str:
    columns = frame.columns
    if (
        column := find_column(requested, columns)
        if requested
        else find_first_column(columns, default_names)
    ):
        return column
    raise InputError(
        f"none of the columns ({format_names(frame.columns)}) is called {option_name}. "
        f"Name it with --{option_name}."
    )


def find_first_column(columns: list[str], names: Iterable[str]) -> str | None:
    return next((match for name in names for match in match_columns([name], columns)), None)
