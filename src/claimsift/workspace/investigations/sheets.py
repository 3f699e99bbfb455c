"""The sample as a spreadsheet: written for reviewers, and read back with their decisions."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count
from claimsift.io.cell_formatting import unescape_formulas
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import LoadedTable, read_frame
from claimsift.io.write import write_table
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.column_names import format_names, quote_text
from claimsift.store.investigations import EntryKind
from claimsift.workspace.investigations.investigation import Investigation, load_investigation
from claimsift.workspace.investigations.samples import (
    Review,
    add_reviews,
    index_sampled_claims,
    to_review,
    validate_review,
)
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.transfer_log import log_export
from claimsift.workspace.verdict_import import verdict_files
from claimsift.workspace.verdict_import.overpayment_cells import (
    OVERPAYMENT_NAMES,
    parse_overpayments,
)
from claimsift.workspace.writer import WorkspaceWriter

_COLUMN_NAMES = {
    "unit": ("unit",),
    "claim": ("claim", "claim id"),
    "verdict": verdict_files.VERDICT_NAMES,
    "note": verdict_files.NOTE_NAMES,
    "investigation": ("investigation",),
    "version": ("version",),
}


class SheetImport(NamedTuple):
    changed_count: int
    outdated_count: int  # unedited rows whose claim has been reviewed since the sheet was written

    def format_message(self) -> str:
        message = f"Stored {format_count(self.changed_count, 'new or changed review')}."
        if self.outdated_count:
            rows = format_count(self.outdated_count, "row")
            message += f" Skipped {rows} that a later review has replaced."
        return message


def write_sample_sheet(reader: WorkspaceReader, number: int, path: Path, actor: str) -> int:
    """Write the sample with its reviews to the new file `path`. Return its row count."""
    investigation = load_investigation(reader, number)
    index_sampled_claims(investigation)
    if path.exists():
        raise InputError(f"{path} exists and may hold reviews, so it is not replaced.")
    sheet = investigation.sample.filter(~pl.col("is_deleted")).select(
        *("unit", "claim", "member", "provider", "service_date", "procedures", "line_count"),
        *("paid_amount", "verdict", "overpayment", "note", "reviewer"),
        investigation=number,
        version=investigation.history[-1].event,
    )
    write_table(sheet, path)
    log_export(reader.directory, f"sample of investigation {number}", len(sheet), actor)
    return len(sheet)


def import_sample_sheet(
    workspace: WorkspaceWriter, number: int, path: Path, options: ReadOptions, actor: str
) -> SheetImport:
    """Store the reviews in `path`, or raise an `InputError` that names the first invalid row.

    A row needs a `unit` or `claim`, and a `verdict`. One without a verdict changes nothing.
    """
    investigation = load_investigation(workspace.reader, number)
    parser, table = _RowParser(investigation), read_frame(path, options)
    reviews: dict[int, Review] = {}
    outdated_count = 0
    try:
        for row in _select_rows(table):
            try:
                review = parser.parse_review(row)
                if parser.is_outdated(review, row):
                    outdated_count += 1
                elif reviews.setdefault(review.unit, review) != review:
                    raise InputError("An earlier row decides the same claim differently.")
            except InputError as error:
                raise InputError(f"row {row['line_number']}: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error} No reviews were taken.") from error
    return SheetImport(add_reviews(workspace, number, [*reviews.values()], actor), outdated_count)


def _select_rows(table: LoadedTable) -> list[dict]:
    """Return the rows with a decision: text by key of `_COLUMN_NAMES`, verdict and overpayment."""
    frame, line_numbers = table.frame, table.line_numbers
    columns = {
        key: verdict_files.find_first_column(frame.columns, names)
        for key, names in _COLUMN_NAMES.items()
    }
    if not (columns["verdict"] and (columns["unit"] or columns["claim"])):
        raise InputError(
            f"it needs the columns unit or claim, and verdict, not {format_names(frame.columns)}."
        )
    words, is_filled = verdict_files.normalize_words(frame[columns["verdict"]])
    verdicts = iter(verdict_files.parse_verdicts(words.filter(is_filled), line_numbers[is_filled]))
    amounts = parse_overpayments(
        table, verdict_files.find_first_column(frame.columns, OVERPAYMENT_NAMES)
    )
    cells = {
        key: unescape_formulas(to_text_column(frame[name])).str.strip_chars().fill_null("")
        for key, name in columns.items()
        if name
    }
    rows = []
    for row, has_verdict in zip(
        pl.DataFrame({**cells, "overpayment": amounts, "line_number": line_numbers}).to_dicts(),
        is_filled,
        strict=True,
    ):
        row = dict.fromkeys(columns, "") | row
        if has_verdict:
            rows.append(row | {"verdict": next(verdicts)})
        elif row["note"] or row["overpayment"]:
            raise InputError(
                f"row {row['line_number']}, column {quote_text(columns['verdict'])}: a row with an "
                "overpayment or a note needs a verdict. Write anomalous, normal or unsure."
            )
    return rows


class _RowParser:
    def __init__(self, investigation: Investigation) -> None:
        self._investigation = investigation
        self._claims = index_sampled_claims(investigation)
        self._units_by_claim: dict[str, list[int]] = {}
        for unit, row in self._claims.items():
            self._units_by_claim.setdefault(row["claim"], []).append(unit)
        self._history: dict[int | None, list] = {}
        for entry in investigation.get_entries(EntryKind.REVIEW):
            self._history.setdefault(entry.item, []).append(entry)

    def parse_review(self, row: dict) -> Review:
        number = self._investigation.number
        if row["investigation"] and _parse_integer(row, "investigation") != number:
            raise InputError(f"It belongs to investigation {row['investigation']}, not {number}.")
        overpayment = row["overpayment"] if row["verdict"] else None
        review = Review(self._find_unit(row), row["verdict"], overpayment, row["note"])
        return validate_review(review, self._claims)

    def is_outdated(self, review: Review, row: dict) -> bool:
        """Whether `review` only repeats what the sheet was written with, which has changed."""
        if not (row["version"] and (history := self._history.get(review.unit))):
            return False
        version = _parse_integer(row, "version")
        exported = next((entry for entry in reversed(history) if entry.event <= version), None)
        return to_review(review.unit, exported) == review != to_review(review.unit, history[-1])

    def _find_unit(self, row: dict) -> int:
        units, claim = self._units_by_claim.get(row["claim"], []), quote_text(row["claim"])
        if row["unit"]:
            # An unknown claim is more likely a cell that a spreadsheet has reformatted.
            if (unit := _parse_integer(row, "unit")) not in units and units:
                raise InputError(f"The claim {claim} is unit {units[0]}, not {unit}.")
            return unit
        if not units:
            raise InputError(f"The claim {claim} is not in the sample.")
        if len(units) > 1:
            raise InputError(f"Several sampled claims have the id {claim}. Give its unit.")
        return units[0]


def _parse_integer(row: dict, column: str) -> int:
    if not (digits := row[column].removesuffix(".0")).isdecimal() or len(digits) > 18:
        raise InputError(f"The {column} must be a whole number, not {quote_text(row[column])}.")
    return int(digits)
