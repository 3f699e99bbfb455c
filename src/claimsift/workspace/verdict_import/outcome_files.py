"""Reading the outcomes of providers or members from a spreadsheet or CSV file."""

from pathlib import Path

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.memory_table import MemoryTable
from claimsift.io.read import read_frame
from claimsift.parsing.labels import parse_labels
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.column_names import quote_text
from claimsift.schema.roles import find_column
from claimsift.workspace.outcomes import find_entity_column, find_stored_values
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.verdict_import import verdict_files
from claimsift.workspace.verdict_import.verdict_files import ParsedVerdictFile
from claimsift.workspace.verdicts import Verdict

# The end of a column name under which "yes" means anomalous, unless the name is negated.
_LABEL_NAME_PATTERN = (
    "(fraud(ulent)?|anomal(y|ous)|abus(e|ive)|suspect(ed)?|suspicious|verdict|outcome|label|target)"
    "[^a-z]*(flag|ind|indicator|status|confirmed|suspected)?$"
)
_NEGATION_PATTERN = f"(no|not|non|un)[^a-z]*{_LABEL_NAME_PATTERN}"


def read_outcomes(
    reader: WorkspaceReader,
    path: Path | MemoryTable,
    options: ReadOptions,
    entity_column: str,
    id_column: str | None = None,
    verdict_column: str | None = None,
) -> ParsedVerdictFile:
    """Parse the outcomes in `path`, or raise an `InputError` that names the first invalid row.

    `id_column` is the file's name for `entity_column`, if it differs. A list of outcomes often
    covers more entities than the workspace does, so the others are skipped with a note.
    """
    roles = reader.get_roles()
    entity_column = find_entity_column(roles, entity_column)
    table = read_frame(path, options)
    try:
        id_column = find_column(id_column or entity_column, table.frame.columns)
        column = _find_verdict_column(table.frame.drop(id_column), verdict_column)
        words, is_filled = verdict_files.normalize_words(table.frame[column])
        frame, line_numbers = table.frame.filter(is_filled), table.line_numbers[is_filled]
        verdicts = verdict_files.parse_verdicts(words.filter(is_filled), line_numbers)
        texts = to_text_column(frame[id_column]).fill_null("").to_list()
        with reader.database.begin_read() as connection:
            values = find_stored_values(connection, roles, entity_column, texts)
        if texts and not any(values):
            raise InputError(
                f"row {line_numbers[0]}: no record has the {entity_column} "
                f"{quote_text(texts[0])}, nor any other in column {quote_text(id_column)}."
            )
    except InputError as error:
        raise InputError(f"{path}: {error} No outcomes were taken.") from error
    messages = [*table.notes, f"Outcomes are from column {quote_text(column)}."]
    if unknown_count := values.count(None):
        row = values.index(None)
        messages.append(
            f"Skipped {unknown_count:,} row(s) whose {entity_column} no record has, such as "
            f"{quote_text(texts[row])} in row {line_numbers[row]}."
        )
    note_column = verdict_files.find_first_column(frame.columns, verdict_files.NOTE_NAMES)
    rows = zip(values, verdicts, verdict_files.parse_notes(frame, note_column), strict=True)
    outcomes = [Verdict(value, verdict, note) for value, verdict, note in rows if value is not None]
    return ParsedVerdictFile(outcomes, int((~is_filled).sum()), messages)


def _find_verdict_column(frame: pl.DataFrame, requested: str | None) -> str:
    """Return `requested`, else a column with a usual name, else the only evident label column."""
    names = pl.Series(frame.columns, dtype=pl.String)
    lowercase = names.str.to_lowercase()
    is_label_name = lowercase.str.contains(_LABEL_NAME_PATTERN)
    candidates = [
        name
        for name in names.filter(is_label_name & ~lowercase.str.contains(_NEGATION_PATTERN))
        if np.isfinite(parse_labels(frame[name])).sum() > frame[name].count() / 2
    ]
    default_names = [*verdict_files.VERDICT_NAMES, *(candidates if len(candidates) == 1 else ())]
    return verdict_files.resolve_column(frame, requested, default_names, "verdict")
