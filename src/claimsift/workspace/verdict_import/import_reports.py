"""Importing a table of verdicts or outcomes, and the report of what that changed."""

from collections import Counter
from typing import Any

from claimsift.store import cases, investigations
from claimsift.workspace.export import ProgressCallback
from claimsift.workspace.verdict_import.verdict_files import ParsedVerdictFile
from claimsift.workspace.writer import WorkspaceWriter
lazy from claimsift.workspace.investigations.line_verdicts import describe_affected_samples


def apply_verdicts(
    workspace: WorkspaceWriter,
    parsed: ParsedVerdictFile,
    actor: str,
    progress: ProgressCallback = lambda stage, fraction: None,
) -> dict[str, Any]:
    """Store and learn the verdicts and re-rank the open cases, in one transaction."""
    with workspace.begin_transaction() as connection:
        progress("Learning", 0.2)
        entries = workspace.add_verdicts(parsed.verdicts, actor)
        if investigations.read_rows(connection):
            numbers = workspace.find_subject_numbers([verdict.id for verdict in parsed.verdicts])
            notes = describe_affected_samples(connection, numbers.tolist())
            parsed = parsed._replace(notes=[*parsed.notes, *notes])
        if not entries:
            return _build_report(parsed, entries, reranked_count=0)
        progress("Re-ranking the open cases", 0.6)
        workspace.publish_verdicts()
        reranked_count = cases.count_by_verdict(connection)["open"]
    return _build_report(parsed, entries, reranked_count)


def apply_outcomes(
    workspace: WorkspaceWriter, column: str, parsed: ParsedVerdictFile, actor: str
) -> dict[str, Any]:
    """Store the outcomes of the providers or members in `column`."""
    entries = workspace.add_outcomes(column, parsed.verdicts, actor)
    workspace.save_checkpoint()
    return _build_report(parsed, entries, reranked_count=0)


def _build_report(
    parsed: ParsedVerdictFile, entries: list[dict[str, Any]], reranked_count: int
) -> dict[str, Any]:
    return {
        "taken": dict(Counter(entry["verdict"] or "withdrawn" for entry in entries)),
        "changed": sum(entry["previous"] not in (None, entry["verdict"]) for entry in entries),
        "repeated": len(parsed.verdicts) - len(entries),
        "blank": parsed.blank_row_count,
        "reranked": reranked_count,
        "notes": parsed.notes,
    }
