"""Optimistic concurrency checks for verdicts, and their undoing, from a possibly stale page."""

from itertools import filterfalse
from typing import Any

import numpy as np

from claimsift.errors import InputError
from claimsift.queries.case_rows import get_record_ids
from claimsift.queries.read_model import OPEN, ReadModel
from claimsift.store import cases, schema
from claimsift.store.subjects import is_finding, select_record_numbers
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.verdicts import Verdict


class StaleVerdictError(InputError):
    """A record or its verdict has changed since the reviewer's page was rendered.

    `subject_number` is the record or finding to look at again, if one is known.
    """

    def __init__(self, message: str, subject_number: int | None = None) -> None:
        super().__init__(message)
        self.subject_number = subject_number


def build_verdicts(
    reader: WorkspaceReader,
    read_model: ReadModel,
    subject_numbers: list[int],
    verdict: Verdict,
    actor: str,
    last_seen_event: int,
) -> list[Verdict]:
    """Return a copy of `verdict` with the id of each subject.

    Raises `StaleVerdictError` if a subject is no longer current, or if another actor gave it a
    verdict after `last_seen_event`, the last event at the time the page was rendered.
    """
    for number in filterfalse(read_model.has_subject, subject_numbers):
        if is_finding(number):
            raise StaleVerdictError(
                "The latest profiles no longer have this finding, so nothing was saved."
            )
        raise StaleVerdictError(
            "This record was corrected or removed while you had it open, so nothing was saved.",
            number,
        )
    with reader.database.begin_read() as connection:
        earlier_details: dict[int, tuple] = {}
        for entry in cases.get_subject_verdicts(connection, subject_numbers):
            details = entry["overpayment"], entry["scheme"]
            is_note_only = entry["verdict"] == entry["previous"] and (
                entry["verdict"] is None or details == earlier_details.get(entry["subject_number"])
            )
            earlier_details[entry["subject_number"]] = details
            if entry["event"] > last_seen_event and entry["actor"] != actor and not is_note_only:
                raise StaleVerdictError(
                    f"{entry['actor']} gave a verdict on {entry['id']} while you had it open, so "
                    "nothing was saved. Open it again to see or change that verdict.",
                    entry["subject_number"],
                )
    ids = {number: stored.id for number, stored in read_model.findings.by_subject.items()}
    if len(numbers := np.array(select_record_numbers(subject_numbers))):
        records = reader.get_records(numbers, read_model.roles.id_columns or None)
        record_ids = get_record_ids(reader, read_model, records, numbers)
        ids.update(zip(numbers.tolist(), record_ids, strict=True))
    return [verdict._replace(id=ids[number]) for number in subject_numbers]


def build_note_verdicts(
    reader: WorkspaceReader, read_model: ReadModel, subject_number: int, note: str, actor: str
) -> list[Verdict]:
    """Return the verdict that stores `note` on a record and leaves its state unchanged."""
    stored = read_model.findings.by_subject.get(subject_number)
    [state] = [stored.verdict] if stored else read_model.get_case_states([subject_number])
    verdict = Verdict("", None if state == OPEN else state, note)
    return build_verdicts(
        reader, read_model, [subject_number], verdict, actor, read_model.last_event
    )


def get_verdict_event(reader: WorkspaceReader, entries: list[dict[str, Any]]) -> int:
    """Return the event number of the verdict `entries` just stored, or 0 if there are none."""
    if not entries:
        return 0
    with reader.database.begin_read() as connection:
        return cases.get_subject_verdicts(connection, [entries[0]["subject_number"]])[-1]["event"]


def get_event_verdicts(reader: WorkspaceReader, event: int, actor: str) -> list[dict[str, Any]]:
    """Return the verdict entries of `event`, or an empty list if it is another actor's."""
    with reader.database.begin_read() as connection:
        entries = cases.read_verdicts(
            connection, schema.verdicts.c.event == event, schema.events.c.actor == actor
        )
    return [entry for entry in entries if entry["subject_number"] is not None]


def build_undo_verdicts(
    reader: WorkspaceReader, read_model: ReadModel, event: int, actor: str
) -> list[Verdict]:
    """Return verdicts that restore the verdicts, details and notes from before `event`.

    The note of `event` stays in effect on a record that had none before it.
    Raises `StaleVerdictError` if `event` is not `actor`'s, or one of its cases has changed since.
    """
    entries = get_event_verdicts(reader, event, actor)
    subject_numbers = [entry["subject_number"] for entry in entries]
    with reader.database.begin_read() as connection:
        history = cases.get_subject_verdicts(connection, subject_numbers)
    are_current = all(map(read_model.has_subject, subject_numbers))
    if not entries or not are_current or any(entry["event"] > event for entry in history):
        raise StaleVerdictError(
            "This can no longer be undone: the case has changed since.",
            subject_numbers[0] if len(entries) == 1 else None,
        )
    notes = {
        entry["subject_number"]: entry["note"]
        for entry in history
        if entry["event"] < event and entry["note"]
    }
    details = {
        entry["subject_number"]: (entry["overpayment"], entry["scheme"])
        for entry in history
        if entry["event"] < event
    }
    return [
        Verdict(
            entry["id"],
            entry["previous"],
            notes.get(entry["subject_number"]),
            *details.get(entry["subject_number"], (None, None)),
            keep_details=False,
        )
        for entry in entries
    ]
