"""Comparing the verdicts in an uploaded file with those in the store."""

from collections.abc import Sequence
from typing import NamedTuple

from claimsift.store import cases
from claimsift.store.overpayments import VerdictDetails, read_verdict_details
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.verdicts import Verdict, filter_changed_verdicts


class VerdictComparison(NamedTuple):
    """`conflicts` would replace a stored decision, as the rows of an outdated export do."""

    additions: list[Verdict]
    conflicts: list[Verdict]
    unchanged_count: int


def compare_verdicts(reader: WorkspaceReader, verdicts: Sequence[Verdict]) -> VerdictComparison:
    """Classify `verdicts` by what storing them would change."""
    numbers = reader.find_subject_numbers([verdict.id for verdict in verdicts])
    with reader.database.begin_read() as connection:
        entries = filter_changed_verdicts(connection, verdicts, numbers)
        history = cases.read_verdicts(connection)
        stored_details, notes = read_verdict_details(connection), cases.get_notes(connection)
    # The latest versions, so that a case that a correction has reopened counts as reviewed.
    history_numbers = reader.find_subject_numbers([entry["id"] for entry in history]).tolist()
    reviewed_numbers = set(history_numbers)
    stored_notes = set(zip(history_numbers, (entry["note"] for entry in history), strict=True))
    comparison = VerdictComparison([], [], len(verdicts) - len(entries))
    for entry in entries:
        number = entry["subject_number"]
        details = VerdictDetails(entry["overpayment"], entry["scheme"])
        value_pairs = zip(stored_details.get(number, VerdictDetails()), details, strict=True)
        replaces_details = any(old not in (None, new) for old, new in value_pairs)
        has_old_note = (
            entry["note"] not in (None, notes.get(number))
            and (number, entry["note"]) in stored_notes
        )
        is_conflict = (
            replaces_details or has_old_note
            if entry["verdict"] == entry["previous"]
            else number in reviewed_numbers
        )
        target = comparison.conflicts if is_conflict else comparison.additions
        target.append(Verdict(entry["id"], entry["verdict"], entry["note"], *details))
    return comparison
